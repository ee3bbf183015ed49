"""The bidirectional map between a partition's groups and stable cluster ids."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from incluster.algorithms.partition import Partition
from incluster.cluster_tracking.group_keys import list_groups_by_min_key, sort_groups_by_min_key
from incluster.cluster_tracking.id_matching import ClusterTransition, match_ids_by_overlap
from incluster.data_structures import stack
from incluster.data_structures.sharded_dict import ShardedDict
from incluster.runtime.arrays import NONE, Int32Array, Int64Array, grow_array
from incluster.store.store import Store

NOISE = -1
"""The label of a point that is in no cluster."""


@dataclass(slots=True)
class IdAssignment:
    """The ids of the groups that a commit touched, before and after it."""

    group_to_id: dict[int, int]
    next_id: int
    old_group_to_id: dict[int, int]
    old_next_id: int
    transition: ClusterTransition

    def list_renamed_groups(self) -> list[int]:
        """Return the groups that had an id, and now have another."""
        return [group for group, id in self.group_to_id.items() if self.old_group_to_id.get(group, id) != id]


class ClusterIds:
    """`group_to_id` has one extra entry, `NOISE`, so that the group `NONE` (-1) needs no special case."""

    def __init__(self, group_to_id: Int64Array, groups: Int32Array, next_id: int) -> None:
        self.group_to_id, self.next_id = group_to_id, next_id
        self.id_to_group: ShardedDict[int, int] = ShardedDict()
        self.id_to_group.set_values(group_to_id[groups].tolist(), groups.tolist())

    @classmethod
    def from_min_keys(cls, partition: Partition, store: Store, first_id: int) -> Self:
        """Number the groups in order of their minimum keys. `plan_assignment` would take several times as long."""
        groups = list_groups_by_min_key(partition, store)
        group_to_id = np.full(len(partition.point_count) + 1, NOISE, np.int64)
        group_to_id[groups] = np.arange(first_id, first_id + len(groups))
        return cls(group_to_id, groups, first_id + len(groups))

    @classmethod
    def from_site_ids(cls, partition: Partition, sites: Int32Array, site_ids: Int64Array, next_id: int) -> Self:
        """Give each group the minimum id among its `sites`. It gets a new id if it has none, or a duplicate."""
        unassigned = np.iinfo(np.int64).max
        group_to_id = np.full(len(partition.point_count) + 1, unassigned)
        np.minimum.at(group_to_id, partition.group[sites], np.where(site_ids == NOISE, unassigned, site_ids))
        group_to_id[NONE] = NOISE
        groups = np.flatnonzero(partition.point_count).astype(np.int32)
        is_duplicate = np.ones(len(groups), bool)
        is_duplicate[np.unique(group_to_id[groups], return_index=True)[1]] = False
        unassigned_groups = groups[is_duplicate | (group_to_id[groups] == unassigned)]
        group_to_id[unassigned_groups] = next_id + np.arange(len(unassigned_groups))
        return cls(group_to_id, groups, next_id + len(unassigned_groups))

    def list_groups(self) -> Int32Array:
        """Return the groups in ascending order of id."""
        groups = np.fromiter(self.id_to_group.iter_values(), np.int32)
        return groups[self.group_to_id[groups].argsort()]

    def plan_assignment(self, partition: Partition, store: Store) -> IdAssignment:
        """Compute the ids after the partition's last update, without applying them."""
        if len(self.group_to_id) <= len(partition.point_count):
            self.group_to_id = grow_array(self.group_to_id, len(partition.point_count) + 1, NOISE)
        get_old_id, get_old_size = self.group_to_id.item, partition.old_point_count.item
        get_size, get_retained_size = partition.point_count.item, partition.retained_count.item
        old_group_to_id, old_sizes, group_sizes, overlap_sizes = {}, {}, {}, {}
        for group in stack.get_items(partition.touched_groups).tolist():
            if size := get_size(group):
                group_sizes[group] = size
            if size := get_old_size(group):
                old_id = old_group_to_id[group] = get_old_id(group)
                old_sizes[old_id] = size
                if size := get_retained_size(group):
                    overlap_sizes[old_id, group] = size
        if transfer_count := partition.transfer_count.item():
            for old_group, new_group, size in partition.transfers[:transfer_count].tolist():
                pair = old_group_to_id[old_group], new_group
                overlap_sizes[pair] = overlap_sizes.get(pair, 0) + size
            group_to_id = match_ids_by_overlap(overlap_sizes, partial(sort_groups_by_min_key, partition, store))
        else:  # No two groups compete for an id.
            group_to_id = {group: id for id, group in overlap_sizes}

        next_id = self.next_id
        if len(group_to_id) < len(group_sizes):
            unmatched_groups = [group for group in group_sizes if group not in group_to_id]
            for group in sort_groups_by_min_key(partition, store, unmatched_groups):
                group_to_id[group] = next_id
                next_id += 1
        new_sizes = {group_to_id[group]: size for group, size in group_sizes.items()}
        overlaps = [(id, group_to_id[group]) for id, group in overlap_sizes] if transfer_count else []
        transition = ClusterTransition(old_sizes, new_sizes, overlaps)
        return IdAssignment(group_to_id, next_id, old_group_to_id, self.next_id, transition)

    def apply_assignment(self, assignment: IdAssignment) -> None:
        """Make `assignment` the current ids. Idempotent."""
        for id in assignment.transition.old_sizes:
            self.id_to_group.pop(id, None)
        for group, id in assignment.group_to_id.items():
            self.group_to_id[group] = id
            self.id_to_group[id] = group
        self.next_id = assignment.next_id
