"""Every linkage but single: one call from points to Z, and one update with a read of the top, against fastcluster."""

import subprocess
import sys
from functools import cache, partial

import numpy as np
from scipy.cluster.hierarchy import fcluster
from scipy.spatial.distance import pdist, squareform

from benchmarks.harness import Job, Result, assert_same_clusters, time_alternately, time_each
from benchmarks.inputs import INPUTS, format_count
from incluster import Engine, linkage

UPDATE_COUNT = 1000
MAIN_METHODS, OTHER_METHODS = ("complete", "average", "ward"), ("weighted", "centroid", "median")
CENTROID_METHODS = "ward", "centroid", "median"
INPUTS = INPUTS | {"G16": lambda count: np.random.default_rng(2027).normal(size=(count, 16))}
INPUTS_WITH_TIES = "grid", "GEO"
"""Inputs on which the peer may break ties differently, so that only `verify()` can check the result."""

PEAK_MEMORY_SCRIPT = """
import re, sys
from benchmarks.inputs import generate_uniform
from incluster import linkage
linkage(generate_uniform(int(sys.argv[1])), "complete", threads=int(sys.argv[2]))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@cache
def create_stream(input_name, count):
    """The updates end on the last `count` points, so one peer run on those serves the update and bulk jobs."""
    return np.ascontiguousarray(INPUTS[input_name](count + UPDATE_COUNT // 2))


def link_with_pdist(points, method, distance_buffer):
    import fastcluster

    return fastcluster.linkage(pdist(points, out=distance_buffer), method, preserve_input=False)


def link_with_matrix_product(points, method, metric="euclidean"):
    """The fastest way to compute fastcluster's input in high dimensions."""
    import fastcluster

    points = points.astype(np.float64, copy=False)
    if metric == "cosine":
        points = points / np.linalg.norm(points, axis=1, keepdims=True)
        condensed = squareform(points @ points.T, checks=False)
        return fastcluster.linkage(np.subtract(1, condensed, out=condensed), method, preserve_input=False)
    products = points @ points.T
    squared_norms, condensed, start = products.diagonal(), squareform(products, checks=False), 0
    for index in range(len(points)):
        row = condensed[start : start + len(points) - index - 1]
        np.sqrt(np.maximum(squared_norms[index] + squared_norms[index + 1 :] - 2 * row, 0), out=row)
        start += len(row)
    return fastcluster.linkage(condensed, method, preserve_input=False)


def link_with_vectors(points, method):
    import fastcluster

    return fastcluster.linkage_vector(points, method)


def select_peer(method, input_name):
    if input_name in ("MNIST", "E384", "TEXT"):
        return "matrix product, then `fastcluster.linkage`", link_with_matrix_product
    if method in CENTROID_METHODS:
        return "`fastcluster.linkage_vector`", link_with_vectors
    return "`fastcluster.linkage`", link_with_pdist


def time_function(run):
    """Return the minimum time over one second of runs, and the result. A slower function runs once."""
    (seconds,), (result,) = time_alternately(run, min_seconds=1)
    return seconds, result


@cache
def run_peer(method, input_name, count):
    points, peer = create_stream(input_name, count)[-count:], select_peer(method, input_name)[1]
    if peer is link_with_pdist:  # Page faults can triple the peer's time, so the buffer is written beforehand.
        peer = partial(peer, distance_buffer=np.ones(count * (count - 1) // 2))
    return time_function(partial(peer, points, method))


def measure_bulk(method, input_name, count, threads):
    run_incluster = partial(linkage, create_stream(input_name, count)[-count:], method, threads=threads)
    run_incluster()  # Loads the kernels.
    (incluster_time, z), (peer_time, peer_z) = time_function(run_incluster), run_peer(method, input_name, count)
    # Equal heights may come in either order, so compare the merges as sorted lists.
    np.testing.assert_allclose(np.sort(z[:, 2]), np.sort(peer_z[:, 2]), rtol=1e-7)
    np.testing.assert_array_equal(np.sort(z[:, 3]), np.sort(peer_z[:, 3]))
    return Result(incluster_time, peer_time)


def slide_window(points, window, method, threads):
    """Insertions and removals alternate. Return the engine and the time of each update."""
    engine = Engine(threads=threads)
    engine.insert_many(points[:window])
    tree = engine.linkage(method)
    tree.refresh()

    def update(step):
        if step % 2:
            engine.remove(step // 2)
        else:
            engine.insert(points[window + step // 2])
        tree.heights(top=3)

    return engine, time_each(update, range(2 * (len(points) - window)))


def measure_updates(method, input_name, count, threads):
    slide_window(create_stream(input_name, count)[:110], 100, method, threads)  # Loads the kernels.
    engine, times = slide_window(create_stream(input_name, count), count, method, threads)
    tree, (peer_time, z) = engine.linkage(method), run_peer(method, input_name, count)
    if input_name in INPUTS_WITH_TIES:
        engine.verify()
    else:
        np.testing.assert_allclose(np.sort(tree.heights()), np.sort(z[:, 2]), rtol=1e-9)
        assert_same_clusters(tree.labels(height=z[-20:-18, 2].mean()), fcluster(z, z[-20:-18, 2].mean(), "distance"))
    return Result(times, peer_time)


def measure_peak_memory(count, threads):
    """Measure a whole process, including the interpreter and Numba, once the kernels are compiled."""
    linkage(INPUTS["U2"](2000), "complete")
    kibibytes = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_SCRIPT, str(count), str(threads)])
    return Result(int(kibibytes) * 1024 / 1e6, 500, "MB")


def create_jobs(measure, methods, input_names, count, target=None):
    action = "bulk" if measure is measure_bulk else "update"
    for input_name in input_names:
        for method in methods:
            title = f"{method} linkage, {action}, {input_name} {format_count(count)}"
            yield Job(title, select_peer(method, input_name)[0], target, partial(measure, method, input_name, count))


def list_jobs():
    yield from create_jobs(measure_updates, MAIN_METHODS, ["U2"], 20_000, 300)
    yield from create_jobs(measure_updates, ["complete"], ["B16"], 20_000, 100)
    yield from create_jobs(measure_updates, ["average", "ward"], ["B16"], 20_000, 300)
    yield from create_jobs(measure_bulk, MAIN_METHODS, ["U2", "B16"], 20_000, 2)
    yield from create_jobs(measure_bulk, MAIN_METHODS, ["MNIST"], 5000, 1)
    yield Job("complete linkage, peak memory, U2 200k", "budget", 1, partial(measure_peak_memory, 200_000))
    for measure in (measure_updates, measure_bulk):
        yield from create_jobs(measure, OTHER_METHODS, ["U2", "B16"], 20_000)
        yield from create_jobs(measure, MAIN_METHODS, ["U2 sorted", "walk", "torus"], 20_000)
        yield from create_jobs(measure, MAIN_METHODS, ["U2", "B16"], 1000)
        yield from create_jobs(measure, ["ward"], ["U2"], 100_000)
    yield from create_jobs(measure_updates, MAIN_METHODS, INPUTS_WITH_TIES, 20_000)
    yield from create_jobs(measure_updates, MAIN_METHODS, ["MNIST"], 4500)
    yield from create_jobs(measure_bulk, OTHER_METHODS, ["MNIST"], 5000)
    yield from create_jobs(measure_bulk, MAIN_METHODS, ["G16"], 20_000)
    yield from create_jobs(measure_bulk, MAIN_METHODS, ["E384"], 10_000)
