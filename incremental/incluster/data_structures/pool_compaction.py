"""Incremental compaction of an adjacency pool, so that a graph of steady size never pauses for a full repack.

Lists are allocated from the *gap* between `pool_end` and `pool_limit`. When it runs low, the lists of the next segment
slide to its other side, which adds their unused space to it. At the end of the pool, the gap wraps around.
"""

import numpy as np

from incluster.data_structures.adjacency import (
    AdjacencyLists,
    compute_list_capacity,
    compute_packed_size,
    relocate_adjacency_list,
)
from incluster.runtime.jit import kernel

MIN_POOL_SIZE = 1 << 16
"""A smaller pool is repacked in under a millisecond. This is also the minimum size of a segment."""
MAX_POOL_TO_PACKED_RATIO = 3

_SEGMENT_COUNT = 32
_POOL_TO_MIN_GAP_RATIO = 128


@kernel
def replenish_gap(graph: AdjacencyLists) -> None:
    """Compact one segment if the gap is low. This discards reservations, so no edges may be waiting to be added."""
    pool_size, gap_size = len(graph.target), graph.pool_limit[0] - graph.pool_end[0]
    if gap_size < pool_size // _POOL_TO_MIN_GAP_RATIO and pool_size >= MIN_POOL_SIZE and not graph.awaits_repack[0]:
        _advance_gap(graph)


def compact_emptiest_segment(graph: AdjacencyLists) -> None:
    """Move the gap to the segment with the most unused entries and compact it, if at least half are unused."""
    segment_size = len(graph.target) // _SEGMENT_COUNT
    used_sizes = np.bincount(graph.start // segment_size, graph.capacity, _SEGMENT_COUNT)[:_SEGMENT_COUNT]
    if 2 * used_sizes.min() <= segment_size:
        start = segment_size * int(used_sizes.argmin())
        gap_start = int(np.max(graph.start + graph.capacity, where=graph.start < start, initial=start))
        _compact_segment(graph, gap_start, gap_start, max(gap_start, start + segment_size))


@kernel(inline=False)
def _advance_gap(graph: AdjacencyLists) -> None:
    pool_size, packed_size = len(graph.target), compute_packed_size(graph.degree)
    if packed_size < pool_size // MAX_POOL_TO_PACKED_RATIO:  # Close the gap, so that a repack frees the memory soon.
        graph.awaits_repack[0], graph.pool_limit[0] = 1, graph.pool_end[0]
        return
    if graph.pool_limit[0] == pool_size:
        # A graph that has grown needs a larger pool. One with twins has less spare capacity.
        if packed_size > pool_size - pool_size // (24 if len(graph.twin) else 8):
            graph.awaits_repack[0] = 1
            return
        graph.pool_end[0] = graph.pool_limit[0] = 0
    segment_size = max(pool_size // _SEGMENT_COUNT, MIN_POOL_SIZE)
    start = graph.pool_limit[0]
    _compact_segment(graph, graph.pool_end[0], start, min(start + segment_size, pool_size))


@kernel
def _compact_segment(graph: AdjacencyLists, gap_start: int, start: int, stop: int) -> None:
    """Move the lists that begin in `start:stop` to `gap_start`, in pool order. The gap then follows them.

    Instead of a sort, the first entry of each list is temporarily replaced by the complement of its node.
    """
    graph.pool_end[0], graph.pool_limit[0] = gap_start, stop
    for node in range(len(graph.start)):
        if (graph.start[node] >= start) & (graph.start[node] < stop) & (graph.capacity[node] > 0):
            graph.pending_degree[node], graph.target[graph.start[node]] = graph.target[graph.start[node]], ~node
            graph.pool_limit[0] = max(graph.pool_limit[0], graph.start[node] + graph.capacity[node])
    for index in range(start, stop):
        node = ~graph.target[index]  # Unused entries hold arbitrary values.
        if 0 <= node < len(graph.start) and graph.start[node] == index and graph.capacity[node] > 0:
            graph.target[index], graph.pending_degree[node] = graph.pending_degree[node], 0
            capacity = min(graph.capacity[node], compute_list_capacity(graph.degree[node]))
            relocate_adjacency_list(graph, graph, node, capacity)
