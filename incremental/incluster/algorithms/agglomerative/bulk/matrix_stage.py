"""Müllner's generic algorithm on the condensed cost matrix, which completes the dendrogram.

A slot's merge candidate is chosen among the earlier slots, whose costs are contiguous in its row. That is faster than
a nearest-neighbor chain, which also scans columns, unless candidates become stale too often.
"""

import math
from typing import NamedTuple

from incluster.algorithms.agglomerative.bulk import nn_chain
from incluster.algorithms.agglomerative.bulk.condensed_matrix import (
    CondensedMatrix,
    build_condensed_matrix,
    find_active_index,
    find_nearest_slot,
    get_entry_index,
    merge_matrix_slots,
)
from incluster.algorithms.agglomerative.bulk.merge_candidate_queue import (
    MergeCandidateQueue,
    build_tournament,
    create_candidate_queue,
    get_min_slot,
    is_candidate_current,
    merge_with_candidate,
    set_candidate,
    update_tournament,
)
from incluster.algorithms.agglomerative.bulk.merge_forest import MergeForest, count_roots
from incluster.algorithms.agglomerative.bulk.pairwise_costs import PairwiseCostScan
from incluster.algorithms.agglomerative.methods import CENTROID, MEDIAN, LinkageMethod
from incluster.runtime.jit import kernel
from incluster.runtime.workers import Workers

_MAX_RECOMPUTES_PER_MERGE = 6.0
"""A nearest-neighbor chain is used once the candidate recomputations exceed this many per merge, plus one per slot."""


def merge_remaining(forest: MergeForest, scan: PairwiseCostScan, method: LinkageMethod, workers: Workers) -> None:
    matrix, queue = build_condensed_matrix(forest, scan, workers), create_candidate_queue(scan.clusters)
    _run_generic_linkage(forest, queue, matrix, _MAX_RECOMPUTES_PER_MERGE if method.is_reducible else math.inf)
    nn_chain.run_nn_chain(forest, queue.cluster, _MatrixCostProvider(matrix))


class _MatrixCostProvider(NamedTuple):
    matrix: CondensedMatrix

    def find_nearest(self, slot: int) -> tuple[int, float, int]:
        return find_nearest_slot(self.matrix, slot, True)

    def merge_slots(self, kept_slot: int, removed_slot: int) -> None:
        merge_matrix_slots(self.matrix, kept_slot, removed_slot)


@kernel
def _run_generic_linkage(
    forest: MergeForest, queue: MergeCandidateQueue, matrix: CondensedMatrix, recomputes_per_merge: float
) -> None:
    for slot in range(len(matrix.active_slots)):
        _recompute_candidate(queue, matrix, slot)
    build_tournament(queue)
    remaining_budget = float(len(matrix.active_slots))
    while count_roots(forest) > 1 and remaining_budget > 0:
        slot = get_min_slot(queue)
        if is_candidate_current(queue, slot):
            merge_matrix_slots(matrix, slot, queue.neighbor_slot[slot])
            merge_with_candidate(queue, forest, slot)
            remaining_budget += recomputes_per_merge
            if forest.method_code in (CENTROID, MEDIAN):
                _update_later_candidates(queue, matrix, slot)
        _recompute_candidate(queue, matrix, slot)
        update_tournament(queue, slot)
        remaining_budget -= 1


@kernel
def _recompute_candidate(queue: MergeCandidateQueue, matrix: CondensedMatrix, slot: int) -> None:
    neighbor_slot, cost, pair = find_nearest_slot(matrix, slot, False)
    set_candidate(queue, slot, neighbor_slot, cost, pair)


@kernel
def _update_later_candidates(queue: MergeCandidateQueue, matrix: CondensedMatrix, slot: int) -> None:
    """Without reducibility, the union in `slot` may be nearer to a later slot than that slot's candidate is."""
    for later_slot in matrix.active_slots[find_active_index(matrix, slot) + 1 : matrix.active_count[0]]:
        cost = matrix.cost[get_entry_index(matrix, later_slot, slot)]
        if cost < queue.cost[later_slot]:
            set_candidate(queue, later_slot, slot, cost, 0)
            update_tournament(queue, later_slot)
