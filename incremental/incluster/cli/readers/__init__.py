"""Readers of points and distance matrices. An ambiguous input raises an error that names the option to resolve it."""

import hashlib
import math
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from incluster.cli import output
from incluster.cli.readers import matrix_text, unsupported_formats
from incluster.cli.readers.binary_formats import read_npy, read_parquet
from incluster.cli.readers.chunk import Chunk, rebatch_chunks
from incluster.cli.readers.delimited import parse_keys, read_delimited
from incluster.cli.readers.input_files import InputFile, open_input
from incluster.cli.readers.json_lines import read_json_lines
from incluster.cli.readers.line_buffer import LineBuffer
from incluster.cli.readers.matrix import DistanceMatrix, build_matrix, reject_matrix_points
from incluster.cli.readers.read_options import ReadOptions
from incluster.cli.readers.schema import Schema
from incluster.errors import InputError
from incluster.runtime.arrays import Float64Array2D
from incluster.runtime.formatting import format_count

# The lookahead excludes a title such as "[Draft] Cities".
_JSON_START = re.compile(r"(?!\[(?!NaN|Infinity|null|true|false)[A-Za-z])[\[{]")
_BINARY_READER_BY_SUFFIX = {".npy": read_npy, ".parquet": read_parquet, ".pq": read_parquet}


def is_pipe(file_name: str) -> bool:
    """Return whether reading the input may block, and cannot be repeated."""
    if file_name == "-":
        return sys.stdin.isatty() or not sys.stdin.seekable()
    return Path(file_name).exists() and not Path(file_name).is_file()


def read_chunks(file_name: str, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the rows of `file_name` in non-empty chunks."""
    with _open_supported_file(file_name) as file:
        read_file = _BINARY_READER_BY_SUFFIX.get(file.suffix, _read_text_file)
        for index, chunk in enumerate(filter(None, read_file(file, options))):
            if index == 0 and options.rejects_matrix:
                reject_matrix_points(chunk.points)
            yield chunk


def read_matrix(file_name: str, options: ReadOptions) -> tuple[Float64Array2D, Chunk]:
    """Return the distance matrix in `file_name` and its points, which are row indices with the labels as keys."""
    with _open_supported_file(file_name) as file:
        distances, labels, is_triangular = _read_matrix_file(file, options)
    if labels and None in labels:
        raise InputError(f"row {labels.index(None) + 1}: the label is missing")
    shape, point_count = "triangular" if is_triangular else "square", format_count(len(distances), "point")
    output.print_diagnostic(f"the input is a {shape} matrix of the distances between {point_count}")
    digest = hashlib.sha256(distances.tobytes() + repr(labels).encode()).hexdigest()[:16]
    schema = Schema([None], [0], key=0 if labels else None, matrix_digest=digest)
    row_indices = np.arange(len(distances))
    return distances, Chunk(row_indices[:, None].astype(float), labels, None, None, row_indices + 1, schema, "row")


def _read_matrix_file(file: InputFile, options: ReadOptions) -> DistanceMatrix:
    if read_binary := _BINARY_READER_BY_SUFFIX.get(file.suffix):
        return _build_matrix_from_chunks(read_binary(file, options))
    line_buffer = _create_line_buffer(file, options)
    if _is_json(line_buffer.peek_sample()):
        return _build_matrix_from_chunks(read_json_lines(line_buffer, options))
    matrix = matrix_text.read_matrix(line_buffer, options)
    return matrix._replace(labels=matrix.labels and parse_keys(matrix.labels))


def _build_matrix_from_chunks(chunks: Iterator[Chunk]) -> DistanceMatrix:
    chunk = next(rebatch_chunks(filter(None, chunks), math.inf), None)
    if chunk is None:
        raise InputError("expected a distance matrix, but there are no rows")
    return build_matrix(list(chunk.points))._replace(labels=chunk.keys)


@contextmanager
def _open_supported_file(file_name: str) -> Iterator[InputFile]:
    with open_input(file_name) as file:
        unsupported_formats.reject_by_suffix(file.suffix, file.name)
        yield file


def _create_line_buffer(file: InputFile, options: ReadOptions) -> LineBuffer:
    line_buffer = LineBuffer(file.stream, options.encoding, options.is_streaming)
    unsupported_formats.reject_by_signature(line_buffer.peek_sample(), file.name)
    return line_buffer


def _is_json(sample_lines: list[str]) -> bool:
    lines = list(filter(None, map(str.strip, sample_lines)))
    return bool(lines and _JSON_START.match(lines[0])) or any(line.startswith('{"') for line in lines[1:2])


def _read_text_file(file: InputFile, options: ReadOptions) -> Iterator[Chunk]:
    line_buffer = _create_line_buffer(file, options)
    if not (sample_lines := line_buffer.peek_sample()):
        return
    if _is_json(sample_lines):
        chunks = read_json_lines(line_buffer, options)
    else:
        matrix_text.reject_matrix_text(sample_lines, options)
        chunks = read_delimited(line_buffer, options)
    for chunk in filter(None, chunks):
        is_unterminated = int(chunk.row_numbers[-1]) == line_buffer.unterminated_line_number
        yield replace(chunk, is_unterminated=True) if is_unterminated else chunk
