"""Insertion and removal, with scapegoat rebalancing. The caller must check `has_capacity` first."""

from incluster.data_structures import free_list
from incluster.runtime.arrays import NONE, Float64Array
from incluster.runtime.jit import kernel
from incluster.spatial.kdtree import nodes
from incluster.spatial.kdtree.build import rebuild_subtree
from incluster.spatial.kdtree.nodes import BUCKET_CAPACITY, ROOT, KDTree, is_leaf

MAX_EAGER_REBUILD_SIZE = 1 << 16
"""Rebuilding a larger subtree is a noticeable pause, so it waits until a leaf is deeper than `MAX_LAZY_DEPTH`.

In a drifting window that is seldom: old subtrees empty and are removed as fast as new ones form.
"""
MAX_LAZY_DEPTH = 96


@kernel
def has_capacity(tree: KDTree) -> bool:
    """Return whether a bucket is free, which suffices for one update and the rebuild that it may cause."""
    return bool(tree.bucket_free_list.allocated_count[0] < len(tree.bucket_free_list.slots))


@kernel
def insert_item(tree: KDTree, item: int, point: Float64Array) -> None:
    node = ROOT
    while not is_leaf(tree, node):
        nodes.expand_box(tree, node, point)
        child, coordinate = tree.first_child[node], point[tree.split_axis[node]]
        if coordinate == tree.split_value[node]:
            node = child + (tree.size[child + 1] < tree.size[child])
        else:
            node = child + (coordinate > tree.split_value[node])
    nodes.append_to_leaf(tree, node, item, point)
    _rebalance_ancestors(tree, node, 1)


@kernel
def remove_item(tree: KDTree, item: int) -> None:
    """Remove `item`. Bounding boxes do not shrink until their subtree is rebuilt."""
    leaf = tree.item_leaf[item]
    bucket, slot = nodes.find_bucket_and_slot(tree, item)
    last_slot = tree.size[leaf] - 1
    tree.bucket_items[bucket, slot] = tree.bucket_items[bucket, last_slot]
    for axis in range(tree.bucket_points.shape[2]):
        tree.bucket_points[bucket, slot, axis] = tree.bucket_points[bucket, last_slot, axis]
    tree.size[leaf] = last_slot
    _rebalance_ancestors(tree, leaf, -1)


@kernel
def _rebalance_ancestors(tree: KDTree, leaf: int, size_change: int) -> None:
    """Add `size_change` to the ancestors of `leaf`, and rebuild the highest node that is unbalanced or full."""
    scapegoat = leaf if tree.size[leaf] == BUCKET_CAPACITY else NONE
    node, large_scapegoat, depth = tree.parent[leaf], NONE, 0
    while node != NONE:
        tree.size[node] += size_change
        if _is_unbalanced(tree, node):
            if tree.size[node] > MAX_EAGER_REBUILD_SIZE:
                large_scapegoat = node
            else:
                scapegoat = node
        node, depth = tree.parent[node], depth + 1
    if large_scapegoat != NONE and depth > MAX_LAZY_DEPTH:
        scapegoat = large_scapegoat
    if scapegoat != NONE:
        rebuild_subtree(tree, scapegoat)
    elif large_scapegoat != NONE and tree.size[leaf] == 0:
        _remove_empty_leaf(tree, leaf)


@kernel(inline=False)
def _remove_empty_leaf(tree: KDTree, leaf: int) -> None:
    """Replace the parent of `leaf` with its other child, which must not be a leaf."""
    parent, sibling = tree.parent[leaf], nodes.get_sibling(leaf)
    free_list.release_slot(tree.bucket_free_list, ~tree.first_child[leaf])
    free_list.release_slot(tree.sibling_free_list, tree.first_child[parent] // 2)
    child = tree.first_child[parent] = tree.first_child[sibling]
    tree.parent[child] = tree.parent[child + 1] = parent
    tree.split_axis[parent], tree.split_value[parent] = tree.split_axis[sibling], tree.split_value[sibling]
    for axis in range(tree.low.shape[1]):
        tree.low[parent, axis], tree.high[parent, axis] = tree.low[sibling, axis], tree.high[sibling, axis]


@kernel
def _is_unbalanced(tree: KDTree, node: int) -> bool:
    size, child = tree.size[node], tree.first_child[node]
    min_child_size = min(tree.size[child], tree.size[child + 1])
    return bool(min_child_size == 0 or size <= BUCKET_CAPACITY // 2 or 4 * (min_child_size + BUCKET_CAPACITY) < size)
