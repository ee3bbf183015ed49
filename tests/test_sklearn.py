import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import AgglomerativeClustering
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks
from threadpoolctl import threadpool_limits

from incluster import Engine, InputError
from incluster.sklearn import IncrementalClustering

LINKAGES = ["ward", "complete", "average", "single"]
X, NEW_SAMPLES = np.split(np.random.default_rng(0).normal(size=(170, 3)), [150])
DISTANCES = cdist(X, X)


def assert_matches_sklearn(actual, X, **param_overrides):
    expected = AgglomerativeClustering(**{**actual.get_params(), "compute_distances": True, **param_overrides}).fit(X)
    assert adjusted_rand_score(actual.labels_, expected.labels_) == 1
    np.testing.assert_array_equal(actual.children_, np.sort(expected.children_))
    np.testing.assert_allclose(actual.distances_, expected.distances_, rtol=1e-9)
    for name in ("n_clusters_", "n_leaves_", "n_connected_components_", "n_features_in_"):
        assert getattr(actual, name) == getattr(expected, name)


@parametrize_with_checks([IncrementalClustering(), IncrementalClustering(linkage="single", metric="l1")])
def test_passes_estimator_checks(estimator, check):
    check(estimator)


@parametrize_with_checks([IncrementalClustering(metric="precomputed", linkage="average")])
def test_passes_estimator_checks_with_precomputed_distances(estimator, check):
    if check.func.__name__ == "check_clustering":  # It ignores the pairwise tag, and passes 50 × 2 coordinates.
        with pytest.raises(ValueError, match="square"):
            check(AgglomerativeClustering(metric="precomputed", linkage="average"))
        with pytest.raises(InputError, match="precomputed distances"):
            check(estimator)
    else:
        check(estimator)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_precomputed_distances_may_have_rounding_errors(dtype):
    distances = 1 - cosine_similarity(X.astype(dtype))
    assert distances.min() < 0
    model = IncrementalClustering(5, metric="precomputed", linkage="average").fit(distances[:100, :100])
    for index in range(100, 150):
        model.partial_fit(distances[index : index + 1, : index + 1])
    expected = IncrementalClustering(5, metric="cosine", linkage="average").fit(X).labels_
    np.testing.assert_array_equal(model.labels_, expected)
    np.testing.assert_array_equal(model.predict(distances), expected)


def test_precomputed_duplicates_need_only_distances_to_fitted_samples():
    model = IncrementalClustering(5, metric="precomputed", linkage="average").fit(DISTANCES[:40, :40])
    model.partial_fit(DISTANCES[[7, 3], :40])
    samples = [*range(40), 7, 3]
    refit = IncrementalClustering(**model.get_params()).fit(DISTANCES[np.ix_(samples, samples)])
    np.testing.assert_array_equal(model.labels_, refit.labels_)
    np.testing.assert_allclose(model.distances_, refit.distances_)
    assert model.n_features_in_ == 42


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("IncrementalClustering", IncrementalClustering())


def test_default_parameters_match_sklearn():
    assert IncrementalClustering().get_params() == AgglomerativeClustering().get_params()


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("cut", [{"n_clusters": 7}, {"n_clusters": None, "distance_threshold": 0.5}])
def test_fit_and_partial_fit_agree_with_scikit_learn(linkage, cut):
    model = IncrementalClustering(linkage=linkage, **cut).fit(NEW_SAMPLES).fit(X[:100])
    assert_matches_sklearn(model, X[:100])
    for start, end in [(100, 101), (101, 102), (102, 105), (105, 150)]:
        assert_matches_sklearn(model.partial_fit(X[start:end]), X[:end])


@pytest.mark.parametrize("metric", ["l1", "cosine", "correlation", "seuclidean", "mahalanobis", pairwise_distances])
def test_other_metrics_match_sklearn(metric):
    assert_matches_sklearn(IncrementalClustering(4, metric=metric, linkage="average").fit(X), X)


def test_partial_fit_accepts_pairwise_metric_function():
    model = IncrementalClustering(4, metric=lambda a, b: abs(a - b).sum(), linkage="complete")
    assert_matches_sklearn(model.partial_fit(X[:30]).partial_fit(X[30:40]), X[:40], metric="l1")


@pytest.mark.parametrize("linkage", LINKAGES[1:])
def test_partial_fit_extends_precomputed_distances(linkage):
    model = IncrementalClustering(5, metric="precomputed", linkage=linkage).fit(DISTANCES[:40, :40])
    for start, end in [(40, 41), (41, 42), (42, 45), (45, 150)]:
        with pytest.raises(InputError, match=rf"shape \(m, {start} \+ m\)"):
            model.partial_fit(DISTANCES[start:end, :start])
        model = pickle.loads(pickle.dumps(model)) if start == 42 else model
        assert_matches_sklearn(model.partial_fit(DISTANCES[start:end, :end]), DISTANCES[:end, :end])
    np.testing.assert_array_equal(
        model.predict(cdist(NEW_SAMPLES, X)), model.labels_[cdist(NEW_SAMPLES, X).argmin(axis=1)]
    )


@pytest.mark.parametrize(("threshold", "labels"), [(0, [0, 1, 2]), (1, [0, 0, 1]), (1.01, [0, 0, 0])])
def test_distance_threshold_is_strict(threshold, labels):
    model = IncrementalClustering(None, linkage="single", distance_threshold=threshold)
    assert model.fit_predict([[0], [0], [1]]).tolist() == labels


@pytest.mark.parametrize("linkage", LINKAGES)
def test_partial_fit_repairs_tree_without_building_linkage_matrix(linkage):
    points = np.random.default_rng(1).random((2030, 2))
    model = IncrementalClustering(None, linkage=linkage, distance_threshold=0.3).fit(points[:2000])
    for point in points[2000:]:
        assert model.partial_fit(point[None]).n_clusters_ == 1 + (model.tree_.heights() >= 0.3).sum()
    assert (model.tree_.state.rebuild_count, model.tree_.state.repair_count) == (1, 30)
    assert len(model.tree_._cached_matrix[1]) == 0


def test_first_partial_fit_accepts_one_sample():
    model = IncrementalClustering(3)
    assert [model.partial_fit([[x]]).labels_.tolist() for x in (0, 5, 9, 1)] == [[0], [0, 1], [0, 1, 2], [0, 1, 2, 0]]


def test_predict_returns_label_of_nearest_sample():
    model = IncrementalClustering(6).fit(X)
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    np.testing.assert_array_equal(
        model.predict(NEW_SAMPLES), KNeighborsClassifier(1).fit(X, model.labels_).predict(NEW_SAMPLES)
    )
    assert model.n_leaves_ == len(X)
    with pytest.raises(InputError, match="row 1: a coordinate is NaN"):
        model.predict([[0, 0, 0], [0, np.nan, 0]])


POINTS_20D = np.random.default_rng(2).normal(size=(160, 20))
PREDICTION_DATASETS = {
    "gaussian": POINTS_20D,
    "ties and duplicates": np.random.default_rng(3).integers(1, 4, (160, 4)) * 1.0,
    "large offset": POINTS_20D + 1e9 * (POINTS_20D[:, :1] > 0),
    "float32": (POINTS_20D + 1e3 * (POINTS_20D[:, :1] > 0)).astype(np.float32),
    "tiny": POINTS_20D * 1e-140,
    "all equal": np.ones((160, 2)),
}


@pytest.mark.parametrize("metric", ["euclidean", "l1", "chebyshev", "cosine", "canberra"])
@pytest.mark.parametrize("points", PREDICTION_DATASETS.values(), ids=PREDICTION_DATASETS)
def test_bulk_prediction_matches_single_row_prediction(points, metric):
    model = IncrementalClustering(60, metric=metric, linkage="single").fit(points[:60])
    assert model.predict(points).tolist() == [model.predict(point[None])[0] for point in points]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_bulk_prediction_makes_no_per_row_query(metric, monkeypatch):
    model = IncrementalClustering(6, metric=metric, linkage="single").fit(np.vstack([X, X]))
    monkeypatch.delattr(Engine, "nearest")
    np.testing.assert_array_equal(
        model.predict(NEW_SAMPLES), model.labels_[cdist(NEW_SAMPLES, X, metric).argmin(axis=1)]
    )


@pytest.mark.parametrize("threads", [1, 3])
def test_openmp_thread_limit_is_respected(threads):
    with threadpool_limits(threads):
        assert IncrementalClustering().fit(X).tree_.store.workers.thread_count == threads


def test_set_params_takes_effect_at_next_fit():
    model = IncrementalClustering(2).partial_fit(X).set_params(n_clusters=9)
    assert model.labels_.max() + 1 == 2
    assert model.partial_fit(NEW_SAMPLES).labels_.max() + 1 == 9
    with pytest.raises(InputError, match="cannot change"):
        model.set_params(linkage="single").partial_fit(NEW_SAMPLES)


def test_pickle_preserves_results_under_ties():
    model = IncrementalClustering(7, linkage="average")
    for point in np.random.default_rng(0).permutation(np.argwhere(np.ones((12, 12)))):
        model.partial_fit([point]).tree_.refresh()
    restored = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(restored.children_, model.children_)
    np.testing.assert_array_equal(restored.labels_, model.labels_)


def test_pipeline_accepts_data_frame():
    pipeline = make_pipeline(StandardScaler(), IncrementalClustering(3)).set_output(transform="pandas")
    frame = pd.DataFrame(X, columns=list("abc"))
    np.testing.assert_array_equal(pipeline.fit_predict(frame), pipeline.predict(frame))
    assert pipeline[-1].feature_names_in_.tolist() == list("abc")


@pytest.mark.parametrize(
    "invalid_rows", [np.full((2, 3), np.nan), np.full((1, 3), np.inf), np.ones((2, 4)), np.ones(3)]
)
def test_rejected_batch_leaves_model_unchanged(invalid_rows):
    model = IncrementalClustering(3).fit(X)
    with pytest.raises(ValueError, match=r"NaN|infinite|4 features|2D array"):
        model.partial_fit(invalid_rows)
    assert_matches_sklearn(model.partial_fit(NEW_SAMPLES), np.vstack([X, NEW_SAMPLES]))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"connectivity": np.ones((150, 150))}, "connectivity is not supported"),
        ({"distance_threshold": 1}, "exactly one"),
        ({"n_clusters": None}, "exactly one"),
        ({"n_clusters": 0}, "n_clusters must be"),
        ({"n_clusters": 151}, "exceeds the 150 samples"),
        ({"n_clusters": None, "distance_threshold": -1}, "distance_threshold must be"),
        ({"compute_full_tree": "yes"}, "compute_full_tree must be"),
        ({"memory": 3}, "memory"),
        ({"metric": "cosine"}, "needs metric euclidean"),
        ({"metric": "haversine", "linkage": "single"}, "radians"),
        ({"metric": "precomputed", "linkage": "single"}, "Negative"),
        ({"linkage": "centroid"}, "not monotonic"),
        ({"linkage": "nearest"}, "unknown linkage"),
    ],
)
def test_invalid_parameters_are_rejected(params, message):
    model = IncrementalClustering(**params)
    with pytest.raises(ValueError, match=message):
        model.fit(X)
    with pytest.raises(NotFittedError):
        _ = model.labels_


@pytest.mark.parametrize("metric", ["seuclidean", pairwise_distances])
def test_partial_fit_rejects_metric_that_depends_on_all_samples(metric):
    with pytest.raises(InputError, match="all samples at once"):
        IncrementalClustering(metric=metric, linkage="single").fit(X).partial_fit(NEW_SAMPLES)
