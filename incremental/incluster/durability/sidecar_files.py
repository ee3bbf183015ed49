"""The sidecar files of a database (`-wal`, `-shm`, `-lock` and others), and atomic replacement of a database."""

import logging
import os
import secrets
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from incluster.errors import StorageError

_logger = logging.getLogger("incluster")

_UNWRITTEN_HEADER = bytes(4)
_SIDECAR_MAGIC_NUMBERS = {
    "wal": (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83", _UNWRITTEN_HEADER),
    "shm": ((3007000).to_bytes(4, "little"), (3007000).to_bytes(4, "big"), _UNWRITTEN_HEADER),
    "journal": (b"\xd9\xd5\x05\xf9", _UNWRITTEN_HEADER),
    "lock": (),
}
"""The first bytes of each sidecar file that is not empty, from SQLite's file format."""


def get_sidecar_path(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}-{suffix}")


def get_temporary_path(path: Path) -> Path:
    """Return the path at which a new database is written. The writer lock on `path` makes it unique."""
    return path.with_name(f".{path.name}.incluster-tmp")


def validate_sidecar_files(path: Path) -> None:
    """Raise if an unrelated file has a sidecar name of `path`, since SQLite would overwrite or delete it."""
    for suffix, magic_numbers in _SIDECAR_MAGIC_NUMBERS.items():
        sidecar_path = get_sidecar_path(path, suffix)
        header = _read_header(sidecar_path)
        if header and not any(magic_number.startswith(header) for magic_number in magic_numbers):
            raise StorageError(
                f"{path} needs the name {sidecar_path.name} for its -{suffix} file, but an unrelated or corrupt file "
                "has that name; rename that file"
            )


def _read_header(path: Path) -> bytes:
    """Return up to 4 bytes. An empty file is not opened, since a reader may lack permission for the `-lock` file."""
    if not get_file_size(path):
        return b""
    try:
        with path.open("rb") as file:
            return file.read(4)
    except FileNotFoundError:  # A writer closed the database meanwhile.
        return b""


def get_file_size(path: Path) -> int:
    """Return the size of `path` in bytes, or 0 if it does not exist."""
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def replace_database(source_path: Path, path: Path) -> None:
    """Rename the complete, synced `source_path` to `path`. The caller has the writer lock."""
    with suppress(FileNotFoundError):
        shutil.copymode(path, source_path)
        if sys.platform != "win32":
            with suppress(PermissionError):
                os.chown(source_path, path.stat().st_uid, path.stat().st_gid)
    get_sidecar_path(path, "journal").unlink(missing_ok=True)  # SQLite would roll it back into the new file.
    source_path.replace(path)
    detach_wal(path)
    if sys.platform != "win32":
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def detach_wal(path: Path) -> None:
    """Rename a WAL that belongs to an earlier file at `path`. It may have the only copy of that file's last commits."""
    wal_path = get_sidecar_path(path, "wal")
    get_sidecar_path(path, "shm").unlink(missing_ok=True)
    if get_file_size(wal_path):
        orphan_path = wal_path.rename(get_sidecar_path(path, f"wal-orphan-{secrets.token_hex(4)}"))
        _logger.warning("%s belongs to an earlier file at %s, and was renamed to %s", wal_path, path, orphan_path.name)
    wal_path.unlink(missing_ok=True)
