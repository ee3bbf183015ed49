"""`HDBSCAN`, with `partial_fit` and `predict`."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from incluster.algorithms.hdbscan.prediction import select_cluster_site, select_cluster_sites
from incluster.algorithms.hdbscan.selection import ClusterSelection
from incluster.cluster_tracking.cluster_ids import NOISE
from incluster.errors import InputError
from incluster.metrics.growing_matrix import validate_precomputed_distances
from incluster.metrics.sparse_rows import is_sparse_array
from incluster.runtime.arrays import NONE, Float64Array, Float64Array2D, Int32Array, Int64Array, create_int32_array
from incluster.runtime.validation import validate_integer, validate_non_negative
from incluster.sklearn.base import ZERO_WEIGHT
from incluster.sklearn.density import DensityEstimator, DensityResult, DensitySamples, number_clusters
from incluster.store.columns import ColumnNames, Names
from incluster.views.hdbscan import MAX_WEIGHT, Hdbscan

_INFINITE_LABEL, _MISSING_LABEL = -2, -3
_INCLUDED = 0
"""In place of a label, for a row that is clustered."""


class _HdbscanSettings(NamedTuple):
    min_cluster_size: int
    min_samples: int
    method: str
    epsilon: float
    allows_single_cluster: bool
    metric: Any
    metric_params: dict[str, Any]


class _HdbscanSamples(DensitySamples[Hdbscan]):
    """The engine omits the samples that are not finite or have weight 0."""

    def __init__(self, settings: _HdbscanSettings, rows: Any, weights: Float64Array | None) -> None:
        self.settings = settings
        self.excluded_labels: dict[int, int] = {}  # By sample index.
        if settings.metric == "precomputed":
            rows = self._create_engine(rows)
        else:  # The metric's parameters are estimated from the included rows.
            self._create_engine(rows[self.classify_rows(rows, weights) == _INCLUDED])
        self.add_samples(rows, weights)
        self.clustering = self.engine.hdbscan(
            settings.min_cluster_size,
            settings.min_samples,
            cluster_selection_method=settings.method,
            cluster_selection_epsilon=settings.epsilon,
            allow_single_cluster=settings.allows_single_cluster,
        )

    def count_samples(self) -> int:
        return len(self.engine) + len(self.excluded_labels)

    def list_included_indices(self) -> Int64Array:
        return np.delete(np.arange(self.count_samples()), list(self.excluded_labels))

    def get_selection(self) -> ClusterSelection:
        return self.clustering.get_selection()

    def add_samples(self, rows: Any, weights: Float64Array | None = None) -> None:
        labels = self.classify_rows(rows, weights)
        if not (self.excluded_labels or labels.any()):
            super().add_samples(rows, weights)
            return
        indices, is_included = self.count_samples() + np.arange(len(labels)), labels == _INCLUDED
        points = (rows if self.matrix is None else self.matrix.append_rows(rows))[is_included]
        weights = None if weights is None else weights[is_included]
        self._insert_points(points, weights, indices[is_included].tolist())
        self.excluded_labels.update(zip(indices[~is_included].tolist(), labels[~is_included].tolist(), strict=True))

    def classify_rows(self, rows: Any, weights: Float64Array | None = None) -> Int64Array:
        """Return `_INCLUDED` for each row that can be clustered, and the label of each other row."""
        labels = np.full(rows.shape[0], _INCLUDED)
        if weights is not None:
            labels[weights == ZERO_WEIGHT] = NOISE
        if (
            self.settings.metric != "precomputed"
            and not np.isfinite(rows.data if is_sparse_array(rows) else rows).all()
        ):
            entries = coo_array(rows)
            labels[entries.row[np.isinf(entries.data)]] = _INFINITE_LABEL
            labels[entries.row[np.isnan(entries.data)]] = _MISSING_LABEL
        return labels

    def cut_tree(self, cut_distance: float, min_cluster_size: int) -> Int64Array:
        """Return an id for each point's component of the levels below `cut_distance`, or `NOISE` if it is small."""
        store, tree = self.engine.store, self.get_selection().reachability
        merges, sites, capacity = tree.get_merges(), store.list_point_sites(), store.site_capacity
        is_below = merges.height < cut_distance
        edges = merges.first[is_below], merges.second[is_below]
        graph = coo_array((np.ones(is_below.sum()), edges), shape=(capacity, capacity))
        is_core = tree.core_distance[sites] < cut_distance  # Otherwise even the copies of a point are not connected.
        ids = np.where(is_core, connected_components(graph, directed=False)[1][sites], capacity + np.arange(len(sites)))
        sizes = np.bincount(ids, np.where(is_core, store.list_point_weights(), 1))
        return np.where(sizes[ids] >= min_cluster_size, ids, NOISE)

    def _select_in_bulk(self, points: Float64Array2D) -> tuple[Int32Array, Int64Array]:
        count = self.settings.min_samples + 4
        select = partial(select_cluster_sites, self.get_selection())
        return self.bulk_search.select_sites(points, select, [count, 4 * count, 16 * count])

    def _select_from_distances(self, matrix: Any) -> Int32Array:
        results = create_int32_array(matrix.shape[0], NONE)
        if self.clustering.count == 0:
            return results
        selection, site_of_sample = self.get_selection(), create_int32_array(self.count_samples(), NONE)
        site_of_sample[self.list_included_indices()] = self.engine.store.list_point_sites()
        matrix = matrix if is_sparse_array(matrix) else _convert_to_sparse(matrix)
        all_distances = validate_precomputed_distances(matrix.data)
        for row in range(len(results)):
            entries = slice(*matrix.indptr[row : row + 2])
            sites, distances = site_of_sample[matrix.indices[entries]], all_distances[entries]
            sites, first_entries = np.unique(sites, return_index=True)  # Copies share a site.
            if (is_included := sites != NONE).any():
                results[row] = select_cluster_site(selection, sites[is_included], distances[first_entries[is_included]])
        return results


class _HdbscanResult(DensityResult[_HdbscanSamples]):
    @cached_property
    def labels(self) -> Int64Array:
        return self.expand_labels(self._point_labels)

    @cached_property
    def probabilities(self) -> Float64Array:
        excluded_values = [np.nan if label == _MISSING_LABEL else 0 for label in self.samples.excluded_labels.values()]
        return self._expand_values(self.samples.clustering.compute_probabilities(), excluded_values)

    @cached_property
    def outlier_scores(self) -> Float64Array:
        return self._expand_values(self.samples.clustering.compute_outlier_scores(), np.nan)

    @cached_property
    def centroids(self) -> Float64Array2D:
        (members,) = np.nonzero(self._point_labels != NOISE)
        if len(members) == 0:
            return np.empty((0, self.samples.engine.store.dimension or 0))
        weights = csr_array((self._strengths[members], (self._point_labels[members], np.arange(len(members)))))
        return _convert_to_dense(weights @ self.samples.get_rows()[members]) / weights.sum(axis=1)[:, None]

    @cached_property
    def medoids(self) -> Float64Array2D:
        order = self._point_labels.argsort(kind="stable")
        starts = self._point_labels[order].searchsorted(np.arange(self.samples.clustering.count))
        sites = self.samples.engine.store.list_point_sites()
        indices = [members[self._find_medoid(sites[members], members)] for members in np.split(order, starts)[1:]]
        return _convert_to_dense(self.samples.get_rows()[np.array(indices, np.intp)])

    def predict_labels(self, rows: Any) -> Int64Array:
        labels = self.samples.classify_rows(rows)
        is_included = labels == _INCLUDED
        labels[is_included] = super().predict_labels(rows[is_included] if labels.any() else rows)
        return labels

    def expand_labels(self, point_labels: Int64Array) -> Int64Array:
        return self._expand_values(point_labels, list(self.samples.excluded_labels.values()))

    def _number_clusters(self) -> Int64Array:
        """Numbering by weight makes the labels independent of the order of the samples, unless weights tie."""
        return number_clusters(self.samples.clustering.labels(), self.samples.engine.store.list_point_weights())

    def _expand_values(self, point_values: NDArray[Any], excluded_values: Any) -> NDArray[Any]:
        """Return one value for each sample, given those of the engine's points and of the excluded samples."""
        if not self.samples.excluded_labels:
            return point_values
        values = np.empty(self.samples.count_samples(), point_values.dtype)
        values[self.samples.list_included_indices()] = point_values
        values[list(self.samples.excluded_labels)] = excluded_values
        return values

    def _find_medoid(self, sites: Int32Array, members: Int64Array) -> int:
        store, strengths = self.samples.engine.store, self._strengths[members]
        return int(np.argmin([store.compute_site_distances(site, sites) @ strengths for site in sites.tolist()]))

    @cached_property
    def _strengths(self) -> Float64Array:
        """The weight of each point in the center of its cluster."""
        return self.samples.clustering.compute_probabilities() * self.samples.engine.store.list_point_weights()


class IncrementalHDBSCAN(DensityEstimator[_HdbscanResult]):
    """HDBSCAN whose result after `partial_fit` equals a fit to all samples so far.

    The parameters and fitted attributes are those of scikit-learn's `HDBSCAN`, so a sample with NaN has the label -3,
    and one with infinity has -2. Clusters are numbered by decreasing size, and then by first appearance. `alpha` and
    `max_cluster_size` must have their defaults. `algorithm`, `leaf_size`, `n_jobs` and `copy` have no effect.
    A `sample_weight` is an integer, and counts as that many copies.

    Attributes:
        clustering_: The `Hdbscan` view, with stable ids, events and summaries. Its keys are the sample indices.
        outlier_scores_: Each sample's GLOSH score, from 0 to 1. It is NaN if the sample is not finite or has weight 0.
    """

    _setting_names = "min_cluster_size, min_samples, the cluster selection and the metric"

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: bool = True,
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.alpha = alpha
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.cluster_selection_method = cluster_selection_method
        self.allow_single_cluster = allow_single_cluster
        self.store_centers = store_centers
        self.copy = copy

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Int64Array:
        """Return the labels of DBSCAN without border points, by cutting the spanning tree.

        Args:
            cut_distance: Samples are connected if their mutual reachability distance is below it.
            min_cluster_size: A component of lower weight is noise.

        Raises:
            NotFittedError: If the estimator is not fitted.
            ValueError: If an argument is invalid.
        """
        result, cut_distance = self._get_fitted_result(), validate_non_negative("cut_distance", cut_distance)
        min_cluster_size = validate_integer("min_cluster_size", min_cluster_size)
        if len(result.samples.engine) == 0:
            return result.labels.copy()
        ids = result.samples.cut_tree(cut_distance, min_cluster_size)
        return result.expand_labels(number_clusters(ids, result.samples.engine.store.list_point_weights())[ids])

    @property
    def clustering_(self) -> Hdbscan:
        return self._get_fitted_result().samples.clustering

    @property
    def probabilities_(self) -> Float64Array:
        return self._get_fitted_result().probabilities

    @property
    def outlier_scores_(self) -> Float64Array:
        return self._get_fitted_result().outlier_scores

    @property
    def centroids_(self) -> Float64Array2D:
        return self._get_result_with_centers("centroid").centroids

    @property
    def medoids_(self) -> Float64Array2D:
        return self._get_result_with_centers("medoid").medoids

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.metric != "precomputed"
        return tags

    def _get_result_with_centers(self, center: str) -> _HdbscanResult:
        result = self._get_fitted_result()
        if self.store_centers not in (center, "both") or result.samples.settings.metric == "precomputed":
            raise AttributeError(f"{center}s_ needs a fit with store_centers={center!r} or 'both'")
        return result

    def _validate_settings(self) -> _HdbscanSettings:
        params = self._validate_metric_params()
        for name, default in ("alpha", 1.0), ("max_cluster_size", None):
            if (value := getattr(self, name)) != default:
                raise InputError(f"{name}={value!r} is not supported; it must be {default}")
        if self.store_centers not in (None, "centroid", "medoid", "both"):
            raise InputError(f"store_centers must be None, 'centroid', 'medoid' or 'both', not {self.store_centers!r}")
        if self.metric == "precomputed" and self.store_centers is not None:  # scikit-learn's message.
            raise InputError("Cannot store centers when using a precomputed distance matrix. Set store_centers=None")
        if self.metric == "precomputed" and params:
            raise InputError(f"metric_params is not supported with metric='precomputed', but it has {list(params)}")
        view_arguments = Hdbscan.validate_arguments(
            self.min_cluster_size,
            self.min_samples,
            self.cluster_selection_method,
            self.cluster_selection_epsilon,
            self.allow_single_cluster,
        )
        return _HdbscanSettings(*view_arguments, self.metric, params)

    def _validate_rows(self, X: Any, columns: ColumnNames) -> Any:
        rows = super()._validate_rows(X, columns)
        if self.metric != "precomputed" or is_sparse_array(rows) or np.isfinite(rows).all():
            return rows
        for row, column in np.argwhere(np.isnan(rows)):  # The message begins as scikit-learn's does.
            raise InputError(f"np.nan values found in precomputed-dense X at [{row}, {column}]; use np.inf if unknown")
        return _convert_to_sparse(rows)

    def _validate_fit_rows(self, X: Any, columns: ColumnNames) -> Any:
        return self._validate_rows(X, columns)

    def _read_weights(self, sample_weight: Any, sample_count: int) -> Float64Array | None:
        """The view would also refuse these weights, but only after their distances were appended."""
        if (weights := super()._read_weights(sample_weight, sample_count)) is not None:
            for row in np.flatnonzero((weights != ZERO_WEIGHT) & ((weights % 1 != 0) | (weights > MAX_WEIGHT))):
                raise InputError(
                    f"row {row}: sample_weight must be an integer up to {MAX_WEIGHT:,}, not {weights[row]}"
                )
        return weights

    def _check_sample_count(self, samples: _HdbscanSamples) -> None:
        min_samples, total_weight = samples.settings.min_samples, samples.engine.store.list_point_weights().sum()
        if min_samples > total_weight:
            raise InputError(
                f"min_samples ({min_samples}) must be at most the number of finite samples in X, counted by weight "
                f"(n_samples={total_weight:.0f})"
            )

    def _create_samples(self, settings: _HdbscanSettings, rows: Any, weights: Float64Array | None) -> _HdbscanSamples:
        return _HdbscanSamples(settings, rows, weights)

    def _create_result(self, samples: _HdbscanSamples, column_names: Names | None) -> _HdbscanResult:
        return _HdbscanResult(samples, column_names)


def _convert_to_sparse(distances: Float64Array2D) -> Any:
    """Omit the infinite distances, and keep the zeros."""
    is_stored = distances != np.inf
    return csr_array((distances[is_stored], is_stored.nonzero()), shape=distances.shape)


def _convert_to_dense(rows: Any) -> Float64Array2D:
    return np.asarray(rows.toarray() if is_sparse_array(rows) else rows)
