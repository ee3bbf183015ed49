"""Density-based clustering."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from incluster.metrics.registry import MetricLike
from incluster.reference.graph import MetricParams, compute_distances_and_sites
from incluster.reference.weights import read_weights
from incluster.runtime.arrays import Int64Array
from incluster.runtime.validation import validate_integer
from incluster.store.keys import Key


def dbscan(
    points: Any,
    eps: float,
    min_samples: int = 5,
    metric: MetricLike = "euclidean",
    metric_params: MetricParams = None,
    keys: Sequence[Key] = (),
    seed: int = 0,
    weights: Any = None,
) -> tuple[Int64Array, NDArray[np.bool]]:
    """Compute DBSCAN, in which a border point joins its nearest core point, with ties by rank.

    Args:
        points: The points, one per row.
        eps: Points at a distance below it are neighbors, and each point is its own neighbor.
        min_samples: The total weight of its neighbors that makes a point core. The sum is rounded once.
        metric, metric_params, seed: As for `Engine`.
        keys: The points' keys, which determine the ranks of objects. By default, the row indices.
        weights: The points' weights. By default, each is 1.

    Returns:
        Each point's label, and whether it is core. Noise is -1, and clusters are numbered by their first core point.

    Raises:
        InputError: A point, the metric or `min_samples` is invalid.
    """
    from scipy.sparse.csgraph import connected_components

    distances, sites = compute_distances_and_sites(points, metric, metric_params, keys, seed)
    is_neighbor = (distances < eps) | np.eye(len(distances), dtype=bool)
    weights, min_samples = read_weights(weights, len(distances)), validate_integer("min_samples", min_samples)
    is_core = np.array([math.fsum(weights[row].tolist()) >= min_samples for row in is_neighbor], bool)
    labels = np.full(len(distances), -1)
    if is_core.any():
        labels[is_core] = connected_components(is_neighbor[np.ix_(is_core, is_core)], directed=False)[1]
        cores_by_rank = np.array([index for site in sites for index in site if is_core[index]])
        is_border = ~is_core & is_neighbor[:, is_core].any(axis=1)
        labels[is_border] = labels[cores_by_rank[distances[np.ix_(is_border, cores_by_rank)].argmin(axis=1)]]
    return labels, is_core
