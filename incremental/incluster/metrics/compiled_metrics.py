"""The metrics that have a kernel."""

import math
from typing import Any

import numpy as np

from incluster.metrics import formulas, metric_space
from incluster.metrics.base import Metric, Points
from incluster.metrics.sparse_rows import SparseRows
from incluster.runtime.arrays import Float64Array

COMPILED_METRICS = {
    "euclidean": (formulas.EUCLIDEAN, 2.0),
    "cityblock": (formulas.MANHATTAN, 1.0),
    "chebyshev": (formulas.CHEBYSHEV, math.inf),
    "cosine": (formulas.COSINE, 2.0),
    "haversine": (formulas.HAVERSINE, 2.0),
    "hamming": (formulas.HAMMING, 2.0),
    "jaccard": (formulas.JACCARD, 2.0),
    "canberra": (formulas.CANBERRA, 1.0),
}


class CompiledMetric(Metric):
    def __init__(self, name: str, kind: int, power: float) -> None:
        super().__init__(name)
        self.kind, self.power = kind, power

    def compute_distances(self, point: Any, others: Points) -> Float64Array:
        if isinstance(others, SparseRows):
            return others.compute_distances(self.kind, point)
        space = metric_space.create_metric_space(self.kind, self.power, len(point))
        space = space._replace(coords64=np.ascontiguousarray(others, np.float64))
        distances = np.empty(len(others))
        sites = np.arange(len(others), dtype=np.int32)
        metric_space.compute_point_distances(space, np.ascontiguousarray(point, np.float64), sites, distances)
        return distances
