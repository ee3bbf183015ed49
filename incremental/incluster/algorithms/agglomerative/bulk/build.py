"""Bulk construction of the merge sequence of the live sites.

Three stages continue one greedy merge sequence: a k-d tree of centroids, while it saves work; then graphs of the
lowest-cost pairs, until the cost matrix of the remaining clusters fits in memory; then that matrix. If either of the
last two progresses slowly, the nearest-neighbor chain algorithm replaces it, so a reducible method takes O(n²) time.
Each stage receives the sites in rank order and decides by counted work, so the result is independent of insertion
order and timing.
"""

import math
from functools import partial

import numpy as np

from incluster.algorithms.agglomerative.bounding_volumes import SUPPORTED_METRICS
from incluster.algorithms.agglomerative.bulk import (
    condensed_matrix,
    graph_stage,
    matrix_stage,
    nn_chain,
    row_cache,
    tree_stage,
    underflow,
)
from incluster.algorithms.agglomerative.bulk.merge_forest import MergeForest, count_roots, create_merge_forest
from incluster.algorithms.agglomerative.bulk.pairwise_costs import PairwiseCostScan
from incluster.algorithms.agglomerative.methods import COMPLETE, LinkageMethod
from incluster.algorithms.dendrogram import Merges
from incluster.metrics import distance_tiles
from incluster.metrics.metric_space import MetricSpace, get_embedding, sort_by_rank
from incluster.runtime.arrays import Float64Array, Int32Array
from incluster.runtime.workers import Workers
from incluster.store.store import Store

MAX_MATRIX_BYTES = 256e6

_MAX_TREE_DIMENSION = 32
_MIN_SITES_PER_AXIS = 100
"""With fewer sites per axis, the matrix stage is as fast as the tree stage, which then need not be compiled."""
_FINAL_ROUND_CLUSTERS = 300
"""A tree round reduces the cluster count to a quarter. At or below this count, rebuilding the tree saves no time."""


def compute_merges(store: Store, method: LinkageMethod, memory_limit: float = MAX_MATRIX_BYTES) -> Merges:
    """Return the merges in greedy order, for any method but single. `memory_limit` is in bytes.

    The result depends only on the sites and their weights.
    """
    sites = store.list_live_sites()
    if method.multiplies_weights:
        store.require_factor_weights(sites, f"{method.name} linkage")
    merges = _merge_sites(method, memory_limit, store.workers, store.space, sites, store.site_weight)
    if underflow.may_underflow(store.space, method, merges.height):
        return correct_underflow(store, method, merges, memory_limit)
    return merges


def correct_underflow(
    store: Store, method: LinkageMethod, merges: Merges, memory_limit: float = MAX_MATRIX_BYTES
) -> Merges:
    """Return `merges` with those below `TINY_DISTANCE` recomputed. There must be at least one."""
    merge_sites = partial(_merge_sites, method, memory_limit, store.workers)
    return underflow.recompute_tiny_merges(store, method, merges, merge_sites)


def _merge_sites(
    method: LinkageMethod,
    memory_limit: float,
    workers: Workers,
    space: MetricSpace,
    sites: Int32Array,
    weights: Float64Array,
) -> Merges:
    sites = sort_by_rank(space, sites)
    forest = create_merge_forest(method.code, sites, weights[sites])
    matrix_capacity = condensed_matrix.compute_capacity(method.code, memory_limit)
    min_tree_sites = min(matrix_capacity, _MIN_SITES_PER_AXIS * (space.coords64.shape[1] + 3))
    if space.kind in SUPPORTED_METRICS and len(sites) > min_tree_sites:
        _merge_by_tree(forest, space, method, matrix_capacity, workers)
    if count_roots(forest) > matrix_capacity:
        _merge_by_graphs(forest, space, method, memory_limit, workers)
    if count_roots(forest) > matrix_capacity:
        cache = row_cache.RowCache(forest, space, method, memory_limit)
        with Workers(1).limit_blas_threads():  # Rounding must not depend on the number of cores.
            nn_chain.run_nn_chain(forest, cache.clusters, cache)
    if count_roots(forest) > 1:
        matrix_stage.merge_remaining(forest, PairwiseCostScan(forest, space, method), method, workers)
    return _extract_merges(forest, method)


def _merge_by_tree(
    forest: MergeForest, space: MetricSpace, method: LinkageMethod, matrix_capacity: int, workers: Workers
) -> None:
    dimension = get_embedding(space).embedded_dimension
    if dimension <= _MAX_TREE_DIMENSION:
        final_count = 1
    elif method.is_reducible:
        return
    else:  # The graph stage and the nearest-neighbor chain both require reducibility.
        final_count = matrix_capacity
    if count_roots(forest) <= final_count:
        return
    volumes = tree_stage.build_leaf_volumes(forest, space)
    scan_work = distance_tiles.estimate_fill_cost(space, len(forest.site))
    while (count := count_roots(forest)) > final_count:
        if count > matrix_capacity:
            budget = scan_work if method.is_reducible else math.inf
        else:  # The methods that sum over members must compute every distance in any case.
            budget = scan_work / 4 if method.has_centroids or method.code == COMPLETE else 0
        budget += condensed_matrix.estimate_merge_work(dimension, min(count, matrix_capacity))
        target_count = max(count // 4 if count > _FINAL_ROUND_CLUSTERS else 1, final_count)
        if not tree_stage.merge_until_count(forest, space, volumes, target_count, budget, workers):
            return


def _merge_by_graphs(
    forest: MergeForest, space: MetricSpace, method: LinkageMethod, memory_limit: float, workers: Workers
) -> None:
    """Run rounds until the matrix fits, or until a nearest-neighbor chain would be faster at the last round's rate."""
    matrix_capacity = condensed_matrix.compute_capacity(method.code, memory_limit)
    scan_work = distance_tiles.estimate_fill_cost(space, len(forest.site))
    budget = row_cache.estimate_chain_work(space, forest)
    while (count := count_roots(forest)) > matrix_capacity:
        graph_stage.merge_min_cost_pairs(
            forest, PairwiseCostScan(forest, space, method), matrix_capacity // 2, memory_limit, workers
        )
        new_count = count_roots(forest)
        budget -= scan_work
        if scan_work * math.log(new_count / matrix_capacity) > max(budget, 0) * math.log(count / new_count):
            return


def _extract_merges(forest: MergeForest, method: LinkageMethod) -> Merges:
    unions = np.arange(len(forest.site), forest.cluster_count.item())
    if method.is_reducible:
        unions = unions[np.lexsort([forest.pair[unions], forest.cost[unions]])]
    first, second = (forest.site[forest.lowest_rank_leaf[children]] for children in forest.child[unions].T)
    return Merges(first, second, np.sqrt(forest.cost[unions]) if method.has_centroids else forest.cost[unions])
