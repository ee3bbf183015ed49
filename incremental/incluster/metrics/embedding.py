"""Each compiled metric embeds its points in a space where an L1, L2 or L∞ distance bounds the true distance.

Spatial indexes see only embedded points. They may prune a pair, and leave every other pair to the exact formula.
A *reduced distance* is the distance between embedded points, squared if the norm is L2.
"""

import math
from typing import NamedTuple

import numpy as np

from incluster.metrics.formulas import (
    BIT_HAMMING,
    CANBERRA,
    CHEBYSHEV,
    COSINE,
    EARTH_RADIUS_KM,
    EUCLIDEAN,
    HAMMING,
    HAVERSINE,
    JACCARD,
    MANHATTAN,
    RADIANS_PER_DEGREE,
    SPARSE,
)
from incluster.metrics.norms import L1, L2, L_INF, to_reduced_distance
from incluster.runtime.arrays import Float64Array, Float64Array2D
from incluster.runtime.jit import kernel

_INVERSE_POWER = {L1: 1.0, L2: 0.5, L_INF: 0.0}
_NORM_KINDS = EUCLIDEAN, MANHATTAN, CHEBYSHEV
_SQUARED_NORM_KINDS = COSINE, JACCARD, HAMMING
_UNEMBEDDED_KINDS = BIT_HAMMING, SPARSE
"""These embed in 0 dimensions, and their own indexes take a true distance as the search radius."""


class Embedding(NamedTuple):
    kind: int
    power: float
    dimension: int  # Of the original points.

    @property
    def embedded_dimension(self) -> int:
        return 3 if self.kind == HAVERSINE else 0 if self.kind in _UNEMBEDDED_KINDS else self.dimension

    @property
    def norm(self) -> int:
        return min(_INVERSE_POWER, key=lambda norm: abs(_INVERSE_POWER[norm] - 1 / self.power))

    def to_search_radius(self, radius: float) -> float:
        """Return an upper bound, rounding included, on the embedded distance of two points within `radius`."""
        if self.kind in _UNEMBEDDED_KINDS:
            return radius
        absolute_error = 1e-12  # These embedded points are rounded, and have a norm of at most 1.
        if self.kind in (COSINE, JACCARD):  # The Jaccard distance is at least the cosine distance of the sets.
            search_radius = math.sqrt(2 * radius)
        elif self.kind == HAVERSINE:
            search_radius = 2 * math.sin(min(radius / EARTH_RADIUS_KM, math.pi) / 2)
        elif self.kind == HAMMING:
            search_radius = math.sqrt(radius * self.dimension)
        elif self.kind == CANBERRA:
            search_radius = radius
        else:
            search_radius = radius * self.dimension ** max(_INVERSE_POWER[self.norm] - 1 / self.power, 0)
            absolute_error = 1e-150  # The square of a smaller difference underflows.
        return search_radius * (1 + 1e-9) + absolute_error

    def embed_point(self, point: Float64Array) -> Float64Array2D:
        """Return the embedded `point` as a matrix of one row."""
        embedded = np.zeros((1, self.embedded_dimension))
        embedded[0, : self.dimension] = point
        embed_in_place(self.kind, embedded[0])
        return embedded


class DistanceBounds(NamedTuple):
    """The constants with which a kernel relates reduced distances to true distances."""

    norm: int
    is_squared: bool  # Whether the reduced distance grows as the square of the true distance, or else linearly.
    is_exact: bool  # Whether the metric's formula equals the norm, bit for bit.
    # For `bound_reduced_distance`.
    radius_scale: float
    radius_error: float
    # For `add_error_margin`.
    error_factor: float
    absolute_error: float


def create_distance_bounds(embedding: Embedding) -> DistanceBounds:
    norm = embedding.norm
    # The search radius grows no faster than it does up to distance 1. The factors 1 + 1e-5 and 1e6 cover the cross
    # term that arises when its absolute error is added before squaring.
    radius_scale = to_reduced_distance(norm, embedding.to_search_radius(1.0) * (1 + 1e-5))
    radius_error = to_reduced_distance(norm, embedding.to_search_radius(0.0) * 1e6)
    is_squared = norm == L2 and embedding.kind not in _SQUARED_NORM_KINDS
    is_exact = embedding.kind in _NORM_KINDS
    return DistanceBounds(norm, is_squared, is_exact, radius_scale, radius_error, *_compute_error_margin(embedding))


def _compute_error_margin(embedding: Embedding) -> tuple[float, float]:
    if embedding.kind in (COSINE, HAVERSINE):  # These embedded points are rounded unit vectors.
        return 1 + 1e-9, 1e-18
    if embedding.kind in (HAMMING, JACCARD, CANBERRA):  # These embeddings give no upper bound on the true distance.
        return math.inf, math.inf
    # A p-norm and `embedding.norm` differ by at most the factor `distortion`. Tiny squares underflow.
    with np.errstate(over="ignore"):
        distortion = np.float64(embedding.dimension) ** abs(_INVERSE_POWER[embedding.norm] - 1 / embedding.power)
    return float(distortion**2 if embedding.norm == L2 else distortion) * (1 + 1e-13), 1e-300


@kernel
def bound_reduced_distance(bounds: DistanceBounds, distance: float) -> float:
    """Return an upper bound on the reduced distance of a pair within `distance`. It is negative for `-inf`."""
    return bounds.radius_scale * distance * (abs(distance) if bounds.is_squared else 1.0) + bounds.radius_error


@kernel
def to_distance(bounds: DistanceBounds, reduced_distance: float) -> float:
    """Convert a reduced distance to the true distance. The result is valid only if `bounds.is_exact`."""
    return float(np.sqrt(reduced_distance)) if bounds.is_squared else reduced_distance


@kernel
def add_error_margin(bounds: DistanceBounds, reduced_distance: float) -> float:
    """Return the reduced distance above which a pair is strictly farther apart than a pair at `reduced_distance`."""
    return reduced_distance * bounds.error_factor + bounds.absolute_error


@kernel(inline=False)
def embed_in_place(kind: int, x: Float64Array) -> None:
    """Overwrite `x`, which starts with a point's coordinates, with the embedded point."""
    if kind == HAVERSINE:
        latitude, longitude = x[0] * RADIANS_PER_DEGREE, x[1] * RADIANS_PER_DEGREE
        x[0] = math.cos(latitude) * math.cos(longitude)
        x[1] = math.cos(latitude) * math.sin(longitude)
        x[2] = math.sin(latitude)
    elif kind == HAMMING:
        for axis in range(len(x)):
            x[axis] = np.floor(x[axis]) % 2
    elif kind == CANBERRA:
        for axis in range(len(x)):
            x[axis] /= 2 * (abs(x[axis]) + 1)
    elif kind in (COSINE, JACCARD):
        squared_norm = 0.0
        for axis in range(len(x)):
            if kind == JACCARD:
                x[axis] = x[axis] != 0
            squared_norm += x[axis] * x[axis]
        norm = math.sqrt(squared_norm) if squared_norm > 0 else 1.0
        for axis in range(len(x)):
            x[axis] /= norm
