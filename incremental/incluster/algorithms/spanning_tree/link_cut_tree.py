"""A link-cut tree (Sleator and Tarjan), which finds the heaviest edge between two sites in O(log n) amortized.

Site s is node 2s and edge e is node 2e + 1. The forest is decomposed into preferred paths. Each is stored as a
splay tree in path order, and the parent of that tree's root is the path-parent.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.spanning_tree.edges import Edge, get_edge, is_lighter
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import NONE, Int32Array2D
from incluster.runtime.float_ops import float_to_bits
from incluster.runtime.jit import kernel

# A node's fields are the columns of one row, so that a visit costs one cache miss.
_FIELD_COUNT = 7
_LEFT, _RIGHT, _PARENT, _IS_FLIPPED, _LENGTH_PREFIX, _HEAVIEST_EDGE, _MAX_LENGTH_PREFIX = range(_FIELD_COUNT)


class LinkCutTree(NamedTuple):
    """`_HEAVIEST_EDGE` and `_MAX_LENGTH_PREFIX` aggregate a splay subtree. `_IS_FLIPPED` marks a pending reversal.

    An edge's length prefix is the first 32 bits of its length, which decide nearly every comparison. That of a site
    is `NONE`.
    """

    nodes: Int32Array2D  # The last row is the sentinel `NONE`. It has no heaviest edge; other writes to it are ignored.
    edges: Merges


def create_link_cut_tree(edges: Merges) -> LinkCutTree:
    """Allocate a tree for as many sites as `edges` has rows. `reset_nodes` must be called before it is used."""
    return LinkCutTree(np.empty((2 * len(edges.height) + 1, _FIELD_COUNT), np.int32), edges)


@kernel
def reset_nodes(tree: LinkCutTree) -> None:
    """Make each site a singleton tree."""
    for node in range(len(tree.nodes)):
        _reset_node(tree.nodes, node)


@kernel
def link_root(tree: LinkCutTree, site: int, edge: int, parent_site: int) -> None:
    """Link `site` to `parent_site` by `edge`. It must be the root of its tree and splay tree, as a singleton is."""
    nodes, edge_node = tree.nodes, 2 * edge + 1
    nodes[2 * site, _PARENT] = edge_node
    nodes[edge_node, _PARENT], nodes[edge_node, _HEAVIEST_EDGE] = 2 * parent_site, edge
    length_prefix = float_to_bits(tree.edges.height[edge]) >> 32
    nodes[edge_node, _LENGTH_PREFIX] = nodes[edge_node, _MAX_LENGTH_PREFIX] = length_prefix


@kernel
def link_edge(tree: LinkCutTree, space: MetricSpace, edge: int) -> None:
    _make_root(tree, space, 2 * tree.edges.first[edge])
    link_root(tree, tree.edges.first[edge], edge, tree.edges.second[edge])


@kernel
def cut_edge(tree: LinkCutTree, space: MetricSpace, edge: int) -> None:
    """Remove `edge`, which must be on the path of the last `find_heaviest_edge` call."""
    nodes, edge_node = tree.nodes, 2 * edge + 1
    _splay_node(tree, space, edge_node)
    nodes[nodes[edge_node, _LEFT], _PARENT] = nodes[nodes[edge_node, _RIGHT], _PARENT] = NONE
    _reset_node(nodes, edge_node)


@kernel
def find_heaviest_edge(tree: LinkCutTree, space: MetricSpace, first_site: int, second_site: int) -> int:
    """Return the heaviest edge on the path between two distinct sites, or `NONE` if they are not connected."""
    _make_root(tree, space, 2 * first_site)
    _expose_path(tree, space, 2 * second_site)
    return NONE if tree.nodes[2 * first_site, _PARENT] == NONE else int(tree.nodes[2 * second_site, _HEAVIEST_EDGE])


@kernel
def find_nearest_cut_edge(tree: LinkCutTree, space: MetricSpace, site: int, threshold: Edge) -> int:
    """Return the first edge from `site` to the root that is not lighter than `threshold`, or `NONE`.

    Until the root changes, two sites of a tree have the same result exactly if lighter edges connect them.
    """
    nodes, node = tree.nodes, 2 * site
    _expose_path(tree, space, node)
    if not _is_cut(tree.edges, space, nodes[node, _HEAVIEST_EDGE], threshold):
        return NONE
    while True:
        _push_flip(nodes, node)
        if _is_cut(tree.edges, space, nodes[nodes[node, _RIGHT], _HEAVIEST_EDGE], threshold):
            node = nodes[node, _RIGHT]
        elif node % 2 and _is_cut(tree.edges, space, node // 2, threshold):
            _expose_path(tree, space, node)  # The splay amortizes the descent.
            return node // 2
        else:
            node = nodes[node, _LEFT]


@kernel
def _is_cut(edges: Merges, space: MetricSpace, edge: int, threshold: Edge) -> bool:
    return edge != NONE and not is_lighter(space, get_edge(edges, edge), threshold)


@kernel
def _reset_node(nodes: Int32Array2D, node: int) -> None:
    for field in range(_FIELD_COUNT):
        nodes[node, field] = NONE
    nodes[node, _IS_FLIPPED] = 0


@kernel
def _make_root(tree: LinkCutTree, space: MetricSpace, node: int) -> None:
    _expose_path(tree, space, node)
    tree.nodes[node, _IS_FLIPPED] ^= 1


@kernel(inline=False)
def _expose_path(tree: LinkCutTree, space: MetricSpace, node: int) -> None:
    """Make the path from the root to `node` a preferred path, with `node` at the root of its splay tree."""
    child, ancestor = NONE, node
    while ancestor != NONE:
        _splay_node(tree, space, ancestor)
        tree.nodes[ancestor, _RIGHT] = child
        child, ancestor = ancestor, tree.nodes[ancestor, _PARENT]
    _splay_node(tree, space, node)
    _update_aggregate(tree, space, node)


@kernel
def _splay_node(tree: LinkCutTree, space: MetricSpace, node: int) -> None:
    """Splay `node`. The aggregates of its ancestors may be stale and are recomputed; its own is not updated."""
    nodes = tree.nodes
    _push_flip(nodes, node)
    while not _is_splay_root(nodes, node):
        parent = nodes[node, _PARENT]
        if _is_splay_root(nodes, parent):
            _push_flip(nodes, parent)
            _push_flip(nodes, node)
        else:
            grandparent = nodes[parent, _PARENT]
            _push_flip(nodes, grandparent)
            _push_flip(nodes, parent)
            _push_flip(nodes, node)
            is_zig_zig = (nodes[grandparent, _LEFT] == parent) == (nodes[parent, _LEFT] == node)
            _rotate_up(nodes, parent if is_zig_zig else node)
            _update_aggregate(tree, space, grandparent if nodes[node, _PARENT] == parent else parent)
            parent = nodes[node, _PARENT]
        _rotate_up(nodes, node)
        _update_aggregate(tree, space, parent)


@kernel
def _is_splay_root(nodes: Int32Array2D, node: int) -> bool:
    parent = nodes[node, _PARENT]
    return bool((nodes[parent, _LEFT] != node) & (nodes[parent, _RIGHT] != node))


@kernel
def _push_flip(nodes: Int32Array2D, node: int) -> None:
    if nodes[node, _IS_FLIPPED]:
        left, right = nodes[node, _LEFT], nodes[node, _RIGHT]
        nodes[node, _LEFT], nodes[node, _RIGHT], nodes[node, _IS_FLIPPED] = right, left, 0
        nodes[left, _IS_FLIPPED] ^= 1
        nodes[right, _IS_FLIPPED] ^= 1


@kernel
def _rotate_up(nodes: Int32Array2D, node: int) -> None:
    parent = nodes[node, _PARENT]
    grandparent, side = nodes[parent, _PARENT], int(nodes[parent, _RIGHT] == node)
    if not _is_splay_root(nodes, parent):
        nodes[grandparent, int(nodes[grandparent, _RIGHT] == parent)] = node
    inner_child = nodes[node, 1 - side]
    nodes[parent, side], nodes[inner_child, _PARENT] = inner_child, parent
    nodes[node, 1 - side], nodes[parent, _PARENT] = parent, node
    nodes[node, _PARENT] = grandparent


@kernel
def _update_aggregate(tree: LinkCutTree, space: MetricSpace, node: int) -> None:
    nodes = tree.nodes
    left, right = nodes[node, _LEFT], nodes[node, _RIGHT]
    max_prefix = max(nodes[node, _LENGTH_PREFIX], nodes[left, _MAX_LENGTH_PREFIX], nodes[right, _MAX_LENGTH_PREFIX])
    heaviest = node // 2 if node % 2 and nodes[node, _LENGTH_PREFIX] == max_prefix else NONE
    for child in (left, right):
        if nodes[child, _MAX_LENGTH_PREFIX] == max_prefix:
            edge = nodes[child, _HEAVIEST_EDGE]
            heaviest = edge if heaviest == NONE else _choose_heavier_edge(tree.edges, space, heaviest, edge)
    nodes[node, _HEAVIEST_EDGE], nodes[node, _MAX_LENGTH_PREFIX] = heaviest, max_prefix


@kernel(inline=False)
def _choose_heavier_edge(edges: Merges, space: MetricSpace, edge: int, other: int) -> int:
    return other if is_lighter(space, get_edge(edges, edge), get_edge(edges, other)) else edge
