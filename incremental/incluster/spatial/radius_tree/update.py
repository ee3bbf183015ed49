"""Insertion and removal. Nodes are never freed: the caller rebuilds the tree when its capacity is exhausted."""

import numpy as np

from incluster.runtime.arrays import NONE
from incluster.runtime.jit import kernel
from incluster.spatial.radius_tree import nodes
from incluster.spatial.radius_tree.nodes import ABSENT_RADIUS, LANES, ROOT, RadiusTree, is_leaf, split_slot

_MAX_DEPTH = 24
"""A packed tree is never this deep, but repeated insertions in one region would deepen it without bound."""


@kernel
def insert_site(tree: RadiusTree, site: int) -> bool:
    """Insert `site` at `tree.query_point`, with radius 0. Return False if the tree must be rebuilt first."""
    node, depth = ROOT, 0
    while True:
        while not is_leaf(tree, node):
            node, depth = _choose_subtree(tree, node), depth + 1
        slot = _find_free_slot(tree, node)
        if slot != NONE:
            break
        if depth >= _MAX_DEPTH or tree.next_leaf[0] == len(tree.item) or tree.next_inner[0] == len(tree.high):
            return False
        node = _split_leaf(tree, node)
    nodes.store_site(tree, slot, site, tree.query_point, ABSENT_RADIUS)
    nodes.set_slot_radius(tree, slot, 0.0)
    return True


@kernel
def remove_site(tree: RadiusTree, site: int) -> None:
    """Clear the slot of `site`. Bounding boxes do not shrink."""
    leaf, lane = split_slot(tree.site_slot[site])
    tree.item[leaf, lane] = NONE
    nodes.set_slot_radius(tree, tree.site_slot[site], ABSENT_RADIUS)


@kernel
def _choose_subtree(tree: RadiusTree, node: int) -> int:
    """Extend the nearest box of `node` to contain the query point, and return its child."""
    nodes.accumulate_leading_axes(tree, node, True)
    fused_axes, nearest_lane, min_distance = nodes.get_fused_axes(tree), 0, np.inf
    for lane in range(LANES):
        distance = nodes.compute_reduced_distance(tree, node, True, lane, fused_axes)
        if distance < min_distance and tree.item[node, lane] != NONE:
            nearest_lane, min_distance = lane, distance
    for axis in range(len(tree.query_point)):
        tree.low[node, axis, nearest_lane] = min(tree.low[node, axis, nearest_lane], tree.query_point[axis])
        tree.high[node, axis, nearest_lane] = max(tree.high[node, axis, nearest_lane], tree.query_point[axis])
    return int(tree.item[node, nearest_lane])


@kernel
def _find_free_slot(tree: RadiusTree, node: int) -> int:
    for lane in range(LANES):
        if tree.item[node, lane] == NONE:
            return node * LANES + lane
    return NONE


@kernel
def _split_leaf(tree: RadiusTree, leaf: int) -> int:
    """Split a full leaf, and return the parent of both halves, which is a new node if the old parent is full."""
    new_leaf, slot = tree.next_leaf[0], tree.parent_slot[leaf]
    tree.next_leaf[0] += 1
    parent, parent_lane = split_slot(slot)
    _move_lower_half(tree, leaf, new_leaf, _find_widest_axis(tree, parent, parent_lane))
    if _find_free_slot(tree, parent) == NONE:
        new_parent = tree.item[parent, parent_lane] = tree.next_inner[0]
        tree.next_inner[0] += 1
        tree.parent_slot[new_parent], parent, slot = slot, new_parent, new_parent * LANES
    nodes.attach_child(tree, slot, leaf)
    nodes.attach_child(tree, _find_free_slot(tree, parent), new_leaf)
    return parent


@kernel
def _find_widest_axis(tree: RadiusTree, node: int, lane: int) -> int:
    widest_axis, max_extent = 0, 0.0
    for axis in range(len(tree.query_point)):
        if tree.high[node, axis, lane] - tree.low[node, axis, lane] > max_extent:
            widest_axis, max_extent = axis, tree.high[node, axis, lane] - tree.low[node, axis, lane]
    return widest_axis


@kernel
def _move_lower_half(tree: RadiusTree, leaf: int, new_leaf: int, axis: int) -> None:
    coordinates = tree.low[leaf, axis]
    for lane in range(LANES):
        sorted_index = 0
        for other_lane in range(LANES):
            precedes_in_tie = (coordinates[other_lane] == coordinates[lane]) & (other_lane < lane)
            sorted_index += (coordinates[other_lane] < coordinates[lane]) | precedes_in_tie
        if sorted_index < LANES // 2:
            site = tree.item[new_leaf, lane] = tree.item[leaf, lane]
            tree.max_radius[new_leaf, lane] = tree.max_radius[leaf, lane]
            tree.site_slot[site] = new_leaf * LANES + lane
            tree.item[leaf, lane], tree.max_radius[leaf, lane] = NONE, ABSENT_RADIUS
            for copied_axis in range(len(tree.query_point)):
                tree.low[new_leaf, copied_axis, lane] = tree.low[leaf, copied_axis, lane]
