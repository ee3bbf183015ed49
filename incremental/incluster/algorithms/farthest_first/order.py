"""The farthest-first order of the live sites as an incremental state: the full order, or a prefix of it."""

from abc import abstractmethod

import numpy as np

from incluster.algorithms.farthest_first import bulk, repair
from incluster.algorithms.farthest_first.bulk import tree_search
from incluster.algorithms.farthest_first.heads import Heads, is_farther
from incluster.algorithms.incremental_state import ChangeSet, IncrementalState
from incluster.data_structures.stack import get_items
from incluster.metrics.metric_space import MetricSpace, compute_distances, site_precedes, sort_by_rank
from incluster.runtime.arrays import NONE, Float64Array, Int32Array
from incluster.runtime.jit import kernel
from incluster.spatial.radius_tree import build
from incluster.spatial.radius_tree.index import RadiusIndex, build_radius_index, rebuild_radius_index
from incluster.store.keys import Key
from incluster.store.store import Store

_MIN_REPAIR_BUDGET = 4096
"""This much work costs less than the fixed overhead of a rebuild."""
_TRIAL_BUDGET_DIVISOR = 8
"""The progress of a repair is evaluated after its budget divided by this number."""
_TREE_REBUILD_FACTOR = 4
"""With a tree, a repair that is then still in the first this many times √n heads usually exceeds its budget."""


class GreedyOrder(IncrementalState):
    """An order that starts from the sites of the live `pinned_keys` or, if there are none, from the lowest rank."""

    uses_eps_graph = False
    start_sites: Int32Array

    def __init__(self, store: Store, pinned_keys: tuple[Key, ...]) -> None:
        super().__init__(store)
        self.pinned_keys = pinned_keys
        self._last_pinned_sites: list[int] = []

    @abstractmethod
    def get_first_heads(self, count: int) -> Heads:
        """Return the first `count` heads, or all if there are fewer. The arrays are not copies."""

    def get_pinned_rows(self) -> list[int]:
        return [row for row in map(self.store.find_row, self.pinned_keys) if row != NONE]

    def _get_pinned_sites(self) -> list[int]:
        return list(dict.fromkeys(map(self.store.rows.site.item, self.get_pinned_rows())))

    def _choose_start_sites(self, sites: Int32Array) -> None:
        self._last_pinned_sites = self._get_pinned_sites()
        if self._last_pinned_sites:
            self.start_sites = np.array(self._last_pinned_sites, np.int32)
        else:
            self.start_sites = bulk.find_lowest_rank_site(self.store.space, sites)

    def _select_heads(self, sites: Int32Array, count: int) -> Heads:
        with self.store.workers.limit_blas_threads():
            return bulk.select_heads(self.store.space, sites, self.start_sites, count)

    def _has_same_start_sites(self, changed_sites: Int32Array) -> bool:
        if self.pinned_keys and self._get_pinned_sites() != self._last_pinned_sites:
            return False
        if self._last_pinned_sites:
            return True
        return _is_still_lowest_rank(self.store.space, self.start_sites, changed_sites, self.store.multiplicity)


class FullOrder(GreedyOrder):
    """The radius of every live site, in a `RadiusIndex`."""

    index: RadiusIndex
    _repair_state: repair.RepairState
    _valid_prefix: Heads  # The longest prefix of the order that is known to be unchanged.
    _work_per_site: int

    def rebuild_state(self) -> None:
        space, sites = self.store.space, self.store.list_live_sites()
        self._choose_start_sites(sites)
        self.index = index = build_radius_index(space, sites, np.inf)
        if index.has_tree:
            self._valid_prefix, work = tree_search.select_heads(index.tree, space, self.start_sites, len(sites))
            build.set_radii(index.tree, *self._valid_prefix)
        else:
            self._valid_prefix, work = self._select_heads(sites, len(sites)), len(sites) ** 2 // 2
        index.radius[self._valid_prefix.site] = self._valid_prefix.radius
        self._repair_state = repair.create_repair_state(self.start_sites, len(index.radius))
        # With a tree, building it and the steps after head selection cost about as much as the selection.
        self._work_per_site = (2 if index.has_tree else 1) * work // max(len(sites), 1)

    def repair_state(self, changes: ChangeSet) -> bool:
        if not self._has_same_start_sites(changes.sites):
            return False
        if self.store.site_capacity > len(self.index.radius):
            self.index = rebuild_radius_index(self.index, self.store.space)
            self._repair_state = repair.create_repair_state(self.start_sites, self.store.site_capacity)
        budget = _MIN_REPAIR_BUDGET + self._work_per_site * len(self.store)
        repair.begin_repair(self._repair_state, self.index)
        if not (
            self._repair_within_budget(changes.sites, budget // _TRIAL_BUDGET_DIVISOR)
            or (self._should_continue_repair() and self._repair_within_budget(changes.sites, budget))
        ):
            return False
        (sites, radii), max_changed_radius = self._valid_prefix, self._repair_state.max_changed_radius.item()
        if len(radii) and radii.item(-1) <= max_changed_radius:
            valid_count = len(radii) - radii[::-1].searchsorted(max_changed_radius, "right")
            self._valid_prefix = Heads(sites[:valid_count], radii[:valid_count])
        return True

    def get_changed_sites(self, changes: ChangeSet) -> Int32Array:
        return get_items(self._repair_state.changed_sites.members)

    def _repair_within_budget(self, sites: Int32Array, budget: int) -> bool:
        """Return whether the repair finished within `budget`. If not, a call with a larger budget resumes it."""
        state, space, multiplicity = self._repair_state, self.store.space, self.store.multiplicity
        while (applied := repair.repair_radii(state, self.index, space, sites, multiplicity, budget)) < len(sites):
            sites, self.index = sites[applied:], rebuild_radius_index(self.index, space)
        return self.index.work_count.item() <= budget

    def _should_continue_repair(self) -> bool:
        """Each changed radius can change later ones, so a rebuild is cheaper if the sweep is among the first heads."""
        queue = self._repair_state.recheck_queue
        if queue.size.item() == 0 or self.index.work_count.item() < _MIN_REPAIR_BUDGET:
            return True
        min_head_count = (_TREE_REBUILD_FACTOR if self.index.has_tree else 1) * self.store.count_sites() ** 0.5
        return bool(np.count_nonzero(self.index.radius >= -queue.key.item(0)) >= min_head_count)

    def get_max_pending_count(self) -> int:
        return 16 + len(self.store) // 128

    def get_first_heads(self, count: int) -> Heads:
        """Take O(n) time if one of these heads has changed since the last call, which has probability about count/n."""
        if len(self._valid_prefix.site) < min(count, self.store.count_sites()):
            radius = self.index.radius
            excluded_count = len(radius) - min(count, self.store.count_sites())
            sites = np.flatnonzero(radius >= np.partition(radius, excluded_count)[excluded_count]).astype(np.int32)
            sites = sort_by_rank(self.store.space, sites[~np.isin(sites, self.start_sites)])
            sites = np.append(self.start_sites, sites[np.argsort(-radius[sites], kind="stable")])
            self._valid_prefix = Heads(sites, radius[sites])
        return Heads(self._valid_prefix.site[:count], self._valid_prefix.radius[:count])


class PrefixOrder(GreedyOrder):
    """The first `head_count` heads. A change that does not affect them costs at most `head_count` distances."""

    _heads: Heads
    _distance_buffer: Float64Array

    def __init__(self, store: Store, pinned_keys: tuple[Key, ...], head_count: int) -> None:
        super().__init__(store, pinned_keys)
        self._head_count = head_count

    def rebuild_state(self) -> None:
        sites = self.store.list_live_sites()
        self._choose_start_sites(sites)
        self._heads = self._select_heads(sites, self._head_count)
        self._distance_buffer = np.empty(len(self._heads.site))

    def repair_state(self, changes: ChangeSet) -> bool:
        store, heads = self.store, self._heads
        if len(heads.site) < min(self._head_count, store.count_sites()):
            return False
        return self._has_same_start_sites(changes.sites) and _are_heads_unchanged(
            heads,
            len(self.start_sites),
            store.space,
            changes.sites,
            changes.previous_multiplicity,
            store.multiplicity,
            self._distance_buffer,
        )

    def get_first_heads(self, count: int) -> Heads:
        return Heads(self._heads.site[:count], self._heads.radius[:count])


@kernel
def _is_still_lowest_rank(
    space: MetricSpace, start_sites: Int32Array, changed_sites: Int32Array, multiplicity: Int32Array
) -> bool:
    is_lowest = len(start_sites) > 0 and multiplicity[start_sites[0]] > 0
    for site in changed_sites:
        is_lowest = is_lowest and not (multiplicity[site] > 0 and site_precedes(space, site, start_sites[0]))
    return bool(is_lowest)


@kernel
def _are_heads_unchanged(
    heads: Heads,
    start_count: int,
    space: MetricSpace,
    changed_sites: Int32Array,
    previous_multiplicity: Int32Array,
    multiplicity: Int32Array,
    distance_buffer: Float64Array,
) -> bool:
    for site in changed_sites:
        if previous_multiplicity[site] and not multiplicity[site]:
            for head in heads.site:
                if head == site:
                    return False
        elif (
            multiplicity[site]
            and not previous_multiplicity[site]
            and _would_displace_head(heads, start_count, space, site, distance_buffer)
        ):
            return False
    return True


@kernel
def _would_displace_head(
    heads: Heads, start_count: int, space: MetricSpace, site: int, distance_buffer: Float64Array
) -> bool:
    """Return whether the new `site` would be selected before one of `heads`."""
    nearest_distance, computed_count = np.inf, 0
    for head_index in range(1, len(heads.site)):
        if head_index > computed_count:
            batch_end = 2 * computed_count + 4
            compute_distances(space, site, heads.site[computed_count:batch_end], distance_buffer[computed_count:])
            computed_count = batch_end
        nearest_distance = min(nearest_distance, distance_buffer[head_index - 1])
        if nearest_distance < heads.radius[-1]:
            break
        if head_index >= start_count and is_farther(
            space, site, nearest_distance, heads.site[head_index], heads.radius[head_index]
        ):
            return True
    return False
