"""Matching a database file with its write-ahead log (WAL), which SQLite does by file name alone.

The table `wal_marker` has one row: a random token, the previous token, and a flag. The writer sets the flag just
before each checkpoint and clears it just after, with a new token each time. So the database file of an open engine
has the flag set, its WAL clears the flag, and that WAL contains the file's token.
"""

import re
import secrets
import sqlite3
import struct
import zlib
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

from incluster.durability.sidecar_files import get_file_size, get_sidecar_path

_MARKER_PATTERN = re.compile(rb"incluster-wal ([0-9a-f]{16}) ([0-9a-f]{16}) ([01])")
_WAL_HEADER = struct.Struct(">8xI4x8s8x")  # The page size and the salt.
_FRAME_HEADER_BYTES = 24


class Marker(NamedTuple):
    token: bytes = b"0" * 16
    requires_wal: bool = False


def read_marker(connection: sqlite3.Connection) -> Marker:
    if connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'wal_marker'").fetchall():
        for body, checksum in connection.execute("SELECT CAST(body AS BLOB), checksum FROM wal_marker").fetchall():
            if body and zlib.crc32(body) == checksum and (match := _MARKER_PATTERN.fullmatch(body)):
                return Marker(match[1], match[3] == b"1")
    return Marker()


def write_marker(connection: sqlite3.Connection, requires_wal: bool) -> None:
    """Commit a marker with a new token."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        tokens = secrets.token_hex(8).encode(), read_marker(connection).token
        body = b"incluster-wal %s %s %d" % (*tokens, requires_wal)
        connection.execute(
            "CREATE TABLE IF NOT EXISTS wal_marker (id INTEGER PRIMARY KEY, body BLOB, checksum INTEGER)"
        )
        connection.execute("INSERT OR REPLACE INTO wal_marker VALUES (0, ?, ?)", (body, zlib.crc32(body)))


def classify_wal(path: Path) -> Literal["unused", "matching", "stale", "missing"]:
    """Classify the WAL relative to the database file at `path`. No checkpoint may run meanwhile.

    A `stale` WAL belongs to another file. `missing` means that the file requires a WAL other than the one present.
    """
    wal_path, marker = get_sidecar_path(path, "wal"), _read_checkpointed_marker(path)
    requires_wal = marker is not None and marker.requires_wal
    if not get_file_size(wal_path):
        return "missing" if requires_wal and not wal_path.exists() else "unused"
    with path.open("rb") as file:
        if file.read(19)[18:] == b"\x01":  # The file is not in WAL mode, as is true of every backup.
            return "stale"
    tokens = _read_wal_tokens(wal_path)
    if marker is None or not tokens or marker.token in tokens:
        return "matching"
    return "missing" if requires_wal else "stale"


def _read_checkpointed_marker(path: Path) -> Marker | None:
    """Read the marker, ignoring the WAL. Return None if that fails, as after a crash during a checkpoint."""
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1&mode=ro", uri=True)) as connection:
            return read_marker(connection)
    except sqlite3.DatabaseError, UnicodeDecodeError:
        return None


def _read_wal_tokens(wal_path: Path) -> set[bytes]:
    """Return the tokens in the frames written since the WAL was last reset. Format 1 wrote none."""
    tokens: set[bytes] = set()
    with wal_path.open("rb") as file:
        page_size, salt = _WAL_HEADER.unpack(file.read(_WAL_HEADER.size).ljust(_WAL_HEADER.size, b"\0"))
        while (frame := file.read(_FRAME_HEADER_BYTES + min(page_size, 65536)))[8:16] == salt:
            for token, previous_token, _ in _MARKER_PATTERN.findall(frame):
                tokens |= {token, previous_token}
    return tokens
