"""The cluster of a point that is not inserted."""

import math
from typing import Any

import numpy as np

from incluster.algorithms.hdbscan.labels import get_closing_levels
from incluster.algorithms.hdbscan.selection import ClusterSelection
from incluster.runtime.arrays import NONE, Float64Array, Float64Array2D, Int32Array, Int32Array2D
from incluster.store import queries


def find_cluster_site(state: ClusterSelection, x: Any) -> int:
    """Return the site that the point `x` joins at the lowest level, if that is within its cluster, or `NONE`."""
    store = state.store
    nearest = queries.find_nearest_points(store, x, state.reachability.min_samples)
    if not nearest:
        return NONE
    distance_by_site = {store.get_site(key): distance for key, distance in nearest.items()}
    sites, distances = np.array([*distance_by_site], np.int32), np.array([*distance_by_site.values()])
    level = _compute_levels(state, sites[None], distances[None]).min()
    if level > distances[-1]:  # A farther site may have a lower level.
        sites, distances = queries.find_sites_within(store, x, math.nextafter(level, math.inf))
    return select_cluster_site(state, sites, distances)


def select_cluster_site(state: ClusterSelection, sites: Int32Array, distances: Float64Array) -> int:
    """Do the same, given the distances to `sites` that include the result and the `min_samples` nearest."""
    return select_cluster_sites(state, sites[None], distances[None])[0].item()


def select_cluster_sites(
    state: ClusterSelection, sites: Int32Array2D, distances: Float64Array2D
) -> tuple[Int32Array, Float64Array]:
    """Do the same for each row, and also return its lowest level. Ties go to the nearer site, and then by rank."""
    levels, labels = _compute_levels(state, sites, distances), state.selection.labels
    entries = np.arange(len(sites)), np.lexsort((state.store.space.rank[sites], distances, levels))[:, 0]
    joined_sites, lowest_levels = sites[entries], levels[entries]
    label = labels.label[joined_sites]
    is_member = (label != NONE) & (lowest_levels < get_closing_levels(labels, state.reachability.merge_tree, label))
    return np.where(is_member, joined_sites, NONE), lowest_levels


def _compute_levels(state: ClusterSelection, sites: Int32Array2D, distances: Float64Array2D) -> Float64Array2D:
    order = np.arange(len(sites))[:, None], distances.argsort()
    has_min_samples = state.store.site_weight[sites[order]].cumsum(axis=1) >= state.reachability.min_samples
    core_distances = distances[order].min(axis=1, keepdims=True, where=has_min_samples, initial=np.inf)
    return np.maximum(np.maximum(distances, state.reachability.core_distance[sites]), core_distances)
