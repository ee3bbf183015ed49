"""The components view."""

from collections.abc import Callable
from typing import Any, cast

from incluster.algorithms.agglomerative.online.merge_tree import MergeTree
from incluster.algorithms.components import complete_linkage
from incluster.algorithms.components.dendrograms import CompleteLinkageDendrogram, SingleLinkageDendrogram
from incluster.algorithms.components.partitioners import GRAPH_PARTITIONERS, create_partitioner
from incluster.algorithms.spanning_tree.incremental_tree import SpanningTree
from incluster.cluster_tracking.tracker import ClusterTracker
from incluster.errors import InputError
from incluster.runtime.arrays import Int32Array
from incluster.runtime.formatting import format_count
from incluster.runtime.validation import validate_integer
from incluster.store import queries
from incluster.store.keys import Key, get_sort_key
from incluster.verification.components import find_components_difference
from incluster.views.clustering import Clustering
from incluster.views.tables import ViewColumn
from incluster.views.view import synchronize_read


class Components(Clustering):
    """The clusters below `eps` under single or complete linkage, with stable ids.

    While the graph exceeds `max_edges`, they are maintained as a cut of the dendrogram, in O(n) memory.
    """

    test_arguments = ("single",), ("complete",)
    is_graph_clustering = True

    @staticmethod
    def validate_arguments(linkage: str = "single") -> tuple[str]:
        if not isinstance(linkage, str) or linkage not in GRAPH_PARTITIONERS:
            raise InputError(f"linkage must be 'single' or 'complete', not {linkage!r}")
        return (linkage,)

    def create_state(self, linkage: str) -> ClusterTracker:
        queries.require_eps_graph(self.store, "components()")
        self._linkage = linkage
        self._tree_class: type[SpanningTree | MergeTree] = SpanningTree if linkage == "single" else MergeTree
        self._dendrogram_class = SingleLinkageDendrogram if linkage == "single" else CompleteLinkageDendrogram
        return self.create_tracker(create_partitioner(self.store, self._dendrogram_class))

    @property
    def _eps(self) -> float:
        return queries.require_eps_graph(self.store, "components()").eps

    @synchronize_read
    def probe(self, x: Any) -> set[int]:
        """Return the ids of the clusters that the point `x` would join or connect, without inserting it.

        Raises:
            InputError: If `x` is not a valid point.
            LimitError: Under complete linkage, if the graph with `x` would exceed `max_edges`.
        """
        if self._linkage == "complete":
            self.store.require_all_edges()
            groups = self.session.run_and_roll_back(lambda: self._insert_and_find_joined_groups(x))
            return set(self.state.ids.group_to_id[groups].tolist())
        sites, _ = queries.find_sites_within(self.store, x, self._eps)
        return set(self.state.get_site_ids(sites).tolist())

    @synchronize_read
    def next_merges(self, n: int = 1) -> list[tuple[float, Key, Key]]:
        """Return the next `n` merges above `eps`, or all that remain, each as its height and a key from either side.

        Under single linkage the keys are the closest pair. The first call builds the dendrogram, which is then
        maintained, and shared with `engine.linkage`.

        Raises:
            InputError: If `n` is not a non-negative integer.
        """
        merge_count = validate_integer("n", n, 0)
        tree_arguments = () if self._linkage == "single" else (self._linkage,)
        tree = cast("SpanningTree | MergeTree", self.acquire_state(self._tree_class, *tree_arguments, is_lazy=True))
        tree.synchronize_state()
        first_sites, second_sites, heights = tree.get_merges_from_height(self._eps, merge_count)
        first_keys = queries.find_representative_keys(self.store, first_sites)
        second_keys = queries.find_representative_keys(self.store, second_sites)
        merges = zip(heights.tolist(), first_keys, second_keys, strict=True)
        return [(height, a, b) if get_sort_key(a) < get_sort_key(b) else (height, b, a) for height, a, b in merges]

    def find_difference(self) -> str | None:
        difference = self.find_read_difference()
        return difference or find_components_difference(self.store, self._linkage, self._eps, self.labels())

    def get_node_columns(self) -> dict[str, Callable[[], ViewColumn]]:
        name = "cluster" if self._linkage == "single" else "complete_cluster"
        return {name: lambda: ViewColumn(int, self.labels())}

    def __repr__(self) -> str:
        tracker = getattr(self, "state", None)  # Another thread may be closing the view.
        summary = format_count(len(tracker.ids.id_to_group), "cluster") if tracker else "closed"
        threshold = f" below eps={config.eps:g}" if (config := self.store.graph_config) else ""
        return f"<{self.format_call()}{threshold}: {summary}>"

    def _insert_and_find_joined_groups(self, x: Any) -> Int32Array:
        """Insert `x` under the next automatic key, and return the groups of the sites in its cluster."""
        store, tracker, key = self.store, self.state, self.session.writer.next_key
        store.insert_point(queries.read_query_point(store, x), store.key_encoder.assign_codes([key]))
        store.require_all_edges()
        workspace = tracker.workspace
        if workspace is None or not complete_linkage.has_workspace_capacity(tracker.partition, workspace, store.arrays):
            tracker.grow_arrays()
        site = store.get_site(key)
        return complete_linkage.find_joined_groups(tracker.partition, tracker.workspace, store.arrays, site)
