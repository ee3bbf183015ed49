"""Stage 1: keep a word only in the documents where it is frequent, with the same value in all of them.

Each count is multiplied by its document's `scale`, which normalizes it to the mean length, and rounded half up.
"""

import math

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import binom

from incluster.runtime.arrays import Float64Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.topics.count_matrix import CSRArrays, compute_document_quota, get_document_entries, to_csr_arrays
from incluster.topics.order_statistics import sort_counts_by_group

_ROUNDING_OFFSET = 0.5 - 2.0**-12
"""Slightly below 0.5, so that a half rounds up despite the rounding error of scaling."""


def compute_rank_thresholds(counts: csr_array, scale: Float64Array, k: int, e1: float) -> Float64Array:
    """Return each word's count at rank `document_count / 2k`, decremented while too many documents tie at it."""
    document_count, word_count = counts.shape
    rank, thresholds = compute_document_quota(1, document_count, k), np.ones(word_count)
    single_cluster = create_int32_array(document_count)
    sorted_counts = sort_counts_by_group(counts, scale, single_cluster, rank, min_value=1 + _ROUNDING_OFFSET)
    level = np.floor(sorted_counts.get_nth_largest(rank) + np.float64(1 - _ROUNDING_OFFSET))
    while True:
        above_counts = sorted_counts.count_at_least(level + _ROUNDING_OFFSET)
        tie_counts = sorted_counts.count_at_least(level - (1 - _ROUNDING_OFFSET)) - above_counts
        if not (has_excess_ties := tie_counts >= 3 * e1 * document_count / k).any():
            break
        level -= has_excess_ties
    thresholds[sorted_counts.group_keys] = level
    return thresholds


def compute_binomial_thresholds(counts: csr_array, scale: Float64Array, significance: float) -> Float64Array:
    """Return each word's smallest count at which a binomial test rejects its corpus rate."""
    word_totals = scale @ counts
    mean_length = math.floor(word_totals.sum() / len(scale) + (1 - _ROUNDING_OFFSET))
    return np.asarray(binom.isf(significance, mean_length, word_totals / word_totals.sum()) + 1)


def apply_thresholds(counts: csr_array, scale: Float64Array, thresholds: Float64Array) -> csr_array:
    """Replace each count with the square root of its word's threshold if it reaches the threshold, or else with 0."""
    indptr = np.zeros(len(scale) + 1, np.int64)
    out = CSRArrays(indptr, np.empty(counts.nnz, np.int32), np.empty(counts.nnz, np.float32))
    _filter_entries(to_csr_arrays(counts), scale, thresholds - (1 - _ROUNDING_OFFSET), np.sqrt(thresholds), out)
    end = out.indptr[-1]
    return csr_array((out.data[:end], out.indices[:end], out.indptr.astype(counts.indptr.dtype)), counts.shape)


@kernel
def _filter_entries(
    corpus: CSRArrays, scale: Float64Array, min_counts: Float64Array, values: Float64Array, out: CSRArrays
) -> None:
    end = 0
    for document in range(len(scale)):
        (words, counts), factor = get_document_entries(corpus, document), scale[document]
        for index in range(len(words)):
            word = np.uint32(words[index])
            out.indices[np.uint64(end)], out.data[np.uint64(end)] = word, values[word]
            end += counts[index] * factor >= min_counts[word]
        out.indptr[document + 1] = end
