"""Bulk construction: a filter proposes each site's candidates, and the exact formula orders them."""

import numpy as np

from incluster.algorithms.knn_graph import kdtree_candidates, product_candidates
from incluster.algorithms.knn_graph.neighbor_lists import KnnGraph, offer_neighbor, update_core_distance
from incluster.algorithms.knn_graph.packed_keys import unpack_reduced_distance, unpack_site
from incluster.algorithms.knn_graph.update import refill_list
from incluster.metrics.embedding import DistanceBounds, create_distance_bounds
from incluster.metrics.lower_bounds import compute_lower_bounds, refine_lower_bound
from incluster.metrics.matrix_products import CenteredVectors
from incluster.metrics.metric_space import MetricSpace, compute_compiled_distance, get_embedding
from incluster.runtime.arrays import Float64Array, Int32Array, Int64Array2D, create_int32_array
from incluster.runtime.jit import kernel
from incluster.runtime.polling import poll_interrupts
from incluster.runtime.workers import Workers
from incluster.spatial.kdtree.nodes import KDTree
from incluster.spatial.radius_tree.index import RadiusIndex, build_radius_index

_ROWS_PER_CALL = 16
"""Python handles Ctrl-C only between kernel calls."""


class KnnGraphBuilder:
    """Fills the empty lists of `graph` by any one method. `sites` must be all sites that have a weight.

    A method that filters returns its candidates: per index into `sites`, the lowest packed keys in ascending order.
    """

    def __init__(self, graph: KnnGraph, space: MetricSpace, workers: Workers) -> None:
        self.graph, self._space, self._workers = graph, space, workers

    def build_from_kdtree(self, sites: Int32Array, tree: KDTree) -> Int64Array2D:
        """The items of `tree` are indices into `sites`."""
        keys = self._allocate_keys(sites)
        kdtree_candidates.collect_candidates(tree, keys, self._workers)
        self._build_from_keys(sites, keys, 1.0)
        return keys

    def build_from_products(self, sites: Int32Array, vectors: CenteredVectors) -> Int64Array2D:
        """The rows of `vectors` are parallel to `sites`."""
        keys, rows = self._allocate_keys(sites), np.arange(len(sites), dtype=np.int32)
        with self._workers.limit_blas_threads():
            product_candidates.collect_candidates(vectors, rows, keys, rows, np.zeros(len(sites)))
        self._build_from_keys(sites, keys, vectors.scale)
        return keys

    def build_by_brute_force(self, sites: Int32Array) -> None:
        lower_bounds = np.empty(len(sites))
        for start in range(0, len(sites), _ROWS_PER_CALL):
            _offer_later_sites(self.graph, self._space, sites[start:], _ROWS_PER_CALL, lower_bounds)

    def _allocate_keys(self, sites: Int32Array) -> Int64Array2D:
        return np.empty((len(sites), self.graph.neighbor.shape[1]), np.int64)

    def _build_from_keys(self, sites: Int32Array, keys: Int64Array2D, scale: float) -> None:
        graph, space, short_sites = self.graph, self._space, create_int32_array(len(sites))
        bounds = create_distance_bounds(get_embedding(space))
        if short_count := _offer_candidates(graph, space, bounds, sites, keys, scale, short_sites):
            index = build_radius_index(space, sites, graph.radius[sites])
            for start in range(0, short_count, _ROWS_PER_CALL):
                _refill_lists(graph, index, space, short_sites[start : min(start + _ROWS_PER_CALL, short_count)])


@kernel
def _offer_later_sites(
    graph: KnnGraph, space: MetricSpace, sites: Int32Array, row_count: int, lower_bounds: Float64Array
) -> None:
    """Complete the lists of the first `row_count` of `sites`, and offer those sites to the lists of the others."""
    for row, site in enumerate(sites[:row_count]):
        later_sites = sites[row + 1 :]
        compute_lower_bounds(space, site, later_sites, lower_bounds)
        for column, other in enumerate(later_sites):
            if lower_bounds[column] <= max(graph.radius[site], graph.radius[other]):
                distance = refine_lower_bound(space, site, other, lower_bounds[column])
                offer_neighbor(graph, site, other, distance)
                offer_neighbor(graph, other, site, distance)
        update_core_distance(graph, site)


@kernel
def _offer_candidates(
    graph: KnnGraph,
    space: MetricSpace,
    bounds: DistanceBounds,
    sites: Int32Array,
    keys: Int64Array2D,
    scale: float,
    short_sites: Int32Array,
) -> int:
    """Fill each list up to the lower bound in its last key. List and count the sites whose lists weigh too little."""
    short_count = 0
    for row, site in enumerate(sites):
        poll_interrupts(row, 1024)
        if unpack_site(keys[row, -1]) != row:
            reduced_radius = unpack_reduced_distance(keys[row, -1]) / scale / scale
            radius = max(reduced_radius - bounds.radius_error, 0.0) / bounds.radius_scale
            graph.radius[site] = np.sqrt(radius) if bounds.is_squared else radius
        for key in keys[row, :-1]:
            if unpack_site(key) != row:
                other = sites[unpack_site(key)]
                offer_neighbor(graph, site, other, compute_compiled_distance(space, site, other))
        short_sites[short_count] = site
        short_count += not update_core_distance(graph, site)
    return short_count


@kernel
def _refill_lists(graph: KnnGraph, index: RadiusIndex, space: MetricSpace, sites: Int32Array) -> None:
    for site in sites:
        refill_list(graph, index, space, site)
