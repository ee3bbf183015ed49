"""A user's own graph: a sparse matrix of distances, in which an absent pair is at infinite distance."""

from base64 import b64decode, b64encode
from typing import Any, NamedTuple

import numpy as np

from incluster.errors import InputError
from incluster.metrics.base import Points
from incluster.metrics.precomputed import clip_rounding_errors, find_invalid_entries
from incluster.metrics.python_metrics import RowIndexMetric
from incluster.metrics.sparse_rows import is_sparse_array
from incluster.runtime.arrays import Float64Array, Int32Array, Int64Array

_MAX_ROW_COUNT = 2**31 - 1
_STORED_DTYPES = {"offsets": "<i8", "columns": "<i4", "distances": "<f8"}


class SparseDistances(NamedTuple):
    """A symmetric CSR matrix with sorted columns. Its entries are finite, and include the whole diagonal."""

    offsets: Int64Array
    columns: Int32Array
    distances: Float64Array


class SparsePrecomputedMetric(RowIndexMetric):
    def __init__(self, distances: Any) -> None:
        super().__init__("precomputed")
        self.graph = _read_distances(distances)

    @property
    def is_indexed(self) -> bool:
        return True

    def count_rows(self) -> int:
        return len(self.graph.offsets) - 1

    def compute_distances(self, point: Any, others: Points) -> Float64Array:
        row, targets = int(point[0]), others[:, 0].astype(np.int32)
        entries = slice(*self.graph.offsets[row : row + 2])
        columns, distances = self.graph.columns[entries], self.graph.distances[entries]
        indices = columns[:-1].searchsorted(targets)
        return np.where(columns[indices] == targets, distances[indices], np.inf)


def are_sparse_distances(value: Any) -> bool:
    """Return whether `value` is a SciPy sparse matrix, or the result of `serialize_distances`."""
    return is_sparse_array(value) or (type(value) is dict and value.keys() == _STORED_DTYPES.keys())


def serialize_distances(distances: Any) -> dict[str, str]:
    """Return a JSON object that is equal for all matrices of the same graph."""
    if type(distances) is dict:
        return distances
    graph = _read_distances(distances)
    return {name: b64encode(getattr(graph, name).astype(dtype)).decode() for name, dtype in _STORED_DTYPES.items()}


def _read_distances(distances: Any) -> SparseDistances:
    if type(distances) is dict:
        arrays = (np.frombuffer(bytearray(b64decode(distances[name])), dtype) for name, dtype in _STORED_DTYPES.items())
        return SparseDistances._make(arrays)
    _validate_format(distances)
    return _symmetrize_entries(distances.tocoo())


def _validate_format(matrix: Any) -> None:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.shape[0] > _MAX_ROW_COUNT:
        raise InputError(f"the precomputed distances must be a square matrix of under 2³¹ rows, not {matrix.shape}")
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"the precomputed distances must be real numbers, not {matrix.dtype}")
    if matrix.format in ("bsr", "dia") and matrix.nnz != matrix.count_nonzero():
        raise InputError(
            f"a zero in a {matrix.format.upper()} matrix may be padding or an edge of length 0; "
            "convert the precomputed distances to CSR or COO, and call eliminate_zeros() if they are padding"
        )


def _symmetrize_entries(matrix: Any) -> SparseDistances:
    """Validate a COO matrix, and mirror each entry whose transpose is absent."""
    size, rows, columns = matrix.shape[0], matrix.row.astype(np.int64), matrix.col.astype(np.int64)
    # The key sorts an entry of the upper triangle directly before its transpose.
    keys = 2 * (np.minimum(rows, columns) * size + np.maximum(rows, columns)) + (rows > columns)
    order = keys.argsort()
    keys, rows, columns = keys[order], rows[order], columns[order]
    values = clip_rounding_errors(matrix.data[order].astype(np.float64))

    def reject_entries(is_invalid: Any, requirement: str, partners: Any = None) -> None:
        for index in np.flatnonzero(is_invalid):
            entries = dict.fromkeys([index] if partners is None else [index, partners[index]])
            causes = (f"entry [{rows[entry]}, {columns[entry]}] is {values[entry]}" for entry in entries)
            raise InputError(f"the precomputed distances {requirement}; {' and '.join(causes)}")

    reject_entries(~(values >= 0), "must not be negative or NaN")
    reject_entries(keys[1:] == keys[:-1], "must not repeat an entry, which SciPy would sum", range(1, len(keys)))
    transposes, first_of_pair = np.arange(len(keys)), np.flatnonzero(keys[1:] // 2 == keys[:-1] // 2)
    transposes[first_of_pair], transposes[first_of_pair + 1] = first_of_pair + 1, first_of_pair
    is_invalid = find_invalid_entries(values, values[transposes], rows == columns)
    reject_entries(is_invalid, "must be symmetric, with zeros on the diagonal", transposes)
    values = np.minimum(values, values[transposes]) + 0.0
    is_edge = (rows != columns) & (values < np.inf)
    is_edge[first_of_pair + 1] = False
    return _build_symmetric_csr(size, rows[is_edge], columns[is_edge], values[is_edge])


def _build_symmetric_csr(size: int, rows: Int64Array, columns: Int64Array, values: Float64Array) -> SparseDistances:
    from scipy.sparse import csr_array

    diagonal = np.arange(size)
    coordinates = np.concatenate([rows, columns, diagonal]), np.concatenate([columns, rows, diagonal])
    matrix = csr_array((np.concatenate([values, values, np.zeros(size)]), coordinates), shape=(size, size))
    matrix.sort_indices()
    return SparseDistances(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data)
