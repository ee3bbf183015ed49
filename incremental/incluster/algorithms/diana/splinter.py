"""Macnaughton-Smith's splinter algorithm: members move to the splinter while one is nearer to it than to the rest."""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.diana.clusters import MAX_SUMMED_DISTANCE, ClusterTable
from incluster.algorithms.diana.distance_cache import DistanceRows
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, Int64Ref, create_int32_array, create_ref
from incluster.runtime.jit import kernel

TIE_RTOL = 1e-10
"""Mean distances within this relative tolerance are equal, so that ties are broken by rank and not by rounding."""
_MOVED = -np.inf


class SplinterState(NamedTuple):
    """A split in progress. The `ClusterTable` is unchanged until it completes."""

    moved_leaf_count: Int64Ref
    splinter_point_count: Int64Ref
    remaining_point_count: Int64Ref
    # Per member.
    leaf: Int32Array
    column_index: Int32Array
    distance_sum: Float64Array  # `_MOVED` once it has moved.
    splinter_distance_sum: Float64Array  # The sum of its distances to the splinter's points.
    gain: Float64Array


def create_splinter_state(leaf_count: int) -> SplinterState:
    return SplinterState(
        moved_leaf_count=create_ref(),
        splinter_point_count=create_ref(),
        remaining_point_count=create_ref(),
        leaf=create_int32_array(leaf_count),
        column_index=create_int32_array(leaf_count),
        distance_sum=np.zeros(leaf_count),
        splinter_distance_sum=np.zeros(leaf_count),
        gain=np.zeros(leaf_count),
    )


@kernel
def begin_split(clusters: ClusterTable, cluster: int, rows: DistanceRows, splinter: SplinterState) -> None:
    members, point_count = clusters.leaf_order[clusters.start[cluster] : clusters.stop[cluster]], 0
    for index in range(len(members)):
        splinter.leaf[index], leaf = members[index], np.uint64(members[index])
        splinter.column_index[index] = rows.column_index[leaf]
        splinter.distance_sum[index], splinter.splinter_distance_sum[index] = clusters.distance_sum[leaf], 0.0
        point_count += int(clusters.weight[leaf])
    splinter.moved_leaf_count[0] = splinter.splinter_point_count[0] = 0
    splinter.remaining_point_count[0] = point_count


@kernel
def advance_split(clusters: ClusterTable, cluster: int, rows: DistanceRows, splinter: SplinterState) -> int:
    """Complete the split and return `NONE`, or return the next leaf to move if its row is not cached."""
    member_count = clusters.stop[cluster] - clusters.start[cluster]
    while splinter.moved_leaf_count[0] < member_count - 1:
        member = _choose_next_member(splinter, member_count)
        if member == NONE:
            break
        leaf = splinter.leaf[member]
        if rows.row_index[leaf] == NONE:
            return int(leaf)
        row, weight = rows.distances[rows.row_index[leaf]], clusters.weight[leaf]
        for index in range(member_count):
            distance = min(row[np.uint64(splinter.column_index[index])], MAX_SUMMED_DISTANCE)
            splinter.splinter_distance_sum[index] += weight * distance
        splinter.distance_sum[member] = _MOVED
        splinter.moved_leaf_count[0] += 1
        splinter.splinter_point_count[0] += int(weight)
        splinter.remaining_point_count[0] -= int(weight)
    _commit_split(clusters, cluster, splinter, member_count)
    return NONE


@kernel
def _choose_next_member(splinter: SplinterState, member_count: int) -> int:
    """Return the member of maximum gain, or `NONE` if no gain is positive.

    The first member to move is the one with the maximum mean distance, regardless of its gain.
    """
    total_sum, splinter_sum, gain = splinter.distance_sum, splinter.splinter_distance_sum, splinter.gain
    is_first_move = splinter.moved_leaf_count[0] == 0
    remainder_scale = 1 / (splinter.remaining_point_count[0] - 1)
    splinter_scale = (1 + TIE_RTOL) / max(splinter.splinter_point_count[0], 1)
    positive_count = 0
    for index in range(member_count):
        gain[index] = (total_sum[index] - splinter_sum[index]) * remainder_scale - splinter_sum[index] * splinter_scale
        positive_count += gain[index] > 0
    if positive_count == 0 and not is_first_move:
        return NONE
    best, max_gain = 0, gain[0]
    for index in range(member_count):
        if gain[index] > max_gain:
            best, max_gain = index, gain[index]
    tie_threshold = max(max_gain - TIE_RTOL * (total_sum[best] - splinter_sum[best]) * remainder_scale, max_gain / 2)
    for index in range(member_count):
        if gain[index] >= tie_threshold and splinter.leaf[index] < splinter.leaf[best]:
            best = index
    return best


@kernel
def _commit_split(clusters: ClusterTable, cluster: int, splinter: SplinterState, member_count: int) -> None:
    """Create the two children. The partition is stable, so each pair keeps its owner."""
    first_child = clusters.splinter_child[cluster] = clusters.cluster_count[0]
    clusters.cluster_count[0] += 2
    splinter_stop = clusters.start[first_child] = clusters.start[cluster]
    remainder_stop = clusters.start[first_child + 1] = splinter_stop + splinter.moved_leaf_count[0]
    for index in range(member_count):
        leaf = np.uint64(splinter.leaf[index])
        if splinter.distance_sum[index] == _MOVED:
            clusters.leaf_cluster[leaf], clusters.leaf_order[splinter_stop] = first_child, leaf
            splinter_stop += 1
            clusters.distance_sum[leaf] = clusters.last_direct_sum[leaf] = splinter.splinter_distance_sum[index]
        else:
            clusters.leaf_cluster[leaf], clusters.leaf_order[remainder_stop] = first_child + 1, leaf
            remainder_stop += 1
            clusters.distance_sum[leaf] -= splinter.splinter_distance_sum[index]
    clusters.stop[first_child], clusters.stop[first_child + 1] = splinter_stop, remainder_stop
