"""The part of the store that maintains the ε-graph.

A write that would exceed `max_edges` stops adding edges, and its commit frees the others. They are searched for again
when a sample estimates at most half of `max_edges`, or when a read needs them all.
"""

import logging
import math
from abc import ABC, abstractmethod
from contextlib import suppress
from itertools import accumulate

import numpy as np

from incluster.data_structures import adjacency, pool_growth
from incluster.metrics.base import Metric, PointFormat, Points
from incluster.metrics.embedding import Embedding
from incluster.metrics.formulas import PYTHON_METRIC
from incluster.metrics.sparse_precomputed import SparsePrecomputedMetric
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array, create_int32_array, create_ref
from incluster.runtime.workers import Workers
from incluster.spatial.index import NeighborIndex
from incluster.spatial.kdtree_index import KDTreeIndex
from incluster.spatial.quantized_index import QuantizedIndex
from incluster.store import insert_fast_path, mutations, sparse_graph_search
from incluster.store.edge_search import (
    BulkEdgeSearch,
    EdgeBudgetError,
    EdgeList,
    EpsGraphConfig,
    allocate_edge_list,
    filter_edges,
)
from incluster.store.hash_fast_path import FusedHashIndex
from incluster.store.insert_fast_path import INSERTED, NEEDS_SLOW_PATH, FastPathContext
from incluster.store.mutations import StoreArrays

_SAMPLED_SITES_PER_CLIQUE = 32
"""The expected number of sampled sites in a clique that has half of `max_edges` edges."""

_logger = logging.getLogger("incluster")


class EpsGraphMixin(ABC):
    """The methods of `Store` that read and add edges.

    Attributes:
        has_dropped_edges: Whether `arrays.graph` may lack edges. Until the commit it keeps those that it had, so a
            rollback only resets this flag.
    """

    arrays: StoreArrays
    graph_config: EpsGraphConfig | None
    metric: Metric
    dimension: int | None
    point_format: PointFormat | None
    seed: int
    workers: Workers
    has_dropped_edges = False
    _index: NeighborIndex | None
    _embedding: Embedding
    _search_radius: float
    _edge_buffer: EdgeList
    _is_known_over_limit = False  # Whether a search exceeded `max_edges`, and no site has been removed since.
    _removals_since_estimate: float = 0

    @abstractmethod
    def add_points(self, points: Points, codes: Int64Array) -> Int32Array: ...

    @abstractmethod
    def count_sites(self) -> int: ...

    @abstractmethod
    def list_live_sites(self) -> Int32Array: ...

    @abstractmethod
    def get_site_points(self, sites: Int32Array) -> Points: ...

    @abstractmethod
    def compute_site_distances(self, site: int, targets: Int32Array) -> Float64Array: ...

    @abstractmethod
    def get_index(self) -> NeighborIndex: ...

    @property
    def graph(self) -> adjacency.AdjacencyLists:
        """The ε-graph between sites. Like the edge counts, it raises `LimitError` if it exceeds `max_edges`."""
        self.require_all_edges()
        return self.arrays.graph

    @property
    def site_edge_count(self) -> int:
        self.require_all_edges()
        return self.arrays.sites.site_edge_count.item()

    @property
    def point_edge_count(self) -> int:
        self.require_all_edges()
        return self.arrays.sites.point_edge_count.item()

    def require_all_edges(self) -> None:
        """Restore any dropped edges, or raise `LimitError`. That is impossible while a change is uncommitted."""
        if self.has_dropped_edges and (config := self.graph_config):
            is_committed = mutations.create_savepoint(self.arrays) == mutations.get_commit_savepoint(self.arrays)
            if is_committed and not self._is_known_over_limit:
                self._restore_edges(config)
            if self.has_dropped_edges:
                raise config.create_limit_error()

    def get_neighbor_sites(self, site: int) -> Int32Array:
        """Return the sites within `eps` of `site`. Between commits, a removed site has none."""
        return self.find_site_neighbors(site)[0].copy()

    def find_site_neighbors(self, site: int) -> tuple[Int32Array, Float64Array]:
        """Return the sites within `eps` of `site` and their distances, in arrays that the next call may overwrite."""
        graph, config = self.arrays.graph, self.graph_config
        if not self.has_dropped_edges or config is None or self.arrays.sites.multiplicity[site] == 0:
            edges = slice(graph.start[site], graph.start[site] + graph.degree[site])
            return graph.target[edges], graph.length[edges]
        if self.metric.is_indexed:
            count = self._search_site_edges(config, site)
            return self._edge_buffer.pairs[:count, 1], self._edge_buffer.lengths[:count]
        sites = self.list_live_sites()
        sites = sites[sites != site]
        distances = self.compute_site_distances(site, sites)
        return sites[distances < config.eps], distances[distances < config.eps]

    def insert_point(self, point: Points, code: Int64Array) -> None:
        """Apply `add_points` and `connect_new_sites` to one point, by the fast path if possible."""
        index, outcome = self._index, NEEDS_SLOW_PATH
        if type(index) is KDTreeIndex and self.graph_config and self.dimension and not self.has_dropped_edges:
            outcome = insert_fast_path.insert_point(self.arrays, index.tree, self._fast_path_context, point, code)
        elif (
            index is None
            and (self.has_dropped_edges or not self.graph_config)
            and self.dimension
            and self.point_format == "dense"
        ):
            start, _ = insert_fast_path.add_point(self.arrays, self._fast_path_context, point, code)
            outcome = NEEDS_SLOW_PATH if start == NONE else INSERTED
        elif type(index) is FusedHashIndex and self.graph_config and self.dimension and not self.has_dropped_edges:
            self._index = None
            outcome, is_consistent = index.insert_point(self.arrays, self._fast_path_context, point, code)
            self._index = index if is_consistent else None
        elif type(self.metric) is SparsePrecomputedMetric and self.dimension:
            start, stop = insert_fast_path.add_point(self.arrays, self._fast_path_context, point, code)
            if start != NONE:
                outcome = self.arrays.sites.free_list.slots.item(start) if start < stop else INSERTED
        if outcome != INSERTED:
            added_sites = self.add_points(point, code) if outcome == NEEDS_SLOW_PATH else create_int32_array(1, outcome)
            self.connect_new_sites(added_sites)

    def connect_new_sites(self, new_sites: Int32Array, progress: bool = False) -> None:
        """Find and add the edges of the sites that `add_points` just returned."""
        config = self.graph_config
        if config is None or self.has_dropped_edges or len(new_sites) == 0:
            return
        remaining_budget = config.max_edges - self.arrays.sites.site_edge_count.item()
        if len(new_sites) == 1 and self.metric.is_indexed:
            if (edge_count := self._search_site_edges(config, new_sites.item())) <= remaining_budget:
                self._add_buffered_edges(edge_count)
                return
        elif (chunks := self._search_edges(config, new_sites, remaining_budget, progress)) is not None:
            self.add_edges(chunks)
            return
        self.has_dropped_edges = True

    def add_edges(self, chunks: list[EdgeList]) -> None:
        """Add edges between live sites. A large batch first repacks the adjacency pool to fit."""
        edge_count = sum(len(chunk.lengths) for chunk in chunks)
        if self.graph_config and self.site_edge_count + edge_count > self.graph_config.max_edges:
            self.has_dropped_edges = True
            return
        is_reserved = 8 * edge_count >= len(self.arrays.graph.target)
        if is_reserved:
            self._replace_graph(adjacency.repack_adjacency(self.arrays.graph, (chunk.pairs for chunk in chunks)))
        for pairs, lengths in chunks:
            if not is_reserved and not adjacency.reserve_edges(self.arrays.graph, pairs, len(pairs)):
                self._replace_graph(adjacency.repack_adjacency(self.arrays.graph, [pairs]))
            mutations.add_site_edges(self.arrays, pairs, lengths, len(lengths))

    def set_graph(self, config: EpsGraphConfig | None, arrays: StoreArrays) -> None:
        """Switch to `config` and the graph in `arrays`. Idempotent."""
        keeps_eps = config and self.graph_config and config.eps == self.graph_config.eps
        # A quantizer is trained for one radius, and without a graph an insert is faster with no index.
        if config is None or (type(self._index) is QuantizedIndex and not keeps_eps):
            self._index = None
        if arrays is self.arrays and self.has_dropped_edges:  # Only `max_edges` changes, so estimate again.
            self._is_known_over_limit, self._removals_since_estimate = False, math.inf
        else:
            self.has_dropped_edges = config is not None and arrays.sites.site_edge_count.item() > config.max_edges
        self.graph_config, self.arrays = config, arrays
        self._initialize_edge_search()

    def _add_buffered_edges(self, edge_count: int) -> None:
        """Add the edges of one site. Until they fit, try ever more costly ways to enlarge the gap of the pool."""
        pairs, lengths = self._edge_buffer
        if not adjacency.reserve_edges(self.arrays.graph, pairs, edge_count):
            pool_growth.reclaim_segment(self.arrays.graph)
            if not adjacency.reserve_edges(self.arrays.graph, pairs, edge_count):
                self._replace_graph(pool_growth.extend_pool(self.arrays.graph))
                if not adjacency.reserve_edges(self.arrays.graph, pairs, edge_count):
                    self._replace_graph(pool_growth.repack_pool(self.arrays.graph, pairs[:edge_count]))
        mutations.add_site_edges(self.arrays, pairs, lengths, edge_count)

    def _replace_graph(self, graph: adjacency.AdjacencyLists) -> None:
        self.arrays = self.arrays._replace(graph=graph)

    def _search_site_edges(self, config: EpsGraphConfig, site: int) -> int:
        """Write the edges of `site` to `_edge_buffer`, and return their number. The metric must be indexed."""
        if type(metric := self.metric) is SparsePrecomputedMetric:
            arguments = self.arrays, self.seed, metric.graph, site, config.eps
            while (count := sparse_graph_search.query_site_edges(*arguments, self._edge_buffer)) == NONE:
                self._edge_buffer = allocate_edge_list(2 * len(self._edge_buffer.lengths))
            return count
        index, space = self._index or self.get_index(), self.arrays.space
        while (count := index.query_site_radius(space, site, self._search_radius, self._edge_buffer.pairs)) == NONE:
            self._edge_buffer = allocate_edge_list(2 * len(self._edge_buffer.lengths))
        return filter_edges(space, self._edge_buffer.pairs, count, config.eps, self._edge_buffer.lengths)

    def _search_edges(
        self, config: EpsGraphConfig, new_sites: Int32Array, budget: int, progress: bool = False
    ) -> list[EdgeList] | None:
        """Return the edges of `new_sites`, or None if there are more than `budget`."""
        if type(metric := self.metric) is SparsePrecomputedMetric:
            return sparse_graph_search.search_edges(self.arrays, self.seed, metric.graph, new_sites, config.eps, budget)
        search = BulkEdgeSearch(config, budget, self.workers._replace(show_progress=progress))
        old_site_count = self.count_sites() - len(new_sites)
        with suppress(EdgeBudgetError):
            if self.metric.kind != PYTHON_METRIC:
                search.check_estimated_edge_count(self.arrays.space, new_sites)  # Before an index is built.
                return search.search_index(self.get_index(), self.arrays.space, new_sites, old_site_count)
            sites = np.concatenate([np.setdiff1d(self.list_live_sites(), new_sites, assume_unique=True), new_sites])
            return search.search_brute_force(self.metric, sites, self.get_site_points(sites), old_site_count)
        return None

    def _initialize_edge_search(self) -> None:
        config, embedding = self.graph_config, self._embedding
        self._edge_buffer = allocate_edge_list(1024)
        self._search_radius = embedding.to_search_radius(config.eps) if config and embedding.dimension else math.inf
        eps, max_edges = config or (0.0, 0)
        self._fast_path_context = FastPathContext(
            seed=self.seed,
            eps=eps,
            search_radius=self._search_radius,
            max_edges=max_edges,
            embedded_point=np.zeros(embedding.embedded_dimension),
            edge_buffer=allocate_edge_list(1024),
            order=create_int32_array(1),
            rank=create_ref(),
        )

    def _commit_without_edges(self, retire: bool) -> int:
        """Commit, then free the edges or, after an eighth of the sites have been removed, try to restore them."""
        config = self.graph_config
        assert config is not None
        if removed_count := self.arrays.sites.removed.size.item():
            self._is_known_over_limit = False
            self._removals_since_estimate += removed_count
        if self.arrays.sites.site_edge_count.item() != NONE:
            self._free_edges(config)
        retired_count = mutations.commit_changes(self.arrays, retire)
        if self._removals_since_estimate > self.count_sites() // 8:
            self._removals_since_estimate = 0  # First, so that the repetition of an interrupted commit is quick.
            # The write is committed, so it must not fail. A read that needs the edges gets the same error.
            with suppress(Exception if self.metric.kind == PYTHON_METRIC else MemoryError):
                if self._has_few_edges(config.max_edges // 2):
                    self._restore_edges(config)
        return retired_count

    def _free_edges(self, config: EpsGraphConfig) -> None:
        """Replace the graph with an empty one, whose `site_edge_count` is `NONE`."""
        arrays = create_edgeless_arrays(self.arrays)
        arrays.sites.site_edge_count[0] = NONE
        self._is_known_over_limit = False
        self.arrays = arrays
        message = "with eps=%g the graph exceeds max_edges=%d, so its edges are dropped; reads that need them all fail"
        _logger.warning(message, config.eps, config.max_edges, extra={"parameter": "max_edges"})

    def _has_few_edges(self, max_count: int) -> bool:
        """Estimate from the degrees of random sites whether there are at most `max_count` edges."""
        sites = self.list_live_sites()
        sample_rate = min(_SAMPLED_SITES_PER_CLIQUE / math.sqrt(2 * max_count + 1), 1)
        is_sampled = np.random.default_rng(self.arrays.sites.version.item()).random(len(sites)) < sample_rate
        degree_sums = accumulate(len(self.find_site_neighbors(site)[0]) for site in sites[is_sampled].tolist())
        return all(degree_sum <= 2 * max_count * sample_rate for degree_sum in degree_sums)

    def _restore_edges(self, config: EpsGraphConfig) -> None:
        """Between commits, build the graph unless it exceeds `max_edges`. An interrupt changes nothing."""
        sites = self.list_live_sites()
        chunks = self._search_edges(config, sites, config.max_edges) if len(sites) else []
        if chunks is None:
            self._is_known_over_limit = True
            return
        arrays = create_edgeless_arrays(self.arrays)
        arrays = arrays._replace(graph=adjacency.repack_adjacency(arrays.graph, (chunk.pairs for chunk in chunks)))
        for pairs, lengths in chunks:
            mutations.add_site_edges(arrays, pairs, lengths, len(lengths))
        self.arrays = arrays
        self.has_dropped_edges = False


def create_edgeless_arrays(arrays: StoreArrays) -> StoreArrays:
    """Share the tables of `arrays`, except for the graph and its counters. Equal points remain adjacent."""
    multiplicity = arrays.sites.multiplicity.astype(np.int64)
    duplicate_pair_count = int(multiplicity @ (multiplicity - 1)) // 2
    sites = arrays.sites._replace(site_edge_count=create_ref(), point_edge_count=create_ref(duplicate_pair_count))
    return arrays._replace(sites=sites, graph=adjacency.grow_adjacency(adjacency.create_adjacency(), len(multiplicity)))
