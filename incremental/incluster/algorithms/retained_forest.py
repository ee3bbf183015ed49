"""The edges of a tree that a cut retains. Each tree of this forest is a cluster, and so a group of a partition.

A *terminal* is a site that a commit added, or at which it changed an edge. Every site is still connected to a terminal
of its old group, if that has any. So the terminals' new clusters, which the caller finds without a traversal, determine
which groups split and merge. An edge that is replaced within its cluster moves no site.
"""

from typing import NamedTuple

from incluster.algorithms.partition import Partition, begin_commit, end_commit, move_all_sites, move_site
from incluster.data_structures import free_list, linked_lists, stack
from incluster.data_structures.dirty_set import DirtySet, clear_dirty_set, create_dirty_set, mark_dirty, pop_dirty
from incluster.data_structures.linked_lists import LinkedLists
from incluster.data_structures.stack import Stack
from incluster.runtime.arrays import NONE, Int32Array, Int64Ref, create_int32_array, create_ref
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.store.mutations import StoreArrays
from incluster.store.tables import get_added_sites_slice

_SEVERAL_CLUSTERS = -2


@cache_unboxing
class RetainedForest(NamedTuple):
    """A commit calls `set_edge` and `collect_terminals`, fills `cluster`, and calls `regroup_sites`."""

    endpoint: Int32Array  # Per half-edge: 2e and 2e + 1 for edge e. `NONE` unless the edge is retained.
    incident: LinkedLists  # Per site, its half-edges.
    changed_sites: DirtySet
    terminals: Stack
    cluster: Int32Array  # Per terminal: a number from -1 to the capacity - 1 that identifies its tree.
    # Scratch space.
    cluster_of_group: Int32Array
    terminal_of_cluster: Int32Array
    visited_sites: DirtySet  # Its members are also the queue of the breadth-first search.
    search_origin: Int32Array  # Per visited site.
    visit_count: Int64Ref  # The total number of sites that splits have visited.


def build_retained_forest(capacity: int, edges: Int32Array, first: Int32Array, second: Int32Array) -> RetainedForest:
    """Return the forest of `edges`, given the endpoints of every edge. Sites and edges are below `capacity`."""
    forest = RetainedForest(
        endpoint=create_int32_array(2 * capacity, NONE),
        incident=linked_lists.create_linked_lists(capacity, 2 * capacity),
        changed_sites=create_dirty_set(capacity),
        terminals=stack.create_stack(capacity),
        cluster=create_int32_array(capacity),
        cluster_of_group=create_int32_array(capacity),
        terminal_of_cluster=create_int32_array(capacity + 1),
        visited_sites=create_dirty_set(capacity),
        search_origin=create_int32_array(capacity),
        visit_count=create_ref(),
    )
    _load_edges(forest, edges, first, second)
    return forest


def label_trees(forest: RetainedForest, sites: Int32Array) -> Int32Array:
    """Return, for each of the live `sites`, a site that identifies its tree."""
    _traverse_forest(forest, sites, create_int32_array(len(forest.cluster)))
    return forest.search_origin[sites]


@kernel
def _traverse_forest(forest: RetainedForest, sites: Int32Array, single_group: Int32Array) -> None:
    for site in sites:
        if not forest.visited_sites.is_member[site]:
            _traverse_tree(forest, single_group, site, len(sites))
    clear_dirty_set(forest.visited_sites)


@kernel
def _load_edges(forest: RetainedForest, edges: Int32Array, first: Int32Array, second: Int32Array) -> None:
    for edge in edges:
        set_edge(forest, edge, first[edge], second[edge], True)
    clear_dirty_set(forest.changed_sites)


@kernel(inline=False)
def set_edge(forest: RetainedForest, edge: int, first: int, second: int, is_retained: bool) -> None:
    """Make `edge` connect the sites `first` and `second` if `is_retained`, and otherwise remove it."""
    sites = (first, second) if is_retained else (NONE, NONE)
    if (forest.endpoint[2 * edge], forest.endpoint[2 * edge + 1]) == sites:
        return
    for side in range(2):
        half_edge, site = 2 * edge + side, sites[side]
        if forest.endpoint[half_edge] != NONE:
            linked_lists.unlink_item(forest.incident, forest.endpoint[half_edge], half_edge)
            mark_dirty(forest.changed_sites, forest.endpoint[half_edge])
        forest.endpoint[half_edge] = site
        if is_retained:
            linked_lists.push_front(forest.incident, site, half_edge)
            mark_dirty(forest.changed_sites, site)


@kernel
def collect_terminals(forest: RetainedForest, arrays: StoreArrays) -> int:
    """Fill `forest.terminals` with the live ones, and return their number."""
    for site in arrays.sites.free_list.slots[get_added_sites_slice(arrays.sites)]:
        mark_dirty(forest.changed_sites, site)
    forest.terminals.size[0] = 0
    while forest.changed_sites.members.size[0]:
        site = pop_dirty(forest.changed_sites)
        if arrays.sites.multiplicity[site] > 0:
            stack.push_item(forest.terminals, site)
    return int(forest.terminals.size[0])


@kernel
def regroup_sites(forest: RetainedForest, partition: Partition, arrays: StoreArrays) -> None:
    """Apply the commit in progress. Splits come first, so that a subtree can move between two large groups."""
    if not begin_commit(partition, arrays):
        return
    for site in arrays.sites.removed.items[: arrays.sites.removed.size[0]]:
        move_site(partition, site, NONE)
    terminals, size_limit = forest.terminals.items[: forest.terminals.size[0]], 1
    while _mark_split_groups(forest, partition.group, terminals):
        _detach_small_trees(forest, partition, terminals, size_limit)
        size_limit *= 2  # The limit ends near the size of the smaller side, so the larger one is not traversed.
    _merge_groups(forest, partition, terminals)
    end_commit(partition, arrays)


@kernel
def _mark_split_groups(forest: RetainedForest, group: Int32Array, terminals: Int32Array) -> bool:
    """Fill `cluster_of_group`, and return whether any group has terminals in several clusters."""
    for site in terminals:
        if group[site] != NONE:
            forest.cluster_of_group[group[site]] = forest.cluster[site]
    has_split = False
    for site in terminals:
        if group[site] != NONE and forest.cluster_of_group[group[site]] != forest.cluster[site]:
            forest.cluster_of_group[group[site]], has_split = _SEVERAL_CLUSTERS, True
    return has_split


@kernel
def _detach_small_trees(forest: RetainedForest, partition: Partition, terminals: Int32Array, size_limit: int) -> None:
    """In each group that splits, move the trees of at most `size_limit` sites to new groups."""
    visited = forest.visited_sites.members
    for terminal in terminals:
        group, start = partition.group[terminal], visited.size[0]
        if group == NONE or forest.visited_sites.is_member[terminal]:
            continue
        if (
            forest.cluster_of_group[group] == _SEVERAL_CLUSTERS
            and _traverse_tree(forest, partition.group, terminal, size_limit)
            and visited.size[0] - start < partition.site_count[group]
        ):
            new_group = free_list.allocate_slot(partition.free_list)
            for site in visited.items[start : visited.size[0]]:
                move_site(partition, site, new_group)
    forest.visit_count[0] += visited.size[0]
    clear_dirty_set(forest.visited_sites)


@kernel
def _traverse_tree(forest: RetainedForest, group: Int32Array, origin: int, size_limit: int) -> bool:
    """Visit the tree of `origin` within its group. Return False as soon as it is known to exceed `size_limit`."""
    queue = forest.visited_sites.members
    start = index = queue.size[0]
    _visit_site(forest, origin, origin)
    while index < queue.size[0]:
        half_edge = forest.incident.head[queue.items[index]]
        while half_edge != NONE:
            neighbor = forest.endpoint[half_edge ^ 1]
            if group[neighbor] == group[origin]:
                _visit_site(forest, neighbor, origin)
                # An earlier search that reached the same tree has exceeded the limit.
                if forest.search_origin[neighbor] != origin or queue.size[0] - start > size_limit:
                    return False
            half_edge = forest.incident.next[half_edge]
        index += 1
    return True


@kernel
def _visit_site(forest: RetainedForest, site: int, origin: int) -> None:
    if not forest.visited_sites.is_member[site]:
        forest.search_origin[site] = origin
        mark_dirty(forest.visited_sites, site)


@kernel
def _merge_groups(forest: RetainedForest, partition: Partition, terminals: Int32Array) -> None:
    """Move the groups and the added sites of each cluster to its largest group."""
    largest, group = forest.terminal_of_cluster, partition.group
    for site in terminals:
        largest[forest.cluster[site]] = site
    for site in terminals:
        if _get_group_size(partition, site) > _get_group_size(partition, largest[forest.cluster[site]]):
            largest[forest.cluster[site]] = site
    for site in terminals:
        target = group[largest[forest.cluster[site]]]
        if target == NONE:
            target, largest[forest.cluster[site]] = free_list.allocate_slot(partition.free_list), site
        if group[site] == NONE:
            move_site(partition, site, target)
        elif group[site] != target:
            move_all_sites(partition, group[site], target)


@kernel
def _get_group_size(partition: Partition, site: int) -> int:
    return 0 if partition.group[site] == NONE else int(partition.site_count[partition.group[site]])
