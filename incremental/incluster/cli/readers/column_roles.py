"""The role of each column, in any format: coordinate, key, time, weight or attribute."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from incluster.cli import output
from incluster.cli.readers.ambiguous_columns import reject_ambiguous_columns
from incluster.cli.readers.chunk import Chunk
from incluster.cli.readers.columns import ColumnSample, describe_column, describe_columns, find_column
from incluster.cli.readers.number_parsing import is_missing, is_number
from incluster.cli.readers.read_options import SKIP_ADVICE, ReadOptions
from incluster.cli.readers.schema import Schema
from incluster.cli.readers.schema_matching import (
    find_stored_column,
    match_stored_columns,
    reject_mismatched_coordinates,
)
from incluster.cli.readers.timestamp_parser import TimestampParser
from incluster.errors import InputError
from incluster.metrics.coordinate_names import find_latitude_longitude, order_latitude_longitude
from incluster.runtime.arrays import Float64Array

type ColumnGetter = Callable[[int], list[Any]]
"""Maps a column index to the column's values, with None for a missing value."""


class ColumnRoles(NamedTuple):
    """The column indices of each role."""

    schema: Schema
    attr_columns: dict[str, int]
    timestamp_parser: TimestampParser
    # The descriptions, by index, of the columns that have been empty so far in a streaming input.
    untyped_columns: dict[int, str]
    skips_missing: bool

    def build_chunk(
        self,
        points: NDArray[Any],
        get_column: ColumnGetter,
        row_numbers: Sequence[int],
        row_unit: str = "line",
        is_missing: NDArray[np.bool_] | None = None,
    ) -> Chunk:
        """Under `--missing skip`, `is_missing` marks the incomplete `points`. By default, those have a NaN."""
        if self.skips_missing and is_missing is None:
            is_missing = np.isnan(points).any(axis=1)
        schema = self.schema
        chunk = Chunk(points, None, None, None, _to_array(row_numbers), schema, row_unit, is_missing=is_missing)
        self._check_untyped_columns(chunk, get_column)
        keys = None if schema.key is None else _validate_keys(chunk, get_column(schema.key))
        times = None if schema.time is None else self._parse_times(chunk, get_column(schema.time))
        weights = None if schema.weight is None else _validate_weights(chunk, get_column(schema.weight))
        attrs = [
            {name: value for name, value in zip(self.attr_columns, row, strict=True) if value is not None}
            for row in zip(*map(get_column, self.attr_columns.values()), strict=True)
        ]
        return replace(chunk, keys=keys, times=times, attrs=attrs or None, weights=weights)

    def _check_untyped_columns(self, chunk: Chunk, get_column: ColumnGetter) -> None:
        """Raise `InputError` if an untyped column's first value is a number: it should have been a coordinate."""
        for index, description in list(self.untyped_columns.items()):
            for row_index, value in enumerate(get_column(index)):
                if value is None or is_missing(str(value)):
                    continue
                if is_number(str(value)):
                    cause = f"{description} holds a number, but was empty in the first row"
                    raise chunk.create_row_error(row_index, f"{cause}; list the coordinates with --columns")
                del self.untyped_columns[index]
                break

    def _parse_times(self, chunk: Chunk, values: list[Any]) -> list[Any]:
        if self.skips_missing:
            values = [None if isinstance(value, str) and _is_missing_time(value) else value for value in values]
        _mark_missing_values(chunk, values, "time")
        times: list[Any] = []
        parse_timestamp = self.timestamp_parser.parse_timestamp
        try:
            times.extend(None if value is None else parse_timestamp(value) for value in values)
        except InputError as error:
            raise chunk.create_row_error(len(times), str(error)) from None
        return times


def _to_array(row_numbers: Sequence[int]) -> NDArray[np.int64]:
    if isinstance(row_numbers, range):  # `np.array` would iterate over it.
        return np.arange(row_numbers.start, row_numbers.stop)
    return np.array(row_numbers, np.int64)


def _is_missing_time(cell: str) -> bool:
    return is_missing(cell) or cell.casefold() in ("nan", "nat")


def _mark_missing_values(chunk: Chunk, values: list[Any], role: str) -> None:
    """Mark the rows whose value is None in `chunk.is_missing` or, without `--missing skip`, raise `InputError`."""
    if None in values:
        if chunk.is_missing is None:
            raise chunk.create_row_error(values.index(None), f"the {role} is missing{SKIP_ADVICE}")
        chunk.is_missing[[value is None for value in values]] = True


def _validate_keys(chunk: Chunk, keys: list[Any]) -> list[Any]:
    _mark_missing_values(chunk, keys, "key")
    if {*map(type, keys)} <= {int, str}:
        return keys
    return [key if key is None or type(key) is int else str(key) for key in keys]


def _validate_weights(chunk: Chunk, weights: list[Any]) -> Float64Array:
    _mark_missing_values(chunk, weights, "weight")
    for row_index, weight in enumerate(weights):
        if weight is not None and not (type(weight) in (int, float) and 0 < weight <= sys.float_info.max):
            raise chunk.create_row_error(row_index, f"the weight must be a positive, finite number, not {weight!r}")
    return np.array(weights, np.float64)


def assign_column_roles(columns: Sequence[ColumnSample], options: ReadOptions) -> ColumnRoles:
    stored = options.stored_schema
    key_column = _find_role_column(columns, options, "key")
    time_column = _find_role_column(columns, options, "time")
    weight_column = _find_role_column(columns, options, "weight")
    time_format = options.time_format or (stored.time_format if stored and options.time is None else None)
    candidates = [index for index in range(len(columns)) if index not in (key_column, time_column, weight_column)]
    specified_coordinates = _find_specified_coordinates(columns, options)
    coordinates = specified_coordinates or _infer_coordinates(columns, candidates, options)
    names = [column.name for column in columns]
    schema = Schema(names, coordinates, key_column, time_column, time_format, weight=weight_column)
    if stored and stored.has_names and schema.has_names:
        reject_mismatched_coordinates(schema, stored, is_explicit=options.columns is not None)

    unused = sorted(set(candidates) - set(coordinates))
    if options.columns is None and not options.is_matrix and (len(columns) > 1 or columns[0].name):
        template = "; keeping {} as attributes" if options.keeps_attrs else "; ignoring {}"
        suffix = template.format(describe_columns(columns, unused)) if unused else ""
        output.print_diagnostic(f"the coordinates are {describe_columns(columns, coordinates)}{suffix}")
    attr_columns = _assign_attribute_names(columns, unused if options.keeps_attrs else ())
    untyped_columns = {}
    if options.is_streaming and not specified_coordinates and not options.is_geographic:
        untyped_columns = {index: describe_column(columns, index) for index in unused if columns[index].is_empty}
    return ColumnRoles(schema, attr_columns, TimestampParser(time_format), untyped_columns, options.skips_missing)


def _find_role_column(columns: Sequence[ColumnSample], options: ReadOptions, role: str) -> int | None:
    """Return the index of the column that the option `--{role}` names. It defaults to the stored one."""
    if (name := getattr(options, role)) is not None:
        return find_column(columns, name)
    stored = options.stored_schema
    return find_stored_column(columns, stored, getattr(stored, role), f"--{role}") if stored else None


def _find_specified_coordinates(columns: Sequence[ColumnSample], options: ReadOptions) -> list[int]:
    """Return the columns that `--columns` or else the stored schema selects; an empty list if neither does."""
    if options.columns is not None:
        coordinates = [find_column(columns, name) for name in options.columns]
        if len(set(coordinates)) < len(coordinates):
            raise InputError("--columns lists a column twice")
    else:
        stored = options.stored_schema
        coordinates = match_stored_columns(columns, stored, stored.coordinates) if stored else []
    return _order_geographic_columns(columns, coordinates, options)


def _infer_coordinates(columns: Sequence[ColumnSample], candidates: list[int], options: ReadOptions) -> list[int]:
    coordinates = [index for index in candidates if columns[index].numeric_values is not None]
    if not coordinates:
        raise InputError("no column holds numbers; in JSON and Parquet, digits in a string are text")
    if options.is_geographic and (pair := find_latitude_longitude([columns[index].name for index in coordinates])):
        coordinates = [coordinates[position] for position in pair]
    if not options.is_matrix:
        reject_ambiguous_columns(columns, coordinates)
    return _order_geographic_columns(columns, coordinates, options, requires_names=True)


def _order_geographic_columns(
    columns: Sequence[ColumnSample], coordinates: list[int], options: ReadOptions, requires_names: bool = False
) -> list[int]:
    """Under haversine, put latitude first. Inconclusive names keep the order, or raise if `requires_names`."""
    if not options.is_geographic or len(coordinates) != 2:
        return coordinates
    try:
        order = order_latitude_longitude([columns[index].name for index in coordinates])
    except InputError as error:
        if requires_names:
            raise InputError(f"{error}, or list them with --columns, latitude first") from None
        return coordinates
    return [coordinates[position] for position in order]


def _assign_attribute_names(columns: Sequence[ColumnSample], indices: Iterable[int]) -> dict[str, int]:
    index_by_name: dict[str, int] = {}
    for index in indices:
        name = columns[index].name or f"column_{index + 1}"
        while name in index_by_name:
            name += f"_{index + 1}"
        index_by_name[name] = index
    return index_by_name
