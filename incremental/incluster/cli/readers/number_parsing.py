"""Parsing of locale-formatted numbers: either decimal mark, thousands separators and Unicode signs."""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from incluster.errors import InputError
from incluster.runtime.arrays import Float64Array

_MISSING_VALUE_TOKENS = {"", "na", "n/a", "null", "none", "-", "?", "#n/a"}
_PLAIN_DECIMAL = re.compile(r"-?\d+(\.\d+)?")
_DATE = re.compile(r"\d+[./-]\d+[./-]\d+")
_FORMATTED_NUMBER = re.compile(r"[-+(\s$€£]*\d[\d.,\s'’]*[-%)°\s$€£]*")
_TO_ASCII = str.maketrans("−－＋．，’\xa0\u202f\u2009", "--+.,''''")
# A thousands separator is unambiguous if a fraction follows, or if it is an apostrophe or a fixed-width space.
_GROUPED_NUMBER_BY_MARK = {
    ".": re.compile(r"[-+]?\d{1,3}(([ ',]\d{3})+\.\d+|('\d{3})+)"),
    ",": re.compile(r"[-+]?\d{1,3}(([ '.]\d{3})+,\d+|('\d{3})+)"),
}
_AMBIGUOUS_GROUPING = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")


class NumberFormatError(ValueError):
    """The cell at `cell_index` is not a number."""

    def __init__(self, cell_index: int) -> None:
        super().__init__(cell_index)
        self.cell_index = cell_index


def parse_number(cell: str, decimal_mark: str | None = None, is_mark_explicit: bool = False) -> float | None:
    """Return the number in `cell`, or None.

    Without `decimal_mark`, either mark is accepted. If `is_mark_explicit`, the other mark may separate thousands.
    """
    if _PLAIN_DECIMAL.fullmatch(cell) and decimal_mark != ",":
        return float(cell)
    if not cell.isascii():
        cell = cell.translate(_TO_ASCII)
    mark = decimal_mark or _find_last_separator(cell)
    if _GROUPED_NUMBER_BY_MARK[mark].fullmatch(cell) or (is_mark_explicit and _AMBIGUOUS_GROUPING.fullmatch(cell)):
        cell = re.sub(r"[ ',]" if mark == "." else r"[ '.]", "", cell)
    if "_" in cell or (mark == "," and "." in cell):
        return None
    try:
        return float(cell if mark == "." else cell.replace(",", "."))
    except ValueError:
        return None


def parse_numbers(
    cells: list[str], decimal_mark: str, is_mark_explicit: bool, allows_missing: bool = False
) -> Float64Array:
    """Parse all `cells`, or raise `NumberFormatError`. If `allows_missing`, a missing value becomes NaN."""
    if decimal_mark == "." and "_" not in "".join(cells):  # NumPy would accept Python's digit separator.
        with suppress(ValueError):
            return np.array(cells, np.float64)
    values = [
        np.nan if allows_missing and is_missing(cell) else parse_number(cell, decimal_mark, is_mark_explicit)
        for cell in cells
    ]
    if None in values:
        raise NumberFormatError(values.index(None))
    return np.array(values, np.float64)


def _find_last_separator(cell: str) -> str:
    return "," if cell.rfind(",") > cell.rfind(".") else "."


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING_VALUE_TOKENS


def is_number(cell: str) -> bool:
    return parse_number(cell) is not None


def is_numeral(cell: str) -> bool:
    """Return whether `cell` denotes a number, even in a format that `parse_number` rejects, such as (1.5) or 12%."""
    return is_number(cell) or bool(_FORMATTED_NUMBER.fullmatch(cell) and not _DATE.fullmatch(cell))


def detect_decimal_mark(columns: Iterable[list[tuple[int, str]]]) -> str | None:
    """Return the decimal mark of `columns`, which are lists of (line number, cell), or None if no cell has one."""
    cells_by_mark: dict[str, list[tuple[int, str]]] = {".": [], ",": []}
    has_mixed_precision = False  # No fixed number of decimals gives both 1.250 and 980.
    for column in columns:
        marked_cells = [(line_number, cell) for line_number, cell in column if "." in cell or "," in cell]
        has_mixed_precision |= 3 <= len(marked_cells) < len(column)
        for line_number, cell in marked_cells:
            cells_by_mark[_find_last_separator(cell)].append((line_number, cell))
    mark, other_mark = (",", ".") if cells_by_mark[","] else (".", ",")
    if not (marked_cells := cells_by_mark[mark]):
        return None
    if (mark == "," or has_mixed_precision) and all(_AMBIGUOUS_GROUPING.fullmatch(cell) for _, cell in marked_cells):
        line_number, cell = marked_cells[0]
        raise InputError(
            f"line {line_number}: the {mark!r} in {cell!r} may mark decimals or thousands; "
            f"give --decimal {mark} for decimals, or --decimal {other_mark} for thousands"
        )
    return mark
