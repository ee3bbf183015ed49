"""`update_settings` is one atomic commit, after which the engine equals one that always had the new settings."""

import copy
import itertools
import math
import pickle
import time
from contextlib import nullcontext
from datetime import timedelta

import networkx as nx
import numba
import numpy as np
import pytest

import incluster
from incluster import BarFell, BarRose, Died, Engine, InputError, LimitError, Merged, Split, StateError, StorageError
from incluster.durability.database import Database
from tests.durability.support import get_persistent_state
from tests.interrupts import interrupt_at_line
from tests.store.test_commit_failures import is_allocating


def create_engine(path=None):
    engine = Engine(1.5) if path is None else Engine.open(path, eps=1.5)
    engine.insert_many([20, 0, 1, 1, 3, 4, 9, 10], list("abcdefgh"), times=range(8))
    engine.components(), engine.components("complete")
    return engine


def get_state(engine):
    return get_persistent_state(engine), [engine.neighbors(key) for key in engine], repr(engine).split(":")[-1]


def test_ids_pass_on_with_events_in_one_commit():
    engine, events = Engine(1.5), []
    engine.insert_many([0, 1, 2, 4, 5, 9])
    components, version = engine.components(), engine.store.version
    components.subscribe(events.append)
    engine.update_settings(eps=2.5)
    assert (components.labels().tolist(), engine.store.version) == ([0, 0, 0, 0, 0, 2], version + 1)
    engine.update_settings(eps=2)
    assert components.labels().tolist() == [0, 0, 0, 3, 3, 2]
    engine.update_settings(window=3)
    assert (engine.keys(), components.labels().tolist(), engine.eps) == ([3, 4, 5], [3, 3, 2], 2)
    assert [type(event) for event in events] == [Merged, Split, Died]


@pytest.mark.parametrize(
    ("dimension", "metric", "scale"), [(2, "euclidean", 0.05), (12, "euclidean", 0.6), (3, "braycurtis", 0.05)]
)
def test_graph_is_exact_for_later_writes(dimension, metric, scale):
    rng, engine = np.random.default_rng(0), Engine(metric=metric)
    engine.update_settings(eps=scale)
    points = rng.random((300, dimension))
    engine.insert_many(np.vstack([points, points[:20]]))
    for factor in 1.5, 0.8, None, 1.2, 2:
        engine.update_settings(eps=factor and factor * scale, window=len(engine) - 5)
        for point in rng.random((10, dimension)):
            engine.insert(point)
        expected = Engine(engine.eps, metric=metric)
        expected.insert_many(engine.points())
        assert engine.stats()["edges"] == expected.stats()["edges"]
        assert factor is None or (engine.adjacency() != expected.adjacency()).nnz == 0
        engine.verify()


def test_smaller_eps_computes_no_distances():
    calls = []
    engine = Engine(3, metric=lambda a, b: calls.append(1) or abs(a[0] - b[0]))
    engine.insert_many([0, 1, 1, 3, 5])
    components = engine.components()
    calls.clear()
    engine.update_settings(eps=2, window=10, max_edges=100)
    assert (components.count, engine.edge_count, calls) == (3, 3, [])
    assert copy.deepcopy(engine).edge_count == 3


def test_every_reader_sees_the_new_eps():
    engine = create_engine()
    components, graph, persistence = engine.components(), engine.graph, engine.persistence(0)
    query = "MATCH ()-[e:NEAR]->() RETURN count(*) AS n"
    assert (engine.query(query), len(persistence.bars(0))) == ([{"n": 5}], 7)
    engine.update_settings(eps=2.5)
    assert engine.query(query) == [{"n": graph.number_of_edges()}] == [{"n": 7}]
    assert "eps=2.5" in repr(engine)
    assert "eps=2.5" in repr(components)
    assert (persistence.eps, persistence.betti(2.2), engine.stats()["settings"]["eps"]) == (2.5, [3], 2.5)
    assert components.probe(6.2) == {components.label("f")}
    assert components.next_merges() == [(5, "f", "g")]
    engine.verify()
    del engine, graph
    assert "eps=2.5" in repr(pickle.loads(pickle.dumps(components)))


@pytest.mark.parametrize("complex_name", ["rips", "cech"])
def test_persistence_watchers_follow_eps(complex_name):
    engine, events = Engine(0.5), []
    engine.insert_many([[0, 0], [0, 1], [1, 1], [1, 0]])
    engine.persistence(1, complex_name).watch(1, events.append, on=0.1)
    for eps in 2, 0.5:
        engine.update_settings(eps=eps)
        engine.verify()
    assert [type(event) for event in events] == [BarRose, BarFell]


def test_views_without_the_graph_are_not_rebuilt():
    engine = Engine(0.1)
    engine.insert_many(np.random.default_rng(0).random((60, 2)))
    views = [engine.linkage(), engine.linkage("average"), engine.kmeans(3), engine.dasgupta(), engine.farthest_first()]
    views.append(engine.linkage("average").track_clusters(k=3))
    for eps in 0.1, 0.2, None, 0.05:
        engine.update_settings(eps=eps)
        for view in views:
            view.refresh()
        views[-1].summarize_clusters()
    assert {state.rebuild_count for state in engine._session.deferred_listeners.values()} == {1}
    engine.diana()
    engine.update_settings(eps=None)


def test_custom_state_is_rebuilt_by_default():
    class Degrees(incluster.IncrementalState):
        def rebuild_state(self):
            self.total = sum(len(self.store.get_neighbor_sites(site)) for site in self.store.list_live_sites())

        def repair_state(self, changes):
            return len(changes.sites) == 0

    class DegreeView(incluster.View):
        def create_state(self):
            return self.acquire_state(Degrees)

        def find_difference(self):
            return None if self.state.total == 2 * self.store.site_edge_count else "the total is stale"

    incluster.register_view("degrees", DegreeView)
    engine = create_engine()
    engine.open_view("degrees").refresh()
    engine.update_settings(eps=7)
    engine.verify()
    with pytest.raises(InputError, match=r"degrees\(\)"):
        engine.update_settings(eps=None)


def test_graph_is_removed_only_once_its_views_are_closed():
    engine = create_engine()
    views, graph = [*engine.list_views(), engine.persistence()], engine.graph
    engine.linkage()
    with pytest.raises(InputError, match=r"close components\(.*'single'\), components\(.*\), persistence\([^(]*$"):
        engine.update_settings(eps=None)
    for view in views:
        view.close()
    engine.update_settings(eps=None)
    assert (engine.eps, engine.stats()["edges"]) == (None, None)
    assert "closed" in repr(views[0])
    for read in engine.components, lambda: nx.to_dict_of_lists(graph), lambda: list(graph.edges):
        with pytest.raises(InputError, match="needs an ε-graph"):
            read()


def test_max_age_starts_from_the_latest_live_time():
    engine = create_engine()
    engine.remove("h")
    engine.update_settings(max_age=timedelta(seconds=3), window=3)
    assert engine.keys() == ["e", "f", "g"]
    assert engine.insert(0, time=2) is None
    engine.advance(8)
    engine.update_settings(max_age=2, window=None)
    assert engine.keys() == ["g"]
    engine.update_settings(max_age=None)
    assert engine.insert(0, "late", time=-100) == "late"
    engine.update_settings(max_age=1)
    assert engine.keys() == ["g"]


def test_max_age_refuses_missing_and_future_times():
    engine = create_engine()
    engine.insert_many([5, 6], ["x", "y"])
    with pytest.raises(InputError, match="missing for 2 points, starting with key 'x'"):
        engine.update_settings(max_age=3)
    engine.remove("y")
    engine.upsert(5, "x", time=time.time() + 10**6)
    with pytest.raises(InputError, match="max_clock_skew"):
        engine.update_settings(max_age=3)
    assert len(engine) == 9
    engine.update_settings(max_age=3, max_clock_skew=None)
    with pytest.raises(InputError, match="max_clock_skew=60"):
        engine.update_settings(max_clock_skew=60)
    assert (engine.keys(), engine.stats()["settings"]["max_clock_skew"]) == (["x"], math.inf)


def test_max_edges_applies_to_the_resulting_graph_and_to_later_writes():
    engine = create_engine()
    engine.update_settings(max_edges=2, window=4)
    engine.update_settings(window=None)
    engine.insert(5)
    with pytest.raises(LimitError, match="max_edges=2"):
        engine.adjacency()
    engine.update_settings(max_edges=None)
    assert engine.edge_count == 3


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"eps": 0}, InputError, "eps"),
        ({"eps": 2, "window": 0}, InputError, "window"),
        ({"max_age": "1h"}, InputError, "max_age"),
        ({"metric": "cosine"}, InputError, "metric cannot change"),
        ({"seed": 1}, InputError, "seed cannot change"),
        ({"epsilon": 1}, InputError, "epsilon is not a setting"),
        ({"eps": 50, "window": 7, "max_edges": -1}, InputError, "max_edges"),
    ],
)
def test_refused_update_changes_nothing(changes, error, message):
    engine, expected = create_engine(), create_engine()
    with pytest.raises(error, match=message):
        engine.update_settings(**changes)
    for each in engine, expected:
        each.insert(2, time=-9)
    assert get_state(engine) == get_state(expected)


def test_update_is_refused_in_a_transaction_and_when_read_only_or_closed(tmp_path):
    with create_engine(tmp_path / "a.db") as engine:
        with engine.transaction(), pytest.raises(StateError, match="inside a transaction"):
            engine.update_settings(eps=2)
        with Engine.open(tmp_path / "a.db", read_only=True) as reader, pytest.raises(StateError, match="read-only"):
            reader.update_settings(eps=2)
    with pytest.raises(StateError, match="closed"):
        engine.update_settings(eps=2)


def test_update_reaches_the_file_a_backup_and_a_pickle(tmp_path):
    memory = create_engine()
    with create_engine(tmp_path / "a.db") as durable:
        for engine in memory, durable:
            engine.update_settings(eps=2.5, window=7, max_age=50, max_edges=None, max_clock_skew=None)
        durable.backup(tmp_path / "b.db")
    for name in "a.db", "b.db":
        with pytest.raises(InputError, match=r"eps=2.5, not 1.5.*update_settings\(eps"):
            Engine.open(tmp_path / name, eps=1.5)
        with Engine.open(tmp_path / name, eps=2.5) as engine:
            assert get_state(engine) == get_state(memory)
    assert get_state(pickle.loads(pickle.dumps(memory))) == get_state(memory)


def test_failed_disk_write_changes_nothing(tmp_path, monkeypatch):
    def fail_write(*_):
        raise StorageError("the disk is full")

    engine, expected = create_engine(tmp_path / "a.db"), create_engine()
    with monkeypatch.context() as patch, pytest.raises(StorageError):  # noqa: PT012
        patch.setattr(Database, "upsert_rows", fail_write)
        engine.update_settings(eps=2.5, window=6)
    for each in engine, expected:
        each.upsert(2, "c")
    engine.close()
    with Engine.open(tmp_path / "a.db") as engine:
        assert get_state(engine) == get_state(expected)


@pytest.mark.skipif(numba.config.DISABLE_JIT, reason="only a compiled kernel is atomic")
@pytest.mark.parametrize("error_type", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize(("eps", "is_durable"), [(12, False), (0.5, True)])
def test_update_is_atomic_when_interrupted(tmp_path, error_type, eps, is_durable):
    def update_settings():
        engine.update_settings(eps=eps, window=6, max_age=6)
        completion_flags.append(True)

    def write_and_get_state(engine):
        engine.upsert(2, "d", time=7)
        return get_state(engine)

    engine, completion_flags = create_engine(), []
    before = write_and_get_state(create_engine())
    update_settings()
    after, outcomes = write_and_get_state(engine), set()
    is_eligible = is_allocating if error_type is MemoryError else lambda frame: True
    for line_index in itertools.count(step=19 if is_durable else 5):
        path, completion_flags = tmp_path / f"{line_index}.db" if is_durable else None, []
        with create_engine(path) as engine:
            if not interrupt_at_line(line_index, update_settings, error_type, is_eligible):
                break
            state = write_and_get_state(engine)
            assert state in (before, after), line_index
            assert error_type is KeyboardInterrupt or (state == after) == bool(completion_flags), line_index
            with Engine.open(path, read_only=True) if path else nullcontext(engine) as reader:
                assert get_persistent_state(reader) == state[0], line_index
            outcomes.add(state == after)
    assert outcomes == {False, True}
