"""The input of Lloyd's algorithm: an engine's sites, or the rows of a sparse matrix.

Sums over many axes may be reassociated, so that they vectorize. `DISTANCE_RTOL` covers the resulting error.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import (
    Float32Array2D,
    Float64Array,
    Float64Array2D,
    FloatVector,
    Int32Array,
    Int64Array,
    create_int32_array,
)
from incluster.runtime.jit import kernel

if TYPE_CHECKING:
    from scipy.sparse import csr_array

DISTANCE_RTOL = 2.0**-40
"""Distances within this relative tolerance are equal."""
HIGH_DIMENSION = 32
"""At or above this dimension, distances are vectorized over the axes. Below it, usually over the centers."""
_MIN_VECTOR_LOOP_LENGTH = 16


class PointMatrix(NamedTuple):
    """Site i is row i of the one nonempty representation of the three. It is absent if its weight is 0."""

    weight: Float64Array
    coords32: Float32Array2D
    coords64: Float64Array2D
    # Compressed sparse rows.
    indptr: Int64Array
    indices: Int32Array
    values: Float64Array


class Centers(NamedTuple):
    by_center: Float64Array2D
    by_axis: Float64Array2D  # The transpose of `by_center`.
    squared_norm: Float64Array  # Per center.


def from_metric_space(space: MetricSpace, weight: Float64Array) -> PointMatrix:
    empty_csr = np.zeros(0, np.int64), create_int32_array(), np.zeros(0)
    return PointMatrix(weight, space.coords32, space.coords64, *empty_csr)


def from_sparse_matrix(matrix: csr_array) -> PointMatrix:
    no_rows = np.zeros((0, matrix.shape[1]))
    entries = matrix.indptr.astype(np.int64), np.asarray(matrix.indices, np.int32), np.asarray(matrix.data, np.float64)
    return PointMatrix(np.ones(matrix.shape[0]), no_rows.astype(np.float32), no_rows, *entries)


def create_centers(coordinates: Float64Array2D) -> Centers:
    by_center = np.array(coordinates, np.float64, order="C")
    return Centers(by_center, by_center.T.copy(), np.einsum("ij,ij->i", by_center, by_center))


@kernel
def is_sparse(points: PointMatrix) -> bool:
    return len(points.indptr) > 0


@kernel
def is_high_dimensional(points: PointMatrix) -> bool:
    return not is_sparse(points) and points.coords64.shape[1] >= HIGH_DIMENSION


@kernel
def compute_squared_distance(points: PointMatrix, site: int, center: Float64Array) -> float:
    """Return the squared distance from `site` to `center`. `points` must be dense."""
    if len(points.coords64):
        return _sum_squared_differences(points.coords64[site], center)
    return _sum_squared_differences(points.coords32[site], center)


@kernel
def compute_squared_distances(points: PointMatrix, site: int, centers: Centers, out: Float64Array) -> None:
    """Write the squared distance from `site` to each center."""
    if is_sparse(points):
        entries = slice(points.indptr[site], points.indptr[site + 1])
        _compute_sparse_distances(points.indices[entries], points.values[entries], centers, out)
    elif is_high_dimensional(points) or points.coords64.shape[1] >= max(len(out), _MIN_VECTOR_LOOP_LENGTH):
        for center in range(len(out)):
            out[center] = compute_squared_distance(points, site, centers.by_center[center])
    elif len(points.coords64):
        _compute_distances_by_axis(points.coords64[site], centers.by_axis, out)
    else:
        _compute_distances_by_axis(points.coords32[site], centers.by_axis, out)


@kernel(nogil=True)
def fill_squared_distance_matrix(points: PointMatrix, sites: Int32Array, centers: Centers, out: Float64Array2D) -> None:
    """Write a row of `compute_squared_distances` for each of `sites`."""
    for index in range(len(sites)):
        compute_squared_distances(points, sites[index], centers, out[index])


@kernel
def accumulate_offset(
    points: PointMatrix, site: int, weight: float, origin: Float64Array, offset_sum: Float64Array
) -> float:
    """Add `weight` times the offset of `site` from `origin` to `offset_sum`. Return the offset's squared norm.

    If `points` is sparse, `origin` must be zero.
    """
    if len(points.coords64):
        return _accumulate_dense_offset(points.coords64[site], weight, origin, offset_sum)
    if len(points.coords32):
        return _accumulate_dense_offset(points.coords32[site], weight, origin, offset_sum)
    squared_norm = 0.0
    for entry in range(points.indptr[site], points.indptr[site + 1]):
        offset_sum[points.indices[entry]] += weight * points.values[entry]
        squared_norm += points.values[entry] ** 2
    return squared_norm


@kernel(fastmath=True, inline=False)
def _sum_squared_differences(x: FloatVector, center: Float64Array) -> float:
    total = 0.0
    for axis in range(len(x)):
        total += (np.float64(x[axis]) - center[axis]) ** 2
    return total


@kernel
def _compute_distances_by_axis(x: FloatVector, by_axis: Float64Array2D, out: Float64Array) -> None:
    for center in range(len(out)):
        out[center] = (np.float64(x[0]) - by_axis[0, center]) ** 2
    for axis in range(1, len(x)):
        value = np.float64(x[axis])
        for center in range(len(out)):
            out[center] += (value - by_axis[axis, center]) ** 2


@kernel(inline=False)
def _compute_sparse_distances(axes: Int32Array, values: Float64Array, centers: Centers, out: Float64Array) -> None:
    out[:] = 0.0
    squared_norm = 0.0
    for entry in range(len(axes)):
        value, column = values[entry], centers.by_axis[axes[entry]]
        squared_norm += value * value
        for center in range(len(out)):
            out[center] += value * column[center]
    # The subtraction cancels, so bias it downward: the rounding residue of a zero distance must not be positive.
    for center in range(len(out)):
        out[center] = max((squared_norm + centers.squared_norm[center]) * (1 - DISTANCE_RTOL) - 2 * out[center], 0.0)


@kernel
def _accumulate_dense_offset(x: FloatVector, weight: float, origin: Float64Array, offset_sum: Float64Array) -> float:
    for axis in range(len(x)):
        offset_sum[axis] += weight * (np.float64(x[axis]) - origin[axis])
    return _sum_squared_differences(x, origin)
