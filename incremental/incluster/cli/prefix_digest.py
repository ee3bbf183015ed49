"""Fingerprints of the first rows of an input. They cover the parsed values, so they do not depend on the format."""

import hashlib
import json
from typing import Self

import numpy as np

from incluster.cli.readers.chunk import Chunk
from incluster.metrics.base import Points

_encode_json = json.JSONEncoder(default=str, sort_keys=True).encode


class PrefixDigest:
    """A running hash of the first `row_count` rows, independent of their division into chunks."""

    def __init__(self) -> None:
        self.row_count = 0
        self._hashers = [hashlib.sha256() for _ in range(4)]  # For points with weights, keys, times and attributes.

    def add_chunk(self, chunk: Chunk) -> Self:
        self.row_count += len(chunk)
        complete_rows = chunk.drop_missing_rows()
        words = _to_words(complete_rows.points).view(np.uint64)
        if complete_rows.weights is not None:
            words = np.column_stack([words, complete_rows.weights.view(np.uint64)])
        self._hashers[0].update(words.ravel().data)
        input_keys = None if chunk.schema.key is None else chunk.keys
        for hasher, values in zip(self._hashers[1:], (input_keys, chunk.times, chunk.attrs), strict=True):
            if values:  # Quotes are removed, because later rows can change whether a cell is a number or a string.
                hasher.update(f"{_encode_json(values)[1:-1]}, ".replace('"', "").encode())
        return self

    def copy(self) -> PrefixDigest:
        duplicate = PrefixDigest()
        duplicate.row_count, duplicate._hashers = self.row_count, [hasher.copy() for hasher in self._hashers]
        return duplicate

    def format_fingerprint(self) -> str:
        combined_hasher = hashlib.sha256(b"".join([hasher.digest() for hasher in self._hashers]))
        return f"{self.row_count}:{combined_hasher.hexdigest()[:16]}"


def _to_words(points: Points) -> Points:
    """Return each value as the bits of a float64, or as its own bits if it is a hash that float64 would round."""
    floats = np.ascontiguousarray(points, np.float64)
    if points.dtype != np.uint64:
        return floats
    is_exact = floats.clip(max=np.nextafter(2.0**64, 0)).astype(np.uint64) == points
    return np.ascontiguousarray(np.where(is_exact, floats.view(np.uint64), points))


def parse_row_count(fingerprint: str) -> int:
    return int(fingerprint.partition(":")[0])
