"""A 16-ary min-tree over the sites' bound expiries, which lists the expired sites without visiting the others."""

from typing import NamedTuple

import numpy as np

from incluster.runtime.arrays import Float64Array, Int32Array, Int64Ref, create_int32_array, create_ref
from incluster.runtime.jit import kernel

_FANOUT = 16


class BoundExpiryTree(NamedTuple):
    """An implicit tree whose leaves are the sites. No node's expiry exceeds that of any of its children.

    Unlike a heap, it lists sites in memory order, and is as fast as a linear scan when most have expired.
    """

    expiry: Float64Array
    inner_node_count: int  # The inner nodes precede the leaves.
    # The last result of `collect_expired_sites`: `expired_inner_count` inner nodes, followed by the sites.
    expired_nodes: Int32Array
    expired_inner_count: Int64Ref


def create_expiry_tree(site_capacity: int) -> BoundExpiryTree:
    inner_node_count = 1 + site_capacity // (_FANOUT - 1)
    node_count = _FANOUT * inner_node_count + 1
    return BoundExpiryTree(
        expiry=np.full(node_count, np.inf),
        inner_node_count=inner_node_count,
        expired_nodes=create_int32_array(node_count + 1),
        expired_inner_count=create_ref(),
    )


def grow_expiry_tree(tree: BoundExpiryTree, site_capacity: int) -> BoundExpiryTree:
    grown, leaf_expiry = create_expiry_tree(site_capacity), tree.expiry[tree.inner_node_count :]
    grown.expiry[: grown.inner_node_count] = -np.inf
    grown.expiry[grown.inner_node_count :][: len(leaf_expiry)] = leaf_expiry
    return grown


@kernel
def set_expiry(tree: BoundExpiryTree, site: int, expiry: float) -> None:
    """Set the expiry of `site`. It may decrease only if the last `collect_expired_sites` listed `site`."""
    tree.expiry[tree.inner_node_count + site] = expiry


@kernel
def expire_site(tree: BoundExpiryTree, site: int) -> None:
    """Make the next `collect_expired_sites` list `site`."""
    node = tree.inner_node_count + site
    while node >= 0 and tree.expiry[node] > -np.inf:
        tree.expiry[node] = -np.inf
        node = (node - 1) // _FANOUT


@kernel
def collect_expired_sites(tree: BoundExpiryTree, cumulative_drift: float) -> int:
    """List the sites whose expiry is below `cumulative_drift`, and return their count."""
    expiry, queue = tree.expiry, tree.expired_nodes
    # The previously listed sites have new expiries, so recompute their ancestors bottom-up.
    for index in range(tree.expired_inner_count[0] - 1, -1, -1):
        first_child, min_expiry = _FANOUT * queue[index] + 1, np.inf
        for child in range(_FANOUT):
            min_expiry = min(min_expiry, expiry[np.uint64(first_child + child)])
        expiry[queue[index]] = min_expiry
    queue[0], queue_start, queue_end = 0, 0, 1
    while queue_start < queue_end and queue[queue_start] < tree.inner_node_count:
        first_child = _FANOUT * queue[queue_start] + 1
        for child in range(_FANOUT):
            queue[np.uint64(queue_end)] = first_child + child
            queue_end += expiry[np.uint64(first_child + child)] < cumulative_drift
        queue_start += 1
    for index in range(queue_start, queue_end):
        queue[index] -= tree.inner_node_count
    tree.expired_inner_count[0] = queue_start
    return queue_end - queue_start


@kernel
def get_expired_site(tree: BoundExpiryTree, index: int) -> int:
    return int(tree.expired_nodes[tree.expired_inner_count[0] + index])
