"""The clusters of a k-means model, as a cut. A site's label is the row of its center."""

from typing import Any

from incluster.algorithms.cut import Cut
from incluster.algorithms.kmeans.model import KMeansModel
from incluster.algorithms.label_assignment import assign_labels
from incluster.algorithms.partition import Partition
from incluster.data_structures.stack import get_items
from incluster.runtime.arrays import Int32Array


class KMeansCut(Cut[KMeansModel]):
    is_history_dependent = True

    def compute_labels(self, sites: Int32Array) -> Int32Array:
        return self.state.solver.clusters.label.take(sites)

    def apply_repair(self, partition: Partition) -> bool:
        if self.state.is_underflow_corrected:  # The correction replaces the solver, and with it `reassigned_sites`.
            return False
        clusters = self.state.solver.clusters
        sites = get_items(clusters.reassigned_sites.members)
        assign_labels(partition, self.label_groups, self.store.arrays, sites, clusters.label.take(sites))
        return True

    def get_counters(self) -> Any:
        return self.state.get_counters()

    def restore_state(self, sites: Int32Array, labels: Int32Array, counters: Any) -> None:
        self.state.restore_clusters(sites, labels, counters)
