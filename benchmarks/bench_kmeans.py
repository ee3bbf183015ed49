"""k-means, against scikit-learn's `KMeans`."""

from functools import partial

import numpy as np
from sklearn.cluster import KMeans

from benchmarks.harness import Job, Result, time_alternately, time_each
from benchmarks.inputs import INPUTS, format_count, generate_duplicates
from incluster import Engine

INPUTS = INPUTS | {"copies": generate_duplicates}
SEEDS = range(5)


def load_engine(points, **options):
    engine = Engine(**options)
    engine.insert_many(points)
    return engine


def measure_inertia(init, n_init, threads):
    """Measure the mean inertia over `SEEDS`."""
    points = INPUTS["MNIST"](1000)
    inertias = [load_engine(points, seed=seed, threads=threads).kmeans(10, init, n_init).inertia for seed in SEEDS]
    peer_inertias = [KMeans(10, n_init=n_init, random_state=seed).fit(points).inertia_ for seed in SEEDS]
    return Result(np.mean(inertias) / 1e6, np.mean(peer_inertias) / 1e6, "M")


def measure_updates(name, size, k, update_count, threads):
    """Insertions and removals alternate, each followed by a read. The peer starts from the previous centers."""
    points = INPUTS[name](size + update_count // 2 + 20)[: size + update_count // 2]
    size = len(points) - update_count // 2
    engine = load_engine(points[:size], threads=threads)
    view = engine.kmeans(k)

    def update(step):
        if step % 2:
            engine.remove(step // 2)
        else:
            engine.insert(points[size + step // 2])
        view.label(size + step // 2)

    view.refresh()
    time_each(update, range(20))  # Loads the compiled code.
    update_times = time_each(update, range(20, update_count - 1))
    previous_centers, live_points = view.centers(), points[update_count // 2 :]
    update(update_count - 1)
    (peer_time,), (peer,) = time_alternately(lambda: KMeans(k, init=previous_centers).fit(live_points), min_seconds=0.5)
    np.testing.assert_allclose(view.inertia, peer.inertia_, rtol=1e-3)
    return Result(update_times, peer_time)


def measure_bulk(name, size, k, threads):
    """Both run to convergence from the same initial centers. The peer's time excludes their selection."""
    points = INPUTS[name](size)
    engine = load_engine(points)
    initial_centers = np.array([engine[key] for key in engine.farthest_first(max_k=k).heads(k)])
    load_engine(points[:300]).kmeans(k).refresh()
    peers = [
        KMeans(k, init=initial_centers, tol=0, max_iter=10**6, algorithm=algorithm) for algorithm in ("lloyd", "elkan")
    ]
    (incluster_time, *peer_times), (actual_inertia, peer, _) = time_alternately(
        lambda: load_engine(points, threads=threads).kmeans(k).inertia,
        *(partial(peer.fit, points) for peer in peers),
        min_seconds=1,
    )
    np.testing.assert_allclose(actual_inertia, peer.inertia_, rtol=1e-2)
    return Result(incluster_time, min(peer_times))


def list_jobs():
    def create_update_job(name, size, k=10, target=None, update_count=2020):
        run = partial(measure_updates, name, size, k, update_count)
        return Job(f"{k}-means, update, {name} {format_count(size)}", "refit: `KMeans`, warm-started", target, run)

    def create_bulk_job(name, size, k=10):
        run = partial(measure_bulk, name, size, k)
        return Job(f"{k}-means, bulk, {name} {format_count(size)}", "`KMeans(tol=0)`", None, run)

    for init, n_init, target in [("farthest", 1, 0.98), ("k-means++", 1, 0.98), ("k-means++", 10, None)]:
        name = f"10-means, inertia, MNIST 1k, {init}, n_init={n_init}"
        yield Job(name, "`KMeans`, as many starts", target, partial(measure_inertia, init, n_init))
    yield create_update_job("U2", 100_000, target=20)
    yield create_update_job("B16", 100_000, target=20)
    for name, size in [("U2", 1000), ("U2", 1_000_000), ("E384", 100_000), ("MNIST", 4000)]:
        yield create_update_job(name, size)
    for name in ("GEO", "U2 sorted", "walk", "grid", "copies"):
        yield create_update_job(name, 100_000)
    for name in ("U2", "B16"):
        yield create_update_job(name, 100_000, k=200)
        yield create_bulk_job(name, 100_000, k=200)
    for name, size in [("U2", 1000), ("U2", 100_000), ("U2", 1_000_000), ("B16", 100_000), ("MNIST", 5000)]:
        yield create_bulk_job(name, size)
    yield create_bulk_job("E384", 20_000)
