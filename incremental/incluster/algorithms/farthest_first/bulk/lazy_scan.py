"""Gonzalez's algorithm under any metric: a site is compared with further heads only while it may be the farthest."""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.farthest_first.heads import Heads, create_heads, is_farther
from incluster.metrics.formulas import PYTHON_METRIC
from incluster.metrics.lower_bounds import compute_lower_bounds, has_inexact_bounds, refine_lower_bound
from incluster.metrics.metric_space import MetricSpace, compute_distances
from incluster.runtime.arrays import Float64Array, Int32Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.spatial.radius_tree.nodes import ABSENT_RADIUS

_EXTRA_METRIC_CALLS = 8


class _Candidates(NamedTuple):
    """Each site's distance to the nearest of the first `compared_count` heads is `upper_bound`."""

    site: Int32Array
    compared_count: Int32Array
    upper_bound: Float64Array
    # Buffers.
    distance_buffer: Float64Array
    stale_indices: Int32Array
    query_sites: Int32Array


def select_heads(space: MetricSpace, sites: Int32Array, start_sites: Int32Array, count: int) -> Heads:
    heads, others = create_heads(start_sites, count), sites[~np.isin(sites, start_sites)]
    candidates = _create_candidates(others, 0, np.full(len(others), np.inf), count)
    _select_remaining_heads(candidates, space, heads, len(start_sites), 0.0)
    return heads


def extend_heads(
    space: MetricSpace,
    sites: Int32Array,
    upper_bounds: Float64Array,
    heads: Heads,
    selected_count: int,
    min_radius: float,
) -> int:
    """Select further heads of radius at least `min_radius` from `sites`, and return the new number of heads.

    `upper_bounds` are the distances of `sites` to the nearest of the first `selected_count` heads. `sites` and
    `upper_bounds` are overwritten.
    """
    candidates = _create_candidates(sites, selected_count, upper_bounds, len(heads.site))
    return _select_remaining_heads(candidates, space, heads, selected_count, min_radius)


def _create_candidates(
    sites: Int32Array, compared_count: int, upper_bounds: Float64Array, head_count: int
) -> _Candidates:
    return _Candidates(
        site=sites,
        compared_count=create_int32_array(len(sites), compared_count),
        upper_bound=upper_bounds,
        distance_buffer=np.empty(max(len(sites), head_count)),
        stale_indices=create_int32_array(len(sites)),
        query_sites=create_int32_array(len(sites)),
    )


def _select_remaining_heads(
    candidates: _Candidates, space: MetricSpace, heads: Heads, selected_count: int, min_radius: float
) -> int:
    """Make one kernel call per head, so that Python can raise `KeyboardInterrupt` in between."""
    candidate_count = len(candidates.site)
    while selected_count < len(heads.site):
        if not _select_next_head(candidates, candidate_count, space, heads, selected_count, min_radius):
            break
        selected_count, candidate_count = selected_count + 1, candidate_count - 1
    return selected_count


@kernel
def _select_next_head(
    candidates: _Candidates, count: int, space: MetricSpace, heads: Heads, selected_count: int, min_radius: float
) -> bool:
    """Move the farthest of `count` candidates to `heads`. Return False if its distance is below `min_radius`."""
    best, max_distance, remaining_calls = 0, ABSENT_RADIUS, selected_count + _EXTRA_METRIC_CALLS
    for index in range(count):
        if candidates.upper_bound[index] >= min_radius:
            compared_count, batch_size = int(candidates.compared_count[index]), 2
            while compared_count < selected_count and candidates.upper_bound[index] >= min_radius:
                batch_size = min(2 * batch_size, selected_count - compared_count)
                _tighten_bound(candidates, index, space, heads.site[compared_count : compared_count + batch_size])
                compared_count, remaining_calls = compared_count + batch_size, remaining_calls - 1
            candidates.compared_count[index], distance = compared_count, candidates.upper_bound[index]
            site, best_site = candidates.site[index], candidates.site[best]
            if distance >= min_radius and is_farther(space, site, distance, best_site, max_distance):
                best, max_distance, min_radius = index, distance, distance
            if remaining_calls < 0 and space.kind == PYTHON_METRIC:
                _tighten_bounds_batched(candidates, count, space, heads.site[:selected_count], min_radius)
                remaining_calls = count
    if max_distance == ABSENT_RADIUS:
        return False
    heads.site[selected_count], heads.radius[selected_count] = candidates.site[best], max_distance
    last = count - 1
    candidates.site[best], candidates.compared_count[best] = candidates.site[last], candidates.compared_count[last]
    candidates.upper_bound[best] = candidates.upper_bound[last]
    return True


@kernel
def _tighten_bound(candidates: _Candidates, index: int, space: MetricSpace, heads: Int32Array) -> None:
    """Compare a candidate with `heads`. After the one with the smallest lower bound, few need an exact distance."""
    site, upper_bound, lower_bounds = candidates.site[index], candidates.upper_bound, candidates.distance_buffer
    compute_lower_bounds(space, site, heads, lower_bounds)
    nearest = 0
    for other in range(len(heads)):
        nearest = other if lower_bounds[other] < lower_bounds[nearest] else nearest
    if lower_bounds[nearest] < upper_bound[index]:
        distance = refine_lower_bound(space, site, heads[nearest], lower_bounds[nearest])
        upper_bound[index] = min(upper_bound[index], distance)
        for other in range(len(heads) if has_inexact_bounds(space) else 0):
            if lower_bounds[other] < upper_bound[index] and other != nearest:
                distance = refine_lower_bound(space, site, heads[other], lower_bounds[other])
                upper_bound[index] = min(upper_bound[index], distance)


@kernel(inline=False)
def _tighten_bounds_batched(
    candidates: _Candidates, count: int, space: MetricSpace, heads: Int32Array, min_radius: float
) -> None:
    """Update all bounds of at least `min_radius` with one call per head, since calls to a Python metric are slow."""
    compared_count, upper_bound, stale_count = candidates.compared_count, candidates.upper_bound, 0
    for index in range(count):
        candidates.stale_indices[stale_count] = index
        stale_count += upper_bound[index] >= min_radius
    for head_index in range(len(heads)):
        query_count = 0
        for index in candidates.stale_indices[:stale_count]:
            candidates.query_sites[query_count] = candidates.site[index]
            query_count += compared_count[index] == head_index and upper_bound[index] >= min_radius
        compute_distances(space, heads[head_index], candidates.query_sites[:query_count], candidates.distance_buffer)
        query_index = 0
        for index in candidates.stale_indices[:stale_count]:
            if compared_count[index] == head_index and upper_bound[index] >= min_radius:
                compared_count[index] = head_index + 1
                upper_bound[index] = min(upper_bound[index], candidates.distance_buffer[query_index])
                query_index += 1
