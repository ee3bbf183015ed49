"""One search for a site's nearest neighbors and for its *reverse neighbors*, whose lists' radii reach it."""

import numpy as np

from incluster.algorithms.knn_graph.neighbor_lists import KnnGraph, offer_neighbor
from incluster.metrics.embedding import bound_reduced_distance
from incluster.metrics.lower_bounds import compute_lower_bounds, refine_lower_bound
from incluster.metrics.metric_space import MetricSpace, compute_compiled_distance
from incluster.runtime.jit import kernel
from incluster.spatial.radius_tree import nodes
from incluster.spatial.radius_tree.index import RadiusIndex
from incluster.spatial.radius_tree.nodes import ABSENT_RADIUS, LANES, ROOT

_ASYMMETRY_FACTOR = 1 + 1e-4
"""Widens the radii, so that a Python metric whose rounding is asymmetric leaves no removed site in a list."""


@kernel(inline=False)
def search_neighbors(graph: KnnGraph, index: RadiusIndex, space: MetricSpace, site: int, fills_list: bool) -> int:
    """Write a superset of the reverse neighbors of the indexed `site` to `index.result`, and return its size.

    With `fills_list`, also replace the list of `site`. The cost in distances is added to `index.work_count`.
    """
    radius = graph.radius[site]
    if fills_list:
        graph.size[site] = 0
    graph.radius[site] = np.inf if fills_list else ABSENT_RADIUS
    count = _search_tree(graph, index, space, site) if index.has_tree else _scan_sites(graph, index, space, site)
    if not fills_list:
        graph.radius[site] = radius
    return count


@kernel
def _record_pair(graph: KnnGraph, index: RadiusIndex, site: int, other: int, distance: float, count: int) -> int:
    """Offer `other` to the list of `site`. Given the `count` of reverse neighbors so far, return the new count."""
    offer_neighbor(graph, site, other, distance)
    index.result.site[count], index.result.distance[count] = other, distance
    return count + int(distance <= index.radius[other] * _ASYMMETRY_FACTOR)


@kernel
def _scan_sites(graph: KnnGraph, index: RadiusIndex, space: MetricSpace, site: int) -> int:
    result, site_count, count = index.result, 0, 0
    for other in range(len(index.radius)):
        result.site[site_count] = other
        site_count += (index.radius[other] != ABSENT_RADIUS) & (other != site)
    compute_lower_bounds(space, site, result.site[:site_count], result.distance)
    for row in range(site_count):
        other, lower_bound = result.site[row], result.distance[row]
        if lower_bound <= max(graph.radius[site], index.radius[other] * _ASYMMETRY_FACTOR):
            count = _record_pair(graph, index, site, other, refine_lower_bound(space, site, other, lower_bound), count)
    index.work_count[0] += site_count
    return count


@kernel
def _search_tree(graph: KnnGraph, index: RadiusIndex, space: MetricSpace, site: int) -> int:
    """Search depth first, and enter the nearest child first, so that the radius of `site` shrinks early."""
    tree, slot_stack, distance_stack = index.tree, index.tree.node_queue, index.result.radius
    nodes.set_query_site(tree, site)
    node, stack_size, count = ROOT, 0, 0
    while True:
        index.work_count[0] += LANES // 2
        if nodes.is_leaf(tree, node):
            count = _scan_leaf(graph, index, space, site, node, count)
        else:
            stack_size = _push_children(index, node, graph.radius[site], stack_size)
        while True:
            if stack_size == 0:
                return count
            stack_size -= 1
            parent, lane = nodes.split_slot(slot_stack[stack_size])
            if _is_in_range(index, parent, lane, distance_stack[stack_size], graph.radius[site]):
                node = tree.item[parent, lane]
                break


@kernel
def _is_in_range(index: RadiusIndex, node: int, lane: int, reduced_distance: float, query_radius: float) -> bool:
    radius = index.tree.max_radius[node, lane]
    max_distance = bound_reduced_distance(index.tree.bounds, max(radius, query_radius))
    return bool((reduced_distance <= max_distance) & (radius != ABSENT_RADIUS))


@kernel
def _push_children(index: RadiusIndex, node: int, query_radius: float, stack_size: int) -> int:
    """Push the slots of `node` that are in range, with the nearest on top. Return the new stack size."""
    tree, slots, distances = index.tree, index.tree.node_queue, index.result.radius
    nodes.accumulate_leading_axes(tree, node, True)
    fused_axes, start = nodes.get_fused_axes(tree), stack_size
    for lane in range(len(tree.partial_distance)):
        distance = nodes.compute_reduced_distance(tree, node, True, lane, fused_axes)
        if _is_in_range(index, node, lane, distance, query_radius):
            target = stack_size
            if stack_size > start and distances[stack_size - 1] < distance:
                slots[stack_size], distances[stack_size] = slots[stack_size - 1], distances[stack_size - 1]
                target -= 1
            slots[target], distances[target] = node * LANES + lane, distance
            stack_size += 1
    return stack_size


@kernel
def _scan_leaf(graph: KnnGraph, index: RadiusIndex, space: MetricSpace, site: int, leaf: int, count: int) -> int:
    tree = index.tree
    nodes.accumulate_leading_axes(tree, leaf, False)
    fused_axes = nodes.get_fused_axes(tree)
    for lane in range(len(tree.partial_distance)):
        other, distance = tree.item[leaf, lane], nodes.compute_reduced_distance(tree, leaf, False, lane, fused_axes)
        if _is_in_range(index, leaf, lane, distance, graph.radius[site]) and other != site:
            count = _record_pair(graph, index, site, other, compute_compiled_distance(space, site, other), count)
    return count
