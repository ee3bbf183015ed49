"""Verification of agglomerative dendrograms. `z` is the linkage matrix of the points under the tree."""

import numpy as np

from incluster.algorithms.agglomerative.bulk.build import compute_merges
from incluster.algorithms.agglomerative.methods import COMPLETE
from incluster.algorithms.agglomerative.online.merge_tree import MergeTree
from incluster.algorithms.dendrogram import Merges, to_linkage_matrix
from incluster.algorithms.spanning_tree.incremental_tree import SpanningTree
from incluster.reference.agglomerative import find_linkage_difference
from incluster.reference.spanning_tree import single_linkage
from incluster.runtime.arrays import Float64Array2D
from incluster.store.store import Store
from incluster.verification.comparison import (
    MAX_CUBIC_REFERENCE_POINTS,
    find_merge_difference,
    get_live_points,
    is_within_reference_limit,
)


def find_spanning_tree_difference(tree: SpanningTree, z: Float64Array2D) -> str | None:
    store = tree.store
    if is_within_reference_limit(store):
        expected = single_linkage(get_live_points(store), store.metric, None, store.list_keys(), store.seed)
        return find_merge_difference(z, expected)
    rebuilt = SpanningTree(store)
    rebuilt.synchronize_state()
    return find_merge_difference(_to_edge_table(tree.get_merges()), _to_edge_table(rebuilt.get_merges()))


def find_merge_tree_difference(tree: MergeTree, z: Float64Array2D) -> str | None:
    store = tree.store
    if len(store) > MAX_CUBIC_REFERENCE_POINTS:
        return _find_bulk_difference(tree)
    points, keys, weights = get_live_points(store), store.list_keys(), store.list_point_weights()
    return find_linkage_difference(z, points, tree.method.name, store.metric, None, keys, store.seed, weights)


def _find_bulk_difference(tree: MergeTree) -> str | None:
    """Methods that compare rounded sums may break a tie either way, so they are compared up to the first tie."""
    actual = _to_site_matrix(tree.store, tree.get_merges())
    expected = _to_site_matrix(tree.store, compute_merges(tree.store, tree.method))
    if len(actual) != len(expected):
        return f"there are {len(actual)} merges of sites, not {len(expected)}"
    is_exact = tree.method.code == COMPLETE
    has_same_height = np.isclose(actual[:, 2], expected[:, 2], rtol=0 if is_exact else 2e-9, atol=0)
    for row in np.flatnonzero(~has_same_height | (actual[:, :2] != expected[:, :2]).any(axis=1))[:1]:
        if is_exact or not has_same_height[row]:
            return f"merge {row} of sites is {actual[row].tolist()}, not {expected[row].tolist()}"
    return None


def _to_edge_table(merges: Merges) -> Float64Array2D:
    first, second, height = merges
    return np.column_stack([np.minimum(first, second), np.maximum(first, second), height])


def _to_site_matrix(store: Store, merges: Merges) -> Float64Array2D:
    first, second = store.list_live_sites().searchsorted([merges.first, merges.second]).astype(np.int32)
    return to_linkage_matrix(Merges(first, second, merges.height))
