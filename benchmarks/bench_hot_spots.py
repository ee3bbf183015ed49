"""Dense regions: the cost of a removal by degree, and bursts whose edges exceed `max_edges`."""

from functools import partial
from time import perf_counter

import numpy as np

import incluster
from benchmarks.harness import Job, Result, assert_same_clusters, time_alternately, time_each
from benchmarks.inputs import format_count

EPS = 0.01
REMOVAL_COUNT = 200


def create_hot_spot(count):
    """Return points that are all within `EPS` of each other."""
    return 0.5 + np.random.default_rng(0).random((count, 2)) * EPS / 2


def load_hot_spot(count, threads):
    engine = incluster.Engine(EPS, threads=threads)
    engine.insert_many(create_hot_spot(count))
    assert engine.components().sizes() == {0: count}
    return engine


def time_removals(degree, threads):
    """Each removed point is inserted again, so that the degree stays constant."""
    engine, times = load_hot_spot(degree + 1, threads), []
    view = engine.components()
    for key in np.random.default_rng(1).integers(1, degree, REMOVAL_COUNT).tolist():
        point, start = engine[key], perf_counter()
        engine.remove(key)
        view.label(0)
        times.append(perf_counter() - start)
        engine.insert(point, key)
    assert (view.count, engine.edge_count) == (1, degree * (degree + 1) // 2)
    return np.array(times)


def measure_removal(degree, threads):
    return Result(time_removals(degree, threads), 20 * time_removals(degree // 10, threads).mean())


def measure_edge_memory(degree, threads):
    stats = load_hot_spot(degree + 1, threads).stats()
    return Result((stats["bytes"] - (16 + 200) * stats["points"]) / stats["edges"], 32, "B")


def measure_burst(count, threads):
    """A burst fills a window of sparse points, and is then replaced by as many."""
    background = np.random.default_rng(1).random((2 * count, 2)) * EPS * np.sqrt(count * np.pi / 10)
    engine = incluster.Engine(EPS, window=count, threads=threads)
    engine.insert_many(background[:count])
    view = engine.components()
    times = time_each(lambda point: view.label(engine.insert(point)), create_hot_spot(count))
    assert view.count == 1
    times = np.append(times, time_each(lambda point: view.label(engine.insert(point)), background[count:]))
    assert engine.stats()["edges"] is not None
    recompute = partial(cut_spanning_tree, background[count:], threads)
    (baseline,), (labels,) = time_alternately(recompute, min_seconds=0.5)
    assert_same_clusters(view.labels(), labels)
    return Result(times, baseline)


def measure_bulk_load(count, threads):
    (measured, baseline), (labels, expected) = time_alternately(
        lambda: load_hot_spot(count, threads).components().labels(),
        partial(cut_spanning_tree, create_hot_spot(count), threads),
    )
    assert_same_clusters(labels, expected)
    return Result(measured, baseline)


def cut_spanning_tree(points, threads):
    import quitefastmst
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    quitefastmst.omp_set_num_threads(threads)
    lengths, pairs = quitefastmst.mst_euclid(points)
    pairs = pairs[lengths < EPS]
    return connected_components(coo_array((np.ones(len(pairs)), pairs.T), (len(points), len(points))), False)[1]


def list_jobs():
    for degree in 500, 5000:
        peer = f"20 times degree {degree // 10}"
        yield Job(f"remove a point of degree {degree:,}", peer, 1, partial(measure_removal, degree))
        yield Job(f"memory of an edge at degree {degree:,}", "the budget", 1, partial(measure_edge_memory, degree))
    for count in 5000, 50_000:
        name = f"window step through a hot spot of {format_count(count)}"
        yield Job(name, "recompute: quitefastmst", None, partial(measure_burst, count))
    for count in 100_000, 1_000_000:
        name = f"components, bulk, {format_count(count)} within eps"
        yield Job(name, "quitefastmst", None, partial(measure_bulk_load, count))
