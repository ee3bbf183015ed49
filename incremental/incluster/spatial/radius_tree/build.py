"""Bulk loading of a radius tree in Z-order."""

import numpy as np

from incluster.metrics.embedding import DistanceBounds, create_distance_bounds
from incluster.metrics.formulas import EUCLIDEAN, PYTHON_METRIC
from incluster.metrics.metric_space import MetricSpace, embed_sites, get_embedding
from incluster.metrics.norms import L2
from incluster.metrics.underflow import has_tiny_coordinates
from incluster.runtime.arrays import (
    NONE,
    Float64Array,
    Float64Array2D,
    Int32Array,
    create_aligned_array,
    create_int32_array,
    create_ref,
)
from incluster.runtime.jit import kernel
from incluster.spatial import z_order
from incluster.spatial.radius_tree import nodes
from incluster.spatial.radius_tree.nodes import ABSENT_RADIUS, FUSED_AXES, LANES, ROOT, RadiusTree, split_slot

MAX_DIMENSION = 20
"""Above this dimension, bounding boxes prune too few sites."""

_MIN_NODE_FILL = 4
_PLACEHOLDER_BOUNDS = DistanceBounds(L2, False, False, 1.0, 0.0, 1.0, 0.0)


def is_supported(space: MetricSpace, max_dimension: int) -> bool:
    """Return whether the metric has an embedding of at most `max_dimension` axes."""
    return space.kind != PYTHON_METRIC and 0 < get_embedding(space).embedded_dimension <= max_dimension


def build_radius_tree(space: MetricSpace, sites: Int32Array, radius: Float64Array) -> RadiusTree:
    """Return a tree of `sites`, each with `radius[site]`, that has capacity for about a quarter more."""
    embedding = get_embedding(space)
    points = embed_all_sites(space)
    order, split_levels = z_order.sort_by_z_order(points, LANES, sites)
    levels = [_split_into_nodes(split_levels)]  # Leaves first, and the root last.
    while len(levels) == 1 or len(levels[-1]) > 2:
        split_levels = split_levels[levels[-1][:-1]] if len(split_levels) else np.zeros(1)
        levels.append(_split_into_nodes(split_levels))
    leaf_count, inner_count = len(levels[0]) - 1, sum(len(level) - 1 for level in levels[1:])
    bounds = create_distance_bounds(embedding)
    if bounds.is_squared and has_tiny_coordinates(space, sites):
        bounds = bounds._replace(is_exact=False)  # Reduced distances may underflow.
    tree = _allocate_tree(bounds, embedding.embedded_dimension, inner_count, leaf_count, len(radius))
    first_child = len(tree.high)
    _fill_leaves(tree, levels[0], order, points, radius)
    for level in levels[1:]:
        inner_count -= len(level) - 1
        _fill_level(tree, level, inner_count, first_child)
        first_child = inner_count
    return tree


def create_placeholder_tree() -> RadiusTree:
    """Return a tree that is never queried, for an index that scans its sites."""
    return _allocate_tree(_PLACEHOLDER_BOUNDS, FUSED_AXES, 0, 0, 0)


def list_sites(tree: RadiusTree) -> Int32Array:
    """Return the sites in leaf order, which keeps nearby sites together."""
    items = tree.item[len(tree.high) : tree.next_leaf.item()]
    return np.asarray(items[items != NONE], np.int32)


def embed_all_sites(space: MetricSpace) -> Float64Array2D:
    """Return the embedded point of each site. The result may share memory with `space`."""
    if space.kind == EUCLIDEAN:
        return space.coords64 if len(space.coords64) else space.coords32.astype(np.float64)
    return embed_sites(space, np.arange(len(space.rank), dtype=np.int32), get_embedding(space).embedded_dimension)


def _split_into_nodes(split_levels: Float64Array) -> Int32Array:
    """Return the boundaries of one level's nodes, which have `_MIN_NODE_FILL` children or more on average.

    A minimum for each node would join distant cells of the curve in one large box, so it is only the fallback.
    """
    boundaries = z_order.split_into_runs(split_levels, 1, LANES)
    if (len(boundaries) - 1) * _MIN_NODE_FILL <= len(split_levels):
        return boundaries
    return z_order.split_into_runs(split_levels, _MIN_NODE_FILL, LANES)


def _allocate_tree(
    bounds: DistanceBounds, dimension: int, inner_count: int, leaf_count: int, site_capacity: int
) -> RadiusTree:
    dimension, inner_capacity = max(dimension, FUSED_AXES), 2 * inner_count + 4
    node_capacity = inner_capacity + leaf_count + leaf_count // 4 + 8
    max_radius = create_aligned_array(node_capacity, LANES)
    max_radius.fill(ABSENT_RADIUS)
    return RadiusTree(
        bounds,
        low=create_aligned_array(node_capacity, dimension, LANES),
        high=create_aligned_array(inner_capacity, dimension, LANES),
        max_radius=max_radius,
        item=np.full((node_capacity, LANES), NONE, np.int32),
        parent_slot=create_int32_array(node_capacity, NONE),
        site_slot=create_int32_array(site_capacity),
        next_inner=create_ref(ROOT + inner_count),
        next_leaf=create_ref(inner_capacity + leaf_count),
        query_point=np.zeros(dimension),
        partial_distance=np.zeros(LANES),
        node_queue=create_int32_array(node_capacity),
    )


@kernel
def _fill_leaves(
    tree: RadiusTree, run_starts: Int32Array, order: Int32Array, points: Float64Array2D, radius: Float64Array
) -> None:
    for run in range(len(run_starts) - 1):
        slot = (len(tree.high) + run) * LANES
        for site in order[run_starts[run] : run_starts[run + 1]]:
            nodes.store_site(tree, slot, site, points[site], radius[site])
            slot += 1


@kernel
def _fill_level(tree: RadiusTree, run_starts: Int32Array, first_node: int, first_child: int) -> None:
    for run in range(len(run_starts) - 1):
        for child in range(run_starts[run], run_starts[run + 1]):
            nodes.attach_child(tree, (first_node + run) * LANES + child - run_starts[run], first_child + child)


@kernel
def set_radii(tree: RadiusTree, sites: Int32Array, radii: Float64Array) -> None:
    """Set the radii of all sites. The tree must be unchanged since it was built, so that children follow parents."""
    for index in range(len(sites)):
        tree.max_radius[split_slot(tree.site_slot[sites[index]])] = radii[index]
    for node in range(tree.next_leaf[0] - 1, ROOT, -1):
        if tree.parent_slot[node] != NONE:
            tree.max_radius[split_slot(tree.parent_slot[node])] = nodes.compute_max_radius(tree, node)
