"""Pooled adjacency lists for a mutable, undirected, weighted graph.

Each node's half-edges are contiguous in one pool, with extra capacity. A list that exceeds its capacity is relocated to
the end of the pool, and a full pool is repacked, so adding an edge takes amortized O(1) time.

Removing an edge requires its position in both lists. Short lists are scanned. A graph with a long list also stores the
position of each half-edge's twin, so that isolating a node takes time proportional to its degree.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from incluster.data_structures.growth import grow_fields
from incluster.runtime.arrays import (
    Float64Array,
    Int32Array,
    Int32Array2D,
    Int64Array,
    Int64Ref,
    UInt16Array,
    compute_grown_capacity,
    create_int32_array,
    create_ref,
)
from incluster.runtime.compiler_hints import prefetch
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.runtime.polling import poll_interrupts

MIN_INDEXED_DEGREE = 256
"""A graph stores `twin` if a node has this degree."""

_TWIN_MODULUS = 1 << 16
_PREFETCH_DISTANCE = 8


@cache_unboxing
class AdjacencyLists(NamedTuple):
    """A node's half-edges are the `degree[node]` unordered entries of `target` and `length` from `start[node]`."""

    start: Int64Array
    degree: Int32Array
    capacity: Int32Array
    pool_end: Int64Ref
    pool_limit: Int64Ref  # The entries from `pool_end` to here are free. See `pool_compaction`.
    awaits_repack: Int64Ref
    target: Int32Array
    length: Float64Array
    twin: UInt16Array  # Empty, or the offset of each reverse half-edge in its list, modulo `_TWIN_MODULUS`.
    pending_degree: Int32Array  # Scratch, per node; zero between calls.
    touched_nodes: Int32Array  # Scratch.


def create_adjacency() -> AdjacencyLists:
    return AdjacencyLists(
        start=np.zeros(0, np.int64),
        degree=create_int32_array(),
        capacity=create_int32_array(),
        pool_end=create_ref(),
        pool_limit=create_ref(),
        awaits_repack=create_ref(),
        target=create_int32_array(),
        length=np.zeros(0),
        twin=np.zeros(0, np.uint16),
        pending_degree=create_int32_array(),
        touched_nodes=create_int32_array(),
    )


def grow_adjacency(graph: AdjacencyLists, node_capacity: int) -> AdjacencyLists:
    node_capacity = max(node_capacity, len(graph.start))
    grown = grow_fields(graph, node_capacity, "start", "degree", "capacity")
    return grown._replace(
        pending_degree=create_int32_array(node_capacity), touched_nodes=create_int32_array(node_capacity + 1)
    )


def repack_adjacency(
    graph: AdjacencyLists, new_pairs: Iterable[Int32Array2D], allocated_size: int = 0
) -> AdjacencyLists:
    """Return a copy of `graph` with a compacted pool, and with capacity reserved for `new_pairs`.

    `pool_growth` can extend the pool in place up to `allocated_size`.
    """
    degrees = graph.degree.copy()
    for pairs in new_pairs:
        _count_endpoints(pairs, degrees)
    has_twins, packed_size = degrees.max(initial=0) >= MIN_INDEXED_DEGREE, compute_packed_size(degrees)
    # Less spare capacity pays for the twins. The last term amortizes the next repack's pass over the nodes.
    pool_size = packed_size + packed_size // 16 if has_twins else compute_grown_capacity(packed_size)
    pool_size += len(degrees) // 4
    is_extensible, allocated_size = allocated_size > pool_size, max(allocated_size, pool_size)
    packed = graph._replace(
        start=np.zeros_like(graph.start),
        degree=graph.degree.copy(),
        capacity=np.zeros_like(graph.capacity),
        pool_end=create_ref(),
        pool_limit=create_ref(pool_size),
        awaits_repack=create_ref(),
        target=np.empty(allocated_size, np.int32)[:pool_size],
        length=np.empty(allocated_size)[:pool_size],
        twin=np.empty(allocated_size if has_twins else 0, np.uint16)[:pool_size],
    )
    _pack_lists(graph, packed, degrees, is_extensible)
    return packed


@kernel
def get_edge_range(graph: AdjacencyLists, node: int) -> range:
    """Return the pool indices of the half-edges of `node`."""
    return range(graph.start[node], graph.start[node] + graph.degree[node])


@kernel
def compute_list_capacity(degree: int) -> int:
    return degree + max(min(degree // 8, 16), degree // 20) + 1 if degree else 0


@kernel
def _count_endpoints(pairs: Int32Array2D, degrees: Int32Array) -> None:
    for pair_index in range(len(pairs)):
        degrees[pairs[pair_index, 0]] += 1
        degrees[pairs[pair_index, 1]] += 1


@kernel
def compute_packed_size(degrees: Int32Array) -> int:
    size = 0
    for degree in degrees:
        size += compute_list_capacity(degree)
    return size


@kernel
def _pack_lists(graph: AdjacencyLists, packed: AdjacencyLists, degrees: Int32Array, is_staggered: bool) -> None:
    """If `is_staggered`, lists that grow at one rate overflow one after another in pool order, and not all at once."""
    for node in range(len(graph.start)):
        if len(graph.twin):
            poll_interrupts(node, 256)
        spare_count = compute_list_capacity(degrees[node]) - degrees[node]
        if is_staggered:
            spare_count = spare_count * packed.pool_end[0] // len(packed.target)
        relocate_adjacency_list(graph, packed, node, degrees[node] + spare_count)
    if len(packed.twin) and not len(graph.twin):  # Adding each edge again records its twins.
        for node in range(len(graph.start)):
            packed.degree[node] = 0
        for node in range(len(graph.start)):
            for edge in get_edge_range(graph, node):
                if node < graph.target[edge]:
                    _add_edge(packed, node, graph.target[edge], graph.length[edge])


@kernel
def relocate_adjacency_list(source: AdjacencyLists, destination: AdjacencyLists, node: int, capacity: int) -> None:
    old_start, start, degree = source.start[node], destination.pool_end[0], source.degree[node]
    for offset in range(degree):
        destination.target[start + offset] = source.target[old_start + offset]
        destination.length[start + offset] = source.length[old_start + offset]
    for offset in range(degree if len(source.twin) and len(destination.twin) else 0):
        destination.twin[start + offset] = source.twin[old_start + offset]
    destination.start[node], destination.capacity[node] = start, capacity
    destination.pool_end[0] += capacity


@kernel
def _compute_required_capacity(graph: AdjacencyLists, node: int) -> int:
    """Return the new capacity that `node` needs for its pending half-edges, or 0 if they fit."""
    degree = graph.degree[node] + graph.pending_degree[node]
    return compute_list_capacity(degree) if degree > graph.capacity[node] else 0


@kernel
def _increment_pending_degree(graph: AdjacencyLists, node: int, touched_count: int) -> int:
    """Increment `pending_degree[node]`, and return the new number of touched nodes."""
    graph.pending_degree[node] += 1
    graph.touched_nodes[touched_count] = node
    return touched_count + int(graph.pending_degree[node] == 1)


@kernel
def reserve_edges(graph: AdjacencyLists, pairs: Int32Array2D, pair_count: int) -> bool:
    """Reserve capacity for the first `pair_count` pairs, or change nothing and return False to request a repack."""
    touched_count = required_size = max_degree = 0
    for pair_index in range(pair_count):
        for endpoint in range(2):
            touched_count = _increment_pending_degree(graph, pairs[pair_index, endpoint], touched_count)
    for node in graph.touched_nodes[:touched_count]:
        required_size += _compute_required_capacity(graph, node)
        max_degree = max(max_degree, graph.degree[node] + graph.pending_degree[node])
    lacks_twins = max_degree >= MIN_INDEXED_DEGREE and len(graph.twin) == 0
    fits = graph.pool_end[0] + required_size <= graph.pool_limit[0] and not lacks_twins
    for node in graph.touched_nodes[:touched_count]:
        capacity = _compute_required_capacity(graph, node)
        if fits and capacity:
            relocate_adjacency_list(graph, graph, node, capacity)
        graph.pending_degree[node] = 0
    return bool(fits)


@kernel
def add_edges(graph: AdjacencyLists, pairs: Int32Array2D, lengths: Float64Array, pair_count: int) -> None:
    """Add the first `pair_count` edges, whose capacity must have been reserved."""
    for pair_index in range(pair_count):
        _add_edge(graph, pairs[pair_index, 0], pairs[pair_index, 1], lengths[pair_index])


@kernel
def _add_edge(graph: AdjacencyLists, node: int, neighbor: int, length: float) -> None:
    offset, twin_offset = graph.degree[node], graph.degree[neighbor]
    edge, twin = graph.start[node] + offset, graph.start[neighbor] + twin_offset
    graph.target[edge], graph.length[edge], graph.degree[node] = neighbor, length, offset + 1
    graph.target[twin], graph.length[twin], graph.degree[neighbor] = node, length, twin_offset + 1
    if len(graph.twin):
        graph.twin[edge], graph.twin[twin] = twin_offset % _TWIN_MODULUS, offset % _TWIN_MODULUS


@kernel
def isolate_nodes(graph: AdjacencyLists, nodes: Int32Array) -> None:
    """Remove every edge incident to `nodes`."""
    if len(graph.twin):
        for node in nodes:
            _isolate_by_twins(graph, node)
    else:
        _isolate_by_scanning(graph, nodes)


@kernel
def _isolate_by_twins(graph: AdjacencyLists, node: int) -> None:
    """Overwrite the twin of each half-edge of `node` with the last entry of its list."""
    final_edge = graph.start[node] + graph.degree[node] - 1
    for edge in get_edge_range(graph, node):
        _prefetch_twin(graph, min(edge + _PREFETCH_DISTANCE, final_edge))
        neighbor, twin = graph.target[edge], _find_twin(graph, node, edge)
        last = graph.start[neighbor] + graph.degree[neighbor] - 1
        graph.twin[_find_twin(graph, neighbor, last)] = graph.twin[edge]
        graph.target[twin], graph.length[twin] = graph.target[last], graph.length[last]
        graph.twin[twin] = graph.twin[last]
        graph.degree[neighbor] -= 1
    if graph.capacity[node] > 4 * graph.degree[node]:  # Later nodes would otherwise hold a long list's memory forever.
        graph.capacity[node] = 0
    graph.degree[node] = 0


@kernel
def _find_twin(graph: AdjacencyLists, node: int, edge: int) -> int:
    """Return the pool index of the reverse of `edge`, which is a half-edge of `node`."""
    neighbor = graph.target[edge]
    twin = graph.start[neighbor] + graph.twin[edge]
    while graph.degree[neighbor] > _TWIN_MODULUS and graph.target[twin] != node:
        twin += _TWIN_MODULUS
    return int(twin)


@kernel
def _prefetch_twin(graph: AdjacencyLists, edge: int) -> None:
    start = graph.start[graph.target[edge]]
    for index in (start + graph.twin[edge], start + graph.degree[graph.target[edge]] - 1):
        prefetch(graph.target, index)
        prefetch(graph.length, index)
        prefetch(graph.twin, index)


@kernel
def _isolate_by_scanning(graph: AdjacencyLists, nodes: Int32Array) -> None:
    """Filter the list of each neighbor of `nodes` once."""
    removed_marker = -1
    for node in nodes:
        graph.pending_degree[node] = removed_marker
    touched_count = 0
    for node in nodes:
        for edge in get_edge_range(graph, node):
            if graph.pending_degree[graph.target[edge]] != removed_marker:
                touched_count = _increment_pending_degree(graph, graph.target[edge], touched_count)
    for node in graph.touched_nodes[:touched_count]:
        write_index = graph.start[node]
        for edge in get_edge_range(graph, node):
            graph.target[write_index] = graph.target[edge]
            graph.length[write_index] = graph.length[edge]
            write_index += graph.pending_degree[graph.target[edge]] != removed_marker
        graph.degree[node] = write_index - graph.start[node]
        graph.pending_degree[node] = 0
    for node in nodes:
        graph.degree[node] = graph.pending_degree[node] = 0
