"""An indexed binary min-heap of integer items with float keys. Any item can be updated or removed in O(log n)."""

from typing import NamedTuple

import numpy as np

from incluster.data_structures.growth import grow_container, grow_fields
from incluster.runtime.arrays import Float64Array, Int32Array, Int64Ref, create_int32_array, create_ref
from incluster.runtime.jit import kernel


class IndexedHeap(NamedTuple):
    """Below `size`, no key is smaller than its parent's, so the minimum is at index 0. Ties are in any order."""

    size: Int64Ref
    # Per heap index.
    key: Float64Array
    item: Int32Array
    # Per item. It is stale after the item's removal, so setting `size` to 0 clears the heap.
    heap_index: Int32Array


def create_heap(capacity: int = 0) -> IndexedHeap:
    """Return an empty heap for the items in `range(capacity)`."""
    return IndexedHeap(create_ref(), np.zeros(capacity), create_int32_array(capacity), create_int32_array(capacity))


@grow_container.register
def grow_heap(heap: IndexedHeap, capacity: int) -> IndexedHeap:
    return grow_fields(heap, capacity, "key", "item", "heap_index")._replace(size=heap.size.copy())


@kernel
def has_item(heap: IndexedHeap, item: int) -> bool:
    index = heap.heap_index[item]
    return bool(index < heap.size[0] and heap.item[index] == item)


@kernel
def set_key(heap: IndexedHeap, item: int, key: float) -> None:
    """Add `item`, or change its key."""
    index = int(heap.heap_index[item])
    if not has_item(heap, item):
        index = heap.size[0]
        heap.size[0] += 1
    _sift_item(heap, index, item, key)


@kernel
def discard_item(heap: IndexedHeap, item: int) -> None:
    if has_item(heap, item):
        last_index = heap.size[0] = heap.size[0] - 1
        if heap.heap_index[item] != last_index:
            _sift_item(heap, heap.heap_index[item], heap.item[last_index], heap.key[last_index])


@kernel
def pop_min(heap: IndexedHeap) -> int:
    """Remove and return an item with the minimum key. The heap must not be empty."""
    item = int(heap.item[0])
    discard_item(heap, item)
    return item


@kernel(inline=False)
def _sift_item(heap: IndexedHeap, index: int, item: int, key: float) -> None:
    """Sift up or down from the vacant `index`, and store `item` where `key` satisfies the heap invariant."""
    while index > 0 and key < heap.key[(index - 1) >> 1]:
        index = _move_entry(heap, index, (index - 1) >> 1)
    size = heap.size[0]
    while 2 * index + 1 < size:
        child = 2 * index + 1
        child += heap.key[min(child + 1, size - 1)] < heap.key[child]
        if heap.key[child] >= key:
            break
        index = _move_entry(heap, index, child)
    heap.key[index], heap.item[index], heap.heap_index[item] = key, item, index


@kernel
def _move_entry(heap: IndexedHeap, destination: int, source: int) -> int:
    heap.key[destination], heap.item[destination] = heap.key[source], heap.item[source]
    heap.heap_index[heap.item[destination]] = destination
    return source
