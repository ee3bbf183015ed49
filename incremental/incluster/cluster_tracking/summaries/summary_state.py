"""The summaries of one tracker's groups."""

from collections import defaultdict
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple
from weakref import ReferenceType

import numpy as np

from incluster.algorithms.incremental_state import ChangeSet, IncrementalState
from incluster.cluster_tracking.summaries.center import Center, MemberChanges
from incluster.cluster_tracking.summaries.centroid import Centroid
from incluster.cluster_tracking.summaries.cluster_summary import ClusterSummary
from incluster.cluster_tracking.summaries.medoid import Medoid
from incluster.cluster_tracking.summaries.sparse_centroid import SparseCentroid
from incluster.cluster_tracking.summaries.time_span import (
    MAX_ENTRIES_PER_POINT,
    TimeSpan,
    get_time_by_key_code,
)
from incluster.cluster_tracking.tracker import ClusterTracker
from incluster.data_structures import linked_lists, stack
from incluster.metrics.centroids import has_centroids
from incluster.metrics.sparse_rows import SparseRows
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array, create_int32_array, grow_array
from incluster.store import tables
from incluster.store.keys import Key
from incluster.store.queries import find_representative_keys
from incluster.store.store import Store
from incluster.store.time_conversion import restore_time
from incluster.store.weights import expand_weights

_MIN_MAINTAINED_SIZE = 12
"""A smaller group is recomputed when it has changed."""


class _GroupSummary(NamedTuple):
    weight: float
    centroid: Float64Array | None
    representative: Key
    first_time: float | datetime | None
    last_time: float | datetime | None


def _copy_centroid(centroid: Any) -> Any:
    """A view would keep the whole matrix of points allocated."""
    if centroid is None:
        return None
    return centroid.to_vector() if isinstance(centroid, SparseRows) else centroid.copy()


def _copy_residuals(store: Store) -> dict[int, list[float]]:
    return {site: residual.copy() for site, residual in store.weight_residuals.items()}


class SummaryState(IncrementalState):
    """A group is summarized when it is first read. If it is large, its center and time span are then maintained.

    The reference to the tracker is weak, since the session owns this state and the tracker refers to the session.
    """

    uses_eps_graph = False

    def __init__(self, store: Store, tracker: ReferenceType[ClusterTracker]) -> None:
        super().__init__(store)
        self._tracker_reference = tracker
        self._restart_count = self._tracker.restart_count
        self._written_codes: set[int] = set()  # The key codes of the rows added since the last synchronization.

    def summarize_groups(self, groups: Int64Array) -> list[ClusterSummary]:
        """Return a summary of each of `groups`, which shares no array with this state."""
        self.synchronize_state()
        ids, sizes = self._tracker.ids.group_to_id[groups], self._tracker.partition.point_count[groups]
        self._summarize_singletons([group for group in groups[sizes == 1].tolist() if group not in self._summaries])
        summaries = []
        for group, id, size in zip(groups.tolist(), ids.tolist(), sizes.tolist(), strict=True):
            weight, centroid, *fields = self._summaries.get(group) or self._summarize_group(group, size)
            centroid = None if centroid is None else centroid.copy()
            summaries.append(ClusterSummary._make((id, size, weight, centroid, *fields)))
        return summaries

    def synchronize_state(self) -> None:
        if self._restart_count != self._tracker.restart_count:
            self.invalidate_state()
            self._restart_count = self._tracker.restart_count
        super().synchronize_state()

    def record_commit(self) -> None:
        super().record_commit()
        if self._pending is None:
            return
        rows = self.store.rows
        self.record_dependency_changes(stack.get_items(self._tracker.partition.moved_sites))
        self._written_codes.update(rows.key_code[rows.committed_end.item() : rows.end.item()].tolist())
        if len(self._written_codes) > self.get_max_pending_count():
            self.invalidate_state()

    def get_max_pending_count(self) -> int:
        """A rebuild discards the summaries of unchanged groups too, so the limit only bounds memory."""
        return super().get_max_pending_count() + len(self.store)

    def rebuild_state(self) -> None:
        self._previous_group = self._tracker.partition.group.copy()
        self._previous_weight, self._previous_residuals = self.store.site_weight.copy(), _copy_residuals(self.store)
        self._summaries: dict[int, _GroupSummary] = {}
        self._centers: dict[int, Center] = {}
        self._time_spans: dict[int, TimeSpan] = {}
        self._written_codes = set()

    def repair_state(self, changes: ChangeSet) -> bool:
        sites, site_groups = changes.sites, self._tracker.partition.group
        if len(self._previous_group) < len(site_groups):
            self._previous_group = grow_array(self._previous_group, len(site_groups), NONE)
            self._previous_weight = grow_array(self._previous_weight, len(site_groups))
        written_rows = self._pop_written_rows()
        if self._time_spans:
            moved_sites = sites[self._previous_group[sites] != site_groups[sites]]
            self._add_times(np.union1d(written_rows, self.store.list_site_rows(moved_sites)))
        for group, group_sites in self._list_sites_by_group(sites).items():
            self._update_group(group, group_sites)
        self._save_weights(sites)
        self._previous_group[sites] = site_groups[sites]
        return True

    @property
    def _tracker(self) -> ClusterTracker:
        tracker = self._tracker_reference()
        assert tracker is not None
        return tracker

    def _pop_written_rows(self) -> Int32Array:
        """Return the rows that were added since the last synchronization, and are still live."""
        rows = create_int32_array(len(self._written_codes))
        tables.find_rows(self.store.rows, np.fromiter(self._written_codes, np.int64), rows)
        self._written_codes = set()
        return rows.compress(rows != NONE)

    def _add_times(self, rows: Int32Array) -> None:
        groups = self._tracker.partition.group[self.store.rows.site[rows]]
        for group, code in zip(groups.tolist(), self.store.rows.key_code[rows].tolist(), strict=True):
            if group in self._time_spans:
                self._time_spans[group].add_point(code)

    def _list_sites_by_group(self, sites: Int32Array) -> dict[int, list[int]]:
        """Return, by group, those of `sites` that it had or has."""
        old_groups, groups = self._previous_group[sites].tolist(), self._tracker.partition.group[sites].tolist()
        sites_by_group: dict[int, list[int]] = defaultdict(list)
        for site, old_group, group in zip(sites.tolist(), old_groups, groups, strict=True):
            if old_group != group:
                sites_by_group[old_group].append(site)
            sites_by_group[group].append(site)
        sites_by_group.pop(NONE, None)
        return sites_by_group

    def _get_member_changes(self, group: int, sites: Int32Array) -> MemberChanges:
        old_weights = expand_weights(self._previous_weight, self._previous_residuals, sites)
        weights = self.store.get_exact_weights(sites)
        old_weights[self._previous_group[sites] != group] = weights[self._tracker.partition.group[sites] != group] = 0
        return MemberChanges(sites, old_weights, weights)

    def _save_weights(self, sites: Int32Array) -> None:
        self._previous_weight[sites], residuals = self.store.site_weight[sites], self.store.weight_residuals
        for site in sites.tolist() if residuals or self._previous_residuals else ():
            self._previous_residuals.pop(site, None)
            if site in residuals:
                self._previous_residuals[site] = residuals[site].copy()

    def _update_group(self, group: int, changed_sites: list[int]) -> None:
        self._summaries.pop(group, None)
        size = self._tracker.partition.point_count.item(group)
        if size < max(_MIN_MAINTAINED_SIZE, 2 * len(changed_sites)):
            self._centers.pop(group, None)
            self._time_spans.pop(group, None)
        if group in self._centers:
            self._centers[group].apply_changes(self._get_member_changes(group, np.array(changed_sites, np.int32)))
        if group in self._time_spans and self._time_spans[group].count_entries() > MAX_ENTRIES_PER_POINT * size:
            del self._time_spans[group]

    def _summarize_group(self, group: int, size: int) -> _GroupSummary:
        store, site_groups = self.store, self._tracker.partition.group
        list_sites = partial(self._list_sites, group)
        centroid_class = SparseCentroid if store.point_format == "sparse" else Centroid
        center_class = centroid_class if has_centroids(store.metric) else Medoid
        center = self._centers.get(group) or center_class(store, list_sites())
        time_span = self._time_spans.get(group) or TimeSpan(store, list_sites())
        if size >= _MIN_MAINTAINED_SIZE:
            self._centers[group], self._time_spans[group] = center, time_span
        centroid, site = center.find_center(list_sites)
        first_time, last_time = map(restore_time, time_span.find_times(lambda site: site_groups.item(site) == group))
        (representative,) = find_representative_keys(store, np.array([site], np.int32))
        summary = _GroupSummary(
            center.weight_expansion[0], _copy_centroid(centroid), representative, first_time, last_time
        )
        self._summaries[group] = summary
        return summary

    def _summarize_singletons(self, groups: list[int]) -> None:
        """Equivalent to `_summarize_group` on each of `groups`, but vectorized."""
        if not groups:
            return
        store, sites = self.store, self._tracker.partition.members.head[groups]
        rows = store.list_site_rows(sites)
        points = store.get_site_points(sites) if has_centroids(store.metric) else [None] * len(groups)
        centroids = map(_copy_centroid, points)
        times = [restore_time(get_time_by_key_code(store, code)) for code in store.rows.key_code[rows].tolist()]
        weights = store.get_row_weights(rows).tolist()
        summaries = map(_GroupSummary, weights, centroids, store.get_row_keys(rows), times, times, strict=True)
        self._summaries.update(zip(groups, summaries, strict=True))

    def _list_sites(self, group: int) -> Int32Array:
        partition = self._tracker.partition
        sites = create_int32_array(partition.site_count.item(group))
        linked_lists.collect_items(partition.members, create_int32_array(1, group), sites)
        return sites
