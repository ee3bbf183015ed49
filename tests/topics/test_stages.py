"""Each stage is compared with its definition, on dense arrays and in exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.stats import binomtest, chisquare
from scipy.stats.contingency import association, expected_freq
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from benchmarks import corpora
from incluster.algorithms.kmeans import points
from incluster.algorithms.kmeans.lloyd import LloydSolver
from incluster.metrics.formulas import EUCLIDEAN
from incluster.metrics.metric_space import create_metric_space
from incluster.runtime import simd
from incluster.runtime.workers import Workers
from incluster.topics import ThresholdedSVD, catchwords, clustering, count_shrinkage, mixtures, projection, thresholds
from incluster.topics.count_matrix import canonicalize_counts, normalize_rows
from incluster.topics.sparse_products import multiply_counts, multiply_counts_transposed

K = 4


@pytest.fixture(params=[0, 0.7], ids=["equal lengths", "varied lengths"])
def corpus(request):
    return corpora.create_planted_corpus(
        corpora.sample_zipf_topics, corpora.sample_dominant_mixtures, 160, 60, K, length=45, length_sigma=request.param
    )


def get_counts_and_scale(corpus):
    lengths = corpus.counts.sum(axis=1)
    return canonicalize_counts(corpus.counts), lengths.mean() / lengths


def compute_rounded_counts(corpus):
    dense = corpus.counts.toarray().astype(int).tolist()
    mean = Fraction(sum(map(sum, dense)), len(dense))
    return np.array([[math.floor(count * mean / sum(row) + Fraction(1, 2)) for count in row] for row in dense])


@pytest.mark.parametrize("e1", [1 / 60, 1 / 6, 1])
def test_rank_threshold_is_decremented_past_ties(corpus, e1):
    counts, expected = compute_rounded_counts(corpus), []
    for column in counts.T.tolist():
        z = sorted(column, reverse=True)[len(column) // (2 * K) - 1]
        while z > 1 and column.count(z) >= 3 * e1 * len(column) / K:
            z -= 1
        expected.append(max(z, 1))
    actual = thresholds.compute_rank_thresholds(*get_counts_and_scale(corpus), K, e1)
    assert actual.tolist() == expected
    assert max(expected) > 1
    matrix = thresholds.apply_thresholds(*get_counts_and_scale(corpus), actual)
    np.testing.assert_array_equal(matrix.toarray(), np.where(counts >= expected, np.sqrt(np.float32(expected)), 0))


@pytest.mark.parametrize("significance", [0.01, 0.2])
def test_binomial_threshold_is_smallest_significant_count(corpus, significance):
    dense = corpus.counts.toarray()
    length, rates = round(dense.sum(axis=1).mean()), (dense / dense.sum(axis=1, keepdims=True)).mean(axis=0)
    actual = thresholds.compute_binomial_thresholds(*get_counts_and_scale(corpus), significance).astype(int)
    for z, rate in zip(actual, rates, strict=True):
        assert binomtest(z, length, rate, "greater").pvalue <= significance
        assert binomtest(z - 1, length, rate, "greater").pvalue > significance


@pytest.mark.parametrize("width", [3, 8, 19])
def test_sparse_products_match_scipy(corpus, width):
    counts, rng = canonicalize_counts(corpus.counts), np.random.default_rng(0)
    word_matrix = simd.to_padded_matrix(rng.random((60, width)))
    document_matrix = simd.to_padded_matrix(rng.random((160, width)))
    np.testing.assert_allclose(multiply_counts(counts, word_matrix), counts @ word_matrix, rtol=1e-5)
    np.testing.assert_allclose(
        multiply_counts_transposed(counts, document_matrix), counts.T @ document_matrix, rtol=1e-5
    )


@pytest.mark.parametrize("sample_size", [160, 100])
def test_projection_uses_leading_singular_vectors_of_damped_sample(corpus, sample_size):
    dense, sample = corpus.counts.toarray(), np.arange(sample_size)
    squared_norms = (dense[sample] ** 2).sum(axis=0)
    damped = dense * (1 + squared_norms + 0.2 * squared_norms.mean()) ** -0.45
    expected = normalize(damped @ np.linalg.svd(damped[sample])[2][:5].T)
    actual = projection.project_documents(canonicalize_counts(dense), sample, 2, 200, np.random.default_rng(0))
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-3)


def test_redundant_center_is_reseeded_at_missing_topic():
    topic = np.repeat([0, 1, 2], [500, 105, 5])
    rows = normalize(np.eye(6)[topic] + np.random.default_rng(0).normal(0, 0.1, (610, 6)))
    space = create_metric_space(EUCLIDEAN, 2.0, 6)._replace(coords64=rows)
    centers = np.eye(6)[[0, 0, 1]] + np.outer([0.1, -0.1, 0], np.eye(6)[5])
    local_optimum = LloydSolver(points.from_metric_space(space, np.ones(610)), centers, Workers(1))
    assert adjusted_rand_score(local_optimum.clusters.label, topic) < 0.7
    assert adjusted_rand_score(clustering._reseed_redundant_centers(local_optimum).clusters.label, topic) == 1


def test_lloyd_solver_on_sparse_rows_reaches_fixed_point(corpus):
    dense, initial_labels = corpus.counts.toarray(), np.arange(160, dtype=np.int32) % K
    lloyd = LloydSolver(points.from_sparse_matrix(corpus.counts), np.zeros((K, 60)), Workers(1), initial_labels)
    labels = lloyd.clusters.label
    np.testing.assert_allclose(lloyd.centers, [dense[labels == label].mean(axis=0) for label in range(K)], atol=1e-12)
    np.testing.assert_array_equal(labels, np.linalg.norm(dense[:, None] - lloyd.centers, axis=2).argmin(axis=1))


@pytest.mark.parametrize(("e2", "rho"), [(1 / 3, 1.1), (1, 1.77), (0.01, 1.01)])
def test_catchword_is_more_frequent_in_its_cluster_than_in_any_other(corpus, e2, rho):
    dense, labels = corpus.counts.toarray(), corpus.mixtures.argmax(axis=1).astype(np.int32)
    frequencies, rank = dense / dense.sum(axis=1, keepdims=True), max(int(e2 * 160 / (2 * K)), 1)
    ranked_frequencies = np.array([np.sort(frequencies[labels == label], axis=0)[-rank] for label in range(K)])
    for label, actual in enumerate(catchwords.find_catchwords(*get_counts_and_scale(corpus), labels, K, e2, rho)):
        max_other_frequencies = np.delete(ranked_frequencies, label, axis=0).max(axis=0)
        assert set(actual) == set(np.flatnonzero(ranked_frequencies[label] > rho * max_other_frequencies)) != set()
        assert (np.diff((ranked_frequencies[label] - max_other_frequencies)[actual]) < 1e-6).all()


def test_topic_averages_documents_with_most_catchword_mass_or_its_cluster():
    counts, labels = canonicalize_counts([[8, 2, 0], [3, 1, 1], [1, 1, 2], [0, 1, 9]]), np.array([0, 1, 1, 1], np.int32)
    scale = 1 / np.array([10, 5, 4, 10])
    actual = catchwords.estimate_topics(counts, scale, labels, [np.array([0]), np.array([], int)], [2, 2])
    np.testing.assert_allclose(actual, [[0.7, 0.2, 0.1], np.array([0.85, 0.55, 1.6]) / 3])


def test_without_refinement_a_topic_is_a_mean_of_documents(corpus):
    model, dense = ThresholdedSVD(K, max_iter=0, e3=0.05).fit(corpus.counts), corpus.counts.toarray()
    frequencies = dense / dense.sum(axis=1, keepdims=True)
    for topic, words in zip(model.components_, model.catchwords_, strict=True):
        assert np.abs(frequencies - topic).sum(axis=1).min() < 1e-6
        assert topic[words].sum() == pytest.approx(frequencies[:, words].sum(axis=1).max())
    assert model.n_iter_ == 0


@pytest.mark.parametrize("k", [3, 8, 19])
def test_em_step_divides_each_occurrence_by_its_posterior(corpus, k):
    rng = np.random.default_rng(0)
    weights, topics = rng.dirichlet(np.ones(k), 160), rng.dirichlet(np.ones(60), k)
    responsibilities = corpus.counts.toarray()[:, None] * weights[:, :, None] * topics / (weights @ topics)[:, None]
    updated_weights, prior = simd.to_padded_matrix(weights), mixtures.MixturePrior(discount=0.5, pseudocount=0.1)
    word_topic = mixtures.to_word_topic_matrix(topics)
    actual = mixtures.compute_expected_counts(canonicalize_counts(corpus.counts), word_topic, updated_weights, prior)
    np.testing.assert_allclose(actual, simd.to_padded_matrix(responsibilities.sum(axis=0).T), rtol=1e-4)
    retained = np.maximum(responsibilities.sum(axis=2) - 0.5, responsibilities.sum(axis=2) / 4) + 0.1
    np.testing.assert_allclose(normalize_rows(updated_weights[:, :k]), normalize_rows(retained), rtol=1e-4)


@pytest.mark.parametrize("k", [2, 8, 19])
def test_shrinkage_follows_chi_squared_statistic(k):
    rng = np.random.default_rng(0)
    shapes = np.geomspace(1, 1000, 50)
    counts = 1.0 + rng.poisson(30 * rng.gamma(shapes, size=(k, 50)) / shapes)
    expected = expected_freq(counts)
    chi_squared, overlap = chisquare(counts, expected).statistic, 1 - association(counts.astype(int)) ** 2
    shrinkage = np.minimum(4 * overlap**3 * ((k - 1) / chi_squared) ** 2, 0.8)
    assert shrinkage.min() < 0.1 < 0.8 == shrinkage.max()
    actual = count_shrinkage.estimate_shrunk_topics(simd.to_padded_matrix(counts.T), k)
    np.testing.assert_allclose(actual, normalize_rows(counts + shrinkage * (expected - counts)), rtol=1e-4)


def test_duplicate_entries_are_summed_without_modifying_input():
    original = csr_array(([1.0, 0.0, 2.0, 4.0], [2, 1, 2, 0], [0, 4]), (1, 3))
    counts = canonicalize_counts(original)
    assert (counts.indices.tolist(), counts.data.tolist()) == ([0, 2], [4, 3])
    assert (original.indices.tolist(), original.data.tolist()) == ([2, 1, 2, 0], [1, 0, 2, 4])


def test_weight_that_underflows_float32_is_dropped():
    assert canonicalize_counts([[1e-60, 2.0]]).indices.tolist() == [1]
