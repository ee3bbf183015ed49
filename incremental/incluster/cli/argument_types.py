"""Converters of option values, for argparse's `type` parameter."""

import json
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from functools import wraps
from typing import Any

TIME_UNITS = ("s", "ms", "us", "ns", "excel")
_SECONDS_BY_UNIT = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION_TERM = r"(\d+(?:\.\d*)?|\.\d+) *(ms|min|[smhdw]) *"


def parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise ArgumentTypeError(f"expected an integer of at least 1, not {text!r}")
    return int(text)


def parse_duration(text: str) -> float:
    """Return the seconds in a plain number, or in terms with units, such as 48h or 1h30m."""
    if re.fullmatch(f"(?:{_DURATION_TERM})+", text):
        from decimal import Decimal  # In binary, 1.1h would differ from 3960.

        terms = re.findall(_DURATION_TERM, text)
        return float(sum(Decimal(count) * Decimal(str(_SECONDS_BY_UNIT[unit])) for count, unit in terms))
    try:
        return float(text)
    except ValueError:
        units = ", ".join(_SECONDS_BY_UNIT)
        raise ArgumentTypeError(f"expected seconds, or a duration like 48h or 1h30m in {units}, not {text!r}") from None


def parse_optional(parse_value: Callable[[str], Any]) -> Callable[[str], Any]:
    """Return a converter that also accepts "none"."""

    @wraps(parse_value, assigned=["__name__"], updated=[])  # argparse names the converter in its error message.
    def parse_value_or_none(text: str) -> Any:
        return None if text.lower() == "none" else parse_value(text)

    return parse_value_or_none


def parse_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ArgumentTypeError(f"{name!r} is not a text encoding; try cp1252 or utf-16") from None
    return name


def parse_time_format(text: str) -> str:
    if text not in TIME_UNITS and "%" not in text:
        raise ArgumentTypeError(f"expected {', '.join(TIME_UNITS)}, or a pattern like %d/%m/%Y, not {text!r}")
    return text


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise ArgumentTypeError(f"{text!r} is not JSON: {error}") from None


def parse_text_binding(text: str) -> tuple[str, Any]:
    name, separator, value = text.partition("=")
    if not separator:
        raise ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name.removeprefix("$"), value


def parse_json_binding(text: str) -> tuple[str, Any]:
    name, value = parse_text_binding(text)
    try:
        return name, json.loads(value, parse_constant=str)
    except ValueError:
        return name, value
