"""A log of events with sequence numbers, and its subscribers."""

import inspect
from collections.abc import Callable, Sequence
from typing import Protocol

from incluster.errors import InputError, LimitError
from incluster.store.session import Session

MIN_RETAINED_EVENTS = 10_000
"""A log retains at least this many events, and all those of its last commit."""


class SequencedEvent(Protocol):
    @property
    def seq(self) -> int: ...


class _Subscriber[EventT: SequencedEvent]:
    def __init__(self, callback: Callable[[EventT], object], delivered_seq: int) -> None:
        self.callback, self.delivered_seq = callback, delivered_seq


class EventLog[EventT: SequencedEvent]:
    """Sequence numbers have no gaps. Each subscriber receives each later event once, in order."""

    def __init__(self, session: Session, start_seq: int = 0) -> None:
        self._session = session
        self.events: list[EventT] = []
        self.start_seq = start_seq  # The first event has `start_seq + 1`.
        self.subscribers: list[_Subscriber[EventT]] = []

    @property
    def last_seq(self) -> int:
        return self.events[-1].seq if self.events else self.start_seq

    def get_events_after(self, seq: int) -> list[EventT]:
        if seq > self.last_seq:
            raise InputError(
                f"there has been no event {seq}; the last is {self.last_seq}. Was an older backup restored?"
            )
        start = len(self.events) - (self.last_seq - seq)
        if start < 0:
            first_seq = self.last_seq - len(self.events) + 1
            raise LimitError(
                f"the events after {seq} are no longer kept, only those from {first_seq} on; "
                "read events more often, or subscribe"
            )
        return self.events[start:]

    def append_events(self, events: Sequence[EventT]) -> None:
        """Append the events of one commit, and schedule their delivery. Idempotent."""
        if events and events[0].seq > self.last_seq:
            if len(self.events) > MIN_RETAINED_EVENTS + MIN_RETAINED_EVENTS // 8:
                undelivered_counts = [self.last_seq - subscriber.delivered_seq for subscriber in self.subscribers]
                del self.events[: -max([MIN_RETAINED_EVENTS, *undelivered_counts])]
            self.events.extend(events)
        if events and self.subscribers:
            self._session.pending_publishers.append(self)

    def retract_events(self, events: Sequence[EventT]) -> None:
        """Remove the undelivered events of a failed commit. Idempotent."""
        if events and events[-1].seq == self.last_seq:
            del self.events[-len(events) :]

    def add_subscriber(self, callback: Callable[[EventT], object]) -> Callable[[], None]:
        validate_subscriber(callback)
        subscriber = _Subscriber(callback, self.last_seq)
        self.subscribers.append(subscriber)

        def remove_subscriber() -> None:
            self.subscribers = [other for other in self.subscribers if other is not subscriber]

        def unsubscribe() -> None:
            with self._session.lock:
                remove_subscriber()

        return unsubscribe

    def dispatch_events(self, errors: list[Exception]) -> None:
        for subscriber in self.subscribers:
            while subscriber.delivered_seq < self.last_seq and subscriber in self.subscribers:
                event = self.events[subscriber.delivered_seq - self.last_seq]
                subscriber.delivered_seq += 1
                try:
                    if inspect.iscoroutine(result := subscriber.callback(event)):
                        result.close()
                        raise _create_coroutine_error(subscriber.callback)
                except Exception as error:
                    error.add_note("A subscriber raised this.")
                    errors.append(error)


def validate_subscriber(callback: object) -> None:
    if not callable(callback):
        raise InputError(f"a subscriber must be callable, not {callback!r}")
    if any(map(_is_coroutine_or_generator_function, (callback, type(callback).__call__))):
        raise _create_coroutine_error(callback)


def _is_coroutine_or_generator_function(function: object) -> bool:
    checks = inspect.iscoroutinefunction, inspect.isasyncgenfunction, inspect.isgeneratorfunction
    return any(check(function) for check in checks)


def _create_coroutine_error(callback: object) -> InputError:
    return InputError(
        f"the subscriber {callback!r} returns a coroutine or a generator, which would never run; with asyncio, "
        "subscribe lambda event: loop.call_soon_threadsafe(queue.put_nowait, event)"
    )
