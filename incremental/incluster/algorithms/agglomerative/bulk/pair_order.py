"""The total order on pairs of sites by which complete linkage compares clusters: distance, then ranks.

Leaves are numbered by rank, so a pair packs into one integer whose order is the tie-breaking order.
"""

from typing import NamedTuple

import numpy as np

from incluster.metrics.metric_space import MetricSpace, compute_distance
from incluster.runtime.arrays import Int32Array, Int64Array
from incluster.runtime.jit import kernel


class PairComparator(NamedTuple):
    """Stored distances are accurate to `relative_error`. They are recomputed if that leaves their order ambiguous."""

    space: MetricSpace
    site: Int32Array  # Per leaf.
    relative_error: float


@kernel
def pack_pair(leaf: int, other_leaf: int) -> int:
    return int(min(leaf, other_leaf)) << 32 | int(max(leaf, other_leaf))


def unpack_pairs(pairs: Int64Array) -> Int64Array:
    """Return one row of two leaves per pair."""
    return np.column_stack(np.divmod(pairs, 1 << 32))


@kernel
def is_pair_before(distance: float, pair: int, other_distance: float, other_pair: int) -> bool:
    return distance < other_distance or (distance == other_distance and pair < other_pair)


@kernel
def get_exact_distance(comparator: PairComparator, distance: float, pair: int) -> float:
    return _compute_pair_distance(comparator, pair) if comparator.relative_error else distance


@kernel
def compute_tie_limit(comparator: PairComparator, distance: float) -> float:
    """Return the largest stored distance whose exact value may not exceed the exact value of `distance`."""
    return distance * (1 + 3 * comparator.relative_error)


@kernel
def is_certainly_shorter(comparator: PairComparator, distance: float, other_distance: float) -> bool:
    return compute_tie_limit(comparator, distance) < other_distance


@kernel
def is_order_certain(comparator: PairComparator, distance: float, other_distance: float) -> bool:
    return is_certainly_shorter(comparator, min(distance, other_distance), max(distance, other_distance))


@kernel
def is_shorter(comparator: PairComparator, distance: float, pair: int, other_distance: float, other_pair: int) -> bool:
    """Evaluate `is_pair_before` on the exact distances."""
    if is_order_certain(comparator, distance, other_distance):
        return distance < other_distance
    exact_distance = get_exact_distance(comparator, distance, pair)
    return is_pair_before(exact_distance, pair, get_exact_distance(comparator, other_distance, other_pair), other_pair)


@kernel(inline=False)
def _compute_pair_distance(comparator: PairComparator, pair: int) -> float:
    return compute_distance(comparator.space, comparator.site[int(pair) >> 32], comparator.site[int(pair) & 0xFFFFFFFF])
