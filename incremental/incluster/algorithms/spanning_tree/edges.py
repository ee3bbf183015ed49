"""Tables of edges between sites, and the edge order: by length, then lower rank, then higher rank."""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.dendrogram import Merges
from incluster.metrics.metric_space import MetricSpace, pair_precedes_noinline, sort_by_rank
from incluster.runtime.arrays import NONE, Int8Array, Int32Array, Int64Array, create_int32_array
from incluster.runtime.jit import kernel

_MAX_INSERTION_SORT_SIZE = 16


class Edge(NamedTuple):
    """An edge whose endpoints are `NONE` is a threshold: exactly the edges of at most that length are lighter."""

    first: int
    second: int
    length: float


def create_edge_table(capacity: int) -> Merges:
    return Merges(create_int32_array(capacity), create_int32_array(capacity), np.zeros(capacity))


def select_edges(edges: Merges, indices: Int32Array) -> Merges:
    return Merges(edges.first[indices], edges.second[indices], edges.height[indices])


def get_python_edge(edges: Merges, index: int) -> Edge:
    """Return the same edge as `get_edge`, without a kernel call."""
    return Edge(edges.first.item(index), edges.second.item(index), edges.height.item(index))


@kernel
def create_edge(first: int, second: int, length: float) -> Edge:
    """Widen the endpoints to int64. In a kernel, the type of `Edge(...)` would depend on their integer width."""
    return Edge(first, second, length)


@kernel
def get_edge(edges: Merges, index: int) -> Edge:
    return create_edge(edges.first[index], edges.second[index], edges.height[index])


@kernel
def set_edge(edges: Merges, index: int, edge: Edge) -> None:
    edges.first[index], edges.second[index], edges.height[index] = edge


@kernel
def is_lighter(space: MetricSpace, edge: Edge, other: Edge) -> bool:
    if edge.length != other.length:
        return edge.length < other.length
    if other.first == NONE:
        return True
    rank, other_rank = _get_lower_rank(space.rank, edge), _get_lower_rank(space.rank, other)
    if rank != other_rank:
        return rank < other_rank
    return pair_precedes_noinline(space, edge.first, edge.second, other.first, other.second)


@kernel(inline=False)
def _get_lower_rank(rank: Int64Array, edge: Edge) -> int:
    """This branchless key breaks most ties, of which a grid has millions."""
    return int(min(rank[edge.first], rank[edge.second]))


def argsort_edges(space: MetricSpace, edges: Merges) -> Int32Array:
    """Return the indices of `edges`, lightest first."""
    index_bits = len(edges.height).bit_length()
    # The index replaces the low bits of the length, so that a plain sort replaces an argsort.
    keys = np.sort((edges.height + 0.0).view(np.int64) & -1 << index_bits | np.arange(len(edges.height)))
    order, length_prefixes = (keys & ~(-1 << index_bits)).astype(np.int32), keys >> index_bits
    is_tied = np.zeros(len(order), np.int8)
    if _sort_short_runs(space, edges, order, length_prefixes, is_tied):
        tied_edges = order[is_tied.view(bool)]
        order[is_tied.view(bool)] = tied_edges[_argsort_tied_edges(space, select_edges(edges, tied_edges))]
    return order


@kernel
def _sort_short_runs(
    space: MetricSpace, edges: Merges, order: Int32Array, keys: Int64Array, is_tied: Int8Array
) -> bool:
    """Insertion-sort each short run of equal `keys`. Mark the long runs in `is_tied`, and return whether any exist."""
    start, has_long_run = 0, False
    for stop in range(1, len(order) + 1):
        if stop < len(order) and keys[stop] == keys[start]:
            continue
        if stop - start > _MAX_INSERTION_SORT_SIZE:
            is_tied[start:stop], has_long_run = 1, True
        else:
            for end in range(start + 1, stop):
                index, edge = end, order[end]
                while index > start and is_lighter(space, get_edge(edges, edge), get_edge(edges, order[index - 1])):
                    order[index], index = order[index - 1], index - 1
                order[index] = edge
        start = stop
    return has_long_run


def _argsort_tied_edges(space: MetricSpace, edges: Merges) -> Int64Array:
    """Sort by the endpoints' ranks, and then stably by the full length."""
    is_endpoint = np.zeros(len(space.rank), bool)
    is_endpoint[edges.first] = is_endpoint[edges.second] = True
    endpoints = sort_by_rank(space, np.flatnonzero(is_endpoint).astype(np.int32))
    dense_rank = np.empty(len(is_endpoint), np.int64)
    dense_rank[endpoints] = np.arange(len(endpoints))
    first, second = dense_rank[edges.first], dense_rank[edges.second]
    rank_order = np.argsort(np.minimum(first, second) * len(endpoints) + np.maximum(first, second))
    return np.asarray(rank_order[np.argsort(edges.height[rank_order], kind="stable")])
