"""Distance matrices: completing a triangle, validating the result, and detecting one that was given as points."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from incluster.errors import InputError
from incluster.runtime.arrays import Float64Array, Float64Array2D

MIN_PREFIX_ROWS = 16
"""The first rows of a longer input identify a matrix only if there are at least this many."""

_MAX_TESTED_SIZE = 16 * MIN_PREFIX_ROWS
_ROUNDING_RTOL = 1e-5  # Covers float32 arithmetic and six printed digits; text does not record its precision.


class DistanceMatrix(NamedTuple):
    distances: Float64Array2D
    labels: list[Any] | None
    is_triangular: bool


def build_matrix(rows: Sequence[Float64Array]) -> DistanceMatrix:
    """`rows` form a square matrix or either triangle, with or without the diagonal. NaN is an empty cell."""
    distances = _align_rows(rows)
    is_triangular = False
    upper_mask = ~np.tri(len(distances), dtype=bool)
    for mask in (upper_mask, upper_mask.T):
        if mask.any() and not np.nan_to_num(distances[mask]).any():  # Empty, or zero-filled as by `numpy.tril`.
            distances[mask], is_triangular = distances.T[mask], True
            break
    np.fill_diagonal(distances, np.nan_to_num(distances.diagonal(), posinf=np.inf, neginf=-np.inf))
    return DistanceMatrix(_validate_distances(distances), None, is_triangular)


def _align_rows(rows: Sequence[Float64Array]) -> Float64Array2D:
    """Copy `rows` into a square array of NaN. A triangle without its diagonal has one row fewer than points."""
    lengths, size, first_row_index = list(map(len, rows)), len(rows), 0
    is_shrinking = all(length == next_length + 1 for length, next_length in pairwise(lengths))
    is_upper = size > 1 and lengths[-1] <= 1 and is_shrinking
    if is_upper:
        size += lengths[-1] == 1 and any(row[0] != 0 for row in rows)
    elif lengths == list(range(1, size + 1)) and any(row[-1] != 0 for row in rows):
        size, first_row_index = size + 1, 1
    elif all(len(row) == size + 1 and np.isnan(row[: index + 1]).all() for index, row in enumerate(rows)):
        size += 1
    if not size - 1 <= max(lengths) <= size:
        raise InputError(f"expected a square or triangular matrix, not {len(rows):,} rows of {max(lengths):,} values")
    distances = np.full((size, size), np.nan)
    for index, row in enumerate(rows, first_row_index):
        start = size - len(row) if is_upper else 0
        distances[index, start : start + len(row)] = row
    return distances


def _validate_distances(distances: Float64Array2D) -> Float64Array2D:
    """Return `distances` without rounding error, or raise `InputError` for the first invalid entry."""
    positive = distances[(distances > 0) & (distances < np.inf)]
    tolerance = _ROUNDING_RTOL * np.median(positive) if len(positive) else 0.0
    for is_invalid, cause in (
        (np.isnan(distances), "is missing"),
        (distances < -tolerance, "is {value}, which is negative"),
        (np.diag(distances.diagonal() > tolerance), "is {value}, but the diagonal must be 0"),
        (~np.isclose(distances, distances.T, _ROUNDING_RTOL, tolerance), "is {value}, but its transpose is {mirrored}"),
    ):
        if is_invalid.any():
            row, column = divmod(int(is_invalid.argmax()), len(distances))
            cause = cause.format(value=distances[row, column], mirrored=distances[column, row])
            raise InputError(f"the distance in row {row + 1}, column {column + 1} of the matrix {cause}")
    symmetric: Float64Array2D = np.minimum(distances, distances.T).clip(0)
    np.fill_diagonal(symmetric, 0)
    return symmetric


def is_probable_matrix(matrix: DistanceMatrix) -> bool:
    """Very small or mostly zero tables are valid matrices by coincidence."""
    size = len(matrix.distances)
    positive_count = int(np.count_nonzero(matrix.distances))
    return size >= (4 if matrix.is_triangular else 3) and 2 * positive_count > size * (size - 1)


def reject_matrix_points(points: NDArray[Any]) -> None:
    """Raise `InputError` if `points`, the first rows of an input, are those of a distance matrix."""
    row_count, dimension = points.shape
    if row_count == dimension or MIN_PREFIX_ROWS <= row_count < dimension:
        size = min(row_count, _MAX_TESTED_SIZE)
        try:
            matrix = build_matrix(list(points[:size, :size]))
        except InputError:
            return
        if is_probable_matrix(matrix):
            raise create_matrix_error(matrix, may_be_points=True)


def create_matrix_error(matrix: DistanceMatrix, may_be_points: bool) -> InputError:
    shape = "triangular " if matrix.is_triangular else ""
    alternative = ", or --metric euclidean if its rows are points" if may_be_points else ""
    return InputError(f"the input looks like a {shape}distance matrix; give --metric precomputed{alternative}")
