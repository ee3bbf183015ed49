"""Selection of `eps` for a target mean degree, from a sample of pairwise distances."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from incluster.errors import InputError
from incluster.metrics.registry import MetricLike, resolve_metric
from incluster.runtime.validation import validate_non_negative
from incluster.store.inputs import read_points

_SAMPLE_SIZE = 256


def suggest_eps(
    X: Any,
    degree: float = 10,
    metric: MetricLike = "euclidean",
    metric_params: Mapping[str, Any] | None = None,
) -> float:
    """Suggest an `eps` for `X`, in O(n), from the distances between a fixed sample of points and all others.

    Args:
        X: The points, one per row.
        degree: The target mean number of neighbors of a point, excluding its duplicates.
        metric, metric_params: As for `Engine`.

    Returns:
        A value midway between two distances, so that rounding cannot decide an edge.

    Raises:
        InputError: An argument is invalid, or no two points are at a positive distance.
    """
    degree = validate_non_negative("degree", degree, allow_zero=False)
    resolved_metric = resolve_metric(metric, metric_params)
    points = read_points(X, resolved_metric, None)
    sample_indices = np.random.default_rng(0).permutation(len(points))[:_SAMPLE_SIZE]
    edge_count = math.ceil(min(degree, len(points)) * len(sample_indices))
    shortest, next_longer = np.zeros(0), math.inf  # The `edge_count` smallest distances, and the next distinct one.
    for index in sample_indices:
        distances = np.delete(resolved_metric.compute_distances(points[index], points), index)
        shortest = np.append(shortest, distances[(distances > 0) & (distances < next_longer)])
        if len(shortest) > edge_count:
            shortest.partition(edge_count - 1)
            longer = shortest[shortest > shortest[edge_count - 1]]
            shortest, next_longer = shortest[:edge_count], longer.min(initial=next_longer)
    if len(shortest) == 0:
        raise InputError("suggest_eps needs at least two points at a positive distance")
    return float(shortest.max() + min(next_longer, 2 * shortest.max())) / 2
