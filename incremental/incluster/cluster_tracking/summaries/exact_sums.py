"""Exact column sums of floats. They are held as *partials*: a few rows whose columns add up to the sums exactly."""

import math

import numpy as np

from incluster.runtime.arrays import Float64Array, Float64Array2D

_MAX_UNCOMPRESSED_ROWS = 8
_BLOCK_ELEMENTS = 2**16
_SPLIT_FACTOR = 2.0**27 + 1


def list_blocks(row_count: int, column_count: int) -> list[slice]:
    """Split the rows into blocks that fit the CPU cache."""
    step = max(_BLOCK_ELEMENTS // max(column_count, 1), _MAX_UNCOMPRESSED_ROWS)
    return [slice(start, start + step) for start in range(0, row_count, step)]


def add_rows(partials: Float64Array2D, rows: Float64Array2D, weights: Float64Array) -> Float64Array2D:
    """Return the partials after adding each of `rows` times its weight. A negative weight subtracts.

    A product is exact unless a fractional weight makes it underflow. Even then, its subtraction cancels its addition.
    """
    is_unit = np.abs(weights) == 1
    terms = [partials, (rows * weights[:, None] if is_unit.all() else rows[is_unit] * weights[is_unit, None])]
    if (is_scaled := ~is_unit & (weights != 0)).any():
        terms += _multiply_exactly(rows[is_scaled], weights[is_scaled, None])
    partials = np.concatenate(terms)
    return partials if len(partials) <= _MAX_UNCOMPRESSED_ROWS else _compress_terms(partials)


def concatenate_columns(blocks: list[Float64Array2D]) -> Float64Array2D:
    row_count = max(map(len, blocks))
    return np.hstack([np.vstack([block, np.zeros((row_count - len(block), block.shape[1]))]) for block in blocks])


def round_sums(partials: Float64Array2D) -> Float64Array:
    """Return the float nearest to each sum."""
    return np.array(list(map(math.fsum, partials.T.tolist())))


def _multiply_exactly(x: Float64Array2D, y: Float64Array2D) -> list[Float64Array2D]:
    """Return arrays whose sum is `x * y`: the products of halves that have 26 bits each (Dekker)."""
    x_halves = _split_mantissas(x)
    return [x_half * y_half for y_half in _split_mantissas(y) if y_half.any() for x_half in x_halves]


def _split_mantissas(values: Float64Array2D) -> tuple[Float64Array2D, Float64Array2D]:
    scaled = values * _SPLIT_FACTOR
    high = scaled - (scaled - values)
    return high, values - high


def _compress_terms(terms: Float64Array2D) -> Float64Array2D:
    """Apply the error-free extraction of Rump, Ogita and Oishi, which overwrites `terms`.

    Adding and subtracting `offsets` rounds a column's terms to a grid that is coarse enough for their sum to be exact.
    The rounding errors are the terms of the next pass.
    """
    partials = []
    while (magnitudes := np.abs(terms).max(axis=0)).any():
        offsets = np.ldexp(2.0, np.frexp(magnitudes)[1] + len(terms).bit_length())
        rounded_terms = terms + offsets - offsets
        partials.append(rounded_terms.sum(axis=0))
        terms -= rounded_terms
    return np.array(partials).reshape(len(partials), terms.shape[1])
