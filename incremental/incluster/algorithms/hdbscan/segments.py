"""A summary of consecutive children in the merge tree, which concatenates in O(1).

A stability is an area: a cluster's size, integrated over λ = 1 / level. Each area is a sum of non-negative terms, so
its rounding error is relative.
"""

from typing import NamedTuple

import numpy as np

from incluster.runtime.arrays import Float64Array, Float64Array2D
from incluster.runtime.jit import kernel

NO_LEVEL = -1.0
"""It is below every level."""
MIN_POSITIVE_LEVEL = 1e-280
"""A smaller positive level has the λ of this one, so that no stability overflows."""


class Segment(NamedTuple):
    """A child is *large* if it has `min_cluster_size` points strictly below its level. Those split the cluster."""

    size: float
    level: float  # Of the last child.
    area: float  # Of the children's points, each from its child's level up to `level`.
    open_area: float  # The part of `area` above `split_level`.
    split_level: float  # Of the last large child, or `NO_LEVEL`.
    child_stability: float  # The sum of the best stability within each large child.
    large_count: float


def create_segment_table() -> Float64Array2D:
    return np.zeros((0, len(Segment._fields)))


@kernel
def get_segment(table: Float64Array2D, site: int) -> Segment:
    row = table[site]
    return Segment(row[0], row[1], row[2], row[3], row[4], row[5], row[6])


@kernel
def set_segment(table: Float64Array2D, site: int, segment: Segment) -> None:
    row = table[site]
    row[0], row[1], row[2], row[3], row[4], row[5], row[6] = segment


@kernel
def create_small_segment(size: float, level: float) -> Segment:
    return Segment(size, level, 0.0, 0.0, NO_LEVEL, 0.0, 0.0)


@kernel
def concatenate_segments(lower: Segment, upper: Segment) -> Segment:
    added_area = compute_area(lower.size, lower.level, upper.level)
    open_area = lower.open_area + added_area
    if upper.large_count:
        open_area = compute_area(lower.size, upper.split_level, upper.level)
    return Segment(
        lower.size + upper.size,
        upper.level,
        lower.area + added_area + upper.area,
        open_area + upper.open_area,
        upper.split_level if upper.large_count else lower.split_level,
        lower.child_stability + upper.child_stability,
        lower.large_count + upper.large_count,
    )


@kernel
def compute_area(size: float, lower_level: float, upper_level: float) -> float:
    return 0.0 if lower_level == upper_level else size * (to_lambda(lower_level) - to_lambda(upper_level))


@kernel
def to_lambda(level: float) -> float:
    return 1 / max(level, MIN_POSITIVE_LEVEL) if level > 0 else np.inf


def to_lambdas(levels: Float64Array) -> Float64Array:
    lambdas = np.empty(len(levels))
    _fill_lambdas(levels, lambdas)
    return lambdas


@kernel
def _fill_lambdas(levels: Float64Array, lambdas: Float64Array) -> None:
    for index in range(len(levels)):
        lambdas[index] = to_lambda(levels[index])
