"""The stages of a write: lock, mutate, update the listeners, commit or roll back, and dispatch events."""

import os
import traceback
import weakref
from collections.abc import Callable, Generator, Hashable, MutableMapping
from functools import partial
from typing import Any, Final, Protocol

import numpy as np
from numpy.typing import NDArray

from incluster.data_structures import stack
from incluster.errors import InputError, StateError, StorageError
from incluster.runtime.arrays import Int32Array
from incluster.runtime.formatting import format_count
from incluster.runtime.throttled_logger import rebuild_logger, write_logger
from incluster.store.locks import ReentrantLock
from incluster.store.task_ownership import BlockOwner
from incluster.store.transaction import TransactionContext
from incluster.store.writer import Savepoint, Writer

_COMMITTING: Final = "committing"
_COMMIT_FAILED: Final = "commit failed"
_CLOSED: Final = "closed"
_REFUSALS = InputError, KeyError, StateError, StorageError


class CommitListener(Protocol):
    """A participant in each commit, such as a view. An interrupted call is repeated."""

    def apply_commit(self) -> None:
        """Apply the changes that are about to be committed. An exception rolls the commit back."""

    def revert_commit(self) -> None:
        """Undo `apply_commit`, if it ran, after the store has rolled back."""


class DeferredListener(Protocol):
    """A listener that only records changes, and applies them when it is next read."""

    def record_commit(self) -> None:
        """Record the changes of a commit that can no longer fail. Idempotent."""

    def is_pending(self, sites: Int32Array) -> NDArray[np.bool_] | bool:
        """Return which of the removed `sites` it still needs to read."""


class CommitJournal(Protocol):
    """Durable storage for commits. An interrupted call is repeated."""

    def require_writable(self) -> None: ...

    def persist_settings_and_views(self) -> bool:
        """Make an empty commit if the storage lacks a setting, a view or a log. Return False if it is read-only."""

    def record_commit(self) -> None:
        """Write the commit in progress, after the listeners have applied it."""

    def stage_settings(self, values: dict[str, Any]) -> None:
        """Make the next commit store these values of the engine's settings."""

    def confirm_commit(self) -> None:
        """`record_commit` succeeded: update the bookkeeping in memory."""

    def revert_commit(self) -> None:
        """Discard the failed commit, after the store and the listeners have rolled back."""


class EventPublisher(Protocol):
    def dispatch_events(self, errors: list[Exception]) -> None:
        """Deliver the pending events, and append the subscribers' exceptions to `errors`."""


class Session:
    """Makes each write atomic, across threads and tasks and under `KeyboardInterrupt`.

    `pending_write` is a savepoint while a write mutates the store, and `_COMMITTING` afterwards. Rollback and commit
    are both idempotent, so the next caller that takes the lock completes whichever was interrupted.
    """

    def __init__(self, writer: Writer) -> None:
        self.writer, self.store = writer, writer.store
        self.commit_listeners: MutableMapping[Hashable, CommitListener] = {}
        self.deferred_listeners: dict[Hashable, DeferredListener] = {}
        self._reclaim_threshold = 0
        self.pending_publishers: list[EventPublisher] = []
        self.transaction_savepoints: list[Savepoint] = []
        self._owners: list[BlockOwner] = []  # Aligned with `transaction_savepoints`. Any extra entries are stale.
        self._lock_owners: set[BlockOwner] = set()  # Of the open `engine.locked()` blocks.
        self.closed_view_counters: dict[Hashable, Any] = {}  # The id and event counters of closed views.
        self.pending_write: Savepoint | str | None = None
        self.offset: Any = None
        self.journal: CommitJournal | None = None
        self._commit_savepoint: Savepoint | None = None  # Set while the commit can still fail.
        self.refused_write_count = self._internal_commit_count = self.graph_rebuild_count = 0
        self._committed_eps = self._get_eps()
        self.released_repair_count = self.released_rebuild_count = 0  # Of the states of closed views.
        self._create_locks()
        _sessions.add(self)

    def run_write[Result](self, change: Callable[..., Result], *arguments: Any) -> Result:
        """Return `change(*arguments)`, and commit its mutations unless a transaction is open."""
        with self.lock:
            in_transaction = bool(self.transaction_savepoints)
            if self.pending_write is not None or in_transaction or self._lock_owners or self.journal is not None:
                try:
                    self._require_writable()
                except StateError as error:
                    self._record_refusal(error)
                    raise
            try:
                with self._write_guard:
                    self.pending_write = self._commit_savepoint = self.writer.create_savepoint(in_transaction)
                    result = change(*arguments)
                    if not in_transaction:
                        self._commit_write()
                    self.pending_write = None
            except BaseException as error:
                if self._is_cleanup_failure(error):
                    return result
                self.recover_pending_write()
                if isinstance(error, _REFUSALS):
                    self._record_refusal(error)
                raise
            if self.pending_publishers:
                self._dispatch_events()
            return result

    def run_internal_write(self, change: Callable[..., object], *arguments: Any) -> None:
        """As `run_write`, for a commit that the user did not request, and that `stats()` therefore omits."""
        next_count = self._internal_commit_count + 1  # Nothing may allocate after the commit.
        self.run_write(change, *arguments)
        self._internal_commit_count = next_count

    @property
    def write_count(self) -> int:
        return self.store.version - self._internal_commit_count

    def _record_refusal(self, error: Exception) -> None:
        """The error's message is not logged, since it may quote a point or a key."""
        self.refused_write_count += 1
        name = type(error).__name__
        write_logger.log_event(name, "refused a write with %s (refused_writes=%d)", name, self.refused_write_count)

    def run_and_roll_back[Result](self, change: Callable[[], Result]) -> Result:
        """Return `change()`, and roll back its mutations."""
        with self.lock:
            self.recover_pending_write()
            try:
                with self._write_guard:
                    self.pending_write = self.writer.create_savepoint(True)
                    return change()
            finally:
                self.recover_pending_write()

    def create_transaction(self, offset: Any) -> TransactionContext:
        return TransactionContext(partial(self._run_transaction, offset))

    def exclude_writers(self) -> TransactionContext:
        """Return a `with` block in which other threads wait, and the writes of other tasks are refused."""
        return TransactionContext(self._hold_lock)

    def _hold_lock(self) -> Generator[None]:
        with self.lock:
            owner = BlockOwner()
            try:
                self._lock_owners.add(owner)
                yield
            finally:
                owner.is_open = False
                self._lock_owners.discard(owner)

    def _run_transaction(self, offset: Any) -> Generator[None]:
        with self.lock:
            self._require_writable()
            depth, savepoint, owner = len(self.transaction_savepoints), self.writer.create_savepoint(True), BlockOwner()
            outcome: Savepoint | str | None = savepoint
            try:
                self._owners[depth:] = [owner]
                self.transaction_savepoints.append(savepoint)
                if offset is not None:
                    self.writer.offset = self.writer.copy_value(offset)
                yield
                self._finish_pending_write()
                outcome = None if depth else _COMMITTING
            finally:
                self._commit_savepoint = savepoint
                self.pending_write = outcome
                del self.transaction_savepoints[depth:]
                owner.is_open = False
                try:
                    self._finish_pending_write()
                except MemoryError as error:
                    if not self._is_cleanup_failure(error):
                        raise
            if self.pending_write is None:
                self._dispatch_events()

    def recover_pending_write(self) -> None:
        """Complete or roll back an interrupted write. Every caller that takes the lock calls this first."""
        depth = len(self.transaction_savepoints)
        if depth and not self._owners[depth - 1].is_caller():
            raise StateError(
                "another task has a transaction open on this engine; "
                "do not await inside transaction(), or guard the engine with an asyncio.Lock"
            )
        if self.pending_write is not None:
            self._finish_pending_write()

    def _require_writable(self) -> None:
        self.recover_pending_write()
        if self._lock_owners and not all(owner.is_caller() for owner in self._lock_owners):
            raise StateError(
                "another task is inside locked() on this engine; "
                "do not await inside locked(), or guard the engine with an asyncio.Lock"
            )
        if self.journal is not None:
            self.journal.require_writable()

    def _is_cleanup_failure(self, error: BaseException) -> bool:
        """Whether `error` stopped only the clean-up after a commit, which the next call repeats."""
        return isinstance(error, MemoryError) and self.pending_write is _COMMITTING and self._commit_savepoint is None

    def _finish_pending_write(self) -> None:
        pending_write = self.pending_write
        if pending_write is None:
            return
        if pending_write is _CLOSED:
            raise StateError("the engine is closed")
        if self._write_guard.locked():
            raise StateError(
                "the engine is in the middle of a write; a view's commit hook or a metric must not call it"
            )
        with self._write_guard:
            if isinstance(pending_write, tuple):
                self.writer.roll_back(pending_write)
            elif pending_write is _COMMIT_FAILED:
                self._revert_failed_commit()
            else:
                self._commit_write()
            self.pending_write = None

    def require_committed(self, action: str) -> None:
        self.recover_pending_write()
        if self.transaction_savepoints:
            raise StateError(f"cannot {action} inside a transaction, which may still roll back")

    @property
    def is_closed(self) -> bool:
        return self.pending_write is _CLOSED

    def close(self) -> None:
        with self.lock:
            if not self.is_closed:
                self.require_committed("close the engine")
                self.pending_write = _CLOSED
                self.commit_listeners.clear()
                self.deferred_listeners.clear()
                self.closed_view_counters.clear()

    def weaken_listener_references(self) -> None:
        """Once the engine is garbage-collected, let each view live only as long as a caller refers to it."""
        self.commit_listeners = weakref.WeakValueDictionary(self.commit_listeners)

    def _commit_write(self) -> None:
        self.pending_write = _COMMITTING
        if self._commit_savepoint is not None:
            try:
                if self.store.weight_sums is not None:
                    self.store.weight_sums.synchronize_sums(self.store.arrays)
                for listener in self.commit_listeners.values():
                    listener.apply_commit()
            except Exception as error:
                self._abort_commit(error)
                raise
            try:
                if self.journal is not None:
                    self.journal.record_commit()
            except (MemoryError, InputError, StorageError, StateError) as error:
                # Any other exception comes from a signal handler, possibly after the file has committed.
                self._abort_commit(error)
                raise
            self._commit_savepoint = None
        if self.writer.undo_actions:
            self._record_graph_rebuild()
            self.writer.undo_actions.clear()
        if self.journal is not None:
            self.journal.confirm_commit()
        for deferred_listener in self.deferred_listeners.values():
            deferred_listener.record_commit()
        retired_count = self.store.commit_changes(bool(self.deferred_listeners))
        self.offset = self.writer.offset
        if retired_count > self._reclaim_threshold:
            self._reclaim_retired_sites()

    def _get_eps(self) -> float | None:
        return None if self.store.graph_config is None else self.store.graph_config.eps

    def _record_graph_rebuild(self) -> None:
        """Count and log the commit of a settings update if it changed `eps`. Idempotent."""
        if (eps := self._get_eps()) != self._committed_eps:
            self._committed_eps, self.graph_rebuild_count = eps, self.graph_rebuild_count + 1
            rebuild_logger.log_event("eps", "replaced the ε-graph for eps=%s: points=%d", eps, len(self.store))

    def _abort_commit(self, error: Exception) -> None:
        self.pending_write = _COMMIT_FAILED
        if isinstance(error, MemoryError):
            traceback.clear_frames(error.__traceback__)  # The rollback may need their memory.
        self._revert_failed_commit()

    def _revert_failed_commit(self) -> None:
        assert self._commit_savepoint is not None
        self.writer.roll_back(self._commit_savepoint)
        for listener in self.commit_listeners.values():
            listener.revert_commit()
        if self.journal is not None:
            self.journal.revert_commit()
        self.pending_write = None

    def _reclaim_retired_sites(self) -> None:
        """Release the retired sites that no deferred listener still lists as pending."""
        retired_sites = stack.get_items(self.store.arrays.sites.retired)
        is_pending = np.zeros(len(retired_sites), bool)
        for listener in self.deferred_listeners.values():
            is_pending |= listener.is_pending(retired_sites)
        self.store.release_retired_sites(retired_sites[~is_pending], retired_sites[is_pending])
        self._reclaim_threshold = 2 * int(is_pending.sum()) + min(len(self.store), 64)

    def _dispatch_events(self) -> None:
        # If a subscriber writes, the outer call delivers that write's events, which keeps them in order.
        if self.transaction_savepoints or self._dispatch_guard.locked():
            return
        errors: list[Exception] = []
        with self._dispatch_guard:
            self._drain_publishers(errors)
        if errors:
            note = f" {format_count(len(errors) - 1, 'more error')} followed." if len(errors) > 1 else ""
            errors[0].add_note(f"The write was committed.{note}")
            raise errors[0]

    def _drain_publishers(self, errors: list[Exception]) -> None:
        try:
            while self.pending_publishers:
                self.pending_publishers[0].dispatch_events(errors)
                del self.pending_publishers[0]
        except MemoryError:
            return  # The write is committed, so it must not raise. The next one delivers the remaining events.

    def _create_locks(self) -> None:
        self.lock = ReentrantLock()
        # These are flags. As locks they are reset by `with`, which `KeyboardInterrupt` cannot skip.
        self._write_guard, self._dispatch_guard = ReentrantLock(), ReentrantLock()

    def reset_after_fork(self) -> None:
        """In a child process, roll back the write of any other thread, since that thread no longer exists."""
        if self.lock.acquire(blocking=False):
            self.lock.release()
            return
        self._create_locks()
        if self.transaction_savepoints and not isinstance(self.pending_write, str):
            self.pending_write = self.transaction_savepoints[0]
        self.transaction_savepoints.clear()
        self._lock_owners.clear()


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


def _reset_sessions_after_fork() -> None:
    for session in _sessions:
        session.reset_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_sessions_after_fork)
