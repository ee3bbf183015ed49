"""A cluster's centroid, and the member nearest to it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from incluster.cluster_tracking.summaries import exact_sums
from incluster.cluster_tracking.summaries.center import MemberChanges, list_weight_terms, select_min_site
from incluster.metrics import centroids, metric_space
from incluster.metrics.formulas import HAVERSINE
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int32Array
from incluster.store.store import Store
from incluster.store.weights import compress_expansion

_MIN_CANDIDATE_COUNT = 8
_MAX_CANDIDATE_GROWTH = 4


class _Candidates(NamedTuple):
    """`sites` are the members within `radius` of `anchor`, which is an earlier centroid."""

    anchor: Float64Array
    radius: float
    sites: set[int]
    max_count: int


class Centroid:
    """A change costs O(d). A read computes about √size distances, and all of them once the centroid has moved far."""

    def __init__(self, store: Store, sites: Int32Array) -> None:
        self._store = store
        self._partials = np.zeros((0, metric_space.get_embedding(store.space).embedded_dimension))
        self.weight_expansion, self._site_count = list[float](), len(sites)
        self._candidates: _Candidates | None = None
        self._add_weights(sites, store.get_exact_weights(sites))

    def apply_changes(self, changes: MemberChanges) -> None:
        self._add_weights(changes.sites, changes.weight_changes)
        added_sites, removed_sites = changes.added_sites, changes.removed_sites
        self._site_count += len(added_sites) - len(removed_sites)
        if (candidates := self._candidates) is not None:
            distances = self._store.compute_point_distances(candidates.anchor, added_sites)
            candidates.sites.difference_update(removed_sites.tolist())
            candidates.sites.update(added_sites[distances < candidates.radius].tolist())
            if not 0 < len(candidates.sites) <= candidates.max_count:
                self._candidates = None

    def find_center(self, list_sites: Callable[[], Int32Array]) -> tuple[Float64Array | None, int]:
        store = self._store
        if self._site_count == 1:  # The mean of equal points is exact.
            sites = list_sites()
            return store.get_site_points(sites)[0], sites.item()
        centroid = self._compute_centroid()
        if centroid is None or not centroids.has_defined_distances(store.metric, centroid):
            return centroid, metric_space.sort_by_rank(store.space, list_sites()).item(0)
        site = self._search_candidates(centroid)
        return centroid, self._scan_sites(centroid, list_sites()) if site is None else site

    def _add_weights(self, sites: Int32Array, weights: Float64Array2D) -> None:
        indices, terms = list_weight_terms(weights)
        self._add_points(sites[indices], terms)
        self.weight_expansion = compress_expansion(self.weight_expansion + terms.tolist())

    def _add_points(self, sites: Int32Array, weights: Float64Array) -> None:
        space, dimension = self._store.space, self._partials.shape[1]
        for block in exact_sums.list_blocks(len(sites), dimension):
            if space.kind == HAVERSINE:
                vectors = metric_space.embed_sites(space, sites[block], dimension)
            else:
                vectors = metric_space.get_coordinates(space, sites[block])
            self._partials = exact_sums.add_rows(self._partials, vectors, weights[block])

    def _compute_centroid(self) -> Float64Array | None:
        mean = exact_sums.round_sums(self._partials) / self.weight_expansion[0]
        if self._store.metric.kind != HAVERSINE:
            return mean
        x, y, z = mean.tolist()
        if math.hypot(x, y, z) < centroids.MIN_RESULTANT_LENGTH:
            return None
        return np.degrees([math.atan2(z, math.hypot(x, y)), math.atan2(y, x)])

    def _search_candidates(self, centroid: Float64Array) -> int | None:
        """Return the nearest candidate, if the triangle inequality shows that every other member is farther."""
        store, candidates = self._store, self._candidates
        if candidates is None or (inequality := centroids.get_triangle_inequality(store.metric)) is None:
            return None
        sites = np.fromiter(candidates.sites, np.int32)
        distances = store.compute_point_distances(centroid, sites)
        drift = store.metric.compute_distances(centroid, candidates.anchor[None]).item()
        is_nearest = inequality.is_sum_below(drift, distances.min(), candidates.radius)
        return select_min_site(store, sites, distances) if is_nearest else None

    def _scan_sites(self, centroid: Float64Array, sites: Int32Array) -> int:
        """Return the nearest of all `sites`, and select new candidates."""
        distances = self._store.compute_point_distances(centroid, sites)
        count = _MIN_CANDIDATE_COUNT + math.isqrt(len(sites))
        if count < len(sites) and distances.min() < (radius := np.partition(distances, count).item(count)) < math.inf:
            nearest_sites = set(sites[distances < radius].tolist())
            self._candidates = _Candidates(centroid, radius, nearest_sites, _MAX_CANDIDATE_GROWTH * count)
        return select_min_site(self._store, sites, distances)
