"""The nearest clean clusters of each scanned cluster, which spare most unions a scan of all clusters.

Under a reducible method, a union of clusters outside a shortlist is no nearer than the nearest of them. So a cluster
that contains no member of the shortlist stays above its `outer_height` for the rest of the replay.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.agglomerative.methods import CENTROID, COMPLETE, compute_merge_fractions
from incluster.algorithms.agglomerative.online.nodes import NodeTable
from incluster.algorithms.agglomerative.online.replay_progress import CLEAN, ReplayProgress, is_active
from incluster.data_structures import stack
from incluster.data_structures.dirty_set import DirtySet, clear_dirty_set, create_dirty_set, mark_dirty
from incluster.data_structures.stack import Stack
from incluster.runtime.arrays import Float64Array, Int32Array, create_int32_array
from incluster.runtime.jit import kernel

_SAMPLE_SIZE = 32
"""A shortlist has about one in this many clusters."""


class Shortlists(NamedTuple):
    scanned_nodes: DirtySet  # In this replay.
    pool: Stack
    # Per scanned node.
    start: Int32Array
    stop: Int32Array
    outer_height: Float64Array
    # Scratch space.
    inherited: DirtySet


def create_shortlists(node_capacity: int) -> Shortlists:
    return Shortlists(
        scanned_nodes=create_dirty_set(node_capacity),
        pool=stack.create_stack(node_capacity),
        start=create_int32_array(node_capacity),
        stop=create_int32_array(node_capacity),
        outer_height=np.zeros(node_capacity),
        inherited=create_dirty_set(node_capacity),
    )


@kernel
def clear_shortlists(shortlists: Shortlists) -> None:
    clear_dirty_set(shortlists.scanned_nodes)
    shortlists.pool.size[0] = 0


@kernel
def choose_outer_height(lower_bounds: Float64Array) -> float:
    height = np.inf
    for index in range(0, len(lower_bounds), len(lower_bounds) // _SAMPLE_SIZE + 1):
        height = min(height, lower_bounds[index])
    return height if height < np.inf else 0.0


@kernel
def record_shortlist(
    shortlists: Shortlists, query: int, targets: Int32Array, lower_bounds: Float64Array, outer_height: float
) -> None:
    """Store the `targets` below `outer_height`. If the pool may lack capacity, store an empty list for height 0."""
    pool = shortlists.pool
    size = shortlists.start[query] = pool.size[0]
    if size + len(targets) < len(pool.items):
        for index, target in enumerate(targets):
            pool.items[size] = target
            size += lower_bounds[index] < outer_height
    else:
        outer_height = 0.0
    pool.size[0], shortlists.stop[query], shortlists.outer_height[query] = size, size, outer_height
    mark_dirty(shortlists.scanned_nodes, query)


@kernel
def inherit_outer_height(shortlists: Shortlists, nodes: NodeTable, query: int, current_height: float) -> float:
    """Return the height that the shortlists of the children of `query` guarantee, or 0 if it needs a full scan.

    No two active clusters are nearer than `current_height`, which covers a child that was not scanned.
    """
    is_scanned, left, right = shortlists.scanned_nodes.is_member, nodes.left[query], nodes.right[query]
    if nodes.method_code >= CENTROID or nodes.site_count[query] == 1 or is_scanned[query]:
        return 0.0
    left_height = max(shortlists.outer_height[left] if is_scanned[left] else 0.0, current_height)
    right_height = max(shortlists.outer_height[right] if is_scanned[right] else 0.0, current_height)
    if nodes.method_code == COMPLETE:
        return float(max(left_height, right_height))
    fractions = compute_merge_fractions(nodes.method_code, nodes.weight[left], nodes.weight[right])
    return float(fractions[0] * left_height + fractions[1] * right_height)  # Also a lower bound in Ward linkage.


@kernel
def list_inherited_clusters(shortlists: Shortlists, nodes: NodeTable, progress: ReplayProgress, query: int) -> None:
    """Set `inherited` to the clean active clusters that contain a member of a shortlist of a child of `query`."""
    clear_dirty_set(shortlists.inherited)
    for child in (nodes.left[query], nodes.right[query]):
        if shortlists.scanned_nodes.is_member[child]:
            for member in shortlists.pool.items[shortlists.start[child] : shortlists.stop[child]]:
                node = member
                while progress.status[node] == CLEAN and not is_active(progress, nodes, node):
                    node = nodes.parent[node]
                if progress.status[node] == CLEAN:
                    mark_dirty(shortlists.inherited, node)
