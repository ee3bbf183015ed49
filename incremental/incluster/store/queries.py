"""Read-only queries, which translate the store's sites into points and keys."""

import copy
import math
from datetime import datetime
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from incluster.errors import InputError, LimitError
from incluster.metrics import lower_bounds, metric_space
from incluster.metrics.base import Points
from incluster.metrics.formulas import PYTHON_METRIC
from incluster.metrics.sparse_precomputed import SparsePrecomputedMetric
from incluster.runtime.arrays import Float64Array, Int32Array, Int64Array, create_int32_array
from incluster.runtime.formatting import format_count
from incluster.store.columns import ColumnNames
from incluster.store.edge_search import EdgeList, EpsGraphConfig
from incluster.store.inputs import OBJECT_DIMENSION, read_point
from incluster.store.keys import Key, find_min_key, get_sort_key
from incluster.store.least_keys import MAX_SCANNED_MULTIPLICITY
from incluster.store.point_metadata import EMPTY_METADATA, PointMetadata
from incluster.store.sparse_graph_search import find_row_neighbors
from incluster.store.store import Store
from incluster.store.time_conversion import restore_time

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MAX_UNFILTERED_CANDIDATES = 32
"""Up to this many candidates get exact distances directly, without the lower-bound filter."""


def require_eps_graph(store: Store, operation: str) -> EpsGraphConfig:
    if store.graph_config is None:
        raise InputError(
            f"{operation} needs an ε-graph: create the engine with eps", advice="update_settings can add it"
        )
    return store.graph_config


def copy_site_points(store: Store, sites: Int32Array) -> Any:
    if store.point_format == "sparse":
        return store.get_sparse_rows(sites).to_matrix()
    points = store.get_site_points(sites)
    return copy.deepcopy(points) if store.dimension == OBJECT_DIMENSION else points


def get_point(store: Store, key: Any) -> Any:
    sites = create_int32_array(1, store.get_site(key))
    if store.point_format == "sparse":
        return store.get_sparse_rows(sites).to_vector()
    return copy_site_points(store, sites)[0]


def list_rows_by_key(store: Store, site: int) -> list[int]:
    """Return the rows at `site`, sorted by key. The first is the site's representative."""
    rows = store.list_site_rows(create_int32_array(1, site))
    return cast(list[int], rows[compute_key_ranks(store, rows).argsort()].tolist())


def list_least_rows(store: Store, sites: Int32Array, count: int) -> tuple[Int32Array, Int32Array]:
    """Return rows that include the `count` least keys at each site, grouped by site, and their number at each site."""
    row_counts = store.multiplicity[sites]
    is_indexed = row_counts // MAX_SCANNED_MULTIPLICITY >= count
    if not is_indexed.any():
        return store.list_site_rows(sites), row_counts
    row_counts[is_indexed] = count
    rows, is_indexed_row = np.empty(row_counts.sum(), np.int32), is_indexed.repeat(row_counts)
    rows[~is_indexed_row] = store.list_site_rows(sites[~is_indexed])
    find_rows = partial(store.least_keys.find_least_rows, store.arrays)
    rows[is_indexed_row] = [row for site in sites[is_indexed].tolist() for row in find_rows(site, count)]
    return rows, row_counts


def find_representative_rows(store: Store, sites: Int32Array) -> Int32Array:
    """Return the row of the minimum key at each site."""
    rows, encoder = store.rows.by_site.head[sites], store.key_encoder
    if len(store) > store.count_sites() and (is_shared := store.multiplicity[sites] > 1).any():
        shared_sites, inverse = np.unique(sites[is_shared], return_inverse=True)
        shared_rows, multiplicities = list_least_rows(store, shared_sites, 1)
        codes, starts = store.rows.key_code[shared_rows], multiplicities.cumsum() - multiplicities
        if encoder.surrogate_code_to_key:  # Surrogate codes do not sort as their keys do.
            keys, bounds = encoder.decode_keys(codes), [*starts.tolist(), len(codes)]
            min_codes = encoder.find_codes([find_min_key(keys[start:stop]) for start, stop in pairwise(bounds)])
        else:
            min_codes = np.minimum.reduceat(codes, starts)
        rows[is_shared] = shared_rows[codes == min_codes.repeat(multiplicities)][inverse]
    return rows


def find_representative_keys(store: Store, sites: Int32Array) -> list[Key]:
    """Return the minimum key at each site."""
    return store.get_row_keys(find_representative_rows(store, sites))


def list_duplicate_rows(store: Store, count: int | None = None) -> tuple[Int32Array, Int32Array]:
    """Return `(representatives, duplicates)`: each non-representative row, by rank and key, and its representative.

    With `count`, return only that many.
    """
    if len(store) == store.count_sites():
        return create_int32_array(), create_int32_array()
    shared_sites = metric_space.sort_by_rank(store.space, np.flatnonzero(store.multiplicity > 1).astype(np.int32))
    shared_sites = shared_sites[:count]
    rows, multiplicities = list_least_rows(store, shared_sites, len(store) if count is None else count + 1)
    rows = rows[np.lexsort([compute_key_ranks(store, rows), np.arange(len(shared_sites)).repeat(multiplicities)])]
    starts = multiplicities.cumsum() - multiplicities
    return rows[starts].repeat(multiplicities - 1)[:count], np.delete(rows, starts)[:count]


def compute_key_ranks(store: Store, rows: Int32Array) -> Int64Array:
    """Return distinct integers that sort as the keys of `rows` do."""
    codes = store.rows.key_code[rows]
    if store.key_encoder.surrogate_code_to_key:  # Surrogate codes do not sort as their keys do.
        sort_keys = list(map(get_sort_key, store.key_encoder.decode_keys(codes)))
        codes[sorted(range(len(rows)), key=sort_keys.__getitem__)] = np.arange(len(rows))
    return codes


def get_attrs(store: Store, key: Any) -> dict[str, Any]:
    stored_attrs = _get_metadata(store, key).attrs
    return copy.deepcopy(stored_attrs) if stored_attrs else {}


def get_time(store: Store, key: Any) -> float | datetime | None:
    return restore_time(_get_metadata(store, key).time)


def _get_metadata(store: Store, key: Any) -> PointMetadata:
    return store.metadata.by_code.get(store.rows.key_code.item(store.get_row(key)), EMPTY_METADATA)


def get_stats(store: Store) -> dict[str, Any]:
    has_edges = _has_edges(store)
    return {
        "points": len(store),
        "sites": store.count_sites(),
        "edges": store.point_edge_count if has_edges else None,
        "site_edges": store.site_edge_count if has_edges else None,
        "dimension": store.dimension or None,
        "bytes": store.get_memory_usage(),
    }


def format_summary(store: Store) -> str:
    shape = f" in {store.dimension}-d" if store.dimension else ""
    edges = f", {format_count(store.point_edge_count, 'edge')}" if _has_edges(store) else ""
    return format_count(len(store), "point") + shape + (", edges dropped" if store.has_dropped_edges else edges)


def _has_edges(store: Store) -> bool:
    return store.graph_config is not None and not store.has_dropped_edges


def read_query_point(store: Store, x: Any) -> Points:
    """Return `x` as a batch of one. The column names are copied, since a query must not set them."""
    return read_point(x, store.metric, store.dimension, ColumnNames(store.columns.names), store.point_format)


def find_sites_within(store: Store, x: Any, radius: float) -> tuple[Int32Array, Float64Array]:
    """Return the sites at a distance below `radius` from `x`, and their distances."""
    point = read_query_point(store, x)[0]
    sites, distances = _find_candidates(store, point, radius)
    is_within = distances < radius
    return sites[is_within], distances[is_within]


def find_points_within(store: Store, x: Any, radius: float) -> dict[Key, float]:
    return _to_distances_by_key(store, *find_sites_within(store, x, radius))


def find_nearest_points(store: Store, x: Any, k: int) -> dict[Key, float]:
    sites, distances = _find_candidates(store, read_query_point(store, x)[0], math.inf, k)
    if len(sites) > k:
        is_nearest = distances <= _select_kth_smallest(distances, k)
        sites, distances = sites[is_nearest], distances[is_nearest]
    return _to_distances_by_key(store, sites, distances, k)


def get_neighbors(store: Store, key: Any) -> dict[Key, float]:
    site = store.get_site(key)
    sites, lengths = store.find_site_neighbors(site)
    if store.multiplicity.item(site) == 1:
        return _to_distances_by_key(store, sites, lengths)
    neighbors = _to_distances_by_key(store, np.append(sites, np.int32(site)), np.append(lengths, 0.0))
    del neighbors[key]
    return neighbors


def list_site_edges(store: Store, sources: Int32Array | None = None) -> EdgeList:
    """Return the edges from `sources` to live sites. By default, every edge is listed once in each direction."""
    graph, sites = store.graph, store.list_live_sites() if sources is None else sources
    degrees = graph.degree[sites]
    edges = np.repeat(graph.start[sites] - (degrees.cumsum() - degrees), degrees) + np.arange(degrees.sum())
    targets = graph.target[edges]
    is_live = store.multiplicity[targets] > 0
    return EdgeList(np.column_stack([np.repeat(sites, degrees), targets])[is_live], graph.length[edges][is_live])


def build_adjacency_matrix(store: Store) -> csr_array:
    from scipy.sparse import csr_array

    max_edges, edge_count = require_eps_graph(store, "adjacency()").max_edges, store.point_edge_count
    if edge_count > max_edges:
        raise LimitError(f"duplicates produce {edge_count:,} edges between points, more than max_edges={max_edges:,}")
    # Give each site a self-loop, then repeat its row and column for each of its points.
    (pairs, lengths), live_sites = list_site_edges(store), store.list_live_sites()
    endpoints = np.append(pairs[:, 0], live_sites), np.append(pairs[:, 1], live_sites)
    shape = store.site_capacity, store.site_capacity
    site_matrix = csr_array((np.append(lengths, np.zeros(len(live_sites))), endpoints), shape=shape)
    point_sites = store.list_point_sites()
    matrix = site_matrix[point_sites][:, point_sites].tocoo()
    is_edge = matrix.row != matrix.col
    return csr_array((matrix.data[is_edge], (matrix.row[is_edge], matrix.col[is_edge])), shape=matrix.shape)


def _select_kth_smallest(distances: Float64Array, k: int) -> float:
    distances = distances.copy()
    distances.partition(k - 1)
    return distances.item(k - 1)


def _find_candidates(store: Store, point: Any, radius: float, k: int = 0) -> tuple[Int32Array, Float64Array]:
    """Return a superset of the sites within `radius`, inclusive; with `k`, of the `k` nearest of those and ties."""
    if type(metric := store.metric) is SparsePrecomputedMetric and len(store):
        sites, distances = find_row_neighbors(store.arrays, store.seed, metric.graph, int(point[0]))
        if len(sites) >= k:  # Otherwise, the nearest include sites at infinite distance.
            return sites, distances
    sites = _query_index(store, point, radius, k)
    if len(sites) > k + _MAX_UNFILTERED_CANDIDATES and lower_bounds.has_inexact_bounds(store.space):
        bounds = np.empty(len(sites))
        lower_bounds.compute_point_lower_bounds(store.space, point, sites, bounds)
        if k:
            radius = min(radius, store.compute_point_distances(point, sites[bounds.argpartition(k)[:k]]).max())
        sites = sites[bounds <= radius]
    return sites, store.compute_point_distances(point, sites)


def _query_index(store: Store, point: Any, radius: float, k: int) -> Int32Array:
    """Return candidates for the `k` nearest sites or, if `k` is 0, for those within `radius`."""
    if store.metric.kind == PYTHON_METRIC or len(store) == 0 or (k == 0 and radius == math.inf):
        return store.list_live_sites()
    index = store.get_index()
    if k == 0:
        return index.query_point(store.space, point, index.embedding.to_search_radius(radius))

    def bound_radius(sites: Int32Array) -> float:
        if not k <= len(sites) < store.count_sites():
            return math.inf
        return index.embedding.to_search_radius(_select_kth_smallest(store.compute_point_distances(point, sites), k))

    sites = index.query_nearest(store.space, point, k, bound_radius)
    return store.list_live_sites() if sites is None else sites


def _to_distances_by_key(
    store: Store, sites: Int32Array, distances: Float64Array, k: int | None = None
) -> dict[Key, float]:
    """Return the first `k` points at `sites`, ordered by distance, then rank, then key."""
    ranks = store.space.rank.take(sites)
    if len(store) == store.count_sites() and not store.arrays.sites.removed.size.item():  # One live point per site.
        rows, order = store.rows.by_site.head.take(sites), np.lexsort([ranks, distances])[:k]
    else:
        rows, multiplicities = list_least_rows(store, sites, k or len(store))
        distances = distances.repeat(multiplicities)
        order = np.lexsort([compute_key_ranks(store, rows), ranks.repeat(multiplicities), distances])[:k]
    return dict(zip(store.get_row_keys(rows[order]), distances[order].tolist(), strict=True))
