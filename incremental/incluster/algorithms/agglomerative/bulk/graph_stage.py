"""Müllner's generic algorithm on the sparse graph of the lowest-cost pairs, for when the cost matrix does not fit.

Under a reducible method, a union is no nearer to a third cluster than the nearer of its children is. So the graph
contains every merge whose cost is below `cost_threshold`, and no edge is ever added.
"""

import math
from typing import NamedTuple

import numpy as np

from incluster.algorithms.agglomerative.bulk.merge_candidate_queue import (
    NO_PAIR,
    MergeCandidateQueue,
    build_tournament,
    create_candidate_queue,
    get_min_slot,
    is_candidate_current,
    merge_with_candidate,
    set_candidate,
    update_tournament,
)
from incluster.algorithms.agglomerative.bulk.merge_forest import (
    MemberBuffer,
    MergeForest,
    compute_cost_from_members,
    count_roots,
    create_member_buffer,
)
from incluster.algorithms.agglomerative.bulk.pair_order import is_pair_before, unpack_pairs
from incluster.algorithms.agglomerative.bulk.pairwise_costs import PairwiseCostScan
from incluster.algorithms.agglomerative.bulk.top_k_pairs import select_min_cost_pairs
from incluster.algorithms.agglomerative.methods import COMPLETE, apply_lance_williams
from incluster.data_structures import linked_lists
from incluster.data_structures.linked_lists import LinkedLists, push_front, unlink_item
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import (
    NONE,
    Float64Array,
    Int8Array,
    Int32Array,
    Int32Array2D,
    Int64Array,
    create_int32_array,
)
from incluster.runtime.jit import kernel
from incluster.runtime.workers import Workers

_EDGES_PER_CLUSTER = 32
_PEAK_BYTES_PER_EDGE = 128
"""The peak occurs during top-k selection."""


class _CostGraph(NamedTuple):
    """Edge e consists of the half-edges 2e and 2e + 1."""

    cost_threshold: float  # A lower bound on the cost between two clusters that share no edge.
    # Per edge.
    cost: Float64Array
    pair: Int64Array
    is_lower_bound: Int8Array  # If set, the exact cost is computed when the edge is first in the queue.
    # Per half-edge.
    slot: Int32Array
    by_slot: LinkedLists
    # Per slot.
    candidate_half_edge: Int32Array  # The half-edge to its merge candidate.
    merge_half_edges: Int32Array2D  # During a merge, the half-edges from the two merging clusters to this slot.


class _CostEvaluator(NamedTuple):
    space: MetricSpace
    members: MemberBuffer
    remaining_budget: Float64Array  # One element: the distance computations after which a new scan is faster.


def merge_min_cost_pairs(
    forest: MergeForest, scan: PairwiseCostScan, target_count: int, memory_limit: float, workers: Workers
) -> None:
    """Perform at least one merge, and leave at least `target_count` clusters."""
    slot_count = len(scan.clusters)
    edge_count = int(max(min(_EDGES_PER_CLUSTER * slot_count, memory_limit / _PEAK_BYTES_PER_EDGE), 2 * slot_count))
    (cost, pair), cost_threshold = select_min_cost_pairs(forest, scan, edge_count, workers)
    order = np.argsort(pair)  # The order in which threads add edges is nondeterministic.
    cost, pair = cost[order], pair[order]
    graph = _CostGraph(
        cost_threshold,
        cost,
        pair,
        is_lower_bound=np.zeros(len(cost), np.int8),
        slot=scan.get_leaf_slots()[unpack_pairs(pair)].ravel(),
        by_slot=linked_lists.create_linked_lists(slot_count, 2 * len(cost)),
        candidate_half_edge=create_int32_array(slot_count),
        merge_half_edges=np.full((slot_count, 2), NONE, np.int32),
    )
    evaluator = _CostEvaluator(scan.comparator.space, create_member_buffer(forest), np.array([scan.estimated_work]))
    _run_generic_linkage(forest, create_candidate_queue(scan.clusters), graph, evaluator, target_count)


@kernel
def _run_generic_linkage(
    forest: MergeForest, queue: MergeCandidateQueue, graph: _CostGraph, evaluator: _CostEvaluator, target_count: int
) -> None:
    for half_edge in range(len(graph.slot)):
        push_front(graph.by_slot, graph.slot[half_edge], half_edge)
    for slot in range(len(graph.candidate_half_edge)):
        _recompute_candidate(queue, graph, slot)
    build_tournament(queue)
    budget = evaluator.remaining_budget
    while (
        count_roots(forest) > target_count and queue.tie_break_pair[get_min_slot(queue)] != NO_PAIR and budget[0] >= 0
    ):
        slot = get_min_slot(queue)
        edge = graph.candidate_half_edge[slot] // 2
        if is_candidate_current(queue, slot) and queue.cost[slot] == graph.cost[edge]:
            if graph.is_lower_bound[edge]:
                _resolve_lower_bounds(forest, queue, graph, evaluator, slot)
            else:
                _merge_adjacency_lists(forest, queue, graph, slot)
                merge_with_candidate(queue, forest, slot)
        _recompute_candidate(queue, graph, slot)
        update_tournament(queue, slot)


@kernel
def _resolve_lower_bounds(
    forest: MergeForest, queue: MergeCandidateQueue, graph: _CostGraph, evaluator: _CostEvaluator, slot: int
) -> None:
    """Compute the exact cost of the candidate edge of `slot`, then of each other edge that could be its minimum."""
    min_cost, half_edge, next_half_edge = math.inf, graph.candidate_half_edge[slot], graph.by_slot.head[slot]
    while half_edge != NONE:
        edge, cluster, neighbor = half_edge // 2, queue.cluster[slot], queue.cluster[graph.slot[half_edge ^ 1]]
        if graph.is_lower_bound[edge] and graph.cost[edge] <= min_cost:
            evaluator.remaining_budget[0] -= float(forest.site_count[cluster]) * forest.site_count[neighbor]
            if evaluator.remaining_budget[0] < 0:
                return
            graph.cost[edge] = compute_cost_from_members(forest, evaluator.space, cluster, neighbor, evaluator.members)
            graph.is_lower_bound[edge] = False
        min_cost = min_cost if graph.is_lower_bound[edge] else min(min_cost, graph.cost[edge])
        half_edge = next_half_edge
        next_half_edge = NONE if half_edge == NONE else graph.by_slot.next[half_edge]


@kernel
def _is_above_threshold(graph: _CostGraph, cost: float) -> bool:
    """The tolerance retains the edges that tie with `cost_threshold` up to rounding."""
    return cost > graph.cost_threshold * (1 + 1e-12)


@kernel
def _remove_edge(graph: _CostGraph, half_edge: int) -> None:
    unlink_item(graph.by_slot, graph.slot[half_edge], half_edge)
    unlink_item(graph.by_slot, graph.slot[half_edge ^ 1], half_edge ^ 1)


@kernel(inline=False)
def _recompute_candidate(queue: MergeCandidateQueue, graph: _CostGraph, slot: int) -> None:
    set_candidate(queue, slot, slot, math.inf, NO_PAIR)
    half_edge = graph.by_slot.head[slot]
    while half_edge != NONE:
        edge = half_edge // 2
        if _is_above_threshold(graph, graph.cost[edge]):
            _remove_edge(graph, half_edge)
        elif is_pair_before(graph.cost[edge], graph.pair[edge], queue.cost[slot], queue.tie_break_pair[slot]):
            set_candidate(queue, slot, graph.slot[half_edge ^ 1], graph.cost[edge], graph.pair[edge])
            graph.candidate_half_edge[slot] = half_edge
        half_edge = graph.by_slot.next[half_edge]


@kernel
def _merge_adjacency_lists(forest: MergeForest, queue: MergeCandidateQueue, graph: _CostGraph, slot: int) -> None:
    """Contract the candidate edge of `slot`, which receives the edges of the union."""
    endpoints, by_slot = (graph.slot[graph.candidate_half_edge[slot]], queue.neighbor_slot[slot]), graph.by_slot
    _remove_edge(graph, graph.candidate_half_edge[slot])
    for side in range(2):
        half_edge = by_slot.head[endpoints[side]]
        while half_edge != NONE:
            graph.merge_half_edges[graph.slot[half_edge ^ 1], side] = half_edge
            half_edge = by_slot.next[half_edge]
    for side in range(2):
        next_half_edge = by_slot.head[endpoints[side]]
        while next_half_edge != NONE:
            half_edge = next_half_edge
            next_half_edge, other_slot = by_slot.next[half_edge], graph.slot[half_edge ^ 1]
            is_duplicate = graph.merge_half_edges[other_slot, side] == NONE
            if is_duplicate or not _update_edge_cost(forest, queue, graph, slot, half_edge):
                _remove_edge(graph, half_edge)
            elif side == 1:
                unlink_item(by_slot, endpoints[side], half_edge)
                push_front(by_slot, slot, half_edge)
                graph.slot[half_edge] = slot
            graph.merge_half_edges[other_slot, 0] = graph.merge_half_edges[other_slot, 1] = NONE


@kernel
def _update_edge_cost(
    forest: MergeForest, queue: MergeCandidateQueue, graph: _CostGraph, slot: int, half_edge: int
) -> bool:
    """Update an edge to cluster c for the merge of `slot` (a) with its candidate (b). Return whether to keep it."""
    edge, other_slot, cost, pair = half_edge // 2, graph.slot[half_edge ^ 1], graph.cost, graph.pair
    edge_ac, edge_bc = graph.merge_half_edges[other_slot, 0] // 2, graph.merge_half_edges[other_slot, 1] // 2
    has_both_edges = edge_ac != NONE and edge_bc != NONE
    if forest.method_code == COMPLETE:
        if has_both_edges and is_pair_before(cost[edge_ac], pair[edge_ac], cost[edge_bc], pair[edge_bc]):
            cost[edge], pair[edge] = cost[edge_bc], pair[edge_bc]
        return bool(has_both_edges)
    size_a, size_b = forest.weight[queue.cluster[slot]], forest.weight[queue.neighbor_cluster[slot]]
    size_c = forest.weight[queue.cluster[other_slot]]
    cost_ac = graph.cost_threshold if edge_ac == NONE else cost[edge_ac]
    cost_bc = graph.cost_threshold if edge_bc == NONE else cost[edge_bc]
    cost[edge] = apply_lance_williams(forest.method_code, cost_ac, cost_bc, queue.cost[slot], size_a, size_b, size_c)
    graph.is_lower_bound[edge] = graph.is_lower_bound[edge_ac] | graph.is_lower_bound[edge_bc] if has_both_edges else 1
    return not _is_above_threshold(graph, cost[edge])
