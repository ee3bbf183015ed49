"""The condensed tree of the clusters. One update changes a whole path of it, so it is computed when it is read."""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.hdbscan.candidates import CandidateTable, is_large
from incluster.algorithms.hdbscan.merge_tree import MergeTree, push_children
from incluster.algorithms.hdbscan.segments import NO_LEVEL
from incluster.data_structures import stack
from incluster.data_structures.stack import Stack
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, Int64Ref, create_ref
from incluster.runtime.jit import kernel
from incluster.runtime.polling import poll_interrupts

_POLL_PERIOD = 16_384


class ClusterTable(NamedTuple):
    """Parents come first. Going down from the root, a cluster is born at one level, and splits or ends at a lower."""

    parent: Int32Array
    name: Int32Array  # Its lowest-ranked site.
    birth_level: Float64Array
    death_level: Float64Array


class SiteTable(NamedTuple):
    site: Int32Array
    cluster: Int32Array  # The last that has the site.
    level: Float64Array  # At which the site leaves that cluster.


def condense_tree(
    table: CandidateTable, tree: MergeTree, site: int, max_level: float
) -> tuple[ClusterTable, SiteTable]:
    """Return the condensed tree of `site` and its children below `max_level`, or all of them if that is infinite."""
    capacity = int(min(table.size[site], len(tree.parent)))
    clusters = ClusterTable(*np.empty((2, 2 * capacity), np.int32), *np.empty((2, 2 * capacity)))
    sites = SiteTable(np.empty(capacity, np.int32), np.empty(capacity, np.int32), np.empty(capacity))
    queue, cluster_count = Stack(create_ref(), sites.site), create_ref()
    _condense_component(clusters, cluster_count, sites, queue, table, tree, site, max_level)
    return (
        ClusterTable._make(column[: cluster_count.item()] for column in clusters),
        SiteTable._make(column[: queue.size.item()] for column in sites),
    )


@kernel
def _condense_component(
    clusters: ClusterTable,
    cluster_count: Int64Ref,
    sites: SiteTable,
    queue: Stack,
    table: CandidateTable,
    tree: MergeTree,
    root: int,
    max_level: float,
) -> None:
    """Search breadth first. A large site is queued with its open cluster, and with `NO_LEVEL`."""
    stack.push_item(queue, root)
    sites.cluster[0], sites.level[0] = _add_cluster(clusters, cluster_count, NONE, root, np.inf), NO_LEVEL
    index = 0
    while index < queue.size[0]:
        poll_interrupts(index, _POLL_PERIOD)
        start = queue.size[0]
        push_children(tree, sites.site[index], 0.0, np.inf if index else max_level, queue)
        if sites.level[index] == NO_LEVEL:
            _split_clusters(clusters, cluster_count, sites, table, tree, index, start, queue.size[0])
        else:
            sites.cluster[start : queue.size[0]] = sites.cluster[index]
            sites.level[start : queue.size[0]] = sites.level[index]
        index += 1


@kernel
def _split_clusters(
    clusters: ClusterTable,
    cluster_count: Int64Ref,
    sites: SiteTable,
    table: CandidateTable,
    tree: MergeTree,
    index: int,
    start: int,
    stop: int,
) -> None:
    """Follow the large site at `index` down to its entry level, past its children from `start` to `stop`."""
    site, cluster = sites.site[index], int(sites.cluster[index])
    entry_level, split_level = table.entry_level[site], NO_LEVEL
    for child_index in range(stop - 1, start - 1, -1):
        child = sites.site[child_index]
        level = max(tree.level[child], entry_level)
        child_cluster = int(clusters.parent[cluster]) if level == split_level else cluster
        if is_large(table, tree, child) and child != table.continuing_child[site]:
            if level != entry_level and level != split_level:
                cluster, split_level = _add_cluster(clusters, cluster_count, cluster, site, level), level
            child_cluster = _add_cluster(clusters, cluster_count, child_cluster, child, level)
        sites.cluster[child_index] = child_cluster
        sites.level[child_index] = NO_LEVEL if is_large(table, tree, child) else level
    sites.cluster[index], sites.level[index] = cluster, entry_level
    clusters.death_level[cluster] = entry_level  # A continuing child, which is visited later, lowers it.


@kernel
def _add_cluster(clusters: ClusterTable, cluster_count: Int64Ref, parent: int, name: int, level: float) -> int:
    cluster = int(cluster_count[0])
    cluster_count[0] += 1
    clusters.parent[cluster], clusters.name[cluster], clusters.birth_level[cluster] = parent, name, level
    if parent != NONE:
        clusters.death_level[parent] = level
    return cluster
