"""A distance matrix as delimited text, with or without a header and a column of labels."""

from collections.abc import Iterable, Iterator
from itertools import chain, product
from typing import NamedTuple

import numpy as np

from incluster.cli import output
from incluster.cli.readers.csv_rows import ParsedRow, is_comment_or_header, parse_csv_rows, take_complete_rows
from incluster.cli.readers.layout import detect_delimiter
from incluster.cli.readers.line_buffer import LineBuffer
from incluster.cli.readers.matrix import (
    MIN_PREFIX_ROWS,
    DistanceMatrix,
    build_matrix,
    create_matrix_error,
    is_probable_matrix,
)
from incluster.cli.readers.number_parsing import (
    NumberFormatError,
    detect_decimal_mark,
    is_missing,
    is_number,
    is_numeral,
    parse_number,
    parse_numbers,
)
from incluster.cli.readers.read_options import ReadOptions
from incluster.errors import InputError
from incluster.runtime.arrays import Float64Array


class _NumericRow(NamedTuple):
    """The first cell stays text, since it may be a label."""

    line_number: int
    first_cell: str
    values: Float64Array


class _Grid(NamedTuple):
    first_cells: list[str]  # Those of `rows[0]`, which may be a header of numbers.
    text_header: list[str] | None
    rows: list[_NumericRow]
    decimal_mark: str


def read_matrix(line_buffer: LineBuffer, options: ReadOptions) -> DistanceMatrix:
    sample_lines = line_buffer.peek_sample()
    delimiter = detect_delimiter(sample_lines, options)
    decimal_mark = _choose_decimal_mark(parse_csv_rows(sample_lines, 1, delimiter), options)
    grid = _parse_grid(_iter_rows(line_buffer, delimiter), decimal_mark, options)
    return _interpret_grid(grid, options, is_prefix=False)


def reject_matrix_text(sample_lines: list[str], options: ReadOptions) -> None:
    """Raise `InputError` if `sample_lines` starts a distance matrix. A ragged triangle cannot be points at all."""
    delimiter = detect_delimiter(sample_lines, options)
    try:
        rows = [row for row in parse_csv_rows(sample_lines, 1, delimiter) if not row.is_comment]
        if len(rows) < 3 or 2 * max(len(row.cells) for row in rows) < len(rows):
            return
        grid = _parse_grid(rows, _choose_decimal_mark(rows, options), options)
        matrix = _interpret_grid(grid, options, is_prefix=len(grid.rows) >= MIN_PREFIX_ROWS)
    except InputError:
        return
    is_ragged = len({len(row.values) for row in grid.rows}) > 2
    if is_probable_matrix(matrix) and (is_ragged or options.rejects_matrix):
        raise create_matrix_error(matrix, may_be_points=not is_ragged)


def _choose_decimal_mark(rows: Iterable[ParsedRow], options: ReadOptions) -> str:
    """Detection ignores zeros, because a diagonal is often written without decimals."""
    if options.decimal:
        return options.decimal
    cells = ((row.line_number, cell) for row in rows for cell in row.cells[:50])
    return detect_decimal_mark([[(line_number, cell) for line_number, cell in cells if parse_number(cell)]]) or "."


def _iter_rows(line_buffer: LineBuffer, delimiter: str) -> Iterator[ParsedRow]:
    for _ in line_buffer.iter_blocks():
        yield from (row for row in take_complete_rows(line_buffer, delimiter) if not row.is_comment)


def _parse_grid(rows: Iterable[ParsedRow], decimal_mark: str, options: ReadOptions) -> _Grid:
    """The rows above the first row of numbers are titles, and the last of them may be the header."""
    remaining_rows, text_rows = iter(rows), list[ParsedRow]()
    for first_row in remaining_rows:
        if _holds_distances(first_row):
            break
        text_rows.append(first_row)
    else:
        raise InputError("expected a distance matrix, but no row holds numbers")
    if len(first_row.cells) == 1 and first_row.cells[0].isdecimal() and (second_row := next(remaining_rows, None)):
        remaining_rows = chain([second_row], remaining_rows)
        if _is_label(second_row.cells[0]):  # PHYLIP starts with the number of points.
            return _parse_grid(remaining_rows, decimal_mark, options)
    # The first row of a lower triangle without its diagonal has a label and no distance.
    has_bare_label = len(first_row.cells) == 2 and parse_number(first_row.cells[1]) != 0
    if has_bare_label and text_rows and len(text_rows[-1].cells) == 1 and _is_label(first_row.cells[0]):
        remaining_rows, first_row = chain([first_row], remaining_rows), text_rows.pop()
    data_rows = (row for row in chain([first_row], remaining_rows) if not is_comment_or_header(row, []))
    numeric_rows = [
        _NumericRow(line_number, cells[0], _parse_values(line_number, cells[1:], decimal_mark, options))
        for line_number, cells, _ in data_rows
    ]
    return _Grid(first_row.cells, text_rows[-1].cells if text_rows else None, numeric_rows, decimal_mark)


def _holds_distances(row: ParsedRow) -> bool:
    cells = [cell for cell in row.cells[len(row.cells) > 1 :] if not is_missing(cell)]
    return 2 * sum(map(is_number, cells)) > len(cells)


def _parse_values(line_number: int, cells: list[str], decimal_mark: str, options: ReadOptions) -> Float64Array:
    try:
        return parse_numbers(cells, decimal_mark, is_mark_explicit=options.decimal is not None, allows_missing=True)
    except NumberFormatError as error:
        cell = cells[error.cell_index]
        raise InputError(f"line {line_number}: {cell!r} is not a number with {decimal_mark!r} for decimals") from None


def _interpret_grid(grid: _Grid, options: ReadOptions, is_prefix: bool) -> DistanceMatrix:
    """Headers and labels may be numbers, so return the first interpretation that gives a valid matrix."""
    errors = []
    for skips_first_row, has_labels in product(_list_header_hypotheses(grid, options), (False, True)):
        rows = grid.rows[skips_first_row:]
        if rows and has_labels in _list_label_hypotheses(rows, options):
            header = grid.first_cells if skips_first_row else grid.text_header
            try:
                values = [row.values if has_labels else _parse_whole_row(row, grid, options) for row in rows]
                matrix = build_matrix(_truncate_rows(values) if is_prefix else values)
                row_labels = [row.first_cell for row in rows] if has_labels else None
                return matrix if is_prefix else _attach_labels(matrix, header, row_labels, skips_first_row, options)
            except InputError as error:
                errors.append(error)
    raise errors[0] if errors else InputError("expected a distance matrix, but there is only a header")


def _is_label(cell: str) -> bool:
    return not is_numeral(cell) and not is_missing(cell)


def _list_label_hypotheses(rows: list[_NumericRow], options: ReadOptions) -> tuple[bool, ...]:
    """Return the values to try for whether the first column holds labels. A numeric label must be an integer."""
    if options.key or 2 * sum(_is_label(row.first_cell) for row in rows) > len(rows):
        return (True,)
    return (False, True) if all(row.first_cell.isdecimal() or _is_label(row.first_cell) for row in rows) else (False,)


def _list_header_hypotheses(grid: _Grid, options: ReadOptions) -> tuple[bool, ...]:
    """Return the values to try for whether the first row of numbers is a header."""
    if options.header is not None:
        return (options.header and grid.text_header is None,)
    corner, *names = grid.first_cells
    if not all(name.isdecimal() or _is_label(name) for name in names):
        return (False,)
    # With an empty corner, labels that are numbers are also a valid first row and column of distances.
    if not corner and names == [row.first_cell for row in grid.rows[1:]] and len(set(names)) == len(names):
        if len(grid.rows[1].values) and grid.rows[1].values[0] == 0:
            return (True,)
        raise InputError(f"line {grid.rows[0].line_number} may be labels or distances; give --header or --no-header")
    return (False, True)


def _parse_whole_row(row: _NumericRow, grid: _Grid, options: ReadOptions) -> Float64Array:
    first_value = _parse_values(row.line_number, [row.first_cell], grid.decimal_mark, options)
    return np.concatenate([first_value, row.values])


def _truncate_rows(rows: list[Float64Array]) -> list[Float64Array]:
    """Return the leading principal submatrix of a matrix whose first rows are `rows`."""
    if all(len(row) == len(rows[0]) - index for index, row in enumerate(rows)) and len(rows[-1]):
        return [row[: len(rows) - index] for index, row in enumerate(rows)]
    return [row[: len(rows)] for row in rows]


def _attach_labels(
    matrix: DistanceMatrix,
    header: list[str] | None,
    labels: list[str] | None,
    is_header_numeric: bool,
    options: ReadOptions,
) -> DistanceMatrix:
    """`labels` are the row labels. A numeric header could be a row of distances, so it must fit the matrix."""
    size, names = len(matrix.distances), header or []
    is_phylip_count = names == [str(size)]
    if is_header_numeric and len(names) not in (size - 1, size, size + 1) and not is_phylip_count:
        raise InputError(f"the first row has {len(names):,} values, but the matrix below it has {size:,} points")
    if labels is None:
        if is_header_numeric and options.header is None and len(set(names)) < len(names):
            raise InputError("the first row is neither distinct labels nor a row of the matrix")
        if len(names) > 1 and len(names) != size:
            output.print_diagnostic(f"the header is ignored: it has {len(names):,} names for {size:,} points")
        return matrix._replace(labels=names if len(names) == size else None)
    if len(labels) < size:  # A triangle without its diagonal has no row for the first or the last point.
        return matrix._replace(labels=_complete_labels(names, labels))
    if sorted(names[-size:]) == sorted(labels) and names[-size:] != labels:
        raise InputError("the rows and the columns of the matrix have their labels in different orders")
    return matrix._replace(labels=labels)


def _complete_labels(header: list[str], row_labels: list[str]) -> list[str]:
    label_count = len(row_labels)
    if header and header[-label_count:-1] == row_labels[1:] and header[-1] not in row_labels:
        return [*row_labels, header[-1]]
    names = header if header[-1:] == row_labels[-1:] else [*header, row_labels[-1]]  # R omits the last column.
    if len(names) > label_count and names[-label_count:] == row_labels and names[-label_count - 1]:
        return names[-label_count - 1 :]
    raise InputError(
        f"the matrix has {label_count + 1:,} points, but {label_count:,} row labels; add a header with all labels"
    )
