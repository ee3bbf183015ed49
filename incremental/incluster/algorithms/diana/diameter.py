"""A cluster's diameter and mean distance, from the statistics that its members inherit from the parent cluster.

Removing points cannot increase a leaf's maximum distance, so only the leaves that may still own the longest pair are
rescanned.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.diana.clusters import MAX_SUMMED_DISTANCE, ClusterTable
from incluster.algorithms.diana.distance_cache import DistanceRows
from incluster.metrics.metric_space import MetricSpace, compute_compiled_distance
from incluster.runtime.arrays import NONE, Int32Array
from incluster.runtime.float_ops import fast_max
from incluster.runtime.jit import kernel

_MAX_CANCELLATION_RATIO = 8
"""A sum is recomputed once subtraction has reduced it by this factor, which multiplies its relative error."""


class LeafSites(NamedTuple):
    space: MetricSpace
    site: Int32Array


@kernel
def compute_diameter(
    clusters: ClusterTable, cluster: int, rows: DistanceRows, leaf_sites: LeafSites, missing_leaves: Int32Array
) -> int:
    """Compute the statistics of `cluster` from the cached `rows`, and return 0.

    If more rows are required, write their leaves to `missing_leaves` and return their count.
    """
    members = clusters.leaf_order[clusters.start[cluster] : clusters.stop[cluster]]
    diameter, missing_count = 0.0, 0
    for leaf in members:
        if clusters.max_distance_bound[np.uint64(leaf)] > diameter:
            farthest_leaf = clusters.farthest_leaf[leaf]
            if farthest_leaf != NONE and clusters.leaf_cluster[farthest_leaf] == cluster:
                diameter = clusters.max_distance_bound[leaf]
    for index in range(len(members)):
        leaf = members[index]
        may_be_longest = clusters.max_distance_bound[leaf] > diameter
        is_sum_inaccurate = clusters.distance_sum[leaf] * _MAX_CANCELLATION_RATIO < clusters.last_direct_sum[leaf]
        if not (may_be_longest or is_sum_inaccurate):
            continue
        if rows.row_index[leaf] == NONE:
            missing_leaves[missing_count] = leaf
            missing_count += 1
            continue
        if is_sum_inaccurate:
            _recompute_distance_sum(clusters, rows, leaf, members)
        if may_be_longest:
            _find_farthest_leaf(clusters, rows, leaf_sites, leaf, members[index + 1 :])
            diameter = max(diameter, clusters.max_distance_bound[leaf])
    if missing_count == 0:
        _store_cluster_stats(clusters, cluster, members, diameter)
    return missing_count


@kernel
def _recompute_distance_sum(clusters: ClusterTable, rows: DistanceRows, leaf: int, members: Int32Array) -> None:
    row, distance_sum = rows.distances[rows.row_index[leaf]], 0.0
    for index in range(len(members)):
        other = np.uint64(members[index])  # An unsigned index avoids the check for a negative one.
        distance = min(row[np.uint64(rows.column_index[other])], MAX_SUMMED_DISTANCE)
        distance_sum += clusters.weight[other] * distance
    clusters.distance_sum[leaf] = clusters.last_direct_sum[leaf] = distance_sum


@kernel
def _find_farthest_leaf(
    clusters: ClusterTable, rows: DistanceRows, leaf_sites: LeafSites, leaf: int, later_leaves: Int32Array
) -> None:
    """Store the farthest of `later_leaves` from `leaf`. `rows` select candidates, and the metric gives the distance."""
    row, max_distance = rows.distances[rows.row_index[leaf]], 0.0
    for other in later_leaves:
        max_distance = fast_max(max_distance, row[np.uint64(rows.column_index[np.uint64(other)])])
    clusters.max_distance_bound[leaf], clusters.farthest_leaf[leaf] = 0.0, leaf
    for other in later_leaves:
        distance = row[np.uint64(rows.column_index[np.uint64(other)])]
        if distance >= max_distance * (1 - 3 * rows.relative_error):
            if rows.relative_error:
                distance = compute_compiled_distance(leaf_sites.space, leaf_sites.site[leaf], leaf_sites.site[other])
            # Ties go to the later leaf, which is more central and so stays in the cluster longer.
            if distance >= clusters.max_distance_bound[leaf]:
                clusters.max_distance_bound[leaf], clusters.farthest_leaf[leaf] = distance, other


@kernel
def _store_cluster_stats(clusters: ClusterTable, cluster: int, members: Int32Array, diameter: float) -> None:
    point_count = distance_sum = 0.0
    lowest_rank_leaf = members[0]
    for leaf in members:
        weight = clusters.weight[np.uint64(leaf)]
        point_count += weight
        distance_sum += weight * clusters.distance_sum[np.uint64(leaf)]
        lowest_rank_leaf = min(lowest_rank_leaf, leaf)
    clusters.diameter[cluster], clusters.lowest_rank_leaf[cluster] = diameter, lowest_rank_leaf
    clusters.mean_distance[cluster] = distance_sum / (point_count * (point_count - 1))
