"""Inference of each document's topic mixture by expectation-maximization.

The E-step divides each occurrence of a word among the topics, in proportion to the topic's weight in the document
times the word's probability in the topic. Summed by document, these responsibilities give the next weights; summed
by word, the next topics.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from incluster.runtime import simd
from incluster.runtime.arrays import Float32Array, Float32Array2D, Float64Array2D
from incluster.runtime.jit import kernel
from incluster.runtime.simd import LANE_COUNT, broadcast_scalar, load_vector, max_lanewise, store_vector, sum_lanes
from incluster.topics.count_matrix import CSRArrays, get_document_entries, normalize_rows, replace_values, to_csr_arrays
from incluster.topics.sparse_products import compute_dot_product, gather_weighted_rows, scatter_weighted_row

MIN_PROBABILITY = 1e-12
"""The lower bound on weights and probabilities, so that no word is impossible and no product underflows."""
_MIN_RETAINED_FRACTION = 0.25
"""The discount leaves at least this fraction of a topic's expected count in a document."""
_MAX_ITERATIONS, _CONVERGENCE_TOLERANCE = 100, 0.001
"""With fixed topics, inference stops after this many steps, or once a step's L2 norm is below this tolerance."""


class MixturePrior(NamedTuple):
    """Maps a topic's expected count in a document to its weight. The default favors sparse mixtures."""

    discount: float = 0.7  # Subtracted from each topic's expected count.
    pseudocount: float = MIN_PROBABILITY  # Added to each topic's discounted count.


def infer_mixtures(counts: csr_array, topics: Float64Array2D) -> Float64Array2D:
    """Return each document's topic proportions, ignoring the words that no topic contains."""
    counts = replace_values(counts, counts.data * (topics.sum(axis=0) > 0)[counts.indices])
    weights, word_topic = simd.to_padded_matrix(np.ones((counts.shape[0], len(topics)))), to_word_topic_matrix(topics)
    corpus, scratch = to_csr_arrays(counts), _create_scratch(counts, word_topic)
    _update_all_mixtures(corpus, word_topic, weights, MixturePrior(), _MAX_ITERATIONS, word_topic[:0], scratch)
    return normalize_rows(weights[:, : len(topics)].astype(np.float64))


def compute_expected_counts(
    counts: csr_array, word_topic: Float32Array2D, weights: Float32Array2D, prior: MixturePrior
) -> Float32Array2D:
    """Return the expected count of each word in each topic, and advance `weights` by one EM step in place.

    The result, `word_topic` and `weights` are padded matrices with a column for each topic.
    """
    word_gradient = simd.create_padded_matrix(*word_topic.shape)
    scratch = _create_scratch(counts, word_topic)
    _update_all_mixtures(to_csr_arrays(counts), word_topic, weights, prior, 1, word_gradient, scratch)
    return np.multiply(word_gradient, word_topic, out=word_gradient)


def to_word_topic_matrix(topics: Float64Array2D) -> Float32Array2D:
    return simd.to_padded_matrix(np.maximum(topics.T, MIN_PROBABILITY))


def _create_scratch(counts: csr_array, word_topic: Float32Array2D) -> Float32Array2D:
    return simd.create_padded_matrix(2, np.diff(counts.indptr).max(initial=word_topic.shape[1]))


@kernel
def _update_all_mixtures(
    corpus: CSRArrays,
    word_topic: Float32Array2D,
    weights: Float32Array2D,
    prior: MixturePrior,
    max_steps: int,
    word_gradient: Float32Array2D,
    scratch: Float32Array2D,
) -> None:
    """Run up to `max_steps` EM steps on each document's weights.

    Unless `word_gradient` is empty, accumulate in it the log-likelihood's gradient with respect to `word_topic`. The
    product of the two is the expected counts.
    """
    ratios, gradient = scratch[0], scratch[1]
    for document in range(len(weights)):
        (words, counts), mixture = get_document_entries(corpus, document), weights[document]
        for _ in range(max_steps):
            for index in range(len(words)):
                ratios[index] = compute_dot_product(mixture, word_topic[np.uint32(words[index])])
            for index in range(len(words)):  # In a separate loop, the divisions vectorize.
                ratios[index] = counts[index] / ratios[index]
            gather_weighted_rows(words, ratios, word_topic, gradient)
            if len(word_gradient):
                scatter_weighted_row(words, ratios, mixture, word_gradient)
            if _update_mixture(mixture, gradient, prior) < _CONVERGENCE_TOLERANCE**2:
                break


@kernel
def _update_mixture(mixture: Float32Array, gradient: Float32Array, prior: MixturePrior) -> np.float32:
    """Update `mixture` in place, and return the squared norm of the change. `gradient` is overwritten.

    The padding also receives the pseudocount, which is harmless: only the ratios of the other weights matter.
    """
    total = squared_change = broadcast_scalar(0.0)
    for start in range(0, len(mixture), LANE_COUNT):
        topic_counts = load_vector(gradient, start) * load_vector(mixture, start)
        discounted = topic_counts - broadcast_scalar(prior.discount)
        retained = max_lanewise(discounted, topic_counts * broadcast_scalar(_MIN_RETAINED_FRACTION))
        store_vector(gradient, start, retained + broadcast_scalar(prior.pseudocount))
        total = total + load_vector(gradient, start)
    for start in range(0, len(mixture), LANE_COUNT):
        normalized = load_vector(gradient, start) / broadcast_scalar(sum_lanes(total))
        proportion = normalized + broadcast_scalar(MIN_PROBABILITY)
        change = proportion - load_vector(mixture, start)
        squared_change = squared_change + change * change
        store_vector(mixture, start, proportion)
    return sum_lanes(squared_change)
