"""Crashes, full disks, concurrent writers and corrupt files raise a specific error and lose no committed data."""

import copy
import gc
import itertools
import os
import pickle
import shutil
import signal
import sqlite3
import time
import zlib
from contextlib import closing, contextmanager
from pathlib import Path

import numba
import numpy as np
import pytest

from incluster import Born, Engine, FormatError, InputError, Merged, Split, StateError, StorageError
from tests.durability.support import apply_random_write, get_persistent_state
from tests.interrupts import interrupt_at_line

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
requires_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "engine.db"


def open_views_and_write(engine, steps=0):
    engine.components(), engine.components("complete")
    for step in range(steps):
        apply_random_write(engine, step)
    return engine


def start_child(function):
    """Run `function` in a forked child and return its process id. The child exits with 1 if `function` raises."""
    if process_id := os.fork():
        return process_id
    try:
        function()
        os._exit(0)
    finally:
        os._exit(1)


@requires_fork
def test_writer_killed_at_random_times_loses_no_acknowledged_commit(path):
    open_views_and_write(Engine(2.1, window=250), steps=100)  # Compiles the kernels before forking.
    reference, step_count, unacknowledged_count = open_views_and_write(Engine(2.1, window=250)), 0, 0
    open_views_and_write(Engine.open(path, eps=2.1, window=250)).close()

    def write_until_killed():
        engine = Engine.open(path)
        for step in itertools.count(step_count):
            apply_random_write(engine, step)
            os.write(write_end, b".")

    for delay in np.random.default_rng(0).uniform(0, 0.006, 50):
        read_end, write_end = os.pipe()
        process_id = start_child(write_until_killed)
        os.close(write_end)
        with open(read_end, "rb") as pipe:
            pipe.peek(1)
            time.sleep(delay)
            os.kill(process_id, signal.SIGKILL)
            assert os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]) == -signal.SIGKILL
            for _ in pipe.read():
                apply_random_write(reference, step_count)
                step_count += 1
        with Engine.open(path, read_only=step_count % 2 == 0) as reopened:
            if get_persistent_state(reopened) != get_persistent_state(
                reference
            ):  # Killed between a commit and its acknowledgment.
                apply_random_write(reference, step_count)
                step_count, unacknowledged_count = step_count + 1, unacknowledged_count + 1
            assert get_persistent_state(reopened) == get_persistent_state(reference)
            reopened.verify()
    assert step_count > 50 + unacknowledged_count


@contextmanager
def limit_file_size(max_bytes):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_full_disk_rolls_back_the_write_and_later_writes_succeed(path):
    reference, events, failure_count = open_views_and_write(Engine(2.1, window=250), steps=150), [], 0
    with open_views_and_write(Engine.open(path, eps=2.1, window=250), steps=150) as engine:
        tree, seq = engine.linkage(), engine.components().events()[-1].seq
        engine.components().subscribe(events.append)
        for step in range(150, 260):
            tree.refresh()
            try:
                with limit_file_size(1):
                    apply_random_write(engine, step)
            except StorageError as error:
                failure_count += "disk is full" in str(error)
            assert get_persistent_state(engine) == get_persistent_state(reference)
            if step % 3:
                apply_random_write(engine, step), apply_random_write(reference, step)
        assert failure_count > 90
        assert events == reference.components().events(after=seq)
        engine.verify()
    with Engine.open(path) as engine:
        assert get_persistent_state(engine) == get_persistent_state(reference)


def test_view_that_cannot_be_stored_is_not_opened(path):
    with Engine.open(path, eps=1) as engine:
        engine.insert(0)
        with limit_file_size(1), pytest.raises(StorageError):
            engine.components()
        assert engine.stats()["views"] == []
        assert engine.components().count == 1


def test_failed_backup_preserves_the_previous_backup(path):
    engine = open_views_and_write(Engine(2.1), steps=50)
    engine.backup(path)
    before = get_persistent_state(engine)
    engine.insert_many(np.arange(40_000.0).reshape(-1, 2))
    for target in path, path.with_name("other.db"):
        with limit_file_size(100_000), pytest.raises(StorageError):
            engine.backup(target)
    with Engine.open(path, read_only=True) as backup:
        assert get_persistent_state(backup) == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(numba.config.DISABLE_JIT, reason="only a compiled kernel is atomic")
@pytest.mark.parametrize("is_disk_full", [False, True])
def test_keyboard_interrupt_at_any_line_leaves_the_file_equal_to_the_engine(path, is_disk_full):
    def upsert_point():
        try:
            with limit_file_size(1 if is_disk_full else 2**40):
                engine.upsert(11, "bridge", attrs={"a": 1})
        except StorageError:
            assert is_disk_full

    outcomes = set()
    with Engine.open(path, eps=1.5) as engine:
        engine.components(), engine.insert_many([0, 2, 10, 12])
        for line_index in itertools.count():
            engine.upsert(1, "bridge")
            is_finished = not interrupt_at_line(line_index, upsert_point)
            outcomes.add(engine["bridge"].item())
            with Engine.open(path, read_only=True) as reader:
                assert get_persistent_state(reader) == get_persistent_state(engine)
            if is_finished:
                break
        engine.verify()
    assert outcomes == ({1} if is_disk_full else {1, 11})


def test_second_writer_is_rejected_under_any_path(path):
    with Engine.open(path) as first_writer:
        (alias := path.with_name("alias")).symlink_to(path)
        for open_writer in (lambda: Engine.open(path), lambda: Engine.open(alias), lambda: first_writer.backup(path)):
            with pytest.raises(StorageError, match="another writer"):
                open_writer()
        first_writer.insert(0)
    with Engine.open(path) as second_writer:
        assert len(second_writer) == 1


def test_second_writer_is_rejected_without_the_lock_file(path):
    with Engine.open(path) as first_writer:
        path.with_name("engine.db-lock").unlink()
        (hard_link := path.with_name("link.db")).hardlink_to(path)
        for name in path, hard_link:
            with pytest.raises(StorageError, match="another writer"):
                Engine.open(name)
        first_writer.insert(1)


def test_commit_of_a_program_that_ignores_the_lock_is_not_overwritten(path):
    with Engine.open(path) as engine:
        run_sql(path, f"UPDATE state SET body = 'other', checksum = {zlib.crc32(b'other')}")
        with pytest.raises(StorageError, match="another program"):
            engine.insert(1)
        assert len(engine) == 0


@pytest.mark.skipif(os.name == "nt", reason="an open file cannot be deleted")
@pytest.mark.parametrize("suffix", ["", "-wal"])
@pytest.mark.parametrize("is_new", [True, False])
def test_write_to_a_deleted_file_raises_storage_error(path, suffix, is_new):
    if not is_new:
        Engine.open(path, eps=1).close()
    with Engine.open(path, eps=1) as engine:
        engine.insert(0)
        os.remove(f"{path}{suffix}")
        with pytest.raises(StorageError, match="moved or deleted"):
            engine.insert(1)
        engine.backup(path.with_stem("saved"))
    with Engine.open(path.with_stem("saved")) as saved:
        assert saved.keys() == [0]


@pytest.mark.parametrize("arguments", [{"key": 10**5000}, {"attrs": {"n": 10**5000}}])
def test_unserializable_value_does_not_block_later_writes(path, arguments):
    with Engine.open(path, eps=1) as engine:
        with pytest.raises(InputError, match="cannot be stored"):
            engine.insert(0, **arguments)
        engine.insert(1)
    with Engine.open(path) as engine:
        assert engine.keys() == [0]


@requires_fork
def test_forked_child_is_read_only_and_does_not_affect_the_parent(path):
    def run_in_child():
        assert engine.components().count == 1
        with pytest.raises(StateError, match="forked"):
            engine.insert(5)
        engine.close()
        gc.collect()

    with Engine.open(path, eps=1) as engine:
        engine.insert(0)
        assert os.waitpid(start_child(run_in_child), 0)[1] == 0
        engine.insert(1)
        with Engine.open(path, read_only=True) as reader:
            assert reader.keys() == [0, 1]


def test_durable_engine_cannot_be_pickled_or_copied(path):
    with Engine.open(path) as engine:
        for copy_function in pickle.dumps, copy.copy, copy.deepcopy:
            with pytest.raises(TypeError, match="backup"):
                copy_function(engine)


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def truncate_to_half(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize(
    ("corrupt_file", "cause"),
    [
        (lambda path: path.write_text("x,y\n1,2\n"), "not an incluster file"),
        (lambda path: (path.unlink(), run_sql(path, "CREATE TABLE state (x)")), "not an incluster file"),
        (lambda path: run_sql(path, "PRAGMA user_version = 4"), "format 4.*upgrade"),
        (truncate_to_half, "corrupt"),
        (lambda path: run_sql(path, "DROP TABLE notes"), "corrupt"),
        (lambda path: run_sql(path, "DELETE FROM points"), "corrupt"),
        (lambda path: run_sql(path, "DELETE FROM notes WHERE id > 0"), "corrupt"),
        (lambda path: run_sql(path, "DELETE FROM clusters_single"), "corrupt"),
        (lambda path: run_sql(path, "DELETE FROM events_single WHERE id % 7 = 3"), "corrupt"),
        (lambda path: run_sql(path, "UPDATE notes SET body = NULL"), "checksum"),
    ],
)
def test_invalid_file_raises_format_error_and_is_unchanged(path, corrupt_file, cause):
    open_views_and_write(Engine.open(path, eps=2.1), steps=100).close()
    corrupt_file(path)
    before = path.read_bytes()
    for read_only in False, True:
        with pytest.raises(FormatError, match=cause):
            Engine.open(path, read_only=read_only)
    assert path.read_bytes() == before


@pytest.mark.parametrize("text", ["a year's notes", "7"])
def test_backup_does_not_replace_a_file_of_another_format(path, text):
    path.write_text(text)
    with pytest.raises(FormatError):
        Engine().backup(path)
    assert path.read_text() == text


def test_flipped_bit_is_detected_or_has_no_effect(path):
    engine = open_views_and_write(Engine(2.1), steps=100)
    engine.backup(path)
    original, rng, detected_count = path.read_bytes(), np.random.default_rng(0), 0
    for index in [*range(100), *rng.choice(np.flatnonzero(list(original)), 400)]:
        corrupted = bytearray(original)
        corrupted[index] ^= 1 << rng.integers(8)
        path.write_bytes(corrupted)
        try:
            with Engine.open(path, read_only=True) as reopened:
                assert get_persistent_state(reopened) == get_persistent_state(engine)
        except FormatError:
            detected_count += 1
    assert detected_count > 300


def test_invalid_path_error_names_the_cause(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        Engine.open(tmp_path / "absent.db", read_only=True)
    with pytest.raises(FileNotFoundError, match="absent"):
        Engine.open(tmp_path / "absent" / "engine.db")
    with pytest.raises(StorageError, match="directory"):
        Engine.open(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_format_1_file_opens_with_all_of_its_state(path):
    shutil.copy(Path(__file__).with_name("format1.db"), path)
    with Engine.open(path) as engine:
        settings = {"eps": 1.5, "metric": "cityblock", "window": 10, "max_age": 3600, "seed": 7}
        assert engine.stats()["settings"].items() >= settings.items()
        assert engine.keys() == ["left", 5, -3, "zürich"]
        assert engine.points().tolist() == [[0, 0], [2, 0], [2, 0], [0.1, 9]]
        assert engine.attrs("left") == {"tags": ["a", None], "size": 1.5}
        assert engine.offset == {"partition": 2, "position": 41}
        assert engine.components().labels().tolist() == [2, 0, 0, 3]
        events = [Born(1, 0), Born(2, 1), Merged(3, 0, (0, 1)), Split(4, 0, (0, 2)), Born(5, 3)]
        assert engine.components().events() == events
        assert engine.components("complete").labels().tolist() == [1, 0, 0, 2]
        assert engine.insert([0, 0], time=1_700_003_601) == 7
        assert "left" not in engine
        engine.verify()
