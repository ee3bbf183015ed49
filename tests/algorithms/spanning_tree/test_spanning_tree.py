import itertools
import math
import pickle

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from incluster import Engine, InputError, VerificationError
from incluster.algorithms.spanning_tree.search import difference_filter
from incluster.algorithms.spanning_tree.search.brute_force import compute_distance_row
from incluster.algorithms.spanning_tree.search.matrix_products import MatrixProductEdgeSearch
from incluster.reference.spanning_tree import single_linkage
from incluster.runtime.arrays import count_bytes
from tests.algorithms.spanning_tree.streams import (
    STREAMS,
    create_ring,
    sample_blobs,
    sample_lattice,
    sample_normal,
)


def load_engine(points, **options):
    engine = Engine(**options)
    engine.insert_many(points)
    view = engine.linkage("single")
    view.refresh()
    return engine, view


@pytest.mark.parametrize("name", STREAMS)
def test_sliding_window_is_repaired_incrementally(name):
    points, options = STREAMS[name]
    engine, view = load_engine(points[:300], window=300, **options)
    for step, point in enumerate(points[300:]):
        if step % 133 == 0:
            engine.verify()
        engine.insert(point)
        if step % 7 > 1:  # Some repairs cover three insertions.
            view.refresh()
    engine.verify()
    assert view.state.repair_count > 5 * view.state.rebuild_count


def test_insertion_calls_python_metric_at_most_once_per_point():
    calls = []
    engine, view = load_engine(sample_normal(100, 2), metric=lambda u, v: calls.append(0) or abs(u - v).sum() ** 2)
    for point in sample_normal(20, 2, seed=1):
        calls.clear()
        engine.insert(point)
        view.refresh()
        assert len(calls) <= len(engine)
    engine.remove_many(range(5))
    engine.verify()
    assert view.state.rebuild_count == 1


@pytest.mark.parametrize("dimension", [2, 30])
def test_tree_grows_from_empty_and_shrinks_to_empty(dimension):
    engine, view = load_engine([])
    keys = []
    for point in sample_normal(200, dimension):
        keys.append(engine.insert(point))
        view.refresh()
    engine.verify()
    for key in keys:
        engine.remove(key)
        assert len(view.heights()) == max(len(engine) - 1, 0)
    assert view.matrix().shape == (0, 4)
    engine.insert_many(sample_normal(5, dimension))
    engine.verify()
    assert view.state.rebuild_count == 2


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("points", "metric"),
    [
        (sample_normal(5000, 2), "euclidean"),
        (sample_blobs(2500, 16), "euclidean"),
        (sample_blobs(2500, 50), "euclidean"),
        (sample_normal(1500, 50), "cosine"),
        (sample_normal(1500, 3), "canberra"),
    ],
)
def test_repaired_matrix_equals_scipy(points, metric, threads):
    engine, view = load_engine(points[:-200], metric=metric, threads=threads)
    for key, point in enumerate(points[-200:]):
        engine.insert(point)
        engine.remove(key)
        view.refresh()
    expected = hierarchy.linkage(points[200:], "single", metric)
    np.testing.assert_allclose(view.matrix(), expected, rtol=1e-9)
    assert view.cophenetic(200, 777) == pytest.approx(squareform(hierarchy.cophenet(expected))[0, 577])
    engine.verify()


@pytest.mark.parametrize(
    ("points", "metric"),
    [
        (sample_lattice(1700, 14, 2), "hamming"),
        (sample_lattice(1100, 30, 2), "euclidean"),
        (sample_lattice(1100, 5, 4), "euclidean"),
    ],
)
def test_bulk_build_breaks_ties_like_reference(points, metric):
    np.testing.assert_array_equal(load_engine(points, metric=metric)[1].matrix(), single_linkage(points, metric))


def test_reference_equals_scipy():
    points = sample_normal(80, 3)
    np.testing.assert_allclose(single_linkage(points), hierarchy.linkage(points))


@pytest.mark.parametrize("order", ["random", "sorted", "drifting", "raster"])
def test_update_uses_small_fraction_of_repair_budget(order):
    points = {
        "random": sample_normal(22_000, 2),
        "sorted": sorted(sample_normal(22_000, 2).tolist()),
        "drifting": sample_normal(22_000, 2).cumsum(axis=0),
        "raster": np.column_stack(np.divmod(np.arange(22_000), 150)),
    }[order]
    engine, view = load_engine(points[:20_000], window=20_000)
    tree, budget_fractions = view.state, []
    for point in points[20_000:]:
        engine.insert(point)
        view.heights(top=3)
        budget_fractions.append(1 - tree._remaining_budget.item() / tree._compute_repair_budget())
    assert np.mean(budget_fractions) < 0.05
    assert tree.rebuild_count == 1
    engine.verify()


def test_sampling_replacement_edges_saves_steps_in_high_dimension():
    def count_steps(uses_sampling):
        engine, view = load_engine(sample_normal(2000, 24))
        tree, step_count = view.state, 0
        if not uses_sampling:
            tree._edge_search.get_initial_sample_size = engine.__len__
        for key in range(300):
            engine.remove(key)
            view.refresh()
            step_count += tree._compute_repair_budget() - tree._remaining_budget.item()
        engine.verify()
        return step_count

    assert count_steps(uses_sampling=True) < 0.7 * count_steps(uses_sampling=False)


@pytest.mark.parametrize(
    ("points", "expects_products"), [(sample_normal(3000, 12), True), (sample_normal(9000, 6).cumsum(axis=0), False)]
)
def test_build_uses_matrix_products_if_kdtree_prunes_poorly(points, expects_products, monkeypatch):
    calls, compute_spanning_tree = [], MatrixProductEdgeSearch.compute_spanning_tree

    def record_call(*arguments):
        calls.append(0)
        return compute_spanning_tree(*arguments)

    monkeypatch.setattr(MatrixProductEdgeSearch, "compute_spanning_tree", record_call)
    engine, view = load_engine(points)
    assert bool(calls) == expects_products
    engine.remove_many(range(len(points) - 5, len(points)))
    np.testing.assert_allclose(view.matrix(), hierarchy.linkage(points[:-5], "single"))
    assert view.state.rebuild_count == 1


def test_near_duplicates_do_not_exhaust_tie_budget():
    points = sample_normal(10, 200, seed=1)[np.arange(1000) % 10] + 1e-4 * sample_normal(1000, 200)
    _, view = load_engine(points)
    assert view.state._edge_search._search._tie_budget.item() > 0
    np.testing.assert_allclose(view.matrix(), hierarchy.linkage(points, "single"))


@pytest.mark.parametrize("spread", [1, 1e-3, 1e-6, 1e-9])
def test_difference_filter_keeps_nearest_neighbor(spread):
    engine, view = load_engine(sample_blobs(200, 40, spread))
    search, space = view.state._edge_search._search, engine.store.space
    for row in range(200):
        candidates = np.delete(np.arange(200, dtype=np.int32), row)
        remaining_candidates, _ = difference_filter.filter_candidates(
            search._vectors, np.zeros(0), row, candidates, math.inf
        )
        distances = compute_distance_row(space, search._site_of_column.item(row), search._site_of_column[candidates])
        assert candidates[distances.argmin()] in remaining_candidates
        assert len(remaining_candidates) < 5 or spread < 1e-5


def test_repair_over_budget_falls_back_to_rebuild():
    engine, view = load_engine(create_ring(5000))
    engine.insert([0, 0])  # Every site is a relative neighbor of the center.
    engine.verify()
    assert (view.state.repair_count, view.state.rebuild_count) == (0, 2)


def test_local_reads_do_not_build_linkage_matrix():
    _, view = load_engine([0, 1, 3, 10, 11.5])
    assert view.heights(top=3).tolist() == [7, 2, 1.5]
    assert view.cophenetic(0, 2) == 2
    assert view.cluster(0, k=3) == view.cluster(1, height=1) == {0, 1}
    assert view.cluster(0, k=1) == view.cluster(0, height=math.inf) == {0, 1, 2, 3, 4}
    assert len(view._cached_matrix[1]) == 0


def test_get_merges_from_height_matches_filtered_merges():
    engine, view = load_engine(sample_lattice(900, 2, 60), window=900)
    for point in sample_lattice(1500, 2, 45):
        engine.insert(point)
        view.refresh()
    tree = view.state
    merges = np.array(tree.get_merges())
    for height, count in itertools.product([0, 1, 1.2, 2, 3, math.inf], [0, 1, 150, 5000]):
        expected = merges[:, merges[2] >= height][:, :count]
        np.testing.assert_array_equal(tree.get_merges_from_height(height, count), expected)


def test_memory_is_bounded_in_sliding_window():
    engine, view = load_engine([], window=300)
    memory_bytes = []
    for step, point in enumerate(sample_normal(6000, 2).cumsum(axis=0)):
        engine.insert(point)
        view.refresh()
        if step % 2000 == 1999:
            search = getattr(view.state._edge_search, "_search", view.state._edge_search)
            memory_bytes.append(count_bytes((*vars(view.state).values(), *vars(search).values())))
    assert memory_bytes[-1] < 1.1 * memory_bytes[0]


def test_verify_detects_corrupt_edge_length():
    engine, view = load_engine([0, 1, 3])
    view.state.forest.edges.height[:2] += 1
    with pytest.raises(VerificationError, match="merge 0"):
        engine.verify()


def test_read_after_metric_error_during_repair_recovers_state():
    def compute_distance_or_raise(u, v):
        if should_raise and u[0] != v[0]:
            raise ZeroDivisionError
        return abs(u[0] - v[0])

    should_raise = False
    engine, view = load_engine([0, 1, 3, 7], metric=compute_distance_or_raise)
    engine.remove(1)
    should_raise = True
    with pytest.raises(ZeroDivisionError):
        view.refresh()
    should_raise = False
    assert view.heights().tolist() == [4, 3]


def test_path_shaped_tree_supports_pickling_and_queries():
    _, view = load_engine(np.arange(5000.0) ** 2)
    assert pickle.loads(pickle.dumps(view)).labels(k=2).tolist() == [0] * 4999 + [1]
    assert view.cophenetic(0, 4999) == 2 * 4999 - 1


def test_labels_has_exactly_k_clusters_with_duplicates():
    _, view = load_engine([0, 0, 0, 7, 7, 7])
    assert [len(set(view.labels(k))) for k in range(1, 7)] == [1, 2, 3, 4, 5, 6]
    with pytest.raises(InputError):
        view.labels(7)


def test_tie_breaking_is_independent_of_insertion_order():
    pairs = set()
    for points in itertools.permutations([10, 14, 12]):
        pairs.add(frozenset(points[int(leaf)] for leaf in load_engine(points)[1].matrix()[0, :2]))
    assert pairs in ({frozenset({10, 12})}, {frozenset({12, 14})})


@pytest.mark.parametrize(
    ("points", "heights"),
    [
        ([], []),
        ([4], []),
        ([0, 0, 5], [5, 0]),
        ([0, 16777217], [16777217]),
        (np.array([0, 3, 6, 9]) + 1e9, [3, 3, 3]),
        (np.ones(100_000), [0, 0, 0]),
    ],
)
def test_heights_of_degenerate_inputs(points, heights):
    assert load_engine(points)[1].heights(top=3).tolist() == heights
