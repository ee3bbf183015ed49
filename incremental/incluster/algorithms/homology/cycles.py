"""Representative cycles of H1 bars. They depend only on the live points, not on the order of reduction."""

from collections import defaultdict

import numpy as np

from incluster.algorithms.homology import boundaries, cells, status
from incluster.algorithms.homology.complex_tables import ComplexTables
from incluster.algorithms.homology.edges import EdgeTable
from incluster.algorithms.homology.reduction import OVERFLOW, find_next_pivot
from incluster.algorithms.homology.sorted_adjacency import SortedAdjacency, get_half_edges, half_edge_precedes
from incluster.algorithms.homology.terms import ROOT_INDEX
from incluster.runtime.arrays import NONE, Int32Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.store.keys import Key

SitePair = tuple[int, int]


def find_birth_cell(tables: ComplexTables, site: int, other_site: int) -> int:
    """Return the cell of the edge between `site` and `other_site`, or `NONE`."""
    adjacency = tables.skeleton.adjacency
    half_edges = slice(adjacency.start[site], adjacency.start[site] + adjacency.degree[site])
    simplex = create_int32_array(tables.clique_search.max_dim + 1, NONE)
    for simplex[0] in adjacency.edge[half_edges][adjacency.target[half_edges] == other_site]:
        return cells.find_cell(tables.cells, simplex)
    return NONE


def find_representative_cycle(tables: ComplexTables, birth_cell: int) -> list[SitePair]:
    """Return the edges of a cycle for the bar born at `birth_cell`, starting with its birth edge."""
    death_cell, edges = tables.matrix.death_cell.item(birth_cell), tables.skeleton.edges
    if death_cell != NONE:
        while (chain := _compute_minimal_cycle(tables, death_cell)) is None:
            tables.handle_status(status.NEEDS_CHAIN)
        return [(source, target) for source, target in edges.endpoints[tables.cells.simplex[chain, 0]].tolist()]
    # No cycle with this last edge ever becomes a boundary, so choose one with the fewest edges.
    edge = tables.cells.simplex.item(birth_cell, 0)
    start, end = sorted(edges.endpoints[edge].tolist(), key=edges.space.rank.item)
    parent = create_int32_array(len(tables.cells.vertex_cell), NONE)
    _find_shortest_path(tables.skeleton.adjacency, edges, edge, start, end, parent, np.empty_like(parent))
    pairs = [(start, end)]
    while end != start:
        pairs.append((end, end := parent.item(end)))
    return pairs


def order_cycle_edges(pairs: list[tuple[Key, ...]]) -> list[tuple[Key, Key]]:
    """Orient and order a cycle's edges into closed walks, in which each edge starts where the previous one ends."""
    unused_neighbors: dict[Key, dict[Key, None]] = defaultdict(dict)
    for source, target in pairs:
        unused_neighbors[source][target] = unused_neighbors[target][source] = None
    ordered_edges = []
    for current, _ in pairs:
        while unused_neighbors[current]:
            successor = next(iter(unused_neighbors[current]))
            del unused_neighbors[current][successor], unused_neighbors[successor][current]
            ordered_edges.append((current, successor))
            current = successor
    return ordered_edges


def _compute_minimal_cycle(tables: ComplexTables, death_cell: int) -> list[int] | None:
    """Return the boundary of `death_cell`, fully reduced by earlier triangles; or None if the chain overflows."""
    skeleton, cell_table, state = tables.skeleton, tables.cells, tables.reduction_state
    column, cofacet_edges = state.working_column, tables.certificates.apparent_cofacet_edges
    column.chain.size[0], state.sources.size[0] = ROOT_INDEX, 0
    cell_table.epoch[0] += 1
    boundaries.add_boundary(skeleton.adjacency, skeleton.edges, cell_table, column, cell_table.simplex[death_cell])
    chain = []
    while (pivot := find_next_pivot(skeleton, cofacet_edges, cell_table, tables.matrix, state, death_cell)) >= 0:
        chain.append(pivot)
    return None if pivot == OVERFLOW else chain


@kernel
def _find_shortest_path(
    adjacency: SortedAdjacency, edges: EdgeTable, edge: int, start: int, end: int, parent: Int32Array, queue: Int32Array
) -> None:
    """Fill `parent` by a breadth-first search from `start` to `end`, over the edges that precede `edge`."""
    parent[start] = queue[0] = start
    queue_start, queue_end = 0, 1
    while parent[end] == NONE:
        for half_edge in get_half_edges(adjacency, queue[queue_start]):
            site = adjacency.target[half_edge]
            if parent[site] == NONE and half_edge_precedes(adjacency, edges, half_edge, edge, edges.length[edge]):
                parent[site], queue[queue_end] = queue[queue_start], site
                queue_end += 1
        queue_start += 1
