"""A commit while the store has dropped its edges: a radius search replaces each adjacency list, in O(n) memory."""

from collections import OrderedDict, deque
from typing import NamedTuple

import numpy as np

from incluster.algorithms.components.connectivity import merge_groups
from incluster.algorithms.dbscan.state import (
    DbscanState,
    begin_update,
    classify_dirty_sites,
    find_nearest_core,
    is_weight_stale,
    mark_non_core_sites,
    publish_labels,
    resolve_undecided_sites,
    set_nearest_core,
    update_site_weight,
)
from incluster.algorithms.partition import Partition, move_site
from incluster.data_structures import free_list, stack
from incluster.data_structures.union_find import find_root
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.store import queries
from incluster.store.store import Store


def update_from_index(
    partition: Partition, state: DbscanState, store: Store, initial_sites: Int32Array, min_samples: int
) -> None:
    """Do what `update_from_graph` does, but not atomically: after an exception, `state` must be discarded."""
    begin_update(state, store.arrays, initial_sites)
    for site in _list_written_sites(store, initial_sites):
        if is_weight_stale(state, store.arrays, site):
            update_site_weight(state, store.arrays, site, _search_neighbors(store, site)[0])
    resolve_undecided_sites(state, store, min_samples)
    classify_dirty_sites(state, store.arrays)
    _remove_demoted_sites(state, store)  # First, since a search does not find the removed sites.
    for site in stack.get_items(state.promoted_sites).tolist():
        _insert_promoted_site(state, site, _search_neighbors(store, site)[0])
    dirty_sites = stack.get_items(state.dirty_sites.members)
    for site in dirty_sites[state.is_core[dirty_sites] == 0].tolist():
        is_live = state.weight[site] > 0
        core_site = find_nearest_core(state, store.space, *_search_neighbors(store, site)) if is_live else NONE
        set_nearest_core(state, site, core_site)
    publish_labels(partition, state, store.arrays)


def _list_written_sites(store: Store, initial_sites: Int32Array) -> list[int]:
    """The removed sites come first, so that a sum over the live neighbors of a later site omits no weight."""
    rows = store.rows
    row_sites = np.append(rows.site[stack.get_items(rows.removed)], rows.site[rows.committed_end[0] : rows.end[0]])
    live_sites = np.unique(np.append(initial_sites, np.maximum(row_sites, ~row_sites)))
    return [*stack.get_items(store.arrays.sites.removed).tolist(), *live_sites.tolist()]


def _search_neighbors(store: Store, site: int) -> tuple[Int32Array, Float64Array]:
    """Return the live sites within `eps` of `site`, which may have been removed, and their distances."""
    if store.multiplicity[site]:
        sites, distances = store.find_site_neighbors(site)
        return np.ascontiguousarray(sites), distances
    point = store.get_site_points(create_int32_array(1, site))[0]
    return queries.find_sites_within(store, point, queries.require_eps_graph(store, "dbscan()").eps)


@kernel
def _insert_promoted_site(state: DbscanState, site: int, neighbors: Int32Array) -> None:
    cores = state.cores
    move_site(cores, site, free_list.allocate_slot(cores.free_list))
    for neighbor in neighbors:
        merge_groups(cores, cores.group[site], cores.group[neighbor])
    mark_non_core_sites(state, neighbors)


def _remove_demoted_sites(state: DbscanState, store: Store) -> None:
    """Each remaining component of a group that loses a site contains a neighbor of such a site."""
    if not (demoted_sites := stack.get_items(state.demoted_sites).tolist()):
        return
    cores, is_neighbor = state.cores, np.zeros(store.site_capacity, bool)
    for site in demoted_sites:
        move_site(cores, site, NONE)
        is_neighbor[_search_neighbors(store, site)[0]] = True
    seeds = np.flatnonzero(is_neighbor)
    seeds = seeds[cores.group[seeds] != NONE]
    seeds = seeds[cores.group[seeds].argsort(kind="stable")]
    for group_seeds in np.split(seeds, np.flatnonzero(np.diff(cores.group[seeds])) + 1):
        _GroupSplitter(state, store).split_group(group_seeds.tolist())


class _Search(NamedTuple):
    visited_sites: list[int]
    queue: deque[int]


class _GroupSplitter:
    """Interleaved breadth-first searches, as in `connectivity`, which stop when one remains."""

    def __init__(self, state: DbscanState, store: Store) -> None:
        self._cores, self._parent, self._store = state.cores, state.searches.parent, store
        self._searches: OrderedDict[int, _Search] = OrderedDict()  # By root in `_parent`.

    def split_group(self, seeds: list[int]) -> None:
        """Move the component of each seed to a new group, except the last one to be traversed."""
        for seed in seeds:
            if self._parent.item(seed) == NONE:  # In a dense region, the first expansion visits most seeds.
                self._parent[seed] = seed
                self._advance_search(seed, _Search([seed], deque([seed])))
        while self._searches:
            root, search = self._searches.popitem(last=False)
            if self._searches and search.queue:
                self._advance_search(root, search)
                continue
            self._parent[search.visited_sites] = NONE
            if self._searches:
                group = free_list.allocate_slot(self._cores.free_list)
                for site in search.visited_sites:
                    move_site(self._cores, site, group)

    def _advance_search(self, root: int, search: _Search) -> None:
        """Expand the next site of `search`, merge it with the searches that it meets, and schedule it last."""
        parent, neighbors = self._parent, _search_neighbors(self._store, search.queue.popleft())[0]
        neighbors = neighbors[self._cores.group[neighbors] != NONE]
        parents = parent[neighbors]
        new_sites = neighbors[parents == NONE]
        parent[new_sites] = root
        search.visited_sites.extend(new_sites.tolist())
        search.queue.extend(new_sites.tolist())
        for other_site in np.unique(parents[(parents != NONE) & (parents != root)]).tolist():
            if (other_root := find_root(parent, other_site)) != root:
                other = self._searches.pop(other_root)
                if len(other.visited_sites) > len(search.visited_sites):
                    root, search, other_root, other = other_root, other, root, search
                parent[other_root] = root
                search.visited_sites.extend(other.visited_sites)
                search.queue.extend(other.queue)
        self._searches[root] = search
