"""Detection of the summary rows that a spreadsheet adds below its data, such as "Total" and "Average"."""

import re
from collections.abc import Iterable

import numpy as np

from incluster.cli import output
from incluster.cli.readers.csv_rows import ParsedRow
from incluster.cli.readers.number_parsing import parse_number
from incluster.errors import InputError
from incluster.runtime.arrays import Float64Array2D

_ENGLISH_TOTAL_LABELS = {"total", "totals", "grand total", "subtotal"}
_TOTAL_LABELS = _ENGLISH_TOTAL_LABELS | {"totale", "totaal", "summe", "gesamt", "итого", "合计", "合計"}
# These are also plausible keys, so they mark a summary row only if its values match.
_AMBIGUOUS_LABELS = {"sum", "average", "mean"}
_ALL_LABELS = {label + suffix for label in _TOTAL_LABELS | _AMBIGUOUS_LABELS for suffix in ("", ":")}
_FRACTION = re.compile(r"[.,](\d+)$")


class TotalsRowDetector:
    """Keeps running column sums, to distinguish a summary row from a point that has the same label."""

    def __init__(self, coordinate_columns: list[int], policy: str | None) -> None:
        self._coordinate_columns, self._policy = coordinate_columns, policy
        self._column_sums, self._row_count = np.zeros(len(coordinate_columns)), 0

    def add_points(self, points: Float64Array2D) -> None:
        with np.errstate(all="ignore"):  # The engine reports non-finite values.
            sums = np.einsum("ij->j", points)
            self._column_sums += np.nansum(points, axis=0) if np.isnan(sums).any() else sums
        self._row_count += len(points)

    def has_label(self, cells: Iterable[str]) -> bool:
        return self._policy != "keep" and not _ALL_LABELS.isdisjoint(map(str.lower, cells))

    def should_skip_row(self, row: ParsedRow, decimal_mark: str | None) -> bool:
        """`row` must start with a label, and all points above it must have been added."""
        label, cells = next(filter(None, row.cells)), [row.cells[index] for index in self._coordinate_columns]
        cell_by_axis = {axis: cell for axis, cell in enumerate(cells) if cell not in ("", label)}
        is_sum = self._matches_column_sums(cell_by_axis, 1, decimal_mark)
        is_mean = self._matches_column_sums(cell_by_axis, self._row_count, decimal_mark)
        if self._policy == "skip" or is_sum or is_mean:
            output.print_diagnostic(f"line {row.line_number} is skipped, as the {label!r} of the rows above")
            return True
        if label.lower().rstrip(":") in _AMBIGUOUS_LABELS:
            return False
        raise InputError(
            f"line {row.line_number}: {label!r} looks like a total, but is not the sum of the rows above; "
            "give --totals skip, or --totals keep if it is a point"
        )

    def _matches_column_sums(self, cell_by_axis: dict[int, str], divisor: int, decimal_mark: str | None) -> bool:
        """Return whether each cell is its column's sum divided by `divisor`, to the cell's printed precision."""
        if self._row_count < 2:
            return False
        for axis, cell in cell_by_axis.items():
            value, fraction = parse_number(cell, decimal_mark), _FRACTION.search(cell)
            tolerance = 0.5 * 10.0 ** -(len(fraction[1]) if fraction else 0)
            if value is None or not abs(self._column_sums[axis] / divisor - value) <= tolerance + 1e-9 * abs(value):
                return False
        return True
