"""Dynamic connectivity: keeps the groups equal to the ε-graph's connected components.

An inserted site merges its neighbors' groups, smaller into larger. A removed site starts an interleaved
breadth-first search from each neighbor (Even and Shiloach). They stop when one remains, so the largest component is
never traversed.
"""

from typing import NamedTuple

from incluster.algorithms.partition import (
    NEEDS_CAPACITY,
    Partition,
    begin_commit,
    classify_commit,
    end_commit,
    has_capacity,
    move_all_sites,
    move_site,
)
from incluster.data_structures import free_list, stack
from incluster.data_structures.adjacency import AdjacencyLists, get_edge_range
from incluster.data_structures.stack import Stack
from incluster.data_structures.union_find import find_root
from incluster.runtime.arrays import NONE, Int32Array, Int64Ref, create_int32_array, create_ref
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.runtime.polling import poll_interrupts
from incluster.store.mutations import StoreArrays
from incluster.store.tables import get_added_sites_slice

_SITES_PER_POLL = 1024


@cache_unboxing
class InterleavedSearches(NamedTuple):
    """A search is identified by its start site, and has a linked queue of sites to expand."""

    parent: Int32Array  # Union-find forest whose roots are searches. `NONE` for an unvisited site.
    queue_head: Int32Array
    queue_tail: Int32Array
    queue_next: Int32Array
    active_searches: Int32Array
    visited_sites: Stack
    traversal_stack: Stack
    visit_count: Int64Ref  # The total number of sites that removals have visited.
    scanned_edge_count: Int64Ref  # The total number of half-edges that they have scanned.


def create_workspace(arrays: StoreArrays) -> InterleavedSearches:
    capacity = len(arrays.sites.multiplicity)
    return InterleavedSearches(
        parent=create_int32_array(capacity, NONE),
        queue_head=create_int32_array(capacity),
        queue_tail=create_int32_array(capacity),
        queue_next=create_int32_array(capacity),
        active_searches=create_int32_array(capacity),
        visited_sites=stack.create_stack(capacity),
        traversal_stack=stack.create_stack(capacity),
        visit_count=create_ref(),
        scanned_edge_count=create_ref(),
    )


@kernel
def update_partition(
    partition: Partition, searches: InterleavedSearches, arrays: StoreArrays, initial_sites: Int32Array
) -> int:
    """See `Partitioner`. Only the first call can be interrupted, since its partition is then discarded."""
    if not has_capacity(partition, arrays):
        return NEEDS_CAPACITY
    if begin_commit(partition, arrays):
        for start in range(0, len(initial_sites), _SITES_PER_POLL):
            poll_interrupts(0, 1)
            sites = initial_sites[start : start + _SITES_PER_POLL]
            _attach_sites(partition, arrays.graph, arrays.sites.multiplicity, sites)
        _regroup_sites(partition, searches, arrays)
        end_commit(partition, arrays)
    return classify_commit(partition)


@kernel
def _regroup_sites(partition: Partition, searches: InterleavedSearches, arrays: StoreArrays) -> None:
    added_sites = arrays.sites.free_list.slots[get_added_sites_slice(arrays.sites)]
    removed_sites = arrays.sites.removed.items[: arrays.sites.removed.size[0]]
    update_vertices(partition, searches, arrays, arrays.sites.multiplicity, added_sites, removed_sites)


@kernel
def update_vertices(
    partition: Partition,
    searches: InterleavedSearches,
    arrays: StoreArrays,
    is_vertex: Int32Array,
    added_sites: Int32Array,
    removed_sites: Int32Array,
) -> None:
    """Update the components of the subgraph induced by the sites whose `is_vertex` is nonzero.

    Insertions come first, so that replacing a cut vertex does not split and remerge its component.
    """
    _attach_sites(partition, arrays.graph, is_vertex, added_sites)
    # Many removals could traverse the same edges repeatedly, so their scans are limited to the cost of a rebuild.
    rebuild_cost = arrays.sites.free_list.allocated_count[0] + 2 * arrays.sites.site_edge_count[0]
    scan_limit = searches.scanned_edge_count[0] + rebuild_cost
    for index in range(len(removed_sites)):
        if searches.scanned_edge_count[0] > scan_limit:
            _rebuild_groups(partition, arrays.graph, is_vertex, removed_sites[index:])
            break
        if partition.group[removed_sites[index]] != NONE:
            move_site(partition, removed_sites[index], NONE)
            _split_disconnected_components(partition, searches, arrays.graph, removed_sites[index])


@kernel(inline=False)
def _attach_sites(partition: Partition, graph: AdjacencyLists, is_vertex: Int32Array, sites: Int32Array) -> None:
    """Assign a group to each ungrouped vertex in `sites`, and merge its neighbors' groups."""
    group = partition.group
    for site in sites:
        if group[site] != NONE or not is_vertex[site]:
            continue
        min_group, max_group = len(group), NONE
        # The neighbors nearly always share one group, and this loop finds it without branching.
        for edge in get_edge_range(graph, site):
            other_group = group[graph.target[edge]]
            min_group = min(min_group, len(group) if other_group == NONE else other_group)
            max_group = max(max_group, other_group)
        move_site(partition, site, free_list.allocate_slot(partition.free_list) if max_group == NONE else max_group)
        if min_group < max_group:
            for edge in get_edge_range(graph, site):
                merge_groups(partition, group[site], group[graph.target[edge]])


@kernel
def merge_groups(partition: Partition, group: int, other_group: int) -> None:
    if other_group not in (NONE, group):
        if partition.site_count[group] > partition.site_count[other_group]:
            group, other_group = other_group, group
        move_all_sites(partition, group, other_group)


@kernel
def _rebuild_groups(
    partition: Partition, graph: AdjacencyLists, is_vertex: Int32Array, removed_sites: Int32Array
) -> None:
    """Dissolve the groups that contain `removed_sites`, and attach their remaining vertices again."""
    for site in removed_sites:
        if partition.group[site] != NONE:
            move_all_sites(partition, partition.group[site], NONE)
    _attach_sites(partition, graph, is_vertex, partition.moved_sites.items[: partition.moved_sites.size[0]])


@kernel
def _split_disconnected_components(
    partition: Partition, searches: InterleavedSearches, graph: AdjacencyLists, removed_site: int
) -> None:
    """Move each component that `removed_site` connected to a new group, except the last one to be traversed."""
    count = 0
    for edge in get_edge_range(graph, removed_site):
        site = graph.target[edge]
        if partition.group[site] != NONE:
            searches.queue_head[site] = NONE
            searches.active_searches[count] = site
            count += 1
            _visit_site(searches, site, site)
    unfinished_count = count
    while unfinished_count > 1:
        active_count, count = count, 0
        for search in searches.active_searches[:active_count]:
            if searches.parent[search] != search or unfinished_count == 1:
                continue
            if searches.queue_head[search] == NONE:
                _move_component_to_new_group(partition, searches.traversal_stack, graph, search)
                unfinished_count -= 1
            else:
                unfinished_count -= _advance_search(searches, graph, partition.group, search)
                searches.active_searches[count] = search
                count += 1
    searches.visit_count[0] += searches.visited_sites.size[0]
    while searches.visited_sites.size[0]:
        searches.parent[stack.pop_item(searches.visited_sites)] = NONE


@kernel
def _advance_search(searches: InterleavedSearches, graph: AdjacencyLists, group: Int32Array, search: int) -> int:
    """Expand the next site of `search`, and return the number of other searches that it absorbs."""
    site = searches.queue_head[search]
    searches.queue_head[search] = searches.queue_next[site]
    searches.scanned_edge_count[0] += graph.degree[site]
    absorbed_count = 0
    for edge in get_edge_range(graph, site):
        neighbor = graph.target[edge]
        if searches.parent[neighbor] == NONE:
            if group[neighbor] != NONE:
                _visit_site(searches, search, neighbor)
            continue
        other_search = find_root(searches.parent, neighbor)
        if other_search != search:
            searches.parent[other_search] = search
            absorbed_count += 1
            if searches.queue_head[other_search] != NONE:
                _append_to_queue(searches, search, searches.queue_head[other_search], searches.queue_tail[other_search])
    return absorbed_count


@kernel
def _visit_site(searches: InterleavedSearches, search: int, site: int) -> None:
    searches.parent[site] = search
    searches.queue_next[site] = NONE
    stack.push_item(searches.visited_sites, site)
    _append_to_queue(searches, search, site, site)


@kernel
def _append_to_queue(searches: InterleavedSearches, search: int, first: int, last: int) -> None:
    if searches.queue_head[search] == NONE:
        searches.queue_head[search] = first
    else:
        searches.queue_next[searches.queue_tail[search]] = first
    searches.queue_tail[search] = last


@kernel
def _move_component_to_new_group(
    partition: Partition, traversal_stack: Stack, graph: AdjacencyLists, seed: int
) -> None:
    """Move the sites that are reachable from `seed` within its group to a new group."""
    old_group, new_group = partition.group[seed], free_list.allocate_slot(partition.free_list)
    move_site(partition, seed, new_group)
    stack.push_item(traversal_stack, seed)
    while traversal_stack.size[0]:
        for edge in get_edge_range(graph, stack.pop_item(traversal_stack)):
            if partition.group[graph.target[edge]] == old_group:
                move_site(partition, graph.target[edge], new_group)
                stack.push_item(traversal_stack, graph.target[edge])
