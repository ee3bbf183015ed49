"""At-least-once printing of the events of `run --events`.

A *stream* is the events of one clustering under one pair of size thresholds. With a database, the offset holds a
position for each stream that was ever printed, and a run starts by printing the stored events after it:

- `seq`: the last event that is known to have been flushed. A commit's events are flushed before the next one starts;
- `after`: the key of the last row of the commit that stored the position, or None if it was stored on exit.
"""

import argparse
from dataclasses import fields
from typing import Any

from incluster.cli import checkpoint, output
from incluster.engine import Engine
from incluster.errors import LimitError
from incluster.events import Born, Event
from incluster.store.keys import get_sort_key
from incluster.views.clustering import Clustering

_POSITIONS_KEY = "event_positions"
_FORMER_POSITION_KEY = "unconfirmed_events"  # Earlier files hold one position here, for components.


class EventPrinter:
    def __init__(self, engine: Engine, clustering: Clustering, options: argparse.Namespace) -> None:
        self._engine, self._clustering = engine, clustering
        self._thresholds = {"min_size": options.min_size, "exit_size": options.exit_size or options.min_size}
        self._stream_name = _format_stream_name(*clustering.spec, **self._thresholds)
        self._positions = _read_positions(engine.offset)
        self._flushed_seq: int = self._positions.get(self._stream_name, {"seq": self._get_last_seq()})["seq"]
        self._pending_events: list[Event] = []
        clustering.subscribe(self._pending_events.append, **self._thresholds)

    def replay_unprinted_events(self) -> None:
        """Print the events of a killed run's last commit, and of all commits that were made without this stream."""
        if position := self._positions.get(self._stream_name):
            try:
                events = self._clustering.events(position["seq"], **self._thresholds)
            except LimitError:
                events = self._clustering.events(**self._thresholds)
                output.print_diagnostic(f"some unprinted events after seq {position['seq']} are no longer retained")
            if events:
                output.print_diagnostic(
                    f"the events from seq {events[0].seq} may not have been printed, so they follow"
                )
                self._print_events(events, position["after"])

    def create_offset_entries(self, last_key: Any) -> dict[str, Any]:
        """Return the positions for the commit whose last row has `last_key`."""
        return {_POSITIONS_KEY: {**self._positions, self._stream_name: {"seq": self._flushed_seq, "after": last_key}}}

    def flush_commit_events(self, last_key: Any) -> None:
        if self._pending_events:
            self._print_events(self._pending_events, last_key)
            self._pending_events.clear()

    def store_position(self) -> None:
        """Commit the position, so that the next run repeats no event that was flushed."""
        offset = self._engine.offset
        if checkpoint.get_recorded_inputs(offset) and self._flushed_seq >= self._get_last_seq():
            with self._engine.transaction(offset | self.create_offset_entries(None)):
                pass

    def _get_last_seq(self) -> int:
        return max((event.seq for event in self._clustering.events(**self._thresholds)), default=0)

    def _print_events(self, events: list[Event], last_key: Any) -> None:
        output.print_json_lines({**self._to_event_record(event), "after": last_key} for event in events)
        self._flushed_seq = events[-1].seq

    def _to_event_record(self, event: Event) -> dict[str, Any]:
        values = {field.name: getattr(event, field.name) for field in fields(event)}
        if isinstance(event, Born):
            try:
                values["members"] = sorted(self._clustering.members(event.id), key=get_sort_key)
            except KeyError:  # The event is replayed, and a later commit has removed its cluster.
                values["members"] = []
        return {"event": type(event).__name__.lower(), **values}


def _format_stream_name(view_name: str, arguments: tuple[Any, ...], min_size: int, exit_size: int) -> str:
    return ascii((view_name, arguments, min_size, exit_size))


def _read_positions(offset: Any) -> dict[str, dict[str, Any]]:
    if not checkpoint.get_recorded_inputs(offset):
        return {}
    if _POSITIONS_KEY not in offset and (position := offset.get(_FORMER_POSITION_KEY)) and position["min_size"] == 1:
        return {_format_stream_name("components", (position["linkage"],), 1, 1): position}
    positions: dict[str, dict[str, Any]] = offset.get(_POSITIONS_KEY, {})
    return positions
