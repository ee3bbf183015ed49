"""The working column of the reduction, and the simplex boundaries that are added to it."""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.homology import cells, lunes, terms
from incluster.algorithms.homology.cells import CellTable
from incluster.algorithms.homology.clique_enumeration import Skeleton
from incluster.algorithms.homology.edges import EdgeTable, decode_vertices, encode_vertex_or_edge, is_edge_before
from incluster.algorithms.homology.sorted_adjacency import SortedAdjacency, find_half_edge
from incluster.algorithms.homology.terms import NEW_INDEX, PIVOT_INDEX, TermList
from incluster.runtime.arrays import NONE, Int32Array, Int32Array2D, create_int32_array
from incluster.runtime.jit import kernel


class WorkingColumn(NamedTuple):
    chain: TermList
    # Scratch: the vertices of one simplex, and the edge between each pair of them.
    sites: Int32Array
    edge_matrix: Int32Array2D


def create_working_column(max_dim: int) -> WorkingColumn:
    size = max_dim + 2
    chain = terms.create_term_list(256, max_dim + 1)
    return WorkingColumn(chain, create_int32_array(size), np.zeros((size, size), np.int32))


@kernel
def add_boundary(
    adjacency: SortedAdjacency, edges: EdgeTable, cell_table: CellTable, column: WorkingColumn, simplex: Int32Array
) -> None:
    vertex_count = decode_vertices(edges, simplex, column.sites)
    if vertex_count > 2:
        _add_facets(adjacency, edges, cell_table, column, vertex_count, vertex_count)
    else:
        for site in column.sites[:2]:
            _add_vertex_or_edge(edges, column.chain, ~site, float(edges.space.rank[site]))


@kernel
def cancel_apparent_edge(edges: EdgeTable, column: WorkingColumn, cofacet_edges: Int32Array) -> None:
    """Cancel a popped edge by adding the other two edges of its apparent cofacet."""
    for edge in cofacet_edges:
        _add_vertex_or_edge(edges, column.chain, edge, edges.length[edge])


@kernel(inline=False)
def cancel_apparent_pivot(skeleton: Skeleton, cell_table: CellTable, column: WorkingColumn) -> int:
    """Cancel a popped pivot by adding the other facets of its apparent cofacet. Return the cofacet's extra vertex."""
    adjacency, edges, lune = skeleton.adjacency, skeleton.edges, skeleton.lune
    pivot = column.chain.simplex[PIVOT_INDEX]
    edge, vertex_count = pivot[0], decode_vertices(edges, pivot, column.sites)
    lunes.compute_lune(adjacency, edges, lune, edge)
    for level in range(vertex_count - 2):
        lunes.restrict_to_neighbors(adjacency, edges, lune, skeleton.marks, edge, level, column.sites[level + 2])
    members = lune.members[vertex_count - 2, : lune.member_count[vertex_count - 2]]
    column.sites[vertex_count] = lunes.find_first_member(adjacency, edges, lune.later_half_edge, members)
    _add_facets(adjacency, edges, cell_table, column, vertex_count + 1, vertex_count)
    return int(column.sites[vertex_count])


@kernel
def _add_vertex_or_edge(edges: EdgeTable, chain: TermList, vertex_or_edge: int, value: float) -> None:
    encode_vertex_or_edge(vertex_or_edge, chain.simplex[NEW_INDEX])
    terms.push_term(chain, edges, value)


@kernel(inline=False)
def _add_facets(
    adjacency: SortedAdjacency,
    edges: EdgeTable,
    cell_table: CellTable,
    column: WorkingColumn,
    vertex_count: int,
    facet_count: int,
) -> None:
    """Add the facets of the simplex `column.sites[:vertex_count]` that omit one of its first `facet_count` vertices."""
    for vertex in range(vertex_count):
        for other in range(vertex):
            half_edge = find_half_edge(adjacency, column.sites[vertex], column.sites[other])
            column.edge_matrix[vertex, other] = column.edge_matrix[other, vertex] = adjacency.edge[half_edge]
    facet = column.chain.simplex[NEW_INDEX]
    for omitted in range(facet_count):
        _encode_facet(edges, column.edge_matrix, vertex_count, omitted, facet)
        cell = cells.find_cell(cell_table, facet)
        terms.push_term(column.chain, edges, edges.length[facet[0]] if cell == NONE else cell_table.value[cell])


@kernel
def _encode_facet(
    edges: EdgeTable, edge_matrix: Int32Array2D, vertex_count: int, omitted: int, out: Int32Array
) -> None:
    """Write the facet without vertex `omitted` to `out`: its last edge, then the other vertices' entry edges."""
    source = target = NONE
    for vertex in range(vertex_count):
        for other in range(vertex):
            if vertex == omitted or other == omitted:
                continue
            if source == NONE or is_edge_before(edges, edge_matrix[source, target], edge_matrix[vertex, other]):
                source, target = vertex, other
    encode_vertex_or_edge(edge_matrix[source, target], out)
    size = 1
    for vertex in range(vertex_count):
        if vertex != omitted and vertex != source and vertex != target:
            source_edge, target_edge = edge_matrix[source, vertex], edge_matrix[target, vertex]
            entry_edge = target_edge if is_edge_before(edges, source_edge, target_edge) else source_edge
            index = size
            while is_edge_before(edges, out[index - 1], entry_edge):
                out[index] = out[index - 1]
                index -= 1
            out[index] = entry_edge
            size += 1
