"""The linkage methods and their Lance-Williams formulas.

Clusters are compared by *cost*: the height of their merge, or its square for the methods that have centroids.
A cluster's *size* is the total weight of its points.
"""

import math
from typing import NamedTuple

from incluster.errors import InputError
from incluster.metrics.base import Metric
from incluster.metrics.formulas import EUCLIDEAN
from incluster.runtime.arrays import Float64Array
from incluster.runtime.jit import kernel

SINGLE, COMPLETE, AVERAGE, WEIGHTED, WARD_D, WARD, CENTROID, MEDIAN = range(8)

MIN_MASS = 1e-300
"""A member's *mass* is its weight in a mean over its cluster: the product of the merge fractions above it.

It must not underflow to 0, which would cancel an infinite distance.
"""


class LinkageMethod(NamedTuple):
    name: str
    code: int

    @property
    def has_centroids(self) -> bool:
        """Whether sizes and centroids determine all costs. Such a method requires Euclidean distance."""
        return self.code in (WARD, CENTROID, MEDIAN)

    @property
    def multiplies_weights(self) -> bool:
        """Whether costs are proportional to the weights."""
        return self.code in (WARD, WARD_D)

    @property
    def is_reducible(self) -> bool:
        """Whether a union is never nearer to a third cluster than both its children are, so heights are monotonic."""
        return self.code not in (CENTROID, MEDIAN)


_METHOD_CODES = {
    "single": SINGLE,
    "complete": COMPLETE,
    "average": AVERAGE,
    "weighted": WEIGHTED,
    "ward.D": WARD_D,
    "ward": WARD,
    "centroid": CENTROID,
    "median": MEDIAN,
}
_CANONICAL_NAMES = {name: name for name in _METHOD_CODES} | {"mcquitty": "weighted", "ward.D2": "ward"}


def parse_method(method: str) -> LinkageMethod:
    """Return the method that SciPy or R calls `method`, or raise `InputError`."""
    if not isinstance(method, str) or method not in _CANONICAL_NAMES:
        raise InputError(f"unknown linkage method {method!r}; expected one of {', '.join(_METHOD_CODES)}")
    return LinkageMethod(_CANONICAL_NAMES[method], _METHOD_CODES[_CANONICAL_NAMES[method]])


def resolve_method(method: str, metric: Metric) -> LinkageMethod:
    """Parse `method`, and raise `InputError` if it is undefined under `metric`."""
    resolved = parse_method(method)
    if resolved.has_centroids and metric.kind != EUCLIDEAN:
        raise InputError(
            f"{method} linkage needs metric euclidean, not {metric.name}; "
            "single, complete, average, weighted and ward.D accept any metric"
        )
    return resolved


@kernel
def compute_size_factor(method_code: int, size_a: float, size_b: float) -> float:
    """Return the cost between two sites or centroids of these sizes, relative to that between two single points."""
    return 2 * size_a * size_b / (size_a + size_b) if method_code in (WARD, WARD_D) else 1.0


@kernel
def distance_to_cost(method_code: int, distance: float) -> float:
    """Return the cost between two single points."""
    return distance * distance if method_code in (WARD, CENTROID, MEDIAN) else distance


@kernel
def compute_merge_fractions(method_code: int, size_a: float, size_b: float) -> tuple[float, float]:
    """Return the weights of two clusters in the centroid of their union, or in a mean over it."""
    if method_code in (WEIGHTED, MEDIAN):
        return 0.5, 0.5
    return size_a / (size_a + size_b), size_b / (size_a + size_b)


@kernel
def accumulate_mean_distances(means: Float64Array, mass: float, distances: Float64Array) -> None:
    """Add one member's `distances` to the elementwise mass-weighted `means` of its cluster."""
    for index in range(len(means)):
        means[index] += mass * distances[index]


@kernel
def apply_lance_williams(
    method_code: int, cost_ac: float, cost_bc: float, cost_ab: float, size_a: float, size_b: float, size_c: float
) -> float:
    """Return the cost between cluster c and the union of the two closest clusters, a and b."""
    if method_code == SINGLE:
        return min(cost_ac, cost_bc)
    if method_code == COMPLETE or cost_ab == math.inf:
        return max(cost_ac, cost_bc)
    if method_code in (WARD, WARD_D):
        scale = 1 / (size_a + size_b + size_c)  # Scaling first prevents overflow in the products of large costs.
        return (size_a + size_c) * scale * cost_ac + (size_b + size_c) * scale * cost_bc - size_c * scale * cost_ab
    fraction_a, fraction_b = compute_merge_fractions(method_code, size_a, size_b)
    mean = fraction_a * cost_ac + fraction_b * cost_bc
    return mean if method_code in (AVERAGE, WEIGHTED) else mean - fraction_a * fraction_b * cost_ab
