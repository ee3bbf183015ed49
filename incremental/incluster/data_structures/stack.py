"""A fixed-capacity stack of integer items. Pushes are unchecked, so the caller must allocate for the worst case."""

from typing import NamedTuple

from incluster.data_structures.growth import grow_container
from incluster.runtime.arrays import Int32Array, Int64Ref, create_int32_array, create_ref, grow_array
from incluster.runtime.jit import kernel


class Stack(NamedTuple):
    size: Int64Ref
    items: Int32Array


def create_stack(capacity: int = 0) -> Stack:
    return Stack(create_ref(), create_int32_array(capacity))


def get_items(stack: Stack, start: int = 0) -> Int32Array:
    return stack.items[start : stack.size.item()]


@grow_container.register
def grow_stack(stack: Stack, capacity: int) -> Stack:
    return Stack(stack.size.copy(), grow_array(get_items(stack), max(capacity, len(stack.items))))


@kernel
def push_item(stack: Stack, item: int) -> None:
    stack.items[stack.size[0]] = item
    stack.size[0] += 1


@kernel
def pop_item(stack: Stack) -> int:
    stack.size[0] -= 1
    return int(stack.items[stack.size[0]])
