"""What the DBSCAN and HDBSCAN estimators share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from incluster.batch.linkage import estimate_metric_params
from incluster.cluster_tracking.cluster_ids import NOISE
from incluster.engine import Engine
from incluster.errors import InputError
from incluster.metrics.growing_matrix import GrowingMatrix, validate_precomputed_distances
from incluster.metrics.sparse_rows import is_sparse_array
from incluster.runtime.arrays import NONE, Float64Array, Float64Array2D, Int32Array, Int64Array
from incluster.sklearn.base import (
    ZERO_WEIGHT,
    IncrementalEstimator,
    SampleStore,
    convert_input,
    get_thread_limit,
    read_sample_weight,
)
from incluster.sklearn.bulk_search import should_search_in_bulk
from incluster.store.columns import ColumnNames, Names
from incluster.store.inputs import read_points
from incluster.views.dbscan import Dbscan
from incluster.views.hdbscan import Hdbscan


class DensitySamples[View: Dbscan | Hdbscan](SampleStore, ABC):
    """The samples and their clustering. Pickles store the attribute names."""

    settings: Any  # A named tuple that ends with `metric` and `metric_params`.
    clustering: View
    is_sparse = False  # Whether the first batch was.
    _sparse_distances: Any = None

    def has_settings(self, settings: Any) -> bool:
        """Compare by value. `==` would fail on an array in `metric_params`."""
        params, other_params = self.settings.metric_params, settings.metric_params
        is_same_except_values = self.settings[:-1] == settings[:-1] and params.keys() == other_params.keys()
        return is_same_except_values and all(np.array_equal(params[name], other_params[name]) for name in params)

    def get_rows(self) -> Any:
        """Return the samples or their distances, as `fit` took them."""
        if self.matrix is not None:
            return self.matrix.matrix
        return self.engine.points() if self._sparse_distances is None else self._sparse_distances

    def predict_ids(self, rows: Any) -> Int64Array:
        store = self.engine.store
        if self.settings.metric == "precomputed":
            return self._get_site_ids(self._select_from_distances(rows))
        # Validate all rows first, so that an error has the index.
        points = read_points(rows, store.metric, None, point_format=store.point_format)
        ids, unresolved = np.full(len(points), NOISE), np.arange(len(points))
        if self.clustering.count == 0:
            return ids
        if should_search_in_bulk(store, len(points)):
            sites, unresolved = self._select_in_bulk(points)
            ids = self._get_site_ids(sites)
        ids[unresolved] = [self.clustering.predict(points[index]) for index in unresolved.tolist()]
        return ids

    @abstractmethod
    def _select_in_bulk(self, points: Float64Array2D) -> tuple[Int32Array, Int64Array]:
        """Return the site whose cluster each point joins, or `NONE`, and the indices of the unresolved points."""

    @abstractmethod
    def _select_from_distances(self, matrix: Any) -> Int32Array:
        """Return the site whose cluster each row of distances joins, or `NONE`."""

    def _create_engine(self, rows: Any, eps: float | None = None) -> Any:
        """Create an empty engine for the first batch, `rows`. Return that batch as `add_samples` takes it."""
        metric, given_params = self.settings[-2:]
        params = estimate_metric_params(metric, given_params, rows)
        self.is_sealed, self.is_sparse = params is not given_params, is_sparse_array(rows)
        self.matrix = GrowingMatrix() if metric == "precomputed" and not self.is_sparse else None
        if metric == "precomputed" and self.is_sparse:
            validate_precomputed_distances(rows.data)
            params, self._sparse_distances, rows = {"distances": rows}, rows.copy(), np.arange(rows.shape[0])
        self.engine = Engine(eps, metric=self.matrix or metric, metric_params=params, threads=get_thread_limit())
        return rows

    def _get_site_ids(self, sites: Int32Array) -> Int64Array:
        ids, is_member = np.full(len(sites), NOISE), sites != NONE
        ids[is_member] = self.clustering.get_cluster_tracker().get_site_ids(sites[is_member])
        return ids


@dataclass
class DensityResult[Samples: DensitySamples[Any]](ABC):
    """The fitted attributes, computed lazily and valid until samples are added. Pickles store the attribute names."""

    samples: Samples
    column_names: Names | None

    @cached_property
    def labels(self) -> Int64Array:
        return self._point_labels

    def predict_labels(self, rows: Any) -> Int64Array:
        return self._label_by_id[self.samples.predict_ids(rows)]

    @abstractmethod
    def _number_clusters(self) -> Int64Array:
        """Return the result of `number_clusters` for the stable ids."""

    @cached_property
    def _point_labels(self) -> Int64Array:
        """The labels of the engine's points."""
        ids: Int64Array = self.samples.clustering.labels()
        return self._label_by_id[ids]

    @cached_property
    def _label_by_id(self) -> Int64Array:
        return self._number_clusters()


def number_clusters(ids: Int64Array, weights: Float64Array | None = None) -> Int64Array:
    """Return a table from id to label, whose last entry is that of `NOISE`.

    The clusters are numbered by decreasing sum of `weights`, if given, and then by first appearance in `ids`.
    """
    (members,) = np.nonzero(ids != NOISE)
    member_ids, labels = ids[members], np.full(ids.max(initial=NOISE) + 2, NOISE)
    first_indices = np.full(len(labels), len(ids))
    np.minimum.at(first_indices, member_ids, members)
    (order,) = np.nonzero(first_indices < len(ids))
    order = order[first_indices[order].argsort()]
    if weights is not None:
        order = order[np.argsort(-np.bincount(member_ids, weights[members])[order], kind="stable")]
    labels[order] = np.arange(len(order))
    return labels


class DensityEstimator[Result: DensityResult[Any]](IncrementalEstimator):
    metric_params: dict[str, Any] | None
    _result: Result
    _accepted_sparse_format = "csr"
    _setting_names: ClassVar[str]  # The parameters that cannot change, for an error message.

    def fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`, discarding any earlier samples.

        Args:
            X: The samples or, with `metric="precomputed"`, their square distance matrix. It may be sparse.
            y: Ignored.
            sample_weight: What each sample counts as. It must not be negative, or all zero.

        Returns:
            This estimator.

        Raises:
            ValueError: If `X` or a parameter is invalid.
        """
        settings, columns = self._validate_settings(), ColumnNames()
        rows = self._validate_fit_rows(X, columns)
        weights = self._read_weights(sample_weight, rows.shape[0])
        if weights is not None and (weights == ZERO_WEIGHT).all():
            raise InputError("every sample_weight is zero; at least one must be positive")
        samples = self._create_samples(settings, rows, weights)
        self._check_sample_count(samples)
        validate_data(self, X, skip_check_array=True)
        self._result = self._create_result(samples, columns.names)
        return self

    def partial_fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Add the rows of `X`, at a cost proportional to the change.

        Args:
            X: The new samples. With `metric="precomputed"`, a row holds a new sample's distances to all earlier
                samples and then to the new ones.
            y: Ignored.
            sample_weight: A non-negative weight for each new sample.

        Returns:
            This estimator.

        Raises:
            ValueError: If `X` or a parameter is invalid, a parameter has changed since the last fit, or `metric`
                depends on all samples.
        """
        settings, is_first_batch = self._validate_settings(), not hasattr(self, "_result")
        rows, columns = self._read_batch(X, is_first_batch)
        weights = self._read_weights(sample_weight, rows.shape[0])
        samples = self._create_samples(settings, rows, weights) if is_first_batch else self._result.samples
        if not samples.has_settings(settings):
            raise InputError(f"{self._setting_names} cannot change between calls of partial_fit; call fit")
        columns = self._extend_samples(samples, X, rows, columns, is_first_batch, weights)
        self._result = self._create_result(samples, columns.names)
        return self

    def fit_predict(self, X: Any, y: object = None, sample_weight: Any = None) -> Int64Array:
        """Call `fit`, and return `labels_`."""
        return self.fit(X, y, sample_weight).labels_

    def predict(self, X: Any) -> Int64Array:
        """Label new samples without adding them, by the rule of `clustering_.predict`.

        Args:
            X: The samples or, with `metric="precomputed"`, their distances to the fitted samples.

        Returns:
            For each row, the label of its cluster, or -1 for noise.

        Raises:
            NotFittedError: If the estimator is not fitted.
            ValueError: If `X` is invalid.
        """
        result = self._get_fitted_result()
        return result.predict_labels(self._read_query_rows(result.samples, X))

    @property
    def labels_(self) -> Int64Array:
        return self._get_fitted_result().labels

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_result")

    @abstractmethod
    def _validate_settings(self) -> Any:
        """Return the parameters that determine the clustering, for `DensitySamples.settings`."""

    @abstractmethod
    def _create_samples(self, settings: Any, rows: Any, weights: Float64Array | None) -> DensitySamples[Any]: ...

    @abstractmethod
    def _create_result(self, samples: Any, column_names: Names | None) -> Result: ...

    def _check_sample_count(self, samples: Any) -> None:
        """Raise if `samples` are too few for `fit`."""

    def _validate_fit_rows(self, X: Any, columns: ColumnNames) -> Any:
        return check_array(convert_input(X, columns), self._accepted_sparse_format, estimator=self, input_name="X")

    def _read_weights(self, sample_weight: Any, sample_count: int) -> Float64Array | None:
        return read_sample_weight(sample_weight, sample_count, allow_zero=True)

    def _validate_metric_params(self) -> dict[str, Any]:
        self._reject_haversine()
        if not isinstance(self.metric_params, dict | None):
            raise InputError(f"metric_params must be a dict or None, not {self.metric_params!r}")
        return dict(self.metric_params or {})

    def _get_fitted_result(self) -> Result:
        if not hasattr(self, "_result"):  # `check_is_fitted` costs more than most reads.
            check_is_fitted(self)
        return self._result

    def _get_column_names(self) -> Names | None:
        return self._result.column_names
