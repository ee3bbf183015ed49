"""The arrays of the k-d tree, and navigation between its nodes."""

from typing import NamedTuple

import numpy as np

from incluster.data_structures import free_list
from incluster.data_structures.free_list import FreeList
from incluster.data_structures.growth import grow_fields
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
from incluster.runtime.native_types import cache_unboxing

ROOT = 0
BUCKET_CAPACITY = 32
"""A leaf splits as soon as its bucket is full."""
TARGET_BUCKET_SIZE = 22
"""The mean number of items per bucket after a rebuild."""


@cache_unboxing
class KDTree(NamedTuple):
    """Siblings are adjacent, the first at an odd index. A node's box contains all the points of its subtree."""

    norm: int
    # Per node.
    first_child: Int32Array  # For a leaf, `~bucket`.
    parent: Int32Array
    size: Int32Array
    split_axis: Int32Array
    split_value: Float64Array
    low: Float64Array2D
    high: Float64Array2D
    # Per bucket and slot.
    bucket_items: Int32Array2D
    bucket_points: Float64Array3D
    # Per item.
    item_leaf: Int32Array
    sibling_free_list: FreeList
    bucket_free_list: FreeList


def create_kdtree(norm: int, dimension: int, item_capacity: int = 0, leaf_capacity: int = 1) -> KDTree:
    node_capacity = _count_nodes(leaf_capacity)
    tree = KDTree(
        norm,
        first_child=create_int32_array(node_capacity),
        parent=create_int32_array(node_capacity),
        size=create_int32_array(node_capacity),
        split_axis=create_int32_array(node_capacity),
        split_value=np.zeros(node_capacity),
        low=np.zeros((node_capacity, dimension)),
        high=np.zeros((node_capacity, dimension)),
        bucket_items=np.zeros((leaf_capacity, BUCKET_CAPACITY), np.int32),
        bucket_points=np.zeros((leaf_capacity, BUCKET_CAPACITY, dimension)),
        item_leaf=create_int32_array(item_capacity),
        sibling_free_list=free_list.grow_free_list(free_list.create_free_list(), leaf_capacity),
        bucket_free_list=free_list.grow_free_list(free_list.create_free_list(), leaf_capacity),
    )
    tree.parent[ROOT] = NONE
    tree.first_child[ROOT] = ~free_list.allocate_slot(tree.bucket_free_list)
    tree.low[ROOT], tree.high[ROOT] = np.inf, -np.inf
    return tree


def grow_kdtree(tree: KDTree, item_capacity: int, leaf_capacity: int) -> KDTree:
    """Return a copy that can hold item indices below `item_capacity`, and `leaf_capacity` leaves."""
    node_capacity = _count_nodes(leaf_capacity)
    tree = grow_fields(tree, node_capacity, "first_child", "parent", "size", "split_axis", "split_value", "low", "high")
    tree = grow_fields(tree, leaf_capacity, "bucket_items", "bucket_points", "sibling_free_list", "bucket_free_list")
    return grow_fields(tree, item_capacity, "item_leaf")


def _count_nodes(leaf_capacity: int) -> int:
    return 2 * leaf_capacity + 1


@kernel
def is_leaf(tree: KDTree, node: int) -> bool:
    return bool(tree.first_child[node] < 0)


@kernel
def get_sibling(node: int) -> int:
    return node + 2 * (node % 2) - 1


@kernel
def skip_subtree(tree: KDTree, node: int, traversal_root: int) -> int:
    """Return the first node after the subtree of `node`, in preorder under `traversal_root`, or `NONE`."""
    while node != traversal_root and node % 2 == 0:
        node = tree.parent[node]
    return NONE if node == traversal_root else node + 1


@kernel
def get_preorder_successor(tree: KDTree, node: int, traversal_root: int) -> int:
    """Return the node after `node`, in preorder under `traversal_root`, or `NONE`."""
    return skip_subtree(tree, node, traversal_root) if is_leaf(tree, node) else int(tree.first_child[node])


@kernel
def find_bucket_and_slot(tree: KDTree, item: int) -> tuple[int, int]:
    bucket, slot = ~tree.first_child[tree.item_leaf[item]], 0
    while tree.bucket_items[bucket, slot] != item:
        slot += 1
    return bucket, slot


@kernel
def expand_box(tree: KDTree, node: int, point: Float64Array) -> None:
    """Expand the bounding box of `node` to contain `point`."""
    for axis in range(len(point)):
        tree.low[node, axis] = min(tree.low[node, axis], point[axis])
        tree.high[node, axis] = max(tree.high[node, axis], point[axis])


@kernel
def append_to_leaf(tree: KDTree, leaf: int, item: int, point: Float64Array) -> None:
    bucket, slot = ~tree.first_child[leaf], tree.size[leaf]
    tree.bucket_items[bucket, slot] = item
    for axis in range(len(point)):
        tree.bucket_points[bucket, slot, axis] = point[axis]
    tree.item_leaf[item] = leaf
    tree.size[leaf] += 1
    expand_box(tree, leaf, point)


@kernel
def _collect_leaves(tree: KDTree, subtree_root: int, leaves: Int32Array) -> int:
    node, leaf_count = subtree_root, 0
    while node != NONE:
        if is_leaf(tree, node):
            leaves[leaf_count] = node
            leaf_count += 1
        node = get_preorder_successor(tree, node, subtree_root)
    return leaf_count


def list_leaves(tree: KDTree, subtree_root: int = ROOT) -> Int32Array:
    """Return the leaves of a subtree in preorder."""
    leaves = np.empty(tree.size[subtree_root] + 1, np.int32)
    return leaves[: _collect_leaves(tree, subtree_root, leaves)]


def list_items(tree: KDTree, subtree_root: int = ROOT) -> Int32Array:
    """Return the items of a subtree leaf by leaf, which keeps nearby items together."""
    leaves = list_leaves(tree, subtree_root)
    return tree.bucket_items[~tree.first_child[leaves]][np.arange(BUCKET_CAPACITY) < tree.size[leaves, None]]
