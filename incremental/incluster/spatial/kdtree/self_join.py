"""The fixed-radius self-join. One leaf is transposed, so that a point is compared with all its slots in one pass."""

from typing import NamedTuple

import numpy as np

from incluster.metrics.norms import L2, accumulate_axis, compute_reduced_box_distance
from incluster.runtime.arrays import (
    NONE,
    Float64Array,
    Float64Array2D,
    Int32Array,
    Int32Array2D,
    create_aligned_array,
    create_int32_array,
)
from incluster.runtime.jit import kernel
from incluster.spatial.kdtree.nodes import BUCKET_CAPACITY, ROOT, KDTree, skip_subtree
from incluster.spatial.kdtree.traversal import find_next_preorder_leaf
from incluster.spatial.lane_masks import find_first_lane


class JoinBuffers(NamedTuple):
    lanes: Float64Array2D  # The points of the query leaf, per axis and slot.
    near_slots: Int32Array  # The slots of the other leaf that are near the box of the query leaf.


def create_join_buffers(dimension: int) -> JoinBuffers:
    return JoinBuffers(create_aligned_array(dimension, BUCKET_CAPACITY), create_int32_array(BUCKET_CAPACITY))


@kernel
def query_leaf_pairs(tree: KDTree, buffers: JoinBuffers, leaf: int, reduced_radius: float, pairs: Int32Array2D) -> int:
    """Write each pair within `reduced_radius` that has one item in `leaf` and the other there or in a later leaf.

    Return the number of pairs, or `NONE` if `pairs` may be too small.
    """
    dimension, pair_count, other_leaf = len(buffers.lanes), 0, leaf
    for slot in range(tree.size[leaf]):
        for axis in range(dimension):
            buffers.lanes[axis, slot] = tree.bucket_points[~tree.first_child[leaf], slot, axis]
    while other_leaf != NONE:
        if pair_count + BUCKET_CAPACITY * BUCKET_CAPACITY > len(pairs):
            return NONE
        # A constant norm and dimension let the compiler vectorize over the lanes.
        if tree.norm == L2 and dimension == 2:
            pair_count += _join_leaves(L2, 2, tree, buffers, leaf, other_leaf, reduced_radius, pairs[pair_count:])
        elif tree.norm == L2 and dimension == 3:
            pair_count += _join_leaves(L2, 3, tree, buffers, leaf, other_leaf, reduced_radius, pairs[pair_count:])
        else:
            pair_count += _join_leaves(
                tree.norm, dimension, tree, buffers, leaf, other_leaf, reduced_radius, pairs[pair_count:]
            )
        next_node = skip_subtree(tree, other_leaf, ROOT)
        other_leaf = find_next_preorder_leaf(tree, next_node, tree.low[leaf], tree.high[leaf], reduced_radius)
    return pair_count


@kernel
def _join_leaves(
    norm: int,
    dimension: int,
    tree: KDTree,
    buffers: JoinBuffers,
    leaf: int,
    other_leaf: int,
    reduced_radius: float,
    pairs: Int32Array2D,
) -> int:
    items, other_items = tree.bucket_items[~tree.first_child[leaf]], tree.bucket_items[~tree.first_child[other_leaf]]
    points, near_count, pair_count = tree.bucket_points[~tree.first_child[other_leaf]], 0, 0
    low, high = tree.low[leaf, :dimension], tree.high[leaf, :dimension]
    for slot in range(tree.size[other_leaf]):
        buffers.near_slots[np.uint32(near_count)] = slot
        near_count += compute_reduced_box_distance(norm, low, high, points[slot], points[slot]) <= reduced_radius
    for slot in buffers.near_slots[:near_count]:
        lane_count = slot if other_leaf == leaf else tree.size[leaf]
        mask = _compute_lane_mask(norm, dimension, buffers.lanes, points[slot], reduced_radius)
        mask &= (1 << int(lane_count)) - 1
        while mask:
            pair = pairs[np.uint32(pair_count)]
            pair[0], pair[1] = other_items[slot], items[np.uint32(find_first_lane(mask))]
            pair_count, mask = pair_count + 1, mask & (mask - 1)
    return pair_count


@kernel
def _compute_lane_mask(norm: int, dimension: int, lanes: Float64Array2D, point: Float64Array, radius: float) -> int:
    """Return a bit mask of the lanes within the reduced `radius` of `point`."""
    mask = 0
    for lane in range(lanes.shape[1]):
        reduced_distance = 0.0
        for axis in range(dimension):
            reduced_distance = accumulate_axis(norm, reduced_distance, lanes[axis, lane] - point[axis])
        mask |= int(reduced_distance <= radius) << lane
    return mask
