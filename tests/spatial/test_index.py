"""The indexes are compared with brute force, at sizes that trigger node splits, retraining and multithreading."""

import numpy as np
import pytest
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from incluster import Engine, reference, suggest_eps
from incluster.spatial.kdtree_index import KDTreeIndex
from incluster.spatial.quantized_index import QuantizedIndex

METRICS = ["euclidean", "cityblock", "chebyshev", "cosine", "hamming", "jaccard", "canberra"]


def create_clustered_points(count, dimension, seed=0):
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(20, dimension)) * 3
    return centers[rng.integers(20, size=count)] + rng.normal(size=(count, dimension))


def insert_in_bulk_and_individually(engine, points):
    """Insert in bulk into an empty, a small and a large engine, and then one point at a time."""
    first, second, third, remaining_points = np.split(points, (len(points) * np.array([0.2, 0.8, 0.9])).astype(int))
    for batch in first, second, third:
        engine.insert_many(batch)
    for point in remaining_points:
        engine.insert(point)


@pytest.mark.parametrize("dimension", [3, 40])
@pytest.mark.parametrize("metric", METRICS)
def test_every_compiled_metric_finds_every_edge(metric, dimension):
    points = create_clustered_points(700, dimension)
    if metric in ("hamming", "jaccard"):
        points = points.clip(0).round()
    engine = Engine(suggest_eps(points, metric=metric), metric=metric, window=600)
    insert_in_bulk_and_individually(engine, points)
    assert type(engine.store.get_index()) is (KDTreeIndex if dimension == 3 else QuantizedIndex)
    engine.verify()


def test_haversine_finds_edges_across_the_date_line_and_the_poles():
    rng = np.random.default_rng(0)
    latitudes = rng.choice([-89, 0, 89], 600) + rng.uniform(-1, 1, 600)
    points = np.column_stack([latitudes, rng.uniform(-180, 180, 600)])
    engine = Engine(150, metric="haversine")
    insert_in_bulk_and_individually(engine, points)
    engine.verify()


@pytest.mark.parametrize("dimension", [2, 12])
@pytest.mark.parametrize(
    "distort",
    [
        lambda points: points + 1e9,
        lambda points: points * 1e140,
        lambda points: points * 1e-140,
        lambda points: points + np.arange(len(points))[:, None] // 50 * 1e7,
        lambda points: np.where(np.arange(len(points))[:, None] % 97, points, 1e150),
        lambda points: points * (np.arange(points.shape[1]) == 0),
        np.round,
    ],
    ids=["shifted", "huge", "tiny", "drifting", "outliers", "flat", "tied"],
)
def test_filters_keep_every_edge_on_ill_conditioned_points(distort, dimension):
    points = distort(create_clustered_points(500, dimension))
    pair_distance = np.sort(reference.compute_distance_matrix(points[:50]).ravel())[200]
    engine = Engine(np.nextafter(pair_distance, np.inf))
    insert_in_bulk_and_individually(engine, points)
    engine.verify()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("count", "dimension"), [(30_000, 2), (6000, 10)])
def test_large_loads_match_scipy_kdtree(count, dimension, threads):
    points = create_clustered_points(count, dimension)
    points[::10] = points[1::10]
    engine = Engine(suggest_eps(points), threads=threads)
    insert_in_bulk_and_individually(engine, points)
    matrix = engine.adjacency().tocoo()
    actual_pairs = {pair for pair in zip(matrix.row.tolist(), matrix.col.tolist(), strict=True) if pair[0] < pair[1]}
    assert actual_pairs == cKDTree(points).query_pairs(engine.eps)
    engine.verify()


@pytest.mark.parametrize("eps", [None, 3.0])
@pytest.mark.parametrize("dimension", [2, 20])
def test_searches_equal_brute_force(dimension, eps):
    points, engine = create_clustered_points(1500, dimension), Engine(eps)
    insert_in_bulk_and_individually(engine, points)
    for x in [*points[:5] + 0.1, *create_clustered_points(5, dimension, seed=1) * 10]:
        distances = cdist([x], points)[0]
        expected = [(key, distances[key]) for key in distances.argsort().tolist()]
        for k in (1, 7, 200):
            assert list(engine.nearest(x, k).items()) == expected[:k]
            assert list(engine.within(x, expected[k][1]).items()) == expected[:k]
    assert len(engine.within(points[0], np.inf)) == len(engine.nearest(points[0], 9999)) == 1500


def test_quantized_index_prunes_most_pairs():
    points = create_clustered_points(4000, 64)
    engine = Engine(suggest_eps(points))
    engine.insert_many(points)
    store = engine.store
    search = store.get_index().query_pairs(store.space, engine.eps)
    assert sum(map(len, search.iter_chunks(0, search.unit_count))) < 20 * engine.edge_count


def test_quantized_index_handles_a_single_site():
    engine = Engine(1, window=1)
    for point in create_clustered_points(400, 8):
        engine.insert(point)
    assert list(engine.nearest(point)) == [399]


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("eps", [None, 1e-3])
def test_high_dimensional_searches_keep_every_tie(metric, dtype, eps):
    rng = np.random.default_rng(0)
    points = (rng.integers(1, 3, (400, 40)) / 10).astype(dtype)
    engine = Engine(eps, metric=metric)
    engine.insert_many(points[5:])
    for x in points[:10]:
        ranked = list(engine.nearest(x, len(engine)).items())
        expected_distances = reference.compute_distance_matrix([*points[5:], x], metric)[-1, :-1]
        assert [distance for _, distance in ranked] == sorted(expected_distances)
        for k in 1, 7, 100:
            assert list(engine.nearest(x, k).items()) == ranked[:k]
            assert list(engine.within(x, ranked[k][1]).items()) == [pair for pair in ranked if pair[1] < ranked[k][1]]
