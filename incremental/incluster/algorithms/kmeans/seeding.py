"""Initial centers for Lloyd's algorithm. They depend on the set of sites and their ranks, not on insertion order."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from incluster.algorithms.farthest_first.bulk import find_lowest_rank_site, lazy_scan, select_heads, tiled_scan
from incluster.algorithms.kmeans.lloyd import LloydSolver
from incluster.algorithms.kmeans.points import create_centers, fill_squared_distance_matrix, from_metric_space
from incluster.errors import InputError
from incluster.metrics.metric_space import MetricSpace, get_coordinates, sort_by_rank
from incluster.runtime.arrays import Float64Array, Float64Array2D
from incluster.runtime.workers import Workers

INIT_METHODS = "farthest", "k-means++"
_RESEED_INERTIA_RATIO = 0.99
"""A reseeded solution replaces the current one only if the ratio of their inertias is below this."""
_MAX_SEEDS_FOR_SCAN = 16
"""Up to this many seeds, a scan takes less time than building a tree or converting the sites for matrix products."""


def validate_init(init: Any) -> str:
    if not isinstance(init, str) or init not in INIT_METHODS:
        raise InputError(f"init must be {' or '.join(map(repr, INIT_METHODS))}, not {init!r}")
    return init


def fit_best_seeding(
    space: MetricSpace, weight: Float64Array, k: int, init: str, n_init: int, workers: Workers
) -> LloydSolver:
    """Return the fixed point of minimum inertia over `n_init` seedings. At least `k` sites must be present."""
    generate_seeds = _generate_farthest_first_seeds if init == "farthest" else _generate_kmeans_plus_plus_seeds
    seedings = generate_seeds(space, weight, k)
    points = from_metric_space(space, weight)
    solvers = (LloydSolver(points, seeds, workers) for _, seeds in zip(range(n_init), seedings, strict=False))
    return min(solvers, key=lambda solver: solver.inertia)


def choose_better_solution(current: LloydSolver, reseeded: LloydSolver, workers: Workers) -> LloydSolver:
    """Return `current`, unless `reseeded` has a significantly lower inertia.

    In that case, return `reseeded` with its clusters renumbered by a minimum-distance matching to those of `current`.
    """
    if reseeded.inertia >= _RESEED_INERTIA_RATIO * current.inertia:
        return current
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    _, matched_clusters = linear_sum_assignment(cdist(current.centers, reseeded.centers))
    return LloydSolver(reseeded.points, reseeded.centers[matched_clusters], workers)


def _generate_farthest_first_seeds(space: MetricSpace, weight: Float64Array, k: int) -> Iterator[Float64Array2D]:
    """Yield the first `k` farthest-first heads, starting from each site in order of rank."""
    sites = unused_starts = np.flatnonzero(weight).astype(np.int32)
    should_scan = k <= _MAX_SEEDS_FOR_SCAN and space.coords64.shape[1] > tiled_scan.MAX_DIMENSION
    select_seeds = lazy_scan.select_heads if should_scan else select_heads
    while len(unused_starts):
        start = find_lowest_rank_site(space, unused_starts)
        yield get_coordinates(space, select_seeds(space, sites, start, k).site)
        unused_starts = unused_starts[unused_starts != start]


def _generate_kmeans_plus_plus_seeds(space: MetricSpace, weight: Float64Array, k: int) -> Iterator[Float64Array2D]:
    """Yield greedy k-means++ seedings.

    For each seed, a few candidates are drawn with probability proportional to weight × squared distance to the
    nearest seed, and the one that minimizes the inertia is added.
    """
    sites = np.flatnonzero(weight).astype(np.int32)
    sites_by_rank = sort_by_rank(space, sites)
    rng = np.random.default_rng(space.rank.item(sites_by_rank[0]) % 2**64)
    points, site_weights = from_metric_space(space, weight), weight[sites]
    rank_order = sites.searchsorted(sites_by_rank)
    while True:
        seeds, nearest, draw_weights = list[Float64Array2D](), np.full(len(sites), np.inf), site_weights
        while len(seeds) < k:
            cumulative = draw_weights[rank_order].cumsum()
            draws = cumulative[-1] * rng.random(2 + int(math.log(k)) if seeds else 1)
            candidates = get_coordinates(space, sites_by_rank[cumulative.searchsorted(draws)])
            squared_distances = np.empty((len(sites), len(candidates)))
            fill_squared_distance_matrix(points, sites, create_centers(candidates), squared_distances)
            np.minimum(squared_distances, nearest[:, None], out=squared_distances)
            best = (site_weights @ squared_distances).argmin()
            seeds.append(candidates[best])
            nearest = squared_distances[:, best]
            draw_weights = site_weights * nearest
        yield np.array(seeds)
