"""The events of clusters with stable ids. `seq` numbers them in order.

Events describe the net change of one commit. A change of size alone is not an event.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple
from uuid import UUID


@dataclass(frozen=True, slots=True)
class Split:
    """The points of cluster `id` are now in the clusters `into`, which include `id` if it still exists."""

    seq: int
    id: int
    into: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Merged:
    """Cluster `id` holds points of the former clusters `sources`, which include `id` if it is not new."""

    seq: int
    id: int
    sources: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Born:
    """Cluster `id` appeared, other than by a split or a merge."""

    seq: int
    id: int


@dataclass(frozen=True, slots=True)
class Died:
    """Cluster `id` disappeared, other than by a split or a merge."""

    seq: int
    id: int


Event = Split | Merged | Born | Died
_EVENT_CLASSES = {event_class.__name__: event_class for event_class in (Split, Merged, Born, Died)}


class MembershipChange(NamedTuple):
    """The point with `key` is now in `cluster_id`, which is -1 for noise, and None if it was removed or has expired."""

    seq: int
    key: int | str | UUID
    cluster_id: int | None


def list_event_ids(event: Event) -> list[int]:
    """Return each cluster id that `event` names."""
    return [event.id, *getattr(event, "into", ()), *getattr(event, "sources", ())]


def serialize_event(event: Event) -> list[Any]:
    """Return the class name followed by the fields, for a pickle or JSON."""
    return [type(event).__name__, *(getattr(event, name) for name in event.__match_args__)]


def deserialize_event(fields: list[Any]) -> Event:
    class_name, seq, id, *id_lists = fields
    event: Event = _EVENT_CLASSES[class_name](seq, id, *map(tuple, id_lists))
    return event
