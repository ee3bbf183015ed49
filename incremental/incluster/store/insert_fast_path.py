"""A single-point insert fused into one kernel, since the Python call overhead of its steps exceeds their work."""

from typing import NamedTuple

from incluster.data_structures import adjacency
from incluster.metrics.ranks import compute_point_rank
from incluster.runtime.arrays import NONE, Float64Array, Float64Array2D, Int32Array, Int64Array
from incluster.runtime.compiler_hints import prefetch
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.spatial.kdtree import update
from incluster.spatial.kdtree.nodes import KDTree
from incluster.spatial.kdtree_index import query_site_radius
from incluster.store import mutations
from incluster.store.edge_search import EdgeList, filter_edges
from incluster.store.mutations import StoreArrays

INSERTED, NEEDS_SLOW_PATH = -1, -2


@cache_unboxing
class FastPathContext(NamedTuple):
    """The store's settings and preallocated buffers."""

    seed: int
    eps: float
    search_radius: float
    max_edges: int
    embedded_point: Float64Array
    edge_buffer: EdgeList
    order: Int32Array  # Always `[0]`: the only permutation of one point.
    rank: Int64Array


@kernel
def add_point(
    arrays: StoreArrays, context: FastPathContext, point: Float64Array2D, code: Int64Array
) -> tuple[int, int]:
    """Call `mutations.add_rows` with one point."""
    context.rank[0] = compute_point_rank(context.seed, point[0])
    return mutations.add_rows(arrays, point, code, context.order, context.rank)


@kernel
def insert_point(
    arrays: StoreArrays, tree: KDTree, context: FastPathContext, point: Float64Array2D, code: Int64Array
) -> int:
    """Add one point to the tables, the index and the ε-graph.

    Return `INSERTED`; `NEEDS_SLOW_PATH`, having changed nothing; or the new site, if its edges are yet to be added.
    """
    if len(tree.item_leaf) < len(arrays.sites.multiplicity) or not update.has_capacity(tree):
        return NEEDS_SLOW_PATH
    start, stop = add_point(arrays, context, point, code)
    if start == stop:
        return NEEDS_SLOW_PATH if start == NONE else INSERTED
    site, pairs = arrays.sites.free_list.slots[start], context.edge_buffer.pairs
    pair_count = query_site_radius(tree, arrays.space, site, context.embedded_point, context.search_radius, pairs)
    for pair in range(pair_count):  # In a large graph each neighbor's fields miss the cache, so overlap the loads.
        _prefetch_neighbor(arrays, pairs[pair, 1])
    update.insert_item(tree, site, context.embedded_point)
    return connect_site(arrays, context, site, pair_count)


@kernel
def connect_site(arrays: StoreArrays, context: FastPathContext, site: int, pair_count: int) -> int:
    """Add the edges among the candidates in `context.edge_buffer`. Return `INSERTED`, or `site` if they do not fit."""
    pairs, lengths = context.edge_buffer
    if pair_count == NONE:
        return int(site)
    edge_count = filter_edges(arrays.space, pairs, pair_count, context.eps, lengths)
    exceeds_limit = arrays.sites.site_edge_count[0] + edge_count > context.max_edges
    if exceeds_limit or not adjacency.reserve_edges(arrays.graph, pairs, edge_count):
        return int(site)
    mutations.add_site_edges(arrays, pairs, lengths, edge_count)
    return INSERTED


@kernel
def _prefetch_neighbor(arrays: StoreArrays, site: int) -> None:
    graph = arrays.graph
    edge = graph.start[site] + graph.degree[site]
    prefetch(graph.target, edge)
    prefetch(graph.length, edge)
    prefetch(graph.capacity, site)
    prefetch(graph.pending_degree, site)
    prefetch(arrays.sites.multiplicity, site)
    if len(arrays.space.coords64):
        prefetch(arrays.space.coords64[site], 0)
