"""Resolution of the `metric` and `metric_params` arguments to a `Metric`."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from numbers import Real
from typing import Any

from incluster.errors import InputError
from incluster.metrics.base import Metric
from incluster.metrics.bit_hamming import BitHammingMetric
from incluster.metrics.compiled_metrics import COMPILED_METRICS, CompiledMetric
from incluster.metrics.formulas import MINKOWSKI
from incluster.metrics.python_metrics import CallableMetric, PrecomputedMetric, SciPyMetric
from incluster.metrics.sparse_precomputed import SparsePrecomputedMetric, are_sparse_distances

MetricLike = str | Callable[..., Any] | Metric

_ALIASES = {
    "bit_hamming": "",
    "canberra": "",
    "chebyshev": "maximum infinity chebychev cheby cheb ch",
    "cityblock": "manhattan l1 cblock cb c",
    "cosine": "cos",
    "euclidean": "l2 euclid eu e",
    "hamming": "matching hamm ha h",
    "haversine": "",
    "jaccard": "binary jacc ja j",
    "minkowski": "pnorm mi m",
    "precomputed": "",
    "braycurtis": "",
    "correlation": "co",
    "dice": "",
    "jensenshannon": "js",
    "mahalanobis": "mahal mah",
    "rogerstanimoto": "",
    "seuclidean": "se s",
    "sokalsneath": "",
    "sqeuclidean": "sqeuclid sqe",
    "yule": "",
}
_CANONICAL_NAMES = {spelling: name for name, aliases in _ALIASES.items() for spelling in [name, *aliases.split()]}
DATA_DEPENDENT_PARAMS = {"seuclidean": "V", "mahalanobis": "VI"}


def resolve_metric(metric: MetricLike, params: Mapping[str, Any] | None = None) -> Metric:
    if isinstance(metric, Metric):
        return metric
    params = params or {}
    if callable(metric):
        return CallableMetric(metric, params)
    name = get_canonical_name(metric)
    if name == "precomputed":
        is_sparse = len(params) == 1 and are_sparse_distances(params.get("distances"))
        return SparsePrecomputedMetric(params["distances"]) if is_sparse else PrecomputedMetric(params)
    if name == "minkowski" and set(params) <= {"p"}:
        return _resolve_minkowski(params.get("p", 2))
    if name in COMPILED_METRICS and not params:
        return CompiledMetric(name, *COMPILED_METRICS[name])
    if name == "bit_hamming" and not params:
        return BitHammingMetric()
    if name in ("bit_hamming", "haversine"):
        raise InputError(f"metric {name} takes no metric_params")
    if name in DATA_DEPENDENT_PARAMS and params.get(DATA_DEPENDENT_PARAMS[name]) is None:
        raise InputError(
            f"metric {name} needs metric_params[{DATA_DEPENDENT_PARAMS[name]!r}]: "
            "an estimate from the stream would change every distance at each write"
        )
    return SciPyMetric(name, params)


def get_canonical_name(metric: object) -> str:
    spelling = str(metric).lower()
    if spelling == "russellrao":
        raise InputError("metric russellrao is not supported: a point has a nonzero distance from itself")
    if spelling not in _CANONICAL_NAMES:
        choices = get_close_matches(spelling, _CANONICAL_NAMES, n=1) or sorted(_ALIASES)
        raise InputError(f"unknown metric {metric!r}; try {', '.join(choices)}, or a function")
    return _CANONICAL_NAMES[spelling]


def _resolve_minkowski(power: Any) -> Metric:
    if not isinstance(power, Real) or not float(power) > 0:
        raise InputError(f"metric minkowski needs p above 0, not {power!r}")
    for name in ("cityblock", "euclidean", "chebyshev"):
        if COMPILED_METRICS[name][1] == power:
            return CompiledMetric(name, *COMPILED_METRICS[name])
    return CompiledMetric("minkowski", MINKOWSKI, float(power))
