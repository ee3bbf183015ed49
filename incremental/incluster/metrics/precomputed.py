"""Validation of precomputed distances, which may carry the rounding error of the type that they were computed in."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from incluster.errors import InputError
from incluster.runtime.arrays import Float64Array2D

_MAX_ERROR_IN_EPSILONS = 128
"""The accepted error of a dot product, in units of the machine epsilon."""
_RELATIVE_TOLERANCE = 1e-6


def clip_rounding_errors(distances: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return `distances`, of any shape, with 0 for each value that is negative only by rounding. Never modify it."""
    if not distances.min(initial=0) < 0:
        return distances
    return np.where((distances < 0) & (distances >= -_estimate_rounding_error(distances)), 0.0, distances)


def validate_distance_matrix(distances: Any) -> Float64Array2D:
    """Return a float64 copy of `distances` that is exactly symmetric, non-negative and zero on the diagonal."""
    try:
        matrix = np.asarray(distances, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"the precomputed distances must be a square matrix of numbers: {error}") from error
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"the precomputed distances must be a square matrix, not {matrix.shape}")
    matrix = clip_rounding_errors(matrix)
    _reject_entries(matrix, ~(matrix >= 0), "must not be negative or NaN")
    is_invalid = find_invalid_entries(matrix, matrix.T, np.eye(len(matrix), dtype=bool))
    _reject_entries(matrix, is_invalid, "must be symmetric, with zeros on the diagonal")
    symmetric: Float64Array2D = np.minimum(matrix, matrix.T) + 0.0
    np.fill_diagonal(symmetric, 0)
    return symmetric


def find_invalid_entries(
    values: NDArray[np.float64], transposed_values: NDArray[np.float64], is_diagonal: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Mark the entries that differ by more than rounding from their transpose or, on the diagonal, from 0."""

    def compare_entries(diagonal_tolerance: float, symmetry_tolerance: float) -> NDArray[np.bool_]:
        differs = ~np.isclose(values, transposed_values, rtol=_RELATIVE_TOLERANCE, atol=symmetry_tolerance)
        differs[is_diagonal] = values[is_diagonal] > diagonal_tolerance
        return differs

    # The square root of a rounded squared distance has an error far above the machine epsilon.
    tolerance = _RELATIVE_TOLERANCE * values.max(initial=0, where=np.isfinite(values))
    is_invalid = compare_entries(tolerance, _RELATIVE_TOLERANCE * tolerance)
    if is_invalid.any():
        rounding_error = _estimate_rounding_error(values)
        is_invalid &= compare_entries(rounding_error, rounding_error)
    return is_invalid


def _reject_entries(matrix: Float64Array2D, is_invalid: NDArray[np.bool_], requirement: str) -> None:
    if is_invalid.any():
        row, column = divmod(int(is_invalid.argmax()), len(matrix))
        raise InputError(f"the precomputed distances {requirement}; entry [{row}, {column}] is {matrix[row, column]}")


def _estimate_rounding_error(distances: NDArray[np.float64]) -> float:
    """The precision is inferred from the values, because a list or a database does not keep their dtype."""
    finite = distances[np.isfinite(distances)]
    with np.errstate(over="ignore"):
        is_float32 = np.array_equal(finite.astype(np.float32), finite)
    dtypes = (np.float32, np.float64) if is_float32 else (np.float64,)
    return max(_bound_rounding_error(finite, float(np.finfo(dtype).eps)) for dtype in dtypes)


def _bound_rounding_error(values: NDArray[np.float64], epsilon: float) -> float:
    scale = float(np.abs(values).max(initial=0))
    # The error of `1 - similarity` is relative to 1, not to the result. Its results are multiples of epsilon / 2.
    if scale < 1 and not np.fmod(values, epsilon / 2).any():
        scale = 1.0
    # With the cap, a sentinel such as -1 is rejected even if the other distances are large.
    return min(_MAX_ERROR_IN_EPSILONS * epsilon * scale, math.sqrt(epsilon))
