"""Synthetic corpora with planted topics, and the error of a model's topics against them.

A topic distribution `(rng, k, word_count)` returns k rows of word weights. A mixture distribution
`(rng, proportions, document_count)` returns each document's topic weights.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array, csr_array
from scipy.spatial.distance import cdist
from scipy.special import softmax


def sample_dirichlet_topics(rng, k, word_count):
    """The topic distribution that latent Dirichlet allocation assumes."""
    return rng.dirichlet(np.full(word_count, 0.05), k)


def sample_zipf_topics(rng, k, word_count):
    """One Zipf law, with log-normal noise for each topic and word."""
    return rng.lognormal(0, 1.5, (k, word_count)) / (10 + np.arange(word_count))


def sample_catchword_topics(rng, k, word_count):
    """Each topic has 30 words of its own, with 30% of its mass. The rest is common to all."""
    topics = np.tile(0.7 * rng.dirichlet(np.ones(word_count)), (k, 1))
    for topic, own_words in zip(topics, rng.choice(word_count, (k, 30), replace=False), strict=True):
        topic[own_words] += 0.01
    return topics


def sample_band_topics(rng, k, word_count):
    """Each topic is a Gaussian over the word indices, which overlaps those of the adjacent topics."""
    return np.exp(-2 * (np.linspace(0, k, word_count) - np.arange(0.5, k)[:, None]) ** 2) * rng.gamma(
        1, size=word_count
    )


def sample_shuffled_topics(rng, k, word_count):
    """A Zipf law over the words in each topic's own order, and a third of the mass on stop words."""
    zipf_weights = 1 / (3 + np.arange(word_count))
    return zipf_weights / 2 + [rng.permutation(zipf_weights) for _ in range(k)]


def sample_block_topics(rng, k, word_count):
    """Each topic has a block of the vocabulary, and puts a fifth of its mass on the other topics' words."""
    block_weights = (np.arange(word_count) * k // word_count == np.arange(k)[:, None]) * rng.gamma(0.5, size=word_count)
    return block_weights + block_weights.sum(axis=0) / (4 * k)


def sample_embedded_topics(rng, k, word_count):
    """Words and topics are vectors in 12-d. A topic weights one Zipf law by the exponential of their dot product."""
    return np.exp(0.6 * rng.normal(size=(k, 12)) @ rng.normal(size=(12, word_count))) / (20 + np.arange(word_count))


def sample_variable_width_topics(rng, k, word_count):
    """Each topic has a Zipf law over a random list of words, from 40 of them up to all."""
    zipf_weights, sizes = 1 / (5 + np.arange(word_count)), np.geomspace(40, word_count, k)
    return np.array([rng.permutation(zipf_weights * (np.arange(word_count) < size)) for size in rng.permutation(sizes)])


def sample_twin_topics(rng, k, word_count):
    """Topics form pairs, which have half of their mass in common."""
    return rng.dirichlet(np.full(word_count, 0.1), k) + rng.dirichlet(np.full(word_count, 0.1), k)[np.arange(k) // 2]


def sample_sparse_mixtures(rng, proportions, document_count):
    return rng.dirichlet(proportions, document_count)


def sample_sparser_mixtures(rng, proportions, document_count):
    return rng.dirichlet(0.3 * proportions, document_count)


def sample_diffuse_mixtures(rng, proportions, document_count):
    return rng.dirichlet(0.2 * len(proportions) * proportions, document_count)


def sample_dominant_mixtures(rng, proportions, document_count):
    """One topic has 60% to 100% of a document."""
    dominant_weight = rng.uniform(0.6, 1, (document_count, 1))
    dominant = rng.multinomial(1, proportions, document_count)
    return dominant_weight * dominant + (1 - dominant_weight) * sample_sparse_mixtures(rng, proportions, document_count)


def sample_pure_mixtures(rng, proportions, document_count):
    return rng.multinomial(1, proportions, document_count).astype(float)


def sample_correlated_mixtures(rng, proportions, document_count):
    """Logistic-normal, with topics that tend to come in pairs."""
    shared = rng.normal(size=(document_count, len(proportions))).take(np.arange(len(proportions)) // 2, axis=1)
    return softmax(np.log(proportions) + 2 * shared + 4 * rng.normal(size=shared.shape), axis=1)


def sample_pair_mixtures(rng, proportions, document_count):
    """Each document mixes two topics, in a uniformly random proportion."""
    split = rng.random((document_count, 1))
    first, second = (sample_pure_mixtures(rng, proportions, document_count) for _ in range(2))
    return split * first + (1 - split) * second


def sample_few_topic_mixtures(rng, proportions, document_count):
    """A document has 1 + Poisson(1) topics, with random weights."""
    weights = rng.gamma(rng.multinomial(1 + rng.poisson(1, document_count), proportions))
    return weights / weights.sum(axis=1, keepdims=True)


class Corpus(NamedTuple):
    counts: csr_array
    topics: np.ndarray
    mixtures: np.ndarray

    def compute_errors(self, components):
        """Return the L1 distance from each planted topic to its row of `components` in the optimal assignment."""
        distances = self._compute_distances(components)
        return distances[linear_sum_assignment(distances)]

    def count_missed_topics(self, components):
        """Return the number of planted topics that are not the nearest to any row of `components`."""
        distances = self._compute_distances(components)
        return len(self.topics) - len(set(distances.argmin(axis=0)))

    def _compute_distances(self, components):
        return cdist(self.topics, components / components.sum(axis=1, keepdims=True).clip(1e-300), "cityblock")


def create_planted_corpus(
    topic_distribution,
    mixture_distribution,
    document_count=4000,
    word_count=2000,
    k=10,
    length=100,
    length_sigma=0.0,
    skew=1,
    seed=0,
):
    """Generate a corpus whose document lengths are log-normal, with mean `length` and shape `length_sigma`.

    The most common topic is `skew` times as common as the rarest.
    """
    rng = np.random.default_rng(seed)
    topics, proportions = topic_distribution(rng, k, word_count), np.geomspace(1, skew, k)
    topics /= topics.sum(axis=1, keepdims=True)
    mixtures = mixture_distribution(rng, proportions / proportions.sum(), document_count)
    lengths = np.ceil(length * rng.lognormal(-(length_sigma**2) / 2, length_sigma, document_count)).astype(int)
    token_counts = rng.multinomial(lengths, mixtures).T
    rows = np.concatenate([np.arange(document_count).repeat(topic_counts) for topic_counts in token_counts])
    topic_totals = zip(topics, token_counts.sum(axis=1), strict=True)
    columns = np.concatenate([rng.choice(word_count, total, p=topic) for topic, total in topic_totals])
    coordinates = rows.astype(np.int32), columns.astype(np.int32)
    counts = coo_array((np.ones(len(rows)), coordinates), (document_count, word_count))
    return Corpus(counts.tocsr(), topics, mixtures)


def create_random_corpus(topic_distribution, mixture_distribution, seed):
    """Generate a corpus with random parameters, each of which is log-uniform between its bounds."""
    rng = np.random.default_rng([seed, 1])
    log_bounds = np.log([[3, 100, 800, 20, 1], [40, 800, 6000, 600, 20]])
    k, documents_per_topic, word_count, length, skew = np.exp(rng.uniform(*log_bounds))
    document_count, word_count = np.clip(k * documents_per_topic, 600, 8000), max(word_count, 40 * k)
    sizes = map(round, (document_count, word_count, k, length))
    return create_planted_corpus(topic_distribution, mixture_distribution, *sizes, rng.random(), skew, seed)
