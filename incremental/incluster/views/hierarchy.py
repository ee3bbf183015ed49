"""The reads that all hierarchies share, built on four queries about sites."""

from abc import abstractmethod
from typing import Any

import numpy as np

from incluster.algorithms import dendrogram
from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.incremental_state import IncrementalState
from incluster.errors import InputError
from incluster.metrics.metric_space import sort_by_rank
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int32Array, Int64Array
from incluster.runtime.validation import validate_integer, validate_non_negative
from incluster.store import queries
from incluster.store.keys import Key
from incluster.store.store import Store
from incluster.views.clustering import Clustering
from incluster.views.cuttable import CuttableView
from incluster.views.newick import format_newick
from incluster.views.view import synchronize_read

_EMPTY_MATRIX = np.zeros((0, 4))


class Hierarchy[State: IncrementalState = Any](CuttableView[State]):
    """A dendrogram of the live points.

    A subclass handles only sites. Duplicate points are added here: they merge first, at height 0, in the reverse
    order of `queries.list_duplicate_rows`.
    """

    _cached_matrix: tuple[object, Float64Array2D] = None, _EMPTY_MATRIX  # With the version that it is for.

    @synchronize_read
    def labels(self, k: int | None = None, *, height: float | None = None) -> Int64Array:
        """Cut the dendrogram into exactly `k` clusters, or into the subtrees no higher than `height`.

        Returns:
            A label for each of `engine.keys()`, numbered from 0 by first appearance.

        Raises:
            InputError: Unless exactly one of `k` (from 1 to the number of points) and `height` (at least 0) is given.
        """
        k, height = _validate_cut(k, height, len(self.store))
        if len(self.store) == 0:
            return np.zeros(0, np.int64)
        return self._compute_labels(k, height)

    @synchronize_read
    def matrix(self) -> Float64Array2D:
        """Return SciPy's linkage matrix Z, in merge order. Its leaves are aligned with `engine.keys()`."""
        return self._get_matrix().copy()

    @synchronize_read
    def to_newick(self) -> str:
        """Return the dendrogram in the Newick format, with the keys as leaf labels, in O(n).

        A branch's length is its parent's height minus its own, so the path from a leaf up to a merge has the length
        of that merge's height. Where a merge is lower than its child, the length is negative.
        """
        return format_newick(self._get_matrix(), self.store.list_keys())

    @synchronize_read
    def heights(self, top: int | None = None) -> Float64Array:
        """Return the heights of the last `top` merges (by default, of all), last first.

        Raises:
            InputError: If `top` is not a non-negative integer.
        """
        merge_count, site_count = max(len(self.store) - 1, 0), self.store.count_sites()
        if top is not None:
            merge_count = min(validate_integer("top", top, 0), merge_count)
        site_merge_count = min(merge_count, site_count - 1)
        heights = self._get_last_heights(site_merge_count) if site_merge_count > 0 else np.zeros(0)
        return heights if merge_count < site_count else np.append(heights, np.zeros(merge_count - len(heights)))

    @synchronize_read
    def cophenetic(self, a: Key, b: Key) -> float:
        """Return the height of the merge that first joins the keys `a` and `b`.

        Raises:
            KeyError: If a key is not live.
        """
        first_site, second_site = self.store.get_site(a), self.store.get_site(b)
        return 0.0 if first_site == second_site else self._get_cophenetic_distance(first_site, second_site)

    @synchronize_read
    def cluster(self, key: Key, k: int | None = None, *, height: float | None = None) -> set[Key]:
        """Return the keys that have the same label as `key` in `labels(k, height=height)`.

        Raises:
            KeyError: If `key` is not live.
            InputError: As for `labels`.
        """
        store, site = self.store, self.store.get_site(key)
        k, height = _validate_cut(k, height, len(store))
        if k is None or k <= store.count_sites():
            return set(store.get_row_keys(store.list_site_rows(self._get_cluster_sites(site, k, height))))
        # The cut separates all sites, and then makes some duplicates singletons.
        first_row, *duplicate_rows = queries.list_rows_by_key(store, site)
        preceding_count = _count_preceding_duplicates(store, site) if duplicate_rows else 0
        singleton_count, row = max(k - store.count_sites() - preceding_count, 0), store.get_row(key)
        rows = [row] if row in duplicate_rows[:singleton_count] else [first_row, *duplicate_rows[singleton_count:]]
        return set(store.get_row_keys(np.array(rows, np.int32)))

    def track_clusters(self, k: int | None = None, *, height: float | None = None) -> Clustering:
        """Open the clusters of `labels(k, height=height)`, with stable ids, events and a change feed.

        Each commit then updates the dendrogram. With fewer than `k` distinct points, each is a cluster.

        Raises:
            InputError: Unless exactly one of `k` (at least 1) and `height` (at least 0) is given.
        """
        return self._open_tracked_cut(k, height)

    @staticmethod
    def validate_cut(arguments: tuple[Any, ...], k: Any, height: Any) -> tuple[int | None, float | None]:
        k, height = _validate_cut(k, height, np.inf)
        return k, height + 0.0 if k is None else None

    def compute_plot_labels(self, k: int | None, height: float | None) -> Int64Array:
        return self.labels(k, height=height) if len(self.store) else np.zeros(0, np.int64)

    def release_state(self) -> None:
        self._cached_matrix = None, _EMPTY_MATRIX
        super().release_state()

    @abstractmethod
    def _get_merges(self) -> Merges:
        """Return all merges between sites. There is at least one site."""

    @abstractmethod
    def _get_last_heights(self, count: int) -> Float64Array:
        """Return a new array with the heights of the last `count` merges between sites, last first."""

    @abstractmethod
    def _get_cophenetic_distance(self, a: int, b: int) -> float:
        """Return the height of the merge that first joins the distinct sites `a` and `b`."""

    @abstractmethod
    def _get_cluster_sites(self, site: int, k: int | None, height: float) -> Int32Array:
        """Return the cluster of `site` among `k` clusters of sites or, if `k` is None, at `height`."""

    def _compute_labels(self, k: int | None, height: float) -> Int64Array:
        z = self._get_matrix()
        return dendrogram.cut_by_height(z, height) if k is None else dendrogram.cut_by_count(z, k)

    def _get_matrix(self) -> Float64Array2D:
        store = self.store
        # A rebuild after a failed commit may resolve ties differently.
        version = store.version, [state.rebuild_count for state in self.eager_states]
        if self._cached_matrix[0] != version:
            z = dendrogram.build_point_matrix(store, self._get_merges()) if len(store) else _EMPTY_MATRIX
            self._cached_matrix = version, z
        return self._cached_matrix[1]


def _validate_cut(k: int | None, height: float | None, max_k: float) -> tuple[int | None, float]:
    if (k is None) == (height is None):
        raise InputError("give either k or height")
    if k is None:
        return None, validate_non_negative("height", height)
    return validate_integer("k", k, 1, max_k), np.inf


def _count_preceding_duplicates(store: Store, site: int) -> int:
    """Return how many of `queries.list_duplicate_rows` precede those of `site`, which has at least one."""
    duplicated_sites = sort_by_rank(store.space, np.flatnonzero(store.multiplicity > 1).astype(np.int32))
    return int((store.multiplicity[duplicated_sites[: np.argmax(duplicated_sites == site)]] - 1).sum())
