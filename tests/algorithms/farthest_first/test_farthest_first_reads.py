import math
import pickle

import networkx as nx
import numpy as np
import pytest
from scipy.cluster.hierarchy import is_monotonic, is_valid_linkage

from incluster import Engine, HeadsChanged, InputError, LimitError, StateError, reference


def create_engine(points, **options):
    engine = Engine(**options)
    engine.insert_many(points)
    return engine


def create_engine_with_first_point_as_head(points):
    return create_engine(points, seed=find_seed_ranking_first_point_lowest(points))


def find_seed_ranking_first_point_lowest(points):
    return next(seed for seed in range(10_000) if np.argmin(reference.compute_ranks(points, seed=seed)) == 0)


def test_reads_match_worked_example():
    engine = create_engine_with_first_point_as_head([0, 16, 7, 10.5, 15])
    view, tree = engine.farthest_first(), engine.dasgupta()
    assert (view.order(), view.radii().tolist()) == ([0, 1, 2, 3, 4], [math.inf, 16, 7, 3.5, 1])
    assert (view.heads(2), view.radius(2), view.labels(2).tolist()) == ([0, 1], 7, [0, 1, 0, 1, 1])
    assert [view.predict(x, 3) for x in (-5, 6, 12)] == [0, 2, 1]
    assert [tree.level(key) for key in range(5)] == [0, 1, 2, 3, 5]
    assert [tree.parent(key) for key in range(5)] == [None, 0, 0, 2, 1]
    assert (tree.labels(2).tolist(), tree.radius(2)) == ([0, 1, 0, 0, 1], 10.5)
    assert sorted(tree.tree().edges(data="weight")) == [(0, 1, 16), (0, 2, 7), (1, 4, 1), (2, 3, 3.5)]
    assert tree.tree().nodes[3] == {"level": 3, "radius": 3.5}


@pytest.mark.parametrize("beta", [2, 3, 1.1, math.e])
def test_radius_equal_to_threshold_belongs_to_finer_level(beta):
    thresholds = np.divide.accumulate([243.0] + [beta] * 30)
    radii = np.array([0, 243, *thresholds[1:], *np.nextafter(thresholds[1:], np.inf)])
    # Each point's distance to the first is its radius, and no other distance is smaller.
    distances = np.maximum.outer(radii, radii) * (1 - np.eye(len(radii)))
    seed = find_seed_ranking_first_point_lowest(range(len(radii)))
    engine = Engine(metric="precomputed", metric_params={"distances": distances}, seed=seed)
    tree, levels = engine.dasgupta(beta), []
    for row in range(len(radii)):
        levels.append(tree.level(engine.insert(row)))
    assert levels == [0, 1, *range(2, 32), *range(1, 31)]
    engine.verify()


def test_tree_updates_when_second_radius_or_first_head_changes():
    engine = create_engine_with_first_point_as_head([0, 16, 7, 3, 40])
    engine.remove(4)
    tree = engine.dasgupta()
    assert (tree.level(1), tree.level(2), tree.parent(2)) == (1, 2, 0)
    engine.insert(40, key=4)
    assert (tree.level(1), tree.level(2), tree.state.order.rebuild_count) == (2, 3, 1)
    engine.remove(0)
    assert tree.level(engine.farthest_first().heads(1)[0]) == 0
    engine.verify()


def test_duplicates_are_ordered_last_and_cuts_have_k_clusters():
    engine = create_engine([0, 0, 0, 7, 7, 7])
    view, tree = engine.farthest_first(), engine.dasgupta()
    assert view.order() in ([0, 3, 1, 2, 4, 5], [3, 0, 4, 5, 1, 2])
    assert view.radii().tolist() == [math.inf, 7, 0, 0, 0, 0]
    assert (tree.level(5), tree.parent(5)) == (None, 3)
    for k in range(1, 7):
        assert len(set(view.labels(k))) == len(set(tree.labels(k))) == k
        assert len(set(tree.labels(k)[view.heads(k)])) == k


def test_many_duplicates_form_one_site():
    engine = create_engine(np.ones((100_000, 2)))
    assert (engine.farthest_first().heads(1), engine.farthest_first().radius(1)) == ([0], 0)
    assert not engine.dasgupta().labels(height=0).any()


def test_deep_tree_can_be_pickled_and_cut():
    engine = create_engine(1.1 ** np.arange(3000))
    tree = pickle.loads(pickle.dumps(engine.dasgupta()))
    assert is_valid_linkage(tree.matrix())
    assert is_monotonic(tree.matrix())
    assert nx.is_arborescence(tree.tree())
    assert tree.labels(50).max() == 49


def test_large_coordinates_keep_precision():
    assert create_engine([0, 16777217]).farthest_first().radius(1) == 16777217
    assert create_engine(np.arange(0, 10, 3) + 1e9).dasgupta().labels(height=1).tolist() == [0, 1, 2, 3]


def test_reads_on_empty_and_single_point_engine():
    engine = Engine()
    views, tree = [engine.farthest_first(), engine.farthest_first("a", max_k=2)], engine.dasgupta()
    for _ in range(2):
        assert [(view.order(), view.radii().shape) for view in views] == [([], (0,))] * 2
        assert (len(tree.tree()), tree.matrix().shape) == (0, (0, 4))
        key = engine.insert([1, 2])
        assert [(view.heads(1), view.radius(1), view.predict([5, 5], 1)) for view in views] == [([key], 0, 0)] * 2
        assert (tree.parent(key), tree.level(key), tree.radius(1)) == (None, 0, 0)
        engine.remove(key)


@pytest.mark.parametrize("max_k", [None, 4])
def test_live_pinned_keys_are_ordered_first(max_k):
    engine = create_engine([0, 1, 10, 1])
    view = engine.farthest_first(["late", 3, 0], max_k)
    assert (view.order(), view.radii().tolist()) == ([3, 0, 2, 1], [math.inf, math.inf, 9, 0])
    assert view.radius(1) == 9
    engine.insert(1, key="late")
    assert (view.heads(4), view.radius(3)) == (["late", 3, 0, 2], 9)
    engine.remove_many([0, 3, "late"])
    assert view.order() == engine.farthest_first().order()


@pytest.mark.parametrize("max_k", [None, 5])
def test_subscriber_receives_each_change_of_heads(max_k):
    engine = Engine(window=60)
    view, received_events, heads, change_count = engine.farthest_first(max_k=max_k), [], [], 0
    unsubscribe = view.subscribe(received_events.append, 5)
    for x in np.random.default_rng(0).integers(12, size=(400, 2)):
        engine.insert(x)
        events, received_events[:] = received_events[:], []
        previous_heads, heads = heads, view.heads(min(5, len(engine)))
        added = tuple(key for key in heads if key not in previous_heads)
        removed = tuple(key for key in previous_heads if key not in heads)
        change_count += bool(added or removed)
        assert events == ([HeadsChanged(change_count, added, removed)] if added or removed else [])
    assert 20 < change_count < 200
    unsubscribe()
    engine.insert([99, 99])
    assert not received_events


def test_events_are_net_per_commit_and_delivered_despite_subscriber_error():
    engine = create_engine([0, 1])
    view, received_events = engine.farthest_first(start=0), []
    view.subscribe(lambda event: 1 / 0, 2)
    view.subscribe(received_events.append, 2)
    with engine.transaction():
        engine.remove(engine.insert(50))
    with pytest.raises(ZeroDivisionError):
        engine.insert(9, key="far")
    assert received_events == [HeadsChanged(1, ("far",), (1,))]
    view.close()
    engine.insert(99)
    assert len(received_events) == 1
    with pytest.raises(StateError):
        view.heads(1)


def test_subscriber_can_write_to_engine():
    engine = create_engine([0, 1])
    view, received_events = engine.farthest_first(start=0), []
    view.subscribe(lambda event: "far" in event.came and engine.remove("far"), 2)
    view.subscribe(received_events.append, 2)
    engine.insert(9, key="far")
    assert received_events == [HeadsChanged(1, ("far",), (1,)), HeadsChanged(2, (1,), ("far",))]


def test_view_recovers_from_metric_error_during_repair():
    failure_flags = []
    engine = create_engine(range(30), metric=lambda a, b: 1 / 0 if failure_flags and a != b else abs(a - b)[0])
    tree = engine.dasgupta()
    tree.refresh()
    engine.insert(7.5)
    failure_flags.append(True)
    with pytest.raises(ZeroDivisionError):
        tree.refresh()
    failure_flags.clear()
    engine.verify()


def test_returned_arrays_are_copies():
    engine = create_engine([0, 1, 5])
    for result in (
        engine.farthest_first().radii(),
        engine.farthest_first(max_k=2).radii(),
        engine.dasgupta().heights(),
    ):
        result[:] = -1
    engine.verify()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda engine: engine.farthest_first().heads(0), InputError, "from 1 to 3"),
        (lambda engine: engine.farthest_first().labels(4), InputError, "from 1 to 3"),
        (lambda engine: engine.farthest_first(max_k=2).radius(3), InputError, "max_k=2"),
        (lambda engine: engine.farthest_first(max_k=2).subscribe(print, 3), InputError, "from 1 to 2"),
        (lambda engine: engine.farthest_first(max_k=0), InputError, "max_k"),
        (lambda engine: engine.farthest_first(start=[1, 1]), InputError, "twice"),
        (lambda engine: engine.farthest_first(start=0.5), InputError, "a key"),
        (lambda engine: engine.farthest_first().predict([1, 2], 1), InputError, "coordinates"),
        (lambda engine: engine.dasgupta(beta=1), InputError, "beta"),
        (lambda engine: engine.dasgupta(beta=1 + 1e-9), LimitError, "beta"),
        (lambda engine: engine.dasgupta(alpha=2), InputError, "alpha"),
        (lambda engine: engine.dasgupta(beta=3, randomized=True), InputError, "randomized"),
        (lambda engine: engine.dasgupta().parent("absent"), KeyError, "absent"),
    ],
)
def test_error_names_invalid_argument(call, error, message):
    with pytest.raises(error, match=message):
        call(create_engine([0, 1, 5]))


def test_distance_ties_are_broken_by_rank():
    points = np.eye(30)
    engine, ranks = Engine(), reference.compute_ranks(points)
    view = engine.farthest_first(max_k=4)
    for x in points:
        engine.insert(x)
        assert view.order() == sorted(engine.keys(), key=ranks.__getitem__)[:4]


def test_trees_share_order_and_stay_correct_whichever_view_is_read():
    points = np.random.default_rng(0).random((400, 2))
    engine = create_engine(points[:200], window=200)
    views = [engine.farthest_first(), engine.dasgupta(), engine.dasgupta(beta=3)]
    order, trees = views[0].state, [view.state for view in views[1:]]
    assert list(engine._session.deferred_listeners.values()) == [order, *trees]
    for step, x in enumerate(points[200:]):
        engine.insert(x)
        views[step // 7 % 3].refresh()
        if step % 20 == 0:
            engine.verify()
    views[1].close()
    assert list(engine._session.deferred_listeners.values()) == [order, trees[1]]


def test_tree_is_repaired_once_after_several_repairs_of_the_order():
    points = np.random.default_rng(1).random((360, 2))
    engine = create_engine(points[:300], window=300)
    greedy, dasgupta = engine.farthest_first(), engine.dasgupta()
    dasgupta.refresh()
    for batch in points[300:].reshape(20, 3, 2):
        for point in batch:
            engine.insert(point)
            greedy.refresh()
        engine.verify()
    tree = dasgupta.state
    assert tree.repair_count + tree.rebuild_count == 21
    assert tree.repair_count > tree.rebuild_count


def test_watcher_reports_failed_update_and_recovers_on_next_commit():
    failure_flags, received_events = [], []
    engine = create_engine([0, 1], metric=lambda a, b: 1 / 0 if failure_flags and a != b else abs(a - b)[0])
    engine.farthest_first(start=0).subscribe(received_events.append, 2)
    failure_flags.append(True)
    with pytest.raises(ZeroDivisionError, match=r"farthest_first\(.*\) could not be updated"):
        engine.insert(9, key="far")
    failure_flags.clear()
    engine.insert(2)
    assert received_events == [HeadsChanged(1, ("far",), (1,))]
