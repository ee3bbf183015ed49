"""Treating small clusters as noise, in the labels of any view."""

import numpy as np

from incluster.cluster_tracking.cluster_ids import NOISE
from incluster.runtime.arrays import Int64Array


def mask_small_clusters(labels: Int64Array, min_size: int) -> Int64Array:
    """Return `labels`, with -1 for the members of each cluster that has fewer than `min_size` points."""
    if min_size == 1:
        return labels
    _, cluster_indices, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return np.where((sizes >= min_size)[cluster_indices], labels, NOISE)
