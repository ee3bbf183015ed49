"""A cache of lazily computed distance rows, for a nearest-neighbor chain whose cost matrix would not fit in memory.

A cluster's row is indexed by leaf rather than by cluster. So other merges do not invalidate it, and a union's row
follows from its children's. The smallest cluster's row is evicted first, so few sites' distances are computed twice.
"""

import math
from typing import NamedTuple

import numpy as np

from incluster.algorithms.agglomerative.bulk.merge_candidate_queue import NO_PAIR
from incluster.algorithms.agglomerative.bulk.merge_forest import (
    MergeForest,
    collect_members,
    count_roots,
    list_roots,
    map_leaves_to_slots,
    mean_to_cost,
)
from incluster.algorithms.agglomerative.bulk.pair_order import is_pair_before, pack_pair
from incluster.algorithms.agglomerative.methods import (
    COMPLETE,
    MIN_MASS,
    LinkageMethod,
    compute_merge_fractions,
)
from incluster.metrics.distance_tiles import create_distance_tiles, estimate_fill_cost
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array, create_int32_array
from incluster.runtime.jit import kernel

_SITES_PER_BATCH = 32
"""The number of rows computed together. A single row would be limited by the time to load the coordinates."""


class _DistanceRow(NamedTuple):
    """Per leaf: its mean or maximum distance to a cluster, and the highest-ranked member at the maximum."""

    distance: Float64Array
    farthest_member: Int32Array


class _SlotTable(NamedTuple):
    # Per leaf.
    slot: Int32Array
    mass: Float64Array
    # Per slot.
    cluster: Int32Array
    cost: Float64Array  # From the query slot of the last search.
    pair: Int64Array


def estimate_chain_work(space: MetricSpace, forest: MergeForest) -> float:
    """Estimate the time of a full chain, in distance computations. It computes each distance twice, in narrow tiles."""
    search_work = 10 * len(forest.site) * count_roots(forest) / (int(space.coords64.shape[1]) + 8)
    return 3 * estimate_fill_cost(space, len(forest.site), forest.method_code == COMPLETE) + search_work


class RowCache:
    """Implements `nn_chain.CostProvider` within about `memory_limit` bytes."""

    def __init__(self, forest: MergeForest, space: MetricSpace, method: LinkageMethod, memory_limit: float) -> None:
        self._forest, self.clusters = forest, list_roots(forest)
        self._tiles = create_distance_tiles(space, forest.site, method.has_centroids, exact=method.code == COMPLETE)
        members = collect_members(forest, self.clusters)
        self._slots = _SlotTable(
            slot=map_leaves_to_slots(forest, self.clusters, members),
            mass=members.mass[np.argsort(members.leaf)],
            cluster=self.clusters,
            cost=np.zeros(len(self.clusters)),
            pair=np.zeros(len(self.clusters), np.int64),
        )
        self._cached_rows: dict[int, _DistanceRow] = {}
        self._capacity = max(int(memory_limit / (12 * len(forest.site))) - 2 * _SITES_PER_BATCH, _SITES_PER_BATCH)
        self._is_prefetchable = forest.site_count[self.clusters] == 1  # The singletons that were never loaded.

    def find_nearest(self, slot: int) -> tuple[int, float, int]:
        return _find_nearest_slot(self._forest, self._slots, slot, self._get_row(slot))

    def merge_slots(self, kept_slot: int, removed_slot: int) -> None:
        method_code = self._forest.method_code
        weights = self._forest.weight[self.clusters[[kept_slot, removed_slot]]].tolist()
        kept_fraction, removed_fraction = compute_merge_fractions(method_code, *weights)
        kept_row, removed_row = self._get_row(kept_slot), self._get_row(removed_slot)
        _combine_rows(method_code, kept_row, kept_fraction, removed_row, removed_fraction)
        _relabel_leaves(self._slots, kept_slot, kept_fraction, removed_slot, removed_fraction)
        del self._cached_rows[removed_slot]
        self._cached_rows[kept_slot] = kept_row

    def _get_row(self, slot: int) -> _DistanceRow:
        if slot not in self._cached_rows:
            if len(self._cached_rows) >= self._capacity:
                cached_slots = np.array(list(self._cached_rows))
                del self._cached_rows[cached_slots[self._forest.site_count[self.clusters[cached_slots]].argmin()]]
            if self._forest.site_count[self.clusters[slot]] == 1:
                self._load_singleton_rows(slot)
            else:
                self._load_cluster_row(slot)
        return self._cached_rows[slot]

    def _load_singleton_rows(self, slot: int) -> None:
        """Load the row of `slot`. If a batch fits, prefetch the singletons that the chain is likely to visit next."""
        self._is_prefetchable[slot] = False
        batch_fits = len(self._cached_rows) + _SITES_PER_BATCH <= self._capacity
        candidates = np.flatnonzero(self._is_prefetchable if batch_fits else [])
        nearest_first = np.argsort(self._slots.cost[candidates], kind="stable")
        slots = np.append(slot, candidates[nearest_first[: _SITES_PER_BATCH - 1]])
        self._is_prefetchable[slots] = False
        rows = self._compute_leaf_rows(self.clusters[slots].tolist())
        self._cached_rows.update(zip(slots.tolist(), rows, strict=True))

    def _load_cluster_row(self, slot: int) -> None:
        leaves, site_count = np.flatnonzero(self._slots.slot == slot).tolist(), len(self._forest.site)
        row = _DistanceRow(np.zeros(site_count), create_int32_array(site_count))
        for start in range(0, len(leaves), _SITES_PER_BATCH):
            batch = leaves[start : start + _SITES_PER_BATCH]
            for leaf, leaf_row in zip(batch, self._compute_leaf_rows(batch), strict=True):
                _combine_rows(self._forest.method_code, row, 1.0, leaf_row, self._slots.mass[leaf])
        self._cached_rows[slot] = row

    def _compute_leaf_rows(self, leaves: list[int]) -> list[_DistanceRow]:
        tile = np.empty((len(leaves), len(self._forest.site)))
        self._tiles.fill_tile(leaves, slice(0, tile.shape[1]), tile)
        return [
            _DistanceRow(distances.copy(), create_int32_array(len(distances), leaf))
            for leaf, distances in zip(leaves, tile, strict=True)
        ]


@kernel
def _find_nearest_slot(
    forest: MergeForest, slots: _SlotTable, query_slot: int, row: _DistanceRow
) -> tuple[int, float, int]:
    costs, pairs = slots.cost, slots.pair
    costs[:], pairs[:] = 0.0, 0
    for leaf, distance in enumerate(row.distance):
        slot = np.uint64(slots.slot[leaf])
        if forest.method_code != COMPLETE:
            costs[slot] += slots.mass[leaf] * distance
        elif is_pair_before(costs[slot], pairs[slot], distance, pack_pair(row.farthest_member[leaf], leaf)):
            costs[slot], pairs[slot] = distance, pack_pair(row.farthest_member[leaf], leaf)
    nearest_slot, min_cost, min_pair = NONE, math.inf, NO_PAIR
    for other_slot, cluster in enumerate(slots.cluster):
        if cluster != NONE and other_slot != query_slot:
            if forest.method_code != COMPLETE:
                costs[other_slot] = mean_to_cost(forest, slots.cluster[query_slot], cluster, costs[other_slot])
            if is_pair_before(costs[other_slot], pairs[other_slot], min_cost, min_pair):
                nearest_slot, min_cost, min_pair = other_slot, costs[other_slot], pairs[other_slot]
    return nearest_slot, min_cost, min_pair


@kernel
def _combine_rows(
    method_code: int, row: _DistanceRow, fraction: float, other_row: _DistanceRow, other_fraction: float
) -> None:
    """Overwrite `row` with the row of the union of the two clusters."""
    distances, members = row
    for leaf, distance in enumerate(other_row.distance):
        if method_code != COMPLETE:
            distances[leaf] = fraction * distances[leaf] + other_fraction * distance
        else:
            member = other_row.farthest_member[leaf]
            is_farther = (distance > distances[leaf]) | (distance == distances[leaf]) & (member > members[leaf])
            distances[leaf], members[leaf] = max(distance, distances[leaf]), member if is_farther else members[leaf]


@kernel
def _relabel_leaves(
    slots: _SlotTable, kept_slot: int, kept_fraction: float, removed_slot: int, removed_fraction: float
) -> None:
    for leaf, slot in enumerate(slots.slot):
        factor = kept_fraction if slot == kept_slot else removed_fraction if slot == removed_slot else 1.0
        slots.slot[leaf] = kept_slot if slot == removed_slot else slot
        slots.mass[leaf] = max(slots.mass[leaf] * factor, MIN_MASS)
