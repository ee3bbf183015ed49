"""Fast lower bounds on the distances between high-dimensional vectors.

The exact formulas add their terms sequentially. A reordered sum can be vectorized, and differs only by rounding.
"""

import math

import numpy as np

from incluster.metrics.formulas import COSINE, EUCLIDEAN, MANHATTAN
from incluster.metrics.matrix_products import FLOAT64_ROUNDOFF, compute_product_error_bound
from incluster.metrics.metric_space import MetricSpace, compute_compiled_distance, compute_distances
from incluster.runtime.arrays import Float64Array, FloatVector, Int32Array, Int32Array2D
from incluster.runtime.jit import kernel

_MIN_DIMENSION = 32


@kernel
def has_inexact_bounds(space: MetricSpace) -> bool:
    """Return whether the lower bounds differ from the exact distances."""
    return space.kind in (EUCLIDEAN, MANHATTAN, COSINE) and space.coords64.shape[1] >= _MIN_DIMENSION


@kernel
def estimate_exact_cost(space: MetricSpace) -> int:
    """Return the approximate cost of one exact distance, in lower bounds."""
    return 8 if has_inexact_bounds(space) else 1


@kernel(inline=False)
def compute_lower_bounds(space: MetricSpace, site: int, others: Int32Array, out: Float64Array) -> None:
    if not has_inexact_bounds(space):
        compute_distances(space, site, others, out)
    elif len(space.coords64):
        for index in range(len(others)):
            out[index] = _compute_lower_bound(space.kind, space.coords64[site], space.coords64[others[index]])
    else:
        for index in range(len(others)):
            out[index] = _compute_lower_bound(space.kind, space.coords32[site], space.coords32[others[index]])


@kernel
def compute_point_lower_bounds(space: MetricSpace, point: Float64Array, sites: Int32Array, out: Float64Array) -> None:
    """Write lower bounds on the distances from `point` to `sites`. This requires `has_inexact_bounds(space)`."""
    for index in range(len(sites)):
        if len(space.coords64):
            out[index] = _compute_lower_bound(space.kind, point, space.coords64[sites[index]])
        else:
            out[index] = _compute_lower_bound(space.kind, point, space.coords32[sites[index]])


@kernel(nogil=True)
def filter_pairs(space: MetricSpace, pairs: Int32Array2D, pair_count: int, search_radius: float) -> int:
    """Move to the front the pairs whose embedded distance may be within `search_radius`, and return their number."""
    if not has_inexact_bounds(space):
        return pair_count
    radius, kept_count = search_radius * search_radius / 2 if space.kind == COSINE else search_radius, 0
    for pair in range(pair_count):
        a, b = pairs[pair, 0], pairs[pair, 1]
        if len(space.coords64):
            lower_bound = _compute_lower_bound(space.kind, space.coords64[a], space.coords64[b])
        else:
            lower_bound = _compute_lower_bound(space.kind, space.coords32[a], space.coords32[b])
        pairs[kept_count, 0], pairs[kept_count, 1] = a, b
        kept_count += lower_bound <= radius
    return kept_count


@kernel
def refine_lower_bound(space: MetricSpace, a: int, b: int, lower_bound: float) -> float:
    """Return the exact distance, given the `lower_bound` from `compute_lower_bounds`."""
    return compute_compiled_distance(space, a, b) if has_inexact_bounds(space) else lower_bound


@kernel
def _compute_lower_bound(kind: int, u: FloatVector, v: FloatVector) -> float:
    error = 2 * compute_product_error_bound(len(u), FLOAT64_ROUNDOFF)  # Of this sum, and of the formula's.
    if kind == EUCLIDEAN:
        # The square of a difference below 1e-150 may underflow.
        return math.sqrt(_sum_squared_differences(u, v)) * (1 - error) - 1e-150
    if kind == MANHATTAN:
        return _sum_absolute_differences(u, v) * (1 - error)
    uu, vv, uv = _compute_dot_products(u, v)
    return 1 - uv / (math.sqrt(uu) * math.sqrt(vv)) - error


@kernel(fastmath=True, inline=False)
def _sum_squared_differences(u: FloatVector, v: FloatVector) -> float:
    total = 0.0
    for axis in range(len(u)):
        difference = np.float64(u[axis]) - np.float64(v[axis])
        total += difference * difference
    return total


@kernel(fastmath=True, inline=False)
def _sum_absolute_differences(u: FloatVector, v: FloatVector) -> float:
    total = 0.0
    for axis in range(len(u)):
        total += abs(np.float64(u[axis]) - np.float64(v[axis]))
    return total


@kernel(fastmath=True, inline=False)
def _compute_dot_products(u: FloatVector, v: FloatVector) -> tuple[float, float, float]:
    uu = vv = uv = 0.0
    for axis in range(len(u)):
        a, b = np.float64(u[axis]), np.float64(v[axis])
        uu, vv, uv = uu + a * a, vv + b * b, uv + a * b
    return uu, vv, uv
