"""Adjacency lists sorted in filtration order, so that the graph at any scale is a prefix of every list.

The store's graph cannot be used instead: its edges are unordered and have no indices, and those of a removed site are
deleted immediately.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.homology.edges import EdgeTable, is_tied_edge_before
from incluster.data_structures.growth import grow_fields
from incluster.runtime.arrays import (
    Float64Array,
    Int32Array,
    Int64Array,
    Int64Ref,
    compute_grown_capacity,
    create_int32_array,
    create_ref,
)
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.runtime.polling import poll_interrupts


@cache_unboxing
class SortedAdjacency(NamedTuple):
    """A site's half-edges start at `start[site]`, earliest first. Only a site in the complex has nonzero `capacity`."""

    start: Int64Array
    degree: Int32Array
    capacity: Int32Array
    pool_size: Int64Ref
    # Per half-edge.
    target: Int32Array
    edge: Int32Array
    length: Float64Array


def create_sorted_adjacency(pool_capacity: int = 0) -> SortedAdjacency:
    return SortedAdjacency(
        start=np.zeros(0, np.int64),
        degree=create_int32_array(),
        capacity=create_int32_array(),
        pool_size=create_ref(),
        target=np.empty(pool_capacity, np.int32),
        edge=np.empty(pool_capacity, np.int32),
        length=np.empty(pool_capacity),
    )


def grow_sorted_adjacency(adjacency: SortedAdjacency, site_capacity: int) -> SortedAdjacency:
    return grow_fields(adjacency, site_capacity, "start", "degree", "capacity")


def compact_adjacency(adjacency: SortedAdjacency, degrees: Int32Array) -> SortedAdjacency:
    """Return the same lists in a compacted pool, with capacity for each site to reach at least `degrees[site]`."""
    pool_capacity = compute_grown_capacity(int(degrees.sum()) * 9 // 8 + 2 * len(degrees))
    compacted = create_sorted_adjacency(pool_capacity)._replace(
        start=np.zeros_like(adjacency.start), degree=adjacency.degree, capacity=np.zeros_like(adjacency.capacity)
    )
    _relocate_all_lists(adjacency, compacted, degrees)
    return compacted


def sort_adjacency_lists(adjacency: SortedAdjacency, edges: EdgeTable) -> None:
    """Sort every list, after half-edges were added without `keep_sorted`."""
    max_degree = int(adjacency.degree.max(initial=0))
    _bucket_sort_lists(adjacency, edges, create_sorted_adjacency(max_degree), create_int32_array(max_degree + 1))


@kernel
def get_half_edges(adjacency: SortedAdjacency, site: int) -> range:
    return range(adjacency.start[site], adjacency.start[site] + adjacency.degree[site])


@kernel
def get_half_edges_reversed(adjacency: SortedAdjacency, site: int) -> range:
    return range(adjacency.start[site] + adjacency.degree[site] - 1, adjacency.start[site] - 1, -1)


@kernel
def find_half_edge(adjacency: SortedAdjacency, site: int, neighbor: int) -> int:
    half_edge = int(adjacency.start[site])
    while adjacency.target[half_edge] != neighbor:
        half_edge += 1
    return half_edge


@kernel
def half_edge_precedes(adjacency: SortedAdjacency, edges: EdgeTable, half_edge: int, edge: int, length: float) -> bool:
    """Return whether `half_edge` precedes `edge`, whose length is `length`."""
    if adjacency.length[half_edge] != length:
        return bool(adjacency.length[half_edge] < length)
    return is_tied_edge_before(edges, adjacency.edge[half_edge], edge)


@kernel
def compute_list_capacity(degree: int) -> int:
    return degree + degree // 8 + 2


@kernel
def relocate_adjacency_list(source: SortedAdjacency, destination: SortedAdjacency, site: int, degree: int) -> None:
    """Move the list of `site` to the end of the pool of `destination`, with capacity for `degree` half-edges."""
    for offset in range(source.degree[site]):
        _copy_half_edge(destination, destination.pool_size[0] + offset, source, source.start[site] + offset)
    destination.start[site], destination.capacity[site] = destination.pool_size[0], compute_list_capacity(degree)
    destination.pool_size[0] += compute_list_capacity(degree)


@kernel
def add_half_edge(
    adjacency: SortedAdjacency, edges: EdgeTable, site: int, neighbor: int, edge: int, length: float, keep_sorted: bool
) -> None:
    start = adjacency.start[site]
    index = start + adjacency.degree[site]
    while keep_sorted and index > start and not half_edge_precedes(adjacency, edges, index - 1, edge, length):
        _copy_half_edge(adjacency, index, adjacency, index - 1)
        index -= 1
    adjacency.target[index], adjacency.edge[index], adjacency.length[index] = neighbor, edge, length
    adjacency.degree[site] += 1


@kernel
def remove_half_edge(adjacency: SortedAdjacency, site: int, neighbor: int) -> None:
    last = adjacency.start[site] + adjacency.degree[site] - 1
    for half_edge in range(find_half_edge(adjacency, site, neighbor), last):
        _copy_half_edge(adjacency, half_edge, adjacency, half_edge + 1)
    adjacency.degree[site] -= 1


@kernel
def _copy_half_edge(destination: SortedAdjacency, index: int, source: SortedAdjacency, source_index: int) -> None:
    destination.target[index], destination.edge[index] = source.target[source_index], source.edge[source_index]
    destination.length[index] = source.length[source_index]


@kernel
def _relocate_all_lists(source: SortedAdjacency, destination: SortedAdjacency, degrees: Int32Array) -> None:
    for site in range(len(degrees)):
        if source.capacity[site]:
            relocate_adjacency_list(source, destination, site, degrees[site])


@kernel
def _bucket_sort_lists(
    adjacency: SortedAdjacency, edges: EdgeTable, scratch: SortedAdjacency, bucket_ends: Int32Array
) -> None:
    """Bucket sort each list by length, with one bucket per half-edge, and finish with an insertion sort."""
    for site in range(len(adjacency.degree)):
        poll_interrupts(site, 256)
        degree, max_length = adjacency.degree[site], 1e-300
        for half_edge in get_half_edges(adjacency, site):
            max_length = max(max_length, adjacency.length[half_edge])
        for bucket in range(degree + 1):
            bucket_ends[bucket] = 0
        for half_edge in get_half_edges(adjacency, site):
            bucket_ends[int(adjacency.length[half_edge] / max_length * degree)] += 1
        for bucket in range(degree):
            bucket_ends[bucket + 1] += bucket_ends[bucket]
        for half_edge in get_half_edges(adjacency, site):
            bucket = int(adjacency.length[half_edge] / max_length * degree)
            bucket_ends[bucket] -= 1
            _copy_half_edge(scratch, bucket_ends[bucket], adjacency, half_edge)
        adjacency.degree[site] = 0
        for offset in range(degree):
            neighbor, edge, length = scratch.target[offset], scratch.edge[offset], scratch.length[offset]
            add_half_edge(adjacency, edges, site, neighbor, edge, length, True)
