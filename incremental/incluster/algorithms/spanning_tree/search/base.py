"""The interface between the spanning tree and its geometric searches."""

from abc import ABC, abstractmethod

from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.spanning_tree.dynamic_forest import DynamicForest
from incluster.algorithms.spanning_tree.edges import Edge
from incluster.algorithms.spanning_tree.levels import CoreDistanceSource
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import Int32Array, Int64Ref


class EdgeSearch(ABC):
    """An index of the tree's sites, which differ from the store's live sites until the tree is synchronized."""

    @abstractmethod
    def compute_spanning_tree(self, space: MetricSpace, sites: Int32Array, cores: CoreDistanceSource | None) -> Merges:
        """Index the initial `sites`, of which there is at least one, and return their minimum spanning tree.

        With `cores`, it is the tree under mutual reachability.
        """

    @abstractmethod
    def estimate_rebuild_steps(self) -> int:
        """Estimate the cost of `compute_spanning_tree` for the currently indexed sites."""

    @abstractmethod
    def get_initial_sample_size(self) -> int:
        """Return how many sites of a large side to search for a lighter replacement edge, before searching all."""

    @abstractmethod
    def remove_sites(self, sites: Int32Array) -> None: ...

    @abstractmethod
    def attach_site(self, forest: DynamicForest, space: MetricSpace, site: int, budget: Int64Ref) -> None:
        """Find a small superset of the tree neighbors of a new `site`, attach it to `forest`, and index it."""

    @abstractmethod
    def find_min_outgoing_edge(
        self,
        forest: DynamicForest,
        space: MetricSpace,
        side_sites: Int32Array,
        sample_size: int,
        best_edge: Edge,
        budget: Int64Ref,
    ) -> tuple[int, int, float]:
        """Return an edge from `side_sites` to another indexed site.

        It is no heavier than `best_edge`, or than any such edge from `side_sites[:sample_size]`.
        """
