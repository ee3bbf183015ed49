"""The reads, stable ids and events that all tracked flat clusterings share."""

import weakref
from collections.abc import Callable
from typing import Any, final

import numpy as np

from incluster.algorithms.partition import Partitioner
from incluster.cluster_tracking import history
from incluster.cluster_tracking.alert_log import AlertLog, SizeThresholds
from incluster.cluster_tracking.change_feed import create_unrecorded_position_error
from incluster.cluster_tracking.cluster_ids import NOISE
from incluster.cluster_tracking.event_log import EventLog, validate_subscriber
from incluster.cluster_tracking.group_keys import list_group_keys
from incluster.cluster_tracking.summaries.cluster_summary import ClusterSummary
from incluster.cluster_tracking.summaries.summary_state import SummaryState
from incluster.cluster_tracking.tracker import MISSING_KEY, ClusterTracker, find_cluster_id
from incluster.errors import InputError
from incluster.events import Event, MembershipChange
from incluster.runtime.arrays import Int64Array
from incluster.runtime.validation import validate_integer
from incluster.store.keys import Key
from incluster.store.store import MAX_POINTS
from incluster.verification.clustering import find_feed_difference, find_size_difference, find_summary_difference
from incluster.views.view import View, synchronize_read

_DEFAULT_MIN_SIZE = 1  # `label` compares by identity, which skips validation, and does not accept True or 1.0.


class Clustering(View[ClusterTracker]):
    """A flat clustering that is updated inside each commit. An id is never reused, and noise has the label -1.

    A subclass returns `create_tracker(partitioner)` from `create_state`. Its only stored history is the tracker's.
    """

    _has_summaries = False

    def create_tracker(self, partitioner: Partitioner) -> ClusterTracker:
        return history.create_tracker(self.session, partitioner, self.session.closed_view_counters.get(self.spec))

    @synchronize_read
    def label(self, key: Key, min_size: int = 1) -> int:
        """Return the id of the cluster that contains `key`, in O(1), or -1 if it has fewer than `min_size` points.

        Raises:
            KeyError: If `key` is not live.
        """
        tracker, store = self.state, self.store
        if min_size is not _DEFAULT_MIN_SIZE:
            min_size = _validate_min_size(min_size)
        key_code = store.key_encoder.find_code(key)
        id = find_cluster_id(tracker.partition, tracker.ids.group_to_id, store.arrays.rows, key_code, min_size)
        if id == MISSING_KEY:
            raise KeyError(key)
        return id

    @synchronize_read
    def labels(self, min_size: int = 1) -> Int64Array:
        """Return each point's `label`, aligned with `engine.keys()`."""
        tracker, sites = self.state, self.store.list_point_sites()
        ids = tracker.get_site_ids(sites)
        if (min_size := _validate_min_size(min_size)) > 1:
            ids[tracker.partition.point_count[tracker.partition.group[sites]] < min_size] = NOISE
        return ids

    @synchronize_read
    def members(self, id: int) -> set[Key]:
        """Return the keys in cluster `id`, in time proportional to their number.

        Raises:
            KeyError: If no cluster has that `id`.
        """
        return set(list_group_keys(self.state.partition, self.store, self.state.ids.id_to_group[id]))

    @synchronize_read
    def sizes(self, min_size: int = 1) -> dict[int, int]:
        """Return the number of points in each cluster that has at least `min_size`, in ascending order of id."""
        return self.state.get_sizes(_validate_min_size(min_size))

    @property
    @synchronize_read
    def count(self) -> int:
        """The number of clusters."""
        return len(self.state.ids.id_to_group)

    @synchronize_read
    def summarize_cluster(self, id: int) -> ClusterSummary:
        """Return the size, centroid, representative and time span of cluster `id`.

        The first call for a cluster reads all its members. Later calls apply only the changes since.

        Raises:
            KeyError: If no cluster has that `id`.
        """
        groups = np.array([self.state.ids.id_to_group[id]])
        return self._acquire_summaries().summarize_groups(groups)[0]

    @synchronize_read
    def summarize_clusters(self, min_size: int = 1) -> list[ClusterSummary]:
        """Return the summary of each cluster that has at least `min_size` points: largest first, then by id.

        Raises:
            InputError: If `min_size` is not a positive integer.
        """
        sizes = self.state.partition.point_count
        groups = np.flatnonzero(sizes >= _validate_min_size(min_size))
        order = np.lexsort((self.state.ids.group_to_id[groups], -sizes[groups]))
        return self._acquire_summaries().summarize_groups(groups[order])

    @synchronize_read
    def subscribe(
        self, callback: Callable[[Event], object], min_size: int = 1, exit_size: int | None = None
    ) -> Callable[[], None]:
        """Call `callback` with each later event, after its commit.

        Args:
            callback: A synchronous function of one event. It runs in the writer's thread.
            min_size: A cluster counts as absent until it reaches this size, and is then `Born`.
            exit_size: It counts as absent again once it is smaller than this. The default is `min_size`.

        Returns:
            A function that unsubscribes.

        Raises:
            InputError: If `callback` is not a synchronous function, or unless 1 <= `exit_size` <= `min_size`.
        """
        validate_subscriber(callback)
        log = self._get_or_create_event_log(min_size, exit_size)
        self._retain_event_log(log)
        return log.add_subscriber(callback)

    @synchronize_read
    def events(self, after: int | None = None, min_size: int = 1, exit_size: int | None = None) -> list[Event]:
        """Return the events whose `seq` is above `after`; by default, all that are retained.

        Each pair of `min_size` and `exit_size` has its own numbering. Its events are recorded from the first call of
        this method or of `subscribe` with that pair, until `discard_events`.

        Raises:
            LimitError: If some of those events are no longer retained.
            InputError: If `after` is above the last `seq`, or a size is invalid.
        """
        log = self._get_or_create_event_log(min_size, exit_size)
        after = None if after is None else validate_integer("after", after, 0)
        if isinstance(log, AlertLog):
            if after and after >= log.start_seq and log.thresholds not in self.state.alert_logs:
                raise InputError(f"no events were recorded for {log.thresholds}; after=0 starts to record them")
            after = log.start_seq if after == 0 else after
        events = log.events.copy() if after is None else log.get_events_after(after)
        self._retain_event_log(log)
        return events

    @synchronize_read
    def discard_events(self, min_size: int, exit_size: int | None = None) -> None:
        """Stop recording the events of this pair of sizes, delete them, and unsubscribe their callbacks.

        Raises:
            InputError: If a size is invalid, or `min_size` is 1, whose events are always recorded.
        """
        self.state.remove_alert_log(_validate_thresholds(validate_integer("min_size", min_size, 2), exit_size))
        self._persist_logs()

    @synchronize_read
    def get_changes(self, after: int = 0) -> list[MembershipChange]:
        """Return the latest change of each key whose cluster changed after the position `after`, oldest first.

        The `seq` of the last change is the next position. Changes are recorded from the first call on.

        Args:
            after: A position. With 0, the result is a snapshot that lists each live key.

        Raises:
            LimitError: If removals after that position are no longer retained. Continue from a snapshot.
            InputError: If `after` is above the last `seq`.
        """
        tracker, after = self.state, validate_integer("after", after, 0)
        feed, is_writable = tracker.change_feed, self._persist_logs()
        if feed is None or not (is_writable or feed.is_loaded):
            if after:
                raise create_unrecorded_position_error(after, tracker.next_start_seq)
            feed = feed or tracker.create_change_feed()
            if not is_writable:  # The file's writer would not know any other position.
                return [change._replace(seq=0) for change in feed.get_changes(0)]
            tracker.change_feed = feed
        if is_writable:
            feed.confirm_position(after)
            self._persist_logs()
        return feed.get_changes(after)

    def find_read_difference(self) -> str | None:
        """Describe the first read that is inconsistent with `labels()`, or return None."""
        labels = self.labels()
        difference = find_size_difference(labels, self.sizes()) or find_feed_difference(self.state, labels)
        if difference is None and self._has_summaries:
            return find_summary_difference(self.store, labels, self.summarize_cluster)
        return difference

    def apply_commit(self) -> None:
        self.state.apply_commit()

    def revert_commit(self) -> None:
        self.state.revert_commit()

    @final
    def dump_history(self) -> Any:
        return history.dump_history(self.state)

    @final
    def load_history(self, stored_history: Any, /) -> None:
        history.load_history(self.state, stored_history)

    def get_cluster_tracker(self) -> ClusterTracker:
        return self.state

    def _acquire_summaries(self) -> SummaryState:
        self._has_summaries = True
        return self.acquire_state(SummaryState, weakref.ref(self.state), is_lazy=True)

    def _get_or_create_event_log(self, min_size: Any, exit_size: Any) -> EventLog[Event]:
        """A new log records nothing until `_retain_event_log`."""
        tracker, thresholds = self.state, _validate_thresholds(min_size, exit_size)
        if thresholds.min_size == 1:
            return tracker.event_log
        return tracker.alert_logs.get(thresholds) or tracker.create_alert_log(thresholds)

    def _retain_event_log(self, log: EventLog[Event]) -> None:
        if isinstance(log, AlertLog):
            if log.thresholds not in self.state.alert_logs:
                self.state.add_alert_log(log)
            self._persist_logs()

    def _persist_logs(self) -> bool:
        """Write any new or discarded log to the engine's file. Return False if that file is read-only."""
        return self.session.journal is None or self.session.journal.persist_settings_and_views()


def _validate_thresholds(min_size: Any, exit_size: Any) -> SizeThresholds:
    min_size = validate_integer("min_size", min_size)
    exit_size = min_size if exit_size is None else validate_integer("exit_size", exit_size, 1, min_size)
    return SizeThresholds(_validate_min_size(min_size), _validate_min_size(exit_size))


def _validate_min_size(min_size: Any) -> int:
    return min(validate_integer("min_size", min_size), MAX_POINTS + 1)
