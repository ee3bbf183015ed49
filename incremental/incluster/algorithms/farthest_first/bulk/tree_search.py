"""Gonzalez's algorithm in a radius tree. Until a site is a head, its radius is its distance to the nearest head.

`farthest_slot[node]` is the slot of the farthest site in the subtree of `node`.
"""

from incluster.algorithms.farthest_first.heads import Heads, create_heads
from incluster.metrics.embedding import bound_reduced_distance, to_distance
from incluster.metrics.metric_space import MetricSpace, compute_compiled_distance, site_precedes
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, create_int32_array
from incluster.runtime.float_ops import fast_min
from incluster.runtime.jit import kernel
from incluster.spatial.lane_masks import find_first_lane
from incluster.spatial.radius_tree import nodes
from incluster.spatial.radius_tree.nodes import (
    ABSENT_RADIUS,
    LANES,
    ROOT,
    RadiusTree,
    is_leaf,
    split_slot,
)

_HEADS_PER_CALL = 1024


def select_heads(tree: RadiusTree, space: MetricSpace, start_sites: Int32Array, count: int) -> tuple[Heads, int]:
    """Return the heads and the number of nodes visited. The radii in `tree` must be inf, and are overwritten."""
    heads, farthest_slot, visit_count = create_heads(start_sites, count), create_int32_array(len(tree.item)), 0
    if count:
        _apply_first_head(tree, space, farthest_slot, start_sites.item(0))
    batch = slice(0, 1)
    while (start := batch.stop) < count:
        batch = slice(start, start + min(7 * start, _HEADS_PER_CALL))  # The first heads visit most of the tree.
        visit_count += _select_head_batch(tree, space, farthest_slot, heads.site[batch], heads.radius[batch])
    return heads, visit_count


@kernel
def _apply_first_head(tree: RadiusTree, space: MetricSpace, farthest_slot: Int32Array, head: int) -> None:
    """Initialize all distances and `farthest_slot` from the first head."""
    tree.max_radius[split_slot(tree.site_slot[head])] = ABSENT_RADIUS
    nodes.set_query_site(tree, head)
    for node in range(tree.next_leaf[0] - 1, -1, -1):
        if is_leaf(tree, node):
            _relax_leaf(tree, space, head, node, nodes.get_fused_axes(tree))
        _recompute_farthest(tree, space, node, farthest_slot)


@kernel
def _select_head_batch(
    tree: RadiusTree, space: MetricSpace, farthest_slot: Int32Array, heads: Int32Array, radii: Float64Array
) -> int:
    """Select the `heads` that are `NONE`, and apply all of them. Return the number of nodes visited."""
    visit_count = 0
    for index in range(len(heads)):
        leaf, lane = split_slot(farthest_slot[ROOT] if heads[index] == NONE else tree.site_slot[heads[index]])
        if heads[index] == NONE:
            heads[index], radii[index] = tree.item[leaf, lane], tree.max_radius[leaf, lane]
        tree.max_radius[leaf, lane] = ABSENT_RADIUS
        visit_count += _relax_distances(tree, space, heads[index], farthest_slot)
    return visit_count


@kernel
def _relax_distances(tree: RadiusTree, space: MetricSpace, head: int, farthest_slot: Int32Array) -> int:
    """Lower the distances that `head` improves. Its leaf is visited, as its ancestors still hold its old radius."""
    nodes.set_query_site(tree, head)
    queue, fused_axes = tree.node_queue, nodes.get_fused_axes(tree)
    queue[0], queue_size, visit_count = ROOT, 1, 0
    while visit_count < queue_size:
        node, visit_count = queue[visit_count], visit_count + 1
        if is_leaf(tree, node):
            _relax_leaf(tree, space, head, node, fused_axes)
            _propagate_farthest(tree, space, node, farthest_slot)
        else:
            mask = _compute_lane_mask(tree, node, True, fused_axes)
            queue_size = nodes.enqueue_children(tree, node, mask, queue_size)
    return visit_count


@kernel(hot=True)
def _compute_lane_mask(tree: RadiusTree, node: int, is_box: bool, fused_axes: nodes.Point3D) -> int:
    """Return a bit mask of the lanes that may be nearer to the query point than their radius."""
    nodes.accumulate_leading_axes(tree, node, is_box)
    mask = 0
    for lane in range(len(tree.partial_distance)):
        reduced_distance = nodes.compute_reduced_distance(tree, node, is_box, lane, fused_axes)
        mask |= int(reduced_distance <= bound_reduced_distance(tree.bounds, tree.max_radius[node, lane])) << lane
    return mask


@kernel(hot=True)
def _relax_leaf(tree: RadiusTree, space: MetricSpace, head: int, leaf: int, fused_axes: nodes.Point3D) -> None:
    radii = tree.max_radius[leaf]
    if tree.bounds.is_exact:
        nodes.accumulate_leading_axes(tree, leaf, False)
        for lane in range(len(radii)):
            reduced_distance = nodes.compute_reduced_distance(tree, leaf, False, lane, fused_axes)
            radii[lane] = fast_min(to_distance(tree.bounds, reduced_distance), radii[lane])
        return
    mask = _compute_lane_mask(tree, leaf, False, fused_axes)
    while mask:
        lane, mask = find_first_lane(mask), mask & (mask - 1)
        radii[lane] = min(radii[lane], compute_compiled_distance(space, head, tree.item[leaf, lane]))


@kernel
def _propagate_farthest(tree: RadiusTree, space: MetricSpace, node: int, farthest_slot: Int32Array) -> None:
    """If the distance of a leaf's farthest site has decreased, recompute each node whose farthest site it was."""
    previous_farthest = farthest_slot[node]
    parent, parent_lane = split_slot(tree.parent_slot[node])
    if tree.max_radius[node, previous_farthest & (LANES - 1)] < tree.max_radius[parent, parent_lane]:
        while node != NONE and farthest_slot[node] == previous_farthest:
            _recompute_farthest(tree, space, node, farthest_slot)
            node = split_slot(tree.parent_slot[node])[0]


@kernel(hot=True)
def _recompute_farthest(tree: RadiusTree, space: MetricSpace, node: int, farthest_slot: Int32Array) -> None:
    max_radius, mask, best_slot = nodes.compute_max_radius(tree, node), 0, node * LANES
    for lane in range(len(tree.partial_distance)):
        mask |= int(tree.max_radius[node, lane] == max_radius) << lane
    is_first = True
    while mask and max_radius != ABSENT_RADIUS:
        lane, mask = find_first_lane(mask), mask & (mask - 1)
        slot = node * LANES + lane if is_leaf(tree, node) else farthest_slot[tree.item[node, lane]]
        if is_first or site_precedes(space, tree.item[split_slot(slot)], tree.item[split_slot(best_slot)]):
            best_slot, is_first = slot, False
    farthest_slot[node] = best_slot
    if tree.parent_slot[node] != NONE:
        tree.max_radius[split_slot(tree.parent_slot[node])] = max_radius
