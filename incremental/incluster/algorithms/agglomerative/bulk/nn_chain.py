"""The nearest-neighbor chain algorithm, which completes the dendrogram under a reducible method.

If all clusters have the same nearest neighbor, as when most costs tie, the generic algorithm recomputes every merge
candidate after each merge. A chain takes at most three searches per merge on any input, but merges out of order.
"""

import math
from typing import Protocol

import numpy as np

from incluster.algorithms.agglomerative.bulk.merge_candidate_queue import NO_PAIR
from incluster.algorithms.agglomerative.bulk.merge_forest import MergeForest, count_roots, merge_roots
from incluster.runtime.arrays import NONE, Int32Array


class CostProvider(Protocol):
    def find_nearest(self, slot: int) -> tuple[int, float, int]:
        """Return the nearest other slot, its cost, and the tie-breaking pair."""

    def merge_slots(self, kept_slot: int, removed_slot: int) -> None:
        """Store the costs of the union in `kept_slot`, the higher of the two. This precedes `merge_roots`."""


def run_nn_chain(forest: MergeForest, clusters: Int32Array, costs: CostProvider) -> None:
    """Merge all roots. `clusters` maps each slot to its root or `NONE`, and is updated in place."""
    # Maps each slot of the chain to the (cost, pair) from its predecessor. These decrease along the chain.
    chain: dict[int, tuple[float, int]] = {}
    kept_slot = int(np.flatnonzero(clusters != NONE)[0])
    while count_roots(forest) > 1:
        chain = chain or {kept_slot: (math.inf, NO_PAIR)}
        last_slot, last_edge = chain.popitem()
        nearest_slot, cost, pair = costs.find_nearest(last_slot)
        # Rounding may favor a slot earlier in the chain, which then counts as tied with the predecessor.
        if (cost, pair) < last_edge and nearest_slot not in chain:
            chain[last_slot], chain[nearest_slot] = last_edge, (cost, pair)
        else:
            removed_slot, kept_slot = sorted([last_slot, chain.popitem()[0]])
            costs.merge_slots(kept_slot, removed_slot)
            clusters[kept_slot] = merge_roots(forest, clusters.item(kept_slot), clusters.item(removed_slot), *last_edge)
            clusters[removed_slot] = NONE
