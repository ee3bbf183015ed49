"""Borůvka's algorithm: in each round, every component adds its minimum outgoing edge to the tree.

Each site keeps a candidate list of its nearest *external* sites, which are those in other components. Most rounds
need no search: a list is refilled only if it is exhausted and an unlisted site could still give the minimum edge.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.knn_graph.packed_keys import (
    PACKING_ERROR_FACTOR,
    pack_key,
    unpack_reduced_distance,
    unpack_site,
)
from incluster.algorithms.spanning_tree.edges import create_edge, create_edge_table, get_edge, set_edge
from incluster.algorithms.spanning_tree.levels import NO_CORE_DISTANCES, can_improve, get_level, is_improvement
from incluster.data_structures.union_find import find_root
from incluster.metrics.metric_space import MetricSpace, compute_compiled_distance
from incluster.runtime.arrays import Float64Array, Int8Array, Int32Array, Int64Array, Int64Array2D, create_int32_array
from incluster.runtime.float_ops import fast_max
from incluster.runtime.jit import kernel
from incluster.runtime.polling import poll_interrupts

LIST_LENGTH = 8
"""The number of keys in a candidate list."""
_EXHAUSTED = LIST_LENGTH - 1


class CandidateLists(NamedTuple):
    """A key packs a site and a lower bound on the reduced distance to it, raised to the `reduced_core` of both sites.

    No external site that is missing from a list has a lower key than the list's last. A pair is strictly longer than
    the pair with `key` in the list of `site` if a lower bound on its reduced distance exceeds
    `unpack_reduced_distance(key) * error_factor + absolute_error[site]`.
    """

    key: Int64Array  # `LIST_LENGTH` per site, ascending. A short list is padded with its own site.
    cursor: Int8Array  # Per site: the list index of its first external key. The last index means exhausted.
    next_reduced_distance: Float64Array  # Per site: from its key at `cursor`; if exhausted, bounds unlisted sites.
    component: Int32Array  # Per site.
    reduced_core: Float64Array  # Per site: the reduced distance of a pair at its core distance, or 0.
    error_factor: float
    absolute_error: Float64Array  # Per site.


class MinOutgoingEdges(NamedTuple):
    """Per component: the lightest outgoing edge found so far, and a reduced distance that no lighter edge exceeds."""

    edge: Merges
    upper_bound: Float64Array
    core_distance: Float64Array  # Per site.


class BoruvkaNeighborSearch(ABC):
    """The searches that Borůvka's algorithm needs, in a space whose sites are all live."""

    @abstractmethod
    def refill_candidates(self, lists: CandidateLists, upper_bound: Float64Array, query_sites: Int32Array) -> None:
        """For each of the ascending `query_sites`, write new keys and call `reset_cursor`, or call `mark_exhausted`.

        A list may end at any reduced distance above the `upper_bound` of its component.
        """

    @abstractmethod
    def resolve_ties(self, lists: CandidateLists, outgoing: MinOutgoingEdges, query_sites: Int32Array) -> bool:
        """Relax `outgoing` with the lightest outgoing edge of each query site, whose list may have omitted it.

        Return False to abort the algorithm.
        """


def create_candidate_lists(error_factor: float, absolute_error: Float64Array) -> CandidateLists:
    """Allocate one list per element of `absolute_error`, with each site in its own component."""
    site_count = len(absolute_error)
    return CandidateLists(
        key=np.empty(site_count * LIST_LENGTH, np.int64),
        cursor=np.empty(site_count, np.int8),
        next_reduced_distance=np.empty(site_count),
        component=np.arange(site_count, dtype=np.int32),
        reduced_core=np.zeros(site_count),
        error_factor=error_factor * PACKING_ERROR_FACTOR,
        absolute_error=absolute_error,
    )


def compute_spanning_tree(space: MetricSpace, search: BoruvkaNeighborSearch, lists: CandidateLists) -> Merges | None:
    """Return the minimum spanning tree of all sites in `space`, or None if `search` aborts."""
    outgoing = create_outgoing_edges(len(lists.component), NO_CORE_DISTANCES)
    search.refill_candidates(lists, outgoing.upper_bound, lists.component)
    return _run_rounds(space, search, lists, outgoing)


def compute_reachability_tree(
    space: MetricSpace,
    search: BoruvkaNeighborSearch,
    lists: CandidateLists,
    core_distance: Float64Array,
    nearest_keys: Int64Array2D,
) -> Merges | None:
    """Do the same under mutual reachability. The `nearest_keys` behind `core_distance` replace the first search."""
    outgoing = create_outgoing_edges(len(lists.component), core_distance)
    _seed_lists(lists, outgoing.upper_bound, nearest_keys)
    return _run_rounds(space, search, lists, outgoing)


def create_outgoing_edges(component_count: int, core_distance: Float64Array) -> MinOutgoingEdges:
    return MinOutgoingEdges(create_edge_table(component_count), np.full(component_count, np.inf), core_distance)


def _run_rounds(
    space: MetricSpace, search: BoruvkaNeighborSearch, lists: CandidateLists, outgoing: MinOutgoingEdges
) -> Merges | None:
    site_count = component_count = len(lists.component)
    tree, upper_bound = create_edge_table(site_count - 1), outgoing.upper_bound
    active_sites, query_sites = create_int32_array(site_count), create_int32_array(site_count)
    while component_count > 1:
        outgoing.edge.height[:component_count] = np.inf
        if component_count < site_count:
            upper_bound[:component_count] = np.inf
            _advance_cursors(lists, upper_bound, active_sites)
        active_count, exhausted_count = _list_active_sites(lists, upper_bound, active_sites, query_sites)
        if exhausted_count:
            search.refill_candidates(lists, upper_bound[:component_count], query_sites[:exhausted_count])
        tied_count = _relax_candidates(lists, space, outgoing, active_sites[:active_count], query_sites)
        if tied_count and not search.resolve_ties(lists, outgoing, query_sites[:tied_count]):
            return None
        buffers = active_sites[:component_count], query_sites
        component_count = _contract_components(lists.component, outgoing.edge, tree, *buffers)
    return tree


def extract_subspace(space: MetricSpace, sites: Int32Array) -> MetricSpace:
    """Return a copy of `space` that has only `sites`, renumbered from 0."""
    return space._replace(
        coords32=space.coords32.take(sites, axis=0) if len(space.coords32) else space.coords32,
        coords64=space.coords64.take(sites, axis=0) if len(space.coords64) else space.coords64,
        rank=space.rank[sites],
    )


@kernel
def get_key_index(site: int, list_index: int) -> np.uint64:
    """Return an index into `CandidateLists.key`. It is unsigned, so that Numba omits the test for negative indices."""
    return np.uint64(site * LIST_LENGTH + list_index)


@kernel
def relax_outgoing_edge(outgoing: MinOutgoingEdges, space: MetricSpace, component: int, site: int, other: int) -> None:
    level = get_level(outgoing.core_distance, site, other, compute_compiled_distance(space, site, other))
    edge = create_edge(site, other, level)
    if is_improvement(space, outgoing.core_distance, edge, get_edge(outgoing.edge, component)):
        set_edge(outgoing.edge, component, edge)


@kernel
def reset_cursor(lists: CandidateLists, upper_bound: Float64Array, site: int) -> None:
    """Move the cursor of `site` to the start of its refilled list."""
    _set_cursor(lists, upper_bound, site, 0, unpack_site(lists.key[get_key_index(site, 0)]) != site)


@kernel
def mark_exhausted(lists: CandidateLists, site: int, lower_bound: float) -> None:
    """Record that no external site is nearer to `site` than `lower_bound`, which exceeds its component's bound."""
    lists.next_reduced_distance[site], lists.cursor[site] = lower_bound, _EXHAUSTED


@kernel
def _seed_lists(lists: CandidateLists, upper_bound: Float64Array, nearest_keys: Int64Array2D) -> None:
    """Raise the keys to the core distances. The last key of a row bounds the sites that the row omits."""
    for site in range(len(nearest_keys)):
        poll_interrupts(site, 4096)
        keys, core = lists.key[site * LIST_LENGTH : (site + 1) * LIST_LENGTH], lists.reduced_core[site]
        keys[:] = pack_key(max(unpack_reduced_distance(nearest_keys[site, -1]), core), site)
        for column in range(nearest_keys.shape[1] - 1):
            other = unpack_site(nearest_keys[site, column])
            max_core = fast_max(core, lists.reduced_core[other])
            key = pack_key(fast_max(unpack_reduced_distance(nearest_keys[site, column]), max_core), other)
            for list_index in range(min(column + 1, LIST_LENGTH)):
                keys[list_index], key = min(keys[list_index], key), max(keys[list_index], key)
        reset_cursor(lists, upper_bound, site)


@kernel
def _set_cursor(lists: CandidateLists, upper_bound: Float64Array, site: int, cursor: int, is_external: bool) -> None:
    reduced_distance, component = unpack_reduced_distance(lists.key[get_key_index(site, cursor)]), lists.component[site]
    lists.next_reduced_distance[site], lists.cursor[site] = reduced_distance, cursor if is_external else _EXHAUSTED
    upper_bound[component] = min(
        upper_bound[component],
        reduced_distance * lists.error_factor + lists.absolute_error[site] if is_external else np.inf,
    )


@kernel
def _advance_cursors(lists: CandidateLists, upper_bound: Float64Array, site_buffer: Int32Array) -> None:
    """Move each cursor past the sites that have joined its component, and lower `upper_bound` by the keys there."""
    unexhausted_count = 0
    for site in range(len(lists.cursor)):
        site_buffer[unexhausted_count] = site
        unexhausted_count += lists.cursor[site] != _EXHAUSTED
    for site in site_buffer[:unexhausted_count]:
        component, cursor, is_internal = lists.component[site], 0, True
        for list_index in range(LIST_LENGTH - 1):  # An early exit would cost more, through branch mispredictions.
            is_internal &= lists.component[unpack_site(lists.key[get_key_index(site, list_index)])] == component
            cursor += is_internal
        _set_cursor(lists, upper_bound, site, cursor, not is_internal)


@kernel
def _list_active_sites(
    lists: CandidateLists, upper_bound: Float64Array, active_sites: Int32Array, exhausted_sites: Int32Array
) -> tuple[int, int]:
    """List the sites that may have their component's minimum outgoing edge, and the exhausted ones among them."""
    active_count = exhausted_count = 0
    for site in range(len(lists.component)):
        active_sites[active_count] = site
        active_count += lists.next_reduced_distance[site] <= upper_bound[np.uint32(lists.component[site])]
    for site in active_sites[:active_count]:
        exhausted_sites[exhausted_count] = site
        exhausted_count += lists.cursor[site] == _EXHAUSTED
    return active_count, exhausted_count


@kernel
def _relax_candidates(
    lists: CandidateLists,
    space: MetricSpace,
    outgoing: MinOutgoingEdges,
    active_sites: Int32Array,
    tied_sites: Int32Array,
) -> int:
    """Relax every candidate within its component's bound. List and count the sites whose last key is within it."""
    tied_count = 0
    for site in active_sites:
        component, list_index = lists.component[site], lists.cursor[site]
        reduced_distance = lists.next_reduced_distance[site]
        while reduced_distance <= outgoing.upper_bound[component]:
            candidate = unpack_site(lists.key[get_key_index(site, list_index)])
            if lists.component[candidate] != component:
                relax_outgoing_edge(outgoing, space, component, site, candidate)
            if not can_improve(outgoing.core_distance, site, outgoing.edge.height[component]):
                break
            list_index += 1
            if list_index == LIST_LENGTH:
                tied_sites[tied_count] = site
                tied_count += 1
                break
            reduced_distance = unpack_reduced_distance(lists.key[get_key_index(site, list_index)])
    return tied_count


@kernel
def _contract_components(
    component_of_site: Int32Array, outgoing_edges: Merges, tree: Merges, parent: Int32Array, new_index: Int32Array
) -> int:
    """Add `outgoing_edges` to `tree`, renumber the merged components from 0, and return their number.

    `parent`, which has one element per old component, and `new_index` are scratch space.
    """
    for component in range(len(parent)):
        parent[component] = component
    edge_count = len(component_of_site) - len(parent)
    for component in range(len(parent)):
        target = find_root(parent, component_of_site[outgoing_edges.second[component]])
        if target != component:  # Otherwise the edge closes a cycle of equal edges, usually of itself twice.
            parent[component] = target
            set_edge(tree, edge_count, get_edge(outgoing_edges, component))
            edge_count += 1
    component_count = 0
    for component in range(len(parent)):
        new_index[component] = component_count
        component_count += parent[component] == component
    for component in range(len(parent)):
        new_index[component] = new_index[find_root(parent, component)]
    for site in range(len(component_of_site)):
        component_of_site[site] = new_index[np.uint32(component_of_site[site])]
    return component_count
