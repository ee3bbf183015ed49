"""The values that a replica has in the columns of views, and their differences from the current values."""

import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from incluster.cluster_tracking.group_keys import list_group_keys
from incluster.cluster_tracking.tracker import ClusterTracker
from incluster.data_structures import stack
from incluster.export.columns import Column
from incluster.export.graph_tables import ColumnSource
from incluster.runtime.arrays import Int32Array
from incluster.store.keys import Key


class ReplicatedColumn:
    """A column whose view cannot report changes. After a commit it is stale, until a query reads it."""

    def __init__(self, column: Column) -> None:
        self.type_name, self.is_stale = column.type_name, False
        self._values = column.to_list()  # By node offset.

    def apply_commits(self, key_to_offset: dict[Key, int], max_count: int) -> dict[int, Any]:
        """Return the new value at each offset that changed, or set `is_stale`. Call `append_nodes` first."""
        self.is_stale = True
        return {}

    def append_nodes(self, sites: Int32Array) -> Column:
        """Return the values of new nodes at `sites`."""
        values = self._get_site_values(sites)
        self._values += values
        return Column(self.type_name, values)

    def refresh_values(self, column: Column, live_offsets: Iterable[int]) -> dict[int, Any]:
        """Return the new value at each offset that differs from `column`, which has all live points."""
        self.is_stale = False
        return self._replace_values(live_offsets, column.to_list())

    def _get_site_values(self, sites: Int32Array) -> list[Any]:
        return [None] * len(sites)

    def _replace_values(self, offsets: Iterable[int], new_values: list[Any]) -> dict[int, Any]:
        values = self._values
        changes = {offset: value for offset, value in zip(offsets, new_values, strict=True) if values[offset] != value}
        for offset, value in changes.items():
            values[offset] = value
        return changes


class TrackedColumn(ReplicatedColumn):
    """Cluster ids. A point's id changes only if its site moves to another group, or its group gets another id."""

    def __init__(self, column: Column, tracker: ClusterTracker) -> None:
        super().__init__(column)
        self._tracker_reference = weakref.ref(tracker)  # Closing the view frees the tracker.
        self._moved_sites: set[int] = set()
        self._touched_groups: set[int] = set()
        self._reset_groups()

    def record_commit(self, max_count: int) -> None:
        """Idempotent."""
        if self.is_stale or (tracker := self._tracker_reference()) is None:
            return
        partition = tracker.partition
        if len(self._moved_sites) + partition.moved_sites.size.item() > max_count:
            self.is_stale = True
            return
        self._moved_sites.update(stack.get_items(partition.moved_sites).tolist())
        self._touched_groups.update(stack.get_items(partition.touched_groups).tolist())

    def apply_commits(self, key_to_offset: dict[Key, int], max_count: int) -> dict[int, Any]:
        tracker = self._get_tracker()
        self.is_stale |= tracker.restart_count != self._restart_count
        if self.is_stale:
            return {}
        store, partition = tracker.store, tracker.partition
        sites, renamed_groups = np.array([*self._moved_sites], np.int32), self._pop_renamed_groups()
        self._moved_sites.clear()
        if store.multiplicity[sites].sum() + sum(map(partition.point_count.item, renamed_groups)) > max_count:
            self.is_stale = True
            return {}
        rows = store.list_site_rows(sites)
        key_to_id = dict(zip(store.get_row_keys(rows), self._get_site_values(store.rows.site[rows]), strict=True))
        for group in renamed_groups:
            key_to_id |= dict.fromkeys(list_group_keys(partition, store, group), self._group_to_id[group])
        return self._replace_values(map(key_to_offset.__getitem__, key_to_id), list(key_to_id.values()))

    def refresh_values(self, column: Column, live_offsets: Iterable[int]) -> dict[int, Any]:
        self._reset_groups()
        return super().refresh_values(column, live_offsets)

    def _get_site_values(self, sites: Int32Array) -> list[Any]:
        return list(self._get_tracker().get_site_ids(sites).tolist())

    def _pop_renamed_groups(self) -> list[int]:
        tracker, renamed_groups = self._get_tracker(), []
        while self._touched_groups:
            group = self._touched_groups.pop()
            old_id = self._group_to_id.pop(group, None)
            if tracker.partition.point_count.item(group):
                self._group_to_id[group] = tracker.ids.group_to_id.item(group)
                if old_id not in (None, self._group_to_id[group]):
                    renamed_groups.append(group)
        return renamed_groups

    def _reset_groups(self) -> None:
        tracker = self._get_tracker()
        self._group_to_id = {group: id for id, group in tracker.ids.id_to_group.items()}
        self._restart_count = tracker.restart_count
        self._moved_sites.clear()
        self._touched_groups.clear()

    def _get_tracker(self) -> ClusterTracker:
        tracker = self._tracker_reference()
        assert tracker is not None
        return tracker


def create_replicated_column(source: ColumnSource, column: Column) -> ReplicatedColumn:
    """A subclass of `Clustering` may put something other than its ids in its first column."""
    if (tracker := source.tracker) and np.array_equal(
        column.values, tracker.get_site_ids(tracker.store.list_point_sites())
    ):
        return TrackedColumn(column, tracker)
    return ReplicatedColumn(column)
