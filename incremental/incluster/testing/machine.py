"""A state machine that writes to an engine at random, and compares it with batch recomputation."""

import copy
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import methodcaller
from typing import Any, ClassVar

import numpy as np
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from incluster import reference
from incluster.engine import Engine
from incluster.errors import InputError
from incluster.store.inputs import normalize_array
from incluster.store.writer import ConflictPolicy
from incluster.testing import strategies
from incluster.testing.cluster_id_checker import ClusterIdChecker
from incluster.testing.model import EngineModel, PointRecord
from incluster.views.clustering import Clustering
from incluster.views.registry import get_view_class, list_view_names
from incluster.views.view import View

ViewFactory = Callable[[Engine], View]

_WRITE_OPERATIONS = "insert", "upsert", "remove", "insert_many", "redeliver", "remove_many", "advance", "transaction"
_WINDOW_LIMITS = {"window": (20, 6), "max_age": (12, 5)}
_EPS_FACTORS = 1, 0.7, 0.4
_MAX_INITIAL_POINTS = 30


class _RollbackError(Exception):
    """Rolls a transaction back."""


def state_machine(
    points: st.SearchStrategy[Any] | None = None,
    *,
    views: Sequence[ViewFactory] | None = None,
    weights: st.SearchStrategy[float] | None = None,
    **options: Any,
) -> type[EngineMachine]:
    """Create a Hypothesis state machine, whose `TestCase` attribute is a test. It also varies the windows and `eps`.

    Args:
        points: The strategy for points. The default is `grid_points()`.
        views: Functions from an engine to a view. By default, each registered view with its `test_arguments`.
        weights: The strategy for weights, which a third of the runs use. By default, the integers from 1 to 3.
        **options: For `Engine`. The default `eps` is 1.5, which suits the default points.
    """
    attributes = {
        "points": strategies.grid_points() if points is None else points,
        "weights": st.integers(1, 3) if weights is None else weights,
        "view_factories": tuple(list_default_views() if views is None else views),
        "options": {"eps": 1.5, **options},
    }
    return type("EngineMachine", (EngineMachine,), attributes)


def list_default_views() -> list[ViewFactory]:
    return [
        methodcaller("open_view", name, *arguments)
        for name in list_view_names()
        for arguments in get_view_class(name).test_arguments
    ]


class EngineMachine(RuleBasedStateMachine):
    """Views are not read after every write, so that they also have to apply several commits at once."""

    points: ClassVar[st.SearchStrategy[Any]]
    weights: ClassVar[st.SearchStrategy[float]]
    view_factories: ClassVar[tuple[ViewFactory, ...]]
    options: ClassVar[dict[str, Any]]

    engine: Engine
    views: list[View]

    @initialize(
        data=st.data(),
        window=st.sampled_from([None, None, 20, 6]),
        max_age=st.sampled_from([None, None, 12]),
        seed=st.integers(0, 3),
        has_times=st.booleans(),
        has_weights=st.sampled_from([False, True, False]),
    )
    def initialize_engine(
        self,
        data: st.DataObject,
        window: int | None,
        max_age: int | None,
        seed: int,
        has_times: bool,
        has_weights: bool,
    ) -> None:
        self._has_times, self._has_weights = has_times, has_weights
        options = {"window": window, "max_age": max_age, "seed": seed, **self.options}
        self.engine, self.model = self.create_engine(options), EngineModel(options["window"], options["max_age"])
        self._run_insert_many(data, data.draw(st.sampled_from([_MAX_INITIAL_POINTS, 12, 0])))
        self._check_symmetry()
        self.views = [open_view(self.engine) for open_view in self.view_factories]
        self.id_checkers = {
            index: ClusterIdChecker(self.engine, view)
            for index, view in enumerate(self.views)
            if isinstance(view, Clustering)
        }
        self.engine.verify()

    def create_engine(self, options: dict[str, Any]) -> Engine:
        return Engine(**options)

    @rule(data=st.data(), writes=st.lists(st.sampled_from(_WRITE_OPERATIONS), min_size=1, max_size=3))
    def apply_writes(self, data: st.DataObject, writes: list[str]) -> None:
        for name in writes:
            getattr(self, f"_run_{name}")(data)
            self._check_contents()
            for checker in self.id_checkers.values():
                checker.check_commit(self.engine)
        self._check_symmetry()
        self.engine.verify()

    @rule(data=st.data(), name=st.sampled_from(_WRITE_OPERATIONS[:3]))
    def write_one_point(self, data: st.DataObject, name: str) -> None:
        self.apply_writes(data, [name])

    @rule(data=st.data(), writes=st.lists(st.sampled_from(_WRITE_OPERATIONS[:3]), max_size=1))
    def update_settings(self, data: st.DataObject, writes: list[str]) -> None:
        self.apply_writes(data, [*writes, "update_settings"])

    @rule(data=st.data(), use_pickle=st.booleans())
    def replace_engine_with_copy(self, data: st.DataObject, use_pickle: bool) -> None:
        self.apply_writes(data, ["insert"])
        original = self.engine, self.views
        is_metric_name = isinstance(self.options.get("metric", ""), str)  # A function may not be picklable.
        self.engine, self.views = (
            pickle.loads(pickle.dumps(original)) if use_pickle and is_metric_name else copy.deepcopy(original)
        )
        for index, checker in self.id_checkers.items():
            checker.attach_view(self.views[index])  # type: ignore[arg-type]
        self._check_contents()
        self.engine.verify()

    @precondition(lambda self: self.id_checkers)
    @rule(min_size=st.integers(2, 4), exit_size=st.integers(1, 4), read_interval=st.sampled_from([1, 3]))
    def add_subscribers(self, min_size: int, exit_size: int, read_interval: int) -> None:
        for checker in self.id_checkers.values():
            checker.add_subscriber(min_size, min(exit_size, min_size))
            checker.add_consumer(self.engine, read_interval)

    @precondition(lambda self: self.model.live_points)
    @rule(data=st.data(), k=st.integers(1, 4))
    def check_neighbor_queries(self, data: st.DataObject, k: int) -> None:
        x, metric = data.draw(self.points), self.options.get("metric", "euclidean")
        points = [*self.model.list_points(), x]
        matrix = reference.compute_distance_matrix(points, metric, self.options.get("metric_params"))
        distances = dict(zip(self.model.live_points, matrix[-1, :-1].tolist(), strict=True))
        nearest = self.engine.nearest(x, k)
        assert list(nearest.values()) == sorted(distances.values())[:k]
        assert nearest.items() <= distances.items()
        radius = max(nearest.values())
        assert self.engine.within(x, radius) == {key: value for key, value in distances.items() if value < radius}

    def _check_symmetry(self) -> None:
        """An asymmetric metric would otherwise be reported as an incorrect result of a view."""
        if callable(self.options.get("metric")):
            points, metric = self.engine.points(), self.engine.store.metric
            distances = np.array([metric.compute_distances(point, points) for point in points])
            for a, b in np.argwhere(distances != distances.T):
                raise AssertionError(
                    f"the metric is not symmetric: from {points[a]!r} to {points[b]!r} it gives {distances[a, b]}, "
                    f"but in reverse it gives {distances[b, a]}"
                )

    def _check_contents(self) -> None:
        assert self.engine.keys() == list(self.model.live_points)
        for (key, record), stored_point in zip(self.model.live_points.items(), self.engine.points(), strict=True):
            assert np.all(normalize_array(stored_point) == normalize_array(record.point))
            assert self.engine.attrs(key) == (record.attrs or {})
            assert self.engine.get_time(key) == record.time
            assert self.engine.get_weight(key) == record.weight

    def _draw_record(self, data: st.DataObject) -> PointRecord:
        attrs = data.draw(st.sampled_from([None, {"color": "red"}, None, {"size": 2}]))
        point = data.draw(self.points)
        has_time = self._has_times or self.model.max_age is not None
        weight = data.draw(self.weights) if self._has_weights else 1
        return PointRecord(point, self._draw_time(data) if has_time else None, attrs, weight)

    def _draw_time(self, data: st.DataObject) -> float:
        return max(self.model.find_latest_time(), 0) + data.draw(st.sampled_from([1, 0, 0, -3, 4, -12, -13]))

    def _run_insert(self, data: st.DataObject) -> None:
        record = self._draw_record(data)
        key = self.engine.insert(record.point, time=record.time, attrs=record.attrs, weight=record.weight)
        assert key == self.model.put_point(None, record)

    def _run_upsert(self, data: st.DataObject) -> None:
        key, record = data.draw(strategies.point_keys()), self._draw_record(data)
        returned_key = self.engine.upsert(record.point, key, time=record.time, attrs=record.attrs, weight=record.weight)
        assert returned_key == self.model.put_point(key, record)

    def _run_remove(self, data: st.DataObject) -> None:
        if self.model.live_points:
            key = data.draw(st.sampled_from(list(self.model.live_points)))
            self.engine.remove(key)
            del self.model.live_points[key]

    def _run_insert_many(self, data: st.DataObject, count: int | None = None) -> None:
        records, expected = [], []
        for _ in range(data.draw(st.integers(0, 6)) if count is None else count):
            records.append(self._draw_record(data))
            expected.append(self.model.put_point(None, records[-1]))
        points, times, attrs, weights = zip(*records, strict=True) if records else ((), (), (), ())
        assert self.engine.insert_many(points, times=times, attrs=attrs, weights=weights) == expected

    def _run_redeliver(self, data: st.DataObject) -> None:
        on_conflict: ConflictPolicy = "skip" if data.draw(st.booleans()) else "replace"
        key_strategy = st.sampled_from([*list(self.model.live_points)[:4], "a", 7]) | strategies.point_keys()
        keys, records, expected = data.draw(st.lists(key_strategy, min_size=1, max_size=8)), [], []
        for key in keys:
            records.append(self._draw_record(data))
            is_skipped = on_conflict == "skip" and key in self.model.live_points
            expected.append(None if is_skipped else self.model.put_point(key, records[-1]))
        points, times, attrs, weights = zip(*records, strict=True)
        actual = self.engine.insert_many(
            points, keys, times=times, attrs=attrs, weights=weights, on_conflict=on_conflict
        )
        assert actual == expected

    def _run_update_settings(self, data: st.DataObject) -> None:
        choices = {name: st.sampled_from(values) for name, values in self._list_setting_values().items()}
        changes: Any = data.draw(st.fixed_dictionaries({"eps": choices.pop("eps")}, optional=choices))
        old_settings = self.engine.stats()["settings"]
        expected = old_settings | changes
        lacks_graph = expected["eps"] is None and self.engine.eps and any(view.uses_eps_graph for view in self.views)
        lacks_time = any(record.time is None for record in self.model.live_points.values())
        if lacks_graph or (lacks_time and expected["max_age"] is not None):
            with suppress(InputError):
                self.engine.update_settings(**changes)
            expected = old_settings
        else:
            self.engine.update_settings(**changes)
            self.model.update_windows(expected["window"], expected["max_age"])
        assert self.engine.stats()["settings"] == expected

    def _list_setting_values(self) -> dict[str, list[Any]]:
        """No value exceeds one in `options`, which may bound the cost of verification."""
        eps = self.options["eps"]
        values: dict[str, list[Any]] = {"eps": [*(eps * factor for factor in _EPS_FACTORS if eps), None]}
        for name, limits in _WINDOW_LIMITS.items():
            bound = self.options.get(name)
            values[name] = [bound, *(limit for limit in limits if bound is None or limit < bound)]
        if max_edges := self.options.get("max_edges"):
            values["max_edges"] = [max_edges, max_edges // 3]
        return values

    def _run_remove_many(self, data: st.DataObject) -> None:
        keys = list(self.model.live_points)[data.draw(st.integers(0, 4)) :: data.draw(st.integers(1, 5))]
        self.engine.remove_many(keys)
        for key in keys:
            del self.model.live_points[key]

    def _run_advance(self, data: st.DataObject) -> None:
        if self.model.max_age is not None:
            time = self._draw_time(data)
            self.engine.advance(time)
            self.model.advance_time(time)

    def _run_transaction(self, data: st.DataObject) -> None:
        with self._open_transaction(should_commit=data.draw(st.booleans())):
            for name in data.draw(st.lists(st.sampled_from(_WRITE_OPERATIONS), min_size=1, max_size=4)):
                getattr(self, f"_run_{name}")(data)
                self._check_contents()

    @contextmanager
    def _open_transaction(self, should_commit: bool) -> Iterator[None]:
        saved_model = self.model.copy()
        with suppress(_RollbackError), self.engine.transaction():
            yield
            if not should_commit:
                self.model = saved_model
                raise _RollbackError
