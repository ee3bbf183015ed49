"""The dendrograms whose cut below `eps` gives the components without the ε-graph.

Each linkage has its own state class, so that a view preloads only the kernels of its own.
"""

from incluster.algorithms.agglomerative.online.merge_tree import MergeTree
from incluster.algorithms.agglomerative.online.merge_tree_cut import MergeTreeCut
from incluster.algorithms.components.hub_cover import HubCover
from incluster.algorithms.partition import Partitioner
from incluster.algorithms.spanning_tree.incremental_tree import SpanningTree
from incluster.algorithms.spanning_tree.tree_cut import SpanningTreeCut
from incluster.store.store import Store


class SingleLinkageDendrogram(SpanningTree):
    linkage = "single"

    def create_partitioner(self, max_height: float) -> Partitioner:
        """The tree is built only when a `HubCover` fails."""
        tree_partitioner = SpanningTreeCut(self, None, max_height).create_partitioner()
        return HubCover(self.store, max_height, tree_partitioner).create_partitioner()


class CompleteLinkageDendrogram(MergeTree):
    linkage = "complete"

    def __init__(self, store: Store) -> None:
        super().__init__(store, self.linkage)

    def create_partitioner(self, max_height: float) -> Partitioner:
        return MergeTreeCut(self, None, max_height).create_partitioner()


type DendrogramClass = type[SingleLinkageDendrogram | CompleteLinkageDendrogram]
