"""Chooses the edge search by metric, dimension and data."""

from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.spanning_tree.dynamic_forest import DynamicForest
from incluster.algorithms.spanning_tree.edges import Edge
from incluster.algorithms.spanning_tree.kdtree_search.edge_search import KDTreeEdgeSearch
from incluster.algorithms.spanning_tree.levels import CoreDistanceSource
from incluster.algorithms.spanning_tree.search.base import EdgeSearch
from incluster.algorithms.spanning_tree.search.brute_force import BruteForceEdgeSearch
from incluster.algorithms.spanning_tree.search.dominant_axes import estimate_unpruned_fraction
from incluster.algorithms.spanning_tree.search.matrix_products import MatrixProductEdgeSearch
from incluster.metrics.embedding import Embedding
from incluster.metrics.formulas import CHEBYSHEV, COSINE, EUCLIDEAN, HAVERSINE, MANHATTAN, MINKOWSKI
from incluster.metrics.matrix_products import supports_products
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import Int32Array, Int64Ref
from incluster.runtime.workers import Workers

MAX_TREE_DIMENSION = 20
"""Above this dimension, matrix products are faster than a k-d tree, unless a few axes dominate."""
_MAX_UNPRUNED_FRACTION = 0.15

# Under these metrics, the embedded distance bounds the true distance from above as well as from below.
_KDTREE_METRICS = EUCLIDEAN, COSINE, HAVERSINE, MANHATTAN, CHEBYSHEV, MINKOWSKI


def create_edge_search(space: MetricSpace, workers: Workers) -> EdgeSearch:
    embedding = Embedding(space.kind, space.power, space.coords64.shape[1])
    if space.kind not in _KDTREE_METRICS or space.power < 1:
        return BruteForceEdgeSearch(embedding, workers)
    if embedding.embedded_dimension <= MAX_TREE_DIMENSION:
        return KDTreeEdgeSearch(embedding, workers)
    return _HighDimensionalEdgeSearch(embedding, workers)


class _HighDimensionalEdgeSearch(EdgeSearch):
    """Delegates to a search that it chooses once the initial sites are known."""

    _search: EdgeSearch

    def __init__(self, embedding: Embedding, workers: Workers) -> None:
        self._embedding, self._workers = embedding, workers

    def compute_spanning_tree(self, space: MetricSpace, sites: Int32Array, cores: CoreDistanceSource | None) -> Merges:
        embedding, workers = self._embedding, self._workers
        if estimate_unpruned_fraction(embedding, space, sites) <= _MAX_UNPRUNED_FRACTION:
            self._search = KDTreeEdgeSearch(embedding, workers)
        elif supports_products(embedding):
            self._search = MatrixProductEdgeSearch(embedding, workers)
        else:
            self._search = BruteForceEdgeSearch(embedding, workers)
        return self._search.compute_spanning_tree(space, sites, cores)

    def estimate_rebuild_steps(self) -> int:
        return self._search.estimate_rebuild_steps()

    def get_initial_sample_size(self) -> int:
        return self._search.get_initial_sample_size()

    def remove_sites(self, sites: Int32Array) -> None:
        self._search.remove_sites(sites)

    def attach_site(self, forest: DynamicForest, space: MetricSpace, site: int, budget: Int64Ref) -> None:
        self._search.attach_site(forest, space, site, budget)

    def find_min_outgoing_edge(
        self,
        forest: DynamicForest,
        space: MetricSpace,
        side_sites: Int32Array,
        sample_size: int,
        best_edge: Edge,
        budget: Int64Ref,
    ) -> tuple[int, int, float]:
        return self._search.find_min_outgoing_edge(forest, space, side_sites, sample_size, best_edge, budget)
