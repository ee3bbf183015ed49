"""The divisive tree of the live sites, expanded lazily by reads.

How a cluster splits is independent of the rule that selects the next cluster, so both rules share one tree.
"""

import heapq
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from incluster.algorithms.diana.clusters import (
    ROOT,
    create_cluster_table,
    get_children,
    get_leaf_count,
    get_leaves,
    is_subcluster,
)
from incluster.algorithms.diana.splitter import ClusterSplitter
from incluster.algorithms.incremental_state import ChangeSet, IncrementalState
from incluster.errors import InputError, LimitError
from incluster.metrics.metric_space import sort_by_rank
from incluster.runtime.arrays import Float64Array, Int32Array, Int64Array, create_int32_array
from incluster.store.store import Store

MAX_SITES = 500_000
"""The cost is quadratic, because the distance of every pair is computed at least once."""
MAX_SITE_WEIGHT = 2**31
"""No site has more copies."""


class _SplitOrder(NamedTuple):
    """The greedy selection of clusters under one rule."""

    selected_clusters: list[int]
    candidate_heap: list[tuple[float, int, int]]  # It excludes the children of the last selected cluster.


class DivisiveTree(IncrementalState):
    uses_eps_graph = False

    def rebuild_state(self) -> None:
        store = self.store
        if store.count_sites() > MAX_SITES:
            raise LimitError(f"diana takes at most {MAX_SITES:,} distinct points, not {store.count_sites():,}")
        self.sites = sort_by_rank(store.space, store.list_live_sites())
        self.leaf_of_site = create_int32_array(store.site_capacity)
        self.leaf_of_site[self.sites] = np.arange(len(self.sites))
        self.clusters = create_cluster_table(_get_integer_weights(store, self.sites))
        self._split_orders: dict[str, _SplitOrder] = {}

    def repair_state(self, changes: ChangeSet) -> bool:
        """Keep the tree only if the changes cancel out, because one point can change every split."""
        was_live, weights = changes.previous_multiplicity[changes.sites] > 0, self.store.site_weight[changes.sites]
        previous_weights = self.clusters.weight[self.leaf_of_site[changes.sites[was_live]]]
        return np.array_equal(previous_weights, weights[was_live]) and not weights[~was_live].any()

    @property
    def split_count(self) -> int:
        """The number of splits since the last rebuild."""
        return self.clusters.cluster_count.item() // 2

    def get_split_order(self, count: int, rule: str, *, split_last: bool = False) -> list[int]:
        """Return the first `count` clusters that `rule` selects.

        The last one is split only if `split_last`, because its height is known without splitting it.
        """
        clusters, splitter = self.clusters, self._create_splitter()
        if count == len(self.sites) - 1 and self.split_count < count:
            # In depth-first order, a cluster's distances are computed once for all its descendants.
            self.cut_by_height(-math.inf)
        # After an interruption, the next call restarts the selection and reuses the completed splits.
        order = self._split_orders.pop(rule, _SplitOrder([], []))
        while len(order.selected_clusters) < count:
            for cluster in splitter.split_cluster(order.selected_clusters[-1]) if order.selected_clusters else [ROOT]:
                if get_leaf_count(clusters, cluster) > 1:
                    priority = splitter.get_diameter(cluster)  # This also computes the mean distance.
                    if rule != "diameter":
                        priority = _round_mantissa(clusters.mean_distance.item(cluster))
                    heapq.heappush(order.candidate_heap, (-priority, clusters.lowest_rank_leaf.item(cluster), cluster))
            order.selected_clusters.append(heapq.heappop(order.candidate_heap)[-1])
        self._split_orders[rule] = order
        if split_last and count:
            splitter.split_cluster(order.selected_clusters[count - 1])
        return order.selected_clusters[:count]

    def cut_by_split_count(self, count: int, rule: str) -> list[int]:
        """Return the partition after the first `count` splits under `rule`."""
        split_clusters = self.get_split_order(count, rule, split_last=True)
        children = (get_children(self.clusters, cluster) for cluster in split_clusters)
        return list({ROOT}.union(*children).difference(split_clusters))

    def cut_by_height(self, height: float) -> list[int]:
        """Return the maximal clusters that have a diameter of at most `height` or a single site."""
        clusters, splitter = self.clusters, self._create_splitter(prefers_full_matrix=True)
        partition, pending = [], [ROOT]
        while pending:
            cluster = pending.pop()
            if get_leaf_count(clusters, cluster) == 1 or splitter.get_diameter(cluster) <= height:
                partition.append(cluster)
            else:
                splinter, remainder = splitter.split_cluster(cluster)
                # The larger child is popped first, so that it reuses the parent's distance cache.
                is_splinter_smaller = get_leaf_count(clusters, splinter) < get_leaf_count(clusters, remainder)
                pending += (splinter, remainder) if is_splinter_smaller else (remainder, splinter)
        return partition

    def find_cluster_at_height(self, site: int, height: float) -> int:
        """Return the largest cluster that contains `site` and has a diameter of at most `height`."""
        splitter, cluster = self._create_splitter(), ROOT
        while get_leaf_count(self.clusters, cluster) > 1 and splitter.get_diameter(cluster) > height:
            cluster = self.find_containing_cluster(site, splitter.split_cluster(cluster))
        return cluster

    def get_cophenetic_distance(self, site: int, other_site: int) -> float:
        splitter, cluster = self._create_splitter(), ROOT
        while True:
            children = splitter.split_cluster(cluster)
            child = self.find_containing_cluster(site, children)
            if child != self.find_containing_cluster(other_site, children):
                return splitter.get_diameter(cluster)
            cluster = child

    def find_containing_cluster(self, site: int, candidates: Iterable[int]) -> int:
        """Return the cluster among `candidates` that contains `site`."""
        leaf_cluster = self.clusters.leaf_cluster.item(self.leaf_of_site.item(site))
        return next(cluster for cluster in candidates if is_subcluster(self.clusters, leaf_cluster, cluster))

    def get_sites(self, cluster: int) -> Int32Array:
        return self.sites[get_leaves(self.clusters, cluster)]

    def label_sites(self, sites: Int32Array, rule: str, k: int | None, height: float) -> Int64Array:
        """Return a label for each of `sites`, among at most `k` clusters or, if `k` is None, at `height`."""
        leaves = self.leaf_of_site[sites].astype(np.int64)
        if k is not None and k >= len(self.sites):  # Every site is a cluster, so no split has to be computed.
            return leaves
        partition = self.cut_by_height(height) if k is None else self.cut_by_split_count(k - 1, rule)
        return self._label_leaves(partition)[leaves]

    def _label_leaves(self, partition: list[int]) -> Int64Array:
        """Return, for each leaf, the cluster of `partition` that contains it."""
        clusters, labels = self.clusters, np.empty(len(self.sites), np.int64)
        sorted_partition = np.array(partition)[clusters.start[partition].argsort()]
        leaf_counts = clusters.stop[sorted_partition] - clusters.start[sorted_partition]
        labels[clusters.leaf_order] = sorted_partition.repeat(leaf_counts)
        return labels

    def _create_splitter(self, prefers_full_matrix: bool = False) -> ClusterSplitter:
        return ClusterSplitter(self.store, self.sites, self.clusters, prefers_full_matrix)


def _get_integer_weights(store: Store, sites: Int32Array) -> Float64Array:
    """A mean distance to the *other* points excludes one copy, which has no meaning for a fractional weight."""
    weights = store.site_weight[sites]
    for index in np.flatnonzero((weights % 1 != 0) | (weights > MAX_SITE_WEIGHT)):
        key, *_ = store.get_row_keys(store.list_site_rows(sites[index : index + 1]))
        raise InputError(
            f"diana counts weights as copies, so they must be integers of at most {MAX_SITE_WEIGHT:,}, "
            f"but the point with key {key!r} has weight {weights[index]}",
            advice="average linkage takes any weight",
        )
    return weights


def _round_mantissa(mean: float) -> float:
    """Round to a 32-bit mantissa, so that the means of congruent clusters tie."""
    fraction, exponent = math.frexp(mean)
    return math.ldexp(round(fraction * 2**32), exponent - 32)
