"""Keeps the groups equal to the complete-linkage clusters below `eps`.

A commit computes the clusters of the sites that it wrote, then those of every site that shared an old cluster with
a member of one, and so on. The remaining sites are a union of old clusters and of new ones, so they are unchanged.

Where distances decrease steadily, a nearest-neighbor chain can visit many sites whose clusters do not change. The
search is then restricted to a region of nearby old clusters. Its result is valid if no query site has an edge that
leaves the region.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.components import nn_chain
from incluster.algorithms.components.nn_chain import NNChainState
from incluster.algorithms.partition import (
    NEEDS_CAPACITY,
    Partition,
    begin_commit,
    classify_commit,
    end_commit,
    get_old_group,
    has_capacity,
    move_site,
)
from incluster.data_structures import free_list, stack
from incluster.data_structures.adjacency import AdjacencyLists, get_edge_range
from incluster.data_structures.stack import Stack
from incluster.runtime.arrays import NONE, Int32Array, Int64Ref, create_int32_array, create_ref
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.runtime.polling import poll_interrupts
from incluster.store.mutations import StoreArrays
from incluster.store.tables import get_added_sites_slice

BASE_VISIT_LIMIT = 128
"""A chain may visit this many sites, plus a multiple of the number of query sites, before it is restricted."""

_QUEUED, _ASSIGNED = 1, 2


@cache_unboxing
class CliqueWorkspace(NamedTuple):
    nn_chain: NNChainState
    query_sites: Stack  # The sites whose cluster must be computed.
    group_status: Int32Array  # Per group; zero between commits.
    visit_count: Int64Ref  # The total number of sites that chains have visited.


def create_workspace(arrays: StoreArrays) -> CliqueWorkspace:
    capacity = len(arrays.sites.multiplicity)
    return CliqueWorkspace(
        nn_chain.create_nn_chain(capacity, len(arrays.graph.target) + 1),
        stack.create_stack(capacity),
        create_int32_array(capacity),
        create_ref(),
    )


@kernel
def has_workspace_capacity(partition: Partition, workspace: CliqueWorkspace, arrays: StoreArrays) -> bool:
    return has_capacity(partition, arrays) and len(workspace.nn_chain.links.edge) > len(arrays.graph.target)


@kernel
def update_partition(
    partition: Partition, workspace: CliqueWorkspace, arrays: StoreArrays, initial_sites: Int32Array
) -> int:
    if not has_workspace_capacity(partition, workspace, arrays):
        return NEEDS_CAPACITY
    if begin_commit(partition, arrays):
        added_sites = arrays.sites.free_list.slots[get_added_sites_slice(arrays.sites)]
        for site in initial_sites if len(initial_sites) else added_sites:
            stack.push_item(workspace.query_sites, site)
        for site in arrays.sites.removed.items[: arrays.sites.removed.size[0]]:
            _enqueue_group_sites(partition, workspace, site)
        _regroup_sites(partition, workspace, arrays)
        end_commit(partition, arrays)
    return classify_commit(partition)


def find_joined_groups(partition: Partition, workspace: CliqueWorkspace, arrays: StoreArrays, site: int) -> Int32Array:
    """Return the current groups of the sites that would share a cluster with the uncommitted `site`."""
    out = np.empty(arrays.graph.degree[site] + 1, np.int32)
    joined_groups = partition.group[out[: _collect_cluster_sites(workspace.nn_chain, arrays, site, out)]]
    return joined_groups.compress(joined_groups != NONE)


@kernel
def _collect_cluster_sites(chain_state: NNChainState, arrays: StoreArrays, site: int, out: Int32Array) -> int:
    nn_chain.finalize_cluster(chain_state, arrays, site, len(chain_state.cluster), False)
    site_count = -chain_state.site_count[chain_state.cluster[site]]
    for index in range(site_count):
        out[index] = site = chain_state.next_member[site]
    nn_chain.reset_nn_chain(chain_state)
    return int(site_count)


@kernel
def _resolve_query_sites(partition: Partition, workspace: CliqueWorkspace, arrays: StoreArrays) -> bool:
    """Compute the cluster of each query site. Return False if the visit limit or the region was too small."""
    chain_state, processed_count = workspace.nn_chain, 0
    is_restricted = chain_state.region_sites.size[0] > 0
    while processed_count < workspace.query_sites.size[0]:
        site = workspace.query_sites.items[processed_count]
        processed_count += 1
        _poll_first_update(partition, processed_count)
        if arrays.sites.multiplicity[site] == 0:
            continue
        for edge in get_edge_range(arrays.graph, site) if is_restricted else range(0):
            if not chain_state.is_in_region[arrays.graph.target[edge]]:
                return False
        if not nn_chain.is_final(chain_state, site):
            visit_limit = len(chain_state.cluster) if is_restricted else _get_visit_limit(workspace)
            if not nn_chain.finalize_cluster(chain_state, arrays, site, visit_limit, _is_first_update(partition)):
                return False
            for _ in range(-chain_state.site_count[chain_state.cluster[site]]):
                _enqueue_group_sites(partition, workspace, site)
                site = chain_state.next_member[site]
    return True


@kernel
def _is_first_update(partition: Partition) -> bool:
    """Only that one may be interrupted, since its partition and workspace are then discarded."""
    return bool(partition.version[0] == NONE)


@kernel
def _poll_first_update(partition: Partition, step: int) -> None:
    if _is_first_update(partition):
        poll_interrupts(step, nn_chain.POLL_PERIOD)


@kernel
def _get_visit_limit(workspace: CliqueWorkspace) -> int:
    return int(BASE_VISIT_LIMIT + 8 * workspace.query_sites.size[0])


@kernel
def _restrict_search_region(
    partition: Partition, workspace: CliqueWorkspace, graph: AdjacencyLists, region_size: int
) -> None:
    """Restrict the search to the query sites and about `region_size` sites around them, in complete old clusters."""
    chain_state, processed_count = workspace.nn_chain, 0
    for site in workspace.query_sites.items[: workspace.query_sites.size[0]]:
        _add_group_to_region(partition, chain_state, site)
    while processed_count < min(chain_state.region_sites.size[0], region_size):
        for edge in get_edge_range(graph, chain_state.region_sites.items[processed_count]):
            _add_group_to_region(partition, chain_state, graph.target[edge])
        processed_count += 1


@kernel
def _add_group_to_region(partition: Partition, chain_state: NNChainState, site: int) -> None:
    is_new = partition.group[site] == NONE
    member = site if is_new else partition.members.head[partition.group[site]]
    while member != NONE and not chain_state.is_in_region[member]:
        chain_state.is_in_region[member] = 1
        stack.push_item(chain_state.region_sites, member)
        member = NONE if is_new else partition.members.next[member]


@kernel
def _regroup_sites(partition: Partition, workspace: CliqueWorkspace, arrays: StoreArrays) -> None:
    chain_state, region_size = workspace.nn_chain, 0
    while not _resolve_query_sites(partition, workspace, arrays):
        region_size = max(2 * region_size, _get_visit_limit(workspace))
        _reset_chain_state(workspace)
        _restrict_search_region(partition, workspace, arrays.graph, region_size)
    query_sites = workspace.query_sites.items[: workspace.query_sites.size[0]]
    for site in query_sites:
        if arrays.sites.multiplicity[site] == 0 and partition.group[site] != NONE:
            move_site(partition, site, NONE)
    for index, site in enumerate(query_sites):
        _poll_first_update(partition, index)
        if chain_state.cluster[site] == site:
            _assign_group(partition, workspace, site)
    _reset_workspace(partition, workspace)


@kernel
def _enqueue_group_sites(partition: Partition, workspace: CliqueWorkspace, site: int) -> None:
    """Add the members of `site`'s old group to the query sites."""
    group = partition.group[site]
    if group != NONE and workspace.group_status[group] == 0:
        workspace.group_status[group] = _QUEUED
        member = partition.members.head[group]
        while member != NONE:
            stack.push_item(workspace.query_sites, member)
            member = partition.members.next[member]


@kernel
def _assign_group(partition: Partition, workspace: CliqueWorkspace, cluster: int) -> None:
    """Move a final cluster into the old group of one of its members if that is unassigned, or else into a new group."""
    chain_state, group, member = workspace.nn_chain, NONE, cluster
    for _ in range(-chain_state.site_count[cluster]):
        if partition.group[member] != NONE and workspace.group_status[partition.group[member]] != _ASSIGNED:
            group = partition.group[member]
        member = chain_state.next_member[member]
    if group == NONE:
        group = free_list.allocate_slot(partition.free_list)
    workspace.group_status[group] = _ASSIGNED
    for _ in range(-chain_state.site_count[cluster]):
        if partition.group[member] != group:
            move_site(partition, member, group)
        member = chain_state.next_member[member]


@kernel
def _reset_workspace(partition: Partition, workspace: CliqueWorkspace) -> None:
    while workspace.query_sites.size[0]:
        site = stack.pop_item(workspace.query_sites)
        for group in (get_old_group(partition, site), np.int64(partition.group[site])):
            if group != NONE:
                workspace.group_status[group] = 0
    _reset_chain_state(workspace)


@kernel
def _reset_chain_state(workspace: CliqueWorkspace) -> None:
    workspace.visit_count[0] += workspace.nn_chain.visited_sites.size[0]
    nn_chain.reset_nn_chain(workspace.nn_chain)
