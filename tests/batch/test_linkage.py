"""Tests of the batch function `incluster.linkage`."""

from itertools import permutations

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

from incluster import Engine, InputError, LimitError, linkage
from incluster.reference.agglomerative import find_linkage_difference

SCIPY_METHODS = ["single", "complete", "average", "weighted", "ward", "centroid", "median"]
POINTS = np.random.default_rng(0).normal(size=(200, 3))


def create_column(*values):
    return np.array(values, float)[:, None]


@pytest.mark.parametrize("method", SCIPY_METHODS)
def test_equals_scipy(method):
    expected = hierarchy.linkage(POINTS, method)
    for X in (POINTS, POINTS.tolist(), pdist(POINTS), pdist(POINTS).tolist()):
        np.testing.assert_allclose(linkage(X, method), expected, rtol=1e-9)
    np.testing.assert_allclose(linkage(squareform(pdist(POINTS)), method, "precomputed"), expected, rtol=1e-9)


@pytest.mark.parametrize("method", ["single", "complete", "average"])
@pytest.mark.parametrize(
    "metric", ["cosine", "cityblock", "correlation", "seuclidean", "mahal", lambda a, b: abs(a - b).max()]
)
def test_equals_scipy_under_other_metrics(method, metric):
    np.testing.assert_allclose(linkage(POINTS[:60], method, metric), hierarchy.linkage(POINTS[:60], method, metric))


@pytest.mark.parametrize(("method", "metric"), [("single", "euclidean"), ("ward", "euclidean"), ("average", "cosine")])
def test_optimal_ordering_equals_scipy(method, metric):
    expected = hierarchy.linkage(POINTS, method, metric, optimal_ordering=True)
    assert (expected[:, 0] > expected[:, 1]).any()
    for X in (POINTS, pdist(POINTS, metric)):
        np.testing.assert_allclose(linkage(X, method, metric, True), expected)
    for scale in (2.0**-200, 2.0**200):
        np.testing.assert_array_equal(linkage(POINTS * scale, method, metric, True)[:, :2], expected[:, :2])


def test_optimal_ordering_handles_few_points_duplicates_and_objects():
    assert linkage(create_column(1), optimal_ordering=True).shape == (0, 4)
    assert hierarchy.is_valid_linkage(linkage(create_column(1, 1, 1), optimal_ordering=True))
    words = ["ccc", "a", "ddddddd", "bb"]
    z = linkage(words, "average", lambda a, b: abs(len(a) - len(b)), optimal_ordering=True)
    assert hierarchy.leaves_list(z).tolist() in ([1, 3, 0, 2], [2, 0, 3, 1])
    with pytest.raises(LimitError, match="at most 10,000 points"):
        linkage(np.zeros((10_001, 1)), optimal_ordering=True)


def test_explicit_variances_are_not_estimated():
    np.testing.assert_allclose(linkage(iter(POINTS), metric="se", metric_params={"V": [1, 1, 1]}), linkage(POINTS))


def test_distance_matrix_passed_as_points_warns():
    with pytest.warns(UserWarning, match="precomputed"):
        linkage(squareform(pdist(POINTS[:5])))


def test_points_can_index_precomputed_matrix():
    distances = {"distances": squareform([1, 5, 7])}
    assert linkage([2, 0], metric="precomputed", metric_params=distances).tolist() == [[0, 1, 5, 2]]


def test_accepts_metric_params_and_objects():
    z = linkage(POINTS, "average", "minkowski", metric_params={"p": 3})
    np.testing.assert_allclose(z, hierarchy.linkage(pdist(POINTS, "minkowski", p=3), "average"))
    z = linkage(["a", "bb", "ccccc"], "complete", lambda a, b: abs(len(a) - len(b)))
    assert z.tolist() == [[0, 1, 1, 2], [2, 3, 4, 3]]


@pytest.mark.parametrize(("alias", "method"), [("mcquitty", "weighted"), ("ward.D2", "ward")])
def test_accepts_r_method_names(alias, method):
    np.testing.assert_array_equal(linkage(POINTS, alias), linkage(POINTS, method))


def test_tie_breaking_matches_engine():
    points, engine = np.random.default_rng(0).integers(6, size=(60, 2)), Engine()
    engine.insert_many(points)
    np.testing.assert_array_equal(linkage(points, "complete"), engine.linkage("complete").matrix())


@pytest.mark.parametrize("method", [*SCIPY_METHODS, "ward.D"])
def test_handles_degenerate_and_extreme_inputs(method):
    for X in (np.zeros((0, 2)), np.zeros((1, 2)), np.zeros(0), []):
        assert linkage(X, method).shape == (0, 4)
    assert linkage(create_column(10, 14, 12), method)[0, :2].tolist() != [0, 1]
    assert linkage(create_column(0, 16777217), method).tolist() == [[0, 1, 16777217, 2]]
    points = create_column(0, 3, 7, 12)
    np.testing.assert_allclose(linkage(points + 1e9, method), linkage(points, method))
    duplicates = create_column(0, 0, 0, 7, 7, 7)
    assert find_linkage_difference(linkage(duplicates, method), duplicates, method) is None
    assert hierarchy.is_valid_linkage(linkage(np.arange(5000.0)[:, None] ** 2, method))


def test_handles_many_duplicates():
    z = linkage(np.ones((100_000, 2)), "ward")
    assert z[-1, 3] == 100_000
    assert not z[:, 2].any()


def test_high_multiplicity_at_max_magnitude_does_not_overflow():
    points = create_column(-1, -0.5, 0.3, 1).repeat(30_000, axis=0)
    np.testing.assert_allclose(linkage(points * 1e150, "ward")[-3:, 2], linkage(points, "ward")[-3:, 2] * 1e150)


def test_complete_linkage_is_independent_of_row_order():
    first_merges = set()
    for order in permutations([0, 2, 4, 7]):
        first_merge = linkage(create_column(*order), "complete")[0, :2].astype(int)
        first_merges.add(frozenset(order[leaf] for leaf in first_merge))
    assert len(first_merges) == 1


@pytest.mark.parametrize("method", ["complete", "centroid"])
def test_input_is_not_modified(method):
    for X in (POINTS.copy(), POINTS.round().astype(np.float32), pdist(POINTS)):
        original = X.copy()
        linkage(X, method)
        np.testing.assert_array_equal(X, original)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((POINTS, "furthest"), "unknown linkage method 'furthest'"),
        ((POINTS, "ward", "cosine"), "needs metric euclidean, not cosine"),
        (([[0, 1], [2, np.nan]], "average"), "row 1: a coordinate is NaN"),
        (([1, 2, 3, 4],), "4 is not n"),
        (([1, -2, 3],), "distance 1 is -2"),
        (([1, 2, np.nan],), "distance 2 is nan"),
        (([1, "far", 3],), "only numbers"),
        (([1, np.inf, 3], "single", "euclidean", True), "finite distances"),
        ((POINTS, "single", "minkowski", {"p": 3}), "optimal_ordering must be True or False"),
        ((POINTS, "single", "precomputed"), "square matrix"),
        (([[0, 1], [2, 0]], "single", "precomputed"), "symmetric"),
        (([[0, 1]], "single", "seuclidean"), "fewer than two points"),
        (([[0, 1], [2, 1]], "single", "seuclidean"), "column 1 is constant"),
        ((POINTS[:3], "single", "mahalanobis"), "too few points"),
        ((POINTS[:, [0, 1, 0]], "single", "mahalanobis"), "linearly dependent"),
    ],
)
def test_rejects_invalid_input(arguments, message):
    with pytest.raises(InputError, match=message):
        linkage(*arguments)
