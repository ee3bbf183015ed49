"""Posting lists: for each bucket of a hash table, its sites with one word each, contiguous in one pool.

A full list is relocated to the end of the pool. When the pool is full, the index that owns it builds a new one.
"""

from typing import NamedTuple

import numpy as np

from incluster.runtime.arrays import Int32Array, Int64Array, Int64Array2D, Int64Ref, create_ref
from incluster.runtime.jit import kernel

START, STOP, LIMIT = range(3)


class Postings(NamedTuple):
    """A list is from `bounds[bucket, START]` up to `bounds[bucket, STOP]`, and can grow up to `LIMIT`."""

    bounds: Int64Array2D
    pool_end: Int64Ref
    site: Int32Array
    word: Int64Array


def create_postings(expected_sizes: Int64Array) -> Postings:
    """Return empty lists with capacity for `expected_sizes`, and for a constant fraction more."""
    capacities = expected_sizes + (expected_sizes + 3) // 4
    bounds = np.empty((len(capacities), 3), np.int64)
    bounds[:, LIMIT] = limits = capacities.cumsum()
    bounds[:, START] = bounds[:, STOP] = limits - capacities
    pool_end = int(capacities.sum())
    pool_size = pool_end + pool_end // 2 + 1024
    return Postings(bounds, create_ref(pool_end), np.empty(pool_size, np.int32), np.empty(pool_size, np.int64))


@kernel
def get_list_size(postings: Postings, bucket: int) -> int:
    return int(postings.bounds[bucket, STOP] - postings.bounds[bucket, START])


@kernel
def append_posting(postings: Postings, bucket: int, site: int, word: int) -> bool:
    """Append in amortized O(1). If the pool is full, change nothing and return False."""
    if postings.bounds[bucket, STOP] == postings.bounds[bucket, LIMIT] and not _relocate_list(postings, bucket):
        return False
    index = postings.bounds[bucket, STOP]
    postings.site[index], postings.word[index] = site, word
    postings.bounds[bucket, STOP] += 1
    return True


@kernel
def remove_posting(postings: Postings, bucket: int, site: int) -> None:
    """Replace the posting of `site`, which must be in the list, by the last one."""
    index, last = postings.bounds[bucket, START], postings.bounds[bucket, STOP] - 1
    while postings.site[index] != site:
        index += 1
    postings.site[index], postings.word[index] = postings.site[last], postings.word[last]
    postings.bounds[bucket, STOP] = last


@kernel(inline=False)
def _relocate_list(postings: Postings, bucket: int) -> bool:
    bounds, size, start = postings.bounds[bucket], get_list_size(postings, bucket), postings.pool_end[0]
    limit = start + size + size // 2 + 2
    if limit > len(postings.site):
        return False
    for index in range(size):
        postings.site[start + index] = postings.site[bounds[START] + index]
        postings.word[start + index] = postings.word[bounds[START] + index]
    bounds[START], bounds[STOP], bounds[LIMIT], postings.pool_end[0] = start, start + size, limit, limit
    return True
