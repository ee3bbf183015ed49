"""When the radius of a head decreases, find the sites around it that the other heads leave uncovered.

A false positive is safe, since each reported site is then rechecked exactly.
"""

from typing import NamedTuple

import numpy as np

from incluster.metrics.lower_bounds import estimate_exact_cost
from incluster.metrics.metric_space import MetricSpace, compute_distances
from incluster.runtime.arrays import Float64Array, Int32Array, create_int32_array
from incluster.runtime.float_ops import bits_to_float, fast_max, fast_min, float_to_bits
from incluster.runtime.jit import kernel
from incluster.spatial.radius_tree.index import RadiusIndex, RadiusQuery

_COVER_RADIUS_FACTOR = 1.7
"""A head is tried as a cover if its distance is below this multiple of its radius."""
_MAX_DIRECT_RECHECKS = 4
"""Without a tree every head is a candidate, so rechecking this many sites is cheaper than trying each head."""
_DISTANCES_PER_NODE = 8
_MIN_SITES_PER_HEAD = 4
"""With fewer uncovered sites, choosing the next head costs more distances than it saves."""


class UncoveredSites(NamedTuple):
    """The sites that may be uncovered, each at the sweep radii from `start_radius` down to `end_radius`."""

    site: Int32Array
    start_radius: Float64Array
    end_radius: Float64Array
    distance_buffer: Float64Array
    head_site: Int32Array  # The heads that remain to be tried.


def create_uncovered_sites(capacity: int) -> UncoveredSites:
    size = capacity + 1
    return UncoveredSites(
        create_int32_array(size), np.zeros(size), np.zeros(size), np.zeros(size), create_int32_array(size)
    )


@kernel
def create_neighborhood_query(old_radius: float, new_radius: float) -> RadiusQuery:
    """Return the query to run around a head whose radius decreases from `old_radius` to `new_radius`."""
    return RadiusQuery(old_radius, new_radius, _COVER_RADIUS_FACTOR * old_radius, _COVER_RADIUS_FACTOR)


@kernel
def find_uncovered_sites(
    uncovered: UncoveredSites, index: RadiusIndex, space: MetricSpace, count: int, old_radius: float, new_radius: float
) -> int:
    """Fill `uncovered` from the `count` results of a `create_neighborhood_query`, and return its size."""
    result, size = index.result, 0
    for hit in range(count):
        # At or below this sweep radius, the head does not cover the site, or the site is a head itself.
        independent_radius = fast_max(result.distance[hit], result.radius[hit])
        uncovered.site[size], uncovered.start_radius[size] = result.site[hit], old_radius
        uncovered.end_radius[size] = fast_max(new_radius, _get_next_float(independent_radius))
        size += independent_radius < old_radius
    max_direct_rechecks = 0 if index.has_tree else _MAX_DIRECT_RECHECKS
    # A head can only extend a cover that reaches its own radius, so the heads above `old_radius` are tried first.
    for max_radius, min_radius in ((np.inf, old_radius), (old_radius, new_radius)):
        head_count = 0
        for hit in range(count if size > max_direct_rechecks else 0):
            radius = result.radius[hit]
            is_near = result.distance[hit] < _COVER_RADIUS_FACTOR * radius
            uncovered.head_site[head_count] = result.site[hit]
            head_count += (min_radius < radius) & (radius <= max_radius) & is_near
        while head_count and size > max_direct_rechecks:
            head, head_count = _pop_head(uncovered, size, space, head_count), head_count - 1
            index.work_count[0] += size // _DISTANCES_PER_NODE if index.has_tree else size * estimate_exact_cost(space)
            size = _filter_covered_sites(uncovered, size, space, head, index.radius[head])
    return size


@kernel
def _pop_head(uncovered: UncoveredSites, uncovered_count: int, space: MetricSpace, head_count: int) -> int:
    """Remove and return a head. Among many sites, it is the nearest to one of them, since they may be concentrated."""
    heads, distances, best = uncovered.head_site[:head_count], uncovered.distance_buffer, head_count - 1
    if uncovered_count > _MIN_SITES_PER_HEAD * head_count:
        compute_distances(space, uncovered.site[uncovered_count // 2], heads, distances)
        for index in range(head_count):
            best = index if distances[index] < distances[best] else best
    head, heads[best] = heads[best], heads[head_count - 1]
    return int(head)


@kernel
def _filter_covered_sites(
    uncovered: UncoveredSites, uncovered_count: int, space: MetricSpace, head: int, head_radius: float
) -> int:
    """Shorten the intervals that `head` covers, drop the empty ones, and return how many sites remain."""
    compute_distances(space, head, uncovered.site[:uncovered_count], uncovered.distance_buffer)
    remaining_count = 0
    for entry in range(uncovered_count):
        start_radius, end_radius = uncovered.start_radius[entry], uncovered.end_radius[entry]
        distance = uncovered.distance_buffer[entry]
        start_radius = fast_min(distance if head_radius > start_radius else start_radius, start_radius)
        uncovered.site[remaining_count] = uncovered.site[entry]
        uncovered.start_radius[remaining_count], uncovered.end_radius[remaining_count] = start_radius, end_radius
        remaining_count += start_radius >= end_radius
    return remaining_count


@kernel
def _get_next_float(value: float) -> float:
    """Return `np.nextafter(value, inf)` for a non-negative `value`, without a function call."""
    return bits_to_float(float_to_bits(value) + 1)
