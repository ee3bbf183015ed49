"""A free list of slot indices. Reusing them bounds the memory of a sliding window."""

from typing import NamedTuple

import numpy as np

from incluster.data_structures.growth import grow_container
from incluster.runtime.arrays import Int32Array, Int64Ref, create_int32_array, create_ref
from incluster.runtime.jit import kernel


class FreeList(NamedTuple):
    """`slots[allocated_count:]` are free. Until the next release, the latest allocations directly precede them."""

    allocated_count: Int64Ref
    slots: Int32Array


def create_free_list() -> FreeList:
    return FreeList(create_ref(), create_int32_array())


@grow_container.register
def grow_free_list(free_list: FreeList, capacity: int) -> FreeList:
    new_slots = np.arange(len(free_list.slots), capacity, dtype=np.int32)
    return FreeList(free_list.allocated_count.copy(), np.concatenate([free_list.slots, new_slots]))


@kernel
def allocate_slot(free_list: FreeList) -> int:
    free_list.allocated_count[0] += 1
    return int(free_list.slots[free_list.allocated_count[0] - 1])


@kernel
def release_slot(free_list: FreeList, slot: int) -> None:
    free_list.allocated_count[0] -= 1
    free_list.slots[free_list.allocated_count[0]] = slot
