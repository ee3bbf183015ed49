"""The edge search for high dimensions: error bounds on float32 matrix products prune nearly every pair."""

import numpy as np
from numpy.typing import NDArray

from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.knn_graph.product_candidates import collect_candidates
from incluster.algorithms.spanning_tree import boruvka, prim
from incluster.algorithms.spanning_tree.boruvka import (
    LIST_LENGTH,
    BoruvkaNeighborSearch,
    CandidateLists,
    MinOutgoingEdges,
    reset_cursor,
)
from incluster.algorithms.spanning_tree.dynamic_forest import DynamicForest
from incluster.algorithms.spanning_tree.edges import Edge, get_python_edge, set_edge
from incluster.algorithms.spanning_tree.levels import NO_CORE_DISTANCES, CoreDistanceSource
from incluster.algorithms.spanning_tree.search import difference_filter
from incluster.algorithms.spanning_tree.search.brute_force import (
    BruteForceEdgeSearch,
    compute_distance_row,
    find_lightest_edge,
)
from incluster.algorithms.spanning_tree.work_budget import BFS_VISIT_STEPS, PYTHON_CALL_STEPS, consume_budget
from incluster.metrics.embedding import Embedding
from incluster.metrics.formulas import COSINE
from incluster.metrics.matrix_products import (
    CenteredVectors,
    compute_distance_bounds,
    encode_sites,
    fit_vectors,
)
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int32Array, Int64Ref, create_ref
from incluster.runtime.jit import kernel
from incluster.runtime.workers import Workers

_STEPS_PER_SITE = 500
"""The cost of a rebuild, excluding its products."""
_PRODUCTS_PER_BATCH = 2**20
"""The number of products that a repair, or the resolution of ties, computes at a time."""


class MatrixProductEdgeSearch(BruteForceEdgeSearch, BoruvkaNeighborSearch):
    """The vectors are refitted when the insertions since the last fit outnumber the sites of that fit."""

    _vectors: CenteredVectors
    _reduced_core = NO_CORE_DISTANCES  # Per column. Each search for outgoing edges sets it first.
    # These are used only during `compute_spanning_tree`.
    _subspace: MetricSpace  # The sites, numbered by column.
    _tie_budget: Int64Ref  # The steps that `resolve_ties` may still use before the fallback to Prim's algorithm.

    def __init__(self, embedding: Embedding, workers: Workers) -> None:
        super().__init__(embedding, workers)
        self._inserts_until_refit = 0
        self._product_steps = 1 + embedding.embedded_dimension // 256

    def compute_spanning_tree(self, space: MetricSpace, sites: Int32Array, cores: CoreDistanceSource | None) -> Merges:
        self.add_sites(space, sites)
        prim_steps = super().estimate_rebuild_steps()
        self._subspace, self._tie_budget = boruvka.extract_subspace(space, sites), create_ref(prim_steps)
        lists, core_distance = _create_candidate_lists(self._vectors, len(sites)), NO_CORE_DISTANCES
        if cores:
            nearest_keys, core_distance = cores.build_from_products(sites, self._vectors), cores.graph.core_distance
            lists.reduced_core[:] = self._reduced_core = self._compute_reduced_cores(core_distance)
            tree = boruvka.compute_reachability_tree(self._subspace, self, lists, core_distance[sites], nearest_keys)
        else:
            tree = boruvka.compute_spanning_tree(self._subspace, self, lists)
        del self._subspace
        extra_steps = prim_steps - self._tie_budget.item() + (prim_steps if tree is None else 0)
        self._steps_per_pair = self._product_steps + 2 * extra_steps // len(sites) ** 2
        if tree is None:
            return prim.compute_spanning_tree(space, core_distance, sites, self._workers)
        return Merges(sites[tree.first], sites[tree.second], tree.height)

    def estimate_rebuild_steps(self) -> int:
        return estimate_build_steps(self._site_count, self._steps_per_pair)

    def add_sites(self, space: MetricSpace, sites: Int32Array) -> None:
        start = self._site_count
        super().add_sites(space, sites)
        self._inserts_until_refit -= len(sites)
        needs_refit = self._inserts_until_refit < 0 or len(self._vectors.squared_norm_lower) <= self._site_count
        if needs_refit or not encode_sites(self._vectors, space, sites, start):
            self._vectors = fit_vectors(self._embedding, space, self._site_of_column[: self._site_count])
            self._inserts_until_refit = max(self._site_count, 64)

    def find_min_outgoing_edge(
        self,
        forest: DynamicForest,
        space: MetricSpace,
        side_sites: Int32Array,
        sample_size: int,
        best_edge: Edge,
        budget: Int64Ref,
    ) -> tuple[int, int, float]:
        if not consume_budget(budget, PYTHON_CALL_STEPS + sample_size * self._site_count * (1 + self._product_steps)):
            return best_edge
        if len(forest.core_distance):
            self._reduced_core = self._compute_reduced_cores(forest.core_distance)
        side_columns, upper_bound, batch_size = self._column_of_site[side_sites], np.inf, self._get_batch_size()
        for start in range(0, sample_size, batch_size):
            lower, upper = self._compute_level_bounds(side_columns[start : min(start + batch_size, sample_size)])
            lower[:, side_columns] = upper[:, side_columns] = np.inf
            upper_bound = min(upper_bound, upper.min())
            for row in np.flatnonzero(lower.min(axis=1) <= upper_bound):
                site, column = side_sites.item(start + row), side_columns.item(start + row)
                columns, upper_bound = self._filter_candidates(column, lower[row] <= upper_bound, upper_bound, budget)
                if budget.item() >= 0:
                    best_edge = find_lightest_edge(
                        space, forest.core_distance, site, self._site_of_column[columns], best_edge
                    )
        return best_edge

    def refill_candidates(self, lists: CandidateLists, upper_bound: Float64Array, query_sites: Int32Array) -> None:
        keys = lists.key.reshape(-1, LIST_LENGTH)
        with self._workers.limit_blas_threads():
            collect_candidates(self._vectors, query_sites, keys, lists.component, lists.reduced_core)
        _reset_cursors(lists, upper_bound, query_sites)

    def resolve_ties(self, lists: CandidateLists, outgoing: MinOutgoingEdges, query_sites: Int32Array) -> bool:
        upper_bound, budget, batch_size = outgoing.upper_bound, self._tie_budget, self._get_batch_size()
        for start in range(0, len(query_sites), batch_size):
            batch = query_sites[start : start + batch_size]
            for site, lower in zip(batch.tolist(), self._compute_level_bounds(batch)[0], strict=True):
                component = lists.component[site]
                is_candidate = (lower <= upper_bound[component]) & (lists.component != component)
                candidates, new_bound = self._filter_candidates(site, is_candidate, upper_bound[component], budget)
                upper_bound[component] = new_bound
                if not consume_budget(budget, len(lower) * self._product_steps):
                    return False
                best_edge = get_python_edge(outgoing.edge, component)
                best_edge = find_lightest_edge(self._subspace, outgoing.core_distance, site, candidates, best_edge)
                set_edge(outgoing.edge, component, best_edge)
        return True

    def _find_candidates(
        self, forest: DynamicForest, space: MetricSpace, site: int, budget: Int64Ref
    ) -> tuple[Int32Array, Float64Array]:
        free_column = self._site_count
        if not encode_sites(self._vectors, space, np.array([site], np.int32), free_column):
            return super()._find_candidates(forest, space, site, budget)
        lower, upper = self._compute_bounds(np.array([free_column], np.int32))
        distance_bounds = self._to_distances(lower[0]), self._to_distances(upper[0])
        candidates = self._site_of_column[self._filter_by_cycle_property(forest, space, site, *distance_bounds)]
        filter_steps = self._site_count * (BFS_VISIT_STEPS + self._product_steps)
        consume_budget(budget, PYTHON_CALL_STEPS + filter_steps + len(candidates) * self._distance_steps)
        return candidates, compute_distance_row(space, site, candidates)

    def _move_column(self, source: int, target: int) -> None:
        super()._move_column(source, target)
        for array in (self._vectors.values, self._vectors.squared_norm_lower, self._vectors.squared_norm_upper):
            array[target] = array[source]

    def _filter_candidates(
        self, column: int, is_candidate: NDArray[np.bool_], upper_bound: float, budget: Int64Ref
    ) -> tuple[Int32Array, float]:
        """Apply the difference filter. Charge `budget` for it, and for the exact distances to the remaining columns."""
        candidates = np.flatnonzero(is_candidate).astype(np.int32)
        remaining, upper_bound = difference_filter.filter_candidates(
            self._vectors, self._reduced_core, column, candidates, upper_bound
        )
        filter_steps = len(candidates) * (1 + self._distance_steps // 8)
        consume_budget(budget, PYTHON_CALL_STEPS + filter_steps + len(remaining) * self._distance_steps)
        return remaining, upper_bound

    def _get_batch_size(self) -> int:
        return _PRODUCTS_PER_BATCH // self._site_count + 1

    def _compute_bounds(self, columns: Int32Array) -> tuple[Float64Array2D, Float64Array2D]:
        with self._workers.limit_blas_threads():
            return compute_distance_bounds(self._vectors, columns, self._site_count)

    def _compute_level_bounds(self, columns: Int32Array) -> tuple[Float64Array2D, Float64Array2D]:
        bounds = self._compute_bounds(columns)
        if len(self._reduced_core):
            for matrix in bounds:
                np.maximum(matrix, self._reduced_core, out=matrix)
                np.maximum(matrix, self._reduced_core[columns, None], out=matrix)
        return bounds

    def _compute_reduced_cores(self, core_distance: Float64Array) -> Float64Array:
        """Return the core distance of each column as a scaled square. This is the inverse of `_to_distances`."""
        distances, scale = core_distance[self._site_of_column[: self._site_count]], self._vectors.scale
        return distances * (2 * scale**2) if self._embedding.kind == COSINE else np.square(distances * scale)

    def _to_distances(self, scaled_squares: Float64Array) -> Float64Array:
        scale = self._vectors.scale
        return scaled_squares / (2 * scale**2) if self._embedding.kind == COSINE else np.sqrt(scaled_squares) / scale


def estimate_build_steps(site_count: int, steps_per_pair: int = 1) -> int:
    return site_count * (_STEPS_PER_SITE + site_count // 2 * steps_per_pair)


def _create_candidate_lists(vectors: CenteredVectors, site_count: int) -> CandidateLists:
    # The error depends on both squared norms, and |v|² ≤ 2|u|² + 2|u - v|² bounds that of the other site.
    error_factor = 1 / (1 - 4 * vectors.relative_error)
    norm_error = (vectors.squared_norm_upper - vectors.squared_norm_lower)[:site_count]
    return boruvka.create_candidate_lists(error_factor, (3 * norm_error + 4 * vectors.absolute_error) * error_factor)


@kernel
def _reset_cursors(lists: CandidateLists, upper_bound: Float64Array, query_sites: Int32Array) -> None:
    for site in query_sites:
        reset_cursor(lists, upper_bound, site)
