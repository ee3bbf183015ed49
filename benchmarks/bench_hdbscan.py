"""HDBSCAN with `min_samples=5`, against a recomputation of the spanning tree alone, or scikit-learn's whole fit.

An update includes a read, and a bulk load all labels.
"""

from functools import cache, partial

import numpy as np
from sklearn.cluster import HDBSCAN

from benchmarks.harness import Job, Result, time_alternately, time_each
from benchmarks.inputs import INPUTS, format_count
from incluster import Engine

MIN_SAMPLES = 5
UPDATE_COUNT = 2000
QUITEFASTMST, SKLEARN = "quitefastmst, tree only", "scikit-learn's HDBSCAN, brute force"


def compute_levels_with_quitefastmst(points, threads):
    import quitefastmst

    quitefastmst.omp_set_num_threads(threads)
    return quitefastmst.mst_euclid(points, MIN_SAMPLES - 1)[0]  # It does not count the point itself.


def compute_levels_with_sklearn(points, threads):
    model = HDBSCAN(MIN_SAMPLES, metric="cosine", algorithm="brute", n_jobs=threads, copy=False).fit(points)
    return model._single_linkage_tree_["value"]


PEERS = {QUITEFASTMST: compute_levels_with_quitefastmst, SKLEARN: compute_levels_with_sklearn}


def load_engine(points, peer, threads):
    engine = Engine(metric="cosine" if peer == SKLEARN else "euclidean", threads=threads)
    engine.insert_many(points)
    view = engine.hdbscan(MIN_SAMPLES)
    view.labels()
    return engine, view


def assert_same_levels(view, expected):
    """Labels depend on how a peer orders ties, but the levels of a minimum spanning tree do not."""
    levels = view._selection.reachability.merge_tree.level
    actual = np.pad(np.sort(levels[levels < np.inf]), (len(view.store) - view.store.count_sites(), 0))
    np.testing.assert_allclose(actual.sum(), expected.sum(), rtol=1e-3 if actual[0] == 0 else 1e-6)
    np.testing.assert_allclose(actual[-100:], np.sort(expected)[-100:], rtol=1e-6)


def measure_bulk(input_name, size, peer, threads):
    points = INPUTS[input_name](size)
    load_engine(points[:500], peer, threads)
    (incluster_time, peer_time), ((_, view), levels) = time_alternately(
        partial(load_engine, points, peer, threads), partial(PEERS[peer], points, threads), min_seconds=2
    )
    assert_same_levels(view, levels)
    return Result(incluster_time, peer_time)


@cache
def measure_updates(input_name, size, peer, threads):
    """Time insertions, then removals of the oldest points, each against one recomputation."""
    update_count = min(UPDATE_COUNT, size)
    points = INPUTS[input_name](size + update_count)
    for initial_points, new_points in ((points[:100], points[100:300]), (points[:size], points[size:])):
        engine, view = load_engine(initial_points, peer, threads)  # The first iteration compiles the kernels.
        insert_times = time_each(lambda point, engine=engine, view=view: view.label(engine.insert(point)), new_points)
        removal_times = time_each(
            lambda key, engine=engine, view=view: (engine.remove(key), view.count), range(len(new_points))
        )
    (peer_time,), (levels,) = time_alternately(partial(PEERS[peer], points[update_count:], threads), min_seconds=1)
    assert_same_levels(view, levels)
    return {"insert": Result(insert_times, peer_time), "remove": Result(removal_times, peer_time)}


def measure_action(action, *arguments):
    return measure_bulk(*arguments) if action == "bulk" else measure_updates(*arguments)[action]


CASES = [
    # Input, size, peer; the targets of insert, remove and bulk.
    ("U2", 100_000, QUITEFASTMST, 1000, 500, 1),
    ("GEO", 100_000, QUITEFASTMST, 1000, 500, 1),
    ("P2", 100_000, QUITEFASTMST, 1000, 500, 1),
    ("B16", 20_000, QUITEFASTMST, 2000, 2000, 2),
    ("TEXT", 10_000, SKLEARN, 300, 300, 2),
    ("TEXT", 1000, SKLEARN, None, None, None),
    *(("U2", size, QUITEFASTMST, None, None, None) for size in (1000, 1_000_000)),
    *((name, 100_000, QUITEFASTMST, None, None, None) for name in ("U2 sorted", "walk", "grid")),
]


def list_jobs():
    for input_name, size, peer, *targets in CASES:
        for action, target in zip(("insert", "remove", "bulk"), targets, strict=True):
            title = f"HDBSCAN, {action}, {input_name} {format_count(size)}"
            yield Job(title, peer, target, partial(measure_action, action, input_name, size, peer))
