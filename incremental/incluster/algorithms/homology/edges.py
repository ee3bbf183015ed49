"""The edge table, the filtration order of edges, and the encoding of simplices as rows of edges.

A simplex of dimension d is encoded as d edges, padded with `NONE`. The first is its last edge in filtration order. Each
other vertex is encoded by its *entry edge*, the later of its two edges to the endpoints of that last edge. Entry edges
are listed latest first. Simplices of one dimension are ordered by value, then lexicographically by encoding. The
encoding of a vertex starts with `~site`.
"""

from typing import NamedTuple

import numpy as np

from incluster.data_structures.growth import grow_fields
from incluster.metrics.metric_space import MetricSpace, pair_precedes, site_precedes
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, Int32Array2D
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing


@cache_unboxing
class EdgeTable(NamedTuple):
    space: MetricSpace
    endpoints: Int32Array2D
    length: Float64Array


def create_edge_table(space: MetricSpace) -> EdgeTable:
    return EdgeTable(space, np.zeros((0, 2), np.int32), np.zeros(0))


def grow_edge_table(edges: EdgeTable, capacity: int) -> EdgeTable:
    return grow_fields(edges, capacity, "endpoints", "length")


@kernel
def is_edge_before(edges: EdgeTable, edge: int, other: int) -> bool:
    if edges.length[edge] != edges.length[other]:
        return bool(edges.length[edge] < edges.length[other])
    return edge != other and is_tied_edge_before(edges, edge, other)


@kernel(inline=False)
def is_tied_edge_before(edges: EdgeTable, edge: int, other: int) -> bool:
    endpoints = edges.endpoints
    return pair_precedes(edges.space, endpoints[edge, 0], endpoints[edge, 1], endpoints[other, 0], endpoints[other, 1])


@kernel
def get_opposite_vertex(edges: EdgeTable, edge: int, incident_edge: int) -> int:
    """Return the endpoint of `incident_edge` that is not an endpoint of `edge`."""
    site = edges.endpoints[incident_edge, 0]
    is_shared = site == edges.endpoints[edge, 0] or site == edges.endpoints[edge, 1]
    return int(edges.endpoints[incident_edge, 1] if is_shared else site)


@kernel
def get_dimension(simplex: Int32Array) -> int:
    dimension = 0
    while dimension < len(simplex) and simplex[dimension] >= 0:
        dimension += 1
    return dimension


@kernel
def decode_vertices(edges: EdgeTable, simplex: Int32Array, out: Int32Array) -> int:
    """Write the sites of `simplex` to `out`, and return their count."""
    edge, dimension = simplex[0], get_dimension(simplex)
    if dimension == 0:
        out[0] = ~edge
        return 1
    out[0], out[1] = edges.endpoints[edge, 0], edges.endpoints[edge, 1]
    for index in range(1, dimension):
        out[index + 1] = get_opposite_vertex(edges, edge, simplex[index])
    return dimension + 1


@kernel
def encode_vertex_or_edge(vertex_or_edge: int, out: Int32Array) -> None:
    """Write to `out` the encoding of an edge, or of a vertex given as `~site`."""
    out[0] = vertex_or_edge
    for index in range(1, len(out)):
        out[index] = NONE


@kernel
def copy_simplex(out: Int32Array, simplex: Int32Array) -> None:
    # Up to H2 a row has at most three edges, and starting a loop would cost more than copying them.
    middle, last = len(out) >> 1, len(out) - 1
    out[0], out[middle], out[last] = simplex[0], simplex[middle], simplex[last]
    if last > 2:
        for index in range(1, last):
            out[index] = simplex[index]


@kernel
def is_same_simplex(simplex: Int32Array, other: Int32Array) -> bool:
    index = 0
    while index < len(simplex) and simplex[index] == other[index]:
        index += 1
    return index == len(simplex)


@kernel(inline=False)
def is_simplex_before(edges: EdgeTable, simplex: Int32Array, other: Int32Array) -> bool:
    """Return whether `simplex` precedes `other`, which has the same dimension and value."""
    if simplex[0] < 0:
        return site_precedes(edges.space, ~simplex[0], ~other[0])
    for index in range(len(simplex)):
        if simplex[index] != other[index]:
            return is_edge_before(edges, simplex[index], other[index])
    return False
