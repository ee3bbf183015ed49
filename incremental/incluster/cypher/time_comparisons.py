"""Comparisons of the `time` property, which is in seconds, with timestamps and dates, which may be ISO 8601 text."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import combinations, islice

from incluster.cypher.statement import find_compared_properties, replace_timestamp_arguments

_TYPE_MISMATCH = re.compile(
    r"Binder exception.*Cannot compare.*(TIMESTAMP|DATE)"
    r"|Conversion exception: Cast failed\. \d+-\d+-\d+.* is not in DOUBLE range"  # A date as text.
)
_UTC_OFFSET = re.compile(r":[\d.]+\s*[-+]\d")
_IN_OPERATOR = re.compile(r"\s*IN\b", re.I)
_MAX_ATTEMPTS = 256


def apply_utc_offsets(text: str, parameters: Mapping[str, object]) -> str:
    """Ladybug's `timestamp` discards the UTC offset of a string, so cast such an argument to TIMESTAMP_TZ first."""

    def cast_argument(argument: str) -> str:
        value = parameters.get(argument[1:]) if argument.startswith("$") else argument
        return f"CAST({argument} AS TIMESTAMP_TZ)" if isinstance(value, str) and _UTC_OFFSET.search(value) else argument

    return replace_timestamp_arguments(text, cast_argument)


def run_with_timestamps[Result](run_query: Callable[[str], Result], text: str) -> Result:
    """Return `run_query(text)`, with `p.time` as a timestamp wherever the other operand requires one.

    Only Ladybug's binder knows the type of that operand, so this searches for conversions that it accepts.
    """
    try:
        return run_query(text)
    except RuntimeError as error:
        if not _TYPE_MISMATCH.match(str(error)):
            raise
        first_error = error
    for converted_text in islice(_iter_conversions(text), _MAX_ATTEMPTS):
        try:
            return run_query(converted_text)
        except RuntimeError as error:
            if not _TYPE_MISMATCH.match(str(error)):
                raise
    raise first_error


def _iter_conversions(text: str) -> Iterator[str]:
    """Yield `text` with each non-empty subset of the compared times converted, largest first."""
    spans = find_compared_properties(text, "time")[::-1]
    for count in range(len(spans), 0, -1):
        for subset in combinations(spans, count):
            converted_text = text
            for span in subset:
                timestamp = _format_timestamp(text, span)
                converted_text = converted_text[: span.start] + timestamp + converted_text[span.stop :]
            yield converted_text


def _format_timestamp(text: str, span: slice) -> str:
    """Text compared with a TIMESTAMP loses its UTC offset, but `IN` cannot compare a TIMESTAMP_TZ with dates."""
    type_name = "TIMESTAMP" if _IN_OPERATOR.match(text, span.stop) else "TIMESTAMP_TZ"
    microseconds = f"to_microseconds(CAST(round({text[span]} * 1000000.0, 0) AS INT64))"
    return f"CAST(timestamp('1970-01-01') + {microseconds} AS {type_name})"
