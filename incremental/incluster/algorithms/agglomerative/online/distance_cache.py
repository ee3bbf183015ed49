"""A direct-mapped cache of the distances between pairs of nodes."""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.agglomerative.online.brute_force import ClusterDistance, create_cluster_distance
from incluster.algorithms.agglomerative.online.nodes import NodeTable
from incluster.metrics.ranks import hash_int64
from incluster.runtime.arrays import Float64Array, Int32Array2D, Int64Array
from incluster.runtime.jit import kernel


class DistanceCache(NamedTuple):
    """An entry is keyed by two serial numbers, which are never reused, so it is never stale."""

    min_serial: Int64Array
    max_serial: Int64Array
    value: Float64Array
    farthest_pair: Int32Array2D


def create_distance_cache(capacity: int) -> DistanceCache:
    return DistanceCache(
        min_serial=np.zeros(capacity, np.int64),
        max_serial=np.zeros(capacity, np.int64),
        value=np.zeros(capacity),
        farthest_pair=np.zeros((capacity, 2), np.int32),
    )


@kernel
def get_cached_distance(cache: DistanceCache, nodes: NodeTable, first: int, second: int) -> ClusterDistance:
    """The result's value is NaN on a cache miss."""
    index, min_serial, max_serial = _compute_cache_key(cache, nodes, first, second)
    is_hit = cache.min_serial[index] == min_serial and cache.max_serial[index] == max_serial
    value = cache.value[index] if is_hit else np.nan
    return create_cluster_distance(value, cache.farthest_pair[index, 0], cache.farthest_pair[index, 1])


@kernel
def cache_distance(cache: DistanceCache, nodes: NodeTable, first: int, second: int, distance: ClusterDistance) -> None:
    index, min_serial, max_serial = _compute_cache_key(cache, nodes, first, second)
    cache.min_serial[index], cache.max_serial[index] = min_serial, max_serial
    cache.value[index], cache.farthest_pair[index, 0], cache.farthest_pair[index, 1] = distance


@kernel
def _compute_cache_key(cache: DistanceCache, nodes: NodeTable, first: int, second: int) -> tuple[int, int, int]:
    """Return the index of the pair's entry, and the two serial numbers in ascending order."""
    min_serial = min(nodes.serial[first], nodes.serial[second])
    max_serial = max(nodes.serial[first], nodes.serial[second])
    pair_hash = hash_int64(hash_int64(min_serial) ^ max_serial) & 0x7FFFFFFF
    return pair_hash * len(cache.value) >> 31, min_serial, max_serial
