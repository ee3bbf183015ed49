"""The algorithm for each linkage: on the ε-graph, or on the dendrogram while the store has dropped the edges."""

import math
from typing import Any

from incluster.algorithms.components import complete_linkage, connectivity
from incluster.algorithms.components.dendrograms import DendrogramClass
from incluster.algorithms.partition import NEEDS_CAPACITY, Partition, Partitioner
from incluster.runtime.arrays import Int32Array, Int64Ref
from incluster.store import queries
from incluster.store.mutations import StoreArrays
from incluster.store.store import Store

GRAPH_PARTITIONERS = {
    "single": Partitioner(connectivity.create_workspace, connectivity.update_partition),
    "complete": Partitioner(complete_linkage.create_workspace, complete_linkage.update_partition),
}


def create_partitioner(store: Store, dendrogram_class: DendrogramClass) -> Partitioner:
    """Return the partitioner of the clusters below `eps`, under the linkage of `dendrogram_class`."""
    selector = _AlgorithmSelector(store, dendrogram_class)
    return Partitioner(selector.create_workspace, selector.update_partition)


class _AlgorithmSelector:
    """Both algorithms give the same groups, so either can continue from the other's partition.

    The workspace is None while the edges are dropped. The dendrogram is not shared with other views, since its
    lifetime is that of one burst.
    """

    def __init__(self, store: Store, dendrogram_class: DendrogramClass) -> None:
        self._store, self._dendrogram_class = store, dendrogram_class
        self._create_graph_workspace, self._update_from_graph, _ = GRAPH_PARTITIONERS[dendrogram_class.linkage]
        self._cut: tuple[Partitioner, Int64Ref] | None = None  # With the `version` that identifies its partition.

    def create_workspace(self, arrays: StoreArrays) -> Any:
        if self._store.has_dropped_edges:
            return None
        self._cut = None
        return self._create_graph_workspace(arrays)

    def update_partition(self, partition: Partition, workspace: Any, arrays: StoreArrays, sites: Int32Array) -> int:
        if self._store.has_dropped_edges:
            return self._update_from_dendrogram(partition, arrays, sites) if workspace is None else NEEDS_CAPACITY
        return NEEDS_CAPACITY if workspace is None else self._update_from_graph(partition, workspace, arrays, sites)

    def _update_from_dendrogram(self, partition: Partition, arrays: StoreArrays, sites: Int32Array) -> int:
        cut, self._cut = self._cut, None  # After an exception, the dendrogram may be ahead of a rolled-back store.
        if cut is None or cut[1] is not partition.version:
            max_height = math.nextafter(queries.require_eps_graph(self._store, "components()").eps, 0)
            cut = self._dendrogram_class(self._store).create_partitioner(max_height), partition.version
        outcome = cut[0].update_partition(partition, None, arrays, sites)
        self._cut = cut
        return outcome
