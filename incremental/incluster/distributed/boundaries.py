"""Pruning by bounding boxes: which pairs of shards, and which of their points, can be within a given distance.

The boxes bound the embedded points, so they can only exclude pairs. A Python metric has no embedding: its boxes have
dimension 0, and all are at distance 0 from one another.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from incluster.distributed.shards import Delayed, EngineFactory, Shard, delay_call
from incluster.metrics.embedding import Embedding
from incluster.metrics.formulas import PYTHON_METRIC
from incluster.metrics.metric_space import create_metric_space, embed_sites
from incluster.metrics.norms import L1, L2, L_INF
from incluster.runtime.arrays import Float64Array, Float64Array2D

_NORM_ORDER = {L1: 1, L2: 2, L_INF: np.inf}


class BoundingBox(NamedTuple):
    embedding: Embedding
    low: Float64Array
    high: Float64Array

    def compute_distances(self, low: Float64Array2D, high: Float64Array2D) -> Float64Array:
        """Return the distance to each box whose corners are a row of `low` and of `high`."""
        separations = np.maximum(np.maximum(low - self.high, self.low - high), 0)
        return np.asarray(np.linalg.norm(separations, _NORM_ORDER[self.embedding.norm], axis=1))


def compute_bounding_box(factory: EngineFactory, shard: Shard) -> BoundingBox:
    metric = factory.create_metric()
    embedding = Embedding(metric.kind, metric.power, shard.points.shape[1])
    embedded_points = embed_shard(embedding, shard)
    return BoundingBox(embedding, embedded_points.min(axis=0), embedded_points.max(axis=0))


def compute_box_distance_matrix(boxes: list[BoundingBox]) -> Float64Array2D:
    low, high = np.array([box.low for box in boxes]), np.array([box.high for box in boxes])
    return np.array([box.compute_distances(low, high) for box in boxes])


def iter_boundary_pairs(
    shards: list[Delayed], boxes: list[BoundingBox], radii: Float64Array2D
) -> Iterator[tuple[Delayed, Delayed]]:
    """For each pair of shards, yield the points that may be within `radii[first, second]` of the other shard."""
    for first, box_distances in enumerate(compute_box_distance_matrix(boxes)):
        for second, box_distance in enumerate(box_distances[first + 1 :].tolist(), first + 1):
            search_radius = boxes[first].embedding.to_search_radius(radii[first, second])
            if box_distance <= search_radius:
                # Each shard is filtered on its own worker, so that only its boundary points are transferred.
                yield (
                    delay_call(_select_boundary_points, shards[first], boxes[second], search_radius),
                    delay_call(_select_boundary_points, shards[second], boxes[first], search_radius),
                )


def find_point_nearest_box(shard: Shard, box: BoundingBox) -> Float64Array:
    return np.array(shard.points[_compute_distances_to_box(shard, box).argmin()])


def embed_shard(embedding: Embedding, shard: Shard) -> Float64Array2D:
    if embedding.kind == PYTHON_METRIC or embedding.embedded_dimension == 0:
        return np.zeros((len(shard.rows), 0))
    space = create_metric_space(*embedding)._replace(coords64=np.require(shard.points, requirements=["C", "W"]))
    return embed_sites(space, np.arange(len(shard.rows), dtype=np.int32), embedding.embedded_dimension)


def _select_boundary_points(shard: Shard, box: BoundingBox, search_radius: float) -> Shard:
    is_near = _compute_distances_to_box(shard, box) <= search_radius
    return shard if is_near.all() else shard.take_rows(np.flatnonzero(is_near))


def _compute_distances_to_box(shard: Shard, box: BoundingBox) -> Float64Array:
    embedded_points = embed_shard(box.embedding, shard)
    return box.compute_distances(embedded_points, embedded_points)
