"""The nearest candidates of all sites of a k-d tree. The sites of one leaf share a traversal, with a SIMD lane each.

Keys are held as the floats with the same bits. Their order is the same, and the minimum of floats is much faster.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.knn_graph.neighbor_lists import LIST_BLOCK_SIZE
from incluster.algorithms.knn_graph.packed_keys import SENTINEL_DISTANCE, pack_key, unpack_reduced_distance
from incluster.metrics.norms import L2, accumulate_axis, estimate_reduced_box_distance
from incluster.runtime.arrays import (
    NONE,
    Float64Array,
    Float64Array2D,
    Int32Array,
    Int64Array2D,
    create_aligned_array,
    create_int32_array,
)
from incluster.runtime.float_ops import bits_to_float, fast_max, fast_min, float_to_bits
from incluster.runtime.jit import kernel
from incluster.runtime.workers import Workers
from incluster.spatial.kdtree.nodes import BUCKET_CAPACITY, KDTree, list_leaves
from incluster.spatial.kdtree.traversal import (
    BoxTraversal,
    create_traversal,
    extend_query_box,
    find_next_leaf,
    start_traversal,
)

_KEYS_PER_TASK = 1 << 16
_VECTOR_WIDTH = 4
"""The lane count is rounded up to a multiple of this."""


class _QueryGroup(NamedTuple):
    traversal: BoxTraversal
    subtree_label: Int32Array  # Zeros, so that the traversal skips no subtree.
    slots: Int32Array  # The slots of the visited leaf that are candidates.
    buffer: Float64Array  # Rows of lanes. See `_get_flat_index`.


def collect_candidates(tree: KDTree, keys: Int64Array2D, workers: Workers) -> None:
    """Write the lowest keys of each item of `tree` to its row of `keys`. A short row is padded with its own item."""
    leaves, dimension, list_capacity = list_leaves(tree), tree.low.shape[1], keys.shape[1]
    subtree_label = create_int32_array(len(tree.first_child))

    def collect_range(start: int, stop: int) -> None:
        buffer = create_aligned_array(BUCKET_CAPACITY * (dimension + 2 * list_capacity))
        group = _QueryGroup(create_traversal(dimension), subtree_label, create_int32_array(BUCKET_CAPACITY), buffer)
        _collect_leaves(tree, group, leaves[start:stop], keys)

    task_size = _KEYS_PER_TASK >> min(dimension // 2, 4)  # Signal handlers run only between tasks.
    workers.map_ranges(collect_range, len(leaves), task_size // (BUCKET_CAPACITY * list_capacity) + 1)


@kernel(nogil=True)
def _collect_leaves(tree: KDTree, group: _QueryGroup, leaves: Int32Array, keys: Int64Array2D) -> None:
    dimension, list_capacity = len(group.traversal.low), keys.shape[1]
    for leaf in leaves:
        _load_queries(tree, group, leaf, list_capacity)
        _search_from_leaf(tree, group, leaf, list_capacity)
        for lane, site in enumerate(tree.bucket_items[~tree.first_child[leaf], : tree.size[leaf]]):
            for list_index in range(list_capacity):
                keys[site, list_index] = float_to_bits(group.buffer[_get_key_index(dimension, list_index, lane)])


@kernel
def _get_flat_index(row: int, lane: int) -> np.uint64:
    """The rows are the axes, and then for each block of keys an input row and its keys.

    A loop reads one buffer at constant offsets, so the compiler can prove that the rows do not alias. The index is
    unsigned, because Numba's test for negative indices would prevent vectorization.
    """
    return np.uint64(row * BUCKET_CAPACITY + lane)


@kernel
def _get_key_index(dimension: int, list_index: int, lane: int) -> np.uint64:
    return _get_flat_index(dimension + 1 + list_index + list_index // LIST_BLOCK_SIZE, lane)


@kernel
def _load_queries(tree: KDTree, group: _QueryGroup, leaf: int, list_capacity: int) -> None:
    bucket, dimension = ~tree.first_child[leaf], len(group.traversal.low)
    start_traversal(group.traversal, leaf)
    for lane in range(tree.size[leaf]):
        extend_query_box(group.traversal, tree.bucket_points[bucket, lane])
        for axis in range(dimension):
            group.buffer[_get_flat_index(axis, lane)] = tree.bucket_points[bucket, lane, axis]
        padding = bits_to_float(pack_key(SENTINEL_DISTANCE, tree.bucket_items[bucket, lane]))
        for list_index in range(list_capacity):
            group.buffer[_get_key_index(dimension, list_index, lane)] = padding


@kernel
def _search_from_leaf(tree: KDTree, group: _QueryGroup, query_leaf: int, list_capacity: int) -> None:
    traversal, query_count, dimension, radius = group.traversal, tree.size[query_leaf], tree.low.shape[1], np.inf
    lane_count = (query_count + _VECTOR_WIDTH - 1) // _VECTOR_WIDTH * _VECTOR_WIDTH
    blocks = group.buffer[dimension * BUCKET_CAPACITY :]
    while True:
        leaf = find_next_leaf(traversal, tree, group.subtree_label, NONE, radius)
        if leaf == NONE:
            return
        last_keys = group.buffer[_get_key_index(dimension, list_capacity - 1, 0) :]
        if not _is_box_in_range(tree, leaf, group.buffer, blocks, last_keys, query_count):
            continue
        points, sites = tree.bucket_points[~tree.first_child[leaf]], tree.bucket_items[~tree.first_child[leaf]]
        for slot in group.slots[: _filter_slots(group, tree.norm, points[: tree.size[leaf]], radius)]:
            # Constant arguments let the compiler vectorize each call separately.
            if tree.norm == L2 and dimension == 2:
                _compute_planar_keys(group.buffer, lane_count, points[slot], sites[slot])
            else:
                _compute_keys(group.buffer, lane_count, tree.norm, points[slot], sites[slot])
            if leaf == query_leaf:
                blocks[slot] = np.inf
            for block in range(list_capacity // LIST_BLOCK_SIZE):
                _insert_keys(blocks[block * (1 + LIST_BLOCK_SIZE) * BUCKET_CAPACITY :], lane_count)
        max_key = 0
        for lane in range(query_count):
            max_key = max(max_key, float_to_bits(group.buffer[_get_key_index(dimension, list_capacity - 1, lane)]))
        radius = unpack_reduced_distance(max_key)


@kernel(hot=True)
def _is_box_in_range(
    tree: KDTree, node: int, axis_rows: Float64Array, totals: Float64Array, last_keys: Float64Array, lane_count: int
) -> bool:
    """Return whether the box of `node` is within the last key of any lane. `totals` is a row of scratch space."""
    norm, is_in_range = tree.norm, False
    for lane in range(lane_count):
        totals[lane] = 0.0
    for axis in range(tree.low.shape[1]):
        low, high, coordinates = tree.low[node, axis], tree.high[node, axis], axis_rows[axis * BUCKET_CAPACITY :]
        for lane in range(lane_count):
            separation = fast_max(fast_max(low - coordinates[lane], coordinates[lane] - high), 0.0)
            totals[lane] = accumulate_axis(norm, totals[lane], separation)
    for lane in range(lane_count):
        is_in_range |= totals[lane] <= last_keys[lane]
    return is_in_range


@kernel(hot=True)
def _filter_slots(group: _QueryGroup, norm: int, points: Float64Array2D, radius: float) -> int:
    """List and count the `points` that are within `radius` of the query box."""
    low, high, count = group.traversal.low, group.traversal.high, 0
    for slot in range(len(points)):
        group.slots[count] = slot
        count += estimate_reduced_box_distance(norm, low, high, points[slot], points[slot]) <= radius
    return count


@kernel
def _compute_planar_keys(buffer: Float64Array, lane_count: int, point: Float64Array, site: int) -> None:
    x, y = point[0], point[1]
    for lane in range(lane_count):
        total = (buffer[_get_flat_index(0, lane)] - x) ** 2 + (buffer[_get_flat_index(1, lane)] - y) ** 2
        buffer[_get_flat_index(2, lane)] = bits_to_float(pack_key(total, site))


@kernel(hot=True)
def _compute_keys(buffer: Float64Array, lane_count: int, norm: int, point: Float64Array, site: int) -> None:
    """Write the key of `site` for each lane to the first input row."""
    totals = buffer[len(point) * BUCKET_CAPACITY :]
    for lane in range(lane_count):
        totals[lane] = 0.0
    for axis in range(len(point)):
        coordinates, coordinate = buffer[axis * BUCKET_CAPACITY :], point[axis]
        for lane in range(lane_count):
            totals[lane] = accumulate_axis(norm, totals[lane], coordinates[lane] - coordinate)
    for lane in range(lane_count):
        totals[lane] = bits_to_float(pack_key(totals[lane], site))


@kernel
def _insert_keys(block: Float64Array, lane_count: int) -> None:
    """Insert a block's input row into its sorted keys, and write the keys that drop out to the next input row."""
    for lane in range(lane_count):
        key, previous_key = block[_get_flat_index(0, lane)], 0.0
        for row in range(1, 1 + LIST_BLOCK_SIZE):
            stored_key = block[_get_flat_index(row, lane)]
            block[_get_flat_index(row, lane)], previous_key = (
                fast_max(fast_min(key, stored_key), previous_key),
                stored_key,
            )
        block[_get_flat_index(1 + LIST_BLOCK_SIZE, lane)] = fast_max(key, previous_key)
