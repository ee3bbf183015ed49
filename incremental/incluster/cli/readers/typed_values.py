"""Helpers for the formats whose values are typed: JSON Lines, Parquet and .npy."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from incluster.cli.readers.columns import ColumnSample
from incluster.cli.readers.read_options import ReadOptions
from incluster.errors import InputError, PointError
from incluster.metrics.base import Points
from incluster.metrics.registry import resolve_metric
from incluster.store.inputs import read_points


def create_column_sample(name: str | int, values: list[Any]) -> ColumnSample:
    """An integer `name` is a position in an array or a list. Such a column is unnamed, and always numeric."""
    is_numeric = isinstance(name, int) or any(type(value) in (int, float) for value in flatten_values(values))
    is_empty = all(value is None for value in values)
    return ColumnSample(name if isinstance(name, str) else None, values if is_numeric else None, is_empty)


def flatten_values(values: Iterable[Any]) -> list[Any]:
    flattened: list[Any] = []
    for value in values:
        flattened += value if type(value) is list else value.tolist() if isinstance(value, np.ndarray) else [value]
    return flattened


class PointValidator:
    """Converts the successive blocks of one input to points of one dimension."""

    def __init__(self, options: ReadOptions, row_unit: str = "line") -> None:
        self._metric = resolve_metric("bit_hamming" if options.has_hashes else "euclidean")
        self._dtype = np.uint64 if options.has_hashes else np.float64
        self._skips_missing, self._row_unit = options.skips_missing, row_unit
        self._dimension: int | None = None

    def validate_rows(self, rows: Any, row_numbers: Sequence[int]) -> tuple[Points, NDArray[np.bool_] | None]:
        """Return the points and, under `--missing skip`, a mask of those that only stand in for an incomplete row."""
        if not self._skips_missing:
            return self._read_points(rows, row_numbers), None
        is_missing = _find_incomplete_rows(rows)
        indices = np.flatnonzero(~is_missing).tolist()
        if not indices:
            return np.zeros((len(rows), self._dimension or 1), self._dtype), is_missing
        complete_rows = rows[indices] if isinstance(rows, np.ndarray) else [rows[index] for index in indices]
        complete_points = self._read_points(complete_rows, [row_numbers[index] for index in indices])
        points = np.zeros((len(rows), complete_points.shape[1]), self._dtype)
        points[indices] = complete_points
        return points, is_missing

    def _read_points(self, rows: Any, row_numbers: Sequence[int]) -> Points:
        try:
            points = read_points(rows, self._metric, self._dimension)
        except PointError as error:
            raise InputError(f"{self._row_unit} {row_numbers[error.row]}: {error.cause}") from None
        self._dimension = points.shape[1] if len(points) else self._dimension
        return points.astype(self._dtype, copy=False)  # An empty batch of hashes is float64.


def _find_incomplete_rows(rows: Any) -> NDArray[np.bool_]:
    if isinstance(rows, np.ndarray) and rows.dtype != object:
        return np.asarray(np.isnan(rows).any(axis=1))
    flat_rows = (flatten_values(row if isinstance(row, tuple) else [row]) for row in rows)
    return np.array([any(value is None or value != value for value in row) for row in flat_rows], bool)
