"""Sparse matrices with a row for each document and a column for each word."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from incluster.errors import InputError
from incluster.runtime.arrays import Float32Array, Float64Array, Int32Array, Int64Array
from incluster.runtime.jit import kernel

DIVISION_EPSILON = 1e-30
"""Added to a divisor that may be 0, as for an unused word or a padding column."""
_MAX_COUNT = 1e15
"""This limit keeps float32 sums far from overflow."""


class CSRArrays(NamedTuple):
    """The arrays of a CSR matrix, in the types that kernels require."""

    indptr: Int64Array
    indices: Int32Array
    data: Float32Array


def to_csr_arrays(counts: csr_array) -> CSRArrays:
    return CSRArrays(counts.indptr.astype(np.int64), np.asarray(counts.indices, np.int32), counts.data)


@kernel
def get_document_entries(corpus: CSRArrays, document: int) -> tuple[Int32Array, Float32Array]:
    """Return a document's words and their counts."""
    entries = slice(corpus.indptr[document], corpus.indptr[document + 1])
    return corpus.indices[entries], corpus.data[entries]


def canonicalize_counts(matrix: Any) -> csr_array:
    """Return a float32 copy without duplicate entries or explicit zeros.

    A document whose mean entry is below 1 holds proportions or weights, not counts, and is scaled to a mean of 1.
    """
    counts = csr_array(matrix, copy=True)
    counts.sum_duplicates()
    min_count, max_count = float(counts.data.min(initial=1)), float(counts.data.max(initial=1))
    if min_count < 0:
        entry = counts.data.argmin()
        raise InputError(
            f"Negative values in data: document {counts.indptr.searchsorted(entry, 'right') - 1} "
            f"has the count {min_count:g} for word {counts.indices[entry]}"
        )
    if max_count > _MAX_COUNT:
        raise InputError(f"a count is {max_count:g}, and the limit is {_MAX_COUNT:g}")
    if min_count < 1:
        counts.eliminate_zeros()
        entry_counts = np.diff(counts.indptr)
        mean_entries = compute_document_lengths(counts) / entry_counts.clip(1)
        counts.data = counts.data / np.minimum(mean_entries, 1).repeat(entry_counts)
        counts.data[counts.data < np.finfo(np.float32).tiny] = 0
        counts.eliminate_zeros()
    counts.data = counts.data.astype(np.float32, copy=False)
    if counts.nnz < 2**31:  # Otherwise `to_csr_arrays` would convert the indices on every pass.
        counts.indices, counts.indptr = np.asarray(counts.indices, np.int32), np.asarray(counts.indptr, np.int32)
    return counts


def compute_document_lengths(counts: csr_array) -> Float64Array:
    return np.asarray(counts.sum(axis=1), np.float64)


def sum_by_word(counts: csr_array, values: Float32Array) -> Float32Array:
    """Return the column sums of `replace_values(counts, values)`, without the overhead of two SciPy constructors."""
    sums = np.zeros(counts.shape[1], np.float32)
    _accumulate_by_word(np.asarray(counts.indices, np.int32), values, sums)
    return sums


@kernel
def _accumulate_by_word(words: Int32Array, values: Float32Array, sums: Float32Array) -> None:
    for index in range(len(words)):
        sums[np.uint32(words[index])] += values[index]


def cap_document_lengths(counts: csr_array, max_length: float) -> csr_array:
    """Scale each document that is longer than `max_length` down to that length."""
    lengths = compute_document_lengths(counts)
    if lengths.max() <= max_length:
        return counts
    factors = (max_length / lengths.clip(max_length)).astype(np.float32)
    return replace_values(counts, counts.data * factors.repeat(np.diff(counts.indptr)))


def replace_values(counts: csr_array, values: Float32Array) -> csr_array:
    return csr_array((values, counts.indices, counts.indptr), counts.shape)


def normalize_rows(values: Any) -> NDArray[Any]:
    """Scale each row to sum to 1."""
    return np.asarray(values / values.sum(axis=-1, keepdims=True))


def compute_document_quota(factor: float, document_count: int, k: int) -> int:
    """Return `factor * document_count / 2k`, rounded down and clipped to [1, `document_count`]."""
    return int(min(max(factor * document_count / (2 * k), 1), document_count))
