"""Conversion of SciPy's sparse arrays, and of dense rows, to `SparseRows` and back."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from incluster.errors import InputError, LimitError, PointError
from incluster.metrics.sparse_rows import SparseRows
from incluster.runtime.arrays import NONE, Float64Array, Float64Array2D, Int32Array, Int64Array, Int64Array2D
from incluster.runtime.jit import kernel

MAX_NARROW_COLUMNS = 4096
"""Sparse rows with at most this many columns are stored dense."""
MAX_SPARSE_COLUMNS = 2**31 - 1
MAX_DENSE_VALUES = 10**9
"""The most values that a sparse matrix may expand to."""


def expand_matrix(matrix: Any) -> NDArray[Any]:
    if math.prod(matrix.shape) > MAX_DENSE_VALUES:
        raise LimitError(
            f"a sparse matrix of shape {matrix.shape} would expand past {MAX_DENSE_VALUES:,} values; "
            "reduce its columns first, with a truncated SVD for example. Rows stay sparse under the cosine, "
            "euclidean, manhattan and jaccard metrics, if the engine's first points are sparse"
        )
    return np.asarray(matrix.toarray())


def compress_matrix(matrix: Any) -> SparseRows:
    """Sum duplicate entries and drop zeros, without modifying `matrix`. A 1-d array is one row."""
    if matrix.ndim > 2 or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"expected rows of real numbers, not a sparse array of {matrix.dtype} with shape {matrix.shape}"
        )
    if matrix.shape[-1] > MAX_SPARSE_COLUMNS:
        raise LimitError(f"a sparse row has at most {MAX_SPARSE_COLUMNS:,} columns, not {matrix.shape[-1]:,}")
    matrix = matrix.tocsr()
    rows, is_canonical = _read_csr_matrix(matrix)
    if not is_canonical:
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        rows, _ = _read_csr_matrix(matrix)
    if matrix.dtype.kind != "f" or matrix.dtype.itemsize > 8:
        _reject_rounded_values(matrix, rows)
    return rows


def compress_coordinates(points: Float64Array2D) -> SparseRows:
    rows, columns = points.nonzero()
    offsets = rows.searchsorted(np.arange(len(points) + 1))
    return SparseRows.from_offsets(offsets, columns, points[rows, columns], points.shape[1])


def concatenate_rows(batches: list[SparseRows]) -> SparseRows:
    offsets, columns, values = zip(*(batch.copy_entries() for batch in batches), strict=True)
    all_offsets = np.concatenate([[0], *map(np.diff, offsets)]).cumsum()
    return SparseRows.from_offsets(all_offsets, np.concatenate(columns), np.concatenate(values), batches[0].dimension)


def _read_csr_matrix(matrix: Any) -> tuple[SparseRows, bool]:
    """Return the rows, and whether they are sorted and have no duplicate column and no zero.

    SciPy's constructor does not check the indices, and its `has_canonical_format` is stale after they are modified.
    """
    offsets, indices, values = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data
    extents, columns = np.empty((len(offsets) - 1, 2), np.int64), np.empty(len(values), np.int32)
    rows = SparseRows(extents, columns, values.astype(np.float64), matrix.shape[-1], False)
    invalid_row, is_canonical = _copy_indices(offsets, indices, rows.values, rows.dimension, extents, columns)
    if invalid_row != NONE:
        cause = f"malformed sparse array: indptr must be sorted, and indices from 0 to {rows.dimension - 1}"
        raise PointError(invalid_row, cause)
    return rows, is_canonical


@kernel
def _copy_indices(
    offsets: Int64Array,
    indices: Int64Array,
    values: Float64Array,
    dimension: int,
    extents: Int64Array2D,
    columns: Int32Array,
) -> tuple[int, bool]:
    """Fill `extents` and `columns`. Return the first malformed row or `NONE`, and whether the rows are canonical."""
    is_canonical = True
    for row in range(len(extents)):
        start, stop = offsets[row], offsets[row + 1]
        if not 0 <= start <= stop <= min(len(indices), len(values)):
            return row, False
        extents[row, 0], extents[row, 1], previous_column = start, stop, NONE
        for entry in range(start, stop):
            if not 0 <= indices[entry] < dimension:
                return row, False
            is_canonical = is_canonical and previous_column < indices[entry] and values[entry] != 0
            columns[entry] = previous_column = indices[entry]
    return NONE, is_canonical


def _reject_rounded_values(matrix: Any, rows: SparseRows) -> None:
    for entry in np.flatnonzero(np.isfinite(rows.values) & (np.abs(rows.values) >= 2**53)):
        if int(rows.values[entry]) != int(matrix.data[entry]):
            row = int(matrix.indptr.searchsorted(entry, side="right")) - 1
            raise PointError(row, f"{matrix.data[entry]} is too large for float64 to hold exactly; subtract an offset")
