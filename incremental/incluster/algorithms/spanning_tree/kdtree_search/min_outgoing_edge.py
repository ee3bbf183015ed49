"""The lightest edge that leaves a set of sites. Each leaf is one query, which skips the subtrees inside the set."""

from typing import NamedTuple

from incluster.algorithms.spanning_tree.boruvka import MinOutgoingEdges, relax_outgoing_edge
from incluster.algorithms.spanning_tree.edges import Edge, get_edge, set_edge
from incluster.algorithms.spanning_tree.levels import can_improve
from incluster.algorithms.spanning_tree.work_budget import consume_budget, estimate_distance_steps
from incluster.metrics.embedding import DistanceBounds, add_error_margin, bound_reduced_distance
from incluster.metrics.metric_space import MetricSpace
from incluster.metrics.norms import estimate_reduced_box_distance, estimate_reduced_distance
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, Int64Ref, create_int32_array
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.spatial.kdtree.nodes import BUCKET_CAPACITY, ROOT, KDTree, find_bucket_and_slot, get_sibling
from incluster.spatial.kdtree.traversal import (
    BoxTraversal,
    create_traversal,
    extend_query_box,
    find_next_leaf,
    start_traversal,
)

_SIDE_LABEL = 0
"""The label of the searched side during a repair. All other sites have the label `NONE`."""


@cache_unboxing
class LabeledTree(NamedTuple):
    """A k-d tree whose sites have labels."""

    tree: KDTree
    distance_bounds: DistanceBounds
    label: Int32Array  # Per site.
    subtree_label: Int32Array  # Per node: the label that all sites in its subtree share, or `NONE`.


@cache_unboxing
class SearchBuffers(NamedTuple):
    traversal: BoxTraversal
    query_slots: Int32Array
    leaves: Int32Array
    is_listed: Int32Array  # Per node: whether it is in `leaves`.


def create_labeled_tree(tree: KDTree, distance_bounds: DistanceBounds, label: Int32Array) -> LabeledTree:
    return LabeledTree(tree, distance_bounds, label, create_int32_array(len(tree.first_child), NONE))


def create_search_buffers(tree: KDTree) -> SearchBuffers:
    return SearchBuffers(
        traversal=create_traversal(tree.low.shape[1]),
        query_slots=create_int32_array(BUCKET_CAPACITY),
        leaves=create_int32_array(len(tree.first_child)),
        is_listed=create_int32_array(len(tree.first_child)),
    )


@kernel
def label_uniform_subtrees(labeled: LabeledTree, leaves: Int32Array) -> None:
    """Label each of `leaves` whose sites share one label, and each ancestor whose children then have the same label."""
    tree = labeled.tree
    for node in leaves:
        sites = tree.bucket_items[~tree.first_child[node], : tree.size[node]]
        label, slot = labeled.label[sites[0]], 1
        while slot < len(sites) and labeled.label[sites[slot]] == label:
            slot += 1
        if slot == len(sites):
            labeled.subtree_label[node] = label
            while node != ROOT and labeled.subtree_label[get_sibling(node)] == label:
                node = tree.parent[node]
                labeled.subtree_label[node] = label


@kernel(inline=False)
def _search_from_leaf(
    labeled: LabeledTree, space: MetricSpace, outgoing: MinOutgoingEdges, buffers: SearchBuffers, leaf: int, label: int
) -> int:
    """Relax `outgoing` with the edges that leave `label` from the sites of `leaf`. Return the cost in steps."""
    tree, traversal, upper_bound = labeled.tree, buffers.traversal, outgoing.upper_bound
    core_distance, query_bucket, query_count = outgoing.core_distance, ~tree.first_child[leaf], 0
    start_traversal(traversal, leaf)
    for slot in range(tree.size[leaf]):
        site = tree.bucket_items[query_bucket, slot]
        if labeled.label[site] == label and can_improve(core_distance, site, outgoing.edge.height[label]):
            extend_query_box(traversal, tree.bucket_points[query_bucket, slot])
            buffers.query_slots[query_count] = slot
            query_count += 1
    distance_count = 32  # The fixed cost of a traversal.
    while query_count:
        target_leaf = find_next_leaf(traversal, tree, labeled.subtree_label, label, upper_bound[label])
        if target_leaf == NONE:
            break
        bucket = ~tree.first_child[target_leaf]
        distance_count += 2 * tree.size[target_leaf]
        for slot in range(tree.size[target_leaf]):
            point, target = tree.bucket_points[bucket, slot], tree.bucket_items[bucket, slot]
            box_distance = estimate_reduced_box_distance(tree.norm, traversal.low, traversal.high, point, point)
            if box_distance > upper_bound[label] or labeled.label[target] == label:
                continue
            if not can_improve(core_distance, target, outgoing.edge.height[label]):
                continue
            distance_count += query_count
            for query_slot in buffers.query_slots[:query_count]:
                query_point = tree.bucket_points[query_bucket, query_slot]
                reduced_distance = estimate_reduced_distance(tree.norm, query_point, point)
                if reduced_distance <= upper_bound[label]:
                    site = tree.bucket_items[query_bucket, query_slot]
                    edge_bound = bound_level(labeled.distance_bounds, core_distance, site, target, reduced_distance)
                    upper_bound[label] = min(upper_bound[label], edge_bound)
                    relax_outgoing_edge(outgoing, space, label, site, target)
    return distance_count * estimate_distance_steps(len(traversal.low))


@kernel
def relax_outgoing_edges(
    labeled: LabeledTree,
    space: MetricSpace,
    outgoing: MinOutgoingEdges,
    buffers: SearchBuffers,
    query_sites: Int32Array,
) -> int:
    """Relax `outgoing` with the edges from `query_sites`, given the subtree labels. Return the cost in steps."""
    leaf, label, steps = NONE, NONE, 0
    for site in query_sites:
        if labeled.tree.item_leaf[site] != leaf or labeled.label[site] != label:
            leaf, label = labeled.tree.item_leaf[site], labeled.label[site]
            steps += _search_from_leaf(labeled, space, outgoing, buffers, leaf, label)
    return steps


@kernel
def bound_level(
    bounds: DistanceBounds, core_distance: Float64Array, first: int, second: int, reduced_distance: float
) -> float:
    """Return the reduced distance above which a pair is farther apart than the level of the given pair."""
    bound = add_error_margin(bounds, reduced_distance)
    if len(core_distance):
        bound = max(bound, bound_reduced_distance(bounds, max(core_distance[first], core_distance[second])))
    return bound


@kernel
def bound_edge_level(tree: KDTree, bounds: DistanceBounds, core_distance: Float64Array, edge: Edge) -> float:
    reduced_distance = estimate_reduced_site_distance(tree, edge.first, edge.second)
    return bound_level(bounds, core_distance, edge.first, edge.second, reduced_distance)


@kernel
def estimate_reduced_site_distance(tree: KDTree, first_site: int, second_site: int) -> float:
    first_point = tree.bucket_points[find_bucket_and_slot(tree, first_site)]
    second_point = tree.bucket_points[find_bucket_and_slot(tree, second_site)]
    return estimate_reduced_distance(tree.norm, first_point, second_point)


@kernel
def find_min_outgoing_edge(
    labeled: LabeledTree,
    space: MetricSpace,
    outgoing: MinOutgoingEdges,
    buffers: SearchBuffers,
    side_sites: Int32Array,
    sample_size: int,
    best_edge: Edge,
    budget: Int64Ref,
) -> tuple[int, int, float]:
    """Implement `EdgeSearch.find_min_outgoing_edge`. All labels are `NONE` before and after the call."""
    tree, leaf_count, sampled_leaf_count = labeled.tree, 0, 0
    for index, site in enumerate(side_sites):
        labeled.label[site], buffers.leaves[leaf_count] = _SIDE_LABEL, tree.item_leaf[site]
        leaf_count += not buffers.is_listed[tree.item_leaf[site]]
        buffers.is_listed[tree.item_leaf[site]] = 1
        sampled_leaf_count = leaf_count if index < sample_size else sampled_leaf_count
    label_uniform_subtrees(labeled, buffers.leaves[:leaf_count])
    set_edge(outgoing.edge, _SIDE_LABEL, best_edge)
    outgoing.upper_bound[_SIDE_LABEL] = bound_edge_level(
        tree, labeled.distance_bounds, outgoing.core_distance, best_edge
    )
    for leaf in buffers.leaves[:sampled_leaf_count]:
        if not consume_budget(budget, _search_from_leaf(labeled, space, outgoing, buffers, leaf, _SIDE_LABEL)):
            break
    for site in side_sites:
        labeled.label[site] = NONE
    for node in buffers.leaves[:leaf_count]:
        buffers.is_listed[node] = 0
        while node != NONE and labeled.subtree_label[node] != NONE:
            labeled.subtree_label[node] = NONE
            node = tree.parent[node]
    first, second, length = get_edge(outgoing.edge, _SIDE_LABEL)
    return first, second, length
