"""Locks, atomic creation, and the pairing of a database file with its write-ahead log (WAL)."""

import itertools
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import closing
from pathlib import Path

import pytest

from incluster import Engine, FormatError, InputError, StorageError
from incluster.durability import database_file
from incluster.durability.database import Database
from incluster.durability.sidecar_files import get_temporary_path

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning"),
]
requires_root = pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="setuid needs root")
OWNER_UID, READER_UID = 60001, 60002


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data" / "engine.db"


@pytest.fixture(scope="module", autouse=True)
def load_kernels(tmp_path_factory):
    """Load the kernels before forking, since a child that runs as another user may be unable to import or compile."""
    path = tmp_path_factory.mktemp("load") / "engine.db"
    insert_keys(path, "a"), insert_keys(path, "b"), read_keys(path)


def start_child(function, *arguments, uid=None):
    if process_id := os.fork():
        return process_id
    try:
        if uid is not None:
            os.setgroups([]), os.setgid(uid), os.setuid(uid)
        function(*arguments)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def wait_for_exit(process_id):
    return os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])


def run_child(function, *arguments, uid=None):
    return wait_for_exit(start_child(function, *arguments, uid=uid))


def kill_process(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def insert_keys(path, keys, crash=False):
    with Engine.open(path, eps=1) as engine:
        for key in keys:
            engine.insert(ord(key), key)
        if crash:
            kill_process()


def crash_after_inserting(path, keys, uid=None):
    assert run_child(insert_keys, path, keys, True, uid=uid) == -signal.SIGKILL


def read_keys(path, read_only=True):
    with Engine.open(path, read_only=read_only) as engine:
        return "".join(engine.keys())


def assert_keys(path, expected):
    assert read_keys(path) == expected


def assert_writer_rejected(path):
    with pytest.raises(StorageError, match="another writer"):
        Engine.open(path)


def run_sqlite_process(path, script):
    code = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1], timeout=0); c.executescript(sys.argv[2]); c.close()"
    return subprocess.run([sys.executable, "-c", code, path, script], capture_output=True, text=True).stderr


def list_files(path):
    return sorted(file.name for file in path.parent.iterdir())


def test_copytree_in_the_writer_process_does_not_release_locks(path, tmp_path):
    with Engine.open(path, eps=1) as engine:
        engine.insert(0, "a")
        shutil.copytree(path.parent, tmp_path / "copy")
        assert run_child(assert_keys, path, "a") == 0
        assert run_sqlite_process(path, "SELECT * FROM state") == ""
        assert run_child(assert_writer_rejected, path) == 0
        engine.insert(5, "b")
        assert run_child(assert_keys, path, "ab") == 0
    assert read_keys(path) == "ab"
    assert read_keys(tmp_path / "copy" / path.name) == "a"


def test_format_1_writer_lock_conflicts_in_both_directions(path):
    lock_script = "PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE"
    with Engine.open(path):
        assert "locked" in run_sqlite_process(f"{path}-lock", lock_script)
    with closing(sqlite3.connect(f"{path}-lock")) as connection:
        connection.executescript(lock_script)
        assert run_child(assert_writer_rejected, path) == 0


def test_reader_keeps_its_snapshot_while_the_wal_exceeds_the_checkpoint_size(path, tmp_path):
    insert_keys(path, "a")
    with closing(Database(path, "read_only")) as reader:
        shutil.copytree(path.parent, tmp_path / "copy")
        with Engine.open(path) as engine:
            for index in range(600):
                engine.upsert(index, "b")
            assert Path(f"{path}-wal").stat().st_size > database_file.CHECKPOINT_WAL_BYTES
        assert len(reader.read_table("notes")[0]) == 1
        reader.end_read_transaction()
    assert read_keys(path) == "ab"


def test_checkpoints_bound_the_wal_while_readers_open(path, monkeypatch):
    def write_points():
        with Engine.open(path) as engine:
            for index in range(1500):
                engine.insert(3 * index)

    monkeypatch.setattr(database_file, "CHECKPOINT_WAL_BYTES", 20_000)
    Engine.open(path, eps=1).close()
    process_id, point_counts = start_child(write_points), []
    while not (status := os.waitpid(process_id, os.WNOHANG))[0]:
        with Engine.open(path, read_only=True) as reader:
            assert reader.keys() == list(range(len(reader)))
            point_counts.append(len(reader))
    assert status[1] == 0
    assert point_counts == sorted(point_counts)
    with Engine.open(path) as engine:
        for index in range(100):
            engine.insert(-3 * index)
        assert len(engine) == 1600
        assert Path(f"{path}-wal").stat().st_size < 40_000


@pytest.mark.parametrize("operation", ["backup", "replace_backup", "create"])
def test_kill_at_any_line_leaves_no_file_or_a_complete_one(path, operation):
    def kill_at_line(line_index):
        def trace(frame, event, _):
            if event == "line" and next(line_counter) == line_index:
                kill_process()
            return trace if Path(frame.f_code.co_filename).stem in ("database", "sidecar_files") else None

        line_counter = itertools.count()
        sys.settrace(trace)
        Engine.open(path, eps=7) if operation == "create" else engine.backup(path)

    engine, outcomes = Engine(eps=7), set()
    engine.insert(0, "a")
    for line_index in itertools.count(step=3):
        path.unlink(missing_ok=True)
        if operation == "replace_backup":
            Engine(eps=3).backup(path)
        exit_code = run_child(kill_at_line, line_index)
        if path.exists():
            with Engine.open(path) as reopened:
                outcomes.add((reopened.stats()["settings"]["eps"], len(reopened)))
        else:
            outcomes.add(None)
        if exit_code != -signal.SIGKILL:
            break
    assert exit_code == 0
    expected = {"backup": {None, (7, 1)}, "replace_backup": {(3, 0), (7, 1)}, "create": {None, (7, 0)}}
    assert outcomes == expected[operation]
    assert not get_temporary_path(path).exists()


def read_files(path):
    """Return the bytes of each file in `path.parent`, except for the WAL index, which SQLite rebuilds."""
    return {file.name: file.name.endswith("db-shm") or file.read_bytes() for file in path.parent.iterdir()}


@pytest.mark.parametrize("create_database", [lambda path: insert_keys(path, "b"), lambda path: Engine().backup(path)])
def test_new_database_keeps_an_unrelated_file_with_the_suffix_new(path, create_database):
    insert_keys(f"{path}-new", "a")
    create_database(path)
    assert read_keys(f"{path}-new") == "a"


@pytest.mark.parametrize("suffix", ["journal", "wal", "shm", "lock"])
@pytest.mark.parametrize("operation", ["create", "write", "read", "backup"])
@pytest.mark.parametrize("is_database", [False, True])
def test_unrelated_file_with_a_sidecar_name_is_rejected_and_kept(path, suffix, operation, is_database):
    unrelated_path = Path(f"{path}-{suffix}")
    if operation != "create":
        Engine(eps=1).backup(path)
    unrelated_path.unlink(missing_ok=True)
    Engine().backup(unrelated_path) if is_database else unrelated_path.write_text("notes")
    expected = unrelated_path.read_bytes(), list_files(path)
    with pytest.raises(StorageError, match=f"needs the name engine.db-{suffix}"):
        Engine().backup(path) if operation == "backup" else Engine.open(path, read_only=operation == "read")
    assert (unrelated_path.read_bytes(), list_files(path)) == expected


def crash_after_script(path, script):
    def run_script():
        connection = sqlite3.connect(path, isolation_level=None)
        connection.executescript(script)
        kill_process()

    assert run_child(run_script) == -signal.SIGKILL


@pytest.mark.parametrize("read_only", [False, True])
def test_failed_open_keeps_a_restored_copy_and_a_wal_without_a_marker(path, tmp_path, read_only):
    insert_keys(path, "a")
    earlier_copy = shutil.copy(path, tmp_path / "earlier.db")
    assert run_sqlite_process(path, "CREATE TABLE padding AS SELECT zeroblob(20000)") == ""
    crash_after_script(path, "CREATE TABLE last_commit (id)")  # Like a format 1 writer, it writes no marker.
    shutil.copy(earlier_copy, path)
    expected = read_files(path)
    with pytest.raises(FormatError, match="corrupt"):
        Engine.open(path, read_only=read_only)
    assert read_files(path) == expected
    Path(f"{path}-wal").rename(tmp_path / "unrelated-wal")
    assert read_keys(path, read_only) == "a"


@pytest.mark.parametrize("is_crashed", [False, True])
def test_reader_and_rejected_writer_change_no_file(path, is_crashed):
    (crash_after_inserting if is_crashed else insert_keys)(path, "ab")
    expected = read_files(path)
    assert read_keys(path) == "ab"
    assert read_files(path) == expected
    with pytest.raises(InputError, match="was made with"):
        Engine.open(path, eps=2)
    assert read_files(path) == expected


def test_only_a_writer_rolls_back_a_journal(path):
    Engine(eps=1).backup(path)
    crash_after_script(path, "PRAGMA cache_size = 1; BEGIN; CREATE TABLE padding AS SELECT zeroblob(200000)")
    expected = read_files(path)
    with pytest.raises(StorageError, match="open it for writing"):
        read_keys(path)
    assert read_files(path) == expected
    assert read_keys(path, read_only=False) == read_keys(path) == ""


@pytest.mark.parametrize("read_only", [False, True])
def test_database_truncated_to_0_bytes_is_rejected_and_keeps_its_wal(path, read_only):
    crash_after_inserting(path, "ab")
    os.truncate(path, 0)
    wal = Path(f"{path}-wal").read_bytes()
    with pytest.raises(FormatError, match="0 bytes"):
        Engine.open(path, read_only=read_only)
    assert path.read_bytes() == b""
    assert Path(f"{path}-wal").read_bytes() == wal


def test_backup_replaces_an_empty_file_and_keeps_its_permissions(path):
    path.touch(0o600)
    Engine(eps=1).backup(path)
    assert read_keys(path) == ""
    assert path.stat().st_mode & 0o777 == 0o600
    assert list_files(path) == ["engine.db"]


@pytest.mark.parametrize("source", ["backup", "earlier_copy", "other_engine", "format_1"])
def test_stale_wal_is_neither_applied_nor_deleted(path, tmp_path, source, caplog):
    replacement, original = tmp_path / "replacement.db", tmp_path / "original.db"
    insert_keys(path, "a")
    if source == "backup":
        with Engine.open(path) as engine:
            engine.backup(replacement)
    elif source == "other_engine":
        insert_keys(replacement, "x")
    else:
        shutil.copy(path if source == "earlier_copy" else Path(__file__).with_name("format1.db"), replacement)
    with Engine.open(replacement, read_only=True) as engine:
        expected_keys = engine.keys()
    crash_after_inserting(path, "bc")
    shutil.copy(path, original), shutil.copy(replacement, path)
    for read_only in True, False:
        with Engine.open(path, read_only=read_only) as engine:
            assert engine.keys() == expected_keys
    [orphan] = path.parent.glob("*-wal-orphan-*")
    assert orphan.name in caplog.text
    orphan.rename(f"{original}-wal")
    assert read_keys(original) == "abc"


def test_new_database_keeps_the_wal_of_a_moved_file(path, tmp_path):
    crash_after_inserting(path, "ab")
    moved_path = path.rename(tmp_path / "moved.db")
    assert read_keys(path, read_only=False) == ""
    [orphan] = path.parent.glob("*-wal-orphan-*")
    orphan.rename(f"{moved_path}-wal")
    assert read_keys(moved_path, read_only=False) == "ab"


@pytest.mark.parametrize("read_only", [False, True])
def test_copy_without_its_wal_is_rejected_until_an_empty_wal_is_created(path, tmp_path, read_only):
    insert_keys(path, "a")
    with Engine.open(path) as engine:
        engine.insert(0, "b")
        copy = shutil.copy(path, tmp_path / "copy.db")
    with pytest.raises(FormatError, match="without its write-ahead log"):
        Engine.open(copy, read_only=read_only)
    Path(f"{copy}-wal").touch()
    assert read_keys(copy, read_only) == read_keys(copy) == "a"
    assert read_keys(shutil.copy(path, tmp_path / "closed.db"), read_only) == "ab"


def test_file_recovered_by_another_sqlite_program_opens(path):
    crash_after_inserting(path, "ab")
    assert run_sqlite_process(path, "SELECT * FROM state") == ""
    assert "engine.db-wal" not in list_files(path)
    assert read_keys(path) == "ab"


@pytest.mark.parametrize("marker_count", [1, 2])
def test_kill_during_a_checkpoint_loses_no_commit(path, marker_count):
    def write_marker_and_crash(connection, requires_wal):
        if not requires_wal and marker_count == 2:
            kill_process()
        write_marker(connection, requires_wal)
        if marker_count == 1:
            kill_process()

    def crash_in_checkpoint():
        database_file.write_marker = write_marker_and_crash
        insert_keys(path, "c")

    write_marker = database_file.write_marker
    crash_after_inserting(path, "ab")
    assert run_child(crash_in_checkpoint) == -signal.SIGKILL
    assert [read_keys(path, read_only) for read_only in (True, True, False, True)] == ["ab"] * 4
    assert "engine.db-wal" not in list_files(path)


@requires_root
@pytest.mark.parametrize("directory_mode", [0o777, 0o755])
@pytest.mark.parametrize("state", ["closed", "crashed", "crashed_without_shm", "open"])
def test_read_by_another_user_does_not_block_owner_writes(directory_mode, state):
    with tempfile.TemporaryDirectory() as directory:  # Only its owner can access `tmp_path`.
        path = Path(directory, "engine.db")
        os.chown(directory, OWNER_UID, OWNER_UID), os.chmod(directory, directory_mode)
        assert run_child(insert_keys, path, "a", uid=OWNER_UID) == 0
        if state == "open":
            engine = Engine.open(path)
            engine.insert(0, "b")
        elif state == "closed":
            assert run_child(insert_keys, path, "b", uid=OWNER_UID) == 0
        else:
            crash_after_inserting(path, "b", uid=OWNER_UID)
        if state == "crashed_without_shm":
            os.remove(f"{path}-shm")
        files = list_files(path)
        assert run_child(assert_keys, path, "ab", uid=READER_UID) == 0
        assert list_files(path) == files
        if state == "open":
            engine.close()
        assert run_child(insert_keys, path, "c", uid=OWNER_UID) == 0
        assert read_keys(path) == "abc"


@pytest.mark.parametrize("is_committing", [False, True])
def test_forked_child_opens_the_file_after_the_parent_closes(path, is_committing):
    def commit_until_stopped():
        while is_committing and not stop_event.is_set():
            engine.upsert(0, "a")

    def open_when_signaled():
        os.read(read_end, 1)
        with Engine.open(path) as reopened:
            reopened.insert(9, "c")
            assert run_child(assert_keys, path, "abc") == 0
            reopened.insert(12, "d")
            kill_process()

    (read_end, write_end), stop_event = os.pipe(), threading.Event()
    with Engine.open(path, eps=1) as engine:
        engine.insert(0, "a")
        thread = threading.Thread(target=commit_until_stopped)
        thread.start()
        process_id = start_child(open_when_signaled)
        stop_event.set(), thread.join()
    try:
        insert_keys(path, "b")  # The live child has none of the parent's locks.
    finally:
        os.write(write_end, b".")
        exit_code = wait_for_exit(process_id)
        os.close(read_end), os.close(write_end)
    assert exit_code == -signal.SIGKILL
    assert read_keys(path) == "abcd"


def test_live_child_does_not_keep_the_lock_of_a_killed_parent(path):
    def fork_and_crash():
        with Engine.open(path, eps=1) as engine:
            engine.insert(0, "a")
            start_child(lambda: (os.close(write_end), os.write(started_write_end, b"."), os.read(read_end, 1)))
            kill_process()

    (read_end, write_end), (started_read_end, started_write_end) = os.pipe(), os.pipe()
    try:
        assert run_child(fork_and_crash) == -signal.SIGKILL
        os.read(started_read_end, 1)
        assert read_keys(path, read_only=False) == "a"
    finally:
        for descriptor in read_end, write_end, started_read_end, started_write_end:
            os.close(descriptor)
