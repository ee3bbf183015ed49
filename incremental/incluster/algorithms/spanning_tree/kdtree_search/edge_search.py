"""The k-d tree of the spanning tree's sites, with the buffers of its searches."""

import numpy as np

from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.spanning_tree import boruvka
from incluster.algorithms.spanning_tree.boruvka import BoruvkaNeighborSearch, CandidateLists, MinOutgoingEdges
from incluster.algorithms.spanning_tree.dynamic_forest import DynamicForest, attach_site
from incluster.algorithms.spanning_tree.edges import Edge
from incluster.algorithms.spanning_tree.kdtree_search.candidate_lists import create_query_group, refill_lists
from incluster.algorithms.spanning_tree.kdtree_search.min_outgoing_edge import (
    LabeledTree,
    create_labeled_tree,
    create_search_buffers,
    estimate_reduced_site_distance,
    find_min_outgoing_edge,
    label_uniform_subtrees,
    relax_outgoing_edges,
)
from incluster.algorithms.spanning_tree.kdtree_search.relative_neighbors import (
    NeighborCandidates,
    create_neighbor_candidates,
    find_relative_neighbors,
)
from incluster.algorithms.spanning_tree.levels import NO_CORE_DISTANCES, CoreDistanceSource
from incluster.algorithms.spanning_tree.search import matrix_products
from incluster.algorithms.spanning_tree.search.base import EdgeSearch
from incluster.metrics.embedding import DistanceBounds, Embedding, create_distance_bounds
from incluster.metrics.matrix_products import supports_products
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, Int64Ref, create_int32_array
from incluster.runtime.jit import kernel
from incluster.runtime.workers import Workers
from incluster.spatial.kdtree import nodes, update
from incluster.spatial.kdtree.nodes import ROOT, KDTree
from incluster.spatial.kdtree_index import KDTreeIndex

_STEPS_PER_SITE = 50
"""The cost of a rebuild, excluding its searches."""
_QUERIES_PER_TASK = 8192
_PRODUCTS_PER_STEP = 4
"""One step of a tree search takes as long as this many steps of matrix products."""
_LOW_DIMENSION, _SMALL_SITE_COUNT = 4, 2000
"""Up to either limit, the k-d tree is never much slower than matrix products."""
_SAMPLED_LEAF_COUNT = 8


class KDTreeEdgeSearch(KDTreeIndex, EdgeSearch):
    def __init__(self, embedding: Embedding, workers: Workers) -> None:
        super().__init__(embedding)
        self._workers, self._distance_bounds = workers, create_distance_bounds(embedding)
        self._outgoing = boruvka.create_outgoing_edges(1, NO_CORE_DISTANCES)
        self._tree_at_allocation: KDTree | None = None

    def compute_spanning_tree(self, space: MetricSpace, sites: Int32Array, cores: CoreDistanceSource | None) -> Merges:
        self.add_sites(space, sites)
        # Borůvka's algorithm runs on sites that are renumbered leaf by leaf, so that nearby sites share cache lines.
        sites, bounds = nodes.list_items(self.tree), self._distance_bounds
        subspace = boruvka.extract_subspace(space, sites)
        renumbered_tree = _renumber_items(self.tree, sites)
        search = _KDTreeNeighborSearch(renumbered_tree, subspace, bounds, self._workers)
        lists = boruvka.create_candidate_lists(bounds.error_factor, np.full(len(sites), bounds.absolute_error))
        if self._should_use_products(search, lists):
            product_search = matrix_products.MatrixProductEdgeSearch(self.embedding, self._workers)
            merges = product_search.compute_spanning_tree(space, sites, cores)
            self._steps_per_site = product_search.estimate_rebuild_steps() // (_PRODUCTS_PER_STEP * len(sites))
            return merges
        if cores:
            nearest_keys, graph = cores.build_from_kdtree(sites, renumbered_tree), cores.graph
            _estimate_pair_distances(self.tree, sites, graph.core_neighbor[sites], lists.reduced_core)
            tree = boruvka.compute_reachability_tree(subspace, search, lists, graph.core_distance[sites], nearest_keys)
        else:
            tree = boruvka.compute_spanning_tree(subspace, search, lists)
        assert tree is not None
        self._steps_per_site = _STEPS_PER_SITE + search.step_count // len(sites)
        return Merges(sites.take(tree.first), sites.take(tree.second), tree.height)

    def estimate_rebuild_steps(self) -> int:
        return self._steps_per_site * self.tree.size.item(ROOT)

    def get_initial_sample_size(self) -> int:
        return 256

    def attach_site(self, forest: DynamicForest, space: MetricSpace, site: int, budget: Int64Ref) -> None:
        self._ensure_buffers()
        if not _insert_site(self._neighbor_candidates, self.tree, forest, space, site, budget):
            self.add_sites(space, np.array([site], np.int32))

    def find_min_outgoing_edge(
        self,
        forest: DynamicForest,
        space: MetricSpace,
        side_sites: Int32Array,
        sample_size: int,
        best_edge: Edge,
        budget: Int64Ref,
    ) -> tuple[int, int, float]:
        self._ensure_buffers()
        if self._outgoing.core_distance is not forest.core_distance:
            self._outgoing = boruvka.create_outgoing_edges(1, forest.core_distance)
        return find_min_outgoing_edge(
            self._labeled_tree, space, self._outgoing, self._buffers, side_sites, sample_size, best_edge, budget
        )

    def _should_use_products(self, search: _KDTreeNeighborSearch, lists: CandidateLists) -> bool:
        """Extrapolate from the searches of a few leaves, since boxes prune little at a high intrinsic dimension."""
        site_count = len(lists.component)
        is_tree_adequate = self.embedding.embedded_dimension <= _LOW_DIMENSION or site_count < _SMALL_SITE_COUNT
        if is_tree_adequate or not supports_products(self.embedding):
            return False
        sample = search.sample_sites(_SAMPLED_LEAF_COUNT)
        search.refill_candidates(lists, np.full(site_count, np.inf), sample)
        tree_cost = _PRODUCTS_PER_STEP * search.step_count * site_count // len(sample)
        return tree_cost > matrix_products.estimate_build_steps(site_count)

    def _ensure_buffers(self) -> None:
        """Reallocate the buffers if the k-d tree has been replaced, as it is when it grows."""
        if self._tree_at_allocation is self.tree:
            return
        self._tree_at_allocation = tree = self.tree
        bounds, capacity = self._distance_bounds, len(tree.item_leaf)
        self._labeled_tree = create_labeled_tree(tree, bounds, create_int32_array(capacity, NONE))
        self._buffers = create_search_buffers(tree)
        self._neighbor_candidates = create_neighbor_candidates(bounds, self.embedding.embedded_dimension, capacity)


class _KDTreeNeighborSearch(BoruvkaNeighborSearch):
    def __init__(self, tree: KDTree, space: MetricSpace, distance_bounds: DistanceBounds, workers: Workers) -> None:
        self._tree, self._space, self._distance_bounds, self._workers = tree, space, distance_bounds, workers
        self._leaves = nodes.list_leaves(tree)
        self.step_count = 0

    def refill_candidates(self, lists: CandidateLists, upper_bound: Float64Array, query_sites: Int32Array) -> None:
        labeled, dimension = self._build_labeled_tree(lists), self._tree.low.shape[1]

        def refill_range(start: int, stop: int) -> int:
            # Threads race to lower `upper_bound`. A lost update leaves a looser bound that is still valid.
            return refill_lists(labeled, lists, upper_bound, query_sites[start:stop], create_query_group(dimension))

        task_size = _QUERIES_PER_TASK >> min(dimension // 2, 4)  # Signal handlers run only between tasks.
        self.step_count += sum(self._workers.map_ranges(refill_range, len(query_sites), task_size))

    def resolve_ties(self, lists: CandidateLists, outgoing: MinOutgoingEdges, query_sites: Int32Array) -> bool:
        labeled, buffers = self._build_labeled_tree(lists), create_search_buffers(self._tree)
        self.step_count += relax_outgoing_edges(labeled, self._space, outgoing, buffers, query_sites)
        return True

    def sample_sites(self, leaf_count: int) -> Int32Array:
        """Return the sites of about `leaf_count` evenly spaced leaves."""
        leaves = self._leaves[:: len(self._leaves) // leaf_count + 1]
        return np.concatenate([nodes.list_items(self._tree, leaf) for leaf in leaves.tolist()])

    def _build_labeled_tree(self, lists: CandidateLists) -> LabeledTree:
        labeled = create_labeled_tree(self._tree, self._distance_bounds, lists.component)
        label_uniform_subtrees(labeled, self._leaves)
        return labeled


def _renumber_items(tree: KDTree, items: Int32Array) -> KDTree:
    """Return a shallow copy of `tree` in which each item is replaced by its index in `items`."""
    index_of_item = create_int32_array(len(tree.item_leaf))
    index_of_item[items] = np.arange(len(items), dtype=np.int32)
    return tree._replace(bucket_items=index_of_item.take(tree.bucket_items), item_leaf=tree.item_leaf.take(items))


@kernel
def _estimate_pair_distances(tree: KDTree, sites: Int32Array, others: Int32Array, out: Float64Array) -> None:
    for index in range(len(sites)):
        out[index] = estimate_reduced_site_distance(tree, sites[index], others[index])


@kernel
def _insert_site(
    candidates: NeighborCandidates, tree: KDTree, forest: DynamicForest, space: MetricSpace, site: int, budget: Int64Ref
) -> bool:
    """Attach `site` to `forest`. Insert it into `tree` if that has the capacity, and return whether it had."""
    count = find_relative_neighbors(candidates, tree, space, forest, site, budget)
    attach_site(forest, space, site, candidates.site[:count], candidates.reduced_distance[:count], budget)
    if site >= len(tree.item_leaf) or not update.has_capacity(tree):
        return False
    update.insert_item(tree, site, candidates.traversal.low)
    return True
