"""Parsing of the `--time` column. Without `--time-format`, only unambiguous values are accepted."""

import re
from datetime import date, datetime, timedelta
from typing import Any

from incluster.cli.readers.number_parsing import parse_number
from incluster.errors import InputError

_UNIX_EPOCH, _EXCEL_EPOCH = datetime(1970, 1, 1), datetime(1899, 12, 30)
# Numbers that are probably not seconds: (lower bound, upper bound, description, --time-format).
_AMBIGUOUS_RANGES = (
    (36_526, 55_000, "a spreadsheet's date", "excel"),
    (19_000_101, 21_000_101, "a date", "%Y%m%d"),
    (1e11, 1e14, "milliseconds", "ms"),
    (1e14, 1e17, "microseconds", "us"),
    (1e17, 1e20, "nanoseconds", "ns"),
)
COMMON_YEAR, LEAP_YEAR = 1900, 1904
"""The year of a time whose format has none: `strptime`'s default, or the next leap year for 29 February."""

_DIRECTIVE = re.compile(r"%[-_0^#EO:]*(.)")


def get_cycle(time_format: str) -> str | None:
    """Return the period after which times in `time_format` repeat: "year", "month", "day", or None if they never do."""
    directives = set(_DIRECTIVE.findall(time_format))
    if not directives or directives & set("YyGcxFD"):
        return None
    return "year" if directives & set("mbBhjUW") else "month" if directives & set("de") else "day"


class TimestampParser:
    """Converts the times of one input to seconds or to `datetime`s."""

    def __init__(self, time_format: str | None) -> None:
        self._time_format, self._is_first_value = time_format, True
        self._lacks_year = get_cycle(time_format or "") is not None

    def parse_timestamp(self, value: Any) -> Any:
        try:
            if self._time_format is None:
                return self._parse_without_format(value)
            if self._lacks_year:
                return self._parse_without_year(str(value))
            if "%" in self._time_format:
                return datetime.strptime(str(value), self._time_format)
            return self._convert_from_units(_to_number(value))
        except InputError:
            raise
        except ValueError, TypeError, OverflowError, re.PatternError:
            if self._time_format is not None:
                raise InputError(f"the time {value!r} does not match --time-format {self._time_format}") from None
            raise InputError(
                f"the time {value!r} is neither seconds nor a date like 2026-01-31 14:30:00; "
                "describe it with --time-format, such as '%d/%m/%Y %H:%M'"
            ) from None

    def _parse_without_year(self, text: str) -> datetime:
        try:
            return datetime.strptime(f"{COMMON_YEAR}|{text}", f"%Y|{self._time_format}")
        except ValueError:
            return datetime.strptime(f"{LEAP_YEAR}|{text}", f"%Y|{self._time_format}")

    def _parse_without_format(self, value: Any) -> Any:
        is_first_value, self._is_first_value = self._is_first_value, False
        if isinstance(value, date) or (isinstance(value, str) and value[4:5] in ("-", "/") and value[:4].isdecimal()):
            return datetime.fromisoformat(str(value).replace("/", "-"))
        seconds = _to_number(value)
        for lower_bound, upper_bound, description, time_format in _AMBIGUOUS_RANGES if is_first_value else ():
            if lower_bound <= seconds < upper_bound:
                advice = f"give --time-format {time_format}, or s for seconds"
                raise InputError(f"the time {value} may be {description}; {advice}")
        return seconds

    def _convert_from_units(self, unit_count: float) -> Any:
        if self._time_format == "s":
            return unit_count
        if self._time_format == "excel":  # Its fractional days have millisecond precision.
            return _EXCEL_EPOCH + timedelta(milliseconds=round(unit_count * 86_400_000))
        if self._time_format == "ms":
            return _UNIX_EPOCH + timedelta(milliseconds=unit_count)
        return _UNIX_EPOCH + timedelta(microseconds=unit_count if self._time_format == "us" else unit_count // 1000)


def _to_number(value: Any) -> Any:
    if isinstance(value, str):
        value = int(value) if value.isdecimal() else parse_number(value)
    if type(value) not in (int, float):
        raise ValueError("not a number")
    return value
