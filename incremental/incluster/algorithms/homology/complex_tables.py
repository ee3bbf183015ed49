"""The tables of one complex, their growth, and the memory budget that limits it."""

import numpy as np

from incluster.algorithms.homology import (
    boundary_matrix,
    cells,
    clique_enumeration,
    complex_update,
    dense_certification,
    edges,
    reduction,
    sorted_adjacency,
    status,
    terms,
)
from incluster.data_structures.growth import grow_fields
from incluster.errors import LimitError
from incluster.runtime.arrays import NONE, Int32Array, compute_grown_capacity, count_bytes, create_int32_array
from incluster.store import queries
from incluster.store.edge_search import EpsGraphConfig
from incluster.store.store import Store

BYTES_PER_MAX_EDGE = 40
"""The memory budget for each edge that `max_edges` allows: 2 GB in total by default."""
MIN_BUDGET_BYTES = 16 * 10**6
MAX_BUDGET_BYTES = 50 * 10**9  # Within this budget, every table index fits in int32.

_EDGE_BYTES, _CELL_BYTES, _DEPENDENCY_BYTES = 90, 250, 28
_BYTES_PER_VISIT = 8  # Converts `budget_bytes` to a limit on clique visits, which takes minutes to reach.
_SCANS_PER_MAX_EDGE = 3000
MIN_SCAN_LIMIT = 150 * 10**9
"""A visit scans an adjacency list. At a high degree, this many scanned entries take five minutes or more."""


class ComplexTables:
    def __init__(self, store: Store, max_dim: int, is_cech: bool) -> None:
        self.store = store
        self.skeleton = clique_enumeration.create_skeleton(store.space, max_dim)
        self.clique_search = clique_enumeration.create_clique_search(max_dim, is_cech, 64)
        self.certificates = complex_update.create_certificate_table()
        self.subgraph = dense_certification.create_dense_subgraph(max_dim, 0, dense_certification.MIN_WIDTH)
        self.cells = cells.create_cell_table(max_dim + 1)
        self.matrix = boundary_matrix.create_boundary_matrix(max_dim + 1)
        self.reduction_state = reduction.create_reduction_state(max_dim)

    @property
    def graph_config(self) -> EpsGraphConfig:
        return queries.require_eps_graph(self.store, "persistence()")

    @property
    def budget_bytes(self) -> int:
        return min(max(BYTES_PER_MAX_EDGE * self.graph_config.max_edges, MIN_BUDGET_BYTES), MAX_BUDGET_BYTES)

    def get_memory_bytes(self) -> int:
        graph_tables = self.skeleton, self.clique_search, self.certificates, self.subgraph
        return count_bytes((graph_tables, self.cells, self.matrix, self.reduction_state))

    def grow_to_match_store(self) -> None:
        """Reserve capacity for all of the store's sites and edges."""
        store = self.store
        if self.skeleton.edges.space is not store.space:
            self.skeleton = self.skeleton._replace(edges=self.skeleton.edges._replace(space=store.space))
        if (site_capacity := store.site_capacity) > len(self.cells.vertex_cell):
            self.skeleton = clique_enumeration.grow_skeleton(self.skeleton, site_capacity)
            self.certificates = self.certificates._replace(distance_buffer=np.full(site_capacity, np.inf))
            self.subgraph = self.subgraph._replace(local_index=create_int32_array(site_capacity, NONE))
            self.cells = grow_fields(self.cells, site_capacity, "vertex_cell")
        if (edge_count := store.site_edge_count) > len(self.certificates.dominators):
            self._check_memory_budget(_EDGE_BYTES * (edge_count - len(self.certificates.dominators)))
            edge_capacity = compute_grown_capacity(edge_count)
            self.skeleton = self.skeleton._replace(edges=edges.grow_edge_table(self.skeleton.edges, edge_capacity))
            self.certificates = complex_update.grow_certificate_table(self.certificates, edge_capacity)
            self.cells = cells.grow_edge_lists(self.cells, edge_capacity)

    def handle_status(self, status_code: int) -> bool:
        """Grow the table that a kernel's `status_code` names, and return whether to call the kernel again."""
        if status_code == status.DONE:
            return False
        column = self.reduction_state.working_column
        match status_code:
            case status.NEEDS_HALF_EDGES:
                adjacency = sorted_adjacency.compact_adjacency(self.skeleton.adjacency, self.store.graph.degree)
                self.skeleton = self.skeleton._replace(adjacency=adjacency)
            case status.NEEDS_CELLS:
                self.reserve_cells(len(self.cells.value) // 2)
            case status.NEEDS_SIMPLICES:
                simplices = self._double_term_list(self.clique_search.simplices)
                self.clique_search = self.clique_search._replace(simplices=simplices)
            case status.NEEDS_CHAIN:
                column = column._replace(chain=self._double_term_list(column.chain))
                self.reduction_state = self.reduction_state._replace(working_column=column)
            case status.NEEDS_TERMS:
                self._check_memory_budget(0)
                self.matrix = boundary_matrix.compact_term_pool(self.matrix, column.chain.size.item())
            case status.NEEDS_DEPENDENCIES:
                capacity = len(self.matrix.dependencies.source)
                extra_count = capacity + len(self.cells.value)
                self._check_memory_budget(_DEPENDENCY_BYTES * extra_count)
                self.matrix = boundary_matrix.grow_dependencies(self.matrix, capacity + extra_count)
        return True

    def grow_subgraph(self, degree: int) -> bool:
        """Widen the dense subgraph for a site of `degree`, and return whether it grew.

        It does not grow if its matrices would be much larger than the graph.
        """
        subgraph, width = self.subgraph, min(1 << int(degree + 1).bit_length(), dense_certification.MAX_WIDTH)
        if width <= len(subgraph.entry_length) or degree * degree > 4 * len(self.certificates.dominators):
            return False
        site_capacity = len(subgraph.local_index)
        self.subgraph = dense_certification.create_dense_subgraph(subgraph.max_dim, site_capacity, width)
        return True

    def reserve_cells(self, extra_count: int) -> None:
        self._check_memory_budget(_CELL_BYTES * extra_count)
        capacity = len(self.cells.value) + extra_count + 64
        self.cells = cells.grow_cell_table(self.cells, capacity)
        self.matrix = boundary_matrix.grow_boundary_matrix(self.matrix, capacity)
        self.reduction_state = reduction.grow_reduction_state(self.reduction_state, capacity)

    def reserve_from_sample(self, stale_edges: Int32Array) -> None:
        """Estimate the cell count from a sample of `stale_edges`, so that `LimitError` is raised before the build."""
        sample_size = min(len(stale_edges), 16 + len(stale_edges) // 256, 128)
        sample = np.random.default_rng(0).choice(stale_edges, sample_size, replace=False)
        fraction = sample_size / len(stale_edges)
        mean_degree = self.skeleton.adjacency.degree[self.skeleton.edges.endpoints[sample]].mean()
        max_scans = max(_SCANS_PER_MAX_EDGE * self.graph_config.max_edges, MIN_SCAN_LIMIT)
        max_visits = min(self.budget_bytes // _BYTES_PER_VISIT, int(max_scans / mean_degree))
        search = clique_enumeration.create_clique_search(
            self.clique_search.max_dim,
            self.clique_search.lists_all_simplices,
            capacity=int(self.budget_bytes / _CELL_BYTES * fraction) + 1,
            max_visits=int(max_visits * fraction),
        )
        clique_enumeration.enumerate_blocks(self.skeleton, search, sample)
        if search.remaining_visits.item() == 0:
            raise self._create_limit_error(
                f"have more than {max_visits:,} simplices to examine, at a mean degree of {mean_degree:,.0f}"
            )
        self.reserve_cells(int(1.2 * search.simplices.size.item() / fraction))
        matrix = boundary_matrix.grow_dependencies(self.matrix, len(self.cells.value))
        self.matrix = boundary_matrix.compact_term_pool(matrix, 0)

    def _double_term_list(self, term_list: terms.TermList) -> terms.TermList:
        """Return an empty list with twice the capacity of `term_list`."""
        self._check_memory_budget(count_bytes(term_list))
        return terms.create_term_list(2 * len(term_list.value), term_list.simplex.shape[1])

    def _check_memory_budget(self, extra_bytes: int) -> None:
        if self.get_memory_bytes() + extra_bytes > self.budget_bytes:
            raise self._create_limit_error(f"take more than {self.budget_bytes / 1e6:,.0f} MB")

    def _create_limit_error(self, violation: str) -> LimitError:
        complex_name = "Čech" if self.clique_search.lists_all_simplices else "Rips"
        return LimitError(
            f"the {complex_name} complex up to H{self.clique_search.max_dim} of {self.store.count_sites():,} "
            f"distinct points with {self.store.site_edge_count:,} edges would {violation}; "
            f"lower eps (now {self.graph_config.eps:g}), max_dim or the number of points, or raise max_edges"
        )
