"""Expectation-maximization (EM) after the three stages, which removes other topics' words from each topic.

Where topics overlap, successive EM steps are small and nearly parallel. Nesterov momentum saves most of them.
"""

import numpy as np
from scipy.sparse import csr_array

from incluster.runtime import simd
from incluster.runtime.arrays import Float32Array, Float32Array2D, Float64Array2D, Int32Array
from incluster.runtime.jit import kernel
from incluster.runtime.simd import LANE_COUNT, load_vector, store_vector
from incluster.topics import mixtures
from incluster.topics.count_matrix import DIVISION_EPSILON, normalize_rows, sum_by_word
from incluster.topics.count_shrinkage import shrink_counts
from incluster.topics.sparse_products import sum_columns

_CORPUS_BLEND_WEIGHT = 0.05
"""The corpus distribution's weight in an initial topic, since a mean of few documents lacks most rare words."""
_INITIAL_DOMINANT_WEIGHT = 0.6
"""A document's initial weight on its cluster's topic. The remainder is uniform."""
_SMOOTHING = 0.07
"""The pseudocount of each word in an average topic. Without it, a rare word would keep its initial topic."""
_MIN_SAMPLING_ERROR = 0.02
"""Without this bound, very large counts would require many steps of negligible effect."""


def refine_expected_counts(
    counts: csr_array, labels: Int32Array, topics: Float64Array2D, max_steps: int, tol: float
) -> tuple[Float32Array2D, int]:
    """Iterate until no topic moves by `tol` times its sampling error. Return the expected counts and the step count."""
    k = len(topics)
    corpus_distribution = normalize_rows(sum_by_word(counts, counts.data))
    blended_topics = (1 - _CORPUS_BLEND_WEIGHT) * topics + _CORPUS_BLEND_WEIGHT * corpus_distribution
    word_topic = mixtures.to_word_topic_matrix(blended_topics)
    cluster_weights = _INITIAL_DOMINANT_WEIGHT * np.eye(k) + (1 - _INITIAL_DOMINANT_WEIGHT) / k
    weights = simd.to_padded_matrix(cluster_weights).take(labels, axis=0)
    previous_word_topic, previous_weights = word_topic.copy(), weights.copy()
    for step in range(1, max_steps + 1):
        prior = _estimate_prior(previous_weights)
        expected_counts = mixtures.compute_expected_counts(counts, word_topic, weights, prior)
        word_topic = shrink_counts(expected_counts, k)
        sizes = sum_columns(word_topic)
        min_probability = _SMOOTHING * k / sizes.sum() + mixtures.MIN_PROBABILITY
        offsets = np.sign(sizes) * np.float32(min_probability)  # The padding stays 0.
        _rescale_columns(word_topic, 1 / (sizes + DIVISION_EPSILON), offsets)
        errors = np.maximum(sum_columns(np.sqrt(expected_counts)) / (sizes + DIVISION_EPSILON), _MIN_SAMPLING_ERROR)
        if float((sum_columns(np.abs(word_topic - previous_word_topic)) / errors).max()) < tol:
            break
        # The first step only corrects the initial guess, so it gets no momentum.
        for values, previous in (word_topic, previous_word_topic), (weights, previous_weights):
            _apply_momentum(values.ravel(), previous.ravel(), step > 1)
    return expected_counts, step


def _estimate_prior(weights: Float32Array2D) -> mixtures.MixturePrior:
    """Discount small topic counts more if mixtures are sparse. The pseudocount lets a near-zero weight grow again."""
    purity = float(np.vdot(weights, weights)) / len(weights)
    return mixtures.MixturePrior(discount=min(1.1 * purity, 0.75), pseudocount=0.08)


@kernel
def _rescale_columns(word_topic: Float32Array2D, factors: Float32Array, offsets: Float32Array) -> None:
    for word in range(len(word_topic)):
        for start in range(0, len(factors), LANE_COUNT):
            scaled = load_vector(word_topic[word], start) * load_vector(factors, start)
            store_vector(word_topic[word], start, scaled + load_vector(offsets, start))


@kernel
def _apply_momentum(values: Float32Array, previous: Float32Array, has_momentum: bool) -> None:
    """Copy `values` to `previous`, then repeat each value's last change, but reduce no value by more than half."""
    for index in range(len(values)):
        delta, previous[index] = values[index] - previous[index], values[index]
        if has_momentum:
            values[index] += max(delta, np.float32(-0.5) * values[index])
