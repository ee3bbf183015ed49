"""Weights against outside oracles, against repeated rows, and through the repair code."""

import itertools
import math
from functools import partial

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import DBSCAN, KMeans

from incluster import Engine, InputError, LimitError, linkage, reference
from incluster.testing import state_machine
from tests.interrupts import interrupt_at_line

RNG = np.random.default_rng(0)
POINTS, COUNTS = RNG.random((60, 2)), RNG.integers(1, 5, 60)
REPEATED, FIRST_COPIES = POINTS.repeat(COUNTS, axis=0), COUNTS.cumsum() - COUNTS
WEIGHTED_METHODS = ["average", "ward", "ward.D", "centroid"]


def create_engine(points, weights=None, **settings):
    engine = Engine(**settings)
    engine.insert_many(points, weights=weights)
    return engine


def open_views(engine):
    cuts = engine.linkage("ward").track_clusters(k=3), engine.kmeans(3).track_clusters()
    return engine.dbscan(3), *map(engine.linkage, WEIGHTED_METHODS), *cuts


TestFractionalWeights = state_machine(
    views=[lambda engine, index=index: open_views(engine)[index] for index in range(7)],
    weights=st.sampled_from([0.1, 0.2, 0.7, 1, 2.5, 1e-9, 1e6]),
).TestCase
TestFractionalWeights.settings = settings(max_examples=8, stateful_step_count=10)


@pytest.mark.parametrize("max_edges", [10**6, 5], ids=["graph", "dropped edges"])
def test_dbscan_window_equals_sklearn(max_edges):
    rng, engine = np.random.default_rng(1), Engine(0.12, window=120, max_edges=max_edges)
    points, weights, view = rng.random((200, 2)), rng.exponential(size=200), engine.dbscan(6)
    for stop in range(1, 201):
        engine.insert(points[stop - 1], weight=weights[stop - 1])
        if stop % 40 == 0:
            live = slice(max(stop - 120, 0), stop)
            expected = DBSCAN(0.12, min_samples=6).fit(points[live], sample_weight=weights[live])
            assert np.flatnonzero(view.get_core_mask()).tolist() == expected.core_sample_indices_.tolist()
            assert ((view.labels() < 0) == (expected.labels_ < 0)).all()
            engine.verify()


@pytest.mark.parametrize("max_edges", [10**6, 1], ids=["graph", "dropped edges"])
@pytest.mark.parametrize("min_samples", [1, 10**12])
def test_dbscan_compares_the_correctly_rounded_sum(max_edges, min_samples):
    rng, engine, outcomes = np.random.default_rng(0), Engine(9, window=4, max_edges=max_edges), set()
    view, weights = engine.dbscan(min_samples), min_samples / 4 * (1 + 2.0**-52 * rng.integers(-3, 3, 150))
    for stop in range(1, 151):
        key = engine.insert(rng.integers(4), weight=weights[stop - 1])
        assert view.is_core(key) == (math.fsum(weights[max(stop - 4, 0) : stop]) >= min_samples)
        outcomes.add(stop > 4 and view.is_core(key))
    assert outcomes == {False, True}


def test_interrupted_dbscan_update_recovers():
    for line in itertools.count():
        engine = create_engine([0, 1, 2], [0.7, 0.3, 0.5], eps=1.5, window=3)
        view = engine.dbscan(1)
        is_interrupted = interrupt_at_line(
            line,
            partial(engine.insert, 3, weight=0.5),
            is_eligible=lambda frame: "dbscan" in frame.f_code.co_filename or "session" in frame.f_code.co_filename,
        )
        assert view.get_core_mask().tolist() == ([False, True, True] if 3 in engine else [True, True, False])
        engine.insert(1, weight=0.2)
        engine.verify()
        if not is_interrupted:
            break


def test_dbscan_takes_extreme_weights():
    engine = create_engine([0, 1, 2, 9], [5e-324, 1e100, 1e-300, 5e-324], eps=1.5)
    view = engine.dbscan(5)
    assert view.get_core_mask().tolist() == [True, True, True, False]
    engine.remove(1)
    assert view.labels().tolist() == [-1, -1, -1]


@pytest.mark.parametrize("method", ["average", "ward", "centroid"])
def test_linkage_equals_scipy_on_repeated_rows(method):
    expected = hierarchy.linkage(REPEATED, method)[-59:, 2]
    actual = create_engine(POINTS, COUNTS).linkage(method).matrix()
    np.testing.assert_allclose(actual[:, 2], expected, rtol=1e-9)
    np.testing.assert_allclose(reference.linkage(POINTS, method, weights=COUNTS), actual, rtol=1e-9)
    np.testing.assert_allclose(linkage(pdist(POINTS), method, weights=COUNTS), actual, rtol=1e-9)
    assert hierarchy.is_valid_linkage(actual)


def test_ward_d_equals_scipy_on_square_roots():
    expected = hierarchy.linkage(np.sqrt(pdist(REPEATED)), "ward")[-59:, 2] ** 2
    np.testing.assert_allclose(create_engine(POINTS, COUNTS).linkage("ward.D").matrix()[:, 2], expected, rtol=1e-9)


@pytest.mark.parametrize("method", ["single", "complete", "weighted", "median"])
def test_other_linkages_ignore_weights(method):
    actual, expected = (create_engine(POINTS, weights).linkage(method).matrix() for weights in (COUNTS / 7, None))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("method", WEIGHTED_METHODS)
@pytest.mark.parametrize(("point_count", "dimension"), [(600, 2), (100, 16)])
def test_linkage_repairs_a_change_of_weight(method, point_count, dimension):
    rng = np.random.default_rng(2)
    points = rng.normal(size=(point_count, dimension))
    engine = create_engine(points, 10 ** rng.uniform(-6, 1, point_count))
    view = engine.linkage(method)
    view.refresh()
    for key in range(12):
        engine.insert(points[key], "copy", weight=0.1)  # The site outlives the upsert, with the same multiplicity.
        engine.upsert(points[key], key, weight=10 ** rng.uniform(-6, 1))
        engine.remove("copy")
        view.refresh()
    assert view.state.repair_count >= 6
    engine.verify()


@pytest.mark.parametrize("method", ["ward", "ward.D"])
def test_ward_repair_bounds_hold_for_weights_below_one(method):
    engine = create_engine(POINTS[:40], np.full(40, 1e-3))
    view = engine.linkage(method)
    for point in POINTS[40:]:
        engine.insert(point, weight=0.01)
        engine.verify()
    assert view.state.repair_count >= 15


@pytest.mark.parametrize("split", ["diameter", "mean"])
def test_diana_equals_repeated_rows(split):
    engine = create_engine(POINTS, COUNTS)
    actual, expected = engine.diana(split), create_engine(REPEATED).diana(split)
    assert actual.labels(9).tolist() == expected.labels(9)[FIRST_COPIES].tolist()
    assert actual.heights(59).tolist() == expected.heights(59).tolist()
    assert actual.coefficient == pytest.approx(expected.coefficient)
    with engine.transaction():
        engine.insert(POINTS[0], "copy")
        engine.upsert(POINTS[0], 0, weight=500)
        engine.remove("copy")
    engine.verify()


@pytest.mark.parametrize(
    ("open_view", "weight", "error_type"),
    [
        (lambda engine: engine.diana(), 0.5, InputError),
        (lambda engine: engine.linkage("ward"), 1e-200, LimitError),
        (lambda engine: engine.kmeans(2), 1e-200, LimitError),
    ],
)
def test_view_refuses_an_unsupported_weight(open_view, weight, error_type):
    engine = create_engine(POINTS)
    view = open_view(engine)
    view.refresh()
    engine.insert([2, 2], "new", weight=weight)
    with pytest.raises(error_type, match="key 'new'"):
        view.refresh()
    engine.remove("new")
    view.track_clusters() if hasattr(view, "centers") else view.track_clusters(k=2)
    with pytest.raises(error_type, match="key 'new'"):
        engine.insert([2, 2], "new", weight=weight)
    assert "new" not in engine
    engine.verify()


@pytest.mark.parametrize("init", ["farthest", "k-means++"])
def test_kmeans_equals_repeated_rows_and_sklearn(init):
    actual, expected = create_engine(POINTS, COUNTS).kmeans(5, init), create_engine(REPEATED).kmeans(5, init)
    np.testing.assert_allclose(actual.centers(), expected.centers(), rtol=1e-12)
    oracle = KMeans(5, init=actual.centers(), n_init=1).fit(POINTS, sample_weight=COUNTS)
    np.testing.assert_allclose(actual.centers(), oracle.cluster_centers_, rtol=1e-12)
    assert actual.inertia == pytest.approx(oracle.inertia_, rel=1e-12)


@pytest.mark.parametrize("max_exponent", [1, 12, 100])
def test_kmeans_window_does_not_drift(max_exponent):
    rng, engine = np.random.default_rng(3), Engine(window=40)
    view = engine.kmeans(3)
    for _ in range(200):
        engine.insert(rng.integers(8, size=2) / 7, weight=10 ** rng.uniform(-max_exponent, max_exponent))
        engine.verify()
    assert view.state.repair_count > 150


def test_kmeans_recovers_from_heavy_points_at_the_center():
    engine = create_engine([-1, -2, 0, 1e-60, 3], [1, 1, 1e90, 1e60, 1])
    view = engine.kmeans(1)
    view.refresh()
    engine.remove_many([2, 3, 4])
    assert (view.centers().item(), view.inertia) == (-1.5, 0.5)


@pytest.mark.parametrize("metric", ["euclidean", "haversine", "hamming"])
def test_summary_equals_repeated_rows(metric):
    actual = create_engine(POINTS, COUNTS, eps=1e9, metric=metric).components().summarize_clusters()[0]
    expected = create_engine(REPEATED, eps=1e9, metric=metric).components().summarize_clusters()[0]
    assert (actual.size, actual.weight) == (60, expected.size)
    assert np.array_equal(actual.centroid, expected.centroid)
    assert FIRST_COPIES[actual.representative] == expected.representative


def test_summary_equals_numpy():
    weights = np.exp(8 * POINTS[:, 0])
    summary = create_engine(POINTS, weights, eps=9).components().summarize_clusters()[0]
    np.testing.assert_allclose(summary.centroid, np.average(POINTS, axis=0, weights=weights), rtol=1e-14)
    engine = create_engine(POINTS, weights, eps=9, metric=math.dist)
    assert engine.components().summarize_clusters()[0].representative == (cdist(POINTS, POINTS) @ weights).argmin()


@pytest.mark.parametrize("kind", ["dense", "sparse", "medoid"])
def test_maintained_summary_is_exact(kind):
    rng, engine = np.random.default_rng(4), Engine(9, window=30, metric=math.dist if kind == "medoid" else "euclidean")
    view = engine.components()
    for step in range(90):
        point = rng.integers(1, 4, size=2) / 7
        point = sparse.csr_array((point, [0, 9], [0, 2]), (1, 50_000)) if kind == "sparse" else point
        engine.insert(point, weight=10 ** rng.uniform(-20, 20))
        assert view.summarize_clusters()[0].weight == math.fsum(map(engine.get_weight, engine))
        if step % 10 == 9:
            engine.verify()
