"""The latest membership change of each key, by key and in order of sequence number.

A removed key has a *tombstone*. A commit's changes are only staged, and enter the table at its next use, so a failed
commit has nothing to undo.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.partition import Partition, is_moved
from incluster.data_structures import free_list, linked_lists
from incluster.data_structures.free_list import FreeList
from incluster.data_structures.growth import grow_fields
from incluster.data_structures.linked_lists import LinkedLists
from incluster.metrics.ranks import hash_int64
from incluster.runtime.arrays import NONE, Int32Array, Int64Array, Int64Ref, create_ref
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.store.mutations import StoreArrays
from incluster.store.tables import RowTable, find_row, get_hash_bucket

REMOVED = -2
"""The cluster id of a tombstone."""
LIVE_LIST, TOMBSTONE_LIST = range(2)


@cache_unboxing
class ChangeTable(NamedTuple):
    # Per entry.
    seq: Int64Array
    key_code: Int64Array
    cluster_id: Int64Array
    by_key: LinkedLists  # A hash table.
    by_seq: LinkedLists  # `LIVE_LIST` and `TOMBSTONE_LIST`, each newest first.
    free_list: FreeList
    last_seq: Int64Ref
    # Tombstones.
    oldest_tombstone: Int64Ref
    tombstone_count: Int64Ref
    max_tombstone_count: Int64Ref  # It grows to the peak number of live keys.
    min_position: Int64Ref  # No tombstone after this sequence number has been dropped.
    dropped_codes: Int64Array  # The surrogate codes of dropped tombstones, for the caller to release.
    dropped_count: Int64Ref
    # The staged changes, whose sequence numbers follow `last_seq`.
    staged_code: Int64Array
    staged_id: Int64Array
    staged_count: Int64Ref
    staged_version: Int64Ref  # The store's version before their commit.


def create_change_table(min_position: int, max_tombstone_count: int) -> ChangeTable:
    empty = np.zeros(0, np.int64)
    return ChangeTable(
        seq=empty,
        key_code=empty,
        cluster_id=empty,
        by_key=linked_lists.create_linked_lists(1),
        by_seq=linked_lists.create_linked_lists(2),
        free_list=free_list.create_free_list(),
        last_seq=create_ref(min_position),
        oldest_tombstone=create_ref(NONE),
        tombstone_count=create_ref(),
        max_tombstone_count=create_ref(max_tombstone_count),
        min_position=create_ref(min_position),
        dropped_codes=empty,
        dropped_count=create_ref(),
        staged_code=empty,
        staged_id=empty,
        staged_count=create_ref(),
        staged_version=create_ref(NONE),
    )


def grow_change_table(table: ChangeTable, capacity: int) -> ChangeTable:
    names = "seq", "key_code", "cluster_id", "free_list", "dropped_codes", "staged_code", "staged_id"
    grown = grow_fields(table, capacity, *names)._replace(
        by_key=linked_lists.create_linked_lists(capacity, capacity),
        by_seq=linked_lists.grow_linked_lists(table.by_seq, 2, capacity),
    )
    _rehash_entries(grown)
    return grown


@kernel
def stage_candidates(
    table: ChangeTable, partition: Partition, arrays: StoreArrays, group_to_id: Int64Array, renamed_groups: Int32Array
) -> bool:
    """Stage each key that the commit in progress may have changed, once. Return False if the table is too small.

    `renamed_groups` have a new id, which changes even the sites that did not move.
    """
    rows = arrays.rows
    if table.staged_version[0] != arrays.sites.version[0]:
        apply_staged_changes(table)
    table.staged_count[0], table.staged_version[0] = 0, arrays.sites.version[0]
    if table.free_list.allocated_count[0] + table.dropped_count[0] + rows.end[0] - rows.committed_end[0] > len(
        table.seq
    ):
        return False
    for row in rows.removed.items[: rows.removed.size[0]]:
        if row < rows.committed_end[0] and find_row(rows, rows.key_code[row]) == NONE:
            _stage_change(table, rows.key_code[row], REMOVED)
    for site in partition.moved_sites.items[: partition.moved_sites.size[0]]:
        _stage_old_rows(table, rows, site, group_to_id[partition.group[site]])
    for group in renamed_groups:
        site = partition.members.head[group]
        while site != NONE:
            if not is_moved(partition, site):
                _stage_old_rows(table, rows, site, group_to_id[group])
            site = partition.members.next[site]
    for row in range(rows.committed_end[0], rows.end[0]):
        if rows.site[row] >= 0:
            _stage_change(table, rows.key_code[row], group_to_id[partition.group[rows.site[row]]])
    return True


@kernel
def unstage_unchanged_keys(table: ChangeTable) -> None:
    candidate_count, table.staged_count[0] = table.staged_count[0], 0
    for index in range(candidate_count):
        entry = _find_entry(table, table.staged_code[index])
        if entry == NONE or table.cluster_id[entry] != table.staged_id[index]:
            _stage_change(table, table.staged_code[index], table.staged_id[index])


@kernel(inline=False)
def apply_staged_changes(table: ChangeTable) -> None:
    """Call this only once their commit can no longer fail."""
    for index in range(table.staged_count[0]):
        _set_entry(table, table.last_seq[0] + 1, table.staged_code[index], table.staged_id[index])
    table.staged_count[0] = 0
    _drop_excess_tombstones(table)


@kernel
def load_entries(table: ChangeTable, seqs: Int64Array, codes: Int64Array, cluster_ids: Int64Array) -> None:
    """Add entries in ascending order of `seqs`."""
    for index in range(len(seqs)):
        _set_entry(table, seqs[index], codes[index], cluster_ids[index])


@kernel
def list_entries_after(table: ChangeTable, list_index: int, seq: int, out: Int32Array) -> int:
    """Write the entries of one list that follow `seq` to `out`, and return their number."""
    entry, count = table.by_seq.head[list_index], 0
    while entry != NONE and table.seq[entry] > seq:
        out[count] = entry
        entry, count = table.by_seq.next[entry], count + 1
    return count


@kernel
def find_entries(table: ChangeTable, codes: Int64Array, out: Int32Array) -> None:
    for index in range(len(codes)):
        out[index] = _find_entry(table, codes[index])


@kernel
def _get_bucket(table: ChangeTable, code: int) -> int:
    return get_hash_bucket(table.by_key, hash_int64(code))


@kernel
def _find_entry(table: ChangeTable, code: int) -> int:
    entry = table.by_key.head[_get_bucket(table, code)]
    while entry != NONE and table.key_code[entry] != code:
        entry = table.by_key.next[entry]
    return int(entry)


@kernel
def _stage_change(table: ChangeTable, code: int, cluster_id: int) -> None:
    table.staged_code[table.staged_count[0]], table.staged_id[table.staged_count[0]] = code, cluster_id
    table.staged_count[0] += 1


@kernel
def _stage_old_rows(table: ChangeTable, rows: RowTable, site: int, cluster_id: int) -> None:
    row = rows.by_site.head[site]
    while row != NONE:
        if row < rows.committed_end[0]:
            _stage_change(table, rows.key_code[row], cluster_id)
        row = rows.by_site.next[row]


@kernel
def _set_entry(table: ChangeTable, seq: int, code: int, cluster_id: int) -> None:
    entry = _find_entry(table, code)
    if entry == NONE:
        entry = free_list.allocate_slot(table.free_list)
        linked_lists.push_front(table.by_key, _get_bucket(table, code), entry)
    else:
        _unlink_entry(table, entry)
    table.last_seq[0], table.seq[entry], table.key_code[entry], table.cluster_id[entry] = seq, seq, code, cluster_id
    linked_lists.push_front(table.by_seq, TOMBSTONE_LIST if cluster_id == REMOVED else LIVE_LIST, entry)
    if cluster_id == REMOVED:
        table.tombstone_count[0] += 1
        if table.oldest_tombstone[0] == NONE:
            table.oldest_tombstone[0] = entry


@kernel
def _unlink_entry(table: ChangeTable, entry: int) -> None:
    is_tombstone = table.cluster_id[entry] == REMOVED
    if entry == table.oldest_tombstone[0]:
        table.oldest_tombstone[0] = table.by_seq.prev[entry]
    table.tombstone_count[0] -= is_tombstone
    linked_lists.unlink_item(table.by_seq, TOMBSTONE_LIST if is_tombstone else LIVE_LIST, entry)


@kernel
def _drop_excess_tombstones(table: ChangeTable) -> None:
    live_count = table.free_list.allocated_count[0] - table.tombstone_count[0]
    table.max_tombstone_count[0] = max(table.max_tombstone_count[0], live_count)
    while table.tombstone_count[0] > table.max_tombstone_count[0]:
        entry = table.oldest_tombstone[0]
        code, table.min_position[0] = table.key_code[entry], table.seq[entry]
        _unlink_entry(table, entry)
        linked_lists.unlink_item(table.by_key, _get_bucket(table, code), entry)
        free_list.release_slot(table.free_list, entry)
        if code < 0:
            table.dropped_codes[table.dropped_count[0]] = code
            table.dropped_count[0] += 1


@kernel
def _rehash_entries(table: ChangeTable) -> None:
    for entry in table.by_seq.head:
        while entry != NONE:
            linked_lists.push_front(table.by_key, _get_bucket(table, table.key_code[entry]), entry)
            entry = table.by_seq.next[entry]
