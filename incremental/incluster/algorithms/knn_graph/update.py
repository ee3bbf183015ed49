"""Changes of a site's weight. It is inserted when its weight rises from 0, and removed when its weight falls to 0."""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.knn_graph.neighbor_lists import (
    KnnGraph,
    discard_neighbor,
    offer_neighbor,
    update_core_distance,
)
from incluster.algorithms.knn_graph.neighbor_search import search_neighbors
from incluster.data_structures.stack import Stack, create_stack, push_item
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import Float64Array
from incluster.runtime.jit import kernel
from incluster.spatial.radius_tree.index import RadiusIndex, remove_site, set_radius


class CoreChanges(NamedTuple):
    """The sites whose core distances the last `set_weight` changed, except one that it inserted or removed."""

    sites: Stack
    old_core_distance: Float64Array  # Parallel to `sites`.


def create_core_changes(capacity: int) -> CoreChanges:
    return CoreChanges(create_stack(capacity), np.zeros(capacity))


@kernel(inline=False)
def set_weight(
    graph: KnnGraph,
    index: RadiusIndex,
    space: MetricSpace,
    changes: CoreChanges,
    site: int,
    weight: float,
    max_work: int,
) -> None:
    """Change the weight of `site`, which must be in `index`. The total weight must remain at least `min_samples`.

    Once `index.work_count` exceeds `max_work`, no more lists are refilled, and the graph is invalid.
    """
    old_weight, graph.weight[site], changes.sites.size[0] = graph.weight[site], weight, 0
    if min(old_weight, weight) >= graph.min_samples:
        return
    for row in range(search_neighbors(graph, index, space, site, old_weight == 0)):
        other = index.result.site[row]
        push_item(changes.sites, other)
        if old_weight == 0:
            offer_neighbor(graph, other, site, index.result.distance[row])
            set_radius(index, other, graph.radius[other])
        elif weight == 0:
            discard_neighbor(graph, other, site)
    if old_weight == 0:
        set_radius(index, site, graph.radius[site])
        update_core_distance(graph, site)
    elif weight == 0:
        remove_site(index, site)
        graph.size[site], graph.core_distance[site] = 0, np.inf
    else:
        push_item(changes.sites, site)
    _retain_changed_sites(graph, index, space, changes, max_work)


@kernel
def _retain_changed_sites(
    graph: KnnGraph, index: RadiusIndex, space: MetricSpace, changes: CoreChanges, max_work: int
) -> None:
    """Update the core distances of `changes.sites`, and drop the sites at which they stay the same."""
    sites, changed_count = changes.sites, 0
    for site in sites.items[: sites.size[0]]:
        sites.items[changed_count], changes.old_core_distance[changed_count] = site, graph.core_distance[site]
        if not update_core_distance(graph, site) and index.work_count[0] <= max_work:
            refill_list(graph, index, space, site)
        changed_count += graph.core_distance[site] != changes.old_core_distance[changed_count]
    sites.size[0] = changed_count


@kernel
def refill_list(graph: KnnGraph, index: RadiusIndex, space: MetricSpace, site: int) -> None:
    search_neighbors(graph, index, space, site, True)
    set_radius(index, site, graph.radius[site])
    update_core_distance(graph, site)
