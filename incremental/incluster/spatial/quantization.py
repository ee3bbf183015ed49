"""Scalar quantization of embedded points to one byte per axis, and the SIMD scan that prunes pairs by their codes.

A code is a point's leading principal components, in integer steps, modulo 256. Dropping components, clipping and
wrapping can only shrink a difference, and rounding adds at most one step per axis. So codes give a lower bound on
the distance, however far the points drift from the training sample.
"""

from typing import NamedTuple

import numpy as np

from incluster.metrics.norms import L1, L2, L_INF, to_reduced_distance
from incluster.runtime.arrays import (
    NONE,
    Float64Array,
    Float64Array2D,
    Int8Array,
    Int32Array,
    Int32Array2D,
    UInt16Array,
)
from incluster.runtime.compiler_hints import use_widest_vectors
from incluster.runtime.jit import kernel

BLOCK_SIZE = 256
"""Sites are scanned this many at a time, with the codes of a block stored axis by axis."""
AXIS_STRIDE = 8
"""After each group of this many axes, the scan abandons a block if all its sites exceed the threshold."""
MAX_CODE_DISTANCE = 65535

_LANE_GROUP_SIZE = 16
_UNROLL_FACTOR = 4
MAX_STEPS = 2.0**24
"""The bound on a coordinate, in steps. It keeps the projection's rounding error far below one step."""


class ScalarQuantizer(NamedTuple):
    norm: int
    center: Float64Array
    step_size: float
    basis: Float64Array2D  # Orthonormal or zero columns; for norms other than `L2`, coordinate axes.


@kernel
def compute_code_threshold(norm: int, radius_in_steps: float, axis_count: int) -> int:
    """Return the maximum code distance between two points that are `radius_in_steps` apart."""
    rounding_error = np.sqrt(axis_count) if norm == L2 else axis_count if norm == L1 else 1
    return int(min(to_reduced_distance(norm, radius_in_steps + 1.001 * rounding_error), MAX_CODE_DISTANCE))


@kernel
def scale_coordinate(quantizer: ScalarQuantizer, point: Float64Array, axis: int) -> float:
    steps = (point[axis] - quantizer.center[axis]) / quantizer.step_size
    return float(min(max(steps, -MAX_STEPS), MAX_STEPS))


@kernel(inline=False)
def quantize_point(quantizer: ScalarQuantizer, point: Float64Array, projected: Float64Array, code: Int8Array) -> None:
    """Write the code of `point`, and its projection in steps."""
    use_widest_vectors()
    basis, remainder = quantizer.basis, len(point) % _UNROLL_FACTOR
    projected[:] = 0.0
    for axis in range(remainder):
        steps = scale_coordinate(quantizer, point, axis)
        for index in range(len(projected)):
            projected[index] += steps * basis[axis, index]
    for axis in range(remainder, len(point), _UNROLL_FACTOR):
        x0, x1 = scale_coordinate(quantizer, point, axis), scale_coordinate(quantizer, point, axis + 1)
        x2, x3 = scale_coordinate(quantizer, point, axis + 2), scale_coordinate(quantizer, point, axis + 3)
        basis0, basis1, basis2, basis3 = basis[axis], basis[axis + 1], basis[axis + 2], basis[axis + 3]
        for index in range(len(projected)):
            projected[index] += (x0 * basis0[index] + x1 * basis1[index]) + (x2 * basis2[index] + x3 * basis3[index])
    for axis in range(len(code)):
        code[axis] = np.int8(np.int64(np.floor(projected[axis])))


@kernel
def _accumulate_code_distances(norm: int, axis_rows: Int8Array, code: Int8Array, distances: UInt16Array) -> int:
    """Add `AXIS_STRIDE` axes to each lane's distance, saturating at `MAX_CODE_DISTANCE`, and return the minimum."""
    min_distance = np.uint16(MAX_CODE_DISTANCE)
    for lane in range(BLOCK_SIZE):
        distance = distances[lane]
        for axis in range(AXIS_STRIDE):
            difference = np.int16(np.int8(axis_rows[axis * BLOCK_SIZE + lane] - code[axis]))
            term = np.uint16(difference * difference if norm == L2 else abs(difference))
            distance = max(distance, term) if norm == L_INF else np.uint16(distance + min(term, np.uint16(~distance)))
        distances[lane] = distance
        min_distance = min(min_distance, distance)
    return int(min_distance)


@kernel(inline=False)
def has_candidate_in_block(
    norm: int, block: Int8Array, code: Int8Array, threshold: int, distances: UInt16Array
) -> bool:
    """Return whether any lane is within `threshold` of `code`. If so, `distances` holds every lane's code distance."""
    use_widest_vectors()
    distances[:] = 0
    for start in range(0, len(code), AXIS_STRIDE):
        axis_rows, code_slice = block[start * BLOCK_SIZE :], code[start : start + AXIS_STRIDE]
        # A constant norm in each call lets the compiler specialize and vectorize it.
        if norm == L2:
            min_distance = _accumulate_code_distances(L2, axis_rows, code_slice, distances)
        elif norm == L1:
            min_distance = _accumulate_code_distances(L1, axis_rows, code_slice, distances)
        else:
            min_distance = _accumulate_code_distances(L_INF, axis_rows, code_slice, distances)
        if min_distance > threshold:
            return False
    return True


@kernel
def emit_candidate_pairs(
    query_site: int, sites: Int32Array, distances: UInt16Array, threshold: int, out: Int32Array2D
) -> int:
    """Pair `query_site` with each site whose lane is within `threshold`, and return the number of pairs."""
    pair_count = 0
    for start in range(0, len(sites), _LANE_GROUP_SIZE):
        lane_group, min_distance = distances[start : start + _LANE_GROUP_SIZE], np.uint16(MAX_CODE_DISTANCE)
        for lane in range(_LANE_GROUP_SIZE):  # Few lanes pass, so test the whole group first.
            min_distance = min(min_distance, lane_group[lane])
        stop = min(start + _LANE_GROUP_SIZE, len(sites)) if min_distance <= threshold else start
        for lane in range(start, stop):
            out[pair_count, 0], out[pair_count, 1] = query_site, sites[lane]
            pair_count += (distances[lane] <= threshold) & (sites[lane] != NONE)
    return pair_count
