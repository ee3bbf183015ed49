"""Detection of latitude and longitude columns by name, shared by data frames and the command line."""

import re
from collections.abc import Sequence

from incluster.errors import InputError

_LATITUDE_WORDS, _LONGITUDE_WORDS = {"lat", "latitude"}, {"lon", "lng", "long", "longitude"}
_LATITUDE, _LONGITUDE = 0, 1


def split_words(name: str) -> set[str]:
    """Return the words of a column name in lower case, as in `lon_deg`, `Lon (°)` and `decimalLongitude`."""
    return {word.casefold() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def find_latitude_longitude(names: Sequence[str | None]) -> list[int]:
    """Return the indices of the only latitude column and the only longitude column in `names`; otherwise `[]`."""
    words = [split_words(name or "") for name in names]
    latitudes = [index for index, name_words in enumerate(words) if name_words & _LATITUDE_WORDS]
    longitudes = [index for index, name_words in enumerate(words) if name_words & _LONGITUDE_WORDS]
    return latitudes + longitudes if len(latitudes) == len(longitudes) == 1 and latitudes != longitudes else []


def order_latitude_longitude(names: Sequence[str | None]) -> list[int]:
    """Return the indices of two coordinate columns, latitude first. `y` is a latitude, and `x` a longitude.

    Two unnamed columns keep their order. Raise `InputError` if the names do not determine the order.
    """
    if not any(names):
        return [0, 1]
    first, second = (_find_axes(name or "") for name in names)
    if first != second and len(first) < 2 and len(second) < 2:
        return [1, 0] if _LONGITUDE in first or _LATITUDE in second else [0, 1]
    raise InputError(
        f"metric haversine needs latitude and longitude, but the column names {list(names)!r} do not show "
        "which is which; rename the columns to 'latitude' and 'longitude'"
    )


def _find_axes(name: str) -> set[int]:
    """Return the axes that `name` refers to. `x` and `y` count only if no other word names an axis."""
    words = split_words(name)
    for axis_word_sets in (_LATITUDE_WORDS, _LONGITUDE_WORDS), ({"y"}, {"x"}):
        if axes := {axis for axis, axis_words in enumerate(axis_word_sets) if words & axis_words}:
            return axes
    return set()
