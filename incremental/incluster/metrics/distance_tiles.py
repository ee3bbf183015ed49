"""Rectangular tiles of the distance matrix between sites, optionally squared for centroid-based linkage methods."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from incluster.metrics.columnar import (
    BLOCK_SIZE,
    SUPPORTED_KINDS,
    compute_column_distances,
    create_columns,
    fill_columns,
    sum_axis_terms,
)
from incluster.metrics.formulas import COSINE, EUCLIDEAN, PYTHON_METRIC
from incluster.metrics.matrix_products import (
    FLOAT64_ROUNDOFF,
    compute_median_center,
    compute_product_error_bound,
    sample_rows,
)
from incluster.metrics.metric_space import MetricSpace, compute_compiled_distance, embed_sites
from incluster.runtime.arrays import Float32Array2D, Float64Array, Float64Array2D, FloatVector, Int32Array
from incluster.runtime.jit import kernel

_MIN_PRODUCT_DIMENSION = 13
"""Below this dimension, the formula is as fast as a matrix product."""
_MAX_RELATIVE_ERROR = 1e-10
"""The greatest relative error of a distance that is taken from a product."""


class DistanceTiles(Protocol):
    tile_size: int
    """The recommended number of rows and columns in a tile."""
    relative_error: float

    def fill_tile(self, rows: slice | list[int], columns: slice, out: Float64Array2D) -> None:
        """Write a tile to `out`. If `rows == columns`, only the entries below the diagonal are valid."""


def create_distance_tiles(space: MetricSpace, sites: Int32Array, squared: bool, exact: bool = False) -> DistanceTiles:
    if not _can_use_products(space):
        return _ExactTiles(space, sites, squared)
    if centered := _try_center_small_integers(space, sites):
        return _ProductTiles(space, sites, squared, *centered)
    if exact:
        return _ExactTiles(space, sites, squared)
    return _ProductTiles(space, sites, squared, *_center_rows(embed_sites(space, sites, space.coords64.shape[1])))


def estimate_fill_cost(space: MetricSpace, count: int, exact: bool = False) -> float:
    """Return the cost of all tiles between `count` sites, in individually computed distances."""
    cost_per_axis = 0.02 if _can_use_products(space) and not exact else 0.12
    cost_per_pair = 2 / (space.coords64.shape[1] + 8) + cost_per_axis if space.kind in SUPPORTED_KINDS else 1
    return count * count / 2 * cost_per_pair


def _can_use_products(space: MetricSpace) -> bool:
    return space.kind in (EUCLIDEAN, COSINE) and space.coords64.shape[1] >= _MIN_PRODUCT_DIMENSION


class _ExactTiles:
    relative_error = 0.0

    def __init__(self, space: MetricSpace, sites: Int32Array, squared: bool) -> None:
        self._space, self._sites, self._is_squared = space, sites, squared
        self.tile_size = 1024 if space.kind == PYTHON_METRIC else BLOCK_SIZE  # Each row is a call to Python.
        self._columnar_coords = create_columns(space, len(sites))
        fill_columns(space, sites, self._columnar_coords, 0)

    def fill_tile(self, rows: slice | list[int], columns: slice, out: Float64Array2D) -> None:
        tile_columns = _TileColumns(self._sites[columns], self._columnar_coords, int(columns.start), self.tile_size)
        _fill_exact_tile(self._space, self._sites[rows], tile_columns, rows == columns, self._is_squared, out)


class _TileColumns(NamedTuple):
    sites: Int32Array
    columnar_coords: Float64Array2D
    start: int  # The offset of `sites` in `columnar_coords`.
    block_size: int


@kernel(nogil=True)
def _fill_exact_tile(
    space: MetricSpace, rows: Int32Array, columns: _TileColumns, is_diagonal: bool, squared: bool, out: Float64Array2D
) -> None:
    for block_start in range(0, len(columns.sites), columns.block_size):
        start, block_end = columns.start + block_start, min(block_start + columns.block_size, len(columns.sites))
        for row in range(len(rows)):
            stop = min(max(row, block_start), block_end) if is_diagonal else block_end
            distances = out[row][block_start:stop]
            out[row][stop:block_end] = 0.0
            if squared and len(columns.columnar_coords):
                sum_axis_terms(space, rows[row], columns.columnar_coords, start, distances)
            else:
                others = columns.sites[block_start:stop]
                compute_column_distances(space, rows[row], others, columns.columnar_coords, start, distances)
                for index in range(len(distances) if squared else 0):
                    distances[index] *= distances[index]


class _TileSide(NamedTuple):
    """The sites along one side of a tile, and the squared norms of their centered embedded points."""

    sites: Int32Array
    squared_norms: Float64Array


class _ProductTiles:
    """Distances from matrix products. A pair with too much cancellation is recomputed by the exact formula."""

    def __init__(
        self,
        space: MetricSpace,
        sites: Int32Array,
        squared: bool,
        centered_points: FloatVector,
        squared_norms: Float64Array,
    ) -> None:
        self._space, self._sites, self._is_squared = space, sites, squared
        self._centered_points, self._squared_norms = centered_points, squared_norms
        dimension = centered_points.shape[1]
        self.tile_size = 256 if dimension < 64 else 512
        self.relative_error = 0.0 if self._centered_points.dtype == np.float32 else _MAX_RELATIVE_ERROR
        product_error = compute_product_error_bound(dimension, FLOAT64_ROUNDOFF) if self.relative_error else 0.0
        self._cancellation_threshold = product_error / _MAX_RELATIVE_ERROR

    def fill_tile(self, rows: slice | list[int], columns: slice, out: Float64Array2D) -> None:
        row_points = self._centered_points[rows]
        # NumPy exploits symmetry in the product of an array with itself, which is slower in low dimensions.
        if row_points.shape[1] < 128:
            row_points = row_points.copy()
        np.matmul(row_points, self._centered_points[columns].T, out=out)
        row_side, column_side = (_TileSide(self._sites[side], self._squared_norms[side]) for side in (rows, columns))
        _convert_products_to_distances(
            self._space, row_side, column_side, self._cancellation_threshold, rows == columns, self._is_squared, out
        )


def _center_rows(rows: FloatVector) -> tuple[FloatVector, Float64Array]:
    """Center `rows` in place, and return them with their squared norms."""
    rows -= compute_median_center(sample_rows(rows))
    return rows, np.vecdot(rows, rows).astype(np.float64)


def _try_center_small_integers(space: MetricSpace, sites: Int32Array) -> tuple[FloatVector, Float64Array] | None:
    """Return centered float32 rows if their products are exact: for integers, while sums stay below 2²⁴.

    That covers pixels, counts and flags, and float32 products are twice as fast.
    """
    if space.kind == EUCLIDEAN and len(space.coords64) == 0:
        rows = space.coords32.take(sites, axis=0)
        if _are_small_integers(rows):
            rows, squared_norms = _center_rows(rows)
            if squared_norms.max() < 2**24:
                return rows, squared_norms
    return None


@kernel
def _are_small_integers(rows: Float32Array2D) -> bool:
    """Return whether all values are integers that are small enough for their differences to be exact."""
    for row in rows:
        violation_count = 0
        for axis in range(len(row)):
            violation_count += (np.floor(row[axis]) != row[axis]) | (abs(row[axis]) > 2**23)
        if violation_count:
            return False
    return True


@kernel(nogil=True)
def _convert_products_to_distances(
    space: MetricSpace,
    rows: _TileSide,
    columns: _TileSide,
    cancellation_threshold: float,
    is_diagonal: bool,
    squared: bool,
    tile: Float64Array2D,
) -> None:
    # Unit vectors are rounded, as is the formula for cosine distance; and tiny products underflow.
    absolute_error = 2 * cancellation_threshold if space.kind == COSINE else 1e-290
    for row in range(len(tile)):
        distances, imprecise_count = tile[row][: row if is_diagonal else tile.shape[1]], 0
        for column in range(len(distances)):
            norm_sum = rows.squared_norms[row] + columns.squared_norms[column]
            squared_distance = norm_sum - 2 * distances[column]
            is_imprecise = squared_distance <= cancellation_threshold * norm_sum + absolute_error
            value = squared_distance / 2 if space.kind == COSINE else squared_distance
            distances[column] = math.nan if is_imprecise else value
            imprecise_count += is_imprecise
        if space.kind == EUCLIDEAN and not squared:
            for column in range(len(distances)):
                distances[column] = math.sqrt(distances[column])
        for column in range(len(distances) if imprecise_count else 0):
            if math.isnan(distances[column]):
                distance = compute_compiled_distance(space, rows.sites[row], columns.sites[column])
                distances[column] = distance * distance if squared else distance
