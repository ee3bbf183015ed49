"""Integer dot products and the float32 fallback must keep every near pair, and must prune on the data they are for."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from incluster import Engine, suggest_eps
from incluster.spatial import product_codes, quantized_index
from incluster.spatial.difference_scanner import DifferenceScanner
from incluster.spatial.product_scanner import ProductScanner


def create_gaussian_points(count, dimension, decay=0.0, seed=0):
    """The standard deviation along the i-th axis of a random basis is `i ** -decay`."""
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(np.random.default_rng(dimension).normal(size=(dimension, dimension))).Q
    return rng.normal(size=(count, dimension)) * np.arange(1, dimension + 1) ** -decay @ rotation


def create_distant_clusters(count, dimension):
    rng = np.random.default_rng(0)
    return rng.normal(size=(count, dimension)) + 30 * rng.normal(size=(3, dimension))[rng.integers(3, size=count)]


def get_scanner(engine):
    return engine.store.get_index()._scanner


def count_false_candidates(engine, sites):
    index, pairs = engine.store.get_index(), np.empty((2 * engine.store.site_capacity + 512, 2), np.int32)
    candidate_count = sum(index._scanner.query_site_radius(site, index._search_radius, pairs) for site in sites)
    return candidate_count - sum(len(engine.store.get_neighbor_sites(site)) + 1 for site in sites)


def assert_exact_edges(engine, points, metric="euclidean"):
    """`points` are the live points, in insertion order."""
    expected = cdist(points, points, metric) < engine.eps
    np.fill_diagonal(expected, False)
    assert expected.any()
    np.testing.assert_array_equal(engine.adjacency().toarray() > 0, expected)


def encode_steps(points, error_ratio):
    rows = product_codes.create_code_rows(*points.shape)
    product_codes.round_points(points.copy(), error_ratio, rows)
    codes = product_codes.create_product_codes(points.shape[1], len(points))
    product_codes.store_codes(codes, np.arange(len(points), dtype=np.int32), rows)
    return rows, codes


@pytest.mark.parametrize("scale", [3, 30, 1000])
def test_kernels_equal_integer_arithmetic_at_extreme_codes(scale):
    points = scale * np.random.default_rng(0).normal(size=(70, 96))
    points[:8] = 0
    points[:4, :4], points[4:8, :2] = [[1e3], [-1e3], [90], [-90]], [[90, 90], [-90, -90], [90, -90], [1e3, 1e3]]
    rows, codes = encode_steps(points, 0.1)
    stages = rows.values.reshape(70, 3, 32).astype(int)
    slacks = (np.einsum("asx,bsx->abs", stages, stages) + rows.bias + rows.bias[:, None]).cumsum(axis=2)
    out, blocks = np.empty((6000, 2), np.int32), np.arange(3, dtype=np.int32)
    for initial_slack in 0, int(-np.median(slacks[..., -1])), 2**29:
        is_kept = (slacks + initial_slack >= 0).all(axis=2)
        buffers = product_codes.create_product_buffers(codes, 70)
        pair_count = product_codes.join_blocks(codes, rows, initial_slack, buffers, blocks, out)
        assert sorted(out[:pair_count].tolist()) == np.argwhere(is_kept).tolist()
        for query_count in 1, 2, 3, 5:  # The last group of queries is incomplete, and so is the last block.
            queries = product_codes.select_code_rows(rows, slice(query_count))
            pair_count = product_codes.join_blocks(codes, queries, initial_slack, buffers, blocks, out)
            assert sorted(out[:pair_count].tolist()) == np.argwhere(is_kept[:query_count]).tolist()
        for site in range(12):
            row = product_codes.select_code_rows(rows, slice(site, site + 1))
            buffers = product_codes.create_product_buffers(codes, 1)
            pair_count = product_codes.scan_blocks(codes, row, initial_slack, buffers, site, out)
            assert out[:pair_count, 1].tolist() == np.flatnonzero(is_kept[site]).tolist()


@pytest.mark.parametrize("error_ratio", [1e-3, 0.05, 0.1, 1.0])
def test_bound_holds_when_every_axis_rounds_away_from_the_other_point(error_ratio):
    points = np.full((2, 64), 9.501) * [[1], [-1]]
    rows, codes = encode_steps(points, error_ratio)
    initial_slack = product_codes.compute_initial_slack(np.linalg.norm(points[0] - points[1]), error_ratio)
    buffers, out = product_codes.create_product_buffers(codes, 2), np.empty((64, 2), np.int32)
    assert product_codes.join_blocks(codes, rows, initial_slack, buffers, np.zeros(1, np.int32), out) == 4


@pytest.mark.parametrize(("decay", "is_rotated"), [(0.0, False), (0.4, True)])
@pytest.mark.parametrize(("metric", "dtype", "threads"), [("euclidean", np.float64, 1), ("cosine", np.float32, 3)])
def test_every_write_path_finds_every_edge(metric, dtype, threads, decay, is_rotated):
    points = create_gaussian_points(1900, 100, decay).astype(dtype)
    engine = Engine(suggest_eps(points, metric=metric), metric=metric, window=1500, threads=threads)
    for batch in np.split(points[:1800], [1400, 1403, 1420, 1720]):
        engine.insert_many(batch)
    for point in points[1800:]:
        engine.insert(point)
    assert type(get_scanner(engine)) is ProductScanner
    assert (get_scanner(engine).quantizer.projection.basis.size > 0) == is_rotated
    assert_exact_edges(engine, points[-1500:], metric)
    assert count_false_candidates(engine, engine.store.list_live_sites()[:50].tolist()) < 0.02 * 50 * 1500


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_set_metrics_find_every_edge(metric):
    points = (create_gaussian_points(500, 128, 0.5) > 0).astype(float)
    engine = Engine(suggest_eps(points, metric=metric), metric=metric)
    engine.insert_many(points)
    assert type(get_scanner(engine)) is ProductScanner
    engine.verify()


@pytest.mark.parametrize(
    "distort",
    [
        lambda points: points + 1e9,
        lambda points: points * 1e140,
        lambda points: points * 1e-140,
        lambda points: np.where(np.arange(len(points))[:, None] % 97, points, 1e150),
        lambda points: points * (np.arange(points.shape[1]) == 0),
        lambda points: points + np.arange(len(points))[:, None] // 50 * 1e7,
        lambda points: np.round(3 * points),
    ],
    ids=["shifted", "huge", "tiny", "outliers", "flat", "drifting", "tied"],
)
def test_ill_conditioned_points_keep_every_edge(distort):
    points = distort(create_gaussian_points(900, 70, 0.3))
    engine = Engine(np.nextafter(np.sort(cdist(points[:50], points[:50]).ravel())[80], np.inf))
    engine.insert_many(points[:860])
    for point in points[860:]:
        engine.insert(point)
    engine.verify()


def test_dense_graph_overflows_the_pair_buffers_and_loses_nothing():
    points = create_gaussian_points(1700, 64)
    engine = Engine(11.0)
    for batch in np.split(points, [1400, 1699]):
        engine.insert_many(batch)
    assert type(get_scanner(engine)) is ProductScanner
    assert_exact_edges(engine, points)


def test_tiles_with_disjoint_bounding_boxes_keep_their_edges():
    points = np.random.default_rng(0).uniform(-1, 1, (512, 64))
    points[:, 0] = np.repeat([-1.5, 1.5], 256)
    engine = Engine(5.8)
    engine.insert_many(points)
    assert type(get_scanner(engine)) is ProductScanner
    assert engine.adjacency()[:256, 256:].nnz > 0
    assert_exact_edges(engine, points)


@pytest.mark.parametrize("eps", [None, 13.0])
def test_searches_equal_brute_force_after_removals(eps):
    points, engine = create_gaussian_points(1000, 128), Engine(eps)
    engine.insert_many(points)
    engine.nearest(points[0])
    engine.remove_many(range(300))
    assert type(get_scanner(engine)) is ProductScanner
    for x in [*points[297:303], 50 * points[0]]:
        distances = cdist([x], points[300:])[0]
        expected = (300 + distances.argsort()).tolist()
        for k in 1, 10, 699:
            assert list(engine.nearest(x, k)) == expected[:k]
            assert list(engine.within(x, np.sort(distances)[k - 1 : k + 1].mean())) == expected[:k]
    assert len(engine.store.get_index().find_nearby_sites(points[0], 10)) < 30


def test_nearest_prunes_in_one_scan_and_keeps_ties():
    points, engine = np.rint(create_gaussian_points(700, 128)), Engine()
    engine.insert_many(points[:600])
    index, space = engine.store.get_index(), engine.store.space
    assert type(get_scanner(engine)) is ProductScanner
    for x in points[600:]:
        distances = np.sort(cdist([x], points[:600])[0])
        radius = index.embedding.to_search_radius(distances[9])
        candidates = index.query_nearest(space, x, 10, lambda _, radius=radius: radius)
        assert set(index.query_point(space, x, radius)) <= set(candidates)
        assert len(candidates) < 100
        assert list(engine.nearest(x, 10).items()) == list(engine.within(x, np.inf).items())[:10]


def test_batches_use_float_products_only_if_codes_do_not_prune(monkeypatch):
    calls, create_float_join = [], quantized_index.create_float_join
    monkeypatch.setattr(quantized_index, "create_float_join", lambda *a: calls.append(a) or create_float_join(*a))
    for points, eps, expected_call_count in [
        (create_gaussian_points(1000, 500), 28.5, 0),
        (create_distant_clusters(1400, 500), 29.3, 2),
        (create_distant_clusters(1000, 500), 31.3, 2),  # Overflows the pair buffer.
    ]:
        calls.clear()
        engine = Engine(eps)
        engine.insert_many(points[:-300])
        engine.remove_many(range(20))
        engine.insert_many(points[-300:])
        assert len(calls) == expected_call_count
        assert_exact_edges(engine, points[20:])


@pytest.mark.parametrize("batch_size", [1, 50])
def test_false_candidates_trigger_early_retraining(batch_size):
    points = create_gaussian_points(4000, 64)
    engine = Engine(8.0)
    engine.insert_many(points[:2000])
    stale_quantizer = get_scanner(engine).quantizer
    points[2000:] += 1e4  # All these points are clipped to one code.
    for batch in points[2000:3900].reshape(-1, batch_size, 64):
        engine.insert_many(batch)
    scanner = get_scanner(engine)
    assert type(scanner) is DifferenceScanner or scanner.quantizer is not stale_quantizer
    assert count_false_candidates(engine, range(3850, 3900)) < 50 * 500


def test_tight_clusters_keep_wrapped_codes():
    rng = np.random.default_rng(0)
    engine = Engine(1e-3)
    engine.insert_many(rng.random((1000, 2)) @ rng.normal(size=(2, 64)))
    assert type(get_scanner(engine)) is DifferenceScanner
