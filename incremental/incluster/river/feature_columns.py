"""The assignment of feature names to an engine's columns, for streams in which features appear and disappear."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from incluster.metrics.sparse_rows import SparseRows
from incluster.runtime.arrays import Float64Array2D
from incluster.store.inputs import read_numbers
from incluster.store.sparse_inputs import compress_coordinates
from incluster.store.store import Store

type Features = Mapping[Any, Any]

_MAX_EXACT_WIDTH = 8
"""Up to this width, no spare column is added, since each slows down the k-d tree."""
_MAX_DENSE_WIDTH, _MIN_DENSE_FRACTION = 64, 0.25
"""Wider rows with a smaller fraction of non-zeros are stored sparse."""
_MIN_SPARSE_WIDTH = 2**14


class FeatureColumns:
    """An absent feature is 0. A column that is 0 in every live point is reused, so a window bounds the names too."""

    def __init__(self, allows_sparse_rows: bool) -> None:
        self.column_by_name: dict[Hashable, int] = {}
        self._free_columns: list[int] = []  # In descending order. They are 0 in every live point.
        self._allows_sparse_rows = allows_sparse_rows

    def assign_columns(self, features: Features, store: Store) -> bool:
        """Give each of `features` a column. Return False if `store` first needs the rows of `widen_points`."""
        if store.dimension is None:
            self.column_by_name, self._free_columns = {}, [*reversed(range(len(features)))]
        if not (new_names := [name for name in features if name not in self.column_by_name]):
            return True
        if len(new_names) > len(self._free_columns):
            free_columns = self._release_unused_columns(features, store)
            # Sparse columns cost nothing, and keeping half of them free amortizes the search for unused ones.
            if len(free_columns) < len(new_names) + (store.point_format == "sparse") * len(self.column_by_name):
                return False
            self._free_columns = free_columns
        for name in sorted(new_names, key=repr):  # The order of a dict's keys must not affect the result.
            self.column_by_name[name] = self._free_columns.pop()
        return True

    def widen_points(self, features: Features, store: Store) -> Float64Array2D | SparseRows:
        """Return the live points, with enough columns of zeros appended for `features`."""
        points: Any = store.get_site_points(store.list_point_sites())
        width = points.shape[1] + sum(name not in self.column_by_name for name in features)
        if not isinstance(points, SparseRows):
            is_sparse = (
                width > _MAX_DENSE_WIDTH and np.count_nonzero(points) < _MIN_DENSE_FRACTION * len(points) * width
            )
            if not (is_sparse and self._allows_sparse_rows):
                width += width // 2 if width > _MAX_EXACT_WIDTH else 0
                return np.pad(points, [(0, 0), (0, width - points.shape[1])])
            points = compress_coordinates(points)
        offsets, columns, values = points.copy_entries()
        return SparseRows.from_offsets(offsets, columns, values, max(2 * width, _MIN_SPARSE_WIDTH))

    def encode_features(self, features: Features, store: Store) -> list[Any] | SparseRows:
        """Return `features`, which all have columns, as a point for `store`."""
        width = store.dimension or max(len(features), 1)
        if store.point_format == "sparse":
            entries = sorted((self.column_by_name[name], value) for name, value in features.items() if value)
            columns, values = [column for column, _ in entries], read_numbers([value for _, value in entries])
            return SparseRows.from_offsets([0, len(columns)], columns, values, width)
        point = [0.0] * width
        for name, value in features.items():
            point[self.column_by_name[name]] = value
        return point

    def _release_unused_columns(self, features: Features, store: Store) -> list[int]:
        """Remove the names that neither `features` nor a live point uses, and return all unused columns."""
        points: Any = store.get_site_points(store.list_live_sites())
        is_used = np.zeros(points.shape[1], bool)
        is_used[points.copy_entries()[1] if isinstance(points, SparseRows) else points.any(axis=0)] = True
        is_used[[self.column_by_name[name] for name in features if name in self.column_by_name]] = True
        self.column_by_name = {name: column for name, column in self.column_by_name.items() if is_used[column]}
        return [*reversed(np.flatnonzero(~is_used).tolist())]
