"""River's clusterer interface on an engine."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from river import base

from incluster.cluster_tracking.cluster_ids import NOISE
from incluster.engine import Engine
from incluster.errors import InputError
from incluster.metrics.formulas import COSINE
from incluster.metrics.registry import MetricLike
from incluster.metrics.sparse_formulas import SPARSE_KINDS
from incluster.river.engine_copy import copy_with_points
from incluster.river.feature_columns import FeatureColumns, Features
from incluster.river.methods import open_method
from incluster.store.columns import normalize_labels
from incluster.store.inputs import normalize_array, validate_feature_values
from incluster.views.clustering import Clustering

_METHOD_PARAMETERS = "min_cluster_size", "min_samples", "eps", "k", "height"


class StreamClusterer(base.Clusterer):
    """An exact clustering of the latest `window` samples, with stable cluster ids. Noise is -1.

    Under the euclidean, manhattan, cosine and jaccard metrics, features may appear and disappear, and an absent one
    is 0. Under any other, all samples have the same features.

    Args:
        method: "hdbscan", "dbscan", "components", "kmeans", or the linkage "single", "complete", "average" or "ward".
        window: The number of samples to keep. With None, all are kept.
        min_cluster_size: For "hdbscan". The default is 10.
        min_samples: For "hdbscan" and "dbscan". The default is 5.
        eps: The neighborhood radius, which "dbscan" and "components" need.
        k: The number of clusters, which "kmeans" needs.
        height: Where a linkage is cut. It needs either this or `k`.
        metric: As for `Engine`.
        seed: Determines how ties are broken.

    Attributes:
        engine: It holds the samples, whose keys count from 0. When a new feature finds no unused column, it and
            `view` are closed and replaced by wider copies, with the same ids, events and subscribers.

    Raises:
        InputError: If a parameter is invalid, or `method` does not take it.
    """

    def __init__(
        self,
        method: str = "hdbscan",
        *,
        window: int | None = 1000,
        min_cluster_size: int | None = None,
        min_samples: int | None = None,
        eps: float | None = None,
        k: int | None = None,
        height: float | None = None,
        metric: MetricLike = "euclidean",
        seed: int = 0,
    ) -> None:
        self.method, self.window, self.metric, self.seed = method, window, metric, seed
        self.min_cluster_size, self.min_samples = min_cluster_size, min_samples
        self.eps, self.k, self.height = eps, k, height
        self._attach_engine(Engine(eps, metric=metric, window=window, seed=seed))
        ignores_zero_columns = self.engine.store.metric.kind in SPARSE_KINDS
        self._columns = FeatureColumns(method not in ("kmeans", "ward")) if ignores_zero_columns else None
        self._feature_by_label: dict[str, Hashable] = {}  # Without `_columns`, the engine has the names as strings.

    def learn_one(self, x: Features, w: float = 1) -> None:
        """Add the sample `x` with the weight `w`. Under cosine, a sample with no non-zero value is skipped.

        Raises:
            InputError: If `x` is not a dict of finite numbers, or `w` is not positive.
        """
        if (point := self._encode_sample(x)) is not None:
            self.engine.insert(point, weight=w)
            if self._columns is None and not self._feature_by_label:
                self._feature_by_label = dict(zip(normalize_labels([*x]), x, strict=True))

    def predict_one(self, x: Features) -> int:
        """Return the id of the cluster of `x`, without adding it, or -1 if it is noise or there is no cluster yet.

        Raises:
            InputError: If `x` is not a dict of finite numbers.
        """
        if (point := self._encode_sample(x)) is None:
            return NOISE
        with self.view.session.lock:
            return self._open_method.predict_cluster(point) if len(self.engine) else NOISE

    @property
    def view(self) -> Clustering:
        """The clustering of `engine`, for its labels, sizes, summaries and events."""
        return self._open_method.view

    @property
    def n_clusters(self) -> int:
        """The number of clusters."""
        return self.view.count

    @property
    def centers(self) -> dict[int, dict[Hashable, float]]:
        """The centroid of each cluster that has one, by id, as a dict of features. Sparse rows omit their zeros."""
        feature_by_column = self._map_columns_to_features()
        summaries = (item for item in self.view.summarize_clusters() if item.centroid is not None)
        return {item.id: self._decode_point(item.centroid, feature_by_column) for item in summaries}

    def _attach_engine(self, engine: Engine) -> None:
        parameters = {name: value for name in _METHOD_PARAMETERS if (value := getattr(self, name)) is not None}
        self.engine, self._open_method = engine, open_method(engine, self.method, parameters)

    def _encode_sample(self, x: Features) -> Any:
        """Return `x` as a point for `engine`, or None if it has no direction under cosine."""
        _validate_sample(x)
        if self._columns is None:
            return x
        if self.engine.store.metric.kind == COSINE and not any(x.values()):
            return None
        while not self._columns.assign_columns(x, self.engine.store):
            old_engine = self.engine
            self._attach_engine(copy_with_points(old_engine, self._columns.widen_points(x, old_engine.store)))
            old_engine.close()
        return self._columns.encode_features(x, self.engine.store)

    def _map_columns_to_features(self) -> dict[int, Hashable]:
        if self._columns is not None:
            return {column: name for name, column in self._columns.column_by_name.items()}
        labels = self.engine.store.columns.names or ()
        return {column: self._feature_by_label.get(label, label) for column, label in enumerate(labels)}

    def _decode_point(self, point: Any, feature_by_column: dict[int, Hashable]) -> dict[Hashable, float]:
        values = np.asarray(normalize_array(point))
        columns = np.flatnonzero(values).tolist() if self.engine.store.point_format == "sparse" else feature_by_column
        return {feature_by_column[column]: values.item(column) for column in columns}


def _validate_sample(x: Features) -> None:
    """The engine's check would come after new features have been assigned columns, and could not name a feature."""
    if not isinstance(x, Mapping):
        raise InputError(f"x must be a dict of features, not a {type(x).__name__}")
    validate_feature_values(0, x)
    for name, value in x.items():
        if value != value or value in (math.inf, -math.inf):
            raise InputError(f"feature {name!r} is {value}, but x must have no NaN or infinite value")
