"""The time span of a cluster. A point that leaves keeps its heap entry until that reaches the top."""

from collections.abc import Callable
from heapq import heapify, heappop, heappush

from incluster.runtime.arrays import Int32Array
from incluster.store import tables
from incluster.store.point_metadata import EMPTY_METADATA
from incluster.store.store import Store
from incluster.store.timestamps import DateTimestamp

MAX_ENTRIES_PER_POINT = 2
"""A larger heap is discarded, and is rebuilt by the next read. That costs O(1) per change, amortized."""

_EARLIEST, _LATEST = 1, -1

_TimeEntry = tuple[float, int, int]
"""The time, then whether it is a datetime, both multiplied by the heap's sign; then the key code."""


def get_time_by_key_code(store: Store, code: int) -> float | None:
    return store.metadata.by_code.get(code, EMPTY_METADATA).time


class TimeSpan:
    """The earliest and the latest time in one cluster."""

    def __init__(self, store: Store, sites: Int32Array) -> None:
        self._store = store
        codes = store.rows.key_code[store.list_site_rows(sites)].tolist() if store.metadata.by_code else []
        self._heaps = {sign: self._create_heap(codes, sign) for sign in (_EARLIEST, _LATEST)}

    def count_entries(self) -> int:
        return max(map(len, self._heaps.values()))

    def add_point(self, code: int) -> None:
        for sign, heap in self._heaps.items():
            if entry := self._create_entry(code, sign):
                heappush(heap, entry)

    def find_times(self, is_member: Callable[[int], bool]) -> tuple[float | None, float | None]:
        """Return the earliest and the latest time, given a predicate for the cluster's sites."""
        return self._find_time(_EARLIEST, is_member), self._find_time(_LATEST, is_member)

    def _find_time(self, sign: int, is_member: Callable[[int], bool]) -> float | None:
        heap, rows = self._heaps[sign], self._store.rows
        while heap:
            code = heap[0][-1]
            # Only a live point has a time, and so an entry.
            if heap[0] == self._create_entry(code, sign) and is_member(rows.site.item(tables.find_row(rows, code))):
                return get_time_by_key_code(self._store, code)
            heappop(heap)
        return None

    def _create_heap(self, codes: list[int], sign: int) -> list[_TimeEntry]:
        heap = [entry for code in codes if (entry := self._create_entry(code, sign))]
        heapify(heap)
        return heap

    def _create_entry(self, code: int, sign: int) -> _TimeEntry | None:
        time = get_time_by_key_code(self._store, code)
        return None if time is None else (sign * time, sign * (type(time) is DateTimestamp), code)
