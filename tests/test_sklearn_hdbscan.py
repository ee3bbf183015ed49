import math
import pickle
from collections import Counter

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import HDBSCAN
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from incluster import InputError
from incluster.sklearn import IncrementalDBSCAN, IncrementalHDBSCAN

RNG = np.random.default_rng(0)
BLOBS = [RNG.normal(center, 0.4, (40, 2)) for center in ([9, 1], [1, 9], [9, 9])]
X = RNG.permutation(np.vstack([*BLOBS, RNG.uniform(-9, 20, (15, 2))]))
QUERIES = X + RNG.normal(0, 1, X.shape)
RESULT_NAMES = "labels_", "probabilities_", "outlier_scores_"


def renumber_labels(labels):
    """Return `labels` numbered by decreasing size and then first appearance, and the old labels in that order."""
    order = [label for label, _ in Counter(labels[labels >= 0]).most_common()]
    return [order.index(label) if label >= 0 else label for label in labels], order


def assert_same_results(actual, expected):
    assert expected.labels_.max() > 0 > expected.labels_.min()
    for name in RESULT_NAMES:
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-12)


@parametrize_with_checks([IncrementalHDBSCAN()])
def test_passes_estimator_checks(estimator, check):
    check(estimator)


def test_checks_column_names():
    check_dataframe_column_names_consistency("IncrementalHDBSCAN", IncrementalHDBSCAN())


def test_has_sklearn_parameters():
    assert IncrementalHDBSCAN().get_params() == HDBSCAN().get_params()


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"cluster_selection_method": "leaf"},
        {"metric": "minkowski", "metric_params": {"p": 1}},
        {"metric": math.dist},
    ],
)
def test_fit_and_partial_fit_equal_sklearn_without_ties(params):
    params = {"min_samples": 2, "store_centers": "both", **params}
    expected, online = HDBSCAN(**params).fit(X), IncrementalHDBSCAN(**params)
    labels, order = renumber_labels(expected.labels_)
    for batch in np.split(X, [1, 2, 60, 132, 133, 134]):
        assert len(online.partial_fit(batch).labels_) == len(online.clustering_.labels())
    for model in (online, IncrementalHDBSCAN(**params).fit(X)):
        assert model.labels_.tolist() == model.predict(X).tolist() == labels
        np.testing.assert_allclose(model.probabilities_, expected.probabilities_)
        np.testing.assert_allclose(model.centroids_, expected.centroids_[order])
        np.testing.assert_array_equal(model.medoids_, expected.medoids_[order])


@pytest.mark.parametrize("min_cluster_size", [1, 2, 6])
def test_dbscan_clustering_equals_sklearn(min_cluster_size):
    rows = np.vstack([X, X[:30]])
    model = IncrementalHDBSCAN().fit(rows[:-1]).partial_fit(rows[-1:])
    for cut_distance in (0, 0.25, 3, np.inf):
        expected, _ = renumber_labels(HDBSCAN().fit(rows).dbscan_clustering(cut_distance, min_cluster_size))
        assert model.dbscan_clustering(cut_distance, min_cluster_size).tolist() == expected


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_non_finite_rows_are_excluded(container):
    rows = np.insert(X, [0, 50, 50], [[np.nan, np.inf], [np.inf, -np.inf], [1, np.nan]], axis=0)
    excluded, expected = [0, 51, 52], IncrementalHDBSCAN(store_centers="both").fit(X)
    online = IncrementalHDBSCAN(store_centers="both").partial_fit(container(rows[:1]))
    assert online.labels_.tolist() == online.dbscan_clustering(1).tolist() == [-3]
    for batch in np.split(rows[1:], [50, 51, 136]):
        online.partial_fit(container(batch))
    for model in (online, IncrementalHDBSCAN(store_centers="both").fit(container(rows))):
        assert model.labels_[excluded].tolist() == model.dbscan_clustering(1)[excluded].tolist() == [-3, -2, -3]
        np.testing.assert_array_equal(model.probabilities_[excluded], [np.nan, 0, np.nan])
        for name in RESULT_NAMES:
            np.testing.assert_array_equal(np.delete(getattr(model, name), excluded), getattr(expected, name))
        np.testing.assert_array_equal(model.medoids_, expected.medoids_)
        np.testing.assert_array_equal(model.predict(container(rows)), model.labels_)
        assert model.predict(container(rows[:1])).tolist() == [-3]
        assert model.clustering_.label(len(rows) - 1) == model.clustering_.labels()[-1]


def test_wide_sparse_rows_equal_dense_rows():
    rows, expected = sparse.csr_array(np.pad(X, [(0, 0), (0, 5000)])), IncrementalHDBSCAN(store_centers="both").fit(X)
    model = IncrementalHDBSCAN(store_centers="both").fit(rows[:-1]).partial_fit(rows[-1:])
    assert_same_results(model, expected)
    np.testing.assert_array_equal(model.predict(rows), expected.labels_)
    np.testing.assert_allclose(model.centroids_[:, :2], expected.centroids_)
    np.testing.assert_array_equal(model.medoids_[:, :2], expected.medoids_)


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_sample_weight_equals_repeated_rows(metric):
    counts, is_precomputed = np.random.default_rng(1).integers(0, 4, len(X)), metric == "precomputed"
    rows, queries = (cdist(X, X), cdist(QUERIES, X)) if is_precomputed else (X, QUERIES)
    model = IncrementalHDBSCAN(8, metric=metric, store_centers=None if is_precomputed else "both")
    model.fit(rows[:130, :130], sample_weight=counts[:130])
    with pytest.raises(InputError, match="row 1: sample_weight must be an integer"):
        model.partial_fit(rows[130:], sample_weight=[1, 1.5, 1, 1, 1])
    model.partial_fit(rows[130:], sample_weight=counts[130:])
    expected = IncrementalHDBSCAN(8, store_centers="both").fit(X.repeat(counts, 0))
    for name in RESULT_NAMES:
        np.testing.assert_allclose(getattr(model, name).repeat(counts), getattr(expected, name), atol=1e-12)
    assert set(model.labels_[counts == 0]) == {-1}
    np.testing.assert_array_equal(model.predict(queries), expected.predict(QUERIES))
    np.testing.assert_array_equal(model.dbscan_clustering(0.3, 9).repeat(counts), expected.dbscan_clustering(0.3, 9))
    if not is_precomputed:
        np.testing.assert_allclose([model.centroids_, model.medoids_], [expected.centroids_, expected.medoids_])


def test_infinite_and_absent_distances_disconnect_clusters():
    points = np.vstack(BLOBS)
    distances = cdist(points, points)
    for matrix in (np.where(distances < 4, distances, np.inf), sparse.csr_array(distances * (distances < 4))):
        model = IncrementalHDBSCAN(10, metric="precomputed").fit(matrix)
        assert model.labels_.tolist() == model.predict(matrix).tolist() == [0] * 40 + [1] * 40 + [2] * 40
        assert model.predict(np.full((1, len(points)), np.inf)).tolist() == [-1]
        with pytest.raises(InputError, match="sparse or infinite; call fit"):
            model.partial_fit(np.zeros((1, len(points) + 1)))


def test_nan_distance_is_refused():
    with pytest.raises(InputError, match=r"np.nan values .* at \[0, 1\]"):
        IncrementalHDBSCAN(2, metric="precomputed").fit([[0, np.nan], [np.nan, 0]])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "cosine"])
@pytest.mark.parametrize("column_count", [2, 20])
@pytest.mark.parametrize("estimator_class", [IncrementalDBSCAN, IncrementalHDBSCAN])
def test_bulk_predict_equals_view_under_ties(estimator_class, column_count, metric):
    rng = np.random.default_rng(2)
    rows = np.pad(rng.integers(1, 25, (500, 2)) / 2, [(0, 0), (0, column_count - 2)])
    params = {"eps": 1e-4 if metric == "cosine" else 1.0} if estimator_class is IncrementalDBSCAN else {}
    model, queries = estimator_class(metric=metric, min_samples=4, **params).fit(rows[:100]), rows[200:]
    model.predict(queries)  # Builds an index, which `partial_fit` must discard.
    model.partial_fit(rows[100:160])
    label_by_id = {-1: -1} | dict(zip(model.clustering_.labels(), model.labels_, strict=True))
    assert len(label_by_id) > 2
    assert model.predict(queries).tolist() == [label_by_id[model.clustering_.predict(row)] for row in queries]


def test_unpickled_estimator_continues():
    model = IncrementalHDBSCAN().fit(X[:100])
    expected_labels, restored = model.predict(QUERIES), pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(restored.predict(QUERIES), expected_labels)
    assert_same_results(restored.partial_fit(X[100:]), IncrementalHDBSCAN().fit(X))


@pytest.mark.parametrize(
    "params",
    [
        {"alpha": 2.0},
        {"max_cluster_size": 50},
        {"min_cluster_size": 1},
        {"min_samples": len(X) + 1},
        {"store_centers": "mean"},
        {"store_centers": "both", "metric": "precomputed"},
        {"metric_params": {"max_distance": 1}, "metric": "precomputed"},
    ],
)
def test_invalid_parameter_is_refused(params):
    with pytest.raises(InputError, match=next(iter(params))):
        IncrementalHDBSCAN(**params).fit(X)


def test_changed_parameter_is_refused():
    model = IncrementalHDBSCAN().fit(X)
    with pytest.raises(InputError, match="cannot change"):
        model.set_params(cluster_selection_method="leaf").partial_fit(X)
    assert_same_results(model, IncrementalHDBSCAN().fit(X))


def test_centers_need_store_centers():
    model = IncrementalHDBSCAN(store_centers="medoid").fit(X)
    assert hasattr(model, "medoids_")
    assert not hasattr(model, "centroids_")
