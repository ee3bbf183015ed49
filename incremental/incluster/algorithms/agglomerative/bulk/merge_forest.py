"""The append-only forest of merges, and the cost between two clusters as a function of their members.

All methods but complete linkage share one formula. Each member has a mass, and a cluster's masses sum to 1. If `mean`
is the mass-weighted mean distance between clusters a and b (of squared distances, for the methods with centroids),
their cost is `size_factor * (mean - dispersion[a] - dispersion[b])`.
"""

import math
from typing import NamedTuple

import numpy as np

from incluster.algorithms.agglomerative.methods import (
    AVERAGE,
    CENTROID,
    COMPLETE,
    MEDIAN,
    MIN_MASS,
    WEIGHTED,
    compute_merge_fractions,
    compute_size_factor,
    distance_to_cost,
)
from incluster.metrics.metric_space import MetricSpace, compute_distances
from incluster.runtime.arrays import (
    Float64Array,
    Int32Array,
    Int32Array2D,
    Int64Array,
    Int64Ref,
    create_int32_array,
    create_ref,
    grow_array,
)
from incluster.runtime.jit import kernel


class MergeForest(NamedTuple):
    """The first clusters are the leaves, one per site in rank order. Each merge appends one cluster."""

    method_code: int
    site: Int32Array  # Per leaf.
    cluster_count: Int64Ref  # Includes the clusters that are no longer roots.
    # Per cluster.
    child: Int32Array2D
    cost: Float64Array  # The cost between its children.
    pair: Int64Array  # In complete linkage, the farthest pair between its children.
    site_count: Int32Array
    lowest_rank_leaf: Int32Array
    weight: Float64Array
    dispersion: Float64Array  # Half the mean from it to itself; 0 in complete, average and weighted linkage.


class MemberBuffer(NamedTuple):
    """The members of one or more clusters, each cluster in a contiguous range."""

    leaf: Int32Array
    site: Int32Array
    mass: Float64Array
    distance: Float64Array


def create_merge_forest(method_code: int, sites: Int32Array, weights: Float64Array) -> MergeForest:
    capacity = 2 * len(sites)
    return MergeForest(
        method_code,
        sites,
        cluster_count=create_ref(len(sites)),
        child=np.zeros((capacity, 2), np.int32),
        cost=np.zeros(capacity),
        pair=np.zeros(capacity, np.int64),
        site_count=create_int32_array(capacity, 1),
        lowest_rank_leaf=np.arange(capacity, dtype=np.int32),
        weight=grow_array(weights, capacity),
        dispersion=np.zeros(capacity),
    )


def create_member_buffer(forest: MergeForest) -> MemberBuffer:
    count = len(forest.site)
    return MemberBuffer(np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count), np.empty(count))


def collect_members(forest: MergeForest, clusters: Int32Array) -> MemberBuffer:
    members = create_member_buffer(forest)
    _write_all_members(forest, clusters, members)
    return members


def map_leaves_to_slots(forest: MergeForest, roots: Int32Array, members: MemberBuffer) -> Int32Array:
    """Return, per leaf, the index of its root in `roots`. `members` is `collect_members(forest, roots)`."""
    slots = np.empty_like(members.leaf)
    slots[members.leaf] = np.arange(len(roots)).repeat(forest.site_count[roots])
    return slots


def list_roots(forest: MergeForest) -> Int32Array:
    is_root = np.ones(forest.cluster_count.item(), bool)
    is_root[forest.child[len(forest.site) : len(is_root)]] = False
    return np.flatnonzero(is_root).astype(np.int32)


@kernel
def count_roots(forest: MergeForest) -> int:
    return 2 * len(forest.site) - int(forest.cluster_count[0])


@kernel
def merge_roots(forest: MergeForest, left: int, right: int, cost: float, pair: int) -> int:
    """Merge two roots, and return their union."""
    union, method_code, weight = int(forest.cluster_count[0]), forest.method_code, forest.weight
    forest.cluster_count[0] += 1
    if method_code not in (CENTROID, MEDIAN):  # Rounding must not cause an inversion.
        cost = max(cost, forest.cost[left], forest.cost[right])
    forest.child[union, 0], forest.child[union, 1] = left, right
    forest.cost[union], forest.pair[union] = cost, pair if method_code == COMPLETE else 0
    forest.site_count[union] = forest.site_count[left] + forest.site_count[right]
    forest.lowest_rank_leaf[union] = min(forest.lowest_rank_leaf[left], forest.lowest_rank_leaf[right])
    weight[union] = weight[left] + weight[right]
    if method_code not in (COMPLETE, AVERAGE, WEIGHTED) and cost < math.inf:
        left_fraction, right_fraction = compute_merge_fractions(method_code, weight[left], weight[right])
        within_dispersion = left_fraction * forest.dispersion[left] + right_fraction * forest.dispersion[right]
        unscaled_cost = cost / compute_size_factor(method_code, weight[left], weight[right])
        forest.dispersion[union] = within_dispersion + left_fraction * right_fraction * unscaled_cost
    return union


@kernel(inline=False)
def _write_members(forest: MergeForest, cluster: int, members: MemberBuffer, start: int) -> int:
    """Write the members of `cluster` in depth-first order from index `start`, and return the stop index.

    An unexpanded subtree is stored at the first index of its own range, so no stack is needed.
    """
    members.leaf[start], members.mass[start] = cluster, 1.0
    stop, weight = start + int(forest.site_count[cluster]), forest.weight
    for index in range(start, stop):
        while members.leaf[index] >= len(forest.site):
            left, right = forest.child[members.leaf[index], 0], forest.child[members.leaf[index], 1]
            fractions = compute_merge_fractions(forest.method_code, weight[left], weight[right])
            mass, right_index = members.mass[index], index + forest.site_count[left]
            members.leaf[index], members.mass[index] = left, max(mass * fractions[0], MIN_MASS)
            members.leaf[right_index], members.mass[right_index] = right, max(mass * fractions[1], MIN_MASS)
        members.site[index] = forest.site[members.leaf[index]]
    return stop


@kernel
def _write_all_members(forest: MergeForest, clusters: Int32Array, members: MemberBuffer) -> None:
    start = 0
    for cluster in clusters:
        start = _write_members(forest, cluster, members, start)


@kernel
def mean_to_cost(forest: MergeForest, first: int, second: int, mean: float) -> float:
    factor = compute_size_factor(forest.method_code, forest.weight[first], forest.weight[second])
    return factor * max(mean - float(forest.dispersion[first] + forest.dispersion[second]), 0.0)


@kernel(inline=False)
def compute_cost_from_members(
    forest: MergeForest, space: MetricSpace, first: int, second: int, members: MemberBuffer
) -> float:
    """Compute the cost between two clusters by brute force. `members` is scratch space."""
    smaller, larger = (first, second) if forest.site_count[first] <= forest.site_count[second] else (second, first)
    middle = _write_members(forest, smaller, members, 0)
    stop = _write_members(forest, larger, members, middle)
    mean = 0.0
    for row in range(middle):
        compute_distances(space, members.site[row], members.site[middle:stop], members.distance[middle:stop])
        row_mean = 0.0
        for column in range(middle, stop):
            row_mean += members.mass[column] * distance_to_cost(forest.method_code, members.distance[column])
        mean += members.mass[row] * row_mean
    return mean_to_cost(forest, first, second, mean)
