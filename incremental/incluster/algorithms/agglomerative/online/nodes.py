"""The nodes of a dendrogram, and their merge sequence."""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.agglomerative.methods import MIN_MASS, WARD_D, compute_merge_fractions
from incluster.data_structures import free_list
from incluster.data_structures.free_list import FreeList
from incluster.metrics.metric_space import MetricSpace, site_precedes
from incluster.runtime.arrays import (
    NONE,
    Float64Array,
    Int32Array,
    Int32Array2D,
    Int64Array,
    Int64Ref,
    create_int32_array,
    create_ref,
)
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing, pass_by_value


@cache_unboxing
class NodeTable(NamedTuple):
    """A node's members are immutable: a cluster that gains or loses a point is a new node."""

    method_code: int
    free_list: FreeList
    last_serial: Int64Ref
    leaf_of_site: Int32Array
    # Per node.
    serial: Int64Array  # A positive id that, unlike the node's index, is never reused. 0 for a free node.
    left: Int32Array
    right: Int32Array
    parent: Int32Array
    merge_index: Int32Array  # Its index in the merge sequence, or `NONE` for a leaf.
    lowest_rank_site: Int32Array  # This site is always in the left child.
    site_count: Int32Array
    weight: Float64Array
    min_leaf_weight: Float64Array
    height: Float64Array
    max_height: Float64Array  # Over its subtree.
    height_sum: Float64Array  # Over its subtree.
    farthest_pair: Int32Array2D  # Between its children, in complete linkage. `NONE` until it is needed.


class MergeSequence(NamedTuple):
    """The internal nodes, in merge order."""

    length: Int64Ref
    node: Int32Array
    height: Float64Array
    running_max_height: Float64Array


@pass_by_value
class SubtreeList(NamedTuple):
    """Disjoint subtrees, each with its weight in a mean over the cluster that contains it."""

    node: Int32Array
    fraction: Float64Array


def create_node_table(method_code: int, site_capacity: int, node_capacity: int) -> NodeTable:
    return NodeTable(
        method_code,
        free_list=free_list.grow_free_list(free_list.create_free_list(), node_capacity),
        last_serial=create_ref(),
        leaf_of_site=create_int32_array(site_capacity),
        serial=np.zeros(node_capacity, np.int64),
        left=create_int32_array(node_capacity),
        right=create_int32_array(node_capacity),
        parent=create_int32_array(node_capacity),
        merge_index=create_int32_array(node_capacity),
        lowest_rank_site=create_int32_array(node_capacity),
        site_count=create_int32_array(node_capacity),
        weight=np.zeros(node_capacity),
        min_leaf_weight=np.zeros(node_capacity),
        height=np.zeros(node_capacity),
        max_height=np.zeros(node_capacity),
        height_sum=np.zeros(node_capacity),
        farthest_pair=np.zeros((node_capacity, 2), np.int32),
    )


def create_merge_sequence(capacity: int) -> MergeSequence:
    return MergeSequence(create_ref(), create_int32_array(capacity), np.zeros(capacity), np.zeros(capacity))


def create_subtree_list(capacity: int) -> SubtreeList:
    return SubtreeList(create_int32_array(capacity), np.zeros(capacity))


@kernel
def slice_subtrees(subtrees: SubtreeList, start: int, stop: int) -> SubtreeList:
    return SubtreeList(subtrees.node[start:stop], subtrees.fraction[start:stop])


@kernel
def _allocate_node(nodes: NodeTable) -> int:
    node = free_list.allocate_slot(nodes.free_list)
    nodes.serial[node] = nodes.last_serial[0] = nodes.last_serial[0] + 1
    return node


@kernel
def add_leaf(nodes: NodeTable, site: int, weight: float) -> int:
    node = nodes.leaf_of_site[site] = _allocate_node(nodes)
    nodes.left[node] = nodes.right[node] = nodes.parent[node] = nodes.merge_index[node] = NONE
    nodes.lowest_rank_site[node], nodes.site_count[node] = site, 1
    nodes.weight[node] = nodes.min_leaf_weight[node] = weight
    nodes.height[node] = nodes.max_height[node] = nodes.height_sum[node] = 0.0
    return node


@kernel
def merge_nodes(nodes: NodeTable, space: MetricSpace, left: int, right: int, height: float) -> int:
    """Create and return the parent of two nodes, which may be given in either order."""
    if site_precedes(space, nodes.lowest_rank_site[right], nodes.lowest_rank_site[left]):
        left, right = right, left
    node = nodes.parent[left] = nodes.parent[right] = _allocate_node(nodes)
    nodes.left[node], nodes.right[node], nodes.parent[node] = left, right, NONE
    nodes.lowest_rank_site[node] = nodes.lowest_rank_site[left]
    nodes.site_count[node] = nodes.site_count[left] + nodes.site_count[right]
    nodes.weight[node] = nodes.weight[left] + nodes.weight[right]
    nodes.min_leaf_weight[node] = min(nodes.min_leaf_weight[left], nodes.min_leaf_weight[right])
    nodes.height[node] = height
    nodes.max_height[node] = max(height, nodes.max_height[left], nodes.max_height[right])
    nodes.height_sum[node] = nodes.height_sum[left] + nodes.height_sum[right] + height
    nodes.farthest_pair[node, 0] = nodes.lowest_rank_site[left] if nodes.site_count[node] == 2 else NONE
    nodes.farthest_pair[node, 1] = nodes.lowest_rank_site[right]
    return node


@kernel
def set_merge_sequence(sequence: MergeSequence, nodes: NodeTable, order: Int32Array, start: int) -> None:
    """Replace the nodes of `sequence` with `order`. The two must be equal before index `start`."""
    running_max = sequence.running_max_height[start - 1] if start else 0.0
    for step in range(start, len(order)):
        node = order[step]
        running_max = max(running_max, nodes.height[node])
        sequence.node[step], sequence.height[step] = node, nodes.height[node]
        sequence.running_max_height[step], nodes.merge_index[node] = running_max, step
    sequence.length[0] = len(order)


@kernel
def mean_to_height(nodes: NodeTable, query: int, target_size: float, target_height_sum: float, mean: float) -> float:
    """Return the merge height of `query` and a target cluster, given the `mean` distance between their points.

    For `ward.D`, the Lance-Williams recurrence has this closed form: Székely and Rizzo's energy distance.
    """
    if nodes.method_code != WARD_D:
        return mean
    query_size = nodes.weight[query]
    within_term = target_size * nodes.height_sum[query] + query_size * target_height_sum
    if within_term == np.inf:
        return np.inf
    return float((2 * query_size * target_size * mean - within_term) / (query_size + target_size))


@kernel
def collect_subtrees(nodes: NodeTable, root: int, max_site_count: int, subtrees: SubtreeList, start: int) -> int:
    """Write the maximal subtrees of `root` within `max_site_count` from index `start`, and return the stop index."""
    subtrees.node[start], subtrees.fraction[start] = root, 1.0
    index, stop = start, start + 1
    while index < stop:
        node, mass = subtrees.node[index], max(subtrees.fraction[index], MIN_MASS)
        if nodes.site_count[node] <= max_site_count:
            index += 1
        else:
            left, right = nodes.left[node], nodes.right[node]
            fractions = compute_merge_fractions(nodes.method_code, nodes.weight[left], nodes.weight[right])
            subtrees.node[index], subtrees.fraction[index] = left, mass * fractions[0]
            subtrees.node[stop], subtrees.fraction[stop] = right, mass * fractions[1]
            stop += 1
    return stop


@kernel
def collect_sites(nodes: NodeTable, root: int, sites: SubtreeList, start: int) -> int:
    """Write the sites of the leaves of `root` from index `start`, and return the stop index."""
    stop = collect_subtrees(nodes, root, 1, sites, start)
    for index in range(start, stop):
        sites.node[index] = nodes.lowest_rank_site[sites.node[index]]
    return stop


@kernel
def find_common_ancestor(nodes: NodeTable, first: int, second: int) -> int:
    while first != second:
        if nodes.merge_index[first] < nodes.merge_index[second]:
            first = nodes.parent[first]
        else:
            second = nodes.parent[second]
    return first


@kernel
def is_below_cut(nodes: NodeTable, node: int, merge_count: int, max_height: float) -> bool:
    """Return whether `node` is a leaf, or one of the first `merge_count` merges with none above `max_height`."""
    return bool(nodes.merge_index[node] < merge_count and nodes.max_height[node] <= max_height)


@kernel
def find_cluster_root(nodes: NodeTable, node: int, merge_count: int, max_height: float) -> int:
    """Return the root above `node` after the first `merge_count` merges, in the cut at `max_height`."""
    parent = nodes.parent[node]
    while parent != NONE and is_below_cut(nodes, parent, merge_count, max_height):
        node, parent = parent, nodes.parent[parent]
    return node
