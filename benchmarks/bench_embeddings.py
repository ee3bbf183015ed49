"""One window step of a dendrogram in many dimensions: on real embeddings, and on vectors without structure."""

from functools import partial

import numpy as np
from scipy.cluster.hierarchy import fcluster

from benchmarks.bench_linkage import (
    MAIN_METHODS,
    OTHER_METHODS,
    UPDATE_COUNT,
    link_with_matrix_product,
    select_peer,
    time_function,
)
from benchmarks.harness import Job, Result, assert_same_clusters, time_each
from benchmarks.inputs import INPUTS, format_count
from incluster import Engine, linkage

UNSTRUCTURED_STEP_COUNT = 30
TEXT_TARGETS, TEXT_CUT_HEIGHT = {"average": 300, "ward": 300, "complete": 100}, 0.6


def time_window_steps(engine, points, read):
    """Return the time of each insertion, which also expires a point, together with `read(key)`."""
    return time_each(lambda point: read(engine.insert(point)), points)


def measure_text_steps(method, count, threads, height=None):
    """Read the top of the dendrogram or, given a `height`, the new point's label in a tracked cut."""
    points, metric = INPUTS["TEXT"](count + UPDATE_COUNT), "euclidean" if method == "ward" else "cosine"
    engine = Engine(window=count, metric=metric, threads=threads)
    engine.insert_many(points[:count])
    tree = engine.linkage(method)
    tree.refresh()
    clustering = None if height is None else tree.track_clusters(height=height)
    read = clustering.label if height else lambda _: tree.heights(top=3)
    times = time_window_steps(engine, points[count:], read)
    peer_time, z = time_function(partial(link_with_matrix_product, points[-count:], method, metric))
    np.testing.assert_allclose(np.sort(tree.heights()), np.sort(z[:, 2]), rtol=1e-9, atol=1e-7)
    if height:
        assert_same_clusters(clustering.labels(), fcluster(z, height, "distance"))
    return Result(times, peer_time)


def measure_unstructured_steps(method, count, threads):
    """Most clusters change in a step, so the baseline is a bulk build."""
    points = np.random.default_rng(2027).normal(size=(count + UNSTRUCTURED_STEP_COUNT, 64))
    engine = Engine(window=count, threads=threads)
    engine.insert_many(points[:count])
    tree = engine.linkage(method)
    tree.refresh()
    times = time_window_steps(engine, points[count:], lambda _: tree.heights(top=3))
    build_time, z = time_function(partial(linkage, points[-count:], method, threads=threads))
    np.testing.assert_allclose(np.sort(tree.heights()), np.sort(z[:, 2]), rtol=1e-9)
    return Result(times, build_time)


def create_text_jobs(count, has_targets):
    peer, suffix = select_peer("average", "TEXT")[0], f"window step, TEXT {format_count(count)}"
    for method, target in TEXT_TARGETS.items():
        measure = partial(measure_text_steps, method, count)
        yield Job(f"{method} linkage, {suffix}", peer, target if has_targets else None, measure)
    measure = partial(measure_text_steps, "average", count, height=TEXT_CUT_HEIGHT)
    yield Job(f"average linkage, tracked cut, {suffix}", peer, 500 if has_targets else None, measure)


def list_jobs():
    yield from create_text_jobs(10_000, has_targets=True)
    yield from create_text_jobs(1000, has_targets=False)
    for method in (*MAIN_METHODS, *OTHER_METHODS, "ward.D"):
        measure = partial(measure_unstructured_steps, method, 5000)
        yield Job(f"{method} linkage, window step, G64 5k", "our bulk build", 1 / 1.5, measure)
