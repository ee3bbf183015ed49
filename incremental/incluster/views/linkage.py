"""The agglomerative dendrogram view."""

from collections.abc import Callable
from typing import Any

import numpy as np

from incluster.algorithms.agglomerative import methods
from incluster.algorithms.agglomerative.online.merge_tree import MergeTree
from incluster.algorithms.agglomerative.online.merge_tree_cut import MergeTreeCut
from incluster.algorithms.cut import Cut
from incluster.algorithms.dendrogram import Merges, to_point_merges
from incluster.algorithms.spanning_tree.incremental_tree import SpanningTree
from incluster.algorithms.spanning_tree.tree_cut import SpanningTreeCut
from incluster.runtime.arrays import Float64Array, Int32Array
from incluster.verification.hierarchy import find_read_difference
from incluster.verification.linkage import find_merge_tree_difference, find_spanning_tree_difference
from incluster.views.hierarchy import Hierarchy
from incluster.views.tables import ViewColumn, ViewEdges
from incluster.views.view import synchronize_read


class Linkage(Hierarchy[SpanningTree | MergeTree]):
    """Merges the two closest clusters until one remains, under SciPy's method of the same name."""

    test_arguments = ("single",), ("complete",), ("average",)

    @staticmethod
    def validate_arguments(method: str = "single") -> tuple[str]:
        return (methods.parse_method(method).name,)

    def create_state(self, method: str) -> SpanningTree | MergeTree:
        if methods.resolve_method(method, self.store.metric).has_centroids:
            self.store.require_dense_points(f"{method} linkage")
        return self.acquire_state(SpanningTree) if method == "single" else self.acquire_state(MergeTree, method)

    def create_cut(self, k: int | None, height: float | None) -> Cut[Any]:
        if isinstance(self.state, MergeTree):
            return MergeTreeCut(self.state, k, height)
        return SpanningTreeCut(self.state, k, height)

    def find_difference(self) -> str | None:
        z, tree = self._get_matrix(), self.state
        if isinstance(tree, SpanningTree):
            difference = find_spanning_tree_difference(tree, z)
        else:
            difference = find_merge_tree_difference(tree, z)
        return difference or find_read_difference(self, self.store)

    def get_edge_tables(self) -> dict[str, Callable[[], ViewEdges]]:
        return {"SPANNING": self._build_spanning_edges} if isinstance(self.state, SpanningTree) else {}

    @synchronize_read
    def _build_spanning_edges(self) -> ViewEdges:
        first, second, height = to_point_merges(self.store, self._get_merges())
        return ViewEdges(np.minimum(first, second), np.maximum(first, second), {"distance": ViewColumn(float, height)})

    def _get_merges(self) -> Merges:
        return self.state.get_merges()

    def _get_last_heights(self, count: int) -> Float64Array:
        return self.state.get_last_heights(count)

    def _get_cophenetic_distance(self, a: int, b: int) -> float:
        return self.state.get_cophenetic_distance(a, b)

    def _get_cluster_sites(self, site: int, k: int | None, height: float) -> Int32Array:
        return self.state.get_cluster_sites(site, k, height)
