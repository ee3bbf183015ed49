"""State that is derived from the live sites, and repaired from the pending changes when it is next read."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from time import perf_counter
from typing import ClassVar, NamedTuple
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from incluster.data_structures import stack
from incluster.data_structures.adjacency import get_edge_range
from incluster.data_structures.dirty_set import DirtySet, clear_dirty_set, create_dirty_set, mark_dirty, pop_dirty
from incluster.data_structures.growth import grow_container, grow_fields
from incluster.runtime.arrays import NONE, Int32Array
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.runtime.throttled_logger import rebuild_logger
from incluster.store.mutations import StoreArrays
from incluster.store.store import Store
from incluster.store.tables import RowTable

_MIN_PENDING_LIMIT = 16


class ChangeSet(NamedTuple):
    """The net changes since a state was last synchronized. The arrays are valid only during the repair."""

    sites: Int32Array
    """The sites that were written, or that a dependency reported as changed. Each is listed once."""
    previous_multiplicity: Int32Array
    """Per site, its number of points at the last synchronization. It may be 0, or equal to the current number."""
    former_neighbors: Int32Array
    """The ε-neighbors that the removed sites had, if the state `tracks_former_neighbors`. Some may be removed too."""


@cache_unboxing
class PendingChanges(NamedTuple):
    previous_multiplicity: Int32Array
    sites: DirtySet


class IncrementalState(ABC):
    """State that is computed from the live sites and from other states. Any number of views can share it.

    The store does not reuse the index of a pending site, so `repair_state` can still read the coordinates and rank
    of a removed site. Its edges are gone, unless a `Cut` synchronizes the state inside the commit that removes it.

    `dependencies` are synchronized first. Their changed sites join this state's `ChangeSet`, and their rebuild
    forces this state's rebuild.
    """

    tracks_former_neighbors: ClassVar[bool] = False
    uses_eps_graph: ClassVar[bool] = True
    """Whether the state reads `eps` or the ε-graph, so that it must be rebuilt when `eps` changes."""

    def __init__(self, store: Store, dependencies: Sequence[IncrementalState] = ()) -> None:
        self.store = store
        self.reference_count = 0
        self.repair_count = self.rebuild_count = 0
        self.is_current = False
        self.dependencies = dependencies
        self._dependents: WeakSet[IncrementalState] | None = None
        self._pending: PendingChanges | None = None  # None if the next synchronization must rebuild.
        self._former_neighbors = create_dirty_set()
        self._applied_version: int | None = None  # The store's version at the last `apply_commit`.
        for dependency in dependencies:
            dependency.add_dependent(self)

    @abstractmethod
    def rebuild_state(self) -> None:
        """Compute the state from the live sites, whatever an interrupted repair left behind."""

    @abstractmethod
    def repair_state(self, changes: ChangeSet) -> bool:
        """Apply `changes` and return True, or return False at any stage to request a rebuild.

        The store's capacity may have grown since the last call.
        """

    def get_changed_sites(self, changes: ChangeSet) -> Int32Array:
        """After `repair_state(changes)`, return the sites whose results changed, for the dependent states."""
        return changes.sites

    def get_max_pending_count(self) -> int:
        """Return the number of changed sites above which a rebuild costs less than a repair. 16 is the minimum."""
        return _MIN_PENDING_LIMIT + len(self.store) // 16

    def synchronize_state(self) -> None:
        """Repair or rebuild the state if it is out of date. If this raises, the next call rebuilds."""
        if self.is_current:
            return
        for dependency in self.dependencies:
            dependency.synchronize_state()
        pending, self._pending = self._pending, None
        if pending is not None and self._repair_with_dependents(pending):
            self.repair_count += 1
        else:
            pending = self._rebuild_with_dependents()
            self.rebuild_count += 1
        self._pending, self.is_current = pending, True

    def invalidate_state(self) -> None:
        """Make the next synchronization rebuild this state, and those that depend on it."""
        self._pending, self.is_current = None, False
        for dependent in self._dependents or ():
            dependent.invalidate_state()

    def apply_commit(self) -> None:
        """Synchronize with the commit in progress, for a view that cannot wait until it is read. Idempotent."""
        if self._applied_version != (version := self.store.version):
            for dependency in self.dependencies:
                dependency.apply_commit()
            self.record_commit()
            self._applied_version = version
        self.synchronize_state()

    def revert_commit(self) -> None:
        """Undo `apply_commit`, if it ran, after the store has rolled back. Idempotent."""
        for dependency in self.dependencies:
            dependency.revert_commit()
        if self._applied_version == self.store.version:
            self.invalidate_state()
            self._applied_version = None

    def add_dependent(self, dependent: IncrementalState) -> None:
        self._dependents = WeakSet([*(self._dependents or ()), dependent])

    def record_commit(self) -> None:
        """Add the commit in progress to the pending changes. Idempotent."""
        if self._applied_version is not None and self._applied_version == self.store.version:
            return
        self.is_current = False
        if self.tracks_former_neighbors and self.store.has_dropped_edges:
            self._pending = None
        if self._pending is None:
            return
        while (pending_count := _record_written_sites(self._pending, self.store.rows)) == NONE:
            self._pending = _grow_pending_changes(self._pending, self.store)
        if pending_count > _MIN_PENDING_LIMIT and pending_count > self.get_max_pending_count():
            self._pending = None
        elif self.tracks_former_neighbors:
            if len(self._former_neighbors.is_member) < self.store.site_capacity:
                self._former_neighbors = grow_container(self._former_neighbors, self.store.site_capacity)
            _record_former_neighbors(self._former_neighbors, self.store.arrays)

    def record_dependency_changes(self, sites: Int32Array) -> None:
        """Add the changed `sites` of a dependency to the pending changes."""
        if self._pending is not None:
            if len(self._pending.previous_multiplicity) < self.store.site_capacity:
                self._pending = _grow_pending_changes(self._pending, self.store)
            _record_sites(self._pending, sites)

    def is_pending(self, sites: Int32Array) -> NDArray[np.bool_] | bool:
        """Return which of the removed `sites` the next repair will read."""
        return self._pending is not None and self._pending.sites.is_member[sites] != 0

    def _repair_with_dependents(self, pending: PendingChanges) -> bool:
        former_neighbors = self._former_neighbors.members.items  # Empty unless they are tracked.
        if self.tracks_former_neighbors:
            former_neighbors = stack.get_items(self._former_neighbors.members)
        changes = ChangeSet(stack.get_items(pending.sites.members), pending.previous_multiplicity, former_neighbors)
        if not self.repair_state(changes):
            return False
        for dependent in self._dependents or ():
            dependent.record_dependency_changes(self.get_changed_sites(changes))
        if self.tracks_former_neighbors:
            clear_dirty_set(self._former_neighbors)
        _clear_pending_changes(pending, self.store.multiplicity)
        return True

    def _rebuild_with_dependents(self) -> PendingChanges:
        for dependent in self._dependents or ():
            dependent.invalidate_state()
        self._former_neighbors = create_dirty_set()
        start_time, name = perf_counter(), type(self).__name__
        self.rebuild_state()
        message = "rebuilt %s in %.3g s: points=%d, earlier rebuilds=%d, repairs=%d"
        seconds = perf_counter() - start_time
        rebuild_logger.log_event(name, message, name, seconds, len(self.store), self.rebuild_count, self.repair_count)
        return PendingChanges(self.store.multiplicity.copy(), create_dirty_set(self.store.site_capacity))


def _grow_pending_changes(pending: PendingChanges, store: Store) -> PendingChanges:
    return grow_fields(pending, store.site_capacity, "previous_multiplicity", "sites")


@kernel
def _record_written_sites(pending: PendingChanges, rows: RowTable) -> int:
    """Return the number of pending sites, or `NONE` if `pending` is too small for the store's sites."""
    if len(pending.previous_multiplicity) < len(rows.by_site.head):
        return NONE
    for row in rows.removed.items[: rows.removed.size[0]]:
        if row < rows.committed_end[0]:
            mark_dirty(pending.sites, ~rows.site[row])
    for site in rows.site[rows.committed_end[0] : rows.end[0]]:
        if site >= 0:
            mark_dirty(pending.sites, site)
    return int(pending.sites.members.size[0])


@kernel
def _record_sites(pending: PendingChanges, sites: Int32Array) -> None:
    for site in sites:
        mark_dirty(pending.sites, site)


@kernel
def _record_former_neighbors(neighbors: DirtySet, arrays: StoreArrays) -> None:
    """Removed sites keep their edges until the commit ends."""
    for site in arrays.sites.removed.items[: arrays.sites.removed.size[0]]:
        for edge in get_edge_range(arrays.graph, site):
            mark_dirty(neighbors, arrays.graph.target[edge])


@kernel
def _clear_pending_changes(pending: PendingChanges, multiplicity: Int32Array) -> None:
    while pending.sites.members.size[0]:
        site = pop_dirty(pending.sites)
        pending.previous_multiplicity[site] = multiplicity[site]
