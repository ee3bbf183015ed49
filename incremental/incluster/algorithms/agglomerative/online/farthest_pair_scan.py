"""The candidate scan for complete linkage, under Euclidean or cosine distance.

Any one pair of sites above the limit rules a candidate out, so each search for a farthest pair stops at the first.
Large clusters use the block table. The rest use quantized sites, and the exact formula only for near-maximal pairs.
"""

import math
from typing import NamedTuple

import numpy as np

from incluster.algorithms.agglomerative.methods import COMPLETE
from incluster.algorithms.agglomerative.online import block_table, candidate_scan
from incluster.algorithms.agglomerative.online.block_table import BlockTable, is_union_of_blocks
from incluster.algorithms.agglomerative.online.brute_force import (
    ClusterDistance,
    combine_distances,
    create_cluster_distance,
    create_zero_distance,
)
from incluster.algorithms.agglomerative.online.candidate_scan import CandidateScan
from incluster.algorithms.agglomerative.online.neighbor_search import ReplayState
from incluster.algorithms.agglomerative.online.nodes import (
    NodeTable,
    SubtreeList,
    collect_sites,
    collect_subtrees,
    create_subtree_list,
    slice_subtrees,
)
from incluster.algorithms.agglomerative.online.quantized_centroids import (
    QuantizedCentroids,
    bound_distances,
    create_quantized_centroids,
    encode_centroid,
    get_error,
)
from incluster.metrics.formulas import COSINE
from incluster.metrics.metric_space import MetricSpace, compute_compiled_distance
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, Int64Ref, create_int32_array, create_ref
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing, pass_by_value

_PROBE_COUNT = 4
"""This many sites of the query are compared with one site of a candidate, before the candidate's sites are listed."""
_CHUNK_SIZE = 32
"""The number of pairs whose bounds are computed together."""
_CANDIDATE_COST, _EXACT_DISTANCE_COST = 4, 16
"""In quantized products, the unit of the replay's budget."""


@pass_by_value
class _Pairs(NamedTuple):
    """Every pair of one of `first_sites` and one of `second_sites`."""

    first_sites: Int32Array
    second_sites: Int32Array


@cache_unboxing
class FarthestPairScan(NamedTuple):
    scan: CandidateScan
    quantized: QuantizedCentroids  # Per site.
    table: BlockTable
    remaining_budget: Int64Ref  # The replay's.
    source_row: Int32Array  # Per site: the row of its block before this replay, or `NONE`.
    # Scratch space. The query's sites and rows are listed on first use, and until then their counts are 0.
    query_sites: SubtreeList
    query_site_count: Int64Ref
    query_rows: SubtreeList
    query_row_count: Int64Ref
    target_items: SubtreeList
    unresolved_sites: Int32Array
    lower_bound: Float64Array


def create_farthest_pair_scan(replay: ReplayState, scan: CandidateScan, table: BlockTable) -> FarthestPairScan:
    site_capacity, dimension = replay.volumes.embedded_point.shape
    return FarthestPairScan(
        scan,
        create_quantized_centroids(site_capacity, dimension, is_int16=True),
        table,
        replay.tasks.remaining_budget,
        source_row=create_int32_array(site_capacity),
        query_sites=create_subtree_list(site_capacity),
        query_site_count=create_ref(),
        query_rows=create_subtree_list(site_capacity),
        query_row_count=create_ref(),
        target_items=create_subtree_list(site_capacity),
        unresolved_sites=create_int32_array(site_capacity),
        lower_bound=np.zeros(_CHUNK_SIZE),
    )


@kernel
def record_source_rows(state: FarthestPairScan, nodes: NodeTable) -> None:
    table, start = state.table, 0
    state.source_row[:] = NONE
    for row in table.active_rows.items[: table.active_rows.size[0]]:
        stop = start + nodes.site_count[table.node_of_row[row]]
        for site in table.pool.sites.node[start:stop]:
            state.source_row[site] = row
        start = stop


@kernel
def search_farthest_pairs(state: FarthestPairScan, replay: ReplayState, space: MetricSpace) -> None:
    """Fill in the batch's results or, if it has no targets, queue the best merge of its query."""
    scan, nodes, batch, query = state.scan, replay.nodes, replay.batch, replay.batch.query[0]
    state.query_site_count[0] = state.query_row_count[0] = 0
    for index in range(batch.size[0]):
        distance = _compute_distance(state, nodes, space, query, batch.target[index], np.inf)
        batch.height[index], batch.farthest_pair[index, 0], batch.farthest_pair[index, 1] = distance
    if batch.size[0]:
        return
    if nodes.left[query] == NONE:
        encode_centroid(state.quantized, replay.volumes, query, nodes.lowest_rank_site[query])
    index = candidate_scan.begin_scan(scan, replay)
    while index != NONE and state.remaining_budget[0] >= 0:
        target, limit = scan.candidates.items[index], candidate_scan.get_height_limit(scan, index)
        distance = _compute_distance(state, nodes, space, query, target, limit)
        index = candidate_scan.advance_scan(scan, replay, index, distance)


@kernel
def _compute_distance(
    state: FarthestPairScan, nodes: NodeTable, space: MetricSpace, query: int, target: int, limit: float
) -> ClusterDistance:
    """Return the farthest pair, or any lower bound above `limit`. The result is invalid if the budget is exhausted."""
    table, items = state.table, state.target_items
    state.remaining_budget[0] -= _CANDIDATE_COST
    if is_union_of_blocks(table, nodes, query) and is_union_of_blocks(table, nodes, target):
        if state.query_row_count[0] == 0:
            state.query_row_count[0] = _collect_rows(state, nodes, space, query, state.query_rows)
        target_rows = slice_subtrees(items, 0, _collect_rows(state, nodes, space, target, items))
        query_rows = slice_subtrees(state.query_rows, 0, state.query_row_count[0])
        return block_table.look_up_distance(table, COMPLETE, space, query_rows, target_rows, limit)
    if state.query_site_count[0] == 0:
        state.query_site_count[0] = collect_sites(nodes, query, state.query_sites, 0)
    query_sites = state.query_sites.node[: state.query_site_count[0]]
    bound = _bound_pairs(state, nodes.lowest_rank_site[target], query_sites[:_PROBE_COUNT])
    if _to_distance(space, bound) > limit:
        return ClusterDistance(_to_distance(space, bound), NONE, NONE)
    pairs = _Pairs(query_sites, items.node[: collect_sites(nodes, target, items, 0)])
    return _find_farthest_pair(state, space, pairs, create_zero_distance(), limit)


@kernel
def _bound_pairs(state: FarthestPairScan, site: int, others: Int32Array) -> float:
    """Set `lower_bound` for the embedded distances from `site` to `others`, and return the maximum."""
    state.remaining_budget[0] -= len(others)
    bound_distances(state.quantized, site, others, state.lower_bound)
    max_bound = 0.0
    for bound in state.lower_bound[: len(others)]:
        max_bound = max(max_bound, bound)
    return max_bound


@kernel(inline=False)
def _find_farthest_pair(
    state: FarthestPairScan, space: MetricSpace, pairs: _Pairs, farthest: ClusterDistance, limit: float
) -> ClusterDistance:
    """Return the maximum of `farthest` and `pairs`, or any lower bound above `limit`.

    The last pair that could be the farthest is pending: its distance is not computed if a later bound rules it out.
    """
    threshold = math.sqrt(2 * farthest.value) if space.kind == COSINE else farthest.value
    pending_first, pending_second, pending_bound = NONE, NONE, -1.0
    for start in range(0, len(pairs.second_sites), _CHUNK_SIZE):
        chunk = pairs.second_sites[start : start + _CHUNK_SIZE]
        for first in pairs.first_sites:
            max_bound = _bound_pairs(state, first, chunk)
            if _to_distance(space, max_bound) > limit:
                return ClusterDistance(_to_distance(space, max_bound), NONE, NONE)
            threshold = max(threshold, max_bound)
            for index, second in enumerate(chunk):
                upper_bound = state.lower_bound[index] + 2 * get_error(state.quantized, first, second)
                if upper_bound >= threshold:
                    if pending_bound >= threshold:
                        farthest = _include_pair(state, space, farthest, pending_first, pending_second)
                    pending_first, pending_second, pending_bound = first, second, upper_bound
    return farthest if pending_first == NONE else _include_pair(state, space, farthest, pending_first, pending_second)


@kernel
def _include_pair(
    state: FarthestPairScan, space: MetricSpace, farthest: ClusterDistance, first: int, second: int
) -> ClusterDistance:
    state.remaining_budget[0] -= _EXACT_DISTANCE_COST
    pair = ClusterDistance(compute_compiled_distance(space, first, second), first, second)
    return combine_distances(COMPLETE, space, farthest, pair, 1.0)


@kernel
def _to_distance(space: MetricSpace, embedded_distance: float) -> float:
    return embedded_distance * embedded_distance / 2 if space.kind == COSINE else embedded_distance


@kernel(inline=False)
def _collect_rows(state: FarthestPairScan, nodes: NodeTable, space: MetricSpace, root: int, rows: SubtreeList) -> int:
    """Write the table rows of the blocks of `root` to `rows`, and return their number. A full table ends the replay."""
    table = state.table
    count = collect_subtrees(nodes, root, table.max_block_size, rows, 0)
    for index, node in enumerate(rows.node[:count]):
        if table.row_of_node[node] == NONE:
            if block_table.is_full(table) or state.remaining_budget[0] < 0:
                state.remaining_budget[0] = -1
                return 0
            _add_row(state, nodes, space, node)
        rows.node[index] = table.row_of_node[node]
    return count


@kernel
def _add_row(state: FarthestPairScan, nodes: NodeTable, space: MetricSpace, node: int) -> None:
    table, start, old_size = state.table, 0, state.table.pool_size[0]
    row, budget = block_table.allocate_row(table, nodes, node), state.remaining_budget[0]
    sites = table.pool.sites.node[old_size : table.pool_size[0]]
    for column in table.active_rows.items[: table.active_rows.size[0] - 1]:
        stop = start + nodes.site_count[table.node_of_row[column]]
        entry = _compute_entry(state, space, _Pairs(sites, table.pool.sites.node[start:stop]), column)
        block_table.set_entry(table, row, column, entry)
        start = stop
    if state.source_row[sites[0]] == NONE:  # A rebuild would not avoid filling the table, so that work is not charged.
        state.remaining_budget[0] = budget


@kernel
def _compute_entry(state: FarthestPairScan, space: MetricSpace, pairs: _Pairs, column: int) -> ClusterDistance:
    """Return the farthest pair between a new block and the block `column`, mostly from the entries of old blocks.

    The entry of a site's old block is an upper bound for that site. It is attained if the new block has its witness.
    """
    table, farthest, unresolved_count = state.table, create_zero_distance(), 0
    for site in pairs.first_sites:
        row = _get_source_row(state, site, column)
        if row != NONE and table.farthest_site[row, column] == site:
            entry = create_cluster_distance(table.distance[row, column], site, table.farthest_site[column, row])
            farthest = combine_distances(COMPLETE, space, farthest, entry, 1.0)
    for site in pairs.first_sites:
        row = _get_source_row(state, site, column)
        if row == NONE or (
            table.distance[row, column] >= farthest.value and table.farthest_site[row, column] != farthest.first_site
        ):
            state.unresolved_sites[unresolved_count] = site
            unresolved_count += 1
    unresolved_pairs = _Pairs(state.unresolved_sites[:unresolved_count], pairs.second_sites)
    return _find_farthest_pair(state, space, unresolved_pairs, farthest, np.inf)


@kernel
def _get_source_row(state: FarthestPairScan, site: int, column: int) -> int:
    """Return the row of the old block of `site` if it has an entry in `column`, or else `NONE`."""
    return NONE if state.source_row[site] == column else int(state.source_row[site])
