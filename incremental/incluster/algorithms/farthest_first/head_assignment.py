"""The nearest head of each site, repaired when sites and heads are added or removed.

Every site is within the *cover radius* of its nearest head, which bounds each search without the triangle inequality.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.farthest_first.heads import is_nearer
from incluster.algorithms.label_assignment import LabelGroups, assign_labels
from incluster.algorithms.partition import Partition
from incluster.data_structures.dirty_set import DirtySet, clear_dirty_set, create_dirty_set, mark_dirty
from incluster.data_structures.growth import grow_fields
from incluster.metrics.lower_bounds import compute_lower_bounds, refine_lower_bound
from incluster.metrics.metric_space import MetricSpace, compute_distance
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.spatial.radius_tree.index import RadiusIndex, RadiusQuery, query_index
from incluster.spatial.radius_tree.nodes import ABSENT_RADIUS
from incluster.store.mutations import StoreArrays


@cache_unboxing
class HeadAssignment(NamedTuple):
    head_of_site: Int32Array  # A head is its own. `NONE` for one of `moved_sites` whose head must be searched.
    moved_sites: DirtySet  # Empty between commits.
    label_buffer: Int32Array
    distance_buffer: Float64Array


def create_assignment(capacity: int) -> HeadAssignment:
    head_of_site, label_buffer = create_int32_array(capacity, NONE), create_int32_array(capacity)
    return HeadAssignment(head_of_site, create_dirty_set(capacity), label_buffer, np.zeros(capacity))


def grow_assignment(assignment: HeadAssignment, capacity: int) -> HeadAssignment:
    return grow_fields(assignment, capacity, "moved_sites", "label_buffer", "distance_buffer", head_of_site=NONE)


@kernel
def replace_heads(
    assignment: HeadAssignment,
    partition: Partition,
    index: RadiusIndex,
    space: MetricSpace,
    removed_heads: Int32Array,
    added_heads: Int32Array,
    cover_radius: float,
) -> None:
    """Unassign the members of `removed_heads`, and give `added_heads` the other old sites to which they are nearest."""
    for head in removed_heads:
        site = partition.members.head[partition.group[head]]
        while site != NONE:
            _set_head(assignment, site, NONE)
            site = partition.members.next[site]
    for head in added_heads:
        _set_head(assignment, head, head)
    result = index.result
    for head in added_heads:
        for hit in range(query_index(index, space, head, RadiusQuery(cover_radius, np.inf, ABSENT_RADIUS, 1.0))):
            site = result.site[hit]
            old_head, is_head = assignment.head_of_site[site], assignment.head_of_site[site] == site
            if is_head or old_head == NONE or partition.group[site] == NONE:
                continue
            if is_nearer(space, head, result.distance[hit], old_head, compute_distance(space, site, old_head)):
                _set_head(assignment, site, head)


@kernel
def apply_assignment(
    assignment: HeadAssignment,
    partition: Partition,
    groups: LabelGroups,
    arrays: StoreArrays,
    index: RadiusIndex,
    heads: Int32Array,
    min_head_radius: float,
    cover_radius: float,
) -> None:
    """Find the heads of the new and the unassigned sites, and apply the commit in progress to `partition`."""
    rows, head_of_site = arrays.rows, assignment.head_of_site
    for site in rows.site[rows.committed_end[0] : rows.end[0]]:
        if site >= 0 and partition.group[site] == NONE and head_of_site[site] != site:
            _set_head(assignment, site, NONE)
    sites = assignment.moved_sites.members.items[: assignment.moved_sites.members.size[0]]
    head_query = RadiusQuery(ABSENT_RADIUS, min_head_radius, cover_radius, 1.0)
    for entry in range(len(sites)):
        site = sites[entry]
        if head_of_site[site] == NONE and arrays.sites.multiplicity[site] > 0:
            if index.has_tree:
                head_of_site[site] = _query_nearest_head(head_of_site, index, arrays.space, site, head_query)
            else:
                head_of_site[site] = _scan_nearest_head(arrays.space, site, heads, assignment.distance_buffer)
        assignment.label_buffer[entry] = head_of_site[site]
    assign_labels(partition, groups, arrays, sites, assignment.label_buffer)
    clear_dirty_set(assignment.moved_sites)


@kernel
def _set_head(assignment: HeadAssignment, site: int, head: int) -> None:
    assignment.head_of_site[site] = head
    mark_dirty(assignment.moved_sites, site)


@kernel
def _query_nearest_head(
    head_of_site: Int32Array, index: RadiusIndex, space: MetricSpace, site: int, query: RadiusQuery
) -> int:
    nearest_head, min_distance = NONE, np.inf
    for hit in range(query_index(index, space, site, query)):
        head, distance = int(index.result.site[hit]), index.result.distance[hit]
        if head_of_site[head] == head and is_nearer(space, head, distance, nearest_head, min_distance):
            nearest_head, min_distance = head, distance
    return nearest_head


@kernel
def _scan_nearest_head(space: MetricSpace, site: int, heads: Int32Array, lower_bounds: Float64Array) -> int:
    compute_lower_bounds(space, site, heads, lower_bounds)
    nearest_head, min_distance = NONE, np.inf
    for entry in range(len(heads)):
        if lower_bounds[entry] <= min_distance:
            head = int(heads[entry])
            distance = refine_lower_bound(space, site, head, lower_bounds[entry])
            if is_nearer(space, head, distance, nearest_head, min_distance):
                nearest_head, min_distance = head, distance
    return nearest_head
