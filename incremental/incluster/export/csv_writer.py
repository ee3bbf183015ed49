"""CSV output that is escaped against formula injection in spreadsheets."""

import csv
import re
from collections import UserString
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TextIO

_FORMULA_SIGN = "[-+=@－＋＝＠﹣﹢﹦﹫]"
_PADDING = r"[^\S\t\r\n]|[\0\u200b\ufeff]"
# A spreadsheet whose delimiter is a semicolon or a tab ignores the quotes, and starts a cell after each delimiter or
# line break. Text that looks escaped is escaped again, so that the encoding is injective.
_FORMULA_START = re.compile(
    rf"\A(?!-?[0-9]+(?:\.[0-9]+)?\Z)(?='*(?:[\t\r\n]|(?:{_PADDING})*{_FORMULA_SIGN}))"
    rf"""|(?<=[;\t\r\n])(?=(?:['"]|{_PADDING})*{_FORMULA_SIGN})"""
)


def write_csv(stream: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write `header` and `rows`, with an apostrophe before each formula.

    None is written as an empty field, and the empty string as `""`. Other fields are quoted only where necessary.
    """
    writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_STRINGS)
    for row in chain([header], rows):
        fields = [*map(_to_field, row)]
        writer.writerow([""] if fields == [None] else fields)  # Readers would skip a blank line.


def _to_field(value: object) -> object:
    """`QUOTE_STRINGS` quotes every `str` and other objects only where necessary, so non-empty text is wrapped."""
    if value is None or isinstance(value, int | float):
        return value
    text = _FORMULA_START.sub("'", str(value))
    return text and UserString(text)
