"""Dasgupta's tree as a dendrogram: the link from a head to its parent is a merge whose height is the head's radius."""

import numpy as np

from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.farthest_first.dasgupta_tree import DasguptaTree, ParentLinks
from incluster.algorithms.farthest_first.heads import is_farther
from incluster.metrics.metric_space import MetricSpace, compute_distance, site_precedes
from incluster.runtime.arrays import NONE, Float64Array, Int32Array
from incluster.runtime.jit import kernel


def list_merges(tree: DasguptaTree) -> Merges:
    sites, radii = tree.order.get_first_heads(len(tree.store))
    children = sites[:0:-1].copy()
    return Merges(tree.get_links().parent[children], children, radii[:0:-1].copy())


def compute_max_cluster_radius(tree: DasguptaTree, k: int) -> float:
    """Return the greatest distance from a site to the root of its cluster, among `k` clusters."""
    order, parent = tree.order.get_first_heads(len(tree.store)).site, tree.get_links().parent
    return _compute_max_root_distance(tree.store.space, order, k, parent, np.arange(len(parent), dtype=np.int32))


def compute_cophenetic_distance(tree: DasguptaTree, a: int, b: int) -> float:
    parent = tree.get_links().parent
    return _compute_max_path_height(tree.store.space, tree.order.index.radius, parent, a, b)


def list_cluster_sites(tree: DasguptaTree, site: int, k: int | None, height: float) -> Int32Array:
    """Return the cluster of `site` among `k` clusters or, if `k` is None, in the cut at `height`."""
    links, radius, last_head = tree.get_links(), tree.order.index.radius, NONE
    if k is not None:
        last_head = tree.order.get_first_heads(k).site.item(-1)
        height = radius.item(last_head)
    sites = np.empty(len(tree.store), np.int32)
    return sites[: _collect_cluster_sites(links, radius, tree.store.space, site, height, last_head, sites)]


@kernel
def _compute_max_root_distance(
    space: MetricSpace, order: Int32Array, k: int, parent: Int32Array, root: Int32Array
) -> float:
    max_distance = 0.0
    for site in order[k:]:
        root[site] = root[parent[site]]
        max_distance = max(max_distance, compute_distance(space, site, root[site]))
    return max_distance


@kernel
def _compute_max_path_height(space: MetricSpace, radius: Float64Array, parent: Int32Array, a: int, b: int) -> float:
    """Replace whichever of `a` and `b` is later in the order by its parent, up to their lowest common ancestor."""
    height = 0.0
    while a != b:
        if is_farther(space, a, radius[a], b, radius[b]):
            a, b = b, a
        height, a = radius[a], parent[a]
    return float(height)


@kernel
def _collect_cluster_sites(
    links: ParentLinks,
    radius: Float64Array,
    space: MetricSpace,
    site: int,
    height: float,
    last_head: int,
    out: Int32Array,
) -> int:
    """Write the cluster of `site` to `out` in breadth-first order, and return its size."""
    while links.parent[site] != NONE and not is_link_cut(space, site, radius[site], height, last_head):
        site = links.parent[site]
    out[0], visited_count, count = site, 0, 1
    while visited_count < count:
        child = links.children.head[out[visited_count]]
        while child != NONE:
            if not is_link_cut(space, child, radius[child], height, last_head):
                out[count] = child
                count += 1
            child = links.children.next[child]
        visited_count += 1
    return count


@kernel
def is_link_cut(space: MetricSpace, site: int, radius: float, height: float, last_head: int) -> bool:
    """Links above `height` are cut, and so are the links at `height` of the heads up to `last_head`."""
    return radius > height or (radius == height and last_head != NONE and not site_precedes(space, last_head, site))
