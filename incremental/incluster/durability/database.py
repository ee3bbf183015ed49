"""Checksummed tables in an SQLite file. Each row has an integer id, a blob (`body`) and a CRC-32 of both."""

import os
import sqlite3
import zlib
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from incluster.durability.database_file import DatabaseFile, OpenMode
from incluster.durability.sidecar_files import get_file_size, get_sidecar_path, validate_sidecar_files
from incluster.durability.sqlite_errors import ErrorTranslator
from incluster.errors import FormatError, StateError, StorageError

FORMAT_VERSION = 3
PAGE_BYTES = 2048
"""The page size of a new file. A commit writes whole pages, so small pages are faster."""
_APPLICATION_ID = int.from_bytes(b"incl")
_SELECT_ROWS = "SELECT id, CAST(body AS BLOB), checksum FROM {} ORDER BY id"


class Database:
    """An open database. Unless it is read-only, it excludes other writers until it is closed or its process exits.

    A new database, including every backup, appears at `path` atomically with its first commit.
    """

    def __init__(self, path: Path, mode: OpenMode) -> None:
        self.path, self.mode = path.resolve(), mode
        (self.path if mode == "read_only" else self.path.parent).stat()  # SQLite's error omits the missing path.
        if self.path.is_dir():
            raise StorageError(f"{self.path} is a directory; path must name a file")
        self.state: bytes | None = None  # As last read or written. It changes with every commit.
        self.format = FORMAT_VERSION  # The file's own version, which the first commit raises to `FORMAT_VERSION`.
        self._error_translator = ErrorTranslator(self.path)
        self._file = DatabaseFile(self.path, mode)
        try:
            self._file.run(validate_sidecar_files, self.path)
            if mode != "read_only":
                self._file.run(self._file.exclude_writers)
            if mode == "backup" and get_file_size(self.path):
                Database(self.path, "read_only").close()  # Raises for a file that a backup must not replace.
            self._file.run(self._open_file)
        except BaseException:
            self.close()
            raise

    def _open_file(self) -> None:
        if self.mode == "backup" or (self.mode != "read_only" and not self.path.exists()):
            self._file.open_temporary(PAGE_BYTES)
            return
        self._file.open_existing()
        self._read_format()  # Before any write, since the file may belong to another application.
        if self.mode != "read_only":
            self._file.enable_wal()
        self._connection.execute("BEGIN")  # All reads until `end_read_transaction` see the same commit.
        self._read_format()
        if (check_result := self._fetch_rows("PRAGMA quick_check(1)")[0][0]) != b"ok":
            raise self.create_corruption_error(check_result.decode(errors="replace").splitlines()[-1])
        self.state = self.read_single_row("state")

    def read_table(self, table: str) -> tuple[list[int], list[bytes]]:
        """Return the row ids in ascending order and the bodies. Raise `FormatError` on a checksum mismatch."""
        rows = self._fetch_rows(_SELECT_ROWS.format(table))
        row_ids, bodies, checksums = ([row[column] for row in rows] for column in range(3))
        if None in row_ids or None in bodies or list(map(_compute_checksum, row_ids, bodies, strict=True)) != checksums:
            raise self._create_checksum_error(table)
        return row_ids, bodies

    def iter_rows(self, table: str) -> Generator[tuple[int, bytes]]:
        """Inside a commit, yield the same rows as `read_table`, and read only as many as are consumed."""
        with closing(self._connection.execute(_SELECT_ROWS.format(table))) as cursor:
            for row_id, body, checksum in cursor:
                if body is None or _compute_checksum(row_id, body) != checksum:
                    raise self._create_checksum_error(table)
                yield row_id, body

    def list_tables(self) -> list[str]:
        return [name.decode() for (name,) in self._fetch_rows("SELECT name FROM sqlite_master WHERE type = 'table'")]

    def read_single_row(self, table: str) -> bytes:
        _, bodies = self.read_table(table)
        if len(bodies) != 1:
            raise self.create_corruption_error(f"the table {table} should have one row")
        return bodies[0]

    def end_read_transaction(self) -> None:
        """Call this once the contents are validated. Until then, `close` leaves the write-ahead log as it was."""
        self._file.run(self._file.end_read_transaction)
        if self.mode == "read_only":
            self.close()

    def commit_state(self, state: bytes, write_changes: Callable[[], None]) -> None:
        """Commit `state` together with the rows that `write_changes` writes. Do nothing if the file has `state`."""
        self._file.run(self._run_transaction, state, write_changes)
        self.format, self.state = FORMAT_VERSION, state

    def _run_transaction(self, state: bytes, write_changes: Callable[[], None]) -> None:
        self._file.prepare_commit()
        with self._file.connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            if self._compare_and_swap_state(state):
                if self.format != FORMAT_VERSION:
                    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                write_changes()
        if self._file.is_temporary:
            self._file.publish_file()

    def create_table(self, table: str) -> None:
        self.drop_table(table)
        self._connection.execute(f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, body BLOB, checksum INTEGER)")

    def drop_table(self, table: str) -> None:
        self._connection.execute(f"DROP TABLE IF EXISTS {table}")

    def upsert_rows(self, table: str, rows: Iterable[tuple[int, bytes]]) -> None:
        checksummed_rows = ((row_id, body, _compute_checksum(row_id, body)) for row_id, body in rows)
        self._connection.executemany(f"INSERT OR REPLACE INTO {table} VALUES (?, ?, ?)", checksummed_rows)

    def delete_rows(self, table: str, row_ids: list[int]) -> None:
        if row_ids:
            self._connection.executemany(f"DELETE FROM {table} WHERE id = ?", zip(row_ids))

    def delete_rows_through(self, table: str, last_id: int) -> None:
        self._connection.execute(f"DELETE FROM {table} WHERE id <= ?", (last_id,))

    def create_corruption_error(self, cause: str) -> FormatError:
        return self._error_translator.create_corruption_error(cause)

    def get_write_error(self) -> StateError | None:
        """Return the error that a write by this process must raise, or None if it may write."""
        if self.mode == "read_only":
            return StateError(f"{self.path} was opened read-only")
        if self._file.process_id != os.getpid():
            return StateError(f"a forked process cannot write to {self.path}; open engines after forking")
        return None

    def get_file_size(self) -> int:
        """Return the size in bytes of the file and its write-ahead log."""
        return get_file_size(self.path) + get_file_size(get_sidecar_path(self.path, "wal"))

    def close(self) -> None:
        self._file.close()

    @property
    def _connection(self) -> sqlite3.Connection:
        return self._file.connection

    def _create_checksum_error(self, table: str) -> FormatError:
        return self.create_corruption_error(f"a row of the table {table} fails its checksum")

    def _fetch_rows(self, query: str) -> list[Any]:
        return self._file.run(lambda: self._connection.execute(query).fetchall())

    def _read_format(self) -> None:
        [(application_id, version)] = self._fetch_rows("SELECT * FROM pragma_application_id, pragma_user_version")
        if application_id != _APPLICATION_ID:
            raise self._error_translator.create_unknown_format_error()
        if version > FORMAT_VERSION:
            raise FormatError(
                f"{self.path} has format {version}, but this release reads up to {FORMAT_VERSION}; upgrade incluster"
            )
        self.format = version

    def _compare_and_swap_state(self, state: bytes) -> bool:
        """Replace `self.state` in the file with `state`. Return False if the file already has `state`."""
        if self.state is None:
            if not self._fetch_rows("SELECT 1 FROM sqlite_master"):
                self._connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                self._connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                self.create_table("state")
                self.upsert_rows("state", [(0, state)])
                return True
        else:
            update_statement = "UPDATE state SET body = ?, checksum = ? WHERE body = ?"
            if self._connection.execute(update_statement, (state, zlib.crc32(state), self.state)).rowcount:
                return True
        if self.read_single_row("state") != state:
            raise StorageError(f"another program has changed {self.path}; close this engine and open it again")
        return False


def _compute_checksum(row_id: int, body: bytes) -> int:
    return zlib.crc32(body, row_id & 0xFFFFFFFF)
