"""A durable engine with its components: commits, transactions and reopening."""

from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import incluster
from benchmarks.bench_components import create_input, load_engine, warm_up
from benchmarks.harness import Job, Result, assert_same_clusters, time_alternately, time_each
from benchmarks.inputs import format_count

WRITE_COUNT = 10_000
BATCH_SIZE = 500


@contextmanager
def open_durable_engine(input_name, count, threads, **options):
    """Yield an engine with `count` points, its path, and `WRITE_COUNT` further points."""
    warm_up()
    points, metric, eps = create_input(input_name, count + WRITE_COUNT)
    with TemporaryDirectory() as directory:
        path = Path(directory, "engine.db")
        with incluster.Engine.open(path, eps=eps, metric=metric, threads=threads, **options) as engine:
            engine.insert_many(points[:count])
            engine.components()
            yield engine, path, points[count:]


def measure_commits(input_name, count, threads, **options):
    with open_durable_engine(input_name, count, threads, **options) as (engine, _, stream):
        components = engine.components()
        return Result(time_each(lambda point: components.label(engine.insert(point)), stream), 1 / 8000)


def measure_commits_with_metadata(input_name, count, threads):
    with open_durable_engine(input_name, count, threads) as (engine, _, stream):

        def write(index):
            key = f"sensor {index * 7919 % 5000}"
            engine.upsert(stream[index], key, time=index, attrs={"site": "north", "level": index})

        return Result(time_each(write, range(WRITE_COUNT)), 1 / 8000)


def measure_transactions(input_name, count, threads):
    with open_durable_engine(input_name, count, threads) as (engine, _, stream):

        def write(start):
            with engine.transaction(offset=start):
                for point in stream[start : start + BATCH_SIZE]:
                    engine.insert(point)

        return Result(time_each(write, range(0, WRITE_COUNT, BATCH_SIZE)).mean() / BATCH_SIZE, 1 / 50_000)


def measure_reopen(input_name, count, step_count, threads):
    """Measure reopening after `step_count` window commits, against loading the same points in memory."""
    with open_durable_engine(input_name, count, threads, window=count) as (engine, path, stream):
        time_each(engine.insert, stream[:step_count])
        _, metric, eps = create_input(input_name, count + WRITE_COUNT)
        points, expected_labels = engine.points(), engine.components().labels()
        engine.close()

        def reopen():
            with incluster.Engine.open(path, threads=threads) as reopened:
                return reopened.components().labels()

        times, labels = time_alternately(reopen, lambda: load_engine(points, metric, eps, threads)[1].labels())
    assert np.array_equal(labels[0], expected_labels)
    assert_same_clusters(*labels)
    return Result(*times)


def list_jobs():
    budget = "8,000 a second"
    cases = ("U2", 100_000, 1), ("U2", 1000, None), ("U2", 10**6, None), ("B16", 100_000, None)
    for input_name, count, target in cases:
        input_label = f"{input_name} {format_count(count)}"
        run = partial(measure_commits, input_name, count)
        yield Job(f"commit, {input_label}", budget, target, run)
        yield Job(f"commit in a window, {input_label}", budget, target, partial(run, window=count))
        run = partial(measure_commits_with_metadata, input_name, count)
        yield Job(f"commit with key, time and attributes, {input_label}", budget, target, run)
        run = partial(measure_transactions, input_name, count)
        yield Job(f"point in a transaction, {input_label}", "50,000 a second", target, run)
        for step_count in 0, WRITE_COUNT:
            suffix = f" after {format_count(step_count)} commits" if step_count else ""
            run = partial(measure_reopen, input_name, count, step_count)
            yield Job(f"reopen, {input_label}{suffix}", "our bulk load in memory", target and 0.5, run)
    yield Job("commit, U2 100k, power", budget, None, partial(measure_commits, "U2", 100_000, durability="power"))
