"""The net effect of writing a batch row by row, found without touching the store.

Whether a row conflicts depends on what the rows before it have evicted, and what each window evicts depends on the
other. Replaying only keys and times leaves one bulk removal and one bulk insertion to do.
"""

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from incluster.runtime.arrays import NONE, Int32Array
from incluster.store.keys import Key
from incluster.store.store import Store
from incluster.store.timestamps import has_expired


class Windows(NamedTuple):
    window: int | None
    max_age: float | None
    latest_time: float


class BatchPlan(NamedTuple):
    accepted_indices: list[int]  # The rows of the batch that are neither skipped nor late.
    is_retained: list[bool]  # Per accepted row, whether it is still live after the batch.
    removed_rows: Int32Array  # The rows of the store that are replaced, evicted or expired.
    late_times: list[float]
    latest_time: float


def plan_batch(store: Store, windows: Windows, keys: list[Key] | None, times: list[Any], replace: bool) -> BatchPlan:
    """Plan an upsert of each row if `replace`, and otherwise an insert of each row whose key is not live by then."""
    window, max_age, latest_time = windows
    first_row, stored_count = store.rows.end.item(), len(store)  # The batch's rows are numbered after the store's.
    row_keys: Sequence[Key] = range(len(times)) if keys is None else keys
    row_of_key = {} if keys is None else dict(zip(keys, store.find_rows(keys).tolist(), strict=True))
    expiry_heap = [] if max_age is None else _list_expiring_rows(store, max_age, max(times, default=latest_time))
    accepted_rows: list[int] = []
    oldest_rows = chain(_iter_oldest_rows(store), accepted_rows)
    removed_rows, late_times = {NONE}, []
    for row, (key, time) in enumerate(zip(row_keys, times, strict=True), first_row):
        old_row = row_of_key.get(key, NONE)
        if not replace and old_row not in removed_rows:
            continue
        if max_age is not None:
            if has_expired(time, latest_time, max_age):
                late_times.append(time)
                continue
            heappush(expiry_heap, (time, row))
            latest_time = max(latest_time, time)
            while has_expired(expiry_heap[0][0], latest_time, max_age):
                removed_rows.add(heappop(expiry_heap)[1])
        removed_rows.add(old_row)
        accepted_rows.append(row)
        row_of_key[key] = row
        while window is not None and stored_count + len(accepted_rows) - (len(removed_rows) - 1) > window:
            removed_rows.add(next(oldest_rows))
    return BatchPlan(
        accepted_indices=[row - first_row for row in accepted_rows],
        is_retained=[row not in removed_rows for row in accepted_rows],
        removed_rows=np.sort(np.array([row for row in removed_rows if NONE < row < first_row], np.int32)),
        late_times=late_times,
        latest_time=latest_time,
    )


def _list_expiring_rows(store: Store, max_age: float, now: float) -> list[tuple[Any, int]]:
    """Return the time and row of each point that has expired by `now`, sorted, which makes the list a heap."""
    codes = store.metadata.find_earliest_codes(lambda time: has_expired(time, now, max_age))
    rows = store.find_rows_by_code(np.array(codes, np.int64)).tolist()
    return sorted((store.metadata.by_code[code].time, row) for code, row in zip(codes, rows, strict=True))


def _iter_oldest_rows(store: Store) -> Iterator[int]:
    """Yield the live rows in insertion order, in time proportional to the number consumed."""
    start = 0
    while start < len(store):
        stop = min(4 * start + 16, len(store))
        yield from store.find_oldest_rows(stop)[start:].tolist()
        start = stop
