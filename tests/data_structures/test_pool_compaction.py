import itertools
from functools import partial

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from incluster import Engine
from incluster.data_structures import adjacency, pool_compaction, pool_growth
from tests.interrupts import interrupt_at_line


@pytest.fixture
def repacks(monkeypatch):
    repack_adjacency, calls = adjacency.repack_adjacency, []

    def record_repack(graph, new_pairs, allocated_size=0):
        calls.append(graph)
        return repack_adjacency(graph, new_pairs, allocated_size)

    monkeypatch.setattr(adjacency, "repack_adjacency", record_repack)
    return calls


def assert_disjoint_lists(graph):
    nodes = np.flatnonzero(graph.capacity)
    starts = np.append(graph.start[nodes], graph.pool_end)
    stops = np.append(graph.start[nodes] + graph.capacity[nodes], graph.pool_limit)
    order = np.lexsort([stops, starts])
    assert (stops[order][:-1] <= starts[order][1:]).all()
    assert stops.max() <= len(graph.target)
    assert (graph.degree <= graph.capacity).all()
    assert not graph.pending_degree.any()


@pytest.mark.parametrize(("count", "degree", "has_twins"), [(6000, 10, False), (1500, 260, True)])
def test_steady_window_never_repacks(count, degree, has_twins, repacks):
    rng, engine = np.random.default_rng(0), Engine(eps=(degree / np.pi / count) ** 0.5, window=count)
    engine.insert_many(rng.random((count, 2)))
    store, wrap_count = engine.components().store, 0
    assert len(store.graph.target) >= pool_compaction.MIN_POOL_SIZE
    assert (len(store.graph.twin) > 0) == has_twins
    repacks.clear()
    for step, point in enumerate(rng.random((count, 2))):
        previous_limit = store.graph.pool_limit.item()
        engine.insert(point)
        wrap_count += store.graph.pool_limit.item() < previous_limit
        if step % 100 == 0:
            assert_disjoint_lists(store.graph)
    assert wrap_count >= 3
    assert repacks == []
    engine.verify()


def test_growing_graph_is_repacked_into_a_larger_pool(repacks):
    rng, engine = np.random.default_rng(0), Engine(eps=0.025)
    engine.insert_many(rng.random((6000, 2)))
    for point in rng.random((3000, 2)):
        engine.insert(point)
    assert 2 <= len(repacks) <= 10
    assert_disjoint_lists(engine.components().store.graph)
    engine.verify()


@pytest.fixture
def burst(request, monkeypatch):
    """Return a window whose pool has just become extensible, and an iterator of further points within `eps`."""
    monkeypatch.setattr(pool_growth, "ALLOCATED_SIZE", getattr(request, "param", pool_growth.ALLOCATED_SIZE))
    rng, engine = np.random.default_rng(0), Engine(eps=1, window=2800)
    engine.insert_many(rng.random((700, 2)) * 20)
    engine.insert_many(10 + rng.random((2050, 2)) / 2)
    engine.components()
    points = iter(10 + rng.random((2000, 2)) / 2)
    while not pool_growth._is_extensible(engine.store.graph):
        engine.insert(next(points))
    return engine, points


def assert_exact_edges(engine):
    graph, sites = engine.store.graph, engine.store.list_live_sites()
    assert_disjoint_lists(graph)
    points = engine.store.get_site_points(sites)
    for site, distances in zip(sites, cdist(points, points), strict=True):
        neighbors, lengths = engine.store.find_site_neighbors(site)
        is_neighbor = (distances < 1) & (sites != site)
        assert np.array_equal(np.sort(neighbors), sites[is_neighbor])
        assert np.abs(lengths[neighbors.argsort()] - distances[is_neighbor]).max(initial=0) < 1e-12


def test_burst_extends_the_pool_in_place_and_frees_it_afterwards(burst, repacks):
    engine, points = burst
    first_pool = engine.store.graph.target
    for point in itertools.islice(points, 400):
        engine.insert(point)
        assert_disjoint_lists(engine.store.graph)
    assert repacks == []
    assert np.shares_memory(engine.store.graph.target, first_pool)
    assert 1.3 * len(first_pool) < len(engine.store.graph.target) < 3 * engine.edge_count
    assert_exact_edges(engine)
    for point in np.random.default_rng(1).random((9000, 2)) * 10:
        engine.insert(point)
    assert len(engine.store.graph.target.base) < len(first_pool) // 2
    assert_exact_edges(engine)


@pytest.mark.parametrize("burst", [5_500_000], indirect=True)
def test_burst_outgrows_the_allocation(burst):
    engine, points = burst
    for point in itertools.islice(points, 250):
        engine.insert(point)
    assert len(engine.store.graph.target) > pool_growth.ALLOCATED_SIZE
    assert_exact_edges(engine)


def test_interrupted_growth_is_atomic(burst):
    engine, points = burst
    interrupt_count = 0
    for step, point in enumerate(itertools.islice(points, 300)):
        keys = list(engine)
        if interrupt_at_line(step % 23, partial(engine.insert, point), is_eligible=is_growth_frame):
            interrupt_count += 1
            assert list(engine) == keys
            assert_disjoint_lists(engine.store.graph)
    assert interrupt_count > 40
    assert_exact_edges(engine)


def is_growth_frame(frame):
    return frame.f_code.co_name in {"_add_buffered_edges", "_replace_graph", "extend_pool", "compact_emptiest_segment"}


def test_pool_is_repacked_if_the_larger_allocation_fails(burst, monkeypatch):
    engine, _ = burst
    monkeypatch.setattr(pool_growth, "ALLOCATED_SIZE", 1 << 58)
    graph = pool_growth.repack_pool(engine.store.graph, np.zeros((0, 2), np.int32))
    assert not pool_growth._is_extensible(graph)
    assert np.array_equal(graph.degree, engine.store.graph.degree)
