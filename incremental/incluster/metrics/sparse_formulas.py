"""Distances between sparse rows.

Each sum takes the nonzero terms of its counterpart in `formulas`, in the same order, so it is equal bit for bit.
"""

import math
from typing import NamedTuple

import numpy as np

from incluster.metrics.formulas import (
    COSINE,
    EUCLIDEAN,
    JACCARD,
    MANHATTAN,
    MIN_COSINE_DISTANCE,
    TINY_SQUARE,
    UPSCALE,
    accumulate_term,
)
from incluster.runtime.arrays import Float64Array, Int32Array, Int64Array2D
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import pass_by_value

SPARSE_KINDS = COSINE, EUCLIDEAN, MANHATTAN, JACCARD

_END_COLUMN = 2**31


@pass_by_value
class SparseRow(NamedTuple):
    """The nonzero entries of a row, by increasing column."""

    columns: Int32Array
    values: Float64Array


class EntryPool(NamedTuple):
    """Row i has the entries from `extents[i, 0]` up to `extents[i, 1]`. An entry is never overwritten."""

    kind: int  # One of `SPARSE_KINDS`.
    extents: Int64Array2D
    columns: Int32Array
    values: Float64Array


def create_entry_pool(kind: int) -> EntryPool:
    return EntryPool(kind, np.zeros((0, 2), np.int64), np.zeros(0, np.int32), np.zeros(0))


@kernel
def get_entries(pool: EntryPool, start: int, stop: int) -> SparseRow:
    return SparseRow(pool.columns[start:stop], pool.values[start:stop])


@kernel
def get_row(pool: EntryPool, row: int) -> SparseRow:
    return get_entries(pool, pool.extents[row, 0], pool.extents[row, 1])


@kernel(inline=False)
def compute_row_distance(pool: EntryPool, a: int, b: int) -> float:
    return _compute_distance(pool.kind, get_row(pool, a), get_row(pool, b))


@kernel
def fill_distances(pool: EntryPool, point: SparseRow, out: Float64Array) -> None:
    """Write the distance from `point` to each row of `pool` to `out`."""
    for row in range(len(out)):
        out[row] = _compute_distance(pool.kind, point, get_row(pool, row))


@kernel(inline=False)
def compare_rows(u: SparseRow, v: SparseRow) -> float:
    """Return the difference `u - v` in the first column where there is one, or 0."""
    i = j = 0
    while i < len(u.columns) or j < len(v.columns):
        a, b, i, j = _read_next_column(u, v, i, j)
        if a != b:
            return a - b
    return 0.0


@kernel(inline=False)
def _compute_distance(kind: int, u: SparseRow, v: SparseRow) -> float:
    if kind == EUCLIDEAN:
        total = _sum_terms(EUCLIDEAN, u, v)
        if total < TINY_SQUARE:
            return math.sqrt(_sum_rescaled_squares(u, v, 1.0, 1.0, UPSCALE)) / UPSCALE
        return math.sqrt(total)
    if kind == MANHATTAN:
        return _sum_terms(MANHATTAN, u, v)
    if kind == JACCARD:
        mismatch_count = _sum_terms(JACCARD, u, v)
        return mismatch_count / max((len(u.columns) + len(v.columns) + mismatch_count) / 2, 1.0)
    u_norm, v_norm = _compute_norm(u), _compute_norm(v)
    distance = 1 - _sum_terms(COSINE, u, v) / (u_norm * v_norm)
    if distance > MIN_COSINE_DISTANCE:
        return min(distance, 2.0)
    return _sum_rescaled_squares(u, v, u_norm, v_norm, 1.0) / 2


@kernel
def _read_next_column(u: SparseRow, v: SparseRow, i: int, j: int) -> tuple[float, float, int, int]:
    """Return both values in the lower column of entry `i` of `u` and entry `j` of `v`, and the next two indices."""
    u_column = int(u.columns[i]) if i < len(u.columns) else _END_COLUMN
    v_column = int(v.columns[j]) if j < len(v.columns) else _END_COLUMN
    a = u.values[i] if u_column <= v_column else 0.0
    b = v.values[j] if v_column <= u_column else 0.0
    return a, b, i + int(u_column <= v_column), j + int(v_column <= u_column)


@kernel
def _sum_terms(kind: int, u: SparseRow, v: SparseRow) -> float:
    total, i, j = 0.0, 0, 0
    while i < len(u.columns) or j < len(v.columns):
        a, b, i, j = _read_next_column(u, v, i, j)
        total = accumulate_term(kind, total, a, b)
    return total


@kernel(inline=False)
def _sum_rescaled_squares(u: SparseRow, v: SparseRow, u_norm: float, v_norm: float, scale: float) -> float:
    total, i, j = 0.0, 0, 0
    while i < len(u.columns) or j < len(v.columns):
        a, b, i, j = _read_next_column(u, v, i, j)
        difference = (a / u_norm - b / v_norm) * scale
        total += difference * difference
    return total


@kernel
def _compute_norm(row: SparseRow) -> float:
    total = 0.0
    for value in row.values:
        total += value * value
    return math.sqrt(total)
