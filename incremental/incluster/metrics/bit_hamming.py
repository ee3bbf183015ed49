"""The number of differing bits between rows of unsigned 64-bit integers.

A point is a row of `uint64`. A site stores each integer as two coordinates of 32 bits, which float64 holds exactly.
"""

from typing import Any

import numpy as np

from incluster.metrics.base import Metric, Points
from incluster.metrics.formulas import BIT_HAMMING
from incluster.runtime.arrays import Float64Array, Float64Array2D


class BitHammingMetric(Metric):
    kind = BIT_HAMMING

    def __init__(self) -> None:
        super().__init__("bit_hamming")

    def compute_distances(self, point: Any, others: Points) -> Float64Array:
        return np.asarray(np.bitwise_count(others ^ point).sum(axis=1, dtype=np.float64))

    def validate_points(self, points: Points) -> None:
        """Every row of `uint64` is valid."""


def split_integers(points: Points) -> Float64Array2D:
    """Return the coordinates of contiguous `points`: the low half and then the high half of each integer."""
    return points.view(np.uint32).astype(np.float64)


def join_halves(coordinates: Float64Array2D) -> Points:
    """Invert `split_integers`."""
    return coordinates.astype(np.uint32).view(np.uint64)
