"""Each cluster's mean and inertia, from running sums with bounded rounding error.

The sums are of offsets from a *local origin* near the mean, so points far from the origin keep their precision. A
cluster tracks a bound on the sums' rounding error, and recomputes them before it becomes significant.
"""

import math
from typing import NamedTuple

import numpy as np

from incluster.algorithms.kmeans.points import (
    DISTANCE_RTOL,
    Centers,
    PointMatrix,
    accumulate_offset,
    create_centers,
    is_sparse,
)
from incluster.data_structures.dirty_set import DirtySet, create_dirty_set, mark_dirty
from incluster.runtime.arrays import NONE, Float64Array, Float64Array2D, Int32Array, Int64Array, create_int32_array
from incluster.runtime.float_ops import add_with_error
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing

_MAX_ROUNDING_ERROR_RATIO = 2.0**20
"""The limit on `rounding_error_bound / inertia`, which keeps the inertia within a relative error of 2⁻³³."""
_ABSOLUTE_ERROR = 1e-300


@cache_unboxing
class ClusterSums(NamedTuple):
    label: Int32Array  # Per site. `NONE` until it is first examined.
    site_weight: Float64Array  # Per site, the weight that the sums include.
    reassigned_sites: DirtySet  # The sites that were given a label since the points last changed.
    centers: Centers
    inertia: Float64Array
    is_stale: Int32Array  # Whether the sums changed since the center and the inertia were computed.
    site_count: Int64Array
    weight: Float64Array
    weight_residual: Float64Array  # With `weight`, a double-double sum.
    max_weight: Float64Array  # Since the sums were recomputed. Removing a heavy site leaves its rounding error in them.
    local_origin: Float64Array2D
    offset_sum: Float64Array2D
    squared_offset_sum: Float64Array
    rounding_error_bound: Float64Array  # The sum of every value that `squared_offset_sum` has had.


def create_cluster_sums(points: PointMatrix, coordinates: Float64Array2D) -> ClusterSums:
    """Return empty clusters whose centers are the rows of `coordinates`."""
    k, centers = len(coordinates), create_centers(coordinates)
    return ClusterSums(
        label=create_int32_array(len(points.weight), NONE),
        site_weight=np.zeros(len(points.weight)),
        reassigned_sites=create_dirty_set(len(points.weight)),
        centers=centers,
        inertia=np.zeros(k),
        is_stale=create_int32_array(k),
        site_count=np.zeros(k, np.int64),
        weight=np.zeros(k),
        weight_residual=np.zeros(k),
        max_weight=np.zeros(k),
        local_origin=np.zeros(coordinates.shape) if is_sparse(points) else centers.by_center.copy(),
        offset_sum=np.zeros(coordinates.shape),
        squared_offset_sum=np.zeros(k),
        rounding_error_bound=np.zeros(k),
    )


@kernel(inline=False)
def set_site_weight(clusters: ClusterSums, points: PointMatrix, site: int, weight: float) -> None:
    """Change the weight with which `site` is included in the sums of its cluster. 0 excludes it."""
    cluster, old_weight = clusters.label[site], clusters.site_weight[site]
    origin, offset_sum = clusters.local_origin[cluster], clusters.offset_sum[cluster]
    change, change_error = add_with_error(weight, -old_weight)
    clusters.squared_offset_sum[cluster] += change * accumulate_offset(points, site, change, origin, offset_sum)
    clusters.rounding_error_bound[cluster] += abs(clusters.squared_offset_sum[cluster])
    total, error = add_with_error(clusters.weight[cluster], change)
    residual = clusters.weight_residual[cluster] + (error + change_error)
    clusters.weight[cluster], clusters.weight_residual[cluster] = add_with_error(total, residual)
    clusters.max_weight[cluster] = max(clusters.max_weight[cluster], total)
    clusters.site_count[cluster] += int(weight > 0) - int(old_weight > 0)
    clusters.site_weight[site], clusters.is_stale[cluster] = weight, 1


@kernel
def reassign_site(clusters: ClusterSums, points: PointMatrix, site: int, new_label: int) -> None:
    if clusters.label[site] != NONE:
        set_site_weight(clusters, points, site, 0.0)
    clusters.label[site] = new_label
    mark_dirty(clusters.reassigned_sites, site)
    set_site_weight(clusters, points, site, points.weight[site])


@kernel(inline=False)
def update_center(clusters: ClusterSums, points: PointMatrix, cluster: int) -> float:
    """Move the center of `cluster` to its mean, and return the shift. The center of an empty cluster is unchanged."""
    clusters.is_stale[cluster], clusters.inertia[cluster] = 0, 0.0
    if clusters.site_count[cluster] == 0:
        clusters.weight[cluster] = clusters.weight_residual[cluster] = 0.0
        return 0.0
    if clusters.max_weight[cluster] > _MAX_ROUNDING_ERROR_RATIO * clusters.weight[cluster]:
        _recompute_sums(clusters, points, cluster)
    inertia, squared_shift = _compute_inertia_and_shift(clusters, cluster)
    while _is_inaccurate(clusters, cluster, inertia) and not is_sparse(points):
        _move_origin_to_mean(clusters, cluster)
        _recompute_sums(clusters, points, cluster)
        inertia, squared_shift = _compute_inertia_and_shift(clusters, cluster)
    clusters.inertia[cluster] = max(inertia, 0.0)
    # Ignoring a negligible shift gives a copy of the clusters bitwise identical centers.
    if squared_shift < DISTANCE_RTOL**2 * inertia / clusters.weight[cluster]:
        return 0.0
    centers, squared_norm = clusters.centers, 0.0
    for axis in range(centers.by_center.shape[1]):
        centers.by_center[cluster, axis] = centers.by_axis[axis, cluster] = _compute_mean(clusters, cluster, axis)
        squared_norm += centers.by_center[cluster, axis] ** 2
    centers.squared_norm[cluster] = squared_norm
    return math.sqrt(squared_shift)


@kernel
def _is_inaccurate(clusters: ClusterSums, cluster: int, inertia: float) -> bool:
    return bool(clusters.rounding_error_bound[cluster] / _MAX_ROUNDING_ERROR_RATIO > inertia + _ABSOLUTE_ERROR)


@kernel
def _compute_mean(clusters: ClusterSums, cluster: int, axis: int) -> float:
    mean_offset = clusters.offset_sum[cluster, axis] / clusters.weight[cluster]
    return float(clusters.local_origin[cluster, axis] + mean_offset)


@kernel
def _compute_inertia_and_shift(clusters: ClusterSums, cluster: int) -> tuple[float, float]:
    """Return the inertia about the mean, and the squared distance from the center to the mean."""
    correction = squared_shift = 0.0
    for axis in range(clusters.local_origin.shape[1]):
        mean = _compute_mean(clusters, cluster, axis)
        mean_offset = mean - clusters.local_origin[cluster, axis]
        correction += mean_offset * (2 * clusters.offset_sum[cluster, axis] - clusters.weight[cluster] * mean_offset)
        squared_shift += (mean - clusters.centers.by_center[cluster, axis]) ** 2
    return clusters.squared_offset_sum[cluster] - correction, squared_shift


@kernel
def _move_origin_to_mean(clusters: ClusterSums, cluster: int) -> None:
    for axis in range(clusters.local_origin.shape[1]):
        clusters.local_origin[cluster, axis] = _compute_mean(clusters, cluster, axis)


@kernel(inline=False)
def _recompute_sums(clusters: ClusterSums, points: PointMatrix, cluster: int) -> None:
    clusters.offset_sum[cluster] = 0.0
    clusters.site_count[cluster], clusters.squared_offset_sum[cluster] = 0, 0.0
    clusters.weight[cluster] = clusters.weight_residual[cluster] = clusters.max_weight[cluster] = 0.0
    for site in range(len(clusters.label)):
        if clusters.label[site] == cluster:
            clusters.site_weight[site] = 0.0
            set_site_weight(clusters, points, site, points.weight[site])
    clusters.rounding_error_bound[cluster], clusters.is_stale[cluster] = clusters.squared_offset_sum[cluster], 0
