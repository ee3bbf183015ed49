"""A divisive tree as a list of merges."""

from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.diana.divisive_tree import DivisiveTree


def convert_splits_to_merges(tree: DivisiveTree, split_rule: str) -> Merges:
    """Return the splits in reverse order. Each names the first and the last leaf of the cluster that was split."""
    clusters, split_clusters = tree.clusters, tree.get_split_order(len(tree.sites) - 1, split_rule)[::-1]
    first_sites = tree.sites[clusters.leaf_order[clusters.start[split_clusters]]]
    last_sites = tree.sites[clusters.leaf_order[clusters.stop[split_clusters] - 1]]
    return Merges(first_sites, last_sites, clusters.diameter[split_clusters])
