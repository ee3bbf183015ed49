"""The commits that a replica has not received yet."""

import weakref
from collections.abc import Sequence

from incluster.cypher.view_columns import TrackedColumn
from incluster.runtime.arrays import Int32Array
from incluster.store.keys import Key
from incluster.store.session import Session


class Backlog:
    """A `DeferredListener` that records the written keys.

    Beyond `max_size` keys it detaches itself, so writes then cost what they do in an engine that was never queried.
    """

    def __init__(self, session: Session, columns: Sequence[TrackedColumn]) -> None:
        self._store, self._columns = session.store, columns
        self._get_session = weakref.ref(session)
        self._recorded_version: int | None = None
        self._keys: list[Key] = []
        self.max_size = 0
        self.is_attached = True
        session.deferred_listeners[Backlog] = self

    def record_commit(self) -> None:
        store, rows = self._store, self._store.rows
        if self._recorded_version == (version := store.version):
            return  # The store may already have released the codes of the removed keys.
        start, end, removed_count = rows.committed_end.item(), rows.end.item(), rows.removed.size.item()
        if len(self._keys) + end - start + removed_count > self.max_size or not self.is_attached:
            self.detach_from_session()
            return
        self._keys += store.key_encoder.decode_keys(rows.key_code[start:end])
        if removed_count:
            self._keys += store.get_row_keys(rows.removed.items[:removed_count])
        for column in self._columns:
            column.record_commit(self.max_size)
        self._recorded_version = version

    def is_pending(self, sites: Int32Array) -> bool:
        return False

    def pop_keys(self) -> list[Key]:
        """Return each key that was inserted, replaced or removed since the last call, once."""
        keys, self._keys = self._keys, []
        return list(dict.fromkeys(keys))

    def detach_from_session(self) -> None:
        self.is_attached, self._keys = False, []
        if session := self._get_session():
            listeners = session.deferred_listeners.items()  # A commit may be iterating over this dict.
            session.deferred_listeners = {key: listener for key, listener in listeners if listener is not self}
