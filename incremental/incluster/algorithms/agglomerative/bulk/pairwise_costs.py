"""The costs between all pairs of clusters, computed block by block in one tiled pass over all pairs of sites."""

from collections.abc import Callable
from itertools import pairwise, product

import numpy as np

from incluster.algorithms.agglomerative.bulk.cost_blocks import (
    CostBlock,
    TileMembers,
    accumulate_maxima,
    accumulate_means,
    convert_means_to_costs,
    fill_singleton_costs,
)
from incluster.algorithms.agglomerative.bulk.merge_forest import (
    MergeForest,
    collect_members,
    list_roots,
    map_leaves_to_slots,
)
from incluster.algorithms.agglomerative.bulk.pair_order import PairComparator
from incluster.algorithms.agglomerative.methods import COMPLETE, LinkageMethod
from incluster.metrics import distance_tiles
from incluster.metrics.formulas import PYTHON_METRIC
from incluster.metrics.metric_space import MetricSpace, compute_distances
from incluster.runtime.arrays import Float64Array, Int32Array
from incluster.runtime.workers import Workers

_TIE_SAMPLE_SIZE = 256


class PairwiseCostScan:
    """Assigns a slot to each root of the forest, and groups consecutive slots into panels about one tile wide."""

    def __init__(self, forest: MergeForest, space: MetricSpace, method: LinkageMethod) -> None:
        self._forest, self.clusters = forest, list_roots(forest)
        self._members = collect_members(forest, self.clusters)
        self._slot_start = np.append(0, forest.site_count[self.clusters].cumsum()).astype(np.int32)
        self._tiles = distance_tiles.create_distance_tiles(space, self._members.site, method.has_centroids)
        if method.code == COMPLETE and self._tiles.relative_error and _has_many_ties(space, forest.site):
            self._tiles = distance_tiles.create_distance_tiles(space, self._members.site, squared=False, exact=True)
        relative_error = self._tiles.relative_error if method.code == COMPLETE else 0.0
        self.comparator = PairComparator(space, forest.site, relative_error)
        self.estimated_work = distance_tiles.estimate_fill_cost(space, len(forest.site))
        self._panels = self._partition_slots()
        self._panel_members = {start: self._split_panel(start, stop) for start, stop in self._panels}

    def get_leaf_slots(self) -> Int32Array:
        return map_leaves_to_slots(self._forest, self.clusters, self._members)

    def visit_blocks(self, workers: Workers, callback: Callable[[CostBlock], None]) -> None:
        """Call `callback` on each block, from any thread. The block's arrays are reused after it returns."""

        def visit_block_row(task_index: int, _: int) -> None:
            panels = self._panels[: len(self._panels) - task_index]  # The longest rows are scheduled first.
            capacity = min(self._tiles.tile_size, len(self._members.site)) ** 2
            tile_buffer, cost, pair = np.empty(capacity), np.empty(capacity), np.empty(capacity, np.int64)
            for column_panel in panels:
                block = CostBlock(*panels[-1], *column_panel, cost, pair)
                self._fill_block(block, tile_buffer)
                callback(block)

        if self.comparator.space.kind == PYTHON_METRIC:
            workers = Workers(1)
        # The thread pool already uses the cores, and rounding must not depend on their number.
        with Workers(1).limit_blas_threads():
            workers.map_ranges(visit_block_row, len(self._panels), 1)

    def _fill_block(self, block: CostBlock, tile_buffer: Float64Array) -> None:
        if block.row_stop - block.column_start == 1:  # The only entry is on the diagonal.
            return
        method_code = self._forest.method_code
        shape = block.row_stop - block.row_start, block.column_stop - block.column_start
        row_chunks, column_chunks = self._panel_members[block.row_start], self._panel_members[block.column_start]
        is_single_tile = len(row_chunks) == len(column_chunks) == 1
        has_only_singletons = is_single_tile and shape == (len(row_chunks[0].leaf), len(column_chunks[0].leaf))
        if not has_only_singletons:
            block.cost[: shape[0] * shape[1]] = -1 if method_code == COMPLETE else 0
        for rows, columns in product(row_chunks, column_chunks):
            tile = tile_buffer[: len(rows.leaf) * len(columns.leaf)].reshape(len(rows.leaf), -1)
            self._tiles.fill_tile(
                slice(rows.member_start, rows.member_stop), slice(columns.member_start, columns.member_stop), tile
            )
            if has_only_singletons:
                fill_singleton_costs(method_code, tile, rows, columns, block)
            elif method_code == COMPLETE:
                accumulate_maxima(self.comparator, tile, rows, columns, block, np.empty(len(columns.leaf)))
            else:
                accumulate_means(tile, rows, columns, block)
        if not has_only_singletons and method_code != COMPLETE:
            convert_means_to_costs(self._forest, self.clusters, block)

    def _partition_slots(self) -> list[tuple[int, int]]:
        """Return the (start, stop) slots of each panel."""
        boundaries = [0]
        while (start := boundaries[-1]) < len(self.clusters):
            stop = self._slot_start.searchsorted(self._slot_start[start] + self._tiles.tile_size, "right") - 1
            boundaries.append(max(int(stop), start + 1))
        return list(pairwise(boundaries))

    def _split_panel(self, start_slot: int, stop_slot: int) -> list[TileMembers]:
        """Split a panel's members into tile-sized chunks. Only a panel of one large cluster has more than one."""
        offsets, chunks = self._slot_start[start_slot : stop_slot + 1], []
        for start in range(offsets[0], offsets[-1], self._tiles.tile_size):
            stop = min(start + self._tiles.tile_size, offsets.item(-1))
            leaves, masses = self._members.leaf[start:stop], self._members.mass[start:stop]
            slot_start = np.minimum(offsets - offsets[0], stop - start)
            chunks.append(TileMembers(start, stop, leaves, masses, self._forest.weight[leaves], slot_start))
        return chunks


def _has_many_ties(space: MetricSpace, sites: Int32Array) -> bool:
    """Tied inexact distances are recomputed individually, so exact tiles are faster if ties are common."""
    distances = np.empty(min(len(sites), _TIE_SAMPLE_SIZE))
    compute_distances(space, sites.item(0), sites[: len(distances)], distances)
    return 2 * len(np.unique(distances)) < len(distances)
