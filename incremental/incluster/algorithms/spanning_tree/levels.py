"""Mutual reachability: an edge's *level* is the maximum of its length and of its endpoints' core distances.

Given core distances, a spanning tree stores levels in place of lengths. Levels tie often and any minimum spanning
tree serves, so the searches ignore an edge that only ties. An empty array of core distances gives single linkage.
"""

from typing import Protocol

import numpy as np

from incluster.algorithms.knn_graph.neighbor_lists import KnnGraph
from incluster.algorithms.spanning_tree.edges import Edge, is_lighter
from incluster.metrics.matrix_products import CenteredVectors
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import Float64Array, Int32Array, Int64Array2D
from incluster.runtime.jit import kernel
from incluster.spatial.kdtree.nodes import KDTree

NO_CORE_DISTANCES: Float64Array = np.zeros(0)


class CoreDistanceSource(Protocol):
    """Computes core distances with the index that an edge search has chosen. See `KnnGraphBuilder`."""

    graph: KnnGraph

    def build_from_kdtree(self, sites: Int32Array, tree: KDTree) -> Int64Array2D: ...

    def build_from_products(self, sites: Int32Array, vectors: CenteredVectors) -> Int64Array2D: ...

    def build_by_brute_force(self, sites: Int32Array) -> None: ...


@kernel
def get_level(core_distance: Float64Array, first: int, second: int, length: float) -> float:
    return float(max(length, core_distance[first], core_distance[second])) if len(core_distance) else length


@kernel
def is_improvement(space: MetricSpace, core_distance: Float64Array, edge: Edge, other: Edge) -> bool:
    return edge.length < other.length if len(core_distance) else is_lighter(space, edge, other)


@kernel
def can_improve(core_distance: Float64Array, site: int, level: float) -> bool:
    """Return whether an edge at `site` may be an improvement on an edge of this `level`."""
    return len(core_distance) == 0 or bool(core_distance[site] < level)
