"""The distance of two sparse rows in terms of their *masses* and their *overlap*, which only shared columns add to.

Each entry has a positive *weight*. Under a squared norm, its mass is its square and an overlap is a sum of products of
weights. Otherwise its mass is its weight, and an overlap is a sum of minima. In both cases, the *difference*
mass(x) + mass(y) - 2 · overlap(x, y) is a lower bound on a function of the distance:

    Euclidean   |value|, squared          distance²
    cosine      |value| / norm, squared   2 · distance
    Manhattan   |value|                   distance
    Jaccard     1                         distance / (2 - distance) · (mass(x) + mass(y))
"""

import math
from typing import NamedTuple

from incluster.metrics.formulas import COSINE, EUCLIDEAN, JACCARD
from incluster.metrics.sparse_formulas import SparseRow
from incluster.runtime.jit import kernel

_RELATIVE_ERROR = 1e-6
"""This covers the rounding of sums of up to 2³¹ terms."""
_UNDERFLOW_ERROR = 1e-290


class OverlapBound(NamedTuple):
    """A site is within the radius of a query only if `mass_factor · site mass + offset ≤ overlap`."""

    is_squared: bool
    mass_factor: float
    offset: float


@kernel
def has_squared_norm(kind: int) -> bool:
    return kind in (EUCLIDEAN, COSINE)


@kernel
def measure_row(kind: int, row: SparseRow) -> tuple[float, float]:
    """Return the mass of `row`, and the `scale` of its weights."""
    mass = 0.0
    for value in row.values:
        mass += compute_overlap(has_squared_norm(kind), to_weight(kind, value, 1.0), to_weight(kind, value, 1.0))
    return (1.0, 1 / math.sqrt(mass)) if kind == COSINE else (mass, 1.0)


@kernel
def to_weight(kind: int, value: float, scale: float) -> float:
    return 1.0 if kind == JACCARD else abs(value) * scale


@kernel
def compute_overlap(is_squared: bool, weight: float, other_weight: float) -> float:
    """Return the overlap in one column. That of an entry with itself is its mass."""
    return weight * other_weight if is_squared else min(weight, other_weight)


@kernel
def create_overlap_bound(kind: int, query_mass: float, radius: float) -> OverlapBound:
    max_difference, mass_factor = radius, 0.5 - _RELATIVE_ERROR
    if kind == JACCARD:
        max_difference, mass_factor = 0.0, mass_factor - min(radius, 1.0) / (2 - min(radius, 1.0)) / 2
    elif has_squared_norm(kind):
        max_difference = radius * (radius if kind == EUCLIDEAN else 2.0)
    offset = mass_factor * query_mass - max_difference * (0.5 + _RELATIVE_ERROR) - _UNDERFLOW_ERROR
    return OverlapBound(has_squared_norm(kind), mass_factor, offset)


@kernel
def compute_required_overlap(bound: OverlapBound, site_mass: float, skipped_mass: float) -> float:
    """Return the overlap that a site needs outside some entries of the query, whose mass is `skipped_mass`."""
    if bound.is_squared:  # By the Cauchy-Schwarz inequality.
        max_skipped_overlap = math.sqrt(skipped_mass + _UNDERFLOW_ERROR) * math.sqrt(site_mass + _UNDERFLOW_ERROR)
    else:
        max_skipped_overlap = min(skipped_mass, site_mass)
    return bound.mass_factor * site_mass + bound.offset - max_skipped_overlap


@kernel
def compute_min_required_overlap(bound: OverlapBound, min_mass: float, skipped_mass: float) -> float:
    """Minimize `compute_required_overlap`, which is convex, over the site masses of at least `min_mass`."""
    if bound.mass_factor <= 0:
        return -math.inf
    best_mass = (skipped_mass + _UNDERFLOW_ERROR) / (2 * bound.mass_factor) ** 2 if bound.is_squared else skipped_mass
    return compute_required_overlap(bound, max(best_mass, min_mass), skipped_mass)
