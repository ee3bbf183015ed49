"""The triplet merge tree (Smirnov and Morozov) of a spanning tree, ordered by the sites' hashed ranks.

A site's `level` is the lowest at which its component contains a lower rank, and its `parent` is the lowest-ranked site
of that component. So the tree depends neither on history nor on the order of ties, and its expected depth is O(log n).

The children of a site form a treap that is ordered by level, with the rank as priority. Together, the treaps are one
ternary tree (`left`, `right`, `child_root`), whose expected depth is also O(log n).
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.dendrogram import Merges
from incluster.data_structures import stack
from incluster.data_structures.dirty_set import DirtySet, clear_dirty_set, create_dirty_set, mark_dirty
from incluster.data_structures.growth import grow_fields
from incluster.data_structures.stack import Stack
from incluster.data_structures.union_find import find_root
from incluster.metrics.metric_space import MetricSpace, site_precedes
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.runtime.polling import poll_interrupts

_POLL_PERIOD = 16_384


@cache_unboxing
class MergeTree(NamedTuple):
    """Between updates, a site's level is below its parent's, unless the parent is the root."""

    # Per site. The root, and each site that is not live, has no parent and an infinite level.
    parent: Int32Array
    level: Float64Array
    child_root: Int32Array
    left: Int32Array
    right: Int32Array
    up: Int32Array  # The site whose `child_root`, `left` or `right` this site is.
    changed_sites: DirtySet  # The sites of which the last update changed any of those fields, other than `up`.
    # Scratch space for `detach_side`.
    side: DirtySet
    detached_sites: Stack
    outside_site: Int32Array
    detached_level: Float64Array


def build_merge_tree(space: MetricSpace, edges: Merges, order: Int32Array, capacity: int) -> MergeTree:
    """Return the merge tree of the spanning tree `edges`, which `order` sorts by level."""
    links, levels = create_int32_array(), np.zeros(0)
    empty_tree = MergeTree(
        links,
        levels,
        links,
        links,
        links,
        links,
        create_dirty_set(),
        create_dirty_set(),
        stack.create_stack(),
        links,
        levels,
    )
    tree = grow_merge_tree(empty_tree, capacity)
    _merge_sorted_edges(tree, space, edges, order, np.arange(capacity, dtype=np.int32))
    return tree


def grow_merge_tree(tree: MergeTree, capacity: int) -> MergeTree:
    links = dict.fromkeys(["parent", "child_root", "left", "right", "up"], NONE)
    names = "changed_sites", "side", "detached_sites", "outside_site", "detached_level"
    return grow_fields(tree, capacity, *names, level=np.inf, **links)


@kernel
def begin_update(tree: MergeTree) -> None:
    clear_dirty_set(tree.changed_sites)


@kernel
def find_representative(tree: MergeTree, site: int, level: float) -> int:
    """Return the lowest-ranked site that edges of at most `level` connect to `site`."""
    while tree.level[site] <= level and tree.parent[site] != NONE:
        site = tree.parent[site]
    return site


@kernel(inline=False)
def merge_sites(tree: MergeTree, space: MetricSpace, first: int, second: int, level: float) -> None:
    """Apply a new edge, or one whose level fell."""
    while second != NONE:
        first, second = find_representative(tree, first, level), find_representative(tree, second, level)
        if first == second:
            return
        if site_precedes(space, second, first):
            first, second = second, first
        old_parent, old_level = tree.parent[second], tree.level[second]
        _set_parent(tree, space, second, first, level)
        second, level = old_parent, old_level


@kernel(inline=False)
def detach_side(
    tree: MergeTree, space: MetricSpace, side_sites: Int32Array, other_site: int, min_level: float, max_level: float
) -> None:
    """Disconnect `side_sites` from `other_site` at the levels in [`min_level`, `max_level`), or from `min_level` on.

    In that range, only the spanning tree's edge to `other_site` may leave the side. The caller then merges the side's
    own edges of at least `min_level`, and that edge's endpoints at `max_level`, which is in the range if infinite.
    """
    detached = tree.detached_sites
    for site in side_sites:
        mark_dirty(tree.side, site)
    for site in side_sites:
        if tree.parent[site] != NONE and min_level <= tree.level[site] and _is_below(tree.level[site], max_level):
            stack.push_item(detached, site)
        child = find_first_child(tree, site, min_level)
        while child != NONE and _is_below(tree.level[child], max_level):
            if not tree.side.is_member[child]:
                stack.push_item(detached, child)
            child = find_next_sibling(tree, child)
    for site in detached.items[: detached.size[0]]:
        tree.outside_site[site] = tree.parent[site] if tree.side.is_member[site] else site
        tree.detached_level[site] = tree.level[site]
        _set_parent(tree, space, site, NONE, np.inf)
    while detached.size[0]:
        site = stack.pop_item(detached)
        if not tree.side.is_member[tree.outside_site[site]]:
            merge_sites(tree, space, tree.outside_site[site], other_site, tree.detached_level[site])
    clear_dirty_set(tree.side)


@kernel(inline=False)
def end_update(tree: MergeTree, space: MetricSpace) -> None:
    """Move each child whose level is not below its parent's to its representative.

    `merge_sites` attaches a child below its parent's level, so only a later change of the parent can violate that.
    """
    for site in tree.changed_sites.members.items[: tree.changed_sites.members.size[0]]:
        child = NONE if tree.parent[site] == NONE else find_first_child(tree, site, tree.level[site])
        while child != NONE:
            _set_parent(tree, space, child, find_representative(tree, child, tree.level[child]), tree.level[child])
            child = find_first_child(tree, site, tree.level[site])


@kernel
def find_first_child(tree: MergeTree, site: int, min_level: float) -> int:
    """Return the first child of `site` whose level is at least `min_level`, or `NONE`."""
    node, first_child = tree.child_root[site], NONE
    while node != NONE:
        if tree.level[node] >= min_level:
            node, first_child = tree.left[node], node
        else:
            node = tree.right[node]
    return first_child


@kernel
def find_next_sibling(tree: MergeTree, site: int) -> int:
    """Return the successor of `site` among its parent's children, or `NONE`."""
    if tree.right[site] != NONE:
        site = tree.right[site]
        while tree.left[site] != NONE:
            site = tree.left[site]
        return int(site)
    while tree.right[tree.up[site]] == site:
        site = tree.up[site]
    return int(tree.up[site]) if tree.left[tree.up[site]] == site else NONE


@kernel
def push_children(tree: MergeTree, site: int, min_level: float, max_level: float, out: Stack) -> None:
    """Push the children of `site` whose levels are in the range of `detach_side`, lowest first."""
    child = find_first_child(tree, site, min_level)
    while child != NONE and _is_below(tree.level[child], max_level):
        stack.push_item(out, child)
        child = find_next_sibling(tree, child)


@kernel
def _is_below(level: float, max_level: float) -> bool:
    return bool(level < max_level or max_level == np.inf)


@kernel
def _merge_sorted_edges(
    tree: MergeTree, space: MetricSpace, edges: Merges, order: Int32Array, union_parent: Int32Array
) -> None:
    """Kruskal's order gives each site's level. Its parent is the root of its set once that level is complete."""
    pending = tree.detached_sites
    for index in range(len(order)):
        poll_interrupts(index, _POLL_PERIOD)
        edge = order[index]
        first, second = find_root(union_parent, edges.first[edge]), find_root(union_parent, edges.second[edge])
        if site_precedes(space, second, first):
            first, second = second, first
        union_parent[second] = first
        stack.push_item(pending, second)
        if index + 1 == len(order) or edges.height[order[index + 1]] != edges.height[edge]:
            while pending.size[0]:
                site = stack.pop_item(pending)
                _set_parent(tree, space, site, find_root(union_parent, site), edges.height[edge])
    clear_dirty_set(tree.changed_sites)


@kernel(inline=False)
def _set_parent(tree: MergeTree, space: MetricSpace, site: int, parent: int, level: float) -> None:
    if tree.parent[site] != NONE:
        _remove_from_treap(tree, space, site)
    tree.parent[site], tree.level[site] = parent, level
    mark_dirty(tree.changed_sites, site)
    if parent != NONE:
        _insert_into_treap(tree, space, site)


@kernel
def _insert_into_treap(tree: MergeTree, space: MetricSpace, site: int) -> None:
    """Equal levels are ordered by site index, which is independent of the priority."""
    up, links, level = tree.parent[site], tree.child_root, tree.level[site]
    while links[up] != NONE:
        up = links[up]
        links = tree.left if level < tree.level[up] or (level == tree.level[up] and site < up) else tree.right
    _set_link(tree, links, up, site)
    while tree.up[site] != tree.parent[site] and site_precedes(space, site, tree.up[site]):
        _rotate_up(tree, site)


@kernel
def _remove_from_treap(tree: MergeTree, space: MetricSpace, site: int) -> None:
    while tree.left[site] != NONE or tree.right[site] != NONE:
        left, right = tree.left[site], tree.right[site]
        _rotate_up(tree, left if right == NONE or (left != NONE and site_precedes(space, left, right)) else right)
    _replace_link(tree, site, NONE)
    tree.up[site] = NONE


@kernel(inline=False)
def _rotate_up(tree: MergeTree, site: int) -> None:
    up = tree.up[site]
    is_left = tree.left[up] == site
    outer_links, inner_links = (tree.left, tree.right) if is_left else (tree.right, tree.left)
    _replace_link(tree, up, site)
    _set_link(tree, outer_links, up, inner_links[site])
    _set_link(tree, inner_links, site, up)


@kernel
def _replace_link(tree: MergeTree, site: int, replacement: int) -> None:
    """Make the link that leads to `site` lead to `replacement`."""
    up = tree.up[site]
    links = tree.left if tree.left[up] == site else tree.right if tree.right[up] == site else tree.child_root
    _set_link(tree, links, up, replacement)


@kernel
def _set_link(tree: MergeTree, links: Int32Array, site: int, target: int) -> None:
    links[site] = target
    mark_dirty(tree.changed_sites, site)
    if target != NONE:
        tree.up[target] = site
