"""The row table and the site table, as structures of arrays with chained hash indexes."""

from typing import NamedTuple

import numpy as np

from incluster.data_structures import free_list, linked_lists, stack
from incluster.data_structures.free_list import FreeList
from incluster.data_structures.growth import grow_fields
from incluster.data_structures.linked_lists import LinkedLists
from incluster.data_structures.stack import Stack
from incluster.metrics.ranks import hash_int64
from incluster.runtime.arrays import (
    NONE,
    Float64Array,
    Int32Array,
    Int64Array,
    Int64Ref,
    create_int32_array,
    create_ref,
)
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing


@cache_unboxing
class RowTable(NamedTuple):
    """Points in insertion order. A removed row is a tombstone, with `~site` as its site, until `compact_rows`."""

    end: Int64Ref
    live_count: Int64Ref
    oldest_row: Int64Ref  # No earlier row is live.
    key_code: Int64Array
    site: Int32Array
    weight: Float64Array  # Empty until a point has a weight other than 1.
    by_key: LinkedLists  # A hash table of the live rows.
    by_site: LinkedLists  # The live rows at each site, by descending `link_sequence`.
    link_sequence: Int64Array  # The value of `link_count` when the row was added, or restored by a rollback.
    link_count: Int64Ref
    committed_end: Int64Ref  # Rows from this index on were added after the last commit.
    removed: Stack  # The rows removed since the last commit.


@cache_unboxing
class SiteTable(NamedTuple):
    """A site is live while its multiplicity is positive. Only a rollback makes a removed site live again."""

    multiplicity: Int32Array
    weight: Float64Array  # The multiplicity while `rows.weight` is empty. Otherwise, `WeightSums` updates it.
    by_rank: LinkedLists  # A hash table of the live sites.
    free_list: FreeList
    committed_count: Int64Ref  # Slots from this index on were allocated after the last commit.
    removed: Stack  # The sites removed since the last commit. Their edges remain until the next commit.
    retired: Stack  # Removed sites whose slots stay allocated, since a deferred listener may still read them.
    site_edge_count: Int64Ref  # Between live sites.
    point_edge_count: Int64Ref
    version: Int64Ref  # The number of commits.


def create_row_table() -> RowTable:
    return RowTable(
        end=create_ref(),
        live_count=create_ref(),
        oldest_row=create_ref(),
        key_code=np.zeros(0, np.int64),
        site=create_int32_array(),
        weight=np.zeros(0),
        by_key=linked_lists.create_linked_lists(1),
        by_site=linked_lists.create_linked_lists(),
        link_sequence=np.zeros(0, np.int64),
        link_count=create_ref(),
        committed_end=create_ref(),
        removed=stack.create_stack(),
    )


def create_site_table() -> SiteTable:
    return SiteTable(
        multiplicity=create_int32_array(),
        weight=np.zeros(0),
        by_rank=linked_lists.create_linked_lists(1),
        free_list=free_list.create_free_list(),
        committed_count=create_ref(),
        removed=stack.create_stack(),
        retired=stack.create_stack(),
        site_edge_count=create_ref(),
        point_edge_count=create_ref(),
        version=create_ref(),
    )


def grow_row_table(rows: RowTable, capacity: int) -> RowTable:
    optional_fields = ["weight"] if len(rows.weight) else []
    grown = grow_fields(rows, capacity, "key_code", "site", "link_sequence", "removed", *optional_fields)._replace(
        by_key=linked_lists.create_linked_lists(capacity, capacity),
        by_site=linked_lists.grow_linked_lists(rows.by_site, 0, capacity),
    )
    _rehash_rows(grown)
    return grown


def grow_site_table(sites: SiteTable, capacity: int, ranks: Int64Array) -> SiteTable:
    grown = grow_fields(sites, capacity, "multiplicity", "weight", "free_list", "removed", "retired")
    grown = grown._replace(by_rank=linked_lists.create_linked_lists(capacity, capacity))
    _rehash_sites(grown, ranks)
    return grown


@kernel
def count_live_sites(sites: SiteTable) -> int:
    return int(sites.free_list.allocated_count[0] - sites.removed.size[0] - sites.retired.size[0])


@kernel
def get_added_sites_slice(sites: SiteTable) -> slice:
    """Return the slice of `free_list.slots` that holds the sites added since the last commit."""
    return slice(sites.committed_count[0], sites.free_list.allocated_count[0])


@kernel
def get_hash_bucket(table: LinkedLists, hash_value: int) -> int:
    """Map the top 32 bits to a bucket by multiply-shift range reduction, which is much cheaper than a modulo."""
    return (((int(hash_value) >> 32) & 0xFFFFFFFF) * len(table.head)) >> 32


@kernel
def get_key_bucket(rows: RowTable, code: int) -> int:
    # Consecutive codes, the common case, share a cache line.
    bucket = get_hash_bucket(rows.by_key, hash_int64(code >> 4)) + (code & 15)
    return bucket if bucket < len(rows.by_key.head) else 0


@kernel
def find_row(rows: RowTable, code: int) -> int:
    """Return the live row whose key has `code`, or `NONE`."""
    row = rows.by_key.head[get_key_bucket(rows, code)]
    while row != NONE and rows.key_code[row] != code:
        row = rows.by_key.next[row]
    return int(row)


@kernel
def find_rows(rows: RowTable, codes: Int64Array, out: Int32Array) -> None:
    for index in range(len(codes)):
        out[index] = find_row(rows, codes[index])


@kernel
def link_row(rows: RowTable, row: int) -> None:
    linked_lists.push_front(rows.by_key, get_key_bucket(rows, rows.key_code[row]), row)
    linked_lists.push_front(rows.by_site, rows.site[row], row)
    rows.link_sequence[row] = rows.link_count[0]
    rows.link_count[0] += 1


@kernel
def unlink_row(rows: RowTable, row: int) -> None:
    linked_lists.unlink_item(rows.by_key, get_key_bucket(rows, rows.key_code[row]), row)
    linked_lists.unlink_item(rows.by_site, rows.site[row], row)


@kernel
def compact_rows(rows: RowTable) -> None:
    """Remove the tombstones. Call only between commits, since this renumbers the rows."""
    _compact_weights(rows)
    suffix_start, new_row = _find_live_suffix(rows), 0
    for row in range(suffix_start):
        if rows.site[row] >= 0:
            code, site = rows.key_code[row], rows.site[row]
            rows.key_code[new_row], rows.site[new_row] = code, site
            rows.link_sequence[new_row] = rows.link_sequence[row]
            _renumber_item(rows.by_key, get_key_bucket(rows, code), row, new_row)
            _renumber_item(rows.by_site, site, row, new_row)
            new_row += 1
    if suffix_start < rows.end[0]:
        _shift_suffix(rows, suffix_start, new_row)
    rows.end[0] = rows.committed_end[0] = rows.live_count[0]
    rows.oldest_row[0] = 0


@kernel
def _compact_weights(rows: RowTable) -> None:
    new_row = 0
    for row in range(min(rows.end[0], len(rows.weight))):
        rows.weight[new_row] = rows.weight[row]
        new_row += int(rows.site[row] >= 0)


@kernel
def _find_live_suffix(rows: RowTable) -> int:
    """Return the row after the last tombstone, or `end` if the rows from there are too few to pay for a shift."""
    start = rows.end[0]
    while start > 0 and rows.site[start - 1] >= 0:
        start -= 1
    list_count = len(rows.by_key.head) + len(rows.by_site.head)
    return int(start if 8 * (rows.end[0] - start) > list_count else rows.end[0])


@kernel
def _shift_suffix(rows: RowTable, start: int, new_start: int) -> None:
    """Move the rows from `start` on, which in a window are nearly all, by vectorized sequential passes."""
    old, new = slice(start, rows.end[0]), slice(new_start, rows.live_count[0])
    for column in (rows.key_code, rows.link_sequence):
        _copy_forward(column[old], column[new])
    _copy_renumbered(rows.site[old], rows.site[new], 0, 0)
    for lists in (rows.by_key, rows.by_site):
        _copy_renumbered(lists.head, lists.head, start, start - new_start)
        for links in (lists.next, lists.prev):
            _copy_renumbered(links[:new_start], links[:new_start], start, start - new_start)
            _copy_renumbered(links[old], links[new], start, start - new_start)


@kernel(inline=False)
def _copy_forward(source: Int64Array, destination: Int64Array) -> None:
    for index in range(len(source)):
        destination[index] = source[index]


@kernel(inline=False)
def _copy_renumbered(source: Int32Array, destination: Int32Array, first_row: int, offset: int) -> None:
    """Copy `source`, and subtract `offset` from the values that are at least `first_row`."""
    for index in range(len(source)):
        destination[index] = source[index] - (offset if source[index] >= np.int32(first_row) else 0)


@kernel
def _renumber_item(lists: LinkedLists, list_index: int, item: int, new_item: int) -> None:
    """Put `new_item` at the position of `item`. Unlike unlinking and linking, this waits for no random load."""
    predecessor, successor = lists.prev[item], lists.next[item]
    lists.prev[new_item], lists.next[new_item] = predecessor, successor
    if predecessor == NONE:
        lists.head[list_index] = new_item
    else:
        lists.next[predecessor] = new_item
    if successor != NONE:
        lists.prev[successor] = new_item


@kernel
def _rehash_rows(rows: RowTable) -> None:
    for row in range(rows.end[0]):
        if rows.site[row] >= 0:
            linked_lists.push_front(rows.by_key, get_key_bucket(rows, rows.key_code[row]), row)


@kernel
def _rehash_sites(sites: SiteTable, ranks: Int64Array) -> None:
    for site in range(len(sites.multiplicity)):
        if sites.multiplicity[site] > 0:
            linked_lists.push_front(sites.by_rank, get_hash_bucket(sites.by_rank, ranks[site]), site)
