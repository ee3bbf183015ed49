"""The metrics under which a mean of points is meaningful, and the triangle inequality that each satisfies."""

from typing import NamedTuple

from incluster.errors import PointError
from incluster.metrics.base import Metric
from incluster.metrics.compiled_metrics import CompiledMetric
from incluster.metrics.formulas import MINKOWSKI
from incluster.metrics.python_metrics import SciPyMetric
from incluster.runtime.arrays import Float64Array

MIN_RESULTANT_LENGTH = 1e-12
"""If the mean of unit vectors is shorter, its direction is rounding error, and there is no spherical mean."""
MAX_MEDOID_DISTANCE = 1e290
"""A greater distance, such as infinity, counts as this value in a medoid's sum, so that the sum is finite."""
MAX_MEDOID_TERM = 2e299
"""Likewise for the product of a distance and a weight. No number of copies reaches it."""

_RELATIVE_ERROR = 1e-6


class TriangleInequality(NamedTuple):
    """`distance ** exponent` satisfies the triangle inequality, to within `absolute_error` and a relative error."""

    exponent: float = 1.0
    absolute_error: float = 1e-150

    def is_sum_below(self, first: float, second: float, limit: float) -> bool:
        """Return whether two consecutive distances, `first` and `second`, certainly span less than `limit`."""
        total = first**self.exponent + second**self.exponent
        return bool(total * (1 + _RELATIVE_ERROR) + self.absolute_error < limit**self.exponent)


_INEQUALITIES = {
    "braycurtis": None,
    "canberra": TriangleInequality(),
    "chebyshev": TriangleInequality(),
    "cityblock": TriangleInequality(),
    "correlation": TriangleInequality(0.5, 1e-6),
    "cosine": TriangleInequality(0.5, 1e-6),
    "euclidean": TriangleInequality(),
    "haversine": TriangleInequality(1.0, 1e-9),
    "jensenshannon": TriangleInequality(1.0, 1e-6),
    "mahalanobis": TriangleInequality(),
    "minkowski": None,  # It depends on p.
    "seuclidean": TriangleInequality(),
    "sqeuclidean": TriangleInequality(0.5),
}


def has_centroids(metric: Metric) -> bool:
    """A user's function has none, since its coordinates may be categories or angles."""
    return isinstance(metric, CompiledMetric | SciPyMetric) and metric.name in _INEQUALITIES


def get_triangle_inequality(metric: Metric) -> TriangleInequality | None:
    """Return None if none is known. The metric must have centroids."""
    return TriangleInequality(min(metric.power, 1.0)) if metric.kind == MINKOWSKI else _INEQUALITIES[metric.name]


def has_defined_distances(metric: Metric, centroid: Float64Array) -> bool:
    """Return False for a centroid that is not a valid point, such as the zero vector under cosine."""
    try:
        metric.validate_points(centroid[None])
    except PointError:
        return False
    return True
