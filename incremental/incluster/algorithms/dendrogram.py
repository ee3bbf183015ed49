"""Converts a list of merges to SciPy's linkage matrix, and cuts that into flat clusters."""

from typing import NamedTuple

import numpy as np

from incluster.data_structures.union_find import find_root
from incluster.runtime.arrays import NONE, Float64Array, Float64Array2D, Int32Array, Int64Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.store import queries
from incluster.store.point_indices import map_sites_to_points
from incluster.store.store import Store


class Merges(NamedTuple):
    """In merge order. Each merge names any one member of each of its two clusters."""

    first: Int32Array
    second: Int32Array
    height: Float64Array


def to_linkage_matrix(merges: Merges) -> Float64Array2D:
    """Return SciPy's linkage matrix Z for merges of the leaves 0..n-1."""
    leaf_count = len(merges.height) + 1
    result = np.empty((leaf_count - 1, 4))
    leaves = np.arange(leaf_count, dtype=np.int32)
    _fill_linkage_matrix(merges, leaves, leaves.copy(), create_int32_array(leaf_count, 1), result)
    return result


def to_point_merges(store: Store, merges: Merges) -> Merges:
    """Convert merges between sites to merges between point indices. Duplicate points merge first, at height 0."""
    point_of_site = map_sites_to_points(store)
    first, second = point_of_site[merges.first], point_of_site[merges.second]
    original_rows, duplicate_rows = queries.list_duplicate_rows(store)
    if len(duplicate_rows) == 0:
        return Merges(first, second, merges.height)
    originals, duplicates = store.list_live_rows().searchsorted([original_rows[::-1], duplicate_rows[::-1]])
    return Merges(
        np.append(originals.astype(np.int32), first),
        np.append(duplicates.astype(np.int32), second),
        np.append(np.zeros(len(duplicates)), merges.height),
    )


def build_point_matrix(store: Store, merges: Merges) -> Float64Array2D:
    """Return the linkage matrix of the live points, given the merges between their sites."""
    return to_linkage_matrix(to_point_merges(store, merges))


def relabel_by_first_appearance(labels: Int64Array) -> Int64Array:
    """Return the same partition, with its clusters numbered from 0 in order of first appearance."""
    _, first_indices, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return first_indices.argsort().argsort()[inverse]


def cut_by_count(z: Float64Array2D, k: int) -> Int64Array:
    """Return the labels of the leaves without the last k-1 merges."""
    return _cut_dendrogram(z, len(z) + 1 - k, np.inf)


def cut_by_height(z: Float64Array2D, height: float) -> Int64Array:
    """Return the labels of the maximal subtrees whose highest merge is at most `height`."""
    return _cut_dendrogram(z, len(z), height)


def _cut_dendrogram(z: Float64Array2D, merge_count: int, height: float) -> Int64Array:
    result = np.empty(len(z) + 1, np.int64)
    node_count = len(result) + merge_count
    roots, labels = np.arange(node_count, dtype=np.int32), create_int32_array(node_count, NONE)
    _label_leaves(z[:merge_count], height, roots, labels, result)
    return result


@kernel
def _fill_linkage_matrix(
    merges: Merges, parent: Int32Array, cluster: Int32Array, size: Int32Array, z: Float64Array2D
) -> None:
    for row in range(len(z)):
        a, b = find_root(parent, merges.first[row]), find_root(parent, merges.second[row])
        if size[a] < size[b]:
            a, b = b, a
        parent[b] = a
        size[a] += size[b]
        z[row, 0], z[row, 1] = min(cluster[a], cluster[b]), max(cluster[a], cluster[b])
        z[row, 2], z[row, 3] = merges.height[row], size[a]
        cluster[a] = len(parent) + row


@kernel
def _label_leaves(z: Float64Array2D, height: float, root: Int32Array, label: Int32Array, result: Int64Array) -> None:
    """Set `root` to each node's highest retained ancestor, or to `NONE` for a merge above the cut."""
    leaf_count = len(result)
    for row in range(len(z)):
        if z[row, 2] > height or root[int(z[row, 0])] == NONE or root[int(z[row, 1])] == NONE:
            root[leaf_count + row] = NONE
    for row in range(len(z) - 1, -1, -1):
        if root[leaf_count + row] != NONE:
            root[int(z[row, 0])] = root[int(z[row, 1])] = root[leaf_count + row]
    label_count = 0
    for leaf in range(leaf_count):
        if label[root[leaf]] == NONE:
            label[root[leaf]] = label_count
            label_count += 1
        result[leaf] = label[root[leaf]]
