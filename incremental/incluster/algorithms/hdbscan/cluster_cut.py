"""Applies the labels of a `ClusterSelection` to a partition."""

from incluster.algorithms.cut import Cut
from incluster.algorithms.hdbscan.selection import ClusterSelection, SelectionState
from incluster.algorithms.label_assignment import LabelGroups, assign_labels
from incluster.algorithms.partition import Partition
from incluster.runtime.arrays import Int32Array
from incluster.runtime.jit import kernel
from incluster.store.mutations import StoreArrays


class SelectionCut(Cut[ClusterSelection]):
    def compute_labels(self, sites: Int32Array) -> Int32Array:
        return self.state.selection.labels.label[sites]

    def apply_repair(self, partition: Partition) -> bool:
        _assign_changed_labels(self.state.selection, partition, self.label_groups, self.store.arrays)
        return True


@kernel
def _assign_changed_labels(
    selection: SelectionState, partition: Partition, groups: LabelGroups, arrays: StoreArrays
) -> None:
    changed_sites = selection.labels.changed_sites.members
    sites = changed_sites.items[: changed_sites.size[0]]
    label_buffer = selection.labels.pending_sites.items  # That stack is empty between updates.
    for index in range(len(sites)):
        label_buffer[index] = selection.labels.label[sites[index]]
    assign_labels(partition, groups, arrays, sites, label_buffer[: len(sites)])
