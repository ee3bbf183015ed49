"""A partition of the sites into groups, with a log of what the current commit has moved.

Group numbers are arbitrary and are reused. The cluster tracker derives stable ids from the log. A live site whose
group is `NONE` is noise.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from incluster.data_structures import free_list, linked_lists, stack
from incluster.data_structures.free_list import FreeList
from incluster.data_structures.growth import grow_fields
from incluster.data_structures.linked_lists import LinkedLists
from incluster.data_structures.stack import Stack
from incluster.runtime.arrays import (
    NONE,
    Int32Array,
    Int32Array2D,
    Int64Array,
    Int64Ref,
    create_int32_array,
    create_ref,
)
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.store.mutations import StoreArrays
from incluster.store.store import Store
from incluster.store.tables import find_row

NEEDS_CAPACITY, ONLY_SIZES_CHANGED, CLUSTERS_CHANGED = range(3)
"""The results of `Partitioner.update_partition`."""

_UNCHANGED = -2


@cache_unboxing
class Partition(NamedTuple):
    """A group number is released as soon as the group has no sites."""

    # Per site.
    group: Int32Array
    multiplicity: Int32Array  # During a commit, only the points that existed before it and remain.
    old_group: Int32Array  # Before this commit, if the site is in `moved_sites`.
    moved_sites: Stack
    # Per group.
    members: LinkedLists
    site_count: Int32Array
    point_count: Int32Array
    old_point_count: Int32Array  # Before this commit, if the group is in `touched_groups`.
    retained_count: Int32Array  # The points that were in the group before this commit, and still are.
    touched_groups: Stack
    free_list: FreeList
    # Per transfer: an old group, a different new group, and the number of points that moved between them.
    transfers: Int32Array2D
    transfer_count: Int64Ref
    version: Int64Ref  # The store's version after the last applied commit. `NONE` before the first update.


class LabelSource(Protocol):
    """State outside the partition that determines it. `Cut` documents the members."""

    is_history_dependent: bool

    def get_counters(self) -> Any: ...

    def restore_labels(self, sites: Int32Array, labels: Int32Array, counters: Any) -> None: ...


class Partitioner(NamedTuple):
    """An algorithm that maintains a `Partition`.

    `update_partition(partition, workspace, arrays, initial_sites)` groups `initial_sites` in its first call, and
    afterwards applies the commit in progress. It moves sites between `begin_commit` and `end_commit` within one
    kernel, so it is atomic and idempotent. If it returns `NEEDS_CAPACITY`, it has changed nothing.
    """

    create_workspace: Callable[[StoreArrays], Any]
    update_partition: Callable[[Partition, Any, StoreArrays, Int32Array], int]
    label_source: LabelSource | None = None


def build_partition(store: Store, partitioner: Partitioner) -> tuple[Partition, Any]:
    """Return a partition of the live sites, and the workspace for later commits."""
    partition, workspace = create_partition(store.arrays), partitioner.create_workspace(store.arrays)
    partitioner.update_partition(partition, workspace, store.arrays, store.list_live_sites())
    return partition, workspace


def create_partition(arrays: StoreArrays) -> Partition:
    empty = create_int32_array()
    partition = Partition(
        group=empty,
        multiplicity=empty,
        old_group=empty,
        moved_sites=stack.create_stack(),
        members=linked_lists.create_linked_lists(),
        site_count=empty,
        point_count=empty,
        old_point_count=empty,
        retained_count=empty,
        touched_groups=stack.create_stack(),
        free_list=free_list.create_free_list(),
        transfers=np.zeros((0, 3), np.int32),
        transfer_count=create_ref(),
        version=create_ref(NONE),
    )
    return grow_partition(partition, arrays)


def grow_partition(partition: Partition, arrays: StoreArrays) -> Partition:
    """Return a copy with the store's capacity."""
    capacity = len(arrays.sites.multiplicity)
    names = "multiplicity", "moved_sites", "site_count", "point_count", "touched_groups", "free_list"
    grown = grow_fields(partition, capacity, *names, group=NONE, old_group=_UNCHANGED, old_point_count=_UNCHANGED)
    return grown._replace(
        members=linked_lists.grow_linked_lists(partition.members, capacity, capacity),
        retained_count=create_int32_array(capacity),
        transfers=np.zeros((len(arrays.rows.key_code), 3), np.int32),  # Each transfer moves at least one point.
    )


def get_old_groups(partition: Partition, sites: Int32Array) -> Int32Array:
    """`get_old_group` for many sites. It is not a kernel, since a rollback may lack the memory to compile one."""
    old_groups = partition.old_group[sites]
    return np.where(old_groups == _UNCHANGED, partition.group[sites], old_groups)


@kernel
def is_moved(partition: Partition, site: int) -> bool:
    """Return whether `site` is in `moved_sites`."""
    return bool(partition.old_group[site] != _UNCHANGED)


@kernel
def get_old_group(partition: Partition, site: int) -> int:
    """Return the group of `site` before this commit."""
    return int(partition.old_group[site] if is_moved(partition, site) else partition.group[site])


@kernel
def has_capacity(partition: Partition, arrays: StoreArrays) -> bool:
    has_site_capacity = len(partition.group) >= len(arrays.sites.multiplicity)
    return has_site_capacity and len(partition.transfers) >= len(arrays.rows.key_code)


@kernel
def move_site(partition: Partition, site: int, group: int) -> None:
    """Move `site` to `group`. Both its old group and `group` may be `NONE`."""
    old_group = partition.group[site]
    if not is_moved(partition, site):
        partition.old_group[site] = old_group
        stack.push_item(partition.moved_sites, site)
    partition.group[site] = group
    if old_group != NONE:
        linked_lists.unlink_item(partition.members, old_group, site)
        _adjust_point_count(partition, old_group, -partition.multiplicity[site])
        partition.site_count[old_group] -= 1
        if partition.site_count[old_group] == 0:
            free_list.release_slot(partition.free_list, old_group)
    if group != NONE:
        linked_lists.push_front(partition.members, group, site)
        _adjust_point_count(partition, group, partition.multiplicity[site])
        partition.site_count[group] += 1


@kernel
def move_all_sites(partition: Partition, source_group: int, target_group: int) -> None:
    while partition.members.head[source_group] != NONE:
        move_site(partition, partition.members.head[source_group], target_group)


@kernel
def begin_commit(partition: Partition, arrays: StoreArrays) -> bool:
    """Reset the log and subtract the removed points. Return False if this commit has already been applied."""
    if partition.version[0] > arrays.sites.version[0]:
        return False
    rows = arrays.rows
    for site in partition.moved_sites.items[: partition.moved_sites.size[0]]:
        partition.old_group[site] = _UNCHANGED
    for group in partition.touched_groups.items[: partition.touched_groups.size[0]]:
        partition.old_point_count[group] = _UNCHANGED
    partition.moved_sites.size[0] = partition.touched_groups.size[0] = partition.transfer_count[0] = 0
    for row in rows.removed.items[: rows.removed.size[0]]:
        if row < rows.committed_end[0]:
            _adjust_multiplicity(partition, ~rows.site[row], -1)
    return True


@kernel
def end_commit(partition: Partition, arrays: StoreArrays) -> None:
    """After the sites have moved, log the transfers of the old points, and add the new points."""
    rows = arrays.rows
    if partition.version[0] == NONE:  # The first update groups sites that are already committed.
        partition.version[0] = arrays.sites.version[0]
        for site in partition.moved_sites.items[: partition.moved_sites.size[0]]:
            _adjust_multiplicity(partition, site, arrays.sites.multiplicity[site])
        return
    partition.version[0] = arrays.sites.version[0] + 1
    for row in range(rows.committed_end[0], rows.end[0]):
        if rows.site[row] >= 0:
            _adjust_multiplicity(partition, rows.site[row], 0)  # Marks its group as touched.
    _record_transfers(partition, arrays)
    for row in range(rows.committed_end[0], rows.end[0]):
        if rows.site[row] >= 0:
            _adjust_multiplicity(partition, rows.site[row], 1)


@kernel
def classify_commit(partition: Partition) -> int:
    """Return `CLUSTERS_CHANGED` if a group appeared or disappeared, or if points moved between groups."""
    for group in partition.touched_groups.items[: partition.touched_groups.size[0]]:
        if partition.retained_count[group] == 0 and partition.old_point_count[group] + partition.point_count[group] > 0:
            return CLUSTERS_CHANGED
    return CLUSTERS_CHANGED if partition.transfer_count[0] else ONLY_SIZES_CHANGED


@kernel
def has_crossed_size_threshold(partition: Partition, sizes: Int64Array) -> bool:
    """Return whether this commit made a group grow to one of `sizes`, or shrink below it."""
    has_crossed = False
    for group in partition.touched_groups.items[: partition.touched_groups.size[0]]:
        for size in sizes:
            has_crossed |= (partition.old_point_count[group] < size) != (partition.point_count[group] < size)
    return has_crossed


@kernel
def _adjust_point_count(partition: Partition, group: int, delta: int) -> None:
    if partition.old_point_count[group] == _UNCHANGED:
        partition.old_point_count[group] = partition.point_count[group]
        stack.push_item(partition.touched_groups, group)
    partition.point_count[group] += delta


@kernel
def _adjust_multiplicity(partition: Partition, site: int, delta: int) -> None:
    partition.multiplicity[site] += delta
    if partition.group[site] != NONE:
        _adjust_point_count(partition, partition.group[site], delta)


@kernel
def _record_transfers(partition: Partition, arrays: StoreArrays) -> None:
    rows = arrays.rows
    for group in partition.touched_groups.items[: partition.touched_groups.size[0]]:
        partition.retained_count[group] = partition.point_count[group]
    for site in partition.moved_sites.items[: partition.moved_sites.size[0]]:
        group, multiplicity = partition.group[site], partition.multiplicity[site]
        if multiplicity > 0 and group != NONE:
            partition.retained_count[group] -= multiplicity
            _record_transfer(partition, partition.old_group[site], group, multiplicity)
    for row in rows.removed.items[: rows.removed.size[0]]:
        new_row = find_row(rows, rows.key_code[row])
        if row < rows.committed_end[0] and new_row != NONE:  # An upserted key counts as the same point.
            old_group = get_old_group(partition, ~rows.site[row])
            _record_transfer(partition, old_group, partition.group[rows.site[new_row]], 1)


@kernel
def _record_transfer(partition: Partition, old_group: int, new_group: int, point_count: int) -> None:
    transfers, last = partition.transfers, partition.transfer_count[0] - 1
    if old_group == NONE or new_group == NONE:
        return
    if old_group == new_group:
        partition.retained_count[old_group] += point_count
    elif last >= 0 and transfers[last, 0] == old_group and transfers[last, 1] == new_group:
        transfers[last, 2] += point_count
    else:
        transfers[last + 1, 0], transfers[last + 1, 1], transfers[last + 1, 2] = old_group, new_group, point_count
        partition.transfer_count[0] += 1
