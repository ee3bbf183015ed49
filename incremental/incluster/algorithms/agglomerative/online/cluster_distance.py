"""Evaluators, which serve the requests of a replay: exact merge heights, and scans for merge candidates."""

import math

import numpy as np

from incluster.algorithms.agglomerative.bounding_volumes import (
    BoundingVolumes,
    TraversalStack,
    create_traversal_stack,
    find_farthest_pair,
)
from incluster.algorithms.agglomerative.methods import COMPLETE
from incluster.algorithms.agglomerative.online import block_table, farthest_pair_scan, quantized_centroids
from incluster.algorithms.agglomerative.online.block_distances import compute_batch_heights, create_block_distances
from incluster.algorithms.agglomerative.online.block_table import BlockTable
from incluster.algorithms.agglomerative.online.candidate_scan import create_candidate_scan, scan_centroids
from incluster.algorithms.agglomerative.online.neighbor_search import ReplayState, estimate_visited_fraction
from incluster.algorithms.agglomerative.online.task_queue import HeightBatch
from incluster.metrics.formulas import COSINE, EUCLIDEAN
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import NONE, Int32Array
from incluster.runtime.jit import kernel

_BLOCK_SIZE_CHECK_INTERVAL = 32
"""The number of replays between checks for oversized blocks."""
_MIN_SCAN_DIMENSION = 13
_MIN_VISITED_FRACTION = 0.1
"""If a tree search would visit more than this fraction of the nodes, a scan is faster."""


class HeightEvaluator:
    """The base class computes nothing. It is used where the lower bounds are exact, and prune a tree search."""

    uses_scan = False

    def __init__(self, replay: ReplayState) -> None:
        self._replay, self._nodes, self._sequence = replay, replay.nodes, replay.progress.old_sequence
        self._replay_count = 0

    def begin_replay(self, space: MetricSpace, site_count: int) -> None:
        """Prepare for a replay whose resulting dendrogram has `site_count` leaves."""

    def evaluate_batch(self, space: MetricSpace) -> bool:
        """Fill in the replay's batch. Return False if a rebuild is now faster; the results may then be missing."""
        return True

    def finish_replay(self) -> None:
        """Clean up after the new merge sequence has replaced the old one."""

    def _is_block_size_suitable(self, table: BlockTable) -> bool:
        """As the points change, the blocks may become too numerous or unnecessarily large."""
        if table.active_rows.size.item() > len(table.node_of_row) * 0.9:
            return False
        if self._replay_count % _BLOCK_SIZE_CHECK_INTERVAL:
            return True
        block_count = block_table.choose_block_count(self._sequence)
        return table.max_block_size < 3 * block_table.compute_size_limit(self._nodes, self._sequence, block_count)


class BlockTableEvaluator(HeightEvaluator):
    """For any metric: brute force, and a table of distances between blocks."""

    def __init__(self, replay: ReplayState, space: MetricSpace) -> None:
        super().__init__(replay)
        self.blocks = create_block_distances(self._nodes, self._sequence, space)

    def begin_replay(self, space: MetricSpace, site_count: int) -> None:
        self._replay_count += 1
        if not self._is_block_size_suitable(self.blocks.table):
            self.blocks = create_block_distances(self._nodes, self._sequence, space)
        # A rebuild would not avoid filling the table, so that work is not charged to the replay.
        unfilled_pair_count = max(site_count**2 - self.blocks.table.pool_size.item() ** 2, 0) // 2
        budget = unfilled_pair_count + site_count**2 // 2 + 4096
        self._max_distance_count = self.blocks.scan.distance_count.item() + budget

    def evaluate_batch(self, space: MetricSpace) -> bool:
        is_complete = compute_batch_heights(self.blocks, self._nodes, space, self._replay.batch)
        return is_complete and self.blocks.scan.distance_count.item() <= self._max_distance_count

    def finish_replay(self) -> None:
        block_table.release_stale_rows(self.blocks.table, self._nodes)


class CentroidScanEvaluator(HeightEvaluator):
    """For exact lower bounds in high dimensions: a scan of quantized centroids."""

    uses_scan = True

    def __init__(self, replay: ReplayState) -> None:
        super().__init__(replay)
        self._scan = create_candidate_scan(*replay.volumes.centroid_offset.shape)

    def begin_replay(self, space: MetricSpace, site_count: int) -> None:
        if self._replay_count % site_count == 0:  # The points may have drifted away from the center.
            self._encode_nodes(np.flatnonzero(self._nodes.serial).astype(np.int32))
        self._replay_count += 1
        self._scan.listed_step[0] = NONE

    def evaluate_batch(self, space: MetricSpace) -> bool:
        scan_centroids(self._scan, self._replay)
        return True

    def _encode_nodes(self, nodes: Int32Array) -> None:
        quantized_centroids.encode_all(self._scan.quantized, self._replay.volumes, nodes, nodes)


class FarthestPairScanEvaluator(CentroidScanEvaluator):
    """For complete linkage in high dimensions: the same scan, then quantized sites or the block table."""

    def __init__(self, replay: ReplayState) -> None:
        super().__init__(replay)
        table = block_table.create_block_table(self._nodes, self._sequence, None)
        self._state = farthest_pair_scan.create_farthest_pair_scan(replay, self._scan, table)

    def begin_replay(self, space: MetricSpace, site_count: int) -> None:
        super().begin_replay(space, site_count)
        if not self._is_block_size_suitable(self._state.table):
            self._state = self._state._replace(table=block_table.create_block_table(self._nodes, self._sequence, None))
        farthest_pair_scan.record_source_rows(self._state, self._nodes)

    def evaluate_batch(self, space: MetricSpace) -> bool:
        farthest_pair_scan.search_farthest_pairs(self._state, self._replay, space)
        return True

    def finish_replay(self) -> None:
        block_table.release_stale_rows(self._state.table, self._nodes)

    def _encode_nodes(self, nodes: Int32Array) -> None:
        super()._encode_nodes(nodes)
        leaves = nodes[self._nodes.left[nodes] == NONE]
        sites = self._nodes.lowest_rank_site[leaves]
        quantized_centroids.encode_all(self._state.quantized, self._replay.volumes, leaves, sites)


class FarthestPairEvaluator(HeightEvaluator):
    """For complete linkage in low dimensions: a dual-tree search for the farthest pair."""

    def __init__(self, replay: ReplayState) -> None:
        super().__init__(replay)
        self._volumes, self._batch = replay.volumes, replay.batch
        self._pair_stack = create_traversal_stack(len(replay.nodes.leaf_of_site))

    def begin_replay(self, space: MetricSpace, site_count: int) -> None:
        self._remaining_budget = 100 * site_count + 4096

    def evaluate_batch(self, space: MetricSpace) -> bool:
        self._remaining_budget -= _find_farthest_pairs(self._volumes, space, self._batch, self._pair_stack)
        return self._remaining_budget >= 0


@kernel
def _find_farthest_pairs(
    volumes: BoundingVolumes, space: MetricSpace, batch: HeightBatch, pair_stack: TraversalStack
) -> int:
    visit_count = 0
    for index in range(batch.size[0]):
        farthest = find_farthest_pair(volumes, space, batch.query[0], batch.target[index], math.inf, pair_stack)
        batch.height[index] = farthest.distance
        batch.farthest_pair[index, 0] = volumes.reference_site[farthest.first_leaf]
        batch.farthest_pair[index, 1] = volumes.reference_site[farthest.second_leaf]
        visit_count += farthest.visit_count
    return visit_count


def create_height_evaluator(replay: ReplayState, space: MetricSpace) -> HeightEvaluator:
    is_exact = replay.height_bounds.is_exact
    if replay.progress.old_sequence.length.item() == 0:
        return HeightEvaluator(replay)
    can_scan = (is_exact or replay.nodes.method_code == COMPLETE) and can_quantize(replay, space)
    if can_scan and estimate_visited_fraction(replay) >= _MIN_VISITED_FRACTION:
        return CentroidScanEvaluator(replay) if is_exact else FarthestPairScanEvaluator(replay)
    if is_exact:
        return HeightEvaluator(replay)
    return FarthestPairEvaluator(replay) if len(replay.volumes.child) else BlockTableEvaluator(replay, space)


def can_quantize(replay: ReplayState, space: MetricSpace) -> bool:
    dimension = replay.volumes.embedded_point.shape[1]
    return space.kind in (EUCLIDEAN, COSINE) and _MIN_SCAN_DIMENSION <= dimension <= quantized_centroids.MAX_DIMENSION
