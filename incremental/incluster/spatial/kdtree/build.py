"""Construction of a balanced k-d tree, or of one subtree, by approximate median splits along the widest axis."""

from typing import NamedTuple

import numpy as np

from incluster.data_structures import free_list
from incluster.runtime.arrays import (
    NONE,
    Float64Array,
    Float64Array2D,
    Int32Array,
    Int32Array2D,
    compute_grown_capacity,
    create_int32_array,
)
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import pass_by_value
from incluster.runtime.polling import poll_interrupts
from incluster.spatial.kdtree import nodes
from incluster.spatial.kdtree.nodes import (
    BUCKET_CAPACITY,
    ROOT,
    TARGET_BUCKET_SIZE,
    KDTree,
    get_preorder_successor,
    is_leaf,
)

_AXIS_SAMPLE_SIZE = 16
_MIN_BUCKET_SIZE, _MAX_BUCKET_SIZE = BUCKET_CAPACITY // 4, BUCKET_CAPACITY - 2


@pass_by_value
class _BuildBuffers(NamedTuple):
    """The items to insert with their points, and scratch space for partitioning them."""

    items: Int32Array
    points: Float64Array2D
    order: Int32Array
    sort_key: Float64Array
    node_queue: Int32Array2D  # One row per node, parents first: the node, its range in `order`, and its leaf count.


def build_kdtree(norm: int, items: Int32Array, points: Float64Array2D, capacity: int) -> KDTree:
    """Build a tree of `items` in O(n log n). It can hold item indices below `capacity`."""
    item_count, leaf_count = len(items), len(items) // TARGET_BUCKET_SIZE + 1
    tree = nodes.create_kdtree(norm, points.shape[1], capacity, compute_grown_capacity(leaf_count))
    free_list.release_slot(tree.bucket_free_list, ~tree.first_child[ROOT])
    node_queue = np.empty((2 * leaf_count, 4), np.int32)
    buffers = _BuildBuffers(items, points, create_int32_array(item_count), np.empty(item_count), node_queue)
    _build_subtree(tree, ROOT, buffers, leaf_count, True)
    return tree


@kernel(allocates=True)
def rebuild_subtree(tree: KDTree, subtree_root: int) -> None:
    """Balance a subtree. It uses at most one more bucket than before."""
    item_count = tree.size[subtree_root]
    leaf_count = item_count // TARGET_BUCKET_SIZE + 1
    buffers = _BuildBuffers(
        np.empty(item_count, np.int32),
        np.empty((item_count, tree.low.shape[1])),
        np.empty(item_count, np.int32),
        np.empty(item_count),
        np.empty((2 * leaf_count, 4), np.int32),
    )
    released_count = _extract_subtree_items(tree, subtree_root, buffers)
    _build_subtree(tree, subtree_root, buffers, min(leaf_count, released_count + 1), False)


@kernel(inline=False)
def _extract_subtree_items(tree: KDTree, subtree_root: int, buffers: _BuildBuffers) -> int:
    """Move a subtree's items to `buffers`, and release its nodes and buckets. Return the number of buckets."""
    node, item_count, released_count = subtree_root, 0, 0
    while node != NONE:
        if is_leaf(tree, node):
            bucket = ~tree.first_child[node]
            for slot in range(tree.size[node]):
                buffers.items[item_count] = tree.bucket_items[bucket, slot]
                for axis in range(buffers.points.shape[1]):
                    buffers.points[item_count, axis] = tree.bucket_points[bucket, slot, axis]
                item_count += 1
            free_list.release_slot(tree.bucket_free_list, bucket)
            released_count += 1
        else:
            free_list.release_slot(tree.sibling_free_list, tree.first_child[node] // 2)
        node = get_preorder_successor(tree, node, subtree_root)
    return released_count


@kernel(inline=False)
def _build_subtree(
    tree: KDTree, subtree_root: int, buffers: _BuildBuffers, total_leaf_count: int, is_interruptible: bool
) -> None:
    """Distribute the items of `buffers` over exactly `total_leaf_count` leaves under `subtree_root`."""
    queue = buffers.node_queue
    for row in range(len(buffers.order)):
        buffers.order[row] = row
    _enqueue_node(queue, 0, subtree_root, 0, len(buffers.order), total_leaf_count)
    queue_size = 1
    for index in range(2 * total_leaf_count - 1):
        if is_interruptible:  # The first nodes are the largest.
            poll_interrupts(index, 16 if index < 1024 else 1024)
        node, start, stop, leaf_count = queue[index, 0], queue[index, 1], queue[index, 2], queue[index, 3]
        for axis in range(buffers.points.shape[1]):
            tree.low[node, axis], tree.high[node, axis] = np.inf, -np.inf
        if leaf_count == 1:
            tree.first_child[node], tree.size[node] = ~free_list.allocate_slot(tree.bucket_free_list), 0
            for row in buffers.order[start:stop]:
                nodes.append_to_leaf(tree, node, buffers.items[row], buffers.points[row])
            continue
        middle = _split_node(tree, node, buffers, start, stop, leaf_count)
        child = 2 * free_list.allocate_slot(tree.sibling_free_list) + 1
        tree.first_child[node], tree.size[node] = child, stop - start
        tree.parent[child] = tree.parent[child + 1] = node
        _enqueue_node(queue, queue_size, child, start, middle, leaf_count // 2)
        _enqueue_node(queue, queue_size + 1, child + 1, middle, stop, leaf_count - leaf_count // 2)
        queue_size += 2
    for index in range(queue_size - 1, 0, -1):
        node = queue[index, 0]
        nodes.expand_box(tree, tree.parent[node], tree.low[node])
        nodes.expand_box(tree, tree.parent[node], tree.high[node])


@kernel
def _enqueue_node(queue: Int32Array2D, index: int, node: int, start: int, stop: int, leaf_count: int) -> None:
    queue[index, 0], queue[index, 1], queue[index, 2], queue[index, 3] = node, start, stop, leaf_count


@kernel
def _split_node(tree: KDTree, node: int, buffers: _BuildBuffers, start: int, stop: int, leaf_count: int) -> int:
    """Partition `order[start:stop]` along its widest axis, in proportion to the leaves. Return the split index."""
    axis, extent = _find_widest_axis(buffers.points, buffers.order[start:stop])
    key_sum = 0.0
    for index in range(start, stop):
        buffers.sort_key[index] = buffers.points[buffers.order[index], axis]
        key_sum += buffers.sort_key[index]
    count, left_leaves = stop - start, leaf_count // 2
    right_leaves, target_size = leaf_count - left_leaves, count * left_leaves // leaf_count
    # An approximate median saves passes, provided that no bucket becomes full or nearly empty.
    min_size = max(target_size - count // 16, left_leaves * _MIN_BUCKET_SIZE, count - right_leaves * _MAX_BUCKET_SIZE)
    max_size = min(target_size + count // 16, left_leaves * _MAX_BUCKET_SIZE, count - right_leaves * _MIN_BUCKET_SIZE)
    min_size, max_size = min(min_size, target_size), max(max_size, target_size)
    pivot = key_sum / count + extent * (target_size / count - 0.5)  # For uniform points, one pass suffices.
    keys, rows = buffers.sort_key[start:stop], buffers.order[start:stop]
    left_size, split_value = _quickselect_keys(keys, rows, min_size, max_size, pivot)
    tree.split_axis[node], tree.split_value[node] = axis, split_value
    return start + left_size


@kernel(inline=False)
def _find_widest_axis(points: Float64Array2D, rows: Int32Array) -> tuple[int, float]:
    """Return the axis along which a sample of `rows` has the largest extent, and that extent."""
    widest_axis, max_extent = 0, -1.0
    for axis in range(points.shape[1]):
        low, high = np.inf, -np.inf
        for index in range(0, len(rows), len(rows) // _AXIS_SAMPLE_SIZE + 1):
            low, high = min(low, points[rows[index], axis]), max(high, points[rows[index], axis])
        if high - low > max_extent:
            widest_axis, max_extent = axis, high - low
    return widest_axis, max_extent


@kernel(inline=False)
def _quickselect_keys(
    keys: Float64Array, rows: Int32Array, min_count: int, max_count: int, pivot: float
) -> tuple[int, float]:
    """Move `min_count` to `max_count` of the smallest keys to the front. Return their number and the last pivot."""
    start, stop, random_state = 0, len(keys), len(keys)
    while True:
        boundary = start + _partition_keys(keys[start:stop], rows[start:stop], pivot)
        if boundary == start:  # No key is smaller, so include the keys that equal the pivot.
            boundary += _partition_keys(keys[start:stop], rows[start:stop], np.nextafter(pivot, np.inf))
            if boundary >= min_count:
                return min(boundary, max_count), pivot
        if boundary < min_count:
            start = boundary
        elif boundary > max_count:
            stop = boundary
        else:
            return boundary, pivot
        random_state = (random_state * 48271 + 11) % 2147483647
        sampled, middle, last = keys[start + random_state % (stop - start)], keys[(start + stop) // 2], keys[stop - 1]
        pivot = max(min(sampled, middle), min(max(sampled, middle), last))  # The median of three.


@kernel
def _partition_keys(keys: Float64Array, rows: Int32Array, pivot: float) -> int:
    """Move the keys below `pivot` to the front and return their number, by a branchless Lomuto partition."""
    boundary = 0
    for index in range(len(keys)):
        key, row = keys[index], rows[index]
        keys[index], rows[index] = keys[boundary], rows[boundary]
        keys[boundary], rows[boundary] = key, row
        boundary += key < pivot
    return boundary
