"""A test for data on which a k-d tree prunes in any dimension, because a few axes dominate the distances.

A column of timestamps beside standardized features is the typical case. It is also the worst for matrix products,
whose rounding error is relative to the largest range.
"""

import numpy as np

from incluster.metrics.embedding import Embedding
from incluster.metrics.metric_space import MetricSpace, embed_sites
from incluster.runtime.arrays import Int32Array

_DOMINANT_AXIS_COUNT = 4
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 32, 128


def estimate_unpruned_fraction(embedding: Embedding, space: MetricSpace, sites: Int32Array) -> float:
    """Estimate the fraction of `sites` that a nearest-neighbor search must visit if only the widest axes prune.

    The nearest neighbor is about as far away as a random site is along all the other axes.
    """
    if len(sites) < _MIN_SAMPLE_SIZE:
        return 1.0
    sampled_sites = np.random.default_rng(0).choice(sites, min(len(sites), _MAX_SAMPLE_SIZE), replace=False)
    sample = embed_sites(space, sampled_sites, embedding.embedded_dimension)
    differences = np.abs(np.diff(sample, axis=0))
    dominant_axes, other_axes = np.split(np.argsort(-differences.sum(axis=0)), [_DOMINANT_AXIS_COUNT])
    points, (first, second) = sample[:, dominant_axes], np.triu_indices(len(sample), 1)
    with np.errstate(all="ignore"):
        radius = np.median(np.linalg.norm(differences[:, other_axes], embedding.power, axis=1))
        return float(np.mean(np.linalg.norm(points[first] - points[second], embedding.power, axis=1) <= radius))
