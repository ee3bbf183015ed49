"""Stage 3: find each cluster's catchwords, and average the documents in which they are most frequent.

A count times its document's `scale` is the word's frequency in it, up to a factor that is constant across the corpus.
"""

import numpy as np
from scipy.sparse import csr_array

from incluster.runtime import simd
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int32Array, Int64Array
from incluster.topics import sparse_products
from incluster.topics.count_matrix import compute_document_quota
from incluster.topics.order_statistics import sort_counts_by_group


def find_catchwords(
    counts: csr_array, scale: Float64Array, labels: Int32Array, k: int, e2: float, rho: float
) -> list[Int64Array]:
    """Return each cluster's catchwords, in descending order of their margin over the other clusters."""
    document_count, word_count = counts.shape
    rank, frequencies = compute_document_quota(e2, document_count, k), np.zeros((k, word_count))
    sorted_counts = sort_counts_by_group(counts, scale, labels, rank)
    frequencies.put(sorted_counts.group_keys, sorted_counts.get_nth_largest(rank))
    best_cluster, max_frequency = frequencies.argmax(axis=0), frequencies.max(axis=0)
    frequencies[best_cluster, np.arange(word_count)] = 0
    second_frequency = frequencies.max(axis=0)
    catchwords = np.flatnonzero(max_frequency > rho * second_frequency)
    catchwords = catchwords[np.argsort((second_frequency - max_frequency)[catchwords], kind="stable")]
    return [catchwords[best_cluster[catchwords] == label] for label in range(k)]


def estimate_topics(
    counts: csr_array, scale: Float64Array, labels: Int32Array, catchwords: list[Int64Array], sizes: Int64Array
) -> Float64Array2D:
    """Average the `sizes[label]` documents with the most catchword mass, or the cluster if it has no catchwords."""
    (document_count, word_count), k = counts.shape, len(catchwords)
    is_catchword, weights = simd.create_padded_matrix(word_count, k), simd.create_padded_matrix(document_count, k)
    for label, words in enumerate(catchwords):
        is_catchword[words, label] = 1
    masses = sparse_products.multiply_counts(counts, is_catchword)
    for label, (words, size) in enumerate(zip(catchwords, sizes, strict=True)):
        selected = np.argpartition(masses[:, label] * scale, -size)[-size:] if len(words) else labels == label
        weights[selected, label] = scale[selected]
    return sparse_products.to_distributions(sparse_products.multiply_counts_transposed(counts, weights), k)
