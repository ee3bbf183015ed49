"""The events of the clusters that are large enough, with hysteresis."""

from collections.abc import Set
from typing import NamedTuple

from incluster.cluster_tracking.event_log import EventLog
from incluster.cluster_tracking.id_matching import ClusterTransition
from incluster.events import Event
from incluster.store.session import Session


class SizeThresholds(NamedTuple):
    """A cluster becomes *visible* at `min_size` points, and stays so until it has fewer than `exit_size`."""

    min_size: int
    exit_size: int

    def __str__(self) -> str:
        return f"min_size={self.min_size} and exit_size={self.exit_size}"


class AlertChanges(NamedTuple):
    """The effect of one commit: the visible ids among the clusters that it touched, and its events."""

    old_ids: Set[int]
    new_ids: Set[int]
    events: list[Event]


class AlertLog(EventLog[Event]):
    """An event log in which only the visible clusters exist."""

    def __init__(self, session: Session, thresholds: SizeThresholds, visible_ids: set[int], start_seq: int) -> None:
        super().__init__(session, start_seq)
        self.thresholds, self.visible_ids = thresholds, visible_ids

    def plan_changes(self, transition: ClusterTransition) -> AlertChanges:
        min_size, exit_size = self.thresholds
        old_ids = self.visible_ids.intersection(transition.old_sizes)
        new_ids = {
            id for id, size in transition.new_sizes.items() if size >= (exit_size if id in old_ids else min_size)
        }
        events = transition.to_events(self.last_seq, old_ids, new_ids) if old_ids or new_ids else []
        return AlertChanges(old_ids, new_ids, events)

    def apply_changes(self, changes: AlertChanges) -> None:
        """Idempotent, as is `revert_changes`."""
        self.visible_ids -= changes.old_ids
        self.visible_ids |= changes.new_ids
        self.append_events(changes.events)

    def revert_changes(self, changes: AlertChanges) -> None:
        self.visible_ids -= changes.new_ids
        self.visible_ids |= changes.old_ids
        self.retract_events(changes.events)
