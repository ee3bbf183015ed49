import math
from itertools import cycle
from operator import methodcaller

import networkx as nx
import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import run_state_machine_as_test
from scipy import sparse

from incluster import Engine, View, register_view
from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.hdbscan.merge_tree import build_merge_tree
from incluster.algorithms.hdbscan.reachability_tree import ReachabilityTree
from incluster.algorithms.knn_graph.update import set_weight
from incluster.algorithms.spanning_tree.search.brute_force import compute_distance_row
from incluster.testing import grid_points, real_points, rows_of, state_machine
from tests.algorithms.spanning_tree.streams import (
    STREAMS,
    create_ring,
    normalize_rows,
    sample_blobs,
    sample_lattice,
    sample_normal,
)


def compute_prim_tree(sites, levels):
    nearest, best = np.zeros(len(sites), int), levels[0].copy()
    remaining, edges = np.arange(1, len(sites)), []
    while len(remaining):
        row = remaining[best[remaining].argmin()]
        edges.append((nearest[row], row))
        remaining = remaining[remaining != row]
        nearest, best = np.where(levels[row] < best, row, nearest), np.minimum(levels[row], best)
    first, second = np.array(edges, int).reshape(-1, 2).T
    return Merges(sites[first], sites[second], levels[first, second])


def assert_matches_brute_force(state):
    state.synchronize_state()
    store, sites = state.store, state.store.list_live_sites()
    assert len(state.core_distance) == len(state.merge_tree.parent) == store.site_capacity
    if len(sites) == 0:
        return
    distances = np.array([compute_distance_row(store.space, site, sites) for site in sites.tolist()])
    np.fill_diagonal(distances, 0)
    copies = np.sort(distances.repeat(store.site_weight[sites].astype(int), axis=1))
    cores = copies[:, state.min_samples - 1] if copies.shape[1] >= state.min_samples else np.full(len(sites), np.inf)
    np.testing.assert_array_equal(state.core_distance[sites], cores)

    levels = np.maximum(distances, np.maximum.outer(cores, cores))
    tree, expected_tree = state.get_merges(), compute_prim_tree(sites, levels)
    row_of_site = np.zeros(store.site_capacity, int)
    row_of_site[sites] = np.arange(len(sites))
    np.testing.assert_array_equal(tree.height, levels[row_of_site[tree.first], row_of_site[tree.second]])
    np.testing.assert_array_equal(tree.height, np.sort(expected_tree.height))

    order = expected_tree.height.argsort().astype(np.int32)
    expected = build_merge_tree(store.space, expected_tree, order, store.site_capacity)
    np.testing.assert_array_equal(state.merge_tree.parent, expected.parent)
    np.testing.assert_array_equal(state.merge_tree.level, expected.level)


class ReachabilityView(View):
    def create_state(self, min_samples):
        return self.acquire_state(ReachabilityTree, min_samples)

    def find_difference(self):
        assert_matches_brute_force(self.state)


@pytest.fixture(autouse=True)
def register_reachability_view(view_registry):
    register_view("reachability", ReachabilityView)


def load_engine(points, min_samples, **options):
    engine = Engine(**options)
    engine.insert_many(points)
    state = engine.open_view("reachability", min_samples).state
    state.synchronize_state()
    return engine, state


def compute_letter_distance(first, second):
    """Return distances that include ties, infinities, and zeros between different strings."""
    return len(set(first) ^ set(second)) if len(first) % 2 == len(second) % 2 else math.inf


MACHINE_INPUTS = {
    "grid": (grid_points(), {}),
    "reals": (real_points(), {}),
    "matrix products": (rows_of(np.random.default_rng(0).integers(1, 3, (60, 24))), {}),
    "strings": (st.text("abcde", max_size=4), {"metric": compute_letter_distance}),
    "precomputed": (
        rows_of(range(12)),
        {"metric": "precomputed", "metric_params": {"distances": np.abs(np.subtract.outer(*2 * [range(12)])) % 5}},
    ),
}


@pytest.mark.parametrize("name", MACHINE_INPUTS)
def test_state_machine_matches_brute_force(name):
    points, options = MACHINE_INPUTS[name]
    states = []

    class Machine(
        state_machine(points, views=[methodcaller("open_view", "reachability", k) for k in (2, 7)], eps=None, **options)
    ):
        def teardown(self):
            states.extend(view.state for view in getattr(self, "views", ()))
            super().teardown()

    run_state_machine_as_test(Machine, settings=settings(max_examples=settings().max_examples // 6))
    assert sum(state.repair_count for state in states) > 10


@pytest.mark.parametrize(("name", "min_samples"), [*zip(STREAMS, cycle([5, 2, 9, 1, 4, 16, 3]))])
def test_sliding_window_is_repaired_incrementally(name, min_samples):
    points, options = STREAMS[name]
    engine, state = load_engine(points[:200], min_samples, window=200, **options)
    for step, point in enumerate(points[200:367]):
        if step % 83 == 0:
            assert_matches_brute_force(state)
        engine.insert(point)
        if step % 7 > 1:  # Some repairs cover three insertions.
            state.synchronize_state()
    assert_matches_brute_force(state)
    assert state.repair_count > 3 * state.rebuild_count


@pytest.mark.parametrize("min_samples", [1, 5, 12, 100])
@pytest.mark.parametrize(
    "points",
    [sample_lattice(360, 2, 16), sample_blobs(360, 3), sample_blobs(360, 40, 0.5)],
    ids=["grid", "blobs", "high-d"],
)
def test_random_writes_with_weights_are_repaired(points, min_samples):
    rng = np.random.default_rng(0)
    engine, state = load_engine(points[:240], min_samples)
    for step, point in enumerate(points[240:]):
        old_parent, old_level = state.merge_tree.parent.copy(), state.merge_tree.level.copy()
        old_rebuild_count = state.rebuild_count
        if rng.random() < 0.5:
            engine.insert(point if step % 3 else points[step], weight=rng.choice([1, 1, 2, 6]))
        else:
            engine.remove(engine.keys()[rng.integers(len(engine))])
        state.synchronize_state()
        tree, count = state.merge_tree, len(old_parent)
        changed_sites = np.flatnonzero((tree.parent[:count] != old_parent) | (tree.level[:count] != old_level))
        assert state.rebuild_count > old_rebuild_count or {*changed_sites} <= {*state.get_changed_sites(None)}
        if step % 30 == 29:
            assert_matches_brute_force(state)
    assert state.repair_count > 10 * state.rebuild_count


@pytest.mark.parametrize("min_samples", [1, 4, 70, 10**9])
def test_tree_grows_from_empty_and_shrinks_to_empty(min_samples):
    engine, state = load_engine([], min_samples)
    for step, point in enumerate(sample_normal(100, 2)):
        engine.insert(point)
        assert_matches_brute_force(state) if step % 11 == 0 or step < 5 else state.synchronize_state()
    for key in range(100):
        engine.remove(key)
        assert_matches_brute_force(state) if key % 11 == 0 or key > 94 else state.synchronize_state()
    assert state.repair_count >= 2 * (100 - min_samples) - 5


def test_sparse_rows_are_repaired():
    rows = sparse.random_array((150, 40), density=0.2, format="csr", rng=0)
    engine, state = load_engine(rows[:100], 4, metric="cosine", window=100)
    for row in range(100, 150):
        engine.insert_many(rows[row : row + 1])
        state.synchronize_state()
    assert_matches_brute_force(state)
    assert state.repair_count > 45


@pytest.mark.parametrize(
    ("points", "options"),
    [
        (sample_normal(2100, 12), {}),  # The k-d tree yields to matrix products.
        (sample_lattice(1100, 3, 11), {}),  # Ties exceed the candidate lists.
        (sample_normal(1100, 3), {"metric": "canberra"}),  # Prim's algorithm runs in groups.
    ],
    ids=["products", "ties", "groups"],
)
def test_large_build_matches_brute_force(points, options):
    assert_matches_brute_force(load_engine(points, 9, **options)[1])


def test_removal_of_hubs_stops_refilling_lists_at_budget():
    hubs, sphere = 1e-3 * sample_normal(4, 100, seed=1), normalize_rows(sample_normal(600, 100))
    engine, state = load_engine(np.concatenate([hubs, sphere]), 5)
    repair, max_work = state._create_repair(), 10 * len(sphere)
    for site in map(engine.store.get_site, range(4)):  # The last removal leaves every list too short.
        repair.site_index.work_count[0] = 0
        set_weight(repair.graph, repair.site_index, engine.store.space, repair.core_changes, site, 0.0, max_work)
    assert max_work < repair.site_index.work_count.item() <= max_work + len(sphere)


@pytest.mark.parametrize("asymmetry", [1e-15, 0.5])
def test_asymmetric_metric_leaves_a_spanning_tree(asymmetry):
    def compute_distance(u, v):
        return math.dist(u, v) * (1 + asymmetry * (u[0] < v[0]))

    points = sample_normal(200, 2)
    engine, state = load_engine(points[:40], 3, metric=compute_distance)
    for key, point in enumerate(points[40:]):
        engine.insert(point)
        state.synchronize_state()
        engine.remove(key)
        state.synchronize_state()
        tree = state.get_merges()
        assert nx.is_tree(nx.MultiGraph([*zip(tree.first, tree.second, strict=True)]))
        assert len(tree.height) == 39
        graph = state._graph
        is_listed = np.arange(graph.neighbor.shape[1]) < graph.size[:, None]
        assert asymmetry > 1e-4 or graph.weight[graph.neighbor[is_listed]].all()


def test_repair_over_budget_falls_back_to_rebuild():
    engine, state = load_engine(create_ring(1500), 3)
    engine.insert([0, 0])  # Every site is a relative neighbor of the center.
    assert_matches_brute_force(state)
    assert (state.repair_count, state.rebuild_count) == (0, 2)
