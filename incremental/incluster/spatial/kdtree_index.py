"""The spatial index for low dimensions: a k-d tree of the sites' embedded points."""

from functools import partial

import numpy as np

from incluster.metrics.embedding import Embedding
from incluster.metrics.metric_space import MetricSpace, embed_site, embed_sites
from incluster.metrics.norms import to_reduced_distance
from incluster.runtime.arrays import (
    NONE,
    Float64Array,
    Float64Array2D,
    Int32Array,
    Int32Array2D,
    compute_grown_capacity,
)
from incluster.runtime.jit import kernel
from incluster.spatial.index import CandidateSearch, SpatialIndex
from incluster.spatial.kdtree import build, nodes, search, self_join, update
from incluster.spatial.kdtree.nodes import ROOT, KDTree

_QUERIES_PER_TASK = 4096
_LEAVES_PER_TASK = 512


class KDTreeIndex(SpatialIndex):
    def __init__(self, embedding: Embedding) -> None:
        super().__init__(embedding)
        self.tree = nodes.create_kdtree(embedding.norm, embedding.embedded_dimension)
        self._embedded_point = np.zeros(embedding.embedded_dimension)

    def add_sites(self, space: MetricSpace, sites: Int32Array) -> None:
        if len(sites) > 1 and 4 * len(sites) > self.tree.size[ROOT]:
            sites = np.concatenate([nodes.list_items(self.tree), sites])
            points = embed_sites(space, sites, self.embedding.embedded_dimension)
            self.tree = build.build_kdtree(self.tree.norm, sites, points, len(space.rank))
            return
        while (inserted_count := _insert_sites(self.tree, space, sites, self._embedded_point)) < len(sites):
            sites = sites[inserted_count:]
            self._grow_tree(len(space.rank))

    def remove_sites(self, sites: Int32Array) -> None:
        while (removed_count := _remove_sites(self.tree, sites)) < len(sites):
            sites = sites[removed_count:]
            self._grow_tree(0)

    def query_site_radius(self, space: MetricSpace, site: int, search_radius: float, pairs: Int32Array2D) -> int:
        return query_site_radius(self.tree, space, site, self._embedded_point, search_radius, pairs)

    def query_radius(self, query_sites: Int32Array, points: Float64Array2D, search_radius: float) -> CandidateSearch:
        fill_pairs = partial(_fill_radius_pairs, self.tree, query_sites, points, search_radius)
        return CandidateSearch(fill_pairs, len(query_sites), _QUERIES_PER_TASK)

    def query_pairs(self, space: MetricSpace, search_radius: float) -> CandidateSearch:
        tree, leaves = self.tree, nodes.list_leaves(self.tree)

        def fill_pairs(start: int, stop: int, pairs: Int32Array2D) -> tuple[int, int]:
            buffers = self_join.create_join_buffers(self.embedding.embedded_dimension)  # Each thread needs its own.
            return _fill_leaf_pairs(tree, buffers, leaves, search_radius, start, stop, pairs)

        return CandidateSearch(fill_pairs, len(leaves), _LEAVES_PER_TASK)

    def find_nearby_sites(self, point: Float64Array, min_count: int) -> Int32Array:
        return nodes.list_items(self.tree, search.find_nearby_subtree(self.tree, point, min_count))

    def _grow_tree(self, site_capacity: int) -> None:
        leaf_capacity = compute_grown_capacity(self.tree.bucket_free_list.allocated_count.item())
        self.tree = nodes.grow_kdtree(self.tree, site_capacity, leaf_capacity)


@kernel
def _insert_sites(tree: KDTree, space: MetricSpace, sites: Int32Array, point_buffer: Float64Array) -> int:
    """Insert sites until the tree runs out of capacity. Return the number inserted."""
    for index in range(len(sites)):
        if sites[index] >= len(tree.item_leaf) or not update.has_capacity(tree):
            return index
        embed_site(space, sites[index], point_buffer)
        update.insert_item(tree, sites[index], point_buffer)
    return len(sites)


@kernel
def _remove_sites(tree: KDTree, sites: Int32Array) -> int:
    """Remove sites until the tree lacks the capacity to rebalance. Return the number removed."""
    for index in range(len(sites)):
        if not update.has_capacity(tree):
            return index
        update.remove_item(tree, sites[index])
    return len(sites)


@kernel
def query_site_radius(
    tree: KDTree, space: MetricSpace, site: int, point_buffer: Float64Array, search_radius: float, pairs: Int32Array2D
) -> int:
    """Implement `SpatialIndex.query_site_radius`, and leave the embedded point of `site` in `point_buffer`."""
    embed_site(space, site, point_buffer)
    return search.query_radius(tree, site, point_buffer, to_reduced_distance(tree.norm, search_radius), pairs)


@kernel(nogil=True)
def _fill_radius_pairs(
    tree: KDTree,
    query_sites: Int32Array,
    points: Float64Array2D,
    search_radius: float,
    start: int,
    stop: int,
    pairs: Int32Array2D,
) -> tuple[int, int]:
    pair_count, reduced_radius = 0, to_reduced_distance(tree.norm, search_radius)
    for index in range(start, stop):
        added_count = search.query_radius(tree, query_sites[index], points[index], reduced_radius, pairs[pair_count:])
        if added_count == NONE:
            return pair_count, index
        pair_count += added_count
    return pair_count, stop


@kernel(nogil=True)
def _fill_leaf_pairs(
    tree: KDTree,
    buffers: self_join.JoinBuffers,
    leaves: Int32Array,
    search_radius: float,
    start: int,
    stop: int,
    pairs: Int32Array2D,
) -> tuple[int, int]:
    pair_count, reduced_radius = 0, to_reduced_distance(tree.norm, search_radius)
    for index in range(start, stop):
        added_count = self_join.query_leaf_pairs(tree, buffers, leaves[index], reduced_radius, pairs[pair_count:])
        if added_count == NONE:
            return pair_count, index
        pair_count += added_count
    return pair_count, stop
