"""Distances, ranks, the ε-graph and its components. A point is identified by its row index."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from incluster.metrics.base import Metric, Points
from incluster.metrics.bit_hamming import split_integers
from incluster.metrics.ranks import compute_key_rank, compute_point_rank, compute_sparse_ranks
from incluster.metrics.registry import MetricLike, resolve_metric
from incluster.metrics.sparse_rows import SparseRows, is_sparse_array
from incluster.runtime.arrays import Float64Array2D, Int64Array
from incluster.store.inputs import read_points
from incluster.store.keys import Key, get_sort_key, validate_keys

MetricParams = Mapping[str, Any] | None
SiteGroups = list[list[int]]
"""Groups of equal points, sorted by rank, each sorted by key. This order breaks ties."""


def compute_distance_matrix(
    points: Any, metric: MetricLike = "euclidean", metric_params: MetricParams = None
) -> Float64Array2D:
    """Return the square matrix of all distances. Equal rows are at distance 0."""
    resolved_metric = resolve_metric(metric, metric_params)
    return _build_distance_matrix(read_points(points, resolved_metric, None), resolved_metric)


def compute_distances_and_sites(
    points: Any, metric: MetricLike, metric_params: MetricParams, keys: Sequence[Key], seed: int
) -> tuple[Float64Array2D, SiteGroups]:
    """Return the distance matrix and the tie-breaking order. `keys` defaults to 0, 1, ..."""
    resolved_metric = resolve_metric(metric, metric_params)
    rows = read_points(points, resolved_metric, None)
    keys = validate_keys(keys) or range(len(rows))
    groups: dict[tuple[Any, ...], list[int]] = {}
    for index, site in enumerate(list_tie_keys(rows, keys, seed)):
        groups.setdefault(site, []).append(index)
    sites = [sorted(groups[site], key=lambda index: get_sort_key(keys[index])) for site in sorted(groups)]
    return _build_distance_matrix(rows, resolved_metric), sites


def compute_ranks(points: Any, keys: Sequence[Key] = (), seed: int = 0, metric: MetricLike | None = None) -> list[int]:
    """Return the tie-breaking rank of each point. Objects require `keys`, and hashes `metric="bit_hamming"`."""
    are_objects = isinstance(points, np.ndarray) and points.dtype == object and points.ndim == 1
    if metric is None and are_objects:
        rows = points
    else:
        default_metric: MetricLike = "euclidean" if is_sparse_array(points) else lambda a, b: 0
        rows = read_points(points, resolve_metric(metric or default_metric), None)
    return [rank for rank, *_ in list_tie_keys(rows, keys, seed)]


def list_tie_keys(rows: Points, keys: Sequence[Key], seed: int) -> list[tuple[Any, ...]]:
    """Return, for each validated point, its rank and then a tuple that sorts as its coordinates do."""
    if isinstance(rows, SparseRows):
        return list(zip(compute_sparse_ranks(seed, rows).tolist(), map(_to_sort_key, rows), strict=True))
    if rows.ndim == 1:
        return [(compute_key_rank(seed, key),) for key in validate_keys(keys)]
    coordinates = split_integers(rows) if rows.dtype == np.uint64 else rows
    return [(compute_point_rank(seed, row), *row.tolist()) for row in coordinates]


def _to_sort_key(point: SparseRows) -> tuple[tuple[float, ...], ...]:
    """Where only one row has an entry, its sign decides. So positive entries sort by decreasing column."""
    entries = zip(*(array.tolist() for array in point.get_row()), strict=True)
    return *((-1, column, value) if value < 0 else (1, -column, value) for column, value in entries), (0,)


def compute_edges(
    points: Any, eps: float, metric: MetricLike = "euclidean", metric_params: MetricParams = None
) -> dict[tuple[int, int], float]:
    """Return the length of each edge (i, j) with i < j. An edge is strictly shorter than `eps`."""
    matrix = compute_distance_matrix(points, metric, metric_params)
    return {(i, j): float(matrix[i, j]) for i, j in np.argwhere(matrix < eps).tolist() if i < j}


def components(
    points: Any, eps: float, metric: MetricLike = "euclidean", metric_params: MetricParams = None
) -> Int64Array:
    """Find the connected components of the ε-graph by breadth-first search.

    Args:
        points: The points, one per row.
        eps: Points at a distance below it are adjacent.
        metric, metric_params: As for `Engine`.

    Returns:
        Each point's label: 0, 1, ... in order of first appearance.

    Raises:
        InputError: A point or the metric is invalid.
    """
    is_adjacent = compute_distance_matrix(points, metric, metric_params) < eps
    labels = np.full(len(is_adjacent), -1)
    for start in range(len(is_adjacent)):
        if labels[start] == -1:
            label, frontier = labels.max() + 1, np.array([start])
            while len(frontier):
                labels[frontier] = label
                frontier = np.flatnonzero(is_adjacent[frontier].any(axis=0) & (labels == -1))
    return labels


def _build_distance_matrix(rows: Points, metric: Metric) -> Float64Array2D:
    matrix = np.zeros((len(rows), len(rows)))
    for index in range(1, len(rows)):
        matrix[index, :index] = metric.compute_distances(rows[index], rows[:index])
        if rows.ndim == 2 and not isinstance(rows, SparseRows):
            matrix[index, :index][(rows[:index] == rows[index]).all(axis=1)] = 0
    return matrix + matrix.T
