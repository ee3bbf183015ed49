"""Farthest-first and Dasgupta's tree, against fpsample in 2-d and 3-d, and against a NumPy loop elsewhere."""

from functools import partial

import numpy as np

import incluster
from benchmarks.harness import Job, Result, time_alternately, time_each
from benchmarks.inputs import INPUTS, format_count

UPDATE_COUNT = 2000
FPSAMPLE, NUMPY = "fpsample, h=7", "NumPy loop"


def sample_with_fpsample(points, k, start, metric):
    import fpsample

    return fpsample.bucket_fps_kdline_sampling(points, k, h=7, start_idx=start)


def sample_with_numpy(points, k, start, metric):
    """One matrix-vector product per head, in the input's own precision. Rows for cosine are of unit length."""
    half_squared_norms = np.einsum("ij,ij->i", points, points) / 2
    heads, nearest_distances = [start], np.full(len(points), np.inf, points.dtype)
    while len(heads) < k:
        row = half_squared_norms - points @ points[heads[-1]]
        row += half_squared_norms[heads[-1]]
        heads.append(np.minimum(nearest_distances, row, out=nearest_distances).argmax())
    return heads


def assert_greedy_radii(points, heads, metric):
    """A peer rounds to float32 and may start at another point, so compare with the greedy radii from its start."""
    heads = [int(head) for head in heads[:100]]
    expected_radii = incluster.farthest_first(points, len(heads), metric=metric, start=heads[0]).radii
    distances = incluster.reference.compute_distance_matrix(points[heads], metric)
    peer_radii = [distances[index, :index].min() for index in range(1, len(heads))]
    np.testing.assert_allclose(expected_radii[1:], peer_radii, rtol=1e-4, err_msg="the peer's radii differ")


def get_metric_and_peer(input_name):
    metric = "cosine" if input_name == "E384" else "euclidean"
    return metric, sample_with_numpy if input_name in ("B16", "E384", "MNIST") else sample_with_fpsample


def sample_with_engine(points, k, metric, threads):
    engine = incluster.Engine(metric=metric, threads=threads)
    engine.insert_many(points)
    return engine.farthest_first(max_k=k).order()


def sample_with_batch_function(points, k, metric, threads):
    """This labels every point too, which the peers do not."""
    return incluster.farthest_first(points, k, metric=metric, threads=threads).heads


def measure_bulk(sample, input_name, size, k, threads):
    points, (metric, peer) = INPUTS[input_name](size), get_metric_and_peer(input_name)
    run_incluster = partial(sample, points, k, metric, threads)
    start = int(run_incluster()[0])
    times, (_, peer_heads) = time_alternately(run_incluster, lambda: peer(points, k or len(points), start, metric))
    assert_greedy_radii(points, peer_heads, metric)
    return Result(*times)


def measure_updates(input_name, size, k, update_count, threads):
    """Insertions and removals alternate, as in a sliding window; each is followed by a read."""
    points = INPUTS[input_name](size + update_count // 2 + 20)[: size + update_count // 2]
    metric, peer = get_metric_and_peer(input_name)
    size = len(points) - update_count // 2
    engine = incluster.Engine(metric=metric, threads=threads)
    engine.insert_many(points[:size])
    view = engine.dasgupta() if k is None else engine.farthest_first(max_k=k)
    read = view.parent if k is None else lambda _: view.radius(k)

    def update(step):
        if step % 2:
            engine.remove(step // 2)
        else:
            engine.insert(points[size + step // 2])
        read(size + step // 2)

    read(0)
    time_each(update, range(20))  # Loads the compiled code.
    update_times = time_each(update, range(20, update_count))
    live_points = points[update_count // 2 :]
    (peer_time,), (heads,) = time_alternately(lambda: peer(live_points, k or size, 0, metric), min_seconds=1)
    assert_greedy_radii(live_points, heads, metric)
    radii = incluster.farthest_first(live_points, k, metric=metric).radii
    assert np.array_equal(view.heights() if k is None else view.radii()[1:], radii[1:]), "a fresh build differs"
    return Result(update_times, peer_time)


def list_jobs():
    def get_peer_name(input_name):
        return NUMPY if get_metric_and_peer(input_name)[1] is sample_with_numpy else FPSAMPLE

    def create_update_job(input_name, size, k=None, target=None, update_count=UPDATE_COUNT):
        view_name = "order and Dasgupta's tree" if k is None else f"farthest-first, max_k={k}"
        title = f"{view_name}, update, {input_name} {format_count(size)}"
        run = partial(measure_updates, input_name, size, k, update_count)
        return Job(title, f"recompute: {get_peer_name(input_name)}", target, run)

    def create_bulk_job(input_name, size, k=None, target=None, sample=sample_with_engine):
        interface = "bulk" if sample is sample_with_engine else "in one call"
        title = f"farthest-first, {interface}, {input_name} {format_count(size)}, k = {k or 'all'}"
        return Job(title, get_peer_name(input_name), target, partial(measure_bulk, sample, input_name, size, k))

    yield create_update_job("U3", 100_000, target=1000, update_count=20_000)
    yield create_bulk_job("U3", 100_000, 1000, target=2)
    yield create_bulk_job("U3", 100_000, 1000, target=2, sample=sample_with_batch_function)
    yield create_bulk_job("U3", 100_000, target=2)
    for input_name, size in [("U3", 1000), ("U3", 1_000_000), ("torus", 100_000), ("GEO", 100_000)]:
        yield create_update_job(input_name, size)
        yield create_bulk_job(input_name, size)
    for input_name in ("U2 sorted", "walk"):
        yield create_update_job(input_name, 20_000)
    for input_name, size, full_order_size in [("B16", 100_000, 20_000), ("E384", 100_000, 5000), ("MNIST", 5000, 4000)]:
        yield create_update_job(input_name, size, 100, update_count=size // 5)
        yield create_bulk_job(input_name, size, 100)
        yield create_bulk_job(input_name, size, 100, sample=sample_with_batch_function)
        yield create_update_job(input_name, full_order_size, update_count=1020)
        yield create_bulk_job(input_name, full_order_size)
