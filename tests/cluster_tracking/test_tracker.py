"""The cluster tracker on a clustering other than components, with noise."""

import numpy as np
import pytest
from hypothesis.stateful import run_state_machine_as_test

from incluster import Born, Died, Engine, IncrementalState, InputError, Merged, Split, register_view
from incluster.algorithms.cut import Cut
from incluster.algorithms.label_assignment import assign_labels
from incluster.algorithms.spanning_tree.incremental_tree import SpanningTree
from incluster.testing import state_machine
from incluster.verification.comparison import find_partition_difference
from incluster.views.clustering import Clustering


def compute_grid_labels(store, sites):
    """Cluster by the first coordinate. The cell width changes with the number of points, and cell 1 is noise."""
    coordinates = store.get_site_points(sites)[:, 0] if len(sites) else np.zeros(0)
    cells = (coordinates // (1 + len(store) // 4 % 3)).astype(np.int32)
    return np.where(cells == 1, -1, cells)


class GridLabels(IncrementalState):
    def rebuild_state(self):
        sites = self.store.list_live_sites()
        self.labels = dict(zip(sites.tolist(), compute_grid_labels(self.store, sites).tolist(), strict=True))

    def repair_state(self, changes):
        old_labels = self.labels
        self.rebuild_state()
        self.changed_sites = [site for site, label in self.labels.items() if old_labels.get(site) != label]
        return True


class GridCut(Cut):
    def compute_labels(self, sites):
        return np.array([self.state.labels[site] for site in sites.tolist()], np.int32)

    def apply_repair(self, partition):
        sites = np.array(self.state.changed_sites, np.int32)
        assign_labels(partition, self.label_groups, self.store.arrays, sites, self.compute_labels(sites))
        return True


class GridClustering(Clustering):
    def create_state(self, *_):
        self.cut = GridCut(self.acquire_state(GridLabels, is_lazy=True))
        return self.create_tracker(self.cut.create_partitioner())

    def find_difference(self):
        expected, labels = compute_grid_labels(self.store, self.store.list_point_sites()), self.labels()
        if not np.array_equal(expected == -1, labels == -1):
            return "the noise differs"
        return self.find_read_difference() or find_partition_difference(self.store, labels, expected)


@pytest.fixture(autouse=True)
def _register_grid(view_registry):
    register_view("grid", GridClustering)


def test_ids_and_events_equal_the_reference():
    run_state_machine_as_test(state_machine(views=[lambda engine: engine.open_view("grid")], eps=None))


def test_relabeled_sites_merge_split_and_become_noise():
    engine = Engine()
    view = engine.open_view("grid")
    engine.insert_many([1, 4, 5], ["a", "b", "c"])
    assert (view.labels().tolist(), view.label("a"), view.sizes()) == ([-1, 0, 1], -1, {0: 1, 1: 1})
    engine.insert(2, "d")
    assert view.labels().tolist() == [2, 0, 0, -1]
    engine.remove("d")
    assert view.events(after=2) == [Merged(3, 0, (0, 1)), Born(4, 2), Split(5, 0, (0, 3)), Died(6, 2)]


def test_tracked_view_is_restored_from_database(tmp_path):
    in_memory_engine, random = Engine(window=14), np.random.default_rng(0)
    expected = in_memory_engine.open_view("grid", "argument")
    with Engine.open(tmp_path / "a.db", window=14) as engine:
        engine.open_view("grid", "argument")
    for points in random.integers(9, size=(8, 3)):
        in_memory_engine.insert_many(points)
        with Engine.open(tmp_path / "a.db") as engine:
            (view,) = engine.list_views()
            engine.insert_many(points)
            assert (view.labels().tolist(), view.events()) == (expected.labels().tolist(), expected.events())


def test_unregistered_stored_view_is_named_in_error(tmp_path, view_registry):
    with Engine.open(tmp_path / "a.db") as engine:
        engine.open_view("grid")
    del view_registry["grid"]
    with pytest.raises(InputError, match=r"'grid'.*register_view"):
        Engine.open(tmp_path / "a.db")


@pytest.mark.parametrize("labels", [[-2], [0, 0]])
def test_invalid_labels_roll_the_commit_back(labels):
    engine = Engine()
    view = engine.open_view("grid")
    view.cut.apply_repair, view.cut.compute_labels = lambda _: False, lambda _: np.array(labels)
    with pytest.raises(InputError, match="compute_labels"):
        engine.insert(0)
    assert len(engine) == view.count == 0


def test_state_is_rebuilt_after_a_cut_raises():
    engine = Engine()
    view = engine.open_view("grid")
    engine.insert(0)
    view.cut.apply_repair = lambda _: 1 / 0
    with pytest.raises(ZeroDivisionError):
        engine.insert(4)
    assert view.labels().tolist() == [0]
    del view.cut.apply_repair
    engine.insert(4)
    assert (view.labels().tolist(), view.events()) == ([0, 1], [Born(1, 0), Born(2, 1)])


def test_view_that_cannot_be_stored_is_released(tmp_path):
    class StatefulGridClustering(GridClustering):
        def create_state(self, *_):
            self.acquire_state(SpanningTree)
            return super().create_state()

    register_view("with_state", StatefulGridClustering)
    with Engine.open(tmp_path / "a.db") as engine:
        with pytest.raises(InputError, match="JSON"):
            engine.open_view("with_state", frozenset())
        assert (engine.list_views(), engine._session.deferred_listeners) == ([], {})
