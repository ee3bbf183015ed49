"""The summary of one cluster, from its members."""

import math
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, cast

import numpy as np

from incluster.errors import InputError
from incluster.metrics import centroids
from incluster.metrics.base import Metric, Points
from incluster.metrics.embedding import Embedding
from incluster.metrics.formulas import HAVERSINE
from incluster.metrics.registry import MetricLike, resolve_metric
from incluster.metrics.sparse_rows import SparseRows
from incluster.reference.graph import MetricParams, list_tie_keys
from incluster.reference.weights import read_weights
from incluster.runtime.arrays import Float64Array
from incluster.store.inputs import OBJECT_DIMENSION, read_points
from incluster.store.keys import Key, get_sort_key, validate_keys
from incluster.store.time_conversion import restore_time
from incluster.store.timestamps import DateTimestamp, validate_time


def summarize_cluster(
    points: Any,
    metric: MetricLike = "euclidean",
    metric_params: MetricParams = None,
    keys: Sequence[Key] = (),
    seed: int = 0,
    times: Sequence[Any] = (),
    weights: Any = None,
) -> tuple[Any, ...]:
    """Summarize the cluster of all `points`. Each sum is exact, and is rounded once.

    Args:
        points: The members, one per row.
        metric, metric_params, seed: As for `Engine`.
        keys: The members' keys. The default is 0, 1, ...
        times: The members' times, of which any may be None.
        weights: The members' weights. By default, each is 1.

    Returns:
        The fields of a `ClusterSummary` that follow `id`.

    Raises:
        InputError: There is no point, a point or the metric is invalid, or there is not one key for each point.
    """
    metric = resolve_metric(metric, metric_params)
    # An engine's objects stay objects, even if those in this cluster are all numbers.
    are_objects = isinstance(points, np.ndarray) and points.dtype == object and points.ndim == 1
    rows = read_points(points, metric, OBJECT_DIMENSION if are_objects and metric.uses_object_points(False) else None)
    keys = validate_keys(keys) or range(len(rows))
    if not 0 < len(rows) == len(keys):
        raise InputError(f"a cluster needs points, and one key for each; got {len(rows)} points and {len(keys)} keys")
    weights = read_weights(weights, len(rows))
    centroid = _compute_centroid(rows, weights, metric) if centroids.has_centroids(metric) else None
    costs, tie_keys = _compute_costs(rows, weights, metric, centroid), list_tie_keys(rows, keys, seed)
    *_, (_, representative) = min(zip(costs, tie_keys, map(get_sort_key, keys), strict=True))
    centroid = centroid.to_vector() if isinstance(centroid, SparseRows) else centroid
    seconds = [validate_time(time) for time in times if time is not None]
    seconds.sort(key=lambda time: (time, type(time) is DateTimestamp))
    time_span = (restore_time(seconds[0]), restore_time(seconds[-1])) if seconds else (None, None)
    return len(rows), math.fsum(weights), centroid, representative, *time_span


def _sum_products(values: Float64Array, weights: Float64Array) -> float:
    if (weights == 1).all():
        return math.fsum(values)
    return float(sum(Fraction(value) * Fraction(weight) for value, weight in zip(values, weights, strict=True)))


def _compute_sparse_centroid(rows: SparseRows, weights: Float64Array) -> SparseRows:
    _, columns, values = rows.copy_entries()
    if len(set(list_tie_keys(cast(Points, rows), (), 0))) == 1:
        return rows[0]
    entries_by_column, entry_weights, total = (
        defaultdict(list),
        weights.repeat(rows.count_entries()),
        math.fsum(weights),
    )
    for entry in columns.argsort().tolist():
        entries_by_column[columns.item(entry)].append(entry)
    means = {
        column: mean
        for column, entries in entries_by_column.items()
        if (mean := _sum_products(values[entries], entry_weights[entries]) / total)
    }
    return SparseRows.from_offsets([0, len(means)], list(means), list(means.values()), rows.dimension)


def _compute_centroid(rows: Points, weights: Float64Array, metric: Metric) -> Any:
    if isinstance(rows, SparseRows):
        return _compute_sparse_centroid(rows, weights)
    if (rows == rows[0]).all():
        return np.array(rows[0])
    total = math.fsum(weights)
    if metric.kind != HAVERSINE:
        return np.array([_sum_products(column, weights) / total for column in rows.T])
    unit_vectors = np.vstack([Embedding(HAVERSINE, 2.0, 2).embed_point(row) for row in rows])
    x, y, z = (_sum_products(column, weights) / total for column in unit_vectors.T)
    if math.hypot(x, y, z) < centroids.MIN_RESULTANT_LENGTH:
        return None
    return np.degrees([math.atan2(z, math.hypot(x, y)), math.atan2(y, x)])


def _compute_costs(rows: Points, weights: Float64Array, metric: Metric, centroid: Float64Array | None) -> list[float]:
    """Return, for each member, the value that the representative minimizes."""
    if not centroids.has_centroids(metric):
        return [_sum_distances(rows, weights, metric, index) for index in range(len(rows))]
    if centroid is None or not centroids.has_defined_distances(metric, centroid):
        return [0.0] * len(rows)
    if isinstance(rows, SparseRows):
        return list(metric.compute_distances(centroid, rows))
    return list(np.where((rows == centroid).all(axis=1), 0.0, metric.compute_distances(centroid, rows)))


def _sum_distances(rows: Points, weights: Float64Array, metric: Metric, index: int) -> float:
    is_dense = rows.ndim == 2 and not isinstance(rows, SparseRows)
    is_other = (rows != rows[index]).any(axis=1) if is_dense else np.arange(len(rows)) != index
    if not is_other.any():
        return 0.0
    max_distances = np.minimum(centroids.MAX_MEDOID_TERM / np.maximum(weights, 1), centroids.MAX_MEDOID_DISTANCE)
    distances = np.minimum(metric.compute_distances(rows[index], rows[is_other]), max_distances[is_other])
    return _sum_products(distances, weights[is_other])
