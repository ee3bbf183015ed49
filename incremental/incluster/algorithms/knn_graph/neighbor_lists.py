"""A sorted list of the nearest other sites for each site, from which its core distance follows.

A list is a few sites longer than the core distance needs, so that most removals need no search to refill it.
"""

from typing import NamedTuple

import numpy as np

from incluster.data_structures.growth import grow_fields
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int32Array, Int32Array2D, create_int32_array
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing

LIST_BLOCK_SIZE = 4
"""The capacity of a list is a multiple of this."""
_MIN_SPARE_COUNT = 4


@cache_unboxing
class KnnGraph(NamedTuple):
    """A site's list has every site that is nearer than its `radius`, and none that is farther.

    The weights of the site and of its list sum to at least `min_samples`.
    """

    min_samples: float
    # Per site.
    weight: Float64Array  # The number of copies, which is 0 if the site is not in the graph.
    core_distance: Float64Array  # Infinite if the site is not in the graph.
    core_neighbor: Int32Array  # A site at the core distance, which may be the site itself.
    radius: Float64Array
    size: Int32Array
    # Per site and list index, nearest first.
    neighbor: Int32Array2D
    distance: Float64Array2D


def choose_list_capacity(min_samples: int, site_count: int) -> int:
    """Return a capacity that suffices while there are at most `site_count` sites."""
    min_capacity = min(min_samples - 1 + max(_MIN_SPARE_COUNT, min_samples // 8), max(site_count, 1))
    return -(-min_capacity // LIST_BLOCK_SIZE) * LIST_BLOCK_SIZE


def create_knn_graph(min_samples: int, weight: Float64Array, list_capacity: int) -> KnnGraph:
    """Return a graph with empty lists, which takes ownership of `weight`."""
    capacity = len(weight)
    return KnnGraph(
        float(min_samples),
        weight,
        core_distance=np.full(capacity, np.inf),
        core_neighbor=create_int32_array(capacity),
        radius=np.full(capacity, np.inf),
        size=create_int32_array(capacity),
        neighbor=np.zeros((capacity, list_capacity), np.int32),
        distance=np.zeros((capacity, list_capacity)),
    )


def grow_knn_graph(graph: KnnGraph, capacity: int) -> KnnGraph:
    names = "weight", "core_neighbor", "radius", "size", "neighbor", "distance"
    return grow_fields(graph, capacity, *names, core_distance=np.inf)


@kernel
def offer_neighbor(graph: KnnGraph, site: int, neighbor: int, distance: float) -> None:
    """Add `neighbor` to the list of `site` if it is within the radius. A full list drops its last site."""
    size, capacity = graph.size[site], graph.neighbor.shape[1]
    if distance < graph.radius[site] or (distance == graph.radius[site] and size < capacity):
        index = min(size, capacity - 1)
        graph.size[site] = index + 1
        while index > 0 and graph.distance[site, index - 1] > distance:
            _move_entry(graph, site, index - 1, index)
            index -= 1
        graph.neighbor[site, index], graph.distance[site, index] = neighbor, distance
        if graph.size[site] == capacity:
            graph.radius[site] = graph.distance[site, capacity - 1]


@kernel
def discard_neighbor(graph: KnnGraph, site: int, neighbor: int) -> None:
    size = 0
    for index in range(graph.size[site]):
        _move_entry(graph, site, index, size)
        size += graph.neighbor[site, size] != neighbor
    graph.size[site] = size


@kernel
def _move_entry(graph: KnnGraph, site: int, source: int, target: int) -> None:
    graph.neighbor[site, target] = graph.neighbor[site, source]
    graph.distance[site, target] = graph.distance[site, source]


@kernel
def update_core_distance(graph: KnnGraph, site: int) -> bool:
    """Read the core distance of `site` from its list. If the list weighs too little, return False instead."""
    total_weight, count = graph.weight[site], 0
    while total_weight < graph.min_samples:
        if count == graph.size[site]:
            return False
        total_weight += graph.weight[graph.neighbor[site, count]]
        count += 1
    graph.core_neighbor[site] = graph.neighbor[site, count - 1] if count else site
    graph.core_distance[site] = graph.distance[site, count - 1] if count else 0.0
    return True
