"""Type inference that converts arbitrary point attributes to named columns of one type each."""

import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from incluster.runtime.arrays import Int32Array

SCALAR_TYPES = {bool: "BOOL", int: "INT64", float: "DOUBLE", str: "STRING", datetime: "TIMESTAMP", date: "DATE"}
RESERVED_NAMES = frozenset(
    {"*", "rowid", "_id", "_label", "_src", "_dst", "_direction", "_length", "_nodes", "_rels"}
    | {"_place_holder", "_row_offset", "_src_offset", "_dst_offset"}
)
"""Property names that Ladybug reserves."""
_BATCH_ROWS = 4096
_TYPES_WITH_NAN = float, np.floating, datetime, np.datetime64


class Column(NamedTuple):
    type_name: str  # The Cypher type, such as INT64 or STRING[].
    values: list[Any] | NDArray[Any]  # None is a missing value.

    def take_rows(self, row_indices: Int32Array) -> Column:
        """Return the rows at `row_indices`. The column must contain scalars, with no missing value."""
        dtype = np.int64 if self.type_name == "INT64" else object
        return Column(self.type_name, np.array(self.values, dtype)[row_indices])

    def to_list(self) -> list[Any]:
        """Return the values in a new list."""
        return self.values.copy() if isinstance(self.values, list) else list(self.values.tolist())

    def is_untyped(self) -> bool:
        """Whether every value is missing or an empty list, so that the type is only the default."""
        return self.type_name.startswith("STRING") and all(value in (None, []) for value in self.values)

    def to_scalars(self, rows: slice) -> list[Any]:
        """Return the values in `rows` as numbers, booleans or strings, for formats that have no other type."""
        values = self.values[rows]
        if self.type_name in ("BOOL", "INT64", "DOUBLE", "STRING"):
            return values if isinstance(values, list) else values.tolist()
        return [None if value is None else to_text(value) for value in values]

    def to_arrow(self, *, keep_time_zone: bool = False) -> Any:
        """Zoned timestamps are converted to UTC. With `keep_time_zone`, a column that has any is declared as UTC."""
        import pyarrow as pa

        if self.type_name == "UUID":  # Ladybug parses the text.
            return pa.array(map(str, self.values), pa.string())
        arrow_aliases = {"TIMESTAMP": "timestamp[us]", "DATE": "date32"}
        item_type_name = self.type_name.removesuffix("[]")
        arrow_type = pa.type_for_alias(arrow_aliases.get(item_type_name, item_type_name))
        if keep_time_zone and item_type_name == "TIMESTAMP" and any(map(_has_time_zone, self.values)):
            arrow_type = pa.timestamp("us", "UTC")
        if isinstance(self.values, np.ndarray) and self.values.ndim == 2:
            offsets = np.arange(len(self.values) + 1) * self.values.shape[1]
            return pa.LargeListArray.from_arrays(offsets, pa.array(self.values.ravel(), arrow_type))
        return pa.array(self.values, arrow_type if item_type_name == self.type_name else pa.list_(arrow_type))


Table = dict[str, Column]


def iter_scalar_rows(table: Table) -> Iterator[tuple[Any, ...]]:
    """Yield the rows of `table`. They are converted in batches, since Python numbers are larger than array items."""
    columns = list(table.values())
    for start in range(0, len(columns[0].values), _BATCH_ROWS):
        yield from zip(*(column.to_scalars(slice(start, start + _BATCH_ROWS)) for column in columns), strict=True)


def build_attribute_columns(records: Sequence[Mapping[Any, Any] | None], existing_names: Iterable[str]) -> Table:
    """Build a column for each attribute name in `records`."""
    attribute_dicts = [record or {} for record in records]
    names = dict.fromkeys(name for record in attribute_dicts for name in record)
    return {
        column_name: infer_column([record.get(name) for record in attribute_dicts])
        for name, column_name in assign_column_names(names, existing_names).items()
    }


def assign_column_names(names: Collection[Any], existing_names: Iterable[str]) -> dict[Any, str]:
    """Return the column name of each attribute in `names`, in the same order.

    A name that is reserved or in `existing_names`, ignoring case, gets the prefix `attr_`.
    """
    used_names = {"", *RESERVED_NAMES, *existing_names}
    escaped_names = {name: escape_surrogates(str(name)).replace("\0", r"\x00") for name in names}
    column_names = {}
    # In this order, a prefixed name never displaces an attribute's original name, and lower case takes precedence.
    names_by_precedence = sorted(escaped_names.items(), key=lambda item: (-item[1].count("attr_"), item[1].swapcase()))
    for name, column_name in names_by_precedence:
        while column_name.lower() in used_names:
            column_name = f"attr_{column_name}"
        used_names.add(column_name.lower())
        column_names[name] = column_name
    return {name: column_names[name] for name in names}


def infer_column(values: list[Any]) -> Column:
    """Return a column of the type that represents every value exactly, or a STRING column if there is none."""
    if not {*map(type, values)} <= {bool, int, str, type(None)}:
        values = [None if is_missing(value) else to_builtin(value) for value in values]
    non_null_values = [value for value in values if value is not None]
    if (type_name := _infer_scalar_type(non_null_values)) == "DOUBLE":
        return Column(type_name, [None if value is None else float(value) for value in values])
    if type_name not in (None, "STRING"):
        return Column(str(type_name), values)
    if non_null_values and all(type(value) is list for value in non_null_values):
        item_column = infer_column([item for value in non_null_values for item in value if not isinstance(item, list)])
        if sum(map(len, non_null_values)) == len(item_column.values):
            item_iterator = iter(item_column.values)
            lists = [value and [next(item_iterator) for _ in value] for value in values]
            return Column(f"{item_column.type_name}[]", lists)
    return Column("STRING", [None if value is None else to_text(value) for value in values])


def to_builtin(value: Any) -> Any:
    """Convert NumPy types and subclasses to built-in types, other collections to lists, and zoned times to UTC."""
    if type(value) in (bool, int, float, str, type(None)):
        return value
    if type(value) is list:
        return [*map(to_builtin, value)]
    if isinstance(value, np.datetime64):
        return value.astype("datetime64[us]").item()
    if isinstance(value, np.timedelta64):
        return value.astype("timedelta64[us]").item()
    if isinstance(value, np.ndarray):
        return to_builtin(value[()]) if value.ndim == 0 else [*map(to_builtin, value)]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, datetime) and not is_missing(value):
        timestamp = value.astimezone(UTC) if value.tzinfo else value
        return datetime.combine(timestamp.date(), timestamp.timetz())
    if isinstance(value, timedelta):
        return timedelta(value.days, value.seconds, value.microseconds)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, UUID):
        return UUID(int=value.int)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, Mapping):
        return {str(name): to_builtin(item) for name, item in value.items()}
    if isinstance(value, list | tuple | range | Set):
        return [*map(to_builtin, sorted(value, key=repr) if isinstance(value, Set) else value)]
    return str.__str__(value) if isinstance(value, str) else value


def to_text(value: Any) -> str:
    """Format `value` as a string, using JSON for numbers, booleans and collections."""
    is_json = isinstance(value, int | float | list | dict)
    if isinstance(value, list | dict):
        value = _quote_non_finite(value)
    return escape_surrogates(json.dumps(value, ensure_ascii=False, default=str) if is_json else str(value))


def escape_surrogates(text: str) -> str:
    """Replace each lone surrogate, which UTF-8 cannot encode, with its backslash escape."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def fits_int64(numbers: Sequence[int]) -> bool:
    return min(numbers, default=0) >= -(2**63) and max(numbers, default=0) < 2**63


def is_missing(value: Any) -> bool:
    """Whether `value` is NaN, NaT or NA, which data frames use for missing values."""
    if isinstance(value, _TYPES_WITH_NAN):
        return bool(value != value)
    return type(value).__name__ == "NAType"


def _quote_non_finite(value: Any) -> Any:
    """Replace non-finite floats, which JSON lacks, with the strings "Infinity", "-Infinity" and "NaN"."""
    if isinstance(value, dict):
        return {name: _quote_non_finite(item) for name, item in value.items()}
    if isinstance(value, list):
        return [*map(_quote_non_finite, value)]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _has_time_zone(value: Any) -> bool:
    return any(map(_has_time_zone, value)) if type(value) is list else value is not None and value.tzinfo is not None


def _infer_scalar_type(values: list[Any]) -> str | None:
    types = {*map(type, values)}
    if types == {int, float}:
        return "DOUBLE" if all(type(value) is float or abs(value) <= 2**53 for value in values) else None
    if len(types) != 1 or (types == {int} and not fits_int64(values)):
        return None
    return SCALAR_TYPES.get(types.pop())
