import networkx as nx
import numpy as np
import pytest

from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.hdbscan import merge_tree
from incluster.metrics.formulas import EUCLIDEAN
from incluster.metrics.metric_space import create_metric_space
from incluster.runtime.arrays import NONE

SITE_COUNT = 40


def create_space(rng, site_count):
    return create_metric_space(EUCLIDEAN, 2.0, 1)._replace(rank=rng.permutation(site_count))


def build_tree(space, graph):
    first, second, levels = map(np.array, zip(*graph.edges(data="level"), strict=True))
    edges = Merges(first.astype(np.int32), second.astype(np.int32), levels)
    return merge_tree.build_merge_tree(space, edges, levels.argsort().astype(np.int32), len(space.rank))


def find_component(graph, site, is_included):
    lighter_edges = nx.subgraph_view(graph, filter_edge=lambda a, b: is_included(graph[a][b]["level"]))
    return nx.node_connected_component(lighter_edges, site)


def assert_matches_definition(tree, space, graph):
    levels = sorted({level for _, _, level in graph.edges(data="level")})
    for site in graph:
        lowest = [min(find_component(graph, site, level.__ge__), key=space.rank.item) for level in levels]
        pointers = [(parent, level) for parent, level in zip(lowest, levels, strict=True) if parent != site]
        assert (tree.parent[site], tree.level[site]) == (pointers[0] if pointers else (NONE, np.inf))


def list_children(tree, site):
    children = [merge_tree.find_first_child(tree, site, 0.0)]
    while children[-1] != NONE:
        children.append(merge_tree.find_next_sibling(tree, children[-1]))
    return children[:-1]


def raise_edge(tree, space, graph, first, second, new_level):
    old_level = graph[first][second]["level"]
    graph.remove_edge(first, second)
    side = find_component(graph, first, lambda level: level < new_level or new_level == np.inf)
    merge_tree.detach_side(tree, space, np.array([*side], np.int32), second, old_level, new_level)
    for a, b, level in graph.subgraph(side).edges(data="level"):
        if level >= old_level:
            merge_tree.merge_sites(tree, space, a, b, level)


@pytest.mark.parametrize("seed", range(4))
def test_updates_match_definition(seed):
    rng = np.random.default_rng(seed)
    space, graph = create_space(rng, SITE_COUNT), nx.random_labeled_tree(SITE_COUNT, seed=seed)
    levels = [0.0, 1.0, 2.0, 3.0, 4.0, np.inf]
    nx.set_edge_attributes(graph, {edge: float(rng.choice(levels)) for edge in graph.edges}, "level")
    tree = build_tree(space, graph)
    for _ in range(60):
        merge_tree.begin_update(tree)
        for _ in range(3):
            first, second = rng.permutation([*graph.edges][rng.integers(SITE_COUNT - 1)]).tolist()
            level = float(rng.choice(levels))
            if graph.degree[first] == 1 and rng.random() < 0.5:
                merge_tree.detach_side(tree, space, np.array([first], np.int32), second, 0.0, np.inf)
                assert tree.parent[first] == tree.child_root[first] == NONE
                graph.remove_node(first)
                second = int(rng.choice(graph))
            elif level > graph[first][second]["level"]:
                raise_edge(tree, space, graph, first, second, level)
            graph.add_edge(first, second, level=level)
            merge_tree.merge_sites(tree, space, first, second, level)
        merge_tree.end_update(tree, space)
        expected = build_tree(space, graph)
        assert (tree.parent.tolist(), tree.level.tolist()) == (expected.parent.tolist(), expected.level.tolist())
        for site in graph:
            children = np.flatnonzero(tree.parent == site).tolist()
            assert list_children(tree, site) == sorted(children, key=tree.level.item)
    assert_matches_definition(tree, space, graph)


@pytest.mark.parametrize("levels", [np.ones(4_999), np.arange(4_999.0)], ids=["tied", "ascending"])
def test_depth_of_a_path_is_logarithmic(levels):
    graph = nx.path_graph(5_000)
    nx.set_edge_attributes(graph, dict(zip(graph.edges, levels, strict=True)), "level")
    tree = build_tree(create_space(np.random.default_rng(0), 5_000), graph)
    sites, depth = np.arange(5_000), 0
    while len(sites := tree.up[sites[tree.up[sites] != NONE]]):
        depth += 1
    assert depth < 50
