"""Detection of the header among the first rows of delimited text, which may also be titles, comments or units."""

from itertools import takewhile

from incluster.cli.readers.columns import normalize_name
from incluster.cli.readers.csv_rows import ParsedRow, find_modal_width, is_text_row, sample_column, split_comment
from incluster.cli.readers.number_parsing import is_missing, is_numeral
from incluster.cli.readers.read_options import ReadOptions
from incluster.errors import InputError
from incluster.metrics.coordinate_names import find_latitude_longitude


def detect_header(rows: list[ParsedRow], delimiter: str, options: ReadOptions) -> tuple[list[str], list[ParsedRow]]:
    """Return the column names, which are an empty list if there is no header, and the data rows."""
    table_rows = [row for row in rows if not row.is_comment]
    if table_rows and options.header is not False and not is_text_row(table_rows[0]):
        comments = list(takewhile(lambda row: row.is_comment, rows))
        if header := _find_header_in_comments(comments, table_rows, delimiter, options):
            names, data_rows = _split_header(_skip_to_named_header([header, *table_rows], options), options.header)
            if names:  # Otherwise it is an ordinary comment, such as "# NA".
                return names, data_rows
    return _split_header(_skip_to_named_header(table_rows, options), options.header)


def _find_header_in_comments(
    comments: list[ParsedRow], data_rows: list[ParsedRow], delimiter: str, options: ReadOptions
) -> ParsedRow | None:
    """Return the best of the `comments` that have one name for each column, as `numpy.savetxt` writes a header."""
    width, first_cells = find_modal_width(data_rows), [row.cells[0] for row in data_rows]
    has_row_numbers = all(map(str.isdecimal, first_cells)) and 1 < len(first_cells) == len(set(first_cells))
    candidates = []
    for comment in comments:
        text = comment.cells[0].removeprefix("# ")
        names = split_comment(text, delimiter)
        if delimiter == " " and has_row_numbers and len(names) == width - 1:
            names.insert(0, "#")  # It is the name of the column of row numbers.
        candidate = ParsedRow(comment.line_number, names)
        if len(names) == width and not text.startswith("##") and is_text_row(candidate):
            candidates.append(candidate)
    return max(reversed(candidates), key=lambda row: _score_header(row.cells, options), default=None)


def _score_header(names: list[str], options: ReadOptions) -> tuple[int, int]:
    """Return how many of `names` the options request, and how many are names of axes."""
    normalized_names = set(map(normalize_name, names))
    requested_names = set(map(normalize_name, options.list_requested_columns()))
    axis_count = len(find_latitude_longitude(names)) + len({"x", "y"} & normalized_names)
    return len(requested_names & normalized_names), axis_count


def _skip_to_named_header(rows: list[ParsedRow], options: ReadOptions) -> list[ParsedRow]:
    """A title may have as many cells as the header, but only the header has the names that the options request."""
    requested_names = {name.casefold() for name in options.list_requested_columns()}
    for index, row in enumerate(takewhile(is_text_row, rows)):
        if requested_names <= {cell.casefold() for cell in row.cells}:
            return rows[index:]
    return rows


def _split_header(rows: list[ParsedRow], has_header: bool | None) -> tuple[list[str], list[ParsedRow]]:
    """Return the column names and the data rows. Titles may precede a header; only comments may precede bare data."""
    numeric_rows = [row for row in rows if not is_text_row(row)]
    if not numeric_rows:
        if len(rows) > 1:
            raise InputError("no column holds numbers")
        return [], []
    width = find_modal_width(numeric_rows)
    rows = _skip_preamble(rows, width)
    start = next(
        index for index, row in enumerate(rows) if len(row.cells) >= width or (width <= 2 and not is_text_row(row))
    )
    if start > 0 and not is_text_row(rows[start]):
        previous_row = rows[start - 1]
        if len(previous_row.cells) == width - 1 and has_header is not False:
            if has_header is None and not is_text_row(previous_row):
                raise _create_ambiguous_header_error(previous_row)
            return _pad_short_header(previous_row, rows[start:]), rows[start:]
        if has_header:
            raise InputError(
                f"line {previous_row.line_number}: the header does not have the {width} fields of the rows below"
            )
    header, *data_rows = rows[start:]
    if not (_is_header(header, data_rows) if has_header is None else has_header):
        return [], rows
    if len(data_rows) > 1 and _is_units_row(data_rows[0], data_rows[1:]):
        del data_rows[0]
    return [header.cells[0].removeprefix("# "), *header.cells[1:]], data_rows


def _skip_preamble(rows: list[ParsedRow], width: int) -> list[ParsedRow]:
    """Skip leading comments, Excel's `sep=` line, and titles that a blank line separates from the next row."""
    while rows and rows[0].cells[0].startswith(("# ", "sep=")) and len(rows[0].cells) != width:
        rows = rows[1:]
    while len(rows[0].cells) < width and is_text_row(rows[0]) and rows[1].line_number > rows[0].line_number + 1:
        rows = rows[1:]
    return rows


def _is_numeric_column(rows: list[ParsedRow], index: int) -> bool:
    return sample_column(rows, index).numeric_values is not None


def _is_units_row(row: ParsedRow, data_rows: list[ParsedRow]) -> bool:
    """Units are words above numeric columns only, so that the row cannot be a point with missing values."""
    if any(is_numeral(cell) or (is_missing(cell) and cell.strip("-")) for cell in row.cells):
        return False
    return all(_is_numeric_column(data_rows, index) or not cell.strip("-") for index, cell in enumerate(row.cells))


def _pad_short_header(header: ParsedRow, data_rows: list[ParsedRow]) -> list[str]:
    """Add the one missing name. R omits that of its first column of row names; an unnamed last column is as common."""
    has_row_numbers = len(data_rows) > 1 and all(row.cells[0] == str(number) for number, row in enumerate(data_rows, 1))
    if has_row_numbers and len(header.cells) > 1:
        return ["", *header.cells]
    is_first_numeric = _is_numeric_column(data_rows, 0)
    if is_first_numeric == _is_numeric_column(data_rows, len(header.cells)):
        raise InputError(f"line {header.line_number} has one field fewer than the rows below; name every column")
    return [*header.cells, ""] if is_first_numeric else ["", *header.cells]


def _is_header(row: ParsedRow, data_rows: list[ParsedRow]) -> bool:
    """Raise `InputError` for ascending integers above non-integers, such as pandas' default names or years."""
    numeric_columns = [index for index in range(len(row.cells)) if _is_numeric_column(data_rows, index)]
    names = [row.cells[index] for index in numeric_columns] if data_rows else row.cells
    integers = [int(name) for name in names if name.isdecimal()]
    is_ascending = len(integers) >= max(len(names) - 1, 2) and integers == sorted(set(integers))
    if data_rows and is_ascending and (integers == list(range(len(integers))) or len(names) < len(row.cells)):
        last_column = numeric_columns[-1]
        cells = (data_row.cells[last_column] for data_row in data_rows if last_column < len(data_row.cells))
        if not all(cell.lstrip("-").isdecimal() for cell in cells):
            raise _create_ambiguous_header_error(row)
    return not any(map(is_numeral, names)) and not all(map(is_missing, names))


def _create_ambiguous_header_error(row: ParsedRow) -> InputError:
    return InputError(f"line {row.line_number} may be column names or a point; give --header or --no-header")
