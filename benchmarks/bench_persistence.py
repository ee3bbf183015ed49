"""Persistence: one update, and a bulk load, against GUDHI's and ripser's recomputation."""

from functools import partial

import numpy as np
from ripser import ripser
from scipy.sparse import coo_matrix
from scipy.spatial import cKDTree

import incluster
from benchmarks import inputs
from benchmarks.harness import Job, Result, time_alternately, time_each

UPDATE_COUNT = 1000


def compute_gudhi_diagram(points, eps, dim, threads):
    """Use GUDHI's fastest configuration: sparse input under a threshold, and automatic edge collapses."""
    from gudhi.sklearn.rips_persistence import RipsPersistence

    if eps == np.inf:
        return RipsPersistence([dim], homology_coeff_field=2, n_jobs=threads).fit_transform([points])[0][0]
    transformer = RipsPersistence([dim], eps, "distance coo_matrix", homology_coeff_field=2)
    return transformer.fit_transform([build_sparse_distances(points, eps)])[0][0]


def build_sparse_distances(points, eps):
    sources, targets = cKDTree(points, balanced_tree=False).query_pairs(eps, output_type="ndarray").T
    distances = np.linalg.norm(points[sources] - points[targets], axis=1)
    return coo_matrix((distances, (targets, sources)), shape=(len(points), len(points)))


def assert_same_diagram(actual, expected):
    """The peers may round to float32, which adds or removes a few of the very shortest bars."""
    scale = np.max(actual, where=np.isfinite(actual), initial=0)
    lengths = [np.sort(death - birth)[::-1] for birth, death in (actual.T, expected.T)]
    padded = [np.pad(bar_lengths, (0, max(map(len, lengths)) - len(bar_lengths))) for bar_lengths in lengths]
    assert np.allclose(*padded, rtol=0, atol=1e-6 * scale), "the peer's bars differ"


def load_engine(points, eps, dim, threads, window=None):
    engine = incluster.Engine(eps, window=window, threads=threads)
    engine.insert_many(points)
    view = engine.persistence(dim)
    return engine, view, view.diagram(dim)


def measure_bulk(generate_points, count, degree, dim, threads):
    points = generate_points(count)
    eps = incluster.suggest_eps(points, degree) if degree else np.inf
    load_engine(points[:300], eps, dim, threads)
    times, diagrams = time_alternately(
        lambda: load_engine(points, eps, dim, threads)[2],
        lambda: compute_gudhi_diagram(points, eps, dim, threads),
        min_seconds=7,
    )
    assert_same_diagram(*diagrams)
    return Result(*times)


def measure_updates(generate_points, count, degree, dim, action, threads):
    points = generate_points(count + UPDATE_COUNT)
    eps = incluster.suggest_eps(points[:count], degree) if degree else np.inf
    warm_up_count = 20
    initial_count = count + UPDATE_COUNT if action == "remove" else count - warm_up_count
    window = initial_count if action == "slide" else None
    engine, view, _ = load_engine(points[:initial_count], eps, dim, threads, window)
    write = engine.remove if action == "remove" else engine.insert
    if action == "remove":
        items = np.random.default_rng(0).permutation(initial_count)[: UPDATE_COUNT + warm_up_count].tolist()
    else:
        items = points[initial_count:]

    def update(item):
        write(item)
        view.bars(dim, top=3)

    times = time_each(update, items)[warm_up_count:]
    live_points = engine.points()
    peers = [partial(compute_gudhi_diagram, live_points, eps, dim, threads)]
    if eps == np.inf:
        peers.append(lambda: ripser(live_points, dim)["dgms"][dim])
    peer_times, diagrams = time_alternately(*peers, min_seconds=1)
    assert_same_diagram(view.diagram(dim), diagrams[0])
    return Result(times, min(peer_times))


def generate_signal(count, noise=0.1, period=47.3):
    """A noisy sine, delay-embedded in 3-d."""
    sine = np.sin(np.arange(count + 24) * 2 * np.pi / period)
    return incluster.DelayEmbedding(3, 12).extend(sine + np.random.default_rng(2027).normal(0, noise, count + 24))


def list_jobs():
    def create_update_job(input_name, generate_points, count, degree, dim, action, target=None):
        peer = "recompute: GUDHI" + ("" if degree else " or ripser")
        title = f"H{dim}, {action}, {input_name} {inputs.format_count(count)}"
        return Job(title, peer, target, partial(measure_updates, generate_points, count, degree, dim, action))

    def create_bulk_job(input_name, generate_points, count, degree, dim, target=None):
        title = f"H{dim}, bulk, {input_name} {inputs.format_count(count)}" + ("" if degree else ", no threshold")
        return Job(title, "GUDHI", target, partial(measure_bulk, generate_points, count, degree, dim))

    for dim, target in ((1, 500), (2, 20)):
        for action in ("insert", "remove"):
            yield create_update_job("torus", inputs.generate_torus, 10_000, 30, dim, action, target)
    yield create_update_job("signal", generate_signal, 600, None, 1, "slide", 30)
    for dim in (1, 2):
        yield create_bulk_job("torus", inputs.generate_torus, 100_000, 30, dim, 2)
    yield create_bulk_job("torus", inputs.generate_torus, 1000, None, 1, 2)

    for count in (1000, 100_000):
        yield create_update_job("torus", inputs.generate_torus, count, 30, 1, "slide")
    for input_name in ("U2", "U3", "U2 sorted", "walk", "grid", "B16"):
        yield create_update_job(input_name, inputs.INPUTS[input_name], 10_000, 10, 1, "slide")
        yield create_bulk_job(input_name, inputs.INPUTS[input_name], 10_000, 10, 1)
    yield create_update_job("U3", inputs.INPUTS["U3"], 10_000, 30, 2, "slide")
    yield create_update_job("clean signal", partial(generate_signal, noise=0.01), 600, None, 1, "slide")
    yield create_update_job("noise", partial(generate_signal, noise=3), 600, None, 1, "slide")
    yield create_bulk_job("torus", inputs.generate_torus, 200, None, 2)
