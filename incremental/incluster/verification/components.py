"""Verification of the clusters below `eps`."""

import math

import numpy as np

from incluster import reference
from incluster.algorithms.components.dendrograms import CompleteLinkageDendrogram, SingleLinkageDendrogram
from incluster.algorithms.components.partitioners import create_partitioner
from incluster.cluster_tracking.tracker import compute_batch_labels
from incluster.runtime.arrays import Int64Array
from incluster.store import queries
from incluster.store.store import Store
from incluster.verification.comparison import (
    MAX_CUBIC_REFERENCE_POINTS,
    find_partition_difference,
    get_live_points,
    is_within_reference_limit,
)


def find_components_difference(store: Store, linkage: str, eps: float, labels: Int64Array) -> str | None:
    compute_labels = _compute_connected_components if linkage == "single" else _compute_complete_linkage_labels
    return find_partition_difference(store, labels, compute_labels(store, eps))


def _compute_connected_components(store: Store, eps: float) -> Int64Array:
    if is_within_reference_limit(store):
        return reference.components(get_live_points(store), eps, store.metric)
    if store.has_dropped_edges:
        return compute_batch_labels(store, create_partitioner(store, SingleLinkageDendrogram))
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    pairs, shape = queries.list_site_edges(store).pairs, (store.site_capacity, store.site_capacity)
    graph = coo_array((np.ones(len(pairs), bool), (pairs[:, 0], pairs[:, 1])), shape=shape)
    return connected_components(graph, directed=False)[1][store.list_point_sites()].astype(np.int64)


def _compute_complete_linkage_labels(store: Store, eps: float) -> Int64Array:
    if not 0 < len(store) <= MAX_CUBIC_REFERENCE_POINTS:
        return compute_batch_labels(store, create_partitioner(store, CompleteLinkageDendrogram))
    z = reference.linkage(get_live_points(store), "complete", store.metric, None, store.list_keys(), store.seed)
    return reference.cut(z, height=math.nextafter(eps, 0))
