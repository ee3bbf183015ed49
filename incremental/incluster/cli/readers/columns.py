"""Samples of an input's columns: their lookup by name or number, and their description in messages."""

import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from incluster.errors import InputError

MAX_NAMES_IN_ERROR = 30
_MAX_NAMES_IN_DIAGNOSTIC = 8


class ColumnSample(NamedTuple):
    name: str | None
    numeric_values: Sequence[Any] | None  # The sampled values; None if the column is not numeric.
    is_empty: bool = False  # All sampled values are missing.


def normalize_name(name: str | None) -> str:
    return unicodedata.normalize("NFKC", name or "").strip().casefold()


def find_column(columns: Sequence[ColumnSample], name: str) -> int:
    """Return the index of the column that `name` denotes: exactly, after normalization, or as a number from 1."""
    variants = normalize_name(name), f"#{normalize_name(name)}"  # A header may be marked as a comment.
    matches = [index for index, column in enumerate(columns) if column.name == name] or [
        index for index, column in enumerate(columns) if column.name and normalize_name(column.name) in variants
    ]
    if len(matches) > 1:
        raise InputError(f"{len(matches)} columns are named {name!r}; give the number of the one to use")
    if matches:
        return matches[0]
    if name.strip().isdecimal() and 1 <= int(name) <= len(columns):
        return int(name) - 1
    labels = (column.name or str(number) for number, column in enumerate(columns[:MAX_NAMES_IN_ERROR], 1))
    raise InputError(f"there is no column {name!r}; the columns are {', '.join(labels)}")


def describe_column(columns: Sequence[ColumnSample], index: int) -> str:
    return describe_columns(columns, [index])


def describe_columns(columns: Sequence[ColumnSample], indices: list[int]) -> str:
    listed = indices[:_MAX_NAMES_IN_DIAGNOSTIC]
    labels = (repr(columns[index].name) if columns[index].name else str(index + 1) for index in listed)
    suffix = f" and {len(indices) - len(listed):,} more" if len(indices) > len(listed) else ""
    return f"{'columns' if len(indices) > 1 else 'column'} {', '.join(labels)}{suffix}"
