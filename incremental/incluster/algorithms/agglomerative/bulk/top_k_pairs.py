"""Streaming top-k selection of the lowest-cost pairs of clusters from a pairwise cost scan."""

import math
from threading import Lock
from typing import NamedTuple

import numpy as np

from incluster.algorithms.agglomerative.bulk.cost_blocks import CostBlock, get_row_extent
from incluster.algorithms.agglomerative.bulk.merge_candidate_queue import NO_PAIR
from incluster.algorithms.agglomerative.bulk.merge_forest import MergeForest
from incluster.algorithms.agglomerative.bulk.pair_order import (
    PairComparator,
    get_exact_distance,
    is_certainly_shorter,
    is_shorter,
    pack_pair,
)
from incluster.algorithms.agglomerative.bulk.pairwise_costs import PairwiseCostScan
from incluster.algorithms.agglomerative.methods import COMPLETE
from incluster.runtime.arrays import Float64Array, Int32Array, Int64Array
from incluster.runtime.jit import kernel
from incluster.runtime.workers import Workers


class PairCosts(NamedTuple):
    """Each pair packs one leaf from each of two clusters. In complete linkage, it is their farthest pair."""

    cost: Float64Array
    pair: Int64Array


class _Threshold(NamedTuple):
    cost: float
    pair: int


def select_min_cost_pairs(
    forest: MergeForest, scan: PairwiseCostScan, k: int, workers: Workers
) -> tuple[PairCosts, float]:
    """Return about `k` entries that precede all others, and a lower bound on the costs of the others."""
    selector = _TopKSelector(scan.comparator, k)
    slot_leaves = forest.lowest_rank_leaf[scan.clusters]

    def add_block(block: CostBlock) -> None:
        count = _filter_block(forest.method_code, scan.comparator, slot_leaves, block, selector.threshold)
        selector.add_entries(PairCosts(block.cost[:count].copy(), block.pair[:count].copy()))

    scan.visit_blocks(workers, add_block)
    entries = selector.trim_entries()
    _compute_exact_costs(scan.comparator, entries)
    return entries, selector.threshold.cost


class _TopKSelector:
    """Retains every added entry that does not exceed `threshold`, which is lowered when there are over 2k entries."""

    def __init__(self, comparator: PairComparator, k: int) -> None:
        self.threshold = _Threshold(math.inf, NO_PAIR)
        self._comparator, self._k, self._lock = comparator, k, Lock()
        self._chunks: list[PairCosts] = []
        self._entry_count = 0

    def add_entries(self, entries: PairCosts) -> None:
        with self._lock:
            self._chunks.append(entries)
            self._entry_count += len(entries.cost)
            if self._entry_count > 2 * self._k:
                self.trim_entries()

    def trim_entries(self) -> PairCosts:
        cost, pair = map(np.concatenate, zip(*self._chunks, strict=True))
        if len(cost) > self._k:
            kth_cost = np.partition(cost, self._k)[self._k]
            tie_index = self._k - np.count_nonzero(cost < kth_cost)
            kth_entry = _Threshold(float(kth_cost), int(np.partition(pair[cost == kth_cost], tie_index)[tie_index]))
            # A thread may have filtered its block against an earlier, higher threshold.
            if is_shorter(self._comparator, *kth_entry, *self.threshold):
                self.threshold = kth_entry
        self._entry_count = _filter_entries(self._comparator, PairCosts(cost, pair), self.threshold)
        self._chunks = [PairCosts(cost[: self._entry_count].copy(), pair[: self._entry_count].copy())]
        return self._chunks[0]


@kernel(nogil=True)
def _filter_block(
    method_code: int, comparator: PairComparator, slot_leaves: Int32Array, block: CostBlock, threshold: _Threshold
) -> int:
    """Compact the entries that do not exceed `threshold` in place, and return their number."""
    kept_count = 0
    for slot in range(block.row_start, block.row_stop):
        start, count = get_row_extent(block, slot)
        costs = block.cost[start:]
        for index in range(count):
            if not is_certainly_shorter(comparator, threshold.cost, costs[index]):
                if method_code == COMPLETE:
                    pair = block.pair[start + index]
                else:
                    pair = pack_pair(slot_leaves[slot], slot_leaves[block.column_start + index])
                if not is_shorter(comparator, threshold.cost, threshold.pair, costs[index], pair):
                    block.cost[kept_count], block.pair[kept_count] = costs[index], pair
                    kept_count += 1
    return kept_count


@kernel
def _filter_entries(comparator: PairComparator, entries: PairCosts, threshold: _Threshold) -> int:
    kept_count = 0
    for index in range(len(entries.cost)):
        cost, pair = entries.cost[index], entries.pair[index]
        entries.cost[kept_count], entries.pair[kept_count] = cost, pair
        kept_count += not is_shorter(comparator, threshold.cost, threshold.pair, cost, pair)
    return kept_count


@kernel
def _compute_exact_costs(comparator: PairComparator, entries: PairCosts) -> None:
    for index in range(len(entries.cost)):
        entries.cost[index] = get_exact_distance(comparator, entries.cost[index], entries.pair[index])
