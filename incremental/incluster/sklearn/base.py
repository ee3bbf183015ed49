"""The input handling that the estimators share."""

import math
from abc import ABC, abstractmethod
from functools import cache, cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_array, validate_data
from threadpoolctl import ThreadpoolController

from incluster.engine import Engine
from incluster.errors import InputError
from incluster.metrics.growing_matrix import GrowingMatrix, validate_precomputed_distances
from incluster.metrics.sparse_rows import is_sparse_array
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int32Array
from incluster.sklearn.bulk_search import BulkSearch
from incluster.store.columns import ColumnNames, Names, is_tabular
from incluster.store.inputs import read_numbers
from incluster.store.weights import validate_weights

ZERO_WEIGHT = math.ulp(0.0)


class SampleStore:
    """An engine with the samples under the keys 0, 1, 2, ... Pickles store the attribute names."""

    engine: Engine
    matrix: GrowingMatrix | None  # The engine's metric, if the distances are precomputed.
    is_sealed: bool  # Whether adding samples would change the metric.

    @cached_property
    def bulk_search(self) -> BulkSearch:
        return BulkSearch(self.engine.store, self._list_search_sites())

    def add_samples(self, rows: Float64Array2D, weights: Float64Array | None = None) -> None:
        self._insert_points(rows if self.matrix is None else self.matrix.append_rows(rows), weights)

    def __getstate__(self) -> dict[str, Any]:
        """Omit `bulk_search`, since an unpickled engine numbers its sites again."""
        return {name: value for name, value in vars(self).items() if name != "bulk_search"}

    def _insert_points(self, points: Any, weights: Float64Array | None, keys: list[int] | None = None) -> None:
        vars(self).pop("bulk_search", None)
        if points.shape[0] == 1 and weights is None:
            self.engine.insert(points[0], key=keys[0] if keys else None)
        else:
            self.engine.insert_many(points, keys=keys, weights=weights)

    def _list_search_sites(self) -> Int32Array:
        """Return the sites that can determine a prediction."""
        return self.engine.store.list_live_sites()


class IncrementalEstimator(ClusterMixin, BaseEstimator, ABC):  # type: ignore[misc]
    metric: Any
    _accepted_sparse_format: ClassVar[str | bool] = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.sparse = bool(self._accepted_sparse_format)
        return tags

    @abstractmethod
    def _get_column_names(self) -> Names | None:
        """Return the column names of the fitted samples."""

    def _reject_haversine(self) -> None:
        if self.metric == "haversine":
            raise InputError("metric 'haversine' takes radians in scikit-learn but degrees here; use incluster.Engine")

    def _read_batch(self, X: Any, is_first_batch: bool) -> tuple[Float64Array2D, ColumnNames]:
        # With "precomputed", each new sample adds a column, so the fitted names do not apply.
        columns = ColumnNames() if is_first_batch or self.metric == "precomputed" else self._check_columns(X)
        return self._validate_rows(X, columns), columns

    def _extend_samples(
        self,
        samples: SampleStore,
        X: Any,
        rows: Float64Array2D,
        columns: ColumnNames,
        is_first_batch: bool,
        weights: Float64Array | None = None,
    ) -> ColumnNames:
        """Add the result of `_read_batch` to `samples`, which already has a first batch. Return the new names."""
        if self.metric == "precomputed" and (samples.matrix is None or is_sparse_array(rows)):
            raise InputError(
                "partial_fit cannot extend or add precomputed distances that are sparse or infinite; call fit"
            )
        if samples.is_sealed:
            raise InputError(
                f"metric {self.metric!r} is computed from all samples at once, so partial_fit cannot add samples; "
                "use another metric name, or a function of two samples"
            )
        if is_first_batch:
            validate_data(self, X, skip_check_array=True)
        elif samples.matrix is None:
            self._check_feature_count(rows)
            samples.add_samples(rows, weights)
        else:
            self._add_distances(samples, samples.matrix, X, rows, weights)
            if rows.shape[1] != self.n_features_in_:  # X has no names for the columns of the duplicates.
                return ColumnNames()
        return columns

    def _read_query_rows(self, samples: SampleStore, X: Any) -> Float64Array2D:
        rows = self._validate_rows(X, self._check_columns(X))
        if self.metric == "precomputed":  # scikit-learn validates the values before the shape.
            validate_precomputed_distances(rows.data if is_sparse_array(rows) else rows)
        self._check_feature_count(rows)
        return rows

    def _check_columns(self, X: Any) -> ColumnNames:
        """Run scikit-learn's check of string labels. Return a copy of the fitted names, to match any other labels."""
        # With ensure_2d=False, the number of features is not checked.
        validate_data(self, X, skip_check_array=True, reset=False, ensure_2d=False)
        return ColumnNames(self._get_column_names())

    def _check_feature_count(self, rows: Float64Array2D) -> None:
        if rows.shape[1] != self.n_features_in_:
            raise InputError(self._format_feature_count_error(rows))

    def _format_feature_count_error(self, rows: Float64Array2D) -> str:
        """Return scikit-learn's message, which its estimator checks require."""
        name = type(self).__name__
        return f"X has {rows.shape[1]} features, but {name} is expecting {self.n_features_in_} features as input"

    def _add_distances(
        self, samples: SampleStore, matrix: GrowingMatrix, X: Any, rows: Float64Array2D, weights: Float64Array | None
    ) -> None:
        sample_count = len(matrix.matrix)
        completed_rows = matrix.extend_duplicate_rows(rows)
        if completed_rows.shape[1] != sample_count + len(rows):
            raise InputError(
                f"precomputed distances must be of shape (m, {sample_count} + m) for m new samples, not {rows.shape}: "
                f"{self._format_feature_count_error(rows)}, and then one for each new sample"
            )
        samples.add_samples(completed_rows, weights)
        validate_data(self, X if completed_rows is rows else completed_rows, skip_check_array=True)

    def _validate_rows(self, X: Any, columns: ColumnNames) -> Float64Array2D:
        """Validate only the shape, since the engine validates the values. `check_array` costs more than an update."""
        if type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind == "f":
            return X
        X, sparse_format = convert_input(X, columns), self._accepted_sparse_format
        rows = check_array(X, sparse_format, ensure_all_finite=False, estimator=self, input_name="X")
        return rows if is_sparse_array(rows) else np.asarray(rows)


def convert_input(X: Any, columns: ColumnNames) -> Any:
    """Convert the inputs for which `check_array` would drop masks, round large integers or ignore integer labels."""
    needs_conversion = is_tabular(type(X)) or isinstance(X, list | tuple | np.ma.MaskedArray)
    return read_numbers(X, columns) if needs_conversion else X


def read_sample_weight(sample_weight: Any, sample_count: int, *, allow_zero: bool) -> Float64Array | None:
    """Return the weights for the engine. An allowed 0 becomes the least float64, which changes no rounded sum."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(sample_count, sample_weight)
    weights = np.asarray(convert_input(sample_weight, ColumnNames()), np.float64)
    return validate_weights(np.where((weights == 0) & allow_zero, ZERO_WEIGHT, weights), sample_count)


def get_thread_limit() -> int | None:
    """Return OpenMP's thread limit, which scikit-learn's estimators obey and joblib lowers in its workers."""
    return min((library["num_threads"] for library in _get_openmp_controller().info()), default=None)


@cache
def _get_openmp_controller() -> Any:
    return ThreadpoolController().select(user_api="openmp")
