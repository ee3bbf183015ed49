"""A commit on the ε-graph. A promotion to core is an insertion into connectivity, and a demotion is a removal."""

from incluster.algorithms.components import connectivity
from incluster.algorithms.dbscan.state import (
    DbscanState,
    begin_update,
    classify_dirty_sites,
    find_nearest_core,
    is_weight_stale,
    mark_non_core_sites,
    publish_labels,
    set_nearest_core,
    update_site_weight,
)
from incluster.algorithms.partition import NEEDS_CAPACITY, Partition, classify_commit, has_capacity
from incluster.data_structures.adjacency import get_edge_range
from incluster.runtime.arrays import NONE, Int32Array
from incluster.runtime.jit import kernel
from incluster.store.mutations import StoreArrays
from incluster.store.tables import get_added_sites_slice


@kernel
def update_from_graph(partition: Partition, state: DbscanState, arrays: StoreArrays, initial_sites: Int32Array) -> int:
    """See `Partitioner`. With a new `state`, `initial_sites` are all live sites. The store must have no weights."""
    if not (has_capacity(partition, arrays) and has_capacity(state.cores, arrays)):
        return NEEDS_CAPACITY
    if partition.version[0] <= arrays.sites.version[0]:
        update_weights(state, arrays, initial_sites)
        update_clusters(partition, state, arrays)
    return classify_commit(partition)


@kernel(inline=False)
def update_clusters(partition: Partition, state: DbscanState, arrays: StoreArrays) -> None:
    """The second half of `update_from_graph`."""
    classify_dirty_sites(state, arrays)
    promoted_sites = state.promoted_sites.items[: state.promoted_sites.size[0]]
    demoted_sites = state.demoted_sites.items[: state.demoted_sites.size[0]]
    connectivity.update_vertices(state.cores, state.searches, arrays, state.is_core, promoted_sites, demoted_sites)
    _update_border_sites(state, arrays, promoted_sites)
    publish_labels(partition, state, arrays)


@kernel(inline=False)
def update_weights(state: DbscanState, arrays: StoreArrays, initial_sites: Int32Array) -> None:
    """The first half of `update_from_graph`."""
    begin_update(state, arrays, initial_sites)
    rows, sites = arrays.rows, arrays.sites
    _update_site_weights(state, arrays, initial_sites)
    # New sites are in spatial order, which has better cache locality than the order of their rows.
    _update_site_weights(state, arrays, sites.free_list.slots[get_added_sites_slice(sites)])
    _update_site_weights(state, arrays, rows.site[rows.committed_end[0] : rows.end[0]])
    for row in rows.removed.items[: rows.removed.size[0]]:
        _update_site_weights(state, arrays, rows.site[row : row + 1])


@kernel(inline=False)
def _update_site_weights(state: DbscanState, arrays: StoreArrays, sites: Int32Array) -> None:
    """An entry of `sites` may be `~site`, as in a removed row."""
    for entry in sites:
        site = max(entry, ~entry)
        if is_weight_stale(state, arrays, site):
            edges = get_edge_range(arrays.graph, site)
            update_site_weight(state, arrays, site, arrays.graph.target[edges.start : edges.stop])


@kernel
def _update_border_sites(state: DbscanState, arrays: StoreArrays, promoted_sites: Int32Array) -> None:
    graph, dirty_sites = arrays.graph, state.dirty_sites.members
    for site in promoted_sites:
        edges = get_edge_range(graph, site)
        mark_non_core_sites(state, graph.target[edges.start : edges.stop])
    for site in dirty_sites.items[: dirty_sites.size[0]]:
        core_site = NONE
        if state.weight[site] > 0 and not state.is_core[site]:
            edges = get_edge_range(graph, site)
            neighbors, distances = graph.target[edges.start : edges.stop], graph.length[edges.start : edges.stop]
            core_site = find_nearest_core(state, arrays.space, neighbors, distances)
        set_nearest_core(state, site, core_site)
