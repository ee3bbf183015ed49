"""The minimum spanning tree as a dynamic forest, and the operations that repair it.

Insertion uses the cycle property, and removal the cut property. During a removal, the forest is a subset of the tree.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.spanning_tree import link_cut_tree, prim, sorted_edge_list, tree_bfs
from incluster.algorithms.spanning_tree.edges import (
    Edge,
    create_edge,
    create_edge_table,
    get_edge,
    set_edge,
)
from incluster.algorithms.spanning_tree.levels import get_level, is_improvement
from incluster.algorithms.spanning_tree.link_cut_tree import LinkCutTree, find_heaviest_edge
from incluster.algorithms.spanning_tree.sorted_edge_list import SortedEdgeList
from incluster.algorithms.spanning_tree.tree_bfs import TreeBFS, create_bfs, expand_next_site, get_endpoint
from incluster.algorithms.spanning_tree.work_budget import (
    BFS_VISIT_STEPS,
    PATH_QUERY_STEPS,
    PYTHON_CALL_STEPS,
    consume_budget,
    estimate_distance_steps,
)
from incluster.data_structures import free_list, linked_lists
from incluster.data_structures.dirty_set import DirtySet, clear_dirty_set, create_dirty_set, mark_dirty
from incluster.data_structures.free_list import FreeList
from incluster.data_structures.growth import grow_fields
from incluster.data_structures.linked_lists import LinkedLists
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, Int64Ref, create_ref
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing


@cache_unboxing
class DynamicForest(NamedTuple):
    """A table of edges, indexed by edge order and, if `has_path_index` is set, by endpoint and by path."""

    edges: Merges  # The first endpoint of a removed edge is `NONE`.
    free_list: FreeList
    sorted_edges: SortedEdgeList
    incident: LinkedLists  # Per site, its half-edges: 2e at the first endpoint of edge e, and 2e + 1 at the second.
    link_cut: LinkCutTree
    has_path_index: Int64Ref
    changed_edges: DirtySet  # The indices at which the last repair added or removed an edge.
    core_distance: Float64Array  # Per site, or empty.


@cache_unboxing
class RepairBuffers(NamedTuple):
    replacement_edges: Merges  # A spanning tree of the removed site's neighbors.
    distance_buffer: Float64Array
    first_bfs: TreeBFS
    second_bfs: TreeBFS


def build_forest(tree: Merges, order: Int32Array, capacity: int, core_distance: Float64Array) -> DynamicForest:
    """Store `tree`, whose sites are below `capacity` and whose edges `order` sorts. It has no path index yet."""
    edges = grow_fields(tree, capacity, "first", "second", "height")
    return DynamicForest(
        edges=edges,
        free_list=FreeList(create_ref(len(order)), np.arange(capacity, dtype=np.int32)),
        sorted_edges=sorted_edge_list.build_sorted_edge_list(order, capacity),
        incident=linked_lists.create_linked_lists(capacity, 2 * capacity),
        link_cut=link_cut_tree.create_link_cut_tree(edges),
        has_path_index=create_ref(),
        changed_edges=create_dirty_set(capacity),
        core_distance=core_distance,
    )


def create_repair_buffers(capacity: int) -> RepairBuffers:
    return RepairBuffers(create_edge_table(capacity), np.zeros(capacity), create_bfs(capacity), create_bfs(capacity))


@kernel
def build_path_index(forest: DynamicForest, space: MetricSpace, bfs: TreeBFS) -> None:
    """Fill `forest.incident` and `forest.link_cut` in O(n)."""
    forest.has_path_index[0], edge_count = 1, forest.free_list.allocated_count[0]
    for half_edge in range(2 * edge_count):
        linked_lists.push_front(forest.incident, get_endpoint(forest.edges, half_edge), half_edge)
    link_cut_tree.reset_nodes(forest.link_cut)
    if edge_count:
        for index in range(1, tree_bfs.traverse_tree(bfs, forest.edges, forest.incident, space, forest.edges.first[0])):
            half_edge = bfs.entry_half_edge[index]
            parent_site = get_endpoint(forest.edges, half_edge ^ 1)
            link_cut_tree.link_root(forest.link_cut, bfs.site[index], half_edge // 2, parent_site)


@kernel
def begin_repair(forest: DynamicForest) -> None:
    clear_dirty_set(forest.changed_edges)


@kernel(inline=False)
def add_edge(forest: DynamicForest, space: MetricSpace, first: int, second: int, length: float) -> None:
    """Add an edge between two sites that are in different trees."""
    edge = free_list.allocate_slot(forest.free_list)
    set_edge(forest.edges, edge, create_edge(first, second, length))
    linked_lists.push_front(forest.incident, first, 2 * edge)
    linked_lists.push_front(forest.incident, second, 2 * edge + 1)
    sorted_edge_list.insert_edge(forest.sorted_edges, forest.edges, space, edge)
    link_cut_tree.link_edge(forest.link_cut, space, edge)
    mark_dirty(forest.changed_edges, edge)


@kernel(inline=False)
def _remove_edge(forest: DynamicForest, space: MetricSpace, edge: int) -> None:
    """Remove `edge`, which must be on the path of the last `find_heaviest_edge` call."""
    link_cut_tree.cut_edge(forest.link_cut, space, edge)
    sorted_edge_list.remove_edge(forest.sorted_edges, forest.edges, space, edge)
    linked_lists.unlink_item(forest.incident, forest.edges.first[edge], 2 * edge)
    linked_lists.unlink_item(forest.incident, forest.edges.second[edge], 2 * edge + 1)
    free_list.release_slot(forest.free_list, edge)
    forest.edges.first[edge] = NONE
    mark_dirty(forest.changed_edges, edge)


@kernel
def remove_heaviest_edge(forest: DynamicForest, space: MetricSpace, first: int, second: int) -> None:
    """Remove the heaviest edge on the path between two distinct, connected sites."""
    _remove_edge(forest, space, find_heaviest_edge(forest.link_cut, space, first, second))


@kernel
def attach_site(
    forest: DynamicForest,
    space: MetricSpace,
    site: int,
    candidates: Int32Array,
    distances: Float64Array,
    budget: Int64Ref,
) -> None:
    """Add `site` to the tree, given `candidates` that include all its neighbors in the new tree.

    The edge to each candidate replaces the heaviest edge on the cycle that it closes, if it is lighter. `distances`
    is overwritten with the levels.
    """
    if len(candidates) == 0 or not consume_budget(budget, PYTHON_CALL_STEPS + PATH_QUERY_STEPS * len(candidates)):
        return
    nearest_index = 0
    for index in range(len(candidates)):
        distances[index] = get_level(forest.core_distance, site, candidates[index], distances[index])
        if distances[index] < distances[nearest_index]:
            nearest_index = index
    add_edge(forest, space, site, candidates[nearest_index], distances[nearest_index])
    for index in range(len(candidates)):
        if index != nearest_index:
            candidate, distance = candidates[index], distances[index]
            heaviest = find_heaviest_edge(forest.link_cut, space, site, candidate)
            edge = create_edge(site, candidate, distance)
            if is_improvement(space, forest.core_distance, edge, get_edge(forest.edges, heaviest)):
                _remove_edge(forest, space, heaviest)
                add_edge(forest, space, site, candidate, distance)


@kernel
def detach_site(forest: DynamicForest, space: MetricSpace, buffers: RepairBuffers, site: int, budget: Int64Ref) -> int:
    """Remove the edges of `site`, and return the number of `buffers.replacement_edges`.

    Those edges would reconnect the tree, but not necessarily at minimum length.
    """
    replacements, edge_count = buffers.replacement_edges, -1
    distance_steps = estimate_distance_steps(space.coords64.shape[1])
    while forest.incident.head[site] != NONE:
        neighbor = get_endpoint(forest.edges, forest.incident.head[site] ^ 1)
        if edge_count < 0:
            replacements.first[0] = neighbor
        else:
            set_edge(replacements, edge_count, create_edge(replacements.first[0], neighbor, np.inf))
        edge_count += 1
        remove_heaviest_edge(forest, space, site, neighbor)
        if not consume_budget(budget, PATH_QUERY_STEPS + edge_count * distance_steps):
            return 0
    edge_count = max(edge_count, 0)
    prim.extend_tree(space, forest.core_distance, replacements, buffers.distance_buffer[:edge_count], 0, edge_count)
    return edge_count


@kernel
def find_smaller_side(
    forest: DynamicForest, space: MetricSpace, buffers: RepairBuffers, replacement: Edge, budget: Int64Ref
) -> int:
    """Interleave breadth-first searches from both endpoints of `replacement`, along lighter edges, until one ends.

    `replacement` leaves the set that this search visited, and is lighter than every forest edge that does. So the
    set's minimum outgoing edge is a tree edge that the forest lacks. Write the set to `buffers.first_bfs.site` and
    return its size. Return 0 if the endpoints are already connected or `budget` is exceeded.
    """
    if budget[0] < 0 or find_heaviest_edge(forest.link_cut, space, replacement.first, replacement.second) != NONE:
        return 0
    traverse_sides(forest, space, buffers, replacement, replacement, len(forest.incident.head))
    side_size = int(buffers.first_bfs.visited_count[0])
    return side_size if consume_budget(budget, PYTHON_CALL_STEPS + 2 * BFS_VISIT_STEPS * side_size) else 0


@kernel
def traverse_sides(
    forest: DynamicForest, space: MetricSpace, buffers: RepairBuffers, edge: Edge, threshold: Edge, visit_limit: int
) -> bool:
    """Interleave breadth-first searches from both endpoints of `edge`, along edges lighter than `threshold`.

    Return whether one ends within `visit_limit` sites. That one is then in `buffers.first_bfs`.
    """
    first_bfs, second_bfs = buffers.first_bfs, buffers.second_bfs
    tree_bfs.start_bfs(first_bfs, edge.first)
    tree_bfs.start_bfs(second_bfs, edge.second)
    for _ in range(visit_limit):
        if not expand_next_site(first_bfs, forest.edges, forest.incident, space, threshold):
            return True
        if not expand_next_site(second_bfs, forest.edges, forest.incident, space, threshold):
            first_bfs.visited_count[0] = second_bfs.visited_count[0]
            for index in range(second_bfs.visited_count[0]):
                first_bfs.site[index] = second_bfs.site[index]
                first_bfs.entry_half_edge[index] = second_bfs.entry_half_edge[index]
            return True
    return False


@kernel
def get_max_edge_length(forest: DynamicForest) -> float:
    edge = sorted_edge_list.get_heaviest_edge(forest.sorted_edges)
    return 0.0 if edge == NONE else float(forest.edges.height[edge])


@kernel
def list_longest_lengths(forest: DynamicForest, edge_buffer: Int32Array, lengths: Float64Array) -> None:
    """Fill `lengths` with the lengths of the heaviest edges, heaviest first."""
    for index in range(sorted_edge_list.list_heaviest_edges(forest.sorted_edges, edge_buffer[: len(lengths)])):
        lengths[index] = forest.edges.height[edge_buffer[index]]


@kernel
def get_bottleneck_distance(forest: DynamicForest, space: MetricSpace, first_site: int, second_site: int) -> float:
    return float(forest.edges.height[find_heaviest_edge(forest.link_cut, space, first_site, second_site)])
