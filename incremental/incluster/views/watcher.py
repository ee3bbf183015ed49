"""Subscriptions to views that have no event log: after each commit, a snapshot is compared with the previous one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from incluster.cluster_tracking.event_log import EventLog, SequencedEvent
from incluster.views.view import View


class Watcher[Snapshot, EventT: SequencedEvent](ABC):
    def __init__(self, view: View, empty_snapshot: Snapshot) -> None:
        self.event_log: EventLog[EventT] = EventLog(view.session)
        self._view = view
        self._snapshot = self._take_snapshot(empty_snapshot)
        self._latest_events: list[EventT] = []

    @abstractmethod
    def _take_snapshot(self, previous: Snapshot) -> Snapshot: ...

    @abstractmethod
    def _compute_events(self, previous: Snapshot, current: Snapshot, first_seq: int) -> list[EventT]: ...

    def dispatch_events(self, errors: list[Exception]) -> None:
        if self._view.is_closed or not self.event_log.subscribers:
            return
        self.event_log.append_events(self._latest_events)  # The previous call may have been interrupted.
        try:
            snapshot = self._take_snapshot(self._snapshot)
        except Exception as error:
            error.add_note(f"{self._view.format_call()} could not be updated; its next events will cover this commit.")
            errors.append(error)
            return
        events = self._compute_events(self._snapshot, snapshot, self.event_log.last_seq + 1)
        self._snapshot, self._latest_events = snapshot, events
        self.event_log.append_events(events)


class WatchableView[State](View[State]):
    _watchers: tuple[Watcher[Any, Any], ...] = ()

    def apply_commit(self) -> None:
        if self._watchers:
            self._watchers = tuple([watcher for watcher in self._watchers if watcher.event_log.subscribers])
            self.session.pending_publishers += self._watchers

    def release_state(self) -> None:
        for watcher in self._watchers:
            watcher.event_log.subscribers = []
        self._watchers = ()
        super().release_state()

    def _add_watcher[EventT: SequencedEvent](
        self, watcher: Watcher[Any, EventT], callback: Callable[[EventT], object]
    ) -> Callable[[], None]:
        unsubscribe = watcher.event_log.add_subscriber(callback)
        self._watchers += (watcher,)
        return unsubscribe
