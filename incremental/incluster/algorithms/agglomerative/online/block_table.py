"""The distances between all pairs of a dendrogram's O(√n) blocks, from which those of large clusters follow.

A *block* is a maximal subtree with at most `max_block_size` sites. Its members are immutable, so an entry is computed
once and never updated: a block that gains or loses a point is a new block, with a new row.
"""

import math
from typing import NamedTuple

import numpy as np

from incluster.algorithms.agglomerative.methods import COMPLETE
from incluster.algorithms.agglomerative.online.brute_force import (
    ClusterDistance,
    DistanceScan,
    ScanTargets,
    aggregate_distances,
    combine_distances,
    create_cluster_distance,
    create_zero_distance,
    scan_distances,
)
from incluster.algorithms.agglomerative.online.nodes import (
    MergeSequence,
    NodeTable,
    SubtreeList,
    collect_sites,
    create_subtree_list,
    slice_subtrees,
)
from incluster.data_structures import free_list, stack
from incluster.data_structures.free_list import FreeList
from incluster.data_structures.stack import Stack
from incluster.metrics import columnar
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import (
    NONE,
    Float64Array,
    Float64Array2D,
    Int32Array,
    Int32Array2D,
    Int64Ref,
    create_int32_array,
    create_ref,
)
from incluster.runtime.jit import kernel

BLOCKS_PER_SQRT_N = 10
"""The number of blocks divided by √n. A higher value makes a new row faster to compute, and the table larger."""


class BlockTable(NamedTuple):
    """`distance` is valid for every pair of distinct active rows."""

    max_block_size: int
    free_list: FreeList
    active_rows: Stack  # In the order of their sites in `pool`.
    row_of_node: Int32Array  # `NONE` for a node without a row.
    node_of_row: Int32Array
    distance: Float64Array2D
    farthest_site: Int32Array2D  # In complete linkage, the member of the farthest pair that is in the row's block.
    pool: ScanTargets  # The sites of the active blocks.
    pool_size: Int64Ref


def choose_block_count(sequence: MergeSequence) -> int:
    merge_count = sequence.length.item()
    return min(int(BLOCKS_PER_SQRT_N * math.sqrt(merge_count)), merge_count // 3 + 1)


def compute_size_limit(nodes: NodeTable, sequence: MergeSequence, subtree_count: int) -> int:
    """Return the smallest site limit that partitions the dendrogram into at most `subtree_count` subtrees."""
    site_counts = nodes.site_count[sequence.node[: sequence.length.item()]]
    return int(np.partition(site_counts, -subtree_count)[-subtree_count])


def create_block_table(nodes: NodeTable, sequence: MergeSequence, space: MetricSpace | None) -> BlockTable:
    """Choose the block size for this dendrogram. Without `space`, the pool has no coordinates."""
    block_count = choose_block_count(sequence)
    row_capacity = block_count * 4 // 3 + 32
    pool_capacity = 2 * len(nodes.leaf_of_site)  # During a replay, the old and the new blocks coexist.
    columns = np.zeros((0, 0)) if space is None else columnar.create_columns(space, pool_capacity)
    return BlockTable(
        max_block_size=compute_size_limit(nodes, sequence, block_count),
        free_list=free_list.grow_free_list(free_list.create_free_list(), row_capacity),
        active_rows=stack.create_stack(row_capacity),
        row_of_node=create_int32_array(len(nodes.parent), NONE),
        node_of_row=create_int32_array(row_capacity),
        distance=np.zeros((row_capacity, row_capacity)),
        farthest_site=np.zeros((row_capacity if nodes.method_code == COMPLETE else 0, row_capacity), np.int32),
        pool=ScanTargets(create_subtree_list(pool_capacity), columns),
        pool_size=create_ref(),
    )


@kernel
def is_block(table: BlockTable, nodes: NodeTable, node: int) -> bool:
    parent = nodes.parent[node]
    return bool(parent != NONE and nodes.site_count[node] <= table.max_block_size < nodes.site_count[parent])


@kernel
def is_union_of_blocks(table: BlockTable, nodes: NodeTable, node: int) -> bool:
    return bool(nodes.site_count[node] > table.max_block_size or is_block(table, nodes, node))


@kernel
def is_full(table: BlockTable) -> bool:
    return bool(table.active_rows.size[0] == len(table.node_of_row))


@kernel
def allocate_row(table: BlockTable, nodes: NodeTable, node: int) -> int:
    """Append the block `node` to `active_rows` and its sites to the pool. The caller sets the row's entries."""
    row = table.row_of_node[node] = free_list.allocate_slot(table.free_list)
    table.node_of_row[row] = node
    table.pool_size[0] = collect_sites(nodes, node, table.pool.sites, table.pool_size[0])
    stack.push_item(table.active_rows, row)
    return row


@kernel
def set_entry(table: BlockTable, row: int, column: int, entry: ClusterDistance) -> None:
    table.distance[row, column] = table.distance[column, row] = entry.value
    if len(table.farthest_site):
        table.farthest_site[row, column], table.farthest_site[column, row] = entry.first_site, entry.second_site


@kernel(inline=False)
def add_row(table: BlockTable, scan: DistanceScan, nodes: NodeTable, space: MetricSpace, node: int) -> None:
    pool, old_size, start = table.pool, table.pool_size[0], 0
    row = allocate_row(table, nodes, node)
    members = slice_subtrees(pool.sites, old_size, table.pool_size[0])
    scan_distances(scan, space, members, pool, old_size)
    columnar.fill_columns(space, members.node, pool.columns, old_size)
    for column in table.active_rows.items[: table.active_rows.size[0] - 1]:
        stop = start + nodes.site_count[table.node_of_row[column]]
        set_entry(table, row, column, aggregate_distances(scan, space, pool.sites, start, stop))
        start = stop


@kernel
def look_up_distance(
    table: BlockTable, method_code: int, space: MetricSpace, rows: SubtreeList, columns: SubtreeList, limit: float
) -> ClusterDistance:
    """Return the distance between two clusters, given as their blocks' rows. A maximum stops above `limit`."""
    if len(columns.node) < len(rows.node):
        rows, columns = columns, rows
    total, farthest_site = create_zero_distance(), table.farthest_site
    for row_index, row in enumerate(rows.node):
        values, mean = table.distance[row], 0.0
        if method_code == COMPLETE:
            for column in columns.node:
                if values[column] >= total.value:
                    if values[column] > limit:
                        return ClusterDistance(values[column], NONE, NONE)
                    first_site, second_site = farthest_site[row, column], farthest_site[column, row]
                    entry = create_cluster_distance(values[column], first_site, second_site)
                    total = combine_distances(method_code, space, total, entry, 1.0)
        else:
            for column_index, column in enumerate(columns.node):
                mean += columns.fraction[column_index] * values[column]
            row_total = ClusterDistance(mean, NONE, NONE)
            total = combine_distances(method_code, space, total, row_total, rows.fraction[row_index])
    return total


@kernel
def release_stale_rows(table: BlockTable, nodes: NodeTable) -> None:
    """Release the rows of the nodes that are no longer blocks, and compact the pool."""
    kept_count = start = stop = pool_size = 0
    for row in table.active_rows.items[: table.active_rows.size[0]]:
        node = table.node_of_row[row]
        if is_block(table, nodes, node):
            table.active_rows.items[kept_count] = row
            kept_count += 1
            stop += nodes.site_count[node]
        else:
            table.row_of_node[node] = NONE
            free_list.release_slot(table.free_list, row)
            pool_size = _compact_pool_range(table.pool, start, stop, pool_size)
            start = stop = stop + nodes.site_count[node]
    table.active_rows.size[0] = kept_count
    table.pool_size[0] = _compact_pool_range(table.pool, start, stop, pool_size)


@kernel(inline=False)
def _compact_pool_range(pool: ScanTargets, start: int, stop: int, destination: int) -> int:
    """Move `pool[start:stop]` to index `destination`, and return its new stop index."""
    if destination < start:
        for offset in range(stop - start):
            pool.sites.node[destination + offset] = pool.sites.node[start + offset]
        _copy_values(pool.sites.fraction[start:stop], pool.sites.fraction[destination:])
        for axis in range(len(pool.columns)):
            _copy_values(pool.columns[axis][start:stop], pool.columns[axis][destination:])
    return destination + stop - start


@kernel
def _copy_values(source: Float64Array, destination: Float64Array) -> None:
    for index in range(len(source)):
        destination[index] = source[index]
