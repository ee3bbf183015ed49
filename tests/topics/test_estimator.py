import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.sparse import coo_matrix, csc_array, csr_array, hstack
from sklearn.decomposition import NMF
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from benchmarks import corpora
from incluster import InputError
from incluster.topics import ThresholdedSVD, model
from tests.interrupts import interrupt_at_line

CORPUS = corpora.create_planted_corpus(
    corpora.sample_dirichlet_topics, corpora.sample_sparser_mixtures, 800, 400, k=5, length=80, length_sigma=0.4
)
X = CORPUS.counts


def match_planted_topics(estimator):
    """Return the index of the nearest planted topic for each of the estimator's topics."""
    return np.abs(estimator.components_[:, None] - CORPUS.topics).sum(axis=2).argmin(axis=1)


@parametrize_with_checks([ThresholdedSVD(2), ThresholdedSVD(2, threshold="test", init="k-means++")])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("ThresholdedSVD", ThresholdedSVD(2))


@pytest.mark.parametrize("threshold", ["rank", "test"])
@pytest.mark.parametrize(
    "shape", [corpora.sample_dirichlet_topics, corpora.sample_catchword_topics, corpora.sample_shuffled_topics]
)
def test_planted_topics_have_lower_error_than_nmf(shape, threshold):
    corpus = corpora.create_planted_corpus(
        shape, corpora.sample_dominant_mixtures, 1500, 600, k=6, length_sigma=0.4, skew=3
    )
    topics = ThresholdedSVD(6, threshold=threshold).fit(corpus.counts).components_
    nmf = NMF(6, init="nndsvda", max_iter=2000, random_state=0).fit(corpus.counts).components_
    assert corpus.count_missed_topics(topics) == 0
    assert corpus.compute_errors(topics).mean() < corpus.compute_errors(nmf).mean()
    np.testing.assert_allclose(topics.sum(axis=1), 1)


@pytest.mark.parametrize(
    "create_corpus",
    [
        partial(
            corpora.create_planted_corpus,
            corpora.sample_band_topics,
            corpora.sample_dominant_mixtures,
            3000,
            800,
            k=16,
            length=300,
            skew=30,
            seed=3,
        ),
        partial(
            corpora.create_planted_corpus,
            corpora.sample_band_topics,
            corpora.sample_dominant_mixtures,
            3000,
            800,
            k=16,
            length=300,
            skew=30,
            seed=6,
        ),
        partial(
            corpora.create_planted_corpus,
            corpora.sample_band_topics,
            corpora.sample_diffuse_mixtures,
            2000,
            800,
            k=12,
            length=140,
            length_sigma=1,
            skew=3,
            seed=4,
        ),
    ],
    ids=["too rare for the first thresholds", "missed by k-means", "missed by the second thresholds"],
)
def test_rare_topic_is_found(create_corpus):
    corpus = create_corpus()
    for seed in range(3):
        assert (
            corpus.count_missed_topics(
                ThresholdedSVD(len(corpus.topics), random_state=seed).fit(corpus.counts).components_
            )
            == 0
        )


@pytest.mark.parametrize(
    "create_corpus",
    [
        partial(
            corpora.create_planted_corpus,
            corpora.sample_shuffled_topics,
            corpora.sample_dominant_mixtures,
            1000,
            k=5,
            length=600,
            skew=4,
            seed=16,
        ),
        partial(
            corpora.create_planted_corpus,
            corpora.sample_block_topics,
            corpora.sample_dominant_mixtures,
            3000,
            400,
            k=10,
            length=40,
        ),
        partial(
            corpora.create_planted_corpus,
            corpora.sample_dirichlet_topics,
            corpora.sample_pair_mixtures,
            900,
            1200,
            k=3,
            length=250,
            skew=8,
        ),
        partial(
            corpora.create_planted_corpus,
            corpora.sample_dirichlet_topics,
            corpora.sample_diffuse_mixtures,
            5000,
            1200,
            k=30,
            length=200,
        ),
    ],
    ids=["long documents", "short documents", "a small cluster", "no dominant topic"],
)
def test_refinement_outperforms_nmf_in_few_steps(create_corpus):
    corpus = create_corpus()
    k = len(corpus.topics)
    estimator, nmf = ThresholdedSVD(k).fit(corpus.counts), NMF(k, init="nndsvda", max_iter=2000, random_state=0)
    assert (
        corpus.compute_errors(estimator.components_).mean()
        < corpus.compute_errors(nmf.fit(corpus.counts).components_).mean()
    )
    assert estimator.n_iter_ < 30


def test_extra_refinement_steps_do_not_increase_error():
    default, unbounded = ThresholdedSVD(5).fit(X), ThresholdedSVD(5, tol=0, max_iter=300).fit(X)
    assert unbounded.n_iter_ == 300
    assert (
        CORPUS.compute_errors(unbounded.components_).mean() < 1.05 * CORPUS.compute_errors(default.components_).mean()
    )


@pytest.mark.parametrize("init", ["farthest", "k-means++"])
def test_three_stages_find_topics_and_refinement_reduces_error(init):
    unrefined, refined = (ThresholdedSVD(5, init=init, max_iter=steps).fit(X).components_ for steps in (0, 50))
    assert CORPUS.compute_errors(refined).mean() < 0.7 * CORPUS.compute_errors(unrefined).mean() < 0.15


def test_catchwords_match_planted_catchwords():
    corpus = corpora.create_planted_corpus(
        corpora.sample_catchword_topics, corpora.sample_dominant_mixtures, 1500, 600, k=4, length=200
    )
    planted = {frozenset(np.flatnonzero(topic > corpus.topics.min(axis=0) + 0.005)) for topic in corpus.topics}
    assert {frozenset(words[:30]) for words in ThresholdedSVD(4).fit(corpus.counts).catchwords_} == planted


def test_mixtures_and_dominant_topics_are_inferred_for_unseen_documents():
    estimator = ThresholdedSVD(5).fit(X[:600])
    proportions, planted = estimator.transform(X[600:]), CORPUS.mixtures[600:, match_planted_topics(estimator)]
    assert np.abs(proportions - planted).sum(axis=1).mean() < 0.08
    np.testing.assert_allclose(proportions.sum(axis=1), 1)
    np.testing.assert_array_equal(estimator.predict(X[600:]), proportions.argmax(axis=1))
    np.testing.assert_array_equal(estimator.labels_, estimator.predict(X[:600]))


@pytest.mark.parametrize(
    "convert",
    [csr_array.toarray, coo_matrix, csc_array, lambda x: x.astype(np.uint8), lambda x: x.toarray().astype(">f2")],
)
def test_topics_do_not_depend_on_matrix_format(convert):
    np.testing.assert_array_equal(ThresholdedSVD(5).fit(convert(X)).components_, ThresholdedSVD(5).fit(X).components_)


@pytest.mark.parametrize(
    "reweight", [TfidfTransformer().fit_transform, lambda x: x * 1e-200, lambda x: x * 1e12, np.sign]
)
def test_weights_are_accepted_as_counts(reweight):
    assert (
        adjusted_rand_score(ThresholdedSVD(5).fit(reweight(X.toarray())).labels_, CORPUS.mixtures.argmax(axis=1)) > 0.8
    )


def test_empty_documents_and_unused_words_do_not_change_topics():
    padded = np.zeros((1600, 800))
    padded[::2, 1::2] = X.toarray()
    unpadded, estimator = ThresholdedSVD(5).fit(X), ThresholdedSVD(5).fit(padded)
    np.testing.assert_allclose(estimator.components_[:, 1::2], unpadded.components_)
    assert not estimator.components_[:, ::2].any()
    expected_catchwords = [(2 * words + 1).tolist() for words in unpadded.catchwords_]
    assert [words.tolist() for words in estimator.catchwords_] == expected_catchwords
    assert estimator.labels_.tolist() == [label for topic in unpadded.labels_ for label in (topic, -1)]
    unknown_documents = np.array([np.zeros(800), np.eye(800)[0]])
    np.testing.assert_allclose(estimator.transform(unknown_documents), 0.2)
    assert estimator.predict(unknown_documents).tolist() == [-1, -1]


@pytest.mark.parametrize("threshold", ["rank", "test"])
@pytest.mark.parametrize(
    ("counts", "k"),
    [([[3]], 1), ([[1], [2], [5]], 3), ([[1, 2, 3]] * 40, 4), ([[0.1, 0.7], [3, 0]] * 9, 5), (np.eye(6), 6)],
    ids=["one entry", "one word", "duplicates", "two distinct documents", "disjoint words"],
)
def test_degenerate_corpora_yield_valid_distributions(counts, k, threshold):
    estimator = ThresholdedSVD(k, threshold=threshold).fit(counts).partial_fit(counts)
    for rows in estimator.components_, estimator.transform(counts):
        assert rows.min() >= 0
        np.testing.assert_allclose(rows.sum(axis=1), 1)


@pytest.mark.parametrize("first_batch_size", [800, 799], ids=["fit", "partial_fit"])
def test_very_long_document_does_not_dominate_a_topic(first_batch_size):
    counts = np.vstack([X[:799].toarray(), np.full(400, 500)])
    estimator = ThresholdedSVD(5).fit(counts[:first_batch_size])
    fitted = estimator.partial_fit(counts[first_batch_size:]) if first_batch_size < 800 else estimator
    assert (
        CORPUS.compute_errors(fitted.components_).mean()
        < 1.3 * CORPUS.compute_errors(ThresholdedSVD(5).fit(X).components_).mean()
    )


@pytest.mark.parametrize("convert", [coo_matrix, lambda triplets: csr_array((triplets[0], triplets[1][1], [0, 3]))])
def test_repeated_entries_do_not_overflow(convert):
    counts = convert((np.uint8([200, 100, 100]), ([0, 0, 0], [0, 0, 1])))
    np.testing.assert_allclose(ThresholdedSVD(1).fit(counts).components_, [[0.75, 0.25]], rtol=1e-6)
    assert counts.data.tolist() == [200, 100, 100]


def test_unknown_words_do_not_change_a_mixture():
    estimator = ThresholdedSVD(5).fit(hstack([X, np.zeros((800, 1))]))
    without_unknown_words, with_unknown_words = (
        estimator.transform(hstack([X[:50], np.full((50, 1), count)])) for count in (0, 1000)
    )
    np.testing.assert_allclose(with_unknown_words, without_unknown_words, atol=1e-4)


def test_documents_with_disjoint_words_have_distinct_labels():
    assert sorted(ThresholdedSVD(6).fit(np.eye(6)).labels_) == list(range(6))


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([[1, 2], [0, 0], [3, -4]], "document 2 has the count -4 for word 1"),
        ([[1, 2], [0, 0], [0, 0]], "2 topics need as many documents with words, but there are only 1"),
        ([[0, 0], [0, 0]], "only 0"),
        ([[1, 2], [1, np.nan]], "NaN"),
        ([[1, 2], [1, 1e40]], "limit is 1e\\+15"),
    ],
)
def test_invalid_counts_leave_estimator_unchanged(counts, message):
    estimator = ThresholdedSVD(2).fit(X)
    before = pickle.dumps(estimator)
    with pytest.raises(ValueError, match=message):
        estimator.fit(counts)
    assert pickle.dumps(estimator) == before


@pytest.mark.parametrize(
    "option",
    [
        {"n_components": 0},
        {"threshold": "z"},
        {"significance": 1},
        {"e1": 0},
        {"rho": 0.5},
        {"init": None},
        {"tol": -1},
    ],
    ids=str,
)
def test_invalid_parameter_is_named_in_error(option):
    with pytest.raises(InputError, match=f"^{next(iter(option))} must"):
        ThresholdedSVD(**option).fit(X)


@pytest.mark.parametrize("batch_size", [7, 200])
@pytest.mark.parametrize("max_iter", [0, 50])
def test_partial_fit_matches_fit_error_and_preserves_topic_order(batch_size, max_iter):
    estimator = ThresholdedSVD(5, max_iter=max_iter, random_state=None).partial_fit(X[:400])
    initial_order = match_planted_topics(estimator)
    for start in range(400, 800, batch_size):
        np.testing.assert_array_equal(
            match_planted_topics(estimator.partial_fit(X[start : start + batch_size])), initial_order
        )
    single_fit = ThresholdedSVD(5, max_iter=max_iter).fit(X)
    assert (
        CORPUS.compute_errors(estimator.components_).mean()
        < 1.05 * CORPUS.compute_errors(single_fit.components_).mean()
    )
    np.testing.assert_array_equal(estimator.labels_, estimator.predict(X))


def test_topic_order_is_preserved_when_cluster_labels_are_permuted():
    estimator = ThresholdedSVD(5).fit(X[:400])
    initial_order = match_planted_topics(estimator)
    estimator._model = replace(
        estimator._model, clusters=(estimator._model.clusters + 1) % 5
    )  # Simulate moved centers.
    np.testing.assert_array_equal(match_planted_topics(estimator.partial_fit(X[400:])), initial_order)
    assert [estimator.components_[:, words[0]].argmax() for words in estimator.catchwords_] == list(range(5))
    assert np.mean(estimator._model.clusters == estimator.labels_) > 0.9
    np.testing.assert_array_equal(match_planted_topics(estimator.partial_fit(X[:1])), initial_order)


def test_topics_of_later_batches_are_found():
    sorted_counts = X[np.argsort(CORPUS.mixtures.argmax(axis=1))]
    estimator = ThresholdedSVD(5)
    for start in range(0, 800, 20):
        estimator.partial_fit(sorted_counts[start : start + 20])
    assert CORPUS.compute_errors(estimator.components_).max() < 0.15


def test_small_batches_update_topics_immediately_and_rarely_refit(monkeypatch):
    def record_fit(counts, *arguments):
        refit_sizes.append(counts.shape[0])
        return fit_model(counts, *arguments)

    estimator, refit_sizes, fit_model = ThresholdedSVD(5).fit(hstack([X, np.zeros((800, 1))])), [], model.fit_model
    monkeypatch.setattr(model, "fit_model", record_fit)
    extended_counts = hstack([X, np.ones((800, 1))], "csr")
    estimator.partial_fit(extended_counts[:1]).partial_fit(np.zeros((1, 401)))
    assert estimator.components_[:, -1].argmax() == estimator.labels_[-2] != estimator.labels_[-1] == -1
    for start in range(1, 99):
        estimator.partial_fit(extended_counts[start : start + 1])
    assert refit_sizes == [880]


def test_parameters_may_change_between_batches():
    estimator = ThresholdedSVD(3).partial_fit(X[:799]).set_params(n_components=5).partial_fit(X[799:])
    assert sorted(match_planted_topics(estimator)) == list(range(5))


def test_interrupted_partial_fit_leaves_estimator_unchanged():
    estimator, line_index = ThresholdedSVD(5).fit(X[:100]), 0
    before = estimator.components_.copy()
    while interrupt_at_line(line_index, lambda: estimator.partial_fit(X[100:200])):
        np.testing.assert_array_equal(estimator.components_, before)
        line_index += 211
    assert line_index > 211
    assert len(estimator.labels_) == 200


def test_estimator_works_in_text_pipeline():
    texts = ["cat dog pet", "dog pet vet", "cat vet pet", "bond fund bank", "bank loan fund", "loan bond bank"]
    pipeline = make_pipeline(CountVectorizer(), ThresholdedSVD(2)).fit(texts)
    assert adjusted_rand_score(pipeline.predict([*texts, "my cat", "a loan"]), [0, 0, 0, 1, 1, 1, 0, 1]) == 1
    assert pipeline.get_feature_names_out().tolist() == ["thresholdedsvd0", "thresholdedsvd1"]
