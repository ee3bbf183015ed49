"""A batch of sparse points. It is indexed as a dense batch is, in a fraction of the time that SciPy takes."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from incluster.metrics.sparse_formulas import EntryPool, SparseRow, fill_distances
from incluster.runtime.arrays import Float64Array, Int32Array, Int64Array, Int64Array2D

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(slots=True, eq=False)
class SparseRows:
    """The fields are as in `EntryPool`. Selecting rows shares the entries, and a single point is a batch of one."""

    extents: Int64Array2D
    columns: Int32Array
    values: Float64Array
    dimension: int
    is_selection: bool = True  # Whether there may be entries that are in no row.

    ndim = 2

    @classmethod
    def from_offsets(cls, offsets: Any, columns: Any, values: Any, dimension: int) -> Self:
        """Take the arrays of a CSR matrix, whose rows must be sorted and have no zero."""
        extents = np.empty((len(offsets) - 1, 2), np.int64)
        extents[:, 0], extents[:, 1] = offsets[:-1], offsets[1:]
        return cls(
            extents,
            np.require(columns, np.int32, ["C", "W"]),
            np.require(values, np.float64, ["C", "W"]),
            dimension,
            False,
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.extents), self.dimension

    def __len__(self) -> int:
        return len(self.extents)

    def __getitem__(self, index: Any) -> Self:
        extents = np.ascontiguousarray(self.extents[index]).reshape(-1, 2)
        return type(self)(extents, self.columns, self.values, self.dimension)

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    def get_row(self, row: int = 0) -> SparseRow:
        start, stop = self.extents[row].tolist()
        return SparseRow(self.columns[start:stop], self.values[start:stop])

    def get_pool(self, kind: int) -> EntryPool:
        return EntryPool(kind, self.extents, self.columns, self.values)

    def count_entries(self) -> Int64Array:
        """Return the number of entries of each row."""
        return self.extents[:, 1] - self.extents[:, 0]

    def copy_entries(self) -> tuple[Int64Array, Int32Array, Float64Array]:
        """Return the offsets, columns and values of a new CSR matrix."""
        entry_counts, offsets = self.count_entries(), np.zeros(len(self) + 1, np.int64)
        np.cumsum(entry_counts, out=offsets[1:])
        shifts = self.extents[:, 0] - offsets[:-1]
        entries = shifts.repeat(entry_counts) + np.arange(offsets[-1])
        return offsets, self.columns.take(entries), self.values.take(entries)

    def compact_entries(self) -> Self:
        """Return these rows with no entries but their own."""
        return self.from_offsets(*self.copy_entries(), self.dimension)

    def to_matrix(self) -> csr_array:
        from scipy.sparse import csr_array

        offsets, columns, values = self.copy_entries()
        # SciPy keeps 64-bit indices, which many estimators of scikit-learn reject.
        return csr_array((values, columns, offsets.astype(np.int32 if len(values) < 2**31 else np.int64)), self.shape)

    def to_vector(self) -> csr_array:
        """Return a copy of the first row as a 1-d array."""
        from scipy.sparse import csr_array

        columns, values = self.get_row()
        return csr_array((values, columns, np.array([0, len(values)], np.int32)), (self.dimension,), copy=True)

    def compute_distances(self, kind: int, point: SparseRows) -> Float64Array:
        """Return the distance from `point` to each row."""
        distances = np.empty(len(self))
        fill_distances(self.get_pool(kind), point.get_row(), distances)
        return distances


def is_sparse_array(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # Importing it for this check would slow every start-up.
    return sparse is not None and bool(sparse.issparse(value))
