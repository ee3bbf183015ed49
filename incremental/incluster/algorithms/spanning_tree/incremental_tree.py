"""The minimum spanning tree of the live sites, maintained under insertion and removal."""

import numpy as np

from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.incremental_state import ChangeSet, IncrementalState
from incluster.algorithms.spanning_tree import dynamic_forest, edges
from incluster.algorithms.spanning_tree.dynamic_forest import DynamicForest
from incluster.algorithms.spanning_tree.edges import Edge
from incluster.algorithms.spanning_tree.levels import NO_CORE_DISTANCES
from incluster.algorithms.spanning_tree.search.base import EdgeSearch
from incluster.algorithms.spanning_tree.search_factory import create_edge_search
from incluster.algorithms.spanning_tree.sorted_edge_list import list_edges_from_height, list_heaviest_edges
from incluster.algorithms.spanning_tree.tree_bfs import traverse_lighter_edges
from incluster.algorithms.spanning_tree.work_budget import MIN_REBUILD_STEPS
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, create_int32_array, create_ref
from incluster.store.store import Store


class SpanningTree(IncrementalState):
    """The tree's edges, lightest first, are the merges of single linkage."""

    uses_eps_graph = False
    core_distance = NO_CORE_DISTANCES
    forest: DynamicForest  # It is replaced whenever the edge indices change.
    _edge_search: EdgeSearch | None  # None after a rebuild with no sites, when the dimension may be unknown.

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._remaining_budget = create_ref()

    def rebuild_state(self) -> None:
        space, sites = self.store.space, self.store.list_live_sites()
        self._edge_search = search = create_edge_search(space, self.store.workers) if len(sites) else None
        tree = search.compute_spanning_tree(space, sites, None) if search else edges.create_edge_table(0)
        self._load_tree(tree, edges.argsort_edges(space, tree))

    def repair_state(self, changes: ChangeSet) -> bool:
        search, budget, multiplicity = self._edge_search, self._remaining_budget, self.store.multiplicity
        if search is None:
            return False
        if len(multiplicity) > len(self.forest.free_list.slots):
            self._grow_capacity()
        budget[0] = self._compute_repair_budget()
        dynamic_forest.begin_repair(self.forest)
        for index, site in enumerate(changes.sites.tolist()):
            if not changes.previous_multiplicity.item(site):
                if multiplicity.item(site):
                    search.attach_site(self._get_indexed_forest(), self.store.space, site, budget)
            elif not multiplicity.item(site):
                search.remove_sites(changes.sites[index : index + 1])
                self._detach_and_reconnect(search, site)
            if budget.item() < 0:
                return False
        return True

    def get_merges(self) -> Merges:
        """Return all edges, lightest first."""
        return self.get_merges_from_height(0.0, self._get_edge_count())

    def get_merges_from_height(self, height: float, max_count: int) -> Merges:
        """Return up to `max_count` of the lightest edges whose length is at least `height`, lightest first."""
        forest, indices = self.forest, create_int32_array(min(max_count, self._get_edge_count()))
        count = list_edges_from_height(forest.sorted_edges, forest.edges, self.store.space, float(height), indices)
        return edges.select_edges(forest.edges, indices[:count])

    def list_heaviest_edges(self, count: int) -> Int32Array:
        """Return the indices in `forest` of the `count` heaviest edges, heaviest first."""
        indices = np.empty(count, np.int32)
        list_heaviest_edges(self.forest.sorted_edges, indices)
        return indices

    def get_last_heights(self, count: int) -> Float64Array:
        """Return the lengths of the `count` heaviest edges, heaviest first. The tree must have that many."""
        lengths = np.empty(count)
        dynamic_forest.list_longest_lengths(self.forest, self._edge_buffer, lengths)
        return lengths

    def get_cophenetic_distance(self, first_site: int, second_site: int) -> float:
        """Return the length of the longest edge on the path between two distinct sites, in O(log n) amortized."""
        forest = self._get_indexed_forest()
        return dynamic_forest.get_bottleneck_distance(forest, self.store.space, first_site, second_site)

    def get_cluster_sites(self, site: int, k: int | None, height: float) -> Int32Array:
        """Return the component of `site` without the k - 1 heaviest edges or, if `k` is None, those above `height`."""
        forest = self._get_indexed_forest()
        if k is None or k == 1:
            threshold = Edge(NONE, NONE, np.inf if k else height)
        else:
            threshold = edges.get_python_edge(forest.edges, self.list_heaviest_edges(k - 1).item(-1))
        bfs = self._buffers.first_bfs
        site_count = traverse_lighter_edges(bfs, forest.edges, forest.incident, self.store.space, site, threshold)
        return bfs.site[:site_count].copy()

    def _compute_repair_budget(self) -> int:
        """Limit the work that an aborted repair wastes to about half a rebuild."""
        return MIN_REBUILD_STEPS + (self._edge_search.estimate_rebuild_steps() // 2 if self._edge_search else 0)

    def _detach_and_reconnect(self, search: EdgeSearch, site: int) -> None:
        forest, buffers = self._get_indexed_forest(), self._buffers
        for index in range(dynamic_forest.detach_site(forest, self.store.space, buffers, site, self._remaining_budget)):
            while self._add_replacement_edge(search, edges.get_python_edge(buffers.replacement_edges, index)):
                pass

    def _add_replacement_edge(self, search: EdgeSearch, replacement: Edge) -> bool:
        """Add one missing tree edge. Return False if `replacement` closes a cycle or the budget is exceeded.

        A lighter `replacement` has smaller sides, so a sample of a large side is first searched for a lighter one.
        """
        forest, space, buffers, budget = self.forest, self.store.space, self._buffers, self._remaining_budget
        sample_size = search.get_initial_sample_size()
        while side_size := dynamic_forest.find_smaller_side(forest, space, buffers, replacement, budget):
            sample_size = sample_size if 4 * sample_size < side_size else side_size
            side_sites = buffers.first_bfs.site[:side_size]
            replacement = Edge(
                *search.find_min_outgoing_edge(forest, space, side_sites, sample_size, replacement, budget)
            )
            if sample_size == side_size and budget.item() >= 0:
                dynamic_forest.add_edge(forest, space, *replacement)
                return True
            sample_size *= 3
        return False

    def _grow_capacity(self) -> None:
        tree = self.get_merges()
        self._load_tree(tree, np.arange(len(tree.height), dtype=np.int32))

    def _load_tree(self, tree: Merges, order: Int32Array) -> None:
        self.forest = dynamic_forest.build_forest(tree, order, self.store.site_capacity, self.core_distance)
        self._edge_buffer = create_int32_array(self.store.site_capacity)

    def _get_indexed_forest(self) -> DynamicForest:
        """Build the path index on first use. Reading heights, labels or the matrix after a bulk load needs none."""
        if not self.forest.has_path_index.item():
            self._buffers = dynamic_forest.create_repair_buffers(len(self.forest.free_list.slots))
            dynamic_forest.build_path_index(self.forest, self.store.space, self._buffers.first_bfs)
        return self.forest

    def _get_edge_count(self) -> int:
        return self.forest.free_list.allocated_count.item()
