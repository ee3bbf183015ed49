"""Writing chunks to an engine, with its errors restated in terms of input lines and command-line options."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

from incluster.cli import output
from incluster.cli.checkpoint import InputCheckpoint
from incluster.cli.engine_setup import get_settings
from incluster.cli.event_printer import EventPrinter
from incluster.cli.readers.chunk import Chunk
from incluster.cli.timeline import Timeline
from incluster.engine import Engine
from incluster.errors import DuplicateKeyError, InputError, LimitError, PointError
from incluster.runtime.formatting import format_count


class ChunkWriter:
    """`late_row_count` counts the rows that had already expired on arrival."""

    def __init__(self, engine: Engine, uses_upsert: bool, shows_progress: bool) -> None:
        self._engine, self._uses_upsert, self._shows_progress = engine, uses_upsert, shows_progress
        settings = get_settings(engine)
        self._has_max_age = settings["max_age"] is not None
        self._has_window = self._has_max_age or settings["window"] is not None
        self._timeline = Timeline(**(engine.offset or {}).get("timeline", {}))
        self.late_row_count = self.reported_late_row_count = self._missing_row_count = 0

    def report_late_rows(self) -> None:
        if self.late_row_count > self.reported_late_row_count:
            self.reported_late_row_count = self.late_row_count
            late_rows = format_count(self.late_row_count, "row")
            output.print_diagnostic(f"{late_rows} came too late for the window of --max-age")

    def drop_missing_rows(self, chunk: Chunk) -> Chunk:
        complete_rows = chunk.drop_missing_rows()
        if chunk.is_missing is not None and len(complete_rows) < len(chunk):
            if self._missing_row_count == 0:
                position = f"{chunk.row_unit} {chunk.row_numbers[chunk.is_missing.argmax()]}"
                output.print_diagnostic(f"{position} is the first that is skipped for a missing value")
            self._missing_row_count += len(chunk) - len(complete_rows)
        return complete_rows

    def report_missing_rows(self) -> None:
        if self._missing_row_count:
            output.print_diagnostic(f"skipped {format_count(self._missing_row_count, 'row')} with a missing value")

    def unwrap_times(self, chunk: Chunk) -> Chunk:
        """Unwrapping assumes approximately ordered times, which only a time window implies."""
        return self._timeline.unwrap_times(chunk) if self._has_max_age else chunk

    def commit_chunk(self, chunk: Chunk, checkpoint: InputCheckpoint | None, printer: EventPrinter | None) -> Any:
        """Write the rows in one commit, with the state that a later run resumes from. Return the last row's key."""
        rows = self.unwrap_times(self.drop_missing_rows(chunk))  # The checkpoint counts the skipped rows too.
        with self._open_transaction(chunk, checkpoint, printer):
            keys = list(self.write_rows(rows)) if self._requires_single_writes(rows) else self._insert_in_bulk(rows)
        return (chunk.keys or keys)[-1]

    def write_rows(self, chunk: Chunk) -> Iterator[Any]:
        """Write one row at a time, and yield its key, or None for a late row."""
        write_point: Any = self._engine.upsert if self._uses_upsert and chunk.keys else self._engine.insert
        nones = [None] * len(chunk)
        weights = [1] * len(chunk) if chunk.weights is None else chunk.weights.tolist()
        rows = zip(chunk.points, chunk.keys or nones, chunk.times or nones, chunk.attrs or nones, weights, strict=True)
        for row_index, (point, key, time, attrs, weight) in enumerate(rows):
            try:
                key = write_point(point, key, time=time, attrs=attrs, weight=weight)
            except InputError as error:
                raise chunk.create_row_error(row_index, _format_error(error)) from None
            self.late_row_count += key is None
            yield key

    def _open_transaction(
        self, chunk: Chunk, checkpoint: InputCheckpoint | None, printer: EventPrinter | None
    ) -> AbstractContextManager[None]:
        if checkpoint is None:
            return self._engine.transaction()
        assert chunk.keys
        extra_state = printer.create_offset_entries(chunk.keys[-1]) if printer else {}
        if self._timeline.latest is not None:
            extra_state["timeline"] = self._timeline.get_state()
        return checkpoint.open_transaction(chunk, extra_state)

    def _requires_single_writes(self, chunk: Chunk) -> bool:
        """A window allows a key to recur after its point has expired, which a bulk insertion cannot check."""
        keys_may_recur = not self._uses_upsert and self._has_window and chunk.schema.key is not None
        return len(chunk) <= 1 or (keys_may_recur and self._has_duplicate_keys(chunk))

    def _has_duplicate_keys(self, chunk: Chunk) -> bool:
        keys = chunk.keys or ()
        return len(set(keys)) < len(keys) or (len(self._engine) > 0 and any(map(self._engine.__contains__, keys)))

    def _insert_in_bulk(self, chunk: Chunk) -> list[Any]:
        try:
            keys = self._engine.insert_many(
                chunk.points,
                chunk.keys,
                times=chunk.times,
                attrs=chunk.attrs,
                weights=chunk.weights,
                on_conflict="replace" if self._uses_upsert else "raise",
                progress=self._shows_progress,
            )
        except PointError as error:
            raise chunk.create_row_error(error.row, _format_error(error)) from None
        except LimitError as error:
            raise LimitError(_format_error(error)) from None
        self.late_row_count += keys.count(None) if chunk.times else 0
        return keys


def _format_error(error: InputError) -> str:
    """Describe `error` without its row index, and with advice that applies to the command line."""
    match error:
        case PointError(__cause__=InputError() as original_error):
            return _format_error(original_error)
        case PointError():
            return error.cause
        case DuplicateKeyError():
            return f"{error.args[0]}; with --upsert, a row replaces the earlier one"
        case InputError(parameter="max_clock_skew"):
            message = f"{error.args[0]}; check the time's unit, or raise max_clock_skew to allow times in the future"
        case _:
            message = str(error)
    return output.replace_parameter_with_option(message, error.parameter)
