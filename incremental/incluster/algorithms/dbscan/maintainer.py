"""The partitioner of DBSCAN, which owns its state and chooses between the ε-graph and radius searches."""

import numpy as np

from incluster.algorithms.dbscan.graph_update import update_clusters, update_from_graph, update_weights
from incluster.algorithms.dbscan.index_update import update_from_index
from incluster.algorithms.dbscan.state import DbscanState, create_state, grow_state, resolve_undecided_sites
from incluster.algorithms.partition import (
    NEEDS_CAPACITY,
    Partition,
    Partitioner,
    classify_commit,
    create_partition,
    has_capacity,
)
from incluster.runtime.arrays import NONE, Int32Array, Int64Ref
from incluster.store.mutations import StoreArrays
from incluster.store.store import MAX_POINTS, Store
from incluster.store.weights import MAX_WEIGHT


class DbscanMaintainer:
    """The state belongs to one partition. It is rebuilt for any other, and after an interrupted update."""

    _state: DbscanState

    def __init__(self, store: Store, min_samples: int) -> None:
        self._store, self._min_samples = store, min(min_samples, 2 * MAX_POINTS * int(MAX_WEIGHT))
        self._partition_version: Int64Ref | None = None  # Identifies that partition, also after it has grown.

    def create_partitioner(self) -> Partitioner:
        return Partitioner(self._grow_state, self._update_partition)

    def get_state(self, partition: Partition) -> DbscanState:
        """Between commits, return the state of `partition`, which must be up to date."""
        if not self._acquire_state(partition):
            self._rebuild_state(create_partition(self._store.arrays))
            self._bind_state(partition)
        return self._state

    def _acquire_state(self, partition: Partition) -> bool:
        """Return whether the state belongs to `partition`. It does if the last commit regrouped it from that state."""
        version = self._partition_version
        if version is not None and version.item() + 1 == partition.version.item() == self._store.version:
            self._bind_state(partition)
        return self._partition_version is partition.version

    def _bind_state(self, partition: Partition) -> None:
        """Map the state's labels to the groups of `partition`, which has the same clusters."""
        core_sites, (group_of_label, label_of_group) = np.flatnonzero(self._state.is_core), self._state.label_groups
        labels, groups = self._state.cores.group[core_sites], partition.group[core_sites]
        label_of_group.fill(NONE)
        group_of_label[labels], label_of_group[groups] = groups, labels
        self._partition_version = partition.version

    def _grow_state(self, arrays: StoreArrays) -> None:
        if self._partition_version is not None and not has_capacity(self._state.cores, arrays):
            self._state = grow_state(self._state, arrays)

    def _update_partition(self, partition: Partition, _: None, arrays: StoreArrays, sites: Int32Array) -> int:
        has_state = self._partition_version is partition.version or self._acquire_state(partition)
        if has_state and not self._store.has_dropped_edges and self._store.weight_sums is None:
            return update_from_graph(partition, self._state, arrays, sites)
        if not has_capacity(partition, arrays) or (has_state and not has_capacity(self._state.cores, arrays)):
            return NEEDS_CAPACITY
        if partition.version.item() <= self._store.version:
            if has_state:
                self._partition_version = None
                self._update_in_steps(partition, sites)
            else:
                self._rebuild_state(partition)
            self._partition_version = partition.version
        return classify_commit(partition)

    def _rebuild_state(self, partition: Partition) -> None:
        store, self._partition_version = self._store, None
        self._state = create_state(store.arrays, self._min_samples)
        self._update_in_steps(partition, store.list_live_sites())

    def _update_in_steps(self, partition: Partition, initial_sites: Int32Array) -> None:
        """Unlike `update_from_graph`, this is not atomic."""
        store, state = self._store, self._state
        if store.has_dropped_edges:
            update_from_index(partition, state, store, initial_sites, self._min_samples)
        else:
            update_weights(state, store.arrays, initial_sites)
            resolve_undecided_sites(state, store, self._min_samples)
            update_clusters(partition, state, store.arrays)
