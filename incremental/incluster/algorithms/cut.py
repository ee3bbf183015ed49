"""A flat clustering that is derived from an incremental state, and applied to a partition inside each commit."""

from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import Any

from incluster.algorithms.incremental_state import IncrementalState
from incluster.algorithms.label_assignment import LabelGroups, assign_all_labels, assign_labels
from incluster.algorithms.partition import NEEDS_CAPACITY, Partition, Partitioner, classify_commit, has_capacity
from incluster.data_structures.growth import grow_fields
from incluster.runtime.arrays import NONE, Int32Array, create_int32_array
from incluster.store.mutations import StoreArrays

_NO_SITES = create_int32_array()


class _LabelStatus(Enum):
    """Why a partition does not correspond to any synchronization of the state."""

    RESTORED = auto()  # It has stored labels, or none yet.
    STALE = auto()  # It is being updated, or it has no sites and so `compute_labels` has not run.


class Cut[State: IncrementalState](ABC):
    """Each commit synchronizes `state`. A repair is followed by `apply_repair`, and a rebuild by `compute_labels`.

    Several cuts can share one state, so a cut only reads it.

    Attributes:
        is_history_dependent: Whether the same points can have other clusters after a rebuild. If so, the label of
            each point is stored with the engine.
        label_groups: The groups of the labels that `compute_labels` last returned, for `assign_labels`.
    """

    is_history_dependent = False
    label_groups: LabelGroups

    def __init__(self, state: State) -> None:
        self.state, self.store = state, state.store
        # The state's counts of rebuilds and repairs when the partition was last derived from it.
        self._applied: tuple[int, int] | _LabelStatus = _LabelStatus.RESTORED

    @abstractmethod
    def compute_labels(self, sites: Int32Array) -> Int32Array:
        """Return a label for each of `sites`, which are all the live ones: -1 for noise, or a non-negative int32."""

    def apply_repair(self, partition: Partition) -> bool:
        """Apply the state's last repair to `partition`, or change nothing and return False to relabel all sites.

        One kernel must do all moves, between `begin_commit` and `end_commit`, as `assign_labels` does.
        """
        return False

    def get_counters(self) -> Any:
        """Return any history beside the labels, as a small JSON value. It is stored at each commit."""
        return None

    def restore_state(self, sites: Int32Array, labels: Int32Array, counters: Any) -> None:
        """Continue from the `labels` of all live `sites`, after reopening or, with `counters` None, a failed commit."""

    @property
    def is_restored(self) -> bool:
        """Whether the partition has restored labels, which the next write derives from `state` again."""
        return self._applied is _LabelStatus.RESTORED

    def create_partitioner(self) -> Partitioner:
        return Partitioner(lambda _: None, self._update_partition, self)

    def restore_labels(self, sites: Int32Array, labels: Int32Array, counters: Any) -> None:
        self._applied = _LabelStatus.RESTORED
        self.state.revert_commit()
        self.restore_state(sites, labels, counters)

    def _update_partition(self, partition: Partition, _: None, arrays: StoreArrays, __: Int32Array) -> int:
        if not has_capacity(partition, arrays):
            return NEEDS_CAPACITY
        if (version := partition.version.item()) == NONE:
            self._applied = _LabelStatus.STALE
            self.state.synchronize_state()
            self._derive_partition(partition, arrays)
        elif self._applied is _LabelStatus.RESTORED and self._keeps_restored_labels():
            assign_labels(partition, self.label_groups, arrays, _NO_SITES, _NO_SITES)
        elif version <= arrays.sites.version.item():  # Otherwise this commit is already applied.
            self.state.apply_commit()
            self._derive_partition(partition, arrays)
        return classify_commit(partition)

    def _derive_partition(self, partition: Partition, arrays: StoreArrays) -> None:
        state, capacity = self.state, len(partition.group)
        is_repaired = self._applied == (state.rebuild_count, state.repair_count - 1)
        self._applied = _LabelStatus.STALE
        if is_repaired and len(self.label_groups.label_of_group) < capacity:
            self.label_groups = grow_fields(self.label_groups, capacity, group_of_label=NONE, label_of_group=NONE)
        if not (is_repaired and self.apply_repair(partition)):
            self._relabel_sites(partition)
        if arrays.rows.live_count.item():
            self._applied = state.rebuild_count, state.repair_count

    def _keeps_restored_labels(self) -> bool:
        """A commit that changes no point, such as one that stores a new log, must not resolve a tie differently."""
        if self.state.uses_eps_graph or not self.is_history_dependent:
            return False
        rows = self.store.rows
        return bool(rows.end.item() == rows.committed_end.item() and rows.removed.size.item() == 0)

    def _relabel_sites(self, partition: Partition) -> None:
        sites = self.store.list_live_sites()
        labels = self.compute_labels(sites) if len(sites) else sites
        self.label_groups = assign_all_labels(partition, self.store.arrays, sites, labels)
