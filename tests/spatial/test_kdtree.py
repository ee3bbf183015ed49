import math

import numpy as np
import pytest

from incluster import Engine
from incluster.metrics.norms import L2
from incluster.runtime.arrays import NONE
from incluster.spatial.kdtree import build, nodes, search, update
from incluster.spatial.kdtree.nodes import BUCKET_CAPACITY, ROOT

RNG = np.random.default_rng(0)
STREAMS = {
    "uniform": RNG.random((3000, 2)),
    "sorted": np.arange(6000.0).reshape(-1, 2),
    "drifting": RNG.normal(size=(3000, 2)).cumsum(axis=0),
    "tied": RNG.integers(2, size=(3000, 2)).astype(float),
    "exponential": 1.05 ** np.arange(6000.0).reshape(-1, 2),
}


def check_subtree(tree, points, node=ROOT):
    """Assert the invariants of the subtree at `node`, and return its height."""
    items = nodes.list_items(tree, node)
    assert len(items) == tree.size[node]
    assert np.all((tree.low[node] <= points[items]) & (points[items] <= tree.high[node]))
    child = tree.first_child[node]
    if child < 0:
        assert len(items) < BUCKET_CAPACITY
        assert np.all(tree.item_leaf[items] == node)
        return 0
    assert tree.parent[child] == tree.parent[child + 1] == node
    return 1 + max(check_subtree(tree, points, child + side) for side in (0, 1))


@pytest.mark.parametrize("stream", STREAMS)
def test_tree_stays_balanced_and_searchable_in_sliding_window(stream):
    points, window = STREAMS[stream], 1000
    tree = build.build_kdtree(L2, np.arange(200, dtype=np.int32), points[:200], len(points))
    tree = nodes.grow_kdtree(tree, len(points), 120)
    pairs = np.empty((window + 2 * BUCKET_CAPACITY, 2), np.int32)
    for item in range(200, len(points)):
        assert update.has_capacity(tree)
        update.insert_item(tree, item, points[item])
        if item >= window:
            update.remove_item(tree, item - window)
        if item % 400 == 399:
            live_items = np.arange(max(item + 1 - window, 0), item + 1)
            assert check_subtree(tree, points) <= 2 * math.log2(len(live_items) / 8)
            squared_distances = ((points[live_items] - points[item]) ** 2).sum(axis=1)
            reduced_radius = np.sort(squared_distances)[20]
            pair_count = search.query_radius(tree, 0, points[item], reduced_radius, pairs)
            assert sorted(pairs[:pair_count, 1]) == live_items[squared_distances <= reduced_radius].tolist()
    assert search.query_radius(tree, 0, points[-1], np.inf, pairs[:100]) == NONE


def compute_height(tree):
    level, height = np.array([ROOT]), -1
    while len(level):
        children = tree.first_child[level]
        level, height = np.add.outer(children[children >= 0], [0, 1]).ravel(), height + 1
    return height


def test_drifting_window_removes_empty_subtrees_instead_of_rebuilding_large_ones():
    window = 3 * update.MAX_EAGER_REBUILD_SIZE
    engine, points = Engine(eps=0.5, window=window), np.arange(2.0 * window)[:, None]
    engine.insert_many(points[:window])
    store, root_balances = engine._session.store, []
    for batch in np.split(points[window:], 48):
        engine.insert_many(batch)
        tree = store.get_index().tree
        root_balances.append(tree.size[tree.first_child[ROOT]] / window)
    assert min(root_balances) < 0.1
    assert tree.low[ROOT, 0] > window / 2
    assert tree.bucket_free_list.allocated_count == tree.sibling_free_list.allocated_count + 1
    assert tree.bucket_free_list.allocated_count == len(nodes.list_leaves(tree))
    items = nodes.list_items(tree)
    site_points = np.zeros((items.max() + 1, 1))
    site_points[items] = store.get_site_points(items)
    check_subtree(tree, site_points)
    assert list(engine.within([window], 1.5)) == [window, window + 1]


def test_large_subtree_is_rebuilt_at_the_depth_limit(monkeypatch):
    """The update kernels run as Python here, so that they see the smaller limits."""
    monkeypatch.setattr(update, "MAX_EAGER_REBUILD_SIZE", 200)
    monkeypatch.setattr(update, "MAX_LAZY_DEPTH", 16)
    monkeypatch.setattr(update, "_rebalance_ancestors", update._rebalance_ancestors.__wrapped__)
    points, heights = np.arange(3000.0)[:, None], []
    tree = nodes.create_kdtree(L2, 1, len(points), 300)
    for item, point in enumerate(points):
        update.insert_item.__wrapped__(tree, item, point)
        heights.append(compute_height(tree))
    assert 16 < max(heights) <= 16 + math.log2(200 / nodes.TARGET_BUCKET_SIZE)
    assert min(np.diff(heights)) < -5
    check_subtree(tree, points)
