"""Reference implementations: simple, slow batch code that shares no algorithm with the views.

Only pairwise distances and point ranks come from the engine, since they are the input to every definition.
"""

from incluster.reference.agglomerative import linkage
from incluster.reference.centers import farthest_first
from incluster.reference.cluster_ids import assign_stable_ids, compute_events
from incluster.reference.density import dbscan
from incluster.reference.divisive import diana
from incluster.reference.graph import components, compute_distance_matrix, compute_edges, compute_ranks
from incluster.reference.hierarchical_density import hdbscan
from incluster.reference.hierarchy import cophenetic, cut
from incluster.reference.homology import persistence
from incluster.reference.spanning_tree import single_linkage
from incluster.reference.summaries import summarize_cluster

__all__ = [
    "assign_stable_ids",
    "components",
    "compute_distance_matrix",
    "compute_edges",
    "compute_events",
    "compute_ranks",
    "cophenetic",
    "cut",
    "dbscan",
    "diana",
    "farthest_first",
    "hdbscan",
    "linkage",
    "persistence",
    "single_linkage",
    "summarize_cluster",
]
