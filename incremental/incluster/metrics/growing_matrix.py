"""A matrix of precomputed distances that grows by appending rows."""

from typing import Any

import numpy as np

from incluster.errors import InputError
from incluster.metrics.base import MAX_MAGNITUDE
from incluster.metrics.precomputed import clip_rounding_errors
from incluster.metrics.python_metrics import PrecomputedMetric
from incluster.runtime.arrays import Float64Array2D, Int64Array


def validate_precomputed_distances(rows: Any) -> Float64Array2D:
    distances = clip_rounding_errors(np.asarray(rows, np.float64))
    if (distances < 0).any():
        raise InputError("Negative values in data: precomputed distances must be at least 0")
    if not (distances <= MAX_MAGNITUDE).all():
        raise InputError(f"precomputed distances must not be NaN, infinite or larger than {MAX_MAGNITUDE:g}")
    return distances


class GrowingMatrix(PrecomputedMetric):
    """A point is a row index. `matrix` is a view of a larger array, so a new row costs amortized O(n)."""

    def __init__(self) -> None:
        super().__init__({"distances": np.zeros((0, 0))})
        self._room = self.matrix  # The backing array. Pickles store it under this name.

    def extend_duplicate_rows(self, rows: Float64Array2D) -> Float64Array2D:
        """If all `rows` duplicate rows of the matrix, append their pairwise distances. Otherwise return `rows`."""
        if rows.shape[1] != len(self.matrix):
            return rows
        original_rows = rows.argmin(axis=1)
        expected = self.matrix[original_rows]
        # The matrix was made symmetric, which may have changed it by a rounding error.
        are_duplicates = np.allclose(rows, expected, rtol=1e-6, atol=1e-12 * expected.max())
        return np.hstack([expected, expected[:, original_rows]]) if are_duplicates else rows

    def append_rows(self, rows: Any) -> Int64Array:
        """Add points, given their distances to all existing points and then to each other. Return their indices."""
        rows, old_size = validate_precomputed_distances(rows), len(self.matrix)
        if rows.ndim != 2 or rows.shape[1] != old_size + len(rows):
            shape = f"of shape (m, {old_size} + m) for m new points" if old_size else "square"
            raise InputError(f"the matrix of precomputed distances must be {shape}, not {rows.shape}")
        new_block, size = PrecomputedMetric({"distances": rows[:, old_size:]}).matrix, rows.shape[1]
        if size > len(self._room):
            self._room = np.pad(self.matrix, (0, max(len(rows), old_size // 4)))
        matrix = self.matrix = self._room[:size, :size]
        matrix[old_size:, :old_size], matrix[:old_size, old_size:] = rows[:, :old_size], rows[:, :old_size].T
        matrix[old_size:, old_size:] = new_block
        return np.arange(old_size, size)
