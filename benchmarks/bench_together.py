"""A window step with six views read, against the sum of the same steps on six engines with one view each."""

from functools import partial

import incluster
from benchmarks.harness import Job, Result, time_each
from benchmarks.inputs import INPUTS, format_count

STEP_COUNT, WARM_UP_STEP_COUNT = 1000, 100
READER_FACTORIES = (
    lambda engine: engine.components().label,
    lambda engine: create_top_three_reader(engine.linkage().heights),
    lambda engine: create_top_three_reader(engine.linkage("ward").heights),
    lambda engine: engine.dasgupta().parent,
    lambda engine: create_top_three_reader(partial(engine.persistence().bars, 1)),
    lambda engine: engine.kmeans(10).label,
)


def create_top_three_reader(read):
    return lambda key: read(top=3)


def time_window_steps(points, eps, reader_factories, threads):
    window = len(points) - STEP_COUNT - WARM_UP_STEP_COUNT
    engine = incluster.Engine(eps, window=window, threads=threads)
    engine.insert_many(points[:window])
    reads = [create_reader(engine) for create_reader in reader_factories]

    def run_step(point):
        key = engine.insert(point)
        for read in reads:
            read(key)

    times = time_each(run_step, points[window:])[WARM_UP_STEP_COUNT:]
    if len(reader_factories) > 1:
        engine.verify()
    return times


def measure_shared_engine(input_name, count, threads):
    points = INPUTS[input_name](count + STEP_COUNT + WARM_UP_STEP_COUNT)
    eps = incluster.suggest_eps(points[:count])
    separate_time = sum(
        time_window_steps(points, eps, [create_reader], threads).mean() for create_reader in READER_FACTORIES
    )
    return Result(time_window_steps(points, eps, READER_FACTORIES, threads), separate_time)


def list_jobs():
    for input_name, count in ("U2", 1000), ("U2", 100_000), ("walk", 10_000), ("B16", 10_000), ("E384", 5000):
        run = partial(measure_shared_engine, input_name, count)
        yield Job(f"six views, {input_name} {format_count(count)}", "one at a time", None, run)
