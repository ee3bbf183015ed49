import networkx as nx
import numpy as np
import pytest

from incluster.data_structures import adjacency
from incluster.data_structures.adjacency import MIN_INDEXED_DEGREE
from incluster.runtime.arrays import count_bytes


def create_graph(node_count):
    return adjacency.grow_adjacency(adjacency.create_adjacency(), node_count)


def add_edges(graph, pairs):
    """The length of an edge identifies its endpoints."""
    pairs = np.array(pairs, np.int32).reshape(-1, 2)
    if not adjacency.reserve_edges(graph, pairs, len(pairs)):
        graph = adjacency.repack_adjacency(graph, [pairs])
    adjacency.add_edges(graph, pairs, pairs.sum(axis=1, dtype=float), len(pairs))
    return graph


def isolate_nodes(graph, nodes):
    adjacency.isolate_nodes(graph, np.array(nodes, np.int32))


def list_neighbors(graph, node):
    edges = slice(graph.start[node], graph.start[node] + graph.degree[node])
    assert np.array_equal(graph.length[edges], graph.target[edges] + node)
    return sorted(graph.target[edges].tolist())


def test_random_updates_match_networkx_with_and_without_twins():
    rng, node_count = np.random.default_rng(0), 400
    graph, expected, has_twins = create_graph(node_count), nx.empty_graph(node_count), []
    for step in range(240):
        node, degree = int(rng.integers(node_count)), 350 if step // 40 % 2 else 20
        removed_nodes = {node, *rng.integers(node_count, size=2).tolist()}
        if step % 80 == 0:
            removed_nodes |= set(range(100, node_count))
        isolate_nodes(graph, list(removed_nodes))
        expected.remove_edges_from(list(expected.edges(removed_nodes)))
        pairs = [(node, other) for other in rng.permutation(node_count)[:degree].tolist() if other != node]
        graph = add_edges(graph, pairs)
        if step % 80 == 0:
            graph = adjacency.repack_adjacency(graph, [])
        expected.add_edges_from(pairs)
        has_twins.append(len(graph.twin) > 0)
        assert all(list_neighbors(graph, node) == sorted(expected[node]) for node in range(node_count))
    assert has_twins[39::40] == [False, True] * 3


def test_high_degree_adds_twins_even_if_the_pool_has_capacity():
    graph = add_edges(create_graph(100_000), [(0, 1)])
    graph = add_edges(graph, [(2, node) for node in range(3, 2 + MIN_INDEXED_DEGREE)])
    assert len(graph.twin) == 0
    assert len(add_edges(graph, [(2, 0)]).twin) > 0


def test_list_longer_than_the_range_of_a_twin_offset():
    leaves = np.arange(2, 140_000)
    graph = add_edges(create_graph(140_000), [(hub, leaf) for hub in (0, 1) for leaf in leaves.tolist()])
    removed_leaves = np.random.default_rng(0).permutation(leaves)[:80_000]
    isolate_nodes(graph, removed_leaves[:40_000])
    isolate_nodes(graph, [1, *removed_leaves[40_000:]])
    remaining_leaves = np.setdiff1d(leaves, removed_leaves)
    assert list_neighbors(graph, 0) == remaining_leaves.tolist()
    assert (graph.degree[remaining_leaves] == 1).all()
    assert (graph.target[graph.start[remaining_leaves]] == 0).all()


def test_isolating_a_node_does_not_scan_the_lists_of_its_neighbors():
    graph = add_edges(create_graph(300), np.transpose(np.triu_indices(300, 1)).copy())
    old_target = graph.target.copy()
    isolate_nodes(graph, [0])
    assert np.count_nonzero(graph.target != old_target) == 299


@pytest.mark.parametrize("first_bulk_size", [1, 600])
def test_clique_takes_at_most_32_bytes_an_edge(first_bulk_size):
    graph = add_edges(create_graph(800), np.transpose(np.triu_indices(first_bulk_size, 1)).copy())
    for node in range(first_bulk_size, 800):
        graph = add_edges(graph, np.column_stack([np.full(node, node), np.arange(node)]))
        assert node < 300 or count_bytes(graph) <= 32 * graph.degree.sum() // 2 + 50 * 800
