"""Moves sites between the groups of a partition, given their labels."""

from typing import NamedTuple

from incluster.algorithms.partition import Partition, begin_commit, create_partition, end_commit, move_site
from incluster.data_structures import free_list
from incluster.errors import InputError
from incluster.runtime.arrays import NONE, Int32Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.store.mutations import StoreArrays


@cache_unboxing
class LabelGroups(NamedTuple):
    """A label's entry is valid if its group is not empty and maps back to it."""

    group_of_label: Int32Array
    label_of_group: Int32Array


def assign_all_labels(partition: Partition, arrays: StoreArrays, sites: Int32Array, labels: Int32Array) -> LabelGroups:
    """Apply the commit in progress, given the label of every live site. An unchanged cluster keeps its group.

    A label is `NONE` for noise, or any non-negative number. Memory grows with the largest.
    """
    labels = labels.astype("int32", order="C")  # Kernels check neither types nor bounds, and a user may give these.
    if labels.shape != sites.shape or (labels < NONE).any():
        raise InputError("compute_labels must return one label of at least -1 for each site")
    label_count = max(int(labels.max(initial=NONE)) + 1, len(partition.group))
    groups = LabelGroups(create_int32_array(label_count, NONE), create_int32_array(len(partition.group), NONE))
    assign_labels(partition, groups, arrays, sites, labels)
    return groups


def create_labeled_partition(arrays: StoreArrays, sites: Int32Array, labels: Int32Array) -> Partition:
    """Return the partition of all live `sites` by `labels`, between commits."""
    partition = create_partition(arrays)
    assign_all_labels(partition, arrays, sites, labels)
    return partition


@kernel
def assign_labels(
    partition: Partition, groups: LabelGroups, arrays: StoreArrays, sites: Int32Array, labels: Int32Array
) -> None:
    """Apply the commit in progress, given `sites` that include each one that it adds or relabels.

    `labels` are numbered as when `groups` was made. Removed sites may be listed, and are skipped.
    """
    if not begin_commit(partition, arrays):
        return
    for site in arrays.sites.removed.items[: arrays.sites.removed.size[0]]:
        move_site(partition, site, NONE)
    for index in range(len(sites)):
        if arrays.sites.multiplicity[sites[index]] > 0:
            _assign_label(partition, groups, sites[index], labels[index])
    end_commit(partition, arrays)


@kernel
def _assign_label(partition: Partition, groups: LabelGroups, site: int, label: int) -> None:
    old_group = partition.group[site]
    group = NONE if label == NONE else groups.group_of_label[label]
    if label != NONE and (group == NONE or groups.label_of_group[group] != label or partition.site_count[group] == 0):
        group = old_group
        if group == NONE or groups.label_of_group[group] != NONE:  # Another label has the site's old group.
            move_site(partition, site, NONE)  # First, so that a group number is always free.
            group = free_list.allocate_slot(partition.free_list)
        groups.group_of_label[label], groups.label_of_group[group] = group, label
    if group != partition.group[site] or partition.version[0] == NONE:  # The first update counts the moved sites.
        move_site(partition, site, group)
