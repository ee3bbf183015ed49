"""The tracked cut of single linkage: the spanning tree without its k - 1 heaviest edges, or those above a height."""

import numpy as np

from incluster.algorithms import retained_forest
from incluster.algorithms.cut import Cut
from incluster.algorithms.partition import Partition
from incluster.algorithms.retained_forest import RetainedForest
from incluster.algorithms.spanning_tree.dynamic_forest import DynamicForest
from incluster.algorithms.spanning_tree.edges import Edge, create_edge, get_edge, is_lighter
from incluster.algorithms.spanning_tree.incremental_tree import SpanningTree
from incluster.algorithms.spanning_tree.link_cut_tree import find_nearest_cut_edge
from incluster.algorithms.spanning_tree.sorted_edge_list import DESCENDING, list_edge_range
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import NONE, Int32Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.store.mutations import StoreArrays


class SpanningTreeCut(Cut[SpanningTree]):
    _forest: DynamicForest | None = None  # The one whose edge indices `retained` has.

    def __init__(self, state: SpanningTree, k: int | None, height: float | None) -> None:
        super().__init__(state)
        self.k, self.height = k, np.inf if height is None else height

    def compute_labels(self, sites: Int32Array) -> Int32Array:
        forest, edges = self.state.forest, self.state.list_heaviest_edges(len(sites) - 1)
        capacity = len(forest.edges.height)
        self._cut_count = min((self.k or 1) - 1, capacity)
        edges = edges[forest.edges.height[edges] <= self.height][self._cut_count :]
        self.retained = retained_forest.build_retained_forest(capacity, edges, forest.edges.first, forest.edges.second)
        self._forest, self._edge_buffer = forest, create_int32_array(capacity)
        return retained_forest.label_trees(self.retained, sites)

    def apply_repair(self, partition: Partition) -> bool:
        forest, store = self.state.forest, self.store
        return forest is self._forest and _apply_changed_edges(
            self.retained, partition, forest, store.space, store.arrays, self._cut_count, self.height, self._edge_buffer
        )


@kernel
def _apply_changed_edges(
    retained: RetainedForest,
    partition: Partition,
    forest: DynamicForest,
    space: MetricSpace,
    arrays: StoreArrays,
    cut_count: int,
    height: float,
    edge_buffer: Int32Array,
) -> bool:
    """Cut the `cut_count` heaviest edges, or those above `height`. Return False if there were no sites."""
    if partition.free_list.allocated_count[0] == 0:  # `compute_labels` may have been skipped.
        return False
    changed_edges = forest.changed_edges.members.items[: forest.changed_edges.members.size[0]]
    threshold = create_edge(NONE, NONE, height)
    if cut_count:
        has_edge = list_edge_range(forest.sorted_edges, DESCENDING, cut_count - 1, cut_count, edge_buffer)
        threshold = get_edge(forest.edges, edge_buffer[0]) if has_edge else create_edge(NONE, NONE, -np.inf)
        # Each changed edge shifts the others by at most one position.
        start, stop = cut_count - len(changed_edges), cut_count + len(changed_edges)
        count = list_edge_range(forest.sorted_edges, DESCENDING, start, stop, edge_buffer)
        _update_edges(retained, forest, space, edge_buffer[:count], threshold)
    _update_edges(retained, forest, space, changed_edges, threshold)
    for site in retained.terminals.items[: retained_forest.collect_terminals(retained, arrays)]:
        retained.cluster[site] = find_nearest_cut_edge(forest.link_cut, space, site, threshold)
    retained_forest.regroup_sites(retained, partition, arrays)
    return True


@kernel
def _update_edges(
    retained: RetainedForest, forest: DynamicForest, space: MetricSpace, indices: Int32Array, threshold: Edge
) -> None:
    for index in indices:
        edge = get_edge(forest.edges, index)
        is_retained = edge.first != NONE and is_lighter(space, edge, threshold)
        retained_forest.set_edge(retained, index, edge.first, edge.second, is_retained)
