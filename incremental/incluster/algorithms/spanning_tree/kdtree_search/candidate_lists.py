"""Refilling of Borůvka's candidate lists. The query sites of one leaf share a traversal, with one SIMD lane each."""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.knn_graph.packed_keys import PACKING_ERROR_FACTOR, pack_key
from incluster.algorithms.spanning_tree.boruvka import (
    LIST_LENGTH,
    CandidateLists,
    get_key_index,
    mark_exhausted,
    reset_cursor,
)
from incluster.algorithms.spanning_tree.kdtree_search import simd_lists
from incluster.algorithms.spanning_tree.kdtree_search.min_outgoing_edge import LabeledTree
from incluster.algorithms.spanning_tree.work_budget import estimate_distance_steps
from incluster.metrics.embedding import add_error_margin
from incluster.metrics.norms import L2, estimate_reduced_box_distance
from incluster.runtime.arrays import NONE, Float64Array, Float64Array2D, Int32Array, create_int32_array
from incluster.runtime.float_ops import fast_min
from incluster.runtime.jit import kernel
from incluster.spatial.kdtree.nodes import BUCKET_CAPACITY, KDTree
from incluster.spatial.kdtree.traversal import (
    BoxTraversal,
    create_traversal,
    extend_query_box,
    find_next_leaf,
    start_traversal,
)

_LOOKAHEAD_FACTOR = 2
"""Lists end at this multiple of the largest first key in their group, because later rounds rarely need more."""
_MIXED_LABEL = -2
"""The label of a group whose query sites have different labels. No subtree has it."""


class QueryGroup(NamedTuple):
    """The search state of the query sites in one leaf."""

    simd_buffer: Float64Array
    traversal: BoxTraversal
    candidate_slots: Int32Array  # The slots of the visited leaf that passed `_filter_leaf_slots`.


def create_query_group(dimension: int) -> QueryGroup:
    simd_buffer = simd_lists.create_simd_lists(dimension)
    return QueryGroup(simd_buffer, create_traversal(dimension), create_int32_array(BUCKET_CAPACITY))


@kernel(nogil=True)
def refill_lists(
    labeled: LabeledTree, lists: CandidateLists, upper_bound: Float64Array, query_sites: Int32Array, group: QueryGroup
) -> int:
    """Refill the lists of `query_sites`, and return the cost in steps.

    The sites must be numbered leaf by leaf, and `label_uniform_subtrees` must have been called.
    """
    start = distance_count = 0
    while start < len(query_sites):
        leaf, stop = labeled.tree.item_leaf[query_sites[start]], start + 1
        while stop < len(query_sites) and labeled.tree.item_leaf[query_sites[stop]] == leaf:
            stop += 1
        distance_count += _refill_leaf(labeled, lists, upper_bound, query_sites[start:stop], group)
        start = stop
    return distance_count * estimate_distance_steps(len(group.traversal.low))


@kernel
def _refill_leaf(
    labeled: LabeledTree, lists: CandidateLists, upper_bound: Float64Array, query_sites: Int32Array, group: QueryGroup
) -> int:
    tree, traversal, distance_count, is_loaded = labeled.tree, group.traversal, 0, False
    label, radius = _start_group_traversal(labeled, upper_bound, query_sites, traversal)
    while True:
        leaf = find_next_leaf(traversal, tree, labeled.subtree_label, label, radius)
        if leaf == NONE:
            break
        points, first_site = _get_leaf_points(tree, leaf)
        labels = labeled.label[first_site : first_site + tree.size[leaf]]
        # Each call is specialized for a constant norm and dimension, which moves those tests out of its loop.
        if tree.norm == L2 and len(traversal.low) == 2:  # noqa: SIM114
            slot_count = _filter_leaf_slots(L2, group, points, labels, label, radius)
        elif tree.norm == L2 and len(traversal.low) == 3:
            slot_count = _filter_leaf_slots(L2, group, points, labels, label, radius)
        else:
            slot_count = _filter_leaf_slots(tree.norm, group, points, labels, label, radius)
        if slot_count:
            if not is_loaded:  # A group in the interior of a component is never loaded.
                _load_queries(labeled, lists, query_sites, group.simd_buffer)
                is_loaded = True
            lane_count, slots = len(query_sites), group.candidate_slots[:slot_count]
            cores = lists.reduced_core[first_site:]
            simd_lists.insert_candidates(
                group.simd_buffer, lane_count, tree.norm, points, first_site, labels, cores, slots
            )
            radius = min(radius, _compute_search_radius(labeled, group.simd_buffer, lane_count))
        distance_count += len(labels) + 3 * slot_count
    for lane, site in enumerate(query_sites):
        if is_loaded:
            for list_index in range(LIST_LENGTH):
                key = simd_lists.get_key(group.simd_buffer, lane, list_index)
                lists.key[get_key_index(site, list_index)] = min(key, pack_key(traversal.min_pruned_distance[0], site))
            reset_cursor(lists, upper_bound, site)
        else:
            mark_exhausted(lists, site, traversal.min_pruned_distance[0])
    return distance_count


@kernel
def _get_leaf_points(tree: KDTree, leaf: int) -> tuple[Float64Array2D, int]:
    """Return the points of `leaf`, and the site in its first slot."""
    bucket = np.uint32(~tree.first_child[leaf])
    return tree.bucket_points[bucket], tree.bucket_items[bucket, 0]


@kernel
def _start_group_traversal(
    labeled: LabeledTree, upper_bound: Float64Array, query_sites: Int32Array, traversal: BoxTraversal
) -> tuple[int, float]:
    """Fit the query box to `query_sites`. Return their label, and a reduced radius just above their upper bounds."""
    leaf, label, radius = labeled.tree.item_leaf[query_sites[0]], labeled.label[query_sites[0]], 0.0
    points, first_site = _get_leaf_points(labeled.tree, leaf)
    start_traversal(traversal, leaf)
    for site in query_sites:
        extend_query_box(traversal, points[site - first_site])
        radius = max(radius, upper_bound[labeled.label[site]])
        if labeled.label[site] != label:
            label = _MIXED_LABEL
    return int(label), radius * PACKING_ERROR_FACTOR


@kernel
def _load_queries(
    labeled: LabeledTree, lists: CandidateLists, query_sites: Int32Array, simd_buffer: Float64Array
) -> None:
    points, first_site = _get_leaf_points(labeled.tree, labeled.tree.item_leaf[query_sites[0]])
    for lane, site in enumerate(query_sites):
        point = points[site - first_site]
        simd_lists.initialize_lane(simd_buffer, lane, point, site, labeled.label[site], lists.reduced_core[site])


@kernel
def _filter_leaf_slots(
    norm: int, group: QueryGroup, points: Float64Array2D, labels: Int32Array, group_label: int, radius: float
) -> int:
    """List and count the slots of a leaf that are within `radius` of the query box and may be external to the group."""
    traversal, slot_count = group.traversal, 0
    min_pruned = traversal.min_pruned_distance[0]
    for slot in range(len(labels)):
        point = points[slot]
        reduced_distance = estimate_reduced_box_distance(norm, traversal.low, traversal.high, point, point)
        is_external = labels[slot] != group_label
        group.candidate_slots[slot_count] = slot
        slot_count += is_external & (reduced_distance <= radius)
        min_pruned = fast_min(reduced_distance if is_external & (reduced_distance > radius) else np.inf, min_pruned)
    traversal.min_pruned_distance[0] = min_pruned
    return slot_count


@kernel
def _compute_search_radius(labeled: LabeledTree, simd_buffer: Float64Array, lane_count: int) -> float:
    """Return the reduced distance from the query box beyond which no list needs a site."""
    max_first = simd_lists.get_max_reduced_distance(simd_buffer, lane_count, 0)
    max_last = simd_lists.get_max_reduced_distance(simd_buffer, lane_count, LIST_LENGTH - 1)
    return min(max_last, add_error_margin(labeled.distance_bounds, max_first) * _LOOKAHEAD_FACTOR)
