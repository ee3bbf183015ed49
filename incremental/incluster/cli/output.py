"""Command output: results on standard output, and diagnostics on standard error."""

import io
import json
import logging
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched
from typing import Any

from incluster.export.csv_writer import write_csv

_BLOCK_ROWS = 4096


def set_stdout_utf8() -> None:
    """Match the default input encoding, regardless of the locale."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_csv(sys.stdout, header, rows)


def print_records(header: Sequence[str], rows: Iterable[Sequence[object]], is_json: bool) -> None:
    if is_json:
        for block in batched(rows, _BLOCK_ROWS, strict=False):
            print_json_lines(dict(zip(header, row, strict=True)) for row in block)
    else:
        print_table(header, rows)


def print_labels(keys: list[Any], labels: list[int], is_json: bool) -> None:
    """Integer and alphanumeric keys need no quoting or escaping, so each block is formatted in one operation."""
    if is_json or (str in map(type, keys) and not "".join(map(str, keys)).replace("_", "").isalnum()):
        print_records(("key", "cluster"), zip(keys, labels, strict=True), is_json)
        return
    print("key,cluster")
    for start in range(0, len(keys), _BLOCK_ROWS):
        block_keys = keys[start : start + _BLOCK_ROWS]
        cells = 2 * block_keys
        cells[::2], cells[1::2] = block_keys, labels[start : start + _BLOCK_ROWS]
        sys.stdout.write("%s,%d\n" * len(block_keys) % tuple(cells))


def to_json(value: Any, indent: int | None = None) -> str:
    """Return strict JSON, in which a non-finite number is the string "Infinity", "-Infinity" or "NaN"."""
    return json.dumps(_quote_non_finite(value), ensure_ascii=False, allow_nan=False, indent=indent, default=str)


def _quote_non_finite(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, dict):
        return {_quote_non_finite(name): _quote_non_finite(item) for name, item in value.items()}
    return list(map(_quote_non_finite, value)) if isinstance(value, list | tuple) else value


def print_json_lines(values: Iterable[Any]) -> None:
    """Print and flush, because the consumer of a pipe may be blocked on these lines."""
    sys.stdout.write("".join([f"{to_json(value)}\n" for value in values]))
    sys.stdout.flush()


def print_diagnostic(message: str) -> None:
    print(f"incluster: {message}", file=sys.stderr)


def replace_parameter_with_option(message: str, parameter: str | None) -> str:
    """Spell the engine's `parameter` in `message` as its option: `max_edges=5` becomes `--max-edges 5`."""
    if parameter is None:
        return message
    option = f"--{parameter.replace('_', '-')}"
    return message.replace(f"{parameter}=", f"{option} ").replace(parameter, option)


class _DiagnosticHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not hasattr(record, "late_row_count"):  # `ChunkWriter` reports late rows itself.
            print_diagnostic(replace_parameter_with_option(record.getMessage(), getattr(record, "parameter", None)))


@contextmanager
def redirect_log_to_diagnostics() -> Iterator[None]:
    logger, handler = logging.getLogger("incluster"), _DiagnosticHandler(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
