"""The neighbor search of `predict` for many rows. A library's search proposes sites, and exact distances decide."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from incluster.metrics.candidate_distances import compute_candidate_distances
from incluster.metrics.formulas import CHEBYSHEV, COSINE, EUCLIDEAN, MANHATTAN
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int32Array, Int32Array2D, Int64Array
from incluster.runtime.workers import get_cpu_count
from incluster.store.store import Store

SelectSites = Callable[[Int32Array2D, Float64Array2D], tuple[Int32Array, Float64Array]]
"""Takes candidate sites and their distances, one row per point, nearest first up to rounding.

It returns a result for each point, and the radius beyond which no other site could change that result.
"""

_MINKOWSKI_POWERS = {EUCLIDEAN: 2, COSINE: 2, MANHATTAN: 1, CHEBYSHEV: np.inf}
"""For each metric, a norm that orders neighbors identically. For cosine distance, it applies to unit vectors."""
_MAX_KDTREE_DIMENSION = 15
_MAX_CHUNK_ENTRIES = 1 << 20


def should_search_in_bulk(store: Store, point_count: int) -> bool:
    """Return whether `BulkSearch` supports `store`, and `point_count` queries outweigh the cost of building it."""
    is_supported = store.metric.kind in _MINKOWSKI_POWERS and store.point_format == "dense"
    return is_supported and point_count > 5 + len(store) / 500


class BulkSearch:
    """An index of at least one site. It is valid until the store changes."""

    def __init__(self, store: Store, sites: Int32Array) -> None:
        self._store, self._sites, self._power = store, sites, _MINKOWSKI_POWERS[store.metric.kind]
        points = store.get_site_points(sites)
        self._origin = points[0].copy()
        points = self._embed_points(points)
        if points.shape[1] <= _MAX_KDTREE_DIMENSION:
            self._index = KDTree(points, balanced_tree=False)
        else:
            self._index = NearestNeighbors(algorithm="brute", p=self._power).fit(points)

    def select_sites(
        self, points: Float64Array2D, select: SelectSites, candidate_counts: Iterable[int]
    ) -> tuple[Int32Array, Int64Array]:
        """Apply `select` to the nearest sites of each point, with each of `candidate_counts` until one suffices.

        Return the results, and the indices of the points for which none sufficed, whose results are undefined.
        """
        results, is_unresolved = np.empty(len(points), np.int32), np.ones(len(points), bool)
        for count in sorted({min(count, len(self._sites)) for count in candidate_counts}):
            indices, chunk_size = np.flatnonzero(is_unresolved), 1 + _MAX_CHUNK_ENTRIES // count
            for start in range(0, len(indices), chunk_size):
                chunk = indices[start : start + chunk_size]
                sites, distances, lower_bounds = self._find_candidates(points[chunk], count)
                results[chunk], radii = select(sites, distances)
                is_unresolved[chunk] = ~(radii < lower_bounds)
        return results, np.flatnonzero(is_unresolved)

    def _find_candidates(self, points: Float64Array2D, count: int) -> tuple[Int32Array2D, Float64Array2D, Float64Array]:
        """Return `count` sites for each point, their distances, and a lower bound for the last and all other sites."""
        embedded_points = self._embed_points(points)
        if isinstance(self._index, KDTree):
            thread_count = min(self._store.workers.thread_count or get_cpu_count(), 1 + len(points) // 1000)
            norms, indices = self._index.query(
                embedded_points, range(1, count + 1), p=self._power, workers=thread_count
            )
        else:
            norms, indices = self._index.kneighbors(embedded_points, count)
        sites, distances = np.ascontiguousarray(self._sites[indices]), np.empty(indices.shape)
        compute_candidate_distances(self._store.space, np.ascontiguousarray(points), sites, distances)
        squared_norms = norms[:, -1] ** 2
        tolerances = 1e-9 * (squared_norms + np.vecdot(embedded_points, embedded_points)) + 1e-290
        return sites, distances, distances[:, -1] * (1 - tolerances / np.maximum(squared_norms, tolerances))

    def _embed_points(self, points: Float64Array2D) -> Any:
        if self._store.metric.kind != COSINE:
            return points - self._origin
        return normalize(points / abs(points).max(axis=1, keepdims=True))  # The division prevents overflow.
