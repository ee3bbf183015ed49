"""A bounding volume hierarchy over a dendrogram: each cluster's centroid, bounding ball and optional bounding box.

All are in embedded coordinates. Because a norm is convex, the mean distance between two clusters is at least the
distance between their centroids. The maximum distance is at least the mean.
"""

import math
from typing import NamedTuple

import numpy as np

from incluster.metrics.formulas import CHEBYSHEV, COSINE, EUCLIDEAN, HAVERSINE, MANHATTAN, PYTHON_METRIC
from incluster.metrics.metric_space import (
    MetricSpace,
    compute_compiled_distance,
    embed_site,
    get_embedding,
    pair_precedes_noinline,
)
from incluster.metrics.norms import L2, accumulate_axis, to_reduced_distance
from incluster.runtime.arrays import NONE, Float64Array, Float64Array2D, Int32Array, Int32Array2D, create_int32_array
from incluster.runtime.jit import kernel

SUPPORTED_METRICS = EUCLIDEAN, MANHATTAN, CHEBYSHEV, COSINE, HAVERSINE
"""The metrics that are an increasing, convex function of the distance between embedded points."""
DISTANCE_RTOL = 1e-9
"""A conservative upper bound on the relative rounding error of a distance."""
_MIN_VECTORIZED_DIMENSION = 16


class BoundingVolumes(NamedTuple):
    """A centroid is stored as an offset from one member, which preserves precision far from the origin."""

    norm: int
    absolute_error: float  # The maximum embedded distance, due to rounding, between two sites at distance 0.
    embedded_point: Float64Array2D  # Per site. It has no columns under a Python metric.
    # Per cluster.
    reference_site: Int32Array
    centroid_offset: Float64Array2D
    radius: Float64Array
    variance: Float64Array  # The mean squared distance from the centroid under the L2 norm; otherwise 0.
    # Per cluster, or empty if bounding boxes are disabled.
    child: Int32Array2D
    low: Float64Array2D
    high: Float64Array2D


class TraversalStack(NamedTuple):
    """A stack of cluster pairs, each with the maximum reduced distance between their bounding boxes."""

    clusters: Int32Array2D
    max_reduced_distance: Float64Array


class FarthestPair(NamedTuple):
    distance: float
    first_leaf: int
    second_leaf: int
    visit_count: int  # The number of cluster pairs that the search visited.


def create_bounding_volumes(
    space: MetricSpace, site_capacity: int, cluster_capacity: int, has_boxes: bool
) -> BoundingVolumes:
    embedding = get_embedding(space)
    dimension = 0 if space.kind == PYTHON_METRIC else embedding.embedded_dimension
    box_capacity = cluster_capacity if has_boxes else 0
    return BoundingVolumes(
        norm=embedding.norm if dimension else L2,
        absolute_error=embedding.to_search_radius(0) if dimension else 0.0,
        embedded_point=np.zeros((site_capacity, dimension)),
        reference_site=create_int32_array(cluster_capacity),
        centroid_offset=np.zeros((cluster_capacity, dimension)),
        radius=np.zeros(cluster_capacity),
        variance=np.zeros(cluster_capacity),
        child=np.zeros((box_capacity, 2), np.int32),
        low=np.zeros((box_capacity, dimension)),
        high=np.zeros((box_capacity, dimension)),
    )


def create_traversal_stack(site_count: int) -> TraversalStack:
    return TraversalStack(np.empty((site_count, 2), np.int32), np.empty(site_count))


def get_centroids(volumes: BoundingVolumes, clusters: Int32Array) -> Float64Array2D:
    reference_points = volumes.embedded_point.take(volumes.reference_site[clusters], axis=0)
    return reference_points + volumes.centroid_offset.take(clusters, axis=0)


@kernel
def get_centroid_coordinate(volumes: BoundingVolumes, cluster: int, axis: int) -> float:
    return float(volumes.embedded_point[volumes.reference_site[cluster], axis] + volumes.centroid_offset[cluster, axis])


@kernel(inline=False)
def set_leaf_volume(volumes: BoundingVolumes, space: MetricSpace, leaf: int, site: int) -> None:
    if volumes.embedded_point.shape[1]:
        embed_site(space, site, volumes.embedded_point[site])
    volumes.reference_site[leaf], volumes.radius[leaf], volumes.variance[leaf] = site, 0.0, 0.0
    for axis in range(volumes.embedded_point.shape[1]):
        volumes.centroid_offset[leaf, axis] = 0.0
        if len(volumes.child):
            volumes.low[leaf, axis] = volumes.high[leaf, axis] = volumes.embedded_point[site, axis]
            volumes.child[leaf, 0] = NONE


@kernel(inline=False)
def merge_volumes(volumes: BoundingVolumes, union: int, left: int, right: int, right_fraction: float) -> None:
    """Compute the volume of `union` from its children's. `right_fraction` is the merge fraction of `right`."""
    radius, variance, offset = volumes.radius, volumes.variance, volumes.centroid_offset
    distance, left_fraction = compute_centroid_distance(volumes, left, right), 1 - right_fraction
    volumes.reference_site[union] = volumes.reference_site[left]
    radius[union] = max(radius[left] + right_fraction * distance, radius[right] + left_fraction * distance)
    if volumes.norm == L2:
        within_variance = left_fraction * variance[left] + right_fraction * variance[right]
        variance[union] = within_variance + left_fraction * right_fraction * distance * distance
    for axis in range(volumes.embedded_point.shape[1]):
        offset[union, axis] = offset[left, axis] + right_fraction * _get_axis_difference(volumes, left, right, axis)
        if len(volumes.child):
            volumes.low[union, axis] = min(volumes.low[left, axis], volumes.low[right, axis])
            volumes.high[union, axis] = max(volumes.high[left, axis], volumes.high[right, axis])
            volumes.child[union, 0], volumes.child[union, 1] = left, right


@kernel
def compute_reduced_centroid_distance(volumes: BoundingVolumes, first: int, second: int) -> float:
    point, site, offset = volumes.embedded_point, volumes.reference_site, volumes.centroid_offset
    if volumes.norm == L2 and point.shape[1] >= _MIN_VECTORIZED_DIMENSION:
        return _sum_squared_differences(point[site[first]], offset[first], point[site[second]], offset[second])
    total = 0.0
    for axis in range(point.shape[1]):
        total = accumulate_axis(volumes.norm, total, _get_axis_difference(volumes, first, second, axis))
    return total


@kernel(inline=False, fastmath=True)
def _sum_squared_differences(
    point: Float64Array, offset: Float64Array, other_point: Float64Array, other_offset: Float64Array
) -> float:
    """Only the sum is reassociated, for vectorization. No term is negative, so the error bound is unchanged."""
    total = 0.0
    for axis in range(len(point)):
        difference = _subtract_centroids(point[axis], offset[axis], other_point[axis], other_offset[axis])
        total += difference * difference
    return total


@kernel
def compute_centroid_distance(volumes: BoundingVolumes, first: int, second: int) -> float:
    return _to_distance(volumes, compute_reduced_centroid_distance(volumes, first, second))


@kernel
def _get_axis_difference(volumes: BoundingVolumes, first: int, second: int, axis: int) -> float:
    """Return the centroid of `second` minus that of `first`, along `axis`."""
    point, site, offset = volumes.embedded_point, volumes.reference_site, volumes.centroid_offset
    return _subtract_centroids(
        point[site[first], axis], offset[first, axis], point[site[second], axis], offset[second, axis]
    )


@kernel
def _subtract_centroids(coordinate: float, offset: float, other_coordinate: float, other_offset: float) -> float:
    return (other_coordinate - coordinate) + (other_offset - offset)


@kernel
def _to_distance(volumes: BoundingVolumes, reduced_distance: float) -> float:
    return math.sqrt(reduced_distance) if volumes.norm == L2 else reduced_distance


@kernel
def find_farthest_pair(
    volumes: BoundingVolumes, space: MetricSpace, first: int, second: int, limit: float, stack: TraversalStack
) -> FarthestPair:
    """Return the farthest pair of leaves between two clusters, or any pair whose distance exceeds `limit`.

    This is a dual-tree branch-and-bound search, which prunes by the maximum distance between bounding boxes.
    """
    site, child, radius = volumes.reference_site, volumes.child, volumes.radius
    max_distance, best_first, best_second = -1.0, first, second
    visit_count, prune_threshold = 0, 0.0
    stack_size = _push_pair(stack, 0, first, second, math.inf)
    while stack_size and max_distance <= limit:
        stack_size -= 1
        if stack.max_reduced_distance[stack_size] < prune_threshold:
            continue
        first, second = int(stack.clusters[stack_size, 0]), int(stack.clusters[stack_size, 1])
        visit_count += 1
        if child[first, 0] == NONE or (child[second, 0] != NONE and radius[second] > radius[first]):
            first, second = second, first
        if child[first, 0] == NONE:
            distance = compute_compiled_distance(space, site[first], site[second])
            if distance > max_distance or (
                distance == max_distance
                and pair_precedes_noinline(space, site[best_first], site[best_second], site[first], site[second])
            ):
                max_distance, best_first, best_second = distance, first, second
                prune_threshold = _compute_prune_threshold(volumes, first, second)
            continue
        near, far = child[first, 0], child[first, 1]
        near_bound = _compute_max_reduced_distance(volumes, near, second)
        far_bound = _compute_max_reduced_distance(volumes, far, second)
        if far_bound < near_bound:
            near, far, near_bound, far_bound = far, near, far_bound, near_bound
        stack_size = _push_pair(stack, stack_size, near, second, near_bound)
        stack_size = _push_pair(stack, stack_size, far, second, far_bound)
    return FarthestPair(max_distance, best_first, best_second, visit_count)


@kernel
def _compute_prune_threshold(volumes: BoundingVolumes, first_leaf: int, second_leaf: int) -> float:
    """Return the reduced distance below which a pair is closer than these leaves, despite rounding."""
    distance = _to_distance(volumes, _compute_max_reduced_distance(volumes, first_leaf, second_leaf))
    return to_reduced_distance(volumes.norm, max(distance * (1 - DISTANCE_RTOL) - volumes.absolute_error, 0.0))


@kernel
def _push_pair(stack: TraversalStack, size: int, first: int, second: int, upper_bound: float) -> int:
    stack.clusters[size, 0], stack.clusters[size, 1], stack.max_reduced_distance[size] = first, second, upper_bound
    return size + 1


@kernel
def _compute_max_reduced_distance(volumes: BoundingVolumes, first: int, second: int) -> float:
    total, low, high = 0.0, volumes.low, volumes.high
    for axis in range(low.shape[1]):
        max_difference = max(high[first, axis] - low[second, axis], high[second, axis] - low[first, axis])
        total = accumulate_axis(volumes.norm, total, max_difference)
    return total
