import copy
import itertools
import pickle
from datetime import datetime

import networkx as nx
import numpy as np
import pytest

from incluster import Engine, InputError, StateError, VerificationError


@pytest.fixture
def engine():
    engine = Engine(1.5)
    engine.insert_many([0, 1, 2, 2, 9], list("abcde"), attrs=[{"color": "red"}, *[None] * 4])
    return engine


def test_reads_return_keys_and_distances(engine):
    assert (len(engine), list(engine), engine.edge_count) == (5, list("abcde"), 4)
    assert list(engine.neighbors("c").items()) == [("d", 0), ("b", 1)]
    assert engine.within(0.5, 1.5) == {"a": 0.5, "b": 0.5}
    assert engine.nearest(4, k=1) == {"c": 2}


def test_adjacency_keeps_zero_distances():
    engine = Engine(np.inf)
    engine.insert_many([0, 0, 5])
    matrix = engine.adjacency()
    assert (matrix.format, matrix.nnz) == ("csr", 6)
    assert matrix.toarray().tolist() == [[0, 0, 5], [0, 0, 5], [5, 5, 0]]


def test_tie_breaking_is_independent_of_insertion_order():
    points, neighbor_orders = {"a": (0, 1), "b": (1, 0), "c": (0, -1), 7: (0, 1)}, set()
    for keys in itertools.permutations(points):
        engine = Engine(1)
        engine.insert_many([points[key] for key in keys], keys)
        neighbor_orders.add(tuple(engine.nearest((0, 0), k=4)))
    (neighbor_order,) = neighbor_orders
    assert neighbor_order.index(7) + 1 == neighbor_order.index("a")


@pytest.mark.parametrize("had_points", [False, True])
def test_empty_engine_returns_empty_results(had_points):
    engine = Engine(1)
    components = engine.components()
    if had_points:
        engine.remove(engine.insert([1, 2]))
    assert engine.insert_many([]) == engine.keys() == []
    assert (engine.points().shape, engine.adjacency().shape) == ((0, 2 if had_points else 0), (0, 0))
    assert engine.nearest([0, 0]) == engine.within([0, 0], 1) == components.sizes() == {}
    assert (components.labels().shape, components.count, components.probe([0, 0]), len(engine.graph)) == (
        (0,),
        0,
        set(),
        0,
    )
    pickle.loads(pickle.dumps(engine)).verify()


def test_graph_reads_require_eps():
    engine = Engine()
    engine.insert(0)
    for read in engine.components, engine.adjacency, lambda: engine.neighbors(0), lambda: engine.graph:
        with pytest.raises(InputError, match="create the engine with eps"):
            read()


def test_graph_reflects_writes_and_works_with_networkx(engine):
    graph = engine.graph
    assert nx.shortest_path_length(graph, "a", "d", weight="weight") == 2
    assert nx.to_scipy_sparse_array(graph).toarray().tolist() == engine.adjacency().toarray().tolist()
    assert graph.nodes["a"] == {"color": "red"}
    assert nx.minimum_spanning_tree(graph).size("weight") == 2
    engine.remove("b")
    assert sorted(map(sorted, nx.connected_components(graph))) == [["a"], ["c", "d"], ["e"]]
    assert list(graph.subgraph("acd").edges) in ([("c", "d")], [("d", "c")])


@pytest.mark.parametrize(
    "write",
    [
        lambda graph: graph.add_node("z"),
        lambda graph: graph.remove_edge("a", "b"),
        lambda graph: graph.clear_edges(),
        lambda graph: graph.nodes["a"].update(color="blue"),
        lambda graph: nx.set_edge_attributes(graph, 5, "weight"),
    ],
)
def test_graph_is_read_only_but_its_copies_are_writable(engine, write):
    with pytest.raises(nx.NetworkXError):
        write(engine.graph)
    write(engine.graph.copy())
    write(engine.graph.to_undirected())
    assert (engine.edge_count, engine.attrs("a")) == (4, {"color": "red"})


@pytest.mark.parametrize("copy_engine", [copy.copy, copy.deepcopy, lambda engine: pickle.loads(pickle.dumps(engine))])
def test_copy_is_independent_and_has_no_subscribers(copy_engine):
    engine, received_events = Engine(1.5, max_age=60), []
    engine.components().subscribe(received_events.append)
    with engine.transaction(offset={"partition": 3}):
        engine.insert_many([0, 1, 2], times=[datetime(2027, 1, 1, minute=minute) for minute in (0, 1, 1)])
    engine_copy = copy_engine(engine)
    assert engine_copy.insert(7, time=datetime(2027, 1, 1, minute=2)) == 3
    assert (engine_copy.keys(), engine_copy.offset, engine_copy.components().labels().tolist()) == (
        [1, 2, 3],
        {"partition": 3},
        [0, 0, 1],
    )
    assert (engine.keys(), len(received_events)) == ([0, 1, 2], 1)


def test_copy_does_not_recompute_distances():
    calls = []
    engine = Engine(2, metric=lambda a, b: calls.append(1) or float(a != b))
    engine.insert_many(list("abc"))
    calls.clear()
    assert (copy.deepcopy(engine).edge_count, calls) == (3, [])


def test_closed_view_and_engine_raise_state_error(engine):
    components = engine.components()
    assert engine.components("single") is components
    components.close()
    with pytest.raises(StateError, match="closed"):
        components.labels()
    with engine:
        reopened = engine.components()
        assert reopened.count == 2
    for call in engine.keys, reopened.labels, lambda: engine.insert(0):
        with pytest.raises(StateError, match="closed"):
            call()
    engine.close()
    reopened.close()


@pytest.mark.parametrize("point_count", [50, 3000])
@pytest.mark.parametrize("corrupted_part", ["graph", "components"])
def test_verify_names_corrupted_part_and_keys(corrupted_part, point_count):
    engine = Engine(1.5)
    engine.insert_many(np.delete(np.arange(point_count), 20))
    components = engine.components()
    engine.verify()
    if corrupted_part == "graph":
        engine.store.graph.length[0] += 0.1
    else:
        sites = [engine.store.get_site(0), engine.store.get_site(30)]
        components.state.partition.group[sites] = components.state.partition.group[sites[::-1]]
    with pytest.raises(VerificationError, match=rf"{corrupted_part}.*\d+ and \d+"):
        engine.verify()
