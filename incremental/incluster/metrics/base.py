"""The interface between the store and a metric, and the validation of points that have coordinates."""

from abc import ABC, abstractmethod
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from incluster.errors import PointError
from incluster.metrics.formulas import COSINE, HAVERSINE, PYTHON_METRIC
from incluster.metrics.sparse_formulas import EntryPool, get_row
from incluster.metrics.sparse_rows import SparseRows
from incluster.runtime.arrays import NONE, Float64Array, Float64Array2D
from incluster.runtime.jit import kernel

Points = NDArray[Any]
"""Rows of float64 coordinates, rows of `uint64` under `bit_hamming`, a 1-d array of objects, or `SparseRows`."""

PointFormat = Literal["dense", "sparse", "bits"]
"""How an engine stores its points. Objects count as dense."""

MAX_MAGNITUDE = 1e150
"""The greatest magnitude of a coordinate; its square still fits float64."""

_ERROR_MESSAGES = (
    "a coordinate is NaN or missing",
    "a coordinate is infinite",
    f"a coordinate is larger than {MAX_MAGNITUDE:g}, so distances would overflow",
    "a zero vector has no cosine distance",
    f"every coordinate is smaller than {1 / MAX_MAGNITUDE:g}, so the norm would underflow; scale the vector up",
    "the latitude (first column) is outside -90..90 degrees",
    "the longitude (second column) is outside -180..360 degrees",
    "haversine takes latitude and longitude, not {} coordinates",
)
_NAN, _INFINITE, _TOO_LARGE, _ZERO_VECTOR, _TINY, _BAD_LATITUDE, _BAD_LONGITUDE, _BAD_DIMENSION = range(
    len(_ERROR_MESSAGES)
)


class Metric(ABC):
    kind: int = PYTHON_METRIC
    """The code of the compiled formula, or `PYTHON_METRIC`."""
    power = 2.0
    """The p of the p-norm that equals the metric, or is closest to it."""
    thread_safe = True

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def is_indexed(self) -> bool:
        """Whether the store can find a site's neighbors without the distances to all sites."""
        return self.kind != PYTHON_METRIC

    @abstractmethod
    def compute_distances(self, point: Any, others: Points) -> Float64Array:
        """Return the distances from `point` to each of `others`."""

    def uses_object_points(self, is_numeric: bool) -> bool:
        """Return whether points are stored as objects, given whether the first point `is_numeric`."""
        return False

    def validate_points(self, points: Points) -> None:
        """Raise `PointError` for the first of `points` whose distances are undefined."""
        if isinstance(points, SparseRows):
            row, error_code = _find_invalid_sparse_row(points.get_pool(self.kind))
        else:
            row, error_code = _find_invalid_point(self.kind, points)
        if row != NONE:
            raise PointError(row, _ERROR_MESSAGES[error_code].format(points.shape[1]))


@kernel
def _check_magnitudes(kind: int, values: Float64Array) -> int:
    """Return the error code of a point that has these values, or `NONE`."""
    max_magnitude = 0.0
    for value in values:
        if not abs(value) <= MAX_MAGNITUDE:
            return _NAN if value != value else _INFINITE if abs(value) == np.inf else _TOO_LARGE
        max_magnitude = max(max_magnitude, abs(value))
    if kind == COSINE and max_magnitude < 1 / MAX_MAGNITUDE:
        return _TINY if max_magnitude else _ZERO_VECTOR
    return NONE


@kernel
def _find_invalid_sparse_row(pool: EntryPool) -> tuple[int, int]:
    for row in range(len(pool.extents)):
        error_code = _check_magnitudes(pool.kind, get_row(pool, row).values)
        if error_code != NONE:
            return row, error_code
    return NONE, NONE


@kernel
def _find_invalid_point(kind: int, points: Float64Array2D) -> tuple[int, int]:
    if kind == HAVERSINE and points.shape[1] != 2:
        return 0, _BAD_DIMENSION
    for row in range(len(points)):
        error_code = _check_magnitudes(kind, points[row])
        if error_code != NONE:
            return row, error_code
        if kind == HAVERSINE and abs(points[row, 0]) > 90:
            return row, _BAD_LATITUDE
        if kind == HAVERSINE and not -180 <= points[row, 1] <= 360:
            return row, _BAD_LONGITUDE
    return NONE, NONE
