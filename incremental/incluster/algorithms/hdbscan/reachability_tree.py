"""The core distances, the minimum spanning tree under mutual reachability, and its merge tree, maintained together.

A weight that rises only lowers levels, so the cycle property repairs the tree. A weight that falls only raises them,
so the cut property does.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.hdbscan import merge_tree
from incluster.algorithms.hdbscan.merge_tree import MergeTree, detach_side, find_representative, merge_sites
from incluster.algorithms.incremental_state import ChangeSet
from incluster.algorithms.knn_graph import neighbor_lists, update
from incluster.algorithms.knn_graph.build import KnnGraphBuilder
from incluster.algorithms.knn_graph.neighbor_lists import KnnGraph
from incluster.algorithms.knn_graph.update import CoreChanges
from incluster.algorithms.spanning_tree import dynamic_forest, edge_replacement, edges
from incluster.algorithms.spanning_tree.dynamic_forest import DynamicForest
from incluster.algorithms.spanning_tree.edge_replacement import BRIDGE, DROPPED, ReplacementSearch
from incluster.algorithms.spanning_tree.edges import Edge, create_edge, get_edge, set_edge
from incluster.algorithms.spanning_tree.incremental_tree import SpanningTree
from incluster.algorithms.spanning_tree.levels import get_level
from incluster.algorithms.spanning_tree.link_cut_tree import find_heaviest_edge
from incluster.algorithms.spanning_tree.search.base import EdgeSearch
from incluster.algorithms.spanning_tree.search_factory import create_edge_search
from incluster.algorithms.spanning_tree.tree_bfs import get_endpoint
from incluster.algorithms.spanning_tree.work_budget import PATH_QUERY_STEPS, consume_budget, estimate_distance_steps
from incluster.data_structures import stack
from incluster.data_structures.dirty_set import DirtySet, create_dirty_set, mark_dirty, pop_dirty
from incluster.metrics.formulas import PYTHON_METRIC
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import NONE, Int32Array, Int64Ref
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.spatial.radius_tree import index as radius_index
from incluster.spatial.radius_tree.index import RadiusIndex
from incluster.store.store import Store

_STEPS_PER_LIST_ENTRY = 8
"""The cost of building the neighbor lists, which a repair's budget includes."""


@cache_unboxing
class _Repair(NamedTuple):
    graph: KnnGraph
    site_index: RadiusIndex  # The sites of `graph`, with the radii of their lists.
    forest: DynamicForest
    merge_tree: MergeTree
    core_changes: CoreChanges
    stale_edges: DirtySet  # The indices in `forest` of the edges whose levels may have risen.
    replacement: ReplacementSearch
    budget: Int64Ref


class ReachabilityTree(SpanningTree):
    """The tree's heights are levels. With fewer than `min_samples` points, all core distances and levels are infinite.

    `core_distance` is infinite for a site that is not live.
    """

    merge_tree: MergeTree
    _graph: KnnGraph
    _total_weight: float
    _repair: _Repair | None  # It is created on first use, since reads after a bulk load need none.

    def __init__(self, store: Store, min_samples: int) -> None:
        super().__init__(store)
        self.min_samples = min_samples

    def rebuild_state(self) -> None:
        space, sites, capacity = self.store.space, self.store.list_live_sites(), self.store.site_capacity
        weight = np.zeros(capacity)
        weight[sites] = self.store.site_weight[sites]
        self._total_weight, self._edge_search, self._repair = float(weight.sum()), None, None
        if self._total_weight < self.min_samples:
            self.core_distance = np.full(capacity, np.inf)
            tree = Merges(sites[:-1], sites[1:], self.core_distance[sites[1:]])
        else:
            self._graph = neighbor_lists.create_knn_graph(self.min_samples, weight, self._choose_list_capacity())
            self.core_distance, self._edge_search = (
                self._graph.core_distance,
                create_edge_search(space, self.store.workers),
            )
            builder = KnnGraphBuilder(self._graph, space, self.store.workers)
            tree = self._edge_search.compute_spanning_tree(space, sites, builder)
        order = edges.argsort_edges(space, tree)
        self._load_tree(tree, order)
        self.merge_tree = merge_tree.build_merge_tree(space, tree, order, capacity)

    def repair_state(self, changes: ChangeSet) -> bool:
        if (search := self._edge_search) is None:
            return False
        weights, sites, budget = self.store.site_weight, changes.sites.tolist(), self._remaining_budget
        if len(weights) > len(self.core_distance):
            if self._choose_list_capacity() > self._graph.neighbor.shape[1]:
                return False
            self._grow_capacity()
        old_weights, budget[0] = self._graph.weight, self._compute_repair_budget()
        merge_tree.begin_update(self.merge_tree)
        if len(sites) > 1:  # Removals go first, so that no distance is needed between sites that never coexisted.
            sites.sort(key=lambda site: weights.item(site) > 0)
        for site in sites:
            weight, old_weight = weights.item(site), old_weights.item(site)
            self._total_weight += weight - old_weight
            if self._total_weight < self.min_samples:
                return False
            if weight > old_weight:
                self._increase_weight(search, site, weight, old_weight == 0)
            elif weight < old_weight:
                self._decrease_weight(search, site, weight)
            if budget.item() < 0:
                return False
        merge_tree.end_update(self.merge_tree, self.store.space)
        return True

    def get_changed_sites(self, changes: ChangeSet) -> Int32Array:
        return stack.get_items(self.merge_tree.changed_sites.members)

    def _increase_weight(self, search: EdgeSearch, site: int, weight: float, is_new: bool) -> None:
        repair, space = self._repair or self._create_repair(), self.store.space
        while not _lower_levels(repair, space, site, weight):
            site_index = radius_index.rebuild_radius_index(repair.site_index, space)
            self._repair = repair = repair._replace(site_index=site_index)
        if is_new and repair.budget.item() >= 0:
            search.attach_site(repair.forest, space, site, repair.budget)
            _merge_incident_edges(repair, space, site)

    def _decrease_weight(self, search: EdgeSearch, site: int, weight: float) -> None:
        repair, space = self._repair or self._create_repair(), self.store.space
        replacement, budget = repair.replacement, repair.budget
        if weight == 0:
            search.remove_sites(np.array([site], np.int32))
        query_count = _raise_levels(repair, space, site, weight)
        while query_count:
            side_sites = replacement.side_sites[: replacement.side_size.item()]
            bridge = edges.get_python_edge(replacement.edges, BRIDGE)
            bridge = Edge(*search.find_min_outgoing_edge(repair.forest, space, side_sites, query_count, bridge, budget))
            query_count = _resume_replacements(repair, space, site, bridge)

    def _choose_list_capacity(self) -> int:
        return neighbor_lists.choose_list_capacity(self.min_samples, self.store.site_capacity)

    def _compute_repair_budget(self) -> int:
        return super()._compute_repair_budget() + _STEPS_PER_LIST_ENTRY * self._graph.neighbor.size // 2

    def _grow_capacity(self) -> None:
        self._graph = neighbor_lists.grow_knn_graph(self._graph, self.store.site_capacity)
        self.merge_tree = merge_tree.grow_merge_tree(self.merge_tree, self.store.site_capacity)
        self.core_distance, self._repair = self._graph.core_distance, None
        super()._grow_capacity()

    def _create_repair(self) -> _Repair:
        graph, forest, capacity = self._graph, self._get_indexed_forest(), len(self.core_distance)
        sites = np.flatnonzero(graph.weight).astype(np.int32)
        self._repair = _Repair(
            graph,
            radius_index.build_radius_index(self.store.space, sites, graph.radius[sites]),
            forest,
            self.merge_tree,
            update.create_core_changes(capacity),
            create_dirty_set(capacity),
            edge_replacement.create_replacement_search(self._buffers, capacity),
            self._remaining_budget,
        )
        return self._repair


@kernel
def _set_weight(repair: _Repair, space: MetricSpace, site: int, weight: float) -> int:
    """Update the graph, and return the number of `repair.core_changes`."""
    index, distance_steps = repair.site_index, estimate_distance_steps(space.coords64.shape[1])
    index.work_count[0] = 0
    update.set_weight(repair.graph, index, space, repair.core_changes, site, weight, repair.budget[0] // distance_steps)
    consume_budget(repair.budget, index.work_count[0] * distance_steps)
    for changed_site in repair.core_changes.sites.items[: repair.core_changes.sites.size[0]]:
        if repair.graph.weight[changed_site] > 1:  # Its points join each other at its core distance.
            mark_dirty(repair.merge_tree.changed_sites, changed_site)
    return int(repair.core_changes.sites.size[0])


@kernel
def _lower_levels(repair: _Repair, space: MetricSpace, site: int, weight: float) -> bool:
    """Increase the weight of `site`, and repair the tree of the old sites. Return False if the index is full."""
    graph = repair.graph
    new_site = site if graph.weight[site] == 0 else NONE
    if site == new_site and not radius_index.add_site(repair.site_index, space, site):
        return False
    for row in range(_set_weight(repair, space, site, weight)):
        first = repair.core_changes.sites.items[row]
        for index in range(graph.size[first] if consume_budget(repair.budget, 4 * graph.size[first]) else 0):
            second = graph.neighbor[first, index]
            level = get_level(graph.core_distance, first, second, graph.distance[first, index])
            if level < repair.core_changes.old_core_distance[row] and second != new_site:
                _offer_edge(repair, space, first, second, level)
    return True


@kernel
def _offer_edge(repair: _Repair, space: MetricSpace, first: int, second: int, level: float) -> None:
    """Let an edge replace the heaviest on its cycle, if that has a higher level. It may be the same pair."""
    if find_representative(repair.merge_tree, first, level) != find_representative(repair.merge_tree, second, level):
        consume_budget(repair.budget, PATH_QUERY_STEPS)
        dynamic_forest.remove_heaviest_edge(repair.forest, space, first, second)
        dynamic_forest.add_edge(repair.forest, space, first, second, level)
        merge_sites(repair.merge_tree, space, first, second, level)


@kernel
def _merge_incident_edges(repair: _Repair, space: MetricSpace, site: int) -> None:
    half_edge = repair.forest.incident.head[site]
    while half_edge != NONE:
        _merge_edge(repair, space, get_edge(repair.forest.edges, half_edge // 2))
        half_edge = repair.forest.incident.next[half_edge]


@kernel
def _merge_edge(repair: _Repair, space: MetricSpace, edge: Edge) -> None:
    merge_sites(repair.merge_tree, space, edge.first, edge.second, edge.length)


@kernel
def _raise_levels(repair: _Repair, space: MetricSpace, site: int, weight: float) -> int:
    """Decrease the weight of `site`, and continue as `_replace_stale_edges`."""
    for changed_site in repair.core_changes.sites.items[: _set_weight(repair, space, site, weight)]:
        half_edge = repair.forest.incident.head[changed_site]
        while half_edge != NONE:
            mark_dirty(repair.stale_edges, half_edge // 2)
            half_edge = repair.forest.incident.next[half_edge]
    return _replace_stale_edges(repair, space, site)


@kernel
def _resume_replacements(repair: _Repair, space: MetricSpace, site: int, bridge: Edge) -> int:
    """Continue `_replace_stale_edges` with the result of the geometric search that it requested."""
    set_edge(repair.replacement.edges, BRIDGE, bridge)
    _apply_replacement(repair, space)
    return _replace_stale_edges(repair, space, site)


@kernel(inline=False)
def _replace_stale_edges(repair: _Repair, space: MetricSpace, site: int) -> int:
    """Replace edges until one needs a geometric search. Return its number of query sites, or 0 when all are done."""
    while consume_budget(repair.budget, PATH_QUERY_STEPS) and _select_stale_edge(repair, space, site):
        dropped = get_edge(repair.replacement.edges, DROPPED)
        dynamic_forest.remove_heaviest_edge(repair.forest, space, dropped.first, dropped.second)
        search, forest = repair.replacement, repair.forest
        query_count = edge_replacement.search_replacement(search, forest, repair.graph, space, repair.budget)
        if query_count:
            return query_count
        _apply_replacement(repair, space)
    return 0


@kernel
def _select_stale_edge(repair: _Repair, space: MetricSpace, site: int) -> bool:
    """Choose the next edge to drop and its bridge, or return False. A removed `site` is first reduced to a leaf."""
    forest, search_edges = repair.forest, repair.replacement.edges
    half_edge = forest.incident.head[site]
    if repair.graph.weight[site] == 0 and half_edge != NONE:
        if forest.incident.next[half_edge] != NONE:
            set_edge(search_edges, DROPPED, get_edge(forest.edges, half_edge // 2))
            set_edge(search_edges, BRIDGE, edge_replacement.find_bypass(forest, space, site, repair.budget))
            return True
        _remove_leaf(repair, space, site, get_endpoint(forest.edges, half_edge ^ 1))
    while repair.stale_edges.members.size[0]:
        first, second, old_level = get_edge(forest.edges, pop_dirty(repair.stale_edges))
        level = old_level if first == NONE else get_level(forest.core_distance, first, second, old_level)
        if level > old_level:
            set_edge(search_edges, DROPPED, create_edge(first, second, old_level))
            set_edge(search_edges, BRIDGE, create_edge(first, second, level))
            return True
    return False


@kernel
def _remove_leaf(repair: _Repair, space: MetricSpace, site: int, neighbor: int) -> None:
    dynamic_forest.remove_heaviest_edge(repair.forest, space, site, neighbor)
    repair.replacement.side_sites[0] = site
    detach_side(repair.merge_tree, space, repair.replacement.side_sites[:1], neighbor, 0.0, np.inf)


@kernel(inline=False)
def _apply_replacement(repair: _Repair, space: MetricSpace) -> None:
    """Add the bridge to the forest. If it ties with the dropped edge, no component changes at any level."""
    dropped, bridge = get_edge(repair.replacement.edges, DROPPED), get_edge(repair.replacement.edges, BRIDGE)
    link_cut = repair.forest.link_cut
    if space.kind == PYTHON_METRIC and find_heaviest_edge(link_cut, space, bridge.first, bridge.second) != NONE:
        repair.budget[0] = -1  # A function that is not exactly symmetric can make a bridge close a cycle.
        return
    dynamic_forest.add_edge(repair.forest, space, bridge.first, bridge.second, bridge.length)
    if bridge.length > dropped.length and repair.budget[0] >= 0:
        bfs = repair.replacement.buffers.first_bfs
        side_sites = bfs.site[: bfs.visited_count[0]]
        other_site = dropped.second if side_sites[0] == dropped.first else dropped.first
        detach_side(repair.merge_tree, space, side_sites, other_site, dropped.length, bridge.length)
        for half_edge in bfs.entry_half_edge[1 : len(side_sites)]:
            if repair.forest.edges.height[half_edge // 2] >= dropped.length:
                _merge_edge(repair, space, get_edge(repair.forest.edges, half_edge // 2))
        # Merging the bridge's endpoints would not suffice, as a pointer at its level may already join them.
        merge_sites(repair.merge_tree, space, dropped.first, dropped.second, bridge.length)
