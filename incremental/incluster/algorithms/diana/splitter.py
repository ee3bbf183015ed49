"""Computes diameters and splits, and manages the distance caches that their kernels read."""

import math
from functools import cached_property

import numpy as np

from incluster.algorithms.diana import splinter
from incluster.algorithms.diana.clusters import (
    ROOT,
    ClusterTable,
    get_children,
    get_leaf_count,
    get_leaves,
    is_subcluster,
    store_distance_stats,
)
from incluster.algorithms.diana.diameter import LeafSites, compute_diameter
from incluster.algorithms.diana.distance_cache import DistanceCache
from incluster.runtime.arrays import NONE, Int32Array
from incluster.store.store import Store

MAX_CACHE_BYTES = 256e6
"""The maximum size of one distance cache."""
SMALL_CLUSTER_SIZE = 128
"""A cluster of up to this many leaves gets a separate full matrix, so that the large cache remains for its sibling."""


class ClusterSplitter:
    """A splitter and its caches last for one read. Only kernels modify the clusters, so it is safe to interrupt.

    Set `prefers_full_matrix` if clusters will be split down to the leaves, which amortizes a full distance matrix.
    """

    def __init__(self, store: Store, sites: Int32Array, clusters: ClusterTable, prefers_full_matrix: bool) -> None:
        self._store, self._clusters, self._prefers_full_matrix = store, clusters, prefers_full_matrix
        self._leaf_sites = LeafSites(store.space, sites)
        self._caches: dict[bool, tuple[int, DistanceCache]] = {}  # From `is_small` to (cluster, cache).

    def get_diameter(self, cluster: int) -> float:
        """Return the diameter of `cluster`, which must have at least two leaves."""
        clusters = self._clusters
        if math.isnan(clusters.diameter.item(cluster)):
            cache, batch_count = self._get_cache(cluster), 0
            missing_leaves = self._missing_leaves
            while missing_count := compute_diameter(clusters, cluster, cache.rows, self._leaf_sites, missing_leaves):
                batch_count += 1
                # The first batch finds a long pair. If that prunes few leaves, a pass over all pairs costs less.
                if batch_count == 2 and 2 * missing_count > get_leaf_count(clusters, cluster):
                    cache = self._create_cache(cluster, computes_stats=True)
                else:
                    requested_leaves = missing_leaves[:missing_count]
                    cache.load_priority_rows(requested_leaves, clusters.max_distance_bound[requested_leaves])
        return clusters.diameter.item(cluster)

    def split_cluster(self, cluster: int) -> tuple[int, int]:
        """Return the two children of `cluster`, which must have at least two leaves."""
        if self._clusters.splinter_child.item(cluster) == NONE:
            self.get_diameter(cluster)
            self._run_splinter(cluster)
        return get_children(self._clusters, cluster)

    @cached_property
    def _splinter_state(self) -> splinter.SplinterState:
        return splinter.create_splinter_state(len(self._leaf_sites.site))

    @cached_property
    def _missing_leaves(self) -> Int32Array:
        return np.empty_like(self._leaf_sites.site)

    def _run_splinter(self, cluster: int) -> None:
        clusters, state, cache = self._clusters, self._splinter_state, self._get_cache(cluster)
        splinter.begin_split(clusters, cluster, cache.rows, state)
        while (next_leaf := splinter.advance_split(clusters, cluster, cache.rows, state)) != NONE:
            # The members of highest gain are likely to move next, and rows cost less in batches.
            members = get_leaves(clusters, cluster)
            gain = np.where(members == next_leaf, np.inf, state.gain[: len(members)])
            cache.load_priority_rows(members[gain > 0], gain[gain > 0])

    def _get_cache(self, cluster: int) -> DistanceCache:
        clusters = self._clusters
        for cached_cluster, cache in self._caches.values():
            is_reusable = cache.is_full_matrix or 4 * get_leaf_count(clusters, cluster) > 3 * len(cache.leaves)
            if is_reusable and is_subcluster(clusters, cluster, cached_cluster):
                return cache
        return self._create_cache(cluster, computes_stats=math.isnan(clusters.distance_sum.item(0)))

    def _create_cache(self, cluster: int, computes_stats: bool) -> DistanceCache:
        clusters, leaves = self._clusters, get_leaves(self._clusters, cluster)
        is_small = len(leaves) <= SMALL_CLUSTER_SIZE
        self._caches.pop(is_small, None)
        prefers_full_matrix = computes_stats or is_small or self._prefers_full_matrix
        cache = DistanceCache(self._store, self._leaf_sites.site, leaves, MAX_CACHE_BYTES, prefers_full_matrix)
        if computes_stats or cache.is_full_matrix:
            distance_sums, max_to_earlier, max_to_later = cache.compute_stats(clusters.weight[leaves])
            if cluster == ROOT:
                # Outlying leaves split off early. If they own the long pairs, the other leaves' bounds stay tight.
                order = np.argsort(-distance_sums, kind="stable")
                bounds = np.maximum(max_to_earlier, max_to_later)
                store_distance_stats(clusters, cluster, leaves[order], distance_sums[order], bounds[order])
            else:
                store_distance_stats(clusters, cluster, cache.leaves, distance_sums, max_to_later)
        self._caches[is_small] = cluster, cache
        return cache
