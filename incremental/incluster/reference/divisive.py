"""Kaufman and Rousseeuw's DIANA on the full distance matrix, with every mean recomputed from scratch."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from incluster.metrics.registry import MetricLike
from incluster.reference.graph import MetricParams, SiteGroups, compute_distances_and_sites
from incluster.reference.weights import read_weights
from incluster.runtime.arrays import Float64Array, Float64Array2D
from incluster.store.keys import Key

_TIE_RTOL = 1e-10
"""Means within this relative tolerance are tied."""
_INFINITE_DISTANCE_CAP = 2.0**900
"""The value of an infinite distance in a mean."""


def diana(
    points: Any,
    split: str = "diameter",
    metric: MetricLike = "euclidean",
    metric_params: MetricParams = None,
    keys: Sequence[Key] = (),
    seed: int = 0,
    weights: Any = None,
) -> Float64Array2D:
    """Split clusters until each is one point. Duplicate points are separated last.

    Args:
        points: The points, one per row.
        split: Which cluster is split next: the one with the largest "diameter" or "mean" distance.
        metric, metric_params: As for `Engine`.
        keys, seed: The points' keys (by default 0, 1, ...) and the engine's seed, which break ties.
        weights: The number of copies that each point stands for in a mean. By default, 1.

    Returns:
        SciPy's linkage matrix Z, whose last row is the first split.

    Raises:
        InputError: A point or the metric is invalid.
    """
    distances, sites = compute_distances_and_sites(points, metric, metric_params, keys, seed)
    capped_distances = np.minimum(distances, _INFINITE_DISTANCE_CAP)
    weights = read_weights(weights, len(distances))

    def compute_split_priority(cluster: SiteGroups) -> tuple[float, int]:
        members, tie_breaker = _list_points(cluster), -sites.index(cluster[0])
        if split != "mean":
            return _compute_diameter(distances, members), tie_breaker
        count = weights[members].sum()
        mean = weights[members] @ capped_distances[np.ix_(members, members)] @ weights[members] / (count * (count - 1))
        fraction, exponent = math.frexp(mean)
        return math.ldexp(round(fraction * 2**32), exponent - 32), tie_breaker

    splits, clusters = [], [sites]
    while clusters := [cluster for cluster in clusters if len(cluster) > 1]:
        clusters.sort(key=compute_split_priority)
        splinter, remainder = _split_cluster(capped_distances, weights, clusters.pop())
        splits.append((_list_points(splinter), _list_points(remainder)))
        clusters += [splinter, remainder]
    splits += [([site[index]], [site[0], *site[index + 1 :]]) for site in sites for index in range(1, len(site))]

    z: list[list[float]] = []
    cluster_ids = list(range(len(distances)))
    for left, right in reversed(splits):
        members, children = left + right, sorted([cluster_ids[left[0]], cluster_ids[right[0]]])
        z.append([*children, _compute_diameter(distances, members), len(members)])
        for point in members:
            cluster_ids[point] = len(distances) + len(z) - 1
    return np.array(z, float).reshape(-1, 4)


def compute_divisive_coefficient(z: Float64Array2D, weights: Any = None) -> float:
    """Return R's divisive coefficient: the mean over leaves of 1 − (parent's height) / (root's height)."""
    if len(z) == 0 or z[-1, 2] == 0:
        return 0.0
    weights = read_weights(weights, len(z) + 1)
    parent_height = {int(cluster): height for left, right, height, _ in z.tolist() for cluster in (left, right)}
    leaf_heights = [0 if weight > 1 else parent_height[leaf] for leaf, weight in enumerate(weights)]
    terms = [0 if height == z[-1, 2] else 1 - height / z[-1, 2] for height in leaf_heights]
    return float(np.average(terms, weights=weights))


def _list_points(cluster: SiteGroups) -> list[int]:
    return [point for site in cluster for point in site]


def _compute_diameter(distances: Float64Array2D, members: list[int]) -> float:
    return float(distances[np.ix_(members, members)].max())


def _split_cluster(
    distances: Float64Array2D, weights: Float64Array, cluster: SiteGroups
) -> tuple[SiteGroups, SiteGroups]:
    splinter: SiteGroups = []
    remainder = list(cluster)
    while len(remainder) > 1:
        rows, remaining_points = distances[[site[0] for site in remainder]] * weights, _list_points(remainder)
        gain = remainder_means = rows[:, remaining_points].sum(axis=1) / (weights[remaining_points].sum() - 1)
        if splinter:
            splinter_points = _list_points(splinter)
            splinter_means = rows[:, splinter_points].sum(axis=1) / weights[splinter_points].sum()
            gain = remainder_means - splinter_means * (1 + _TIE_RTOL)
            if gain.max() <= 0:
                break
        is_tied = gain >= max(gain.max() - _TIE_RTOL * remainder_means[gain.argmax()], gain.max() / 2)
        splinter.append(remainder.pop(is_tied.argmax()))
    return [site for site in cluster if site in splinter], remainder
