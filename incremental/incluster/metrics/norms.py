"""The three norms that spatial filters use. A *reduced distance* is a distance, left squared under `L2`.

The `compute_` functions add their terms in axis order. The `estimate_` functions are faster under `L2`, but may
reorder the sum, so their callers must allow for a rounding error.
"""

from incluster.runtime.arrays import Float64Array
from incluster.runtime.jit import kernel

L1, L2, L_INF = 1, 2, 3

_MIN_VECTORIZED_DIMENSION = 8


@kernel
def to_reduced_distance(norm: int, distance: float) -> float:
    return distance * distance if norm == L2 else distance


@kernel
def accumulate_axis(norm: int, reduced_distance: float, difference: float) -> float:
    """Extend `reduced_distance` by the coordinate `difference` along one more axis."""
    if norm == L2:
        return reduced_distance + difference * difference
    return reduced_distance + abs(difference) if norm == L1 else max(reduced_distance, abs(difference))


@kernel(hot=True)
def compute_reduced_distance(norm: int, u: Float64Array, v: Float64Array) -> float:
    if norm == L2 and len(u) == 2:  # The most common case is unrolled, because so short a loop is slow.
        return accumulate_axis(L2, accumulate_axis(L2, 0.0, u[0] - v[0]), u[1] - v[1])
    total = 0.0
    for axis in range(len(u)):
        total = accumulate_axis(norm, total, u[axis] - v[axis])
    return total


@kernel(hot=True)
def compute_reduced_box_distance(
    norm: int, low: Float64Array, high: Float64Array, other_low: Float64Array, other_high: Float64Array
) -> float:
    """Return the minimum reduced distance between two boxes. For a point, pass it as both corners."""
    total = 0.0
    for axis in range(len(low)):
        separation = _compute_interval_distance(low[axis], high[axis], other_low[axis], other_high[axis])
        total = accumulate_axis(norm, total, separation)
    return total


@kernel
def estimate_reduced_distance(norm: int, u: Float64Array, v: Float64Array) -> float:
    if norm == L2 and len(u) >= _MIN_VECTORIZED_DIMENSION:
        return _estimate_squared_box_distance(len(u), u, u, v, v)
    return compute_reduced_distance(norm, u, v)


@kernel
def estimate_reduced_box_distance(
    norm: int, low: Float64Array, high: Float64Array, other_low: Float64Array, other_high: Float64Array
) -> float:
    if norm != L2:
        return compute_reduced_box_distance(norm, low, high, other_low, other_high)
    # A short loop is slow unless its length is a constant, and a long loop unless it is vectorized.
    if len(low) == 2:
        return _estimate_squared_box_distance(2, low, high, other_low, other_high)
    if len(low) == 3:
        return _estimate_squared_box_distance(3, low, high, other_low, other_high)
    return _estimate_squared_box_distance(len(low), low, high, other_low, other_high)


@kernel(fastmath=True)
def _estimate_squared_box_distance(
    dimension: int, low: Float64Array, high: Float64Array, other_low: Float64Array, other_high: Float64Array
) -> float:
    total = 0.0
    for axis in range(dimension):
        total += _compute_interval_distance(low[axis], high[axis], other_low[axis], other_high[axis]) ** 2
    return total


@kernel
def _compute_interval_distance(low: float, high: float, other_low: float, other_high: float) -> float:
    """This is a separate kernel so that a caller's `fastmath` cannot reorder the subtractions."""
    return max(max(low - other_high, other_low - high), 0.0)
