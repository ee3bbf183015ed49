"""Single linkage, from the minimum spanning trees of each shard and of the boundary points of each pair of shards.

An edge of the whole minimum spanning tree is in the tree of any subset that contains both its endpoints.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.spatial.distance import pdist, squareform

from incluster.algorithms.dendrogram import Merges, to_linkage_matrix, to_point_merges
from incluster.algorithms.spanning_tree.incremental_tree import SpanningTree
from incluster.distributed.boundaries import BoundingBox, find_point_nearest_box, iter_boundary_pairs
from incluster.distributed.forests import Forest, create_forest, reduce_forests, remove_cycle_edges
from incluster.distributed.shards import (
    Delayed,
    EngineFactory,
    Shard,
    compute_delayed,
    concatenate_shards,
    delay_call,
    split_into_shards,
)
from incluster.distributed.spatial_partitioning import repartition_shards
from incluster.metrics.registry import MetricLike
from incluster.runtime.arrays import Float64Array, Float64Array2D


def single_linkage(
    X: Any, *, metric: MetricLike = "euclidean", metric_params: Mapping[str, Any] | None = None, seed: int = 0
) -> Float64Array2D:
    """Compute the single-linkage dendrogram.

    Args:
        X: A Dask array with one point per row.
        metric: The metric, as for `Engine`.
        metric_params: The metric's parameters, as for `Engine`.
        seed: The seed of the ranks that break ties.

    Returns:
        SciPy's linkage matrix Z. It equals that of a single engine, even with ties and duplicate points.

    Raises:
        InputError: If `X`, one of its points or a setting is invalid.
        LimitError: If `X` has too many rows.
    """
    factory = EngineFactory(metric=metric, metric_params=metric_params, seed=seed)
    shards, row_count = split_into_shards(X, factory)
    if row_count == 0:
        return np.zeros((0, 4))
    shards, boxes = repartition_shards(factory, shards, row_count)
    shard_trees = compute_delayed(*(delay_call(_build_spanning_tree, factory, shard) for shard in shards))
    radii = _bound_merge_heights(factory, shards, boxes, [tree["length"].max(initial=0) for tree in shard_trees])
    crossings = [delay_call(_find_crossing_edges, factory, *pair) for pair in iter_boundary_pairs(shards, boxes, radii)]
    tree = _merge_forests(*shard_trees, *compute_delayed(*reduce_forests(crossings, _merge_forests)))
    duplicate_count = np.count_nonzero(_is_duplicate_edge(tree))
    tree[:duplicate_count] = tree[:duplicate_count][::-1].copy()  # This is the order of `to_point_merges`.
    return to_linkage_matrix(Merges(*(tree[field].copy() for field in ("first", "second", "length"))))


def _build_spanning_tree(factory: EngineFactory, shard: Shard) -> Forest:
    """Each edge carries the ranks of its endpoints, so that ties can be broken without coordinates."""
    engine, rows = factory.create_engine(shard)
    store, tree = engine.store, SpanningTree(engine.store)
    tree.synchronize_state()
    first, second, length = to_point_merges(store, tree.get_merges())
    rank = store.space.rank[store.list_point_sites()]
    low_rank, high_rank = np.minimum(rank[first], rank[second]), np.maximum(rank[first], rank[second])
    return create_forest(first=rows[first], second=rows[second], length=length, low_rank=low_rank, high_rank=high_rank)


def _find_crossing_edges(factory: EngineFactory, left: Shard, right: Shard) -> Forest:
    """Return the edges between `left` and `right` in the tree of their union. The shards' own trees cover the rest."""
    tree = _build_spanning_tree(factory, concatenate_shards(left, right))
    return tree.compress(np.isin(tree["first"], left.rows) != np.isin(tree["second"], left.rows))


def _merge_forests(*forests: Forest) -> Forest:
    """Return the minimum spanning forest of all the edges, shortest first.

    The edges between duplicate points come first, and link each duplicate to its earliest row.
    """
    edges = np.concatenate(forests)
    order = np.argsort(edges["length"])
    tie_indices = np.flatnonzero(edges["length"][order[1:]] == edges["length"][order[:-1]])
    is_tied = np.zeros(len(edges), bool)
    is_tied[tie_indices] = is_tied[tie_indices + 1] = True
    tied = edges.take(order[is_tied])
    tie_breakers = ~_is_duplicate_edge(tied), tied["low_rank"], tied["high_rank"], tied["first"], tied["second"]
    order[is_tied] = order[is_tied][np.lexsort([*reversed(tie_breakers), tied["length"]])]
    return remove_cycle_edges(edges.take(order))


def _is_duplicate_edge(edges: Forest) -> Any:
    return (edges["low_rank"] == edges["high_rank"]) & (edges["length"] == 0)


def _bound_merge_heights(
    factory: EngineFactory, shards: list[Delayed], boxes: list[BoundingBox], max_edge_lengths: list[float]
) -> Float64Array2D:
    """For each pair of shards, return a height at which their points form one cluster. Longer edges are redundant.

    Any edges that connect the shards give such bounds. Short ones are found along a spanning tree of the box centers.
    """
    center_distances = pdist([box.low + box.high for box in boxes])
    distance_ranks = squareform(center_distances.argsort().argsort() + 1.0)  # SciPy drops edges of length near 0.
    order, parent = breadth_first_order(minimum_spanning_tree(distance_ranks), 0, directed=False)
    children, link_tasks = order[1:], []
    for child in children:
        point = delay_call(find_point_nearest_box, shards[child], boxes[parent[child]])
        link_tasks.append(delay_call(_compute_distance_to_shard, factory, point, shards[parent[child]]))
    heights = np.diag(max_edge_lengths)
    for child, link_length in zip(children, compute_delayed(*link_tasks), strict=True):
        height_to_parent = max(link_length, max_edge_lengths[child])
        heights[child] = heights[:, child] = np.maximum(heights[parent[child]], height_to_parent)
        heights[child, child] = max_edge_lengths[child]
    return heights


def _compute_distance_to_shard(factory: EngineFactory, point: Float64Array, shard: Shard) -> float:
    return float(factory.create_metric().compute_distances(point, shard.points).min())
