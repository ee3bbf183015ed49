"""Gonzalez's algorithm from scratch. Each site that is not yet a head stores its distance to the nearest head.

Four methods avoid most distance computations. The metric, the dimension and the number of heads select one.
"""

import numpy as np

from incluster.algorithms.farthest_first.bulk import lazy_scan, matrix_products, tiled_scan, tree_search
from incluster.algorithms.farthest_first.bulk.nearest_heads import find_nearest_heads
from incluster.algorithms.farthest_first.heads import (
    HeadClustering,
    Heads,
    build_inverse_index,
    create_heads,
    find_lowest_rank_site,
)
from incluster.metrics.formulas import COSINE, EUCLIDEAN
from incluster.metrics.matrix_products import MAX_DIMENSION
from incluster.metrics.metric_space import MetricSpace
from incluster.metrics.underflow import has_tiny_coordinates
from incluster.runtime.arrays import Int32Array
from incluster.spatial.radius_tree import build

__all__ = ["compute_clustering", "find_lowest_rank_site", "select_heads"]

_LOW_DIMENSION, _SMALL_HEAD_COUNT = 6, 64
"""Above `_LOW_DIMENSION`, with at most `_SMALL_HEAD_COUNT` heads, building a tree costs more than it saves."""
_MAX_HEADS_FOR_TILES, _MAX_HEADS_FOR_PRODUCTS = 4096, 512
"""Above these counts, a tree is faster wherever the metric and the dimension allow one."""


def select_heads(space: MetricSpace, sites: Int32Array, start_sites: Int32Array, count: int) -> Heads:
    """Return the first `count` heads, or all if there are fewer. `start_sites` is a nonempty subset of `sites`."""
    count = min(count, len(sites))
    if _should_use_tiles(space, sites, count):
        return tiled_scan.select_heads(space, sites, start_sites, count)
    if build.is_supported(space, _LOW_DIMENSION if count <= _SMALL_HEAD_COUNT else build.MAX_DIMENSION):
        tree = build.build_radius_tree(space, sites, np.full(len(space.rank), np.inf))
        return tree_search.select_heads(tree, space, start_sites, count)[0]
    if _should_use_products(space, count):
        return matrix_products.compute_clustering(space, sites, start_sites, count).heads
    return lazy_scan.select_heads(space, sites, start_sites, count)


def compute_clustering(
    space: MetricSpace, sites: Int32Array, start_sites: Int32Array, count: int, search_radius: float = np.inf
) -> HeadClustering:
    """Return the heads of `select_heads` with their clusters.

    There must be at least `count` sites, each within `search_radius` of a head.
    """
    if _should_use_tiles(space, sites, count):
        return tiled_scan.compute_clustering(space, sites, start_sites, count)
    if _should_use_products(space, count):
        return matrix_products.compute_clustering(space, sites, start_sites, count)
    heads = create_heads(start_sites, count)
    if count > len(start_sites):
        extended = select_heads(space, sites, start_sites, count + 1)
        heads = Heads(extended.site[:count], extended.radius[:count])
        search_radius = extended.radius[count:].max(initial=0)
    if count == len(sites):
        return HeadClustering(heads, build_inverse_index(space, heads.site), 0.0)
    nearest, distance = find_nearest_heads(space, sites, heads.site, search_radius)
    return HeadClustering(heads, build_inverse_index(space, heads.site)[nearest], distance.max().item())


def _should_use_tiles(space: MetricSpace, sites: Int32Array, count: int) -> bool:
    return (
        space.kind == EUCLIDEAN
        and build.is_supported(space, tiled_scan.MAX_DIMENSION)
        and 0 < count <= _MAX_HEADS_FOR_TILES
        and not has_tiny_coordinates(space, sites)  # Tiles compare squared distances, which must not underflow.
    )


def _should_use_products(space: MetricSpace, count: int) -> bool:
    max_tree_dimension = _LOW_DIMENSION if count <= _MAX_HEADS_FOR_PRODUCTS else build.MAX_DIMENSION
    has_products = space.kind in (EUCLIDEAN, COSINE) and space.coords64.shape[1] <= MAX_DIMENSION
    return has_products and count > 0 and not build.is_supported(space, max_tree_dimension)
