"""The edge search for any metric: it computes the distances from a site to all other sites."""

import numpy as np

from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.spanning_tree import prim, tree_bfs
from incluster.algorithms.spanning_tree.dynamic_forest import DynamicForest, attach_site, get_max_edge_length
from incluster.algorithms.spanning_tree.edges import Edge, create_edge
from incluster.algorithms.spanning_tree.levels import NO_CORE_DISTANCES, CoreDistanceSource, get_level, is_improvement
from incluster.algorithms.spanning_tree.search.base import EdgeSearch
from incluster.algorithms.spanning_tree.tree_bfs import TreeBFS
from incluster.algorithms.spanning_tree.work_budget import (
    BFS_VISIT_STEPS,
    PATH_QUERY_STEPS,
    PYTHON_CALL_STEPS,
    consume_budget,
    estimate_distance_steps,
)
from incluster.metrics.embedding import Embedding
from incluster.metrics.metric_space import MetricSpace, compute_distances
from incluster.runtime.arrays import Float64Array, Int32Array, Int64Ref, create_int32_array, grow_array
from incluster.runtime.jit import kernel
from incluster.runtime.workers import Workers


class BruteForceEdgeSearch(EdgeSearch):
    """The indexed sites occupy the first `_site_count` columns. A subclass may replace distances by cheaper bounds."""

    def __init__(self, embedding: Embedding, workers: Workers) -> None:
        self._embedding, self._workers = embedding, workers
        self._site_count, self._site_of_column, self._column_of_site = 0, create_int32_array(), create_int32_array()
        self._distance_steps = estimate_distance_steps(embedding.dimension)

    def compute_spanning_tree(self, space: MetricSpace, sites: Int32Array, cores: CoreDistanceSource | None) -> Merges:
        self.add_sites(space, sites)
        if cores:
            cores.build_by_brute_force(sites)
        core_distance = cores.graph.core_distance if cores else NO_CORE_DISTANCES
        return prim.compute_spanning_tree(space, core_distance, sites, self._workers)

    def estimate_rebuild_steps(self) -> int:
        return self._site_count**2 // 2 * self._distance_steps

    def get_initial_sample_size(self) -> int:
        return 2 + 8 * PYTHON_CALL_STEPS // (self._site_count + 1)

    def add_sites(self, space: MetricSpace, sites: Int32Array) -> None:
        if len(space.rank) > len(self._site_of_column):
            self._site_of_column = grow_array(self._site_of_column, len(space.rank))
            self._column_of_site = grow_array(self._column_of_site, len(space.rank))
        start, self._site_count = self._site_count, self._site_count + len(sites)
        self._site_of_column[start : self._site_count] = sites
        self._column_of_site[sites] = np.arange(start, self._site_count)

    def remove_sites(self, sites: Int32Array) -> None:
        for site in sites.tolist():
            self._site_count -= 1
            self._move_column(self._site_count, self._column_of_site[site])

    def attach_site(self, forest: DynamicForest, space: MetricSpace, site: int, budget: Int64Ref) -> None:
        attach_site(forest, space, site, *self._find_candidates(forest, space, site, budget), budget)
        self.add_sites(space, np.array([site], np.int32))

    def find_min_outgoing_edge(
        self,
        forest: DynamicForest,
        space: MetricSpace,
        side_sites: Int32Array,
        sample_size: int,
        best_edge: Edge,
        budget: Int64Ref,
    ) -> tuple[int, int, float]:
        external_sites = np.delete(self._site_of_column[: self._site_count], self._column_of_site[side_sites])
        if consume_budget(budget, PYTHON_CALL_STEPS + sample_size * len(external_sites) * self._distance_steps):
            for site in side_sites[:sample_size].tolist():
                best_edge = find_lightest_edge(space, forest.core_distance, site, external_sites, best_edge)
        return best_edge

    def _find_candidates(
        self, forest: DynamicForest, space: MetricSpace, site: int, budget: Int64Ref
    ) -> tuple[Int32Array, Float64Array]:
        """Return a small superset of the tree neighbors of a new `site`, and their distances from it."""
        consume_budget(budget, PYTHON_CALL_STEPS + self._site_count * (BFS_VISIT_STEPS + self._distance_steps))
        distances = compute_distance_row(space, site, self._site_of_column[: self._site_count])
        columns = self._filter_by_cycle_property(forest, space, site, distances, distances)
        return self._site_of_column[columns], distances[columns]

    def _move_column(self, source: int, target: int) -> None:
        self._site_of_column[target] = self._site_of_column[source]
        self._column_of_site[self._site_of_column[target]] = target

    def _filter_by_cycle_property(
        self,
        forest: DynamicForest,
        space: MetricSpace,
        site: int,
        lower_bounds: Float64Array,
        upper_bounds: Float64Array,
    ) -> Int32Array:
        """Return the columns that may be tree neighbors of a new `site`, given bounds on their distances from it."""
        if self._site_count == 0:
            return create_int32_array()
        if len(core_distance := forest.core_distance):
            min_levels = np.maximum(core_distance[self._site_of_column[: self._site_count]], core_distance[site])
            lower_bounds, upper_bounds = np.maximum(lower_bounds, min_levels), np.maximum(upper_bounds, min_levels)
        # Only the edge to the nearest site can be longer than every existing edge.
        columns = np.flatnonzero(lower_bounds <= max(upper_bounds.min(), get_max_edge_length(forest)))
        if PATH_QUERY_STEPS * len(columns) <= BFS_VISIT_STEPS * self._site_count:
            return columns.astype(np.int32)
        bfs, bottlenecks = tree_bfs.create_bfs(self._site_count), np.empty(self._site_count)
        nearest_site = self._site_of_column.item(upper_bounds.argmin())
        _compute_bottleneck_bounds(forest, space, bfs, self._column_of_site, upper_bounds, nearest_site, bottlenecks)
        return np.flatnonzero(lower_bounds <= bottlenecks).astype(np.int32)


def compute_distance_row(space: MetricSpace, site: int, targets: Int32Array) -> Float64Array:
    distances = np.empty(len(targets))
    compute_distances(space, site, targets, distances)
    return distances


def find_lightest_edge(
    space: MetricSpace, core_distance: Float64Array, site: int, targets: Int32Array, best_edge: Edge
) -> Edge:
    """Return the lightest of `best_edge` and the edges from `site` to `targets`."""
    distances = compute_distance_row(space, site, targets)
    return Edge(*_scan_lightest_edge(space, core_distance, site, targets, distances, best_edge))


@kernel
def _scan_lightest_edge(
    space: MetricSpace,
    core_distance: Float64Array,
    site: int,
    targets: Int32Array,
    distances: Float64Array,
    best_edge: Edge,
) -> tuple[int, int, float]:
    for index in range(len(targets)):
        edge = create_edge(site, targets[index], get_level(core_distance, site, targets[index], distances[index]))
        if is_improvement(space, core_distance, edge, best_edge):
            best_edge = edge
    return best_edge.first, best_edge.second, best_edge.length


@kernel
def _compute_bottleneck_bounds(
    forest: DynamicForest,
    space: MetricSpace,
    bfs: TreeBFS,
    column_of_site: Int32Array,
    upper_bounds: Float64Array,
    root_site: int,
    bottlenecks: Float64Array,
) -> None:
    """Bound the minimax distance from a new site to each column, by paths that enter the tree at an ancestor.

    A direct edge that is longer than this bound is the heaviest on a cycle.
    """
    bottlenecks[column_of_site[root_site]] = upper_bounds[column_of_site[root_site]]
    for index in range(1, tree_bfs.traverse_tree(bfs, forest.edges, forest.incident, space, root_site)):
        half_edge, column = bfs.entry_half_edge[index], column_of_site[bfs.site[index]]
        parent_column = column_of_site[tree_bfs.get_endpoint(forest.edges, half_edge ^ 1)]
        bottleneck_via_parent = max(bottlenecks[parent_column], forest.edges.height[half_edge // 2])
        bottlenecks[column] = min(upper_bounds[column], bottleneck_via_parent)
