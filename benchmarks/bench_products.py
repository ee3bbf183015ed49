"""High-dimensional data on which an index prunes little: real embeddings, Gaussian noise, and a timestamp column."""

from functools import cache, partial

import numpy as np

import incluster
from benchmarks import bench_single
from benchmarks.bench_components import (
    LinearScanPeer,
    MatrixProductFilter,
    label_with_matrix_products,
    load_engine,
    time_updates_alternately,
)
from benchmarks.harness import Job, Result, assert_same_clusters, time_alternately, time_each
from benchmarks.inputs import INPUTS, format_count

UPDATE_COUNT = 1000
QUERY_COUNT = 200
NEIGHBOR_COUNT = 10
MIN_SECONDS = 2
TIME_SPANS = {"hour": 3600, "year": 365 * 86_400}


@cache
def create_input(input_name, point_count):
    """Return `point_count + UPDATE_COUNT` unit vectors, and a cosine `eps`."""
    if input_name == "TEXT":
        points = INPUTS["TEXT"](point_count + UPDATE_COUNT)
        return points, incluster.suggest_eps(points[:point_count], metric="cosine")
    points = np.random.default_rng(2027).standard_normal((point_count + UPDATE_COUNT, 768), np.float32)
    return points / np.linalg.norm(points, axis=1, keepdims=True), 0.87


def measure_bulk(input_name, point_count, threads):
    points, eps = create_input(input_name, point_count)
    arguments = points[:point_count], "cosine", eps
    load_engine(points[:500], "cosine", eps, threads)
    times, labels = time_alternately(
        lambda: load_engine(*arguments, threads)[1].labels(),
        lambda: label_with_matrix_products(*arguments),
        min_seconds=MIN_SECONDS * (3 if point_count > 10_000 else 1),
    )
    assert_same_clusters(*labels)
    return Result(*times)


def measure_insert(input_name, point_count, threads):
    points, eps = create_input(input_name, point_count)
    engine, components = load_engine(points[:point_count], "cosine", eps, threads)
    peer = LinearScanPeer(points, "cosine", eps, components.labels())
    indices = np.arange(point_count, len(points)).astype(object)
    result = time_updates_alternately(
        lambda index: components.label(engine.insert(points[index])), peer.insert, indices
    )
    assert_same_clusters(components.labels(), [peer.sets[index] for index in range(len(points))])
    return result


def measure_query(method, input_name, point_count, threads):
    points, eps = create_input(input_name, point_count)
    engine, _ = load_engine(points[:point_count], "cosine", eps, threads)
    product_filter, actual, expected = MatrixProductFilter(points, "cosine", eps), [], []

    def scan_points(index):
        products = points[:point_count] @ points[index]
        if method == "nearest":
            return products.argpartition(-NEIGHBOR_COUNT)[-NEIGHBOR_COUNT:]
        candidates = np.flatnonzero(products > product_filter.min_product)
        return candidates[product_filter.are_near(candidates, index)]

    query, argument = (engine.nearest, NEIGHBOR_COUNT) if method == "nearest" else (engine.within, eps)
    indices = range(point_count, point_count + QUERY_COUNT)
    times = time_each(lambda index: actual.append(query(points[index], argument)), indices)
    peer_times = time_each(lambda index: expected.append(scan_points(index)), indices)
    assert list(map(set, actual)) == [set(keys.tolist()) for keys in expected], "the peer's neighbors differ"
    return Result(times, peer_times.mean())


def measure_single_linkage(time_span, point_count, threads):
    """Above 20 dimensions, quitefastmst is a brute-force search."""
    rng = np.random.default_rng(2027)
    rows = np.column_stack([rng.normal(size=(point_count, 31)), 1.7e9 + rng.integers(time_span, size=point_count)])
    bench_single.load_engine(rows[:500], threads)
    times, ((_, tree), heights) = time_alternately(
        partial(bench_single.load_engine, rows, threads),
        partial(bench_single.compute_heights_with_quitefastmst, rows, threads),
        min_seconds=MIN_SECONDS,
    )
    bench_single.assert_same_heights(tree, heights)
    return Result(*times)


def list_jobs():
    # Input, size; the targets of bulk, of insert, and of `within` and `nearest`.
    cases = [("TEXT", 2000, None, None, None), ("TEXT", 20_000, 2, 10, 1), ("N768", 600, None, None, None)]
    for input_name, size, bulk_target, insert_target, query_target in [*cases, ("N768", 6000, 1, 1, 1)]:
        title, arguments = f"{input_name} {format_count(size)}", (input_name, size)
        yield Job(f"bulk, {title}", "tiled matrix product", bulk_target, partial(measure_bulk, *arguments))
        yield Job(f"insert, {title}", "NumPy scan + DisjointSet", insert_target, partial(measure_insert, *arguments))
        for method in "within", "nearest":
            yield Job(f"{method}, {title}", "NumPy scan", query_target, partial(measure_query, method, *arguments))
    for size, target in (2000, None), (20_000, 2):
        for span_name, time_span in TIME_SPANS.items():
            title = f"single, bulk, 31 features and times within one {span_name}, {format_count(size)}"
            yield Job(title, bench_single.QUITEFASTMST, target, partial(measure_single_linkage, time_span, size))
