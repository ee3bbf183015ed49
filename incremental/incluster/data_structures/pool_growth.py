"""Growth of a large adjacency pool in place, so that a dense region grows without a long pause or a second copy.

The arrays of such a pool are prefixes of larger allocations, whose pages take no memory until they are written.
"""

from contextlib import suppress
from typing import Any

from incluster.data_structures import adjacency, pool_compaction
from incluster.data_structures.adjacency import AdjacencyLists
from incluster.runtime.arrays import Int32Array2D, create_ref

MIN_EXTENSIBLE_SIZE = 1 << 22
"""A smaller pool is repacked in tens of milliseconds."""
ALLOCATED_SIZE = 1 << 27
"""This holds the default `max_edges`."""

_MAX_EXTENDED_TO_PACKED_RATIO = 1.4


def reclaim_segment(graph: AdjacencyLists) -> None:
    """If the pool is extensible, move its gap to a segment that is mostly unused."""
    if _is_extensible(graph):
        min_packed_size = len(graph.target) // pool_compaction.MAX_POOL_TO_PACKED_RATIO
        if adjacency.compute_packed_size(graph.degree) >= min_packed_size:  # Otherwise a repack must free memory.
            pool_compaction.compact_emptiest_segment(graph)


def extend_pool(graph: AdjacencyLists) -> AdjacencyLists:
    """Return a graph that shares the lists of `graph`, and has a new gap at its end. If it cannot, return `graph`."""
    old_size = len(graph.target)
    size = old_size + old_size // 16
    if not _is_extensible(graph) or size > _MAX_EXTENDED_TO_PACKED_RATIO * adjacency.compute_packed_size(graph.degree):
        return graph
    size = min(size, len(_get_allocation(graph.target)))
    return graph._replace(  # Compaction will reclaim the old gap.
        pool_end=create_ref(old_size),
        pool_limit=create_ref(size),
        awaits_repack=create_ref(),
        target=_get_allocation(graph.target)[:size],
        length=_get_allocation(graph.length)[:size],
        twin=_get_allocation(graph.twin)[:size],
    )


def repack_pool(graph: AdjacencyLists, new_pairs: Int32Array2D) -> AdjacencyLists:
    """Call `repack_adjacency` for the edges of one node, and make the pool extensible if it has many long lists."""
    if len(graph.twin) and adjacency.compute_packed_size(graph.degree) >= MIN_EXTENSIBLE_SIZE:
        with suppress(MemoryError):  # The address space may be limited.
            return adjacency.repack_adjacency(graph, [new_pairs], ALLOCATED_SIZE)
    return adjacency.repack_adjacency(graph, [new_pairs])


def _is_extensible(graph: AdjacencyLists) -> bool:
    return len(graph.twin) > 0 and len(_get_allocation(graph.target)) > len(graph.target)


def _get_allocation(array: Any) -> Any:
    """Return the array of which `repack_adjacency` took the prefix `array`."""
    return array.base
