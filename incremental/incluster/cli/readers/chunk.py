"""Chunks of parsed rows, and their regrouping into batches."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from incluster.cli.readers.schema import Schema
from incluster.errors import InputError
from incluster.runtime.arrays import Float64Array, Int64Array


@dataclass(frozen=True, slots=True)
class Chunk:
    """Rows of an input. Each optional list or array is None, or has one entry for each point."""

    points: NDArray[Any]
    keys: list[Any] | None
    times: list[Any] | None
    attrs: list[dict[str, Any]] | None
    row_numbers: Int64Array  # Each row's position in the input, in `row_unit`s from 1.
    schema: Schema
    row_unit: str = "line"
    is_unterminated: bool = False  # The last row has no line terminator, so it may be partially written.
    weights: Float64Array | None = None
    is_missing: NDArray[np.bool_] | None = None  # The rows that `--missing skip` leaves out. Their values are invalid.

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: slice) -> Chunk:
        keys, times, attrs = (values and values[rows] for values in (self.keys, self.times, self.attrs))
        is_unterminated = self.is_unterminated and len(self) - 1 in range(len(self))[rows]
        points, row_numbers = self.points[rows], self.row_numbers[rows]
        weights = None if self.weights is None else self.weights[rows]
        is_missing = None if self.is_missing is None else self.is_missing[rows]
        return Chunk(
            points, keys, times, attrs, row_numbers, self.schema, self.row_unit, is_unterminated, weights, is_missing
        )

    def drop_missing_rows(self) -> Chunk:
        if self.is_missing is None or not self.is_missing.any():
            return self
        keep = ~self.is_missing
        keys, times, attrs = (values and [*compress(values, keep)] for values in (self.keys, self.times, self.attrs))
        points, row_numbers = self.points[keep], self.row_numbers[keep]
        weights = None if self.weights is None else self.weights[keep]
        return Chunk(points, keys, times, attrs, row_numbers, self.schema, self.row_unit, weights=weights)

    def create_row_error(self, row_index: int, cause: str) -> InputError:
        return InputError(f"{self.row_unit} {self.row_numbers[row_index]}: {cause}")


class ChunkQueue:
    """A queue of rows over an iterable of chunks, which it advances only on demand."""

    def __init__(self, chunks: Iterable[Chunk]) -> None:
        self._chunks = iter(chunks)
        self._current_chunk: Chunk | None = None
        self._consumed_count = 0

    def take_rows(self, row_count: float = math.inf) -> Iterator[Chunk]:
        """Yield the next `row_count` rows, or all that remain, as slices of the underlying chunks."""
        while row_count > 0:
            if self._current_chunk is None or self._consumed_count == len(self._current_chunk):
                self._current_chunk, self._consumed_count = next(self._chunks, None), 0
                if self._current_chunk is None:
                    return
            start = self._consumed_count
            end = self._consumed_count = int(min(start + row_count, len(self._current_chunk)))
            row_count -= end - start
            yield self._current_chunk[start:end]


def rebatch_chunks(chunks: Iterable[Chunk], batch_size: float) -> Iterator[Chunk]:
    """Yield chunks of exactly `batch_size` rows. The last may be shorter."""
    return split_into_batches(chunks, lambda: batch_size)


def split_into_batches(chunks: Iterable[Chunk], get_batch_size: Callable[[], float]) -> Iterator[Chunk]:
    """Call `get_batch_size` before each batch."""
    queue = ChunkQueue(chunks)
    while batch := _concatenate_chunks(list(queue.take_rows(get_batch_size()))):
        yield batch


def _concatenate_chunks(chunks: list[Chunk]) -> Chunk | None:
    if len(chunks) < 2:
        return chunks[0] if chunks else None
    optional_fields = zip(*((chunk.keys, chunk.times, chunk.attrs) for chunk in chunks), strict=True)
    keys, times, attrs = (parts[0] and list(chain(*parts)) for parts in optional_fields)
    # Until a complete row has shown the length of a vector field, incomplete rows have one column.
    dimension = chunks[-1].points.shape[1]
    points = np.concatenate([np.broadcast_to(chunk.points, (len(chunk), dimension)) for chunk in chunks])
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(chunk, name) for chunk in chunks])
        for name in ("row_numbers", "weights", "is_missing")
        if all(getattr(chunk, name) is not None for chunk in chunks)
    }
    return replace(chunks[-1], points=points, keys=keys, times=times, attrs=attrs, **arrays)
