"""The entries of a sparse store's sites. They are appended to a pool, which is compacted when it is full."""

import numpy as np

from incluster.data_structures.free_list import FreeList
from incluster.metrics.sparse_formulas import EntryPool
from incluster.metrics.sparse_rows import SparseRows
from incluster.runtime.arrays import Float64Array2D, Int32Array, compute_grown_capacity, grow_array


def get_site_rows(pool: EntryPool, sites: Int32Array, dimension: int) -> SparseRows:
    """The result shares the pool's entries, and stays valid since those are never overwritten."""
    return SparseRows(pool.extents.take(sites, axis=0), pool.columns, pool.values, dimension)


def compact_pool(pool: EntryPool, free_list: FreeList, extra_count: int) -> tuple[EntryPool, int]:
    """Return a pool of only the allocated sites, with capacity for `extra_count` more entries, and its end."""
    is_allocated = np.ones(len(pool.extents), bool)
    is_allocated[free_list.slots[free_list.allocated_count.item() :]] = False
    sites = np.flatnonzero(is_allocated).astype(np.int32)
    offsets, columns, values = get_site_rows(pool, sites, 0).copy_entries()
    extents = np.zeros_like(pool.extents)
    extents[sites, 0], extents[sites, 1] = offsets[:-1], offsets[1:]
    # The term for the sites amortizes this pass even if few of them have entries.
    capacity = compute_grown_capacity(len(columns) + extra_count) + len(extents) // 4
    return EntryPool(pool.kind, extents, grow_array(columns, capacity), grow_array(values, capacity)), len(columns)


def write_entries(pool: EntryPool, start: int, rows: SparseRows) -> Float64Array2D:
    """Copy all entries of `rows` to `start`, and return their extents, which `set_site` takes as their points."""
    pool.columns[start : start + len(rows.columns)] = rows.columns
    pool.values[start : start + len(rows.values)] = rows.values
    return (rows.extents + start).astype(np.float64)
