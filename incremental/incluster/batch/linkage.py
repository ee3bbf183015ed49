"""Agglomerative clustering in one call: a replacement for SciPy's `linkage`."""

import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from incluster.algorithms.agglomerative import methods
from incluster.algorithms.dendrogram import build_point_matrix
from incluster.engine import Engine
from incluster.errors import InputError, LimitError
from incluster.metrics import registry
from incluster.metrics.base import MAX_MAGNITUDE, Metric, Points
from incluster.metrics.precomputed import clip_rounding_errors
from incluster.metrics.python_metrics import OnObjects, PrecomputedMetric
from incluster.metrics.registry import MetricLike
from incluster.metrics.sparse_rows import is_sparse_array
from incluster.runtime.arrays import Float64Array, Float64Array2D
from incluster.runtime.preloading import compile_on_demand
from incluster.store.columns import is_tabular
from incluster.store.inputs import read_numbers, read_points

MAX_OPTIMAL_ORDERING_POINTS = 10_000
"""The point limit of `optimal_ordering`, which allocates several n × n matrices and takes up to cubic time."""


@compile_on_demand()
def linkage(
    X: Any,
    method: str = "single",
    metric: MetricLike = "euclidean",
    optimal_ordering: bool = False,
    *,
    metric_params: Mapping[str, Any] | None = None,
    threads: int | None = None,
    weights: Any = None,
) -> Float64Array2D:
    """Cluster points, or their pairwise distances, agglomeratively.

    Points take O(n) memory plus at most 256 MB. For distances, ward, centroid and median linkage assume that they are
    Euclidean.

    Args:
        X: Rows of points; a condensed distance matrix, as `pdist` returns; or, with `metric="precomputed"`, a square
            distance matrix.
        method: As for `Engine.linkage`.
        metric: As for `Engine`.
        optimal_ordering: Whether to order each merge's children so that adjacent leaves are as near as possible.
        metric_params: As for `Engine`, except that a missing `V` or `VI` is estimated from `X`.
        threads: As for `Engine`.
        weights: One for each point, as for `Engine.insert_many`.

    Returns:
        SciPy's linkage matrix Z.

    Raises:
        InputError: If `X` or an option is invalid, or `method` does not support `metric`.
        LimitError: If `optimal_ordering` is requested for more than 10,000 points.
    """
    from incluster.algorithms.agglomerative.bulk import build

    X = list(X) if isinstance(X, Iterator) else X  # It may be read twice.
    parsed_method, max_matrix_bytes = methods.parse_method(method), build.MAX_MATRIX_BYTES
    if not isinstance(optimal_ordering, bool | np.bool_):
        raise InputError(f"optimal_ordering must be True or False, not {optimal_ordering!r}")
    if isinstance(metric, str) and metric == "precomputed" and not metric_params and is_sparse_array(X):
        metric_params, X = {"distances": X}, np.arange(X.shape[0])
    if condensed_metric := _to_condensed_metric(X, metric, metric_params):
        engine = Engine(metric=condensed_metric, threads=threads)
        X = np.arange(condensed_metric.point_count)
        max_matrix_bytes = 8 * condensed_metric.point_count**2  # Allow a full copy of the matrix, as SciPy makes.
    else:
        engine = Engine(metric=metric, metric_params=estimate_metric_params(metric, metric_params, X), threads=threads)
        if methods.resolve_method(method, engine.store.metric).has_centroids:
            engine.store.require_dense_points(f"{method} linkage")
    point_count = len(engine.insert_many(X, weights=weights))
    if optimal_ordering and point_count > MAX_OPTIMAL_ORDERING_POINTS:
        raise LimitError(f"optimal_ordering takes at most {MAX_OPTIMAL_ORDERING_POINTS:,} points, not {point_count:,}")
    if point_count < 2:
        return np.zeros((0, 4))
    if engine.store.dimension == point_count > 2 and engine.store.point_format == "dense":
        _warn_if_distance_matrix(engine.points())
    if parsed_method.code == methods.SINGLE:
        z = engine.linkage("single").matrix()
    else:
        z = build_point_matrix(engine.store, build.compute_merges(engine.store, parsed_method, max_matrix_bytes))
    return _apply_optimal_ordering(z, engine) if optimal_ordering else z


def estimate_metric_params(metric: MetricLike, params: Mapping[str, Any] | None, X: Any) -> Mapping[str, Any] | None:
    """Return `params`, adding the variances `V` or inverse covariance `VI` of `X` if `metric` needs and lacks them."""
    if not isinstance(metric, str):
        return params
    param_name = registry.DATA_DEPENDENT_PARAMS.get(registry.get_canonical_name(metric))
    if param_name is None or not isinstance(params, Mapping | None) or (params or {}).get(param_name) is not None:
        return params
    points = read_points(X, registry.resolve_metric("euclidean"), None, point_format="dense")
    error_prefix = f"{param_name} cannot be estimated for metric {metric}"
    if len(points) < 2:
        raise InputError(f"{error_prefix} from fewer than two points")
    for column in np.flatnonzero(np.ptp(points, axis=0) == 0):
        raise InputError(f"{error_prefix}: column {column} is constant")
    for column in np.flatnonzero(points.var(axis=0) < np.finfo(np.float64).tiny):
        raise InputError(f"{error_prefix}: the variance of column {column} underflows; scale it up")
    if param_name == "V":
        return {**(params or {}), "V": points.var(axis=0, ddof=1)}
    if np.linalg.matrix_rank(np.atleast_2d(np.corrcoef(points.T))) < points.shape[1]:
        raise InputError(f"{error_prefix}: there are too few points, or the columns are linearly dependent")
    return {**(params or {}), "VI": np.linalg.inv(np.atleast_2d(np.cov(points.T)))}


def _to_condensed_metric(X: Any, metric: MetricLike, params: Mapping[str, Any] | None) -> _CondensedMetric | None:
    is_precomputed = isinstance(metric, str) and metric == "precomputed"
    if isinstance(metric, OnObjects) or metric == "bit_hamming" or (is_precomputed and params):
        return None
    if _is_condensed_matrix(X):
        return _CondensedMetric(X)
    if is_precomputed:
        from scipy.spatial.distance import squareform

        return _CondensedMetric(squareform(PrecomputedMetric({"distances": read_numbers(X)}).matrix, checks=False))
    return None


def _warn_if_distance_matrix(points: Points) -> None:
    if not points.diagonal().any() and points.min() >= 0 and np.allclose(points, points.T, atol=0):
        message = 'X looks like a matrix of distances, but its rows are treated as points; see metric="precomputed"'
        warnings.warn(message, stacklevel=3)


def _apply_optimal_ordering(z: Float64Array2D, engine: Engine) -> Float64Array2D:
    from scipy.cluster.hierarchy import optimal_leaf_ordering

    points, metric = engine.store.get_site_points(engine.store.list_point_sites()), engine.store.metric
    distances = np.concatenate([metric.compute_distances(points[row], points[row + 1 :]) for row in range(len(z))])
    if not distances.max() < np.inf:
        raise InputError("optimal_ordering needs finite distances")
    # SciPy sums distances in float32. Scaling by a power of two keeps them in range without affecting rounding.
    return np.asarray(optimal_leaf_ordering(z, np.ldexp(distances, -math.frexp(distances.max())[1])))


def _is_condensed_matrix(X: Any) -> bool:
    if is_tabular(type(X)) and hasattr(type(X), "columns"):
        return False
    if isinstance(X, list | tuple) or (getattr(X, "dtype", None) == np.dtype(object) and np.ndim(X) == 1):
        return isinstance(next(iter(X), None), int | float | np.number)
    return np.ndim(X) == 1 and np.asarray(X).dtype.kind in "biuf"


class _CondensedMetric(Metric):
    """Looks up distances in a condensed matrix. A point is a row index of the corresponding square matrix."""

    def __init__(self, distances: Any) -> None:
        super().__init__("condensed")
        try:
            self._distances = clip_rounding_errors(np.asarray(read_numbers(distances), np.float64))
        except (TypeError, ValueError) as error:
            raise InputError(f"a condensed matrix must contain only numbers: {error}") from error
        distance_count = len(self._distances)
        self.point_count = math.isqrt(2 * distance_count) + 1
        if math.comb(self.point_count, 2) != distance_count:
            raise InputError(
                f"a flat array is a condensed matrix, but {distance_count} is not n(n-1)/2 for any n; "
                "pass 1-d points as a column"
            )
        if not self._distances.min(initial=0) >= 0:
            index = np.argmin(self._distances >= 0)
            raise InputError(f"distance {index} is {self._distances[index]}; it must not be negative or NaN")
        if self._distances.max(initial=0, where=self._distances < np.inf) > MAX_MAGNITUDE:
            raise InputError(f"a distance is larger than {MAX_MAGNITUDE:g}, so its square would overflow")
        rows = np.arange(self.point_count)
        self._row_offsets = rows * (2 * self.point_count - rows - 3) // 2 - 1

    def compute_distances(self, point: Any, others: Points) -> Float64Array:
        point_row, rows = int(point[0]), others[:, 0].astype(np.intp)
        distances = self._distances[self._row_offsets[np.minimum(point_row, rows)] + np.maximum(point_row, rows)]
        return np.where(rows == point_row, 0.0, distances + 0.0)  # Adding 0.0 normalizes -0.0.
