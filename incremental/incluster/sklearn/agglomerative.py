"""`AgglomerativeClustering`, with `partial_fit` and `predict`."""

import inspect
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_array, check_is_fitted, check_memory, validate_data

from incluster.algorithms import dendrogram
from incluster.algorithms.agglomerative import methods
from incluster.batch.linkage import estimate_metric_params
from incluster.engine import Engine
from incluster.errors import InputError
from incluster.metrics.growing_matrix import GrowingMatrix, validate_precomputed_distances
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int32Array, Int32Array2D, Int64Array
from incluster.runtime.validation import validate_integer, validate_non_negative
from incluster.sklearn.base import (
    IncrementalEstimator,
    SampleStore,
    convert_input,
    get_thread_limit,
    read_sample_weight,
)
from incluster.sklearn.bulk_search import should_search_in_bulk
from incluster.store.columns import ColumnNames, Names
from incluster.store.inputs import read_points
from incluster.views.hierarchy import Hierarchy


class IncrementalClustering(IncrementalEstimator):
    """Agglomerative clustering whose result after `partial_fit` equals a fit to all samples so far.

    The parameters and fitted attributes are `AgglomerativeClustering`'s. Clusters are numbered by first appearance.
    `connectivity` is not supported. `memory`, `compute_full_tree` and `compute_distances` have no effect, since the
    full tree is always stored, with its distances.

    Attributes:
        tree_: The hierarchy view of that tree. Its keys are the sample indices.
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: Any = "euclidean",
        memory: Any = None,
        connectivity: Any = None,
        compute_full_tree: bool | str = "auto",
        linkage: str = "ward",
        distance_threshold: float | None = None,
        compute_distances: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.memory = memory
        self.connectivity = connectivity
        self.compute_full_tree = compute_full_tree
        self.linkage = linkage
        self.distance_threshold = distance_threshold
        self.compute_distances = compute_distances

    def fit(self, X: Any, y: object = None) -> Self:
        """Cluster the rows of `X`, discarding any earlier samples.

        Args:
            X: At least two samples or, with `metric="precomputed"`, their square distance matrix.
            y: Ignored.

        Returns:
            This estimator.

        Raises:
            ValueError: If `X` or a parameter is invalid, or `n_clusters` exceeds the number of samples.
        """
        k, threshold = self._validate_cut_params()
        columns = ColumnNames()
        rows = check_array(convert_input(X, columns), ensure_min_samples=2, estimator=self, input_name="X")
        if k is not None and k > len(rows):
            raise InputError(f"n_clusters={k} exceeds the {len(rows)} samples")
        samples = _SampleStore(self.metric, self.linkage, rows)
        samples.tree.refresh()
        validate_data(self, X, skip_check_array=True)
        self._cut = _DendrogramCut(samples, k, threshold, columns.names)
        return self

    def partial_fit(self, X: Any, y: object = None, sample_weight: Any = None) -> Self:
        """Add the rows of `X`. The next read repairs the tree, at a cost proportional to the change.

        While there are fewer than `n_clusters` samples, each is its own cluster.

        Args:
            X: The new samples. With `metric="precomputed"`, a row holds a new sample's distances to all earlier
                samples and then to the new ones. The latter may be omitted if every new sample duplicates an
                earlier one.
            y: Ignored.
            sample_weight: A positive weight for each sample. It affects average and Ward linkage.

        Returns:
            This estimator.

        Raises:
            ValueError: If `X` or a parameter is invalid, `metric` or `linkage` has changed since the last fit, or
                `metric` depends on all samples.
        """
        k, threshold = self._validate_cut_params()
        is_first_batch = not hasattr(self, "_cut")
        rows, columns = self._read_batch(X, is_first_batch)
        weights = read_sample_weight(sample_weight, len(rows), allow_zero=False)
        samples = _SampleStore(self.metric, self.linkage, rows, weights) if is_first_batch else self._cut.samples
        if (self.metric, self.linkage) != samples.settings:
            raise InputError("metric and linkage cannot change between calls of partial_fit; call fit")
        columns = self._extend_samples(samples, X, rows, columns, is_first_batch, weights)
        self._cut = _DendrogramCut(samples, k, threshold, columns.names)
        return self

    def predict(self, X: Any) -> Int64Array:
        """Label new samples without adding them.

        Args:
            X: The samples or, with `metric="precomputed"`, their distances to the fitted samples.

        Returns:
            For each row, the label of the nearest fitted sample.

        Raises:
            NotFittedError: If the estimator is not fitted.
            ValueError: If `X` is invalid, or `metric` is a function of all samples.
        """
        cut = self._get_fitted_cut()
        return cut.labels[cut.samples.find_nearest_samples(self._read_query_rows(cut.samples, X))]

    @property
    def tree_(self) -> Hierarchy:
        return self._get_fitted_cut().samples.tree

    @property
    def labels_(self) -> Int64Array:
        return self._get_fitted_cut().labels

    @property
    def n_clusters_(self) -> int:
        return self._get_fitted_cut().count

    @property
    def n_leaves_(self) -> int:
        return len(self._get_fitted_cut().samples.engine)

    @property
    def n_connected_components_(self) -> int:
        self._get_fitted_cut()
        return 1

    @property
    def children_(self) -> Int64Array:
        return self._get_fitted_cut().children

    @property
    def distances_(self) -> Float64Array:
        return self._get_fitted_cut().distances

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_cut")

    def _get_fitted_cut(self) -> _DendrogramCut:
        if not hasattr(self, "_cut"):  # `check_is_fitted` costs more than most reads.
            check_is_fitted(self)
        return self._cut

    def _get_column_names(self) -> Names | None:
        return self._cut.column_names

    def _validate_cut_params(self) -> tuple[int | None, float]:
        if self.memory is not None:
            check_memory(self.memory)
        if self.connectivity is not None:
            raise InputError("connectivity is not supported: any two clusters may merge; use AgglomerativeClustering")
        self._reject_haversine()
        if not methods.parse_method(self.linkage).is_reducible:
            raise InputError(f"the heights of {self.linkage} linkage are not monotonic; use incluster.Engine")
        if self.compute_full_tree not in ("auto", True, False):
            raise InputError(f"compute_full_tree must be 'auto', True or False, not {self.compute_full_tree!r}")
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise InputError("give exactly one of n_clusters and distance_threshold, and set the other to None")
        if self.n_clusters is None:
            return None, validate_non_negative("distance_threshold", self.distance_threshold)
        return validate_integer("n_clusters", self.n_clusters), math.inf


class _SampleStore(SampleStore):
    """An engine with the samples under the keys 0, 1, 2, ..., and their tree. Pickles store the attribute names."""

    def __init__(self, metric: Any, linkage: str, rows: Float64Array2D, weights: Float64Array | None = None) -> None:
        self.settings = metric, linkage
        params = estimate_metric_params(metric, None, rows)
        # As in scikit-learn, a function of one argument maps all samples to their distance matrix.
        self._measures_all = callable(metric) and _takes_one_argument(metric)
        self.is_sealed = self._measures_all or params is not None
        self.matrix = GrowingMatrix() if self._measures_all or metric == "precomputed" else None
        self.engine = Engine(metric=self.matrix or metric, metric_params=params, threads=get_thread_limit())
        self.tree = self.engine.linkage(linkage)
        self.add_samples(metric(rows) if self._measures_all else rows, weights)

    def find_nearest_samples(self, rows: Float64Array2D) -> Int64Array:
        if self._measures_all:
            raise InputError("predict needs a metric that is a name, or a function of two samples")
        if self.matrix is not None:
            return np.asarray(validate_precomputed_distances(rows).argmin(axis=1))
        store = self.engine.store
        points = read_points(rows, store.metric, None)  # Validate all rows first, so that an error has the row index.
        nearest_keys, unresolved = np.empty(len(points), np.int64), np.arange(len(points))
        if should_search_in_bulk(store, len(points)):
            sites, unresolved = self.bulk_search.select_sites(points, _select_first_candidates, [2])
            key_of_site = np.empty(store.site_capacity, np.int64)
            key_of_site[store.list_point_sites()[::-1]] = np.arange(len(store))[::-1]  # The least key is written last.
            nearest_keys = key_of_site[sites]
        for row_index in unresolved:
            (nearest_keys[row_index],) = self.engine.nearest(points[row_index])
        return nearest_keys


@dataclass
class _DendrogramCut:
    """The fitted attributes, computed lazily and valid until samples are added. Pickles store the attribute names."""

    samples: _SampleStore
    k: int | None
    threshold: float
    column_names: Names | None = None

    @cached_property
    def count(self) -> int:
        if self.k is not None:
            return min(self.k, len(self.samples.engine))
        top = 16
        while (undone_merge_count := int((self.samples.tree.heights(top) >= self.threshold).sum())) == top:
            top *= 4
        return undone_merge_count + 1

    @cached_property
    def z(self) -> Float64Array2D:
        return self.samples.tree.matrix()

    @cached_property
    def labels(self) -> Int64Array:
        return dendrogram.cut_by_count(self.z, self.count)

    @cached_property
    def children(self) -> Int64Array:
        return self.z[:, :2].astype(np.int64)

    @cached_property
    def distances(self) -> Float64Array:
        return self.z[:, 2].copy()

    def __getstate__(self) -> dict[str, Any]:
        """Compute the results first, since an unpickled engine rebuilds its tree and may break ties differently."""
        _ = self.labels
        return vars(self)


def _select_first_candidates(sites: Int32Array2D, distances: Float64Array2D) -> tuple[Int32Array, Float64Array]:
    return sites[:, 0], distances[:, 0]


def _takes_one_argument(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError, ValueError:
        return False
    return True
