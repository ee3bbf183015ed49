"""Verification of the ε-graph. An edge table has sorted rows of two point indices and a length."""

import numpy as np
from numpy.typing import NDArray

from incluster.reference.graph import compute_distance_matrix
from incluster.runtime.arrays import Float64Array, Float64Array2D
from incluster.store import queries
from incluster.store.edge_search import EdgeList
from incluster.store.store import Store
from incluster.verification.comparison import get_live_points, is_within_reference_limit


def find_graph_difference(store: Store) -> str | None:
    if store.graph_config is None or len(store) == 0:
        return None
    keys = store.list_keys()
    if is_within_reference_limit(store):
        expected, point_edge_count = _compute_reference_edges(store, store.graph_config.eps)
    elif store.has_dropped_edges:
        return None
    else:
        rebuilt = Store(store.metric, store.graph_config, store.seed, store.workers)
        rebuilt.connect_new_sites(rebuilt.add_points(get_live_points(store), rebuilt.key_encoder.assign_codes(keys)))
        expected, point_edge_count = _build_edge_table(rebuilt), rebuilt.point_edge_count
    actual = _build_edge_table(store)
    if not np.array_equal(actual, expected):
        a, b, length = min(set(map(tuple, actual.tolist())) ^ set(map(tuple, expected.tolist())) or [actual[0]])
        return f"the edge of length {length} between {keys[int(a)]!r} and {keys[int(b)]!r} is wrong or missing"
    if store.has_dropped_edges:
        return None
    counts, expected_counts = (store.point_edge_count, store.site_edge_count), (point_edge_count, len(expected) // 2)
    return None if counts == expected_counts else f"the edge counts are {counts}, not {expected_counts}"


def _compute_reference_edges(store: Store, eps: float) -> tuple[Float64Array2D, int]:
    """Return the edge table, and the number of edges between points."""
    distances = compute_distance_matrix(get_live_points(store), store.metric)
    is_adjacent = distances < eps
    first_points = np.unique(store.list_point_sites(), return_index=True)[1]
    is_site_edge = is_adjacent[np.ix_(first_points, first_points)] & ~np.eye(len(first_points), dtype=bool)
    pairs = first_points[np.argwhere(is_site_edge)]
    return _sort_edges(pairs, distances[pairs[:, 0], pairs[:, 1]]), (int(is_adjacent.sum()) - len(store)) // 2


def _build_edge_table(store: Store) -> Float64Array2D:
    """Each site is represented by the index of its first point."""
    sites, first_points = np.unique(store.list_point_sites(), return_index=True)
    pairs, lengths = _search_site_edges(store) if store.has_dropped_edges else queries.list_site_edges(store)
    return _sort_edges(first_points[np.searchsorted(sites, pairs)], lengths)


def _search_site_edges(store: Store) -> EdgeList:
    """Return the edges that `neighbors()` finds in the index."""
    pairs, lengths = [], []
    for site in store.list_live_sites().tolist():
        neighbors, distances = store.find_site_neighbors(site)
        pairs.append(np.column_stack([np.full_like(neighbors, site), neighbors]))
        lengths.append(distances.copy())
    return EdgeList(np.concatenate(pairs), np.concatenate(lengths))


def _sort_edges(pairs: NDArray[np.intp], lengths: Float64Array) -> Float64Array2D:
    return np.column_stack([pairs, lengths])[np.lexsort(pairs.T[::-1])]
