"""A superset of a new site's relative neighbors (Toussaint), which include its neighbors in the spanning tree.

A site is pruned by a *witness* that is nearer to both it and the new site than they are to each other, because their
edge is then the longest side of a triangle. The first candidates that are found serve as the witnesses. Under
mutual reachability, a witness's core distance must be below that side too.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.spanning_tree.dynamic_forest import DynamicForest
from incluster.algorithms.spanning_tree.edges import get_edge
from incluster.algorithms.spanning_tree.kdtree_search.min_outgoing_edge import bound_edge_level, bound_level
from incluster.algorithms.spanning_tree.sorted_edge_list import get_heaviest_edge
from incluster.algorithms.spanning_tree.work_budget import consume_budget, estimate_distance_steps
from incluster.metrics.embedding import DistanceBounds, add_error_margin
from incluster.metrics.metric_space import MetricSpace, compute_compiled_distance, embed_site
from incluster.metrics.norms import L2, L_INF, estimate_reduced_distance
from incluster.runtime.arrays import (
    NONE,
    Float64Array,
    Float64Array2D,
    Int32Array,
    Int64Ref,
    create_int32_array,
    create_ref,
)
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.spatial.kdtree.nodes import ROOT, KDTree, is_leaf
from incluster.spatial.kdtree.traversal import (
    BoxTraversal,
    create_traversal,
    extend_query_box,
    get_popped_distance,
    pop_node,
    push_children,
    start_traversal,
)

_MAX_WITNESSES = 64
_MAX_BOX_WITNESSES = 12
"""Testing a box costs more than testing a site, and rarely prunes it in high dimensions."""


@cache_unboxing
class NeighborCandidates(NamedTuple):
    """The unpruned sites and their reduced distances to the new site. The first `_MAX_WITNESSES` are the witnesses."""

    distance_bounds: DistanceBounds
    size: Int64Ref
    site: Int32Array
    reduced_distance: Float64Array
    witness_point: Float64Array2D
    witness_bound: Float64Array  # A witness prunes only the sites beyond this reduced distance.
    witness_order: Int32Array  # The order in which the witnesses are tested.
    traversal: BoxTraversal  # Its query box is the embedded point of the new site.


def create_neighbor_candidates(distance_bounds: DistanceBounds, dimension: int, capacity: int) -> NeighborCandidates:
    return NeighborCandidates(
        distance_bounds,
        size=create_ref(),
        site=create_int32_array(capacity),
        reduced_distance=np.zeros(capacity),
        witness_point=np.zeros((_MAX_WITNESSES, dimension)),
        witness_bound=np.zeros(_MAX_WITNESSES),
        witness_order=create_int32_array(_MAX_WITNESSES),
        traversal=create_traversal(dimension),
    )


@kernel
def find_relative_neighbors(
    candidates: NeighborCandidates,
    tree: KDTree,
    space: MetricSpace,
    forest: DynamicForest,
    site: int,
    budget: Int64Ref,
) -> int:
    """Fill `candidates` for the new `site` and return their number. `reduced_distance` then holds true distances."""
    traversal, bounds, core_distance = candidates.traversal, candidates.distance_bounds, forest.core_distance
    start_traversal(traversal, ROOT)
    embed_site(space, site, candidates.witness_point[0])
    extend_query_box(traversal, candidates.witness_point[0])
    # Only the edge to the nearest site can be longer than every existing edge.
    heaviest, min_bound = get_heaviest_edge(forest.sorted_edges), 0.0
    if heaviest != NONE:
        min_bound = bound_edge_level(tree, bounds, core_distance, get_edge(forest.edges, heaviest))
    bound, candidates.size[0], distance_count = np.inf, 0, 0
    while True:
        node = pop_node(traversal, bound)
        if node == NONE:
            break
        distance_count += 4
        box_distance = get_popped_distance(traversal)
        if _is_box_pruned_by_witness(candidates, tree.norm, tree.low[node], tree.high[node], box_distance):
            continue
        if not is_leaf(tree, node):
            push_children(traversal, tree, node)
            continue
        bucket = ~tree.first_child[node]
        distance_count += 3 * tree.size[node]
        for slot in range(tree.size[node]):
            point = tree.bucket_points[bucket, slot]
            reduced_distance = estimate_reduced_distance(tree.norm, point, traversal.low)
            if reduced_distance <= bound and not _is_pruned_by_witness(candidates, tree.norm, point, reduced_distance):
                other = tree.bucket_items[bucket, slot]
                witness_bound = bound_level(bounds, core_distance, other, other, reduced_distance)
                bound = min(bound, max(witness_bound, min_bound))
                _add_candidate(candidates, other, point, reduced_distance, witness_bound)
    consume_budget(budget, distance_count * estimate_distance_steps(len(traversal.low)))
    return _finalize_candidates(candidates, tree.norm, space, site, bound)


@kernel
def _add_candidate(
    candidates: NeighborCandidates, site: int, point: Float64Array, reduced_distance: float, witness_bound: float
) -> None:
    index = candidates.size[0]
    candidates.site[index], candidates.reduced_distance[index], candidates.size[0] = site, reduced_distance, index + 1
    if index < _MAX_WITNESSES:
        candidates.witness_order[index], candidates.witness_bound[index] = index, witness_bound
        _move_witness_to_front(candidates.witness_order, index)
        for axis in range(len(point)):
            candidates.witness_point[index, axis] = point[axis]


@kernel
def _finalize_candidates(candidates: NeighborCandidates, norm: int, space: MetricSpace, site: int, bound: float) -> int:
    """Remove the candidates that later ones prune, compute the true distances of the rest, and return their number."""
    for index in range(candidates.size[0]):
        reduced_distance = candidates.reduced_distance[index]
        if reduced_distance > bound or (
            index < _MAX_WITNESSES
            and _is_pruned_by_witness(candidates, norm, candidates.witness_point[index], reduced_distance)
        ):
            candidates.site[index] = NONE
    remaining_count = 0
    for candidate in candidates.site[: candidates.size[0]]:
        if candidate != NONE:
            candidates.site[remaining_count] = candidate
            candidates.reduced_distance[remaining_count] = compute_compiled_distance(space, site, candidate)
            remaining_count += 1
    return remaining_count


@kernel
def _is_pruned_by_witness(
    candidates: NeighborCandidates, norm: int, point: Float64Array, reduced_distance: float
) -> bool:
    for order_index in range(min(candidates.size[0], _MAX_WITNESSES)):
        witness = candidates.witness_order[order_index]
        if candidates.witness_bound[witness] < reduced_distance:
            witness_distance = estimate_reduced_distance(norm, candidates.witness_point[witness], point)
            if add_error_margin(candidates.distance_bounds, witness_distance) < reduced_distance:
                _move_witness_to_front(candidates.witness_order, order_index)
                return True
    return False


@kernel
def _is_box_pruned_by_witness(
    candidates: NeighborCandidates, norm: int, low: Float64Array, high: Float64Array, box_distance: float
) -> bool:
    for order_index in range(min(candidates.size[0], _MAX_BOX_WITNESSES)):
        witness = candidates.witness_order[order_index]
        if candidates.witness_bound[witness] < box_distance:
            witness_point = candidates.witness_point[witness]
            if _is_box_nearer_to_witness(candidates, norm, witness_point, low, high, box_distance):
                _move_witness_to_front(candidates.witness_order, order_index)
                return True
    return False


@kernel
def _move_witness_to_front(witness_order: Int32Array, order_index: int) -> None:
    """Consecutive sites are close together, so the witness that pruned one is likely to prune the next."""
    witness_order[0], witness_order[order_index] = witness_order[order_index], witness_order[0]


@kernel
def _is_box_nearer_to_witness(
    candidates: NeighborCandidates,
    norm: int,
    witness: Float64Array,
    low: Float64Array,
    high: Float64Array,
    box_distance: float,
) -> bool:
    """Return whether every point of the box is nearer to `witness` than to the new site, which is at `box_distance`."""
    query, bounds = candidates.traversal.low, candidates.distance_bounds
    if norm == L2:
        return _compute_max_squared_excess(bounds.error_factor, witness, query, low, high) < -bounds.absolute_error
    total = 0.0
    for axis in range(len(query)):
        if norm == L_INF:
            total = max(total, witness[axis] - low[axis], high[axis] - witness[axis])
        else:  # Along one axis, the excess is largest at an end of the interval or at the query.
            max_excess = -np.inf
            for x in (low[axis], high[axis], min(max(query[axis], low[axis]), high[axis])):
                max_excess = max(max_excess, abs(x - witness[axis]) * bounds.error_factor - abs(x - query[axis]))
            total += max_excess
    return add_error_margin(bounds, total) < box_distance if norm == L_INF else total < -bounds.absolute_error


@kernel(fastmath=True)
def _compute_max_squared_excess(
    error_factor: float, witness: Float64Array, query: Float64Array, low: Float64Array, high: Float64Array
) -> float:
    """Maximize `error_factor * |x - witness|² - |x - query|²` over the box. It is convex, so a corner attains it."""
    total = 0.0
    for axis in range(len(query)):
        low_excess = (low[axis] - witness[axis]) ** 2 * error_factor - (low[axis] - query[axis]) ** 2
        high_excess = (high[axis] - witness[axis]) ** 2 * error_factor - (high[axis] - query[axis]) ** 2
        total += max(low_excess, high_excess)
    return total
