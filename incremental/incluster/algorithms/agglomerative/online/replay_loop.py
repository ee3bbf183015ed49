"""The replay, which builds the new merge sequence while it advances a cursor through the old one.

A cluster that is active in the new sequence but not in the old one is *dirty*. The two closest clusters are either the
next old merge or a pair with a dirty cluster, which the task queue covers. This does not require reducibility.
"""

import numpy as np

from incluster.algorithms.agglomerative.bounding_volumes import set_leaf_volume
from incluster.algorithms.agglomerative.methods import CENTROID, COMPLETE
from incluster.algorithms.agglomerative.online.height_bounds import set_node_volume
from incluster.algorithms.agglomerative.online.neighbor_search import (
    ReplayState,
    run_search_task,
    schedule_batch_results,
)
from incluster.algorithms.agglomerative.online.nodes import NodeTable, add_leaf, merge_nodes, set_merge_sequence
from incluster.algorithms.agglomerative.online.replay_progress import (
    CLEAN,
    DIRTY,
    INVALID,
    MERGED,
    ReplayProgress,
    get_last_height,
    is_active,
    set_status,
)
from incluster.algorithms.agglomerative.online.task_queue import (
    TASK_EVALUATE,
    TASK_MERGE,
    TASK_START,
    copy_pair,
    push_task,
    remove_task,
    request_height,
)
from incluster.data_structures import free_list, heap, stack
from incluster.metrics.metric_space import MetricSpace, pair_precedes
from incluster.runtime.arrays import NONE, Float64Array, Int32Array
from incluster.runtime.jit import kernel

DONE, BUDGET_EXCEEDED, NEEDS_HEIGHTS, NEEDS_FARTHEST_PAIR, NEEDS_SCAN = range(5)
"""The statuses that `advance_replay` returns. After the last three, evaluate the batch and call it again.

For `NEEDS_SCAN` the batch has only a query, whose merge candidates the evaluator must queue.
"""


@kernel
def begin_replay(
    replay: ReplayState,
    space: MetricSpace,
    changed_sites: Int32Array,
    previous_multiplicity: Int32Array,
    site_weight: Float64Array,
) -> None:
    """Invalidate the old leaf of each site whose weight changed, and add a dirty leaf if the site is live."""
    nodes, progress = replay.nodes, replay.progress
    progress.cursor[0] = progress.new_sequence.size[0] = progress.dirty_nodes.size[0] = 0
    progress.marked_nodes.size[0] = 0
    for site in changed_sites:
        previous_weight = nodes.weight[nodes.leaf_of_site[site]] if previous_multiplicity[site] else 0.0
        if previous_weight == site_weight[site]:
            continue
        if previous_weight:
            set_status(progress, nodes, nodes.leaf_of_site[site], INVALID)
        if site_weight[site]:
            leaf = add_leaf(nodes, site, site_weight[site])
            set_leaf_volume(replay.volumes, space, leaf, site)
            _mark_dirty(replay, leaf)


@kernel
def advance_replay(replay: ReplayState, space: MetricSpace, uses_scan: bool) -> int:
    tasks, progress = replay.tasks, replay.progress
    while True:
        if replay.batch.size[0] or replay.expanded_nodes.size[0]:
            schedule_batch_results(replay)
        if 4 * tasks.heap.size[0] > 3 * len(tasks.kind):
            _remove_stale_tasks(replay)
        if tasks.remaining_budget[0] < 0:
            return BUDGET_EXCEEDED
        task, previous_cursor = _find_next_task(replay, space), progress.cursor[0]
        _advance_old_sequence(replay, space, task)
        if replay.batch.size[0]:
            return NEEDS_FARTHEST_PAIR
        if progress.cursor[0] > previous_cursor:
            continue
        if task == NONE:
            return DONE
        remove_task(tasks, task)
        if tasks.kind[task] == TASK_MERGE:
            _run_merge_task(replay, space, task)
        elif tasks.kind[task] == TASK_START and uses_scan:
            replay.batch.query[0] = tasks.query[task]
            return NEEDS_SCAN
        else:
            run_search_task(replay, tasks.kind[task], tasks.query[task], tasks.target[task], tasks.height[task])
        if replay.batch.size[0]:
            return NEEDS_HEIGHTS


@kernel
def finish_replay(progress: ReplayProgress, nodes: NodeTable) -> None:
    """Replace the old sequence with the new one, and release the invalid nodes."""
    old_sequence, new_order = progress.old_sequence, progress.new_sequence.items[: progress.new_sequence.size[0]]
    prefix_length, max_prefix_length = 0, min(len(new_order), old_sequence.length[0])
    while prefix_length < max_prefix_length and new_order[prefix_length] == old_sequence.node[prefix_length]:
        prefix_length += 1
    set_merge_sequence(old_sequence, nodes, new_order, prefix_length)
    nodes.parent[new_order[-1]] = NONE
    for node in progress.marked_nodes.items[: progress.marked_nodes.size[0]]:
        if progress.status[node] == INVALID:
            nodes.parent[node], nodes.serial[node] = NONE, 0
            free_list.release_slot(nodes.free_list, node)
        progress.status[node] = CLEAN


@kernel
def _mark_dirty(replay: ReplayState, node: int) -> None:
    old_sequence = replay.progress.old_sequence
    set_status(replay.progress, replay.nodes, node, DIRTY)
    push_task(replay.tasks, TASK_START, node, old_sequence.node[old_sequence.length[0] - 1], 0.0, 0.0)


@kernel
def _is_task_stale(replay: ReplayState, task: int) -> bool:
    tasks = replay.tasks
    if replay.progress.status[tasks.query[task]] != DIRTY:
        return True
    return bool(tasks.kind[task] == TASK_MERGE and not is_active(replay.progress, replay.nodes, tasks.target[task]))


@kernel
def _remove_stale_tasks(replay: ReplayState) -> None:
    """Compact the task queue. If it remains over half full, abort the replay by exhausting its budget."""
    tasks, task_heap = replay.tasks, replay.tasks.heap
    old_size, task_heap.size[0] = task_heap.size[0], 0
    for heap_index in range(old_size):  # The heap is rebuilt in place, and never extends past `heap_index`.
        task, key = task_heap.item[heap_index], task_heap.key[heap_index]
        if _is_task_stale(replay, task):
            free_list.release_slot(tasks.free_list, task)
        else:
            heap.set_key(task_heap, task, key)
    if 2 * task_heap.size[0] > len(tasks.kind):
        tasks.remaining_budget[0] = -1


@kernel
def _find_next_task(replay: ReplayState, space: MetricSpace) -> int:
    """Return the first task that is not stale, or `NONE`. In complete linkage, farthest pairs order tied merges."""
    tasks, task_heap, heap_indices = replay.tasks, replay.tasks.heap, replay.node_stack
    while task_heap.size[0] and _is_task_stale(replay, task_heap.item[0]):
        remove_task(tasks, task_heap.item[0])
    next_task = int(task_heap.item[0]) if task_heap.size[0] else NONE
    if _is_complete_linkage_merge(replay, next_task):
        stack.push_item(heap_indices, 0)
    while heap_indices.size[0]:  # The tied tasks form a subtree at the root of the heap.
        heap_index = stack.pop_item(heap_indices)
        if heap_index < task_heap.size[0] and task_heap.key[heap_index] == task_heap.key[0]:
            tasks.remaining_budget[0] -= 1
            stack.push_item(heap_indices, 2 * heap_index + 1)
            stack.push_item(heap_indices, 2 * heap_index + 2)
            task = task_heap.item[heap_index]
            is_valid_merge = tasks.kind[task] == TASK_MERGE and not _is_task_stale(replay, task)
            if is_valid_merge and _is_pair_before(space, tasks.farthest_pair[task], tasks.farthest_pair[next_task]):
                next_task = task
    return next_task


@kernel
def _is_complete_linkage_merge(replay: ReplayState, task: int) -> bool:
    return bool(task != NONE and replay.tasks.kind[task] == TASK_MERGE and replay.nodes.method_code == COMPLETE)


@kernel(inline=False)
def _is_pair_before(space: MetricSpace, pair: Int32Array, other_pair: Int32Array) -> bool:
    return pair_precedes(space, pair[0], pair[1], other_pair[0], other_pair[1])


@kernel
def _advance_old_sequence(replay: ReplayState, space: MetricSpace, task: int) -> None:
    """Advance the cursor until `task` is next, the task queue may have changed, or a tie needs a farthest pair."""
    nodes, progress, tasks, old_sequence = replay.nodes, replay.progress, replay.tasks, replay.progress.old_sequence
    task_key = np.inf if task == NONE else tasks.heap.key[0]
    compares_pairs = _is_complete_linkage_merge(replay, task)
    while True:
        _copy_merges_below(progress, task_key)
        step = progress.cursor[0]
        if step == old_sequence.length[0] or old_sequence.height[step] > task_key:
            return
        node = old_sequence.node[step]
        is_invalid = progress.status[nodes.left[node]] != CLEAN or progress.status[nodes.right[node]] != CLEAN
        if task != NONE and old_sequence.height[step] == task_key and not is_invalid:
            if compares_pairs and nodes.farthest_pair[node, 0] == NONE:
                request_height(replay.batch, nodes.left[node], nodes.right[node])
                return
            if not (compares_pairs and _is_pair_before(space, nodes.farthest_pair[node], tasks.farthest_pair[task])):
                return
        progress.cursor[0] += 1
        if not is_invalid:
            stack.push_item(progress.new_sequence, node)
        if progress.is_step_flagged[step]:
            progress.is_step_flagged[step] = 0
            _process_flagged_step(replay, node, is_invalid)
            return


@kernel
def _copy_merges_below(progress: ReplayProgress, height: float) -> None:
    old_sequence, new_sequence = progress.old_sequence, progress.new_sequence
    step, new_length, old_length = progress.cursor[0], new_sequence.size[0], old_sequence.length[0]
    while step < old_length and old_sequence.height[step] < height and not progress.is_step_flagged[step]:
        new_sequence.items[new_length] = old_sequence.node[step]
        step, new_length = step + 1, new_length + 1
    progress.cursor[0], new_sequence.size[0] = step, new_length


@kernel
def _process_flagged_step(replay: ReplayState, node: int, is_invalid: bool) -> None:
    """If the merge is invalid, mark its clean child dirty. Otherwise queue `node` as a target of each dirty cluster."""
    nodes, progress = replay.nodes, replay.progress
    if is_invalid:
        set_status(progress, nodes, node, INVALID)
        for child in (nodes.left[node], nodes.right[node]):
            if progress.status[child] == CLEAN:
                _mark_dirty(replay, child)
    else:
        for query in progress.dirty_nodes.items[: progress.dirty_nodes.size[0]]:
            push_task(replay.tasks, TASK_EVALUATE, query, node, 0.0, 0.0)


@kernel
def _run_merge_task(replay: ReplayState, space: MetricSpace, task: int) -> None:
    nodes, progress, tasks = replay.nodes, replay.progress, replay.tasks
    if nodes.free_list.allocated_count[0] == len(nodes.parent):
        tasks.remaining_budget[0] = -1
        return
    query, target, height = tasks.query[task], tasks.target[task], tasks.height[task]
    if nodes.method_code < CENTROID:  # Neither rounding nor `tie_rtol` may cause an inversion in a reducible method.
        height = max(height, get_last_height(progress, nodes))
    set_status(progress, nodes, query, MERGED)
    set_status(progress, nodes, target, MERGED)
    node = merge_nodes(nodes, space, query, target, height)
    copy_pair(tasks.farthest_pair[task], nodes.farthest_pair[node])
    set_node_volume(replay.volumes, nodes, node)
    stack.push_item(progress.new_sequence, node)
    _mark_dirty(replay, node)
