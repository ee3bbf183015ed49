"""The state of DBSCAN, and the steps of a commit that do not depend on how a site's neighbors are found.

A commit updates the neighborhood weights, classifies the sites whose weight crossed `min_samples`, updates the
components of the core sites, finds the nearest core site of each affected non-core site, and publishes the labels.

Weights are rounded up to fixed point, so that their sums are exact integers. A sum so near to `min_samples` that this
rounding could matter is *undecided*, and is computed again from the store's exact weights.
"""

import math
from typing import NamedTuple

import numpy as np

from incluster.algorithms.components import connectivity
from incluster.algorithms.components.connectivity import InterleavedSearches
from incluster.algorithms.label_assignment import LabelGroups, assign_labels
from incluster.algorithms.partition import (
    Partition,
    begin_commit,
    create_partition,
    end_commit,
    grow_partition,
    move_site,
)
from incluster.data_structures import dirty_set, linked_lists, stack
from incluster.data_structures.dirty_set import DirtySet
from incluster.data_structures.growth import grow_fields
from incluster.data_structures.linked_lists import LinkedLists
from incluster.data_structures.stack import Stack
from incluster.metrics.metric_space import MetricSpace, site_precedes
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.store.mutations import StoreArrays
from incluster.store.store import Store

_THRESHOLD_BITS = 30
_MAX_FIXED_POINT_WEIGHT = 2.0**31 - 1


@cache_unboxing
class DbscanState(NamedTuple):
    """A live site is core if its `neighborhood_weight` is at least `threshold`, unless that is undecided."""

    scale: float  # From weights to fixed point. A power of two.
    threshold: int  # `min_samples` in fixed point.
    # Per site.
    weight: Int32Array  # The value of `get_site_weight` that the neighborhood weights include.
    neighborhood_weight: Int64Array  # Of the site and its neighbors. Undefined for a site that is not live.
    is_core: Int32Array
    nearest_core: Int32Array  # `NONE`, except for a border site.
    border_sites: LinkedLists  # By `nearest_core`.
    cores: Partition  # The components of the core sites. Their group numbers are the labels.
    label_groups: LabelGroups  # From those labels to the groups of the published partition.
    # Scratch, for one commit.
    dirty_sites: DirtySet
    dirty_labels: Int32Array
    undecided_sites: Stack
    is_undecided_core: Int32Array  # Valid for `undecided_sites`, once they are resolved.
    promoted_sites: Stack
    demoted_sites: Stack
    searches: InterleavedSearches


def create_state(arrays: StoreArrays, min_samples: int) -> DbscanState:
    empty, scale = create_int32_array(), 2.0 ** (_THRESHOLD_BITS - min_samples.bit_length())
    state = DbscanState(
        scale=scale,
        threshold=math.ceil(min_samples * scale * (1 - 2**-50)),  # An exact sum may round up to `min_samples`.
        weight=empty,
        neighborhood_weight=np.zeros(0, np.int64),
        is_core=empty,
        nearest_core=empty,
        border_sites=linked_lists.create_linked_lists(),
        cores=create_partition(arrays),
        label_groups=LabelGroups(empty, empty),
        dirty_sites=dirty_set.create_dirty_set(),
        dirty_labels=empty,
        undecided_sites=stack.create_stack(),
        is_undecided_core=empty,
        promoted_sites=stack.create_stack(),
        demoted_sites=stack.create_stack(),
        searches=connectivity.create_workspace(arrays),
    )
    return _grow_site_arrays(state, len(arrays.sites.multiplicity))


def grow_state(state: DbscanState, arrays: StoreArrays) -> DbscanState:
    """Return a copy with the store's capacity."""
    grown = _grow_site_arrays(state, len(arrays.sites.multiplicity))
    return grown._replace(cores=grow_partition(state.cores, arrays), searches=connectivity.create_workspace(arrays))


def _grow_site_arrays(state: DbscanState, capacity: int) -> DbscanState:
    names = "weight", "neighborhood_weight", "is_core", "dirty_sites", "dirty_labels", "is_undecided_core"
    stack_names = "undecided_sites", "promoted_sites", "demoted_sites"
    return grow_fields(state, capacity, *names, *stack_names, nearest_core=NONE)._replace(
        border_sites=linked_lists.grow_linked_lists(state.border_sites, capacity, capacity),
        label_groups=grow_fields(state.label_groups, capacity, group_of_label=NONE, label_of_group=NONE),
    )


@kernel
def get_site_weight(state: DbscanState, arrays: StoreArrays, site: int) -> int:
    """Return what `site` contributes toward `min_samples`. It is positive exactly if the site is live."""
    weight = arrays.sites.weight[site]
    return max(math.ceil(min(weight * state.scale, _MAX_FIXED_POINT_WEIGHT)), int(weight > 0))


@kernel
def is_weight_stale(state: DbscanState, arrays: StoreArrays, site: int) -> bool:
    """Return whether a written `site` needs `update_site_weight`. With weights, fixed point may hide a change."""
    return bool(len(arrays.rows.weight) > 0 or state.weight[site] != get_site_weight(state, arrays, site))


@kernel
def _get_certain_threshold(state: DbscanState, arrays: StoreArrays) -> int:
    """Return the least neighborhood weight that is certainly core. Each site's rounding adds less than 1."""
    return state.threshold + (len(state.weight) + 1 if len(arrays.rows.weight) else 0)


@kernel
def begin_update(state: DbscanState, arrays: StoreArrays, initial_sites: Int32Array) -> None:
    """Start to apply the commit in progress or, to a new state, all live sites as `initial_sites`."""
    if state.cores.version[0] != NONE:
        begin_commit(state.cores, arrays)
    for site in initial_sites:  # The first update of a partition counts only the moved sites.
        move_site(state.cores, site, NONE)


@kernel
def update_site_weight(state: DbscanState, arrays: StoreArrays, site: int, neighbors: Int32Array) -> None:
    """Apply the new weight of `site`, and mark it and each neighbor whose neighborhood may cross `min_samples`."""
    total_weight, certain_threshold = get_site_weight(state, arrays, site), _get_certain_threshold(state, arrays)
    delta = total_weight - state.weight[site]
    state.weight[site] = total_weight
    for neighbor in neighbors:
        total_weight += state.weight[neighbor]
        old_weight = state.neighborhood_weight[neighbor]
        state.neighborhood_weight[neighbor] = old_weight + delta
        if old_weight + max(delta, 0) >= state.threshold and old_weight + min(delta, 0) < certain_threshold:
            dirty_set.mark_dirty(state.dirty_sites, neighbor)
    state.neighborhood_weight[site] = total_weight
    dirty_set.mark_dirty(state.dirty_sites, site)


def resolve_undecided_sites(state: DbscanState, store: Store, min_samples: int) -> None:
    """If the store has weights, call this between the last `update_site_weight` and `classify_dirty_sites`."""
    for site in state.undecided_sites.items[: _list_undecided_sites(state, store.arrays)].tolist():
        neighborhood = np.append(store.find_site_neighbors(site)[0], np.int32(site))
        state.is_undecided_core[site] = store.sum_point_weights(neighborhood) >= min_samples


@kernel
def _list_undecided_sites(state: DbscanState, arrays: StoreArrays) -> int:
    dirty_sites, state.undecided_sites.size[0] = state.dirty_sites.members, 0
    for site in dirty_sites.items[: dirty_sites.size[0]]:
        if state.weight[site] > 0 and _is_undecided(state, arrays, site):
            stack.push_item(state.undecided_sites, site)
    return int(state.undecided_sites.size[0])


@kernel
def _is_undecided(state: DbscanState, arrays: StoreArrays, site: int) -> bool:
    return bool(state.threshold <= state.neighborhood_weight[site] < _get_certain_threshold(state, arrays))


@kernel
def classify_dirty_sites(state: DbscanState, arrays: StoreArrays) -> None:
    """Fill `promoted_sites` and `demoted_sites`, and mark the border sites of the latter."""
    dirty_sites = state.dirty_sites.members
    for site in dirty_sites.items[: dirty_sites.size[0]]:
        is_core = state.weight[site] > 0 and state.neighborhood_weight[site] >= state.threshold
        if is_core and _is_undecided(state, arrays, site):
            is_core = state.is_undecided_core[site] != 0
        if is_core and not state.is_core[site]:
            stack.push_item(state.promoted_sites, site)
            set_nearest_core(state, site, NONE)
        elif state.is_core[site] and not is_core:
            stack.push_item(state.demoted_sites, site)
            _mark_border_sites(state, site)
        state.is_core[site] = is_core


@kernel
def mark_non_core_sites(state: DbscanState, sites: Int32Array) -> None:
    for site in sites:
        if not state.is_core[site]:
            dirty_set.mark_dirty(state.dirty_sites, site)


@kernel
def find_nearest_core(state: DbscanState, space: MetricSpace, sites: Int32Array, distances: Float64Array) -> int:
    """Return the core site among `sites` that has the least distance and then rank, or `NONE`."""
    nearest_site, min_distance = NONE, np.inf
    for index in range(len(sites)):
        site, distance = int(sites[index]), distances[index]
        is_candidate = state.is_core[site] and distance <= min_distance
        if is_candidate and (distance < min_distance or site_precedes(space, site, nearest_site)):
            nearest_site, min_distance = site, distance
    return nearest_site


@kernel
def set_nearest_core(state: DbscanState, site: int, core_site: int) -> None:
    if state.nearest_core[site] != NONE:
        linked_lists.unlink_item(state.border_sites, state.nearest_core[site], site)
    state.nearest_core[site] = core_site
    if core_site != NONE:
        linked_lists.push_front(state.border_sites, core_site, site)


@kernel(inline=False)
def publish_labels(partition: Partition, state: DbscanState, arrays: StoreArrays) -> None:
    """End the update: apply it to `partition`, in which each border site is in the group of its nearest core site."""
    cores, dirty_sites = state.cores, state.dirty_sites.members
    end_commit(cores, arrays)
    for site in cores.moved_sites.items[: cores.moved_sites.size[0]]:
        dirty_set.mark_dirty(state.dirty_sites, site)
        _mark_border_sites(state, site)
    sites = dirty_sites.items[: dirty_sites.size[0]]
    for index in range(len(sites)):
        core_site = state.nearest_core[sites[index]]
        state.dirty_labels[index] = cores.group[sites[index] if core_site == NONE else core_site]
    assign_labels(partition, state.label_groups, arrays, sites, state.dirty_labels)
    dirty_set.clear_dirty_set(state.dirty_sites)
    state.promoted_sites.size[0] = state.demoted_sites.size[0] = 0


@kernel
def _mark_border_sites(state: DbscanState, core_site: int) -> None:
    site = state.border_sites.head[core_site]
    while site != NONE:
        dirty_set.mark_dirty(state.dirty_sites, site)
        site = state.border_sites.next[site]
