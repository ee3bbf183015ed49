"""Byte-range locks that belong to a descriptor, not to the process.

Closing any descriptor of a file, as `shutil.copytree` does, drops all of the process's POSIX locks on it, SQLite's
included. Open file description (OFD) locks survive that, and conflict with POSIX locks, so SQLite respects them.
"""

import os
import struct
import sys
from pathlib import Path
from typing import Literal, NamedTuple


class ByteRange(NamedTuple):
    start: int
    length: int


SQLITE_SHARED = ByteRange(0x4000_0002, 510)
"""In a database file. SQLite deletes the WAL only if it can lock this range exclusively."""
SQLITE_WAL_INDEX = ByteRange(128, 1)
"""In a `-shm` file. SQLite resets the file if no process has locked this byte."""
WRITER = ByteRange(0x4000_0200, 1)
"""In a database file. It excludes a writer that uses another hard link, or finds the `-lock` file deleted."""
CHECKPOINT = ByteRange(0x4000_0201, 1)
"""In a database file. Readers share it, and the writer locks it exclusively for a checkpoint."""

LockType = Literal["shared", "exclusive", "unlocked"]


class LockableFile:
    """An open file. It must be closed explicitly."""

    def __init__(self, path: Path, flags: int) -> None:
        self.path, self._process_id = path, os.getpid()
        self._descriptor = os.open(path, flags, 0o644)

    def try_lock(self, byte_range: ByteRange, lock_type: LockType) -> bool:
        """Return False if another descriptor has a conflicting lock."""
        try:
            _set_lock(self._descriptor, byte_range, lock_type)
        except BlockingIOError, PermissionError:
            return False
        return True

    def get_mtime(self) -> int:
        return os.fstat(self._descriptor).st_mtime_ns

    def is_linked(self) -> bool:
        """Whether `path` still names this file."""
        try:
            return os.path.samestat(os.stat(self.path), os.fstat(self._descriptor))
        except OSError:
            return False

    def close(self) -> None:
        """Close the file. The opening process also releases its locks, which a forked child's descriptor would keep."""
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            if self._process_id == os.getpid() and sys.platform != "win32":
                _set_lock(descriptor, ByteRange(0, 0), "unlocked")  # Length 0 extends to any offset.
            os.close(descriptor)


if sys.platform == "win32":
    import msvcrt

    def _set_lock(descriptor: int, byte_range: ByteRange, lock_type: LockType) -> None:
        """SQLite's locks on Windows belong to a handle already, so they need no shared lock as a duplicate."""
        if lock_type != "shared":
            os.lseek(descriptor, byte_range.start, os.SEEK_SET)
            operation = msvcrt.LK_NBLCK if lock_type == "exclusive" else msvcrt.LK_UNLCK
            msvcrt.locking(descriptor, operation, byte_range.length)

else:
    import fcntl

    _LOCK_TYPES = {"shared": fcntl.F_RDLCK, "exclusive": fcntl.F_WRLCK, "unlocked": fcntl.F_UNLCK}

    def _set_lock(descriptor: int, byte_range: ByteRange, lock_type: LockType) -> None:
        if sys.platform == "darwin":  # `struct flock` has another layout, and F_OFD_SETLK is 90.
            fcntl.fcntl(descriptor, 90, struct.pack("qqihh", *byte_range, 0, _LOCK_TYPES[lock_type], os.SEEK_SET))
        else:
            request = struct.pack("hhqqi4x", _LOCK_TYPES[lock_type], os.SEEK_SET, *byte_range, 0)
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, request)
