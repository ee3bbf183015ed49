"""A linear search for the nearest merge candidate of a dirty cluster, for data in which bounding balls do not prune.

The candidates are the active clusters, then the unions that the old sequence forms before the best merge so far.
Quantized centroids give each a lower bound, and only those that could improve on that merge are evaluated. If the
merge's target is taken first, the query is scanned again, at the lowest height that this scan left open.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.agglomerative.online import quantized_centroids, shortlists
from incluster.algorithms.agglomerative.online.brute_force import ClusterDistance
from incluster.algorithms.agglomerative.online.height_bounds import BOUND_RTOL, bound_height, compute_height_lower_bound
from incluster.algorithms.agglomerative.online.neighbor_search import ReplayState, register_dirty_cluster
from incluster.algorithms.agglomerative.online.quantized_centroids import QuantizedCentroids
from incluster.algorithms.agglomerative.online.replay_progress import (
    CLEAN,
    get_last_height,
    get_max_merge_height,
    is_future_node,
)
from incluster.algorithms.agglomerative.online.shortlists import Shortlists
from incluster.algorithms.agglomerative.online.task_queue import TASK_EVALUATE, TASK_MERGE, TASK_START, push_task
from incluster.data_structures import stack
from incluster.data_structures.stack import Stack
from incluster.runtime.arrays import NONE, Float64Array, Int8Array, Int32Array, Int64Ref, create_int32_array, create_ref
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing

_LIMIT_FACTOR, _MIN_LIMIT = 1 + 1e-9, 1e-300
"""The limit exceeds the best height by more than the tie tolerance, so that the merge precedes the next scan."""
_MIN_OUTER_FACTOR = 1.02
"""A shortlist replaces a full scan if it is valid up to this multiple of the current height."""
_FUTURE_CHUNK_SIZE = 64
_SCAN_COST = 400
"""In quantized products, the unit of the replay's budget."""


@cache_unboxing
class CandidateScan(NamedTuple):
    """`candidates` starts with the clean active clusters, as of the last full scan of this replay."""

    quantized: QuantizedCentroids  # Per node.
    shortlists: Shortlists
    candidates: Stack
    clean_count: Int64Ref
    listed_step: Int64Ref  # The cursor at the last full scan, or `NONE` before the first scan of a replay.
    next_index: Int64Ref  # The first candidate whose bound has not been compared with the limit.
    next_step: Int64Ref  # The first old merge that is not yet a candidate.
    is_obsolete: Int8Array  # Per future node before `next_step`: whether the new sequence cannot form it.
    # Per candidate.
    parent_step: Int32Array  # The index of its old merge, if it is clean and active.
    max_height: Float64Array  # Its `get_max_merge_height`.
    lower_bound: Float64Array  # Infinite if it exceeds `max_height`, or once the candidate has been evaluated.
    # One element each.
    limit: Float64Array  # Just above the height of the best merge so far.
    rescan_height: Float64Array  # The lowest bound of a possible merge that has no task.


def create_candidate_scan(node_capacity: int, dimension: int) -> CandidateScan:
    return CandidateScan(
        quantized=quantized_centroids.create_quantized_centroids(node_capacity, dimension, is_int16=False),
        shortlists=shortlists.create_shortlists(node_capacity),
        candidates=stack.create_stack(node_capacity),
        clean_count=create_ref(),
        listed_step=create_ref(),
        next_index=create_ref(),
        next_step=create_ref(),
        is_obsolete=np.zeros(node_capacity, np.int8),
        parent_step=create_int32_array(node_capacity),
        max_height=np.zeros(node_capacity),
        lower_bound=np.zeros(node_capacity),
        limit=np.zeros(1),
        rescan_height=np.zeros(1),
    )


@kernel
def scan_centroids(scan: CandidateScan, replay: ReplayState) -> None:
    """Queue the best merge of the batch's query, for a method whose heights follow from centroids."""
    query, index = replay.batch.query[0], begin_scan(scan, replay)
    while index != NONE:
        target = scan.candidates.items[index]
        height = compute_height_lower_bound(replay.height_bounds, replay.volumes, replay.nodes, query, target, False)
        index = advance_scan(scan, replay, index, ClusterDistance(height, NONE, NONE))


@kernel
def begin_scan(scan: CandidateScan, replay: ReplayState) -> int:
    """Return the index of the first candidate to evaluate, which has the lowest bound, or `NONE`."""
    query, progress = replay.batch.query[0], replay.progress
    replay.tasks.remaining_budget[0] -= _SCAN_COST
    quantized_centroids.encode_centroid(scan.quantized, replay.volumes, query, query)
    outer_height = _list_clean_candidates(scan, replay, query)
    start, dirty_start = scan.next_index[0], scan.candidates.size[0]
    register_dirty_cluster(progress, query, scan.candidates)
    scan.max_height[dirty_start : scan.candidates.size[0]] = np.inf
    scan.next_step[0] = progress.cursor[0]
    scan.limit[0] = scan.rescan_height[0] = outer_height * (1 - BOUND_RTOL)
    _bound_candidates(scan, replay, start)
    targets, bounds = scan.candidates.items[start:dirty_start], scan.lower_bound[start:dirty_start]
    if outer_height == np.inf:
        outer_height = shortlists.choose_outer_height(bounds)
    shortlists.record_shortlist(scan.shortlists, query, targets, bounds, outer_height)
    index = _filter_candidates(scan, start)
    return _find_next_candidate(scan, replay) if index == NONE else index


@kernel
def get_height_limit(scan: CandidateScan, index: int) -> float:
    """Return the height above which a lower bound suffices for a candidate."""
    return float(min(scan.max_height[index], scan.limit[0]))


@kernel
def advance_scan(scan: CandidateScan, replay: ReplayState, index: int, distance: ClusterDistance) -> int:
    """Record a candidate's exact height, or a bound above `get_height_limit`. Return the next index, or `NONE`."""
    scan.lower_bound[index] = np.inf
    if distance.value <= get_height_limit(scan, index):
        _push_candidate_task(scan, replay, scan.candidates.items[index], distance)
    elif distance.value <= scan.max_height[index]:
        scan.rescan_height[0] = min(scan.rescan_height[0], distance.value)
    return _find_next_candidate(scan, replay)


@kernel
def _list_clean_candidates(scan: CandidateScan, replay: ReplayState, query: int) -> float:
    """List them from `next_index`, and return a lower bound for the clean active clusters that are not listed."""
    if scan.listed_step[0] == NONE:
        shortlists.clear_shortlists(scan.shortlists)
    current_height = get_last_height(replay.progress, replay.nodes)
    outer_height = shortlists.inherit_outer_height(scan.shortlists, replay.nodes, query, current_height)
    if not current_height * _MIN_OUTER_FACTOR < outer_height:
        _update_clean_candidates(scan, replay)
        scan.next_index[0] = 0
        return np.inf
    scan.next_index[0] = scan.candidates.size[0] = scan.clean_count[0]
    shortlists.list_inherited_clusters(scan.shortlists, replay.nodes, replay.progress, query)
    inherited = scan.shortlists.inherited.members
    for node in inherited.items[: inherited.size[0]]:
        _push_clean_candidate(scan, replay, node)
    return outer_height


@kernel
def _update_clean_candidates(scan: CandidateScan, replay: ReplayState) -> None:
    """Add the clusters formed since the last scan, or at first the leaves, and keep those that are clean and active."""
    nodes, progress, candidates = replay.nodes, replay.progress, scan.candidates
    cursor, kept_count = progress.cursor[0], 0
    if scan.listed_step[0] == NONE:
        scan.listed_step[0] = candidates.size[0] = 0
        for node in range(len(nodes.left)):
            if nodes.left[node] == NONE and nodes.serial[node]:
                _push_clean_candidate(scan, replay, node)
    else:
        candidates.size[0] = scan.clean_count[0]
    for node in progress.old_sequence.node[scan.listed_step[0] : cursor]:
        _push_clean_candidate(scan, replay, node)
    for index in range(candidates.size[0]):
        node, parent_step = candidates.items[index], scan.parent_step[index]
        candidates.items[kept_count], scan.parent_step[kept_count] = node, parent_step
        scan.max_height[kept_count] = scan.max_height[index]
        kept_count += (parent_step >= cursor) & (progress.status[node] == CLEAN)
    scan.listed_step[0], scan.clean_count[0], candidates.size[0] = cursor, kept_count, kept_count


@kernel
def _push_clean_candidate(scan: CandidateScan, replay: ReplayState, node: int) -> None:
    nodes, progress, index = replay.nodes, replay.progress, scan.candidates.size[0]
    if progress.status[node] == CLEAN:
        parent = nodes.parent[node]
        scan.parent_step[index] = len(nodes.parent) if parent == NONE else nodes.merge_index[parent]
        scan.max_height[index] = get_max_merge_height(progress, nodes, node)
        stack.push_item(scan.candidates, node)


@kernel(inline=False)
def _bound_candidates(scan: CandidateScan, replay: ReplayState, start: int) -> None:
    """Set `lower_bound` from index `start`."""
    query, height_bounds, volumes, nodes = replay.batch.query[0], replay.height_bounds, replay.volumes, replay.nodes
    targets, bounds = scan.candidates.items[start : scan.candidates.size[0]], scan.lower_bound[start:]
    replay.tasks.remaining_budget[0] -= len(targets)
    quantized_centroids.bound_distances(scan.quantized, query, targets, bounds)
    for index, target in enumerate(targets):
        bounds[index] = bound_height(height_bounds, volumes, nodes, query, target, bounds[index], False)


@kernel
def _filter_candidates(scan: CandidateScan, start: int) -> int:
    """From `start`, discard the candidates above their `max_height`. Return the index of the lowest, or `NONE`."""
    bounds, max_heights = scan.lower_bound[start : scan.candidates.size[0]], scan.max_height[start:]
    best_index, best_bound = NONE, scan.limit[0]
    for index in range(len(bounds)):
        bound = bounds[index] = bounds[index] if bounds[index] <= max_heights[index] else np.inf
        if bound < best_bound:
            best_index, best_bound = start + index, bound
    return best_index


@kernel(inline=False)
def _find_next_candidate(scan: CandidateScan, replay: ReplayState) -> int:
    """Return the index of the next candidate whose bound is within the limit, or queue the rescan and return `NONE`."""
    limit, rescan_height, sequence = scan.limit[0], scan.rescan_height[0], replay.progress.old_sequence
    start = scan.next_index[0]
    while start < scan.candidates.size[0] or _append_future_nodes(scan, replay):
        for index in range(start, scan.candidates.size[0]):
            if scan.lower_bound[index] < limit:
                scan.next_index[0], scan.rescan_height[0] = index + 1, rescan_height
                return index
            rescan_height = min(rescan_height, scan.lower_bound[index])
        start = scan.candidates.size[0]
    if scan.next_step[0] < sequence.length[0]:
        rescan_height = min(rescan_height, sequence.height[scan.next_step[0]])
    if rescan_height < np.inf:
        push_task(replay.tasks, TASK_START, replay.batch.query[0], NONE, rescan_height, 0.0)
    return NONE


@kernel
def _append_future_nodes(scan: CandidateScan, replay: ReplayState) -> bool:
    """Add the next few unions that the old sequence forms up to the limit, and return whether there are any."""
    nodes, progress, sequence = replay.nodes, replay.progress, replay.progress.old_sequence
    start, step = scan.candidates.size[0], scan.next_step[0]
    while step < sequence.length[0] and sequence.height[step] <= scan.limit[0]:
        node, is_obsolete = sequence.node[step], False
        for child in (nodes.left[node], nodes.right[node]):
            is_obsolete |= progress.status[child] != CLEAN
            is_obsolete |= is_future_node(progress, nodes, child) and scan.is_obsolete[child] != 0
        scan.is_obsolete[node], step = is_obsolete, step + 1
        if not is_obsolete:
            _push_clean_candidate(scan, replay, node)
            if scan.candidates.size[0] == start + _FUTURE_CHUNK_SIZE:
                break
    scan.next_step[0] = step
    _bound_candidates(scan, replay, start)
    _filter_candidates(scan, start)
    return bool(scan.candidates.size[0] > start)


@kernel
def _push_candidate_task(scan: CandidateScan, replay: ReplayState, target: int, distance: ClusterDistance) -> None:
    nodes, progress, tasks = replay.nodes, replay.progress, replay.tasks
    query, height = replay.batch.query[0], distance.value
    if is_future_node(progress, nodes, target):
        push_task(tasks, TASK_EVALUATE, query, target, height, 0.0)
        height = max(height, progress.old_sequence.running_max_height[nodes.merge_index[target]])
    else:
        task = push_task(tasks, TASK_MERGE, query, target, height, replay.tie_rtol)
        tasks.farthest_pair[task, 0], tasks.farthest_pair[task, 1] = distance.first_site, distance.second_site
    scan.limit[0] = min(scan.limit[0], max(height * _LIMIT_FACTOR, _MIN_LIMIT))
