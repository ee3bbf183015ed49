"""The store: points, their sites and the ε-graph, with rollback to any savepoint since the last commit."""

import math
import sys
from typing import Any, cast

import numpy as np

from incluster.data_structures import adjacency, linked_lists, stack
from incluster.errors import InputError, LimitError
from incluster.metrics import metric_space, python_callback
from incluster.metrics.base import Metric, PointFormat, Points
from incluster.metrics.bit_hamming import join_halves, split_integers
from incluster.metrics.embedding import Embedding
from incluster.metrics.formulas import BIT_HAMMING, PYTHON_METRIC, SPARSE
from incluster.metrics.ranks import compute_key_rank, compute_point_ranks, compute_sparse_ranks
from incluster.metrics.sparse_rows import SparseRows
from incluster.runtime.arrays import (
    NONE,
    Float64Array,
    Float64Array2D,
    Int32Array,
    Int64Array,
    compute_grown_capacity,
    count_bytes,
    create_int32_array,
    grow_array,
)
from incluster.runtime.preloading import preload_kernels
from incluster.runtime.reachability import find_entry_kernels
from incluster.runtime.workers import Workers
from incluster.spatial.grid_order import compute_grid_order
from incluster.spatial.index import NeighborIndex
from incluster.spatial.inverted_index import InvertedIndex
from incluster.spatial.kdtree_index import KDTreeIndex
from incluster.spatial.quantized_index import QuantizedIndex
from incluster.store import mutations, sparse_sites, tables
from incluster.store.columns import ColumnNames, Names
from incluster.store.edge_search import EpsGraphConfig
from incluster.store.eps_graph import EpsGraphMixin
from incluster.store.hash_fast_path import FusedHashIndex
from incluster.store.inputs import OBJECT_DIMENSION
from incluster.store.keys import Key, KeyEncoder
from incluster.store.least_keys import LeastKeyIndex
from incluster.store.mutations import StoreArrays
from incluster.store.point_metadata import EMPTY_METADATA, MetadataTable
from incluster.store.weights import MIN_FACTOR_WEIGHT, WeightSums, expand_weights

MAX_POINTS = 1_500_000_000
"""Row and site indices are int32, and the capacity may exceed the number of points."""
MAX_KDTREE_DIMENSION = 6
"""Above this embedded dimension, a quantized scan is faster than a k-d tree."""

StoreSavepoint = tuple[mutations.ArraysSavepoint | None, int, int, int | None, Names | None, bool]


class Store(EpsGraphMixin):
    """After an interrupt at any line, `roll_back` or a repeated `commit_changes` restores consistency.

    The tables change only inside kernels, and grow by an atomic replacement of `arrays`. The index is detached
    while it is inconsistent with the tables.
    """

    _pool_end: int  # The number of entries in use, if the points are sparse.

    def __init__(self, metric: Metric, graph_config: EpsGraphConfig | None, seed: int, workers: Workers) -> None:
        self.metric, self.graph_config, self.seed, self.workers = metric, graph_config, seed, workers
        self.key_encoder, self.metadata = KeyEncoder(), MetadataTable()
        self.least_keys = LeastKeyIndex(self.key_encoder)
        self.weight_sums: WeightSums | None = None  # None until a point has a weight other than 1.
        self.dimension: int | None = None
        self._required_format: PointFormat | None = "bits" if metric.kind == BIT_HAMMING else None
        self.point_format = self._required_format  # Otherwise, the first points decide.
        self.columns = ColumnNames()
        self.arrays = StoreArrays(
            tables.create_row_table(),
            tables.create_site_table(),
            metric_space.create_metric_space(metric.kind, 2, 0),
            adjacency.create_adjacency(),
        )
        self._initialize_dimension(0)

    def __len__(self) -> int:
        return self.arrays.rows.live_count.item()

    @property
    def rows(self) -> tables.RowTable:
        return self.arrays.rows

    @property
    def space(self) -> metric_space.MetricSpace:
        """The coordinates and ranks of the sites, with the metric."""
        return self.arrays.space

    @property
    def multiplicity(self) -> Int32Array:
        """The number of live points at each site index."""
        return self.arrays.sites.multiplicity

    @property
    def site_weight(self) -> Float64Array:
        """The correctly rounded sum of the weights of the live points at each site index.

        Kernels read it as `arrays.sites.weight`, which is current during and between commits.
        """
        if self.weight_sums is not None:
            self.weight_sums.synchronize_sums(self.arrays)
        return self.arrays.sites.weight

    @property
    def weight_residuals(self) -> dict[int, list[float]]:
        """For each site whose `site_weight` is rounded, the floats that add up to the remainder."""
        if self.weight_sums is None:
            return {}
        self.weight_sums.synchronize_sums(self.arrays)
        return self.weight_sums.residuals

    @property
    def has_weights(self) -> bool:
        """Whether any live point has a weight other than 1."""
        if self.weight_sums is None:
            return False
        self.weight_sums.synchronize_sums(self.arrays)
        return self.weight_sums.weighted_row_count > 0

    @property
    def site_capacity(self) -> int:
        """The length of every per-site array."""
        return len(self.arrays.sites.multiplicity)

    @property
    def version(self) -> int:
        """The number of commits."""
        return self.arrays.sites.version.item()

    def list_keys(self) -> list[Key]:
        """Return the live keys in insertion order."""
        return self.get_row_keys(self.list_live_rows())

    def find_row(self, key: Any) -> int:
        """Return the live row with `key`, or `NONE`."""
        return tables.find_row(self.arrays.rows, self.key_encoder.find_code(key))

    def find_rows(self, keys: list[Key]) -> Int32Array:
        """Return the live row of each validated key, or `NONE`."""
        return self.find_rows_by_code(self.key_encoder.find_codes(keys))

    def find_rows_by_code(self, codes: Int64Array) -> Int32Array:
        rows = create_int32_array(len(codes))
        tables.find_rows(self.arrays.rows, codes, rows)
        return rows

    def find_oldest_rows(self, row_count: int) -> Int32Array:
        """Return the first `row_count` live rows. It must be from 1 to the number of points."""
        rows = create_int32_array(row_count)
        mutations.find_oldest_rows(self.arrays.rows, rows)
        return rows

    def get_row(self, key: Any) -> int:
        row = tables.find_row(self.arrays.rows, self.key_encoder.find_code(key))
        if row == NONE:
            raise KeyError(key)
        return row

    def get_site(self, key: Any) -> int:
        return self.arrays.rows.site.item(self.get_row(key))

    def list_live_rows(self) -> Int32Array:
        """Return the live rows in insertion order."""
        rows = self.arrays.rows
        return np.flatnonzero(rows.site[: rows.end.item()] >= 0).astype(np.int32)

    def list_point_sites(self) -> Int32Array:
        """Return the site of each live point, in insertion order."""
        rows = self.arrays.rows
        sites = rows.site[: rows.end.item()]
        return sites[sites >= 0]

    def list_live_sites(self) -> Int32Array:
        return np.flatnonzero(self.arrays.sites.multiplicity > 0).astype(np.int32)

    def list_site_rows(self, sites: Int32Array) -> Int32Array:
        """Return the live rows at `sites`, grouped by site."""
        out = np.empty(self.arrays.sites.multiplicity[sites].sum(), np.int32)
        linked_lists.collect_items(self.arrays.rows.by_site, sites, out)
        return out

    def get_row_keys(self, rows: Int32Array) -> list[Key]:
        return self.key_encoder.decode_keys(self.arrays.rows.key_code[rows])

    def get_row_weights(self, rows: Int32Array) -> Float64Array:
        weights = self.arrays.rows.weight
        return weights[rows] if len(weights) else np.ones(len(rows))

    def list_point_weights(self) -> Float64Array:
        """Return the weight of each live point, in insertion order."""
        return self.get_row_weights(self.list_live_rows())

    def get_exact_weights(self, sites: Int32Array) -> Float64Array2D:
        """Return a row for each of `sites`, whose entries add up to the unrounded weight of its points."""
        return expand_weights(self.site_weight, self.weight_residuals, sites)

    def sum_point_weights(self, sites: Int32Array) -> float:
        """Return the correctly rounded sum of the weights of the points at `sites`, in O(len(sites)) time."""
        return math.fsum(self.get_exact_weights(sites).ravel().tolist())

    def require_factor_weights(self, sites: Int32Array, operation: str) -> None:
        """Raise `LimitError` if one of `sites` is live and has a weight below `MIN_FACTOR_WEIGHT`."""
        if self.weight_sums is not None:
            weights = self.site_weight[sites]
            for index in np.flatnonzero((weights > 0) & (weights < MIN_FACTOR_WEIGHT)):
                key, *_ = self.get_row_keys(self.list_site_rows(sites[index : index + 1]))
                raise LimitError(
                    f"{operation} needs weights of at least {MIN_FACTOR_WEIGHT:g}, "
                    f"but key {key!r} has {weights[index]:g}",
                    advice="scale the weights up, or remove the point",
                )

    def get_site_points(self, sites: Int32Array) -> Points:
        """Return a copy of the coordinates, or the store's own objects, which must not be exposed to the user."""
        if self.dimension == OBJECT_DIMENSION:
            return self._objects[sites]
        if self.point_format == "sparse":
            return cast(Points, self.get_sparse_rows(sites))
        coordinates = metric_space.get_coordinates(self.arrays.space, sites)
        return join_halves(coordinates) if self.point_format == "bits" else coordinates

    def get_sparse_rows(self, sites: Int32Array) -> SparseRows:
        return sparse_sites.get_site_rows(self.arrays.space.pool, sites, self._embedding.dimension)

    def require_dense_points(self, operation: str) -> None:
        """Raise `InputError` if the points are sparse. If there have been none yet, store them all dense."""
        if self.point_format == "sparse":
            raise InputError(
                f"{operation} needs dense points, but this engine stores sparse rows of {self.dimension:,} columns; "
                "open the view before the first insert, which stores them dense, or reduce the columns with a "
                "truncated SVD"
            )
        self._required_format = self.point_format = "dense"

    def compute_site_distances(self, site: int, targets: Int32Array) -> Float64Array:
        """Return the distances from `site` to `targets`. Kernels call this back under a Python metric."""
        return self.compute_point_distances(self.get_site_points(create_int32_array(1, site))[0], targets)

    def compute_point_distances(self, point: Any, sites: Int32Array) -> Float64Array:
        distances = np.empty(len(sites))
        if self.metric.kind != PYTHON_METRIC and self.point_format == "dense":
            metric_space.compute_point_distances(self.arrays.space, point, sites, distances)
        elif len(sites):
            targets = self.get_site_points(sites)
            distances = self.metric.compute_distances(point, targets)
            # Equal points are at distance 0, even if the metric has rounding error.
            if self.metric.kind == PYTHON_METRIC and targets.ndim == 2:
                distances[(targets == point).all(axis=1)] = 0.0
        return distances

    def get_index(self) -> NeighborIndex:
        """Return the spatial index, building it if there is none. The metric must be a compiled one."""
        if self._index is None:
            index: NeighborIndex
            if self.point_format == "sparse":
                index = InvertedIndex(self._embedding, self.metric.kind)
            elif self.point_format == "bits":
                index = FusedHashIndex(self._embedding, self._search_radius)
            elif self._embedding.embedded_dimension > MAX_KDTREE_DIMENSION:
                index = QuantizedIndex(self._embedding, self._search_radius, self.workers)
            else:
                index = KDTreeIndex(self._embedding)
            if self.point_format != "dense":  # The engine does not preload these kernels.
                preload_kernels(type(index), lambda: find_entry_kernels([type(index)]), self.workers.thread_count)
            index.add_sites(self.space, self.list_live_sites())
            self._index = index
        return self._index

    def add_points(self, points: Points, codes: Int64Array) -> Int32Array:
        """Add validated points under unused key codes. Return their new sites, for `connect_new_sites`."""
        if self.dimension is None:
            dimension = points.shape[1] if points.ndim == 2 else OBJECT_DIMENSION
            self.point_format = "sparse" if isinstance(points, SparseRows) else self._required_format or "dense"
            self._initialize_dimension(dimension)
            self.dimension = dimension
        coordinates, ranks = self._encode_points(points, codes)
        order = compute_grid_order(coordinates if self.point_format == "dense" else coordinates[:, :0])
        ranks = ranks.take(order)
        index, self._index = self._index, None
        while (slot_range := mutations.add_rows(self.arrays, coordinates, codes, order, ranks))[0] == NONE:
            self._ensure_capacity(coordinates)
        added_sites = self.arrays.sites.free_list.slots[slot_range[0] : slot_range[1]]
        if index is not None:
            index.add_sites(self.arrays.space, added_sites)
        self._index = index
        if self.dimension == OBJECT_DIMENSION:
            self._objects[added_sites] = points
        return added_sites

    def set_new_weights(self, weights: Float64Array | list[float]) -> None:
        """Give validated `weights` to the rows that were just added, which have weight 1 until then."""
        rows = self.arrays.rows
        if not len(rows.weight):
            if np.all(np.equal(weights, 1)):
                return
            self.weight_sums, rows = WeightSums(), rows._replace(weight=np.ones(len(rows.key_code)))
            self.arrays = self.arrays._replace(rows=rows)
        end = rows.end.item()
        rows.weight[end - len(weights) : end] = weights

    def count_sites(self) -> int:
        return tables.count_live_sites(self.arrays.sites)

    def get_memory_usage(self) -> int:
        """Return the size in bytes of the arrays of the tables, the graph and the index."""
        return count_bytes((self.arrays, *(vars(self._index).values() if self._index else ())))

    def remove_rows(self, rows: Int32Array) -> None:
        """Remove distinct live rows."""
        if self.metadata.by_code:
            for code in self.arrays.rows.key_code[rows].tolist():
                self.metadata.set_metadata(code, EMPTY_METADATA)
        index, self._index = self._index, None
        start, stop = mutations.remove_rows(self.arrays, rows)
        if index is not None:
            index.remove_sites(self.arrays.sites.removed.items[start:stop])
        self._index = index

    def create_savepoint(self, in_transaction: bool) -> StoreSavepoint:
        counts = mutations.create_savepoint(self.arrays) if in_transaction else None
        undo_log_size, last_code = len(self.metadata.undo_log), self.key_encoder.last_surrogate_code
        return counts, undo_log_size, last_code, self.dimension, self.columns.names, self.has_dropped_edges

    def roll_back(self, savepoint: StoreSavepoint) -> None:
        counts, undo_log_size, last_code, dimension, column_names, self.has_dropped_edges = savepoint
        counts = counts or mutations.get_commit_savepoint(self.arrays)
        _, _, slot_count, removed_site_count = counts
        sites = self.arrays.sites
        added_sites = sites.free_list.slots[slot_count : sites.free_list.allocated_count.item()]
        index, self._index = self._index, None
        if index is not None:
            index.remove_sites(added_sites[sites.multiplicity[added_sites] > 0])
            index.add_sites(self.space, np.setdiff1d(stack.get_items(sites.removed, removed_site_count), added_sites))
        self._release_objects(added_sites)
        self.metadata.roll_back(undo_log_size)
        mutations.roll_back(self.arrays, *counts)
        self._index = index
        if self.weight_sums is not None:
            self.weight_sums.roll_back(self.arrays)
        self.key_encoder.roll_back(last_code)
        self.dimension, self.columns.names = dimension, column_names
        if dimension is None:
            self.point_format = self._required_format

    def commit_changes(self, retire: bool) -> int:
        """Release the slots of the removed sites, or `retire` them. Return the number of retired sites."""
        if self.metadata.undo_log:
            self.metadata.undo_log.clear()
        if self.dimension == OBJECT_DIMENSION and not retire:
            self._release_objects(stack.get_items(self.arrays.sites.removed))
        if self.key_encoder.surrogate_code_to_key:
            rows = self.arrays.rows
            for code in rows.key_code[stack.get_items(rows.removed)].tolist():
                if tables.find_row(rows, code) == NONE:
                    self.key_encoder.release_code(code)
        if self.has_dropped_edges:
            return self._commit_without_edges(retire)
        return mutations.commit_changes(self.arrays, retire)

    def release_retired_sites(self, released_sites: Int32Array, retained_sites: Int32Array) -> None:
        """Release the slots of `released_sites` for reuse, and leave `retained_sites` retired."""
        self._release_objects(released_sites)
        mutations.release_retired_sites(self.arrays.sites, released_sites, retained_sites)

    def _encode_points(self, points: Points, codes: Int64Array) -> tuple[Float64Array2D, Int64Array]:
        """Return the points as `mutations.add_rows` takes them, and their ranks."""
        if isinstance(points, SparseRows):
            return self._append_entries(points), compute_sparse_ranks(self.seed, points)
        if self.dimension == OBJECT_DIMENSION:
            ranks = [compute_key_rank(self.seed, key) for key in self.key_encoder.decode_keys(codes)]
            return np.zeros((len(points), 0)), np.array(ranks, np.int64)
        coordinates = split_integers(points) if self.point_format == "bits" else points
        return coordinates, compute_point_ranks(self.seed, coordinates)

    def _append_entries(self, rows: SparseRows) -> Float64Array2D:
        if rows.is_selection:
            rows = rows.compact_entries()
        space, start = self.arrays.space, self._pool_end
        if start + len(rows.columns) > len(space.pool.columns):
            pool, start = sparse_sites.compact_pool(space.pool, self.arrays.sites.free_list, len(rows.columns))
            self._pool_end = sys.maxsize  # After an interrupt, either pool counts as full.
            self.arrays = self.arrays._replace(space=space._replace(pool=pool))
        self._pool_end = start + len(rows.columns)
        return sparse_sites.write_entries(self.arrays.space.pool, start, rows)

    def _release_objects(self, sites: Int32Array) -> None:
        if self.dimension == OBJECT_DIMENSION:
            self._objects[sites] = None

    def _initialize_dimension(self, dimension: int) -> None:
        """Reset everything that depends on the dimension. The store must be empty."""
        metric, capacity = self.metric, self.site_capacity
        self._index = None
        kind = SPARSE if self.point_format == "sparse" else metric.kind
        self._embedding = Embedding(kind, metric.power, 2 * dimension if kind == BIT_HAMMING else dimension)
        self._initialize_edge_search()
        provider = python_callback.register_provider(self)
        if kind == SPARSE:
            space, self._pool_end = metric_space.create_sparse_space(metric.kind, metric.power), 0
        else:
            space = metric_space.create_metric_space(*self._embedding, provider)
        self.arrays = self.arrays._replace(space=metric_space.grow_metric_space(space, capacity))
        self._objects: Points = np.zeros(capacity if dimension == OBJECT_DIMENSION else 0, object)

    def _ensure_capacity(self, points: Points) -> None:
        rows, sites, space, graph = self.arrays
        row_count, site_count = rows.end.item() + len(points), sites.free_list.allocated_count.item() + len(points)
        if row_count > MAX_POINTS:
            raise LimitError(f"an engine holds at most {MAX_POINTS:,} points")
        if row_count > len(rows.key_code):
            rows = tables.grow_row_table(rows, compute_grown_capacity(row_count))
        capacity = len(sites.multiplicity)
        if site_count > capacity:
            capacity = compute_grown_capacity(site_count, points.shape[1])
        if not metric_space.can_store_exactly(space, points):
            space = metric_space.promote_to_float64(space, capacity)
        if capacity > len(sites.multiplicity):
            space, graph = metric_space.grow_metric_space(space, capacity), adjacency.grow_adjacency(graph, capacity)
            sites = tables.grow_site_table(sites, capacity, space.rank)
            rows = rows._replace(by_site=linked_lists.grow_linked_lists(rows.by_site, capacity, 0))
            if self.dimension == OBJECT_DIMENSION:
                self._objects = grow_array(self._objects, capacity)
        self.arrays = StoreArrays(rows, sites, space, graph)
