"""Exactly-once ingestion of each input row, across any number of runs.

The engine's offset holds a record for each input, which is committed atomically with the points:

- `path`: the resolved path, or None for a pipe;
- `rows`: the number of ingested rows;
- `marks`: the fingerprints of the first 1, 2, 4, ... rows and of all ingested rows;
- `unended`: the key of a file's last row, if its line had no terminator and may have been partially written. The rows
  before it then have a fingerprint too, so that the completed line can replace it;
- `is_unended_skipped`: whether `--missing skip` left that row out, so that its key names no point of its own.

An input is identified by its first two complete rows, so it may be renamed or piped.
"""

import argparse
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from incluster.cli import output, readers
from incluster.cli.prefix_digest import PrefixDigest, parse_row_count
from incluster.cli.readers.chunk import Chunk, ChunkQueue
from incluster.cli.readers.schema import Schema
from incluster.engine import Engine
from incluster.errors import InputError
from incluster.runtime.formatting import format_count

type InputRecord = dict[str, Any]

_INPUTS_KEY = "command_line_inputs"
_MAX_PIPE_CHECKPOINTS = 100
_IDENTIFYING_ROW_COUNT = 2


def get_recorded_inputs(offset: Any) -> list[InputRecord] | None:
    """Return the input records in `offset`, or None if another program wrote it."""
    if offset is None:
        return []
    return offset.get(_INPUTS_KEY) if isinstance(offset, dict) else None


def get_stored_schema(engine: Engine) -> Schema | None:
    """Return the schema of the first input, or else that of the data frames that a program inserted."""
    if get_recorded_inputs(offset := engine.offset) and "schema" in offset:
        return Schema.from_json(offset["schema"])
    names = engine.store.columns.names
    return Schema(list(names), list(range(len(names)))) if names and not all(map(str.isdecimal, names)) else None


def _contradicts_record(fingerprint: str, record: InputRecord) -> bool:
    """Return whether `record` has another fingerprint for the same number of rows."""
    row_count = parse_row_count(fingerprint)
    return any(parse_row_count(mark) == row_count and mark != fingerprint for mark in record["marks"].split())


class InputCheckpoint:
    """The position up to which one input has been ingested. `_digest` covers exactly the rows before it."""

    def __init__(self, engine: Engine, options: argparse.Namespace) -> None:
        if (records := get_recorded_inputs(offset := engine.offset)) is None:
            raise InputError(f"{options.db} holds another program's offset, which adding rows here would overwrite")
        self._engine, self._other_records = engine, records
        self._stored_offset = offset or {}
        self._database_path, self._is_append = options.db, options.append
        self._input_name = "the input" if options.file == "-" else options.file
        self._path = None if options.file == "-" or readers.is_pipe(options.file) else str(Path(options.file).resolve())
        self._digest = PrefixDigest()
        self._power_of_two_fingerprints: list[str] = []
        self._superseded_key: Any = None
        self._stored_schema, self._is_first_input = get_stored_schema(engine), not records
        self._schema_json: str | None = None  # A string, so that each commit copies it in O(1).
        successor_keys = (key + 1 for key in engine if isinstance(key, int))
        self.next_key: int = max([offset["next_key"] if offset else 0, *successor_keys])

    def iter_new_chunks(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """Verify that the ingested rows are unchanged, and yield the rows after them."""
        queue = ChunkQueue(chunks)
        record, peeked_rows = self._match_recorded_input(queue)
        if record is None:
            self._validate_new_input(peeked_rows[0] if peeked_rows else None)
        elif not self._is_append or record["path"] == self._path:
            self._other_records.remove(record)
        pipe_records = [other for other in self._other_records if other["path"] is None]
        for evicted_record in pipe_records[:-_MAX_PIPE_CHECKPOINTS]:
            self._other_records.remove(evicted_record)
        queue = ChunkQueue(chain(peeked_rows, queue.take_rows()))
        if record is not None and not self._is_append:
            yield from self._skip_ingested_rows(queue, record)
        yield from queue.take_rows()

    def _match_recorded_input(self, queue: ChunkQueue) -> tuple[InputRecord | None, list[Chunk]]:
        """Return this input's record, if any, and the rows that were taken from `queue` to identify it."""
        digest, candidates, peeked_rows = self._digest.copy(), self._other_records, []
        complete_row_count = 0  # The digest omits the coordinates of a skipped row, so that row identifies nothing.
        while candidates and (row := next(queue.take_rows(1), None)):
            peeked_rows.append(row)
            complete_row_count += len(row.drop_missing_rows())
            fingerprint = digest.add_chunk(row).format_fingerprint()
            candidates = [record for record in candidates if not _contradicts_record(fingerprint, record)]
            if same_path_records := [record for record in candidates if self._path and record["path"] == self._path]:
                return same_path_records[-1], peeked_rows
            if complete_row_count >= _IDENTIFYING_ROW_COUNT and digest.row_count.bit_count() == 1:
                break  # Every record with this many rows has a fingerprint here.
        if not peeked_rows or not candidates:
            return None, peeked_rows
        return max(reversed(candidates), key=lambda record: min(record["rows"], digest.row_count)), peeked_rows

    def _validate_new_input(self, first_row: Chunk | None) -> None:
        """Raise `InputError` if the path is recorded with other rows, unless `--append` is given."""
        if self._path and not self._is_append and any(record["path"] == self._path for record in self._other_records):
            cause = f"{first_row.row_unit} {first_row.row_numbers[0]} differs" if first_row else "it has no rows"
            raise self._create_mismatch_error(cause)
        if self._other_records and first_row:
            output.print_diagnostic(f"{self._input_name} is new to {self._database_path}, so all its rows are added")

    def _skip_ingested_rows(self, queue: ChunkQueue, record: InputRecord) -> Iterable[Chunk]:
        """Consume and verify the ingested rows. Return the last one if it was ingested while partially written."""
        replacement_rows = []
        for expected_fingerprint in record["marks"].split():
            previous_digest, row_count = self._digest.copy(), parse_row_count(expected_fingerprint)
            for chunk in queue.take_rows(row_count - previous_digest.row_count):
                self._digest.add_chunk(chunk)
            if self._digest.row_count < row_count:
                cause = f"it has {self._digest.row_count:,} of the {record['rows']:,} rows ingested"
                raise self._create_mismatch_error(cause)
            if self._digest.format_fingerprint() != expected_fingerprint:
                if row_count < record["rows"] or "unended" not in record or record["path"] != self._path:
                    cause = f"the digest differs in rows {previous_digest.row_count + 1:,} to {row_count:,}"
                    raise self._create_mismatch_error(cause)
                output.print_diagnostic(f"line {chunk.row_numbers[0]} was incomplete when ingested, and is replaced")
                self._digest = previous_digest
                self._superseded_key = None if record.get("is_unended_skipped") else record["unended"]
                replacement_rows.append(replace(chunk, keys=chunk.keys or [record["unended"]]))
                break
            if row_count.bit_count() == 1:
                self._power_of_two_fingerprints.append(expected_fingerprint)
        skipped_rows = format_count(self._digest.row_count, "row")
        output.print_diagnostic(f"skipping {skipped_rows} that {self._database_path} has already ingested")
        return replacement_rows

    def _create_mismatch_error(self, cause: str) -> InputError:
        return InputError(
            f"{self._input_name}, with these reading options, does not match the checkpoint in {self._database_path}: "
            f"{cause}; use another database, or give --append to add all its rows as new ones"
        )

    @contextmanager
    def open_transaction(self, chunk: Chunk, extra_state: dict[str, Any]) -> Iterator[None]:
        """Open the transaction that writes `chunk`, which must have keys. The offset also stores `extra_state`."""
        self._schema_json = self._schema_json or self._select_schema(chunk.schema).to_json()
        offset = {**self._stored_offset, **self._advance_offset(chunk), "schema": self._schema_json, **extra_state}
        with self._engine.transaction(offset):
            if self._superseded_key is not None and self._superseded_key in self._engine:
                self._engine.remove(self._superseded_key)
            self._superseded_key = None
            self._store_column_names(chunk)
            yield

    def _store_column_names(self, chunk: Chunk) -> None:
        """Let the engine match a later data frame by name. A vector column provides no coordinate names."""
        columns, schema = self._engine.store.columns, chunk.schema
        if columns.names is None and len(schema.coordinates) == chunk.points.shape[1] and schema.has_names:
            columns.names = tuple(str(schema.names[index]) for index in schema.coordinates)

    def _select_schema(self, schema: Schema) -> Schema:
        """Keep the first input's schema, unless it has no column names and a later one does."""
        stored_schema = self._stored_schema
        if stored_schema is None or (schema.has_names and (self._is_first_input or not stored_schema.has_names)):
            return schema
        return stored_schema

    def _advance_offset(self, chunk: Chunk) -> dict[str, Any]:
        assert chunk.keys
        last_key, fingerprints = chunk.keys[-1], []
        record: InputRecord = {"path": self._path}
        if chunk.is_unterminated and self._path is not None and self._digest.row_count + len(chunk) > 1:
            fingerprints.append(self._advance_digest(chunk[:-1]))
            chunk, record["unended"] = chunk[-1:], last_key
            record["is_unended_skipped"] = len(chunk.drop_missing_rows()) == 0
        fingerprints.append(self._advance_digest(chunk))
        if chunk.schema.key is None:
            self.next_key = max(self.next_key, last_key + 1)
        record["rows"] = self._digest.row_count
        record["marks"] = " ".join(sorted({*self._power_of_two_fingerprints, *fingerprints}, key=parse_row_count))
        return {_INPUTS_KEY: [*self._other_records, record], "next_key": self.next_key}

    def _advance_digest(self, chunk: Chunk) -> str:
        """Add `chunk` to the digest, recording a fingerprint at each power of two. Return the final fingerprint."""
        digest = self._digest
        while len(chunk) >= (rows_to_next_power := (1 << digest.row_count.bit_length()) - digest.row_count):
            self._power_of_two_fingerprints.append(digest.add_chunk(chunk[:rows_to_next_power]).format_fingerprint())
            chunk = chunk[rows_to_next_power:]
        return digest.add_chunk(chunk).format_fingerprint()
