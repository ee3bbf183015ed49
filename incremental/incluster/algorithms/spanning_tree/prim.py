"""Prim's algorithm on the complete graph, one row of distances at a time. It computes each distance once.

It works in place in one edge table. Each edge that is not yet final is the lightest known edge from the tree to its
`second` site.
"""

from itertools import combinations_with_replacement

import numpy as np

from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.spanning_tree import edges, kruskal
from incluster.algorithms.spanning_tree.edges import create_edge, get_edge, is_lighter, set_edge
from incluster.algorithms.spanning_tree.levels import get_level
from incluster.metrics.formulas import PYTHON_METRIC
from incluster.metrics.metric_space import MetricSpace, compute_distances
from incluster.runtime.arrays import Float64Array, Int32Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.runtime.workers import Workers

_MIN_GROUP_SIZE = 500
_MAX_GROUPS = 32
_ROWS_PER_CALL = 64
"""Python handles Ctrl-C only between kernel calls."""


def compute_spanning_tree(
    space: MetricSpace, core_distance: Float64Array, sites: Int32Array, workers: Workers
) -> Merges:
    """Return the minimum spanning tree of one or more sites, under any metric.

    The sites are split into groups so that threads can share the work. Each edge of the whole tree is in the tree of
    one group, or in the tree of the complete bipartite graph between two groups.
    """
    group_count = min(len(sites) // _MIN_GROUP_SIZE, _MAX_GROUPS)
    if group_count < 2 or space.kind == PYTHON_METRIC:
        return _compute_group_tree(space, core_distance, sites)
    group_pairs = list(combinations_with_replacement(np.array_split(sites, group_count), 2))

    def compute_partial_tree(pair_index: int, _: int) -> Merges:
        left, right = group_pairs[pair_index]
        if left is right:
            return _compute_group_tree(space, core_distance, left)
        return _compute_bipartite_tree(space, core_distance, left, right)

    partial_trees = workers.map_ranges(compute_partial_tree, len(group_pairs), 1)
    candidates = Merges(*map(np.concatenate, zip(*partial_trees, strict=True)))
    order = edges.argsort_edges(space, candidates)
    selected = kruskal.select_forest_edges(candidates.first, candidates.second, order, len(space.rank))
    return edges.select_edges(candidates, selected)


def _create_initial_edges(sites: Int32Array) -> Merges:
    """Return an edge of infinite length from the first site to each other site."""
    edge_count = len(sites) - 1
    return Merges(create_int32_array(edge_count, sites[0]), sites[1:].copy(), np.full(edge_count, np.inf))


def _compute_group_tree(space: MetricSpace, core_distance: Float64Array, sites: Int32Array) -> Merges:
    tree, distances = _create_initial_edges(sites), np.empty(len(sites) - 1)
    for start in range(0, len(distances), _ROWS_PER_CALL):
        extend_tree(space, core_distance, tree, distances, start, min(start + _ROWS_PER_CALL, len(distances)))
    return tree


def _compute_bipartite_tree(
    space: MetricSpace, core_distance: Float64Array, left: Int32Array, right: Int32Array
) -> Merges:
    tree = _create_initial_edges(np.concatenate([left, right]))
    _extend_bipartite_tree(space, core_distance, tree, np.empty(len(tree.height)), len(left) - 1)
    return tree


@kernel(nogil=True)
def extend_tree(
    space: MetricSpace, core_distance: Float64Array, tree: Merges, distances: Float64Array, start: int, stop: int
) -> None:
    """Finalize the edges from `start` to `stop`. `distances` is scratch space, with one element per edge."""
    for index in range(start, stop):
        _relax_edges(space, core_distance, tree, tree.second[index - 1] if index else tree.first[0], distances, index)
        _swap_lightest_to_front(space, tree, index, len(distances))


@kernel(nogil=True)
def _extend_bipartite_tree(
    space: MetricSpace, core_distance: Float64Array, tree: Merges, distances: Float64Array, split: int
) -> None:
    """Finalize all edges, using only pairs across the index `split`. The root belongs to the left side."""
    left, right, edge_count = 0, split, len(distances)
    _relax_edges(space, core_distance, tree, tree.first[0], distances, right)
    for _ in range(edge_count):
        _swap_lightest_to_front(space, tree, left, split)
        _swap_lightest_to_front(space, tree, right, edge_count)
        if right == edge_count or (left < split and is_lighter(space, get_edge(tree, left), get_edge(tree, right))):
            _relax_edges(space, core_distance, tree, tree.second[left], distances, right)
            left += 1
        else:
            _relax_edges(space, core_distance, tree, tree.second[right], distances[:split], left)
            right += 1


@kernel(inline=False)
def _relax_edges(
    space: MetricSpace, core_distance: Float64Array, tree: Merges, added_site: int, distances: Float64Array, start: int
) -> None:
    compute_distances(space, added_site, tree.second[start : len(distances)], distances[start:])
    for index in range(start, len(distances)):
        site = tree.second[index]
        edge = create_edge(added_site, site, get_level(core_distance, added_site, site, distances[index]))
        if is_lighter(space, edge, get_edge(tree, index)):
            set_edge(tree, index, edge)


@kernel(inline=False)
def _swap_lightest_to_front(space: MetricSpace, tree: Merges, start: int, stop: int) -> None:
    if start < stop:
        lightest_index, lightest = start, get_edge(tree, start)
        for index in range(start + 1, stop):
            if is_lighter(space, get_edge(tree, index), lightest):
                lightest_index, lightest = index, get_edge(tree, index)
        set_edge(tree, lightest_index, get_edge(tree, start))
        set_edge(tree, start, lightest)
