"""The selected clusters of a merge tree. An update folds the changed sites and their ancestors, and relabels below."""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.hdbscan import candidates, labels
from incluster.algorithms.hdbscan.candidates import CandidateTable, SelectionOptions
from incluster.algorithms.hdbscan.labels import LabelTable
from incluster.algorithms.hdbscan.merge_tree import MergeTree
from incluster.algorithms.hdbscan.reachability_tree import ReachabilityTree
from incluster.algorithms.hdbscan.scores import is_excess_of_mass_winner
from incluster.algorithms.incremental_state import ChangeSet, IncrementalState
from incluster.data_structures import stack
from incluster.data_structures.dirty_set import DirtySet, clear_dirty_set, create_dirty_set, mark_dirty
from incluster.data_structures.stack import Stack
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, Int64Ref, create_int32_array, create_ref
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.runtime.polling import poll_interrupts
from incluster.store.store import Store

_POLL_PERIOD = 16_384
_NO_SITES = create_int32_array()


@cache_unboxing
class SelectionState(NamedTuple):
    candidates: CandidateTable
    labels: LabelTable
    root: Int64Ref  # Of the merge tree. `NONE` until a site has been labeled.
    stale_sites: DirtySet  # The changed sites, and their ancestors in the ternary tree.
    fold_order: Stack  # The stale sites, each after its ancestors.
    unfolded_count: Int64Ref  # They are folded from the last to the first.


class ClusterSelection(IncrementalState):
    """After a repair, `selection.labels.changed_sites` includes each site that was written or relabeled."""

    uses_eps_graph = False
    selection: SelectionState

    def __init__(self, store: Store, reachability: ReachabilityTree, options: SelectionOptions) -> None:
        super().__init__(store, dependencies=[reachability])
        self.reachability, self.options = reachability, options

    def rebuild_state(self) -> None:
        self._set_tables(candidates.create_candidate_table(self.options), labels.create_label_table(), NONE)
        self._update_selection(self.store.list_live_sites())

    def repair_state(self, changes: ChangeSet) -> bool:
        selection = self.selection
        if selection.root.item() == NONE:
            return False
        if len(selection.fold_order.items) < len(changes.previous_multiplicity):
            self._set_tables(selection.candidates, selection.labels, selection.root.item())
        self._update_selection(changes.sites)
        return True

    def get_max_pending_count(self) -> int:
        return self.store.site_capacity  # A rebuild is a repair of all sites.

    def _set_tables(self, table: CandidateTable, label_table: LabelTable, root: int) -> None:
        capacity = self.store.site_capacity
        self.selection = SelectionState(
            candidates=candidates.grow_candidate_table(table, capacity),
            labels=labels.grow_label_table(label_table, capacity),
            root=create_ref(root),
            stale_sites=create_dirty_set(capacity),
            fold_order=stack.create_stack(capacity),
            unfolded_count=create_ref(),
        )

    def _update_selection(self, sites: Int32Array) -> None:
        tree, core_distance = self.reachability.merge_tree, self.reachability.core_distance
        weight, selection = self.store.site_weight, self.selection
        while (site := _fold_and_relabel(selection, tree, weight, core_distance, sites)) != NONE:
            table, sites = selection.candidates, _NO_SITES
            level = table.undecided_level.item()
            decision = site, level, is_excess_of_mass_winner(table, tree, weight, site, level)
            decisions = np.vstack([table.decisions[table.decisions[:, 0] == site], decision])
            selection = selection._replace(candidates=table._replace(decisions=decisions))


@kernel
def _fold_and_relabel(
    selection: SelectionState, tree: MergeTree, weight: Float64Array, core_distance: Float64Array, sites: Int32Array
) -> int:
    """Start an update with the changed `sites`, or continue one. Return a site that needs a decision, or `NONE`."""
    table, order, changed_sites = selection.candidates, selection.fold_order, selection.labels.changed_sites
    if selection.unfolded_count[0] == 0:
        _list_stale_sites(selection, tree, sites)
    for index in range(selection.unfolded_count[0] - 1, -1, -1):
        poll_interrupts(index, _POLL_PERIOD)
        site, child_root = order.items[index], tree.child_root[order.items[index]]
        if child_root != NONE and selection.stale_sites.is_member[child_root]:
            mark_dirty(changed_sites, site)
        if changed_sites.is_member[site] and not candidates.fold_children(table, tree, site, weight, core_distance):
            return int(site)
        candidates.update_subtree(table, tree, site)
        selection.unfolded_count[0] = index
    stale_sites = order.items[: order.size[0]]
    if selection.root[0] != NONE:
        selection.root[0] = _find_root(tree, weight, stale_sites, selection.root[0])
        labels.update_labels(selection.labels, table, tree, selection.root[0], stale_sites)
    elif len(stale_sites):
        selection.root[0] = stale_sites[0]
        labels.assign_initial_labels(selection.labels, table, tree, stale_sites)
    return NONE


@kernel
def _find_root(tree: MergeTree, weight: Float64Array, stale_sites: Int32Array, old_root: int) -> int:
    for site in stale_sites:
        if tree.parent[site] == NONE and weight[site] > 0:
            return int(site)
    return old_root


@kernel
def _list_stale_sites(selection: SelectionState, tree: MergeTree, sites: Int32Array) -> None:
    stale_sites, order = selection.stale_sites, selection.fold_order
    clear_dirty_set(stale_sites)
    clear_dirty_set(selection.labels.changed_sites)
    order.size[0] = index = 0
    for site in sites:
        mark_dirty(selection.labels.changed_sites, site)
        while site != NONE and not stale_sites.is_member[site]:
            mark_dirty(stale_sites, site)
            if tree.up[site] == NONE:
                stack.push_item(order, site)
            site = tree.up[site]
    while index < order.size[0]:
        site = order.items[index]
        for node in (tree.left[site], tree.right[site], tree.child_root[site]):
            if node != NONE and stale_sites.is_member[node]:
                stack.push_item(order, node)
        index += 1
    selection.unfolded_count[0] = order.size[0]
