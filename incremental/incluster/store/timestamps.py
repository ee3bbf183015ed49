"""Timestamps and durations, in seconds."""

import sys
from datetime import UTC, datetime, timedelta
from numbers import Integral, Real
from typing import Any

import numpy as np

from incluster.errors import InputError
from incluster.runtime.validation import validate_non_negative

Time = float | datetime | np.datetime64
Duration = float | timedelta | np.timedelta64

DEFAULT_MAX_CLOCK_SKEW = timedelta(hours=15)
"""A naive local time is up to 14 hours ahead of UTC, and its clock may be an hour fast."""

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class DateTimestamp(float):
    """Unix time that was converted from a datetime, and so represents an integer number of microseconds."""

    __slots__ = ()


def validate_time(value: Any) -> float:
    """Convert a time to seconds. Integers stay exact. A naive datetime is read as UTC, which has no DST transitions."""
    if type(value) in (int, float) and abs(value) <= sys.float_info.max:  # The checks of abstract classes are slow.
        seconds: float = value
        return seconds
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, datetime) and value == value:
        return DateTimestamp((value.replace(tzinfo=value.tzinfo or UTC) - EPOCH) // _MICROSECOND / 1e6)
    if isinstance(value, Real) and not isinstance(value, bool | np.timedelta64):
        seconds = int(value) if isinstance(value, Integral) else float(value)
        if abs(seconds) <= sys.float_info.max:  # Also false for NaN.
            return seconds
    raise InputError(f"a time must be a finite number of seconds or a datetime, not {value!r}")


def validate_duration(parameter: str, value: Any) -> float:
    if isinstance(value, np.timedelta64):
        value = value / np.timedelta64(1, "s")
    return validate_non_negative(parameter, value.total_seconds() if isinstance(value, timedelta) else value)


def serialize_time(time: float | None) -> Any:
    """Convert `time` to built-in values, for a pickle or JSON."""
    return {"date": float(time)} if type(time) is DateTimestamp else time


def deserialize_time(value: Any) -> Any:
    return DateTimestamp(value["date"]) if type(value) is dict else value


def has_expired(time: float, now: float, max_age: float) -> bool:
    return time < now and (round(now - time, 6) if type(now) is DateTimestamp else now - time) > max_age
