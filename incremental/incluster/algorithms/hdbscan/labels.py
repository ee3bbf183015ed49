"""Labels each site with the topmost candidate that contains it. A cluster is named by its lowest-ranked site."""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.hdbscan.candidates import CandidateTable
from incluster.algorithms.hdbscan.merge_tree import MergeTree, push_children
from incluster.algorithms.hdbscan.segments import NO_LEVEL
from incluster.data_structures import stack
from incluster.data_structures.dirty_set import DirtySet, create_dirty_set, mark_dirty
from incluster.data_structures.growth import grow_fields
from incluster.data_structures.stack import Stack
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, create_int32_array
from incluster.runtime.jit import kernel

_ROOT_LABEL = 0
"""The root cluster's points may be in several components, so no site names it."""


class LabelTable(NamedTuple):
    # Per site.
    label: Int32Array
    inherited_label: Int32Array  # The selected cluster that contains the site and all its descendants, or `NONE`.
    closing_level: Float64Array  # Without an inherited label: the children below this level are in the site's cluster.
    continuing_child: Int32Array  # As in `CandidateTable`, when the site was last labeled.
    changed_sites: DirtySet
    pending_sites: Stack
    root_level: Float64Array  # One element. If the root cluster is selected, it has the large components below this.


def create_label_table() -> LabelTable:
    """Return a table with no capacity."""
    sites = create_int32_array()
    return LabelTable(sites, sites, np.zeros(0), sites, create_dirty_set(), stack.create_stack(), np.array([NO_LEVEL]))


def grow_label_table(labels: LabelTable, capacity: int) -> LabelTable:
    fill_values = {"closing_level": NO_LEVEL, "label": NONE, "inherited_label": NONE, "continuing_child": NONE}
    grown = grow_fields(labels, capacity, "changed_sites", **fill_values)
    return grown._replace(pending_sites=stack.create_stack(2 * capacity))  # A continuing child can be pushed twice.


def is_root_selected(labels: LabelTable) -> bool:
    return labels.root_level.item() != NO_LEVEL


def get_closing_levels(labels: LabelTable, tree: MergeTree, names: Int32Array) -> Float64Array:
    """Return, for each selected cluster in `names`, the level below which a point is in it."""
    if is_root_selected(labels):
        return np.full(len(names), labels.root_level)
    return np.where(labels.inherited_label[names] == names, tree.level[names], labels.closing_level[names])


@kernel
def update_labels(labels: LabelTable, table: CandidateTable, tree: MergeTree, root: int, sites: Int32Array) -> None:
    """Relabel the `changed_sites`, which `sites` lists after their ancestors, and the descendants that they affect."""
    was_root_selected = labels.root_level[0] != NO_LEVEL
    labels.root_level[0] = _compute_root_level(table, root)
    if was_root_selected != (labels.root_level[0] != NO_LEVEL):
        _relabel_descendants(labels, table, tree, root, True)
    for site in sites:
        if labels.changed_sites.is_member[site]:
            _relabel_descendants(labels, table, tree, site, False)


@kernel
def assign_initial_labels(labels: LabelTable, table: CandidateTable, tree: MergeTree, sites: Int32Array) -> None:
    """Label all live `sites`, which are listed after their ancestors."""
    labels.root_level[0] = _compute_root_level(table, sites[0])
    for site in sites:
        _relabel_site(labels, table, tree, site)


@kernel
def _compute_root_level(table: CandidateTable, root: int) -> float:
    """As in scikit-learn, the root cluster has the points that are in it at `epsilon`, or else until it ends."""
    if not table.is_open_candidate[root]:
        return NO_LEVEL
    site, level = root, table.options.epsilon or table.split_level[root]
    if level == NO_LEVEL:
        while table.continuing_child[site] != NONE:
            site = table.continuing_child[site]
        level = table.entry_level[site]
    return float(np.nextafter(level, np.inf))


@kernel(inline=False)
def _relabel_descendants(
    labels: LabelTable, table: CandidateTable, tree: MergeTree, site: int, visits_all: bool
) -> None:
    pending = labels.pending_sites
    stack.push_item(pending, site)
    while pending.size[0]:
        site = stack.pop_item(pending)
        old_inherited_label, old_level = labels.inherited_label[site], labels.closing_level[site]
        old_child, child = labels.continuing_child[site], table.continuing_child[site]
        _relabel_site(labels, table, tree, site)
        if visits_all or labels.inherited_label[site] != old_inherited_label:
            push_children(tree, site, 0.0, np.inf, pending)
        elif old_inherited_label == NONE:
            level = labels.closing_level[site]
            if level != old_level:
                push_children(tree, site, min(level, old_level), max(level, old_level), pending)
            for changed_child in (old_child, child):
                if old_child != child and changed_child != NONE and tree.parent[changed_child] == site:
                    stack.push_item(pending, changed_child)


@kernel
def _relabel_site(labels: LabelTable, table: CandidateTable, tree: MergeTree, site: int) -> None:
    root_level, closing_level = labels.root_level[0], table.closing_level[site]
    if root_level != NO_LEVEL:
        closing_level = root_level if table.entry_level[site] < root_level else NO_LEVEL
    label = labels.inherited_label[site] = _compute_inherited_label(labels, table, tree, site)
    labels.closing_level[site], labels.continuing_child[site] = closing_level, table.continuing_child[site]
    if label == NONE and closing_level != NO_LEVEL:
        label = site
    if label != NONE and root_level != NO_LEVEL:
        label = _ROOT_LABEL
    if label != labels.label[site]:
        labels.label[site] = label
        mark_dirty(labels.changed_sites, site)


@kernel
def _compute_inherited_label(labels: LabelTable, table: CandidateTable, tree: MergeTree, site: int) -> int:
    parent = int(tree.parent[site])
    if parent == NONE:
        return NONE
    if labels.inherited_label[parent] != NONE:
        return int(labels.inherited_label[parent])
    if tree.level[site] < labels.closing_level[parent]:
        return parent
    is_closed = table.continuing_child[parent] != site and labels.root_level[0] == NO_LEVEL
    return site if is_closed and table.is_open_candidate[site] else NONE
