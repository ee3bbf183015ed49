"""Translation of SQLite and file system errors to `StorageError` and `FormatError`."""

import sqlite3
from pathlib import Path
from types import TracebackType

from incluster.errors import FormatError, StorageError

WRITER_CONFLICT_MESSAGE = "another writer has it open; close that one, or open this one with read_only=True"


class ErrorTranslator:
    """Inside `with`, errors of SQLite and of the file system become `StorageError` or `FormatError`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def create_corruption_error(self, cause: str) -> FormatError:
        return FormatError(f"{self._path} is corrupt ({cause}); restore a backup")

    def create_unknown_format_error(self) -> FormatError:
        return FormatError(f"{self._path} is not an incluster file")

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if isinstance(error, UnicodeDecodeError):  # SQLite's message quotes the corrupt bytes.
            raise self.create_corruption_error("its schema is malformed") from error
        if isinstance(error, OSError) and not isinstance(error, StorageError):
            raise StorageError(f"{self._path}: {error}") from error
        if isinstance(error, sqlite3.Error):
            match getattr(error, "sqlite_errorcode", 0) & 0xFF:
                case sqlite3.SQLITE_NOTADB:
                    raise self.create_unknown_format_error() from error
                case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_ERROR:
                    raise self.create_corruption_error(str(error)) from error
                case sqlite3.SQLITE_BUSY:
                    cause = WRITER_CONFLICT_MESSAGE
                case sqlite3.SQLITE_READONLY if error.sqlite_errorcode == sqlite3.SQLITE_READONLY_ROLLBACK:
                    cause = "its -journal file has an interrupted transaction; open it for writing to roll that back"
                case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                    cause = f"the disk is full or failing ({error}); nothing was changed"
                case _:
                    cause = str(error)
            raise StorageError(f"{self._path}: {cause}") from error
