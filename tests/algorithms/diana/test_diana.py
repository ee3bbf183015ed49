import json
import pickle
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from scipy.cluster.hierarchy import cophenet, fcluster, is_monotonic, is_valid_linkage
from scipy.spatial.distance import squareform

from incluster import Engine, InputError, LimitError, StateError, VerificationError
from incluster.algorithms.diana import distance_cache, divisive_tree, splinter, splitter
from incluster.reference import cut
from incluster.reference import divisive as reference

R_RESULTS = json.loads(Path(__file__).with_name("r_results.json").read_text())  # See r_results.py.
SPLIT_RULES = "diameter", "mean"


def create_engine(points, keys=None, **options):
    engine = Engine(**options)
    engine.insert_many(points, keys)
    return engine


def sample_normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def sample_outliers(count, dimension=24):
    """Return points with heavy-tailed norms, so that most splits separate a single point."""
    return sample_normal(count, dimension) * np.random.default_rng(1).lognormal(size=(count, 1))


def create_grid(side_length, step=1.0):
    return np.argwhere(np.ones((side_length, side_length))) * step


def compute_manhattan_distance(x, y):
    return abs(x[0] - y[0]) + abs(x[1] - y[1])


@pytest.fixture
def small_cache_loads(monkeypatch):
    """Limit distance caches to a few rows, and return a list that records the row count of each load."""
    row_counts, load_rows = [], distance_cache.DistanceCache._load_rows

    def record_load(cache, leaves, row_indices):
        row_counts.append(len(leaves))
        load_rows(cache, leaves, row_indices)

    monkeypatch.setattr(splitter, "MAX_CACHE_BYTES", 8 * 40 * 40)
    monkeypatch.setattr(splitter, "SMALL_CLUSTER_SIZE", 6)
    monkeypatch.setattr(distance_cache.DistanceCache, "_load_rows", record_load)
    return row_counts


@pytest.mark.parametrize("case", R_RESULTS, ids=lambda case: case["name"])
@pytest.mark.parametrize("split", SPLIT_RULES)
def test_tree_matches_r_diana(case, split):
    view, order = create_engine(case["points"], metric=case["metric"]).diana(split), case["order"]
    for z in view.matrix(), reference.diana(case["points"], split, case["metric"]):
        np.testing.assert_allclose(squareform(cophenet(z))[order[:-1], order[1:]], case["heights"], rtol=1e-12)
        np.testing.assert_allclose(np.sort(z[:, 2]), np.sort(case["heights"]), rtol=1e-12)
        assert reference.compute_divisive_coefficient(z) == pytest.approx(case["dc"], rel=1e-12)
    assert view.coefficient == pytest.approx(case["dc"], rel=1e-12)


def test_four_point_example():
    view = create_engine([0, 1, 5, 7]).diana()
    assert view.coefficient == pytest.approx(11 / 14)
    assert view.matrix().tolist() == [[0, 1, 1, 2], [2, 3, 2, 2], [4, 5, 7, 4]]
    assert view.labels(height=1).tolist() == [0, 0, 1, 2]


def test_mean_rule_changes_only_split_order():
    engine = create_engine([0, 0, 0, 0, 5, 100, 103])  # Means 2 and 3; diameters 5 and 3.
    by_diameter, by_mean = map(engine.diana, SPLIT_RULES)
    assert by_diameter.labels(3).tolist() == [0, 0, 0, 0, 1, 2, 2]
    assert by_mean.labels(3).tolist() == [0, 0, 0, 0, 0, 1, 2]
    assert by_mean.heights(3).tolist() == [103, 3, 5]
    z = by_mean.matrix()
    assert is_valid_linkage(z)
    assert not is_monotonic(z)
    assert by_mean.labels(height=4).tolist() == by_diameter.labels(height=4).tolist() == [0, 0, 0, 0, 1, 2, 2]
    assert len(set(fcluster(z, 4, "distance"))) == 3


@pytest.mark.parametrize("points", [[], [3], [3, 3, 3]])
def test_at_most_one_site_has_zero_heights(points):
    engine = create_engine([*points, 9])
    view = engine.diana()
    view.matrix()
    engine.remove(len(points))
    assert view.coefficient == 0
    assert view.matrix().shape == (max(len(points) - 1, 0), 4)
    assert view.heights().tolist() == [0] * (len(points) - 1)
    assert view.labels(height=0).tolist() == [0] * len(points)


@pytest.mark.parametrize("view", [Engine.diana, Engine.linkage])
def test_k_on_empty_engine_raises_input_error(view):
    with pytest.raises(InputError, match="k cannot be 2: there are no points"):
        view(Engine()).labels(2)


@pytest.mark.parametrize("view", [Engine.diana, Engine.linkage])
def test_labels_match_matrix_cut_for_every_k_with_duplicates(view):
    keys = [5, "b", 3, "a", 9, 1, 0, 7, 2]
    hierarchy = view(create_engine([0, 7, 0, 7, 7, 0, 2, 11, 11], keys))
    for k in range(1, 10):
        labels = hierarchy.labels(k)
        assert labels.tolist() == cut(hierarchy.matrix(), k).tolist()
        for key, label in zip(keys, labels, strict=True):
            assert hierarchy.cluster(key, k) == {keys[index] for index in np.flatnonzero(labels == label)}


def test_k_above_site_count_requires_no_split():
    view = create_engine(np.arange(100_000) % 50).diana()
    assert len(view.cluster(0, 51)) in (1999, 2000)
    assert view.labels(60).max() == 59
    assert view.state.split_count == 0


def test_ties_depend_on_seed_but_not_insertion_order():
    def compute_clusters(points, seed=0):
        view = create_engine(points, points, seed=seed).diana()
        return tuple(frozenset(view.cluster(point, k)) for k in (2, 3) for point in sorted(points))

    assert len(set(map(compute_clusters, permutations([0, 2, 4, 6])))) == 1
    assert len({compute_clusters([0, 2, 4, 6], seed) for seed in range(8)}) == 2


def test_reads_compute_only_required_splits():
    engine = create_engine(sample_normal(200, 2))
    view = engine.diana()
    tree = view.state
    for read, split_count in [
        (lambda: view.heights(1), 0),
        (lambda: view.labels(4), 3),
        (lambda: view.heights(6), 5),
        (lambda: view.cluster(0, 9), 8),
        (lambda: view.labels(2), 8),
        (lambda: view.labels(height=view.heights(12)[-1]), 11),
        (view.matrix, 199),
    ]:
        read()
        assert (tree.split_count, tree.rebuild_count) == (split_count, 1)
    engine.remove(engine.insert([9, 9]))
    view.labels(2)
    assert (tree.split_count, tree.rebuild_count, tree.repair_count) == (199, 1, 1)
    engine.insert(engine[0])
    assert tree.rebuild_count == 1
    view.labels(2)
    assert (tree.split_count, tree.rebuild_count) == (1, 2)
    engine.verify()


EDGE_CASES = {
    "plane": (sample_normal(130, 2), {}),
    "sorted duplicates": (np.sort((30 * sample_normal(200)).round()), {}),
    "grid": (create_grid(11), {}),
    "inexact grid": (create_grid(11, 0.1), {}),
    "far from the origin": (sample_normal(100, 2) + 1e9, {}),
    "many scales": (sample_normal(100, 2) * np.logspace(-140, 140, 100)[:, None], {}),
    "one extreme outlier": (np.append(sample_normal(100), 1e18), {}),
    "outliers": (sample_outliers(120), {}),
    "cosine": (sample_normal(100, 384).astype(np.float32), {"metric": "cosine"}),
    "hamming": (sample_normal(120, 9) > 0, {"metric": "hamming"}),
    "chebyshev": (sample_normal(100, 3), {"metric": "chebyshev"}),
    "haversine": (sample_normal(100, 2) * 20, {"metric": "haversine"}),
    "correlation": (sample_normal(70, 6), {"metric": "correlation"}),
    "function": (sample_normal(60, 2), {"metric": compute_manhattan_distance}),
    "infinite distances": (
        sample_normal(60, 2),
        {"metric": lambda x, y: compute_manhattan_distance(x, y) if x[0] * y[0] > 0 else np.inf},
    ),
}


@pytest.mark.parametrize(("points", "options"), EDGE_CASES.values(), ids=EDGE_CASES)
def test_partial_cache_matches_full_matrix(points, options, request):
    full_matrix_engine = create_engine(points, **options)
    expected = [full_matrix_engine.diana(split).matrix() for split in SPLIT_RULES]
    full_matrix_engine.verify()
    loaded_row_counts = request.getfixturevalue("small_cache_loads")
    for split, z in zip(SPLIT_RULES, expected, strict=True):
        view = create_engine(points, **options).diana(split)
        assert view.labels(20).tolist() == cut(z, 20).tolist()
        assert view.cophenetic(3, 4) == squareform(cophenet(z))[3, 4]
        np.testing.assert_array_equal(view.matrix(), z)
    assert loaded_row_counts


def test_sliding_window_on_random_walk_matches_reference():
    engine = Engine(window=60)
    views = list(map(engine.diana, SPLIT_RULES))
    for step, point in enumerate(sample_normal(200, 2).cumsum(axis=0).round()):
        engine.insert(point)
        views[step % 2].labels(min(len(engine), 4))
        if step % 25 == 0:
            engine.verify()
    assert views[0].state.rebuild_count > 150


def test_result_is_independent_of_thread_count(monkeypatch):
    monkeypatch.setattr(splitter, "MAX_CACHE_BYTES", 4e6)
    monkeypatch.setattr(distance_cache, "_TILES_PER_TASK", 1)
    single_threaded, multithreaded = (create_engine(sample_normal(1200, 3), threads=threads) for threads in (1, 3))
    np.testing.assert_array_equal(single_threaded.diana().matrix(), multithreaded.diana().matrix())
    monkeypatch.undo()
    multithreaded.verify()


def test_square_numbers_split_into_intervals_after_pickling():
    engine = create_engine(np.arange(5000) ** 2)
    view = pickle.loads(pickle.dumps(engine.diana()))
    labels = view.labels(50)
    assert (np.diff(labels) >= 0).all()
    assert labels.max() == 49
    assert view.heights()[[0, -1]].tolist() == [4999**2, view.matrix()[:, 2].min()]
    assert view.cophenetic(0, 4999) == 4999**2


@pytest.mark.parametrize("slope", [1, 0], ids=["nested", "equidistant"])
def test_unbalanced_splits_take_quadratic_work(slope, small_cache_loads):
    count = 400
    distances = (1 + slope * np.maximum.outer(*2 * [np.arange(count)])) * (1 - np.eye(count))
    z = create_engine(np.arange(count), metric="precomputed", metric_params={"distances": distances}).diana().matrix()
    assert z[:, 3].tolist() == list(range(2, count + 1))
    assert 0 < sum(small_cache_loads) < 6 * count


def test_large_split_computes_each_moved_row_about_once(small_cache_loads, monkeypatch):
    monkeypatch.setattr(splitter, "MAX_CACHE_BYTES", 8 * 3000 * 128)
    view = create_engine(np.random.default_rng(0).random((3000, 2))).diana()
    assert min(np.bincount(view.labels(2))) > 1000
    assert sum(small_cache_loads) < 1.3 * len(divisive_tree.get_leaves(view.state.clusters, 1))


def test_python_metric_is_called_once_per_pair():
    calls = []
    view = create_engine(
        sample_normal(80, 2), metric=lambda x, y: calls.append(0) or compute_manhattan_distance(x, y)
    ).diana()
    calls.clear()
    view.matrix()
    assert len(calls) == 80 * 79 // 2


@pytest.mark.parametrize("interrupted_call", [1, 2, 7, 30])
@pytest.mark.parametrize("read", [lambda view: view.labels(40), lambda view: view.matrix()], ids=["k", "matrix"])
def test_read_after_keyboard_interrupt_resumes_without_rebuild(interrupted_call, read, small_cache_loads, monkeypatch):
    engine, advance_split, call_numbers = (
        create_engine(sample_normal(90, 2)),
        splinter.advance_split,
        iter(range(1, 10**6)),
    )

    def advance_and_interrupt(*arguments):
        result = advance_split(*arguments)
        if next(call_numbers) == interrupted_call:
            raise KeyboardInterrupt
        return result

    monkeypatch.setattr(splinter, "advance_split", advance_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        read(engine.diana())
    engine.verify()
    assert engine.diana().state.rebuild_count == 1


def test_view_is_usable_after_metric_exception():
    failure_flags = []
    engine = create_engine(
        sample_normal(30, 2), metric=lambda x, y: 1 / 0 if failure_flags else compute_manhattan_distance(x, y)
    )
    engine.diana().labels(3)
    failure_flags.append(True)
    with pytest.raises(ZeroDivisionError):
        engine.diana().matrix()
    failure_flags.clear()
    engine.verify()


def test_site_limit_raises_until_sites_are_removed(monkeypatch):
    monkeypatch.setattr(divisive_tree, "MAX_SITES", 3)
    engine = create_engine([0, 0, 1, 5, 7])
    with pytest.raises(LimitError, match="at most 3 distinct points, not 4"):
        engine.diana().labels(2)
    engine.remove(4)
    assert engine.diana().labels(2).tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("split", ["average", None, ["mean"]])
def test_unknown_split_rule_raises_input_error(split):
    with pytest.raises(InputError, match='split must be "diameter" or "mean"'):
        Engine().diana(split)


def test_results_are_copies_and_closed_view_rejects_reads():
    view = create_engine([0, 1, 5, 7]).diana()
    view.heights(3)[:] = view.matrix()[:] = view.labels(2)[:] = 0
    assert view.heights().tolist() == view.matrix()[::-1, 2].tolist() == [7, 2, 1]
    view.close()
    with pytest.raises(StateError):
        _ = view.coefficient


@pytest.mark.parametrize("count", [20, 450])
def test_verify_detects_corrupt_height(count):
    engine = create_engine(sample_normal(count, 2))
    engine.diana().labels(3)
    engine.diana().state.clusters.diameter[0] += 1
    with pytest.raises(VerificationError, match=f"merge {count - 2} is"):
        engine.verify()
