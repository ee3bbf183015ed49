"""The state of the new merge sequence relative to the old one during a replay."""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.agglomerative.online.nodes import MergeSequence, NodeTable
from incluster.data_structures import stack
from incluster.data_structures.stack import Stack
from incluster.runtime.arrays import NONE, Int8Array, Int64Ref, create_ref
from incluster.runtime.jit import kernel

CLEAN, DIRTY, MERGED, INVALID = range(4)
"""The status of a node.

- `CLEAN`: the same in both sequences.
- `DIRTY`: active only in the new sequence.
- `MERGED`: a child of a new merge, in which at least one child was dirty.
- `INVALID`: absent from the new sequence.
"""


class ReplayProgress(NamedTuple):
    """The merge height of any two clean, active clusters is at least that of the old merge at `cursor`."""

    old_sequence: MergeSequence
    cursor: Int64Ref
    is_step_flagged: Int8Array  # Per old merge: it may be invalid, or a dirty cluster must evaluate its union.
    new_sequence: Stack
    status: Int8Array  # Per node.
    marked_nodes: Stack  # The nodes that are not clean. The list is kept until the next replay, for the cuts.
    dirty_nodes: Stack  # The dirty clusters whose search has started. Some may have merged since.


def create_replay_progress(old_sequence: MergeSequence, node_capacity: int) -> ReplayProgress:
    merge_capacity = len(old_sequence.node)
    return ReplayProgress(
        old_sequence,
        cursor=create_ref(),
        is_step_flagged=np.zeros(merge_capacity, np.int8),
        new_sequence=stack.create_stack(merge_capacity),
        status=np.zeros(node_capacity, np.int8),
        marked_nodes=stack.create_stack(node_capacity),
        dirty_nodes=stack.create_stack(node_capacity),
    )


@kernel
def set_status(progress: ReplayProgress, nodes: NodeTable, node: int, status: int) -> None:
    if progress.status[node] == CLEAN:
        stack.push_item(progress.marked_nodes, node)
        if status != DIRTY and nodes.parent[node] != NONE:
            progress.is_step_flagged[nodes.merge_index[nodes.parent[node]]] = 1
    progress.status[node] = status


@kernel
def is_future_node(progress: ReplayProgress, nodes: NodeTable, node: int) -> bool:
    """Return whether `node` is an old merge that the cursor has not passed."""
    return bool(progress.status[node] == CLEAN and nodes.merge_index[node] >= progress.cursor[0])


@kernel
def is_active(progress: ReplayProgress, nodes: NodeTable, node: int) -> bool:
    """Return whether `node` is a root of the forest that the new sequence has built so far."""
    if progress.status[node] != CLEAN:
        return bool(progress.status[node] == DIRTY)
    parent, cursor = nodes.parent[node], progress.cursor[0]
    return bool(nodes.merge_index[node] < cursor and (parent == NONE or nodes.merge_index[parent] >= cursor))


@kernel
def get_max_merge_height(progress: ReplayProgress, nodes: NodeTable, node: int) -> float:
    """Return the height by which the old sequence either merges `node` or makes it dirty."""
    parent = nodes.parent[node]
    if progress.status[node] == DIRTY or parent == NONE:
        return np.inf
    return float(progress.old_sequence.running_max_height[nodes.merge_index[parent]])


@kernel
def get_last_height(progress: ReplayProgress, nodes: NodeTable) -> float:
    size = progress.new_sequence.size[0]
    return float(nodes.height[progress.new_sequence.items[size - 1]]) if size else 0.0
