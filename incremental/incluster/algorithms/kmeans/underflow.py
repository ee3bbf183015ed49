"""Lloyd's algorithm for the clusters whose squared distances underflow float64.

Underflow can assign a site to the wrong one of several nearly equal centers, but never to a distant one. So each group
of such centers is solved again by itself, scaled by a power of two.
"""

from collections.abc import Callable

import numpy as np

from incluster.algorithms.kmeans.lloyd import LloydSolver
from incluster.algorithms.kmeans.points import from_metric_space
from incluster.algorithms.kmeans.seeding import choose_better_solution
from incluster.metrics.metric_space import MetricSpace, get_coordinates
from incluster.metrics.underflow import TINY_COORDINATE, ScaledSites
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int32Array
from incluster.runtime.workers import Workers

_TINY_INERTIA = 1e-280

SeedFunction = Callable[[MetricSpace, Float64Array, int], LloydSolver]
"""Maps a space, the weights of its sites and a cluster count to a newly seeded fixed point."""


def recompute_tiny_clusters(
    solver: LloydSolver, space: MetricSpace, seed_clusters: SeedFunction, workers: Workers
) -> LloydSolver | None:
    """Return the corrected fixed point, which must not be updated; or None if underflow cannot affect `solver`."""
    is_tiny = solver.clusters.inertia < _TINY_INERTIA
    if not is_tiny.any():
        return None
    centers, labels, weights = solver.centers.copy(), solver.clusters.label.copy(), solver.points.weight
    center_groups = np.unique(np.where(abs(centers) < TINY_COORDINATE, 0.0, centers), axis=0, return_inverse=True)[1]
    live_sites, is_changed = np.flatnonzero(weights).astype(np.int32), False
    site_groups = center_groups[labels[live_sites]]
    for group in np.unique(center_groups[is_tiny]):
        clusters, sites = np.flatnonzero(center_groups == group), live_sites[site_groups == group]
        if len(sites) > 1:
            scaled = ScaledSites(space, sites)
            solution = _solve_group(scaled, weights[sites], centers[clusters], seed_clusters, workers)
            centers[clusters], group_labels = solution
            labels[sites], is_changed = clusters[group_labels], True
        elif (centers[clusters] != (point := get_coordinates(space, sites))).any():  # Its offset may have been rounded.
            centers[clusters], is_changed = point, True
    return LloydSolver(solver.points, centers, workers, labels, max_iterations=0) if is_changed else None


def _solve_group(
    scaled: ScaledSites,
    weights: Float64Array,
    centers: Float64Array2D,
    seed_clusters: SeedFunction,
    workers: Workers,
) -> tuple[Float64Array2D, Int32Array]:
    """Return the centers and labels of the better of a warm start from `centers` and a new seeding.

    `centers` are arbitrary if all distances to them underflowed to 0.
    """
    points = scaled.space.coords64
    initial_centers = scaled.scale_points(centers).clip(points.min(axis=0), points.max(axis=0))
    warm_started = LloydSolver(from_metric_space(scaled.space, weights), initial_centers, workers)
    best = choose_better_solution(warm_started, seed_clusters(scaled.space, weights, len(centers)), workers)
    return scaled.unscale_points(best.centers), best.clusters.label
