"""Points from NumPy's .npy format and from Parquet."""

import json
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from typing import Any

import numpy as np

from incluster.cli.readers.chunk import Chunk
from incluster.cli.readers.column_roles import assign_column_roles
from incluster.cli.readers.input_files import InputFile
from incluster.cli.readers.line_buffer import SAMPLE_LINE_COUNT
from incluster.cli.readers.read_options import ReadOptions
from incluster.cli.readers.typed_values import PointValidator, create_column_sample, flatten_values
from incluster.errors import InputError

_PARQUET_BATCH_ROWS = 65_536


def read_npy(file: InputFile, options: ReadOptions) -> Iterator[Chunk]:
    file_name, npy = file.name, np.lib.format
    try:
        array = npy.read_array(BytesIO(file.stream.read())) if file.is_compressed else npy.open_memmap(file_name, "r")
    except ValueError as error:
        raise InputError(f"{file_name} is not a .npy array of numbers: {error}") from None
    if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
        raise InputError(f"{file_name} must hold rows of numbers, not {array.dtype} values of shape {array.shape}")
    if array.ndim == 1 and options.is_matrix:
        array = _expand_condensed_matrix(array, file_name)
    table = np.asarray(array[:, None] if array.ndim == 1 else array)
    all_columns = list(range(table.shape[1]))
    samples = [create_column_sample(index, table[:SAMPLE_LINE_COUNT, index].tolist()) for index in all_columns]
    roles = assign_column_roles(samples, options)
    points = table if roles.schema.coordinates == all_columns else table[:, roles.schema.coordinates]
    yield roles.build_chunk(points, partial(_get_array_column, table), range(1, len(table) + 1), "row")


def _get_array_column(table: Any, index: int) -> list[Any]:
    """NaN becomes None, and an integral value becomes an `int`."""
    return [None if value != value else int(value) if value % 1 == 0 else value for value in table[:, index].tolist()]


def _expand_condensed_matrix(distances: Any, file_name: str) -> Any:
    from scipy.spatial.distance import squareform

    try:
        return squareform(distances)
    except ValueError:
        raise InputError(f"{file_name} has {len(distances):,} values; a condensed matrix has n * (n - 1) / 2") from None


def read_parquet(file: InputFile, options: ReadOptions) -> Iterator[Chunk]:
    import pyarrow
    import pyarrow.parquet

    try:
        parquet_file = pyarrow.parquet.ParquetFile(BytesIO(file.stream.read()) if file.is_compressed else file.name)
        row_count, validator, names = 0, PointValidator(options, "row"), parquet_file.schema_arrow.names
        for batch in parquet_file.iter_batches(_PARQUET_BATCH_ROWS):
            if row_count == 0:
                samples = (column[:SAMPLE_LINE_COUNT].to_pylist() for column in batch.columns)
                roles = assign_column_roles(list(map(create_column_sample, names, samples, strict=True)), options)
            row_numbers = range(row_count + 1, row_count + len(batch) + 1)
            rows = _stack_columns([_to_numpy(batch[index], options) for index in roles.schema.coordinates])
            points, is_missing = validator.validate_rows(rows, row_numbers)
            yield roles.build_chunk(points, partial(_get_arrow_column, batch), row_numbers, "row", is_missing)
            row_count += len(batch)
    except pyarrow.ArrowException as error:
        raise InputError(f"{file.name} is not readable as Parquet: {error}") from None


def _to_numpy(column: Any, options: ReadOptions) -> Any:
    """Arrow converts integers with nulls to float64, which would round a hash."""
    if options.has_hashes and column.null_count:
        return np.fromiter(column.to_pylist(), object)
    return column.to_numpy(zero_copy_only=False)


def _stack_columns(columns: list[Any]) -> Any:
    """Return an array if it is exact and rectangular, and otherwise lists, in which validation finds the bad row."""
    blocks = [_stack_vectors(column) for column in columns]
    if all(block.dtype.kind in "biuf" and not (np.abs(block) >= 2**53).any() for block in blocks):
        return np.column_stack(blocks)
    return list(map(flatten_values, zip(*columns, strict=True)))


def _stack_vectors(column: Any) -> Any:
    holds_vectors = column.dtype == object and all(isinstance(value, np.ndarray) for value in column)
    return np.stack(column) if holds_vectors and len(set(map(len, column))) == 1 else column


def _get_arrow_column(batch: Any, index: int) -> list[Any]:
    """Return JSON-compatible values: dates and decimals become strings, and non-finite numbers become None."""
    values: list[Any] = json.loads(json.dumps(batch[index].to_pylist(), default=str), parse_constant=lambda _: None)
    return values
