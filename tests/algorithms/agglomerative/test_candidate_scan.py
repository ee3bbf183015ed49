"""Incremental linkage in high dimensions, where a scan of quantized centroids replaces the tree search."""

from operator import methodcaller

import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist

from incluster import Engine
from incluster.algorithms.agglomerative.online import quantized_centroids
from incluster.algorithms.agglomerative.online.merge_tree import MergeTree
from incluster.testing import grid_points, state_machine

CASES = [
    *[(method, "cosine") for method in ("average", "weighted", "complete")],
    *[(method, "euclidean") for method in ("ward", "centroid", "median", "complete")],
]


def create_test_case(methods, metric):
    points = grid_points(4, 3).map(lambda point: [value + 1 for value in point] * 4)
    views = [methodcaller("linkage", method) for method in methods]
    return state_machine(points, views=views, eps=None, metric=metric).TestCase


TestEuclidean = create_test_case(["complete", "ward", "centroid"], "euclidean")
TestCosine = create_test_case(["complete", "average"], "cosine")


def generate_topics(count, dimension=40):
    """Overlapping groups of different spreads, which bounding balls do not separate."""
    rng = np.random.default_rng(11)
    centers = rng.normal(size=(count // 15, dimension))
    spreads = rng.uniform(0.3, 1.5, (count, 1))
    return centers[rng.integers(len(centers), size=count)] + spreads * rng.normal(size=(count, dimension))


def open_linkage(points, method, metric="euclidean"):
    engine = Engine(window=len(points), metric=metric)
    engine.insert_many(points)
    view = engine.linkage(method)
    view.refresh()
    return engine, view


def assert_matches_scipy(engine, method, metric):
    expected = hierarchy.linkage(pdist(engine.points(), metric), method)
    np.testing.assert_allclose(engine.linkage(method).matrix(), expected, rtol=1e-9)


@pytest.mark.parametrize(("method", "metric"), CASES)
def test_sliding_window_matches_scipy(method, metric):
    points = generate_topics(560)
    engine, view = open_linkage(points[:250], method, metric)
    clustering = view.track_clusters(20)
    for batch in [*np.split(points[250:530], 280), *np.split(points[530:], 10)]:
        engine.insert_many(batch)
        assert_matches_scipy(engine, method, metric)
    assert view.state._evaluator.uses_scan
    assert (view.state.rebuild_count, clustering.count) == (1, 20)
    engine.verify()


@pytest.mark.parametrize("method", ["ward", "complete"])
@pytest.mark.parametrize(
    "transform",
    [
        lambda points: points + 1e9,
        lambda points: points * 1e140,
        lambda points: points * 1e-140,
        lambda points: points + 1e4 * (np.arange(len(points)) % 2)[:, None],
        lambda points: points * np.where(np.arange(len(points)) % 50, 1, 1e8)[:, None],
    ],
    ids=["far from origin", "huge", "tiny", "distant groups", "outliers"],
)
def test_badly_scaled_points_match_scipy(transform, method):
    points = transform(generate_topics(180))
    engine, view = open_linkage(points[:120], method)
    for point in points[120:]:
        engine.insert(point)
        assert_matches_scipy(engine, method, "euclidean")
    assert view.state._evaluator.uses_scan
    assert view.state.rebuild_count == 1


@pytest.mark.parametrize(("method", "metric"), CASES)
def test_ties_and_duplicates_match_the_reference(method, metric):
    rng = np.random.default_rng(12)
    points = np.column_stack([rng.integers(2, size=(110, 13)), np.ones(110)])[rng.integers(110, size=170)]
    engine, view = open_linkage(points[:70], method, metric)
    for step, point in enumerate(points[70:]):
        engine.insert(point)
        view.refresh()
        if step % 5 == 0:
            engine.verify()
    assert view.state._evaluator.uses_scan
    assert view.state.repair_count >= 95


@pytest.mark.parametrize("scale", [1e-160, 1, 1e140])
def test_quantized_bounds_contain_each_distance_and_are_tight(scale):
    points = generate_topics(100, 70)
    tree = open_linkage(scale * points, "ward")[1].state
    leaves, rows, lower_bounds = tree.nodes.leaf_of_site[:100].copy(), np.arange(100, dtype=np.int32), np.empty(100)
    points = tree.store.get_site_points(rows) / scale
    for is_int16, tolerance in ((False, 0.02), (True, 2e-4)):
        quantized = quantized_centroids.create_quantized_centroids(100, 70, is_int16)
        quantized_centroids.encode_all(quantized, tree._replay.volumes, leaves, rows)
        for row, distances in enumerate(cdist(points, points) * scale):
            quantized_centroids.bound_distances(quantized, row, rows, lower_bounds)
            widths = 2 * np.array([quantized_centroids.get_error(quantized, row, other) for other in range(100)])
            assert (lower_bounds <= distances).all()
            assert (distances <= lower_bounds + widths).all()
            assert scale < 1 or widths.max() < 2 * tolerance * distances.max()


@pytest.mark.parametrize(("method", "max_work"), [("average", 24), ("complete", 80)])
def test_work_is_a_small_multiple_of_the_point_count(method, max_work):
    points, work = generate_topics(2040), []
    engine, view = open_linkage(points[:2000], method, "cosine")
    for point in points[2000:]:
        engine.insert(point)
        view.refresh()
        work.append(view.state._compute_repair_budget(2000) - view.state._replay.tasks.remaining_budget.item())
    assert view.state.rebuild_count == 1
    assert 2 < np.mean(work[1:]) / 2000 < max_work


@pytest.mark.parametrize("method", ["ward", "complete"])
def test_exhausted_budget_falls_back_to_rebuild(method, monkeypatch):
    monkeypatch.setattr(MergeTree, "_compute_repair_budget", lambda *_: 20_000)
    points = generate_topics(200)
    engine, view = open_linkage(points[:120], method)
    for point in points[120:]:
        engine.insert(point)
        assert_matches_scipy(engine, method, "euclidean")
    assert min(view.state.rebuild_count, view.state.repair_count) > 5


def test_points_on_a_plane_use_the_tree_search():
    rng = np.random.default_rng(13)
    _, view = open_linkage(rng.random((3000, 2)) @ rng.normal(size=(2, 40)), "ward")
    assert not view.state._evaluator.uses_scan
