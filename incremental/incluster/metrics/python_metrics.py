"""The metrics that are computed in Python, one row at a time: SciPy's, a user's function, or a fixed matrix."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from incluster.errors import InputError, PointError
from incluster.metrics.base import MAX_MAGNITUDE, Metric, Points
from incluster.metrics.precomputed import validate_distance_matrix
from incluster.runtime.arrays import Float64Array, Float64Array2D

_NORM_POWERS = {"euclidean": 2, "mahalanobis": 2, "minkowski": 2, "seuclidean": 2}
"""The metrics that are a root of a sum of powers of differences, with their default `p`."""
_MIN_POWER_SUM = 1e-290


def _validate_distances(metric: Metric, distances: Float64Array, point: Any, others: Points) -> Float64Array:
    invalid = np.flatnonzero(~(distances >= 0))
    if len(invalid):
        raise InputError(
            f"metric {metric.name} returned {distances[invalid[0]]} between {point!r} and {others[invalid[0]]!r}; "
            "a distance must be a number that is not negative"
        )
    return distances + 0.0


class SciPyMetric(Metric):
    def __init__(self, name: str, params: Mapping[str, Any]) -> None:
        super().__init__(name)
        self._params = params

    def _call_cdist(self, points: Points, others: Points) -> Float64Array2D:
        from scipy.spatial.distance import cdist

        try:
            with np.errstate(all="ignore"):
                return np.asarray(cdist(points, others, self.name, **self._params))  # type: ignore[call-overload]
        except (TypeError, ValueError) as error:
            params_text = f" with metric_params {sorted(self._params)}" if self._params else ""
            reason = str(error).partition("\n")[0]
            raise InputError(f"metric {self.name}{params_text} cannot measure these points: {reason}") from error

    def compute_distances(self, point: Any, others: Points) -> Float64Array:
        distances = self._call_cdist(point[None], others)[0]
        if self.name == "jensenshannon" or "w" in self._params:  # The last bit depends on the pair's order.
            distances = np.minimum(distances, self._call_cdist(others, point[None])[:, 0])
        if self.name in _NORM_POWERS:
            self._recompute_out_of_range(distances, point, others)
        if self.name == "jensenshannon":  # Its sum can round to just below zero, before the square root.
            distances[np.isnan(distances)] = 0.0
        return _validate_distances(self, distances, point, others)

    def _recompute_out_of_range(self, distances: Float64Array, point: Float64Array, others: Points) -> None:
        """Where the sum of powers underflowed or overflowed, recompute it from differences scaled to at most 1."""
        power = self._params.get("p", _NORM_POWERS[self.name])
        indices = np.flatnonzero(~((distances > _MIN_POWER_SUM ** (1 / power)) & (distances < np.inf)))
        if len(indices) == 0 or power == np.inf:
            return
        differences = (others[indices] - point) * self._get_nonzero_weight_mask()
        scales = np.abs(differences).max(axis=1, keepdims=True)
        normalized = differences / np.where(scales > 0, scales, 1.0)
        distances[indices] = self._call_cdist(np.zeros((1, len(point))), normalized)[0] * scales[:, 0]

    def _get_nonzero_weight_mask(self) -> Any:
        """Return a mask of the axes whose weight is not 0, or True if there are no weights."""
        weights = self._params.get("w")
        return True if weights is None else np.asarray(weights) != 0

    def _validate_norms(self, points: Float64Array2D) -> None:
        """Reject a vector whose squared norm underflows, as the compiled cosine metric does."""
        vectors = points - points.mean(axis=1, keepdims=True) if self.name == "correlation" else points
        for row in np.flatnonzero(np.abs(vectors * self._get_nonzero_weight_mask()).max(axis=1) < 1 / MAX_MAGNITUDE):
            cause = f"its norm under metric {self.name} is below {1 / MAX_MAGNITUDE:g} and would underflow; scale it up"
            raise PointError(int(row), cause)

    def validate_points(self, points: Float64Array2D) -> None:
        super().validate_points(points)
        for start in range(0, len(points), 16):
            block = points[start : start + 16]
            for row in np.flatnonzero(~np.isfinite(self._call_cdist(block, block).diagonal())):
                raise PointError(start + int(row), f"its {self.name} distance to itself is undefined")
        if self.name in ("correlation", "cosine"):
            self._validate_norms(points)


@dataclass(frozen=True)
class OnObjects:
    """A metric that receives its points unconverted, even integers or lists of numbers of any length.

    Args:
        function: Takes two points and the `metric_params` as keywords, and returns their distance.
    """

    function: Callable[..., Any]

    def __call__(self, a: Any, b: Any, **params: Any) -> Any:
        return self.function(a, b, **params)


class CallableMetric(Metric):
    thread_safe = False

    def __init__(self, function: Callable[..., Any], params: Mapping[str, Any]) -> None:
        super().__init__(getattr(function, "__name__", type(function).__name__))
        self._function, self._params = function, params

    def uses_object_points(self, is_numeric: bool) -> bool:
        return not is_numeric or isinstance(self._function, OnObjects)

    def compute_distances(self, point: Any, others: Points) -> Float64Array:
        results = [self._function(point, other, **self._params) for other in others]
        try:
            distances = np.array(results, np.float64).reshape(len(others))
        except (TypeError, ValueError) as error:
            raise InputError(f"metric {self.name} must return one number, not {results[0]!r}") from error
        return _validate_distances(self, distances, point, others)

    def validate_points(self, points: Points) -> None:
        if points.ndim == 2:
            super().validate_points(points)
        for row in range(len(points)):
            singleton = points[row : row + 1].copy()
            try:
                self.compute_distances(singleton[0], singleton)
            except InputError as error:
                raise PointError(row, str(error)) from error


class RowIndexMetric(Metric):
    """A point is a row index of a fixed distance matrix."""

    @abstractmethod
    def count_rows(self) -> int: ...

    def validate_points(self, points: Float64Array2D) -> None:
        size = self.count_rows()
        if points.shape == (1, 1) and 0 <= (value := points.item()) < size and value % 1 == 0:
            return
        super().validate_points(points)
        is_invalid = ((points % 1 != 0) | (points < 0) | (points >= size)).any(axis=1) | (points.shape[1] != 1)
        for row in np.flatnonzero(is_invalid):
            raise PointError(int(row), f"a precomputed point is one row number, from 0 to {size - 1}")


class PrecomputedMetric(RowIndexMetric):
    def __init__(self, params: Mapping[str, Any]) -> None:
        super().__init__("precomputed")
        if set(params) != {"distances"}:
            raise InputError('metric precomputed takes metric_params={"distances": a square matrix}')
        self.matrix = validate_distance_matrix(params["distances"])

    def compute_distances(self, point: Any, others: Points) -> Float64Array:
        return np.asarray(self.matrix[int(point[0]), others[:, 0].astype(np.intp)])

    def count_rows(self) -> int:
        return len(self.matrix)
