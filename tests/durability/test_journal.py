"""Reopening a database restores the state of the engine that wrote it."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from incluster import Born, Engine, InputError, LimitError, PointError, StateError
from incluster.cluster_tracking import event_log
from tests.durability.support import apply_random_write, get_persistent_state


@pytest.fixture
def path(tmp_path):
    return tmp_path / "engine #1?.db"


@pytest.mark.parametrize(
    "settings",
    [{}, {"window": 300}, {"max_age": 200}, {"metric": "sqeuclidean", "window": 60}],
    ids=["default", "window", "max_age", "scipy"],
)
def test_repeatedly_reopened_engine_matches_an_in_memory_engine(path, settings):
    reference = Engine(2.1, **settings)
    durable = Engine.open(path, eps=2.1, **settings)
    for engine in reference, durable:
        engine.components(), engine.components("complete")
    for step in range(600):
        for engine in reference, durable:
            apply_random_write(engine, step)
        if step % 37 == 0:
            durable.close()
            durable = Engine.open(path)
        if step % 10 == 0:
            with Engine.open(path, read_only=True) as reader:
                assert get_persistent_state(reader) == get_persistent_state(reference)
    assert get_persistent_state(durable) == get_persistent_state(reference)
    durable.verify()
    durable.close()


def test_unusual_keys_times_and_attributes_round_trip(path):
    keys = [0, -1, 2**70, "0", "", "\ud800\0'; DROP TABLE notes; --", "città"]
    attrs = {"nested": [{"a": None}, 1.5, True], "huge": 10**30, "infinite": float("inf"), "numpy": np.int64(3)}
    noon = datetime(2024, 5, 1, 12, 0, 0, 123456, UTC)
    max_age, offset = timedelta(milliseconds=100), {"topic": [3, 2**64]}
    with Engine.open(path, eps=1, max_age=max_age) as engine, engine.transaction(offset):
        engine.insert_many(np.arange(7) * 0.1, keys, times=[noon] * 7, attrs=[attrs] * 7)
    with Engine.open(path) as engine:
        assert engine.keys() == keys
        assert [engine.attrs(key) for key in keys] == [attrs] * 7
        assert engine.points().ravel().tolist() == (np.arange(7) * 0.1).tolist()
        assert engine.offset == offset
        assert engine.insert(9, time=noon + timedelta(milliseconds=100)) == 2**70 + 1
        assert len(engine) == 8
        engine.advance(noon + timedelta(microseconds=100_001))
        assert len(engine) == 1


@pytest.mark.parametrize("value", [(1, 2), {1: 2}, {3}, b"x", timedelta(1), np.zeros(2), [object()]])
def test_values_that_json_would_change_are_rejected(path, value):
    with Engine.open(path) as engine:
        with pytest.raises(PointError, match=r"row 1: .*JSON"):
            engine.insert_many([0, 1], attrs=[{}, {"a": value}])
        with pytest.raises(InputError, match="JSON"), engine.transaction(offset=value):
            engine.insert(0)
        assert len(engine) == 0


def test_float32_and_float64_blocks_coexist(path):
    points = np.vstack([np.arange(3000.0).reshape(-1, 3), [[0.1, 1e150, -5e-324]]])
    with Engine.open(path) as engine:
        engine.insert_many(points[:-1])
        engine.insert(points[-1])
    with Engine.open(path) as engine:
        assert np.array_equal(engine.points(), points)


def test_emptied_file_preserves_dimension_and_counters(path):
    with Engine.open(path, eps=1) as engine:
        engine.components()
        engine.remove(engine.insert([1, 2]))
    with Engine.open(path) as engine:
        with pytest.raises(InputError, match="the others have 2"):
            engine.insert([1, 2, 3])
        assert engine.insert([1, 2]) == 1
        assert engine.components().events(after=2) == [Born(3, 1)]


def test_stored_view_is_maintained_without_being_requested(path):
    with Engine.open(path, eps=1.5) as engine:
        engine.insert_many([0, 10, 20])
        engine.components()
    with Engine.open(path) as engine:
        engine.remove(0)
    with Engine.open(path) as engine:
        assert engine.components().labels().tolist() == [1, 2]


def test_closed_view_keeps_its_ids_until_the_next_commit(path):
    with Engine.open(path, eps=1.5) as engine:
        components = engine.components()
        engine.remove(engine.insert_many([0, 10])[0])
        components.close()
    with Engine.open(path) as engine:
        assert engine.components().labels().tolist() == [1]
        engine.components().close()
        engine.insert(20)
    with Engine.open(path) as engine:
        assert engine.stats()["views"] == []


def test_stored_settings_are_restored_and_conflicts_are_rejected(path):
    metric_params = {"V": np.array([1.0, 4.0])}
    Engine.open(path, eps=2, metric="se", metric_params=metric_params, window=5, max_age=60, seed=3).close()
    with Engine.open(path, metric="seuclidean", metric_params=metric_params, max_age=timedelta(minutes=1)) as engine:
        assert engine.stats()["settings"].items() >= {"eps": 2, "window": 5, "seed": 3}.items()
    conflicting_settings = {
        "eps": None,
        "metric": "l2",
        "metric_params": {"V": [1, 1]},
        "window": 6,
        "max_age": 1,
        "seed": 0,
    }
    for name, value in conflicting_settings.items():
        with pytest.raises(InputError, match=f"was made with (other )?{name}"):
            Engine.open(path, **{name: value})


def test_max_edges_can_change_to_either_side_of_the_edge_count(path):
    with Engine.open(path, eps=9, max_edges=1) as engine:
        engine.insert_many([0, 1, 2])
    Engine.open(path, max_edges=2).close()
    with Engine.open(path) as engine, pytest.raises(LimitError, match="max_edges=2"):
        engine.adjacency()
    Engine.open(path, max_edges=3).close()
    with Engine.open(path) as engine:
        assert engine.edge_count == 3


@pytest.mark.parametrize("options", [{"eps": -1}, {"metric": min}, {"metric": "nope"}, {"durability": "disk"}])
def test_invalid_settings_create_no_file(tmp_path, options):
    with pytest.raises(InputError):
        Engine.open(tmp_path / "new.db", **options)
    assert list(tmp_path.iterdir()) == []


def test_file_size_is_bounded_in_a_sliding_window(path, monkeypatch):
    monkeypatch.setattr("incluster.durability.event_table.MIN_RETAINED_EVENTS", 1000)
    rng, file_sizes = np.random.default_rng(0), []
    for run_index in range(6):
        with Engine.open(path, eps=0.01, window=200) as engine:
            components = engine.components()
            for step in range(100):
                keys = [f"{run_index}-{step}-{index}" for index in range(20)]
                engine.insert_many(rng.random((20, 2)), keys, attrs=[{"step": step}] * 20)
            last_events = components.events()[-1000:]
        file_sizes.append(path.stat().st_size)
    assert last_events[-1].seq > 2 * event_log.MIN_RETAINED_EVENTS
    assert max(file_sizes) < 1.3 * file_sizes[0]
    with Engine.open(path) as engine:
        assert engine.components().events(after=last_events[0].seq - 1) == last_events
        with pytest.raises(LimitError, match="no longer kept"):
            engine.components().events(after=0)


def test_commit_to_a_large_file_writes_few_rows(path):
    rng = np.random.default_rng(0)
    with Engine.open(path, eps=0.01, window=20_000) as engine:
        engine.insert_many(rng.random((20_000, 2)))
        engine.components()
        connection = engine._journal._database._connection
        initial_change_count = connection.total_changes
        for point in rng.random((500, 2)):
            engine.insert(point)
        assert connection.total_changes - initial_change_count < 4 * 500


def test_reader_returns_the_last_commit_and_cannot_write(path):
    with Engine.open(path, eps=1.5) as writer:
        writer.insert(0)
        with writer.transaction():
            writer.insert(1)
            reader = Engine.open(path, read_only=True)
        assert reader.keys() == [0]
        assert reader.components("complete").count == 1
        with pytest.raises(StateError, match="read-only"):
            reader.insert(2)
        with pytest.raises(StateError, match="read-only"), reader.transaction():
            pass
        assert reader.components("complete").probe(1) == {0}


@pytest.mark.parametrize(("durability", "synchronous"), [("process", 1), ("power", 2)])
def test_durability_sets_the_synchronous_pragma(path, durability, synchronous):
    with Engine.open(path, durability=durability) as engine:
        assert engine._journal._database._connection.execute("PRAGMA synchronous").fetchone() == (synchronous,)
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)


@pytest.mark.parametrize("durable", [False, True])
def test_backup_is_one_file_that_replaces_the_previous_backup(tmp_path, durable):
    engine = Engine.open(tmp_path / "live.db", eps=2.1) if durable else Engine(2.1)
    (backup_directory := tmp_path / "backups").mkdir()
    with engine:
        engine.components()
        for step in range(200):
            apply_random_write(engine, step)
            if step % 50 == 49:
                engine.backup(backup_directory / "copy.db")
                with Engine.open(backup_directory / "copy.db", read_only=True) as copy:
                    assert get_persistent_state(copy) == get_persistent_state(engine)
        assert [file.name for file in backup_directory.iterdir()] == ["copy.db"]
        with Engine.open(backup_directory / "copy.db") as copy:
            for step in range(200, 230):
                apply_random_write(engine, step), apply_random_write(copy, step)
            assert get_persistent_state(copy) == get_persistent_state(engine)


def test_ids_are_preserved_by_a_restore_that_adds_or_removes_edges():
    def get_labels_after_restore(eps):
        engine = Engine(1.5)
        engine.insert_many([0, 1, 10, 12])
        engine.components()
        state, restored = engine.__getstate__(), Engine.__new__(Engine)
        restored.__setstate__({**state, "settings": {**state["settings"], "eps": eps}})
        restored.verify()
        return restored.components().labels().tolist()

    assert get_labels_after_restore(2.5) == [0, 0, 1, 1]
    assert get_labels_after_restore(0.5) in ([0, 3, 1, 2], [3, 0, 1, 2])


def test_surrogate_pair_key_differs_from_the_character_it_encodes(tmp_path):
    keys = ["\ud83d\ude00", "\U0001f600", "\udc80"]
    with Engine.open(tmp_path / "keys.db") as engine:
        engine.insert_many([0, 1, 2], keys)
    with Engine.open(tmp_path / "keys.db") as engine:
        assert engine.keys() == keys


def test_backup_accepts_numpy_scalars(tmp_path):
    engine = Engine(1)
    with engine.transaction(offset=np.int64(3)):
        engine.insert(0, attrs={"n": np.int64(4)})
    engine.backup(tmp_path / "copy.db")
    with Engine.open(tmp_path / "copy.db") as restored:
        assert (restored.offset, restored.attrs(0)) == (3, {"n": 4})


def test_reading_events_beyond_a_restored_backup_raises_input_error(tmp_path):
    engine = Engine(1)
    components = engine.components()
    engine.backup(tmp_path / "copy.db")
    engine.insert_many([0, 5])
    with Engine.open(tmp_path / "copy.db") as restored, pytest.raises(InputError, match="no event 2; the last is 0"):
        restored.components().events(after=components.events()[-1].seq)
