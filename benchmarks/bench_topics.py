"""Thresholded-SVD topics on planted corpora, against scikit-learn's NMF and latent Dirichlet allocation.

The error is the mean L1 distance from a planted topic to its match. A topic is missed if no found one is nearest to it.
The defaults were not tuned on the embedded, widths and twins families. The drawn corpora are 30 from those, with random
proportions: 3 to 40 topics, 600 to 8,000 documents of 20 to 600 words, and a topic up to 20 times rarer than another.
"""

from functools import cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import NMF, LatentDirichletAllocation

from benchmarks import corpora
from benchmarks.corpora import create_planted_corpus, create_random_corpus
from benchmarks.harness import Job, Result, time_alternately, time_each
from incluster.topics import ThresholdedSVD

MODELS = {
    "incluster": ThresholdedSVD,
    "NMF": partial(NMF, init="nndsvda", random_state=0),
    "LDA": partial(LatentDirichletAllocation, random_state=0),
}
HELD_OUT_DISTRIBUTIONS = (
    corpora.sample_embedded_topics,
    corpora.sample_variable_width_topics,
    corpora.sample_twin_topics,
)
MIXTURE_DISTRIBUTIONS = (
    corpora.sample_sparse_mixtures,
    corpora.sample_dominant_mixtures,
    corpora.sample_correlated_mixtures,
    corpora.sample_pair_mixtures,
    corpora.sample_few_topic_mixtures,
)

_create_large_corpus = partial(create_planted_corpus, document_count=20_000, word_count=5000, k=20, length=150)
TARGETED_CORPORA = {
    "Dirichlet 20k × 5k, k=20": partial(
        _create_large_corpus, corpora.sample_dirichlet_topics, corpora.sample_sparse_mixtures
    ),
    "embedded 20k × 5k, k=20": partial(
        _create_large_corpus,
        corpora.sample_embedded_topics,
        corpora.sample_correlated_mixtures,
        length_sigma=0.5,
        skew=4,
    ),
    "widths 20k × 5k, k=20": partial(
        _create_large_corpus,
        corpora.sample_variable_width_topics,
        corpora.sample_few_topic_mixtures,
        length_sigma=0.8,
        skew=10,
    ),
    "twins 20k × 5k, k=20": partial(
        _create_large_corpus, corpora.sample_twin_topics, corpora.sample_sparse_mixtures, length_sigma=0.5, skew=4
    ),
}
OTHER_CORPORA = {
    "600-word shuffled 1k × 2k, k=5": partial(
        create_planted_corpus,
        corpora.sample_shuffled_topics,
        corpora.sample_dominant_mixtures,
        1000,
        k=5,
        length=600,
        skew=4,
        seed=16,
    ),
    "20-word bands 4k × 2k, k=8": partial(
        create_planted_corpus,
        corpora.sample_band_topics,
        corpora.sample_sparse_mixtures,
        k=8,
        length=20,
        length_sigma=0.7,
        skew=10,
        seed=13,
    ),
    "shuffled 5k × 2k, k=50": partial(
        create_planted_corpus,
        corpora.sample_shuffled_topics,
        corpora.sample_pure_mixtures,
        5000,
        k=50,
        length=50,
        skew=5,
        seed=15,
    ),
    "shuffled 200k × 20k, k=20": partial(
        create_planted_corpus,
        corpora.sample_shuffled_topics,
        corpora.sample_sparse_mixtures,
        200_000,
        20_000,
        20,
        length_sigma=0.5,
    ),
}
RANDOM_CORPORA = [
    partial(create_random_corpus, *distributions, seed)
    for seed, distributions in enumerate(2 * [*product(HELD_OUT_DISTRIBUTIONS, MIXTURE_DISTRIBUTIONS)], start=100)
]


class Score(NamedTuple):
    error: float
    missed_count: int


@cache
def compute_score(create_corpus, model_name):
    corpus = create_corpus()
    components = MODELS[model_name](len(corpus.topics)).fit(corpus.counts).components_
    return Score(corpus.compute_errors(components).mean(), corpus.count_missed_topics(components))


@cache
def measure_time(create_corpus, threads):
    corpus = create_corpus()
    model, peer_model = (MODELS[model_name](len(corpus.topics)) for model_name in ("incluster", "NMF"))
    model.fit(corpus.counts[:200])
    times, _ = time_alternately(lambda: model.fit(corpus.counts), lambda: peer_model.fit(corpus.counts), min_seconds=2)
    return Result(*times)


def measure_error(create_corpus, peer, threads):
    score = compute_score(create_corpus, "incluster")
    assert create_corpus not in TARGETED_CORPORA.values() or score.missed_count == 0, "a topic is missed"
    return Result(score.error, compute_score(create_corpus, peer).error, "L1")


def measure_at_rank(measure, rank, threads):
    """Return the result at `rank` among the random corpora, in ascending order of ratio."""
    results = (measure(create_corpus, threads=threads) for create_corpus in RANDOM_CORPORA)
    return sorted(results, key=lambda result: result.baseline / result.measured)[rank]


def measure_missed_topics(peer, threads):
    def count_missed(model_name):
        return sum(compute_score(create_corpus, model_name).missed_count for create_corpus in RANDOM_CORPORA)

    return Result(count_missed("incluster"), count_missed(peer), "topics")


def measure_updates(create_corpus, threads):
    """The last 1,000 documents arrive one at a time, during which the model is refitted."""
    corpus = create_corpus()
    counts, k = corpus.counts, len(corpus.topics)
    model = ThresholdedSVD(k).fit(counts[:-1000])
    update_times = time_each(model.partial_fit, [counts[row : row + 1] for row in np.arange(counts.shape[0])[-1000:]])
    assert corpus.count_missed_topics(model.components_) == 0, "a topic is missed"
    return Result(update_times, measure_time(create_corpus, threads).baseline)


def list_jobs():
    for name, create_corpus in (TARGETED_CORPORA | OTHER_CORPORA).items():
        time_target, error_target = (2, 1) if name in TARGETED_CORPORA else (None, None)
        yield Job(f"topics, {name}", "NMF", time_target, partial(measure_time, create_corpus))
        for peer in "NMF", "LDA":
            yield Job(f"topics, error, {name}", peer, error_target, partial(measure_error, create_corpus, peer))
    for rank_name, rank in ("median", len(RANDOM_CORPORA) // 2), ("worst", 0):
        yield Job(f"topics, {rank_name} drawn corpus", "NMF", 2, partial(measure_at_rank, measure_time, rank))
        for peer in "NMF", "LDA":
            run = partial(measure_at_rank, partial(measure_error, peer=peer), rank)
            yield Job(f"topics, error, {rank_name} drawn corpus", peer, None, run)
    for peer in "NMF", "LDA":
        yield Job("topics, missed in all drawn corpora", peer, None, partial(measure_missed_topics, peer))
    name, create_corpus = next(iter(TARGETED_CORPORA.items()))
    yield Job(f"topics, one more document, {name}", "refit: NMF", None, partial(measure_updates, create_corpus))
