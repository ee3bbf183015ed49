"""The reduced boundary matrix, and the dependencies of each column's reduction.

A column is the boundary of its cell plus boundaries of earlier simplices. Insertions preserve that, and it fails only
if one of those simplices loses a vertex. So a column records its *sources*, the vertices and columns that its reduction
used, and is reset when one of them is. A column that reduced to zero has sources too.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.homology import terms
from incluster.algorithms.homology.terms import TermList
from incluster.data_structures import free_list, linked_lists, stack
from incluster.data_structures.dirty_set import DirtySet, create_dirty_set, mark_dirty
from incluster.data_structures.free_list import FreeList
from incluster.data_structures.growth import grow_fields
from incluster.data_structures.linked_lists import LinkedLists
from incluster.data_structures.stack import Stack
from incluster.runtime.arrays import NONE, Int32Array, Int64Array, create_int32_array, create_ref
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing

UNREDUCED = -1
"""The size of a column that is still its cell's boundary."""


class ColumnDependencies(NamedTuple):
    """Each (source, column) pair is in one list of `by_source` and one of `by_column`."""

    free_list: FreeList
    source: Int32Array
    column: Int32Array
    by_source: LinkedLists
    by_column: LinkedLists


@cache_unboxing
class BoundaryMatrix(NamedTuple):
    """The arrays are per cell. A column with a `death_cell` would become zero, so it stays `UNREDUCED` (clearing)."""

    pivot: Int32Array  # The birth cell that this cell is paired with, or `NONE`.
    death_cell: Int32Array  # The cell whose pivot is this cell, or `NONE`.
    start: Int64Array  # The index in `pool` of the column's `size` terms, which are in reverse filtration order.
    size: Int32Array
    pool: TermList
    dependencies: ColumnDependencies
    changed_cells: DirtySet  # The cells whose column or bar may have changed since the last read.
    reset_stack: Stack  # Scratch.


def create_boundary_matrix(width: int) -> BoundaryMatrix:
    dependencies = ColumnDependencies(
        free_list=free_list.create_free_list(),
        source=create_int32_array(),
        column=create_int32_array(),
        by_source=linked_lists.create_linked_lists(),
        by_column=linked_lists.create_linked_lists(),
    )
    return BoundaryMatrix(
        pivot=create_int32_array(),
        death_cell=create_int32_array(),
        start=np.zeros(0, np.int64),
        size=create_int32_array(),
        pool=terms.create_term_list(0, width),
        dependencies=dependencies,
        changed_cells=create_dirty_set(),
        reset_stack=stack.create_stack(),
    )


def grow_boundary_matrix(matrix: BoundaryMatrix, cell_capacity: int) -> BoundaryMatrix:
    grown = grow_fields(matrix, cell_capacity, "start", "changed_cells", pivot=NONE, death_cell=NONE, size=UNREDUCED)
    dependencies = _grow_dependency_table(matrix.dependencies, cell_capacity, 0)
    return grown._replace(dependencies=dependencies, reset_stack=stack.create_stack(cell_capacity))


def grow_dependencies(matrix: BoundaryMatrix, capacity: int) -> BoundaryMatrix:
    return matrix._replace(dependencies=_grow_dependency_table(matrix.dependencies, 0, capacity))


def _grow_dependency_table(dependencies: ColumnDependencies, cell_capacity: int, capacity: int) -> ColumnDependencies:
    return grow_fields(dependencies, capacity, "free_list", "source", "column")._replace(
        by_source=linked_lists.grow_linked_lists(dependencies.by_source, cell_capacity, capacity),
        by_column=linked_lists.grow_linked_lists(dependencies.by_column, cell_capacity, capacity),
    )


def compact_term_pool(matrix: BoundaryMatrix, extra_term_count: int) -> BoundaryMatrix:
    """Return `matrix` with a compacted pool that has capacity for at least `extra_term_count` more terms."""
    sizes = np.maximum(matrix.size, 0)
    start = sizes.cumsum(dtype=np.int64) - sizes
    live_terms = np.repeat(matrix.start - start, sizes) + np.arange(sizes.sum())
    pool = TermList(create_ref(len(live_terms)), matrix.pool.value[live_terms], matrix.pool.simplex[live_terms])
    capacity = 2 * (len(live_terms) + len(start)) + extra_term_count
    return matrix._replace(start=start, pool=grow_fields(pool, capacity, "value", "simplex"))


@kernel
def needs_reduction(matrix: BoundaryMatrix, column: int) -> bool:
    """Return whether `column`, which must not be a vertex, is nonzero and unpaired."""
    return bool(matrix.size[column] != 0 and matrix.pivot[column] == NONE and matrix.death_cell[column] == NONE)


@kernel
def add_dependency(dependencies: ColumnDependencies, column: int, source: int) -> None:
    dependency = free_list.allocate_slot(dependencies.free_list)
    dependencies.source[dependency], dependencies.column[dependency] = source, column
    linked_lists.push_front(dependencies.by_source, source, dependency)
    linked_lists.push_front(dependencies.by_column, column, dependency)


@kernel
def unpair_column(matrix: BoundaryMatrix, column: int) -> None:
    """Remove the pairing of `column` with its pivot. The column keeps its terms."""
    pivot = matrix.pivot[column]
    mark_dirty(matrix.changed_cells, column)
    if pivot != NONE:
        matrix.pivot[column] = matrix.death_cell[pivot] = NONE
        mark_dirty(matrix.changed_cells, pivot)


@kernel(inline=False)
def reset_column(matrix: BoundaryMatrix, source: int) -> None:
    """Undo the reduction of `source`, and of every column that transitively depends on it."""
    dependencies = matrix.dependencies
    matrix.size[source] = UNREDUCED
    stack.push_item(matrix.reset_stack, source)
    while matrix.reset_stack.size[0]:
        column = stack.pop_item(matrix.reset_stack)
        unpair_column(matrix, column)
        while dependencies.by_column.head[column] != NONE:
            dependency = dependencies.by_column.head[column]
            linked_lists.unlink_item(dependencies.by_column, column, dependency)
            linked_lists.unlink_item(dependencies.by_source, dependencies.source[dependency], dependency)
            free_list.release_slot(dependencies.free_list, dependency)
        dependency = dependencies.by_source.head[column]
        while dependency != NONE:
            if matrix.size[dependencies.column[dependency]] != UNREDUCED:
                matrix.size[dependencies.column[dependency]] = UNREDUCED
                stack.push_item(matrix.reset_stack, dependencies.column[dependency])
            dependency = dependencies.by_source.next[dependency]
