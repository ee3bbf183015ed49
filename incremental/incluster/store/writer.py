"""Write semantics: key assignment, upserts, and eviction from the count and time windows."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import compress
from typing import Any, Literal, get_args

import numpy as np

from incluster.errors import DuplicateKeyError, InputError, PointError
from incluster.metrics.base import Points
from incluster.runtime.arrays import NONE, Float64Array, create_int32_array, create_ref
from incluster.runtime.formatting import format_count
from incluster.store import mutations
from incluster.store.batch_plan import Windows, plan_batch
from incluster.store.clock_guard import ClockGuard, find_latest_valid_time
from incluster.store.columns import is_tabular
from incluster.store.inputs import read_point, read_points
from incluster.store.keys import Key, validate_key, validate_keys
from incluster.store.point_metadata import EMPTY_METADATA, PointMetadata
from incluster.store.store import Store, StoreSavepoint
from incluster.store.timestamps import has_expired, validate_time
from incluster.store.weights import DEFAULT_WEIGHT, validate_weight, validate_weights

ConflictPolicy = Literal["raise", "skip", "replace"]
_MetadataList = list[PointMetadata] | None
_Weights = Float64Array | None

Savepoint = tuple[StoreSavepoint, int, float, int, Any]
"""The store's savepoint, then the writer's `next_key`, `latest_time`, `late_row_count` and `offset`."""


class Writer:
    """Applies writes to a store. A method that raises may leave partial changes, which `roll_back` undoes."""

    def __init__(self, store: Store, window: int | None, max_age: float | None, max_clock_skew: float) -> None:
        self.store, self.window, self.max_age = store, window, max_age
        self._clock_guard = ClockGuard(max_clock_skew)
        self.next_key = 0
        self.latest_time = -math.inf
        self.late_row_count = 0
        self.offset: Any = None
        self.copy_value: Callable[[Any], Any] = copy.deepcopy  # Copies attributes and offsets, and may reject them.
        self.undo_actions: list[Callable[[], None]] = []  # Idempotent inverses of the uncommitted settings changes.
        self._code_buffer, self._row_buffer = create_ref(), create_int32_array(1)

    def create_savepoint(self, in_transaction: bool) -> Savepoint:
        store_savepoint = self.store.create_savepoint(in_transaction)
        return store_savepoint, self.next_key, self.latest_time, self.late_row_count, self.offset

    def roll_back(self, savepoint: Savepoint) -> None:
        while self.undo_actions:
            self.undo_actions[-1]()
            self.undo_actions.pop()
        store_savepoint, self.next_key, self.latest_time, self.late_row_count, self.offset = savepoint
        self.store.roll_back(store_savepoint)

    def put_point(self, x: Any, key: Any, time: Any, attrs: Any, weight: Any, replace: bool) -> Key | None:
        """Insert `x`, or upsert it if `replace`. Return its key, or None if `time` has already expired."""
        store = self.store
        column_names = store.columns.names
        points = read_point(x, store.metric, store.dimension, store.columns, store.point_format)
        if time is None and attrs is None and self.max_age is None:
            metadata = EMPTY_METADATA
        else:
            metadata = self._create_metadata(time, attrs)
        if weight is not DEFAULT_WEIGHT:
            weight = validate_weight(weight)
        old_row = NONE
        if key is not None or replace:
            key = validate_key(key)
            old_row = store.find_row(key)
            if old_row != NONE and not replace:
                raise DuplicateKeyError(f"key {key!r} is already live", advice="upsert replaces a point")
        stored_key = self._put_validated_point(points, key, metadata, old_row)
        if stored_key is None:  # A late point must not set the column names.
            store.columns.names = column_names
        elif weight is not DEFAULT_WEIGHT:
            store.set_new_weights([weight])
        return stored_key

    def put_points(
        self, batch: Any, keys: Any, times: Any, attrs: Any, weights: Any, on_conflict: Any, progress: bool
    ) -> list[Any]:
        """Equivalent to `put_point` on each row, but with no edge search for points that the same batch evicts."""
        if not isinstance(on_conflict, str) or on_conflict not in get_args(ConflictPolicy):
            raise InputError(f"on_conflict must be 'raise', 'skip' or 'replace', not {on_conflict!r}")
        store, column_names, has_conflicts = self.store, self.store.columns.names, False
        points = read_points(batch, store.metric, store.dimension, store.columns, store.point_format)
        if keys is not None:
            keys = _validate_per_point_values("keys", validate_keys(keys), len(points))
            if on_conflict == "raise":
                self._reject_live_keys(keys)
                _reject_duplicate_keys(keys)
            else:
                has_conflicts = len(set(keys)) < len(keys) or bool((store.find_rows(keys) != NONE).any())
        metadata = self._create_metadata_list(times, attrs, len(points))
        if weights is not None:
            weights = validate_weights(weights, len(points))
        stored_keys: list[Any]
        if has_conflicts or self.max_age is not None:
            stored_keys = self._put_planned_points(points, keys, metadata, weights, on_conflict == "replace", progress)
        else:
            stored_keys = self._append_points(points, keys, metadata, weights, progress)
        if all(key is None for key in stored_keys):  # Late and skipped points must not set the column names.
            store.columns.names = column_names
        return stored_keys

    def remove_point(self, key: Any) -> None:
        self._remove_row(self.store.get_row(key))

    def remove_points(self, keys: Any) -> None:
        keys = validate_keys(keys)
        rows = self.store.find_rows(keys)
        for index in np.flatnonzero(rows == NONE):
            raise KeyError(keys[index])
        _reject_duplicate_keys(keys)
        self.store.remove_rows(rows)

    def advance_time(self, time: Any) -> None:
        if self.max_age is None:
            raise InputError(
                "advance() needs a time window: create the engine with max_age", advice="update_settings can add it"
            )
        self._expire_points(self._read_time(time))

    def update_windows(self, window: int | None, max_age: float | None, max_clock_skew: float) -> None:
        """Change the limits, and remove the points outside them. It must not be called inside a transaction."""
        had_max_age, old_skew = self.max_age is not None, self._clock_guard.max_clock_skew
        self.undo_actions.append(partial(self._set_limits, self.window, self.max_age, old_skew))
        self._set_limits(window, max_age, max_clock_skew)
        if max_age is None:
            self.latest_time = -math.inf
            self.store.metadata.release_time_index()
        else:
            if not had_max_age:
                self.latest_time = _find_latest_time(self.store)
            if self.latest_time > (time_limit := self._clock_guard.get_max_valid_time()):
                if not had_max_age or max_clock_skew < old_skew:
                    raise self._clock_guard.create_skew_error(self.latest_time)
                self.latest_time = find_latest_valid_time(self.store, self.latest_time, time_limit)
            self._remove_expired_points(max_age)
        if window is not None:
            self._evict_oldest_rows(len(self.store) - window)

    def _set_limits(self, window: int | None, max_age: float | None, max_clock_skew: float) -> None:
        self.window, self.max_age, self._clock_guard.max_clock_skew = window, max_age, max_clock_skew

    def _put_validated_point(self, point: Points, key: Key | None, metadata: PointMetadata, old_row: int) -> Key | None:
        store = self.store
        time, max_age = metadata.time, self.max_age
        if time is not None and max_age is not None and has_expired(time, self.latest_time, max_age):
            self._count_late_rows(1, time)
            return None
        if old_row != NONE:
            self._remove_row(old_row)
        if time is not None:
            self._expire_points(time)
        if self.window is not None and len(store) == self.window:
            mutations.find_oldest_rows(store.rows, self._row_buffer)
            store.remove_rows(self._row_buffer)
        if key is None:
            key = self.next_key
        if type(key) is int and key >= self.next_key:
            self.next_key = key + 1
        code = self._code_buffer[0] = store.key_encoder.assign_code(key)
        if metadata is not EMPTY_METADATA:
            store.metadata.set_metadata(code, metadata)
        store.insert_point(point, self._code_buffer)
        return key

    def _put_planned_points(
        self,
        points: Points,
        keys: list[Key] | None,
        metadata: _MetadataList,
        weights: _Weights,
        replace: bool,
        progress: bool,
    ) -> list[Key | None]:
        """Return the key of each row, or None if it is late or skipped."""
        times = [entry.time for entry in metadata] if metadata else [None] * len(points)
        plan = plan_batch(self.store, Windows(self.window, self.max_age, self.latest_time), keys, times, replace)
        self.latest_time, indices = plan.latest_time, plan.accepted_indices
        if plan.late_times:
            self._count_late_rows(len(plan.late_times), plan.late_times[0])
        if len(plan.removed_rows):
            self.store.remove_rows(plan.removed_rows)
        accepted_keys = self._assign_keys(keys and [keys[index] for index in indices], len(indices))
        retained = list(compress(indices, plan.is_retained))
        retained_metadata = metadata and [metadata[index] for index in retained]
        self._add_points(points[retained], list(compress(accepted_keys, plan.is_retained)), retained_metadata, progress)
        if weights is not None:
            self.store.set_new_weights(weights[retained])
        key_of_index = dict(zip(indices, accepted_keys, strict=True))
        return list(map(key_of_index.get, range(len(points))))

    def _append_points(
        self,
        points: Points,
        explicit_keys: list[Key] | None,
        metadata: _MetadataList,
        weights: _Weights,
        progress: bool,
    ) -> list[Key]:
        """Insert points whose keys are distinct and not live, with no time window."""
        keys, start = self._assign_keys(explicit_keys, len(points)), 0
        if self.window is not None:
            start = max(len(points) - self.window, 0)
            self._evict_oldest_rows(len(self.store) + len(points) - start - self.window)
        self._add_points(points[start:], keys[start:], metadata and metadata[start:], progress)
        if weights is not None:
            self.store.set_new_weights(weights[start:])
        return list(keys)

    def _assign_keys(self, explicit_keys: list[Key] | None, point_count: int) -> list[Key] | range:
        keys = range(self.next_key, self.next_key + point_count) if explicit_keys is None else explicit_keys
        integer_keys = [key for key in (keys[-1:] if explicit_keys is None else keys) if isinstance(key, int)]
        self.next_key = max(self.next_key, max(integer_keys, default=-1) + 1)
        return keys

    def _add_points(self, points: Points, keys: list[Key] | range, metadata: _MetadataList, progress: bool) -> None:
        store = self.store
        if len(points):
            codes = store.key_encoder.assign_codes(keys)
            if metadata:
                for code, entry in zip(codes.tolist(), metadata, strict=True):
                    store.metadata.set_metadata(code, entry)
            store.connect_new_sites(store.add_points(points, codes), progress)

    def _remove_row(self, row: int) -> None:
        self._row_buffer[0] = row
        self.store.remove_rows(self._row_buffer)

    def _evict_oldest_rows(self, row_count: int) -> None:
        if row_count > 0:
            self.store.remove_rows(self.store.find_oldest_rows(row_count))

    def _read_time(self, value: Any) -> float:
        """Convert and validate a time. Without `max_age`, it is only metadata and may be in the future."""
        time = validate_time(value)
        if self.max_age is not None:
            time_limit = self._clock_guard.get_max_valid_time()
            if time > time_limit:
                raise self._clock_guard.create_skew_error(time)
            if self.latest_time > time_limit:
                self.latest_time = find_latest_valid_time(self.store, self.latest_time, time_limit)
        return time

    def _count_late_rows(self, row_count: int, first_time: float) -> None:
        self.late_row_count += row_count
        self._clock_guard.log_late_rows(self.late_row_count, first_time, self.latest_time)

    def _expire_points(self, now: float) -> None:
        if now > self.latest_time and self.max_age is not None:
            self.latest_time = now
            self._remove_expired_points(self.max_age)

    def _remove_expired_points(self, max_age: float) -> None:
        now = self.latest_time
        if codes := self.store.metadata.find_earliest_codes(lambda time: has_expired(time, now, max_age)):
            self.store.remove_rows(self.store.find_rows_by_code(np.array(codes, np.int64)))

    def _reject_live_keys(self, keys: list[Key]) -> None:
        for index in np.flatnonzero(self.store.find_rows(keys) != NONE):
            cause = f"key {keys[index]!r} is already live"
            raise PointError(int(index), cause) from DuplicateKeyError(cause)

    def _create_metadata(self, time: Any, attrs: Any) -> PointMetadata:
        if time is None and self.max_age is not None:
            raise InputError("an engine with max_age needs the time of each point")
        if attrs is not None and type(attrs) is not dict and not isinstance(attrs, Mapping):
            raise InputError(f"attrs must be a mapping, not {attrs!r}")
        if time is None and not attrs:
            return EMPTY_METADATA
        seconds = None if time is None else self._read_time(time)
        return PointMetadata(seconds, self.copy_value(dict(attrs)) if attrs else None)

    def _create_metadata_list(self, times: Any, attrs: Any, point_count: int) -> _MetadataList:
        if times is None and attrs is None and self.max_age is None:
            return None
        if is_tabular(type(times)) or is_tabular(type(attrs)):
            from incluster.store import frames

            times = frames.read_column(times, "times") if is_tabular(type(times)) else times
            attrs = frames.read_records(attrs) if is_tabular(type(attrs)) else attrs
        times = _validate_per_point_values("times", times, point_count)
        attrs = _validate_per_point_values("attrs", attrs, point_count)
        metadata: list[PointMetadata] = []
        for time, point_attrs in zip(times, attrs, strict=True):
            try:
                metadata.append(self._create_metadata(time, point_attrs))
            except InputError as error:
                raise PointError(len(metadata), str(error)) from error
        return metadata


def _find_latest_time(store: Store) -> float:
    """Return the greatest time of a live point. Raise `InputError` if a point has none."""
    times = {code: entry.time for code, entry in store.metadata.by_code.items() if entry.time is not None}
    if missing_count := len(store) - len(times):
        first_key = next(key for key in store.list_keys() if store.key_encoder.find_code(key) not in times)
        raise InputError(
            f"max_age needs the time of each point, but it is missing for {format_count(missing_count, 'point')}, "
            f"starting with key {first_key!r}",
            advice="upsert them with a time, or remove them",
        )
    return max(times.values(), default=-math.inf)


def _validate_per_point_values(parameter: str, values: Any, point_count: int) -> list[Any]:
    if values is None:
        return [None] * point_count
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{parameter} must be a list, with one entry for each point")
    value_list = list(values)
    if len(value_list) != point_count:
        raise InputError(f"there are {point_count} points, but {len(value_list)} {parameter}")
    return value_list


def _reject_duplicate_keys(keys: list[Key]) -> None:
    if len(set(keys)) < len(keys):
        first_index: dict[Key, int] = {}
        for index, key in enumerate(keys):
            if first_index.setdefault(key, index) != index:
                cause = f"key {key!r} is given twice"
                raise PointError(index, cause) from DuplicateKeyError(cause)
