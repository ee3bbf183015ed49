"""Topics from word-topic counts: each word shrinks toward its corpus rate, as far as noise explains its deviation."""

import numpy as np

from incluster.runtime import simd
from incluster.runtime.arrays import Float32Array, Float32Array2D, Float64Array, Float64Array2D
from incluster.runtime.jit import kernel
from incluster.runtime.simd import LANE_COUNT, broadcast_scalar, load_vector, store_vector, sum_lanes
from incluster.topics.count_matrix import DIVISION_EPSILON, normalize_rows
from incluster.topics.sparse_products import sum_columns, to_distributions

_MAX_SHRINKAGE = 0.8
"""Below 1, so that even a word that occurs once is more probable in its own topic."""


def estimate_shrunk_topics(counts: Float32Array2D, k: int) -> Float64Array2D:
    return to_distributions(shrink_counts(counts, k), k)


def shrink_counts(counts: Float32Array2D, k: int) -> Float32Array2D:
    """Shrink each word's counts toward proportionality with the topic sizes, preserving the word's total."""
    topic_sizes, degrees_of_freedom = sum_columns(counts), max(k - 1, 1)
    residuals, chi_squared = simd.create_padded_matrix(*counts.shape), np.empty(len(counts))
    _compute_residuals(counts, normalize_rows(topic_sizes), residuals, chi_squared)
    overlap = max(1 - float(chi_squared.sum() / topic_sizes.sum()) / degrees_of_freedom, 0.0)  # 1 − (Cramér's V)².
    # Under independence, a word's statistic is about `degrees_of_freedom`. The less the topics overlap, the more
    # likely a deviation is real.
    noise_fraction = degrees_of_freedom / (chi_squared + DIVISION_EPSILON)
    _subtract_residuals(counts, np.minimum(4 * overlap**3 * noise_fraction**2, _MAX_SHRINKAGE), residuals)
    return residuals


@kernel
def _compute_residuals(
    counts: Float32Array2D, proportions: Float32Array, residuals: Float32Array2D, chi_squared: Float64Array
) -> None:
    """Write each word's observed minus expected counts under the topic `proportions`, and Pearson's χ² statistic."""
    for word in range(len(counts)):
        word_total, terms = broadcast_scalar(0.0), broadcast_scalar(0.0)
        for start in range(0, len(proportions), LANE_COUNT):
            word_total = word_total + load_vector(counts[word], start)
        for start in range(0, len(proportions), LANE_COUNT):
            expected = broadcast_scalar(sum_lanes(word_total)) * load_vector(proportions, start)
            residual = load_vector(counts[word], start) - expected
            terms = terms + residual * (residual / (expected + broadcast_scalar(DIVISION_EPSILON)))
            store_vector(residuals[word], start, residual)
        chi_squared[word] = sum_lanes(terms)


@kernel
def _subtract_residuals(counts: Float32Array2D, shrinkage: Float64Array, residuals: Float32Array2D) -> None:
    """Overwrite `residuals` with `counts - shrinkage * residuals`."""
    for word in range(len(counts)):
        for start in range(0, counts.shape[1], LANE_COUNT):
            correction = broadcast_scalar(shrinkage[word]) * load_vector(residuals[word], start)
            store_vector(residuals[word], start, load_vector(counts[word], start) - correction)
