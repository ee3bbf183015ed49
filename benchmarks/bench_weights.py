"""DBSCAN with weights of mean about 1, against a refit of scikit-learn's with `sample_weight`."""

from functools import partial

import numpy as np
from sklearn.cluster import DBSCAN

import incluster
from benchmarks.bench_components import create_input
from benchmarks.bench_density import PEER, UPDATE_COUNT, WARM_UP_COUNT, assert_same_result
from benchmarks.harness import Job, Result, time_alternately, time_each

POINT_COUNT = 100_000
WEIGHT_GENERATORS = {
    "real": lambda rng, count: rng.exponential(size=count),
    "integer": lambda rng, count: rng.integers(1, 3, count).astype(float),
}


def create_weighted_input(kind, count):
    points, _, eps = create_input("U2", count)
    return points, WEIGHT_GENERATORS[kind](np.random.default_rng(0), count), eps


def load_engine(points, weights, eps, threads):
    engine = incluster.Engine(eps, window=POINT_COUNT, threads=threads)
    engine.insert_many(points, weights=weights)
    view = engine.dbscan()
    view.labels()
    return engine, view


def measure_window(kind, threads):
    points, weights, eps = create_weighted_input(kind, POINT_COUNT + WARM_UP_COUNT + UPDATE_COUNT)
    engine, view = load_engine(points[:POINT_COUNT], weights[:POINT_COUNT], eps, threads)
    rows = zip(points[POINT_COUNT:], weights[POINT_COUNT:].tolist(), strict=True)
    times = time_each(lambda row: view.label(engine.insert(row[0], weight=row[1])), rows)
    refit = partial(DBSCAN(eps, n_jobs=threads).fit, engine.points(), sample_weight=weights[-POINT_COUNT:])
    (refit_time,), (model,) = time_alternately(refit, min_seconds=1)
    assert_same_result(view, model)
    return Result(times[WARM_UP_COUNT:], refit_time)


def measure_bulk(kind, threads):
    points, weights, eps = create_weighted_input(kind, POINT_COUNT)
    refit = partial(DBSCAN(eps, n_jobs=threads).fit, points, sample_weight=weights)
    times, ((_, view), model) = time_alternately(
        partial(load_engine, points, weights, eps, threads), refit, min_seconds=2
    )
    assert_same_result(view, model)
    return Result(*times)


def list_jobs():
    return [
        Job(f"DBSCAN, {kind} weights, {operation}, U2 100k", PEER, target, partial(measure, kind))
        for kind in WEIGHT_GENERATORS
        for operation, target, measure in (("window", 10_000, measure_window), ("bulk", 4, measure_bulk))
    ]
