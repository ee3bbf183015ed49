"""One SQLite connection with its locks and its write-ahead log (WAL), from opening to closing."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from incluster.durability import file_locks
from incluster.durability.file_locks import ByteRange, LockableFile
from incluster.durability.sidecar_files import (
    detach_wal,
    get_file_size,
    get_sidecar_path,
    get_temporary_path,
    replace_database,
)
from incluster.durability.sqlite_errors import WRITER_CONFLICT_MESSAGE, ErrorTranslator
from incluster.durability.wal_marker import classify_wal, read_marker, write_marker
from incluster.errors import FormatError, StorageError

OpenMode = Literal["process", "power", "read_only", "backup"]

BUSY_TIMEOUT_SECONDS = 30.0
"""The timeout for a lock that is held only briefly, as during a checkpoint or recovery from a crash."""
CHECKPOINT_WAL_BYTES = 2**21
_SQLITE_HEADER_BYTES = 100


class DatabaseFile:
    """`connection` may be used only inside `run`."""

    connection: sqlite3.Connection

    def __init__(self, path: Path, mode: OpenMode) -> None:
        self.path, self.mode, self.process_id = path, mode, os.getpid()
        self.is_temporary = False
        self._wal_path, self._temporary_path = str(get_sidecar_path(path, "wal")), get_temporary_path(path)
        self._error_translator = ErrorTranslator(path)
        self._fork_mutex = threading.RLock()
        self._is_connected = self._is_validated = False
        self._locked_files: list[LockableFile] = []
        self._shared_locks: list[tuple[LockableFile, ByteRange]] = []
        self._writer_lock: LockableFile | None = None
        self._should_remove_lock_file = False
        self._inodes: tuple[int, int] | None = None  # Of the database file and the WAL, while writing to them.
        self._snapshot_mtime: int | None = None
        self._checkpoint_threshold_bytes = -1  # The first commit starts with a checkpoint, which writes the WAL marker.
        _call_locked(_registry_mutex, _register_file, self)

    def run[*Arguments, Result](self, function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """Call `function` with SQLite's errors translated. `fork` blocks until the call returns."""
        with self._error_translator:
            return _call_locked(self._fork_mutex, function, *arguments)

    def exclude_writers(self) -> None:
        """Lock the `-lock` file, which can exist before the database does. Format 1 writers lock the same range."""
        lock_path = get_sidecar_path(self.path, "lock")
        is_new_lock_file = not lock_path.exists()
        lock = self._writer_lock = self._open_lockable(lock_path, os.O_RDWR | os.O_CREAT)
        if not (lock.try_lock(file_locks.SQLITE_SHARED, "exclusive") and lock.is_linked()):
            raise StorageError(f"{self.path}: {WRITER_CONFLICT_MESSAGE}")
        self._should_remove_lock_file = is_new_lock_file
        if self.path.exists():
            self._lock_for_writing()

    def open_temporary(self, page_bytes: int) -> None:
        """Start an empty database, which `publish` moves to `path`."""
        self.is_temporary = True
        self._temporary_path.unlink(missing_ok=True)  # Left by a writer that was killed.
        self._open_connection(self._temporary_path, "mode=rwc")
        self._set_pragmas(page_size=page_bytes, journal_mode="MEMORY", synchronous="FULL", fullfsync="ON")

    def publish_file(self) -> None:
        self._close_connection()
        self._close_locked_files()
        replace_database(self._temporary_path, self.path)
        self.is_temporary = False
        if self.mode != "backup":  # A backup is never in WAL mode, so any WAL beside it is stale.
            self._lock_for_writing()
            self.open_existing()
            self.enable_wal()

    def open_existing(self) -> None:
        if (size := get_file_size(self.path)) == 0:  # SQLite would treat it as new, and delete its WAL.
            raise FormatError(
                f"{self.path} is empty (0 bytes); restore a backup, or delete it to create a new database"
            )
        if size < _SQLITE_HEADER_BYTES:
            raise self._error_translator.create_unknown_format_error()
        if self.mode == "read_only":
            self._open_for_reading()
        else:
            if self._classify_wal() == "stale":
                detach_wal(self.path)
            self._open_connection(self.path, "mode=rw")

    def enable_wal(self) -> None:
        if self.connection.execute("PRAGMA journal_mode").fetchall() != [(b"wal",)]:
            # The switch changes only the header. After a crash, a rollback journal would block readers.
            self._set_pragmas(journal_mode="MEMORY")
        self._set_pragmas(journal_mode="WAL", wal_autocheckpoint=0, journal_size_limit=CHECKPOINT_WAL_BYTES)
        is_synced = self.mode == "power"
        self._set_pragmas(synchronous="FULL" if is_synced else "NORMAL", fullfsync=int(is_synced))
        self._lock_shared(self._main_file, file_locks.SQLITE_SHARED)
        self._lock_wal_index()
        self._inodes = os.stat(self.path).st_ino, os.stat(self._wal_path).st_ino
        self._should_remove_lock_file = False

    def end_read_transaction(self) -> None:
        self.connection.rollback()
        if self._snapshot_mtime is not None and self._snapshot_mtime != self._main_file.get_mtime():
            raise StorageError(f"another program changed {self.path} while it was being read; open it again")
        self._is_validated = True

    def prepare_commit(self) -> None:
        self.connection.rollback()  # A transaction that `KeyboardInterrupt` left open.
        if self._inodes is not None:
            _stat_open_file(self.path, self._inodes[0])
            if _stat_open_file(self._wal_path, self._inodes[1]).st_size > self._checkpoint_threshold_bytes:
                self._run_checkpoint()

    def close(self) -> None:
        if self.process_id == os.getpid():
            try:
                self.run(self._finish_wal_and_disconnect)
            finally:
                self._close_locked_files()
                self._release_writer_lock()

    __del__ = close

    def pause_for_fork(self) -> None:
        self._fork_mutex.acquire()

    def resume_after_fork(self) -> None:
        self._fork_mutex.release()

    def detach_from_parent(self) -> None:
        """In a forked child, close the inherited lock descriptors and queue the connection for closing."""
        for file in self._locked_files:
            file.close()
        if self._is_connected:
            self._is_connected = False
            _inherited_connections.append(self.connection)

    def _open_for_reading(self) -> None:
        """Write and delete nothing. Create no sidecar file: another user's would block the owner's writes."""
        self._main_file = self._open_lockable(self.path, os.O_RDONLY)
        self._lock_shared(self._main_file, file_locks.CHECKPOINT)
        if get_file_size(get_sidecar_path(self.path, "journal")):  # SQLite checks whether it needs a rollback.
            self._open_connection(self.path, "mode=ro")
            return
        self._lock_shared(self._main_file, file_locks.SQLITE_SHARED)
        mtime = self._main_file.get_mtime()
        if self._classify_wal() != "matching":
            self._snapshot_mtime = mtime
            self._open_connection(self.path, "mode=ro&immutable=1")
        elif get_sidecar_path(self.path, "shm").exists() or os.name == "nt":
            self._open_connection(self.path, "mode=ro")
            self._lock_wal_index()
        else:  # In exclusive mode, SQLite indexes the WAL in memory. This VFS takes no lock for it.
            self._snapshot_mtime = mtime
            self._open_connection(self.path, "mode=ro&vfs=unix-none")
            self._set_pragmas(locking_mode="EXCLUSIVE")

    def _classify_wal(self) -> str:
        if (wal_status := classify_wal(self.path)) == "missing":
            raise FormatError(
                f"{self.path} was copied or moved without its write-ahead log, which has its last commits; restore "
                f"{self._wal_path}, or create that as an empty file to accept their loss"
            )
        return wal_status

    def _run_checkpoint(self) -> None:
        """Copy the WAL into the database file, unless a reader is loading the file."""
        try:
            if self._main_file.try_lock(file_locks.CHECKPOINT, "exclusive"):
                write_marker(self.connection, requires_wal=True)
                self.connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                write_marker(self.connection, requires_wal=False)  # Resets the WAL and truncates it to the limit.
                self._main_file.try_lock(file_locks.CHECKPOINT, "unlocked")
                wal_bytes = os.stat(self._wal_path).st_size
                is_reset = wal_bytes <= CHECKPOINT_WAL_BYTES  # Not while another SQLite program is reading.
                self._checkpoint_threshold_bytes = CHECKPOINT_WAL_BYTES + (0 if is_reset else wal_bytes)
        except BaseException:  # Unlike `finally`, this also covers Ctrl-C during the unlock.
            self._main_file.try_lock(file_locks.CHECKPOINT, "unlocked")
            raise

    def _finish_wal_and_disconnect(self) -> None:
        """A writer that closes last moves the WAL into the file, unless the marker would then require a WAL."""
        if self._is_connected and self._may_delete_wal():
            with suppress(sqlite3.Error, UnicodeDecodeError):  # Then the WAL is kept, so no commit is lost.
                self.connection.rollback()
                if self._is_validated and read_marker(self.connection).requires_wal:
                    write_marker(self.connection, requires_wal=False)
                if self._main_file.is_linked() and not read_marker(self.connection).requires_wal:
                    self.connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, False)
            for file, byte_range in self._shared_locks:  # SQLite would treat them as another connection's.
                file.try_lock(byte_range, "unlocked")
        self._close_connection()

    def _may_delete_wal(self) -> bool:
        """After a failed open, the WAL may belong to another file: format 1 has no marker. An empty one has no data."""
        is_writer = self._inodes is not None
        return is_writer and (self._is_validated or not get_file_size(Path(self._wal_path)))

    def _open_connection(self, path: Path, parameters: str) -> None:
        uri = f"{path.as_uri()}?{parameters}"
        self.connection = sqlite3.connect(
            uri, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        self._is_connected = True
        self.connection.text_factory = bytes
        self.connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, True)  # So a forked child can close it.

    def _close_connection(self) -> None:
        if self._is_connected:
            self._is_connected = False
            self.connection.close()

    def _set_pragmas(self, **values: int | str) -> None:
        for name, value in values.items():
            self.connection.execute(f"PRAGMA {name} = {value}").fetchall()

    def _open_lockable(self, path: Path, flags: int) -> LockableFile:
        file = LockableFile(path, flags)
        self._locked_files.append(file)
        return file

    def _lock_for_writing(self) -> None:
        self._main_file = self._open_lockable(self.path, os.O_RDWR)
        if not self._main_file.try_lock(file_locks.WRITER, "exclusive"):
            raise StorageError(f"{self.path}: {WRITER_CONFLICT_MESSAGE}")

    def _lock_wal_index(self) -> None:
        self.connection.execute("PRAGMA schema_version").fetchall()  # SQLite builds the index at the first read.
        index_file = self._open_lockable(get_sidecar_path(self.path, "shm"), os.O_RDONLY)
        self._lock_shared(index_file, file_locks.SQLITE_WAL_INDEX)

    def _lock_shared(self, file: LockableFile, byte_range: ByteRange) -> None:
        deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
        while not file.try_lock(byte_range, "shared"):
            if time.monotonic() > deadline:
                raise StorageError(f"another program has locked {file.path} for over {BUSY_TIMEOUT_SECONDS:g} seconds")
            time.sleep(0.001)
        self._shared_locks.append((file, byte_range))

    def _close_locked_files(self) -> None:
        for file in self._locked_files:
            if file is not self._writer_lock:
                file.close()

    def _release_writer_lock(self) -> None:
        lock, self._writer_lock = self._writer_lock, None
        if lock is not None:
            try:
                if self.is_temporary:
                    self._temporary_path.unlink(missing_ok=True)
                if self._should_remove_lock_file:
                    with suppress(PermissionError):  # Windows cannot delete an open file.
                        lock.path.unlink(missing_ok=True)
            finally:
                lock.close()


def _stat_open_file(path: Path | str, inode: int) -> os.stat_result:
    """Raise if `path` no longer has `inode`: SQLite would keep writing to the unlinked file."""
    try:
        status = os.stat(path)
    except OSError:
        status = None
    if status is None or status.st_ino != inode:
        raise StorageError(f"{path} was moved or deleted while open; save the engine with backup()")
    return status


_open_files: weakref.WeakSet[DatabaseFile] = weakref.WeakSet()
_registry_mutex = threading.RLock()
_forking_files: list[DatabaseFile] = []
_inherited_connections: list[sqlite3.Connection] = []
"""SQLite shares lock state among a process's connections to a file, so a child closes these before it opens any."""


def _call_locked[*Arguments, Result](
    mutex: Any, function: Callable[[*Arguments], Result], *arguments: *Arguments
) -> Result:
    depth = mutex._recursion_count()  # noqa: SLF001 (`RLock` has no public accessor for its recursion depth.)
    try:
        with mutex:
            return function(*arguments)
    except BaseException:
        # On Python 3.14, `KeyboardInterrupt` can skip the `__exit__` of a `with`.
        if mutex._recursion_count() > depth:  # noqa: SLF001 (As above.)
            mutex.release()
        raise


def _register_file(file: DatabaseFile) -> None:
    _open_files.add(file)
    while _inherited_connections:
        _inherited_connections.pop().close()


def _pause_for_fork() -> None:
    _registry_mutex.acquire()
    for file in list(_open_files):
        file.pause_for_fork()
        _forking_files.append(file)


def _resume_after_fork() -> None:
    while _forking_files:
        _forking_files.pop().resume_after_fork()
    _registry_mutex.release()


def _detach_from_parent() -> None:
    for file in _forking_files:
        file.detach_from_parent()
    _resume_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause_for_fork, after_in_parent=_resume_after_fork, after_in_child=_detach_from_parent)
