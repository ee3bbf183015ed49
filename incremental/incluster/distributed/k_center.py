"""Two-round k-center clustering: a farthest-first traversal of each shard, and then one of all the shards' heads."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from incluster.batch.farthest_first import Centers
from incluster.distributed.shards import EngineFactory, Shard, compute_delayed, delay_call, split_into_shards
from incluster.metrics.registry import MetricLike
from incluster.runtime.arrays import Float64Array, Int64Array
from incluster.runtime.preloading import compile_on_demand
from incluster.runtime.validation import validate_integer


def farthest_first(
    X: Any, k: int, *, metric: MetricLike = "euclidean", metric_params: Mapping[str, Any] | None = None, seed: int = 0
) -> Centers:
    """Select `k` heads whose radius is at most 4 times the optimum, given the triangle inequality.

    Each point is within twice the optimal radius of a head of its shard, and that head is within twice the optimal
    radius of a selected head.

    Args:
        X: A Dask array with one point per row.
        k: The number of heads, from 1 to the number of rows.
        metric: The metric, as for `Engine`.
        metric_params: The metric's parameters, as for `Engine`.
        seed: The seed of the ranks that break ties.

    Returns:
        The same fields as `incluster.farthest_first`. `labels` and `radius` are computed from all the points.

    Raises:
        InputError: If `X`, one of its points, `k` or a setting is invalid.
        LimitError: If `X` has too many rows.
    """
    factory = EngineFactory(metric=metric, metric_params=metric_params, seed=seed)
    shards, row_count = split_into_shards(X, factory)
    k = validate_integer("k", k, maximum=row_count)
    candidates = [delay_call(_select_heads, factory, k, shard)[0] for shard in shards]
    ((heads, radii),) = compute_delayed(delay_call(_select_heads, factory, k, *candidates))
    assignments = compute_delayed(*(delay_call(_assign_to_heads, factory, heads, shard) for shard in shards))
    shard_labels, shard_radii = zip(*assignments, strict=True)
    labels = np.concatenate(shard_labels)
    labels[heads.rows] = np.arange(k)  # A head is assigned to itself, even if another head is its duplicate.
    return Centers(heads.rows.astype(np.int64), radii, labels, max(shard_radii))


@compile_on_demand()
def _select_heads(factory: EngineFactory, k: int, *shards: Shard) -> tuple[Shard, Float64Array]:
    engine, rows = factory.create_engine(*shards)
    view = engine.farthest_first(max_k=k)
    keys: list[Any] = view.order()
    return Shard(rows[keys], engine.points()[keys]), view.radii()


def _assign_to_heads(factory: EngineFactory, heads: Shard, shard: Shard) -> tuple[Int64Array, float]:
    """Return the index of each point's nearest head, and the largest distance from a point to that head."""
    k = len(heads.rows)
    view = factory.create_engine(heads, shard)[0].farthest_first(start=range(k), max_k=k)
    return view.labels(k)[k:], view.radius(k)
