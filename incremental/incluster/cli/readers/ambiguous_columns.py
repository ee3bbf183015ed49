"""Heuristics that detect a numeric column of ids or times, which would distort all distances as a coordinate."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from incluster.cli.readers.columns import ColumnSample, describe_column, normalize_name
from incluster.errors import InputError
from incluster.metrics.coordinate_names import split_words

_ID_NAME = re.compile(r"index|idx|row|no\.?|nr\.?|#|unnamed: 0|__index_level_0__")
_TIME_NAME = re.compile(r"date|datetime|time|timestamp|ts|when|\w+_at")


def reject_ambiguous_columns(columns: Sequence[ColumnSample], coordinates: list[int]) -> None:
    if len(columns) == 1:
        return
    for index in coordinates:
        is_time = _TIME_NAME.fullmatch(normalize_name(columns[index].name))
        if is_time or _is_likely_id_column(columns, index, coordinates):
            role, option = ("a time", "--time") if is_time else ("an id", "--key")
            raise InputError(
                f"{describe_column(columns, index)} looks like {role}, not a coordinate; "
                f"name it with {option}, or list the coordinates with --columns"
            )


def _is_likely_id_column(columns: Sequence[ColumnSample], index: int, coordinates: list[int]) -> bool:
    """Decide by the name, or by distinct integer values. A smaller sample needs more supporting evidence."""
    name = columns[index].name
    normalized_name = normalize_name(name)
    if name is not None and (_ID_NAME.fullmatch(normalized_name) or split_words(name) & {"id", "key"}):
        return True
    values = [value for value in columns[index].numeric_values or () if value is not None]
    if normalized_name in ("x", "y", "z") or not _are_integers(values) or len(set(values)) < len(values):
        return False
    is_pandas_index = name == "" and index == 0
    if normalized_name.endswith("id") or is_pandas_index:
        return True
    is_consecutive = all(value == previous + 1 for previous, value in pairwise(values))
    precedes_floats = index == 0 and not all(
        _are_integers(columns[other].numeric_values or ()) for other in coordinates
    )
    if len(values) >= 10:
        return is_consecutive or (precedes_floats and (name is None or values == sorted(values)))
    return len(values) >= 4 and is_consecutive and precedes_floats


def _are_integers(values: Iterable[Any]) -> bool:
    return all(type(value) in (int, float) and value % 1 == 0 for value in values)
