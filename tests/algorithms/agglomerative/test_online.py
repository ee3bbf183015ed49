"""Incremental linkage, compared with SciPy and the reference implementation."""

import pickle
from itertools import permutations

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

from incluster import Engine, InputError, VerificationError
from incluster.algorithms.agglomerative.online import block_table, merge_tree
from incluster.verification.comparison import MAX_CUBIC_REFERENCE_POINTS

ANY_METRIC_METHODS = ["complete", "average", "weighted", "ward.D"]
METHODS = [*ANY_METRIC_METHODS, "ward", "centroid", "median"]


def create_rng():
    return np.random.default_rng(7)


def generate_blobs(count, dimension):
    rng = create_rng()
    centers = rng.uniform(-9, 9, (6, dimension))
    return centers[rng.integers(6, size=count)] + rng.normal(size=(count, dimension))


def generate_grid(count, side=12):
    return 0.1 * np.column_stack(np.divmod(np.arange(count), side))


def compute_scipy_linkage(points, method, metric="euclidean", **params):
    distances = pdist(points, metric, **params)
    if method != "ward.D":
        return hierarchy.linkage(distances, method)
    z = hierarchy.linkage(np.sqrt(distances), "ward")
    z[:, 2] **= 2
    return z


def run_sliding_window(points, window, method, check=Engine.verify, check_interval=20, **options):
    """Stream `points` through a sliding window, refreshing after each insertion. Return the view."""
    engine = Engine(window=window, **options)
    engine.insert_many(points[:window])
    view = engine.linkage(method)
    view.refresh()
    for step, point in enumerate(points[window:], 1):
        engine.insert(point)
        view.refresh()
        if step % check_interval == 0:
            check(engine)
    return view


def insert_individually(points, method, **options):
    engine = Engine(**options)
    view = engine.linkage(method)
    for point in points:
        engine.insert(point)
        view.refresh()
    return engine, view


def create_scipy_check(method, metric="euclidean", **params):
    def assert_matches_scipy(engine):
        expected = compute_scipy_linkage(engine.points(), method, metric, **params)
        np.testing.assert_allclose(engine.linkage(method).matrix(), expected, rtol=1e-9)

    return assert_matches_scipy


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "points",
    [
        create_rng().random((700, 2)),
        generate_blobs(700, 17),
        create_rng().normal(size=(700, 3)).cumsum(axis=0),
        np.sort(create_rng().random((700, 1)), axis=0),
        create_rng().random((700, 2)) + 1e9,
    ],
    ids=["uniform", "blobs", "drifting", "sorted", "far from origin"],
)
def test_sliding_window_matches_scipy(points, method):
    tree = run_sliding_window(points, 450, method, create_scipy_check(method), check_interval=10).state
    assert (tree.rebuild_count, tree.repair_count) == (1, 250)


@pytest.mark.parametrize("method", ANY_METRIC_METHODS)
@pytest.mark.parametrize(
    ("metric", "dimension", "params"),
    [
        ("cityblock", 2, {}),
        ("cosine", 3, {}),
        ("cosine", 20, {}),
        ("minkowski", 3, {"p": 3}),
        ("minkowski", 3, {"p": 0.5}),
        ("canberra", 4, {}),
        ("sqeuclidean", 3, {}),
        (lambda first, second: abs(first - second).max() ** 3 + abs(first - second).min(), 2, {}),
    ],
)
def test_other_metrics_match_scipy(metric, dimension, params, method):
    window, check = 40 if callable(metric) else 150, create_scipy_check(method, metric, **params)
    points = generate_blobs(window + 80, dimension)
    view = run_sliding_window(points, window, method, check, 10, metric=metric, metric_params=params or None)
    assert view.state.repair_count >= 70


@pytest.mark.parametrize("method", ANY_METRIC_METHODS)
@pytest.mark.parametrize(
    ("metric", "points"),
    [
        ("hamming", create_rng().integers(0, 3, (160, 6))),
        ("jaccard", create_rng().integers(0, 2, (160, 8))),
        ("chebyshev", create_rng().integers(0, 9, (160, 2))),
        ("haversine", create_rng().integers(-6, 7, (160, 2)) * [15, 30]),
    ],
)
def test_repair_handles_ties_under_other_metrics(metric, points, method):
    assert run_sliding_window(points, 60, method, metric=metric).state.repair_count >= 90


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "points",
    [generate_grid(200), create_rng().integers(0, 7, (200, 2)), create_rng().integers(0, 2, (200, 7))],
    ids=["grid", "duplicates", "cube"],
)
def test_repair_handles_ties_and_duplicates(points, method):
    assert run_sliding_window(points, 80, method).state.repair_count >= 110


@pytest.mark.parametrize("dimension", [2, 5])
def test_complete_linkage_repair_breaks_ties_like_bulk_build(dimension):
    points = create_rng().integers(0, round(2000 ** (1 / dimension)), (1000, dimension))
    assert run_sliding_window(points, 2 * MAX_CUBIC_REFERENCE_POINTS, "complete").state.repair_count >= 190


@pytest.mark.parametrize("method", METHODS)
def test_inserting_then_removing_all_points(method):
    engine, view = insert_individually(generate_blobs(300, 5), method)
    assert view.state.rebuild_count < 10
    create_scipy_check(method)(engine)
    for key in create_rng().permutation(300).tolist():
        engine.remove(key)
        view.refresh()
        if len(engine) in (100, 30, 3, 2, 1, 0):
            engine.verify()
    assert view.matrix().shape == (0, 4)
    assert view.heights().shape == view.labels(height=1).shape == (0,)


@pytest.mark.parametrize("method", METHODS)
def test_one_replay_applies_multiple_changes(method):
    engine, points = Engine(window=1500), create_rng().random((1530, 2))
    engine.insert_many(points[:1500])
    view = engine.linkage(method)
    for batch in np.split(points[1500:], 10):
        view.refresh()
        engine.insert_many(batch)
        create_scipy_check(method)(engine)
    assert (view.state.rebuild_count, view.state.repair_count) == (1, 10)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "points", [create_rng().random((2200, 2)), 0.1 * np.arange(2200)], ids=["uniform", "tied line"]
)
def test_update_allocates_few_nodes(points, method):
    serials = []

    def record_last_serial(engine):
        serials.append(engine.linkage(method).state.nodes.last_serial.item())

    run_sliding_window(points, 2000, method, record_last_serial, check_interval=100)
    assert 10 < (serials[1] - serials[0]) / 100 < 80


def test_update_computes_few_distances():
    calls = []

    def compute_distance(first, second):
        calls.append(1)
        return abs(first - second)

    engine = Engine(metric=compute_distance, window=500)
    points = (create_rng().random((521, 2)) @ [1, 1j]).tolist()
    engine.insert_many(points[:500])
    for step, point in enumerate(points[500:]):
        if step == 2:  # The bulk build and the first fill of the block table each compute all distances.
            calls.clear()
        engine.insert(point)
        engine.linkage("average").refresh()
    assert 500 < len(calls) / 19 < 500**2 / 2 / 5


def test_memory_is_bounded_in_sliding_window():
    tree = run_sliding_window(create_rng().random((3000, 5)), 100, "average", check_interval=1000).state
    assert tree.nodes.free_list.allocated_count.item() == 199
    assert tree._replay.tasks.free_list.allocated_count.item() == 0
    assert tree._evaluator.blocks.table.pool_size.item() <= 100
    assert len(tree.nodes.parent) < 1000


def test_oversized_blocks_are_repartitioned(monkeypatch):
    engine = Engine(window=900)
    engine.insert_many(create_rng().random((900, 2)))
    with monkeypatch.context() as patch:
        patch.setattr(block_table, "BLOCKS_PER_SQRT_N", 2)
        engine.linkage("average").refresh()
    block_sizes = record_max_block_sizes(engine, generate_blobs(40, 2))
    assert block_sizes[0] > 3 * block_sizes[-1]


def test_too_many_blocks_are_repartitioned():
    engine = Engine()
    engine.insert_many(generate_blobs(500, 2))
    engine.remove_many(range(470))
    engine.linkage("average").refresh()
    block_sizes = record_max_block_sizes(engine, create_rng().random((300, 2)))
    assert block_sizes[-1] > block_sizes[0]


def record_max_block_sizes(engine, points):
    view, block_sizes = engine.linkage("average"), []
    for point in points:
        engine.insert(point)
        view.refresh()
        block_sizes.append(view.state._evaluator.blocks.table.max_block_size)
    create_scipy_check("average")(engine)
    assert view.state.rebuild_count == 1
    return block_sizes


@pytest.mark.parametrize("method", ["average", "ward"])
def test_task_queue_overflow_falls_back_to_rebuild(method, monkeypatch):
    monkeypatch.setattr(merge_tree, "_TASKS_PER_SITE", 2)
    points = create_rng().normal(size=(300, 12))
    tree = run_sliding_window(points, 200, method, create_scipy_check(method), check_interval=2).state
    assert min(tree.rebuild_count, tree.repair_count) > 5


@pytest.mark.parametrize("method", ["complete", "average", "centroid"])
def test_exhausted_replay_budget_falls_back_to_rebuild(method, monkeypatch):
    monkeypatch.setattr(merge_tree.MergeTree, "_compute_repair_budget", lambda *_: 1800)
    points = create_rng().random((200, 2))
    tree = run_sliding_window(points, 100, method, create_scipy_check(method), check_interval=1).state
    assert min(tree.rebuild_count, tree.repair_count) > 5


def test_failing_replays_back_off_and_then_resume(monkeypatch):
    attempts = []
    with monkeypatch.context() as patch:
        patch.setattr(merge_tree.MergeTree, "_run_replay", lambda tree: attempts.append(tree.rebuild_count))
        engine, view = insert_individually(create_rng().random((50, 2)), "ward")
    assert np.diff(attempts).tolist() == [1, 2, 4, 8, 16, 16]
    for point in create_rng().normal(size=(20, 2)):
        engine.insert(point)
        view.refresh()
    assert view.state.repair_count == 5
    engine.verify()


@pytest.mark.parametrize("method", ["complete", "centroid"])
def test_small_queries_do_not_build_linkage_matrix(method, monkeypatch):
    view = run_sliding_window(create_rng().random((120, 2)), 100, method)
    z = view.matrix()
    monkeypatch.delattr("incluster.views.hierarchy.Hierarchy._get_matrix")
    assert view.heights(top=3).tolist() == z[:-4:-1, 2].tolist()
    assert view.cophenetic(20, 21) == hierarchy.cophenet(z)[0]
    assert view.cluster(20, k=1) == set(range(20, 120))
    assert view.cluster(20, height=0) == {20}


def test_get_merges_from_height_returns_consecutive_merges():
    tree = run_sliding_window(create_rng().random((120, 2)), 100, "complete").state
    merges = np.column_stack(tree.get_merges())
    for height, start in ((0, 0), (merges[40, 2], 40), (merges[40, 2] + 1e-12, 41), (merges[97, 2], 97), (9, 99)):
        assert np.array_equal(np.column_stack(tree.get_merges_from_height(height, 5)), merges[start : start + 5])


@pytest.mark.parametrize("count", [50, MAX_CUBIC_REFERENCE_POINTS + 50])
def test_verify_detects_corrupted_height(count):
    engine, view = insert_individually(create_rng().random((count, 2)), "average")
    view.state.nodes.height[view.state.sequence.node[20]] *= 1 + 1e-7
    with pytest.raises(VerificationError, match="20"):
        engine.verify()


def test_view_recovers_after_metric_raises_during_replay():
    call_outcomes = []

    def compute_distance(first, second):
        if call_outcomes and not call_outcomes.pop():
            raise OSError
        return abs(first - second)

    engine, view = insert_individually(create_rng().random(30).tolist(), "average", metric=compute_distance)
    engine.insert(0.5)
    call_outcomes += [False, *40 * [True]]
    with pytest.raises(OSError):  # noqa: PT011
        view.refresh()
    engine.verify()


@pytest.mark.parametrize("method", ["ward", "centroid", "median"])
def test_centroid_methods_require_euclidean_metric(method):
    with pytest.raises(InputError, match="euclidean"):
        Engine(metric="cosine").linkage(method)


@pytest.mark.parametrize("method", METHODS)
class TestEdgeCases:
    def test_deep_tree_supports_all_queries(self, method):
        engine = Engine()
        engine.insert_many(np.arange(1, 5000) ** 2)
        view = engine.linkage(method)
        view.refresh()
        engine.insert(0)
        assert len(set(view.labels(k=7))) == 7
        assert view.cophenetic(0, 4999) == 1
        assert len(view.cluster(0, k=1)) == 5000

    def test_cut_returns_exactly_k_clusters(self, method):
        _, view = insert_individually([0, 0, 0, 7, 7, 7], method)
        assert [len(set(view.labels(k=k))) for k in range(1, 7)] == [1, 2, 3, 4, 5, 6]

    def test_tied_cut_separates_endpoints(self, method):
        labels = insert_individually([10, 14, 12], method)[1].labels(k=2)
        assert labels[0] != labels[1]

    def test_heights_have_float64_precision(self, method):
        assert insert_individually([0, 16777217, 1e12], method)[1].cophenetic(0, 1) == 16777217

    def test_cut_height_is_inclusive(self, method):
        assert insert_individually([0, 5, 1], method)[1].labels(height=1).tolist() == [0, 1, 0]

    def test_duplicates_share_one_leaf(self, method):
        engine, view = insert_individually([0, 1, 5], method)
        engine.insert_many(np.zeros(100_000))
        assert view.heights(top=3)[2] == 0
        assert len(view.cluster(0, height=0.5)) == 100_001
        assert len(view.state.nodes.parent) < 10**6

    def test_results_are_copies_and_view_is_picklable(self, method):
        engine, view = insert_individually([0, 1, 5, 12], method)
        view.heights()[:] = view.matrix()[:] = -1
        engine.verify()
        assert np.allclose(pickle.loads(pickle.dumps(view)).matrix(), view.matrix())


def test_complete_linkage_is_independent_of_insertion_order():
    partitions = set()
    for points in permutations([0, 2, 4, 7]):
        engine, view = insert_individually(points, "complete")
        partitions.add(frozenset(frozenset(points[other] for other in view.cluster(key, k=2)) for key in engine))
    assert len(partitions) == 1
