"""Matching an input's columns to the schema that a database stores."""

from collections.abc import Sequence

from incluster.cli import output
from incluster.cli.readers.columns import MAX_NAMES_IN_ERROR, ColumnSample, normalize_name
from incluster.cli.readers.schema import Schema
from incluster.errors import InputError


def match_stored_columns(columns: Sequence[ColumnSample], stored: Schema, stored_indices: list[int]) -> list[int]:
    """Match by name, or by position if either input has no names. Return an empty list unless all columns match."""
    if [column.name for column in columns] == stored.names:
        return list(stored_indices)
    indices_by_name: dict[str, list[int]] = {}
    for index, column in enumerate(columns):
        indices_by_name.setdefault(normalize_name(column.name), []).append(index)
    if not any(stored.names) or not any(indices_by_name):
        if len(columns) == len(stored.names) and all(columns[index].numeric_values for index in stored.coordinates):
            return list(stored_indices)
        return []
    matches = [indices_by_name.get(normalize_name(stored.names[index]), []) for index in stored_indices]
    return [match[0] for match in matches] if all(len(match) == 1 for match in matches) else []


def find_stored_column(
    columns: Sequence[ColumnSample], stored: Schema, stored_index: int | None, option: str
) -> int | None:
    """Return the index of the column that matches the one stored for `option`. Print a diagnostic if none does."""
    if stored_index is None:
        return None
    if matches := match_stored_columns(columns, stored, [stored_index]):
        return matches[0]
    label = stored.names[stored_index] or stored_index + 1
    output.print_diagnostic(f"the database was created with {option} {label}, which this input lacks")
    return None


def reject_mismatched_coordinates(schema: Schema, stored: Schema, is_explicit: bool) -> None:
    """An explicit `--columns` may map new names to the stored ones, but may not move a stored name to another axis."""
    actual, expected = _list_coordinate_names(schema), _list_coordinate_names(stored)
    is_moved = any(name != other and name in expected for name, other in zip(actual, expected, strict=False))
    if is_moved or (actual != expected and not is_explicit):
        raise InputError(
            f"the database's coordinates are {', '.join(expected[:MAX_NAMES_IN_ERROR])}, "
            f"but this input and its reading options give {', '.join(actual[:MAX_NAMES_IN_ERROR])}; "
            "list the matching columns, in the database's order, with --columns"
        )


def _list_coordinate_names(schema: Schema) -> list[str]:
    return [normalize_name(schema.names[index]) for index in schema.coordinates]
