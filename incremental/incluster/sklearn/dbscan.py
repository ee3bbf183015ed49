"""`DBSCAN`, with `partial_fit` and `predict`."""

import math
import warnings
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from incluster.errors import InputError
from incluster.metrics.growing_matrix import validate_precomputed_distances
from incluster.metrics.sparse_rows import is_sparse_array
from incluster.runtime.arrays import (
    NONE,
    Float64Array,
    Float64Array2D,
    Int32Array,
    Int32Array2D,
    Int64Array,
    create_int32_array,
)
from incluster.runtime.validation import validate_integer, validate_non_negative
from incluster.sklearn.density import DensityEstimator, DensityResult, DensitySamples, number_clusters
from incluster.store.columns import Names
from incluster.views.dbscan import Dbscan


class _DbscanSettings(NamedTuple):
    eps: float
    min_samples: int
    metric: Any
    metric_params: dict[str, Any]


class _DbscanSamples(DensitySamples[Dbscan]):
    def __init__(self, settings: _DbscanSettings, rows: Any, weights: Float64Array | None) -> None:
        self.settings = settings
        self.add_samples(self._create_engine(rows, math.nextafter(settings.eps, math.inf)), weights)
        self.clustering = self.engine.dbscan(settings.min_samples)

    def _list_search_sites(self) -> Int32Array:
        return np.unique(self.engine.store.list_point_sites()[self.clustering.get_core_mask()])

    def _select_in_bulk(self, points: Float64Array2D) -> tuple[Int32Array, Int64Array]:
        def select_within_eps(sites: Int32Array2D, distances: Float64Array2D) -> tuple[Int32Array, Float64Array]:
            eps = self.settings.eps
            return np.where(distances[:, 0] <= eps, sites[:, 0], NONE), np.minimum(distances[:, 0], eps)

        return self.bulk_search.select_sites(points, select_within_eps, [2])

    def _select_from_distances(self, matrix: Any) -> Int32Array:
        if is_sparse_array(matrix):
            entries = matrix.tocoo()
            rows, keys, distances = entries.row, entries.col, validate_precomputed_distances(entries.data)
        else:
            matrix = validate_precomputed_distances(matrix)
            rows, keys = np.nonzero(matrix <= self.settings.eps)
            distances = matrix[rows, keys]
        store, results = self.engine.store, create_int32_array(matrix.shape[0], NONE)
        sites = store.list_point_sites()[keys]
        order = np.lexsort([store.space.rank[sites], distances])  # Ties go by rank.
        order = order[(distances[order] <= self.settings.eps) & self.clustering.get_core_mask()[keys[order]]]
        labeled_rows, first_entries = np.unique(rows[order], return_index=True)
        results[labeled_rows] = sites[order[first_entries]]
        return results


class _DbscanResult(DensityResult[_DbscanSamples]):
    @cached_property
    def core_indices(self) -> Int64Array:
        return np.flatnonzero(self.samples.clustering.get_core_mask())

    @cached_property
    def core_samples(self) -> Any:
        rows = self.samples.get_rows()[self.core_indices]
        if not self.samples.is_sparse:
            return np.asarray(rows)
        return csr_array(rows) if len(self.core_indices) else np.empty(rows.shape)  # As in scikit-learn.

    def _number_clusters(self) -> Int64Array:
        """Clusters are numbered by their first core sample, as in scikit-learn."""
        return number_clusters(self.samples.clustering.labels()[self.core_indices])


class IncrementalDBSCAN(DensityEstimator[_DbscanResult]):
    """DBSCAN whose result after `partial_fit` equals a fit to all samples so far.

    The parameters and fitted attributes are those of scikit-learn's `DBSCAN`, so `eps` is inclusive. A border sample
    joins its nearest core sample. `algorithm`, `leaf_size` and `n_jobs` have no effect.

    Attributes:
        clustering_: The `Dbscan` view, with stable ids, events and summaries. Its keys are the sample indices.
    """

    _setting_names = "eps, min_samples and the metric"

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.n_jobs = n_jobs

    @property
    def clustering_(self) -> Dbscan:
        return self._get_fitted_result().samples.clustering

    @property
    def core_sample_indices_(self) -> Int64Array:
        return self._get_fitted_result().core_indices

    @property
    def components_(self) -> Any:
        return self._get_fitted_result().core_samples

    def _validate_settings(self) -> _DbscanSettings:
        params = self._validate_metric_params()
        if (eps := validate_non_negative("eps", self.eps)) == 0:
            raise InputError("eps must be positive, not 0")
        if self.p is not None and "p" in params:  # scikit-learn's warning.
            message = "Parameter p is found in metric_params. The corresponding parameter from __init__ is ignored."
            warnings.warn(message, SyntaxWarning, stacklevel=3)
        if self.p is not None and self.metric == "minkowski":
            params.setdefault("p", self.p)
        return _DbscanSettings(eps, validate_integer("min_samples", self.min_samples), self.metric, params)

    def _create_samples(self, settings: _DbscanSettings, rows: Any, weights: Float64Array | None) -> _DbscanSamples:
        return _DbscanSamples(settings, rows, weights)

    def _create_result(self, samples: _DbscanSamples, column_names: Names | None) -> _DbscanResult:
        return _DbscanResult(samples, column_names)
