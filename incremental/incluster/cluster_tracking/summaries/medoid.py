"""A cluster's medoid: the member with the least weighted sum of distances to all members."""

from collections.abc import Callable

import numpy as np

from incluster.cluster_tracking.summaries import exact_sums
from incluster.cluster_tracking.summaries.center import MemberChanges, list_weight_terms, select_min_site
from incluster.metrics.centroids import MAX_MEDOID_DISTANCE, MAX_MEDOID_TERM
from incluster.runtime.arrays import Float64Array2D, Int32Array
from incluster.store.store import Store
from incluster.store.weights import compress_expansion


class Medoid:
    """Each site's sum of distances. Building them computes size² distances, and a change at most 2 · size."""

    def __init__(self, store: Store, sites: Int32Array) -> None:
        self._store, self._sites, self._partials = store, sites[:0], np.zeros((0, 0))
        self._append_sites(sites)
        self.weight_expansion = compress_expansion(store.get_exact_weights(sites).ravel().tolist())

    def apply_changes(self, changes: MemberChanges) -> None:
        sites, weight_changes = changes.sites, changes.weight_changes
        is_retained = ~np.isin(self._sites, changes.removed_sites)
        self._sites, self._partials = self._sites[is_retained], self._partials[:, is_retained]
        for block in exact_sums.list_blocks(len(sites), len(self._sites)):
            self._partials = _add_distances(
                self._partials, self._compute_distances(sites[block]), weight_changes[block]
            )
        self._append_sites(changes.added_sites)
        self.weight_expansion = compress_expansion(self.weight_expansion + weight_changes.ravel().tolist())

    def find_center(self, list_sites: Callable[[], Int32Array]) -> tuple[None, int]:
        return None, select_min_site(self._store, self._sites, exact_sums.round_sums(self._partials))

    def _append_sites(self, new_sites: Int32Array) -> None:
        self._sites = np.concatenate([self._sites, new_sites])
        weights, columns = self._store.get_exact_weights(self._sites), [self._partials]
        for block in exact_sums.list_blocks(len(new_sites), len(self._sites)):
            distances = self._compute_distances(new_sites[block]).T
            columns.append(_add_distances(distances[:0], distances, weights))
        self._partials = exact_sums.concatenate_columns(columns)

    def _compute_distances(self, sources: Int32Array) -> Float64Array2D:
        """Return a row for each of `sources`, with its distances to the cluster's sites."""
        rows = [self._store.compute_site_distances(site, self._sites) for site in sources.tolist()]
        distances: Float64Array2D = np.minimum(rows, MAX_MEDOID_DISTANCE)
        distances[sources[:, None] == self._sites] = 0.0
        return distances


def _add_distances(partials: Float64Array2D, distances: Float64Array2D, weights: Float64Array2D) -> Float64Array2D:
    """Add each row of `distances` times the sum of its row of `weights`."""
    indices, terms = list_weight_terms(weights)
    max_distances = MAX_MEDOID_TERM / np.maximum(np.abs(terms), 1)
    return exact_sums.add_rows(partials, np.minimum(distances[indices], max_distances[:, None]), terms)
