"""The clusters created so far, and the distance statistics of their members.

A *leaf* is a site, indexed by rank. A cluster is an index range of `leaf_order`, and cluster 0 is the whole array. Each
pair of leaves is *owned* by the one that comes first in that array.
"""

from typing import NamedTuple

import numpy as np

from incluster.runtime.arrays import NONE, Float64Array, Int32Array, Int64Ref, create_int32_array, create_ref
from incluster.runtime.jit import kernel

ROOT = 0
MAX_SUMMED_DISTANCE = 2.0**900
"""Distances are clamped to this in sums, which then neither overflow nor subtract infinities."""


class ClusterTable(NamedTuple):
    cluster_count: Int64Ref
    leaf_order: Int32Array
    # Per leaf.
    weight: Float64Array  # An integer, which counts as that many points.
    leaf_cluster: Int32Array  # The smallest cluster so far that contains it.
    distance_sum: Float64Array  # The sum of its distances to the points of `leaf_cluster`.
    last_direct_sum: Float64Array  # `distance_sum` when it was last computed by summation, not by subtraction.
    max_distance_bound: Float64Array  # An upper bound on the pairs that it owns in `leaf_cluster`.
    farthest_leaf: Int32Array  # A leaf at exactly `max_distance_bound`, or `NONE`.
    # Per cluster.
    start: Int32Array
    stop: Int32Array
    splinter_child: Int32Array  # `NONE` until it is split. The other child is `splinter_child + 1`.
    diameter: Float64Array  # NaN until it is computed, together with the next two fields.
    mean_distance: Float64Array  # Over its pairs of points.
    lowest_rank_leaf: Int32Array


def create_cluster_table(weight: Float64Array) -> ClusterTable:
    leaf_count, cluster_capacity = len(weight), max(2 * len(weight) - 1, 1)
    return ClusterTable(
        cluster_count=create_ref(1),
        leaf_order=np.arange(leaf_count, dtype=np.int32),
        weight=weight,
        leaf_cluster=create_int32_array(leaf_count, ROOT),
        distance_sum=np.full(leaf_count, np.nan),
        last_direct_sum=np.zeros(leaf_count),
        max_distance_bound=np.zeros(leaf_count),
        farthest_leaf=create_int32_array(leaf_count, NONE),
        start=create_int32_array(cluster_capacity),
        stop=create_int32_array(cluster_capacity, leaf_count),
        splinter_child=create_int32_array(cluster_capacity, NONE),
        diameter=np.full(cluster_capacity, np.nan),
        mean_distance=np.full(cluster_capacity, np.nan),
        lowest_rank_leaf=create_int32_array(cluster_capacity, NONE),
    )


def get_leaf_count(clusters: ClusterTable, cluster: int) -> int:
    return clusters.stop.item(cluster) - clusters.start.item(cluster)


def get_leaves(clusters: ClusterTable, cluster: int) -> Int32Array:
    return clusters.leaf_order[clusters.start.item(cluster) : clusters.stop.item(cluster)]


def get_children(clusters: ClusterTable, cluster: int) -> tuple[int, int]:
    splinter = clusters.splinter_child.item(cluster)
    return splinter, splinter + 1


def is_subcluster(clusters: ClusterTable, inner: int, outer: int) -> bool:
    start, stop = clusters.start, clusters.stop
    return start.item(outer) <= start.item(inner) and stop.item(inner) <= stop.item(outer)


@kernel
def store_distance_stats(
    clusters: ClusterTable,
    cluster: int,
    leaves: Int32Array,
    distance_sums: Float64Array,
    max_distance_bounds: Float64Array,
) -> None:
    """Store `leaves` as the new member order of `cluster`, with their distance sums and bounds."""
    for index in range(len(leaves)):
        leaf = clusters.leaf_order[clusters.start[cluster] + index] = leaves[index]
        clusters.distance_sum[leaf] = clusters.last_direct_sum[leaf] = distance_sums[index]
        clusters.max_distance_bound[leaf], clusters.farthest_leaf[leaf] = max_distance_bounds[index], NONE
