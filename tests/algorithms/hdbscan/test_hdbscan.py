import csv
import itertools
from functools import partial

import numpy as np
import pytest
from sklearn.cluster import HDBSCAN
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from incluster import Born, Died, Engine, InputError, LimitError, Merged, Split, VerificationError, reference
from incluster.algorithms.hdbscan import selection
from incluster.testing.cluster_id_checker import ClusterIdChecker
from tests.algorithms.dbscan.test_dbscan import GRID_INPUTS, apply_random_write, count_calls
from tests.interrupts import interrupt_at_line

TWO_GROUPS = [0, 1, 2, 10, 11, 12]
SELECTION_OPTIONS = [
    {},
    {"cluster_selection_method": "leaf"},
    {"cluster_selection_epsilon": 0.4},
    {"cluster_selection_method": "leaf", "cluster_selection_epsilon": 0.25},
    {"allow_single_cluster": True},
    {"allow_single_cluster": True, "cluster_selection_epsilon": 0.3},
]


def load_engine(points, *arguments, weights=None, **options):
    engine = Engine()
    engine.insert_many(points, weights=weights)
    return engine, engine.hdbscan(*arguments, **options)


def draw_blobs(count, seed):
    return make_blobs(count, centers=5, cluster_std=[0.3, 0.5, 0.8, 1.0, 1.5], random_state=seed)[0]


def assert_same_labels(actual, expected):
    assert np.array_equal(actual == -1, expected == -1)
    assert adjusted_rand_score(actual, expected) == 1


@pytest.mark.parametrize("input_name", GRID_INPUTS)
def test_random_writes_equal_reference_under_each_metric(input_name):
    (options, draw_points), rng = GRID_INPUTS[input_name], np.random.default_rng(0)
    engine = Engine(**options | {"eps": None})
    engine.insert_many(draw_points(rng, 70))
    views = [engine.hdbscan(4), engine.hdbscan(2, 4)]
    checker = ClusterIdChecker(engine, views[0])
    for _ in range(20):
        apply_random_write(engine, rng, draw_points)
        assert [view.find_difference() for view in views] == [None, None]
        checker.check_commit(engine)
    assert views[0]._selection.repair_count >= 12


@pytest.mark.parametrize("is_single_blob", [False, True])
def test_sliding_window_equals_reference_for_each_selection(is_single_blob):
    points = np.random.default_rng(1).normal(size=(190, 2)) if is_single_blob else draw_blobs(190, 1)
    engine = Engine(window=130)
    engine.insert_many(points[:130])
    views = [engine.hdbscan(3, 2, **options) for options in SELECTION_OPTIONS] + [
        engine.hdbscan(12, 2, allow_single_cluster=True)
    ]
    for index, point in enumerate(points[130:]):
        engine.insert(point)
        if index % 10 == 9:
            assert [view.find_difference() for view in views] == [None] * len(views)
    assert all(view._selection.repair_count >= 50 for view in views)


@pytest.mark.parametrize("min_samples", [1, 2])  # With more, mutual reachability distances tie.
@pytest.mark.parametrize("options", [{}, {"cluster_selection_method": "leaf"}, {"allow_single_cluster": True}])
@pytest.mark.parametrize("is_single_blob", [False, True])
def test_labels_and_probabilities_equal_sklearn(min_samples, options, is_single_blob):
    points = np.random.default_rng(0).normal(size=(500, 2)) if is_single_blob else draw_blobs(500, 0)
    engine, view = load_engine(points[:450], 8, min_samples, **options)
    for point in points[450:]:
        engine.insert(point)
    engine.remove_many(range(10))
    model = HDBSCAN(8, min_samples, copy=True, **options).fit(points[10:])
    assert_same_labels(view.labels(), model.labels_)
    assert view.compute_probabilities() == pytest.approx(model.probabilities_)


def test_labels_are_close_to_sklearn_where_levels_tie():
    points = draw_blobs(1000, 2)
    assert adjusted_rand_score(load_engine(points, 15)[1].labels(), HDBSCAN(15, copy=True).fit(points).labels_) > 0.98


def test_labels_do_not_depend_on_order_or_seed():
    points = np.random.default_rng(0).integers(14, size=(120, 2))
    expected = reference.hdbscan(points, 4).labels
    assert len(set(expected)) > 3
    for seed in range(4):
        engine = Engine(seed=seed)
        view = engine.hdbscan(4)
        for index in np.random.default_rng(seed).permutation(len(points)).tolist():
            engine.insert(points[index], index)
        assert_same_labels(np.array([*map(view.label, range(len(points)))]), expected)


@pytest.mark.parametrize(
    ("gaps", "cluster_count"),
    [((3, 4, 6), 2), ((2, 3, 6), 3), ((8, 15, 120), 3), ((13, 25, 325), 3), ((14, 20, 35), 2)],
)
def test_near_tie_of_stabilities_is_decided_exactly(gaps, cluster_count, monkeypatch):
    """1/a - 1/b equals 1/b - 1/c, so the rounding of λ decides. Float sums get the third and fourth case wrong."""
    a, b, c = gaps
    calls = count_calls(monkeypatch, selection, "is_excess_of_mass_winner")
    engine, view = load_engine(np.cumsum([0, a, b, a, c, a]), 2, 1)
    assert view.count == cluster_count
    assert calls
    engine.verify()


def test_update_folds_a_logarithmic_number_of_sites():
    points = np.random.default_rng(0).random((20_200, 2))
    engine, view = load_engine(points[:20_000])
    fold_counts = []
    for key, point in enumerate(points[20_000:]):
        engine.remove(key) if key % 2 else engine.insert(point)
        fold_counts.append(view._selection.selection.fold_order.size.item())
    assert np.mean(fold_counts) < 150
    assert view._selection.rebuild_count == 1
    engine.verify()


@pytest.mark.parametrize("point_count", range(5))
def test_fewer_points_than_min_samples_are_noise(point_count):
    engine, view = load_engine(np.zeros((point_count, 2)), 2, 5, allow_single_cluster=True)
    assert view.labels().tolist() == [-1] * point_count
    assert view.compute_probabilities().tolist() == view.compute_outlier_scores().tolist() == [0] * point_count
    assert view.predict([0, 0]) == -1
    engine.insert_many(np.zeros((5 - point_count, 2)))
    assert view.sizes() == {0: 5}


def test_many_copies_are_one_cluster_with_infinite_stability():
    engine, view = load_engine([0] * 50_000 + [1] * 50_000 + [9])
    assert sorted(view.sizes().values()) == [50_000, 50_000]
    assert view.compute_condensed_tree().stability.tolist()[1:] == [np.inf, np.inf]
    assert view.compute_outlier_scores()[[0, -1]].tolist() == [0, 1]
    engine.verify()


def test_deep_tree_needs_no_recursion():
    starts = np.arange(3000.0) ** 2 * 10
    _, view = load_engine(np.concatenate([starts, starts + 1]), 2, 1)
    assert view.count == 3000
    assert len(view.compute_condensed_tree().parent) == 5999


def test_events_follow_the_clusters():
    engine, view = load_engine(TWO_GROUPS, 3, 1)
    events = []
    view.subscribe(events.append)
    engine.insert_many([100, 101, 102], ["a", "b", "c"])
    engine.insert_many([4, 6, 8], ["x", "y", "z"])
    engine.insert_many([3, 5, 7, 9], [*"klmn"])
    engine.remove_many([*"xyzklmn"])
    engine.remove("a")
    assert [type(event) for event in events] == [Born, Merged, Split, Died]


def test_scores_and_condensed_tree_of_a_small_example():
    _, view = load_engine([0, 1, 3, 11, 12, 13, 33], 2, 1)
    assert view.labels().tolist() == [0, 0, 0, 1, 1, 1, -1]
    assert view.compute_probabilities().tolist() == [1, 1, 0.5, 1, 1, 1, 0]
    assert view.compute_outlier_scores().tolist() == [0, 0, 0.5, 0, 0, 0, 0.95]
    tree = view.compute_condensed_tree()
    order = tree.cluster_id.argsort()
    assert tree.parent.tolist() == [-1, 0, 0]
    assert tree.cluster_id[tree.point_cluster].tolist() == view.labels().tolist()
    assert (tree.size.tolist(), tree.birth_lambda.tolist()) == ([7, 3, 3], [0, 1 / 8, 1 / 8])
    assert tree.death_lambda.tolist() == [1 / 8, 1, 1]
    assert tree.stability[order].tolist() == [0.8, 2.125, 2.625]
    assert tree.point_lambda.tolist() == [1, 1, 0.5, 1, 1, 1, 0.05]


@pytest.mark.parametrize("options", SELECTION_OPTIONS)
def test_predict_gives_live_points_their_labels(options):
    engine, view = load_engine(draw_blobs(150, 3), 5, **options)
    assert [*map(view.predict, engine.points())] == view.labels().tolist()
    assert view.predict([1e3, 1e3]) == -1
    assert len(engine) == 150


def test_predict_uses_mutual_reachability_and_not_the_nearest_point():
    engine, view = load_engine([0, 1, 2, 20, 21, 22, -30], 3, 2)
    assert [view.predict(x) for x in (5, 16, -15.5, -18)] == [0, 1, 0, -1]
    assert list(engine.nearest(-15.5)) == [6]


def test_integer_weights_equal_copies():
    points, weights = draw_blobs(80, 4), np.random.default_rng(0).integers(1, 5, 80)
    engine, view = load_engine(points, 9, 6, weights=weights)
    weights[0] = 30
    engine.upsert(points[0], 0, weight=30)
    expected = reference.hdbscan(points.repeat(weights, axis=0), 9, 6)
    assert_same_labels(np.array([*map(view.label, range(80))]).repeat(weights), expected.labels)
    engine.verify()


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, 1.5], "row 1.* integer"), ([2e9, 1], "row 0.* integer"), ([1, 0], "row 1.* above 0"), ([1], "1 weights")],
)
def test_reference_refuses_invalid_weights(weights, message):
    with pytest.raises(InputError, match=message):
        reference.hdbscan([0, 1], 2, weights=weights)


def test_fractional_weights_are_refused():
    engine, view = load_engine(TWO_GROUPS, 3)
    with pytest.raises(InputError, match=r"must be an integer .* 'a' has weight 1\.5"):
        engine.insert(3, "a", weight=1.5)
    assert view.labels().tolist() == [0, 0, 0, 1, 1, 1]
    view.close()
    engine.insert(3, "a", weight=1.5)
    with pytest.raises(InputError, match="must be an integer"):
        engine.hdbscan(3)


def test_too_many_neighbors_are_refused_and_change_nothing(monkeypatch):
    monkeypatch.setattr("incluster.views.hdbscan.MAX_NEIGHBOR_COUNT", 18)
    engine, view = load_engine(TWO_GROUPS, 3)
    with pytest.raises(LimitError, match=r"at most 6 distinct points, not 7, .* smaller min_samples"):
        engine.insert(5)
    with pytest.raises(LimitError, match="at most 4 distinct points"):
        engine.hdbscan(1000)
    engine.insert(0)
    assert view.labels().tolist() == [0, 0, 0, 1, 1, 1, 0]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("min_cluster_size", 1),
        ("min_cluster_size", 2.5),
        ("min_samples", 0),
        ("cluster_selection_method", "mass"),
        ("cluster_selection_epsilon", -1),
        ("cluster_selection_epsilon", np.inf),
        ("allow_single_cluster", "no"),
    ],
)
def test_invalid_argument_is_refused(name, value):
    with pytest.raises(InputError, match=name):
        Engine().hdbscan(**{name: value})


def test_equal_arguments_give_one_view_and_equal_min_samples_one_tree():
    engine = Engine()
    assert engine.hdbscan() is engine.hdbscan(5, 5, cluster_selection_epsilon=0.0)
    assert engine.hdbscan(20, 5)._selection.reachability is engine.hdbscan()._selection.reachability


def test_verify_detects_a_wrong_level():
    engine, view = load_engine([0, 1, 3, 11, 12, 13, 33], 2, 1)
    view._selection.selection.candidates.entry_level[:] *= 1.5
    with pytest.raises(VerificationError, match="probability"):
        engine.verify()


@pytest.mark.parametrize("write", [lambda engine: engine.insert(6), lambda engine: engine.remove(1)])
def test_interrupted_write_is_atomic(write):
    def is_eligible(frame):
        return "algorithms" in frame.f_code.co_filename.rpartition("incluster")[2]

    for line_count in itertools.count():
        engine, view = load_engine(TWO_GROUPS, 3, 2)
        was_interrupted = interrupt_at_line(line_count, partial(write, engine), is_eligible=is_eligible)
        engine.verify()
        assert len(engine) != 6 or view.labels().tolist() == [0, 0, 0, 1, 1, 1]
        engine.insert(13)
        engine.verify()
        if not was_interrupted:
            break


def test_exports_have_a_column_for_each_view(tmp_path):
    engine, _ = load_engine(TWO_GROUPS, 3)
    engine.hdbscan(3, 2, cluster_selection_method="leaf", cluster_selection_epsilon=0.5, allow_single_cluster=True)
    engine.export(tmp_path / "points.csv")
    with next(tmp_path.glob("*nodes*")).open() as file:
        rows = list(csv.DictReader(file))
    for column in ("hdbscan_3", "hdbscan_3_samples_2_leaf_epsilon_0_5_single"):
        assert [row[column] for row in rows] == [*"000111"]
