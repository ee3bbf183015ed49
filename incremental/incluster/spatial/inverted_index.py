"""An inverted index of sparse rows, for any radius.

A query sums its overlap with other sites along the posting lists of its columns. As in MaxScore, it skips the lists
that are longest for their mass, and bounds what they could add. Two columns may share a list, and the postings of a
removed site stay until the next rebuild: either can only overstate an overlap.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from incluster.data_structures.growth import grow_fields
from incluster.metrics.embedding import Embedding
from incluster.metrics.metric_space import MetricSpace
from incluster.metrics.sparse_formulas import EntryPool, SparseRow, get_row
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, Int32Array2D, Int64Array
from incluster.runtime.compiler_hints import prefetch
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing, pass_by_value
from incluster.spatial import overlap_bounds
from incluster.spatial.index import CandidateSearch, NeighborIndex
from incluster.spatial.overlap_bounds import (
    compute_overlap,
    compute_required_overlap,
    has_squared_norm,
    measure_row,
    to_weight,
)
from incluster.spatial.postings import START, STOP, Postings, append_posting, create_postings, get_list_size

_SKIPPED_SHARE = 0.7
"""The share of the required overlap that skipped lists may account for. A greater one gives more false candidates."""
_COST_LEVELS = 64
_SKIPPED_SLOTS = 1024
_MIN_OVERLAP = 1e-300
"""Added to each overlap, so that a site that a query has reached is never at 0."""
_QUERIES_PER_TASK = 1024


@cache_unboxing
class _Tables(NamedTuple):
    kind: int
    postings: Postings  # The word of a posting is the bits of its weight. The number of buckets is a power of 2.
    mass: Float64Array  # Per site; NaN if it is not in the index.
    scale: Float64Array  # Per site.
    min_mass: Float64Array  # One element: a lower bound on `mass`.


@cache_unboxing
class _Scratch(NamedTuple):
    overlap: Float64Array  # Per site; 0 between queries.
    reached_sites: Int32Array
    level_mass: Float64Array
    skipped_weight: Float64Array  # By the low bits of the column; 0 between queries.


@pass_by_value
class _Query(NamedTuple):
    row: SparseRow
    mass: float
    scale: float


def _create_scratch(site_capacity: int) -> _Scratch:
    return _Scratch(
        np.zeros(site_capacity), np.empty(site_capacity + 1, np.int32), np.empty(_COST_LEVELS), np.zeros(_SKIPPED_SLOTS)
    )


class InvertedIndex(NeighborIndex):
    def __init__(self, embedding: Embedding, kind: int) -> None:
        super().__init__(embedding)
        self._tables = _Tables(
            kind, create_postings(np.zeros(1, np.int64)), np.zeros(0), np.zeros(0), np.full(1, math.inf)
        )
        self._scratch = _create_scratch(0)
        self._remaining_updates = 0  # Until the next rebuild, which resizes the table and discards stale postings.
        self._has_sorted_lists = True

    def add_sites(self, space: MetricSpace, sites: Int32Array) -> None:
        if len(space.rank) > len(self._tables.mass):
            self._tables = grow_fields(self._tables, len(space.rank), "scale", mass=math.nan)
            self._scratch = _create_scratch(len(space.rank))
        self._remaining_updates -= len(sites)
        self._has_sorted_lists = False
        if self._remaining_updates < 0 or not _add_rows(self._tables, space.pool, sites):
            self._tables.mass[sites] = 0.0
            self._rebuild_tables(space.pool)

    def remove_sites(self, sites: Int32Array) -> None:
        self._tables.mass[sites] = math.nan
        self._remaining_updates -= len(sites)

    def query_site_radius(self, space: MetricSpace, site: int, search_radius: float, out: Int32Array2D) -> int:
        return _query_site(self._tables, self._scratch, space.pool, site, False, search_radius, out)

    def query_sites(self, space: MetricSpace, sites: Int32Array, search_radius: float) -> CandidateSearch:
        return self._create_search(space.pool, sites, False, search_radius)

    def query_pairs(self, space: MetricSpace, search_radius: float) -> CandidateSearch:
        if not self._has_sorted_lists:
            self._rebuild_tables(space.pool)
        return self._create_search(space.pool, self._list_sites(), True, search_radius)

    def query_point(self, space: MetricSpace, point: Any, search_radius: float) -> Int32Array:
        scratch, site_capacity = self._scratch, len(self._tables.mass)
        count = _find_candidates(self._tables, scratch, space.pool, point.get_row(), site_capacity, search_radius)
        return scratch.reached_sites[:count].copy()

    def estimate_nearest_sites(self, space: MetricSpace, point: Any, min_count: int) -> Int32Array:
        tables, scratch = self._tables, _create_scratch(len(self._tables.mass))
        _accumulate_all_overlaps(tables, scratch, point.get_row())
        sites = self._list_sites()
        if len(sites) <= min_count:
            return sites
        differences = tables.mass[sites] - 2 * scratch.overlap[sites]
        return sites[differences.argpartition(min_count)[:min_count]]

    def _list_sites(self) -> Int32Array:
        return np.flatnonzero(self._tables.mass >= 0).astype(np.int32)

    def _rebuild_tables(self, pool: EntryPool) -> None:
        sites = self._list_sites()
        entry_count = int(np.diff(pool.extents[sites]).sum())
        list_sizes = np.zeros(1 << min(self.embedding.dimension - 1, entry_count // 4).bit_length(), np.int64)
        _count_postings(pool, sites, list_sizes)
        tables = self._tables._replace(postings=create_postings(list_sizes), min_mass=np.full(1, math.inf))
        _add_rows(tables, pool, sites)
        self._tables, self._remaining_updates = tables, len(sites) + 16
        self._has_sorted_lists = True

    def _create_search(self, pool: EntryPool, sites: Int32Array, is_self_join: bool, radius: float) -> CandidateSearch:
        tables = self._tables

        def fill_pairs(start: int, stop: int, out: Int32Array2D) -> tuple[int, int]:
            scratch = _create_scratch(len(tables.mass))
            pair_count, query_count = _query_sites(tables, scratch, pool, sites[start:stop], is_self_join, radius, out)
            return pair_count, start + query_count

        return CandidateSearch(fill_pairs, len(sites), _QUERIES_PER_TASK)


@kernel
def _count_postings(pool: EntryPool, sites: Int32Array, list_sizes: Int64Array) -> None:
    for site in sites:
        for column in get_row(pool, site).columns:
            list_sizes[column & (len(list_sizes) - 1)] += 1


@kernel
def _get_bucket(tables: _Tables, column: int) -> int:
    return column & (len(tables.postings.bounds) - 1)


@kernel
def _add_rows(tables: _Tables, pool: EntryPool, sites: Int32Array) -> bool:
    """Return False if the pool of postings is full."""
    for site in sites:
        row = get_row(pool, site)
        mass, scale = measure_row(tables.kind, row)
        tables.mass[site], tables.scale[site], tables.min_mass[0] = mass, scale, min(tables.min_mass[0], mass)
        for entry in range(len(row.columns)):
            word = int(np.float64(to_weight(tables.kind, row.values[entry], scale)).view(np.int64))
            if not append_posting(tables.postings, _get_bucket(tables, row.columns[entry]), site, word):
                return False
    return True


@kernel(nogil=True)
def _query_sites(
    tables: _Tables,
    scratch: _Scratch,
    pool: EntryPool,
    sites: Int32Array,
    is_self_join: bool,
    radius: float,
    out: Int32Array2D,
) -> tuple[int, int]:
    """Return the numbers of pairs and of queries that fit in `out`."""
    pair_count = 0
    for index in range(len(sites)):
        added_count = _query_site(tables, scratch, pool, sites[index], is_self_join, radius, out[pair_count:])
        if added_count == NONE:
            return pair_count, index
        pair_count += added_count
    return pair_count, len(sites)


@kernel
def _query_site(
    tables: _Tables, scratch: _Scratch, pool: EntryPool, site: int, is_self_join: bool, radius: float, out: Int32Array2D
) -> int:
    site_limit = site if is_self_join else len(tables.mass)
    count = _find_candidates(tables, scratch, pool, get_row(pool, site), site_limit, radius)
    if count > len(out):
        return NONE
    for index in range(count):
        out[index, 0], out[index, 1] = site, scratch.reached_sites[index]
    return count


@kernel(inline=False)
def _find_candidates(
    tables: _Tables, scratch: _Scratch, pool: EntryPool, row: SparseRow, site_limit: int, radius: float
) -> int:
    """Put the candidates below `site_limit` in `scratch.reached_sites`, and return their number.

    Unless `site_limit` is the capacity, the lists must be sorted by site.
    """
    query_mass, scale = measure_row(tables.kind, row)
    query = _Query(row, query_mass, scale)
    bound = overlap_bounds.create_overlap_bound(tables.kind, query_mass, radius)
    max_skipped_overlap = _SKIPPED_SHARE * max(compute_required_overlap(bound, query_mass, 0.0), 0.0)
    max_skipped_mass = (max_skipped_overlap / np.sqrt(query_mass)) ** 2 if bound.is_squared else max_skipped_overlap
    level_limit, skipped_mass = _select_skipped_levels(tables, scratch.level_mass, query, max_skipped_mass)
    reached_count = _accumulate_overlaps(tables, scratch, query, level_limit, site_limit)
    min_overlap = overlap_bounds.compute_min_required_overlap(bound, tables.min_mass[0], skipped_mass)
    needs_overlap, candidate_count = min_overlap > 0, 0  # Otherwise, rows of low mass are near with no shared column.
    for index in range(reached_count if needs_overlap else site_limit):
        site = scratch.reached_sites[index] if needs_overlap else index
        overlap, scratch.overlap[site] = scratch.overlap[site], 0.0
        if overlap >= min_overlap and overlap >= compute_required_overlap(bound, tables.mass[site], skipped_mass):
            overlap += _bound_skipped_overlap(tables.kind, scratch, get_row(pool, site), tables.scale[site])
            scratch.reached_sites[candidate_count] = site
            candidate_count += int(overlap >= compute_required_overlap(bound, tables.mass[site], 0.0))
    for column in row.columns:
        scratch.skipped_weight[column & (_SKIPPED_SLOTS - 1)] = 0.0
    return candidate_count


@kernel
def _bound_skipped_overlap(kind: int, scratch: _Scratch, row: SparseRow, scale: float) -> float:
    """Bound the overlap of `row` with the skipped entries. That takes a tenth of the time of a distance."""
    overlap = 0.0
    for entry in range(len(row.columns)):
        skipped_weight = scratch.skipped_weight[row.columns[entry] & (_SKIPPED_SLOTS - 1)]
        overlap += compute_overlap(has_squared_norm(kind), skipped_weight, to_weight(kind, row.values[entry], scale))
    return overlap


@kernel
def _measure_entry(tables: _Tables, query: _Query, entry: int) -> tuple[float, float, int]:
    """Return an entry's weight, mass and *cost level*: about 2 log₂ of its list's size per share of the mass."""
    weight = to_weight(tables.kind, query.row.values[entry], query.scale)
    mass = compute_overlap(has_squared_norm(tables.kind), weight, weight)
    list_size = get_list_size(tables.postings, _get_bucket(tables, query.row.columns[entry]))
    cost_bits = int(np.float64(np.float64(list_size * query.mass) / mass).view(np.int64))
    return weight, mass, min(max((cost_bits >> 51) - 2 * 1023, 0), _COST_LEVELS - 1)


@kernel
def _select_skipped_levels(
    tables: _Tables, level_mass: Float64Array, query: _Query, max_mass: float
) -> tuple[int, float]:
    """Return the lowest cost level from which the entries of `query` have at most `max_mass`, and their mass."""
    level_mass[:] = 0.0
    for entry in range(len(query.row.columns)):
        _, mass, level = _measure_entry(tables, query, entry)
        level_mass[level] += mass
        start = tables.postings.bounds[_get_bucket(tables, query.row.columns[entry]), START]
        prefetch(tables.postings.site, start)
        prefetch(tables.postings.word, start)
    level, skipped_mass = _COST_LEVELS, 0.0
    while level > 0 and skipped_mass + level_mass[level - 1] <= max_mass:
        level -= 1
        skipped_mass += level_mass[level]
    return level, skipped_mass


@kernel
def _accumulate_all_overlaps(tables: _Tables, scratch: _Scratch, row: SparseRow) -> None:
    mass, scale = measure_row(tables.kind, row)
    _accumulate_overlaps(tables, scratch, _Query(row, mass, scale), _COST_LEVELS, len(tables.mass))


@kernel(inline=False)
def _accumulate_overlaps(tables: _Tables, scratch: _Scratch, query: _Query, level_limit: int, site_limit: int) -> int:
    """Sum the overlaps in the lists below `level_limit`, and return the number of `scratch.reached_sites`."""
    postings, is_squared, reached_count = tables.postings, has_squared_norm(tables.kind), 0
    overlaps, reached_sites = scratch.overlap, scratch.reached_sites
    for entry in range(len(query.row.columns)):
        (weight, _, level), column = _measure_entry(tables, query, entry), query.row.columns[entry]
        if level >= level_limit:
            scratch.skipped_weight[column & (_SKIPPED_SLOTS - 1)] += weight
            continue
        bounds = postings.bounds[_get_bucket(tables, column)]
        sites, words = postings.site[bounds[START] : bounds[STOP]], postings.word[bounds[START] : bounds[STOP]]
        for index in range(len(sites)):
            site = np.uint32(sites[index])  # An unsigned index needs no check for wraparound.
            if site >= site_limit:
                break
            overlap, other_weight = overlaps[site], float(np.int64(words[index]).view(np.float64))
            reached_sites[np.uint32(reached_count)] = site
            reached_count += int(overlap == 0)
            overlaps[site] = overlap + (compute_overlap(is_squared, weight, other_weight) + _MIN_OVERLAP)
    return reached_count
