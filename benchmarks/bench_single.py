"""Single linkage against recomputation: per update, and from a bulk load to the first result."""

from functools import cache, partial

import numpy as np

from benchmarks.harness import Job, Result, time_alternately, time_each
from benchmarks.inputs import INPUTS, format_count
from incluster import Engine

UPDATE_COUNT = 5000
QUITEFASTMST, FASTCLUSTER = "quitefastmst", "matrix product + fastcluster"


def compute_heights_with_quitefastmst(points, threads):
    import quitefastmst

    quitefastmst.omp_set_num_threads(threads)
    return quitefastmst.mst_euclid(points)[0]


def compute_heights_with_fastcluster(points, threads):
    import fastcluster
    from scipy.spatial.distance import squareform

    points = points.astype(np.float64, copy=False)  # In float32, the heights are wrong in the sixth digit.
    squared_distances = points @ points.T
    squared_norms = squared_distances.diagonal().copy()
    squared_distances *= -2
    squared_distances += squared_norms
    squared_distances += squared_norms[:, None]
    z = fastcluster.linkage(squareform(squared_distances, checks=False), "single", preserve_input=False)
    return np.sqrt(z[:, 2])


PEERS = {QUITEFASTMST: compute_heights_with_quitefastmst, FASTCLUSTER: compute_heights_with_fastcluster}


def load_engine(points, threads):
    engine = Engine(threads=threads)
    engine.insert_many(points)
    tree = engine.linkage("single")
    tree.heights(top=3)
    return engine, tree


def assert_same_heights(tree, expected):
    np.testing.assert_allclose(tree.heights()[::-1], expected, rtol=1e-6)


def measure_bulk(input_name, size, peer, threads):
    points = INPUTS[input_name](size)
    load_engine(points[:500], threads)
    (incluster_time, peer_time), ((_, tree), heights) = time_alternately(
        partial(load_engine, points, threads), partial(PEERS[peer], points, threads)
    )
    assert_same_heights(tree, heights)
    return Result(incluster_time, peer_time)


@cache
def measure_updates(input_name, size, peer, threads):
    """Time insertions, then removals of the oldest points, each against one recomputation."""
    update_count = min(UPDATE_COUNT, size // 4 if size > 1000 else size)
    points = INPUTS[input_name](size + update_count)
    size = len(points) - update_count
    # The first iteration compiles the kernels.
    for initial_points, new_points in ((points[:100], points[100:500]), (points[:size], points[size:])):
        engine, tree = load_engine(initial_points, threads)
        insert_times = time_each(partial(write_and_read, engine.insert, tree), new_points)
        removal_times = time_each(partial(write_and_read, engine.remove, tree), range(len(new_points)))
    (peer_time,), (heights,) = time_alternately(partial(PEERS[peer], points[update_count:], threads), min_seconds=1)
    assert_same_heights(tree, heights)
    return {"insert": Result(insert_times, peer_time), "remove": Result(removal_times, peer_time)}


def write_and_read(write, tree, argument):
    write(argument)
    tree.heights(top=3)


def measure_next_merges(threads):
    """Measure a sliding window step followed by `next_merges(3)`."""
    size = 100_000
    points = INPUTS["U2"](size + UPDATE_COUNT)
    # The first iteration compiles the kernels.
    for initial_points, new_points in ((points[:100], points[100:500]), (points[:size], points[size:])):
        engine = Engine(eps=(2 / len(initial_points)) ** 0.5, window=len(initial_points), threads=threads)
        engine.insert_many(initial_points)
        read = partial(engine.components().next_merges, 3)
        read()
        step_times = time_each(lambda point, insert=engine.insert, read=read: (insert(point), read()), new_points)
    (peer_time,), (heights,) = time_alternately(
        partial(compute_heights_with_quitefastmst, points[UPDATE_COUNT:], threads), min_seconds=1
    )
    np.testing.assert_allclose([merge[0] for merge in read()], heights[heights >= (2 / size) ** 0.5][:3])
    return Result(step_times, peer_time)


def measure_action(action, *arguments):
    return measure_bulk(*arguments) if action == "bulk" else measure_updates(*arguments)[action]


CASES = [
    # Input, size, peer; the targets of insert, remove and bulk.
    ("U2", 100_000, QUITEFASTMST, 3000, 1000, 2),
    ("GEO", 100_000, QUITEFASTMST, 3000, 1000, 2),
    ("B16", 100_000, QUITEFASTMST, 10_000, 1000, 2),
    ("MNIST", 5000, FASTCLUSTER, None, None, 1),
    *((name, 100_000, QUITEFASTMST, None, None, None) for name in ("U3", "torus", "U2 sorted", "walk", "grid")),
    ("copies", 100_000, QUITEFASTMST, None, None, None),
    ("N12", 20_000, QUITEFASTMST, None, None, None),
    ("U2", 1000, QUITEFASTMST, None, None, None),
    ("U2", 1_000_000, QUITEFASTMST, None, None, None),
    ("E384", 10_000, FASTCLUSTER, None, None, None),
]


def list_jobs():
    for input_name, size, peer, *targets in CASES:
        for action, target in zip(("insert", "remove", "bulk"), targets, strict=True):
            title = f"single, {action}, {input_name} {format_count(size)}"
            yield Job(title, peer, target, partial(measure_action, action, input_name, size, peer))
    yield Job("next_merges, window step, U2 100k", QUITEFASTMST, None, measure_next_merges)
