"""The on-disk cache of compiled kernels.

An entry's path names the target CPU and a digest of all that determines its content, so an entry is never updated.
It is written atomically, and carries a checksum. An entry that cannot be read or written is only a cache miss.
"""

import hashlib
import os
import pickle
import sys
import time
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.misc.appdirs import user_cache_dir

from incluster.runtime.compiler import backend
from incluster.runtime.compiler.definition import compute_digest

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_STALE_AGE_SECONDS = 24 * 3600
"""Other versions of an entry are kept this long, since another installation may share the directory."""

used_directories: set[Path] = set()
"""The directories in which this process has found or stored entries."""
write_errors: dict[str, OSError] = {}
"""By name, why no directory accepted an entry."""


@cache
def list_cache_directories() -> list[Path]:
    """Return the directories that are searched, in order. An entry is written to the first that accepts it."""
    primary = numba.config.CACHE_DIR or Path(__file__).parents[1] / "__pycache__"
    triple, cpu_name, features = backend.get_target()
    mode = "-boundscheck" if numba.config.BOUNDSCHECK else ""
    name = f"kernels-{sys.implementation.cache_tag}{sys.abiflags if os.name == 'posix' else ''}{mode}"
    name += f"-{cpu_name}-{compute_digest(triple, features)[:8]}"
    user_directory = Path(user_cache_dir("incluster", False), name)  # Relative if the user has no home directory.
    return [Path(primary, name).absolute(), *filter(Path.is_absolute, [user_directory])]


def _compute_checksum(name: str, digest: str, payload: bytes) -> bytes:
    """Cover the target and the path too, so that an entry that was copied to another's path is rejected."""
    return hashlib.sha256(repr((backend.get_target(), name, digest)).encode() + payload).digest()


def read_entry(name: str, digest: str) -> Any:
    """Return the value stored for `name` and `digest`, or None."""
    for directory in list_cache_directories():
        with suppress(OSError):
            content = (directory / name / digest).read_bytes()
            checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum == _compute_checksum(name, digest, payload):
                used_directories.add(directory)
                return pickle.loads(payload)
    return None


def write_entry(name: str, digest: str, value: object) -> None:
    payload = pickle.dumps(value)
    for directory in list_cache_directories():
        try:
            _write_atomically(directory / name / digest, _compute_checksum(name, digest, payload) + payload)
            _remove_stale_entries(directory / name)
        except OSError as error:
            write_errors[name] = error.with_traceback(None)
        else:
            write_errors.pop(name, None)
            used_directories.add(directory)
            return


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".{uuid.uuid4().hex}")  # `tempfile` would deny other users read access.
    try:
        temporary_path.write_bytes(content)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _remove_stale_entries(entry_directory: Path) -> None:
    for path in entry_directory.iterdir():
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _STALE_AGE_SECONDS:
                path.unlink()
