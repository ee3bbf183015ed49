"""Assignment of each site to its nearest head, by one radius query per head."""

import numpy as np

from incluster.algorithms.farthest_first.heads import is_nearer
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.spatial.radius_tree.index import RadiusIndex, RadiusQuery, build_radius_index, query_index
from incluster.spatial.radius_tree.nodes import ABSENT_RADIUS

_HEADS_PER_CALL = 32


def find_nearest_heads(
    space: MetricSpace, sites: Int32Array, heads: Int32Array, search_radius: float
) -> tuple[Int32Array, Float64Array]:
    """Return, per site, the nearest of `heads` and its distance. Each site must have a head within `search_radius`."""
    index = build_radius_index(space, sites, 0.0)
    nearest_head, nearest_distance = create_int32_array(len(index.radius), NONE), np.zeros(len(index.radius))
    for start in range(0, len(heads), _HEADS_PER_CALL):
        batch = heads[start : start + _HEADS_PER_CALL]
        _update_nearest_heads(index, space, batch, search_radius, nearest_head, nearest_distance)
    nearest_head[heads], nearest_distance[heads] = heads, 0.0
    return nearest_head, nearest_distance


@kernel
def _update_nearest_heads(
    index: RadiusIndex,
    space: MetricSpace,
    heads: Int32Array,
    search_radius: float,
    nearest_head: Int32Array,
    nearest_distance: Float64Array,
) -> None:
    for head in heads:
        for hit in range(query_index(index, space, head, RadiusQuery(search_radius, np.inf, ABSENT_RADIUS, 1.0))):
            site, distance = index.result.site[hit], index.result.distance[hit]
            if is_nearer(space, head, distance, nearest_head[site], nearest_distance[site]):
                nearest_head[site], nearest_distance[site] = head, distance
