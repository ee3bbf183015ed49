"""Tokenization of delimited text into rows of cells by `csv.reader`, with line numbers and comments."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from incluster.cli.readers.columns import ColumnSample
from incluster.cli.readers.line_buffer import LineBuffer
from incluster.cli.readers.number_parsing import is_missing, is_numeral, parse_number
from incluster.errors import InputError

COMMENT_START = re.compile(r"\s*(#+( |$)|##+[^#\s,;|])")
_HASH_WORD = re.compile(r"\s*#(?![A-Z][A-Z/0]+[!?]|N/A)[^\W\d]")  # Excludes spreadsheet error values, such as #REF!.
_FOOTNOTE_START = re.compile(r"# |(sources?|notes?): ", re.IGNORECASE)


class ParsedRow(NamedTuple):
    line_number: int
    cells: list[str]
    is_comment: bool = False  # If so, the only cell is the whole line.


class QuotingError(InputError):
    """The row that starts on `line_number` cannot be parsed. If it `is_incomplete`, later lines could complete it."""

    def __init__(self, line_number: int, cause: str, is_incomplete: bool) -> None:
        super().__init__(f"line {line_number}: {cause}; check its quotation marks")
        self.line_number, self.is_incomplete = line_number, is_incomplete


def parse_csv_rows(lines: list[str], first_line_number: int, delimiter: str) -> Iterator[ParsedRow]:
    """Yield the non-blank rows, with cells stripped and trailing empty cells removed."""
    row_line_number, comment = first_line_number, None

    def iter_lines() -> Iterator[str]:
        nonlocal comment
        for line_number, line in enumerate(lines, first_line_number):
            line = line.replace("\t", " ") if delimiter == " " else line
            # A line inside a quoted cell is not a comment, and a comment's quotation marks need not be balanced.
            is_comment = line_number == row_line_number and "#" in line and _is_comment(line, delimiter)
            comment = line.strip() if is_comment else None
            yield "\n" if comment else line + "\n"

    reader = csv.reader(iter_lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            cells = list(map(str.strip, cells))
            while cells and not cells[-1]:
                cells.pop()
            if comment:
                yield ParsedRow(row_line_number, [comment], is_comment=True)
            elif cells:
                yield ParsedRow(row_line_number, cells)
            row_line_number = first_line_number + reader.line_num
    except csv.Error as error:
        raise QuotingError(row_line_number, str(error), is_incomplete=reader.line_num == len(lines)) from None


def take_complete_rows(line_buffer: LineBuffer, delimiter: str) -> list[ParsedRow]:
    """Parse and consume the pending lines, except those of a last row whose quoted cell is still open."""
    rows: list[ParsedRow] = []
    try:
        rows.extend(parse_csv_rows(line_buffer.pending_lines, line_buffer.first_line_number, delimiter))
        line_buffer.consume_lines(len(line_buffer.pending_lines))
    except QuotingError as error:
        if line_buffer.is_at_eof or not error.is_incomplete:
            raise
        line_buffer.consume_lines(error.line_number - line_buffer.first_line_number)
    return rows


def split_comment(line: str, delimiter: str) -> list[str]:
    """Split a possible comment into cells. Unlike `parse_csv_rows`, this accepts unbalanced quotation marks."""
    return [cell.strip(' "') for cell in line.split(None if delimiter == " " else delimiter)]


def _is_comment(line: str, delimiter: str) -> bool:
    """A key may also start with "#", as in `#ff0000 1 2` and `# 5,1,2`, but values follow a key."""
    other_cells = split_comment(line, delimiter)[1:]
    if COMMENT_START.match(line):
        return delimiter == " " or not any(map(is_numeral, other_cells))
    if not _HASH_WORD.match(line) or (other_cells and delimiter != " "):
        return False
    return not any(is_numeral(cell) or is_missing(cell) for cell in other_cells)


def is_comment_or_header(row: ParsedRow, header: list[str]) -> bool:
    """Return whether `row` is a comment, a footnote, or a repetition of `header`, as in concatenated files."""
    if row.is_comment or (len(row.cells) == 1 and _FOOTNOTE_START.match(row.cells[0])):
        return True
    return row.cells == header and is_text_row(row)


def is_text_row(row: ParsedRow) -> bool:
    return not any(map(is_numeral, row.cells))


def find_modal_width(rows: Sequence[ParsedRow]) -> int:
    """Return the most common cell count. A tie goes to the greatest."""
    frequency_by_width = Counter(len(row.cells) for row in rows)
    return max(frequency_by_width, key=lambda width: (frequency_by_width[width], width))


def list_present_cells(rows: Sequence[ParsedRow], index: int) -> list[str]:
    """Return the cells of column `index`, except missing values."""
    return [row.cells[index] for row in rows if index < len(row.cells) and not is_missing(row.cells[index])]


def sample_column(rows: Sequence[ParsedRow], index: int, name: str | None = None) -> ColumnSample:
    """A column is numeric if more than a quarter of its present cells are numerals."""
    cells = list_present_cells(rows, index)
    is_numeric = 4 * sum(map(is_numeral, cells)) > len(cells)
    return ColumnSample(name, [parse_number(cell) for cell in cells] if is_numeric else None, is_empty=not cells)
