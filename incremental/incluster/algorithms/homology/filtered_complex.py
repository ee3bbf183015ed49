"""A filtered complex on the live sites, with its reduced boundary matrix."""

import numpy as np

from incluster.algorithms.homology import enclosing_balls, sorted_adjacency
from incluster.algorithms.homology.bar_tournament import (
    BarTournament,
    create_bar_tournament,
    export_bars,
    get_birth_cells,
    list_longest_bars,
    update_bars,
)
from incluster.algorithms.homology.complex_tables import ComplexTables
from incluster.algorithms.homology.complex_update import add_sites, remove_sites, update_stale_blocks
from incluster.algorithms.homology.dense_certification import certify_stale_blocks
from incluster.algorithms.homology.reduction import reduce_columns
from incluster.algorithms.incremental_state import ChangeSet, IncrementalState
from incluster.data_structures import adjacency, stack
from incluster.data_structures.adjacency import AdjacencyLists
from incluster.data_structures.dirty_set import clear_dirty_set
from incluster.runtime.arrays import NONE, Float64Array2D, Int32Array, Int32Array2D, create_int32_array
from incluster.runtime.jit import kernel
from incluster.store.store import Store

_LOCALITY_GROUP_SIZE = 24


class FilteredComplex(IncrementalState):
    tables: ComplexTables

    def __init__(self, store: Store, max_dim: int, is_cech: bool) -> None:
        super().__init__(store)
        self.max_dim, self.is_cech = max_dim, is_cech
        self.tolerance = enclosing_balls.VALUE_RTOL if is_cech else 0.0

    def rebuild_state(self) -> None:
        self.tables = tables = ComplexTables(self.store, self.max_dim, self.is_cech)
        self.ball_solver = enclosing_balls.create_ball_solver(self.max_dim, tables.graph_config.eps)
        self._tournaments: dict[int, BarTournament] = {}
        sites, graph = self.store.list_live_sites(), self.store.graph
        tables.grow_to_match_store()
        tables.reserve_cells(len(sites))
        self._add_sites(_sort_for_locality(graph, sites), is_bulk_load=True)
        sorted_adjacency.sort_adjacency_lists(tables.skeleton.adjacency, tables.skeleton.edges)
        if tables.certificates.stale_edges.size.item():
            tables.reserve_from_sample(stack.get_items(tables.certificates.stale_edges))
        self._update_stale_blocks()
        self._reduce_matrix(np.inf)
        self._rebuild_steps = tables.reduction_state.step_count.item()

    def repair_state(self, changes: ChangeSet) -> bool:
        tables, multiplicity = self.tables, self.store.multiplicity
        tables.grow_to_match_store()
        removed_sites, live_sites = [], []
        for site in changes.sites.tolist():
            if multiplicity.item(site):
                live_sites.append(site)
            elif changes.previous_multiplicity.item(site):
                removed_sites.append(site)
        if removed_sites:
            sites = np.array(removed_sites, np.int32)
            remove_sites(tables.skeleton, tables.certificates, tables.cells, tables.matrix, sites)
            self._update_stale_blocks()  # This must precede any reuse of the removed edges' indices.
        if live_sites:
            self._add_sites(np.array(live_sites, np.int32), is_bulk_load=False)
            self._update_stale_blocks()
        return self._reduce_matrix(self._rebuild_steps + len(tables.certificates.dominators))

    def get_diagram(self, dimension: int) -> Float64Array2D:
        """Return a (birth, death) row for each bar of `dimension`, in arbitrary order."""
        tournament = self._get_tournament(dimension)
        birth_cells = np.flatnonzero(get_birth_cells(tournament) != NONE)
        return np.column_stack([self.tables.cells.value[birth_cells], tournament.death[birth_cells]])

    def get_longest_bars(self, dimension: int, top: int | None) -> tuple[Float64Array2D, Int32Array2D]:
        """Return the `top` longest bars in order, or all if `top` is None, in the format of `export_bars`."""
        tournament, tables = self._get_tournament(dimension), self.tables
        birth_cells = tables.matrix.reset_stack.items[:top]  # Scratch space with one entry per cell.
        del self._tournaments[dimension]  # An interrupt would leave it without the bars listed so far.
        count = list_longest_bars(tournament, tables.skeleton.edges, tables.cells, birth_cells)
        self._tournaments[dimension] = tournament
        return self._export_bars(dimension, birth_cells[:count])

    def get_bar_born_at(self, dimension: int, cell: int) -> tuple[Float64Array2D, Int32Array2D]:
        """Return the bar born at `cell` in the format of `export_bars`, or empty arrays if there is none."""
        is_birth_cell = get_birth_cells(self._get_tournament(dimension))[cell] != NONE
        return self._export_bars(dimension, np.array([cell] if is_birth_cell else [], np.int32))

    def _export_bars(self, dimension: int, birth_cells: Int32Array) -> tuple[Float64Array2D, Int32Array2D]:
        tables, count = self.tables, len(birth_cells)
        values, sites = np.empty((count, 2)), np.empty((count, 2 * dimension + 3), np.int32)
        export_bars(tables.skeleton.edges, tables.cells, tables.matrix.death_cell, birth_cells, values, sites)
        return values, sites

    def _get_tournament(self, dimension: int) -> BarTournament:
        """Return the tournament tree of `dimension`. It is built on first use, and after the cell table grows."""
        tables, tournament = self.tables, self._tournaments.get(dimension)
        if tournament is None:
            all_cells = np.arange(len(tables.cells.value), dtype=np.int32)
            tournament = create_bar_tournament(dimension, self.tolerance, len(all_cells))
            update_bars(tournament, tables.skeleton.edges, tables.cells, tables.matrix, all_cells)
            self._tournaments[dimension] = tournament
        return tournament

    def _add_sites(self, sites: Int32Array, *, is_bulk_load: bool) -> None:
        tables, graph = self.tables, self.store.graph
        while tables.handle_status(
            add_sites(tables.skeleton, tables.certificates, tables.cells, tables.matrix, graph, sites, is_bulk_load)
        ):
            pass

    def _update_stale_blocks(self) -> None:
        tables = self.tables
        adjacency, edges, first_cell = tables.skeleton.adjacency, tables.skeleton.edges, tables.cells.by_edge.head
        while not self.is_cech:
            rejected_degree = certify_stale_blocks(adjacency, edges, tables.certificates, first_cell, tables.subgraph)
            if not tables.grow_subgraph(rejected_degree):
                break
        while tables.handle_status(
            update_stale_blocks(tables.skeleton, tables.clique_search, tables.certificates, tables.cells, tables.matrix)
        ):
            pass

    def _reduce_matrix(self, max_steps: float) -> bool:
        """Reduce the changed columns and update the bars. Return False if the reduction exceeds `max_steps`."""
        tables = self.tables
        skeleton, cofacet_edges = tables.skeleton, tables.certificates.apparent_cofacet_edges
        if self.is_cech:
            enclosing_balls.assign_cell_values(skeleton.edges, self.ball_solver, tables.cells, tables.matrix)
        tables.reduction_state.step_count[0] = 0
        while tables.handle_status(
            reduce_columns(skeleton, cofacet_edges, tables.cells, tables.matrix, tables.reduction_state)
        ):
            if tables.reduction_state.step_count.item() > max_steps:
                return False
        for dimension, tournament in list(self._tournaments.items()):
            if len(tournament.death) == len(tables.cells.value):
                changed_cells = stack.get_items(tables.matrix.changed_cells.members)
                update_bars(tournament, skeleton.edges, tables.cells, tables.matrix, changed_cells)
            else:
                del self._tournaments[dimension]
        clear_dirty_set(tables.matrix.changed_cells)
        return True


def _sort_for_locality(graph: AdjacencyLists, sites: Int32Array) -> Int32Array:
    """Return `sites` as small groups in breadth-first order.

    Consecutive edges then fit one dense subgraph, and consecutive subgraphs are close in memory.
    """
    for group_size in (len(sites), _LOCALITY_GROUP_SIZE):
        roots, sites = sites, create_int32_array(len(sites))
        _list_in_bfs_order(graph, roots, group_size, create_int32_array(len(graph.degree)), sites)
    return sites


@kernel
def _list_in_bfs_order(
    graph: AdjacencyLists, roots: Int32Array, group_size: int, is_listed: Int32Array, out: Int32Array
) -> None:
    """Fill `out` by a breadth-first search from each of `roots`, which stops after about `group_size` new sites."""
    count = 0
    for root in roots:
        queue_start = group_start = count
        if not is_listed[root]:
            is_listed[root], out[count] = 1, root
            count += 1
        while queue_start < count < min(group_start + group_size, len(out)):
            for edge in adjacency.get_edge_range(graph, out[queue_start]):
                if not is_listed[graph.target[edge]]:
                    is_listed[graph.target[edge]], out[count] = 1, graph.target[edge]
                    count += 1
            queue_start += 1
