"""Lloyd's algorithm, run to a fixed point from initial centers or labels, and resumed after the points change."""

import math

import numpy as np

from incluster.algorithms.kmeans.bound_expiry_tree import collect_expired_sites, get_expired_site, set_expiry
from incluster.algorithms.kmeans.bounds import (
    AssignmentBounds,
    create_bounds,
    find_nearest_centers,
    grow_bounds,
    invalidate_site,
)
from incluster.algorithms.kmeans.clusters import (
    ClusterSums,
    create_cluster_sums,
    reassign_site,
    set_site_weight,
    update_center,
)
from incluster.algorithms.kmeans.points import DISTANCE_RTOL, PointMatrix, compute_squared_distances
from incluster.data_structures.dirty_set import clear_dirty_set
from incluster.data_structures.growth import grow_fields
from incluster.runtime.arrays import NONE, Float64Array, Float64Array2D, Int32Array
from incluster.runtime.jit import kernel
from incluster.runtime.workers import Workers

_WORK_PER_TASK = 2**24
"""The number of coordinate products that amortizes the start of a thread."""
_SLACK_WRITE_COUNT = 16
"""`min_slack` is about the distance by which this many writes shift a center."""
_MAX_DRIFT_RATIO = 2.0**16
"""The cumulative drift is reset at this multiple of the RMS cluster radius, before its rounding exceeds the slacks."""


class LloydSolver:
    """Between calls, each center is the mean of its sites, each site has a nearest center, and no cluster is empty.

    There must be at least as many sites as `centers`. `labels` is the initial assignment, per site. If the iteration
    limit `max_iterations` is reached, some sites may not be assigned to a nearest center.
    """

    def __init__(
        self,
        points: PointMatrix,
        centers: Float64Array2D,
        workers: Workers,
        labels: Int32Array | None = None,
        max_iterations: float = math.inf,
    ) -> None:
        self.points, self._workers, self._max_iterations = points, workers, max_iterations
        self.clusters = create_cluster_sums(points, centers)
        self.examined_count = 0  # The number of sites examined, summed over all iterations.
        self._bounds = create_bounds(points, len(centers))
        self._distance_buffer = np.empty(len(centers))
        self._sites_per_task = 1 + _WORK_PER_TASK // (centers.size + 16 * len(centers))
        sites = np.flatnonzero(points.weight).astype(np.int32)
        if labels is None:
            _apply_site_changes(self._bounds, points, self.clusters, sites)
        else:
            _assign_labels(self._bounds, points, self.clusters, sites, labels[sites])
        self._run_to_convergence()

    @property
    def centers(self) -> Float64Array2D:
        return self.clusters.centers.by_center

    @property
    def inertia(self) -> float:
        return float(self.clusters.inertia.sum())

    def rebind_points(self, points: PointMatrix) -> None:
        """Switch to `points`, which has the same sites in new and possibly larger arrays."""
        self.points, site_capacity = points, len(points.weight)
        if site_capacity > len(self.clusters.label):
            self.clusters = grow_fields(self.clusters, site_capacity, "site_weight", "reassigned_sites", label=NONE)
            self._bounds = grow_bounds(self._bounds, site_capacity)

    def apply_changes(self, changed_sites: Int32Array) -> None:
        """Restore the fixed point after the weights of `changed_sites` changed."""
        _apply_site_changes(self._bounds, self.points, self.clusters, changed_sites)
        self._run_to_convergence()

    def _run_to_convergence(self) -> None:
        expired_count, iteration_count = _begin_iteration(self._bounds, self.points, self.clusters), 0
        while expired_count and (iteration_count < self._max_iterations or not self.clusters.site_count.all()):
            if expired_count == NONE:
                self._relocate_empty_clusters()
                expired_count = _begin_iteration(self._bounds, self.points, self.clusters)
                continue
            if expired_count <= self._sites_per_task:
                find_nearest_centers(self._bounds, self.points, self.clusters, 0, expired_count, self._distance_buffer)
            else:
                self._workers.map_ranges(self._find_nearest_centers, expired_count, self._sites_per_task)
            self.examined_count, iteration_count = self.examined_count + expired_count, iteration_count + 1
            expired_count = _apply_assignments(self._bounds, self.points, self.clusters, expired_count)

    def _find_nearest_centers(self, start: int, stop: int) -> None:
        distance_buffer = np.empty_like(self._distance_buffer)  # Each thread needs its own.
        find_nearest_centers(self._bounds, self.points, self.clusters, start, stop, distance_buffer)

    def _relocate_empty_clusters(self) -> None:
        """Assign to the empty clusters the sites farthest from their centers, but never a cluster's last site."""
        label, sites = self.clusters.label, np.flatnonzero(self.points.weight).astype(np.int32)
        site_counts = np.bincount(label[sites], minlength=len(self._distance_buffer))
        squared_distances = np.empty(len(sites))
        _compute_assigned_squared_distances(self.points, self.clusters, sites, self._distance_buffer, squared_distances)
        empty_clusters, relocated_sites = np.flatnonzero(site_counts == 0).astype(np.int32), list[int]()
        for site in sites[np.argsort(-squared_distances)]:
            site_counts[label[site]] -= 1
            if site_counts[label[site]]:
                relocated_sites.append(site)
            if len(relocated_sites) == len(empty_clusters):
                break
        _assign_labels(self._bounds, self.points, self.clusters, np.array(relocated_sites, np.int32), empty_clusters)


@kernel
def _apply_site_changes(
    bounds: AssignmentBounds, points: PointMatrix, clusters: ClusterSums, changed_sites: Int32Array
) -> None:
    clear_dirty_set(clusters.reassigned_sites)
    for site in changed_sites:
        weight = points.weight[site]
        if clusters.label[site] != NONE:
            set_site_weight(clusters, points, site, weight)
        elif weight:
            invalidate_site(bounds, site)
        if not weight:
            clusters.label[site] = NONE
            set_expiry(bounds.expiry_tree, site, np.inf)


@kernel
def _assign_labels(
    bounds: AssignmentBounds, points: PointMatrix, clusters: ClusterSums, sites: Int32Array, labels: Int32Array
) -> None:
    for index in range(len(sites)):
        reassign_site(clusters, points, sites[index], labels[index])
        invalidate_site(bounds, sites[index])


@kernel
def _compute_assigned_squared_distances(
    points: PointMatrix, clusters: ClusterSums, sites: Int32Array, distance_buffer: Float64Array, out: Float64Array
) -> None:
    for index in range(len(sites)):
        compute_squared_distances(points, sites[index], clusters.centers, distance_buffer)
        out[index] = distance_buffer[clusters.label[sites[index]]]


@kernel
def _apply_assignments(bounds: AssignmentBounds, points: PointMatrix, clusters: ClusterSums, expired_count: int) -> int:
    """Reassign the examined sites. If any label changed, begin another iteration. Return as `_begin_iteration` does."""
    is_reassigned = False
    for index in range(expired_count):
        site = get_expired_site(bounds.expiry_tree, index)
        if bounds.nearest_center[index] != clusters.label[site]:
            reassign_site(clusters, points, site, bounds.nearest_center[index])
            is_reassigned = True
    return _begin_iteration(bounds, points, clusters) if is_reassigned else _get_convergence_status(clusters)


@kernel(inline=False)
def _begin_iteration(bounds: AssignmentBounds, points: PointMatrix, clusters: ClusterSums) -> int:
    """Move the centers to the means, list the expired sites, and return their count.

    If there are none, return the result of `_get_convergence_status`.
    """
    max_shift = second_shift = inertia = total_weight = site_count = 0.0
    for center in range(len(bounds.center_drift)):
        if clusters.is_stale[center]:
            shift = update_center(clusters, points, center)
            bounds.center_drift[center] = _add_rounding_up(bounds.center_drift[center], shift)
            max_shift, second_shift = max(max_shift, shift), max(second_shift, min(max_shift, shift))
        inertia, total_weight = inertia + clusters.inertia[center], total_weight + clusters.weight[center]
        site_count += clusters.site_count[center]
    bounds.cumulative_drift[0] = _add_rounding_up(bounds.cumulative_drift[0], max_shift + second_shift)
    radius = math.sqrt(inertia / total_weight) if site_count else 0.0  # No site is assigned before the first iteration.
    bounds.min_slack[0] = _SLACK_WRITE_COUNT * radius * len(bounds.center_drift) / max(site_count, 1.0)
    if bounds.cumulative_drift[0] > _MAX_DRIFT_RATIO * radius:
        bounds.cumulative_drift[0], bounds.center_drift[:] = 0.0, 0.0
        for site in range(len(points.weight)):
            if points.weight[site]:
                invalidate_site(bounds, site)
    return collect_expired_sites(bounds.expiry_tree, bounds.cumulative_drift[0]) or _get_convergence_status(clusters)


@kernel
def _get_convergence_status(clusters: ClusterSums) -> int:
    """Return `NONE` if a cluster is empty, or else 0 for a fixed point."""
    for site_count in clusters.site_count:
        if site_count == 0:
            return NONE
    return 0


@kernel
def _add_rounding_up(total: float, increment: float) -> float:
    return (total + increment * (1 + DISTANCE_RTOL)) * (1 + 2.0**-51)
