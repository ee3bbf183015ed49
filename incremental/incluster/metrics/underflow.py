"""Detection and rescaling of sites whose squared differences may underflow float64."""

import math

import numpy as np

from incluster.metrics.metric_space import MetricSpace, create_metric_space, get_coordinates
from incluster.runtime.arrays import Float64Array2D, Int32Array
from incluster.runtime.jit import kernel

TINY_COORDINATE = 1e-120
"""Distinct coordinates that are each 0 or at least this in magnitude differ by more than 1e-137."""
_SCALED_EXPONENT = 300


@kernel
def has_tiny_coordinates(space: MetricSpace, sites: Int32Array) -> bool:
    """Return whether a coordinate of `sites` is nonzero and below `TINY_COORDINATE` in magnitude. No float32 is."""
    tiny_count = 0
    for index in range(len(sites) if len(space.coords64) else 0):
        point = space.coords64[sites[index]]
        for axis in range(len(point)):
            tiny_count += (point[axis] != 0) & (abs(point[axis]) < TINY_COORDINATE)
    return tiny_count > 0


class ScaledSites:
    """A copy of `sites`, renumbered from 0, in which every difference is exactly 2**`exponent` times as large."""

    def __init__(self, space: MetricSpace, sites: Int32Array) -> None:
        points = get_coordinates(space, sites)
        ranges = np.ptp(points, axis=0)
        self._origin = np.where(ranges == 0, points[0], 0.0)  # A constant axis may be large enough to overflow.
        self.exponent = _SCALED_EXPONENT - math.frexp(ranges.max())[1]
        template = create_metric_space(space.kind, space.power, points.shape[1])
        self.space = template._replace(coords64=self.scale_points(points), rank=space.rank[sites])

    def scale_points(self, points: Float64Array2D) -> Float64Array2D:
        return np.ldexp(points - self._origin, self.exponent)

    def unscale_points(self, points: Float64Array2D) -> Float64Array2D:
        return np.ldexp(points, -self.exponent) + self._origin
