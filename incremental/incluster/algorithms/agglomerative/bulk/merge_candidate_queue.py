"""The priority queue of Müllner's generic algorithm, implemented as a tournament tree.

Each cluster occupies a slot and has a merge candidate: its nearest neighbor at its last search. If that neighbor has
since merged, the stale cost is still a lower bound, so it is recomputed only when it becomes the minimum. The cost of
every pair of clusters is bounded by the candidate of one of the two, so heights need not be monotonic.
"""

import math
from typing import NamedTuple

import numpy as np

from incluster.algorithms.agglomerative.bulk.merge_forest import MergeForest, merge_roots
from incluster.algorithms.agglomerative.bulk.pair_order import is_pair_before
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array, create_int32_array
from incluster.runtime.jit import kernel

NO_PAIR = 2**63 - 1
"""Sorts after every pair, even among infinite costs."""


class MergeCandidateQueue(NamedTuple):
    # Per slot.
    cluster: Int32Array  # `NONE` once the slot is removed.
    neighbor_slot: Int32Array
    neighbor_cluster: Int32Array  # The cluster in `neighbor_slot` when the candidate was set.
    cost: Float64Array
    tie_break_pair: Int64Array  # In complete linkage, the farthest pair of members.
    # Per node: the slot with the minimum candidate in its subtree. The root is at index 1.
    tournament_tree: Int32Array


def create_candidate_queue(clusters: Int32Array) -> MergeCandidateQueue:
    """Return a queue in which no slot has a candidate yet."""
    count = len(clusters)
    return MergeCandidateQueue(
        cluster=clusters.copy(),
        neighbor_slot=create_int32_array(count),
        neighbor_cluster=create_int32_array(count),
        cost=np.full(count, np.inf),
        tie_break_pair=np.full(count, NO_PAIR),
        tournament_tree=np.tile(np.arange(count, dtype=np.int32), 2),
    )


@kernel
def set_candidate(queue: MergeCandidateQueue, slot: int, neighbor_slot: int, cost: float, pair: int) -> None:
    """The queue's order reflects the change only after `build_tournament` or `update_tournament`."""
    queue.neighbor_slot[slot], queue.neighbor_cluster[slot] = neighbor_slot, queue.cluster[neighbor_slot]
    queue.cost[slot], queue.tie_break_pair[slot] = cost, pair


@kernel
def build_tournament(queue: MergeCandidateQueue) -> None:
    for node in range(len(queue.cluster) - 1, 0, -1):
        _update_tournament_node(queue, node)


@kernel(inline=False)
def update_tournament(queue: MergeCandidateQueue, slot: int) -> None:
    node = (len(queue.cluster) + slot) // 2
    while node:
        _update_tournament_node(queue, node)
        node //= 2


@kernel
def get_min_slot(queue: MergeCandidateQueue) -> int:
    return int(queue.tournament_tree[1])


@kernel
def is_candidate_current(queue: MergeCandidateQueue, slot: int) -> bool:
    return bool(queue.cluster[queue.neighbor_slot[slot]] == queue.neighbor_cluster[slot])


@kernel(inline=False)
def merge_with_candidate(queue: MergeCandidateQueue, forest: MergeForest, slot: int) -> None:
    """Merge the cluster in `slot` with its candidate. The union occupies `slot`, and needs a new candidate."""
    neighbor_slot = queue.neighbor_slot[slot]
    left, right = queue.cluster[slot], queue.cluster[neighbor_slot]
    queue.cluster[slot] = merge_roots(forest, left, right, queue.cost[slot], queue.tie_break_pair[slot])
    queue.cluster[neighbor_slot] = NONE
    queue.cost[neighbor_slot], queue.tie_break_pair[neighbor_slot] = math.inf, NO_PAIR
    update_tournament(queue, neighbor_slot)


@kernel
def _update_tournament_node(queue: MergeCandidateQueue, node: int) -> None:
    left, right = queue.tournament_tree[2 * node], queue.tournament_tree[2 * node + 1]
    is_right_first = is_pair_before(
        queue.cost[right], queue.tie_break_pair[right], queue.cost[left], queue.tie_break_pair[left]
    )
    queue.tournament_tree[node] = right if is_right_first else left
