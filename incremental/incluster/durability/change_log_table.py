"""The stored change feed, as an append-only log.

As changes are appended, the oldest rows are deleted, and those of their changes that are still current are appended
again. So the log stays within a constant factor of the feed, and no commit rewrites all of it.
"""

from collections.abc import Iterable
from contextlib import closing
from itertools import chain
from typing import Any

from incluster.cluster_tracking.change_feed import ChangeColumns, ChangeFeed
from incluster.durability.database import Database
from incluster.durability.json_codec import decode_json, decode_json_rows, encode_json

_CHANGES_PER_ROW = 500
_COMPACTION_RATE = 3
"""The number of old changes that are examined for each new one."""
_ROW_IDS_PER_SEQ = 8
"""Each new change reserves this many row ids, which is enough for the rows that its commit can append."""


def read_changes(database: Database, table: str, last_seq: int, min_position: int) -> ChangeColumns:
    changes = _concatenate_changes(decode_json_rows(database.read_table(table)[1]))
    if max(changes.seqs, default=min_position) != last_seq:
        raise database.create_corruption_error("the change feed is incomplete")
    return changes


def write_changes(database: Database, table: str, feed: ChangeFeed, stored_seq: int | None) -> None:
    """Write the changes after `stored_seq`. If that is None, create the table."""
    if stored_seq is None:
        database.create_table(table)
    changes = feed.dump_changes(stored_seq or 0)
    if stored_seq and (step_count := feed.last_seq // _CHANGES_PER_ROW - stored_seq // _CHANGES_PER_ROW):
        oldest_changes = _pop_oldest_rows(database, table, step_count * _COMPACTION_RATE * _CHANGES_PER_ROW)
        changes = _concatenate_changes([feed.select_current_changes(oldest_changes), changes])
    starts = range(0, len(changes.seqs), _CHANGES_PER_ROW)
    bodies = (encode_json([column[start : start + _CHANGES_PER_ROW] for column in changes]) for start in starts)
    database.upsert_rows(table, enumerate(bodies, _ROW_IDS_PER_SEQ * (stored_seq or 0)))


def _pop_oldest_rows(database: Database, table: str, change_count: int) -> ChangeColumns:
    """Delete the oldest rows that hold at least `change_count` changes, and return those changes."""
    rows = []
    with closing(database.iter_rows(table)) as stored_rows:
        for row_id, body in stored_rows:
            rows.append((row_id, decode_json(body)))
            if (change_count := change_count - len(rows[-1][1][0])) <= 0:
                break
    if rows:
        database.delete_rows_through(table, rows[-1][0])
    return _concatenate_changes(changes for _, changes in rows)


def _concatenate_changes(parts: Iterable[Any]) -> ChangeColumns:
    columns = zip(ChangeColumns([], [], []), *parts, strict=True)
    return ChangeColumns(*(list(chain.from_iterable(column)) for column in columns))
