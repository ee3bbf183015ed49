import math
import pickle
from operator import methodcaller

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist, pdist

import incluster
from incluster import Engine, InputError, LimitError, reference
from incluster.metrics import metric_space
from incluster.reference.graph import list_tie_keys
from incluster.store import store
from incluster.store.inputs import read_points
from incluster.store.sparse_inputs import MAX_NARROW_COLUMNS
from incluster.testing import state_machine
from incluster.testing.machine import list_default_views
from tests.durability.test_durable_machine import DurableMachine
from tests.interrupts import interrupt_at_line

METRICS = "cosine", "euclidean", "cityblock", "jaccard"
WIDTH = MAX_NARROW_COLUMNS + 1


def create_documents(count, seed=0, width=WIDTH, has_signs=False):
    """Return near-duplicate groups of rows whose columns follow Zipf's law, and whose norms vary."""
    rng = np.random.default_rng(seed)
    templates = (rng.zipf(1.2, (count // 5 + 1, 10)) * 2_654_435_761.0 % width).astype(int)
    columns = templates[rng.integers(len(templates), size=count)]
    columns = np.where(rng.random(columns.shape) < 0.2, rng.integers(width, size=columns.shape), columns)
    values = rng.uniform(0.7, 1, columns.shape) * rng.choice([0.05, 1, 1, 1], (count, 1))
    values *= np.where(rng.random(columns.shape) < 0.1, -1, 1) if has_signs else 1
    return sparse.csr_array((values.ravel(), (np.arange(count).repeat(10), columns.ravel())), (count, width))


def compute_scipy_distances(rows, metric):
    dense = rows[:, np.unique(rows.indices)].toarray()
    dense = dense != 0 if metric == "jaccard" else dense
    return cdist(dense, dense, metric)


def create_row(entries, width=WIDTH):
    columns = np.array(sorted(entries), np.int32)
    return sparse.csr_array(([float(entries[column]) for column in columns], columns, [0, len(columns)]), (width,))


def draw_rows(min_size):
    columns, values = st.sampled_from([0, 1, 2, 64, 4096]), st.sampled_from([1.0, 1.0, 2.0, -1.0, 0.5])
    return st.dictionaries(columns, values, min_size=min_size, max_size=4).map(create_row)


VIEWS = [
    *list_default_views(),
    lambda engine: engine.linkage("average").track_clusters(k=3),
    lambda engine: engine.linkage("single").track_clusters(height=0.5),
]
MACHINE_SETTINGS = settings(max_examples=settings.default.max_examples // 8)

TestCosine = state_machine(draw_rows(1), views=VIEWS, metric="cosine", eps=0.4).TestCase
TestEuclidean = state_machine(draw_rows(0), views=VIEWS, metric="euclidean", eps=1.5).TestCase
TestJaccard = state_machine(draw_rows(0), views=VIEWS, metric="jaccard", eps=0.6).TestCase


class DurableSparseMachine(DurableMachine):
    points, view_factories = draw_rows(0), (methodcaller("components"), VIEWS[-2])
    options = {"metric": "manhattan", "eps": 2.5}  # noqa: RUF012


TestDurableManhattan = DurableSparseMachine.TestCase
TestCosine.settings = TestEuclidean.settings = TestJaccard.settings = TestDurableManhattan.settings = MACHINE_SETTINGS


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("scale", [1, 1e-147, 1e149])
def test_distances_ranks_and_views_do_not_depend_on_representation(metric, scale):
    rows = create_documents(30, has_signs=True)
    rows = sparse.vstack([rows, rows[:3] * (1 + 1e-9), rows[:2]], "csr") * scale
    matrix = reference.compute_distance_matrix(rows, metric)
    assert np.array_equal(matrix, reference.compute_distance_matrix(rows.toarray(), metric))
    assert reference.compute_ranks(rows, seed=3) == reference.compute_ranks(rows.toarray(), seed=3)
    engines = [Engine(np.median(matrix) * 0.9, metric=metric) for _ in range(2)]
    engines[0].insert_many(rows), engines[1].insert_many(rows.toarray())
    assert [engine.store.point_format for engine in engines] == ["sparse", "dense"]
    assert np.array_equal(*(engine.adjacency().toarray() for engine in engines))
    assert np.array_equal(*(engine.linkage("single").matrix() for engine in engines))
    assert engines[0].farthest_first().order() == engines[1].farthest_first().order()
    for actual, expected in zip(*(engine.components().summarize_clusters() for engine in engines), strict=True):
        centroid = None if metric == "jaccard" else actual.centroid.toarray()
        assert actual._replace(centroid=centroid) == expected


@pytest.mark.parametrize(
    ("metric", "eps"),
    [("cosine", 0.3), ("cosine", 0.8), ("cosine", 1.01), ("euclidean", 0.2), ("euclidean", 2.3), ("euclidean", 3.1),
     ("cityblock", 0.6), ("cityblock", 7), ("cityblock", 9.5), ("jaccard", 0.51), ("jaccard", 0.9), ("jaccard", 1.5)],
)  # fmt: skip
def test_graph_and_queries_equal_scipy_in_a_window(metric, eps):
    rows = create_documents(500, width=10**6, has_signs=True)
    distances, engine = compute_scipy_distances(rows, metric), Engine(eps, metric=metric, window=250)
    engine.insert_many(rows[:200])
    for stop in 200, 400, 440, 500:
        if stop == 400:
            for index in range(200, stop):
                engine.insert(rows[index])
        elif stop > 400:
            engine.insert_many(rows[engine.keys()[-1] + 1 : stop])
        is_adjacent = distances[np.ix_(engine.keys(), engine.keys())] < eps
        assert engine.edge_count == (is_adjacent.sum() - len(engine)) // 2 > 0
        assert len(engine.components().sizes()) == connected_components(is_adjacent)[0]
    for index in range(0, 500, 50):
        assert list(engine.nearest(rows[index], 5).values()) == pytest.approx(np.sort(distances[index, 250:])[:5])
        assert set(engine.within(rows[index], eps)) == set(250 + np.flatnonzero(distances[index, 250:] < eps))


@pytest.mark.parametrize("method", ["single", "complete", "average", "ward"])
def test_batch_linkage_equals_scipy(method):
    rows = create_documents(60)
    z = incluster.linkage(rows, method, optimal_ordering=True)
    assert z[:, 2] == pytest.approx(hierarchy.linkage(pdist(rows.toarray()), method)[:, 2])


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_views_are_repaired_in_a_window_with_dropped_edges(metric):
    rows, engine = create_documents(330), Engine(0.9, metric=metric, window=300, max_edges=100)
    engine.insert_many(rows[:300])
    views = [engine.components(), engine.linkage("single"), engine.linkage("average"), engine.linkage("complete")]
    engine.dasgupta().track_clusters(k=5)
    for row in rows[300:]:
        engine.insert(row)
        assert [len(view.heights()) for view in views[1:]] == [299] * 3
    assert engine.store.has_dropped_edges
    engine.verify()


def test_reads_with_a_query_point_and_the_cech_complex_equal_those_of_dense_rows():
    rows, results = create_documents(42), []
    for points in rows, rows.toarray():
        engine = Engine(2.5)
        engine.insert_many(points[:40])
        diagram = engine.persistence(complex="cech").diagram(1).tolist()
        queries = rows[40], rows[41].toarray()
        results.append([diagram, *map(engine.components().probe, queries), *map(engine.nearest, queries)])
    assert results[0] == results[1]


def test_batch_functions_take_rows_too_wide_to_expand():
    rows = create_documents(300, width=10**7)
    narrow = rows[:, np.unique(rows.indices)].toarray()
    assert incluster.suggest_eps(rows, 5, "cosine") == incluster.suggest_eps(narrow, 5, "cosine")
    assert incluster.farthest_first(rows, 5, start=0).radius == incluster.farthest_first(narrow, 5, start=0).radius


@pytest.mark.parametrize("metric", METRICS)
def test_single_insert_computes_few_distances(metric, monkeypatch):
    rows = create_documents(2100, width=10**6)
    engine = Engine({"cosine": 0.3, "euclidean": 0.08, "cityblock": 0.2, "jaccard": 0.4}[metric], metric=metric)
    engine.insert_many(rows[:2000])
    index, counts = engine.store.get_index(), []
    query = index.query_site_radius
    monkeypatch.setattr(index, "query_site_radius", lambda *arguments: counts.append(query(*arguments)) or counts[-1])
    mean_degree = np.mean([len(engine.neighbors(engine.insert(row))) for row in rows[2000:]])
    assert mean_degree < np.mean(counts) < 2 * mean_degree + 10


def test_memory_file_and_pickle_are_proportional_to_entries_in_a_window(tmp_path):
    rows, sizes = create_documents(6000, width=10**6), []
    with Engine.open(tmp_path / "engine.db", eps=0.2, metric="cosine", window=300) as engine:
        for start in range(0, 6000, 20):
            engine.insert_many(rows[start : start + 20])
            sizes.append(engine.stats()["bytes"])
    assert max(sizes[150:]) < 1.1 * max(sizes[:150]) < 300 * 1500
    assert (tmp_path / "engine.db").stat().st_size < 300 * 1000
    with Engine.open(tmp_path / "engine.db") as engine:
        assert (engine.points() != rows[-300:]).nnz == 0
    engine = Engine(0.2, metric="cosine", window=300)
    engine.insert_many(rows)
    assert engine.stats()["bytes"] < 300 * 1500
    assert len(pickle.dumps(engine)) < 300 * 200


def test_every_form_of_a_row_is_the_same_site():
    expected, engine = create_row({3: 2, 70: 1}), Engine(1)
    unsorted = sparse.csr_array(([1.0, 1, 0, 1], [70, 3, 5, 3], [0, 4]), (1, WIDTH))
    forms = [expected, unsorted, sparse.csc_matrix(unsorted), expected.tocoo().astype(np.int8), expected.toarray()]
    forms.append(expected.toarray().tolist())
    for form in forms:
        engine.insert(form)
    engine.insert_many(forms), engine.insert_many(forms[::-1]), engine.insert_many(unsorted.toarray())
    assert (engine.stats()["sites"], engine.stats()["dimension"], len(engine)) == (1, WIDTH, 19)
    assert unsorted.indices.tolist() == [70, 3, 5, 3]
    engine[0].data[:] = engine.points().data[:] = expected.data[:] = 9
    assert (engine[0].shape, engine[0].indices.tolist(), engine[0].data.tolist()) == ((WIDTH,), [3, 70], [2, 1])


@pytest.mark.parametrize(("width", "metric"), [(MAX_NARROW_COLUMNS, "euclidean"), (WIDTH, "chebyshev")])
def test_narrow_rows_and_other_metrics_are_stored_dense(width, metric):
    rows, engine = create_documents(5, width=width), Engine(1, metric=metric)
    engine.insert_many(rows[:3]), engine.insert(rows[3]), engine.insert_many([rows[4], rows[4].toarray()])
    assert np.array_equal(engine.points(), rows.toarray()[[0, 1, 2, 3, 4, 4]])


@pytest.mark.parametrize("open_view", [methodcaller("kmeans", 2), methodcaller("linkage", "ward")])
def test_view_that_needs_coordinates_is_refused_unless_opened_first(open_view):
    rows, engine = create_documents(10), Engine()
    engine.insert_many(rows)
    with pytest.raises(InputError, match=r"needs dense points.*4,097 columns"):
        open_view(engine)
    engine = Engine()
    open_view(engine)
    engine.insert_many(rows)
    assert np.array_equal(engine.points(), rows.toarray())
    engine.verify()


def test_rolled_back_first_write_does_not_decide_the_format():
    rows, engine = create_documents(10), Engine(1)
    view = engine.linkage("average")
    for batch in rows, rows.toarray(), rows:
        with pytest.raises(ZeroDivisionError), engine.transaction():  # noqa: PT012
            engine.insert_many(batch)
            assert type(engine.points()) is type(batch)
            raise ZeroDivisionError
    engine.insert_many([[0, 1], [0, 3]])
    assert view.heights().tolist() == [2]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (create_row({1: math.nan}), "NaN"),
        (create_row({1: math.inf}), "infinite"),
        (create_row({1: 1e200}), "overflow"),
        (create_row({}), "zero vector"),
        (create_row({1: 1e-200}), "underflow"),
        (create_row({1: 1}, WIDTH + 1), "4098 coordinates"),
        ([1.0, 2.0], "2 coordinates"),
        (create_row({1: 1}).astype(np.int64) * (2**53 + 1), "too large for float64"),
        (create_documents(2), "shape"),
    ],
)
def test_invalid_row_is_reported_with_its_index(row, message):
    engine, valid_row = Engine(0.5, metric="cosine"), create_row({0: 1})
    engine.insert(valid_row)
    with pytest.raises(InputError, match=message):
        engine.insert(row)
    with pytest.raises(InputError, match=message) as error:
        engine.insert_many([valid_row, row])
    assert (error.value.row, len(engine)) == (1, 1)


@pytest.mark.parametrize(
    ("indices", "indptr"),
    [([1, WIDTH], [0, 1, 2]), ([1, -1], [0, 1, 2]), ([1, 2**32 + 2], [0, 1, 2]), ([1, 2], [0, 2, 1, 2])],
)
def test_malformed_indices_are_refused(indices, indptr):
    engine, rows = Engine(1), sparse.csr_array((np.ones(2), indices, indptr), (len(indptr) - 1, WIDTH))
    with pytest.raises(incluster.errors.PointError, match="malformed") as error:
        engine.insert_many(rows)
    assert (error.value.row, len(engine)) == (1, 0)


def test_indices_modified_in_place_are_sorted_again():
    engine, row = Engine(1), sparse.csr_array(([1.0, 1.0], [1, 2], [0, 2]), (1, WIDTH))
    engine.insert(row)
    assert row.has_canonical_format  # SciPy caches this flag.
    row.indices[:] = [2, 1]
    assert engine.neighbors(engine.insert(row)) == {0: 0.0}
    assert row.indices.tolist() == [2, 1]


def test_unsupported_matrices_are_refused():
    with pytest.raises(InputError, match="complex"):
        Engine().insert_many(create_documents(2).astype(complex))
    with pytest.raises(LimitError, match="columns"):
        Engine().insert_many(sparse.csr_array((1, 2**31)))
    with pytest.raises(LimitError, match="would expand"):
        Engine(metric="chebyshev").insert_many(sparse.csr_array((10**6, 10**6)))


def test_equal_ranks_are_ordered_by_coordinates(monkeypatch):
    for module in store, reference.graph:
        monkeypatch.setattr(module, "compute_sparse_ranks", lambda seed, rows: np.zeros(len(rows), np.int64))
    dense = np.zeros((27, WIDTH))
    dense[:, [0, 5, 9]] = np.random.default_rng(0).permutation(list(np.ndindex(3, 3, 3))) - 1
    engine, expected = Engine(), np.lexsort(dense.T[::-1]).tolist()
    engine.insert_many(sparse.csr_array(dense)), engine.insert_many(dense)
    sites = engine.store.list_point_sites()
    assert metric_space.sort_by_rank(engine.store.space, sites[:27]).tolist() == sites[27:][expected].tolist()
    tie_keys = list_tie_keys(read_points(sparse.csr_array(dense), engine.store.metric, None), (), 0)
    assert sorted(range(27), key=tie_keys.__getitem__) == expected


def test_write_that_compacts_the_pool_is_atomic_at_every_line():
    rows, line = create_documents(60), 0

    def is_eligible(frame):
        return frame.f_code.co_filename.endswith(("store.py", "sparse_sites.py", "inverted_index.py"))

    while True:
        engine = Engine(0.5, metric="cosine", window=25)
        engine.insert_many(rows[:20]), engine.remove_many(range(8))
        if not interrupt_at_line(line, lambda: engine.insert_many(rows[20:40]), is_eligible=is_eligible):  # noqa: B023
            break
        assert len(engine) in (12, 25)
        expected = rows[[*engine.keys(), 59]]
        engine.insert(rows[59])
        assert (engine.points() != expected[-min(25, expected.shape[0]) :]).nnz == 0
        engine.verify()
        line += 1
    assert line > 50
