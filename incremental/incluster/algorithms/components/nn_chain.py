"""The complete-linkage cluster of one site below `eps`, from the ε-graph's edges alone.

Reciprocal nearest neighbors merge regardless of other merges. So a nearest-neighbor chain that starts at a site
finds its final cluster, and visits only the sites that this cluster depends on.
"""

from typing import NamedTuple

import numpy as np

from incluster.data_structures import stack
from incluster.data_structures.adjacency import AdjacencyLists, get_edge_range
from incluster.data_structures.stack import Stack
from incluster.metrics.metric_space import MetricSpace, pair_precedes_noinline
from incluster.runtime.arrays import NONE, Int32Array, Int64Array, Int64Ref, create_int32_array, create_ref
from incluster.runtime.jit import kernel
from incluster.runtime.polling import poll_interrupts
from incluster.store.mutations import StoreArrays

POLL_PERIOD = 256


class ClusterLinks(NamedTuple):
    """A cluster has a link to each site that is adjacent to all its members: the longest of those edges."""

    pool_end: Int64Ref
    edge: Int64Array
    source: Int32Array
    start: Int64Array  # Per cluster.
    link_count: Int32Array


class NNChainState(NamedTuple):
    """The merges computed so far. A cluster is identified by one of its sites."""

    cluster: Int32Array  # Per site; `NONE` until it is visited.
    next_member: Int32Array  # The members of a cluster form a circular list.
    site_count: Int32Array  # Negated once the cluster is final.
    links: ClusterLinks
    linked_site_count: Int32Array  # Zero between uses.
    longest_link: Int64Array
    chain: Stack
    visited_sites: Stack
    is_in_region: Int32Array  # Unless `region_sites` is empty, the sites outside it are ignored.
    region_sites: Stack


def create_nn_chain(capacity: int, half_edge_capacity: int) -> NNChainState:
    links = ClusterLinks(
        pool_end=create_ref(),
        edge=np.empty(half_edge_capacity, np.int64),
        source=create_int32_array(half_edge_capacity),
        start=np.empty(capacity, np.int64),
        link_count=create_int32_array(capacity),
    )
    return NNChainState(
        cluster=create_int32_array(capacity, NONE),
        next_member=create_int32_array(capacity),
        site_count=create_int32_array(capacity),
        links=links,
        linked_site_count=create_int32_array(capacity),
        longest_link=np.empty(capacity, np.int64),
        chain=stack.create_stack(capacity),
        visited_sites=stack.create_stack(capacity),
        is_in_region=create_int32_array(capacity),
        region_sites=stack.create_stack(capacity),
    )


@kernel
def is_final(state: NNChainState, site: int) -> bool:
    return bool(state.cluster[site] != NONE and state.site_count[state.cluster[site]] < 0)


@kernel
def reset_nn_chain(state: NNChainState) -> None:
    while state.visited_sites.size[0]:
        state.cluster[stack.pop_item(state.visited_sites)] = NONE
    while state.region_sites.size[0]:
        state.is_in_region[stack.pop_item(state.region_sites)] = 0
    state.links.pool_end[0] = state.chain.size[0] = 0


@kernel(inline=False)
def finalize_cluster(
    state: NNChainState, arrays: StoreArrays, site: int, visit_limit: int, is_interruptible: bool
) -> bool:
    """Merge until the cluster of `site` is final. Return False if more than `visit_limit` sites are visited first."""
    chain, step = state.chain, 0
    _visit_site(state, arrays, site)
    while state.visited_sites.size[0] <= visit_limit:
        step += 1
        if is_interruptible:
            poll_interrupts(step, POLL_PERIOD)
        if chain.size[0] == 0:
            stack.push_item(chain, state.cluster[site])
        top = chain.items[chain.size[0] - 1]
        nearest = _find_nearest_cluster(state, arrays.graph, arrays.space, top)
        if nearest == NONE:  # Only the chain's first cluster can lack a neighbor.
            state.site_count[stack.pop_item(chain)] *= -1
            return True
        _visit_site(state, arrays, nearest)
        if chain.size[0] > 1 and nearest == chain.items[chain.size[0] - 2]:
            chain.size[0] -= 2
            _merge_clusters(state, arrays.graph, arrays.space, top, nearest)
        else:
            stack.push_item(chain, nearest)
    return False


@kernel
def _visit_site(state: NNChainState, arrays: StoreArrays, site: int) -> None:
    """Make `site` a singleton cluster, unless it has been visited."""
    if state.cluster[site] != NONE:
        return
    state.cluster[site], state.next_member[site], state.site_count[site] = site, site, 1
    stack.push_item(state.visited_sites, site)
    links = state.links
    links.start[site] = link = links.pool_end[0]
    for edge in get_edge_range(arrays.graph, site):
        links.edge[link], links.source[link] = edge, site
        other = arrays.graph.target[edge]
        is_in_region = state.region_sites.size[0] == 0 or state.is_in_region[other] != 0
        link += is_in_region and arrays.sites.multiplicity[other] > 0
    links.link_count[site], links.pool_end[0] = link - links.start[site], link


@kernel
def _get_link_range(links: ClusterLinks, cluster: int) -> range:
    return range(links.start[cluster], links.start[cluster] + links.link_count[cluster])


@kernel
def _link_precedes(links: ClusterLinks, graph: AdjacencyLists, space: MetricSpace, link: int, other: int) -> bool:
    a, b = links.edge[link], links.edge[other]
    if graph.length[a] != graph.length[b]:
        return bool(graph.length[a] < graph.length[b])
    return pair_precedes_noinline(space, links.source[link], graph.target[a], links.source[other], graph.target[b])


@kernel
def _find_nearest_cluster(state: NNChainState, graph: AdjacencyLists, space: MetricSpace, cluster: int) -> int:
    """Among the clusters whose every site is linked to `cluster`, return the one whose longest link is shortest."""
    links, nearest, nearest_link = state.links, NONE, NONE
    for link in _get_link_range(links, cluster):
        site = graph.target[links.edge[link]]
        other, longest = state.cluster[site], link
        if other == NONE:
            other = site
        else:
            previous_longest = state.longest_link[other]
            if state.linked_site_count[other] > 0 and _link_precedes(links, graph, space, link, previous_longest):
                longest = previous_longest
            state.longest_link[other] = longest
            state.linked_site_count[other] += 1
            if state.linked_site_count[other] != state.site_count[other]:
                continue
        if nearest_link == NONE or _link_precedes(links, graph, space, longest, nearest_link):
            nearest, nearest_link = other, longest
    for link in _get_link_range(links, cluster):
        state.linked_site_count[max(state.cluster[graph.target[links.edge[link]]], 0)] = 0
    return nearest


@kernel
def _merge_clusters(state: NNChainState, graph: AdjacencyLists, space: MetricSpace, kept: int, absorbed: int) -> None:
    if state.site_count[kept] < state.site_count[absorbed]:
        kept, absorbed = absorbed, kept
    links = state.links
    for link in _get_link_range(links, absorbed):
        site = graph.target[links.edge[link]]
        state.linked_site_count[site], state.longest_link[site] = 1, link
    write_index = links.start[kept]
    for link in _get_link_range(links, kept):
        site = graph.target[links.edge[link]]
        if state.linked_site_count[site]:
            absorbed_link = state.longest_link[site]
            longest = absorbed_link if _link_precedes(links, graph, space, link, absorbed_link) else link
            links.edge[write_index], links.source[write_index] = links.edge[longest], links.source[longest]
            write_index += 1
    links.link_count[kept] = write_index - links.start[kept]
    for link in _get_link_range(links, absorbed):
        state.linked_site_count[graph.target[links.edge[link]]] = 0
    member = absorbed
    for _ in range(state.site_count[absorbed]):
        state.cluster[member], member = kept, state.next_member[member]
    state.next_member[kept], state.next_member[absorbed] = state.next_member[absorbed], state.next_member[kept]
    state.site_count[kept] += state.site_count[absorbed]
