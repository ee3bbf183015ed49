"""The keys in a partition's groups."""

import heapq
from itertools import batched, pairwise

import numpy as np

from incluster.algorithms.partition import Partition
from incluster.data_structures import linked_lists
from incluster.runtime.arrays import NONE, Int32Array, Int64Array
from incluster.runtime.jit import kernel
from incluster.store import queries
from incluster.store.keys import Key, find_min_key, get_sort_key
from incluster.store.least_keys import MAX_SCANNED_MULTIPLICITY
from incluster.store.store import Store
from incluster.store.tables import RowTable

_MAX_SORTED_RUN = 1 << 14
"""`sorted` holds the GIL and ignores signals, so a longer list is merged from runs."""


def list_group_keys(partition: Partition, store: Store, group: int) -> list[Key]:
    return store.get_row_keys(store.list_site_rows(_list_group_sites(partition, np.array([group], np.int32))))


def sort_groups_by_min_key(partition: Partition, store: Store, groups: list[int]) -> list[int]:
    """Sort `groups` in time proportional to their number of sites."""
    if len(groups) < 2:
        return groups
    group_array, min_codes = np.array(groups, np.int32), np.empty(len(groups), np.int64)
    if _find_min_codes(partition, store.rows, group_array, min_codes):
        return [groups[index] for index in min_codes.argsort().tolist()]
    return _sort_by_decoded_keys(partition, store, group_array)


def list_groups_by_min_key(partition: Partition, store: Store) -> Int32Array:
    """Return all groups, sorted. A scan of the rows is several times faster than a traversal of every group."""
    groups = np.flatnonzero(partition.point_count > 0).astype(np.int32)
    if store.key_encoder.surrogate_code_to_key:
        return np.array(_sort_by_decoded_keys(partition, store, groups), np.int32)
    min_code_of_group = np.full(groups.max(initial=NONE) + 1, np.iinfo(np.int64).max)
    _scan_min_codes(partition, store.rows, min_code_of_group)
    return groups[min_code_of_group[groups].argsort()]


def _list_group_sites(partition: Partition, groups: Int32Array) -> Int32Array:
    sites: Int32Array = np.empty(partition.site_count[groups].sum(), np.int32)
    linked_lists.collect_items(partition.members, groups, sites)
    return sites


def _sort_by_decoded_keys(partition: Partition, store: Store, groups: Int32Array) -> list[int]:
    keys = queries.find_representative_keys(store, _list_group_sites(partition, groups))
    bounds = [0, *partition.site_count[groups].cumsum().tolist()]
    min_keys = (get_sort_key(find_min_key(keys[start:stop])) for start, stop in pairwise(bounds))
    entries = ((*key, group) for key, group in zip(min_keys, groups.tolist(), strict=True))
    return [group for _, _, group in heapq.merge(*map(sorted, batched(entries, _MAX_SORTED_RUN, strict=False)))]


@kernel
def _find_min_codes(partition: Partition, rows: RowTable, groups: Int32Array, min_codes: Int64Array) -> bool:
    """Return False at a surrogate code, since those do not sort as their keys do, or at a site with many rows."""
    for index in range(len(groups)):
        site = partition.members.head[groups[index]]
        min_codes[index] = rows.key_code[rows.by_site.head[site]]
        while site != NONE:
            row = rows.by_site.head[site]
            while row != NONE:
                if rows.key_code[row] < 0 or partition.multiplicity[site] > MAX_SCANNED_MULTIPLICITY:
                    return False
                min_codes[index] = min(min_codes[index], rows.key_code[row])
                row = rows.by_site.next[row]
            site = partition.members.next[site]
    return True


@kernel
def _scan_min_codes(partition: Partition, rows: RowTable, min_code_of_group: Int64Array) -> None:
    for row in range(rows.end[0]):
        group = partition.group[rows.site[row]] if rows.site[row] >= 0 else NONE
        if group != NONE:
            min_code_of_group[group] = min(min_code_of_group[group], rows.key_code[row])
