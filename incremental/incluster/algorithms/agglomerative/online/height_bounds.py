"""Lower bounds on the merge height of two clusters, from their bounding balls.

For Ward, centroid and median linkage, and for means of cosine distances, the bound is the exact height. Under a Python
metric the embedding has dimension 0, so every bound is 0.
"""

import math
from typing import NamedTuple

from incluster.algorithms.agglomerative.bounding_volumes import (
    BoundingVolumes,
    compute_centroid_distance,
    merge_volumes,
)
from incluster.algorithms.agglomerative.methods import (
    AVERAGE,
    COMPLETE,
    WARD,
    WEIGHTED,
    LinkageMethod,
    compute_merge_fractions,
    compute_size_factor,
)
from incluster.algorithms.agglomerative.online.nodes import NodeTable, mean_to_height
from incluster.metrics.embedding import Embedding
from incluster.metrics.formulas import COSINE, HAMMING, JACCARD, PYTHON_METRIC
from incluster.metrics.norms import L2
from incluster.runtime.jit import kernel

BOUND_RTOL = 1e-6
"""A conservative upper bound on the relative rounding error of a height bound."""


class HeightBounds(NamedTuple):
    """An embedded distance d implies a distance of at least `(d - absolute_error) * scale`, or of its square."""

    scale: float
    is_squared: bool
    adds_variance: bool  # Whether the root mean square of the embedded distances is also a lower bound.
    is_exact: bool


def create_height_bounds(method: LinkageMethod, embedding: Embedding) -> HeightBounds:
    if method.has_centroids or embedding.kind == PYTHON_METRIC or embedding.embedded_dimension == 0:
        return HeightBounds(scale=1.0, is_squared=False, adds_variance=False, is_exact=method.has_centroids)
    if embedding.kind == COSINE and method.code in (AVERAGE, WEIGHTED):
        return HeightBounds(scale=math.sqrt(0.5), is_squared=True, adds_variance=True, is_exact=True)
    is_squared = embedding.kind in (COSINE, HAMMING, JACCARD)
    adds_variance = embedding.norm == L2 and (is_squared or method.code == COMPLETE)
    return HeightBounds((1 - BOUND_RTOL) / embedding.to_search_radius(1), is_squared, adds_variance, is_exact=False)


@kernel
def set_node_volume(volumes: BoundingVolumes, nodes: NodeTable, node: int) -> None:
    left, right = nodes.left[node], nodes.right[node]
    _, right_fraction = compute_merge_fractions(nodes.method_code, nodes.weight[left], nodes.weight[right])
    merge_volumes(volumes, node, left, right, right_fraction)


@kernel
def compute_height_lower_bound(
    bounds: HeightBounds, volumes: BoundingVolumes, nodes: NodeTable, query: int, target: int, include_subtree: bool
) -> float:
    """Return a lower bound on the height at which `query` can merge with `target`.

    If `include_subtree`, the bound also holds for every descendant of `target`: none is nearer than its lightest leaf
    at the nearest position in its bounding ball.
    """
    distance = compute_centroid_distance(volumes, query, target)
    return bound_height(bounds, volumes, nodes, query, target, distance, include_subtree)


@kernel
def bound_height(
    bounds: HeightBounds,
    volumes: BoundingVolumes,
    nodes: NodeTable,
    query: int,
    target: int,
    distance: float,
    include_subtree: bool,
) -> float:
    """`compute_height_lower_bound`, given the `distance` between the centroids or a lower bound on it."""
    weight, height_sum, variance = nodes.weight[target], nodes.height_sum[target], volumes.variance[target]
    if include_subtree:
        distance -= volumes.radius[target]
        weight, height_sum, variance = nodes.min_leaf_weight[target], 0.0, 0.0
    if include_subtree or not bounds.is_exact:
        distance = max(distance - BOUND_RTOL * (volumes.radius[query] + volumes.radius[target]), 0.0)
    if nodes.method_code >= WARD:
        return distance * math.sqrt(compute_size_factor(nodes.method_code, nodes.weight[query], weight))
    if bounds.adds_variance:
        distance = math.sqrt(distance * distance + volumes.variance[query] + variance)
    mean = max(distance - (0.0 if bounds.is_exact else volumes.absolute_error), 0.0) * bounds.scale
    return max(mean_to_height(nodes, query, weight, height_sum, mean * mean if bounds.is_squared else mean), 0.0)
