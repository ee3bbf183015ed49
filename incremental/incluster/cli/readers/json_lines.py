"""Points from JSON Lines. Each line is a list of numbers, or an object in which a field may hold a vector."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

from incluster.cli.readers.chunk import Chunk
from incluster.cli.readers.column_roles import assign_column_roles
from incluster.cli.readers.line_buffer import LineBuffer
from incluster.cli.readers.read_options import SKIP_ADVICE, ReadOptions
from incluster.cli.readers.typed_values import PointValidator, create_column_sample, flatten_values
from incluster.errors import InputError

type Record = dict[Any, Any]
"""The fields of one line by name. The elements of a list are named by their position, from 1."""


def read_json_lines(line_buffer: LineBuffer, options: ReadOptions) -> Iterator[Chunk]:
    _, sample_records = _parse_records(line_buffer.peek_sample(), 1)
    names = list(dict.fromkeys(name for record in sample_records for name in record))
    columns = [create_column_sample(name, [record.get(name) for record in sample_records]) for name in names]
    roles = assign_column_roles(columns, options)
    schema, validator = roles.schema, PointValidator(options)
    coordinate_names = [names[index] for index in schema.coordinates]
    role_columns = schema.key, schema.time, schema.weight
    used_names = {*coordinate_names, *(names[index] for index in role_columns if index is not None)}
    has_named_fields = isinstance(coordinate_names[0], str)
    for lines in line_buffer.iter_blocks():
        line_numbers, records = _parse_records(lines, line_buffer.first_line_number)
        line_buffer.consume_lines(len(lines))
        if not records:
            continue
        if not has_named_fields:
            _reject_long_lists(line_numbers, records, len(names))
        if options.skips_missing:
            records = list(map(dict.fromkeys(coordinate_names).__or__, records))
        rows = _extract_coordinates(line_numbers, records, coordinate_names)
        points, is_missing = validator.validate_rows(rows, line_numbers)
        chunk = roles.build_chunk(points, partial(_extract_field, records, names), line_numbers, "line", is_missing)
        if options.keeps_attrs and has_named_fields:  # This includes fields that are absent from the sample.
            chunk = replace(chunk, attrs=[_extract_attrs(record, used_names) for record in records])
        yield chunk


def _parse_records(lines: list[str], first_line_number: int) -> tuple[list[int], list[Record]]:
    """Return the line numbers and the records of the non-blank lines."""
    line_numbers = [number for number, line in enumerate(lines, first_line_number) if line.strip()]
    with suppress(ValueError, RecursionError):  # One call for a block of objects is much faster than one for each line.
        if line_numbers and lines[line_numbers[0] - first_line_number].startswith("{"):
            records = json.loads(f"[{','.join(filter(str.strip, lines))}]")
            if len(records) == len(line_numbers) and {*map(type, records)} == {dict}:
                return line_numbers, records
    return line_numbers, [_parse_record(number, lines[number - first_line_number]) for number in line_numbers]


def _parse_record(line_number: int, line: str) -> Record:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = "jq -c '.[]' splits an array" if line.strip() == "[" else getattr(error, "msg", error)
        raise InputError(f"line {line_number}: expected one JSON list or object on each line ({cause})") from None
    if isinstance(value, dict):
        return value
    elements = value if isinstance(value, list) else [value]
    if not {list, dict}.isdisjoint(map(type, elements)):
        raise InputError(
            f"line {line_number}: expected one point on each line, not a list of points; jq -c '.[]' splits it"
        )
    return dict(enumerate(elements, 1))


def _reject_long_lists(line_numbers: list[int], records: list[Record], width: int) -> None:
    for line_number, record in zip(line_numbers, records, strict=True):
        if len(record) > width:
            raise InputError(f"line {line_number}: there are {len(record)} values, but earlier lines have {width}")


def _extract_coordinates(line_numbers: list[int], records: list[Record], coordinate_names: list[Any]) -> list[Any]:
    rows: list[Any] = []
    try:
        rows.extend(map(itemgetter(*coordinate_names), records))
    except KeyError as error:
        raise InputError(f"line {line_numbers[len(rows)]}: field {error} is missing{SKIP_ADVICE}") from None
    if len(coordinate_names) > 1 and list in map(type, next((row for row in rows if None not in row), rows[0])):
        return list(map(flatten_values, rows))
    return rows


def _extract_field(records: list[Record], names: list[Any], index: int) -> list[Any]:
    """NaN, which is unequal to itself, counts as missing."""
    return [value if (value := record.get(names[index])) == value else None for record in records]


def _extract_attrs(record: Record, used_names: set[Any]) -> Record:
    return {
        name: value for name, value in record.items() if name not in used_names and value is not None and value == value
    }
