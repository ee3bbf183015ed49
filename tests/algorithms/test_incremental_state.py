"""Pending changes, sharing and dependencies of incremental states."""

from collections import Counter

import numpy as np
import pytest
from hypothesis.stateful import run_state_machine_as_test

from incluster import Engine, IncrementalState, View, reference, register_view
from incluster.metrics.metric_space import MetricSpace, compute_distance
from incluster.runtime.jit import kernel
from incluster.testing import state_machine


@kernel
def compute_site_distance(space: MetricSpace, a: int, b: int) -> float:
    return compute_distance(space, a, b)


def list_coordinates(store, sites):
    return list(map(tuple, store.get_site_points(sites).tolist()))


class PointCounts(IncrementalState):
    """The multiplicity by coordinates, which is correct only if removed sites keep their coordinates until repair."""

    def rebuild_state(self):
        self.counts = Counter(list_coordinates(self.store, self.store.list_point_sites()))

    def repair_state(self, changes):
        for site, point in zip(changes.sites, list_coordinates(self.store, changes.sites), strict=True):
            self.counts[point] += self.store.multiplicity[site] - changes.previous_multiplicity[site]
        return True


class PointCountsView(View):
    def create_state(self, name):
        return self.acquire_state(PointCounts)

    def find_difference(self):
        expected = Counter(list_coordinates(self.store, self.store.list_point_sites()))
        return None if self.state.counts == expected else "wrong multiplicities"


class Degrees(IncrementalState):
    """The degree of each site. It changes at sites that were not written, and reports those to its dependents."""

    tracks_former_neighbors = True

    def rebuild_state(self):
        self.degrees = {site: self.compute_degree(site) for site in self.store.list_live_sites()}

    def repair_state(self, changes):
        neighbors = map(self.store.get_neighbor_sites, changes.sites)
        self.changed_sites = {*changes.sites, *changes.former_neighbors}.union(*neighbors)
        self.degrees |= {site: self.compute_degree(site) for site in self.changed_sites}
        return True

    def get_changed_sites(self, changes):
        return np.array([*self.changed_sites], np.int32)

    def compute_degree(self, site):
        return len(self.store.get_neighbor_sites(site))


class CoreSites(IncrementalState):
    def __init__(self, store, degrees):
        super().__init__(store, dependencies=[degrees])
        self.degrees = degrees

    def rebuild_state(self):
        self.sites = set(filter(self.is_core, self.store.list_live_sites()))

    def repair_state(self, changes):
        self.sites = self.sites - set(changes.sites) | set(filter(self.is_core, changes.sites))
        return True

    def is_core(self, site):
        return self.store.multiplicity[site] > 0 and self.degrees.degrees[site] >= 3


class CoreSitesView(View):
    def create_state(self):
        return self.acquire_state(CoreSites, self.acquire_state(Degrees, is_lazy=True))

    def find_difference(self):
        expected = {site for site in self.store.list_live_sites() if len(self.store.get_neighbor_sites(site)) >= 3}
        return None if self.state.sites == expected else "wrong core sites"


@pytest.fixture(autouse=True)
def _register_views(view_registry):
    register_view("point_counts", PointCountsView)
    register_view("core_sites", CoreSitesView)


def test_pending_changes_under_random_writes():
    views = [lambda engine: engine.open_view("point_counts", "first")]
    run_state_machine_as_test(state_machine(views=views, eps=None))


def test_dependent_state_under_random_writes():
    run_state_machine_as_test(state_machine(views=[lambda engine: engine.open_view("core_sites")]))


def test_state_that_tracks_former_neighbors_is_rebuilt_without_edges():
    engine = Engine(1.5, max_edges=5)
    view = engine.open_view("core_sites")
    engine.insert_many([0, 0.5, 1, 1.25, 9, 10])
    view.refresh()
    engine.remove(0)
    engine.verify()


def test_dependent_state_accumulates_repairs_and_rebuilds_with_dependency():
    engine, random = Engine(0.1, window=200), np.random.default_rng(0)
    engine.insert_many(random.random((200, 2)))
    view = engine.open_view("core_sites")
    for step in range(100):
        engine.insert(random.random(2))
        view.state.degrees.synchronize_state()
        if step % 2:
            engine.verify()
    assert (view.state.rebuild_count, view.state.repair_count) == (1, 49)
    view.state.degrees.repair_state = lambda changes: False
    engine.insert(random.random(2))
    engine.verify()
    assert view.state.rebuild_count == 2


@pytest.mark.parametrize(("read_interval", "rebuild_count"), [(1, 1), (7, 1), (500, 4)])
def test_site_indices_are_reused_at_any_read_interval(read_interval, rebuild_count):
    engine = Engine(window=100)
    view = engine.open_view("point_counts", "first")
    for step, x in enumerate(np.random.default_rng(0).random((2000, 2))):
        engine.insert(x)
        if step % read_interval == 0:
            engine.verify()
    assert view.state.rebuild_count == rebuild_count
    assert engine.store.site_capacity < 400


def test_shared_state_is_kept_while_any_view_is_open():
    engine = Engine()
    first, second = engine.open_view("point_counts", "first"), engine.open_view("point_counts", "second")
    assert first.state is second.state
    first.close()
    engine.insert(1.0)
    engine.verify()
    second.close()
    assert not engine._session.deferred_listeners


@pytest.mark.parametrize("metric", ["euclidean", "braycurtis", lambda a, b: abs(a - b).max()])
def test_kernels_can_call_every_metric(metric):
    points = [[1, 2], [3, 7]]
    engine = Engine(metric=metric)
    engine.insert_many(points)
    assert compute_site_distance(engine.store.space, 0, 1) == reference.compute_distance_matrix(points, metric)[0, 1]


def test_metric_exception_propagates_through_a_kernel():
    engine = Engine(metric=lambda a, b: 0 if a == b else 1 / 0)
    engine.insert_many(["a", "b"])
    with pytest.raises(ZeroDivisionError):
        compute_site_distance(engine.store.space, 0, 1)


def test_dependency_that_a_state_constructs_receives_commits():
    class PrivateDependencyView(CoreSitesView):
        def create_state(self):
            return self.acquire_state(lambda store: CoreSites(store, Degrees(store)))

    register_view("private_dependency", PrivateDependencyView)
    engine = Engine(5)
    view = engine.open_view("private_dependency")
    for x in range(5):
        engine.insert(x)
        engine.verify()
    view.close()
    assert not engine._session.deferred_listeners
