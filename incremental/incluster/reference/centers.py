"""Gonzalez's farthest-first traversal and Dasgupta's tree, on the full distance matrix. A point is its row index."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from incluster.metrics.registry import MetricLike
from incluster.reference.graph import MetricParams, SiteGroups, compute_distances_and_sites
from incluster.runtime.arrays import Float64Array2D, Int64Array
from incluster.store.keys import Key


def farthest_first(
    points: Any,
    metric: MetricLike = "euclidean",
    metric_params: MetricParams = None,
    keys: Sequence[Key] = (),
    seed: int = 0,
) -> tuple[list[int], list[float]]:
    """Compute the farthest-first traversal.

    Args:
        points: The points, one per row.
        metric, metric_params: As for `Engine`.
        keys, seed: The points' keys (by default 0, 1, ...) and the engine's seed, which break ties.

    Returns:
        The row indices in traversal order, and their radii.

    Raises:
        InputError: A point or the metric is invalid.
    """
    distances, sites = compute_distances_and_sites(points, metric, metric_params, keys, seed)
    return compute_greedy_order(distances, sites) if sites else ([], [])


def compute_greedy_order(
    distances: Float64Array2D, sites: SiteGroups, starts: Sequence[int] = ()
) -> tuple[list[int], list[float]]:
    """Return all points in farthest-first order, and their radii."""
    tie_order, point_to_site = np.concatenate(sites), _map_points_to_sites(sites)
    order = list(starts) or [int(tie_order[0])]
    radii, head_distances = [math.inf] * len(order), distances[order].min(axis=0)
    while len(remaining := tie_order[~np.isin(point_to_site[tie_order], point_to_site[order])]):
        order.append(int(remaining[head_distances[remaining].argmax()]))
        radii.append(float(head_distances[order[-1]]))
        head_distances = np.minimum(head_distances, distances[order[-1]])
    duplicates = tie_order[~np.isin(tie_order, order)].tolist()
    return order + duplicates, radii + [0.0] * len(duplicates)


def assign_nearest_heads(distances: Float64Array2D, sites: SiteGroups, heads: Sequence[int]) -> list[int]:
    """Return the index in `heads` of each point's nearest head."""
    point_to_site = _map_points_to_sites(sites)
    return [
        heads.index(point if point in heads else _find_nearest_head(distances, point_to_site, point, heads))
        for point in range(len(point_to_site))
    ]


def compute_levels(radii: Sequence[float], beta: float = 2, alpha: float = 1) -> list[int | None]:
    """Return the level of each radius. Infinite radii are at level 0, and the first finite one serves as R₂."""
    level_boundary = min(alpha * next((radius for radius in radii if radius < math.inf), 0), sys.float_info.max)
    level = 0
    result: list[int | None] = []
    for radius in radii:
        while 0 < radius <= level_boundary:
            level, level_boundary = level + 1, min(level_boundary / beta, math.nextafter(level_boundary, 0))
        result.append(level if radius > 0 else None)
    return result


def compute_parents(
    distances: Float64Array2D, sites: SiteGroups, order: Sequence[int], levels: Sequence[int | None]
) -> list[int | None]:
    """Return the parent of each point of `order`. The parent of a head at level 0 is the first head."""
    point_to_site = _map_points_to_sites(sites)
    result: list[int | None] = [None]
    for index in range(1, len(order)):
        level = levels[index]
        coarser_heads = order[:index] if level is None else order[: max(levels.index(level), 1)]
        result.append(_find_nearest_head(distances, point_to_site, order[index], coarser_heads))
    return result


def _map_points_to_sites(sites: SiteGroups) -> Int64Array:
    """Return the index in `sites` of each point's site."""
    return np.repeat(range(len(sites)), list(map(len, sites)))[np.concatenate(sites).argsort()]


def _find_nearest_head(distances: Float64Array2D, point_to_site: Int64Array, point: int, heads: Sequence[int]) -> int:
    """Ties go to a duplicate of `point`, then to the lower rank, then to the earlier head."""
    head_list = list(heads)
    head_sites = point_to_site[head_list]
    return head_list[int(np.lexsort([head_sites, head_sites != point_to_site[point], distances[point, head_list]])[0])]
