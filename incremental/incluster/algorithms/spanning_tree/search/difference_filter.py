"""A second filter, for the pairs that the error bounds of matrix products cannot separate.

Squared differences of the same float32 vectors avoid catastrophic cancellation, so they resolve far tighter clusters.
"""

import math

import numpy as np

from incluster.algorithms.spanning_tree.levels import get_level
from incluster.metrics.matrix_products import FLOAT32_ROUNDOFF, CenteredVectors
from incluster.runtime.arrays import Float32Array2D, Float64Array, Int32Array
from incluster.runtime.jit import kernel


def filter_candidates(
    vectors: CenteredVectors, reduced_core: Float64Array, row: int, candidates: Int32Array, upper_bound: float
) -> tuple[Int32Array, float]:
    """Tighten `upper_bound` on the minimum scaled squared distance with the pairs from `row` to `candidates`.

    Each is raised to the `reduced_core` of its rows. Return the candidates that may be within the new bound, and it.
    """
    lower_bounds = np.empty(len(candidates))
    upper_bound = min(upper_bound, _compute_bounds(vectors, reduced_core, row, candidates, lower_bounds))
    return candidates[lower_bounds <= upper_bound], upper_bound


@kernel
def _compute_bounds(
    vectors: CenteredVectors, reduced_core: Float64Array, row: int, candidates: Int32Array, lower_bounds: Float64Array
) -> float:
    """Write a lower bound on each squared distance, and return an upper bound on their minimum."""
    upper_bound = np.inf
    for index, candidate in enumerate(candidates):
        distance = math.sqrt(_compute_squared_distance(vectors.values, row, candidate))
        norm_sum = math.sqrt(vectors.squared_norm_upper[row]) + math.sqrt(vectors.squared_norm_upper[candidate])
        error = vectors.relative_error * distance + 2 * FLOAT32_ROUNDOFF * norm_sum + math.sqrt(vectors.absolute_error)
        lower_bounds[index] = get_level(reduced_core, row, candidate, max(distance - error, 0.0) ** 2)
        upper_bound = min(upper_bound, get_level(reduced_core, row, candidate, (distance + error) ** 2))
    return upper_bound


@kernel(inline=False, fastmath=True)
def _compute_squared_distance(values: Float32Array2D, row: int, other_row: int) -> float:
    total = np.float32(0)
    for axis in range(values.shape[1]):
        difference = values[row, axis] - values[other_row, axis]
        total += difference * difference
    return float(np.float64(total))
