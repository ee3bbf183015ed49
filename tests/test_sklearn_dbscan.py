import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from incluster import InputError
from incluster.sklearn import IncrementalClustering, IncrementalDBSCAN

RNG = np.random.default_rng(0)
X = RNG.permutation(np.vstack([RNG.normal(center, 0.4, (50, 2)) for center in ([9, 0], [0, 9], [9, 9])]))
QUERIES = X + RNG.normal(0, 0.3, X.shape)


def assert_matches_sklearn(actual, X):
    expected = DBSCAN(**actual.get_params()).fit(X)
    assert expected.labels_.max() > 0 > expected.labels_.min()
    for name in ("labels_", "core_sample_indices_", "components_", "n_features_in_"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))


@parametrize_with_checks([IncrementalDBSCAN()])
def test_passes_estimator_checks(estimator, check):
    check(estimator)


def test_checks_column_names():
    check_dataframe_column_names_consistency("IncrementalDBSCAN", IncrementalDBSCAN())


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"metric": "minkowski", "p": 1},
        {"metric": "cosine", "eps": 1e-4, "min_samples": 4},
        {"metric": "seuclidean", "metric_params": {"V": np.array([1.0, 2.0])}, "eps": 0.4},
        {"metric": lambda a, b: abs(a - b).max(), "eps": 0.4},
    ],
)
def test_fit_and_partial_fit_equal_sklearn(params):
    assert_matches_sklearn(IncrementalDBSCAN(**params).fit(X), X)
    model = IncrementalDBSCAN(**params)
    for batch in np.split(X, [1, 2, 60, 149]):
        model.partial_fit(batch)
    assert_matches_sklearn(model, X)
    np.testing.assert_array_equal(model.predict(X), model.labels_)


def test_precomputed_distances_equal_coordinates():
    distances = cdist(X, X)
    model = IncrementalDBSCAN(metric="precomputed").fit(distances[:100, :100]).partial_fit(distances[100:])
    assert_matches_sklearn(model, distances)
    expected = IncrementalDBSCAN().fit(X).predict(QUERIES)
    assert set(expected) == {-1, 0, 1, 2}
    np.testing.assert_array_equal(model.predict(cdist(QUERIES, X)), expected)


def test_eps_is_inclusive():
    model = IncrementalDBSCAN(1, min_samples=3).fit([[0], [1], [2], [4]])
    assert (model.labels_.tolist(), model.core_sample_indices_.tolist()) == ([0, 0, 0, -1], [1])
    assert model.predict([[2], [2.001]]).tolist() == [0, -1]


def test_unpickled_estimator_continues():
    model = IncrementalDBSCAN().fit(X[:100])
    assert_matches_sklearn(pickle.loads(pickle.dumps(model)).partial_fit(X[100:]), X)


def test_pickle_that_names_the_package_as_module_loads():
    model = IncrementalClustering(3).fit(X)
    stored = pickle.dumps(model, 2).replace(b"incluster.sklearn.agglomerative\n", b"incluster.sklearn\n")
    assert b"incluster.sklearn\n_SampleStore" in stored
    np.testing.assert_array_equal(pickle.loads(stored).predict(X), model.labels_)


@pytest.mark.parametrize(
    ("name", "value"), [("eps", 0), ("eps", -1), ("min_samples", 0), ("metric", "haversine"), ("metric_params", 3)]
)
def test_invalid_parameter_is_refused(name, value):
    with pytest.raises(InputError, match=name):
        IncrementalDBSCAN(**{name: value}).fit(X)


def test_refused_partial_fit_changes_nothing():
    model = IncrementalDBSCAN().fit(X)
    with pytest.raises(InputError, match="cannot change"):
        model.set_params(eps=1).partial_fit(X)
    with pytest.raises(InputError, match="row 1"):
        model.set_params(eps=0.5).partial_fit(np.array([[0, 0], [0, np.nan]]))
    assert_matches_sklearn(model, X)
    with pytest.raises(InputError, match="all samples at once"):
        IncrementalDBSCAN(metric="seuclidean").fit(X).partial_fit(X)


def test_sample_weight_equals_sklearn():
    weights = np.random.default_rng(1).choice([0, 0, 0.3, 1, 2.5], len(X))
    expected = DBSCAN().fit(X, sample_weight=weights)
    assert not np.array_equal(expected.labels_, DBSCAN().fit_predict(X))
    model = IncrementalDBSCAN()
    for batch in np.split(np.arange(len(X)), [1, 2, 60, 149]):
        model.partial_fit(X[batch], sample_weight=weights[batch])
    np.testing.assert_array_equal(model.core_sample_indices_, expected.core_sample_indices_)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_array_equal(IncrementalDBSCAN().fit_predict(X, sample_weight=weights), expected.labels_)


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_invalid_sample_weight_changes_nothing(weight):
    distances = cdist(X, X)
    model = IncrementalDBSCAN(metric="precomputed").fit(distances[:-2, :-2])
    with pytest.raises(InputError, match="row 1: a weight"):
        model.partial_fit(distances[-2:], sample_weight=[1, weight])
    assert_matches_sklearn(model.partial_fit(distances[-2:]), distances)


def test_weighted_agglomerative_partial_fit_equals_repeated_rows():
    counts = np.random.default_rng(1).integers(1, 9, len(X))
    model = IncrementalClustering(12).partial_fit(X[:99], sample_weight=counts[:99])
    labels = model.partial_fit(X[99:], sample_weight=counts[99:]).labels_
    np.testing.assert_array_equal(labels.repeat(counts), IncrementalClustering(12).fit_predict(X.repeat(counts, 0)))
    with pytest.raises(InputError, match="row 0: a weight"):
        model.partial_fit(X[:1], sample_weight=[0])


@pytest.mark.parametrize("column_count", [2, 5000])
@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csr_matrix])
def test_sparse_rows_equal_dense_rows(container, column_count):
    rows, expected = container(np.pad(X, [(0, 0), (0, column_count - 2)])), DBSCAN().fit(X)
    model = IncrementalDBSCAN().fit(rows[:99]).partial_fit(rows[99:100]).partial_fit(rows[100:].tocoo())
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_array_equal(model.predict(rows), expected.labels_)
    np.testing.assert_array_equal(model.components_[:, :2].toarray(), expected.components_)


def test_sparse_distances_equal_coordinates():
    neighbors, expected = NearestNeighbors(radius=0.7).fit(X), IncrementalDBSCAN().fit(X)
    graph = neighbors.radius_neighbors_graph(mode="distance")
    model = IncrementalDBSCAN(metric="precomputed").fit(graph)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    assert (model.components_ != graph[expected.core_sample_indices_]).nnz == 0
    for queries in (neighbors.radius_neighbors_graph(QUERIES, mode="distance"), cdist(QUERIES, X)):
        np.testing.assert_array_equal(model.predict(queries), expected.predict(QUERIES))
    with pytest.raises(InputError, match="call fit"):
        model.partial_fit(np.zeros((1, len(X) + 1)))


def test_metric_params_override_p_with_a_warning():
    with pytest.warns(SyntaxWarning, match="Parameter p"):
        model = IncrementalDBSCAN(metric="minkowski", p=9, metric_params={"p": 1}).fit(X)
    np.testing.assert_array_equal(model.labels_, DBSCAN(metric="manhattan").fit_predict(X))
