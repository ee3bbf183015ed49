"""Dates and UUIDs in JSON, as objects with one tag, such as `{"$date": "2024-05-01"}`.

In a tagged value, a dict key that starts with `$` gets a second one, so that no dict can be read as a tag.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime, timezone
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from incluster.errors import InputError

SCALAR_TYPES = {str, int, float, bool, type(None)}


def normalize_scalar(value: Any) -> Any:
    """Return a JSON scalar, `date`, `datetime` or `UUID` that equals `value`, or raise `InputError`."""
    if type(value) in SCALAR_TYPES or type(value) in (date, UUID):
        return value
    if isinstance(value, np.generic) and value.dtype.kind in "biufU" and type(value.item()) in SCALAR_TYPES:
        return value.item()
    if isinstance(value, np.datetime64):
        converted = value.astype("datetime64[D]" if value.dtype == "datetime64[D]" else "datetime64[us]")
        if converted == value and isinstance(converted.item(), date):
            return converted.item()
    elif isinstance(value, datetime):
        if value == value and not getattr(value, "nanosecond", 0):  # pandas has NaT, and nanoseconds.
            return _normalize_datetime(value)
    elif isinstance(value, UUID):
        return UUID(int=value.int)
    raise InputError(
        "a durable engine stores JSON (strings, numbers, None, lists and dicts), UUIDs, dates, and datetimes in whole "
        f"microseconds, not the {type(value).__name__} {value!r}"
    )


def _normalize_datetime(value: datetime) -> datetime:
    """A time zone other than a named `ZoneInfo` becomes its UTC offset at that time."""
    zone = value.tzinfo
    if not (isinstance(zone, ZoneInfo) and zone.key):
        zone = None if (offset := value.utcoffset()) is None else timezone(offset)
    return datetime.combine(value.date(), value.time(), zone)


def add_tags(value: Any) -> Any:
    """Return `value` as plain JSON."""
    if type(value) in SCALAR_TYPES:
        return value
    if isinstance(value, list | tuple):
        return [*map(add_tags, value)]
    if isinstance(value, Mapping):
        return {f"${name}" if str(name).startswith("$") else name: add_tags(item) for name, item in value.items()}
    match value := normalize_scalar(value):
        case UUID():
            return {"$uuid": str(value)}
        case datetime():
            return {"$datetime": [value.isoformat(), getattr(value.tzinfo, "key", None), value.fold]}
        case date():
            return {"$date": value.isoformat()}
    return value


def remove_tags(value: Any) -> Any:
    """Invert `add_tags`."""
    if type(value) is list:
        return [*map(remove_tags, value)]
    if type(value) is not dict:
        return value
    if len(value) == 1 and (parse_value := _PARSERS.get(tag := next(iter(value)))):
        return parse_value(value[tag])
    return {name.removeprefix("$"): remove_tags(item) for name, item in value.items()}


def _parse_datetime(fields: list[Any]) -> datetime:
    text, zone_name, fold = fields
    value = datetime.fromisoformat(text).replace(fold=fold)
    with suppress(ZoneInfoNotFoundError):  # If this machine lacks the zone, the UTC offset gives the same instant.
        return value.replace(tzinfo=ZoneInfo(zone_name)) if zone_name else value
    return value


_PARSERS: dict[str, Callable[[Any], Any]] = {"$uuid": UUID, "$date": date.fromisoformat, "$datetime": _parse_datetime}
