"""What stable ids, the change feed and summaries add to one step of a sliding window. Both engines take the same
points in alternating batches. The target of 0.667× means at most 1.5 times the cost."""

from contextlib import ExitStack
from functools import partial
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import incluster
from benchmarks.bench_components import create_input
from benchmarks.harness import Job, Result, assert_same_clusters, time_alternately, time_each
from benchmarks.inputs import INPUTS, format_count

STEP_COUNT = 1000
WARM_UP_COUNT = 100
TARGET = 0.667

SOURCES = {
    "single": (lambda engine: engine.linkage("single"), lambda view, key, cut: view.heights(top=3)),
    "average": (lambda engine: engine.linkage("average"), lambda view, key, cut: view.heights(top=3)),
    "Ward": (lambda engine: engine.linkage("ward"), lambda view, key, cut: view.heights(top=3)),
    "Dasgupta": (lambda engine: engine.dasgupta(), lambda view, key, cut: view.parent(key)),
    "farthest-first": (lambda engine: engine.farthest_first(), lambda view, key, cut: view.radius(cut["k"])),
    "farthest-first with max_k": (
        lambda engine: engine.farthest_first(max_k=100),
        lambda view, key, cut: view.radius(100),
    ),
    "10-means": (lambda engine: engine.kmeans(10), lambda view, key, cut: view.label(key)),
}
"""By name: how to open the untracked view, and its small read."""


def compare_steps(step, baseline_step, points):
    times, baseline_times = [], []
    for batch in batched(points, WARM_UP_COUNT, strict=False):
        times.append(time_each(step, batch))
        baseline_times.append(time_each(baseline_step, batch))
    return Result(np.concatenate(times[1:]), np.concatenate(baseline_times[1:]).mean())


def measure_tracked_cut(source_name, cut, input_name, count, has_window, threads):
    points, (open_view, read_view) = INPUTS[input_name](count + WARM_UP_COUNT + STEP_COUNT), SOURCES[source_name]
    engine, baseline_engine = (
        incluster.Engine(window=count if has_window else None, threads=threads) for _ in range(2)
    )
    engine.insert_many(points[:count])
    baseline_engine.insert_many(points[:count])
    tracked, view = open_view(engine).track_clusters(**cut), open_view(baseline_engine)
    result = compare_steps(
        lambda point: tracked.label(engine.insert(point)),
        lambda point: read_view(view, baseline_engine.insert(point), cut),
        points[count:],
    )
    assert_same_clusters(tracked.labels(), open_view(engine).labels(**cut))
    return result


def measure_feed(input_name, count, is_durable, to_key, threads):
    points, metric, eps = create_input(input_name, count + WARM_UP_COUNT + 10 * STEP_COUNT)
    settings = {"eps": eps, "metric": metric, "window": count, "threads": threads}
    with TemporaryDirectory() as directory, ExitStack() as stack:
        engines = [
            incluster.Engine.open(Path(directory, name), **settings) if is_durable else incluster.Engine(**settings)
            for name in "ab"
        ]
        for engine in engines:
            stack.enter_context(engine).insert_many(points[:count], list(map(to_key, range(count))))
        views = [engine.components() for engine in engines]
        views[0].get_changes()
        steps = [
            lambda index, engine=engine, view=view: view.label(engine.insert(points[index], to_key(index)))
            for engine, view in zip(engines, views, strict=True)
        ]
        result = compare_steps(*steps, range(count, len(points)))
        labels = {key: cluster_id for _, key, cluster_id in views[0].get_changes()}
        assert [labels[key] for key in engines[0]] == views[1].labels().tolist()
    return result


def measure_bulk_feed(input_name, count, threads):
    points, metric, eps = create_input(input_name, count)

    def load_points(has_feed):
        engine = incluster.Engine(eps, metric=metric, threads=threads)
        view = engine.components()
        if has_feed:
            view.get_changes()
        engine.insert_many(points[1:])
        return view.label(engine.insert(points[0]))  # The second commit finishes recording the first.

    return Result(*time_alternately(partial(load_points, True), partial(load_points, False))[0])


def measure_summary(input_name, count, threads):
    points, metric, eps = create_input(input_name, count + WARM_UP_COUNT + STEP_COUNT)
    engine = incluster.Engine(eps, metric=metric, window=count, threads=threads)
    engine.insert_many(points[:count])
    view = engine.components()
    times = time_each(lambda point: view.summarize_cluster(view.label(engine.insert(point))), points[count:])
    largest = view.summarize_clusters()[0]

    def find_representative():
        members = engine.points()[view.labels() == largest.id]
        return members[((members - members.mean(axis=0)) ** 2).sum(axis=1).argmin()]

    (baseline,), (representative,) = time_alternately(find_representative, min_seconds=0.5)
    assert np.array_equal(representative, engine[largest.representative])
    return Result(times[WARM_UP_COUNT:], baseline)


def list_jobs():
    cuts = [
        ("single", {"k": 100}, "U2", 100_000),
        ("single", {"k": 10_000}, "U2", 100_000),
        ("single", {"height": 0.003}, "U2", 100_000),
        ("single", {"height": 0.005}, "U2", 100_000),
        ("Ward", {"k": 100}, "U2", 100_000),
        ("average", {"height": 0.05}, "U2", 100_000),
        ("Dasgupta", {"k": 100}, "U2", 100_000),
        ("Dasgupta", {"k": 10_000}, "U2", 100_000),
        ("farthest-first", {"k": 100}, "U2", 100_000),
        ("farthest-first with max_k", {"k": 100}, "U2", 100_000),
        ("10-means", {}, "U2", 100_000),
        ("single", {"k": 100}, "GEO", 100_000),
        ("Ward", {"k": 100}, "GEO", 100_000),
    ]
    for source_name, cut, input_name, count in cuts:
        name = ", ".join([source_name, *(f"{name}={value}" for name, value in cut.items())])
        run = partial(measure_tracked_cut, source_name, cut, input_name, count)
        input_label = f"{input_name} {format_count(count)}"
        yield Job(f"tracked {name}, {input_label}", "the untracked view", TARGET, partial(run, True))
        if source_name == "single" and input_name == "U2":  # The cheapest update of any view.
            yield Job(f"tracked {name}, insert only, {input_label}", "the untracked view", TARGET, partial(run, False))
    for name, arguments in {
        "U2 100k": ("U2", 100_000, False, int),
        "U2 1k": ("U2", 1000, False, int),
        "GEO 100k": ("GEO", 100_000, False, int),
        "text keys, U2 100k": ("U2", 100_000, False, str),
        "durable, U2 100k": ("U2", 100_000, True, int),
    }.items():
        yield Job(f"feed on, {name}", "the feed off", TARGET, partial(measure_feed, *arguments))
    yield Job("feed on, bulk, U2 100k", "the feed off", TARGET, partial(measure_bulk_feed, "U2", 100_000))
    yield Job(
        "summary of the point's cluster, U2 100k", "NumPy on its members", 1, partial(measure_summary, "U2", 100_000)
    )
