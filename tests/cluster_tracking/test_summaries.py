"""The values of cluster summaries, and their interface."""

import pickle
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from incluster import ClusterSummary, Engine, InputError, StateError, VerificationError, reference
from incluster.metrics.ranks import compute_key_rank


def summarize_points(points, times=None, keys=None, **options):
    engine = Engine(eps=1e200, **options)
    engine.insert_many(points, times=times, keys=keys)
    (summary,) = engine.components().summarize_clusters()
    engine.verify()
    return summary


@pytest.mark.parametrize(("metric", "eps"), [("euclidean", 0.5), ("cityblock", 0.6), ("cosine", 0.004)])
def test_summaries_match_pandas_groupby_in_a_window(metric, eps):
    rng = np.random.default_rng(0)
    engine = Engine(eps=eps, metric=metric, window=200)
    view = engine.components()
    points = rng.normal(size=(500, 3)) * 0.4 + rng.integers(1, 3, (500, 3)) * 3
    frame = pd.DataFrame(points, columns=list("xyz")).assign(time=rng.random(500))
    for start in range(0, 500, 10):
        engine.insert_many(points[start : start + 10], times=frame.time[start : start + 10])
        groups = frame.loc[engine.keys()].groupby(view.labels())
        summaries = view.summarize_clusters()
        assert [summary.id for summary in summaries] == [
            *groups.size().sort_values(kind="stable", key=np.negative).index
        ]
        for summary in summaries:
            members = groups.get_group(summary.id)
            assert (summary.size, summary.weight) == (len(members), len(members))
            assert (summary.first_time, summary.last_time) == (members.time.min(), members.time.max())
            np.testing.assert_allclose(summary.centroid, members[list("xyz")].mean(), rtol=1e-14)
            distances = pd.Series(cdist([summary.centroid], points[members.index], metric)[0], members.index)
            assert distances[summary.representative] <= distances.min() + 1e-14


def test_fields_order_and_min_size():
    engine = Engine(eps=2.5)
    view = engine.components()
    assert view.summarize_clusters() == []
    engine.insert_many([20, 0, 0, 0, 2, 30], keys=["a", "d", 7, "b", "e", "f"], times=[None, 5, None, 2.5, 9, 1])
    large, *singletons = view.summarize_clusters()
    assert (
        large == ClusterSummary(view.label(7), 4, 4.0, np.array([0.5]), 7, 2.5, 9) == view.summarize_cluster(large.id)
    )
    assert singletons == [(1, 1, 1.0, [20], "a", None, None), (2, 1, 1.0, [30], "f", 1, 1)]
    assert list(map(type, large)) == [int, int, float, np.ndarray, int, float, int]
    assert view.summarize_clusters(min_size=2) == [large]
    assert view.summarize_clusters(min_size=10**30) == []


def test_summaries_compare_by_value_and_share_no_array():
    engine = Engine(eps=2)
    engine.insert_many([[0, 0], [1, 1], [9, 9]])
    view = engine.components()
    expected = pickle.loads(pickle.dumps(view.summarize_clusters()))
    for summary, original in zip(view.summarize_clusters(), expected, strict=True):
        summary.centroid[0] = -1
        assert summary != original != original._replace(centroid=None)
        assert original not in (None, (), original[:3], original._replace(last_time=1))
    assert view.summarize_clusters() == expected


def test_invalid_arguments_and_states_are_rejected():
    engine = Engine(eps=1)
    engine.insert(0)
    view = engine.components()
    for id in (-1, 1, "0", None):
        with pytest.raises(KeyError):
            view.summarize_cluster(id)
    for min_size in (0, -1, 1.5, True, None, "2"):
        with pytest.raises(InputError, match="min_size"):
            view.summarize_clusters(min_size)
    assert not view.session.deferred_listeners
    with engine.transaction(), pytest.raises(StateError):
        view.summarize_clusters()
    view.summarize_cluster(0)
    view.close()
    assert not view.session.deferred_listeners
    with pytest.raises(StateError):
        view.summarize_cluster(0)


def test_times_keep_their_type():
    first, last = datetime(2024, 1, 1, 0, 0, 0, 1, UTC), datetime(2025, 6, 1, tzinfo=UTC)
    assert summarize_points([0, 1, 2], [last, None, first])[-2:] == (first, last)
    assert summarize_points([0], [first])[-2:] == (first, first)
    assert summarize_points([0, 1], [2**60 + 1, 2**60])[-2:] == (2**60, 2**60 + 1)


def test_centroid_of_equal_points_is_exact():
    assert summarize_points([0.1] * 3).centroid == [0.1]


def test_spherical_mean_across_the_antimeridian_and_a_pole():
    summary = summarize_points([[0, 179], [0, -177], [0, 181]], metric="haversine")
    np.testing.assert_allclose(summary.centroid, [0, -179], atol=1e-12)
    assert summary.representative == 2
    assert summarize_points([[80, 0], [80, 120], [80, 240]], metric="haversine").centroid[0] == pytest.approx(90)


@pytest.mark.parametrize(
    ("metric", "points", "centroid"),
    [
        ("haversine", [[10, 20], [-10, -160]], None),
        ("cosine", [[1, 2], [-1, -2]], [0, 0]),
        ("correlation", [[1, 2, 3], [3, 2, 1]], [2, 2, 2]),
        ("euclidean", [[0, 0], [2, 2]], [1, 1]),
    ],
)
def test_ties_and_undefined_distances_go_by_rank(metric, points, centroid):
    for seed in range(4):
        representative = np.argmin(reference.compute_ranks(points, seed=seed))
        assert summarize_points(points, metric=metric, seed=seed) == (0, 2, 2, centroid, representative, None, None)


@pytest.mark.parametrize("metric", ["hamming", "jaccard", "dice", "precomputed", lambda a, b: abs(a - b).max() ** 0.5])
def test_medoid_minimizes_the_sum_of_scipy_distances(metric):
    points = np.random.default_rng(1).integers(0, 2, (40, 30)).astype(float)
    distances = cdist(points, points, "euclidean" if metric == "precomputed" else metric)
    if metric == "precomputed":
        summary = summarize_points(np.arange(40), metric=metric, metric_params={"distances": distances})
    else:
        summary = summarize_points(points, metric=metric)
    assert summary.centroid is None
    assert distances[summary.representative].sum() == pytest.approx(distances.sum(axis=1).min())


def test_medoid_of_objects_and_of_infinite_distances():
    summary = summarize_points(["a", "abc", "ab"], metric=lambda a, b: abs(len(a) - len(b)))
    assert summary[3:5] == (None, 2)
    distances = [[0, 1, np.inf], [1, 0, 1], [np.inf, 1, 0]]
    assert summarize_points([0, 1, 2], metric="precomputed", metric_params={"distances": distances}).representative == 1


def test_verify_detects_a_wrong_summary():
    engine = Engine(eps=2)
    engine.insert_many([0, 1])
    view = engine.components()
    view.summarize_clusters()
    (summary,) = view._acquire_summaries()._summaries.values()
    summary.centroid[0] = 0.25
    with pytest.raises(VerificationError, match=r"summarize_cluster\(0\)"):
        engine.verify()


def test_cluster_of_numeric_objects_is_verified_as_objects():
    for seed in range(4):
        engine = Engine(eps=1.5, metric=lambda a, b: abs(len(a) - len(b)), seed=seed)
        engine.insert_many(["a long string", (1, 2), (3, 4)])
        representative = 1 + np.argmin([compute_key_rank(seed, key) for key in (1, 2)])
        assert engine.components().summarize_clusters()[0][3:5] == (None, representative)
        engine.verify()


def test_reference_summary_and_its_errors():
    assert ClusterSummary(0, *reference.summarize_cluster([0, 1, 5], times=[4, None, 3])) == (0, 3, 3, [2], 1, 3, 4)
    for points, keys in [([], []), ([0, 1], ["a"])]:
        with pytest.raises(InputError, match="one key for each"):
            reference.summarize_cluster(points, keys=keys)
