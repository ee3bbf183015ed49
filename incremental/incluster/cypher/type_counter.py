"""Incremental type inference for a column whose values are added and removed."""

from collections import Counter
from typing import Any

from incluster.export.columns import Column, fits_int64, infer_column, is_missing, to_builtin


class TypeCounter:
    """Counts values by *kind*. Values of one kind are interchangeable in `infer_column`, so one stands for all."""

    def __init__(self) -> None:
        self.counts: Counter[object] = Counter()
        self._samples: dict[object, Any] = {}

    def add_values(self, values: list[Any]) -> None:
        kinds = list(map(_classify_value, values))
        self.counts.update(kinds)
        self._samples.update(zip(kinds, values, strict=True))

    def remove_values(self, values: list[Any]) -> None:
        for kind in map(_classify_value, values):
            self.counts[kind] -= 1
            if self.counts[kind] == 0:
                del self.counts[kind], self._samples[kind]

    def build_sample_column(self) -> Column:
        """Return a short column with the type of all counted values."""
        return infer_column(list(self._samples.values()))

    def convert_values(self, values: list[Any]) -> Column:
        """Return counted or missing `values`, converted to the type of all counted values."""
        column = infer_column([*self._samples.values(), *values])
        return Column(column.type_name, column.values[len(self._samples) :])


def _classify_value(value: Any) -> object:
    if type(value) is str or (type(value) is float and value == value):
        return type(value)
    if type(value) is not int:
        value = None if is_missing(value) else to_builtin(value)
    if type(value) is int:
        return int if abs(value) <= 2**53 else (int, fits_int64([value]))
    return frozenset(map(_classify_value, value)) if type(value) is list else type(value)
