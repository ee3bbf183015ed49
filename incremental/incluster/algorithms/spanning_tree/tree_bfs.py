"""Breadth-first search of a forest. With no cycles, skipping each site's entry edge replaces a visited set."""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.spanning_tree.edges import Edge, create_edge, get_edge, is_lighter
from incluster.data_structures.linked_lists import LinkedLists
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import NONE, Int32Array, Int64Ref, create_int32_array, create_ref
from incluster.runtime.jit import kernel


class TreeBFS(NamedTuple):
    """`site[:visited_count]` have been visited, and `site[expanded_count:visited_count]` is the queue."""

    visited_count: Int64Ref
    expanded_count: Int64Ref
    site: Int32Array
    entry_half_edge: Int32Array  # Parallel to `site`: the half-edge at that site that leads to its parent.


def create_bfs(capacity: int) -> TreeBFS:
    return TreeBFS(create_ref(), create_ref(), create_int32_array(capacity), create_int32_array(capacity))


@kernel
def get_endpoint(edges: Merges, half_edge: int) -> int:
    first, second = edges.first[half_edge // 2], edges.second[half_edge // 2]
    return int(second if half_edge % 2 else first)


@kernel
def start_bfs(bfs: TreeBFS, site: int) -> None:
    bfs.visited_count[0] = bfs.expanded_count[0] = 0
    _enqueue_site(bfs, site, NONE)


@kernel
def _enqueue_site(bfs: TreeBFS, site: int, entry_half_edge: int) -> None:
    bfs.site[bfs.visited_count[0]], bfs.entry_half_edge[bfs.visited_count[0]] = site, entry_half_edge
    bfs.visited_count[0] += 1


@kernel
def expand_next_site(bfs: TreeBFS, edges: Merges, incident: LinkedLists, space: MetricSpace, threshold: Edge) -> bool:
    """Dequeue one site and follow its edges that are lighter than `threshold`. Return whether sites remain queued."""
    index = bfs.expanded_count[0]
    half_edge, entry_half_edge = incident.head[bfs.site[index]], bfs.entry_half_edge[index]
    while half_edge != NONE:
        if half_edge != entry_half_edge and is_lighter(space, get_edge(edges, half_edge // 2), threshold):
            _enqueue_site(bfs, get_endpoint(edges, half_edge ^ 1), half_edge ^ 1)
        half_edge = incident.next[half_edge]
    bfs.expanded_count[0] += 1
    return bool(bfs.expanded_count[0] < bfs.visited_count[0])


@kernel
def traverse_lighter_edges(
    bfs: TreeBFS, edges: Merges, incident: LinkedLists, space: MetricSpace, site: int, threshold: Edge
) -> int:
    """Visit the sites that edges lighter than `threshold` connect to `site`, and return their number."""
    start_bfs(bfs, site)
    while expand_next_site(bfs, edges, incident, space, threshold):
        pass
    return int(bfs.visited_count[0])


@kernel
def traverse_tree(bfs: TreeBFS, edges: Merges, incident: LinkedLists, space: MetricSpace, site: int) -> int:
    """Visit the whole tree of `site`, and return its size."""
    return traverse_lighter_edges(bfs, edges, incident, space, site, create_edge(NONE, NONE, np.inf))
