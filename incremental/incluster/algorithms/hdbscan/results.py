"""The reads of HDBSCAN that make a pass over all sites."""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.hdbscan import scores
from incluster.algorithms.hdbscan.condensed_tree import ClusterTable, SiteTable, condense_tree
from incluster.algorithms.hdbscan.labels import get_closing_levels, is_root_selected
from incluster.algorithms.hdbscan.selection import ClusterSelection
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, create_int32_array


class CondensedSelection(NamedTuple):
    """The condensed tree of all sites, of which there must be at least one."""

    clusters: ClusterTable
    sites: SiteTable
    selected_cluster: Int32Array  # Parallel to `sites`. It is `NONE` for noise.
    point_index: Int32Array  # For each point, in the order of the keys, the index of its site in `sites`.

    def compute_probabilities(self) -> Float64Array:
        return scores.compute_probabilities(self.clusters, self.sites, self.selected_cluster)[self.point_index]

    def compute_outlier_scores(self) -> Float64Array:
        return scores.compute_outlier_scores(self.clusters, self.sites)[self.point_index]


def condense_selection(state: ClusterSelection) -> CondensedSelection:
    selection, tree = state.selection, state.reachability.merge_tree
    clusters, sites = condense_tree(selection.candidates, tree, selection.root.item(), np.inf)
    labels, names = selection.labels.label, clusters.name
    cluster_of_label = create_int32_array(len(labels))  # The root is cluster 0.
    if not is_root_selected(selection.labels):
        is_selected = (labels[names] == names) & (
            get_closing_levels(selection.labels, tree, names) == clusters.birth_level
        )
        cluster_of_label[names[is_selected]] = np.flatnonzero(is_selected)
    index_of_site = create_int32_array(len(labels))
    index_of_site[sites.site] = np.arange(len(sites.site))
    selected_cluster = np.where(labels[sites.site] == NONE, NONE, cluster_of_label[labels[sites.site]])
    return CondensedSelection(clusters, sites, selected_cluster, index_of_site[state.store.list_point_sites()])
