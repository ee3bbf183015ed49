"""Brute-force distances between clusters: every site of one cluster against a long list of target sites."""

import math
from typing import NamedTuple

import numpy as np

from incluster.algorithms.agglomerative.methods import COMPLETE, accumulate_mean_distances
from incluster.algorithms.agglomerative.online.nodes import SubtreeList
from incluster.metrics import columnar
from incluster.metrics.metric_space import MetricSpace, pair_precedes, site_precedes
from incluster.runtime.arrays import (
    NONE,
    Float64Array,
    Float64Array2D,
    Int32Array,
    Int64Ref,
    create_int32_array,
    create_ref,
)
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import pass_by_value


class ClusterDistance(NamedTuple):
    """The mean or maximum distance between two sets of sites, and the last pair in rank order at the maximum."""

    value: float
    first_site: int
    second_site: int


class DistanceScan(NamedTuple):
    """Per target site: its mean or maximum distance to a cluster, and the highest-ranked member at the maximum."""

    method_code: int
    distance_count: Int64Ref  # The number of distances computed by all scans.
    value: Float64Array
    farthest_site: Int32Array
    distance_buffer: Float64Array


@pass_by_value
class ScanTargets(NamedTuple):
    """The target sites of a scan, with their coordinates in columnar layout."""

    sites: SubtreeList
    columns: Float64Array2D


def create_distance_scan(method_code: int, capacity: int) -> DistanceScan:
    return DistanceScan(method_code, create_ref(), np.zeros(capacity), create_int32_array(capacity), np.zeros(capacity))


@kernel(inline=False)
def scan_distances(
    scan: DistanceScan, space: MetricSpace, members: SubtreeList, targets: ScanTargets, target_count: int
) -> None:
    """Fill `scan` for the first `target_count` of `targets`, from a cluster's `members`, which may be reordered."""
    scan.distance_count[0] += len(members.node) * target_count
    if scan.method_code == COMPLETE:
        _sort_by_rank(space, members.node)
    chunk_size = columnar.BLOCK_SIZE if len(targets.columns) else target_count + 1
    for start in range(0, target_count, chunk_size):
        distances = scan.distance_buffer[: min(chunk_size, target_count - start)]
        stop = start + len(distances)
        values, farthest_sites = scan.value[start:stop], scan.farthest_site[start:]
        target_sites = targets.sites.node[start:stop]
        values[:] = 0.0
        for index, site in enumerate(members.node):
            columnar.compute_column_distances(space, site, target_sites, targets.columns, start, distances)
            if scan.method_code == COMPLETE:
                _accumulate_max_distances(values, farthest_sites, site, distances)
            else:
                accumulate_mean_distances(values, members.fraction[index], distances)


@kernel
def aggregate_distances(
    scan: DistanceScan, space: MetricSpace, target_sites: SubtreeList, start: int, stop: int
) -> ClusterDistance:
    """Return the distance from the cluster of the last scan to the cluster `target_sites[start:stop]`."""
    values, total = scan.value[start:stop], create_zero_distance()
    if scan.method_code != COMPLETE:
        mean, fractions = 0.0, target_sites.fraction[start:stop]
        for index, value in enumerate(values):
            mean += fractions[index] * value
        return ClusterDistance(mean, NONE, NONE)
    max_value = 0.0
    for value in values:
        max_value = max(max_value, value)
    for index, value in enumerate(values, start):
        if value == max_value:
            candidate = create_cluster_distance(value, scan.farthest_site[index], target_sites.node[index])
            total = combine_distances(COMPLETE, space, total, candidate, 1.0)
    return total


@kernel
def create_cluster_distance(value: float, first_site: int, second_site: int) -> ClusterDistance:
    """The signature widens int32 sites to int64, so that every `ClusterDistance` has the same Numba type."""
    return ClusterDistance(value, first_site, second_site)


@kernel
def create_zero_distance() -> ClusterDistance:
    return ClusterDistance(0.0, NONE, NONE)


@kernel
def create_unknown_distance() -> ClusterDistance:
    return ClusterDistance(math.nan, NONE, NONE)


@kernel
def combine_distances(
    method_code: int, space: MetricSpace, total: ClusterDistance, term: ClusterDistance, fraction: float
) -> ClusterDistance:
    """Return `total + fraction * term`, or the maximum of the two in complete linkage."""
    if method_code != COMPLETE:
        return ClusterDistance(total.value + fraction * term.value, NONE, NONE)
    if term.value < total.value:
        return total
    return term if term.value > total.value or total.first_site == NONE or _is_later_pair(space, term, total) else total


@kernel(inline=False)
def _is_later_pair(space: MetricSpace, distance: ClusterDistance, other: ClusterDistance) -> bool:
    return pair_precedes(space, other.first_site, other.second_site, distance.first_site, distance.second_site)


@kernel
def _sort_by_rank(space: MetricSpace, sites: Int32Array) -> None:
    """Shellsort into tie-breaking order: two pairs that share a site are ordered by the ranks of their other sites."""
    stride = len(sites)
    while stride > 1:
        stride = stride // 3 + 1
        for unsorted_index in range(stride, len(sites)):
            site, index = sites[unsorted_index], unsorted_index
            while index >= stride and site_precedes(space, site, sites[index - stride]):
                sites[index] = sites[index - stride]
                index -= stride
            sites[index] = site


@kernel
def _accumulate_max_distances(
    maxima: Float64Array, farthest_sites: Int32Array, site: int, distances: Float64Array
) -> None:
    for index in range(len(distances)):
        farthest_sites[index] = site if distances[index] >= maxima[index] else farthest_sites[index]
        maxima[index] = max(maxima[index], distances[index])
