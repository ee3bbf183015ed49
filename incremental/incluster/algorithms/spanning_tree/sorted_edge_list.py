"""Edge indices from lightest to heaviest, stored as a list of short sorted blocks.

An edge is addressed by the `position` of its block in that list and its `offset` within the block.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.spanning_tree.edges import Edge, create_edge, get_edge, is_lighter
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import NONE, Int32Array, Int32Array2D, Int64Ref, create_int32_array, create_ref
from incluster.runtime.jit import kernel

ASCENDING, DESCENDING = 1, -1

_HALF_BLOCK_SIZE = 64
"""A block splits when it holds twice this many edges."""


class SortedEdgeList(NamedTuple):
    """Two adjacent blocks together hold more than `_HALF_BLOCK_SIZE` edges. Only a sole block can be empty."""

    block_count: Int64Ref
    block_order: Int32Array  # Per position: the `block_count` used blocks, lightest first, and then the free blocks.
    block_size: Int32Array  # Per block.
    edge: Int32Array2D  # Per block and offset.


def build_sorted_edge_list(order: Int32Array, capacity: int) -> SortedEdgeList:
    """Build a list of the sorted edge indices in `order`, which can grow to `capacity` edges."""
    block_capacity = 2 * capacity // _HALF_BLOCK_SIZE + 3
    block_size, edge = create_int32_array(block_capacity), np.zeros((block_capacity, 2 * _HALF_BLOCK_SIZE), np.int32)
    filled_count, remainder = divmod(len(order), _HALF_BLOCK_SIZE)
    block_size[:filled_count], block_size[filled_count] = _HALF_BLOCK_SIZE, remainder
    edge[:filled_count, :_HALF_BLOCK_SIZE] = order[: len(order) - remainder].reshape(filled_count, _HALF_BLOCK_SIZE)
    edge[filled_count, :remainder] = order[len(order) - remainder :]
    block_count = max(filled_count + (remainder > 0), 1)
    return SortedEdgeList(create_ref(block_count), np.arange(block_capacity, dtype=np.int32), block_size, edge)


@kernel(inline=False)
def _find_insertion_point(edge_list: SortedEdgeList, edges: Merges, space: MetricSpace, edge: Edge) -> tuple[int, int]:
    """Return the position and offset just after the last edge that is lighter than `edge`."""
    position, stop = 0, edge_list.block_count[0]
    while stop - position > 1:
        middle = (position + stop) // 2
        if is_lighter(space, get_edge(edges, edge_list.edge[edge_list.block_order[middle], 0]), edge):
            position = middle
        else:
            stop = middle
    block = edge_list.block_order[position]
    offset, stop = 0, edge_list.block_size[block]
    while offset < stop:
        middle = (offset + stop) // 2
        if is_lighter(space, get_edge(edges, edge_list.edge[block, middle]), edge):
            offset = middle + 1
        else:
            stop = middle
    return position, offset


@kernel
def insert_edge(edge_list: SortedEdgeList, edges: Merges, space: MetricSpace, edge: int) -> None:
    position, offset = _find_insertion_point(edge_list, edges, space, get_edge(edges, edge))
    block = edge_list.block_order[position]
    edge_list.edge[block, edge_list.block_size[block]] = edge
    _move_item(edge_list.edge[block], edge_list.block_size[block], offset)
    edge_list.block_size[block] += 1
    if edge_list.block_size[block] == 2 * _HALF_BLOCK_SIZE:
        _move_item(edge_list.block_order, edge_list.block_count[0], position + 1)
        edge_list.block_count[0] += 1
        _transfer_edges(edge_list, block, _HALF_BLOCK_SIZE, edge_list.block_order[position + 1])


@kernel
def remove_edge(edge_list: SortedEdgeList, edges: Merges, space: MetricSpace, edge: int) -> None:
    position, offset = _find_insertion_point(edge_list, edges, space, get_edge(edges, edge))
    if offset == edge_list.block_size[edge_list.block_order[position]]:
        position, offset = position + 1, 0
    block = edge_list.block_order[position]
    edge_list.block_size[block] -= 1
    _move_item(edge_list.edge[block], offset, edge_list.block_size[block])
    for right_position in range(min(position + 1, edge_list.block_count[0] - 1), max(position - 1, 0), -1):
        left_block, right_block = edge_list.block_order[right_position - 1], edge_list.block_order[right_position]
        left_size, right_size = edge_list.block_size[left_block], edge_list.block_size[right_block]
        if left_size + right_size <= max(_HALF_BLOCK_SIZE, left_size, right_size):
            _transfer_edges(edge_list, right_block, 0, left_block)
            edge_list.block_count[0] -= 1
            _move_item(edge_list.block_order, right_position, edge_list.block_count[0])


@kernel(inline=False)
def _move_item(items: Int32Array, source: int, target: int) -> None:
    """Move the item at index `source` to index `target`, and shift the items in between."""
    item = items[source]
    for index in range(source, target):
        items[index] = items[index + 1]
    for index in range(source, target, -1):
        items[index] = items[index - 1]
    items[target] = item


@kernel
def _transfer_edges(edge_list: SortedEdgeList, source_block: int, start_offset: int, target_block: int) -> None:
    """Move the edges of `source_block`, from `start_offset` on, to the end of `target_block`."""
    for offset in range(start_offset, edge_list.block_size[source_block]):
        edge_list.edge[target_block, edge_list.block_size[target_block]] = edge_list.edge[source_block, offset]
        edge_list.block_size[target_block] += 1
    edge_list.block_size[source_block] = start_offset


@kernel
def get_heaviest_edge(edge_list: SortedEdgeList) -> int:
    """Return the heaviest edge, or `NONE` if the list is empty."""
    block = edge_list.block_order[edge_list.block_count[0] - 1]
    return int(edge_list.edge[block, edge_list.block_size[block] - 1]) if edge_list.block_size[block] else NONE


@kernel
def list_heaviest_edges(edge_list: SortedEdgeList, out: Int32Array) -> int:
    """Fill `out` with the heaviest edges, heaviest first. Return the number written."""
    return list_edge_range(edge_list, DESCENDING, 0, len(out), out)


@kernel(inline=False)
def list_edge_range(edge_list: SortedEdgeList, direction: int, start: int, stop: int, out: Int32Array) -> int:
    """Write the edges from index `start` to `stop` in `direction`, clipped to the list. Return the number written."""
    position, offset = 0 if direction == ASCENDING else edge_list.block_count[0] - 1, max(start, 0)
    out, size = out[: stop - offset], edge_list.block_size[edge_list.block_order[position]]
    while offset >= size and 0 <= position + direction < edge_list.block_count[0]:
        position, offset = position + direction, offset - size
        size = edge_list.block_size[edge_list.block_order[position]]
    return _copy_edges(edge_list, position, offset if direction == ASCENDING else size - 1 - offset, direction, out)


@kernel
def list_edges_from_height(
    edge_list: SortedEdgeList, edges: Merges, space: MetricSpace, height: float, out: Int32Array
) -> int:
    """Fill `out` with the edges of length at least `height`, lightest first. Return the number written."""
    threshold = create_edge(NONE, NONE, np.nextafter(height, -np.inf))
    position, offset = _find_insertion_point(edge_list, edges, space, threshold)
    return _copy_edges(edge_list, position, offset, ASCENDING, out)


@kernel
def _copy_edges(edge_list: SortedEdgeList, position: int, offset: int, direction: int, out: Int32Array) -> int:
    copied_count = 0
    while copied_count < len(out):
        if 0 <= offset < edge_list.block_size[edge_list.block_order[position]]:
            out[copied_count] = edge_list.edge[edge_list.block_order[position], offset]
            copied_count, offset = copied_count + 1, offset + direction
        elif 0 <= position + direction < edge_list.block_count[0]:
            position += direction
            offset = 0 if direction > 0 else edge_list.block_size[edge_list.block_order[position]] - 1
        else:
            break
    return copied_count
