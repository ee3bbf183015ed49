"""Ids, alerts and the change feed of each clustering, across reopening, failed commits and SIGKILL."""

import copy
import itertools
import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from incluster import Engine, FormatError, InputError, LimitError, StorageError
from incluster.cluster_tracking import change_feed
from incluster.durability import change_log_table
from tests.cluster_tracking.test_change_feed import apply_changes, get_labels_by_key
from tests.durability.support import VIEW_FACTORIES, apply_random_write
from tests.interrupts import interrupt_at_line

CORE_TABLES = "state", "settings", "points", "notes", "wal_marker"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "engine.db"


def get_history(view):
    return view.labels().tolist(), view.events(), view.events(0, 3, 2), view.get_changes()


def read_stored_change_count(path):
    with closing(sqlite3.connect(path)) as connection:
        return sum(len(json.loads(body)[0]) for (body,) in connection.execute("SELECT body FROM changes_single"))


@pytest.mark.parametrize("name", ["components", "average", "kmeans"])
def test_reader_sees_the_history_of_the_writer(path, name, monkeypatch):
    monkeypatch.setattr(change_log_table, "_CHANGES_PER_ROW", 20)
    monkeypatch.setattr(change_feed, "MIN_RETAINED_TOMBSTONES", 5)
    with Engine.open(path, eps=2.1, window=60) as engine:
        view, position = VIEW_FACTORIES[name](engine), 0
        get_history(view)
        for step in range(200):
            apply_random_write(engine, step)
            if step % 7 == 0:
                with Engine.open(path, read_only=True) as reader:
                    reader_view = VIEW_FACTORIES[name](reader)
                    assert get_history(reader_view) == get_history(view)
                    position = view.state.change_feed._table.min_position.item()
                    assert reader_view.state.change_feed._table.min_position.item() == position
                    assert reader_view.get_changes(position) == view.get_changes(position)
                    reader.verify()
        assert position > 0


def test_stored_feed_does_not_grow_with_history(path, monkeypatch):
    monkeypatch.setattr(change_log_table, "_CHANGES_PER_ROW", 10)
    with Engine.open(path, eps=1.5) as engine:
        engine.insert_many(100 + 2 * np.arange(50))
        engine.components().get_changes()
    for step in range(60):  # Each process makes only a few changes.
        with Engine.open(path) as engine:
            for index in range(7):
                engine.upsert(100 + 2 * ((step + index) % 50), f"moving {index}")
    assert read_stored_change_count(path) < 2 * 57


@pytest.mark.parametrize("name", ["components", "average"])
def test_read_only_file_without_a_feed_gives_snapshots(path, name):
    with Engine.open(path, eps=1) as engine:
        engine.components()
        engine.insert_many([0, 5])
    with Engine.open(path, read_only=True) as reader:
        assert VIEW_FACTORIES[name](reader).get_changes() == [(0, 0, 0), (0, 1, 1)]
        with pytest.raises(InputError, match="recorded no changes"):
            VIEW_FACTORIES[name](reader).get_changes(1)


def test_restored_backup_refuses_a_position_from_lost_commits(path):
    engine = Engine(1)
    engine.insert(0, "a")
    engine.components().get_changes()
    engine.backup(path)
    engine.insert(5, "lost")
    position = engine.components().get_changes(1)[-1].seq
    with Engine.open(path) as restored:
        restored.insert(9, "new")
    with Engine.open(path) as restored:
        with pytest.raises(InputError, match="backup"):
            restored.components().get_changes(position)
        assert restored.components().get_changes(1) == [(position, "new", 1)]
    with Engine.open(path) as restored:
        assert restored.components().get_changes(position) == []


def test_discarded_events_leave_the_file(path):
    with Engine.open(path, eps=1) as engine:
        view, received = engine.components(), []
        view.subscribe(received.append, 2), view.events(0, 12, 2)
        engine.insert_many([0, 0])
        view.discard_events(2)
        engine.remove(0)
        assert len(received) == 1
        tables = engine._journal._database.list_tables()
        assert ("events_2_2_single" in tables, "events_12_2_single" in tables) == (False, True)
    with Engine.open(path) as engine:
        with pytest.raises(LimitError):
            engine.components().events(1, 2)
        assert engine.components().events(0, 2) == []


def test_closing_a_view_drops_all_its_tables(path):
    with Engine.open(path, eps=1) as engine:
        get_history(view := VIEW_FACTORIES["single"](engine))
        view.close()
        engine.insert(0)
        assert set(engine._journal._database.list_tables()) == {*CORE_TABLES, "closed_views"}


def test_missing_change_row_is_reported(path):
    with Engine.open(path, eps=1) as engine:
        engine.components().get_changes()
        engine.insert(0), engine.insert(5)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("DELETE FROM changes_single WHERE id > 0")
    with pytest.raises(FormatError, match="change feed"):
        Engine.open(path)


@pytest.mark.parametrize("name", VIEW_FACTORIES)
def test_failed_commit_leaves_the_history_unchanged(path, name, monkeypatch):
    def fail_commit(*_):
        raise StorageError("the disk is full")

    with Engine.open(path, eps=2.1, window=40) as engine:
        view, labels, position = VIEW_FACTORIES[name](engine), {}, 0
        for step in range(30):
            engine.verify()
            expected = get_history(view)
            with monkeypatch.context() as patch, pytest.raises(StorageError):  # noqa: PT012
                patch.setattr(engine._journal._database, "commit_state", fail_commit)
                engine.insert_many(np.random.default_rng(step).integers(30, size=(3, 2)), ["x", "y", "z"])
            assert get_history(view) == expected
            engine.verify()
            apply_random_write(engine, step)
            changes = view.get_changes(position)
            position = changes[-1].seq if changes else position
            assert apply_changes(labels, changes) == get_labels_by_key(engine, view)
        expected = get_history(view)
    with Engine.open(path) as engine:
        assert get_history(VIEW_FACTORIES[name](engine)) == expected


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("name", ["components", "single"])
def test_interrupt_at_any_line_commits_all_or_nothing(name, error_type):
    original = Engine(1.5, window=7)
    original.insert_many([30, 0, 1, 3, 4, 10, 20], list("abcdefg"))
    history_before = get_history(VIEW_FACTORIES[name](original))
    committed = copy.deepcopy(original)
    committed.insert(2, "bridge")
    for line_index in itertools.count():
        engine = copy.deepcopy(original)
        view = VIEW_FACTORIES[name](engine)
        if not interrupt_at_line(line_index, lambda engine=engine: engine.insert(2, "bridge"), error_type, is_tracking):
            break
        assert get_history(view) == (
            get_history(VIEW_FACTORIES[name](committed)) if "bridge" in engine else history_before
        )
        engine.upsert(2.5, "bridge")
        engine.verify()
    assert line_index > 50


def is_tracking(frame):
    return any(part in frame.f_code.co_filename for part in ("cluster_tracking", "cut", "incremental_state"))


MIRROR_SCRIPT = """
import os, signal, sqlite3, sys
import numpy as np
import incluster

path, mirror_path, lines_before_kill = sys.argv[1], sys.argv[2], int(sys.argv[3])
points = np.random.default_rng(0).integers(12, size=(400, 2))
mirror = sqlite3.connect(mirror_path)
mirror.execute("CREATE TABLE IF NOT EXISTS changes (seq INTEGER PRIMARY KEY, key, cluster_id)")

def kill_after_lines(frame, event, _):
    global lines_before_kill
    if "durability" not in frame.f_code.co_filename:
        return None
    lines_before_kill -= 1
    if lines_before_kill == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return kill_after_lines

with incluster.Engine.open(path, eps=1.5, window=50) as engine:
    view = engine.components()
    view.events(0, 5, 3)
    sys.settrace(kill_after_lines)
    for index in range(engine.offset or 0, len(points) + 1):
        (position,) = mirror.execute("SELECT coalesce(max(seq), 0) FROM changes").fetchone()
        with mirror:
            mirror.executemany("INSERT INTO changes VALUES (?, ?, ?)", view.get_changes(position))
        if index < len(points):
            with engine.transaction(offset=index + 1):
                engine.insert(points[index], f"key {index}")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_each_change_and_alert_is_delivered_once_across_sigkill(path, tmp_path):
    mirror_path = tmp_path / "mirror.db"
    for lines_before_kill in 3001, 7013, 9127, 11_071, -1:
        arguments = [sys.executable, "-c", MIRROR_SCRIPT, path, mirror_path, str(lines_before_kill)]
        assert subprocess.run(arguments).returncode == (-9 if lines_before_kill > 0 else 0)
    expected_engine, expected_changes = Engine(1.5, window=50), []
    expected_view = expected_engine.components()
    get_history(expected_view), expected_view.events(0, 5, 3)
    for index, point in enumerate(np.random.default_rng(0).integers(12, size=(400, 2))):
        expected_engine.insert(point, f"key {index}")
        expected_changes += expected_view.get_changes(expected_changes[-1].seq if expected_changes else 0)
    with closing(sqlite3.connect(mirror_path)) as mirror, Engine.open(path) as engine:
        changes = mirror.execute("SELECT * FROM changes ORDER BY seq").fetchall()
        assert [seq for seq, _, _ in changes] == [change.seq for change in expected_changes]
        assert sorted(map(str, (change[1:] for change in changes))) == sorted(str(c[1:]) for c in expected_changes)
        assert apply_changes({}, changes) == get_labels_by_key(engine, engine.components())
        assert engine.components().events(0, 5, 3) == expected_view.events(0, 5, 3)


@pytest.mark.parametrize("name", ["average", "kmeans"])
def test_labels_that_depend_on_history_are_stored_without_a_prior_feed(path, name):
    engine = Engine(window=40)
    view = VIEW_FACTORIES[name](engine)
    for point in np.random.default_rng(0).integers(9, size=(120, 2)):
        engine.insert(point)
    assert view.state.change_feed is None
    engine.backup(path)
    with Engine.open(path) as restored:
        assert VIEW_FACTORIES[name](restored).labels().tolist() == view.labels().tolist()
