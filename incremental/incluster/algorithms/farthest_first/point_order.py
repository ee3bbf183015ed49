"""Conversion of an order of sites to the order of points, in which pinned keys are first and duplicates last."""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.farthest_first import bulk
from incluster.algorithms.farthest_first.dasgupta_tree import ZERO_RADIUS_LEVEL, DasguptaTree
from incluster.algorithms.farthest_first.heads import HeadClustering
from incluster.algorithms.farthest_first.order import GreedyOrder
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array
from incluster.store import queries
from incluster.store.keys import Key
from incluster.store.store import Store


class HeadRows(NamedTuple):
    """A prefix of the order of points."""

    row: Int32Array
    radius: Float64Array


class TreeTable(NamedTuple):
    """The columns of Dasgupta's tree, aligned with the order of points."""

    key: list[Key]
    radius: list[float]
    level: list[int | None]
    parent: list[Key | None]
    parent_distance: list[float]


def get_head_rows(order: GreedyOrder, count: int) -> HeadRows:
    """Return the first `count` points, or all if there are fewer."""
    store = order.store
    sites, radii = order.get_first_heads(count)
    rows = queries.find_representative_rows(store, sites)
    if pinned_rows := order.get_pinned_rows():
        rows = np.append(np.array(pinned_rows, np.int32), rows[len(order.start_sites) :])
        radii = np.append(np.full(len(pinned_rows), np.inf), radii[len(order.start_sites) :])
    if len(rows) < min(count, len(store)):
        duplicates = _list_duplicate_rows(store, count)
        rows = np.append(rows, duplicates[~np.isin(duplicates, rows)])
        radii = np.append(radii, np.zeros(len(rows) - len(radii)))
    return HeadRows(rows[:count], radii[:count])


def get_head_keys(order: GreedyOrder, count: int) -> list[Key]:
    return order.store.get_row_keys(get_head_rows(order, count).row)


def compute_cover_radius(order: GreedyOrder, k: int) -> float:
    """Return the greatest distance from a point to the nearest of the first `k` heads."""
    store, pinned_rows = order.store, order.get_pinned_rows()
    if k < len(pinned_rows):  # The next head is not the farthest point.
        return cluster_by_heads(store, np.unique(store.rows.site[pinned_rows[:k]]), np.inf).radius
    site_count = k - (len(pinned_rows) - len(order.start_sites) if pinned_rows else 0)
    radii = order.get_first_heads(site_count + 1).radius
    return radii.item(site_count) if site_count < len(radii) else 0.0


def compute_labels(order: GreedyOrder, k: int) -> Int64Array:
    """Return, per point, the index of its nearest head among the first `k`. A head has its own index."""
    store, rows = order.store, get_head_rows(order, k).row
    heads, head_indices = np.unique(store.rows.site[rows], return_index=True)
    search_radius = np.inf if k < len(order.get_pinned_rows()) else compute_cover_radius(order, k)
    labels = head_indices[cluster_by_heads(store, heads, search_radius).head_index[store.list_point_sites()]]
    labels[store.list_live_rows().searchsorted(rows)] = np.arange(k)
    return labels


def compute_site_labels(order: GreedyOrder, k: int) -> Int64Array:
    """Return, per point, the index of its nearest head among the first `k` distinct ones."""
    head_index = cluster_by_heads(order.store, order.get_first_heads(k).site, np.inf).head_index
    return head_index[order.store.list_point_sites()].astype(np.int64)


def build_tree_table(tree: DasguptaTree) -> TreeTable:
    store, links = tree.store, tree.get_links()
    rows, radii = get_head_rows(tree.order, len(store))
    keys, sites, site_count = store.get_row_keys(rows), store.rows.site[rows], store.count_sites()
    heads, duplicates = sites[:site_count], sites[site_count:]
    key_of_site = dict(zip(heads.tolist(), keys, strict=False))
    head_levels = [None if level == ZERO_RADIUS_LEVEL else level for level in links.level[heads].tolist()]
    return TreeTable(
        key=keys,
        radius=radii.tolist(),
        level=head_levels + [None] * len(duplicates),
        parent=list(map(key_of_site.get, np.append(links.parent[heads], duplicates).tolist())),
        parent_distance=links.parent_distance[heads].tolist() + [0.0] * len(duplicates),
    )


def _list_duplicate_rows(store: Store, count: int) -> Int32Array:
    """Return the rows of the sites that have several, by rank and then by key, up to `count` duplicates."""
    representatives, duplicates = queries.list_duplicate_rows(store, count)
    group_starts = np.flatnonzero(np.diff(representatives, prepend=NONE))
    return np.insert(duplicates, group_starts, representatives[group_starts])


def cluster_by_heads(store: Store, heads: Int32Array, search_radius: float) -> HeadClustering:
    with store.workers.limit_blas_threads():
        return bulk.compute_clustering(store.space, store.list_live_sites(), heads, len(heads), search_radius)
