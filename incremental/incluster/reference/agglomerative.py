"""The primitive agglomerative algorithm, with Lance–Williams updates of the full distance matrix, in O(n³)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from incluster.metrics.registry import MetricLike
from incluster.reference.graph import MetricParams, compute_distance_matrix, compute_distances_and_sites
from incluster.reference.scaling import choose_scale_exponent, compute_absolute_tolerance
from incluster.reference.weights import read_weights
from incluster.runtime.arrays import Float64Array, Float64Array2D
from incluster.store.keys import Key

_METHOD_ALIASES = {"mcquitty": "weighted", "ward.D2": "ward"}
_PAIR_ORDERED_METHODS = ("single", "complete")
_SQUARED_METHODS = ("ward", "centroid", "median")


def linkage(
    points: Any,
    method: str = "single",
    metric: MetricLike = "euclidean",
    metric_params: MetricParams = None,
    keys: Sequence[Key] = (),
    seed: int = 0,
    weights: Any = None,
) -> Float64Array2D:
    """Merge duplicate points first, and then repeatedly the closest two clusters.

    Args:
        points: The points, one per row.
        method: The linkage method, as for `Engine.linkage`.
        metric, metric_params: As for `Engine`.
        keys, seed: The points' keys (by default 0, 1, ...) and the engine's seed, which break ties.
        weights: The points' weights. By default, each is 1. The last column of Z counts points regardless.

    Returns:
        SciPy's linkage matrix Z.

    Raises:
        InputError: A point or the metric is invalid.
        ValueError: `method` is unknown.
    """
    distances, sites = compute_distances_and_sites(points, metric, metric_params, keys, seed)
    state = _Agglomeration(distances, method, weights)
    for representative, *duplicates in reversed(sites):
        for duplicate in reversed(duplicates):
            state.merge_clusters(representative, duplicate)
    # Rank the pairs of sites by (distance, lower rank, higher rank).
    representatives = np.array([site[0] for site in sites], int)
    lower, higher = (representatives[indices] for indices in np.triu_indices(len(sites), 1))
    order = np.argsort(distances[lower, higher], kind="stable")
    pair_rank = np.zeros(distances.shape)
    pair_rank[lower[order], higher[order]] = pair_rank[higher[order], lower[order]] = range(len(order))
    combine_ranks = np.minimum if method == "single" else np.maximum
    while len(state.active_rows) > 1:
        first, second = state.find_closest_pair(pair_rank if method in _PAIR_ORDERED_METHODS else state.distances)
        state.merge_clusters(first, second)
        pair_rank[first] = pair_rank[:, first] = combine_ranks(pair_rank[first], pair_rank[second])
    return np.array(state.linkage_matrix).reshape(-1, 4)


def find_linkage_difference(
    z: Float64Array2D,
    points: Any,
    method: str = "single",
    metric: MetricLike = "euclidean",
    metric_params: MetricParams = None,
    keys: Sequence[Key] = (),
    seed: int = 0,
    weights: Any = None,
) -> str | None:
    """Return a description of the first error in `z`, or None if it is a correct linkage matrix.

    Single and complete linkage have a unique tree. For the other methods, any greedy merge order is accepted, to a
    relative tolerance of 1e-9.
    """
    state = _Agglomeration(compute_distance_matrix(points, metric, metric_params), method, weights)
    if z.shape != (max(len(state.active_rows) - 1, 0), 4):
        return f"Z has shape {z.shape}, for {len(state.active_rows)} points"
    if method in _PAIR_ORDERED_METHODS:
        expected = linkage(points, method, metric, metric_params, keys, seed)
        for row in np.flatnonzero((z != expected).any(axis=1)).tolist():
            return f"row {row} of Z is {z[row].tolist()}, not {expected[row].tolist()}"
        return None
    tolerance = compute_absolute_tolerance(state.scale_exponent)
    for row, merge in enumerate(z.tolist()):
        merged_rows = [index for index in state.active_rows if state.cluster_ids[index] in merge[:2]]
        if len(merged_rows) != 2:
            return f"row {row} of Z is {merge}, which does not join two current clusters"
        min_height = state.get_merge_height(*state.find_closest_pair(state.distances))
        state.merge_clusters(*merged_rows)
        if not np.allclose(merge, state.linkage_matrix[row], rtol=[0, 0, 1e-9, 0], atol=tolerance):
            return f"row {row} of Z is {merge}, not {state.linkage_matrix[row]}"
        if state.linkage_matrix[row][2] > min_height * (1 + 1e-9) + tolerance:
            return f"row {row} of Z is {merge}, but two clusters are only {min_height} apart"
    return None


class _Agglomeration:
    """Each active cluster occupies the row and column of one of its points in `distances`, which is scaled."""

    def __init__(self, matrix: Float64Array2D, method: str, weights: Any) -> None:
        self.method = _METHOD_ALIASES.get(method, method)
        self.sizes, self.weights = np.ones(len(matrix)), read_weights(weights, len(matrix))
        self.scale_exponent = choose_scale_exponent(matrix, weights=self.weights)
        scaled = np.ldexp(matrix, self.scale_exponent)
        self.distances = scaled**2 if self.method in _SQUARED_METHODS else scaled
        if self.method in ("ward", "ward.D"):  # The harmonic mean, which the recurrence gives for integer weights.
            self.distances *= 2 / np.add.outer(1 / self.weights, 1 / self.weights)
        self.active_rows, self.cluster_ids = list(range(len(matrix))), list(range(len(matrix)))
        self.linkage_matrix: list[list[float]] = []

    def find_closest_pair(self, matrix: Float64Array2D) -> tuple[int, int]:
        first, second = (np.array(self.active_rows)[indices] for indices in np.triu_indices(len(self.active_rows), 1))
        index = matrix[first, second].argmin()
        return first[index], second[index]

    def get_merge_height(self, first: int, second: int) -> float:
        distance = self.distances[first, second]
        return math.ldexp(np.sqrt(distance) if self.method in _SQUARED_METHODS else distance, -self.scale_exponent)

    def merge_clusters(self, first: int, second: int) -> None:
        children = sorted([self.cluster_ids[first], self.cluster_ids[second]])
        size = self.sizes.item(first) + self.sizes.item(second)
        self.linkage_matrix.append([*children, self.get_merge_height(first, second), size])
        self.distances[first] = self.distances[:, first] = self._compute_lance_williams_update(first, second)
        self.cluster_ids[first] = len(self.cluster_ids) + len(self.linkage_matrix) - 1
        self.sizes[first] += self.sizes[second]
        self.weights[first] += self.weights[second]
        self.active_rows.remove(second)

    def _compute_lance_williams_update(self, i: int, j: int) -> Float64Array:
        """Return the distance from the union of clusters i and j to each cluster k, in Lance and Williams' notation."""
        d_ik, d_jk, d_ij = self.distances[i], self.distances[j], self.distances[i, j]
        n_i, n_j, n_k = self.weights[i], self.weights[j], self.weights
        match self.method:
            case "single":
                updated = np.minimum(d_ik, d_jk)
            case method if method == "complete" or d_ij == np.inf:
                updated = np.maximum(d_ik, d_jk)
            case "average":
                updated = n_i / (n_i + n_j) * d_ik + n_j / (n_i + n_j) * d_jk
            case "weighted":
                updated = (d_ik + d_jk) / 2
            case "ward" | "ward.D":
                n = n_i + n_j + n_k
                updated = (n_i + n_k) / n * d_ik + (n_j + n_k) / n * d_jk - n_k / n * d_ij
            case "centroid":
                a_i, a_j = n_i / (n_i + n_j), n_j / (n_i + n_j)
                updated = a_i * d_ik + a_j * d_jk - a_i * a_j * d_ij
            case "median":
                updated = (d_ik + d_jk) / 2 - d_ij / 4
            case _:
                raise ValueError(f"unknown linkage method {self.method!r}")
        return np.asarray(updated)
