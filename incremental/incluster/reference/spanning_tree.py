"""Single linkage by Kruskal's algorithm on the complete graph."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from incluster.metrics.registry import MetricLike
from incluster.reference.graph import MetricParams, compute_distances_and_sites
from incluster.runtime.arrays import Float64Array2D
from incluster.store.keys import Key


def single_linkage(
    points: Any,
    metric: MetricLike = "euclidean",
    metric_params: MetricParams = None,
    keys: Sequence[Key] = (),
    seed: int = 0,
) -> Float64Array2D:
    """Merge duplicate points first, and then the other pairs by distance, then lower rank, then higher rank.

    Args:
        points: The points, one per row.
        metric, metric_params: As for `Engine`.
        keys, seed: The points' keys (by default 0, 1, ...) and the engine's seed, which break ties.

    Returns:
        SciPy's linkage matrix Z.

    Raises:
        InputError: A point or the metric is invalid.
    """
    distances, sites = compute_distances_and_sites(points, metric, metric_params, keys, seed)
    point_count = len(distances)
    if point_count == 0:
        return np.zeros((0, 4))
    duplicate_pairs = [
        (representative, duplicate, 0.0) for representative, *duplicates in sites for duplicate in duplicates
    ]
    lower, higher = np.array([site[0] for site in sites])[np.array(np.triu_indices(len(sites), 1))]
    lengths = distances[lower, higher]
    order = np.argsort(lengths, kind="stable")
    pairs = zip(lower[order].tolist(), higher[order].tolist(), lengths[order].tolist(), strict=True)

    cluster_ids, z = list(range(point_count)), np.zeros((point_count - 1, 4))
    row = 0
    for source, target, length in chain(reversed(duplicate_pairs), pairs):
        if cluster_ids[source] != cluster_ids[target]:
            children = sorted((cluster_ids[source], cluster_ids[target]))
            cluster_ids = [point_count + row if cluster_id in children else cluster_id for cluster_id in cluster_ids]
            z[row] = *children, length, cluster_ids.count(point_count + row)
            row += 1
    return z
