"""Buffering of text in blocks of complete lines, so that a file is parsed in bulk and a pipe without delay.

`io.TextIOWrapper` cannot do both: it returns one line, or blocks until it has a given number of characters. Its two
incremental decoders are therefore applied directly, to the bytes that each `read1` finds available.
"""

import codecs
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

SAMPLE_LINE_COUNT = 200
"""The sample size for layout detection, unless `_WIDE_SAMPLE_LINE_COUNT` lines hold `_WIDE_SAMPLE_CHARACTERS`."""

_WIDE_SAMPLE_LINE_COUNT, _WIDE_SAMPLE_CHARACTERS = 20, 20_000
_BLOCK_BYTES = 1 << 20
# The lookahead excludes a row whose key starts with "#".
_PLAIN_COMMENT = re.compile(r"\s*#[# ](?!.*[,;|\t]\s*[-+.\d]+\s*([,;|\t]|$))")


class LineBuffer:
    """`pending_lines` holds the unconsumed lines from number `first_line_number` on, without their terminators."""

    def __init__(self, stream: Any, encoding: str, is_streaming: bool) -> None:
        self.pending_lines: list[str] = []
        self.first_line_number = 1
        self.is_at_eof = False
        self.unterminated_line_number: int | None = None  # Set if the last line has no terminator.
        self._is_streaming = is_streaming
        self._decoded_blocks = codecs.iterdecode(iter(lambda: stream.read1(_BLOCK_BYTES), b""), encoding)
        self._newline_decoder = io.IncrementalNewlineDecoder(None, translate=True)
        self._line_fragments: list[str] = []

    def peek_sample(self) -> list[str]:
        """Return the first lines, or none if all are blank. A streaming input is read only up to a likely data row."""
        while True:
            all_content_indices = (index for index, line in enumerate(self.pending_lines) if _is_content(line))
            content_indices = list(islice(all_content_indices, SAMPLE_LINE_COUNT))
            lines = [self.pending_lines[index] for index in content_indices]
            is_wide = sum(map(len, lines[:_WIDE_SAMPLE_LINE_COUNT])) >= _WIDE_SAMPLE_CHARACTERS
            sample_size = _WIDE_SAMPLE_LINE_COUNT if is_wide else SAMPLE_LINE_COUNT
            if self.is_at_eof or len(lines) >= sample_size or (self._is_streaming and _may_end_with_data_row(lines)):
                return self.pending_lines[: content_indices[:sample_size][-1] + 1] if lines else []
            self._read_block()

    def iter_blocks(self) -> Iterator[list[str]]:
        """Yield `pending_lines` after each read. Lines that the caller does not consume are yielded again."""
        while True:
            if self.pending_lines:
                yield self.pending_lines
            if self.is_at_eof:
                return
            self._read_block()

    def consume_lines(self, line_count: int) -> None:
        self.pending_lines = self.pending_lines[line_count:]
        self.first_line_number += line_count

    def _read_block(self) -> None:
        text = next(self._decoded_blocks, "")
        self.is_at_eof = not text
        *complete_lines, fragment = self._newline_decoder.decode(text, self.is_at_eof).split("\n")
        if complete_lines:
            complete_lines[0] = "".join([*self._line_fragments, complete_lines[0]])
            self._line_fragments.clear()
        self._line_fragments.append(fragment)
        self.pending_lines += complete_lines
        if self.is_at_eof and (last_line := "".join(self._line_fragments)):
            self.unterminated_line_number = self.first_line_number + len(self.pending_lines)
            self.pending_lines.append(last_line)


def _is_content(line: str) -> bool:
    """Comments do not count toward the sample size, so that any number of them may precede the table."""
    return bool(line.strip()) and not _PLAIN_COMMENT.match(line)


def _may_end_with_data_row(lines: list[str]) -> bool:
    """A first line that contains letters may be a title or a header, even if it also contains digits."""
    if not lines or not re.search(r"\b\d", lines[-1]) or lines[-1].startswith(("#", "%")):
        return False
    return len(lines) > 1 or lines[0].lstrip()[0] in "[{" or not any(map(str.isalpha, lines[0].replace("e", "")))
