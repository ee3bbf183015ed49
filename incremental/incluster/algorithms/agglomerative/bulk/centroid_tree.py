"""Nearest-cluster search in a k-d tree of centroids, whose distance is a lower bound on the mean distance."""

import math
from typing import NamedTuple

import numpy as np

from incluster.algorithms.agglomerative.bounding_volumes import (
    DISTANCE_RTOL,
    BoundingVolumes,
    TraversalStack,
    compute_reduced_centroid_distance,
    create_traversal_stack,
    find_farthest_pair,
    get_centroid_coordinate,
    get_centroids,
)
from incluster.algorithms.agglomerative.bulk.merge_candidate_queue import (
    NO_PAIR,
    MergeCandidateQueue,
    create_candidate_queue,
    set_candidate,
)
from incluster.algorithms.agglomerative.bulk.merge_forest import (
    MemberBuffer,
    MergeForest,
    compute_cost_from_members,
    create_member_buffer,
    list_roots,
)
from incluster.algorithms.agglomerative.bulk.pair_order import is_pair_before, pack_pair
from incluster.algorithms.agglomerative.methods import CENTROID, COMPLETE, MEDIAN, WARD, WARD_D, compute_size_factor
from incluster.metrics.formulas import COSINE, EARTH_RADIUS_KM, HAVERSINE
from incluster.metrics.metric_space import MetricSpace
from incluster.metrics.norms import accumulate_axis, compute_reduced_box_distance, to_reduced_distance
from incluster.runtime.arrays import (
    NONE,
    Float64Array,
    Float64Array2D,
    Float64Array3D,
    Int32Array,
    Int32Array2D,
    create_int32_array,
)
from incluster.runtime.jit import kernel
from incluster.spatial.kdtree.build import build_kdtree
from incluster.spatial.kdtree.nodes import BUCKET_CAPACITY, ROOT, KDTree, is_leaf, list_leaves

_MAX_FLOAT = np.finfo(float).max
_MAX_DEPTH = 64
_LEAF_WORK = 6
"""The work of one vectorized scan of a leaf's lanes. The unit of work is one distance computation."""


class CentroidTree(NamedTuple):
    """The clusters of one round, with slots numbered in leaf order.

    The topology is fixed: a merge empties one lane and expands the bounding boxes above another.
    """

    forest: MergeForest
    space: MetricSpace
    volumes: BoundingVolumes
    queue: MergeCandidateQueue
    kdtree: KDTree
    centroid: Float64Array3D  # Per bucket, axis and lane; infinite in an empty lane.
    leaf_and_lane: Int32Array2D  # Per slot.
    # Per node: bounds over the clusters in its subtree.
    min_weight: Float64Array
    max_dispersion: Float64Array


class SearchBuffers(NamedTuple):
    """The scratch space of one thread."""

    query_centroid: Float64Array
    reduced_distance: Float64Array
    candidate_slots: Int32Array
    node_stack: Int32Array
    members: MemberBuffer
    pair_stack: TraversalStack


def build_centroid_tree(forest: MergeForest, space: MetricSpace, volumes: BoundingVolumes) -> CentroidTree:
    clusters = list_roots(forest)
    count = len(clusters)
    kdtree = build_kdtree(volumes.norm, np.arange(count, dtype=np.int32), get_centroids(volumes, clusters), count)
    leaves = list_leaves(kdtree)
    leaf_indices, lanes = np.nonzero(np.arange(BUCKET_CAPACITY) < kdtree.size[leaves, None])
    buckets = ~kdtree.first_child[leaves[leaf_indices]]
    queue = create_candidate_queue(clusters[kdtree.bucket_items[buckets, lanes]])
    kdtree.bucket_items[buckets, lanes] = np.arange(count)
    tree = CentroidTree(
        forest,
        space,
        volumes,
        queue,
        kdtree,
        centroid=np.full((len(kdtree.bucket_items), volumes.embedded_point.shape[1], BUCKET_CAPACITY), np.inf),
        leaf_and_lane=np.column_stack([leaves[leaf_indices], lanes]).astype(np.int32),
        min_weight=np.full(len(kdtree.size), np.inf),
        max_dispersion=np.zeros(len(kdtree.size)),
    )
    _store_all_centroids(tree)
    return tree


def create_search_buffers(tree: CentroidTree) -> SearchBuffers:
    return SearchBuffers(
        query_centroid=np.empty(tree.centroid.shape[1]),
        reduced_distance=np.empty(BUCKET_CAPACITY),
        candidate_slots=create_int32_array(BUCKET_CAPACITY),
        node_stack=create_int32_array(_MAX_DEPTH),
        members=create_member_buffer(tree.forest),
        pair_stack=create_traversal_stack(len(tree.forest.site)),
    )


@kernel
def _store_all_centroids(tree: CentroidTree) -> None:
    for slot in range(len(tree.leaf_and_lane)):
        store_centroid(tree, slot)


@kernel
def remove_centroid(tree: CentroidTree, slot: int) -> None:
    tree.centroid[~tree.kdtree.first_child[tree.leaf_and_lane[slot, 0]], 0, tree.leaf_and_lane[slot, 1]] = math.inf


@kernel
def store_centroid(tree: CentroidTree, slot: int) -> None:
    """Store the centroid of the cluster in `slot`, and expand the bounds of its leaf and that leaf's ancestors."""
    kdtree, forest, cluster = tree.kdtree, tree.forest, tree.queue.cluster[slot]
    leaf, lane = tree.leaf_and_lane[slot, 0], tree.leaf_and_lane[slot, 1]
    for axis in range(kdtree.low.shape[1]):
        node, coordinate = leaf, get_centroid_coordinate(tree.volumes, cluster, axis)
        tree.centroid[~kdtree.first_child[leaf], axis, lane] = coordinate
        while node != NONE and not kdtree.low[node, axis] <= coordinate <= kdtree.high[node, axis]:
            kdtree.low[node, axis] = min(kdtree.low[node, axis], coordinate)
            kdtree.high[node, axis] = max(kdtree.high[node, axis], coordinate)
            node = kdtree.parent[node]
    node, weight, dispersion = leaf, forest.weight[cluster], forest.dispersion[cluster]
    while node != NONE and (weight < tree.min_weight[node] or dispersion > tree.max_dispersion[node]):
        tree.min_weight[node] = min(tree.min_weight[node], weight)
        tree.max_dispersion[node] = max(tree.max_dispersion[node], dispersion)
        node = kdtree.parent[node]


@kernel(inline=False)
def find_nearest_cluster(tree: CentroidTree, slot: int, buffers: SearchBuffers) -> int:
    """Set the merge candidate of `slot` to its nearest other cluster, and return the work done."""
    kdtree, queue, query, rounding_error = tree.kdtree, tree.queue, buffers.query_centroid, 0.0
    for axis in range(len(query)):
        query[axis] = get_centroid_coordinate(tree.volumes, queue.cluster[slot], axis)
        rounding_error += 1e-15 * abs(query[axis])
    set_candidate(queue, slot, slot, math.inf, NO_PAIR)
    buffers.node_stack[0], stack_size, work = ROOT, 1, 0
    radius, cached_inputs = math.inf, (math.inf, 0.0, 0.0)
    while stack_size:
        stack_size -= 1
        node = buffers.node_stack[stack_size]
        if queue.neighbor_slot[slot] != slot:
            work += 1
            radius_inputs = queue.cost[slot], tree.min_weight[node], tree.max_dispersion[node]
            if radius_inputs != cached_inputs:  # The radius is expensive to compute.
                cached_inputs = radius_inputs
                radius = _compute_search_radius(tree, slot, radius_inputs[1], radius_inputs[2], rounding_error)
            if compute_reduced_box_distance(kdtree.norm, kdtree.low[node], kdtree.high[node], query, query) > radius:
                continue
        if is_leaf(kdtree, node):
            work += _LEAF_WORK + _scan_leaf(tree, slot, node, radius, rounding_error, buffers)
        else:
            is_above_split = query[kdtree.split_axis[node]] > kdtree.split_value[node]
            buffers.node_stack[stack_size] = kdtree.first_child[node] + (not is_above_split)
            buffers.node_stack[stack_size + 1] = kdtree.first_child[node] + is_above_split
            stack_size += 2
    return work


@kernel
def _compute_search_radius(
    tree: CentroidTree, slot: int, weight: float, dispersion: float, rounding_error: float
) -> float:
    """Return the maximum reduced centroid distance at which a cluster could tie with the candidate of `slot`.

    `weight` and `dispersion` describe that cluster. In complete linkage, `dispersion` is the variance of its
    embedded points, and can only reduce the radius.
    """
    forest, cluster = tree.forest, tree.queue.cluster[slot]
    distance = tree.queue.cost[slot] / compute_size_factor(forest.method_code, forest.weight[cluster], weight)
    if forest.method_code in (WARD, CENTROID, MEDIAN):
        distance = math.sqrt(distance)
    elif forest.method_code == WARD_D:
        distance += forest.dispersion[cluster] + dispersion
    elif forest.method_code == COMPLETE:
        # The maximum reduced distance is at least the mean, which is that of the centroids plus both variances.
        variance = float(tree.volumes.variance[cluster])
        return _bound_reduced_distance(tree, distance, rounding_error) - variance - dispersion
    return _bound_reduced_distance(tree, distance, rounding_error)


@kernel
def _bound_reduced_distance(tree: CentroidTree, mean_distance: float, rounding_error: float) -> float:
    """Return an upper bound on the reduced distance between the centroids of two clusters at `mean_distance`."""
    if tree.space.kind == COSINE:
        radius = math.sqrt(2 * mean_distance)
    elif tree.space.kind == HAVERSINE:
        radius = mean_distance / EARTH_RADIUS_KM
    else:
        radius = mean_distance
    volumes = tree.volumes
    return to_reduced_distance(volumes.norm, radius * (1 + DISTANCE_RTOL) + rounding_error + volumes.absolute_error)


@kernel
def _scan_leaf(
    tree: CentroidTree, slot: int, leaf: int, radius: float, rounding_error: float, buffers: SearchBuffers
) -> int:
    """Evaluate the clusters of `leaf` in order of centroid distance, and return the work done."""
    kdtree, forest, distances, candidates = tree.kdtree, tree.forest, buffers.reduced_distance, buffers.candidate_slots
    bucket, work = ~kdtree.first_child[leaf], 0
    _compute_reduced_distances(kdtree.norm, buffers.query_centroid, tree.centroid[bucket], distances)
    if leaf == tree.leaf_and_lane[slot, 0]:
        distances[tree.leaf_and_lane[slot, 1]] = math.inf
    count = _filter_within_radius(distances[: kdtree.size[leaf]], kdtree.bucket_items[bucket], radius, candidates)
    while count:
        nearest = _find_min_index(distances, count)
        other_slot, distance, distances[nearest] = candidates[nearest], distances[nearest], math.inf
        cluster = tree.queue.cluster[other_slot]
        work += 2
        dispersion = tree.volumes.variance[cluster] if forest.method_code == COMPLETE else forest.dispersion[cluster]
        if distance <= _compute_search_radius(tree, slot, forest.weight[cluster], dispersion, rounding_error):
            work += _evaluate_candidate(tree, slot, other_slot, buffers)
            min_weight, max_dispersion = tree.min_weight[leaf], tree.max_dispersion[leaf]
            radius = _compute_search_radius(tree, slot, min_weight, max_dispersion, rounding_error)
        count = _filter_within_radius(distances[:count], candidates, radius, candidates)
    return work


@kernel
def _compute_reduced_distances(
    norm: int, query: Float64Array, centroids_by_axis: Float64Array2D, distances: Float64Array
) -> None:
    for lane in range(len(distances)):
        distances[lane] = 0.0
    for axis in range(len(query)):
        coordinates, query_coordinate = centroids_by_axis[axis], query[axis]
        for lane in range(len(distances)):
            distances[lane] = accumulate_axis(norm, distances[lane], coordinates[lane] - query_coordinate)


@kernel
def _filter_within_radius(distances: Float64Array, slots: Int32Array, radius: float, kept_slots: Int32Array) -> int:
    """Compact the finite `distances` within `radius` in place, write their slots to `kept_slots`, and count them."""
    count, radius = 0, min(radius, _MAX_FLOAT)
    for index in range(len(distances)):
        distance = distances[index]
        distances[np.uint64(count)], kept_slots[np.uint64(count)] = distance, slots[index]
        count += distance <= radius
    return count


@kernel
def _find_min_index(values: Float64Array, count: int) -> int:
    min_index, min_value = 0, math.inf
    for index in range(count):
        min_index, min_value = index if values[index] < min_value else min_index, min(values[index], min_value)
    return min_index


@kernel
def _evaluate_candidate(tree: CentroidTree, slot: int, other_slot: int, buffers: SearchBuffers) -> int:
    """Make `other_slot` the candidate of `slot` if it precedes the current one, and return the work done."""
    forest, queue, pair = tree.forest, tree.queue, 0
    query, target = queue.cluster[slot], queue.cluster[other_slot]
    if forest.method_code == COMPLETE:
        farthest = find_farthest_pair(tree.volumes, tree.space, query, target, queue.cost[slot], buffers.pair_stack)
        cost, pair = farthest.distance, pack_pair(farthest.first_leaf, farthest.second_leaf)
        work = 2 * farthest.visit_count
    elif forest.method_code in (WARD, CENTROID, MEDIAN):
        factor = compute_size_factor(forest.method_code, forest.weight[query], forest.weight[target])
        cost, work = factor * compute_reduced_centroid_distance(tree.volumes, query, target), 1
    else:
        cost = compute_cost_from_members(forest, tree.space, query, target, buffers.members)
        work = (int(forest.site_count[query]) + 2) * (int(forest.site_count[target]) + 2)
    if is_pair_before(cost, pair, queue.cost[slot], queue.tie_break_pair[slot]):
        set_candidate(queue, slot, other_slot, cost, pair)
    return work
