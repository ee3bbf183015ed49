"""A fixed point of Lloyd's algorithm on the live sites, maintained incrementally."""

from typing import Any, NamedTuple

import numpy as np

from incluster.algorithms.incremental_state import ChangeSet, IncrementalState
from incluster.algorithms.kmeans.lloyd import LloydSolver
from incluster.algorithms.kmeans.points import from_metric_space
from incluster.algorithms.kmeans.seeding import choose_better_solution, fit_best_seeding
from incluster.algorithms.kmeans.underflow import recompute_tiny_clusters
from incluster.metrics.metric_space import MetricSpace, get_coordinates
from incluster.metrics.underflow import has_tiny_coordinates
from incluster.runtime.arrays import NONE, Float64Array, Float64Array2D, Int32Array, Int64Array, create_int32_array
from incluster.store.store import Store


class _Checkpoint(NamedTuple):
    """The history, other than the labels, before any commit on the store's `version`."""

    version: int
    site_count_at_seeding: int
    centers: Float64Array2D


class KMeansModel(IncrementalState):
    """A clustering into `k` clusters, or one per site while there are fewer than `k` sites.

    Centers seeded on the first points of a stream can remain in a poor local optimum. So whenever the site count has
    doubled, a newly seeded solution is compared with the current one.
    """

    uses_eps_graph = False
    solver: LloydSolver

    def __init__(self, store: Store, k: int, init: str, n_init: int) -> None:
        super().__init__(store)
        self._k, self._init, self._n_init = k, init, n_init
        # The initial centers of a rebuild. Any finite values are valid.
        self._warm_start_centers: Float64Array2D = np.zeros((0, 0))
        self._restored_labels: Int32Array | None = None  # Per site, for the first rebuild after `restore_state`.
        self._site_count_at_seeding = 0
        self._checkpoint = _Checkpoint(NONE, 0, self._warm_start_centers)
        self._may_underflow = self.is_underflow_corrected = False

    def rebuild_state(self) -> None:
        store, labels, self._restored_labels = self.store, self._restored_labels, None
        space, weight, site_count = store.space, store.site_weight, store.count_sites()
        k = min(self._k, site_count)
        if k == 0:
            self._warm_start_centers = np.zeros((0, 0))
            return
        store.require_factor_weights(store.list_live_sites(), "k-means")
        points, has_warm_start = from_metric_space(space, weight), len(self._warm_start_centers) == k
        if has_warm_start:
            self.solver = LloydSolver(points, self._warm_start_centers, store.workers, labels)
        if not has_warm_start or site_count >= 2 * self._site_count_at_seeding:
            reseeded = self._seed_clusters(space, weight, k)
            solver = choose_better_solution(self.solver, reseeded, store.workers) if has_warm_start else reseeded
            # One statement, so that the rebuild after an interrupt does not lose the reseeded solution.
            self.solver, self._warm_start_centers, self._site_count_at_seeding = solver, solver.centers, site_count
        self._may_underflow = has_tiny_coordinates(space, store.list_live_sites())
        self._correct_underflow()

    def repair_state(self, changes: ChangeSet) -> bool:
        store, site_count = self.store, self.store.count_sites()
        has_warm_start = 0 < len(self._warm_start_centers) == min(self._k, site_count)
        if self.is_underflow_corrected or not has_warm_start or site_count >= 2 * self._site_count_at_seeding:
            return False
        store.require_factor_weights(changes.sites, "k-means")
        points, space, weight = self.solver.points, store.space, store.site_weight
        if points.weight is not weight or points.coords64 is not space.coords64:
            self.solver.rebind_points(from_metric_space(space, weight))
        self.solver.apply_changes(changes.sites)
        if self._may_underflow or has_tiny_coordinates(space, changes.sites):
            self._may_underflow = True
            self._correct_underflow()
        return True

    def _seed_clusters(self, space: MetricSpace, weight: Float64Array, k: int) -> LloydSolver:
        return fit_best_seeding(space, weight, k, self._init, self._n_init, self.store.workers)

    def _correct_underflow(self) -> None:
        store, corrected = self.store, None
        if self._may_underflow:
            corrected = recompute_tiny_clusters(self.solver, store.space, self._seed_clusters, store.workers)
        self.solver, self.is_underflow_corrected = corrected or self.solver, corrected is not None
        self._warm_start_centers = self.solver.centers

    def get_max_pending_count(self) -> int:
        return 16 + len(self.store) // 4

    def apply_commit(self) -> None:
        self._save_checkpoint()
        super().apply_commit()

    def export_state(self) -> dict[str, Any] | None:
        """Return the state to pickle. It includes the labels, because the centers alone do not resolve ties."""
        self.synchronize_state()
        if len(self._warm_start_centers) == 0:
            return None
        labels = self.solver.clusters.label[self.store.list_point_sites()]
        return {
            "centers": self._warm_start_centers.tolist(),
            "labels": labels.tolist(),
            "seeded_on": self._site_count_at_seeding,
        }

    def restore_state(self, history: dict[str, Any]) -> None:
        self._site_count_at_seeding = history["seeded_on"]
        labels = self._index_by_site(self.store.list_point_sites(), history["labels"])
        self._rebuild_from_labels(np.array(history["centers"]), labels)

    def get_counters(self) -> dict[str, Any]:
        """Return what `restore_clusters` needs beside the labels."""
        return _create_counters(self._site_count_at_seeding, self._warm_start_centers)

    def restore_clusters(self, sites: Int32Array, labels: Int32Array, counters: dict[str, Any] | None) -> None:
        """Continue from the fixed point in which all live `sites` have `labels`, numbered from 0 in any order.

        `counters` is a result of `get_counters`, or None after a failed commit.
        """
        if counters is None:
            if self.is_current:  # The commit did not reach this state.
                return
            self._save_checkpoint()
            counters = _create_counters(self._checkpoint.site_count_at_seeding, self._checkpoint.centers)
        self._site_count_at_seeding = counters["seeded_on"]
        means = self._compute_means(sites, labels) if len(sites) else np.zeros((0, 0))
        row_of_label = np.empty(len(means), np.int64)
        row_of_label[_argsort_centers(means)] = counters["center_order"]
        self._rebuild_from_labels(means[row_of_label.argsort()], self._index_by_site(sites, row_of_label[labels]))

    def _save_checkpoint(self) -> None:
        if self._checkpoint.version != (version := self.store.version):
            self._checkpoint = _Checkpoint(version, self._site_count_at_seeding, self._warm_start_centers.copy())

    def _compute_means(self, sites: Int32Array, labels: Int32Array) -> Float64Array2D:
        store = self.store
        origins = get_coordinates(store.space, sites[np.unique(labels, return_index=True)[1]])
        points = from_metric_space(store.space, store.site_weight)
        return LloydSolver(points, origins, store.workers, self._index_by_site(sites, labels), max_iterations=0).centers

    def _index_by_site(self, sites: Int32Array, labels: Any) -> Int32Array:
        label_of_site = create_int32_array(self.store.site_capacity)
        label_of_site[sites] = labels
        return label_of_site

    def _rebuild_from_labels(self, centers: Float64Array2D, label_of_site: Int32Array) -> None:
        self.invalidate_state()
        self._warm_start_centers, self._restored_labels = centers, label_of_site
        self.synchronize_state()


def _create_counters(site_count_at_seeding: int, centers: Float64Array2D) -> dict[str, Any]:
    """`center_order` lets the restored centers keep their rows, which resolve the ties of new sites."""
    return {"seeded_on": site_count_at_seeding, "center_order": _argsort_centers(centers).tolist()}


def _argsort_centers(centers: Float64Array2D) -> Int64Array:
    """Sort along a direction with irrational slopes, so that rounding rarely changes the order, even on a grid."""
    return (centers @ np.cos(np.arange(centers.shape[1]))).argsort()
