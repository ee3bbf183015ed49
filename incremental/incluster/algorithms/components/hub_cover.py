"""A certificate that all sites are one component, for an `eps` that is large relative to the data.

A few *hubs* form a connected dominating set of the ε-graph. Finding them takes O(n) distances, whereas a spanning tree
in high dimensions takes O(n²).
"""

import numpy as np

from incluster.algorithms.label_assignment import LabelGroups, assign_all_labels, assign_labels
from incluster.algorithms.partition import NEEDS_CAPACITY, Partition, Partitioner, classify_commit, has_capacity
from incluster.runtime.arrays import Int32Array
from incluster.store.mutations import StoreArrays
from incluster.store.store import Store

MAX_HUB_COUNT = 16


class HubCover:
    """Keeps all sites in one group. From the first commit that has no certificate, it delegates to `fallback`."""

    _label_groups: LabelGroups

    def __init__(self, store: Store, max_distance: float, fallback: Partitioner) -> None:
        self._store, self._max_distance, self._fallback = store, max_distance, fallback
        self._hubs: list[int] | None = []  # Empty before the first search, and None after a failed one.

    def create_partitioner(self) -> Partitioner:
        return Partitioner(lambda _: None, self._update_partition)

    def _update_partition(self, partition: Partition, _: None, arrays: StoreArrays, initial_sites: Int32Array) -> int:
        if not has_capacity(partition, arrays):
            return NEEDS_CAPACITY
        if self._hubs is not None and partition.version.item() <= self._store.version:
            self._group_sites(partition, arrays, self._hubs)
        if self._hubs is None:
            return self._fallback.update_partition(partition, None, arrays, initial_sites)
        return classify_commit(partition)

    def _group_sites(self, partition: Partition, arrays: StoreArrays, hubs: list[int]) -> None:
        table = arrays.sites
        sites = table.free_list.slots[table.committed_count.item() : table.free_list.allocated_count.item()]
        if hubs and table.multiplicity[hubs].all() and self._is_covered(sites, hubs):
            assign_labels(partition, self._label_groups, arrays, sites, np.zeros_like(sites))
            return
        sites = self._store.list_live_sites()
        self._hubs = self._find_hubs(sites) if len(sites) else None
        if self._hubs:
            self._label_groups = assign_all_labels(partition, arrays, sites, np.zeros_like(sites))

    def _is_covered(self, sites: Int32Array, hubs: list[int]) -> bool:
        for hub in hubs:
            sites = sites[self._store.compute_site_distances(hub, sites) > self._max_distance]
            if len(sites) == 0:
                return True
        return False

    def _find_hubs(self, sites: Int32Array) -> list[int] | None:
        """Start at the site of lowest rank, which is random. Then add the covered site nearest to an uncovered one."""
        compute_distances = self._store.compute_site_distances
        hub_index, is_covered = self._store.space.rank[sites].argmin(), np.zeros(len(sites), bool)
        hubs: list[int] = []
        while (hub := sites.item(hub_index)) not in hubs and len(hubs) < MAX_HUB_COUNT:
            hubs.append(hub)
            is_covered[hub_index] = True
            is_covered[~is_covered] = compute_distances(hub, sites[~is_covered]) <= self._max_distance
            if is_covered.all():
                return hubs
            distances = compute_distances(sites.item(is_covered.argmin()), sites[is_covered])
            hub_index = np.flatnonzero(is_covered)[distances.argmin()]
        return None
