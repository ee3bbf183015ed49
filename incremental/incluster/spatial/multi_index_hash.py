"""Multi-index hashing (Norouzi, Punjani and Fleet, 2012), for any radius of `bit_hamming`.

Each of m tables is keyed on a different block of the bits. If two points differ in at most r bits, then for some i,
their blocks i differ in at most (r - i) // m bits. A query probes all those keys, unless a scan costs less.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from incluster.data_structures.growth import grow_fields
from incluster.metrics.bit_hamming import split_integers
from incluster.metrics.embedding import Embedding
from incluster.metrics.formulas import count_set_bits
from incluster.metrics.metric_space import MetricSpace, create_metric_space, get_coordinate
from incluster.runtime.arrays import (
    NONE,
    Int32Array,
    Int32Array2D,
    Int64Array,
    Int64Array2D,
    create_int32_array,
)
from incluster.runtime.compiler_hints import prefetch
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.spatial.index import CandidateSearch, NeighborIndex
from incluster.spatial.postings import START, STOP, Postings, append_posting, create_postings, remove_posting

_MIN_SITES_FOR_LONG_KEYS = 4096
_MIN_TABLE_COUNT, _MAX_TABLE_COUNT = 4, 16
_PROBE_COST = 16
"""The cost of reaching a bucket, in comparisons of a scan."""
_QUERIES_PER_TASK = 8192


@cache_unboxing
class HashTables(NamedTuple):
    """A site's *code* is its integers, each cut to `integer_bits` bits, concatenated into words."""

    integer_bits: int  # 8, 16, 32 or 64.
    key_bits: int  # 8 or 16.
    table_count: int
    flips: Int32Array  # All keys, sorted by their number of set bits.
    flip_counts: Int32Array  # Per number of bits, how many `flips` have at most that many.
    postings: Postings  # Of all tables. The word of a posting is the XOR of the words of its code.
    code: Int64Array2D  # Per site.
    is_indexed: Int32Array  # Per site.


class MultiIndexHash(NeighborIndex):
    def __init__(self, embedding: Embedding, search_radius: float) -> None:
        super().__init__(embedding)
        self._max_table_count = max(math.ceil(min(search_radius, _MAX_TABLE_COUNT)), _MIN_TABLE_COUNT)
        self.tables = self._build_tables(create_metric_space(*embedding), create_int32_array())

    def add_sites(self, space: MetricSpace, sites: Int32Array) -> None:
        if len(space.rank) > len(self.tables.code):
            self.tables = grow_fields(self.tables, len(space.rank), "code", "is_indexed")
        if not add_sites(self.tables, space, sites):
            self.tables.is_indexed[sites] = True
            self.tables = self._build_tables(space, self._list_sites())

    def remove_sites(self, sites: Int32Array) -> None:
        _remove_sites(self.tables, sites)

    def query_site_radius(self, space: MetricSpace, site: int, search_radius: float, out: Int32Array2D) -> int:
        return query_site_radius(self.tables, site, search_radius, out)

    def query_sites(self, space: MetricSpace, sites: Int32Array, search_radius: float) -> CandidateSearch:
        return self._create_search(sites, False, search_radius)

    def query_pairs(self, space: MetricSpace, search_radius: float) -> CandidateSearch:
        return self._create_search(self._list_sites(), True, search_radius)

    def query_point(self, space: MetricSpace, point: Any, search_radius: float) -> Int32Array:
        tables, code = self.tables, self._encode_point(point)
        max_distance = _to_max_distance(math.nextafter(search_radius, math.inf))

        def fill_pairs(start: int, stop: int, out: Int32Array2D) -> tuple[int, int]:
            pair_count = _query_code(tables, code, 0, len(tables.code), max_distance, out)
            return (0, start) if pair_count == NONE else (pair_count, stop)

        return np.concatenate([pairs[:, 1].copy() for pairs in CandidateSearch(fill_pairs, 1, 1).iter_chunks(0, 1)])

    def estimate_nearest_sites(self, space: MetricSpace, point: Any, min_count: int) -> Int32Array:
        radius = self.tables.table_count - 1
        while len(sites := self.query_point(space, point, radius)) < min_count and radius < 64 * len(point):
            radius += max(self.tables.table_count, radius // 2)
        return sites

    def _encode_point(self, point: Any) -> Int64Array:
        """The bits that a code omits are 0 in every site, so the distance between codes is a lower bound."""
        code = np.zeros(self.tables.code.shape[1], np.int64)
        for axis, half in enumerate(split_integers(point).tolist()):
            _set_half(code, self.tables.integer_bits, axis, int(half))
        return code

    def _list_sites(self) -> Int32Array:
        return np.flatnonzero(self.tables.is_indexed).astype(np.int32)

    def _create_tables(self, integer_bits: int, site_count: int, site_capacity: int) -> HashTables:
        code_bits = integer_bits * self.embedding.dimension // 2
        key_bits = 16 if site_count >= _MIN_SITES_FOR_LONG_KEYS and code_bits > 16 else 8
        return HashTables(
            integer_bits,
            key_bits,
            min(code_bits // key_bits, self._max_table_count),
            *_list_flips(key_bits),
            postings=create_postings(np.zeros(0, np.int64)),
            code=np.zeros((site_capacity, math.ceil(code_bits / 64)), np.int64),
            is_indexed=create_int32_array(site_capacity),
        )

    def _build_tables(self, space: MetricSpace, sites: Int32Array) -> HashTables:
        tables = self._create_tables(_measure_integer_bits(space, sites), len(sites), len(space.rank))
        list_sizes = np.zeros(tables.table_count << tables.key_bits, np.int64)
        _encode_sites(tables, space, sites, list_sizes)
        tables = tables._replace(postings=create_postings(list_sizes))
        for table in range(tables.table_count):  # One table at a time, whose list ends then stay in the cache.
            _fill_table(tables, table, sites)
        tables.is_indexed[sites] = True
        return tables

    def _create_search(self, sites: Int32Array, is_self_join: bool, search_radius: float) -> CandidateSearch:
        tables, max_distance = self.tables, _to_max_distance(search_radius)

        def fill_pairs(start: int, stop: int, out: Int32Array2D) -> tuple[int, int]:
            pair_count, query_count = _query_sites(tables, sites[start:stop], is_self_join, max_distance, out)
            return pair_count, start + query_count

        return CandidateSearch(fill_pairs, len(sites), _QUERIES_PER_TASK)


@cache
def _list_flips(key_bits: int) -> tuple[Int32Array, Int32Array]:
    bit_counts = np.bitwise_count(np.arange(1 << key_bits))
    return bit_counts.argsort(kind="stable").astype(np.int32), np.bincount(bit_counts).cumsum().astype(np.int32)


@kernel
def _to_max_distance(search_radius: float) -> int:
    """Return the greatest integer below `search_radius`. An edge is strictly shorter, and each bit costs probes."""
    return math.ceil(min(search_radius, 1e15)) - 1


@kernel
def _measure_integer_bits(space: MetricSpace, sites: Int32Array) -> int:
    """Return the least of 8, 16, 32 and 64 bits that holds every integer of `sites`."""
    max_half = 0.0
    for site in sites:
        for axis in range(0, space.coords64.shape[1], 2):
            if get_coordinate(space, site, axis + 1):
                return 64
            max_half = max(max_half, get_coordinate(space, site, axis))
    return 8 if max_half < 2**8 else 16 if max_half < 2**16 else 32


@kernel
def _set_half(code: Int64Array, integer_bits: int, axis: int, half: int) -> None:
    if axis % 2 == 0 or integer_bits == 64:
        position = axis // 2 * integer_bits + axis % 2 * 32
        code[position // 64] |= np.int64(half & ((1 << min(integer_bits, 32)) - 1)) << (position % 64)


@kernel
def _encode_site(tables: HashTables, space: MetricSpace, site: int) -> None:
    tables.code[site, :] = 0
    for axis in range(space.coords64.shape[1]):
        _set_half(tables.code[site], tables.integer_bits, axis, int(get_coordinate(space, site, axis)))


@kernel
def _encode_sites(tables: HashTables, space: MetricSpace, sites: Int32Array, list_sizes: Int64Array) -> None:
    for site in sites:
        _encode_site(tables, space, site)
        for table in range(tables.table_count):
            list_sizes[_get_bucket(tables, tables.code[site], table)] += 1


@kernel
def _get_bucket(tables: HashTables, code: Int64Array, table: int) -> int:
    position = table * tables.key_bits
    return (table << tables.key_bits) | (int(code[position >> 6]) >> (position & 63)) & ((1 << tables.key_bits) - 1)


@kernel
def _fold_words(code: Int64Array) -> int:
    """The distance between two folded codes is a lower bound on that between the codes."""
    word = 0
    for index in range(len(code)):
        word ^= int(code[index])
    return word


@kernel
def _append_site(tables: HashTables, table: int, site: int) -> bool:
    code = tables.code[site]
    return append_posting(tables.postings, _get_bucket(tables, code, table), site, _fold_words(code))


@kernel
def _fill_table(tables: HashTables, table: int, sites: Int32Array) -> None:
    for site in sites:
        _append_site(tables, table, site)


@kernel
def add_sites(tables: HashTables, space: MetricSpace, sites: Int32Array) -> bool:
    """Return False if `tables` must be rebuilt."""
    if _measure_integer_bits(space, sites) > tables.integer_bits:
        return False
    for site in sites:
        _encode_site(tables, space, site)
        tables.is_indexed[site] = True
        _prefetch_lists(tables, tables.code[site])
        for table in range(tables.table_count):
            if not _append_site(tables, table, site):
                return False
    return True


@kernel
def _remove_sites(tables: HashTables, sites: Int32Array) -> None:
    for site in sites:
        tables.is_indexed[site] = False
        for table in range(tables.table_count):
            remove_posting(tables.postings, _get_bucket(tables, tables.code[site], table), site)


@kernel
def query_site_radius(tables: HashTables, site: int, search_radius: float, out: Int32Array2D) -> int:
    return _query_code(tables, tables.code[site], site, len(tables.code), _to_max_distance(search_radius), out)


@kernel(nogil=True)
def _query_sites(
    tables: HashTables, sites: Int32Array, is_self_join: bool, max_distance: int, out: Int32Array2D
) -> tuple[int, int]:
    """Return the numbers of pairs and of queries that fit in `out`."""
    pair_count = 0
    for index in range(len(sites)):
        _prefetch_lists(tables, tables.code[sites[min(index + 2, len(sites) - 1)]])
        site = sites[index]
        site_limit = site if is_self_join else len(tables.code)
        added_count = _query_code(tables, tables.code[site], site, site_limit, max_distance, out[pair_count:])
        if added_count == NONE:
            return pair_count, index
        pair_count += added_count
    return pair_count, len(sites)


@kernel
def _prefetch_lists(tables: HashTables, code: Int64Array) -> None:
    for table in range(tables.table_count):
        start = tables.postings.bounds[_get_bucket(tables, code, table), START]
        for offset in range(0, 24, 8):
            prefetch(tables.postings.word, start + offset)


@kernel
def _get_block_radius(tables: HashTables, table: int, max_distance: int) -> int:
    return min((max_distance - table) // tables.table_count, tables.key_bits)


@kernel(inline=False)
def _query_code(
    tables: HashTables, code: Int64Array, query_site: int, site_limit: int, max_distance: int, out: Int32Array2D
) -> int:
    """Pair `query_site` with the sites below `site_limit` within `max_distance` of `code`, as `query_site_radius`."""
    table_count, pair_count = min(tables.table_count, max_distance + 1), 0
    probe_count = table_count * tables.flip_counts[max(_get_block_radius(tables, 0, max_distance), 0)]
    if probe_count * (_PROBE_COST + (len(tables.code) >> tables.key_bits)) > site_limit * len(code):
        for site in range(site_limit):
            if _count_differing_bits(code, tables.code[site]) <= max_distance and tables.is_indexed[site]:
                pair_count = _append_pair(out, pair_count, query_site, site)
        return pair_count if pair_count <= len(out) else NONE
    postings, word = tables.postings, _fold_words(code)
    for table in range(table_count):
        for flip in tables.flips[: tables.flip_counts[_get_block_radius(tables, table, max_distance)]]:
            bounds = postings.bounds[_get_bucket(tables, code, table) ^ flip]
            words = postings.word[bounds[START] : bounds[STOP]]
            for index in range(len(words)):
                if count_set_bits(word ^ words[index]) <= max_distance:
                    site = postings.site[bounds[START] + index]
                    if site < site_limit and _is_first_match(tables, code, tables.code[site], table, max_distance):
                        pair_count = _append_pair(out, pair_count, query_site, site)
    return pair_count if pair_count <= len(out) else NONE


@kernel
def _is_first_match(tables: HashTables, code: Int64Array, other: Int64Array, table: int, max_distance: int) -> bool:
    """Return whether the codes are within `max_distance`, and no table before `table` has already paired them."""
    for earlier_table in range(table):
        difference = _get_bucket(tables, code, earlier_table) ^ _get_bucket(tables, other, earlier_table)
        if count_set_bits(difference) <= _get_block_radius(tables, earlier_table, max_distance):
            return False
    return _count_differing_bits(code, other) <= max_distance


@kernel
def _count_differing_bits(code: Int64Array, other: Int64Array) -> int:
    if len(code) == 1:  # The most common case is unrolled.
        return count_set_bits(code[0] ^ other[0])
    bit_count = 0
    for index in range(len(code)):
        bit_count += count_set_bits(code[index] ^ other[index])
    return bit_count


@kernel
def _append_pair(out: Int32Array2D, pair_count: int, query_site: int, site: int) -> int:
    """Count the pair even if it does not fit."""
    if pair_count < len(out):
        out[pair_count, 0], out[pair_count, 1] = query_site, site
    return pair_count + 1
