"""Each bulk method is compared with the reference, even at sizes for which the dispatcher would not select it."""

import numpy as np
import pytest

from incluster import Engine
from incluster.algorithms.farthest_first import bulk
from incluster.algorithms.farthest_first.bulk import lazy_scan, matrix_products, tiled_scan
from incluster.reference import centers
from incluster.reference.graph import compute_distances_and_sites

POINT_COUNT = 700


def create_normal_points(dimension):
    return np.random.default_rng(dimension).normal(size=(POINT_COUNT, dimension))


def create_rotated_grid():
    """Return a grid whose distances tie within rounding error; some unequal squared distances have equal roots."""
    return np.argwhere(np.ones((26, 26))) @ np.array([[0.6, 0.8], [-0.8, 0.6]]) * 0.1


POINT_FACTORIES = {
    "line": lambda dimension: create_normal_points(1),
    "normal": create_normal_points,
    "float32": lambda dimension: create_normal_points(dimension).astype(np.float32),
    "ties": lambda dimension: np.round(create_normal_points(dimension) * 3 / dimension**0.5),
    "near ties": lambda dimension: create_rotated_grid(),
    "two distant clusters": lambda dimension: (
        create_normal_points(dimension) + 1e9 * (np.arange(POINT_COUNT) % 2)[:, None]
    ),
    "many scales": lambda dimension: (
        create_normal_points(dimension) * 10.0 ** np.linspace(-140, 140, POINT_COUNT)[:, None]
    ),
    "underflowing": lambda dimension: create_normal_points(dimension)[:150] * 1e-162,
}


def assert_matches_reference(method, points, metric, start_indices, count):
    engine = Engine(metric=metric)
    engine.insert_many(np.unique(points, axis=0))
    engine.remove_many(engine.keys()[::9])
    points, keys, store = engine.points(), engine.keys(), engine.store
    distances, reference_sites = compute_distances_and_sites(points, metric, None, keys, 0)
    point_sites = store.list_point_sites()
    order, radii = centers.compute_greedy_order(distances, reference_sites, start_indices)
    for k in (1, 2, count, len(keys)):
        heads, head_index, radius = method(store.space, store.list_live_sites(), point_sites[start_indices], k)
        assert (heads.site.tolist(), heads.radius.tolist()) == (point_sites[order[:k]].tolist(), radii[:k])
        assert radius == distances[order[:k]].min(axis=0).max()
        assert head_index[point_sites].tolist() == centers.assign_nearest_heads(distances, reference_sites, order[:k])


@pytest.mark.parametrize("name", POINT_FACTORIES)
@pytest.mark.parametrize(
    ("method", "dimension"),
    [(tiled_scan.compute_clustering, 3), (matrix_products.compute_clustering, 40)],
    ids=["tiled_scan", "matrix_products"],
)
def test_euclidean_clustering_matches_reference(method, dimension, name):
    if (method, name) == (tiled_scan.compute_clustering, "underflowing"):
        # Squared distances underflow in tiles, so the dispatcher must choose another method.
        method = bulk.compute_clustering
    assert_matches_reference(method, POINT_FACTORIES[name](dimension), "euclidean", [5, 0, 17], 90)


@pytest.mark.parametrize(
    "points",
    [create_normal_points(40), np.round(np.abs(create_normal_points(3))) + 1, create_normal_points(40) * 1e-7 + 1],
)
def test_cosine_matrix_products_match_reference(points):
    assert_matches_reference(matrix_products.compute_clustering, points, "cosine", [3], 12)


@pytest.mark.parametrize(
    ("metric", "dimension"), [("euclidean", 5), ("cityblock", 2), ("cityblock", 40), ("braycurtis", 4)]
)
def test_clustering_by_radius_queries_matches_reference(metric, dimension):
    points = np.round(np.abs(create_normal_points(dimension)[:300]) * 5) + 1
    assert_matches_reference(bulk.compute_clustering, points, metric, [7, 3, 1], 70)


def test_matrix_products_need_few_rounds_and_candidates(monkeypatch):
    candidate_counts, extend_heads = [], lazy_scan.extend_heads

    def record_candidate_count(space, sites, *args):
        candidate_counts.append(len(sites))
        return extend_heads(space, sites, *args)

    monkeypatch.setattr(lazy_scan, "extend_heads", record_candidate_count)
    engine = Engine()
    engine.insert_many(np.random.default_rng(0).normal(size=(8000, 50)))
    engine.farthest_first(max_k=100).refresh()
    assert 1 < len(candidate_counts) < 12
    assert max(candidate_counts) < 800


def test_python_metric_calls_are_batched(monkeypatch):
    engine, batch_sizes = Engine(metric="braycurtis"), []
    engine.insert_many(np.random.default_rng(0).random((5000, 3)))
    compute_distances = engine.store.metric.compute_distances

    def record_batch_size(point, others):
        batch_sizes.append(len(others))
        return compute_distances(point, others)

    monkeypatch.setattr(engine.store.metric, "compute_distances", record_batch_size)
    engine.farthest_first(max_k=20).refresh()
    assert 0 < len(batch_sizes) < 700
    assert sum(batch_sizes) < 20 * 5000
