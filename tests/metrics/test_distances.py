import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform

from incluster import Engine, InputError, OnObjects, reference, suggest_eps
from incluster.metrics.embedding import Embedding, bound_reduced_distance, create_distance_bounds
from incluster.metrics.norms import L1, L2, L_INF, to_reduced_distance
from incluster.metrics.registry import resolve_metric

RNG = np.random.default_rng(0)
REALS = RNG.random((40, 9)) + 0.1
BITS = np.column_stack([RNG.integers(2, size=(40, 7)), np.ones(40), np.zeros(40)])

CASES = [
    *((name, {}, REALS) for name in ["euclidean", "cityblock", "chebyshev", "cosine", "canberra", "sqeuclidean"]),
    *((name, {}, REALS) for name in ["braycurtis", "correlation", "jensenshannon"]),
    *((name, {}, BITS) for name in ["hamming", "jaccard", "dice", "rogerstanimoto", "sokalsneath", "yule", "canberra"]),
    *(("minkowski", {"p": p}, REALS) for p in (0.5, 1, 1.5, 2, 3, 9)),
    *((name, {"w": RNG.random(9)}, REALS) for name in ["euclidean", "cosine", "minkowski"]),
    ("seuclidean", {"V": REALS.var(axis=0)}, REALS),
    ("mahalanobis", {"VI": np.linalg.inv(np.cov(REALS.T))}, REALS),
]


@pytest.mark.parametrize(("metric", "params", "points"), CASES)
def test_graph_matches_scipy_distances(metric, params, points):
    expected = squareform(pdist(points, metric, **params))
    eps = suggest_eps(points, 6, metric, params)
    is_edge = (expected < eps) & ~np.eye(len(points), dtype=bool)
    engine = Engine(eps, metric=metric, metric_params=params)
    engine.insert_many(points[:25])
    for point in points[25:]:
        engine.insert(point)
    matrix = engine.adjacency().tocoo()
    assert sorted(zip(matrix.row, matrix.col, strict=True)) == list(map(tuple, np.argwhere(is_edge)))
    np.testing.assert_allclose(matrix.data, expected[matrix.row, matrix.col], rtol=1e-11, atol=1e-14)
    engine.verify()


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "chebyshev"])
def test_norms_equal_scipy_bit_for_bit(metric):
    assert np.array_equal(reference.compute_distance_matrix(REALS, metric), squareform(pdist(REALS, metric)))


@pytest.mark.parametrize(
    ("alias", "name"),
    [
        ("maximum", "chebyshev"),
        ("manhattan", "cityblock"),
        ("binary", "jaccard"),
        ("l1", "cityblock"),
        ("L2", "euclidean"),
    ],
)
def test_alias_resolves_to_canonical_metric(alias, name):
    expected = reference.compute_distance_matrix(BITS, name)
    assert np.array_equal(reference.compute_distance_matrix(BITS, alias), expected)


def test_haversine_is_in_kilometers_and_wraps_around():
    distances = reference.compute_distance_matrix([(0, 0), (90, 0), (0, 180), (0, -180), (0, 359)], "haversine")
    degree = 6371.0088 * math.pi / 180
    assert distances[0] == pytest.approx(np.array([0, 90, 180, 180, 1]) * degree)
    assert distances[2, 3] == 0


def test_cosine_is_exact_at_right_angles_and_precise_at_small_ones():
    distances = reference.compute_distance_matrix([(1, 1), (1, -1), (2, 2), (1, 0), (1, 1e-9)], "cosine")
    assert (distances[0, 1], distances[0, 2]) == (1, 0)
    assert distances[3, 4] == pytest.approx(5e-19, rel=1e-6, abs=0)


@pytest.mark.parametrize("scale", [1e-120, 1e120])
def test_minkowski_neither_overflows_nor_underflows(scale):
    distance = reference.compute_distance_matrix([(0, 0), (scale, scale)], "minkowski", {"p": 3})[0, 1]
    assert distance == pytest.approx(scale * 2 ** (1 / 3), abs=0)


@pytest.mark.parametrize(
    ("metric", "params"),
    [(name, {}) for name in ["euclidean", "cityblock", "chebyshev", "cosine", "hamming", "jaccard", "canberra"]]
    + [("haversine", {}), *(("minkowski", {"p": p}) for p in (0.5, 1.2, 1.5, 3, 9))],
)
@given(st.lists(st.integers(-3, 3) | st.floats(-90, 90), min_size=4, max_size=4))
def test_search_radius_bounds_embedded_distance(metric, params, values):
    u, v = np.reshape(values, (2, 2)).astype(float)
    if metric == "cosine":
        u[0], v[0] = u[0] + 100, v[0] - 100
    resolved = resolve_metric(metric, params)
    embedding = Embedding(resolved.kind, resolved.power, 2)
    difference = embedding.embed_point(u)[0] - embedding.embed_point(v)[0]
    embedded_distance = np.linalg.norm(difference, {L1: 1, L2: 2, L_INF: np.inf}[embedding.norm])
    distance = resolved.compute_distances(u, v[None]).item()
    assert embedded_distance <= embedding.to_search_radius(distance)
    reduced_distance = to_reduced_distance(embedding.norm, float(embedded_distance))
    assert reduced_distance <= bound_reduced_distance(create_distance_bounds(embedding), distance)


def test_callable_metric_accepts_objects_and_parameters():
    engine = Engine(2, metric=lambda a, b, cost: cost * len(a ^ b), metric_params={"cost": 0.5})
    engine.insert_many([{1, 2}, {2, 3}, {7, 8, 9}], ["a", "b", "c"])
    assert engine.neighbors("a") == {"b": 1.0}
    assert engine["c"] == {7, 8, 9}


def test_numbers_can_be_passed_as_objects():
    engine = Engine(2, metric=OnObjects(lambda a, b: (a ^ b).bit_count()))
    engine.insert_many([2**80, 2**80 + 1, 7])
    assert engine.components().labels().tolist() == [0, 0, 1]
    engine.linkage()
    engine.verify()
    with pytest.raises(InputError, match="OnObjects"):
        Engine(2, metric=lambda a, b: 0).insert_many([[1, 2], [1]])


@pytest.mark.parametrize("result", [-1, math.nan, None, "far", [1, 2]])
def test_callable_metric_with_invalid_result_is_rejected(result):
    engine = Engine(1, metric=lambda a, b: 0 if a == b else result)
    engine.insert("a")
    with pytest.raises(InputError, match="metric <lambda>"):
        engine.insert("b")
    assert engine.keys() == [0]


@pytest.mark.parametrize(
    ("metric", "params", "message"),
    [
        ("eucledian", None, "try euclidean"),
        ("russellrao", None, "from itself"),
        ("seuclidean", None, "'V'"),
        ("mahalanobis", None, "'VI'"),
        ("minkowski", {"p": 0}, "p above 0"),
        ("haversine", {"radius": 1}, "no metric_params"),
        ("precomputed", None, "distances"),
        ("precomputed", {"distances": [[0, 1]]}, "square"),
        ("precomputed", {"distances": [[0, 1], [2, 0]]}, "symmetric"),
        ("precomputed", {"distances": [[0, -1], [-1, 0]]}, "negative"),
    ],
)
def test_invalid_metric_is_rejected(metric, params, message):
    with pytest.raises(InputError, match=message):
        Engine(1, metric=metric, metric_params=params)


def test_ranks_depend_only_on_seed_and_coordinates():
    ranks = reference.compute_ranks([(0.0, 1), (-0.0, 1), (1, 0)])
    assert ranks[0] == ranks[1] != ranks[2]
    assert reference.compute_ranks([(0, 1)], seed=1) != ranks[:1]
    script = "from incluster.reference import compute_ranks as ranks; print(ranks([(0, 1)]) + ranks(['x'], ['key']))"
    subprocess_output = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert subprocess_output.strip() == str(ranks[:1] + reference.compute_ranks(["y"], ["key"]))


def test_suggest_eps_yields_requested_mean_degree():
    points = RNG.random((5000, 3))
    engine = Engine(suggest_eps(points, degree=8))
    engine.insert_many(points)
    assert 2 * engine.edge_count / len(engine) == pytest.approx(8, rel=0.1)
    assert suggest_eps([0, 0, 0, 1, 3], degree=1) == 1.5
    with pytest.raises(InputError, match="two points"):
        suggest_eps([4, 4])
