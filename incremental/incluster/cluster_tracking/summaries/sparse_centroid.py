"""The centroid of sparse rows, which is sparse too."""

from typing import Any

import numpy as np

from incluster.cluster_tracking.summaries.centroid import Centroid
from incluster.metrics.sparse_rows import SparseRows
from incluster.runtime.arrays import Float64Array, Int32Array
from incluster.store.store import Store

_UNIT_EXPONENT = 2 * 1074
"""Every product of two float64 values is an integer multiple of 2 to the negative of this power."""


class SparseCentroid(Centroid):
    """A change costs O(entries of its row)."""

    def __init__(self, store: Store, sites: Int32Array) -> None:
        self._column_sums: dict[int, int] = {}  # Exact and nonzero.
        super().__init__(store, sites)

    def _add_points(self, sites: Int32Array, weights: Float64Array) -> None:
        sums, rows = self._column_sums, self._store.get_sparse_rows(sites)
        _, columns, values = rows.copy_entries()
        entry_weights = weights.repeat(rows.count_entries())
        for column, value, weight in zip(columns.tolist(), values.tolist(), entry_weights.tolist(), strict=True):
            if total := sums.pop(column, 0) + _multiply_to_units(value, weight):
                sums[column] = total

    def _compute_centroid(self) -> Any:
        columns, unit_count = np.array(sorted(self._column_sums), np.int32), 1 << _UNIT_EXPONENT
        means = np.array([self._column_sums[column] / unit_count for column in columns.tolist()])
        means /= self.weight_expansion[0]
        is_nonzero, dimension = means != 0, self._store.dimension or 0
        return SparseRows.from_offsets([0, is_nonzero.sum()], columns[is_nonzero], means[is_nonzero], dimension)


def _multiply_to_units(x: float, y: float) -> int:
    (x_numerator, x_denominator), (y_numerator, y_denominator) = x.as_integer_ratio(), y.as_integer_ratio()
    return x_numerator * y_numerator << _UNIT_EXPONENT + 2 - x_denominator.bit_length() - y_denominator.bit_length()
