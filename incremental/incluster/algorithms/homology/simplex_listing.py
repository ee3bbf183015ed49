"""Listing of the whole filtration, as simplices of point keys."""

from collections.abc import Iterator
from itertools import combinations, product
from math import comb, prod

import numpy as np

from incluster.algorithms.homology import clique_enumeration, enclosing_balls, terms
from incluster.algorithms.homology.edges import EdgeTable, decode_vertices
from incluster.algorithms.homology.filtered_complex import FilteredComplex
from incluster.algorithms.homology.terms import TermList
from incluster.errors import LimitError
from incluster.runtime.arrays import NONE, Int32Array2D
from incluster.runtime.jit import kernel
from incluster.store import queries
from incluster.store.keys import Key, get_sort_key

Simplex = tuple[tuple[Key, ...], float]

_SIMPLEX_BYTES = 400


def list_simplices(filtered_complex: FilteredComplex) -> list[Simplex]:
    store, max_count = filtered_complex.store, filtered_complex.tables.budget_bytes // _SIMPLEX_BYTES
    sites = store.list_live_sites().tolist()
    keys = {site: store.get_row_keys(np.array(queries.list_rows_by_key(store, site))) for site in sites}
    site_simplices = [([site], 0.0) for site in sites] + _list_site_simplices(filtered_complex, max_count)
    max_size = filtered_complex.max_dim + 2
    multiplicities = ([len(keys[site]) for site in vertices] for vertices, _ in site_simplices)
    if sum(_count_point_simplices(counts, max_size) for counts in multiplicities) > max_count:
        raise _create_limit_error(max_count)
    point_simplices = [
        (value, len(simplex), sorted(map(get_sort_key, simplex)))
        for vertices, value in site_simplices
        for simplex in _expand_duplicates([keys[site] for site in vertices], max_size)
    ]
    return [(tuple(key for _, key in simplex), value) for value, _, simplex in sorted(point_simplices)]


def _create_limit_error(max_count: int) -> LimitError:
    return LimitError(f"there are more than {max_count:,} simplices to list; lower eps or max_dim, or raise max_edges")


def _list_site_simplices(filtered_complex: FilteredComplex, max_count: int) -> list[tuple[list[int], float]]:
    skeleton, edge_slots = filtered_complex.tables.skeleton, filtered_complex.tables.certificates.free_list
    search = clique_enumeration.create_clique_search(
        filtered_complex.max_dim, lists_all_simplices=True, capacity=max_count + 1
    )
    edges, simplices = skeleton.edges, search.simplices
    is_allocated = np.ones(len(edges.length), bool)
    is_allocated[edge_slots.slots[edge_slots.allocated_count.item() :]] = False
    clique_enumeration.enumerate_blocks(skeleton, search, np.flatnonzero(is_allocated).astype(np.int32))
    if not terms.get_free_capacity(simplices):
        raise _create_limit_error(max_count)
    count = simplices.size.item()
    simplices.value[:count] = edges.length[simplices.simplex[:count, 0]]
    if filtered_complex.is_cech:
        enclosing_balls.assign_simplex_values(edges, filtered_complex.ball_solver, simplices)
    sites = np.full((count, filtered_complex.max_dim + 2), NONE, np.int32)
    _decode_simplices(edges, simplices, sites)
    rows = zip(sites.tolist(), simplices.value[:count].tolist(), strict=True)
    return [([site for site in row if site != NONE], value) for row, value in rows if value < np.inf]


def _list_duplicate_counts(multiplicities: list[int], max_size: int) -> list[tuple[int, ...]]:
    """List the ways to choose how many points each site contributes: at least one, and at most `max_size` in total."""
    choices = (range(1, min(multiplicity, max_size - len(multiplicities) + 1) + 1) for multiplicity in multiplicities)
    return [counts for counts in product(*choices) if sum(counts) <= max_size]


def _count_point_simplices(multiplicities: list[int], max_size: int) -> int:
    choices = _list_duplicate_counts(multiplicities, max_size)
    return sum(prod(map(comb, multiplicities, counts, strict=True)) for counts in choices)


def _expand_duplicates(keys_by_site: list[list[Key]], max_size: int) -> Iterator[tuple[Key, ...]]:
    for counts in _list_duplicate_counts([len(keys) for keys in keys_by_site], max_size):
        for subsets in product(*map(combinations, keys_by_site, counts, strict=True)):
            yield sum(subsets, ())


@kernel
def _decode_simplices(edges: EdgeTable, simplices: TermList, sites: Int32Array2D) -> None:
    for index in range(len(sites)):
        decode_vertices(edges, simplices.simplex[index], sites[index])
