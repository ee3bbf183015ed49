import pickle
import tracemalloc
from operator import methodcaller

import numpy as np
import pytest
from hypothesis import settings
from scipy import sparse
from scipy.sparse.csgraph import connected_components

import incluster
from incluster import Engine, InputError
from incluster.metrics.sparse_precomputed import SparsePrecomputedMetric
from incluster.testing import rows_of, state_machine


def create_graph(size, edge_count, seed=0):
    """Return the upper triangle of a graph with ties and edges of length 0, and its dense equivalent."""
    rng = np.random.default_rng(seed)
    rows, columns = rng.permutation(np.triu_indices(size, 1), axis=1)[:, :edge_count]
    lengths = rng.integers(0, 5, edge_count).astype(float)
    dense = np.full((size, size), np.inf)
    dense[rows, columns] = dense[columns, rows] = lengths
    np.fill_diagonal(dense, 0)
    return sparse.coo_array((lengths, (rows, columns)), shape=(size, size)), dense


def create_engine(distances, eps=3.5, **options):
    return Engine(eps, metric="precomputed", metric_params={"distances": distances}, **options)


def create_entries(*entries, size=3):
    rows, columns, values = zip(*entries, strict=True)
    return sparse.coo_array((values, (rows, columns)), shape=(size, size))


TestSparseGraph = state_machine(
    rows_of(range(12)),
    views=[methodcaller("components"), methodcaller("dbscan", 3), methodcaller("linkage")],
    eps=3.5,
    metric="precomputed",
    metric_params={"distances": create_graph(12, 20)[0]},
).TestCase
TestSparseGraph.settings = settings(TestSparseGraph.settings, max_examples=TestSparseGraph.settings.max_examples // 4)

READS = {
    "components": lambda engine: engine.components().labels().tolist(),
    "cliques": lambda engine: engine.components("complete").labels().tolist(),
    "dbscan": lambda engine: (engine.dbscan(3).labels().tolist(), engine.dbscan(3).predict(39)),
    "hdbscan": lambda engine: engine.hdbscan(3).labels().tolist(),
    "summaries": lambda engine: engine.components().summarize_clusters(),
    "single": lambda engine: engine.linkage().matrix().tolist(),
    "average": lambda engine: engine.linkage("average").matrix().tolist(),
    "diana": lambda engine: engine.diana().matrix().tolist(),
    "farthest_first": lambda engine: engine.farthest_first().heads(5),
    "dasgupta": lambda engine: engine.dasgupta().matrix().tolist(),
    "persistence": lambda engine: engine.persistence().diagram(1).tolist(),
    "neighbors": lambda engine: list(map(engine.neighbors, engine)),
    "within": lambda engine: [engine.within(row, radius) for row in range(40) for radius in (0, 2, np.inf)],
    "nearest": lambda engine: [list(engine.nearest(row, k).items()) for row in range(40) for k in (1, 4, 50)],
}


@pytest.mark.parametrize(
    ("read", "max_edges"),
    [*((name, 1000) for name in READS), ("components", 5), ("dbscan", 5), ("neighbors", 5)],
)
def test_absent_pairs_equal_infinite_distances(read, max_edges):
    results = []
    for distances in create_graph(40, 70):
        engine = create_engine(distances, max_edges=max_edges)
        engine.insert_many(range(25))
        results.append([READS[read](engine)])
        engine.insert_many([25, 26, 27, 28, 3, 3])
        engine.remove_many([0, 5])
        engine.insert(30)
        results[-1].append(READS[read](engine))
        engine.verify()
    assert repr(results[0]) == repr(results[1])


def test_views_that_need_coordinates_are_refused():
    engine = create_engine(create_graph(5, 4)[0])
    for open_view in methodcaller("kmeans", 2), methodcaller("linkage", "ward"), methodcaller("persistence", 1, "cech"):
        with pytest.raises(InputError, match=r"(?i)euclidean"):
            open_view(engine)


@pytest.mark.parametrize("convert", [sparse.coo_array, sparse.csr_matrix, sparse.csc_array, sparse.dok_array])
@pytest.mark.parametrize(
    "entries",
    [
        [(0, 1, 0), (1, 2, 2)],
        [(1, 0, 0), (2, 1, 2)],
        [(0, 1, 0), (1, 0, 0), (2, 1, 2), (2, 2, 0)],
        [(0, 1, -1e-17), (1, 2, 2), (2, 1, 2 + 1e-15), (0, 0, 1e-16), (0, 2, np.inf)],
    ],
)
def test_either_triangle_gives_the_graph(entries, convert):
    engine = create_engine(convert(create_entries(*entries, size=4)), eps=np.inf)
    engine.insert_many(range(4))
    assert list(map(engine.neighbors, range(4))) == [{1: 0}, {0: 0, 2: 2}, {1: 2}, {}]


@pytest.mark.parametrize(
    ("distances", "message"),
    [
        (create_entries((0, 1, 1), (2, 1, -1)), r"negative or NaN; entry \[2, 1\] is -1"),
        (create_entries((0, 1, np.nan)), r"negative or NaN; entry \[0, 1\] is nan"),
        (create_entries((0, 1, 1), (1, 2, 1), (0, 1, 1)), r"not repeat an entry.*\[0, 1\]"),
        (sparse.csr_array(([1, 2], [1, 1], [0, 2, 2]), shape=(2, 2)), "not repeat an entry"),
        (create_entries((1, 0, 2), (0, 1, 1)), r"symmetric.*\[0, 1\] is 1.0 and entry \[1, 0\] is 2.0"),
        (create_entries((1, 0, 2), (0, 1, np.inf)), "symmetric"),
        (create_entries((1, 1, 1)), r"diagonal; entry \[1, 1\] is 1.0$"),
        (create_entries((0, 1, 1j)), "real numbers"),
        (create_entries((0, 1, 1), size=4).tobsr((2, 2)), "padding"),
        (sparse.csr_array((2, 3)), "square"),
    ],
)
def test_invalid_entries_are_rejected(distances, message):
    with pytest.raises(InputError, match=message):
        create_engine(distances)


@pytest.mark.parametrize("row", [3, -1, 0.5, np.nan, [0, 1]])
def test_point_must_be_a_row_number(row):
    engine = create_engine(sparse.csr_array((3, 3)))
    with pytest.raises(InputError, match=r"row number|NaN"):
        engine.insert(row)
    engine.insert_many(range(3))
    assert engine.edge_count == 0


def test_durable_engine_and_pickle_keep_the_graph(tmp_path):
    graph, dense = create_graph(20, 30)
    expected = create_engine(dense)
    expected.insert_many(range(20))
    with Engine.open(tmp_path / "db", eps=3.5, metric="precomputed", metric_params={"distances": graph}) as engine:
        engine.insert_many(range(10))
    with Engine.open(tmp_path / "db") as engine:
        engine.insert_many(range(10, 15))
    original = create_engine(graph)
    original.insert_many(range(15))
    copy = pickle.loads(pickle.dumps(original))
    with Engine.open(tmp_path / "db", metric_params={"distances": graph.T.tocsr()}) as engine:
        for restored in engine, copy:
            restored.insert_many(range(15, 20))
            assert list(map(restored.neighbors, range(20))) == list(map(expected.neighbors, range(20)))
    with pytest.raises(InputError, match="other metric_params"):
        Engine.open(tmp_path / "db", metric_params={"distances": 2 * graph})


def test_hub_exceeds_edge_buffer():
    engine = create_engine(create_entries(*((0, row, 1) for row in range(1, 3000)), size=3000))
    engine.insert_many(range(1, 3000))
    assert len(engine.neighbors(engine.insert(0))) == engine.edge_count == 2999


def test_linkage_does_not_read_absent_pairs_as_zero():
    graph, dense = create_graph(15, 20)
    assert np.array_equal(*(incluster.linkage(matrix, metric="precomputed") for matrix in (graph, dense)))


def test_large_graph_needs_no_scan(monkeypatch):
    size = 20_000
    rows = np.random.default_rng(0).permutation(size - 7)[: size // 2]
    graph = sparse.csr_array((np.ones(2 * len(rows)), (np.tile(rows, 2), np.append(rows + 1, rows + 7))), (size, size))
    monkeypatch.setattr(SparsePrecomputedMetric, "compute_distances", None)
    engine = create_engine(graph, eps=0.5)
    views = engine.components(), engine.dbscan(3), engine.persistence()
    tracemalloc.start()
    engine.insert_many(range(size - 50))
    engine.update_settings(eps=2)
    engine.remove_many(range(60))
    engine.insert_many(range(60), range(60))
    for row in range(size - 50, size):
        engine.remove(row - 100)
        engine.insert(row - 100, row - 100)
        engine.insert(row, row)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    component_count = connected_components(graph, directed=False)[0]
    assert len(set(views[0].labels())) == component_count
    assert len(views[2].bars(1)) == graph.nnz - size + component_count
    assert views[1].predict(5) == views[1].label(5)
    assert peak_bytes < 2000 * size
