"""Repair of the radii after insertions and removals.

Gonzalez's algorithm is a sweep over descending radii, in which a site becomes a head when the sweep reaches its
radius. A head *covers* the sites that are strictly nearer to it than the sweep radius. The radii are correct when each
site is covered at every sweep radius above its own, and not at its own. Wherever a change may have violated that, the
site is queued with an interval of radii to recheck. Sites are popped from `recheck_queue` in descending radius. When
a radius changes, the affected neighbors are queued.

The repair does not rely on the triangle inequality.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.farthest_first.uncovered_sites import (
    UncoveredSites,
    create_neighborhood_query,
    create_uncovered_sites,
    find_uncovered_sites,
)
from incluster.data_structures import heap
from incluster.data_structures.dirty_set import DirtySet, clear_dirty_set, create_dirty_set, mark_dirty
from incluster.data_structures.heap import IndexedHeap
from incluster.metrics.metric_space import MetricSpace, site_precedes
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, create_int32_array
from incluster.runtime.float_ops import fast_min
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.spatial.radius_tree.index import (
    QueryResult,
    RadiusIndex,
    RadiusQuery,
    add_site,
    query_index,
    remove_site,
    set_radius,
)
from incluster.spatial.radius_tree.nodes import ABSENT_RADIUS


@cache_unboxing
class RepairState(NamedTuple):
    start_sites: Int32Array
    recheck_queue: IndexedHeap  # Keyed by the negated upper end of the interval to recheck.
    # Per queued site.
    recheck_end_radius: Float64Array  # The lower end of the interval.
    covering_head: Int32Array  # A head known to cover it at its own radius, which saves a query; or `NONE`.
    covering_distance: Float64Array
    # Per repair.
    changed_sites: DirtySet  # The sites that were added or removed, or whose radius changed.
    max_changed_radius: Float64Array  # One element: their largest radius, old or new.
    uncovered: UncoveredSites


def create_repair_state(start_sites: Int32Array, capacity: int) -> RepairState:
    return RepairState(
        start_sites,
        recheck_queue=heap.create_heap(capacity),
        recheck_end_radius=np.zeros(capacity),
        covering_head=create_int32_array(capacity, NONE),
        covering_distance=np.zeros(capacity),
        changed_sites=create_dirty_set(capacity),
        max_changed_radius=np.zeros(1),
        uncovered=create_uncovered_sites(capacity),
    )


@kernel
def begin_repair(state: RepairState, index: RadiusIndex) -> None:
    """Reset the changed sites and the work count of the previous repair."""
    clear_dirty_set(state.changed_sites)
    state.max_changed_radius[0], index.work_count[0] = ABSENT_RADIUS, 0


@kernel
def repair_radii(
    state: RepairState,
    index: RadiusIndex,
    space: MetricSpace,
    changed_sites: Int32Array,
    multiplicity: Int32Array,
    budget: int,
) -> int:
    """Apply `changed_sites`, and return how many fit into `index`. Stop once the work count exceeds `budget`."""
    for change_index in range(len(changed_sites)):
        site, radius = changed_sites[change_index], index.radius[changed_sites[change_index]]
        if multiplicity[site] > 0 and radius == ABSENT_RADIUS:
            if not add_site(index, space, site):
                return change_index
            _record_radius_change(state, site, 0.0)
            _queue_recheck(state, site, np.inf, 0.0)
        elif multiplicity[site] == 0 and radius != ABSENT_RADIUS and index.work_count[0] <= budget:
            remove_site(index, site)
            heap.discard_item(state.recheck_queue, site)
            _record_radius_change(state, site, radius)
            _propagate_radius_decrease(state, index, space, site, radius, 0.0)
    while state.recheck_queue.size[0] and index.work_count[0] <= budget:
        sweep_radius = -state.recheck_queue.key[0]
        _recheck_site(state, index, space, heap.pop_min(state.recheck_queue), sweep_radius)
    return len(changed_sites)


@kernel
def _recheck_site(state: RepairState, index: RadiusIndex, space: MetricSpace, site: int, sweep_radius: float) -> None:
    """Recheck `site` at `sweep_radius`, given that it is covered at every greater radius."""
    radius, covering_head = index.radius[site], state.covering_head[site]
    state.covering_head[site] = NONE
    if covering_head != NONE and index.radius[covering_head] > sweep_radius:
        cover_distance = state.covering_distance[site]
    else:
        count = query_index(index, space, site, RadiusQuery(ABSENT_RADIUS, sweep_radius, sweep_radius, 1.0))
        cover_distance = _compute_cover_distance(state, space, site, sweep_radius, index.result, count)
    if cover_distance == sweep_radius and sweep_radius > radius:
        set_radius(index, site, sweep_radius)
        _record_radius_change(state, site, sweep_radius)
        _propagate_radius_increase(state, index, space, site, radius, sweep_radius)
    elif cover_distance < radius:
        set_radius(index, site, cover_distance)
        _record_radius_change(state, site, radius)
        _propagate_radius_decrease(state, index, space, site, radius, cover_distance)
    elif state.recheck_end_radius[site] <= cover_distance < sweep_radius:
        _queue_recheck(state, site, cover_distance, state.recheck_end_radius[site])


@kernel
def _propagate_radius_increase(
    state: RepairState, index: RadiusIndex, space: MetricSpace, head: int, old_radius: float, new_radius: float
) -> None:
    """Queue the sites that `head`, now earlier in the order, may cover at their own radius."""
    result = index.result
    for hit in range(query_index(index, space, head, RadiusQuery(ABSENT_RADIUS, old_radius, new_radius, 1.0))):
        site, radius = result.site[hit], result.radius[hit]
        if result.distance[hit] < radius <= new_radius and not _is_start_site(state, site, radius):
            if state.covering_head[site] == NONE or result.distance[hit] < state.covering_distance[site]:
                state.covering_head[site], state.covering_distance[site] = head, result.distance[hit]
            _queue_recheck(state, site, radius, radius)


@kernel(inline=False)
def _propagate_radius_decrease(
    state: RepairState, index: RadiusIndex, space: MetricSpace, head: int, old_radius: float, new_radius: float
) -> None:
    """Queue the sites that `head` covered between the two radii, unless nearby heads cover them."""
    result, uncovered = index.result, state.uncovered
    count = query_index(index, space, head, create_neighborhood_query(old_radius, new_radius))
    for entry in range(find_uncovered_sites(uncovered, index, space, count, old_radius, new_radius)):
        _queue_recheck(state, uncovered.site[entry], uncovered.start_radius[entry], uncovered.end_radius[entry])
    if new_radius > 0 and _compute_cover_distance(state, space, head, new_radius, result, count) < new_radius:
        _queue_recheck(state, head, new_radius, new_radius)


@kernel
def _compute_cover_distance(
    state: RepairState, space: MetricSpace, site: int, sweep_radius: float, heads: QueryResult, count: int
) -> float:
    """Return the distance to the nearest of `heads` that precedes `site` at `sweep_radius`, capped at that radius."""
    cover_distance = sweep_radius
    for hit in range(count):
        is_earlier = heads.radius[hit] > sweep_radius
        if heads.radius[hit] == sweep_radius:
            head = heads.site[hit]
            is_earlier = site_precedes(space, head, site) or _is_start_site(state, head, sweep_radius)
        cover_distance = fast_min(heads.distance[hit] if is_earlier else sweep_radius, cover_distance)
    return cover_distance


@kernel
def _is_start_site(state: RepairState, site: int, radius: float) -> bool:
    start_index = 0 if radius == np.inf else len(state.start_sites)
    while start_index < len(state.start_sites) and state.start_sites[start_index] != site:
        start_index += 1
    return start_index < len(state.start_sites)


@kernel
def _queue_recheck(state: RepairState, site: int, start_radius: float, end_radius: float) -> None:
    queue = state.recheck_queue
    if heap.has_item(queue, site):
        start_radius = max(start_radius, -queue.key[queue.heap_index[site]])
        end_radius = min(end_radius, state.recheck_end_radius[site])
    state.recheck_end_radius[site] = end_radius
    heap.set_key(queue, site, -start_radius)


@kernel
def _record_radius_change(state: RepairState, site: int, radius: float) -> None:
    state.max_changed_radius[0] = max(state.max_changed_radius[0], radius)
    mark_dirty(state.changed_sites, site)
