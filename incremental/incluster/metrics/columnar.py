"""Distances from one site to many others, whose coordinates are stored by axis (structure of arrays).

Each pass adds four axes to all distances, which vectorizes. Each sum is still taken in the order of the axes, so it
equals the result of `formulas` bit for bit.
"""

import math
from typing import NamedTuple

import numpy as np

from incluster.metrics.formulas import (
    CHEBYSHEV,
    COSINE,
    EUCLIDEAN,
    HAMMING,
    JACCARD,
    MANHATTAN,
    MIN_COSINE_DISTANCE,
    TINY_DISTANCE,
    accumulate_term,
)
from incluster.metrics.metric_space import MetricSpace, compute_compiled_distance, compute_distances, get_coordinate
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int32Array
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import pass_by_value

SUPPORTED_KINDS = EUCLIDEAN, MANHATTAN, CHEBYSHEV, COSINE, HAMMING, JACCARD
BLOCK_SIZE = 256
"""The columns of this many sites stay in the CPU cache from one query site to the next."""


@pass_by_value
class _AxisBlock(NamedTuple):
    """Four consecutive coordinates of the query site, and the same four of all other sites."""

    w: float
    x: float
    y: float
    z: float
    ws: Float64Array
    xs: Float64Array
    ys: Float64Array
    zs: Float64Array


def create_columns(space: MetricSpace, capacity: int) -> Float64Array2D:
    """Return one row per axis, zero-padded to a multiple of four, and a row of norms; no rows for other metrics."""
    padded_dimension = (space.coords64.shape[1] + 3) // 4 * 4
    return np.zeros((padded_dimension + 1 if space.kind in SUPPORTED_KINDS else 0, capacity))


@kernel(inline=False)
def fill_columns(space: MetricSpace, sites: Int32Array, columns: Float64Array2D, start: int) -> None:
    for index in range(len(sites) if len(columns) else 0):
        for axis in range(space.coords64.shape[1]):
            columns[axis, start + index] = get_coordinate(space, sites[index], axis)
        columns[-1, start + index] = _compute_site_norm(space, sites[index])


@kernel(inline=False)
def compute_column_distances(
    space: MetricSpace, site: int, others: Int32Array, columns: Float64Array2D, start: int, out: Float64Array
) -> None:
    """Write the distances from `site` to `others`, stored by `fill_columns` at `start`, to `out`. Any metric works."""
    if len(columns) == 0:
        compute_distances(space, site, others, out)
        return
    sum_axis_terms(space, site, columns, start, out)
    norm, norms = _compute_site_norm(space, site), columns[-1][start:]
    if space.kind == EUCLIDEAN:
        tiny_count = 0
        for index in range(len(out)):
            out[index] = math.sqrt(out[index])
            tiny_count += out[index] <= TINY_DISTANCE
        for index in range(len(out) if tiny_count else 0):
            if out[index] <= TINY_DISTANCE:  # The formula rescales differences whose squares underflow.
                out[index] = compute_compiled_distance(space, site, others[index])
    elif space.kind == COSINE:
        for index in range(len(out)):
            out[index] = min(1 - out[index] / (norm * norms[index]), 2.0)
        for index in range(len(out)):
            if out[index] <= MIN_COSINE_DISTANCE:  # The formula avoids cancellation at small angles.
                out[index] = compute_compiled_distance(space, site, others[index])
    elif space.kind in (HAMMING, JACCARD):
        for index in range(len(out)):
            denominator = (norm + norms[index] + out[index]) / 2 if space.kind == JACCARD else space.coords64.shape[1]
            out[index] /= max(denominator, 1.0)


@kernel(inline=False)
def sum_axis_terms(space: MetricSpace, site: int, columns: Float64Array2D, start: int, out: Float64Array) -> None:
    """Write the formula's sum over the axes to `out`. Under the Euclidean metric, that is the squared distance."""
    out[:] = 0.0
    for axis in range(0, len(columns) - 1, 4):
        w, x = _get_padded_coordinate(space, site, axis), _get_padded_coordinate(space, site, axis + 1)
        y, z = _get_padded_coordinate(space, site, axis + 2), _get_padded_coordinate(space, site, axis + 3)
        ws, xs, ys, zs = columns[axis], columns[axis + 1], columns[axis + 2], columns[axis + 3]
        block = _AxisBlock(w, x, y, z, ws[start:], xs[start:], ys[start:], zs[start:])
        # A constant `kind` makes the compiler emit a specialized loop.
        if space.kind == EUCLIDEAN:
            _accumulate_axis_block(EUCLIDEAN, block, out)
        elif space.kind == MANHATTAN:
            _accumulate_axis_block(MANHATTAN, block, out)
        elif space.kind == CHEBYSHEV:
            _accumulate_axis_block(CHEBYSHEV, block, out)
        elif space.kind == COSINE:
            _accumulate_axis_block(COSINE, block, out)
        elif space.kind == HAMMING:
            _accumulate_axis_block(HAMMING, block, out)
        else:
            _accumulate_axis_block(JACCARD, block, out)


@kernel
def _accumulate_axis_block(kind: int, block: _AxisBlock, out: Float64Array) -> None:
    for index in range(len(out)):
        total = accumulate_term(kind, out[index], block.w, block.ws[index])
        total = accumulate_term(kind, total, block.x, block.xs[index])
        total = accumulate_term(kind, total, block.y, block.ys[index])
        out[index] = accumulate_term(kind, total, block.z, block.zs[index])


@kernel
def _get_padded_coordinate(space: MetricSpace, site: int, axis: int) -> float:
    return get_coordinate(space, site, axis) if axis < space.coords64.shape[1] else 0.0


@kernel(inline=False)
def _compute_site_norm(space: MetricSpace, site: int) -> float:
    """Return the L2 norm under the cosine metric, and the number of nonzero coordinates under the Jaccard metric."""
    total = 0.0
    for axis in range(space.coords64.shape[1] if space.kind in (COSINE, JACCARD) else 0):
        value = get_coordinate(space, site, axis)
        total += value * value if space.kind == COSINE else value != 0
    return math.sqrt(total) if space.kind == COSINE else total
