"""The assignment step: find the nearest center of each site whose bound has expired, and set its next expiry."""

import math
from typing import NamedTuple

import numpy as np

from incluster.algorithms.kmeans import bound_expiry_tree
from incluster.algorithms.kmeans.bound_expiry_tree import BoundExpiryTree
from incluster.algorithms.kmeans.clusters import ClusterSums
from incluster.algorithms.kmeans.points import (
    DISTANCE_RTOL,
    Centers,
    PointMatrix,
    compute_squared_distance,
    compute_squared_distances,
    is_high_dimensional,
)
from incluster.data_structures.growth import grow_fields
from incluster.runtime.arrays import NONE, Float64Array, Float64Array2D, Int32Array, create_int32_array
from incluster.runtime.jit import kernel

_MAX_LOWER_BOUND_ENTRIES = 2**25
"""This many lower bounds take 256 MB."""


class AssignmentBounds(NamedTuple):
    """In high dimensions, a site also has a bound for each center, as in Elkan's algorithm.

    Those bounds are stored relative to the center's drift, so they stay valid without updates when it shifts.
    """

    cumulative_drift: Float64Array  # One element.
    min_slack: Float64Array  # One element. Bounds with less slack are recomputed, because they would soon expire.
    center_drift: Float64Array  # Per center, the total length of its shifts.
    expiry_tree: BoundExpiryTree
    nearest_center: Int32Array  # Per site in the last result of `collect_expired_sites`.
    upper_bound: Float64Array  # The distance to the site's center is at most this plus the center's drift.
    lower_bound: Float64Array2D  # The distance to a center is at least this minus the center's drift.


def create_bounds(points: PointMatrix, k: int) -> AssignmentBounds:
    site_capacity = len(points.weight)
    fits_in_memory = k <= points.coords64.shape[1] or site_capacity * k <= _MAX_LOWER_BOUND_ENTRIES
    elkan_capacity = site_capacity if is_high_dimensional(points) and fits_in_memory else 0
    return AssignmentBounds(
        cumulative_drift=np.zeros(1),
        min_slack=np.zeros(1),
        center_drift=np.zeros(k),
        expiry_tree=bound_expiry_tree.create_expiry_tree(site_capacity),
        nearest_center=create_int32_array(site_capacity),
        upper_bound=np.zeros(elkan_capacity),
        lower_bound=np.zeros((elkan_capacity, k)),
    )


def grow_bounds(bounds: AssignmentBounds, site_capacity: int) -> AssignmentBounds:
    if len(bounds.lower_bound):
        bounds = grow_fields(bounds, site_capacity, "upper_bound", "lower_bound")
    expiry_tree = bound_expiry_tree.grow_expiry_tree(bounds.expiry_tree, site_capacity)
    return bounds._replace(expiry_tree=expiry_tree, nearest_center=create_int32_array(site_capacity))


@kernel
def invalidate_site(bounds: AssignmentBounds, site: int) -> None:
    """Discard the bounds of `site`, so that the next iteration examines it."""
    bound_expiry_tree.expire_site(bounds.expiry_tree, site)
    if len(bounds.lower_bound):
        bounds.upper_bound[site], bounds.lower_bound[site] = np.inf, 0.0


@kernel(nogil=True)
def find_nearest_centers(
    bounds: AssignmentBounds,
    points: PointMatrix,
    clusters: ClusterSums,
    start: int,
    stop: int,
    distance_buffer: Float64Array,
) -> None:
    """Fill `nearest_center[start:stop]`. A site keeps its center unless another is nearer beyond `DISTANCE_RTOL`."""
    for index in range(start, stop):
        site = bound_expiry_tree.get_expired_site(bounds.expiry_tree, index)
        label = int(clusters.label[site])
        if len(bounds.lower_bound):
            label, nearest, second_nearest = _find_nearest_elkan(bounds, points, clusters.centers, site, max(label, 0))
        else:
            compute_squared_distances(points, site, clusters.centers, distance_buffer)
            label, nearest, second_nearest = _find_two_nearest(distance_buffer, label)
        bounds.nearest_center[index] = label
        expiry = (bounds.cumulative_drift[0] + second_nearest) * (1 - DISTANCE_RTOL) - nearest
        bound_expiry_tree.set_expiry(bounds.expiry_tree, site, expiry)


@kernel
def _find_two_nearest(squared_distances: Float64Array, label: int) -> tuple[int, float, float]:
    """Return the new label, the distance to its center, and the distance to the nearest other center."""
    best, nearest, second_nearest = 0, np.inf, np.inf
    for center in range(len(squared_distances)):
        candidate = squared_distances[center]
        best = center if candidate < nearest else best
        nearest, second_nearest = min(nearest, candidate), min(second_nearest, max(nearest, candidate))
    if label not in (NONE, best) and squared_distances[label] * (1 - DISTANCE_RTOL) <= nearest:
        best, nearest, second_nearest = label, squared_distances[label], nearest
    return best, math.sqrt(nearest), math.sqrt(second_nearest)


@kernel
def _find_nearest_elkan(
    bounds: AssignmentBounds, points: PointMatrix, centers: Centers, site: int, label: int
) -> tuple[int, float, float]:
    """Return the new label, an upper bound on the distance to its center, and a lower bound for the other centers.

    Only the distances that Elkan's bounds do not prune are computed.
    """
    lower_bound, drift, min_slack = bounds.lower_bound[site], bounds.center_drift, bounds.min_slack[0]
    lower_bound[label] = np.inf
    nearest, second_nearest = bounds.upper_bound[site] + drift[label], _compute_min_lower_bound(lower_bound, drift)
    if nearest + min_slack > second_nearest:
        nearest = math.sqrt(compute_squared_distance(points, site, centers.by_center[label]))
        for center in range(len(lower_bound) if nearest + min_slack > second_nearest else 0):
            if lower_bound[center] - drift[center] < nearest + min_slack:
                distance = math.sqrt(compute_squared_distance(points, site, centers.by_center[center]))
                farther_center = center
                if distance < nearest * (1 - DISTANCE_RTOL):
                    label, nearest, farther_center, distance = center, distance, label, nearest
                lower_bound[farther_center] = (distance + drift[farther_center]) * (1 - DISTANCE_RTOL)
        lower_bound[label] = np.inf
        bounds.upper_bound[site] = nearest - drift[label] * (1 - DISTANCE_RTOL)
        second_nearest = _compute_min_lower_bound(lower_bound, drift)
    return label, nearest, second_nearest


@kernel
def _compute_min_lower_bound(lower_bound: Float64Array, drift: Float64Array) -> float:
    minimum = np.inf
    for center in range(len(lower_bound)):
        minimum = min(minimum, lower_bound[center] - drift[center])
    return minimum
