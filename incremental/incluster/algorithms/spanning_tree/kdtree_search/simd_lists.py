"""The candidate lists of up to `BUCKET_CAPACITY` sites, one per lane, so that SIMD instructions update them together.

Keys are stored as the floats with the same bits. Their order is the same, and the minimum of floats is much faster.
"""

import numpy as np

from incluster.algorithms.knn_graph.packed_keys import SENTINEL_DISTANCE, pack_key, unpack_reduced_distance
from incluster.algorithms.spanning_tree.boruvka import LIST_LENGTH
from incluster.metrics.norms import L1, L2, L_INF, accumulate_axis
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int32Array, create_aligned_array
from incluster.runtime.float_ops import bits_to_float, fast_max, fast_min, float_to_bits
from incluster.runtime.jit import kernel
from incluster.spatial.kdtree.nodes import BUCKET_CAPACITY

_VECTOR_WIDTH = 4
"""The lane count is rounded up to a multiple of this."""
_AXES_PER_PASS = 4
"""Axes are processed in groups of this size, padded with zeros."""

# One buffer holds rows of keys, labels, core distances, partial distances and coordinates. Their offsets are
# constant, so the compiler can prove that they do not alias.
_LABEL_ROW, _CORE_ROW, _DISTANCE_ROW, _FIRST_AXIS_ROW = range(LIST_LENGTH, LIST_LENGTH + 4)


def create_simd_lists(dimension: int) -> Float64Array:
    return create_aligned_array(BUCKET_CAPACITY * (_FIRST_AXIS_ROW + dimension + _AXES_PER_PASS))


@kernel
def initialize_lane(
    buffer: Float64Array, lane: int, point: Float64Array, site: int, label: int, reduced_core: float
) -> None:
    """Start an empty candidate list for `site` in `lane`."""
    for axis in range(len(point)):
        buffer[_get_flat_index(_FIRST_AXIS_ROW + axis, lane)] = point[axis]
    buffer[_get_flat_index(_LABEL_ROW, lane)] = label
    buffer[_get_flat_index(_CORE_ROW, lane)] = reduced_core
    for list_index in range(LIST_LENGTH):
        buffer[_get_flat_index(list_index, lane)] = bits_to_float(pack_key(SENTINEL_DISTANCE, site))


@kernel
def get_key(buffer: Float64Array, lane: int, list_index: int) -> int:
    return float_to_bits(buffer[_get_flat_index(list_index, lane)])


@kernel
def get_max_reduced_distance(buffer: Float64Array, lane_count: int, list_index: int) -> float:
    """Return the largest reduced distance at `list_index` among the first `lane_count` lists."""
    max_key = 0
    for lane in range(lane_count):
        max_key = max(max_key, get_key(buffer, lane, list_index))
    return unpack_reduced_distance(max_key)


@kernel(inline=False)
def insert_candidates(
    buffer: Float64Array,
    lane_count: int,
    norm: int,
    points: Float64Array2D,
    first_site: int,
    labels: Int32Array,
    reduced_cores: Float64Array,
    slots: Int32Array,
) -> None:
    """Insert the given `slots` of a leaf, whose sites count from `first_site`, into the lists with another label."""
    lane_count = (lane_count + _VECTOR_WIDTH - 1) // _VECTOR_WIDTH * _VECTOR_WIDTH
    for index in range(len(slots)):
        slot = int(np.uint32(slots[index]))
        point, site, label, core = points[slot], first_site + slot, labels[slot], reduced_cores[slot]
        # Constant arguments let the compiler vectorize each call separately.
        if norm == L2 and len(point) == 2:
            _insert_candidate(buffer, lane_count, L2, 2, point, site, label, core)
        elif norm == L2:
            _insert_candidate(buffer, lane_count, L2, _AXES_PER_PASS, point, site, label, core)
        elif norm == L1:
            _insert_candidate(buffer, lane_count, L1, _AXES_PER_PASS, point, site, label, core)
        else:
            _insert_candidate(buffer, lane_count, L_INF, _AXES_PER_PASS, point, site, label, core)


@kernel
def _insert_candidate(
    buffer: Float64Array,
    lane_count: int,
    norm: int,
    axis_count: int,
    point: Float64Array,
    site: int,
    label: int,
    reduced_core: float,
) -> None:
    for first_axis in range(_AXES_PER_PASS, len(point), _AXES_PER_PASS):
        shifted_buffer, coordinates = buffer[first_axis * BUCKET_CAPACITY :], _get_axis_group(point, first_axis)
        for lane in range(lane_count):
            index = _get_flat_index(_DISTANCE_ROW, lane)
            buffer[index] = _accumulate_axes(norm, axis_count, buffer[index], shifted_buffer, lane, coordinates)
    coordinates = _get_axis_group(point, 0)
    for lane in range(lane_count):
        index = _get_flat_index(_DISTANCE_ROW, lane)
        reduced_distance = _accumulate_axes(norm, axis_count, buffer[index], buffer, lane, coordinates)
        reduced_distance = fast_max(reduced_distance, fast_max(buffer[_get_flat_index(_CORE_ROW, lane)], reduced_core))
        buffer[index] = 0.0
        is_internal = buffer[_get_flat_index(_LABEL_ROW, lane)] == label
        _insert_sorted(buffer, lane, np.inf if is_internal else bits_to_float(pack_key(reduced_distance, site)))


@kernel
def _insert_sorted(buffer: Float64Array, lane: int, key: float) -> None:
    previous_key = 0.0
    for list_index in range(LIST_LENGTH):
        stored_key = buffer[_get_flat_index(list_index, lane)]
        buffer[_get_flat_index(list_index, lane)] = fast_max(fast_min(key, stored_key), previous_key)
        previous_key = stored_key


@kernel
def _get_axis_group(point: Float64Array, first_axis: int) -> tuple[float, float, float, float]:
    return (
        point[first_axis],
        _get_padded_coordinate(point, first_axis + 1),
        _get_padded_coordinate(point, first_axis + 2),
        _get_padded_coordinate(point, first_axis + 3),
    )


@kernel
def _get_padded_coordinate(point: Float64Array, axis: int) -> float:
    return float(point[axis]) if axis < len(point) else 0.0


@kernel
def _accumulate_axes(
    norm: int,
    axis_count: int,
    total: float,
    buffer: Float64Array,
    lane: int,
    coordinates: tuple[float, float, float, float],
) -> float:
    for axis in range(_AXES_PER_PASS):
        if axis < axis_count:  # With a constant length, this loop is unrolled before the outer loop is vectorized.
            difference = buffer[_get_flat_index(_FIRST_AXIS_ROW + axis, lane)] - coordinates[axis]
            total = accumulate_axis(norm, total, difference)
    return total


@kernel
def _get_flat_index(row: int, lane: int) -> np.uint64:
    """The index is unsigned, because Numba's test for negative indices would prevent vectorization."""
    return np.uint64(row * BUCKET_CAPACITY + lane)
