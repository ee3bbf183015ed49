"""The condensed matrix of costs between the remaining clusters, with Lance-Williams updates."""

import math
from typing import NamedTuple

import numpy as np

from incluster.algorithms.agglomerative.bulk.cost_blocks import CostBlock, get_row_extent
from incluster.algorithms.agglomerative.bulk.merge_candidate_queue import NO_PAIR
from incluster.algorithms.agglomerative.bulk.merge_forest import MergeForest
from incluster.algorithms.agglomerative.bulk.pair_order import (
    PairComparator,
    compute_tie_limit,
    get_exact_distance,
    is_order_certain,
    is_pair_before,
)
from incluster.algorithms.agglomerative.bulk.pairwise_costs import PairwiseCostScan
from incluster.algorithms.agglomerative.methods import COMPLETE, apply_lance_williams
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array, Int64Ref, create_ref
from incluster.runtime.compiler_hints import prefetch
from incluster.runtime.jit import kernel
from incluster.runtime.workers import Workers

_PREFETCH_DISTANCE = 40
"""A column scan misses the cache at every entry, so it prefetches this many entries ahead."""


class CondensedMatrix(NamedTuple):
    """The lower triangle, in row-major order. In complete linkage, each cost is followed by its farthest pair."""

    method_code: int
    comparator: PairComparator
    cost: Float64Array
    pair: Int64Array  # A view of the same memory, offset by one element.
    # Per slot.
    row_start: Int64Array
    weight: Float64Array
    # The slots in use are `active_slots[:active_count]`, in ascending order.
    active_count: Int64Ref
    active_slots: Int32Array


class _MergeParameters(NamedTuple):
    cost: float
    kept_weight: float
    removed_weight: float


def compute_capacity(method_code: int, memory_limit: float) -> int:
    """Return the maximum number of clusters whose matrix fits in `memory_limit` bytes."""
    return max(int(math.sqrt(memory_limit / (8 if method_code == COMPLETE else 4))), 1)


def estimate_merge_work(dimension: int, cluster_count: int) -> float:
    """Estimate the time to merge all clusters of a filled matrix, in distance computations of this `dimension`."""
    return 4 * cluster_count * cluster_count / (dimension + 8)


def build_condensed_matrix(forest: MergeForest, scan: PairwiseCostScan, workers: Workers) -> CondensedMatrix:
    slots = np.arange(len(scan.clusters) + 1)
    row_start = slots * (slots - 1) // (1 if forest.method_code == COMPLETE else 2)
    entries = np.empty(row_start[-1])
    matrix = CondensedMatrix(
        forest.method_code,
        scan.comparator,
        cost=entries,
        pair=entries[1:].view(np.int64),
        row_start=row_start,
        weight=forest.weight[scan.clusters],
        active_count=create_ref(len(scan.clusters)),
        active_slots=slots[:-1].astype(np.int32),
    )
    scan.visit_blocks(workers, lambda block: _copy_block(block, matrix))
    return matrix


@kernel
def get_entry_index(matrix: CondensedMatrix, row: int, column: int) -> np.uint64:
    """Requires `column < row`. The result is unsigned, which avoids Numba's check for a negative index."""
    return np.uint64(matrix.row_start[np.uint64(row)] + (column << (matrix.method_code == COMPLETE)))


@kernel(inline=False)
def find_active_index(matrix: CondensedMatrix, slot: int) -> int:
    """Return the index of `slot` in `active_slots`, by binary search."""
    low, high = 0, matrix.active_count[0]
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if matrix.active_slots[middle] < slot else (low, middle)
    return low


@kernel(inline=False)
def find_nearest_slot(matrix: CondensedMatrix, slot: int, include_later: bool) -> tuple[int, float, int]:
    """Return the nearest earlier slot (any slot, if `include_later`), its exact cost and its pair.

    Except in complete linkage, the last of several tied slots is returned.
    """
    active_index = find_active_index(matrix, slot)
    nearest, min_entry, tie_limit = NONE, np.uint64(0), math.inf
    for other in matrix.active_slots[:active_index]:
        entry = get_entry_index(matrix, slot, other)
        if matrix.cost[entry] <= tie_limit and (nearest == NONE or not _has_lower_cost(matrix, min_entry, entry)):
            nearest, min_entry, tie_limit = other, entry, compute_tie_limit(matrix.comparator, matrix.cost[entry])
    later_slots = matrix.active_slots[active_index + 1 : matrix.active_count[0] if include_later else 0]
    for index in range(len(later_slots)):
        entry = _get_column_entry_index(matrix, later_slots, index, slot)
        if matrix.cost[entry] <= tie_limit and (nearest == NONE or not _has_lower_cost(matrix, min_entry, entry)):
            nearest, min_entry = later_slots[index], entry
            tie_limit = compute_tie_limit(matrix.comparator, matrix.cost[entry])
    cost, pair = (math.inf, NO_PAIR) if nearest == NONE else _resolve_exact_cost(matrix, min_entry)
    return slot if nearest == NONE else nearest, cost, pair


@kernel(inline=False)
def merge_matrix_slots(matrix: CondensedMatrix, kept_slot: int, removed_slot: int) -> None:
    """Store the costs of the union in `kept_slot`. Requires `removed_slot < kept_slot`."""
    active, weight = matrix.active_slots[: matrix.active_count[0]], matrix.weight
    removed_index, kept_index = find_active_index(matrix, removed_slot), find_active_index(matrix, kept_slot)
    merge_cost = matrix.cost[get_entry_index(matrix, kept_slot, removed_slot)]
    merge = _MergeParameters(merge_cost, weight[kept_slot], weight[removed_slot])
    earlier, between, later = active[:removed_index], active[removed_index + 1 : kept_index], active[kept_index + 1 :]
    for other in earlier:
        kept_entry = get_entry_index(matrix, kept_slot, other)
        _update_entry(matrix, merge, other, kept_entry, get_entry_index(matrix, removed_slot, other))
    for index, other in enumerate(between):
        kept_entry = get_entry_index(matrix, kept_slot, other)
        _update_entry(matrix, merge, other, kept_entry, _get_column_entry_index(matrix, between, index, removed_slot))
    for index, other in enumerate(later):
        kept_entry = _get_column_entry_index(matrix, later, index, kept_slot)
        _update_entry(matrix, merge, other, kept_entry, _get_column_entry_index(matrix, later, index, removed_slot))
    weight[kept_slot] += weight[removed_slot]
    matrix.active_count[0] -= 1
    shifted = active[removed_index:]
    for index in range(len(shifted) - 1):
        shifted[index] = shifted[index + 1]


@kernel
def _get_column_entry_index(matrix: CondensedMatrix, rows: Int32Array, index: int, column: int) -> np.uint64:
    """Return the entry at (`rows[index]`, `column`), and prefetch a later entry of the column scan."""
    prefetch_row = rows[np.uint64(min(index + _PREFETCH_DISTANCE, len(rows) - 1))]
    prefetch(matrix.cost, get_entry_index(matrix, prefetch_row, column))
    return get_entry_index(matrix, rows[np.uint64(index)], column)


@kernel
def _update_entry(
    matrix: CondensedMatrix, merge: _MergeParameters, other_slot: int, kept_entry: np.uint64, removed_entry: np.uint64
) -> None:
    cost, pair = matrix.cost, matrix.pair
    kept_cost, removed_cost = cost[kept_entry], cost[removed_entry]
    if matrix.method_code != COMPLETE:
        sizes = merge.kept_weight, merge.removed_weight, matrix.weight[np.uint64(other_slot)]
        cost[kept_entry] = apply_lance_williams(matrix.method_code, kept_cost, removed_cost, merge.cost, *sizes)
    elif is_order_certain(matrix.comparator, kept_cost, removed_cost):
        # The comparison is unpredictable, so a mask is much faster than a branch.
        cost[kept_entry] = max(kept_cost, removed_cost)
        pair[kept_entry] ^= (pair[kept_entry] ^ pair[removed_entry]) & -np.int64(kept_cost < removed_cost)
    elif _has_lower_cost(matrix, kept_entry, removed_entry):
        cost[kept_entry], pair[kept_entry] = cost[removed_entry], pair[removed_entry]


@kernel
def _has_lower_cost(matrix: CondensedMatrix, entry: np.uint64, other_entry: np.uint64) -> bool:
    cost, other_cost = matrix.cost[entry], matrix.cost[other_entry]
    if matrix.method_code != COMPLETE or is_order_certain(matrix.comparator, cost, other_cost):
        return bool(cost < other_cost)
    cost, pair = _resolve_exact_cost(matrix, entry)
    other_cost, other_pair = _resolve_exact_cost(matrix, other_entry)
    return is_pair_before(cost, pair, other_cost, other_pair)


@kernel
def _resolve_exact_cost(matrix: CondensedMatrix, entry: np.uint64) -> tuple[float, int]:
    """Return the exact cost and the pair of `entry`. Storing `~pair` marks the cost as already recomputed."""
    if matrix.method_code != COMPLETE:
        return matrix.cost[entry], 0
    if matrix.pair[entry] >= 0:
        matrix.cost[entry] = get_exact_distance(matrix.comparator, matrix.cost[entry], matrix.pair[entry])
        matrix.pair[entry] = ~matrix.pair[entry]
    return matrix.cost[entry], ~matrix.pair[entry]


@kernel(nogil=True)
def _copy_block(block: CostBlock, matrix: CondensedMatrix) -> None:
    for slot in range(block.row_start, block.row_stop):
        start, count = get_row_extent(block, slot)
        entries, costs = matrix.cost[get_entry_index(matrix, slot, block.column_start) :], block.cost[start:]
        if matrix.method_code == COMPLETE:
            pairs = block.pair[start:].view(np.float64)  # The loop vectorizes only with a single output array.
            for index in range(count):
                entries[2 * index], entries[2 * index + 1] = costs[index], pairs[index]
        else:
            for index in range(count):
                entries[index] = costs[index]
