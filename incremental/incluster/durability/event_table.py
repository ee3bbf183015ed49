"""The stored events of one log. A row holds consecutive events, and its id is the `seq` of the last."""

from collections.abc import Mapping
from itertools import batched, chain
from typing import Any

from incluster.cluster_tracking.event_log import MIN_RETAINED_EVENTS, EventLog
from incluster.durability.database import Database
from incluster.durability.json_codec import decode_json_rows, encode_json
from incluster.events import Event, serialize_event

_EVENTS_PER_ROW = 1000


def read_events(database: Database, table: str, counters: Mapping[str, Any]) -> list[list[Any]]:
    events = list(chain.from_iterable(decode_json_rows(database.read_table(table)[1])))
    last_seq = events[-1][1] if events else counters.get("start_seq", 0)  # Absent in format 1.
    if last_seq != counters["seq"] or (events and events[0][1] != last_seq - len(events) + 1):
        raise database.create_corruption_error("cluster ids or events are missing")
    return events


def write_events(database: Database, table: str, log: EventLog[Event], stored_seq: int | None) -> list[Event]:
    """Write and return the events after `stored_seq`. If that is None, create the table."""
    if stored_seq is None:
        database.create_table(table)
    events = log.events if stored_seq is None else log.get_events_after(stored_seq)
    if events:
        batches = batched(events, _EVENTS_PER_ROW, strict=False)
        rows = ((batch[-1].seq, encode_json(list(map(serialize_event, batch)))) for batch in batches)
        database.upsert_rows(table, rows)
    if stored_seq is not None and stored_seq // _EVENTS_PER_ROW != log.last_seq // _EVENTS_PER_ROW:
        database.delete_rows_through(table, min(stored_seq, log.last_seq - MIN_RETAINED_EVENTS))
    return events
