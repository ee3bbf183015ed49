"""A cut of a `MergeTree` that moves only the sites whose cluster has changed.

A cluster after a replay is a union of *fragments*: leaves, and subtrees that were below the cut before it. Each lies
in one group of the partition. The cluster keeps the group of largest overlap, and its other fragments move.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms import dendrogram
from incluster.algorithms.agglomerative.online.merge_tree import MergeTree
from incluster.algorithms.agglomerative.online.nodes import (
    MergeSequence,
    NodeTable,
    SubtreeList,
    collect_sites,
    create_subtree_list,
    is_below_cut,
)
from incluster.algorithms.cut import Cut
from incluster.algorithms.partition import Partition, begin_commit, end_commit, move_site
from incluster.data_structures import free_list, stack
from incluster.data_structures.dirty_set import DirtySet, create_dirty_set, mark_dirty, pop_dirty
from incluster.data_structures.stack import Stack
from incluster.runtime.arrays import NONE, Int32Array, Int64Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.store.mutations import StoreArrays


@cache_unboxing
class CutState(NamedTuple):
    nodes: NodeTable
    sequence: MergeSequence
    marked_nodes: Stack  # The nodes that the last replay created, released, or gave another parent.
    cluster_count: int  # k, or 1 in a cut by height.
    max_height: float
    grouped_serial: Int64Array  # Per node: its serial number if it was below the cut at the last commit.
    # Scratch space.
    changed_roots: DirtySet
    fragments: Stack  # Those of each changed root are consecutive.
    fragment_group: Int32Array
    fragment_stop: Int32Array  # Per changed root.
    overlap: Int32Array  # Per group, in sites.
    max_overlap: Int32Array
    owner: Int32Array  # Per group: the changed root with which it has `max_overlap`.
    sites: SubtreeList


class MergeTreeCut(Cut[MergeTree]):
    """`k` clusters, or one for each site while there are fewer. If `k` is None, the subtrees up to `height`.

    A repair takes time in proportion to the nodes that the replay changed, plus the sites that change cluster.
    """

    def __init__(self, tree: MergeTree, k: int | None, height: float | None) -> None:
        super().__init__(tree)
        self.k, self.height = k, np.inf if height is None else height
        self.is_history_dependent = tree.method.name != "complete"

    def compute_labels(self, sites: Int32Array) -> Int32Array:
        self._cut = _create_cut_state(self.state, self.k or 1, self.height)
        leaf_of_site = create_int32_array(self.store.site_capacity)
        leaf_of_site[sites] = np.arange(len(sites))
        first, second, heights = self.state.get_merges()
        z = dendrogram.to_linkage_matrix(dendrogram.Merges(leaf_of_site[first], leaf_of_site[second], heights))
        if self.k is None:
            return dendrogram.cut_by_height(z, self.height).astype(np.int32)
        return dendrogram.cut_by_count(z, min(self.k, len(sites))).astype(np.int32)

    def apply_repair(self, partition: Partition) -> bool:
        if self._cut.nodes is not self.state.nodes:  # The repair reallocated the nodes.
            return False
        _update_groups(self._cut, partition, self.store.arrays)
        return True


def _create_cut_state(tree: MergeTree, cluster_count: int, max_height: float) -> CutState:
    nodes, site_capacity = tree.nodes, len(tree.nodes.leaf_of_site)
    cluster_count = min(cluster_count, site_capacity)
    merge_count = max(tree.sequence.length.item() + 1 - cluster_count, 0)
    is_grouped = (nodes.merge_index < merge_count) & (nodes.max_height <= max_height)
    return CutState(
        nodes,
        tree.sequence,
        tree.marked_nodes,
        cluster_count,
        max_height,
        grouped_serial=np.where(is_grouped, nodes.serial, 0),
        changed_roots=create_dirty_set(len(nodes.parent)),
        fragments=stack.create_stack(site_capacity),
        fragment_group=create_int32_array(site_capacity),
        fragment_stop=create_int32_array(site_capacity),
        overlap=create_int32_array(site_capacity),
        max_overlap=create_int32_array(site_capacity),
        owner=create_int32_array(site_capacity),
        sites=create_subtree_list(site_capacity),
    )


@kernel
def _update_groups(cut: CutState, partition: Partition, arrays: StoreArrays) -> None:
    if not begin_commit(partition, arrays):
        return
    for site in arrays.sites.removed.items[: arrays.sites.removed.size[0]]:
        move_site(partition, site, NONE)
    _find_changed_roots(cut)
    roots, start = cut.changed_roots.members, 0
    for index, root in enumerate(roots.items[: roots.size[0]]):
        cut.fragment_stop[index] = _collect_fragments(cut, partition, root)
    for index, root in enumerate(roots.items[: roots.size[0]]):
        _move_fragments(cut, partition, root, start, cut.fragment_stop[index])
        start = cut.fragment_stop[index]
    while roots.size[0]:
        pop_dirty(cut.changed_roots)
    for group in cut.fragment_group[:start]:
        if group != NONE:
            cut.max_overlap[group] = 0
    cut.fragments.size[0] = 0
    end_commit(partition, arrays)


@kernel
def _find_changed_roots(cut: CutState) -> None:
    """Unmarked merges keep their order, so those that cross a cut by count are within `marked_count` steps of it."""
    nodes, length, marked_count = cut.nodes, cut.sequence.length[0], cut.marked_nodes.size[0]
    merge_count = max(length + 1 - cut.cluster_count, 0)
    for node in cut.marked_nodes.items[:marked_count]:
        if nodes.serial[node]:
            _add_if_root(cut, node, merge_count)
    for node in cut.sequence.node[max(merge_count - marked_count, 0) : min(merge_count + marked_count, length)]:
        was_below = cut.grouped_serial[node] == nodes.serial[node]
        if was_below != is_below_cut(nodes, node, merge_count, cut.max_height):
            cut.grouped_serial[node] = 0
            for candidate in (node, nodes.left[node], nodes.right[node]):
                _add_if_root(cut, candidate, merge_count)


@kernel
def _add_if_root(cut: CutState, node: int, merge_count: int) -> None:
    parent = cut.nodes.parent[node]
    has_parent_below = parent != NONE and is_below_cut(cut.nodes, parent, merge_count, cut.max_height)
    if not has_parent_below and is_below_cut(cut.nodes, node, merge_count, cut.max_height):
        mark_dirty(cut.changed_roots, node)


@kernel
def _collect_fragments(cut: CutState, partition: Partition, root: int) -> int:
    """Append the fragments of `root`, update the `owner` of their groups, and return the stop index."""
    nodes, fragments = cut.nodes, cut.fragments
    start = index = fragments.size[0]
    stack.push_item(fragments, root)
    while index < fragments.size[0]:
        node = fragments.items[index]
        if nodes.left[node] == NONE or cut.grouped_serial[node] == nodes.serial[node]:
            group = cut.fragment_group[index] = partition.group[nodes.lowest_rank_site[node]]
            if group != NONE:
                cut.overlap[group] += nodes.site_count[node]
            index += 1
        else:
            cut.grouped_serial[node], fragments.items[index] = nodes.serial[node], nodes.left[node]
            stack.push_item(fragments, nodes.right[node])
    for group in cut.fragment_group[start:index]:
        if group != NONE:
            if cut.overlap[group] > cut.max_overlap[group]:
                cut.max_overlap[group], cut.owner[group] = cut.overlap[group], root
            cut.overlap[group] = 0
    return int(index)


@kernel
def _move_fragments(cut: CutState, partition: Partition, root: int, start: int, stop: int) -> None:
    """Move the fragments `start:stop` to the best group that `root` owns, or to a new group."""
    kept_group, kept_count = NONE, 0
    for group in cut.fragment_group[start:stop]:
        if group != NONE and cut.owner[group] == root and cut.max_overlap[group] > kept_count:
            kept_group, kept_count = group, cut.max_overlap[group]
    target_group = kept_group
    for index in range(start, stop):
        if kept_group == NONE or cut.fragment_group[index] != kept_group:
            for site in cut.sites.node[: collect_sites(cut.nodes, cut.fragments.items[index], cut.sites, 0)]:
                if target_group == NONE:
                    move_site(partition, site, NONE)  # First, so that a group number is always free.
                    target_group = free_list.allocate_slot(partition.free_list)
                move_site(partition, site, target_group)
