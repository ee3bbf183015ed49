"""Projection of documents onto the leading singular vectors, by randomized subspace iteration."""

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array

from incluster.runtime import simd
from incluster.runtime.arrays import Float32Array2D, Float64Array2D, Int64Array
from incluster.topics.count_matrix import DIVISION_EPSILON, sum_by_word
from incluster.topics.sparse_products import multiply_counts, multiply_counts_transposed

_OVERSAMPLING = 3
"""The singular vector of a rare topic may rank just below some that are only noise."""


def project_documents(matrix: csr_array, sample: Int64Array, k: int, iterations: int, rng: Generator) -> Float64Array2D:
    """Project each document onto `k + _OVERSAMPLING` singular vectors of the `sample` rows, and normalize it.

    Common words are down-weighted first, or their noise would displace rare topics from the subspace.
    """
    rows = matrix[sample] if len(sample) < matrix.shape[0] else matrix
    squared_norms = sum_by_word(rows, rows.data**2)[:, None]
    damping = (1 + squared_norms + 0.2 * squared_norms.mean()) ** -0.45
    left = simd.create_padded_matrix(len(sample), k + _OVERSAMPLING)
    rng.random(dtype=np.float32, out=left)
    left -= 0.5
    for step in range(iterations + 1):
        right = _orthonormalize_columns(multiply_counts_transposed(rows, left) * damping)
        right *= damping
        if step < iterations:
            left = _orthonormalize_columns(multiply_counts(rows, right))
    projected = multiply_counts(matrix, right)[:, : k + _OVERSAMPLING].astype(np.float64)
    projected /= np.sqrt(np.einsum("ij,ij->i", projected, projected) + DIVISION_EPSILON)[:, None]
    return projected


def _orthonormalize_columns(matrix: Float32Array2D) -> Float32Array2D:
    """Return the left singular vectors, the leading one first. Those within rounding error have norms below 1."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix.T @ matrix)
    eigenvectors /= np.sqrt(np.maximum(eigenvalues, 1e-6 * eigenvalues[-1] + DIVISION_EPSILON))
    return np.matmul(matrix, eigenvectors[:, ::-1].copy(), out=simd.create_padded_matrix(*matrix.shape))
