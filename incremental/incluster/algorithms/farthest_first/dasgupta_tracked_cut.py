"""The tracked cut of Dasgupta's tree: it lacks the parent links of the first k heads, or of those above a height."""

from typing import NamedTuple

import numpy as np

from incluster.algorithms import retained_forest
from incluster.algorithms.cut import Cut
from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.farthest_first.dasgupta_cuts import is_link_cut
from incluster.algorithms.farthest_first.dasgupta_tree import DasguptaTree, ParentLinks
from incluster.algorithms.partition import Partition
from incluster.algorithms.retained_forest import RetainedForest
from incluster.algorithms.spanning_tree import sorted_edge_list
from incluster.algorithms.spanning_tree.sorted_edge_list import ASCENDING, SortedEdgeList, list_edge_range
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.spatial.radius_tree.nodes import ABSENT_RADIUS
from incluster.store.mutations import StoreArrays


@cache_unboxing
class _HeadSelection(NamedTuple):
    """Each site is a self-loop whose length is its negated radius, so the edge order is the farthest-first order."""

    head_count: int  # 0 in a cut by height, which does not maintain `sorted_sites`.
    loops: Merges
    sorted_sites: SortedEdgeList
    site_buffer: Int32Array


class DasguptaCut(Cut[DasguptaTree]):
    """The index of a parent link in `retained` is that of its child."""

    _links: ParentLinks | None = None  # They are replaced when the capacity grows.

    def __init__(self, state: DasguptaTree, k: int | None, height: float | None) -> None:
        super().__init__(state)
        self.k, self.height = k, np.inf if height is None else height

    def compute_labels(self, sites: Int32Array) -> Int32Array:
        links, order = self.state.get_links(), self.state.order
        heads, capacity = order.get_first_heads(len(sites)), len(links.parent)
        all_sites, head_count = np.arange(capacity, dtype=np.int32), min(self.k or 0, capacity)
        children = heads.site[max(head_count, 1, np.count_nonzero(heads.radius > self.height)) :]
        self.retained = retained_forest.build_retained_forest(capacity, children, all_sites, links.parent)
        sorted_sites = sorted_edge_list.build_sorted_edge_list(heads.site, capacity)
        loops, site_buffer = Merges(all_sites, all_sites, -order.index.radius), create_int32_array(capacity)
        self._links, self._selection = (
            links,
            _HeadSelection(head_count, loops, sorted_sites, site_buffer),
        )
        return retained_forest.label_trees(self.retained, sites)

    def apply_repair(self, partition: Partition) -> bool:
        links, radius, store = self.state.get_links(), self.state.order.index.radius, self.store
        return links is self._links and _apply_changed_links(
            self.retained, partition, links, radius, store.space, store.arrays, self._selection, self.height
        )


@kernel
def _apply_changed_links(
    retained: RetainedForest,
    partition: Partition,
    links: ParentLinks,
    radius: Float64Array,
    space: MetricSpace,
    arrays: StoreArrays,
    selection: _HeadSelection,
    height: float,
) -> bool:
    changed_sites = links.changed_sites.members.items[: links.changed_sites.members.size[0]]
    k, sites, last_head, shifted_count = selection.head_count, selection.site_buffer, NONE, 0
    if k:
        max_shift = _reorder_sites(selection, radius, space, changed_sites)
        last_head = sites[0] if list_edge_range(selection.sorted_sites, ASCENDING, k - 1, k, sites) else NONE
        height = -np.inf if last_head == NONE else radius[last_head]
        shifted_count = list_edge_range(selection.sorted_sites, ASCENDING, k - max_shift, k + max_shift, sites)
    for children in (changed_sites, sites[:shifted_count]):
        for site in children:
            is_retained = links.parent[site] != NONE and not is_link_cut(space, site, radius[site], height, last_head)
            retained_forest.set_edge(retained, site, site, links.parent[site], is_retained)
    for site in retained.terminals.items[: retained_forest.collect_terminals(retained, arrays)]:
        retained.cluster[site] = _find_root(retained, site)
    retained_forest.regroup_sites(retained, partition, arrays)
    return True


@kernel
def _reorder_sites(selection: _HeadSelection, radius: Float64Array, space: MetricSpace, sites: Int32Array) -> int:
    """Apply the radii of `sites`, and return how many changed, which bounds the shift of every other site."""
    loops, changed_count = selection.loops, 0
    for site in sites:  # Removals come first, since a removed site and an added one may be the same point.
        if -loops.height[site] not in (radius[site], ABSENT_RADIUS):
            sorted_edge_list.remove_edge(selection.sorted_sites, loops, space, site)
    for site in sites:
        if -loops.height[site] != radius[site]:
            loops.height[site] = -radius[site]
            changed_count += 1
            if radius[site] != ABSENT_RADIUS:
                sorted_edge_list.insert_edge(selection.sorted_sites, loops, space, site)
    return changed_count


@kernel
def _find_root(retained: RetainedForest, site: int) -> int:
    while retained.endpoint[2 * site + 1] != NONE:
        site = retained.endpoint[2 * site + 1]
    return site
