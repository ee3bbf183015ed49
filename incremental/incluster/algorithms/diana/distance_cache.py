"""A cache of the distances within one cluster: the full matrix if it fits, or else the rows that are needed next."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from incluster.algorithms.diana.clusters import MAX_SUMMED_DISTANCE
from incluster.metrics import distance_tiles
from incluster.runtime.arrays import NONE, Float64Array, Float64Array2D, Int32Array, Int64Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.runtime.workers import Workers
from incluster.store.store import Store

_MAX_CACHED_ROWS = 512
_TILES_PER_TASK = 8
_TRANSPOSE_ROWS = 16
"""A tile is transposed in strips of this many rows, which stay in the cache."""


class DistanceRows(NamedTuple):
    """The distance of leaves i and j is `distances[row_index[i], column_index[j]]`, within `relative_error`."""

    row_index: Int32Array  # `NONE` for a leaf whose row is not cached.
    column_index: Int32Array
    distances: Float64Array2D
    relative_error: float


class DistanceStats(NamedTuple):
    """Per leaf, the sum of its distances, and upper bounds on its distances to earlier and to later leaves."""

    distance_sum: Float64Array
    max_to_earlier: Float64Array
    max_to_later: Float64Array


class DistanceCache:
    """Rows of the distance matrix of `leaves`, in at most `max_bytes`.

    If `prefers_full_matrix` is set and all rows fit, it holds the full matrix, which `compute_stats` fills.
    """

    def __init__(
        self, store: Store, sites: Int32Array, leaves: Int32Array, max_bytes: float, prefers_full_matrix: bool
    ) -> None:
        leaf_count, max_rows = len(leaves), int(max_bytes / (8 * len(leaves)))
        self.leaves, self.is_full_matrix = leaves.copy(), prefers_full_matrix and leaf_count <= max_rows
        self._tiles = distance_tiles.create_distance_tiles(store.space, sites[leaves], squared=False)
        self._workers = Workers(store.workers.thread_count if store.metric.thread_safe else 1)
        row_capacity = leaf_count if self.is_full_matrix else min(max(max_rows, 2), _MAX_CACHED_ROWS)
        self.rows = DistanceRows(
            row_index=create_int32_array(len(sites), NONE),
            column_index=create_int32_array(len(sites)),
            distances=np.empty((row_capacity, leaf_count)),
            relative_error=self._tiles.relative_error,
        )
        self.rows.column_index[leaves] = np.arange(leaf_count)
        self._leaf_of_row = create_int32_array(row_capacity, NONE)

    def load_priority_rows(self, leaves: Int32Array, priorities: Float64Array) -> None:
        """Load half of the cache with the `leaves` of highest priority, without evicting the next in priority.

        A row that is evicted just before it is needed would be computed twice.
        """
        row_capacity = len(self._leaf_of_row)
        top_indices = np.argpartition(-priorities, min(row_capacity, len(priorities)) - 1)[:row_capacity]
        top_leaves = leaves[top_indices[np.argsort(-priorities[top_indices])]]
        leaves_to_load = top_leaves[: row_capacity // 2]
        leaves_to_load = leaves_to_load[self.rows.row_index[leaves_to_load] == NONE]
        self._load_rows(leaves_to_load, np.flatnonzero(~np.isin(self._leaf_of_row, top_leaves))[: len(leaves_to_load)])

    def _load_rows(self, leaves: Int32Array, row_indices: Int64Array) -> None:
        rows, diagonal_columns = self.rows, self.rows.column_index[leaves].tolist()

        def fill_columns(columns: slice) -> None:
            tile = np.empty((len(leaves), columns.stop - columns.start))
            self._tiles.fill_tile(diagonal_columns, columns, tile)
            rows.distances[row_indices, columns] = tile

        self._map_column_tiles(len(self.leaves), fill_columns)
        evicted = self._leaf_of_row[row_indices]
        rows.row_index[evicted[evicted != NONE]] = NONE
        rows.row_index[leaves], self._leaf_of_row[row_indices] = row_indices, leaves
        rows.distances[row_indices, diagonal_columns] = 0.0  # A Python metric may return a nonzero self-distance.

    def compute_stats(self, weights: Float64Array) -> DistanceStats:
        """Compute each pair's distance once. The order of summation does not depend on the thread count."""
        leaf_count, tile_size = len(self.leaves), self._tiles.tile_size
        stats = DistanceStats(*np.zeros((3, leaf_count)))
        for row_start in range(0, leaf_count, tile_size):
            tile_rows = slice(row_start, min(row_start + tile_size, leaf_count))
            process_tile = partial(self._compute_tile_stats, weights, stats, tile_rows)
            for row_sums, row_maxima in self._map_column_tiles(tile_rows.stop, process_tile):
                stats.distance_sum[tile_rows] += row_sums
                np.maximum(stats.max_to_earlier[tile_rows], row_maxima, out=stats.max_to_earlier[tile_rows])
        if self.is_full_matrix:
            self.rows.row_index[self.leaves] = np.arange(leaf_count)
        error_factor = 1 + 2 * self.rows.relative_error
        return DistanceStats(stats.distance_sum, stats.max_to_earlier * error_factor, stats.max_to_later * error_factor)

    def _compute_tile_stats(
        self, weights: Float64Array, stats: DistanceStats, tile_rows: slice, columns: slice
    ) -> tuple[Float64Array, Float64Array]:
        """Accumulate the tile's columns into `stats`, and return the sums and maxima of its rows."""
        tile = np.empty((tile_rows.stop - tile_rows.start, columns.stop - columns.start))
        self._tiles.fill_tile(tile_rows, columns, tile)
        if tile_rows == columns:
            tile = np.tril(tile, -1)
        if self.is_full_matrix:
            _store_symmetric_tile(tile, tile_rows.start, columns.start, self.rows.distances)
        row_maxima = tile.max(axis=1)
        _accumulate_columns(tile, weights[tile_rows], stats.distance_sum[columns], stats.max_to_later[columns])
        return tile @ weights[columns], row_maxima

    def _map_column_tiles[Result](self, column_count: int, process_tile: Callable[[slice], Result]) -> list[Result]:
        """Call `process_tile` on each tile-wide slice of the first `column_count` columns."""
        tile_size = self._tiles.tile_size

        def process_range(start: int, stop: int) -> list[Result]:
            return [process_tile(slice(left, min(left + tile_size, stop))) for left in range(start, stop, tile_size)]

        with Workers(1).limit_blas_threads():  # `self._workers` already uses the cores.
            task_results = self._workers.map_ranges(process_range, column_count, tile_size * _TILES_PER_TASK)
            return [result for results in task_results for result in results]


@kernel(nogil=True)
def _store_symmetric_tile(tile: Float64Array2D, row_start: int, column_start: int, matrix: Float64Array2D) -> None:
    """Copy the entries of `tile` that are on or below the diagonal of `matrix` to both of their positions."""
    for row in range(len(tile)):
        source, destination = tile[row], matrix[row_start + row, column_start:]
        for column in range(min(len(source), row_start + row + 1 - column_start)):
            destination[column] = source[column]
    for strip_start in range(0, len(tile), _TRANSPOSE_ROWS):
        for column in range(tile.shape[1]):
            destination = matrix[column_start + column, row_start:]
            first_row = max(strip_start, column_start + column - row_start)
            for row in range(first_row, min(strip_start + _TRANSPOSE_ROWS, len(tile))):
                destination[np.uint64(row)] = tile[np.uint64(row), column]


@kernel(nogil=True)
def _accumulate_columns(
    tile: Float64Array2D, weights: Float64Array, distance_sums: Float64Array, max_distances: Float64Array
) -> None:
    """Accumulate each column's weighted sum and maximum, and clamp `tile` to `MAX_SUMMED_DISTANCE` in place."""
    for row in range(len(tile)):
        distances, weight = tile[row], weights[row]
        for column in range(len(distances)):
            max_distances[column] = max(max_distances[column], distances[column])
            distances[column] = min(distances[column], MAX_SUMMED_DISTANCE)
            distance_sums[column] += weight * distances[column]
