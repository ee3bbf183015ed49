"""Maintenance of the cells: adding or removing a site marks the affected blocks stale, and they are searched again.

A block without cells stores a certificate: the *dominators*, a connected dominating set of its lune that starts with
the lune's first member. The block is unchanged by the removal of a member that is not a dominator, and by the insertion
of one that follows the first member and is adjacent to a dominator.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.homology import boundary_matrix, cells, clique_enumeration, lunes, status, terms
from incluster.algorithms.homology.boundary_matrix import BoundaryMatrix
from incluster.algorithms.homology.cells import CellTable
from incluster.algorithms.homology.clique_enumeration import CliqueSearch, Skeleton
from incluster.algorithms.homology.edges import EdgeTable
from incluster.algorithms.homology.sorted_adjacency import (
    SortedAdjacency,
    add_half_edge,
    compute_list_capacity,
    get_half_edges,
    get_half_edges_reversed,
    relocate_adjacency_list,
    remove_half_edge,
)
from incluster.algorithms.homology.terms import TermList
from incluster.data_structures import free_list, stack
from incluster.data_structures.adjacency import AdjacencyLists, get_edge_range
from incluster.data_structures.dirty_set import mark_dirty
from incluster.data_structures.free_list import FreeList
from incluster.data_structures.growth import grow_fields
from incluster.data_structures.stack import Stack
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, Int32Array2D
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.runtime.polling import poll_interrupts

MAX_DOMINATORS = 4
_STALE = -2


@cache_unboxing
class CertificateTable(NamedTuple):
    """An edge is in `stale_edges` exactly if its first dominator is `_STALE`."""

    free_list: FreeList  # Of edge indices.
    # Per edge, padded with the first dominator, which is `NONE` if there is no certificate.
    dominators: Int32Array2D
    # Per edge, the later and the earlier edge to the first member of its lune; `NONE` if the edge is a cell.
    apparent_cofacet_edges: Int32Array2D
    stale_edges: Stack
    distance_buffer: Float64Array  # Scratch, per site; infinite between calls.


def create_certificate_table() -> CertificateTable:
    return CertificateTable(
        free_list=free_list.create_free_list(),
        dominators=np.zeros((0, MAX_DOMINATORS), np.int32),
        apparent_cofacet_edges=np.zeros((0, 2), np.int32),
        stale_edges=stack.create_stack(),
        distance_buffer=np.zeros(0),
    )


def grow_certificate_table(certificates: CertificateTable, edge_capacity: int) -> CertificateTable:
    return grow_fields(certificates, edge_capacity, "free_list", "dominators", "apparent_cofacet_edges", "stale_edges")


@kernel
def remove_sites(
    skeleton: Skeleton, certificates: CertificateTable, cell_table: CellTable, matrix: BoundaryMatrix, sites: Int32Array
) -> None:
    """Remove `sites` from the complex. Their edge indices stay allocated until `update_stale_blocks`."""
    adjacency = skeleton.adjacency
    for site in sites:
        _invalidate_affected_blocks(adjacency, skeleton.edges, certificates, site, False)
        for half_edge in get_half_edges(adjacency, site):
            remove_half_edge(adjacency, adjacency.target[half_edge], site)
            _mark_stale(certificates, adjacency.edge[half_edge])
            skeleton.edges.endpoints[adjacency.edge[half_edge], 0] = NONE
        adjacency.degree[site] = adjacency.capacity[site] = 0
        _delete_cell(cell_table, matrix, cell_table.vertex_cell[site])


@kernel
def add_sites(
    skeleton: Skeleton,
    certificates: CertificateTable,
    cell_table: CellTable,
    matrix: BoundaryMatrix,
    graph: AdjacencyLists,
    sites: Int32Array,
    is_bulk_load: bool,
) -> int:
    """Add each of `sites` that is not in the complex, with its edges to the sites that are. Return a status code.

    If `is_bulk_load`, every block is already stale, and the caller must sort the adjacency lists afterward.
    """
    adjacency = skeleton.adjacency
    for index, site in enumerate(sites):
        if adjacency.capacity[site]:
            continue
        poll_interrupts(index, 256)
        if adjacency.pool_size[0] + _count_required_half_edges(adjacency, graph, site) > len(adjacency.target):
            return status.NEEDS_HALF_EDGES
        if cells.is_full(cell_table):
            return status.NEEDS_CELLS
        mark_dirty(matrix.changed_cells, cells.add_vertex(cell_table, site))
        _add_incident_edges(adjacency, skeleton.edges, certificates, graph, site, not is_bulk_load)
        if not is_bulk_load:
            _invalidate_affected_blocks(adjacency, skeleton.edges, certificates, site, True)
    return status.DONE


@kernel
def update_stale_blocks(
    skeleton: Skeleton,
    search: CliqueSearch,
    certificates: CertificateTable,
    cell_table: CellTable,
    matrix: BoundaryMatrix,
) -> int:
    """Search the stale blocks, and return a status code. A cell that is found again keeps its column."""
    skeleton.lune.neighbor_index.site[0] = NONE
    simplices = search.simplices
    while certificates.stale_edges.size[0]:
        edge = certificates.stale_edges.items[certificates.stale_edges.size[0] - 1]
        simplices.size[0] = 0
        is_live = skeleton.edges.endpoints[edge, 0] != NONE
        is_resolved_at_root = is_live and clique_enumeration.enumerate_block(skeleton, search, edge)
        if not terms.get_free_capacity(simplices):
            return status.NEEDS_SIMPLICES
        has_cells = simplices.size[0] > 0 or cell_table.by_edge.head[edge] != NONE
        if has_cells and not _replace_block_cells(cell_table, matrix, simplices, edge, skeleton.edges.length[edge]):
            return status.NEEDS_CELLS
        stack.pop_item(certificates.stale_edges)
        certificates.dominators[edge, 0] = certificates.apparent_cofacet_edges[edge, 0] = NONE
        if not is_live:
            free_list.release_slot(certificates.free_list, edge)
        elif skeleton.lune.member_count[0] and not search.lists_all_simplices:
            _store_certificate(skeleton, certificates, edge, is_resolved_at_root and simplices.size[0] == 0)
    return status.DONE


@kernel
def _mark_stale(certificates: CertificateTable, edge: int) -> None:
    if certificates.dominators[edge, 0] != _STALE:
        certificates.dominators[edge, 0] = _STALE
        stack.push_item(certificates.stale_edges, edge)


@kernel
def _count_required_half_edges(adjacency: SortedAdjacency, graph: AdjacencyLists, site: int) -> int:
    """Return the pool entries needed for the list of `site`, and to relocate its neighbors' full lists."""
    count = compute_list_capacity(graph.degree[site])
    for graph_edge in get_edge_range(graph, site):
        neighbor = graph.target[graph_edge]
        is_full = 0 < adjacency.capacity[neighbor] == adjacency.degree[neighbor]
        count += compute_list_capacity(graph.degree[neighbor]) if is_full else 0
    return count


@kernel
def _add_incident_edges(
    adjacency: SortedAdjacency,
    edges: EdgeTable,
    certificates: CertificateTable,
    graph: AdjacencyLists,
    site: int,
    keep_sorted: bool,
) -> None:
    relocate_adjacency_list(adjacency, adjacency, site, graph.degree[site])
    for graph_edge in get_edge_range(graph, site):
        neighbor = graph.target[graph_edge]
        if adjacency.capacity[neighbor]:
            if adjacency.capacity[neighbor] == adjacency.degree[neighbor]:
                relocate_adjacency_list(adjacency, adjacency, neighbor, graph.degree[neighbor])
            edge, length = free_list.allocate_slot(certificates.free_list), graph.length[graph_edge]
            edges.endpoints[edge, 0], edges.endpoints[edge, 1], edges.length[edge] = site, neighbor, length
            add_half_edge(adjacency, edges, site, neighbor, edge, length, keep_sorted)
            add_half_edge(adjacency, edges, neighbor, site, edge, length, keep_sorted)
            _mark_stale(certificates, edge)


@kernel
def _invalidate_affected_blocks(
    adjacency: SortedAdjacency, edges: EdgeTable, certificates: CertificateTable, site: int, is_insertion: bool
) -> None:
    """Mark stale each block whose lune may contain `site`, unless its certificate stays valid. A tie invalidates it."""
    distance_to_site = certificates.distance_buffer
    for half_edge in get_half_edges(adjacency, site):
        distance_to_site[adjacency.target[half_edge]] = adjacency.length[half_edge]
    for half_edge in get_half_edges(adjacency, site):
        poll_interrupts(half_edge, 512)
        entry_length, neighbor = adjacency.length[half_edge], adjacency.target[half_edge]
        for outer_half_edge in get_half_edges_reversed(adjacency, neighbor):
            if adjacency.length[outer_half_edge] < entry_length:
                break
            if distance_to_site[adjacency.target[outer_half_edge]] > entry_length:
                continue
            edge, is_dominator, dominator_distance = adjacency.edge[outer_half_edge], False, np.inf
            is_valid = certificates.dominators[edge, 0] >= 0
            if is_valid:
                for index in range(MAX_DOMINATORS):
                    is_dominator |= certificates.dominators[edge, index] == site
                    dominator_distance = min(dominator_distance, distance_to_site[certificates.dominators[edge, index]])
                if is_insertion:
                    is_dominated = dominator_distance < adjacency.length[outer_half_edge]
                    first_entry_edge = certificates.apparent_cofacet_edges[edge, 0]
                    is_valid = is_dominated and edges.length[first_entry_edge] < entry_length
            if is_dominator or not is_valid:
                _mark_stale(certificates, edge)
    for half_edge in get_half_edges(adjacency, site):
        distance_to_site[adjacency.target[half_edge]] = np.inf


@kernel
def _store_certificate(skeleton: Skeleton, certificates: CertificateTable, edge: int, has_dominators: bool) -> None:
    adjacency, lune, dominators = skeleton.adjacency, skeleton.lune, skeleton.lune_components.dominators
    if has_dominators:
        first_member = dominators.items[0]
    else:
        members = lune.members[0, : lune.member_count[0]]
        first_member = lunes.find_first_member(adjacency, skeleton.edges, lune.later_half_edge, members)
    certificates.apparent_cofacet_edges[edge, 0] = adjacency.edge[lune.later_half_edge[first_member]]
    certificates.apparent_cofacet_edges[edge, 1] = adjacency.edge[lune.earlier_half_edge[first_member]]
    if has_dominators and dominators.size[0] <= MAX_DOMINATORS:
        for index in range(MAX_DOMINATORS):
            certificates.dominators[edge, index] = dominators.items[index if index < dominators.size[0] else 0]


@kernel(inline=False)
def _replace_block_cells(
    cell_table: CellTable, matrix: BoundaryMatrix, simplices: TermList, edge: int, length: float
) -> bool:
    """Replace the cells of the block of `edge` with `simplices`. Return False if `cell_table` is full."""
    cell_table.epoch[0] += 1
    for index in range(simplices.size[0]):
        cell = cells.find_cell(cell_table, simplices.simplex[index])
        if cell == NONE:
            if cells.is_full(cell_table):
                return False
            cell = cells.add_cell(cell_table, simplices.simplex[index], length)
            mark_dirty(matrix.changed_cells, cell)
        cell_table.visited_epoch[cell] = cell_table.epoch[0]
    cell = cell_table.by_edge.head[edge]
    while cell != NONE:
        next_cell = cell_table.by_edge.next[cell]
        if cell_table.visited_epoch[cell] != cell_table.epoch[0]:
            _delete_cell(cell_table, matrix, cell)
        cell = next_cell
    return True


@kernel
def _delete_cell(cell_table: CellTable, matrix: BoundaryMatrix, cell: int) -> None:
    if matrix.death_cell[cell] != NONE:
        boundary_matrix.unpair_column(matrix, matrix.death_cell[cell])
    boundary_matrix.reset_column(matrix, cell)
    cells.remove_cell(cell_table, cell)
