"""Sorting of points along the Z-order (Morton) curve, and splitting of the curve into spatially compact runs.

The curve bisects a cube recursively, one axis at a time. The *split level* between two consecutive points is the
scaled XOR of their Morton codes: the earlier the bisection that separates them, the higher the level.
"""

from functools import cache

import numpy as np

from incluster.runtime.arrays import Float64Array, Float64Array2D, Int32Array, Int64Array
from incluster.runtime.jit import kernel

_TABLE_BITS = 11
_MIN_CELL_SIDE = 1e-300


def sort_by_z_order(points: Float64Array2D, max_cell_size: int, rows: Int32Array) -> tuple[Int32Array, Float64Array]:
    """Return `rows` in curve order, and the split level before each.

    A cell that holds more than `max_cell_size` rows is subdivided, unless their points are all equal.
    """
    order, split_levels = rows.copy(), np.full(len(rows), np.inf)
    row_bits = len(points).bit_length()
    pending_cells = [(0, len(order), 1.0)] if len(order) else []
    while pending_cells:
        start, stop, level_scale = pending_cells.pop()
        cell_rows = order[start:stop]
        keys, cube_side = _compute_sorted_keys(points, cell_rows, row_bits)
        largest_size = _decode_morton_keys(keys, row_bits, level_scale, cell_rows, split_levels[start:stop])
        if largest_size > max_cell_size and cube_side > _MIN_CELL_SIDE:
            boundaries = start + np.flatnonzero(np.diff(keys >> row_bits, prepend=-1, append=-1))
            oversized = np.flatnonzero(np.diff(boundaries) > max_cell_size)
            pending_cells += [(boundaries[cell], boundaries[cell + 1], level_scale * 2.0**-64) for cell in oversized]
    return order, split_levels


def split_into_runs(split_levels: Float64Array, min_length: int, max_length: int) -> Int32Array:
    """Return the boundaries of runs of `min_length` to `max_length` rows, chosen at the highest split levels.

    The first boundary is 0 and the last is the row count. The last run may be shorter than `min_length`.
    """
    boundaries = np.zeros(len(split_levels) // min_length + 2, np.int32)
    return boundaries[: _find_run_boundaries(split_levels, min_length, max_length, boundaries) + 1]


def _compute_sorted_keys(points: Float64Array2D, rows: Int32Array, row_bits: int) -> tuple[Int64Array, float]:
    """Return the sorted Morton keys of `rows` within their bounding cube, and the side length of that cube."""
    low, high = points[rows[0]].copy(), points[rows[0]].copy()
    _expand_bounding_box(points, rows, low, high)
    cube_side, axis_bits = float((high - low).max()), min((63 - row_bits) // len(low), 2 * _TABLE_BITS)
    table, keys = _build_interleave_table(len(low), min(axis_bits, _TABLE_BITS)), np.empty(len(rows), np.int64)
    _encode_morton_keys(points, rows, low, max(cube_side, _MIN_CELL_SIDE), table, axis_bits, row_bits, keys)
    keys.sort()
    return keys, cube_side


@cache
def _build_interleave_table(dimension: int, bit_count: int) -> Int64Array:
    """Map each integer of `bit_count` bits to the integer that has the same bits at a stride of `dimension`."""
    shifts = np.arange(bit_count)
    bits = np.arange(1 << bit_count)[:, None] >> shifts & 1
    return np.asarray((bits << shifts * dimension).sum(axis=1), np.int64)


@kernel
def _expand_bounding_box(points: Float64Array2D, rows: Int32Array, low: Float64Array, high: Float64Array) -> None:
    for row in rows:
        for axis in range(len(low)):
            coordinate = points[np.uint32(row), axis]
            if not low[axis] <= coordinate <= high[axis]:
                low[axis], high[axis] = min(low[axis], coordinate), max(high[axis], coordinate)


@kernel
def _encode_morton_keys(
    points: Float64Array2D,
    rows: Int32Array,
    low: Float64Array,
    cube_side: float,
    interleave_table: Int64Array,
    axis_bits: int,
    row_bits: int,
    keys: Int64Array,
) -> None:
    """A key is the Morton code followed by the row index, so that `sort` replaces `argsort`."""
    dimension, scale = len(low), ((1 << axis_bits) - 0.001) / cube_side
    shift, mask = min(_TABLE_BITS * dimension, 63), np.uint64(len(interleave_table) - 1)
    for index in range(len(rows)):
        code, point = 0, points[np.uint32(rows[index])]
        for axis in range(dimension):
            quantized = np.uint64(int((point[axis] - low[axis]) * scale))
            low_bits, high_bits = quantized & mask, quantized >> np.uint64(_TABLE_BITS)
            code = 2 * code + (interleave_table[low_bits] | interleave_table[high_bits] << shift)
        keys[index] = code << row_bits | rows[index]


@kernel
def _decode_morton_keys(
    keys: Int64Array, row_bits: int, level_scale: float, rows: Int32Array, split_levels: Float64Array
) -> int:
    """Write the rows and split levels of the sorted `keys`. Return the largest number of rows in one cell."""
    cell_size = largest_size = 1
    for index in range(len(keys)):
        rows[index] = keys[index] & ((1 << row_bits) - 1)
        if index:
            differing_bits = (keys[index] ^ keys[index - 1]) >> row_bits
            split_levels[index] = differing_bits * level_scale
            cell_size = 1 if differing_bits else cell_size + 1
            largest_size = max(largest_size, cell_size)
    return largest_size


@kernel
def _find_run_boundaries(split_levels: Float64Array, min_length: int, max_length: int, boundaries: Int32Array) -> int:
    start = run_count = 0
    while start + max_length < len(split_levels):
        boundary, max_level = start, 0.0
        for index in range(start + min_length, start + max_length + 1):
            level = split_levels[index]
            boundary, max_level = (index, level) if level >= max_level else (boundary, max_level)
        run_count += 1
        boundaries[run_count] = start = boundary
    boundaries[run_count + 1] = len(split_levels)
    return run_count + 1
