"""A tournament tree over the bars of one dimension, which lists the longest in O(log n) each, regardless of ties.

A bar is identified by its birth cell. Bars of equal length are ordered by their birth in the filtration.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.homology.boundary_matrix import BoundaryMatrix
from incluster.algorithms.homology.cells import CellTable
from incluster.algorithms.homology.edges import EdgeTable, decode_vertices, is_simplex_before
from incluster.runtime.arrays import NONE, Float64Array, Float64Array2D, Int32Array, Int32Array2D, create_int32_array
from incluster.runtime.jit import kernel
from incluster.runtime.polling import poll_interrupts


class BarTournament(NamedTuple):
    """Node i of `tournament_tree` is the first in bar order of nodes 2i and 2i + 1.

    The second half of that array has one leaf per cell: the cell if a bar is born there, or else `NONE`.
    """

    dimension: int
    tolerance: float  # A bar's length must exceed this fraction of its death value.
    death: Float64Array  # Per cell.
    tournament_tree: Int32Array


def create_bar_tournament(dimension: int, tolerance: float, cell_capacity: int) -> BarTournament:
    return BarTournament(dimension, tolerance, np.zeros(cell_capacity), create_int32_array(2 * cell_capacity, NONE))


def get_birth_cells(tournament: BarTournament) -> Int32Array:
    """Return the leaves: for each cell, its index if a bar is born there, or else `NONE`."""
    return tournament.tournament_tree[len(tournament.death) :]


@kernel
def update_bars(
    tournament: BarTournament, edges: EdgeTable, cells: CellTable, matrix: BoundaryMatrix, changed_cells: Int32Array
) -> None:
    for cell in changed_cells:
        birth, death_cell = cells.value[cell], matrix.death_cell[cell]
        death = tournament.death[cell] = np.inf if death_cell == NONE else cells.value[death_cell]
        is_birth_cell = cells.dimension[cell] == tournament.dimension and matrix.pivot[cell] == NONE and birth < np.inf
        is_bar = is_birth_cell and (death_cell == NONE or death - birth > tournament.tolerance * death)
        tournament.tournament_tree[len(tournament.death) + cell] = cell if is_bar else NONE
    for index, cell in enumerate(changed_cells):
        poll_interrupts(index, 4096)
        _update_ancestors(tournament, edges, cells, cell)


@kernel
def list_longest_bars(tournament: BarTournament, edges: EdgeTable, cells: CellTable, out: Int32Array) -> int:
    """Write the birth cells of up to `len(out)` longest bars to `out`, in order, and return their count."""
    count, first_leaf = 0, len(tournament.death)
    while count < len(out) and tournament.tournament_tree[1] != NONE:
        poll_interrupts(count, 4096)
        birth_cell = out[count] = tournament.tournament_tree[1]
        tournament.tournament_tree[first_leaf + birth_cell] = NONE
        _update_ancestors(tournament, edges, cells, birth_cell)
        count += 1
    for index, birth_cell in enumerate(out[:count]):
        poll_interrupts(index, 4096)
        tournament.tournament_tree[first_leaf + birth_cell] = birth_cell
        _update_ancestors(tournament, edges, cells, birth_cell)
    return count


@kernel(inline=False)
def _update_ancestors(tournament: BarTournament, edges: EdgeTable, cells: CellTable, cell: int) -> None:
    """Recompute the ancestors of the leaf of `cell`, up to the first that it cannot affect."""
    winner, node = tournament.tournament_tree, (len(tournament.death) + cell) >> 1
    while node:
        left, right, previous = winner[2 * node], winner[2 * node + 1], winner[node]
        is_left_first = right == NONE or (left != NONE and _is_bar_before(tournament, edges, cells, left, right))
        winner[node] = left if is_left_first else right
        node = 0 if previous == winner[node] != cell else node >> 1


@kernel
def _is_bar_before(tournament: BarTournament, edges: EdgeTable, cells: CellTable, cell: int, other: int) -> bool:
    key = cells.value[cell] - tournament.death[cell], cells.value[cell], tournament.death[cell]
    other_key = cells.value[other] - tournament.death[other], cells.value[other], tournament.death[other]
    if key != other_key:
        return bool(key < other_key)
    return is_simplex_before(edges, cells.simplex[cell], cells.simplex[other])


@kernel
def export_bars(
    edges: EdgeTable,
    cells: CellTable,
    death_cell: Int32Array,
    birth_cells: Int32Array,
    values: Float64Array2D,
    sites: Int32Array2D,
) -> None:
    """Write a row of `values` and of `sites` for each of `birth_cells`.

    `values` gets the birth and death. `sites` gets the vertices of the birth simplex, then those of the death simplex,
    or padding if the bar is infinite.
    """
    for row in range(len(birth_cells)):
        vertex_count = decode_vertices(edges, cells.simplex[birth_cells[row]], sites[row])
        values[row, 0], values[row, 1] = cells.value[birth_cells[row]], np.inf
        sites[row, vertex_count:] = sites[row, 0]
        paired_cell = death_cell[birth_cells[row]]
        if paired_cell != NONE:
            values[row, 1] = cells.value[paired_cell]
            decode_vertices(edges, cells.simplex[paired_cell], sites[row, vertex_count:])
