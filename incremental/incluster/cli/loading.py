"""Loading an input into an engine: the assignment of keys, and the division of rows into commits."""

import argparse
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from incluster.cli import output
from incluster.cli.checkpoint import InputCheckpoint
from incluster.cli.chunk_writer import ChunkWriter
from incluster.cli.engine_setup import get_settings, is_streaming_input, read_input_chunks
from incluster.cli.event_printer import EventPrinter
from incluster.cli.readers.chunk import Chunk, rebatch_chunks, split_into_batches
from incluster.cli.readers.schema import Schema
from incluster.engine import Engine
from incluster.runtime.terminal import is_stderr_terminal

_DEFAULT_BATCH_ROWS = 100_000
_MIN_POINTS_FOR_BATCHING = 256
_BATCH_HINT_COMMIT_COUNT = 5_000


def load_input(
    engine: Engine,
    options: argparse.Namespace,
    printer: EventPrinter | None = None,
    withheld_keys: list[Any] | None = None,
    is_online: bool = True,
) -> Schema | None:
    """Insert the input rows that `engine` has not yet ingested. `printer` prints the events of each commit.

    If all rows form one commit and none expires, their keys go to `withheld_keys`, so the engine need not index them.
    Unless `is_online`, each commit recomputes a clustering, so there are fewer commits.

    Returns:
        The input's schema, or None if it has no rows.
    """
    if options.file is None:
        return None
    schemas: deque[Schema] = deque(maxlen=1)
    settings, chunks = get_settings(engine), _record_schemas(read_input_chunks(engine, options), schemas)
    if getattr(options, "method", None) == "hdbscan" or any(
        view.spec.name == "hdbscan" for view in engine.list_views()
    ):
        chunks = map(_require_integer_weights, chunks)
    checkpoint = None if options.db is None else InputCheckpoint(engine, options)
    shows_progress = is_stderr_terminal() and not options.events
    if shows_progress:
        chunks = _report_progress(chunks)
    if checkpoint:
        chunks = _assign_sequential_keys(checkpoint.iter_new_chunks(chunks), checkpoint.next_key)
    elif settings["max_age"] is not None or options.missing == "skip":  # Automatic keys would not count a dropped row.
        chunks = _assign_sequential_keys(chunks, 0)

    batch_size = _choose_batch_size(options, settings, is_online)
    writer = ChunkWriter(engine, options.upsert, shows_progress=shows_progress and batch_size == math.inf)
    if not checkpoint:
        chunks = filter(None, map(writer.drop_missing_rows, chunks))
    if batch_size is None and not is_streaming_input(options):
        chunks = split_into_batches(chunks, partial(next, _iter_proportional_batch_sizes(engine)))
    if batch_size == math.inf and withheld_keys is not None:
        chunks = (_strip_keys(chunk, withheld_keys) for chunk in rebatch_chunks(chunks, batch_size))
    if batch_size == 1 and not checkpoint:
        last_keys = (key for chunk in chunks for key in writer.write_rows(writer.unwrap_times(chunk)))
    else:
        batches = rebatch_chunks(chunks, batch_size) if batch_size else chunks
        last_keys = (writer.commit_chunk(batch, checkpoint, printer) for batch in batches)
    is_streaming = is_streaming_input(options)
    suggests_batch = batch_size == 1 and not options.batch and not is_streaming
    try:
        for commit_count, last_key in enumerate(last_keys, 1):  # Each iteration makes one commit.
            if commit_count == _BATCH_HINT_COMMIT_COUNT and suggests_batch:
                output.print_diagnostic("each row is a commit; --batch 100 is faster, and reports only net changes")
            if printer:
                printer.flush_commit_events(last_key)
            if is_streaming and writer.late_row_count >= 10 * writer.reported_late_row_count:  # A pipe may never end.
                writer.report_late_rows()
    finally:
        writer.report_missing_rows()
        writer.report_late_rows()
    return schemas[0] if schemas else None


def _choose_batch_size(options: argparse.Namespace, settings: dict[str, Any], is_online: bool) -> float | None:
    """Return the number of rows in a commit, or None if it varies."""
    if options.batch:
        return int(options.batch)
    if options.events:  # Events describe a commit's net change, so a larger commit would hide some.
        return 1 if is_online else None
    if is_streaming_input(options):
        return None
    if options.db is None and settings["window"] is None and settings["max_age"] is None:
        return math.inf
    return max(_DEFAULT_BATCH_ROWS, settings["window"] or 0)


def _iter_proportional_batch_sizes(engine: Engine) -> Iterator[int]:
    """Grow geometrically, so that all recomputations together cost a constant multiple of the last."""
    while len(engine) < _MIN_POINTS_FOR_BATCHING:
        yield 1
    output.print_diagnostic("each commit recomputes the clusters, so rows now form batches; --batch 1 prevents that")
    while True:
        yield max(len(engine) // 8, 1)


def _record_schemas(chunks: Iterable[Chunk], schemas: deque[Schema]) -> Iterator[Chunk]:
    for chunk in chunks:
        schemas.append(chunk.schema)
        yield chunk


def _require_integer_weights(chunk: Chunk) -> Chunk:
    """The view would refuse the weight too, but could not name its line."""
    if (rows := chunk.drop_missing_rows()).weights is not None:
        for row_index in np.flatnonzero(rows.weights % 1).tolist():
            raise rows.create_row_error(row_index, f"hdbscan needs an integer weight, not {rows.weights[row_index]}")
    return chunk


def _report_progress(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    from tqdm import tqdm

    with tqdm(desc="reading", unit=" rows", unit_scale=True, delay=0.5) as progress_bar:
        for chunk in chunks:
            yield chunk
            progress_bar.update(len(chunk))


def _assign_sequential_keys(chunks: Iterable[Chunk], next_key: int) -> Iterator[Chunk]:
    for chunk in chunks:
        if chunk.keys is None:
            chunk = replace(chunk, keys=list(range(next_key, next_key + len(chunk))))
            next_key += len(chunk)
        yield chunk


def _strip_keys(chunk: Chunk, withheld_keys: list[Any]) -> Chunk:
    if chunk.keys is None:
        return chunk
    hashes = np.sort(np.fromiter(map(hash, chunk.keys), np.int64, len(chunk)))  # Several times faster than a set.
    if (hashes[1:] == hashes[:-1]).any():  # The engine must reject or upsert a duplicate.
        return chunk
    withheld_keys += chunk.keys
    return replace(chunk, keys=None)
