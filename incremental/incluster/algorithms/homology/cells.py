"""The stored simplices: every vertex, and those that `clique_enumeration` emits."""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.homology.edges import copy_simplex, encode_vertex_or_edge, get_dimension, is_same_simplex
from incluster.data_structures import free_list, linked_lists
from incluster.data_structures.free_list import FreeList
from incluster.data_structures.growth import grow_fields
from incluster.data_structures.linked_lists import LinkedLists
from incluster.metrics.ranks import hash_int64
from incluster.runtime.arrays import (
    NONE,
    Float64Array,
    Int32Array,
    Int32Array2D,
    Int64Array,
    Int64Ref,
    create_int32_array,
    create_ref,
)
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.store.tables import get_hash_bucket


@cache_unboxing
class CellTable(NamedTuple):
    free_list: FreeList
    dimension: Int32Array  # `NONE` in a free slot.
    value: Float64Array
    simplex: Int32Array2D
    vertex_cell: Int32Array
    # Neither list includes the vertices.
    by_simplex: LinkedLists  # A hash table.
    by_edge: LinkedLists  # One list per block.
    # Scratch: a cell is visited if its `visited_epoch` equals `epoch`.
    epoch: Int64Ref
    visited_epoch: Int64Array


def create_cell_table(width: int) -> CellTable:
    return CellTable(
        free_list=free_list.create_free_list(),
        dimension=create_int32_array(),
        value=np.zeros(0),
        simplex=np.zeros((0, width), np.int32),
        vertex_cell=create_int32_array(),
        by_simplex=linked_lists.create_linked_lists(1),
        by_edge=linked_lists.create_linked_lists(),
        epoch=create_ref(),
        visited_epoch=np.zeros(0, np.int64),
    )


def grow_cell_table(cells: CellTable, capacity: int) -> CellTable:
    grown = grow_fields(cells, capacity, "free_list", "value", "simplex", dimension=NONE)._replace(
        by_simplex=linked_lists.create_linked_lists(capacity, capacity),
        by_edge=linked_lists.grow_linked_lists(cells.by_edge, 0, capacity),
        visited_epoch=np.zeros(capacity, np.int64),
    )
    _rehash_cells(grown)
    return grown


def grow_edge_lists(cells: CellTable, edge_capacity: int) -> CellTable:
    return cells._replace(by_edge=linked_lists.grow_linked_lists(cells.by_edge, edge_capacity, 0))


@kernel
def is_full(cells: CellTable) -> bool:
    return bool(cells.free_list.allocated_count[0] == len(cells.value))


@kernel
def find_cell(cells: CellTable, simplex: Int32Array) -> int:
    """Return the cell of `simplex`, or `NONE` if it is not stored."""
    if simplex[0] < 0:
        return int(cells.vertex_cell[~simplex[0]])
    cell = cells.by_edge.head[simplex[0]]
    if cell == NONE or is_same_simplex(cells.simplex[cell], simplex):  # Few Rips blocks have a second cell.
        return int(cell)
    cell = cells.by_simplex.head[_get_simplex_bucket(cells.by_simplex, simplex)]
    while cell != NONE and not is_same_simplex(cells.simplex[cell], simplex):
        cell = cells.by_simplex.next[cell]
    return int(cell)


@kernel
def add_cell(cells: CellTable, simplex: Int32Array, value: float) -> int:
    cell = free_list.allocate_slot(cells.free_list)
    cells.dimension[cell], cells.value[cell] = get_dimension(simplex), value
    copy_simplex(cells.simplex[cell], simplex)
    linked_lists.push_front(cells.by_simplex, _get_simplex_bucket(cells.by_simplex, simplex), cell)
    linked_lists.push_front(cells.by_edge, simplex[0], cell)
    return cell


@kernel
def add_vertex(cells: CellTable, site: int) -> int:
    cell = cells.vertex_cell[site] = free_list.allocate_slot(cells.free_list)
    cells.dimension[cell], cells.value[cell] = 0, 0.0
    encode_vertex_or_edge(~site, cells.simplex[cell])
    return cell


@kernel
def remove_cell(cells: CellTable, cell: int) -> None:
    if cells.dimension[cell] > 0:
        linked_lists.unlink_item(cells.by_simplex, _get_simplex_bucket(cells.by_simplex, cells.simplex[cell]), cell)
        linked_lists.unlink_item(cells.by_edge, cells.simplex[cell, 0], cell)
    cells.dimension[cell] = NONE
    free_list.release_slot(cells.free_list, cell)


@kernel
def _get_simplex_bucket(buckets: LinkedLists, simplex: Int32Array) -> int:
    digest = 0
    for edge in simplex:
        digest = hash_int64(digest ^ int(edge))
    return get_hash_bucket(buckets, digest)


@kernel
def _rehash_cells(cells: CellTable) -> None:
    for cell in range(len(cells.value)):
        if cells.dimension[cell] > 0:
            linked_lists.push_front(cells.by_simplex, _get_simplex_bucket(cells.by_simplex, cells.simplex[cell]), cell)
