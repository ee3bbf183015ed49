"""Best-first search of the old dendrogram for the merge candidates of a dirty cluster."""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.agglomerative.bounding_volumes import BoundingVolumes
from incluster.algorithms.agglomerative.methods import apply_lance_williams
from incluster.algorithms.agglomerative.online.height_bounds import HeightBounds, compute_height_lower_bound
from incluster.algorithms.agglomerative.online.nodes import NodeTable
from incluster.algorithms.agglomerative.online.replay_progress import (
    DIRTY,
    ReplayProgress,
    get_last_height,
    get_max_merge_height,
    is_active,
    is_future_node,
)
from incluster.algorithms.agglomerative.online.task_queue import (
    TASK_EVALUATE,
    TASK_MERGE,
    TASK_SEARCH,
    TASK_START,
    HeightBatch,
    TaskQueue,
    copy_pair,
    push_task,
    request_height,
)
from incluster.data_structures import stack
from incluster.data_structures.stack import Stack
from incluster.metrics.ranks import hash_int64
from incluster.runtime.arrays import Float64Array
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing

_LOOKAHEAD_FACTOR = 1.3
"""A search or small evaluation whose bound is within this factor of the current height runs without being queued."""
_MAX_EAGER_PAIRS = 2048
"""The maximum number of site pairs in a small evaluation, which is faster to run than to queue."""
_SAMPLE_SIZE = 1000


@cache_unboxing
class ReplayState(NamedTuple):
    """Every pair of a dirty cluster and an active cluster that could merge is covered by a task or by the batch."""

    nodes: NodeTable
    height_bounds: HeightBounds
    volumes: BoundingVolumes
    progress: ReplayProgress
    tasks: TaskQueue
    batch: HeightBatch
    tie_rtol: float  # Heights within this relative tolerance are tied, and the old merge takes precedence.
    # The state of the current search.
    node_stack: Stack
    expanded_nodes: Stack  # The future nodes whose children were visited, parents first.
    lower_bound: Float64Array  # Per visited node: a lower bound on the height of its merge with the query.


@kernel
def estimate_visited_fraction(replay: ReplayState) -> float:
    """Return the fraction of the subtrees that a search from a leaf cannot prune, in a fixed sample."""
    nodes, sequence, visited_count = replay.nodes, replay.progress.old_sequence, 0
    for index in range(_SAMPLE_SIZE):
        target = sequence.node[hash_int64(2 * index) % sequence.length[0]]
        query = nodes.leaf_of_site[
            nodes.lowest_rank_site[sequence.node[hash_int64(2 * index + 1) % sequence.length[0]]]
        ]
        bound = compute_height_lower_bound(replay.height_bounds, replay.volumes, nodes, query, target, True)
        visited_count += bound <= get_max_merge_height(replay.progress, nodes, target)
    return visited_count / _SAMPLE_SIZE


@kernel(inline=False)
def run_search_task(replay: ReplayState, kind: int, query: int, target: int, height: float) -> None:
    """Run any task but a merge. The evaluations needed at the current height are batched, and the rest are queued."""
    nodes, progress = replay.nodes, replay.progress
    if kind == TASK_EVALUATE and is_future_node(progress, nodes, target):
        progress.is_step_flagged[nodes.merge_index[target]] = 1
        return
    current_height = max(height, get_last_height(progress, nodes))
    replay.batch.query[0] = query
    if kind == TASK_EVALUATE or progress.status[target] != DIRTY:  # `register_dirty_cluster` covers dirty targets.
        stack.push_item(replay.node_stack, target)
    if kind == TASK_START:
        register_dirty_cluster(progress, query, replay.node_stack)
    while replay.node_stack.size[0]:
        replay.tasks.remaining_budget[0] -= 1
        _visit_node(replay, query, stack.pop_item(replay.node_stack), current_height)


@kernel
def register_dirty_cluster(progress: ReplayProgress, query: int, candidates: Stack) -> None:
    """Push the other dirty clusters onto `candidates`, then add `query` to `dirty_nodes`."""
    dirty_nodes, kept_count = progress.dirty_nodes, 0
    for node in dirty_nodes.items[: dirty_nodes.size[0]]:
        if progress.status[node] == DIRTY and node != query:
            stack.push_item(candidates, node)
            dirty_nodes.items[kept_count] = node
            kept_count += 1
    dirty_nodes.size[0] = kept_count
    stack.push_item(dirty_nodes, query)


@kernel
def _visit_node(replay: ReplayState, query: int, node: int, current_height: float) -> None:
    nodes, progress = replay.nodes, replay.progress
    is_future = is_future_node(progress, nodes, node)
    replay.lower_bound[node] = np.inf
    if not (is_future or is_active(progress, nodes, node)):
        return
    bound = compute_height_lower_bound(replay.height_bounds, replay.volumes, nodes, query, node, is_future)
    replay.lower_bound[node] = bound
    if bound > get_max_merge_height(progress, nodes, node):
        return
    if not is_future and replay.height_bounds.is_exact:
        push_task(replay.tasks, TASK_MERGE, query, node, bound, replay.tie_rtol)
    elif bound > current_height * (_LOOKAHEAD_FACTOR if is_future or _has_few_pairs(nodes, query, node) else 1.0):
        push_task(replay.tasks, TASK_SEARCH if is_future else TASK_EVALUATE, query, node, bound, 0.0)
    elif is_future:
        stack.push_item(replay.expanded_nodes, node)
        stack.push_item(replay.node_stack, nodes.left[node])
        stack.push_item(replay.node_stack, nodes.right[node])
    else:
        request_height(replay.batch, query, node)


@kernel
def _has_few_pairs(nodes: NodeTable, query: int, target: int) -> bool:
    return bool(float(nodes.site_count[query]) * nodes.site_count[target] <= _MAX_EAGER_PAIRS)


@kernel(inline=False)
def schedule_batch_results(replay: ReplayState) -> None:
    """Queue the merges of an evaluated batch, and an evaluation of each expanded node that could precede them."""
    nodes, progress, batch, query = replay.nodes, replay.progress, replay.batch, replay.batch.query[0]
    for index in range(batch.size[0]):
        node = batch.target[index]
        replay.lower_bound[node] = batch.height[index]
        if batch.height[index] <= get_max_merge_height(progress, nodes, node):
            task = push_task(replay.tasks, TASK_MERGE, query, node, batch.height[index], replay.tie_rtol)
            copy_pair(batch.farthest_pair[index], replay.tasks.farthest_pair[task])
    batch.size[0] = 0
    while replay.expanded_nodes.size[0]:
        node = stack.pop_item(replay.expanded_nodes)
        bound = compute_height_lower_bound(replay.height_bounds, replay.volumes, nodes, query, node, False)
        if not replay.height_bounds.is_exact:
            bound = max(bound, _combine_child_bounds(replay, query, node))
        replay.lower_bound[node] = bound
        if bound <= get_max_merge_height(progress, nodes, node):
            push_task(replay.tasks, TASK_EVALUATE, query, node, bound, 0.0)


@kernel
def _combine_child_bounds(replay: ReplayState, query: int, node: int) -> float:
    """Return the lower bound for `node` that the Lance-Williams formula derives from those of its children."""
    nodes, lower_bound = replay.nodes, replay.lower_bound
    left, right = nodes.left[node], nodes.right[node]
    sizes = nodes.weight[left], nodes.weight[right], nodes.weight[query]
    return apply_lance_williams(nodes.method_code, lower_bound[left], lower_bound[right], nodes.height[node], *sizes)
