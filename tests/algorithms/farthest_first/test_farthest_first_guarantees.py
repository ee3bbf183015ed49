"""The approximation bounds, checked against the optimum from an exhaustive search over all sets of centers."""

import math
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from incluster import Engine

TOLERANCE_FACTOR = 1 + 1e-12
COORDINATES = (
    st.integers(0, 9) | st.floats(-50, 50).map(lambda value: round(value, 3)) | st.integers(0, 9).map(math.exp)
)
POINTS = st.lists(st.tuples(COORDINATES, COORDINATES), min_size=1, max_size=10)
METRICS = st.sampled_from(["euclidean", "cityblock", "chebyshev"])


def stream_points(points, metric, open_view):
    engine = Engine(metric=metric)
    view = open_view(engine)
    for x in points:
        engine.insert(x)
        view.refresh()
    return engine, view, cdist(points, points, metric)


def compute_optimal_radius(distances, k, required_heads=()):
    head_sets = (heads for heads in combinations(range(len(distances)), k) if set(required_heads) <= set(heads))
    return min(distances[list(heads)].min(axis=0).max() for heads in head_sets)


@given(POINTS, METRICS, st.sampled_from([(), (0,), (0, 1, 2)]))
def test_farthest_first_is_within_twice_the_optimum(points, metric, start):
    start = start[: len(points)]
    _, view, distances = stream_points(points, metric, lambda engine: engine.farthest_first(start))
    for k in range(max(len(start), 1), len(points) + 1):
        heads = np.array(view.heads(k))
        radius = distances[np.arange(len(points)), heads[view.labels(k)]].max()
        assert view.radius(k) == pytest.approx(radius)
        assert radius <= 2 * compute_optimal_radius(distances, k, start if len(start) > 1 else ()) * TOLERANCE_FACTOR


@given(POINTS, METRICS, st.sampled_from([{}, {}, {"beta": 3, "alpha": 2}, {"beta": 1.2}, {"randomized": True}]))
def test_dasgupta_radius_bound_holds_for_every_k(points, metric, options):
    engine, tree, distances = stream_points(points, metric, lambda engine: engine.dasgupta(**options))
    greedy, factor = engine.farthest_first(), tree.beta**2 / (tree.beta - 1) if options else 4
    for k in range(1, len(points) + 1):
        labels, heads = tree.labels(k), greedy.heads(k)
        assert sorted(labels[heads]) == list(range(k))
        radius = max(distances[head, labels == labels[head]].max() for head in heads)
        assert tree.radius(k) == pytest.approx(radius)
        assert radius <= factor * greedy.radius(k) * TOLERANCE_FACTOR
        assert radius <= 2 * factor * compute_optimal_radius(distances, k) * TOLERANCE_FACTOR


def test_dasgupta_radius_bound_holds_in_deep_tree():
    points = np.random.default_rng(0).normal(size=(400, 2)).cumsum(axis=0)
    engine, tree, _ = stream_points(points, "euclidean", Engine.dasgupta)
    ratios = [tree.radius(k) / engine.farthest_first().radius(k) for k in range(1, 400)]
    assert 1.5 < max(ratios) <= 4
    assert nx.dag_longest_path_length(tree.tree(), weight=None) >= 5


def test_randomized_draws_alpha_from_the_seed():
    alphas = np.array([Engine(seed=seed).dasgupta(randomized=True).alpha for seed in range(-100, 100)])
    assert np.histogram(np.log(alphas), 4, (0, 1))[0].min() > 30
    assert ((alphas >= 1) & (alphas < math.e)).all()
    assert Engine(seed=-100).dasgupta(randomized=True).alpha == alphas[0]
