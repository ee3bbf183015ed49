"""Merge heights under any metric: by brute force for small clusters, and from the block table for large ones.

A pass over the whole table would dominate the time of an update. So the blocks are partitioned into a few large
subtrees, called *groups*, and the distances between groups are cached.
"""

import math
from typing import NamedTuple

import numpy as np

from incluster.algorithms.agglomerative.methods import compute_merge_fractions
from incluster.algorithms.agglomerative.online import block_table, brute_force, distance_cache
from incluster.algorithms.agglomerative.online.block_table import (
    BlockTable,
    add_row,
    is_union_of_blocks,
    look_up_distance,
)
from incluster.algorithms.agglomerative.online.brute_force import (
    ClusterDistance,
    DistanceScan,
    ScanTargets,
    aggregate_distances,
    combine_distances,
    create_cluster_distance,
    create_unknown_distance,
    create_zero_distance,
    scan_distances,
)
from incluster.algorithms.agglomerative.online.distance_cache import DistanceCache, cache_distance, get_cached_distance
from incluster.algorithms.agglomerative.online.nodes import (
    MergeSequence,
    NodeTable,
    SubtreeList,
    collect_sites,
    collect_subtrees,
    create_subtree_list,
    mean_to_height,
    slice_subtrees,
)
from incluster.algorithms.agglomerative.online.task_queue import HeightBatch
from incluster.data_structures import stack
from incluster.data_structures.stack import Stack
from incluster.metrics import columnar
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import NONE, Float64Array2D, Int32Array
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing, pass_by_value

_BLOCKS_PER_GROUP = 12


class SubtreeListPair(NamedTuple):
    query: SubtreeList
    target: SubtreeList


@cache_unboxing
class BlockDistances(NamedTuple):
    table: BlockTable
    max_group_size: int  # In sites.
    cache: DistanceCache
    # Scratch space.
    scan: DistanceScan
    subtrees: SubtreeListPair  # The groups or the sites of the query and the targets.
    columns: Float64Array2D  # The coordinates of the scanned sites.
    rows: SubtreeListPair  # The table rows of two groups.
    brute_force_indices: Stack  # The batch indices of the targets that cannot use the table.


@pass_by_value
class _DistanceRequest(NamedTuple):
    """A request for the distances from `subtree`, which has weight `fraction` in the query, to some of the targets."""

    subtree: int
    fraction: float
    batch_indices: Int32Array


def create_block_distances(nodes: NodeTable, sequence: MergeSequence, space: MetricSpace) -> BlockDistances:
    """The rows of the table are computed lazily."""
    site_capacity = len(nodes.leaf_of_site)
    group_count = block_table.choose_block_count(sequence) // _BLOCKS_PER_GROUP + 1
    return BlockDistances(
        table=block_table.create_block_table(nodes, sequence, space),
        max_group_size=block_table.compute_size_limit(nodes, sequence, group_count),
        cache=distance_cache.create_distance_cache(8 * group_count**2 + 8 * site_capacity),
        scan=brute_force.create_distance_scan(nodes.method_code, 2 * site_capacity),
        subtrees=SubtreeListPair(create_subtree_list(site_capacity), create_subtree_list(site_capacity)),
        columns=columnar.create_columns(space, site_capacity),
        rows=SubtreeListPair(create_subtree_list(site_capacity), create_subtree_list(site_capacity)),
        brute_force_indices=stack.create_stack(site_capacity),
    )


@kernel
def compute_batch_heights(blocks: BlockDistances, nodes: NodeTable, space: MetricSpace, batch: HeightBatch) -> bool:
    """Fill in the results of `batch` and return True, or return False if the table is full."""
    query = batch.query[0]
    blocks.brute_force_indices.size[0] = 0
    for index, target in enumerate(batch.target[: batch.size[0]]):
        if is_union_of_blocks(blocks.table, nodes, query) and is_union_of_blocks(blocks.table, nodes, target):
            distance = _compute_distance_by_groups(blocks, nodes, space, query, target)
            if math.isnan(distance.value):
                return False
            _store_result(batch, index, distance)
        else:
            stack.push_item(blocks.brute_force_indices, index)
    _compute_brute_force_distances(blocks, nodes, space, batch)
    for index, target in enumerate(batch.target[: batch.size[0]]):
        weight, height_sum = nodes.weight[target], nodes.height_sum[target]
        batch.height[index] = mean_to_height(nodes, query, weight, height_sum, batch.height[index])
    return True


@kernel
def _compute_distance_by_groups(
    blocks: BlockDistances, nodes: NodeTable, space: MetricSpace, query: int, target: int
) -> ClusterDistance:
    """The result's value is NaN if the table is full."""
    query_groups, target_groups = blocks.subtrees
    query_count = collect_subtrees(nodes, query, blocks.max_group_size, query_groups, 0)
    target_count = collect_subtrees(nodes, target, blocks.max_group_size, target_groups, 0)
    total = create_zero_distance()
    for row, query_group in enumerate(query_groups.node[:query_count]):
        row_total = create_zero_distance()
        for column, target_group in enumerate(target_groups.node[:target_count]):
            entry = get_cached_distance(blocks.cache, nodes, query_group, target_group)
            if math.isnan(entry.value):
                entry = _compute_distance_by_blocks(blocks, nodes, space, query_group, target_group)
                if math.isnan(entry.value):
                    return entry
                cache_distance(blocks.cache, nodes, query_group, target_group, entry)
            row_total = combine_distances(nodes.method_code, space, row_total, entry, target_groups.fraction[column])
        total = combine_distances(nodes.method_code, space, total, row_total, query_groups.fraction[row])
    return total


@kernel
def _compute_distance_by_blocks(
    blocks: BlockDistances, nodes: NodeTable, space: MetricSpace, query: int, target: int
) -> ClusterDistance:
    query_count = _collect_block_rows(blocks, nodes, space, query, blocks.rows.query)
    target_count = _collect_block_rows(blocks, nodes, space, target, blocks.rows.target)
    if query_count == NONE or target_count == NONE:
        return create_unknown_distance()
    query_rows = slice_subtrees(blocks.rows.query, 0, query_count)
    target_rows = slice_subtrees(blocks.rows.target, 0, target_count)
    return look_up_distance(blocks.table, nodes.method_code, space, query_rows, target_rows, np.inf)


@kernel
def _collect_block_rows(
    blocks: BlockDistances, nodes: NodeTable, space: MetricSpace, root: int, rows: SubtreeList
) -> int:
    """Write the table rows of the blocks of `root` to `rows`. Return their number, or `NONE` if the table is full."""
    table = blocks.table
    count = collect_subtrees(nodes, root, table.max_block_size, rows, 0)
    for index, node in enumerate(rows.node[:count]):
        if table.row_of_node[node] == NONE:
            if block_table.is_full(table):
                return NONE
            add_row(table, blocks.scan, nodes, space, node)
        rows.node[index] = table.row_of_node[node]
    return count


@kernel
def _compute_brute_force_distances(
    blocks: BlockDistances, nodes: NodeTable, space: MetricSpace, batch: HeightBatch
) -> None:
    """Scan only the query's smaller child against the targets whose distance to its larger child is cached.

    That case is common, because a growing cluster is evaluated against the same targets after each merge.
    """
    query, method_code, weight = batch.query[0], nodes.method_code, nodes.weight
    indices, hit_count = blocks.brute_force_indices.items[: blocks.brute_force_indices.size[0]], 0
    larger, smaller = nodes.left[query], nodes.right[query]
    if larger != NONE and nodes.site_count[larger] < nodes.site_count[smaller]:
        larger, smaller = smaller, larger
    for position, index in enumerate(indices):
        if larger != NONE:
            cached = get_cached_distance(blocks.cache, nodes, larger, batch.target[index])
        else:
            cached = create_unknown_distance()
        if math.isnan(cached.value):
            _store_result(batch, index, create_zero_distance())
        else:
            fraction, _ = compute_merge_fractions(method_code, weight[larger], weight[smaller])
            _store_result(batch, index, combine_distances(method_code, space, create_zero_distance(), cached, fraction))
            indices[position], indices[hit_count] = indices[hit_count], index
            hit_count += 1
    if hit_count:
        fraction, _ = compute_merge_fractions(method_code, weight[smaller], weight[larger])
        request = _DistanceRequest(int(np.int64(smaller)), fraction, indices[:hit_count])
        _accumulate_distances(blocks, nodes, space, batch, request)
    if hit_count < len(indices):
        _accumulate_distances(blocks, nodes, space, batch, _DistanceRequest(query, 1.0, indices[hit_count:]))


@kernel(inline=False)
def _accumulate_distances(
    blocks: BlockDistances, nodes: NodeTable, space: MetricSpace, batch: HeightBatch, request: _DistanceRequest
) -> None:
    """The outer loop runs over the side with fewer sites, so that the vectorized rows of distances are long."""
    query_sites, target_sites = blocks.subtrees
    query_count, target_count, start = collect_sites(nodes, request.subtree, query_sites, 0), 0, 0
    for index in request.batch_indices:
        target_count = collect_sites(nodes, batch.target[index], target_sites, target_count)
    is_query_smaller, scanned_count = query_count <= target_count, max(query_count, target_count)
    scanned = ScanTargets(target_sites if is_query_smaller else query_sites, blocks.columns)
    columnar.fill_columns(space, scanned.sites.node[:scanned_count], scanned.columns, 0)
    if is_query_smaller:
        scan_distances(blocks.scan, space, slice_subtrees(query_sites, 0, query_count), scanned, scanned_count)
    for index in request.batch_indices:
        stop = start + nodes.site_count[batch.target[index]]
        if not is_query_smaller:
            scan_distances(blocks.scan, space, slice_subtrees(target_sites, start, stop), scanned, scanned_count)
        scan_start, scan_stop = (start, stop) if is_query_smaller else (0, scanned_count)
        distance = aggregate_distances(blocks.scan, space, scanned.sites, scan_start, scan_stop)
        total = combine_distances(nodes.method_code, space, _load_result(batch, index), distance, request.fraction)
        cache_distance(blocks.cache, nodes, batch.query[0], batch.target[index], total)
        _store_result(batch, index, total)
        start = stop


@kernel
def _load_result(batch: HeightBatch, index: int) -> ClusterDistance:
    return create_cluster_distance(batch.height[index], batch.farthest_pair[index, 0], batch.farthest_pair[index, 1])


@kernel
def _store_result(batch: HeightBatch, index: int, distance: ClusterDistance) -> None:
    batch.height[index], batch.farthest_pair[index, 0], batch.farthest_pair[index, 1] = distance
