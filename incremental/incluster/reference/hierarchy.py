"""Queries on SciPy's linkage matrix Z, whose row i merges two clusters into cluster n + i."""

import numpy as np

from incluster.runtime.arrays import Float64Array2D, Int64Array


def cut(z: Float64Array2D, k: int | None = None, height: float | None = None) -> Int64Array:
    """Cut a dendrogram into flat clusters.

    Args:
        z: A linkage matrix.
        k: Undo the last `k - 1` merges.
        height: Keep only the subtrees in which no merge is above this height.

    Returns:
        Each leaf's label: 0, 1, ... in order of first appearance.
    """
    leaf_count = len(z) + 1
    clusters = {leaf: [leaf] for leaf in range(leaf_count)}
    for row, (left, right, merge_height, _) in enumerate(z[: leaf_count - (k or 1)].tolist()):
        if (height is None or merge_height <= height) and left in clusters and right in clusters:
            clusters[leaf_count + row] = clusters.pop(left) + clusters.pop(right)
    labels = np.zeros(leaf_count, np.int64)
    for label, members in enumerate(sorted(clusters.values(), key=min)):
        labels[members] = label
    return labels


def cophenetic(z: Float64Array2D, a: int, b: int) -> float:
    """Compute the cophenetic distance of two leaves.

    Args:
        z: A linkage matrix.
        a, b: Leaf indices.

    Returns:
        The height of the merge that first joins `a` and `b`, or 0 if they are equal.
    """
    height = 0.0
    for row, (first, second, merge_height, _) in enumerate(z.tolist()):
        if a != b:
            a, b = (len(z) + 1 + row if cluster in (first, second) else cluster for cluster in (a, b))
            height = merge_height
    return height
