"""The format version and the row checksums of a database file."""

import shutil
import sqlite3
import warnings
from contextlib import closing
from pathlib import Path

import pytest

from incluster import Engine
from incluster.durability.database import Database


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(Path(__file__).with_name("format1.db"), tmp_path / "engine.db"))


def read_format(path):
    with closing(Database(path, "read_only")) as database:
        return database.format


def test_first_commit_upgrades_format_1(path):
    with closing(Database(path, "process")) as database:
        database.end_read_transaction()
        with pytest.raises(ZeroDivisionError):
            database.commit_state(b"new state", lambda: 1 / 0)
        assert database.format == read_format(path) == 1
        database.commit_state(b"new state", lambda: None)
        assert database.format == read_format(path) == 3


@pytest.mark.parametrize("mode", ["process", "read_only"])
def test_opening_keeps_format_1(path, mode):
    Database(path, mode).close()
    assert read_format(path) == 1


def test_backup_over_format_1_writes_the_current_format(path):
    Engine().backup(path)
    assert read_format(path) == 3


def test_checksums_of_negative_and_64_bit_ids_equal_those_of_format_1(path):
    with warnings.catch_warnings(action="error"), closing(Database(path, "process")) as database:
        assert min(database.read_table("notes")[0]) < 0
        database.end_read_transaction()
        database.commit_state(
            b"new state", lambda: database.upsert_rows("notes", [(-(2**40), b"123456789"), (2**40, b"123456789")])
        )
    with closing(sqlite3.connect(path)) as connection:
        checksums = connection.execute("SELECT checksum FROM notes WHERE abs(id) = ?", (2**40,)).fetchall()
    assert checksums == [(0xCBF43926,)] * 2  # The CRC-32 check value.
