"""Persistence reduction that accepts its columns in any order.

A column is reduced by earlier columns. If its pivot is that of a later column, it takes over the pivot, and the later
column's reduction resumes. Every reduced matrix has the same pivots, so the bars are exact.
"""

from typing import NamedTuple

from incluster.algorithms.homology import boundaries, boundary_matrix, cells, status, terms
from incluster.algorithms.homology.boundaries import WorkingColumn
from incluster.algorithms.homology.boundary_matrix import UNREDUCED, BoundaryMatrix
from incluster.algorithms.homology.cells import CellTable
from incluster.algorithms.homology.clique_enumeration import Skeleton
from incluster.algorithms.homology.edges import EdgeTable, copy_simplex, get_opposite_vertex, is_simplex_before
from incluster.algorithms.homology.terms import NEW_INDEX, PIVOT_INDEX, ROOT_INDEX, TermList
from incluster.data_structures import heap, stack
from incluster.data_structures.dirty_set import mark_dirty
from incluster.data_structures.heap import IndexedHeap
from incluster.data_structures.stack import Stack
from incluster.runtime.arrays import NONE, Int32Array2D, Int64Ref, create_ref
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.runtime.polling import poll_interrupts

OVERFLOW = -2
_COLUMNS_PER_BATCH = 8192


@cache_unboxing
class ReductionState(NamedTuple):
    working_column: WorkingColumn
    column_queue: IndexedHeap
    sources: Stack  # The vertices and columns that the working column depends on.
    step_count: Int64Ref


def create_reduction_state(max_dim: int) -> ReductionState:
    working_column = boundaries.create_working_column(max_dim)
    return ReductionState(working_column, heap.create_heap(), stack.create_stack(), create_ref())


def grow_reduction_state(state: ReductionState, cell_capacity: int) -> ReductionState:
    return state._replace(column_queue=heap.create_heap(cell_capacity), sources=stack.create_stack(cell_capacity))


@kernel
def reduce_columns(
    skeleton: Skeleton,
    cofacet_edges: Int32Array2D,
    cell_table: CellTable,
    matrix: BoundaryMatrix,
    state: ReductionState,
) -> int:
    """Reduce the changed columns, and return a status code. Higher dimensions go first, to clear lower columns."""
    queue, step_limit = state.column_queue, state.step_count[0] + status.MAX_STEPS_PER_CALL
    queue.size[0] = 0
    skeleton.lune.neighbor_index.site[0] = NONE
    for dimension in range(cell_table.simplex.shape[1], 0, -1):
        cursor = 0
        while queue.size[0] or cursor < matrix.changed_cells.members.size[0]:
            if queue.size[0] == 0:
                cursor = _queue_unreduced_columns(cell_table, matrix, queue, dimension, cursor)
                continue
            if state.step_count[0] > step_limit:
                return status.PAUSED
            status_code = _reduce_column(skeleton, cofacet_edges, cell_table, matrix, state, heap.pop_min(queue))
            if status_code != status.DONE:
                return status_code
    return status.DONE


@kernel
def _queue_unreduced_columns(
    cell_table: CellTable, matrix: BoundaryMatrix, queue: IndexedHeap, dimension: int, cursor: int
) -> int:
    """Queue the next batch of changed cells from `cursor`, and return the new cursor.

    The cells of a batch are close together, and that locality matters more than a strict filtration order.
    """
    while cursor < matrix.changed_cells.members.size[0] and queue.size[0] < _COLUMNS_PER_BATCH:
        column = matrix.changed_cells.members.items[cursor]
        if cell_table.dimension[column] == dimension and boundary_matrix.needs_reduction(matrix, column):
            heap.set_key(queue, column, cell_table.value[column])
        cursor += 1
    return cursor


@kernel
def _reduce_column(
    skeleton: Skeleton,
    cofacet_edges: Int32Array2D,
    cell_table: CellTable,
    matrix: BoundaryMatrix,
    state: ReductionState,
    column: int,
) -> int:
    working_column = state.working_column
    working_column.chain.size[0], state.sources.size[0] = ROOT_INDEX, 0
    cell_table.epoch[0] += 1
    if matrix.size[column] == UNREDUCED:
        boundaries.add_boundary(
            skeleton.adjacency, skeleton.edges, cell_table, working_column, cell_table.simplex[column]
        )
    elif not _add_column(working_column.chain, skeleton.edges, matrix, column, 0):
        return status.NEEDS_CHAIN
    pivot = find_next_pivot(skeleton, cofacet_edges, cell_table, matrix, state, column)
    if pivot == OVERFLOW:
        return status.NEEDS_CHAIN
    if working_column.chain.size[0] > terms.get_free_capacity(matrix.pool):
        return status.NEEDS_TERMS
    dependencies = matrix.dependencies
    if dependencies.free_list.allocated_count[0] + state.sources.size[0] > len(dependencies.source):
        return status.NEEDS_DEPENDENCIES
    while state.sources.size[0]:
        boundary_matrix.add_dependency(dependencies, column, stack.pop_item(state.sources))
    _store_column(working_column.chain, skeleton.edges, matrix, column, pivot != NONE)
    if pivot != NONE:
        later_column = matrix.death_cell[pivot]
        if later_column != NONE:
            boundary_matrix.unpair_column(matrix, later_column)
            heap.set_key(state.column_queue, later_column, cell_table.value[later_column])
        elif matrix.size[pivot] != UNREDUCED:
            boundary_matrix.reset_column(matrix, pivot)
        matrix.pivot[column], matrix.death_cell[pivot] = pivot, column
        mark_dirty(matrix.changed_cells, pivot)
    return status.DONE


@kernel
def find_next_pivot(
    skeleton: Skeleton,
    cofacet_edges: Int32Array2D,
    cell_table: CellTable,
    matrix: BoundaryMatrix,
    state: ReductionState,
    column: int,
) -> int:
    """Pop the chain's first pivot that no simplex before `column` cancels, and return its cell.

    Return `NONE` if the chain reduces to zero, or `OVERFLOW` if it exceeds its capacity.
    """
    working_column, edges = state.working_column, skeleton.edges
    chain, simplex = working_column.chain, working_column.chain.simplex[PIVOT_INDEX]
    while terms.pop_pivot(chain, edges):
        state.step_count[0] += 1
        poll_interrupts(state.step_count[0], 1021)  # The count skips values, so the period is prime.
        if terms.get_free_capacity(chain) < len(working_column.sites):
            return OVERFLOW
        is_apparent_edge = cell_table.dimension[column] == 2 and cofacet_edges[simplex[0], 0] != NONE
        pivot = NONE if is_apparent_edge else cells.find_cell(cell_table, simplex)
        if is_apparent_edge:
            source = cell_table.vertex_cell[get_opposite_vertex(edges, simplex[0], cofacet_edges[simplex[0], 0])]
            boundaries.cancel_apparent_edge(edges, working_column, cofacet_edges[simplex[0]])
        elif pivot == NONE:
            source = cell_table.vertex_cell[boundaries.cancel_apparent_pivot(skeleton, cell_table, working_column)]
        else:
            source = matrix.death_cell[pivot]
            if source == NONE or not _is_cell_before(cell_table, edges, source, column):
                return pivot
            if not _add_column(chain, edges, matrix, source, 1):
                return OVERFLOW
            state.step_count[0] += matrix.size[source]
        if cell_table.visited_epoch[source] != cell_table.epoch[0]:
            cell_table.visited_epoch[source] = cell_table.epoch[0]
            stack.push_item(state.sources, source)
    return NONE


@kernel
def _add_column(chain: TermList, edges: EdgeTable, matrix: BoundaryMatrix, column: int, skip_count: int) -> bool:
    """Add `column`, without its first `skip_count` terms, to `chain`. Return False if `chain` is too small."""
    if terms.get_free_capacity(chain) < matrix.size[column]:
        return False
    for index in range(matrix.start[column] + skip_count, matrix.start[column] + matrix.size[column]):
        poll_interrupts(index, 4096)
        copy_simplex(chain.simplex[NEW_INDEX], matrix.pool.simplex[index])
        terms.push_term(chain, edges, matrix.pool.value[index])
    return True


@kernel
def _store_column(chain: TermList, edges: EdgeTable, matrix: BoundaryMatrix, column: int, has_pivot: bool) -> None:
    pool = matrix.pool
    matrix.start[column] = pool.size[0]
    while has_pivot:
        terms.copy_term(pool, pool.size[0], chain, PIVOT_INDEX)
        pool.size[0] += 1
        has_pivot = terms.pop_pivot(chain, edges)
    matrix.size[column] = pool.size[0] - matrix.start[column]


@kernel
def _is_cell_before(cell_table: CellTable, edges: EdgeTable, cell: int, other: int) -> bool:
    if cell_table.value[cell] != cell_table.value[other]:
        return bool(cell_table.value[cell] < cell_table.value[other])
    return is_simplex_before(edges, cell_table.simplex[cell], cell_table.simplex[other])
