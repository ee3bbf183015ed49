"""Points from delimited text of a known layout.

`csv_rows` defines the syntax and locates errors. `numpy.loadtxt` is a fast path for a block of regular rows, since it
creates no Python object for a number.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from incluster.cli import output
from incluster.cli.readers.chunk import Chunk
from incluster.cli.readers.column_roles import ColumnGetter, assign_column_roles
from incluster.cli.readers.columns import describe_column
from incluster.cli.readers.csv_rows import ParsedRow, is_comment_or_header, list_present_cells, take_complete_rows
from incluster.cli.readers.layout import TableLayout, detect_layout
from incluster.cli.readers.line_buffer import LineBuffer
from incluster.cli.readers.number_parsing import (
    NumberFormatError,
    detect_decimal_mark,
    is_missing,
    is_number,
    parse_number,
    parse_numbers,
)
from incluster.cli.readers.read_options import SKIP_ADVICE, ReadOptions
from incluster.cli.readers.totals import TotalsRowDetector
from incluster.cli.readers.typed_values import PointValidator
from incluster.errors import InputError
from incluster.runtime.arrays import Float64Array, Float64Array2D

_MAX_EXACT_INTEGER = 2**53
_SWAP_DECIMAL_MARKS = str.maketrans(",.", ".,")
_INTEGER_KEY = re.compile(r"0|[1-9][0-9]{0,17}")  # Such a key round-trips through `int`.
_COMMENT_OR_QUOTE = re.compile(r'\n("|#[#\n])')  # At the start of a cell. `loadtxt` keeps a quote that follows padding.
_NUMERIC_IDENTIFIER = re.compile(r"[0+]\d")  # A postal code or a telephone number is text.


def read_delimited(line_buffer: LineBuffer, options: ReadOptions) -> Iterator[Chunk]:
    layout = detect_layout(line_buffer.peek_sample(), options)
    if not layout.sample_rows:
        return
    parser = _DelimitedParser(layout, options)
    line_buffer.consume_lines(layout.sample_rows[0].line_number - line_buffer.first_line_number)
    for lines in line_buffer.iter_blocks():
        if chunk := parser.parse_with_numpy(lines, line_buffer.first_line_number):
            line_buffer.consume_lines(len(lines))
            yield chunk
        else:
            yield from parser.parse_rows(take_complete_rows(line_buffer, layout.delimiter))


def parse_keys(cells: list[str]) -> list[Any]:
    if all(cells) and not any(map(str.isdecimal, cells)):
        return cells
    return [int(cell) if cell.isdecimal() and _INTEGER_KEY.fullmatch(cell) else cell or None for cell in cells]


class _DelimitedParser:
    """Converts lines to chunks. Whenever `parse_with_numpy` returns a chunk, `parse_rows` would give the same one."""

    def __init__(self, layout: TableLayout, options: ReadOptions) -> None:
        self._delimiter, self._header, self._columns = layout.delimiter, layout.header, layout.columns
        self._roles = assign_column_roles(layout.columns, options)
        schema = self._roles.schema
        self._number_columns = schema.coordinates + ([] if schema.weight is None else [schema.weight])
        self._decimal_mark = options.decimal or self._detect_decimal_mark(layout.sample_rows)
        self._is_mark_explicit, self._has_hashes = options.decimal is not None, options.has_hashes
        self._totals_detector = TotalsRowDetector(self._number_columns, options.totals)
        self._hash_validator = PointValidator(options)
        self._text_columns = [
            index
            for index in range(len(layout.columns))
            if index not in self._number_columns or index in (schema.key, schema.time)
        ]
        self._numeric_attr_columns = {
            index for index in self._roles.attr_columns.values() if _is_numeric_attr(layout.sample_rows, index)
        }

    def parse_with_numpy(self, lines: list[str], first_line_number: int) -> Chunk | None:
        """Return the chunk if each line is empty or one row of plain numbers and text, and None otherwise."""
        if self._has_hashes:
            return None
        has_decimal_comma = self._decimal_mark == ","
        line_numbers: Sequence[int] = range(first_line_number, first_line_number + len(lines))
        if "" in lines:
            line_numbers, lines = list(compress(line_numbers, lines)), list(filter(None, lines))
        if not lines or not lines[0].strip() or lines[-1].count('"') % 2 or self._delimiter == self._decimal_mark:
            return None
        if self._decimal_mark is None and any("." in line for line in lines):
            self._decimal_mark = "."
        if has_decimal_comma:
            lines = "\n".join(lines).translate(_SWAP_DECIMAL_MARKS).split("\n")
        try:
            points, cells_by_column = self._call_loadtxt(lines)
        except ValueError:
            return None
        numbers = np.nan_to_num(points) if self._roles.skips_missing else points
        if len(points) != len(lines) or not -_MAX_EXACT_INTEGER < numbers.min() <= numbers.max() < _MAX_EXACT_INTEGER:
            return None
        for index, cells in cells_by_column.items():
            if self._totals_detector.has_label(cells) or _has_comment_or_quote(cells):
                return None
            if has_decimal_comma:
                cells_by_column[index] = [cell.translate(_SWAP_DECIMAL_MARKS) for cell in cells]
        self._totals_detector.add_points(points)
        get_column = self._create_column_getter(cells_by_column.__getitem__, points)
        return self._roles.build_chunk(points[:, : len(self._roles.schema.coordinates)], get_column, line_numbers)

    def _call_loadtxt(self, lines: list[str]) -> tuple[Float64Array2D, dict[int, list[str]]]:
        """Return the coordinates followed by any weight, and the cells of each text column."""
        delimiter = None if self._delimiter == " " else self._delimiter
        dialect: dict[str, Any] = {"delimiter": delimiter, "comments": None, "quotechar": '"'}
        if not self._text_columns:
            table = np.loadtxt(lines, ndmin=2, **dialect)
            if table.shape[1] != len(self._columns):
                raise ValueError("the rows differ in width from the layout")
            return table.take(self._number_columns, axis=1), {}
        dtype = [(str(index), object if index in self._text_columns else float) for index in range(len(self._columns))]
        table = np.loadtxt(lines, dtype, ndmin=1, **dialect)
        points = np.column_stack([np.asarray(table[str(index)], float) for index in self._number_columns])
        return points, {index: list(map(str.strip, table[str(index)])) for index in self._text_columns}

    def parse_rows(self, rows: list[ParsedRow]) -> Iterator[Chunk]:
        data_rows: list[ParsedRow] = []
        for row in rows:
            if is_comment_or_header(row, self._header):
                output.print_diagnostic(
                    f"line {row.line_number} is skipped, as a comment or a repeated header: {row.cells[0][:40]!r}"
                )
                continue
            self._pad_row(row)
            if self._totals_detector.has_label([next(filter(None, row.cells))]):
                yield self._build_chunk(data_rows)  # This brings the detector's column sums up to date.
                data_rows = [] if self._totals_detector.should_skip_row(row, self._decimal_mark) else [row]
            else:
                data_rows.append(row)
        yield self._build_chunk(data_rows)

    def _pad_row(self, row: ParsedRow) -> None:
        cell_count, width = len(row.cells), len(self._columns)
        if cell_count > width:
            advice = "; put quotation marks around text that has spaces" if self._delimiter == " " else ""
            raise InputError(
                f"line {row.line_number}: there are {cell_count} fields, but the other lines have {width}{advice}"
            )
        row.cells.extend([""] * (width - cell_count))

    def _build_chunk(self, rows: list[ParsedRow]) -> Chunk:
        self._decimal_mark = self._decimal_mark or self._detect_decimal_mark(rows)
        points = np.column_stack([self._parse_number_column(rows, index) for index in self._number_columns])
        line_numbers, exact_integers = [row.line_number for row in rows], {}
        for row_index, axis in np.argwhere(np.abs(points) >= _MAX_EXACT_INTEGER):
            row = rows[row_index]
            cell = row.cells[self._number_columns[axis]]
            if self._has_hashes and cell.removeprefix("-").isdecimal() and len(cell) <= 300:
                exact_integers[row_index, axis] = int(cell)
            elif cell.lstrip("+-").isdecimal() and (len(cell) > 300 or float(cell) != int(cell)):
                raise InputError(f"line {row.line_number}: float64 cannot hold {cell} exactly; subtract an offset")
        self._totals_detector.add_points(points)
        get_column = self._create_column_getter(lambda index: [row.cells[index] for row in rows], points)
        dimension = len(self._roles.schema.coordinates)
        if not self._has_hashes:
            return self._roles.build_chunk(points[:, :dimension], get_column, line_numbers)
        values = points.astype(object)
        for index, integer in exact_integers.items():
            values[index] = integer
        hashes, is_missing = self._hash_validator.validate_rows(values[:, :dimension], line_numbers)
        return self._roles.build_chunk(hashes, get_column, line_numbers, is_missing=is_missing)

    def _parse_number_column(self, rows: list[ParsedRow], index: int) -> Float64Array:
        decimal_mark = self._decimal_mark or "."
        try:
            cells = [row.cells[index] for row in rows]
            return parse_numbers(cells, decimal_mark, self._is_mark_explicit, self._roles.skips_missing)
        except NumberFormatError as error:
            row, column = rows[error.cell_index], describe_column(self._columns, index)
            if cell := row.cells[index]:
                cause = f"{cell!r} in {column} is not a plain number with {decimal_mark!r} for decimals"
            else:
                cause = f"{column} is empty, in the row that starts with {next(filter(None, row.cells))[:40]!r}"
            raise InputError(f"line {row.line_number}: {cause}{SKIP_ADVICE * is_missing(cell)}") from None

    def _detect_decimal_mark(self, rows: list[ParsedRow]) -> str | None:
        return detect_decimal_mark(
            [(row.line_number, row.cells[index]) for row in rows if index < len(row.cells)]
            for index in self._number_columns
        )

    def _create_column_getter(self, get_cells: Callable[[int], list[str]], numbers: Float64Array2D) -> ColumnGetter:
        def get_column(index: int) -> list[Any]:
            if index == self._roles.schema.weight:
                return [None if math.isnan(weight) else weight for weight in numbers[:, -1].tolist()]
            if index in self._numeric_attr_columns:
                return [self._parse_numeric_attr(cell) for cell in get_cells(index)]
            if index == self._roles.schema.key:
                return parse_keys(get_cells(index))
            return [cell or None for cell in get_cells(index)]

        return get_column

    def _parse_numeric_attr(self, cell: str) -> Any:
        """A cell that is not unambiguously a finite number stays a string."""
        if is_missing(cell):
            return None
        value = parse_number(cell, self._decimal_mark or ".", self._is_mark_explicit)
        if value is None or not math.isfinite(value) or _NUMERIC_IDENTIFIER.match(cell):
            return cell
        return int(cell) if cell.lstrip("-").isdecimal() else value


def _has_comment_or_quote(cells: list[str]) -> bool:
    text = "\n".join(["", *cells, ""])
    return ("#" in text or '"' in text) and _COMMENT_OR_QUOTE.search(text) is not None


def _is_numeric_attr(sample_rows: list[ParsedRow], index: int) -> bool:
    cells = list_present_cells(sample_rows, index)
    return bool(cells) and all(is_number(cell) and not _NUMERIC_IDENTIFIER.match(cell) for cell in cells)
