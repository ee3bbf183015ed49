"""Traversal of the leaves that are near a query box. All distances and bounds here are reduced distances.

A search with a fixed bound visits them in preorder, which needs no stack. A branch-and-bound search, whose bound
shrinks, uses a `BoxTraversal`: it visits the nearer child first, and can start at any node and ascend to the root.
"""

from typing import NamedTuple

import numpy as np

from incluster.metrics.norms import compute_reduced_box_distance, estimate_reduced_box_distance
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, Int64Ref, create_int32_array, create_ref
from incluster.runtime.jit import kernel
from incluster.spatial.kdtree.nodes import ROOT, KDTree, get_sibling, is_leaf, skip_subtree

_MAX_DEPTH = 256
"""Subtree sizes shrink by a constant factor per level of a balanced tree, except for a few levels near the leaves."""


class BoxTraversal(NamedTuple):
    """The query box, and a stack of the unvisited nodes with their estimated distances to it."""

    low: Float64Array
    high: Float64Array
    subtree_root: Int64Ref  # No node outside its subtree has been pushed yet.
    min_pruned_distance: Float64Array  # One element: the minimum distance of anything pruned by the bound.
    stack_size: Int64Ref
    node: Int32Array
    reduced_distance: Float64Array


@kernel
def find_next_preorder_leaf(tree: KDTree, node: int, low: Float64Array, high: Float64Array, bound: float) -> int:
    """Return the first leaf from `node` on, in preorder, that is within `bound` of the box, or `NONE`."""
    while node != NONE:
        if compute_reduced_box_distance(tree.norm, tree.low[node], tree.high[node], low, high) > bound:
            node = skip_subtree(tree, node, ROOT)
        elif is_leaf(tree, node):
            break
        else:
            node = tree.first_child[node]
    return node


def create_traversal(dimension: int) -> BoxTraversal:
    return BoxTraversal(
        low=np.zeros(dimension),
        high=np.zeros(dimension),
        subtree_root=create_ref(),
        min_pruned_distance=np.zeros(1),
        stack_size=create_ref(),
        node=create_int32_array(_MAX_DEPTH),
        reduced_distance=np.zeros(_MAX_DEPTH),
    )


@kernel
def start_traversal(traversal: BoxTraversal, node: int) -> None:
    """Start at `node`, with an empty query box."""
    traversal.subtree_root[0], traversal.min_pruned_distance[0] = node, np.inf
    traversal.stack_size[0], traversal.node[0], traversal.reduced_distance[0] = 1, node, 0.0
    for axis in range(len(traversal.low)):
        traversal.low[axis], traversal.high[axis] = np.inf, -np.inf


@kernel
def extend_query_box(traversal: BoxTraversal, point: Float64Array) -> None:
    low, high = traversal.low, traversal.high
    for axis in range(len(point)):
        low[axis], high[axis] = min(low[axis], point[axis]), max(high[axis], point[axis])


@kernel
def pop_node(traversal: BoxTraversal, bound: float) -> int:
    """Pop and return the next node within `bound`, or `NONE`."""
    while traversal.stack_size[0]:
        traversal.stack_size[0] -= 1
        if not _prune_by_distance(traversal, get_popped_distance(traversal), bound):
            return int(traversal.node[traversal.stack_size[0]])
    return NONE


@kernel
def get_popped_distance(traversal: BoxTraversal) -> float:
    """Return the distance of the node that was just popped."""
    return float(traversal.reduced_distance[traversal.stack_size[0]])


@kernel
def push_children(traversal: BoxTraversal, tree: KDTree, node: int) -> None:
    """Push both children, so that the nearer one is popped first."""
    child, size = tree.first_child[node], traversal.stack_size[0]
    first = _estimate_node_distance(traversal, tree, child)
    second = _estimate_node_distance(traversal, tree, child + 1)
    traversal.node[size], traversal.reduced_distance[size] = child + (first <= second), max(first, second)
    traversal.node[size + 1], traversal.reduced_distance[size + 1] = child + (first > second), min(first, second)
    traversal.stack_size[0] = size + 2


@kernel(inline=False)
def find_next_leaf(
    traversal: BoxTraversal, tree: KDTree, subtree_label: Int32Array, skipped_label: int, bound: float
) -> int:
    """Return the next leaf within `bound`, or `NONE`. Subtrees that have `skipped_label` are not entered."""
    while True:
        node = pop_node(traversal, bound)
        if node == NONE:
            node = _find_next_sibling(traversal, tree, subtree_label, skipped_label, bound)
        if node == NONE:
            return NONE
        if subtree_label[node] != skipped_label:
            if is_leaf(tree, node):
                return node
            push_children(traversal, tree, node)


@kernel
def _find_next_sibling(
    traversal: BoxTraversal, tree: KDTree, subtree_label: Int32Array, skipped_label: int, bound: float
) -> int:
    """Ascend toward the root, and return the first sibling within `bound` that is not skipped, or `NONE`."""
    while traversal.subtree_root[0] != ROOT:
        node = traversal.subtree_root[0]
        sibling, traversal.subtree_root[0] = get_sibling(node), tree.parent[node]
        if subtree_label[sibling] == skipped_label:
            continue
        if not _prune_by_distance(traversal, _estimate_node_distance(traversal, tree, sibling), bound):
            return int(sibling)
    return NONE


@kernel
def _estimate_node_distance(traversal: BoxTraversal, tree: KDTree, node: int) -> float:
    low, high = tree.low[np.uint32(node)], tree.high[np.uint32(node)]
    return estimate_reduced_box_distance(tree.norm, low, high, traversal.low, traversal.high)


@kernel
def _prune_by_distance(traversal: BoxTraversal, reduced_distance: float, bound: float) -> bool:
    """Return whether `reduced_distance` exceeds `bound`, and if so record it in `min_pruned_distance`."""
    if reduced_distance > bound:
        traversal.min_pruned_distance[0] = min(traversal.min_pruned_distance[0], reduced_distance)
    return reduced_distance > bound
