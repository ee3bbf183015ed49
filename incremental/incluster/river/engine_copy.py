"""Replacement of an engine by one whose points have more columns, since an engine's dimension is fixed."""

from collections.abc import Callable
from functools import partial
from typing import Any

from incluster.cluster_tracking.event_log import EventLog
from incluster.engine import Engine
from incluster.events import Event
from incluster.store import snapshot


def copy_with_points(engine: Engine, points: Any) -> Engine:
    """Return a copy of `engine` with `points`, whose distances are unchanged. It keeps ids, events and subscribers."""
    state = engine.__getstate__()
    state["store"] |= snapshot.dump_points(points)
    # The history of k-means has centers of the old dimension. Its tracked cut restores it from the labels.
    state["views"] = [(name, values, None if name == "kmeans" else history) for name, values, history in state["views"]]
    copy = object.__new__(Engine)
    copy.__setstate__(state)
    for view in engine.list_views():
        if tracker := view.get_cluster_tracker():
            new_tracker = copy.open_view(view.spec).get_cluster_tracker()
            _forward_subscribers(tracker.event_log, new_tracker.event_log)
            for thresholds, log in tracker.alert_logs.items():
                _forward_subscribers(log, new_tracker.alert_logs[thresholds])
    return copy


def _forward_subscribers(old_log: EventLog[Event], new_log: EventLog[Event]) -> None:
    """The caller's `unsubscribe` function refers to `old_log`, so each delivery checks the subscriber there."""

    def deliver_event(subscriber: Any, event: Event) -> object:
        callback: Callable[[Event], object] = subscriber.callback
        return callback(event) if subscriber in old_log.subscribers else None

    for subscriber in old_log.subscribers:
        new_log.add_subscriber(partial(deliver_event, subscriber))
