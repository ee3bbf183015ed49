"""Müllner's generic algorithm on a k-d tree of centroids, which is rebuilt for each round."""

import numpy as np

from incluster.algorithms.agglomerative.bounding_volumes import (
    BoundingVolumes,
    create_bounding_volumes,
    merge_volumes,
    set_leaf_volume,
)
from incluster.algorithms.agglomerative.bulk.centroid_tree import (
    CentroidTree,
    SearchBuffers,
    build_centroid_tree,
    create_search_buffers,
    find_nearest_cluster,
    remove_centroid,
    store_centroid,
)
from incluster.algorithms.agglomerative.bulk.merge_candidate_queue import (
    build_tournament,
    get_min_slot,
    is_candidate_current,
    merge_with_candidate,
    update_tournament,
)
from incluster.algorithms.agglomerative.bulk.merge_forest import MergeForest, count_roots
from incluster.algorithms.agglomerative.methods import COMPLETE, compute_merge_fractions
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import Int32Array
from incluster.runtime.jit import kernel
from incluster.runtime.workers import Workers

_SAMPLE_SIZE = 32
_SEARCHES_PER_SLOT = 3
_SLOTS_PER_TASK = 4096
_WORK_PER_CALL = 4e5
"""The work after which a kernel returns to Python, so that `KeyboardInterrupt` can be raised."""


def build_leaf_volumes(forest: MergeForest, space: MetricSpace) -> BoundingVolumes:
    volumes = create_bounding_volumes(
        space, len(space.rank), len(forest.site_count), has_boxes=forest.method_code == COMPLETE
    )
    _set_leaf_volumes(volumes, space, forest.site)
    return volumes


def merge_until_count(
    forest: MergeForest,
    space: MetricSpace,
    volumes: BoundingVolumes,
    target_count: int,
    budget: float,
    workers: Workers,
) -> bool:
    """Merge until `target_count` clusters remain. Return False if the estimated or actual work exceeds `budget`."""
    tree = build_centroid_tree(forest, space, volumes)
    buffers, slots = create_search_buffers(tree), np.arange(len(tree.leaf_and_lane), dtype=np.int32)
    sample = slots[:: len(slots) // _SAMPLE_SIZE + 1].copy()
    if _find_nearest_clusters(tree, sample, buffers) / len(sample) * len(slots) * _SEARCHES_PER_SLOT > budget:
        return False

    def search_range(start: int, stop: int) -> int:
        return _find_nearest_clusters(tree, slots[start:stop], create_search_buffers(tree))

    budget -= sum(workers.map_ranges(search_range, len(slots), _SLOTS_PER_TASK))
    build_tournament(tree.queue)
    while count_roots(forest) > target_count and budget > 0:
        budget -= _merge_within_budget(tree, target_count, min(float(budget), _WORK_PER_CALL), buffers)
    return count_roots(forest) == target_count


@kernel
def _set_leaf_volumes(volumes: BoundingVolumes, space: MetricSpace, sites: Int32Array) -> None:
    for leaf, site in enumerate(sites):
        set_leaf_volume(volumes, space, leaf, site)


@kernel(nogil=True)
def _find_nearest_clusters(tree: CentroidTree, slots: Int32Array, buffers: SearchBuffers) -> int:
    work = 0
    for slot in slots:
        work += find_nearest_cluster(tree, slot, buffers)
    return work


@kernel
def _merge_within_budget(tree: CentroidTree, target_count: int, budget: float, buffers: SearchBuffers) -> int:
    forest, queue, work = tree.forest, tree.queue, 0
    while count_roots(forest) > target_count and work < budget:
        slot = get_min_slot(queue)
        if is_candidate_current(queue, slot):
            left, right = queue.cluster[slot], queue.neighbor_cluster[slot]
            remove_centroid(tree, queue.neighbor_slot[slot])
            merge_with_candidate(queue, forest, slot)
            fractions = compute_merge_fractions(forest.method_code, forest.weight[left], forest.weight[right])
            merge_volumes(tree.volumes, queue.cluster[slot], left, right, fractions[1])
            store_centroid(tree, slot)
        work += find_nearest_cluster(tree, slot, buffers)
        update_tournament(queue, slot)
    return work
