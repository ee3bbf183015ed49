"""For each clustering method: its parameters, its view with stable ids, and the cluster of a new point."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from incluster.cluster_tracking.cluster_ids import NOISE
from incluster.engine import Engine
from incluster.errors import InputError
from incluster.store import queries
from incluster.views.clustering import Clustering
from incluster.views.kmeans import KMeans

DEFAULT_MIN_CLUSTER_SIZE, DEFAULT_MIN_SAMPLES = 10, 5
_REQUIRED_PARAMETERS = {"dbscan": "eps", "components": "eps", "kmeans": "k"}


class OpenMethod(NamedTuple):
    view: Clustering
    predict_cluster: Callable[[Any], int]  # It needs at least one live point.


def open_method(engine: Engine, method: str, parameters: dict[str, Any]) -> OpenMethod:
    """Raise `InputError` if `method` is unknown, or does not take one of `parameters`."""
    if not isinstance(method, str) or method not in _METHODS:
        raise InputError(f"method must be one of {', '.join(_METHODS)}, not {method!r}")
    open_clustering, parameter_names = _METHODS[method]
    if unexpected := [name for name in parameters if name not in parameter_names]:
        raise InputError(f"method {method!r} takes {' and '.join(parameter_names)}, not {unexpected[0]}")
    if (required_name := _REQUIRED_PARAMETERS.get(method)) and required_name not in parameters:
        raise InputError(f"method {method!r} needs {required_name}")
    return open_clustering(engine, **{name: value for name, value in parameters.items() if name != "eps"})


def _open_hdbscan(
    engine: Engine, min_cluster_size: int = DEFAULT_MIN_CLUSTER_SIZE, min_samples: int = DEFAULT_MIN_SAMPLES
) -> OpenMethod:
    view = engine.hdbscan(min_cluster_size, min_samples)
    return OpenMethod(view, view.predict)


def _open_dbscan(engine: Engine, min_samples: int = DEFAULT_MIN_SAMPLES) -> OpenMethod:
    view = engine.dbscan(min_samples)
    return OpenMethod(view, view.predict)


def _open_components(engine: Engine) -> OpenMethod:
    view = engine.components()
    return OpenMethod(view, partial(_predict_by_nearest_point, view, True))


def _open_kmeans(engine: Engine, k: int) -> OpenMethod:
    kmeans = engine.kmeans(k)
    view = kmeans.track_clusters()
    return OpenMethod(view, partial(_predict_by_nearest_center, view, kmeans, k))


def _open_linkage(method: str, engine: Engine, k: int | None = None, height: float | None = None) -> OpenMethod:
    view = engine.linkage(method).track_clusters(k, height=height)
    return OpenMethod(view, partial(_predict_by_nearest_point, view, False))


def _predict_by_nearest_point(view: Clustering, is_limited_to_eps: bool, x: Any) -> int:
    ((key, distance),) = queries.find_nearest_points(view.store, x, 1).items()
    eps = queries.require_eps_graph(view.store, "predict_one()").eps if is_limited_to_eps else math.inf
    return view.label(key) if distance < eps else NOISE


def _predict_by_nearest_center(view: Clustering, kmeans: KMeans, k: int, x: Any) -> int:
    if view.store.count_sites() <= k:  # Each distinct point is a center.
        return _predict_by_nearest_point(view, False, x)
    label, tracker = kmeans.predict(x), view.state
    label_of_site, first_site = kmeans.state.solver.clusters.label, tracker.partition.members.head
    return next(id for id, group in tracker.ids.id_to_group.items() if label_of_site[first_site[group]] == label)


_METHODS: dict[str, tuple[Callable[..., OpenMethod], tuple[str, ...]]] = {
    "hdbscan": (_open_hdbscan, ("min_cluster_size", "min_samples")),
    "dbscan": (_open_dbscan, ("eps", "min_samples")),
    "components": (_open_components, ("eps",)),
    "kmeans": (_open_kmeans, ("k",)),
    **{name: (partial(_open_linkage, name), ("k", "height")) for name in ("single", "complete", "average", "ward")},
}
