"""Centroids rounded to int8 or int16, whose dot products bound their Euclidean distances.

The product of two rows is exact. By the triangle inequality, the distance between the rounded centroids differs from
the true one by at most the sum of their rounding errors.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from incluster.algorithms.agglomerative.bounding_volumes import BoundingVolumes, get_centroids
from incluster.algorithms.agglomerative.online.height_bounds import BOUND_RTOL
from incluster.metrics.matrix_products import compute_median_center, sample_rows
from incluster.runtime.arrays import (
    Float64Array,
    Float64Array2D,
    Int8Array2D,
    Int32Array,
    create_aligned_array,
)
from incluster.runtime.compiler_hints import prefetch
from incluster.runtime.integer_products import BLOCK_LENGTH, compute_integer_product
from incluster.runtime.jit import kernel

MAX_DIMENSION = 2**17
"""A dot product of longer int8 rows could overflow."""
_MAX_INT8_CODE, _INT16_CODE_NORM = 127, 32000
_MIN_MAGNITUDE = 1e-150
"""Its square does not underflow."""
_CACHE_LINE_BYTES = 64
_PREFETCH_DISTANCE = 6
"""In rows."""
_SCALE, _SQUARED_NORM, _ERROR = range(3)

_Int16Array = Annotated[NDArray[np.int16], types.int16[::1]]
_Int16Array2D = Annotated[NDArray[np.int16], types.int16[:, ::1]]


class QuantizedCentroids(NamedTuple):
    """The centroid of a row is within its error of `center + scale * code`. One of the code arrays has no rows."""

    center: Float64Array
    code8: Int8Array2D  # Half the memory traffic, and errors of about 1% of a centered row's norm.
    code16: _Int16Array2D
    scalars: Float64Array2D  # Per row: the scale, the squared norm of `scale * code`, and the error.
    # Scratch space.
    vector: Float64Array
    query_code: _Int16Array


def create_quantized_centroids(capacity: int, dimension: int, is_int16: bool) -> QuantizedCentroids:
    width = BLOCK_LENGTH * math.ceil(dimension / BLOCK_LENGTH)
    return QuantizedCentroids(
        center=np.zeros(dimension),
        code8=create_aligned_array(0 if is_int16 else capacity, width, dtype=np.int8),
        code16=create_aligned_array(capacity if is_int16 else 0, width, dtype=np.int16),
        scalars=create_aligned_array(capacity, 4),
        vector=np.zeros(dimension),
        query_code=create_aligned_array(width, dtype=np.int16),
    )


def encode_all(quantized: QuantizedCentroids, volumes: BoundingVolumes, nodes: Int32Array, rows: Int32Array) -> None:
    """Choose the center for `nodes`, and encode them in `rows`. All other rows become invalid."""
    quantized.center[:] = compute_median_center(get_centroids(volumes, sample_rows(nodes)))
    _encode_centroids(quantized, volumes, nodes, rows)


@kernel
def _encode_centroids(
    quantized: QuantizedCentroids, volumes: BoundingVolumes, nodes: Int32Array, rows: Int32Array
) -> None:
    for index, node in enumerate(nodes):
        encode_centroid(quantized, volumes, node, rows[index])


@kernel(inline=False)
def encode_centroid(quantized: QuantizedCentroids, volumes: BoundingVolumes, node: int, row: int) -> None:
    point, offset = volumes.embedded_point[volumes.reference_site[node]], volumes.centroid_offset[node]
    vector, code, scalars = quantized.vector, quantized.query_code, quantized.scalars[row]
    for axis in range(len(vector)):
        vector[axis] = point[axis] - quantized.center[axis] + offset[axis]
    scale, error = _round_vector(vector, code, len(quantized.code16) > 0)
    for axis in range(len(vector)):
        if len(quantized.code16):
            quantized.code16[row, axis] = code[axis]
        else:
            quantized.code8[row, axis] = code[axis]
    squared_norm = scale * scale * compute_integer_product(code, code)
    float_error = BOUND_RTOL * (math.sqrt(squared_norm) + volumes.radius[node]) + volumes.absolute_error
    scalars[_SCALE], scalars[_SQUARED_NORM], scalars[_ERROR] = scale, squared_norm, error + float_error


@kernel(inline=False, fastmath=True)
def _round_vector(vector: Float64Array, code: _Int16Array, is_int16: bool) -> tuple[float, float]:
    """Write the code of `vector`, and return its scale and the norm of its rounding error."""
    max_magnitude, squared_norm, squared_error = _MIN_MAGNITUDE, _MIN_MAGNITUDE**2, 0.0
    for axis in range(len(vector)):
        max_magnitude = max(max_magnitude, abs(vector[axis]))
        squared_norm += vector[axis] ** 2
    # By the Cauchy-Schwarz inequality, a bound on the norms keeps each product within int32.
    scale = math.sqrt(squared_norm) / _INT16_CODE_NORM if is_int16 else max_magnitude / _MAX_INT8_CODE
    for axis in range(len(vector)):
        rounded = np.rint(vector[axis] / scale)
        code[axis] = np.int32(rounded)
        squared_error += (vector[axis] - scale * rounded) ** 2
    return scale, math.sqrt(squared_error)


@kernel
def bound_distances(quantized: QuantizedCentroids, row: int, others: Int32Array, out: Float64Array) -> None:
    """Write a lower bound on the distance from `row` to each of `others`. Two short loops pipeline better than one."""
    code8, code16, query_code = quantized.code8, quantized.code16, quantized.query_code
    if len(code16):
        for index, other in enumerate(others):
            out[index] = compute_integer_product(code16[row], code16[other])
    else:
        for axis in range(len(query_code)):
            query_code[axis] = code8[row, axis]
        for index, other in enumerate(others):
            _prefetch_row(quantized, others[min(index + _PREFETCH_DISTANCE, len(others) - 1)])
            out[index] = compute_integer_product(query_code, code8[other])
    for index, other in enumerate(others):
        out[index] = max(_to_distance(quantized, row, other, out[index]) - get_error(quantized, row, other), 0.0)


@kernel
def get_error(quantized: QuantizedCentroids, row: int, other: int) -> float:
    """Return half the width of the interval that contains the distance between two rows."""
    return float(quantized.scalars[row, _ERROR] + quantized.scalars[other, _ERROR])


@kernel
def _to_distance(quantized: QuantizedCentroids, row: int, other: int, product: float) -> float:
    first, second = quantized.scalars[row], quantized.scalars[other]
    cross_term = 2 * first[_SCALE] * second[_SCALE] * product
    return math.sqrt(max(first[_SQUARED_NORM] + second[_SQUARED_NORM] - cross_term, 0.0))


@kernel
def _prefetch_row(quantized: QuantizedCentroids, row: int) -> None:
    prefetch(quantized.scalars[row], 0)
    for axis in range(0, quantized.code8.shape[1], _CACHE_LINE_BYTES):
        prefetch(quantized.code8[row], axis)
