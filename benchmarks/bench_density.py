"""DBSCAN with `min_samples=5` and a mean degree of 10, against a refit of scikit-learn's. An update includes a read."""

from functools import cache, partial

import numpy as np
from sklearn.cluster import DBSCAN

import incluster
from benchmarks.bench_components import create_input
from benchmarks.harness import Job, Result, assert_same_clusters, time_alternately, time_each
from benchmarks.inputs import format_count

UPDATE_COUNT = 2000
WARM_UP_COUNT = 200
PEER = "scikit-learn's DBSCAN"


def load_engine(points, eps, threads, **options):
    engine = incluster.Engine(eps, threads=threads, **options)
    engine.insert_many(points)
    return engine, engine.dbscan()


@cache
def warm_up():
    """Compile or load every kernel before anything is timed."""
    points = np.random.default_rng(0).random((9000, 2))
    time_each(load_engine(points[:5000], 0.02, 1, window=6000)[0].insert, points[5000:])


def assert_same_result(view, model):
    """A border point near two clusters may be in either, so only core points and noise are compared."""
    labels, is_core = view.labels(), view.get_core_mask()
    assert np.array_equal(np.flatnonzero(is_core), model.core_sample_indices_), "the peer's core points differ"
    assert np.array_equal(labels == -1, model.labels_ == -1), "the peer's noise differs"
    assert_same_clusters(labels[is_core], model.labels_[is_core])


def measure_update(operation, input_name, count, threads):
    warm_up()
    points, _, eps = create_input(input_name, count + WARM_UP_COUNT + UPDATE_COUNT)
    engine, view = load_engine(points[:count], eps, threads, window=count if operation == "window" else None)
    if operation == "remove":
        keys = np.random.default_rng(0).permutation(count)[: WARM_UP_COUNT + UPDATE_COUNT].tolist()
        times = time_each(lambda key: (engine.remove(key), view.count), keys)
    else:
        times = time_each(lambda point: view.label(engine.insert(point)), points[count:])
    (refit_time,), (model,) = time_alternately(partial(DBSCAN(eps, n_jobs=threads).fit, engine.points()), min_seconds=1)
    assert_same_result(view, model)
    return Result(times[WARM_UP_COUNT:], refit_time)


def measure_bulk(input_name, count, threads):
    def compute_labels():
        view = load_engine(points, eps, threads)[1]
        view.labels()
        return view

    warm_up()
    points, _, eps = create_input(input_name, count)
    times, results = time_alternately(compute_labels, partial(DBSCAN(eps, n_jobs=threads).fit, points), min_seconds=2)
    assert_same_result(*results)
    return Result(*times)


def list_jobs():
    jobs = []
    for input_name, count in (("U2", 10_000), ("U2", 100_000)):
        size, has_target = f"{input_name} {format_count(count)}", count == 100_000
        for operation in ("insert", "remove", "window"):
            run = partial(measure_update, operation, input_name, count)
            jobs.append(Job(f"DBSCAN, {operation}, {size}", PEER, 10_000 if has_target else None, run))
        run = partial(measure_bulk, input_name, count)
        jobs.append(Job(f"DBSCAN, bulk, {size}", PEER, 4 if has_target else None, run))
    return jobs
