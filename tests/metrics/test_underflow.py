"""Scaling all coordinates by a power of two is exact, so it must scale every result and change nothing else."""

import pickle

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

import incluster
from incluster import Engine, InputError, PointError

METHODS = ["single", "complete", "average", "weighted", "ward.D", "ward", "centroid", "median"]
# Distances around the rescaling threshold, with subnormal squares, and with squares that round to zero.
SCALES = pytest.mark.parametrize("scale", [2.0**-480, 2.0**-530, 2.0**-900], ids=["3e-145", "3e-160", "1e-271"])
DIMENSIONS = pytest.mark.parametrize("dimension", [2, 5, 40])


def create_points(dimension, count=40):
    return np.random.default_rng(dimension).normal(size=(count, dimension))


def stream_reads(points, read_engine, **settings):
    """Return the results of `read_engine` after a bulk insert, and after each later insert and removal."""
    engine = Engine(**settings)
    engine.insert_many(points[:-4])
    results = [read_engine(engine)]
    for key, point in enumerate(points[-4:]):
        engine.insert(point)
        results.append(read_engine(engine))
        engine.remove(key)
        results.append(read_engine(engine))
    engine.verify()
    return results


def assert_same_tree(actual, expected, scale):
    """Compare cophenetic distances, which do not depend on the tie-breaking ranks."""
    np.testing.assert_allclose(actual[:, 2] / scale, expected[:, 2], rtol=1e-9)
    np.testing.assert_allclose(hierarchy.cophenet(actual) / scale, hierarchy.cophenet(expected), rtol=1e-9)


@pytest.mark.parametrize("offset", [[], [1.0], [1e100] * 40])
def test_tiny_points_form_two_components(offset):
    points = np.array([[0, 0], [1, 0], [5, 0], [5, 1]]) * 1e-200
    engine = Engine(2e-200)
    engine.insert_many([[*point, *offset] for point in points])
    assert engine.components().labels().tolist() == [0, 0, 1, 1]
    assert engine.nearest([6e-200, 1e-200, *offset]) == {3: pytest.approx(1e-200, rel=1e-12, abs=0)}
    engine.verify()


@SCALES
@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("euclidean", None),
        ("cityblock", None),
        ("chebyshev", None),
        ("minkowski", {"p": 3}),
        ("minkowski", {"p": 500}),
        ("euclidean", {"w": [1, 2]}),
        ("minkowski", {"p": 7, "w": [1, 2]}),
        ("seuclidean", {"V": [1, 2]}),
        ("mahalanobis", {"VI": [[2, 1], [1, 2]]}),
    ],
)
def test_distances_scale_with_coordinates(metric, params, scale):
    points = create_points(2)
    expected, actual = (
        stream_reads(
            points * factor,
            lambda engine: (engine.adjacency().toarray(), engine.linkage("complete").matrix()),
            eps=0.8 * factor,
            metric=metric,
            metric_params=params,
        )
        for factor in (1, scale)
    )
    for (actual_edges, actual_tree), (expected_edges, expected_tree) in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_edges / scale, expected_edges, rtol=1e-12)
        assert_same_tree(actual_tree, expected_tree, scale)


@pytest.mark.parametrize("difference", [0.01, 100.0])
def test_weighted_minkowski_with_large_power(difference):
    engine = Engine(np.inf, metric="minkowski", metric_params={"p": 400, "w": [1, 1, 0]})
    engine.insert_many([[0, 0, 0], [difference, difference, 5 * difference]])
    assert engine.neighbors(0) == {1: pytest.approx(difference * 2 ** (1 / 400))}


def test_haversine_resolves_tiny_angles():
    engine = Engine(1, metric="haversine")
    engine.insert_many([[0, 0], [3e-200, 4e-200]])
    assert engine.neighbors(0) == {1: pytest.approx(5e-200 * 111.19508, rel=1e-7, abs=0)}


@pytest.mark.parametrize(("metric", "params"), [("cosine", None), ("cosine", {"w": [1, 2, 3]}), ("correlation", None)])
def test_vector_whose_norm_underflows_is_rejected(metric, params):
    engine = Engine(1, metric=metric, metric_params=params)
    engine.insert([0.3, 0.7, 1e-300])
    with pytest.raises(PointError, match="underflow"):
        engine.insert([1e-160, 2e-160, 4e-160])
    assert len(engine) == 1


@SCALES
@DIMENSIONS
@pytest.mark.parametrize("method", METHODS)
def test_linkage_scales_with_coordinates(method, dimension, scale):
    points = create_points(dimension)
    expected, actual = (
        stream_reads(points * factor, lambda engine: engine.linkage(method).matrix()) for factor in (1, scale)
    )
    for actual_tree, expected_tree in zip(actual, expected, strict=True):
        assert_same_tree(actual_tree, expected_tree, scale)


@SCALES
@pytest.mark.parametrize("method", METHODS)
def test_condensed_linkage_scales_with_distances(method, scale):
    distances = pdist(create_points(3))
    assert_same_tree(incluster.linkage(distances * scale, method), incluster.linkage(distances, method), scale)


@pytest.mark.parametrize("method", METHODS)
def test_linkage_resolves_tiny_distances_among_large_ones(method):
    points = create_points(2)
    offsets = (np.arange(len(points))[:, None] % 3) ** 2 * [0, 1e12]
    expected, actual = (
        stream_reads(np.hstack([points * factor, offsets]), lambda engine: engine.linkage(method).matrix())
        for factor in (1, 1e-200)
    )
    for actual_tree, expected_tree in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_tree[:-2, 2] * 1e200, expected_tree[:-2, 2], rtol=1e-9)
        np.testing.assert_allclose(actual_tree[-2:, 2], expected_tree[-2:, 2], rtol=1e-9)
        assert np.array_equal(actual_tree[:-2], expected_tree[:-2] * [1, 1, 0, 1] + actual_tree[:-2] * [0, 0, 1, 0])


READS = {
    "radii": lambda engine: engine.farthest_first(start=10).radii(),
    "few_radii": lambda engine: engine.farthest_first(start=10, max_k=5).radii(),
    "diana": lambda engine: engine.diana().heights(),
    "diana_mean": lambda engine: engine.diana("mean").heights(),
    "rips": lambda engine: engine.persistence().diagram(1),
    "cech": lambda engine: engine.persistence(1, "cech").diagram(1),
}


@SCALES
@DIMENSIONS
@pytest.mark.parametrize("name", READS)
def test_view_scales_with_coordinates(name, dimension, scale):
    points = create_points(dimension, 24)
    expected, actual = (stream_reads(points * factor, READS[name], eps=np.inf) for factor in (1, scale))
    for actual_values, expected_values in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_values / scale, expected_values, rtol=1e-9)


@SCALES
@DIMENSIONS
def test_batch_heads_scale_with_coordinates(dimension, scale):
    points = create_points(dimension, 300)
    expected, actual = (incluster.farthest_first(points * factor, 9, start=0) for factor in (1, scale))
    assert (actual.heads.tolist(), actual.labels.tolist()) == (expected.heads.tolist(), expected.labels.tolist())
    assert actual.radius == expected.radius * scale


@SCALES
@DIMENSIONS
@pytest.mark.parametrize("init", ["farthest", "k-means++"])
@pytest.mark.parametrize("offset", [0, 1])
def test_kmeans_reaches_fixed_point_on_tiny_points(offset, init, dimension, scale):
    def read_kmeans(engine):
        view = engine.kmeans(4, init)
        return engine.points(), view.centers(), view.labels(), pickle.loads(pickle.dumps(view)).labels()

    points = np.column_stack([np.arange(40) % 2 * offset, create_points(dimension) * scale])
    for live_points, centers, labels, copied_labels in stream_reads(points, read_kmeans):
        distances = np.hypot.reduce(live_points[:, None] - centers, axis=2)
        assert labels.tolist() == distances.argmin(axis=1).tolist() == copied_labels.tolist()
        means = [live_points[labels == cluster].mean(axis=0) for cluster in range(4)]
        np.testing.assert_allclose(centers, means, rtol=1e-9, atol=1e-9 * scale)


def test_probability_vectors_with_tiny_entries_are_accepted():
    engine = Engine(0.2)
    engine.insert_many([[1, 1e-300, 0], [1, 3e-300, 0], [0.9, 0.1, 1e-300], [0, 1e-300, 1]])
    assert engine.components().labels().tolist() == [0, 0, 0, 1]
    assert engine.linkage("ward").matrix()[0].tolist() == [0, 1, pytest.approx(2e-300, rel=1e-12, abs=0), 2]
    assert len(set(engine.kmeans(4).labels())) == 4
    engine.verify()


@SCALES
@pytest.mark.parametrize("method", METHODS)
def test_spatial_index_scales_with_coordinates(method, scale):
    points = create_points(2, 700)
    assert_same_tree(incluster.linkage(points * scale, method), incluster.linkage(points, method), scale)


@SCALES
@DIMENSIONS
def test_dasgupta_equals_reference_on_tiny_points(dimension, scale):
    def read_root_distance(engine):
        first, second = engine.farthest_first().heads(2)
        return engine.dasgupta().cophenetic(first, second), np.hypot.reduce(engine[first] - engine[second])

    actual, expected = np.transpose(stream_reads(create_points(dimension, 100) * scale, read_root_distance))
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_kmeans_predicts_nearest_tiny_center():
    engine = Engine()
    engine.insert_many([0, 1e-200, 9e-200, 10e-200])
    view = engine.kmeans(2)
    assert [view.predict(x) for x in (2e-200, 8e-200)] == [view.label(0), view.label(3)]


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_estimated_variance_that_underflows_is_rejected(metric):
    with pytest.raises(InputError, match="variance of column 1 underflows"):
        incluster.linkage([[0, 0], [1, 1e-200], [3, 5e-200]], metric=metric)


def test_kmeans_center_of_one_tiny_point_is_that_point():
    engine = Engine()
    view = engine.kmeans(1)
    for coordinate in 1e-9, 1e-160, 1e-200:
        engine.upsert([coordinate, 1], "only")
        assert view.centers().tolist() == [[coordinate, 1]]
