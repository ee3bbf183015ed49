"""Reduction of a tile of distances between sites to a block of costs between their clusters."""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.agglomerative.bulk.merge_forest import MergeForest, mean_to_cost
from incluster.algorithms.agglomerative.bulk.pair_order import (
    PairComparator,
    is_certainly_shorter,
    is_shorter,
    pack_pair,
)
from incluster.algorithms.agglomerative.methods import COMPLETE, accumulate_mean_distances, compute_size_factor
from incluster.runtime.arrays import Float64Array, Float64Array2D, FloatVector, Int32Array, Int64Array
from incluster.runtime.jit import kernel


class CostBlock(NamedTuple):
    """The costs between two ranges of slots, in row-major order. Only the entries with column < row are valid."""

    row_start: int
    row_stop: int
    column_start: int
    column_stop: int
    cost: Float64Array
    pair: Int64Array  # In complete linkage, the farthest pair.


class TileMembers(NamedTuple):
    """The members that index the rows or the columns of a tile."""

    member_start: int
    member_stop: int
    leaf: Int32Array
    mass: Float64Array
    weight: Float64Array
    slot_start: Int32Array  # The members of slot i are `slot_start[i] : slot_start[i + 1]`.


@kernel
def get_row_extent(block: CostBlock, slot: int) -> tuple[int, int]:
    """Return the index at which the row of `slot` starts, and its number of valid entries."""
    start = (slot - block.row_start) * (block.column_stop - block.column_start)
    return start, min(block.column_stop, slot) - block.column_start


@kernel(nogil=True)
def accumulate_means(tile: Float64Array2D, rows: TileMembers, columns: TileMembers, block: CostBlock) -> None:
    """Add the mass-weighted distances of `tile`, which is overwritten, to the means in `block.cost`."""
    for slot in range(block.row_stop - block.row_start):
        first_row = rows.slot_start[slot]
        column_means = tile[first_row]  # Reducing over the rows first vectorizes.
        for column in range(len(column_means)):
            column_means[column] *= rows.mass[first_row]
        for row in range(first_row + 1, rows.slot_start[slot + 1]):
            accumulate_mean_distances(column_means, rows.mass[row], tile[row])
        start, count = get_row_extent(block, block.row_start + slot)
        for other_slot in range(count):
            mean = 0.0
            for column in range(columns.slot_start[other_slot], columns.slot_start[other_slot + 1]):
                mean += columns.mass[column] * column_means[column]
            block.cost[start + other_slot] += mean


@kernel(nogil=True)
def convert_means_to_costs(forest: MergeForest, clusters: Int32Array, block: CostBlock) -> None:
    for slot in range(block.row_start, block.row_stop):
        start, count = get_row_extent(block, slot)
        costs, column_clusters = block.cost[start:], clusters[block.column_start :]
        for index in range(count):
            costs[index] = mean_to_cost(forest, clusters[slot], column_clusters[index], costs[index])


@kernel(nogil=True)
def accumulate_maxima(
    comparator: PairComparator,
    tile: Float64Array2D,
    rows: TileMembers,
    columns: TileMembers,
    block: CostBlock,
    column_maxima: Float64Array,
) -> None:
    """Update the farthest pairs in `block` with those of `tile`. `column_maxima` is scratch space."""
    for slot in range(block.row_stop - block.row_start):
        row_start, row_stop = rows.slot_start[slot], rows.slot_start[slot + 1]
        column_maxima[:] = 0.0
        for distances in tile[row_start:row_stop]:
            for column in range(len(column_maxima)):
                column_maxima[column] = max(column_maxima[column], distances[column])
        start, count = get_row_extent(block, block.row_start + slot)
        costs, pairs = block.cost[start:], block.pair[start:]
        for other_slot in range(count):
            column_start, column_stop = columns.slot_start[other_slot], columns.slot_start[other_slot + 1]
            max_column, largest, second_largest = _find_two_largest(column_maxima, column_start, column_stop, -1.0)
            column_distances = tile[:, max_column]
            max_row, largest, second_largest = _find_two_largest(column_distances, row_start, row_stop, second_largest)
            pair = pack_pair(rows.leaf[max_row], columns.leaf[max_column])
            if not is_certainly_shorter(comparator, second_largest, largest):
                for row in range(row_start, row_stop):
                    for column in range(column_start, column_stop):
                        candidate = pack_pair(rows.leaf[row], columns.leaf[column])
                        if candidate != pair and is_shorter(comparator, largest, pair, tile[row, column], candidate):
                            largest, pair = tile[row, column], candidate
            if is_shorter(comparator, costs[other_slot], pairs[other_slot], largest, pair):
                costs[other_slot], pairs[other_slot] = largest, pair


@kernel
def _find_two_largest(values: FloatVector, start: int, stop: int, second_largest: float) -> tuple[int, float, float]:
    """Return the argmax and the maximum of `values[start:stop]`, and the next value or `second_largest` if greater."""
    max_index, largest = start, -1.0
    for index in range(start, stop):
        value = values[np.uint64(index)]
        max_index = index if value > largest else max_index
        largest, second_largest = max(largest, value), max(second_largest, min(largest, value))
    return max_index, largest, second_largest


@kernel(nogil=True)
def fill_singleton_costs(
    method_code: int, tile: Float64Array2D, rows: TileMembers, columns: TileMembers, block: CostBlock
) -> None:
    """This is the fast path for the most common block, in which every cluster is a single site."""
    for row in range(len(tile)):
        start, count = get_row_extent(block, block.row_start + row)
        costs, pairs, distances, leaf = block.cost[start:], block.pair[start:], tile[row], rows.leaf[row]
        if method_code == COMPLETE:
            for column in range(count):
                costs[column] = distances[column]
            for column in range(count):
                pairs[column] = pack_pair(leaf, columns.leaf[column])
        else:
            for column in range(count):
                factor = compute_size_factor(method_code, rows.weight[row], columns.weight[column])
                costs[column] = distances[column] * factor
