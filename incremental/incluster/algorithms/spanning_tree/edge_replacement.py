"""The replacement of one tree edge whose level has risen, or whose endpoint is being removed.

The other tree edges keep their stored levels, and every other pair has its current level, which is no lower than it
was. The tree is minimal under those levels, so edges can be replaced one at a time. A *bridge* is any edge across the
cut. Every lower edge across the cut joins the two *sides*: the sets that tree edges below the bridge connect to the
dropped edge's endpoints. So only the smaller side is searched, and mostly through its neighbor lists.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.knn_graph.neighbor_lists import KnnGraph
from incluster.algorithms.spanning_tree import dynamic_forest
from incluster.algorithms.spanning_tree.dynamic_forest import DynamicForest, RepairBuffers
from incluster.algorithms.spanning_tree.edges import Edge, create_edge, create_edge_table, get_edge, set_edge
from incluster.algorithms.spanning_tree.levels import get_level
from incluster.algorithms.spanning_tree.tree_bfs import TreeBFS, get_endpoint
from incluster.algorithms.spanning_tree.work_budget import BFS_VISIT_STEPS, consume_budget, estimate_distance_steps
from incluster.metrics.metric_space import MetricSpace, compute_distance
from incluster.runtime.arrays import NONE, Int8Array, Int32Array, Int64Ref, create_int32_array, create_ref
from incluster.runtime.jit import kernel

DROPPED, BRIDGE = range(2)
"""The rows of `ReplacementSearch.edges`."""

_INITIAL_VISIT_LIMIT, _VISIT_LIMIT_FACTOR = 16, 8


class ReplacementSearch(NamedTuple):
    """Unless the bridge ties with the dropped edge, `buffers.first_bfs` has visited one whole side."""

    edges: Merges
    buffers: RepairBuffers
    is_marked: Int8Array  # Per site. It is zero between calls.
    side_sites: Int32Array  # The live sites of that side, starting with those that need a geometric search.
    side_size: Int64Ref


def create_replacement_search(buffers: RepairBuffers, capacity: int) -> ReplacementSearch:
    is_marked = np.zeros(capacity, np.int8)
    return ReplacementSearch(create_edge_table(2), buffers, is_marked, create_int32_array(capacity), create_ref())


@kernel
def find_bypass(forest: DynamicForest, space: MetricSpace, site: int, budget: Int64Ref) -> Edge:
    """Return the lowest edge from the first tree neighbor of `site` to another one. It bridges their first edge."""
    half_edge = forest.incident.head[site]
    neighbor = get_endpoint(forest.edges, half_edge ^ 1)
    bridge = create_edge(neighbor, NONE, np.inf)
    while forest.incident.next[half_edge] != NONE:
        half_edge = forest.incident.next[half_edge]
        other = get_endpoint(forest.edges, half_edge ^ 1)
        level = get_level(forest.core_distance, neighbor, other, compute_distance(space, neighbor, other))
        if level <= bridge.length:
            bridge = create_edge(neighbor, other, level)
        consume_budget(budget, estimate_distance_steps(space.coords64.shape[1]))
    return bridge


@kernel(inline=False)
def search_replacement(
    search: ReplacementSearch, forest: DynamicForest, graph: KnnGraph, space: MetricSpace, budget: Int64Ref
) -> int:
    """Lower the bridge as far as the neighbor lists allow. The dropped edge must be absent from `forest`.

    Return the number of leading `side_sites` that may have a lower edge beyond their lists. A lower bridge has smaller
    sides, so their traversal pauses at growing limits to look for one, and then restarts.
    """
    dropped, visit_limit = get_edge(search.edges, DROPPED), _INITIAL_VISIT_LIMIT
    first_bfs, second_bfs = search.buffers.first_bfs, search.buffers.second_bfs
    while search.edges.height[BRIDGE] > dropped.length:
        level = search.edges.height[BRIDGE]
        # A side that is closed below an infinite level includes infinite levels, as the merge tree requires.
        threshold = create_edge(NONE, NONE, level if level == np.inf else np.nextafter(level, -np.inf))
        is_complete = dynamic_forest.traverse_sides(forest, space, search.buffers, dropped, threshold, visit_limit)
        if not consume_budget(budget, 4 * BFS_VISIT_STEPS * first_bfs.visited_count[0]):
            break
        _relax_listed_edges(search, graph, first_bfs if is_complete else second_bfs, not is_complete)
        if is_complete:
            query_count = _list_side_sites(search, graph)
            if query_count == 0 or search.edges.height[BRIDGE] == level:
                return query_count
        else:
            visit_limit *= _VISIT_LIMIT_FACTOR
    return 0


@kernel
def _relax_listed_edges(search: ReplacementSearch, graph: KnnGraph, marked_bfs: TreeBFS, is_target: bool) -> None:
    """Lower the bridge by the listed edges from the first side into (if `is_target`) or out of `marked_bfs`."""
    bfs, bridge, core_distance = search.buffers.first_bfs, get_edge(search.edges, BRIDGE), graph.core_distance
    for site in marked_bfs.site[: marked_bfs.visited_count[0]]:
        search.is_marked[site] = 1
    for site in bfs.site[: bfs.visited_count[0]]:
        for index in range(graph.size[site] if core_distance[site] < bridge.length else 0):
            other = graph.neighbor[site, index]
            if search.is_marked[other] == is_target:
                level = get_level(core_distance, site, other, graph.distance[site, index])
                if level < bridge.length:
                    bridge = create_edge(site, other, level)
    for site in marked_bfs.site[: marked_bfs.visited_count[0]]:
        search.is_marked[site] = 0
    set_edge(search.edges, BRIDGE, bridge)


@kernel
def _list_side_sites(search: ReplacementSearch, graph: KnnGraph) -> int:
    """Fill `side_sites`, and return the number of them whose lists end below the bridge."""
    bfs, sites, site_count, query_count = search.buffers.first_bfs, search.side_sites, 0, 0
    if search.edges.height[BRIDGE] > search.edges.height[DROPPED]:
        for site in bfs.site[: bfs.visited_count[0]]:
            if graph.weight[site] > 0:
                sites[site_count] = site
                if graph.radius[site] < search.edges.height[BRIDGE]:
                    sites[site_count], sites[query_count] = sites[query_count], site
                    query_count += 1
                site_count += 1
    search.side_size[0] = site_count
    return query_count
