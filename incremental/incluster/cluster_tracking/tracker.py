"""The cluster tracker: a partition with stable ids, event logs and a change feed, updated inside each commit."""

from dataclasses import dataclass

import numpy as np

from incluster.algorithms.label_assignment import assign_all_labels, create_labeled_partition
from incluster.algorithms.partition import (
    CLUSTERS_CHANGED,
    NEEDS_CAPACITY,
    Partition,
    Partitioner,
    build_partition,
    classify_commit,
    get_old_groups,
    grow_partition,
    has_capacity,
    has_crossed_size_threshold,
)
from incluster.cluster_tracking.alert_log import AlertChanges, AlertLog, SizeThresholds
from incluster.cluster_tracking.change_feed import ChangeFeed
from incluster.cluster_tracking.cluster_ids import NOISE, ClusterIds, IdAssignment
from incluster.cluster_tracking.event_log import EventLog
from incluster.events import Event
from incluster.runtime.arrays import NONE, Int32Array, Int64Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.store.mutations import StoreArrays
from incluster.store.session import Session
from incluster.store.store import Store
from incluster.store.tables import RowTable, find_row

MISSING_KEY = -2

_NO_INDICES = create_int32_array()


@dataclass(slots=True)
class _CommitPlan:
    version: int
    id_assignment: IdAssignment
    events: list[Event]
    alert_changes: list[tuple[AlertLog, AlertChanges]]


class ClusterTracker:
    """Gives stable ids, from `first_id` on, to the groups that `partitioner` maintains. An id is never reused.

    Attributes:
        alert_logs: They and `change_feed` are created on first use, so that they cost nothing until then.
        next_start_seq: Where they start. It is above every position of a discarded log, or of a closed tracker.
        restart_count: The number of times that `partition` was replaced by one with other group numbers.
    """

    def __init__(self, session: Session, partitioner: Partitioner, first_id: int = 0) -> None:
        self.session, self.store, self.partitioner = session, session.store, partitioner
        self.partition, self.workspace = build_partition(self.store, partitioner)
        self.ids = ClusterIds.from_min_keys(self.partition, self.store, first_id)
        self.event_log: EventLog[Event] = EventLog(session)
        self.alert_logs: dict[SizeThresholds, AlertLog] = {}
        self.change_feed: ChangeFeed | None = None
        self.next_start_seq = self.restart_count = 0
        self._size_thresholds: Int64Array | None = None
        self._update_partition = partitioner.update_partition
        self._plan: _CommitPlan | None = None

    @property
    def is_history_dependent(self) -> bool:
        """Whether the points alone do not determine the clusters, so that the change feed must store them."""
        source = self.partitioner.label_source
        return source is not None and source.is_history_dependent

    def get_site_ids(self, sites: Int32Array) -> Int64Array:
        return self.ids.group_to_id.take(self.partition.group.take(sites))

    def get_sizes(self, min_size: int) -> dict[int, int]:
        groups = self.ids.list_groups()
        groups = groups[self.partition.point_count[groups] >= min_size]
        ids, sizes = self.ids.group_to_id[groups].tolist(), self.partition.point_count[groups].tolist()
        return dict(zip(ids, sizes, strict=True))

    def create_alert_log(self, thresholds: SizeThresholds) -> AlertLog:
        return AlertLog(self.session, thresholds, set(self.get_sizes(thresholds.min_size)), self.next_start_seq)

    def add_alert_log(self, log: AlertLog) -> None:
        self._size_thresholds = np.unique(np.array([log.thresholds, *self.alert_logs], np.int64))
        self.alert_logs[log.thresholds] = log

    def remove_alert_log(self, thresholds: SizeThresholds) -> None:
        if (log := self.alert_logs.get(thresholds)) is not None:
            self.next_start_seq, log.subscribers = max(self.next_start_seq, log.last_seq + 1), []
            del self.alert_logs[thresholds]

    def create_change_feed(self) -> ChangeFeed:
        feed = ChangeFeed(self.store, self.next_start_seq)
        feed.record_labels(self.store.list_keys(), self.get_site_ids(self.store.list_point_sites()))
        return feed

    def grow_arrays(self) -> None:
        """Match the store's capacity."""
        self.workspace = self.partitioner.create_workspace(self.store.arrays)
        self.partition = grow_partition(self.partition, self.store.arrays)

    def request_regrouping(self) -> None:
        """Make the next commit group all sites from scratch, since it replaces the ε-graph."""
        self._update_partition = self._regroup_sites

    def apply_commit(self) -> None:
        """Update the partition, the ids and the logs for the commit in progress. Idempotent."""
        update_partition, arrays = self._update_partition, self.store.arrays
        while (outcome := update_partition(self.partition, self.workspace, arrays, _NO_INDICES)) == NEEDS_CAPACITY:
            self.grow_arrays()
        thresholds, renamed_groups = self._size_thresholds, _NO_INDICES
        if outcome == CLUSTERS_CHANGED or (
            thresholds is not None and has_crossed_size_threshold(self.partition, thresholds)
        ):
            assignment = self._reassign_ids()
            if self.change_feed is not None and (groups := assignment.list_renamed_groups()):
                renamed_groups = np.array(groups, np.int32)
        if self.change_feed is not None:
            self.change_feed.stage_commit(self.partition, self.ids.group_to_id, renamed_groups)

    def revert_commit(self) -> None:
        """Undo `apply_commit` after the store has rolled back, by rebuilding the partition. Idempotent."""
        was_applied = self.partition.version.item() > self.store.version
        if not was_applied and self.partitioner.label_source is None:
            return
        group_to_id, next_id = self.ids.group_to_id, self.ids.next_id
        if was_applied and (plan := self._get_current_plan()):
            self.event_log.retract_events(plan.events)
            for log, changes in plan.alert_changes:
                log.revert_changes(changes)
            for group, id in plan.id_assignment.old_group_to_id.items():
                group_to_id[group] = id
            next_id = plan.id_assignment.old_next_id
        if self.change_feed is not None:
            self.change_feed.revert_commit()
        sites = self.store.list_live_sites()
        old_groups = get_old_groups(self.partition, sites) if was_applied else self.partition.group[sites]
        self.restore_site_ids(sites, group_to_id[old_groups], next_id, None)

    def restore_site_ids(self, sites: Int32Array, site_ids: Int64Array, next_id: int, source_counters: object) -> None:
        """Between commits, replace the partition with the one in which all live `sites` have `site_ids`."""
        if (source := self.partitioner.label_source) is None:
            partition, workspace = build_partition(self.store, self.partitioner)
        else:
            labels = (np.unique(np.append(site_ids, NOISE), return_inverse=True)[1][:-1] - 1).astype(np.int32)
            partition, workspace = create_labeled_partition(self.store.arrays, sites, labels), self.workspace
            source.restore_labels(sites, labels, source_counters)
        ids = ClusterIds.from_site_ids(partition, sites, site_ids, next_id)
        self.restart_count += 1
        self.partition, self.workspace, self.ids, self._plan = partition, workspace, ids, None

    def list_removed_ids(self) -> list[int]:
        """Return the ids that the last `apply_commit` retired."""
        plan = self._get_current_plan()
        return [id for id in plan.id_assignment.transition.old_sizes if id not in self.ids.id_to_group] if plan else []

    def _regroup_sites(self, partition: Partition, _: object, arrays: StoreArrays, __: Int32Array) -> int:
        if not has_capacity(partition, arrays):
            return NEEDS_CAPACITY
        sites = self.store.list_live_sites()
        regrouped, self.workspace = build_partition(self.store, self.partitioner)
        assign_all_labels(partition, arrays, sites, regrouped.group[sites])
        self._update_partition = self.partitioner.update_partition
        return classify_commit(partition)

    def _reassign_ids(self) -> IdAssignment:
        """The plan is stored before it is applied, so that a second call can finish an interrupted one."""
        if (plan := self._get_current_plan()) is None:
            assignment = self.ids.plan_assignment(self.partition, self.store)
            transition = assignment.transition
            old_ids, new_ids = transition.old_sizes.keys(), transition.new_sizes.keys()
            events = transition.to_events(self.event_log.last_seq, old_ids, new_ids)
            alert_changes = [(log, log.plan_changes(transition)) for log in self.alert_logs.values()]
            plan = self._plan = _CommitPlan(self.partition.version.item(), assignment, events, alert_changes)
        self.ids.apply_assignment(plan.id_assignment)
        self.event_log.append_events(plan.events)
        for log, changes in plan.alert_changes:
            log.apply_changes(changes)
        return plan.id_assignment

    def _get_current_plan(self) -> _CommitPlan | None:
        """Return the plan of the last `apply_commit`, if it needed one."""
        plan = self._plan
        return plan if plan is not None and plan.version == self.partition.version.item() else None


def compute_batch_labels(store: Store, partitioner: Partitioner) -> Int64Array:
    """Return the label of each point under a new tracker."""
    partition, _ = build_partition(store, partitioner)
    return ClusterIds.from_min_keys(partition, store, 0).group_to_id[partition.group[store.list_point_sites()]]


@kernel
def find_cluster_id(partition: Partition, group_to_id: Int64Array, rows: RowTable, key_code: int, min_size: int) -> int:
    """Return the label of a key, or `MISSING_KEY` if no live point has that key."""
    row = find_row(rows, key_code)
    if row == NONE:
        return MISSING_KEY
    group = partition.group[rows.site[row]]
    return NOISE if group == NONE or partition.point_count[group] < min_size else int(group_to_id[group])
