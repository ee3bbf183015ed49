"""Repartitioning of overlapping shards into the cells of a k-d tree, so that each shard has few neighbors."""

from typing import NamedTuple

import numpy as np

from incluster.distributed.boundaries import BoundingBox, compute_bounding_box, compute_box_distance_matrix, embed_shard
from incluster.distributed.shards import (
    Delayed,
    EngineFactory,
    Shard,
    compute_delayed,
    concatenate_shards,
    delay_call,
    persist_delayed,
)
from incluster.metrics.embedding import Embedding
from incluster.runtime.arrays import Float64Array2D, Int32Array

_SAMPLES_PER_CELL = 256
"""The splits are chosen from a sample of this many points per cell."""


class SplitNode(NamedTuple):
    """Points are ordered along `axis` and then by row index, so that a split can also divide duplicate points."""

    axis: int
    value: float
    row: int
    left: SplitNode | None
    right: SplitNode | None


def repartition_shards(
    factory: EngineFactory, shards: list[Delayed], row_count: int
) -> tuple[list[Delayed], list[BoundingBox]]:
    """Return the same points in the same number of shards, with little overlap, and the shards' bounding boxes."""
    boxes = _compute_bounding_boxes(factory, shards)
    overlap_count = np.count_nonzero(np.triu(compute_box_distance_matrix(boxes) == 0, 1))
    if overlap_count <= len(shards) or len(boxes[0].low) == 0:
        return shards, boxes
    embedding, stride = boxes[0].embedding, max(row_count // (_SAMPLES_PER_CELL * len(shards)), 1)
    samples = [delay_call(_sample_shard, shard, stride) for shard in shards]
    (split_tree,) = persist_delayed(delay_call(_plan_splits, embedding, *samples))
    partitions = [delay_call(_partition_shard, embedding, shard, split_tree) for shard in shards]
    cells = [delay_call(concatenate_shards, *(parts[cell] for parts in partitions)) for cell in range(len(shards))]
    cells = persist_delayed(*cells)
    return cells, _compute_bounding_boxes(factory, cells)


def _compute_bounding_boxes(factory: EngineFactory, shards: list[Delayed]) -> list[BoundingBox]:
    return list(compute_delayed(*(delay_call(compute_bounding_box, factory, shard) for shard in shards)))


def _sample_shard(shard: Shard, stride: int) -> Shard:
    return shard.take_rows(np.arange(0, len(shard.rows), stride))


def _plan_splits(embedding: Embedding, *samples: Shard) -> SplitNode | None:
    sample = concatenate_shards(*samples)
    return _build_split_tree(embed_shard(embedding, sample), sample.rows, len(samples))


def _build_split_tree(points: Float64Array2D, rows: Int32Array, cell_count: int) -> SplitNode | None:
    """Divide `points` equally among `cell_count` cells. Each cell gets at least one."""
    if cell_count == 1:
        return None
    axis, left_cell_count = int(points.var(axis=0).argmax()), cell_count // 2
    left, right = np.split(np.lexsort((rows, points[:, axis])), [len(rows) * left_cell_count // cell_count])
    return SplitNode(
        axis,
        value=points[right[0], axis],
        row=rows[right[0]],
        left=_build_split_tree(points[left], rows[left], left_cell_count),
        right=_build_split_tree(points[right], rows[right], cell_count - left_cell_count),
    )


def _partition_shard(embedding: Embedding, shard: Shard, root: SplitNode) -> list[Shard]:
    """Return the points of `shard` in each cell of the split tree, from left to right."""
    embedded_points = embed_shard(embedding, shard)

    def partition_indices(indices: Int32Array, node: SplitNode | None) -> list[Shard]:
        if node is None:
            return [shard.take_rows(indices)]
        coordinates = embedded_points[indices, node.axis]
        is_left = (coordinates < node.value) | ((coordinates == node.value) & (shard.rows[indices] < node.row))
        return partition_indices(indices[is_left], node.left) + partition_indices(indices[~is_left], node.right)

    return partition_indices(np.arange(len(shard.rows), dtype=np.int32), root)
