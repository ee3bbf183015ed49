"""Connected components, from a spanning forest of each shard and of the boundary points of each pair of shards."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from incluster.distributed.boundaries import iter_boundary_pairs
from incluster.distributed.forests import Forest, create_forest, reduce_forests, remove_cycle_edges
from incluster.distributed.shards import EngineFactory, Shard, compute_delayed, delay_call, split_into_shards
from incluster.distributed.spatial_partitioning import repartition_shards
from incluster.metrics.registry import MetricLike
from incluster.runtime.arrays import Int64Array
from incluster.runtime.preloading import compile_on_demand
from incluster.runtime.validation import validate_non_negative


def components(
    X: Any,
    eps: float,
    *,
    metric: MetricLike = "euclidean",
    metric_params: Mapping[str, Any] | None = None,
    max_edges: int = 50_000_000,
) -> Int64Array:
    """Label the connected components of the ε-graph.

    Args:
        X: A Dask array with one point per row.
        eps: Two points are adjacent if their distance is less than this.
        metric: The metric, as for `Engine`.
        metric_params: The metric's parameters, as for `Engine`.
        max_edges: A task with more edges than this uses its minimum spanning tree instead.

    Returns:
        The component of each row, numbered from 0 by first appearance, as in a new engine.

    Raises:
        InputError: If `X`, one of its points or a setting is invalid.
        LimitError: If `X` has too many rows.
    """
    eps = validate_non_negative("eps", eps, allow_zero=False)
    factory = EngineFactory(eps=eps, metric=metric, metric_params=metric_params, max_edges=max_edges)
    shards, row_count = split_into_shards(X, factory)
    if row_count == 0:
        return np.zeros(0, np.int64)
    shards, boxes = repartition_shards(factory, shards, row_count)
    boundary_pairs = iter_boundary_pairs(shards, boxes, np.full((len(shards), len(shards)), eps))
    shard_forests = [delay_call(_build_star_forest, factory, shard) for shard in shards]
    boundary_forests = [delay_call(_build_star_forest, factory, *pair) for pair in boundary_pairs]
    edges = np.concatenate(compute_delayed(*shard_forests, *reduce_forests(boundary_forests, _merge_forests)))
    graph = coo_array((np.ones(len(edges)), (edges["first"], edges["second"])), shape=(row_count, row_count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


@compile_on_demand()
def _build_star_forest(factory: EngineFactory, *shards: Shard) -> Forest:
    """Return an edge from the first point of each component to each of its other points."""
    engine, rows = factory.create_engine(*shards)
    labels = engine.components().labels()
    # Ids increase by first appearance, so their running maximum increases at the first point of each component.
    is_first = np.diff(np.maximum.accumulate(labels), prepend=-1) > 0
    return create_forest(first=rows[is_first][labels[~is_first]], second=rows[~is_first])


def _merge_forests(*forests: Forest) -> Forest:
    return remove_cycle_edges(np.concatenate(forests))
