"""Disjoint doubly linked lists of integer items, such as hash buckets, a site's rows or a cluster's members."""

from typing import NamedTuple

from incluster.data_structures.growth import grow_fields
from incluster.runtime.arrays import NONE, Int32Array, create_int32_array, grow_array
from incluster.runtime.jit import kernel


class LinkedLists(NamedTuple):
    """Each item is in at most one list. A list starts at `head[list_index]` and follows `next` until `NONE`."""

    head: Int32Array
    next: Int32Array
    prev: Int32Array


def create_linked_lists(list_count: int = 0, item_count: int = 0) -> LinkedLists:
    return LinkedLists(
        create_int32_array(list_count, NONE), create_int32_array(item_count), create_int32_array(item_count)
    )


def grow_linked_lists(lists: LinkedLists, list_count: int, item_count: int) -> LinkedLists:
    return grow_fields(lists, item_count, "next", "prev")._replace(head=grow_array(lists.head, list_count, NONE))


@kernel
def push_front(lists: LinkedLists, list_index: int, item: int) -> None:
    """Insert `item` at the front of list `list_index`, in O(1)."""
    successor = lists.head[list_index]
    lists.next[item] = successor
    lists.prev[item] = NONE
    lists.head[list_index] = item
    if successor != NONE:
        lists.prev[successor] = item


@kernel
def unlink_item(lists: LinkedLists, list_index: int, item: int) -> None:
    """Remove `item` from list `list_index`, in O(1)."""
    predecessor, successor = lists.prev[item], lists.next[item]
    if predecessor == NONE:
        lists.head[list_index] = successor
    else:
        lists.next[predecessor] = successor
    if successor != NONE:
        lists.prev[successor] = predecessor


@kernel
def collect_items(lists: LinkedLists, list_indices: Int32Array, out: Int32Array) -> int:
    """Write the items of the lists `list_indices` to `out`, list by list, and return their count."""
    count = 0
    for list_index in list_indices:
        item = lists.head[list_index]
        while item != NONE:
            out[count] = item
            count += 1
            item = lists.next[item]
    return count
