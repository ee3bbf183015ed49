"""Coordinate column names, by which the columns of later data frames are matched to those of the first."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from incluster.errors import InputError
from incluster.metrics.base import Metric
from incluster.metrics.coordinate_names import order_latitude_longitude
from incluster.metrics.formulas import HAVERSINE

Names = tuple[str, ...]

PLAIN_NUMBER_TYPES = {float, int}
_PLAIN_TYPES = {list, tuple, np.ndarray}
_TABULAR_ATTRIBUTES = "__arrow_c_stream__", "__arrow_c_array__", "iloc", "collect_schema"
_POLARS_DEFAULT_PREFIX = re.compile(r"^column_(?=\d+$)")


def is_tabular(value_type: type) -> bool:
    """Return whether `value_type` is a data frame or a series, without importing any data frame library."""
    return value_type not in _PLAIN_TYPES and any(hasattr(value_type, name) for name in _TABULAR_ATTRIBUTES)


@dataclass(slots=True)
class ColumnNames:
    """`names` is None until the first frame. An array is always read by position."""

    names: Names | None = None

    def match_labels(self, labels: Sequence[Any], metric: Metric | None) -> list[int]:
        """Return the index in `labels` of each coordinate's column. The first call stores `labels` as `names`.

        The default labels 0, 1, ... carry no names, so default and named columns are matched by position.
        """
        actual, expected = normalize_labels(labels), self.names
        if expected is None or (_are_default(expected) and not _are_numbers(actual)):
            is_geographic = metric is not None and metric.kind == HAVERSINE and len(actual) == 2
            is_named = not _are_numbers(actual)
            order = order_latitude_longitude(actual) if is_geographic and is_named else range(len(actual))
            self.names = tuple(actual[index] for index in order)
            return list(order)
        if actual == expected or (_are_default(actual) and not _are_numbers(expected)):
            return list(range(len(actual)))
        return _find_permutation(actual, expected)

    def order_plain_values(self, features: dict[Any, Any]) -> list[float] | None:
        """A fast path for a dict that maps exactly `names` to floats or ints. Return None for any other."""
        if self.names is None or len(features) != len(self.names) or features.keys() != {*self.names}:
            return None
        values = [features[name] for name in self.names]
        return values if {*map(type, values)} <= PLAIN_NUMBER_TYPES else None

    def match_series_index(self, index: Sequence[Any], metric: Metric | None) -> list[int]:
        """As `match_labels`, except that numbers and timestamps, which may label rows, never set `names`."""
        if any(isinstance(label, str | tuple) for label in index):
            return self.match_labels(index, metric)
        actual, expected = normalize_labels(index), self.names
        if expected is None or actual == expected or sorted(actual) != sorted(expected):
            return list(range(len(actual)))
        if set(actual) == set(map(str, range(len(actual)))):
            raise InputError(
                f"the series index {_format_names(actual)} may be row numbers or the columns {_format_names(expected)}"
                "; pass .to_numpy() to match by position, or reorder it with .sort_index() or .loc to match by label"
            )
        return _find_permutation(actual, expected)

    def match_fields(self, fields: Names, metric: Metric | None) -> list[int]:
        """As `match_labels`, for a named tuple. `namedtuple` renames a field that is no identifier to `_<index>`."""
        if fields[:1] == ("Index",):
            raise InputError("the field 'Index' is a data frame's index, not a coordinate; use itertuples(index=False)")
        is_renamed = [field == f"_{index}" for index, field in enumerate(fields)]
        if all(is_renamed):
            return list(range(len(fields)))
        if not any(is_renamed):
            return self.match_labels(fields, metric)
        names = self.names if self.names and len(self.names) == len(fields) else fields
        labels = [names[index] if is_renamed[index] else field for index, field in enumerate(fields)]
        return ColumnNames(self.names).match_labels(labels, metric)  # A copy, so incomplete names are not stored.


def normalize_labels(labels: Sequence[Any]) -> Names:
    """Convert labels to strings, which JSON can store. polars' default `column_0` equals pandas' default `0`."""
    return tuple(_POLARS_DEFAULT_PREFIX.sub("", str(label)) for label in labels)


def _are_numbers(names: Names) -> bool:
    return all(map(str.isdecimal, names))


def _are_default(names: Names) -> bool:
    return all(name == str(index) for index, name in enumerate(names))


def _find_permutation(actual: Names, expected: Names) -> list[int]:
    index_of = {name: index for index, name in enumerate(actual)}
    if sorted(actual) != sorted(expected):
        raise InputError(
            f"the columns are {_format_names(actual)}, but earlier points had the columns {_format_names(expected)}"
            f"{_format_difference(actual, expected)}; "
            "select or rename the columns, or pass an array to match them by position"
        )
    if len(index_of) < len(actual):
        raise InputError(
            f"the columns {_format_names(actual)} repeat a name, so they must be in the order {_format_names(expected)}"
        )
    return [index_of[name] for name in expected]


def _format_difference(actual: Names, expected: Names) -> str:
    differences = {"missing": {*expected} - {*actual}, "unexpected": {*actual} - {*expected}}
    return "".join(f"; {kind}: {_format_names(tuple(sorted(names)))}" for kind, names in differences.items() if names)


def _format_names(names: Names, limit: int = 12) -> str:
    return repr(list(names[:limit])) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")
