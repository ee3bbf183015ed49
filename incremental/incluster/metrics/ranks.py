"""Ranks are hashes that break ties, so that no result depends on insertion order. They are equal in every process."""

import hashlib
from functools import lru_cache
from uuid import UUID

import numpy as np

from incluster.metrics.sparse_formulas import EntryPool, get_row
from incluster.metrics.sparse_rows import SparseRows
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int64Array
from incluster.runtime.jit import kernel


@kernel
def hash_int64(value: int) -> int:
    """Apply the SplitMix64 finalizer, a bijection on 64-bit integers in which each bit affects all others."""
    bits = np.uint64(np.int64(value)) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64(bits ^ (bits >> np.uint64(31))))


@kernel
def _hash_coordinate(salt: int, axis: int, value: float) -> int:
    bits = np.float64(value + 0.0).view(np.int64)  # Adding 0.0 turns -0.0 into 0.0.
    return hash_int64(int(bits) ^ hash_int64(salt ^ axis))


@kernel
def compute_point_rank(seed: int, point: Float64Array) -> int:
    salt, mixed = hash_int64(seed), 0
    for axis in range(len(point)):  # The hashes are independent, so the CPU can overlap them.
        mixed ^= _hash_coordinate(salt, axis, point[axis])
    return hash_int64(mixed)


@kernel
def _fill_point_ranks(seed: int, points: Float64Array2D, out: Int64Array) -> None:
    for index in range(len(points)):
        out[index] = compute_point_rank(seed, points[index])


def compute_point_ranks(seed: int, points: Float64Array2D) -> Int64Array:
    out = np.empty(len(points), np.int64)
    _fill_point_ranks(seed, points, out)
    return out


def compute_sparse_ranks(seed: int, rows: SparseRows) -> Int64Array:
    """Return the ranks of the dense form of `rows`, in O(entries), by correcting the hash of a row of zeros."""
    out = np.empty(len(rows), np.int64)
    _fill_sparse_ranks(seed, _get_zero_row_hash(seed, rows.dimension), rows.get_pool(0), out)
    return out


@lru_cache(maxsize=64)
def _get_zero_row_hash(seed: int, dimension: int) -> int:
    return _hash_zero_row(seed, dimension)


@kernel
def _hash_zero_row(seed: int, dimension: int) -> int:
    salt, mixed = hash_int64(seed), 0
    for axis in range(dimension):
        mixed ^= _hash_coordinate(salt, axis, 0.0)
    return mixed


@kernel
def _fill_sparse_ranks(seed: int, zero_row_hash: int, pool: EntryPool, out: Int64Array) -> None:
    salt = hash_int64(seed)
    for index in range(len(out)):
        (columns, values), mixed = get_row(pool, index), zero_row_hash
        for entry in range(len(columns)):
            axis = int(columns[entry])
            mixed ^= _hash_coordinate(salt, axis, 0.0) ^ _hash_coordinate(salt, axis, values[entry])
        out[index] = hash_int64(mixed)


def compute_key_rank(seed: int, key: int | str | UUID) -> int:
    """Return the rank of an object point, which has no coordinates to hash."""
    digest = hashlib.blake2b(ascii((seed, key)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)
