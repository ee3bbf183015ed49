"""Neighbor search under a sparse matrix of distances. The matrix and the hash table of sites are the index."""

from collections.abc import Iterator

import numpy as np

from incluster.metrics.metric_space import get_coordinate, get_coordinates
from incluster.metrics.ranks import compute_point_rank
from incluster.metrics.sparse_precomputed import SparseDistances
from incluster.runtime.arrays import NONE, Float64Array, Int32Array
from incluster.runtime.jit import kernel
from incluster.store.edge_search import EdgeList, allocate_edge_list
from incluster.store.mutations import StoreArrays, find_site

_SITES_PER_CHUNK = 4096
_MAX_ROWS_PER_NEW_SITE = 256
"""Up to this ratio, a table of every row's site is cheaper than a search for each new site."""


def find_row_neighbors(
    arrays: StoreArrays, seed: int, graph: SparseDistances, row: int
) -> tuple[Int32Array, Float64Array]:
    """Return the live sites at a finite distance from `row`, including its own, and their distances."""
    edges = _list_row_edges(arrays, seed, graph, row, NONE, np.inf)
    return edges.pairs[:, 1].copy(), edges.lengths


def query_site_edges(
    arrays: StoreArrays, seed: int, graph: SparseDistances, site: int, eps: float, out: EdgeList
) -> int:
    """Write the edges of `site` to `out` in O(degree). Return their number, or `NONE` if `out` is too small."""
    return _query_row(arrays, seed, graph, int(get_coordinate(arrays.space, site, 0)), site, eps, np.empty(1), out)


def search_edges(
    arrays: StoreArrays, seed: int, graph: SparseDistances, new_sites: Int32Array, eps: float, budget: int
) -> list[EdgeList] | None:
    """Return each edge of `new_sites` once, or None if there are more than `budget`."""
    chunks, is_new = [], np.zeros(len(arrays.space.rank), bool)
    is_new[new_sites] = True
    if _MAX_ROWS_PER_NEW_SITE * len(new_sites) >= len(graph.offsets) + len(is_new):
        candidates = _iter_entries(arrays, graph, new_sites)
    else:
        rows_and_sites = zip(_get_rows(arrays, new_sites).tolist(), new_sites.tolist(), strict=True)
        candidates = (_list_row_edges(arrays, seed, graph, row, site, eps) for row, site in rows_and_sites)
    for pairs, lengths in candidates:
        sources, targets = pairs.T
        indices = np.flatnonzero((targets != NONE) & (lengths < eps) & (~is_new[targets] | (sources < targets)))
        chunks.append(EdgeList(pairs.take(indices, axis=0), lengths[indices]))
        if (budget := budget - len(indices)) < 0:
            return None
    return chunks


def _iter_entries(arrays: StoreArrays, graph: SparseDistances, sites: Int32Array) -> Iterator[EdgeList]:
    """Yield all entries in the rows of `sites`. The target is `NONE` if the entry's column has no live site."""
    live_sites = np.flatnonzero(arrays.sites.multiplicity > 0).astype(np.int32)
    site_of_row = np.full(len(graph.offsets) - 1, NONE, np.int32)
    site_of_row[_get_rows(arrays, live_sites)] = live_sites
    for start in range(0, len(sites), _SITES_PER_CHUNK):
        sources = sites[start : start + _SITES_PER_CHUNK]
        rows = _get_rows(arrays, sources)
        degrees = graph.offsets[rows + 1] - graph.offsets[rows]
        entries = np.repeat(graph.offsets[rows + 1] - degrees.cumsum(), degrees) + np.arange(degrees.sum())
        pairs = np.column_stack([sources.repeat(degrees), site_of_row[graph.columns[entries]]])
        yield EdgeList(pairs, graph.distances[entries])


def _get_rows(arrays: StoreArrays, sites: Int32Array) -> Int32Array:
    return get_coordinates(arrays.space, sites)[:, 0].astype(np.int32)


def _list_row_edges(
    arrays: StoreArrays, seed: int, graph: SparseDistances, row: int, site: int, eps: float
) -> EdgeList:
    out = allocate_edge_list(graph.offsets.item(row + 1) - graph.offsets.item(row))
    count = _query_row(arrays, seed, graph, row, site, eps, np.empty(1), out)
    return EdgeList(out.pairs[:count], out.lengths[:count])


@kernel
def _query_row(
    arrays: StoreArrays,
    seed: int,
    graph: SparseDistances,
    row: int,
    site: int,
    eps: float,
    point_buffer: Float64Array,
    out: EdgeList,
) -> int:
    """Pair `site` with each other live site within `eps` of `row`. Return the count, or `NONE` if it may not fit."""
    if graph.offsets[row + 1] - graph.offsets[row] > len(out.lengths):
        return NONE
    count = 0
    for entry in range(graph.offsets[row], graph.offsets[row + 1]):
        if graph.distances[entry] < eps:
            point_buffer[0] = graph.columns[entry]
            target = find_site(arrays, point_buffer, compute_point_rank(seed, point_buffer))
            out.pairs[count, 0], out.pairs[count, 1], out.lengths[count] = site, target, graph.distances[entry]
            count += target != NONE and target != site
    return count
