"""Finds the candidate clusters, by folding each site's children from the lowest level.

A site's component is small up to its *entry level*. From there it belongs to an open cluster, which each large child
closes. Leaf clusters, clusters that split below `epsilon` and excess-of-mass winners are candidates.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.hdbscan.merge_tree import MergeTree
from incluster.algorithms.hdbscan.segments import (
    NO_LEVEL,
    Segment,
    compute_area,
    concatenate_segments,
    create_segment_table,
    create_small_segment,
    get_segment,
    set_segment,
)
from incluster.data_structures import stack
from incluster.data_structures.growth import grow_fields
from incluster.data_structures.stack import Stack
from incluster.runtime.arrays import NONE, Float64Array, Float64Array2D, Int32Array, create_int32_array
from incluster.runtime.jit import kernel

_RELATIVE_ERROR_PER_SITE = 2.0**-49
"""Each site adds at most 16 roundings to a stability."""


class SelectionOptions(NamedTuple):
    min_cluster_size: float
    epsilon: float
    uses_excess_of_mass: bool
    allows_single_cluster: bool


class CandidateTable(NamedTuple):
    options: SelectionOptions
    # Per site.
    size: Float64Array  # Of the site and all its descendants.
    subtree: Float64Array2D  # The `Segment` of the site and its descendants in its parent's treap.
    entry_level: Float64Array  # Infinite if the site and its children have fewer than `min_cluster_size` points.
    continuing_child: Int32Array  # The only large child at the entry level, whose open cluster goes on; or `NONE`.
    closing_level: Float64Array  # At which a child closes the site's highest candidate, or `NO_LEVEL`.
    # Per site that has an entry level: the cluster that is open at the site's level, as in `Segment`.
    open_area: Float64Array
    split_level: Float64Array
    child_stability: Float64Array
    is_open_candidate: (
        Int32Array  # Whether it is a candidate, if it closes there. The root needs `allows_single_cluster`.
    )
    traversal: Stack
    # Rows of (site, closing level, is a candidate), for the comparisons that rounding errors leave undecided.
    decisions: Float64Array2D
    undecided_level: Float64Array  # One element: the first closing level that `decisions` lacks, or `NO_LEVEL`.


def create_candidate_table(options: SelectionOptions) -> CandidateTable:
    """Return a table with no capacity."""
    integers, floats = create_int32_array(), np.zeros(0)
    return CandidateTable(
        options=options,
        size=floats,
        subtree=create_segment_table(),
        entry_level=floats,
        continuing_child=integers,
        closing_level=floats,
        open_area=floats,
        split_level=floats,
        child_stability=floats,
        is_open_candidate=integers,
        traversal=stack.create_stack(),
        decisions=np.zeros((0, 3)),
        undecided_level=np.zeros(1),
    )


def grow_candidate_table(table: CandidateTable, capacity: int) -> CandidateTable:
    names = "size", "subtree", "entry_level", "continuing_child", "closing_level", "traversal"
    return grow_fields(table, capacity, *names, "open_area", "split_level", "child_stability", "is_open_candidate")


@kernel
def fold_children(
    table: CandidateTable, tree: MergeTree, site: int, weights: Float64Array, core_distances: Float64Array
) -> bool:
    """Update the fields of `site` other than `subtree`. Return False if that needs one more of `decisions`."""
    weight, child_root, level = weights[site], tree.child_root[site], tree.level[site]
    size = table.size[site] = weight + _get_subtree(table, child_root).size
    table.entry_level[site], table.continuing_child[site] = np.inf, NONE
    table.closing_level[site], table.is_open_candidate[site] = NO_LEVEL, False
    if size < table.options.min_cluster_size:
        return True
    table.undecided_level[0] = NO_LEVEL
    table.entry_level[site] = _find_entry_level(table, tree, site, weight, core_distances[site])
    cluster = _fold_upper_children(table, tree, site, _open_cluster(table, tree, site, weight))
    cluster = concatenate_segments(cluster, create_small_segment(0.0, level))
    table.open_area[site], table.split_level[site] = cluster.open_area, cluster.split_level
    table.child_stability[site] = cluster.child_stability
    is_eligible = tree.parent[site] != NONE or table.options.allows_single_cluster
    is_open = cluster.split_level < level and (is_large(table, tree, site) or table.continuing_child[site] != NONE)
    if is_eligible and is_open:
        table.is_open_candidate[site] = _is_candidate(table, site, cluster)
    return bool(table.undecided_level[0] == NO_LEVEL)


@kernel
def update_subtree(table: CandidateTable, tree: MergeTree, site: int) -> None:
    segment = _get_child_segment(table, tree, site)
    if tree.left[site] != NONE:
        segment = concatenate_segments(get_segment(table.subtree, tree.left[site]), segment)
    if tree.right[site] != NONE:
        segment = concatenate_segments(segment, get_segment(table.subtree, tree.right[site]))
    set_segment(table.subtree, site, segment)


@kernel
def is_large(table: CandidateTable, tree: MergeTree, site: int) -> bool:
    return bool(table.entry_level[site] < tree.level[site])


@kernel
def _get_subtree(table: CandidateTable, node: int) -> Segment:
    return create_small_segment(0.0, NO_LEVEL) if node == NONE else get_segment(table.subtree, node)


@kernel
def _get_child_segment(table: CandidateTable, tree: MergeTree, child: int) -> Segment:
    size, level = table.size[child], tree.level[child]
    if not is_large(table, tree, child):
        return create_small_segment(size, level)
    return Segment(size, level, 0.0, 0.0, level, max(table.open_area[child], table.child_stability[child]), 1.0)


@kernel
def _find_entry_level(table: CandidateTable, tree: MergeTree, site: int, weight: float, core_distance: float) -> float:
    """The points of one site join each other at its core distance."""
    node, missing_size = tree.child_root[site], table.options.min_cluster_size - weight
    if missing_size <= 0:
        return core_distance
    while True:
        left_size = _get_subtree(table, tree.left[node]).size
        if missing_size <= left_size:
            node = tree.left[node]
            continue
        missing_size -= left_size + table.size[node]
        if missing_size <= 0:
            return float(tree.level[node])
        node = tree.right[node]


@kernel
def _open_cluster(table: CandidateTable, tree: MergeTree, site: int, weight: float) -> Segment:
    """Return the cluster at the entry level, and start an in-order `traversal` of the children above it."""
    level, node = table.entry_level[site], tree.child_root[site]
    size, child_stability, large_count = weight, 0.0, 0.0
    while node != NONE:
        if tree.level[node] > level:
            stack.push_item(table.traversal, node)
            node = tree.left[node]
        else:
            for segment in (_get_subtree(table, tree.left[node]), _get_child_segment(table, tree, node)):
                size += segment.size
                child_stability += segment.child_stability
                large_count += segment.large_count
            node = tree.right[node]
    if large_count != 1:
        return Segment(size, level, 0.0, 0.0, level if large_count else NO_LEVEL, child_stability, large_count)
    child = table.continuing_child[site] = _find_first_large_child(table, tree, site)
    return Segment(
        size, level, 0.0, table.open_area[child], table.split_level[child], table.child_stability[child], 1.0
    )


@kernel
def _find_first_large_child(table: CandidateTable, tree: MergeTree, site: int) -> int:
    node = int(tree.child_root[site])
    while _get_subtree(table, tree.left[node]).large_count or not is_large(table, tree, node):
        node = tree.left[node] if _get_subtree(table, tree.left[node]).large_count else tree.right[node]
    return node


@kernel
def _fold_upper_children(table: CandidateTable, tree: MergeTree, site: int, cluster: Segment) -> Segment:
    """Finish the `traversal`. A subtree costs O(1) unless it may close an excess-of-mass winner."""
    while table.traversal.size[0]:
        child = stack.pop_item(table.traversal)
        segment = _get_child_segment(table, tree, child)
        if segment.split_level > cluster.split_level:  # Several large children at one level close it only once.
            cluster = _close_cluster(table, site, cluster, segment.level)
        cluster, node = concatenate_segments(cluster, segment), tree.right[child]
        while node != NONE and not _can_skip(table.options, cluster, get_segment(table.subtree, node)):
            stack.push_item(table.traversal, node)
            node = tree.left[node]
        if node != NONE:
            segment = get_segment(table.subtree, node)
            if cluster.split_level < segment.split_level < table.options.epsilon:
                table.closing_level[site] = segment.split_level
            cluster = concatenate_segments(cluster, segment)
    return cluster


@kernel
def _can_skip(options: SelectionOptions, cluster: Segment, segment: Segment) -> bool:
    if segment.split_level <= cluster.split_level:
        return True
    if cluster.split_level < options.epsilon <= segment.split_level:
        return False
    # This bounds each stability that closes in the segment, while `child_stability` can only grow.
    total_area = cluster.open_area + compute_area(cluster.size, cluster.level, segment.level) + segment.area
    return not options.uses_excess_of_mass or _is_less(total_area, cluster.child_stability, cluster.size + segment.size)


@kernel
def _close_cluster(table: CandidateTable, site: int, cluster: Segment, level: float) -> Segment:
    cluster = concatenate_segments(cluster, create_small_segment(0.0, level))
    if _is_candidate(table, site, cluster):
        table.closing_level[site] = level
    return Segment(cluster.size, level, 0.0, 0.0, level, max(cluster.open_area, cluster.child_stability), 1.0)


@kernel
def _is_candidate(table: CandidateTable, site: int, cluster: Segment) -> bool:
    """A leaf cluster has `NO_LEVEL` as its `split_level`, which is below every `epsilon`."""
    if cluster.split_level < table.options.epsilon:
        return True
    if not table.options.uses_excess_of_mass or _is_less(cluster.open_area, cluster.child_stability, cluster.size):
        return False
    if cluster.child_stability == 0 or _is_less(cluster.child_stability, cluster.open_area, cluster.size):
        return True  # A sum of non-negative terms is 0 only if it is exactly 0.
    for decision in table.decisions:
        if decision[0] == site and decision[1] == cluster.level:
            return bool(decision[2])
    if table.undecided_level[0] == NO_LEVEL:
        table.undecided_level[0] = cluster.level
    return False


@kernel
def _is_less(area: float, other_area: float, size: float) -> bool:
    """Return whether the exact `area` is less for certain. Both are sums over at most `size` sites."""
    return area * (1 + 2 * _RELATIVE_ERROR_PER_SITE * min(size, 2.0**31)) < other_area
