"""The least keys at sites that hold many equal points, found in time that does not depend on their number."""

import heapq
from dataclasses import dataclass
from typing import Any

import numpy as np

from incluster.data_structures import linked_lists
from incluster.runtime.arrays import NONE, Int32Array, create_int32_array
from incluster.store.keys import KeyEncoder, SortKey, get_sort_key
from incluster.store.mutations import StoreArrays
from incluster.store.tables import find_row

MAX_SCANNED_MULTIPLICITY = 64
"""Callers scan the rows of a site that has fewer than this many for each key that they need."""

_INITIAL_FRACTION = 1 / 16


@dataclass(slots=True)
class _KeyHeap:
    """Holds every key up to `max_key` whose row was linked to the site before `link_count`, and some stale keys."""

    entries: list[SortKey]
    max_key: SortKey | None  # None if there is no bound.
    link_count: int


class LeastKeyIndex:
    """A heap for each site that is read. Reads bring it up to date, so writes and rollbacks need not know of it."""

    def __init__(self, key_encoder: KeyEncoder) -> None:
        self._key_encoder = key_encoder
        self._heaps: dict[int, _KeyHeap] = {}
        self._purge_threshold = 0

    def find_least_rows(self, arrays: StoreArrays, site: int, count: int) -> list[int]:
        """Return the rows of the `count` least keys at `site`, in order. `count` is at most its multiplicity."""
        multiplicity = arrays.sites.multiplicity.item(site)
        heap = self._heaps.pop(site, None)  # An interrupt discards the heap, which may be inconsistent.
        if heap is None or len(heap.entries) > 2 * multiplicity or not self._push_new_keys(arrays, site, heap):
            heap = self._create_heap(arrays, site, count + int(multiplicity * _INITIAL_FRACTION))
        if len(rows := self._peek_rows(arrays, site, heap, count)) < count:
            heap = self._create_heap(arrays, site, multiplicity)
            rows = self._peek_rows(arrays, site, heap, count)
        self._heaps[site] = heap
        return rows

    def _push_new_keys(self, arrays: StoreArrays, site: int, heap: _KeyHeap) -> bool:
        """Add the rows linked since the last read. Return False if a new heap costs less."""
        rows, new_rows = arrays.rows, list[int]()
        row, max_count = rows.by_site.head.item(site), arrays.sites.multiplicity.item(site) // 4
        while row != NONE and rows.link_sequence.item(row) >= heap.link_count:
            if len(new_rows) > max_count:
                return False
            new_rows.append(row)
            row = rows.by_site.next.item(row)
        for key in map(get_sort_key, self._key_encoder.decode_keys(rows.key_code[new_rows]) if new_rows else ()):
            if heap.max_key is None or key <= heap.max_key:
                heapq.heappush(heap.entries, key)
        heap.link_count = rows.link_count.item()
        return True

    def _peek_rows(self, arrays: StoreArrays, site: int, heap: _KeyHeap, count: int) -> list[int]:
        """Return up to `count` rows, and discard the stale and repeated entries that precede them."""
        found: dict[SortKey, int] = {}
        while heap.entries and len(found) < count:
            key = heapq.heappop(heap.entries)
            row = find_row(arrays.rows, self._key_encoder.find_code(key[1]))
            if row != NONE and arrays.rows.site.item(row) == site:
                found[key] = row
        for key in found:
            heapq.heappush(heap.entries, key)
        return list(found.values())

    def _create_heap(self, arrays: StoreArrays, site: int, size: int) -> _KeyHeap:
        self._purge_heaps(arrays.sites.multiplicity)
        rows = create_int32_array(arrays.sites.multiplicity.item(site))
        linked_lists.collect_items(arrays.rows.by_site, create_int32_array(1, site), rows)
        codes = arrays.rows.key_code[rows[::-1]]  # Oldest first, since keys often ascend.
        keys: Any = self._key_encoder.decode_keys(codes) if codes.min() < 0 else np.sort(codes)[:size].tolist()
        entries = heapq.nsmallest(size, map(get_sort_key, keys))  # A sorted list is a heap.
        return _KeyHeap(entries, entries[-1] if size < len(rows) else None, arrays.rows.link_count.item())

    def _purge_heaps(self, multiplicity: Int32Array) -> None:
        """Discard the heaps of sites that have lost most of their points, in amortized O(1) time per new heap."""
        if len(self._heaps) >= self._purge_threshold:
            heaps = self._heaps.items()
            self._heaps = {site: heap for site, heap in heaps if len(heap.entries) <= 2 * multiplicity.item(site)}
            self._purge_threshold = 2 * len(self._heaps)
