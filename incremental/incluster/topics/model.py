"""The fitted state of the estimator, and the pipeline of stages that computes it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array, vstack

from incluster.errors import InputError
from incluster.pickle_format_1 import create_name_resolver
from incluster.runtime import simd
from incluster.runtime.arrays import NONE, Float32Array2D, Float64Array, Float64Array2D, Int32Array, Int64Array
from incluster.topics import mixtures
from incluster.topics.catchwords import estimate_topics, find_catchwords
from incluster.topics.clustering import ProjectionConfig, cluster_documents, score_cluster_diversity
from incluster.topics.count_matrix import (
    cap_document_lengths,
    compute_document_lengths,
    compute_document_quota,
    sum_by_word,
)
from incluster.topics.count_shrinkage import estimate_shrunk_topics
from incluster.topics.em_refinement import refine_expected_counts
from incluster.topics.thresholds import apply_thresholds, compute_binomial_thresholds, compute_rank_thresholds

_CLUSTERING_ATTEMPTS = (
    (1, ProjectionConfig(samples_per_topic=300, power_iterations=3)),
    (3, ProjectionConfig(samples_per_topic=3000, power_iterations=8)),
)
"""For each attempt at stages 1 and 2: the assumed ratio of average to rarest topic size, and the projection."""


class TopicSettings(NamedTuple):
    """The estimator's validated parameters."""

    k: int
    threshold: str
    significance: float
    e1: float
    e2: float
    e3: float
    rho: float
    init: str
    n_init: int
    max_iter: int
    tol: float


@dataclass(frozen=True)
class TopicModel:
    """Immutable, so a failed or interrupted call leaves the estimator unchanged. Pickles store the field names."""

    settings: TopicSettings
    batches: tuple[csr_array, ...]
    topics: Float64Array2D
    uses: Float32Array2D | None  # The expected count of each word in each topic, or None without refinement.
    catchwords: list[Int64Array]
    clusters: Int32Array  # The cluster labels of the nonempty documents at the last full fit.
    steps: int  # The number of EM steps in the last refinement.
    longest: float  # The cap on a document's length in refinement, so that no single document dominates a topic.
    late: int = 0  # The number of documents added since the last full fit.

    @cached_property
    def labels(self) -> Int64Array:
        return self.predict_dominant_topics(vstack(self.batches, "csr"))

    def predict_dominant_topics(self, counts: csr_array) -> Int64Array:
        has_known_word = counts @ self.topics.sum(axis=0) > 0
        return np.where(has_known_word, mixtures.infer_mixtures(counts, self.topics).argmax(axis=1), NONE)

    def add_documents(self, counts: csr_array, settings: TopicSettings, rng: np.random.Generator) -> TopicModel:
        """Update the existing topics, or refit once there are enough new documents to form a new topic."""
        k, batches, new_document_count = settings.k, (*self.batches, counts), self.late + counts.shape[0]
        if settings == self.settings and self.uses is not None and new_document_count < len(self.clusters) / (2 * k):
            counts = cap_document_lengths(counts, self.longest)
            weights = simd.to_padded_matrix(mixtures.infer_mixtures(counts, self.topics))
            word_topic, prior = mixtures.to_word_topic_matrix(self.topics), mixtures.MixturePrior()
            expected_counts = self.uses + mixtures.compute_expected_counts(counts, word_topic, weights, prior)
            topics = estimate_shrunk_topics(expected_counts, k)
            return replace(self, batches=batches, topics=topics, uses=expected_counts, late=new_document_count)
        if k != self.settings.k:
            return fit_model(vstack(batches, "csr"), settings, rng)
        return fit_model(vstack(batches, "csr"), settings, rng, self.clusters).align_topic_order(self.topics)

    def align_topic_order(self, previous_topics: Float64Array2D) -> TopicModel:
        """Permute the topics to best match `previous_topics`, by linear assignment on Bhattacharyya coefficients."""
        order = linear_sum_assignment(np.sqrt(previous_topics) @ np.sqrt(self.topics).T, maximize=True)[1]
        return replace(
            self,
            topics=self.topics[order],
            uses=None if self.uses is None else simd.to_padded_matrix(self.uses[:, order]),
            catchwords=[self.catchwords[topic] for topic in order],
            clusters=order.argsort().astype(np.int32)[self.clusters],
        )


def fit_model(
    documents: csr_array, settings: TopicSettings, rng: np.random.Generator, previous_labels: Int32Array | None = None
) -> TopicModel:
    """Run all stages. `previous_labels` holds the clusters of an earlier fit on the first documents."""
    k, (counts, words) = settings.k, _drop_empty_rows_and_columns(documents)
    if counts.shape[0] < k:
        raise InputError(f"{k} topics need as many documents with words, but there are only {counts.shape[0]}")
    lengths = compute_document_lengths(counts)
    scale, max_length = lengths.mean() / lengths, 5 * float(np.percentile(lengths, 95, method="lower"))
    labels = _threshold_and_cluster(counts, scale, settings, rng, previous_labels)
    catchwords = find_catchwords(counts, scale, labels, k, settings.e2, settings.rho)
    topics, expected_counts, step_count = np.zeros((k, documents.shape[1])), None, 0
    sizes = np.full(k, compute_document_quota(settings.e3, counts.shape[0], k))
    if settings.max_iter:  # EM quickly removes the noise of a small sample, but may never remove another topic's words.
        sizes = np.minimum(sizes, 1 + np.bincount(labels) // 5)
    topics[:, words] = means = estimate_topics(counts, scale, labels, catchwords, sizes)
    if settings.max_iter:
        counts = cap_document_lengths(counts, max_length)
        refined_counts, step_count = refine_expected_counts(counts, labels, means, settings.max_iter, settings.tol)
        expected_counts = simd.create_padded_matrix(documents.shape[1], k)
        expected_counts[words], topics[:, words] = refined_counts, estimate_shrunk_topics(refined_counts, k)
    columns = [words[indices] for indices in catchwords]
    return TopicModel(settings, (documents,), topics, expected_counts, columns, labels, step_count, max_length)


def _threshold_and_cluster(
    counts: csr_array,
    scale: Float64Array,
    settings: TopicSettings,
    rng: np.random.Generator,
    previous_labels: Int32Array | None,
) -> Int32Array:
    """Run stages 1 and 2. If the centers are ill-conditioned, retry with settings for rarer topics."""
    k, init, n_init = settings.k, settings.init, settings.n_init
    candidates: list[Int32Array] = []
    for size_ratio, config in _CLUSTERING_ATTEMPTS:
        if settings.threshold == "test":
            thresholds = compute_binomial_thresholds(counts, scale, settings.significance)
        else:
            thresholds = compute_rank_thresholds(counts, scale, size_ratio * k, size_ratio * settings.e1)
        matrix = apply_thresholds(counts, scale, thresholds)
        labels, is_well_conditioned = cluster_documents(matrix, k, init, n_init, config, rng, previous_labels)
        if is_well_conditioned and not candidates:
            return labels
        candidates.append(labels)
    return max(candidates, key=lambda labels: score_cluster_diversity(counts, scale, labels))


def _drop_empty_rows_and_columns(counts: csr_array) -> tuple[csr_array, Int64Array]:
    """Return the counts without empty documents and unused words, and the original columns of the remaining words."""
    is_used, starts = sum_by_word(counts, counts.data) > 0, counts.indptr[np.diff(counts.indptr, prepend=-1) > 0]
    indices = counts.indices if is_used.all() else (is_used.cumsum(dtype=np.int32) - 1).take(counts.indices)
    return csr_array((counts.data, indices, starts), (len(starts) - 1, is_used.sum())), np.flatnonzero(is_used)


__getattr__ = create_name_resolver(__name__)
