"""The sites with their radii, and a range query that uses a radius tree where possible, or else a linear scan."""

from typing import NamedTuple

import numpy as np

from incluster.metrics.embedding import DistanceBounds, bound_reduced_distance, to_distance
from incluster.metrics.formulas import TINY_DISTANCE
from incluster.metrics.lower_bounds import compute_lower_bounds, estimate_exact_cost, refine_lower_bound
from incluster.metrics.metric_space import MetricSpace, compute_compiled_distance, embed_site
from incluster.metrics.norms import L2
from incluster.runtime.arrays import Float64Array, Int32Array, Int64Ref, create_int32_array, create_ref
from incluster.runtime.float_ops import fast_max, fast_min
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.spatial.lane_masks import find_first_lane
from incluster.spatial.radius_tree import build, nodes, update
from incluster.spatial.radius_tree.nodes import ABSENT_RADIUS, ROOT, Point3D, RadiusTree, is_leaf


class RadiusQuery(NamedTuple):
    """Matches the sites within `search_radius`.

    It also matches each site of radius r ≥ `min_site_radius` that is within min(`radius_factor`·r, `max_distance`).
    """

    search_radius: float
    min_site_radius: float
    max_distance: float
    radius_factor: float


class QueryResult(NamedTuple):
    site: Int32Array
    distance: Float64Array
    radius: Float64Array


@cache_unboxing
class RadiusIndex(NamedTuple):
    radius: Float64Array
    has_tree: bool
    tree: RadiusTree
    result: QueryResult  # The result of the last query.
    work_count: Int64Ref  # The nodes that queries have visited or, without a tree, their cost in lower bounds.


def create_query_result(capacity: int) -> QueryResult:
    return QueryResult(create_int32_array(capacity + 1), np.zeros(capacity + 1), np.zeros(capacity + 1))


def build_radius_index(space: MetricSpace, sites: Int32Array, radii: Float64Array | float) -> RadiusIndex:
    radius, has_tree = np.full(len(space.rank), ABSENT_RADIUS), build.is_supported(space, build.MAX_DIMENSION)
    radius[sites] = radii
    tree = build.build_radius_tree(space, sites, radius) if has_tree else build.create_placeholder_tree()
    return RadiusIndex(radius, has_tree, tree, create_query_result(len(radius)), create_ref())


def rebuild_radius_index(old: RadiusIndex, space: MetricSpace) -> RadiusIndex:
    """Return an index of the same sites and radii, with capacity for more."""
    sites = np.flatnonzero(old.radius != ABSENT_RADIUS).astype(np.int32)
    return build_radius_index(space, sites, old.radius[sites])._replace(work_count=old.work_count)


@kernel
def add_site(index: RadiusIndex, space: MetricSpace, site: int) -> bool:
    """Add `site` with radius 0. Return False if `rebuild_radius_index` must be called first."""
    if index.has_tree:
        embed_site(space, site, index.tree.query_point)
        if not update.insert_site(index.tree, site):
            return False
    index.radius[site] = 0.0
    return True


@kernel
def remove_site(index: RadiusIndex, site: int) -> None:
    index.radius[site] = ABSENT_RADIUS
    if index.has_tree:
        update.remove_site(index.tree, site)


@kernel
def set_radius(index: RadiusIndex, site: int, radius: float) -> None:
    index.radius[site] = radius
    if index.has_tree:
        nodes.set_slot_radius(index.tree, index.tree.site_slot[site], radius)


@kernel(inline=False)
def query_index(index: RadiusIndex, space: MetricSpace, site: int, query: RadiusQuery) -> int:
    """Write a superset of the matches around `site`, excluding `site`, to `index.result`. Return their number."""
    return _query_by_tree(index, space, site, query) if index.has_tree else _query_by_scan(index, space, site, query)


@kernel
def _get_search_radius(query: RadiusQuery, radius: float) -> float:
    """Return the distance up to which a site of this `radius` matches. It is nondecreasing in `radius`."""
    is_eligible = radius >= query.min_site_radius
    scaled_radius = fast_min(query.radius_factor * radius, query.max_distance) if is_eligible else ABSENT_RADIUS
    return fast_max(query.search_radius, scaled_radius) if radius >= 0 else ABSENT_RADIUS


@kernel
def _query_by_scan(index: RadiusIndex, space: MetricSpace, site: int, query: RadiusQuery) -> int:
    result, candidate_count = index.result, 0
    min_radius = 0.0 if query.search_radius >= 0 else query.min_site_radius
    for other in range(len(index.radius)):
        result.site[candidate_count], result.radius[candidate_count] = other, index.radius[other]
        candidate_count += index.radius[other] >= min_radius
    compute_lower_bounds(space, site, result.site[:candidate_count], result.distance)
    result_count = 0
    for candidate in range(candidate_count):
        other, distance, radius = result.site[candidate], result.distance[candidate], result.radius[candidate]
        if distance <= _get_search_radius(query, radius) and other != site:
            result.site[result_count], result.radius[result_count] = other, radius
            result.distance[result_count] = refine_lower_bound(space, site, other, distance)
            result_count += 1
    index.work_count[0] += candidate_count + result_count * (estimate_exact_cost(space) - 1)
    return result_count


@kernel
def _query_by_tree(index: RadiusIndex, space: MetricSpace, site: int, query: RadiusQuery) -> int:
    tree, result, queue = index.tree, index.result, index.tree.node_queue
    nodes.set_query_site(tree, site)
    fused_axes = nodes.get_fused_axes(tree)
    queue[0], queue_size, visit_count, count = ROOT, 1, 0, 0
    while visit_count < queue_size:
        node, visit_count = queue[visit_count], visit_count + 1
        if is_leaf(tree, node):
            mask = _compute_lane_mask(tree, node, False, fused_axes, query)
            while mask:
                lane, mask = find_first_lane(mask), mask & (mask - 1)
                result.site[count], result.radius[count] = tree.item[node, lane], tree.max_radius[node, lane]
                reduced_distance = nodes.compute_reduced_distance(tree, node, False, lane, fused_axes)
                result.distance[count] = to_distance(tree.bounds, reduced_distance)
                count += result.site[count] != site
        else:
            mask = _compute_lane_mask(tree, node, True, fused_axes, query)
            queue_size = nodes.enqueue_children(tree, node, mask, queue_size)
    for result_index in range(count):
        if not tree.bounds.is_exact or result.distance[result_index] <= TINY_DISTANCE:
            result.distance[result_index] = compute_compiled_distance(space, site, result.site[result_index])
    index.work_count[0] += visit_count
    return count


@kernel
def _compute_lane_mask(tree: RadiusTree, node: int, is_box: bool, fused_axes: Point3D, query: RadiusQuery) -> int:
    """Return a bit mask of the lanes that `query` cannot prune."""
    if len(tree.query_point) > nodes.FUSED_AXES:
        nodes.accumulate_leading_axes(tree, node, is_box)
    bounds = tree.bounds
    if not bounds.is_squared:
        return _scan_lanes(tree, bounds, node, is_box, fused_axes, query)
    # The same bounds, with constants that specialize the loops for the most common metrics.
    bounds = DistanceBounds(
        L2, True, bounds.is_exact, bounds.radius_scale, bounds.radius_error, bounds.error_factor, bounds.absolute_error
    )
    if query.search_radius < 0 and query.radius_factor * query.min_site_radius >= query.max_distance:
        return _scan_eligible_lanes(tree, bounds, node, is_box, fused_axes, query)
    return _scan_lanes(tree, bounds, node, is_box, fused_axes, query)


@kernel
def _scan_lanes(
    tree: RadiusTree, bounds: DistanceBounds, node: int, is_box: bool, fused_axes: Point3D, query: RadiusQuery
) -> int:
    mask = 0
    for lane in range(len(tree.partial_distance)):
        limit = bound_reduced_distance(bounds, _get_search_radius(query, tree.max_radius[node, lane]))
        mask |= int(nodes.accumulate_fused_axes(tree, bounds.norm, node, is_box, lane, fused_axes) <= limit) << lane
    return mask


@kernel
def _scan_eligible_lanes(
    tree: RadiusTree, bounds: DistanceBounds, node: int, is_box: bool, fused_axes: Point3D, query: RadiusQuery
) -> int:
    """Implement `_scan_lanes` for a `query` that matches only eligible sites, all up to `max_distance`."""
    mask, limit = 0, bound_reduced_distance(bounds, query.max_distance)
    for lane in range(len(tree.partial_distance)):
        is_near = nodes.accumulate_fused_axes(tree, bounds.norm, node, is_box, lane, fused_axes) <= limit
        mask |= int(is_near & (tree.max_radius[node, lane] >= query.min_site_radius)) << lane
    return mask
