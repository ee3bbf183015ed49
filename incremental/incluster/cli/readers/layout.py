"""Detection of the layout of delimited text from a sample of its first lines: the delimiter, header and columns."""

import re
from contextlib import suppress
from typing import NamedTuple

from incluster.cli import output
from incluster.cli.readers.columns import ColumnSample
from incluster.cli.readers.csv_rows import (
    COMMENT_START,
    ParsedRow,
    QuotingError,
    find_modal_width,
    is_comment_or_header,
    parse_csv_rows,
    sample_column,
)
from incluster.cli.readers.header_detection import detect_header
from incluster.cli.readers.number_parsing import is_number, parse_number
from incluster.cli.readers.read_options import ReadOptions
from incluster.runtime.formatting import format_count

_DELIMITERS = "\t;|, "  # In order of preference, which breaks ties.
_SCORE_FACTOR_BY_DELIMITER = {",": 0.5, " ": 0.25}  # These also occur inside values, so they need more evidence.
_SINGLE_COLUMN_SCORE_BY_DELIMITER = {",": 0.02, ";": 0.01}


class TableLayout(NamedTuple):
    delimiter: str
    header: list[str]
    columns: list[ColumnSample]
    sample_rows: list[ParsedRow]  # The first data rows.


def detect_layout(sample_lines: list[str], options: ReadOptions) -> TableLayout:
    delimiter = detect_delimiter(sample_lines, options)
    rows: list[ParsedRow] = []
    try:
        rows.extend(parse_csv_rows(sample_lines, 1, delimiter))
    except QuotingError as error:
        if not error.is_incomplete or len(rows) < 2:
            raise
    header, data_rows = detect_header(rows, delimiter, options)
    data_rows = [row for row in data_rows if not is_comment_or_header(row, header)]
    if not data_rows:
        return TableLayout(delimiter, header, [], [])
    if title_count := rows.index(data_rows[0]) - bool(header):
        skipped_lines = f"{format_count(title_count, 'line')} of titles or units"
        output.print_diagnostic(f"the data starts on line {data_rows[0].line_number}, below {skipped_lines}")
    names = [*header, *[None] * (find_modal_width(data_rows) - len(header))]
    columns = [sample_column(data_rows, index, name) for index, name in enumerate(names)]
    return TableLayout(delimiter, header, columns, data_rows)


def detect_delimiter(sample_lines: list[str], options: ReadOptions) -> str:
    lines = [line for line in sample_lines if not COMMENT_START.match(line)]
    if not any(re.search(r"\d", line) for line in lines):  # The apparent comments may be rows whose keys start with #.
        lines = sample_lines
    has_quotes = any('"' in line for line in lines)
    allowed = _DELIMITERS.replace(",", "") if options.decimal == "," and not has_quotes else _DELIMITERS
    candidates = [delimiter for delimiter in allowed if delimiter in ",;" or any(delimiter in line for line in lines)]
    return max(candidates, key=lambda delimiter: _score_delimiter(lines, delimiter))


def _score_delimiter(lines: list[str], delimiter: str) -> float:
    """Return a score that grows with the number of lines that `delimiter` splits into separate numbers."""
    rows: list[ParsedRow] = []
    with suppress(QuotingError):
        rows.extend(parse_csv_rows(lines, 1, delimiter))
    numeric_rows = [row for row in rows if any(map(is_number, row.cells))]
    if not numeric_rows or (width := find_modal_width(numeric_rows)) == 1:
        return _SINGLE_COLUMN_SCORE_BY_DELIMITER.get(delimiter, 0)
    cells = (cell for row in numeric_rows if len(row.cells) == width for cell in row.cells)
    unsplit_count = sum(map(_has_multiple_numbers, cells))
    return _SCORE_FACTOR_BY_DELIMITER.get(delimiter, 1) * max(len(numeric_rows) - unsplit_count, 0.1)


def _has_multiple_numbers(cell: str) -> bool:
    """Return whether `cell` looks like several numbers that a wrong delimiter failed to split."""
    tokens = re.split(r"[\s,;|]+", cell)
    number_count = sum(parse_number(token, ".") is not None for token in tokens)
    return number_count > 1 and number_count >= len(tokens) - 1 and not is_number(cell)
