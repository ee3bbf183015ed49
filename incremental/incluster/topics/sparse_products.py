"""Products of the sparse counts with padded dense matrices, which have a short row for each word or document."""

import numpy as np
from scipy.sparse import csr_array

from incluster.runtime import simd
from incluster.runtime.arrays import Float32Array, Float32Array2D, Float64Array2D, Int32Array
from incluster.runtime.jit import kernel
from incluster.runtime.simd import LANE_COUNT, broadcast_scalar, load_vector, store_vector, sum_lanes
from incluster.topics.count_matrix import CSRArrays, get_document_entries, normalize_rows, to_csr_arrays


def multiply_counts(counts: csr_array, word_matrix: Float32Array2D) -> Float32Array2D:
    """Return `counts @ word_matrix`."""
    result = simd.create_padded_matrix(counts.shape[0], word_matrix.shape[1])
    _gather_documents(to_csr_arrays(counts), word_matrix, result)
    return result


def multiply_counts_transposed(counts: csr_array, document_matrix: Float32Array2D) -> Float32Array2D:
    """Return `counts.T @ document_matrix`."""
    result = simd.create_padded_matrix(counts.shape[1], document_matrix.shape[1])
    _scatter_documents(to_csr_arrays(counts), document_matrix, result)
    return result


def sum_columns(matrix: Float32Array2D) -> Float32Array:
    return np.ones(len(matrix), np.float32) @ matrix  # `sum` is many times slower on short rows.


def to_distributions(word_matrix: Float32Array2D, k: int) -> Float64Array2D:
    """Return the first `k` columns as rows, each scaled to sum to 1."""
    return normalize_rows(word_matrix.T[:k].astype(np.float64, order="C"))


@kernel
def gather_weighted_rows(words: Int32Array, factors: Float32Array, matrix: Float32Array2D, out: Float32Array) -> None:
    """Write `factors @ matrix[words]` to `out`."""
    for start in range(0, matrix.shape[1], LANE_COUNT):
        total = broadcast_scalar(0.0)
        for index in range(len(words)):
            total = total + broadcast_scalar(factors[index]) * load_vector(matrix[np.uint32(words[index])], start)
        store_vector(out, start, total)


@kernel
def scatter_weighted_row(words: Int32Array, factors: Float32Array, row: Float32Array, matrix: Float32Array2D) -> None:
    """Add the outer product of `factors` and `row` to `matrix[words]`."""
    for start in range(0, matrix.shape[1], LANE_COUNT):
        segment = load_vector(row, start)
        for index in range(len(words)):
            target = matrix[np.uint32(words[index])]
            store_vector(target, start, load_vector(target, start) + broadcast_scalar(factors[index]) * segment)


@kernel
def compute_dot_product(x: Float32Array, y: Float32Array) -> np.float32:
    terms = load_vector(x, 0) * load_vector(y, 0)
    for start in range(LANE_COUNT, len(x), LANE_COUNT):
        terms = terms + load_vector(x, start) * load_vector(y, start)
    return sum_lanes(terms)


@kernel
def _gather_documents(corpus: CSRArrays, matrix: Float32Array2D, out: Float32Array2D) -> None:
    for document in range(len(out)):
        words, counts = get_document_entries(corpus, document)
        gather_weighted_rows(words, counts, matrix, out[document])


@kernel
def _scatter_documents(corpus: CSRArrays, matrix: Float32Array2D, out: Float32Array2D) -> None:
    for document in range(len(matrix)):
        words, counts = get_document_entries(corpus, document)
        scatter_weighted_row(words, counts, matrix[document], out)
