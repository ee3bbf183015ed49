"""An engine whose graph exceeds `max_edges` is compared with one that has no limit."""

import gc
import itertools
import pickle
import weakref
from contextlib import suppress

import networkx as nx
import numpy as np
import pytest
from scipy import sparse

from incluster import Engine, LimitError
from incluster.algorithms.spanning_tree.incremental_tree import SpanningTree
from incluster.store.edge_search import BulkEdgeSearch
from tests.interrupts import interrupt_at_line

LINKAGES = "single", "complete"


def create_stream(dimension=2):
    """Return sparse points with two bursts. They lie on a grid, so that some distances equal `eps`."""
    rng = np.random.default_rng(0)
    spreads = np.repeat([40, 6, 40, 6, 40], [60, 70, 70, 40, 70])
    points = np.zeros((len(spreads), dimension))
    points[:, :2] = rng.integers(0, spreads[:, None], (len(spreads), 2))
    return points


def open_views(engine):
    for linkage in LINKAGES:
        engine.components(linkage).get_changes()
    return engine


def read_clusters(engine):
    views = [engine.components(linkage) for linkage in LINKAGES]
    return engine.keys(), [(view.labels().tolist(), view.events(), read_feed(view)) for view in views]


def read_feed(view):
    return {key: cluster_id for _, key, cluster_id in view.get_changes()}


def has_edges(engine):
    return engine.stats()["site_edges"] is not None


@pytest.mark.parametrize(("metric", "dimension"), [("euclidean", 2), ("manhattan", 9), ("sqeuclidean", 2)])
def test_bursts_stream_through_a_window(metric, dimension):
    settings = {"eps": 25 if metric == "sqeuclidean" else 5, "metric": metric, "window": 50}
    engine, expected = open_views(Engine(**settings, max_edges=160)), open_views(Engine(**settings))
    history = []
    for step, point in enumerate(create_stream(dimension)):
        key = engine.insert(point)
        expected.insert(point)
        assert read_clusters(engine) == read_clusters(expected)
        assert engine.neighbors(key) == expected.neighbors(key)
        assert engine.components().probe(point + 1) == expected.components().probe(point + 1)
        history.append((has_edges(engine), expected.stats()["site_edges"]))
        if step % 20 == 0:
            engine.verify()
    assert [state for state, _ in itertools.groupby(state for state, _ in history)] == [True, False, True, False, True]
    for (had_edges, _), (state, edge_count) in itertools.pairwise(history):
        assert state == (edge_count <= 160) if had_edges else not state or edge_count <= 80
    assert (engine.adjacency() != expected.adjacency()).nnz == 0


@pytest.mark.parametrize(("metric", "eps"), [("jaccard", 0.6), ("cosine", 0.4), ("bit_hamming", 4)])
def test_burst_of_sparse_rows_or_hashes(metric, eps):
    rng = np.random.default_rng(0)
    columns = np.array([rng.permutation(width)[:4] for width in np.repeat([60, 8, 60], [20, 30, 50])])
    if metric == "bit_hamming":
        points = (np.uint64(1) << columns.astype(np.uint64)).sum(axis=1)
    else:
        points = sparse.csr_array((np.ones(400), columns.ravel() * 1000, np.arange(0, 401, 4)), shape=(100, 60_000))
    engine, expected = (open_views(Engine(eps, metric=metric, window=30, max_edges=limit)) for limit in (20, 1000))
    states = []
    for start in range(0, 100, 2):
        (key, _), _ = (each.insert_many(points[start : start + 2]) for each in (engine, expected))
        assert (read_clusters(engine), engine.neighbors(key)) == (read_clusters(expected), expected.neighbors(key))
        states.append(has_edges(engine))
    assert [state for state, _ in itertools.groupby(states)] == [True, False, True]


def test_dendrogram_is_built_once_for_a_burst_and_freed_after_it(monkeypatch):
    trees, rebuild_state = [], SpanningTree.rebuild_state
    monkeypatch.setattr(
        SpanningTree, "rebuild_state", lambda tree: (trees.append(weakref.ref(tree)), rebuild_state(tree))
    )
    engine, rng = Engine(1, window=600, max_edges=1000), np.random.default_rng(0)
    components = engine.components()
    for point in rng.random((1200, 2)) + rng.choice([0, 5], (1200, 1)):
        engine.insert(point)
    assert (len(trees), components.count) == (1, 2)
    assert engine.stats()["bytes"] < 600 * 400
    engine.insert_many(rng.random((600, 2)) * 100)
    engine.insert([0, 0])
    gc.collect()
    assert has_edges(engine)
    assert not any(tree() for tree in trees)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_hubs_replace_the_spanning_tree_while_the_points_are_connected(metric, monkeypatch):
    engine, expected = Engine(1, metric=metric, window=150, max_edges=100), Engine(1, metric=metric, window=150)
    rng = np.random.default_rng(0)
    points = rng.random((450, 2)) * 1.5 + np.linspace(0, 2, 450)[:, None]
    for each in engine, expected:
        each.insert_many(points[:150])
    with monkeypatch.context() as patch:
        patch.setattr(SpanningTree, "rebuild_state", None)
        view, expected_view = engine.components(), expected.components()
        for point in points[150:]:
            assert view.label(engine.insert(point)) == expected_view.label(expected.insert(point))
    for each in engine, expected:
        each.insert(points[points[:, 0].argmax()] + [1.01, 0])
    assert (view.count, view.events()) == (2, expected_view.events())
    engine.verify()


@pytest.mark.parametrize("removed_key", range(3))
def test_removed_hub_does_not_connect_its_neighbors(removed_key):
    engine = Engine(2, max_edges=0)
    engine.insert_many([-1, 0, 1])
    view = engine.components()
    engine.remove(removed_key)
    assert view.count == (2 if removed_key == 1 else 1)


def test_bulk_load_within_eps_is_one_component_without_a_search(monkeypatch):
    monkeypatch.delattr(BulkEdgeSearch, "_collect_edges")
    monkeypatch.setattr(SpanningTree, "rebuild_state", None)
    engine = Engine(10)
    engine.insert_many(np.random.default_rng(0).random((30_000, 2)))
    assert engine.components().sizes() == {0: 30_000}
    with pytest.raises(LimitError, match="max_edges=50,000,000"):
        engine.adjacency()
    assert len(engine.neighbors(5)) == 29_999


@pytest.mark.parametrize(
    "read",
    [
        lambda engine: engine.adjacency().nnz,
        lambda engine: engine.edge_count,
        lambda engine: nx.number_of_edges(engine.graph),
        lambda engine: engine.persistence().diagram(1).tolist(),
        lambda engine: engine.components("complete").probe([0, -1]),
    ],
)
def test_read_of_every_edge_fails_only_above_max_edges(read):
    engine, expected = Engine(1.2, max_edges=40), Engine(1.2)
    for each in engine, expected:
        each.insert_many(np.argwhere(np.ones((4, 5))))
        read(each)
        each.insert_many([[x, y] for x in (4, 5) for y in range(5)])
    with pytest.raises(LimitError, match="max_edges=40"):
        read(engine)
    for each in engine, expected:
        each.remove_many([6, 13, 21])
    assert (has_edges(engine), expected.edge_count) == (False, 37)
    assert read(engine) == read(expected)
    engine.verify()


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
@pytest.mark.parametrize("points", [[3], [3, 4]])
def test_max_edges_is_exact_and_counts_sites(metric, points):
    engine = Engine(100, metric=metric, max_edges=3)
    engine.insert_many([0, 0, 1, 1, 2])
    engine.upsert(3, 4)
    assert engine.stats()["site_edges"] == 3
    engine.insert_many(np.add(points, 1))
    assert (engine.stats()["edges"], engine.stats()["site_edges"]) == (None, None)
    assert repr(engine).endswith("edges dropped>")
    engine.remove_many(engine.keys()[5:])
    assert engine.edge_count == 10
    engine.verify()


def test_refusal_is_not_searched_for_again_until_a_point_is_removed():
    calls = []
    engine = Engine(100, metric=lambda a, b: calls.append(a) or abs(a[0] - b[0]), max_edges=3)
    engine.insert_many(range(20))
    call_counts = []
    for write in lambda: None, lambda: engine.insert(21), lambda: engine.remove(0):
        write()
        calls.clear()
        with pytest.raises(LimitError):
            engine.adjacency()
        call_counts.append(len(calls))
    assert call_counts == [6, 0, 6]


def test_drop_is_logged_once_it_is_committed(caplog):
    engine = Engine(10, max_edges=1)
    with suppress(KeyError), engine.transaction():
        engine.insert_many([0, 1, 2])
        engine.remove(7)
    assert not caplog.records
    engine.insert_many([0, 1, 2])
    engine.insert(3)
    assert ["max_edges=1" in message for message in caplog.messages] == [True]


def test_nested_rollback_restores_the_graph_of_its_savepoint():
    engine = open_views(Engine(1.5, max_edges=3))
    engine.insert_many([0, 1, 2])
    with engine.transaction():
        engine.insert(3)
        with suppress(KeyError), engine.transaction():
            engine.remove(0)
            key = engine.insert_many(np.arange(200) / 10 + 3.5)[0]
            assert 3 in engine.neighbors(key)
            with pytest.raises(LimitError, match="max_edges"):
                engine.adjacency()
            engine.remove(0)
        assert engine.edge_count == 3
    assert has_edges(engine)
    engine.verify()


def test_rollback_after_a_read_has_restored_the_graph():
    engine = open_views(Engine(1.5, max_edges=20))
    engine.insert_many(range(22))
    engine.remove(21)
    with suppress(KeyError), engine.transaction():
        assert engine.edge_count == 20
        engine.remove_many([3, 21])
    engine.upsert(-1, 20)
    engine.verify()
    assert engine.edge_count == 20


def test_metric_error_while_restoring_does_not_fail_the_committed_write():
    engine = Engine(10, metric=lambda a, b: abs(a[0] - b[0]) if a[0] + b[0] != 11 else 1 / 0, max_edges=2)
    engine.insert_many(range(4))
    engine.insert_many([5, 6])
    engine.remove_many(range(4))
    with pytest.raises(ZeroDivisionError):
        engine.adjacency()
    engine.remove(5)
    assert (engine.keys(), engine.edge_count) == ([4], 0)


def test_file_and_pickle_continue_a_burst(tmp_path):
    settings, path = {"eps": 5, "window": 50}, tmp_path / "a.db"
    expected, copied = open_views(Engine(**settings)), open_views(Engine(**settings, max_edges=160))
    open_views(Engine.open(path, **settings, max_edges=160)).close()
    states = set()
    for points in np.array_split(create_stream(), 12):
        copied = pickle.loads(pickle.dumps(copied))
        with Engine.open(path) as durable:
            for point, engine in itertools.product(points, (durable, copied, expected)):
                engine.insert(point)
            assert read_clusters(durable) == read_clusters(copied) == read_clusters(expected)
            states.add(has_edges(durable))
    assert states == {False, True}


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_update_settings_crosses_max_edges_both_ways(metric):
    engine, expected = (open_views(Engine(1.5, metric=metric)) for _ in range(2))
    points = iter(create_stream())
    for each in engine, expected:
        each.insert_many(np.argwhere(np.ones((6, 6)))[::2])
    updates = [(1.5, 5, False), (2.1, 5, False), (1.1, 5, False), (1.1, 50, True), (30, 50, False), (0.5, 50, True)]
    for eps, max_edges, has_graph in updates:
        engine.update_settings(eps=eps, max_edges=max_edges)
        expected.update_settings(eps=eps)
        assert has_edges(engine) == has_graph
        for point, each in itertools.product(itertools.islice(points, 3), (engine, expected)):
            each.insert(point)
        engine = pickle.loads(pickle.dumps(engine)) if eps == 30 else engine
        assert read_clusters(engine) == read_clusters(expected)
        engine.verify()


def test_persistence_stays_open_and_its_watcher_catches_up():
    engine, events = Engine(1.2, max_edges=100), []
    view = engine.persistence()
    view.watch(1, events.append, on=0.1)
    with pytest.raises(LimitError, match="max_edges=100") as error:
        engine.insert_many([[0, 0], [0, 1], [1, 0], [1, 1], *np.random.default_rng(0).random((20, 2)) / 2 + 9])
    assert "The write was committed." in error.value.__notes__
    engine.verify()
    assert pickle.loads(pickle.dumps(view)).spec == view.spec
    engine.remove_many(range(4, 24))
    assert [type(event).__name__ for event in events] == ["BarRose"]


def test_cluster_column_and_plot_need_no_edges():
    from incluster import plot

    engine = Engine(1.5, max_edges=1)
    engine.insert_many([[0, 0], [1, 0], [2, 0], [9, 0]])
    assert [row["id"] for row in engine.query("MATCH (p:Point) RETURN p.cluster AS id ORDER BY p.key")] == [0, 0, 0, 1]
    with pytest.raises(LimitError, match="max_edges=1"):
        engine.query("MATCH (a:Point)-[:NEAR]-(b:Point) RETURN count(*)")
    assert plot.clusters(engine.components()).get_title().startswith("4 points in 2 clusters")


BURST = [[0.1 * index, 0] for index in range(1, 5)]
WRITES = {
    "drop": ([], lambda engine: engine.insert_many(BURST)),
    "continue": (BURST, lambda engine: engine.upsert([9.5, 0], 1)),
    "lower eps": (BURST, lambda engine: engine.update_settings(eps=0.15)),
    "raise eps": ([[5, 0]], lambda engine: engine.update_settings(eps=20)),
    "restore": (BURST, lambda engine: engine.remove_many(range(4, 8))),
}


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("name", WRITES)
def test_interrupted_write_is_atomic(name, error_type):
    burst, write = WRITES[name]

    def create_engine(**options):
        engine = open_views(Engine(1.5, **options))
        engine.insert_many([[0, 0], [1, 0], [2, 0], [9, 0]])
        engine.insert_many(burst)
        return engine

    def finish_stream(engine):
        engine.insert([3, 0], "last")
        return read_clusters(engine)

    written = create_engine()
    write(written)
    outcomes = finish_stream(create_engine()), finish_stream(written)
    for line_count in itertools.count():
        engine = create_engine(max_edges=6)
        was_interrupted = interrupt_at_line(line_count, lambda: write(engine), error_type, is_graph_frame)  # noqa: B023
        assert finish_stream(engine) in outcomes
        engine.verify()
        if not was_interrupted:
            break
    assert line_count > 50


def is_graph_frame(frame):
    return frame.f_code.co_filename.endswith(("eps_graph.py", "partitioners.py", "/cut.py", "session.py"))
