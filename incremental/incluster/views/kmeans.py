"""The k-means view."""

from typing import Any

import numpy as np

from incluster.algorithms.kmeans.kmeans_cut import KMeansCut
from incluster.algorithms.kmeans.lloyd import LloydSolver
from incluster.algorithms.kmeans.model import KMeansModel
from incluster.algorithms.kmeans.seeding import validate_init
from incluster.errors import InputError
from incluster.metrics.formulas import EUCLIDEAN
from incluster.reference.kmeans import find_fixed_point_violation
from incluster.runtime.arrays import Float64Array2D, Int64Array
from incluster.runtime.validation import validate_integer
from incluster.store import queries
from incluster.store.keys import Key
from incluster.verification.comparison import get_live_points
from incluster.views.clustering import Clustering
from incluster.views.cuttable import CuttableView
from incluster.views.view import synchronize_read


class KMeans(CuttableView[KMeansModel]):
    """A fixed point of Lloyd's algorithm: each center is the weighted mean of its points, and is nearest to them.

    There are many fixed points. This one is warm-started from the last that was read, so it depends on history.
    Every read raises `InputError` while the engine has fewer than `k` points.
    """

    test_arguments = ()  # It needs the Euclidean metric.

    @staticmethod
    def validate_arguments(k: Any, init: Any = "farthest", n_init: Any = 1) -> tuple[int, str, int]:
        return validate_integer("k", k), validate_init(init), validate_integer("n_init", n_init)

    def create_state(self, k: int, init: str, n_init: int) -> KMeansModel:
        if self.store.metric.kind != EUCLIDEAN:
            raise InputError(
                f"k-means needs the euclidean metric, and this engine has {self.store.metric.name}; "
                "farthest_first() and linkage() take any metric"
            )
        self.store.require_dense_points("k-means")
        self._k = k
        return self.acquire_state(KMeansModel, k, init, n_init)

    @synchronize_read
    def centers(self) -> Float64Array2D:
        """Return the centers, one row for each cluster."""
        solver = self._get_solver()
        duplicated_labels = solver.clusters.label[self.store.rows.site[self._get_singleton_duplicate_rows()]]
        return np.concatenate([solver.centers, solver.centers[duplicated_labels]])

    @synchronize_read
    def labels(self) -> Int64Array:
        """Return each point's row in `centers()`, aligned with `engine.keys()`."""
        labels = self._get_solver().clusters.label[self.store.list_point_sites()].astype(np.int64)
        if singleton_rows := self._get_singleton_duplicate_rows():
            point_indices = self.store.list_live_rows().searchsorted(singleton_rows)
            labels[point_indices] = np.arange(self._k - len(singleton_rows), self._k)
        return labels

    @synchronize_read
    def label(self, key: Key) -> int:
        """Return the row in `centers()` of the point with `key`.

        Raises:
            KeyError: If `key` is not live.
        """
        row, solver = self.store.get_row(key), self._get_solver()
        singleton_rows = self._get_singleton_duplicate_rows()
        if row in singleton_rows:
            return len(solver.centers) + singleton_rows.index(row)
        return solver.clusters.label.item(self.store.rows.site.item(row))

    @property
    @synchronize_read
    def inertia(self) -> float:
        """The weighted sum of the squared distances from the points to their centers."""
        return self._get_solver().inertia

    @synchronize_read
    def predict(self, x: Any) -> int:
        """Return the row in `centers()` that is nearest to the point `x`, without inserting it.

        Raises:
            InputError: If `x` is not a valid point.
        """
        offsets = self._get_solver().centers - queries.read_query_point(self.store, x)
        return int(np.hypot.reduce(offsets, axis=1, initial=0).argmin())  # Squares could underflow.

    def track_clusters(self) -> Clustering:
        """Open these clusters with stable ids, events and a change feed. A durable engine then stores them.

        Each commit then updates the fixed point. With fewer than `k` distinct points, each is a cluster.
        """
        return self._open_tracked_cut(None, None)

    @staticmethod
    def validate_cut(arguments: tuple[Any, ...], k: Any, height: Any) -> tuple[None, None]:
        if k is not None or height is not None:
            raise InputError(f"kmeans({arguments[0]}) has its own clusters, and takes no k or height to track them")
        return None, None

    def create_cut(self, k: int | None, height: float | None) -> KMeansCut:
        return KMeansCut(self.state)

    def compute_cut_labels(self, k: int | None, height: float | None) -> Int64Array:
        return self.state.solver.clusters.label[self.store.list_point_sites()].astype(np.int64)

    def find_difference(self) -> str | None:
        if len(self.store) < self._k:
            return None
        points, keys, weights = get_live_points(self.store), self.store.list_keys(), self.store.list_point_weights()
        return find_fixed_point_violation(points, keys, self.centers(), self.labels(), self.inertia, weights)

    def dump_history(self) -> Any:
        return self.state.export_state()

    def load_history(self, history: Any) -> None:
        if history is not None:
            self.state.restore_state(history)

    def _get_solver(self) -> LloydSolver:
        if len(self.store) < self._k:
            raise InputError(f"k is {self._k}, but the engine has only {len(self.store)} points")
        return self.state.solver

    def _get_singleton_duplicate_rows(self) -> list[int]:
        """With fewer than `k` sites, return the duplicate points that form the last clusters, one each."""
        missing_count = self._k - len(self.state.solver.centers)
        return queries.list_duplicate_rows(self.store)[1][:missing_count].tolist() if missing_count else []
