"""Opening the engine and the input that the command-line options describe."""

import argparse
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from incluster.cli import checkpoint, readers
from incluster.cli.arguments import UsageError
from incluster.cli.readers.chunk import Chunk, rebatch_chunks
from incluster.cli.readers.input_files import verify_checksums
from incluster.cli.readers.read_options import ReadOptions
from incluster.cli.readers.schema import Schema
from incluster.engine import Engine
from incluster.eps_suggestion import suggest_eps
from incluster.errors import InputError, PointError
from incluster.runtime.arrays import Float64Array2D

_SETTING_NAMES = (
    "eps",
    "metric",
    "metric_params",
    "window",
    "max_age",
    "seed",
    "max_edges",
    "threads",
    "max_clock_skew",
)
_MAX_SUGGESTION_ROWS = 100_000
_SUGGESTED_DEGREE = 10


@contextmanager
def open_engine(options: argparse.Namespace) -> Iterator[Engine]:
    """Settings that are not among the options come from the database, or are the defaults."""
    if options.file is None and options.db is None:
        raise UsageError("give a FILE, or - for standard input")
    if options.append and options.db is None:
        raise UsageError("--append needs --db")
    options.matrix_chunk = None
    if options.file is not None and (options.metric or "").lower() == "precomputed" and options.metric_params is None:
        distances, options.matrix_chunk = _read_matrix(options)
        options.metric_params = {"distances": distances}
    settings = {name: value for name in _SETTING_NAMES if (value := getattr(options, name)) is not None}
    is_new_database = options.db is not None and not Path(options.db).exists()
    with Engine(**settings) if options.db is None else _open_database(options, settings) as engine:
        try:
            _check_column_options(engine, options)
            yield engine
        except BaseException:
            # An empty database would force the next run to use the settings of this failed one.
            if is_new_database and engine.offset is None and len(engine) == 0:
                engine.close()
                Path(options.db).unlink()
                Path(f"{options.db}-lock").unlink(missing_ok=True)
            raise


def _open_database(options: argparse.Namespace, settings: dict[str, Any]) -> Engine:
    try:
        return Engine.open(options.db, durability=options.durability, read_only=options.file is None, **settings)
    except InputError as error:
        if error.advice and error.advice.startswith("update_settings"):
            error.advice = "`incluster configure` can change it"
        raise


def _check_column_options(engine: Engine, options: argparse.Namespace) -> None:
    stored_schema = checkpoint.get_stored_schema(engine) or Schema([], [])
    if options.upsert and options.key is None and stored_schema.key is None:
        raise UsageError("--upsert needs --key")
    if options.time is None and stored_schema.time is None:
        if options.time_format:
            raise UsageError("--time-format needs --time")
        if options.file is not None and get_settings(engine)["max_age"] is not None:
            raise UsageError("a window by --max-age needs --time, the column of each row's time")


def get_settings(engine: Engine) -> dict[str, Any]:
    return dict(engine.stats()["settings"])


def is_streaming_input(options: argparse.Namespace) -> bool:
    """Return whether the input may block while each row's effect, an event or a commit, is expected immediately."""
    return (options.events or options.db is not None) and readers.is_pipe(options.file)


def read_input_chunks(engine: Engine, options: argparse.Namespace) -> Iterator[Chunk]:
    stored_schema = checkpoint.get_stored_schema(engine)
    if stored_schema and stored_schema.matrix_digest:
        chunk = options.matrix_chunk or _read_matrix(options)[1]
        if chunk.schema.matrix_digest != stored_schema.matrix_digest:
            raise InputError(f"{options.db} holds another distance matrix, which cannot change; use another database")
        return iter([chunk])
    if options.matrix_chunk:
        return iter([options.matrix_chunk])
    read_options = _create_read_options(options)._replace(
        is_geographic=get_settings(engine)["metric"].lower() == "haversine",
        has_hashes=get_settings(engine)["metric"].lower() == "bit_hamming",
        keeps_attrs=options.db is not None,
        is_streaming=is_streaming_input(options),
        rejects_matrix=options.metric is None and options.columns is None and engine.offset is None,
        stored_schema=stored_schema,
    )
    if options.db is not None and not readers.is_pipe(options.file):  # A corrupt row must never be committed.
        verify_checksums(options.file)
    return readers.read_chunks(options.file, read_options)


def _read_matrix(options: argparse.Namespace) -> tuple[Float64Array2D, Chunk]:
    if (options.columns, options.time, options.weight) != (None, None, None) or options.missing == "skip":
        raise UsageError(
            "--metric precomputed reads FILE as a distance matrix, which has no --columns, --time, --weight "
            "or --missing skip"
        )
    return readers.read_matrix(options.file, _create_read_options(options)._replace(is_matrix=True))


def _create_read_options(options: argparse.Namespace) -> ReadOptions:
    return ReadOptions(
        columns=None if options.columns is None else options.columns.split(","),
        key=options.key,
        time=options.time,
        weight=options.weight,
        time_format=options.time_format,
        header=options.header,
        decimal=options.decimal,
        totals=options.totals,
        encoding=options.encoding,
        skips_missing=options.missing == "skip",
    )


def require_eps(engine: Engine, options: argparse.Namespace, message: str) -> None:
    """Raise `UsageError` with `message` if `engine` has no `eps`. For a regular file, also suggest a value."""
    if engine.eps is not None:
        return
    if engine.offset is not None or len(engine):
        raise UsageError(f"{options.db} was created without --eps; use --k, or add it with `incluster configure`")
    if options.file is not None and not readers.is_pipe(options.file):
        message += _format_eps_suggestion(engine, options)
    raise UsageError(message)


def _format_eps_suggestion(engine: Engine, options: argparse.Namespace) -> str:
    settings = get_settings(engine)
    max_row_count = min(settings["window"] or math.inf, _MAX_SUGGESTION_ROWS)
    complete_rows = filter(None, map(Chunk.drop_missing_rows, read_input_chunks(engine, options)))
    chunk = next(rebatch_chunks(complete_rows, max_row_count), None)
    if chunk is None:
        return ""
    degree = min(_SUGGESTED_DEGREE, math.ceil(len(chunk) / 10))
    try:
        eps = suggest_eps(chunk.points, degree, settings["metric"], options.metric_params)
    except PointError as error:
        raise chunk.create_row_error(error.row, error.cause) from None
    except InputError:  # All distances are zero.
        return ""
    scope = f" among the first {len(chunk):,} rows" if len(chunk) == max_row_count else ""
    return f"; with --eps {eps:.3g}, the mean number of neighbors{scope} is about {degree}"
