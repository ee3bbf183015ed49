"""The pending tasks of a replay's dirty clusters, ordered by the lowest height at which each can affect a merge."""

from typing import NamedTuple

import numpy as np

from incluster.data_structures import free_list, heap
from incluster.data_structures.free_list import FreeList
from incluster.data_structures.heap import IndexedHeap
from incluster.runtime.arrays import Float64Array, Int32Array, Int32Array2D, Int64Ref, create_int32_array, create_ref
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing

TASK_START, TASK_SEARCH, TASK_EVALUATE, TASK_MERGE = range(4)
"""The kinds of task.

- `TASK_START`: search all clusters for merge candidates of the query.
- `TASK_SEARCH`: search the target's subtree.
- `TASK_EVALUATE`: compute the merge height of the query and the target.
- `TASK_MERGE`: merge the query and the target.
"""

_TASK_COST = 4
"""In node visits."""


class TaskQueue(NamedTuple):
    """Any task but a merge is keyed just below its height, so all competing candidates are known before a merge."""

    remaining_budget: Int64Ref  # In node visits. The replay aborts when it is negative.
    heap: IndexedHeap
    free_list: FreeList
    # Per task.
    kind: Int32Array
    query: Int32Array
    target: Int32Array
    height: Float64Array
    farthest_pair: Int32Array2D


@cache_unboxing
class HeightBatch(NamedTuple):
    """A request for the merge heights of one query cluster with several targets, and the buffers for the results."""

    query: Int64Ref
    size: Int64Ref
    # Per target.
    target: Int32Array
    height: Float64Array
    farthest_pair: Int32Array2D  # Two sites, in complete linkage.


def create_task_queue(capacity: int) -> TaskQueue:
    return TaskQueue(
        remaining_budget=create_ref(),
        heap=heap.create_heap(capacity),
        free_list=free_list.grow_free_list(free_list.create_free_list(), capacity),
        kind=create_int32_array(capacity),
        query=create_int32_array(capacity),
        target=create_int32_array(capacity),
        height=np.zeros(capacity),
        farthest_pair=np.zeros((capacity, 2), np.int32),
    )


def create_height_batch(capacity: int) -> HeightBatch:
    return HeightBatch(
        query=create_ref(),
        size=create_ref(),
        target=create_int32_array(capacity),
        height=np.zeros(capacity),
        farthest_pair=np.zeros((capacity, 2), np.int32),
    )


@kernel(inline=False)
def push_task(tasks: TaskQueue, kind: int, query: int, target: int, height: float, tie_rtol: float) -> int:
    """Add a task and return its index. A merge is ordered after the old merges up to `height * (1 + tie_rtol)`."""
    tasks.remaining_budget[0] -= _TASK_COST
    if tasks.free_list.allocated_count[0] == len(tasks.kind):
        tasks.remaining_budget[0] = -1
        return 0
    task = free_list.allocate_slot(tasks.free_list)
    tasks.kind[task], tasks.query[task], tasks.target[task], tasks.height[task] = kind, query, target, height
    if kind != TASK_MERGE:
        height = np.nextafter(height, -np.inf)
    elif tie_rtol:
        height = np.nextafter(height * (1 + tie_rtol), np.inf)
    heap.set_key(tasks.heap, task, height)
    return task


@kernel
def remove_task(tasks: TaskQueue, task: int) -> None:
    heap.discard_item(tasks.heap, task)
    free_list.release_slot(tasks.free_list, task)


@kernel
def request_height(batch: HeightBatch, query: int, target: int) -> None:
    batch.query[0], batch.target[batch.size[0]] = query, target
    batch.size[0] += 1


@kernel
def copy_pair(source: Int32Array, destination: Int32Array) -> None:
    destination[0], destination[1] = source[0], source[1]
