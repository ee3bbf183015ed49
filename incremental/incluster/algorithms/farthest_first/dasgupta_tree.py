"""Dasgupta's hierarchy: heads are grouped into levels by radius, and linked to the nearest head of a coarser level."""

import math
import sys
from typing import NamedTuple

import numpy as np

from incluster.algorithms.farthest_first.heads import is_nearer
from incluster.algorithms.farthest_first.order import FullOrder
from incluster.algorithms.incremental_state import ChangeSet, IncrementalState
from incluster.data_structures import linked_lists
from incluster.data_structures.dirty_set import DirtySet, clear_dirty_set, create_dirty_set, mark_dirty
from incluster.data_structures.growth import grow_fields
from incluster.data_structures.linked_lists import LinkedLists
from incluster.metrics.metric_space import MetricSpace, site_precedes
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.spatial.radius_tree import build
from incluster.spatial.radius_tree.index import RadiusIndex, RadiusQuery, query_index
from incluster.spatial.radius_tree.nodes import ABSENT_RADIUS
from incluster.store.store import Store

ZERO_RADIUS_LEVEL = 2**31 - 2
"""The level of a site whose radius is 0."""
_ABSENT_LEVEL = ZERO_RADIUS_LEVEL + 1
_SITES_PER_CALL = 256


@cache_unboxing
class ParentLinks(NamedTuple):
    """Level j holds the radii in (`level_thresholds[j]`, `level_thresholds[j - 1]`]. The last threshold is 0."""

    beta: float
    level_thresholds: Float64Array
    max_finite_radius: float  # The second head's radius, unless that is infinite. It determines the thresholds.
    max_finite_site: int  # A site with that radius, or `NONE` if the radius is 0.
    # Per site.
    level: Int32Array
    parent: Int32Array
    parent_distance: Float64Array
    children: LinkedLists
    previous_level: Int32Array  # Valid only during `_update_links`.
    changed_sites: DirtySet  # Those whose radius or parent the last repair may have changed.


class DasguptaTree(IncrementalState):
    """The levels and parents for `order`. A new `max_finite_radius` moves every threshold, and forces a rebuild."""

    uses_eps_graph = False
    _links: ParentLinks

    def __init__(self, store: Store, order: FullOrder, beta: float, alpha: float) -> None:
        super().__init__(store, dependencies=[order])
        self.order, self.beta, self.alpha = order, beta, alpha

    def get_links(self) -> ParentLinks:
        """Synchronize the tree and its order, and return the links."""
        self.synchronize_state()
        return self._links

    def rebuild_state(self) -> None:
        store, index = self.store, self.order.index
        self._links = links = _create_links(index.radius, self.beta, self.alpha)
        _assign_levels(links, index.radius)
        sites = build.list_sites(index.tree) if index.has_tree else store.list_live_sites()
        for start in range(0, len(sites), _SITES_PER_CALL):
            batch = sites[start : start + _SITES_PER_CALL]
            _assign_parents(links, index, store.space, batch, self.order.start_sites.item(0))

    def repair_state(self, changes: ChangeSet) -> bool:
        index = self.order.index
        if len(index.radius) > len(self._links.level):
            self._links = _grow_links(self._links, len(index.radius))
        return _update_links(self._links, index, self.store.space, changes.sites)


def _create_links(radius: Float64Array, beta: float, alpha: float) -> ParentLinks:
    max_finite_radius = float(radius.max(initial=0.0, where=radius < np.inf))
    links = ParentLinks(
        beta=beta,
        level_thresholds=_compute_level_thresholds(min(alpha * max_finite_radius, sys.float_info.max), beta),
        max_finite_radius=max_finite_radius,
        max_finite_site=int(np.argmax(radius == max_finite_radius)) if max_finite_radius else NONE,
        level=create_int32_array(),
        parent=create_int32_array(),
        parent_distance=np.zeros(0),
        children=linked_lists.create_linked_lists(),
        previous_level=create_int32_array(),
        changed_sites=create_dirty_set(),
    )
    return _grow_links(links, len(radius))


def _grow_links(links: ParentLinks, capacity: int) -> ParentLinks:
    names = "parent_distance", "previous_level", "changed_sites"
    links = grow_fields(links, capacity, *names, level=_ABSENT_LEVEL, parent=NONE)
    return links._replace(children=linked_lists.grow_linked_lists(links.children, capacity, capacity))


def _compute_level_thresholds(max_threshold: float, beta: float) -> Float64Array:
    """Use repeated division, since logarithms could put a radius that equals a threshold in the wrong level."""
    step_count = (math.log(max_threshold or 1) - math.log(math.ulp(0))) / math.log(beta)
    thresholds = np.full(int(step_count + 1 / (beta - 1)) + 3, beta)
    thresholds[0] = max_threshold
    with np.errstate(under="ignore"):
        thresholds = np.divide.accumulate(thresholds)
    last = thresholds.argmin()  # Division may leave a subnormal unchanged, so all smaller values are listed.
    return np.append(thresholds[:last], np.arange(thresholds[last] / math.ulp(0), -1, -1) * math.ulp(0))


@kernel
def _find_level(thresholds: Float64Array, radius: float) -> int:
    if radius <= 0:
        return ZERO_RADIUS_LEVEL if radius == 0 else _ABSENT_LEVEL
    low, high = 0, len(thresholds) - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (low, middle) if thresholds[middle] < radius else (middle + 1, high)
    return low


@kernel
def _assign_levels(links: ParentLinks, radius: Float64Array) -> None:
    for site in range(len(radius)):
        links.level[site] = _find_level(links.level_thresholds, radius[site])


@kernel
def _assign_parents(links: ParentLinks, index: RadiusIndex, space: MetricSpace, sites: Int32Array, root: int) -> None:
    for site in sites:
        if links.level[site] > 0:
            _assign_parent(links, index, space, site)
        elif site != root:
            _set_parent(links, site, root, np.inf)


@kernel
def _update_links(links: ParentLinks, index: RadiusIndex, space: MetricSpace, sites: Int32Array) -> bool:
    """Apply the current radii of `sites`. Return False if the tree must be rebuilt instead."""
    clear_dirty_set(links.changed_sites)
    for site in sites:
        mark_dirty(links.changed_sites, site)
        if _requires_rebuild(links, site, index.radius[site]):
            return False
        links.previous_level[site] = links.level[site]
        links.level[site] = _find_level(links.level_thresholds, index.radius[site])
    for site in sites:
        if links.level[site] != links.previous_level[site]:
            _assign_parent(links, index, space, site)
        if links.level[site] > links.previous_level[site]:
            _reassign_children(links, index, space, site)
        elif links.level[site] < links.previous_level[site]:
            _attach_nearer_sites(links, index, space, site)
    return True


@kernel
def _requires_rebuild(links: ParentLinks, site: int, new_radius: float) -> bool:
    """Return whether `site` enters or leaves level 0, or may change `links.max_finite_radius`."""
    if links.level[site] == 0:
        return new_radius != np.inf
    if site == links.max_finite_site:
        return new_radius != links.max_finite_radius
    return new_radius > links.max_finite_radius


@kernel(inline=False)
def _assign_parent(links: ParentLinks, index: RadiusIndex, space: MetricSpace, site: int) -> None:
    """The coarser heads are a prefix of the order, so one of them is within the upper threshold of the site's level."""
    parent, parent_distance = NONE, np.inf
    if links.level[site] != _ABSENT_LEVEL:
        threshold = _get_level_threshold(links, links.level[site] - 1)
        for hit in range(query_index(index, space, site, RadiusQuery(ABSENT_RADIUS, threshold, threshold, 1.0))):
            head, distance = index.result.site[hit], index.result.distance[hit]
            if _can_be_parent(links, space, head, site) and is_nearer(space, head, distance, parent, parent_distance):
                parent, parent_distance = head, distance
    _set_parent(links, site, parent, parent_distance)


@kernel
def _reassign_children(links: ParentLinks, index: RadiusIndex, space: MetricSpace, head: int) -> None:
    child = links.children.head[head]
    while child != NONE:
        next_child = links.children.next[child]
        if not _can_be_parent(links, space, head, child):
            _assign_parent(links, index, space, child)
        child = next_child


@kernel
def _attach_nearer_sites(links: ParentLinks, index: RadiusIndex, space: MetricSpace, head: int) -> None:
    """Link to `head` the sites that it is now the parent of. No link is longer than β times its child's radius."""
    min_radius = _get_level_threshold(links, links.previous_level[head])
    max_distance = _get_level_threshold(links, links.level[head])
    for hit in range(query_index(index, space, head, RadiusQuery(ABSENT_RADIUS, min_radius, max_distance, links.beta))):
        site, distance = index.result.site[hit], index.result.distance[hit]
        parent, parent_distance = links.parent[site], links.parent_distance[site]
        if _can_be_parent(links, space, head, site) and is_nearer(space, head, distance, parent, parent_distance):
            _set_parent(links, site, head, distance)


@kernel
def _get_level_threshold(links: ParentLinks, level: int) -> float:
    return float(links.level_thresholds[min(level, len(links.level_thresholds) - 1)])


@kernel
def _can_be_parent(links: ParentLinks, space: MetricSpace, head: int, site: int) -> bool:
    head_level, site_level = links.level[head], links.level[site]
    return bool(
        head_level < site_level or (head_level == site_level == ZERO_RADIUS_LEVEL and site_precedes(space, head, site))
    )


@kernel
def _set_parent(links: ParentLinks, site: int, parent: int, parent_distance: float) -> None:
    mark_dirty(links.changed_sites, site)
    if links.parent[site] != NONE:
        linked_lists.unlink_item(links.children, links.parent[site], site)
    links.parent[site], links.parent_distance[site] = parent, parent_distance
    if parent != NONE:
        linked_lists.push_front(links.children, parent, site)
