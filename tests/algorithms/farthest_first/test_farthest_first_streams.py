"""Long sliding windows, in which the trees are several levels deep and nearly every step is a repair."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from incluster import Engine
from incluster.runtime.arrays import count_bytes

STEP_COUNT = 900


def create_uniform_points(dimension):
    return np.random.default_rng(dimension).random((STEP_COUNT, dimension))


def create_integer_points(dimension, size):
    return np.floor(create_uniform_points(dimension) * size)


STREAMS = {
    "uniform": (create_uniform_points(3), {}),
    "sorted": (np.sort(create_uniform_points(1), axis=0), {}),
    "drifting": ((create_uniform_points(2) - 0.5).cumsum(axis=0), {}),
    "raster": (np.column_stack(np.divmod(np.arange(STEP_COUNT), 17)), {}),
    "duplicates": (create_integer_points(2, 14), {}),
    "large offset": (create_uniform_points(2) + 1e9, {}),
    "many scales": (np.exp(40 * create_uniform_points(2)), {}),
    "12-d": (create_uniform_points(12), {}),
    "40-d": (create_uniform_points(40), {}),
    "40-d large offset": (create_uniform_points(40) + 1e9, {}),
    "40-d ties": (create_integer_points(40, 2), {}),
    "40-d cosine": (create_uniform_points(40).astype(np.float32) - 0.4, {"metric": "cosine"}),
    "cityblock": (create_integer_points(3, 12), {"metric": "cityblock"}),
    "8-d cityblock": (create_uniform_points(8), {"metric": "cityblock"}),
    "5-d chebyshev": (create_uniform_points(5), {"metric": "chebyshev"}),
    "chebyshev": (create_integer_points(2, 40), {"metric": "chebyshev"}),
    "minkowski": (create_uniform_points(3), {"metric": "minkowski", "metric_params": {"p": 3}}),
    "cosine": (create_integer_points(3, 7) + 1, {"metric": "cosine"}),
    "haversine": ((create_uniform_points(2) - 0.5) * [180, 360], {"metric": "haversine"}),
    "hamming": (create_integer_points(6, 3), {"metric": "hamming"}),
    "jaccard": (create_integer_points(9, 2), {"metric": "jaccard"}),
    "canberra": (create_uniform_points(2), {"metric": "canberra"}),
    "sqeuclidean": (create_uniform_points(2)[:400], {"metric": "sqeuclidean"}),
    "callable": (create_uniform_points(2)[:280], {"metric": lambda a, b: abs(a[0] - b[0]) * abs(a[1] - b[1])}),
}


@pytest.mark.parametrize("name", STREAMS)
def test_sliding_window_matches_reference(name):
    points, options = STREAMS[name]
    engine = Engine(window=len(points) // 4, **options)
    pinned_keys = [len(points) // 2, len(points) // 2 + 9]
    views = engine.dasgupta(), engine.farthest_first(start=pinned_keys), engine.farthest_first(max_k=6)
    for step, x in enumerate(points):
        engine.insert(x)
        for view in views if step % 5 else ():
            view.refresh()
        if step % 131 == 130:
            engine.verify()
    for order in (views[0].state.order, views[1].state, views[2].state):
        assert order.repair_count > (0 if name in ("sorted", "raster") else order.rebuild_count)


@pytest.mark.parametrize("dimension", [2, 30])
def test_large_order_matches_naive_loop_over_scipy_distances(dimension):
    points = np.random.default_rng(1).normal(size=(2200, dimension))
    engine = Engine()
    engine.insert_many(points[:2100])
    view, tree = engine.farthest_first(), engine.dasgupta()
    for step in range(20 if dimension > 20 else 100):
        engine.insert(points[2100 + step])
        engine.remove(3 * step)
        view.heads(3), tree.refresh()
    engine.verify()
    keys, distances = engine.keys(), cdist(engine.points(), engine.points())
    order, radii, nearest_distances = [keys.index(view.heads(1)[0])], [np.inf], np.full(len(keys), np.inf)
    while len(order) < len(keys):
        nearest_distances = np.minimum(nearest_distances, distances[order[-1]])
        order.append(nearest_distances.argmax())
        radii.append(nearest_distances.max())
    assert view.order() == [keys[index] for index in order]
    np.testing.assert_allclose(view.radii(), radii, rtol=1e-13)
    assert view.labels(40).tolist() == distances[order[:40]].argmin(axis=0).tolist()
    assert view.state.rebuild_count < 10


def test_update_work_is_sublinear_in_point_count():
    def compute_mean_work(size):
        points = np.random.default_rng(2).random((size + 300, 2))
        engine = Engine(window=size)
        engine.insert_many(points[:size])
        view, work = engine.farthest_first(), []
        view.refresh()
        for x in points[size:]:
            engine.insert(x)
            view.refresh()
            work.append(view.state.index.work_count.item())
        return np.mean(work)

    assert compute_mean_work(32_000) < 4 * compute_mean_work(1000)


def test_max_k_update_computes_about_k_distances():
    calls = []
    engine = Engine(metric=lambda a, b: calls.append(1) or float(np.abs(a - b).sum()), window=1000)
    points = np.random.default_rng(3).random((2000, 30))
    engine.insert_many(points[:1000])
    view, call_counts = engine.farthest_first(max_k=10), []
    for x in points[1000:]:
        engine.insert(x)
        calls.clear()
        view.refresh()
        call_counts.append(len(calls))
    assert np.quantile(call_counts, 0.95) <= 11
    assert np.mean(call_counts) < 200


def test_memory_is_bounded_in_sliding_window():
    engine = Engine(window=300)
    tree, memory_bytes = engine.dasgupta(), []
    for x in np.random.default_rng(4).random((6000, 2)):
        engine.insert(x)
        tree.refresh()
        memory_bytes.append(count_bytes((tree.state.order.index, tree.state.get_links())))
    assert max(memory_bytes[3000:]) <= 1.1 * max(memory_bytes[:3000])


def test_concentrated_inserts_deepen_radius_tree_until_it_is_rebuilt():
    rng = np.random.default_rng(5)
    engine = Engine()
    engine.insert_many(rng.random((5000, 2)))
    tree = engine.dasgupta()
    tree.refresh()
    initial_tree = tree.state.order.index.tree
    initial_inner_count = initial_tree.next_inner.item()
    for step, x in enumerate(0.5 + rng.random((1800, 2)) * 1e-4):
        tree.parent(engine.insert(x))
        if step % 300 == 299:
            engine.verify()
    assert initial_tree.next_inner.item() > initial_inner_count
    assert tree.state.order.index.tree is not initial_tree
    assert tree.state.order.rebuild_count <= 2


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine"])
def test_near_ties_are_resolved_by_exact_distances(metric):
    """Many distances between these points are equal up to the rounding order of their sums."""
    values = np.random.default_rng(6).random(64)
    engine = Engine(metric=metric)
    views = engine.dasgupta(), engine.farthest_first(max_k=20)
    engine.insert_many([np.roll(values, shift) for shift in range(32)])
    for shift in range(32, 64):
        engine.verify()
        engine.insert(np.roll(values, shift))
    assert views[0].state.order.repair_count > 20


def test_expensive_repair_is_aborted_early(monkeypatch):
    engine = Engine()
    engine.insert_many(np.random.default_rng(7).random((8000, 4)))
    view, work_counts = engine.farthest_first(), []
    order, heads = view.state, view.heads(3)
    rebuild = order.rebuild_state
    monkeypatch.setattr(order, "rebuild_state", lambda: work_counts.append(order.index.work_count.item()) or rebuild())
    engine.remove(heads[2])
    view.refresh()
    assert 0 < work_counts[0] < order._work_per_site * len(engine) / 4


@pytest.mark.parametrize("is_geometric", [False, True])
def test_radius_tree_isolates_outliers_unless_its_nodes_would_be_nearly_empty(is_geometric):
    points = -(0.5 ** np.arange(400)) if is_geometric else np.append(-1000, np.linspace(0, 1, 399))
    engine = Engine()
    engine.insert_many(points)
    view = engine.dasgupta()
    engine.verify()
    tree = view.state.order.index.tree
    leaf_sizes = (tree.item[len(tree.high) : tree.next_leaf.item()] >= 0).sum(axis=1)
    assert leaf_sizes.mean() >= 4
    assert (leaf_sizes[0] == 1) != is_geometric
