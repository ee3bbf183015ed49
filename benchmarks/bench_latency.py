"""Tail latency: many duplicates, the worst step of a window, and the longest stall during a read. Except for the
duplicates, the baseline is a budget, so a ratio of at least 1 meets it."""

import gc
import signal
import threading
from contextlib import suppress
from functools import partial
from time import perf_counter, sleep

import numpy as np

import incluster
from benchmarks.bench_components import create_input
from benchmarks.bench_tracking import compare_steps
from benchmarks.harness import Job, Result, assert_same_clusters, time_each
from benchmarks.inputs import INPUTS, format_count

FEW_DUPLICATES = 5000
MAX_STEP_SECONDS, MAX_STALL_SECONDS, MAX_REFUSAL_SECONDS = 0.02, 0.1, 5.0

READS = {
    "components, P2": ("P2", 1_000_000, 0.001, lambda engine: engine.components().count),
    "complete-linkage components, U2": ("U2", 1_000_000, 0.002, lambda engine: engine.components("complete").count),
    "single linkage, U2": ("U2", 1_000_000, None, lambda engine: engine.linkage("single").heights(top=3)),
    "single linkage, B16": ("B16", 30_000, None, lambda engine: engine.linkage("single").heights(top=3)),
    "Ward, U2": ("U2", 200_000, None, lambda engine: engine.linkage("ward").heights(top=3)),
    "farthest-first, U3": ("U3", 500_000, None, lambda engine: engine.farthest_first().heads(100)),
    "H1, U2": ("U2", 100_000, 0.01, lambda engine: engine.persistence(1).bars(1, top=3)),
    "H2, no threshold, U3": ("U3", 600, np.inf, lambda engine: engine.persistence(2).bars(2, top=3)),
}
"""By name: the input, its largest size, `eps` and the first read."""


def create_duplicate_step(count, threads):
    """Return a function that adds a copy, removes the one with the least key, and reads the new least key."""
    engine, to_key = incluster.Engine(eps=1, threads=threads), "key{:07}".format
    engine.insert_many(np.zeros((count, 2)), list(map(to_key, range(count))))
    engine.insert([5, 5], "other")
    components, order = engine.components(), engine.farthest_first()

    def run_step(step):
        components.label(engine.insert([0, 0], to_key(count + step)))
        engine.remove(to_key(step))
        assert engine.nearest([0, 0]) == {to_key(step + 1): 0}
        assert set(order.heads(2)) == {to_key(step + 1), "other"}

    return run_step


def measure_duplicates(count, threads):
    steps = [create_duplicate_step(size, threads) for size in (count, FEW_DUPLICATES)]
    return compare_steps(*steps, range(2100))


def measure_worst_step(count, variant, threads):
    """Run enough steps to compact the rows, and to exhaust the spare capacity of the adjacency pool and of a dict."""
    points, _, eps = create_input("U2", count + 4 * count // 10)
    eps *= (len(points) / count) ** 0.5
    if variant == "drifting":
        points = points * [0.01, 1] + np.outer(np.arange(len(points)) / count, [1, 0])
    engine = incluster.Engine(eps, window=count, threads=threads)
    to_key = str if variant == "string keys" else int
    engine.insert_many(points[:count], list(map(to_key, range(count))))
    components, steps = engine.components(), range(count, len(points))
    gc.collect()  # Otherwise the objects that earlier jobs left could cause a full collection in a step.
    times = time_each(lambda step: components.label(engine.insert(points[step], to_key(step))), steps)
    rebuilt = incluster.Engine(eps, threads=threads)
    rebuilt.insert_many(points[-count:])
    assert_same_clusters(components.labels(), rebuilt.components().labels())
    return Result(times[100:].max(), MAX_STEP_SECONDS)


def time_longest_stall(read):
    """Return the longest interval in which another thread, or the handler of a signal that it raises, did not run."""
    handler_times, is_done = [perf_counter()], threading.Event()

    def raise_signals():
        while not is_done.is_set():
            signal.raise_signal(signal.SIGINT)
            sleep(0.002)

    previous_handler = signal.signal(signal.SIGINT, lambda *_: handler_times.append(perf_counter()))
    thread = threading.Thread(target=raise_signals)
    thread.start()
    try:
        read()
    finally:
        is_done.set()
        thread.join()
        signal.signal(signal.SIGINT, previous_handler)
    return np.diff([*handler_times, perf_counter()]).max()


def measure_stall(name, count, threads):
    input_name, _, eps, read = READS[name]
    points = INPUTS[input_name](count)
    warm_up_engine, engine = (incluster.Engine(eps, threads=threads) for _ in range(2))
    warm_up_engine.insert_many(points[: count // 10])
    read(warm_up_engine)
    engine.insert_many(points)
    return Result(time_longest_stall(partial(read, engine)), MAX_STALL_SECONDS)


def measure_refusal(threads):
    engine = incluster.Engine(np.inf, threads=threads)
    engine.insert_many(INPUTS["torus"](3000))
    view, start = engine.persistence(2), perf_counter()
    with suppress(incluster.LimitError):
        view.refresh()
        raise AssertionError("the complex was not refused")
    return Result(perf_counter() - start, MAX_REFUSAL_SECONDS)


def list_jobs():
    for count in (50_000, 500_000):
        name = f"insert, remove, nearest and heads(2), {format_count(count)} copies with string keys"
        yield Job(name, "the same at 5k", 0.333, partial(measure_duplicates, count))
    for count in (100_000, 1_000_000):
        for variant in ("random", "drifting", "string keys"):
            name = f"components, worst step of a window, U2 {format_count(count)}, {variant}"
            yield Job(name, "budget", 1, partial(measure_worst_step, count, variant))
    for name, (_, max_count, _, _) in READS.items():
        for count in (max_count // 10, max_count):
            run = partial(measure_stall, name, count)
            yield Job(f"longest stall in a first read, {name} {format_count(count)}", "budget", 1, run)
    yield Job("H2 refused, torus 3k, no threshold", "budget", 1, measure_refusal)
