"""HDBSCAN*, from the top down, with exact stabilities."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from incluster.errors import InputError, PointError
from incluster.metrics.registry import MetricLike
from incluster.reference.graph import MetricParams, compute_distance_matrix
from incluster.reference.weights import read_weights
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int64Array
from incluster.runtime.validation import validate_integer, validate_non_negative

_MAX_WEIGHT = 10**9
_MIN_POSITIVE_LEVEL = 1e-280


class HdbscanResult(NamedTuple):
    labels: Int64Array
    probabilities: Float64Array
    outlier_scores: Float64Array


@dataclass
class _Cluster:
    points: Int64Array  # At its birth.
    birth_level: float
    death_level: float = math.inf
    max_lambda: float = 0.0  # Over its descendants too.
    best_stability: Fraction | float = Fraction()  # Its own, or the sum of its children's.
    children: list[_Cluster] = field(default_factory=list)
    is_candidate: bool = False


def hdbscan(
    points: Any,
    min_cluster_size: int = 5,
    min_samples: int | None = None,
    *,
    cluster_selection_method: str = "eom",
    cluster_selection_epsilon: float = 0,
    allow_single_cluster: bool = False,
    metric: MetricLike = "euclidean",
    metric_params: MetricParams = None,
    weights: Any = None,
) -> HdbscanResult:
    """Compute HDBSCAN*, in which all edges of one level are removed together, so that no tie needs an order.

    Args:
        points: The points, one per row.
        min_cluster_size, min_samples, cluster_selection_method, cluster_selection_epsilon, allow_single_cluster:
            As for `Engine.hdbscan`.
        metric, metric_params: As for `Engine`.
        weights: The number of copies that each point stands for. By default, 1.

    Returns:
        Each point's label, membership probability and GLOSH score. Noise is -1, and clusters are numbered by their
        first point.

    Raises:
        InputError: A point, a weight, the metric or a parameter is invalid.
    """
    min_cluster_size = validate_integer("min_cluster_size", min_cluster_size, 2)
    min_samples = validate_integer("min_samples", min_cluster_size if min_samples is None else min_samples)
    epsilon = validate_non_negative("cluster_selection_epsilon", cluster_selection_epsilon)
    if cluster_selection_method not in ("eom", "leaf"):
        raise InputError(f"cluster_selection_method must be 'eom' or 'leaf', not {cluster_selection_method!r}")
    distances = compute_distance_matrix(points, metric, metric_params)
    weights = _read_copy_counts(weights, len(distances))
    result = HdbscanResult(np.full(len(distances), -1), np.zeros(len(distances)), np.zeros(len(distances)))
    if weights.sum() < max(min_samples, min_cluster_size):
        return result
    merge_levels = _compute_merge_levels(distances, weights, min_samples)
    clusters, exit_levels = _condense_tree(merge_levels, weights, min_cluster_size)
    lambdas = np.array([*map(_to_lambda, exit_levels.tolist())])
    for cluster in reversed(clusters):
        is_winner = _fold_cluster(cluster, lambdas, weights) and cluster_selection_method == "eom"
        cluster.is_candidate = not cluster.children or is_winner or cluster.death_level < epsilon
    root = clusters[0]
    root.is_candidate &= allow_single_cluster and root.death_level < math.inf
    for cluster in clusters:
        result.outlier_scores[cluster.points] = 1 - _compute_ratios(lambdas[cluster.points], cluster.max_lambda)
    for label, cluster in enumerate(sorted(_find_topmost_candidates(root), key=lambda cluster: cluster.points[0])):
        members = np.flatnonzero(exit_levels <= (epsilon or root.death_level)) if cluster is root else cluster.points
        result.labels[members] = label
        result.probabilities[members] = _compute_ratios(lambdas[members], _to_lambda(cluster.death_level))
    return result


def _read_copy_counts(values: Any, point_count: int) -> Int64Array:
    weights = read_weights(values, point_count)
    for row in np.flatnonzero((weights % 1 != 0) | (weights > _MAX_WEIGHT)).tolist():
        raise PointError(row, f"a weight must be an integer up to {_MAX_WEIGHT:,}, not {weights[row]}")
    return weights.astype(np.int64)


def _compute_merge_levels(distances: Float64Array2D, weights: Int64Array, min_samples: int) -> Float64Array2D:
    """Return the lowest level at which each pair is connected, and each point's core distance on the diagonal."""
    order, indices = distances.argsort(axis=1), np.arange(len(distances))
    core_distances = distances[indices, order[indices, (weights[order].cumsum(axis=1) < min_samples).sum(axis=1)]]
    levels = np.maximum(distances, np.maximum.outer(core_distances, core_distances))
    merge_levels, is_reached = np.zeros_like(levels), indices == 0
    lightest_level, lightest_source = levels[0], np.zeros(len(levels), int)
    while not is_reached.all():  # Prim's algorithm.
        point = indices[~is_reached][lightest_level[~is_reached].argmin()]
        path_levels = np.maximum(merge_levels[lightest_source[point], is_reached], lightest_level[point])
        merge_levels[point, is_reached] = merge_levels[is_reached, point] = path_levels
        is_reached[point] = True
        lightest_source[levels[point] < lightest_level] = point
        lightest_level = np.minimum(lightest_level, levels[point])
    np.fill_diagonal(merge_levels, core_distances)
    return merge_levels


def _condense_tree(
    merge_levels: Float64Array2D, weights: Int64Array, min_size: int
) -> tuple[list[_Cluster], Float64Array]:
    """Return the clusters, parents first, and the level at which each point leaves its last one."""
    clusters, exit_levels = [_Cluster(np.arange(len(weights)), math.inf)], np.zeros(len(weights))
    for cluster in clusters:
        large_parts = [cluster.points]
        while len(large_parts) == 1:
            (points,) = large_parts
            exit_levels[points] = cluster.death_level = float(merge_levels[points[0], points].max())
            parts = _split_below(merge_levels, points, cluster.death_level)
            large_parts = [part for part in parts if weights[part].sum() >= min_size]
        cluster.children = [_Cluster(part, cluster.death_level) for part in large_parts]
        clusters += cluster.children
    return clusters, exit_levels


def _split_below(merge_levels: Float64Array2D, points: Int64Array, level: float) -> Iterator[Int64Array]:
    """Yield the components strictly below `level`. A point whose core distance is `level` is in none."""
    points = points[merge_levels[points, points] < level]
    while len(points):
        is_connected = merge_levels[points[0], points] < level
        yield points[is_connected]
        points = points[~is_connected]


def _fold_cluster(cluster: _Cluster, lambdas: Float64Array, weights: Int64Array) -> bool:
    """Combine `cluster` with its children, which are folded. Return whether it wins by excess of mass."""
    birth_lambda, death_lambda = _to_lambda(cluster.birth_level), _to_lambda(cluster.death_level)
    stability: Fraction | float = math.inf
    if death_lambda < math.inf:
        exit_lambdas, inverse = np.unique(np.minimum(lambdas[cluster.points], death_lambda), return_inverse=True)
        exits = zip(exit_lambdas.tolist(), np.bincount(inverse, weights[cluster.points]).tolist(), strict=True)
        stability = sum((Fraction(exit_lambda) - Fraction(birth_lambda)) * int(size) for exit_lambda, size in exits)
    child_stability = sum((child.best_stability for child in cluster.children), Fraction())
    cluster.best_stability = max(stability, child_stability)
    cluster.max_lambda = max([death_lambda, *(child.max_lambda for child in cluster.children)])
    return stability >= child_stability


def _find_topmost_candidates(root: _Cluster) -> Iterator[_Cluster]:
    pending = [root]
    for cluster in pending:
        if cluster.is_candidate:
            yield cluster
        else:
            pending += cluster.children


def _to_lambda(level: float) -> float:
    return 1 / max(level, _MIN_POSITIVE_LEVEL) if level else math.inf


def _compute_ratios(lambdas: Float64Array, max_lambda: float) -> Float64Array:
    return np.array([1.0 if value >= max_lambda else value / max_lambda for value in lambdas.tolist()])
