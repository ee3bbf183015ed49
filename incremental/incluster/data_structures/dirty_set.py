"""A set of item indices with O(1) insertion, which is iterated and cleared in time proportional to its size."""

from typing import NamedTuple

from incluster.data_structures import stack
from incluster.data_structures.growth import grow_container, grow_fields
from incluster.data_structures.stack import Stack
from incluster.runtime.arrays import Int32Array, create_int32_array
from incluster.runtime.jit import kernel


class DirtySet(NamedTuple):
    """`is_member[item]` is nonzero exactly if `item` is in `members`, which has no duplicates."""

    is_member: Int32Array
    members: Stack


def create_dirty_set(capacity: int = 0) -> DirtySet:
    return DirtySet(create_int32_array(capacity), stack.create_stack(capacity))


@grow_container.register
def _grow_dirty_set(dirty: DirtySet, capacity: int) -> DirtySet:
    return grow_fields(dirty, capacity, "is_member", "members")


@kernel
def mark_dirty(dirty: DirtySet, item: int) -> None:
    if not dirty.is_member[item]:
        dirty.is_member[item] = 1
        stack.push_item(dirty.members, item)


@kernel
def pop_dirty(dirty: DirtySet) -> int:
    """Remove and return the most recently added item. The set must not be empty."""
    item = stack.pop_item(dirty.members)
    dirty.is_member[item] = 0
    return item


@kernel
def clear_dirty_set(dirty: DirtySet) -> None:
    while dirty.members.size[0]:
        pop_dirty(dirty)
