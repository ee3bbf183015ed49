"""The arrays of the radius tree, and the vectorized passes over one node."""

from typing import NamedTuple

import numpy as np

from incluster.metrics import norms
from incluster.metrics.embedding import DistanceBounds
from incluster.runtime.arrays import (
    NONE,
    Float64Array,
    Float64Array2D,
    Float64Array3D,
    Int32Array,
    Int32Array2D,
    Int64Ref,
)
from incluster.runtime.float_ops import bits_to_float, fast_max, fast_min, float_to_bits
from incluster.runtime.jit import kernel
from incluster.spatial.lane_masks import find_first_lane

LANES = 32
"""A *slot* is a node and one of its lanes, encoded as `node * LANES + lane`."""
FUSED_AXES = 3
"""A pass handles this many trailing axes at once. Points of lower dimension are padded with zeros."""
ROOT = 0
ABSENT_RADIUS = -np.inf
"""The radius of a site that is not in the index."""


class RadiusTree(NamedTuple):
    """The inner nodes come first, and only they have a `high` corner. In a leaf, `low` is the embedded point."""

    bounds: DistanceBounds
    # Per node, axis and lane.
    low: Float64Array3D
    high: Float64Array3D
    # Per node and lane.
    max_radius: Float64Array2D  # A site's radius, or the largest in a box; `ABSENT_RADIUS` in an empty lane.
    item: Int32Array2D  # A site, a node, or `NONE`.
    parent_slot: Int32Array  # Per node, its slot in its parent; `NONE` for the root.
    site_slot: Int32Array  # Per site.
    next_inner: Int64Ref
    next_leaf: Int64Ref
    # Buffers for one query.
    query_point: Float64Array
    partial_distance: Float64Array
    node_queue: Int32Array  # FIFO, so that the next node rarely depends on the result of the previous pass.


class Point3D(NamedTuple):
    x: float
    y: float
    z: float


@kernel
def is_leaf(tree: RadiusTree, node: int) -> bool:
    return node >= len(tree.high)


@kernel
def split_slot(slot: int) -> tuple[int, int]:
    return slot >> 5, slot & (LANES - 1)


@kernel
def enqueue_children(tree: RadiusTree, node: int, mask: int, queue_size: int) -> int:
    """Append the children in `mask` to `tree.node_queue`, and return its new size."""
    while mask:
        tree.node_queue[queue_size] = tree.item[node, find_first_lane(mask)]
        queue_size, mask = queue_size + 1, mask & (mask - 1)
    return queue_size


@kernel
def set_query_site(tree: RadiusTree, site: int) -> None:
    """Copy the embedded point of `site` to `tree.query_point`. The site is in the tree, or was just removed."""
    leaf, lane = split_slot(tree.site_slot[site])
    for axis in range(len(tree.query_point)):
        tree.query_point[axis] = tree.low[leaf, axis, lane]


@kernel(hot=True)
def accumulate_leading_axes(tree: RadiusTree, node: int, is_box: bool) -> None:
    """Write each lane's reduced distance over all axes but the fused ones to `tree.partial_distance`."""
    for axis in range(len(tree.query_point) - FUSED_AXES):
        norm, coordinate = tree.bounds.norm, tree.query_point[axis]
        for lane in range(len(tree.partial_distance)):
            total = tree.partial_distance[lane] if axis else 0.0
            tree.partial_distance[lane] = _accumulate_axis(tree, norm, total, node, is_box, axis, lane, coordinate)


@kernel
def get_fused_axes(tree: RadiusTree) -> Point3D:
    return Point3D(tree.query_point[-3], tree.query_point[-2], tree.query_point[-1])


@kernel(hot=True)
def compute_reduced_distance(tree: RadiusTree, node: int, is_box: bool, lane: int, fused_axes: Point3D) -> float:
    """Return the reduced distance from the query point to a lane, after `accumulate_leading_axes`.

    A constant `is_box` lets the compiler vectorize a loop over the lanes.
    """
    return accumulate_fused_axes(tree, tree.bounds.norm, node, is_box, lane, fused_axes)


@kernel
def accumulate_fused_axes(
    tree: RadiusTree, norm: int, node: int, is_box: bool, lane: int, fused_axes: Point3D
) -> float:
    """Implement `compute_reduced_distance`. A constant `norm` removes its tests from a loop over the lanes."""
    axis = len(tree.query_point) - FUSED_AXES
    total = _accumulate_axis(tree, norm, tree.partial_distance[lane], node, is_box, axis, lane, fused_axes.x)
    total = _accumulate_axis(tree, norm, total, node, is_box, axis + 1, lane, fused_axes.y)
    return _accumulate_axis(tree, norm, total, node, is_box, axis + 2, lane, fused_axes.z)


@kernel
def _accumulate_axis(
    tree: RadiusTree, norm: int, total: float, node: int, is_box: bool, axis: int, lane: int, coordinate: float
) -> float:
    difference = tree.low[node, axis, lane] - coordinate
    if is_box:
        difference = fast_max(fast_max(difference, coordinate - tree.high[node, axis, lane]), 0.0)
    return norms.accumulate_axis(norm, total, difference)


@kernel(hot=True)
def compute_max_radius(tree: RadiusTree, node: int) -> float:
    bits = float_to_bits(ABSENT_RADIUS)
    for lane in range(len(tree.partial_distance)):
        bits = max(bits, float_to_bits(tree.max_radius[node, lane]))
    return bits_to_float(bits)


@kernel
def set_slot_radius(tree: RadiusTree, slot: int, radius: float) -> None:
    """Set the radius in `slot`, and update the maxima of its ancestors."""
    while slot != NONE:
        node, lane = split_slot(slot)
        if tree.max_radius[node, lane] == radius:
            break
        tree.max_radius[node, lane] = radius
        slot, radius = tree.parent_slot[node], compute_max_radius(tree, node)


@kernel
def store_site(tree: RadiusTree, slot: int, site: int, point: Float64Array, radius: float) -> None:
    """Store `site` in a slot of a leaf, without updating the leaf's box."""
    leaf, lane = split_slot(slot)
    tree.item[leaf, lane], tree.max_radius[leaf, lane], tree.site_slot[site] = site, radius, slot
    for axis in range(len(point)):
        tree.low[leaf, axis, lane] = point[axis]


@kernel(inline=False)
def attach_child(tree: RadiusTree, slot: int, node: int) -> None:
    """Store `node`, with its minimal bounding box, in a slot of an inner node."""
    parent, parent_lane = split_slot(slot)
    tree.item[parent, parent_lane], tree.parent_slot[node] = node, slot
    tree.max_radius[parent, parent_lane] = compute_max_radius(tree, node)
    upper_corner = tree.low if is_leaf(tree, node) else tree.high
    for axis in range(len(tree.query_point)):
        low, high = np.inf, -np.inf
        for lane in range(LANES):
            is_occupied = tree.item[node, lane] != NONE
            low = fast_min(tree.low[node, axis, lane] if is_occupied else np.inf, low)
            high = fast_max(upper_corner[node, axis, lane] if is_occupied else -np.inf, high)
        tree.low[parent, axis, parent_lane], tree.high[parent, axis, parent_lane] = low, high
