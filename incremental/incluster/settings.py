"""An engine's settings, and their validation."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypedDict

from incluster.errors import InputError
from incluster.metrics.registry import MetricLike, resolve_metric
from incluster.runtime.validation import validate_integer, validate_non_negative
from incluster.runtime.workers import Workers
from incluster.store.edge_search import EpsGraphConfig
from incluster.store.store import Store
from incluster.store.timestamps import DEFAULT_MAX_CLOCK_SKEW, Duration, validate_duration
from incluster.store.writer import Writer

_MAX_INT64 = 2**63 - 1


class EngineOptions(TypedDict, total=False):
    """The keyword arguments of `Engine`."""

    eps: float | None
    metric: str
    metric_params: Mapping[str, Any] | None
    window: int | None
    max_age: Duration | None
    max_clock_skew: Duration
    seed: int
    max_edges: int
    threads: int | None


class SettingChanges(TypedDict, total=False):
    """The keyword arguments of `Engine.update_settings`."""

    eps: float | None
    window: int | None
    max_age: Duration | None
    max_clock_skew: Duration | None
    max_edges: int | None


UPDATABLE_SETTINGS = tuple(SettingChanges.__annotations__)
_UNLIMITED_VALUES = {"max_clock_skew": math.inf, "max_edges": _MAX_INT64}


@dataclass
class Settings:
    eps: float | None
    metric: MetricLike
    metric_params: Mapping[str, Any] | None
    window: int | None
    max_age: Any
    seed: int
    max_edges: int
    threads: int | None
    max_clock_skew: Any = DEFAULT_MAX_CLOCK_SKEW  # Format 1 does not store it.

    def __post_init__(self) -> None:
        if not isinstance(self.metric_params, Mapping | None):
            raise InputError(f"metric_params must be a mapping, not {self.metric_params!r}")
        self.eps = None if self.eps is None else validate_non_negative("eps", self.eps, allow_zero=False)
        self.metric_params = copy.deepcopy(dict(self.metric_params or {}))
        self.window = None if self.window is None else validate_integer("window", self.window)
        self.max_age = None if self.max_age is None else validate_duration("max_age", self.max_age)
        self.max_clock_skew = validate_duration("max_clock_skew", self.max_clock_skew)
        self.seed = validate_integer("seed", self.seed, minimum=-(2**63), maximum=_MAX_INT64)
        self.max_edges = validate_integer("max_edges", self.max_edges, minimum=0)
        self.threads = None if self.threads is None else validate_integer("threads", self.threads)

    def to_summary(self) -> dict[str, Any]:
        """Return the settings except the metric, whose function or parameters may be large."""
        return {name: value for name, value in vars(self).items() if not name.startswith("metric")}

    def get_updatable_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in UPDATABLE_SETTINGS}

    def create_updated(self, changes: Mapping[str, Any]) -> Settings:
        """Return a validated copy with `changes`, and without `metric_params`, which may be large."""
        for name in changes:
            if name not in UPDATABLE_SETTINGS:
                cause = (
                    f"{name} cannot change once an engine exists" if name in vars(self) else f"{name} is not a setting"
                )
                raise InputError(f"{cause}; update_settings takes {', '.join(UPDATABLE_SETTINGS)}")
        values: dict[str, Any] = {
            name: _UNLIMITED_VALUES.get(name) if value is None else value for name, value in changes.items()
        }
        return replace(self, metric_params=None, **values)

    def create_graph_config(self) -> EpsGraphConfig | None:
        return None if self.eps is None else EpsGraphConfig(self.eps, min(self.max_edges, _MAX_INT64))

    def create_writer(self) -> Writer:
        metric = resolve_metric(self.metric, self.metric_params)
        store = Store(metric, self.create_graph_config(), self.seed, Workers(self.threads))
        return Writer(store, self.window, self.max_age, self.max_clock_skew)
