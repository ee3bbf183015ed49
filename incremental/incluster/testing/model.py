"""A model of an engine's expected contents, as a dict."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from incluster.store.keys import Key


class PointRecord(NamedTuple):
    point: Any
    time: float | None
    attrs: dict[str, Any] | None
    weight: float


@dataclass
class EngineModel:
    window: int | None
    max_age: float | None
    live_points: dict[Key, PointRecord] = field(default_factory=dict)
    latest_time: float = -math.inf
    next_key: int = 0

    def copy(self) -> EngineModel:
        return replace(self, live_points=dict(self.live_points))

    def list_points(self) -> list[Any]:
        return [record.point for record in self.live_points.values()]

    def put_point(self, key: Key | None, record: PointRecord) -> Key | None:
        if self._has_expired(record):
            return None
        key = self.next_key if key is None else key
        if isinstance(key, int):
            self.next_key = max(self.next_key, key + 1)
        self.live_points.pop(key, None)
        self.live_points[key] = record
        if record.time is not None:
            self.advance_time(record.time)
        self._evict_oldest_points()
        return key

    def advance_time(self, time: float) -> None:
        if self.max_age is not None:
            self.latest_time = max(self.latest_time, time)
        self.live_points = {key: record for key, record in self.live_points.items() if not self._has_expired(record)}

    def update_windows(self, window: int | None, max_age: float | None) -> None:
        self.window, self.max_age = window, max_age
        if max_age is None:
            self.latest_time = -math.inf
        self.advance_time(self.find_latest_time())
        self._evict_oldest_points()

    def find_latest_time(self) -> float:
        return max([self.latest_time, *(time for _, time, *_ in self.live_points.values() if time is not None)])

    def _evict_oldest_points(self) -> None:
        if self.window is not None:
            self.live_points = dict(list(self.live_points.items())[-self.window :])

    def _has_expired(self, record: PointRecord) -> bool:
        return self.max_age is not None and record.time is not None and self.latest_time - record.time > self.max_age
