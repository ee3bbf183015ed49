"""The farthest-first view."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from incluster.algorithms.farthest_first import point_order
from incluster.algorithms.farthest_first.head_cut import HeadCut
from incluster.algorithms.farthest_first.order import FullOrder, GreedyOrder, PrefixOrder
from incluster.errors import InputError
from incluster.metrics.metric_space import sort_by_rank
from incluster.runtime.arrays import Float64Array, Int64Array
from incluster.runtime.validation import validate_integer
from incluster.store import queries
from incluster.store.columns import is_tabular
from incluster.store.keys import Key, validate_key, validate_keys
from incluster.verification.farthest_first import find_order_difference
from incluster.views.clustering import Clustering
from incluster.views.cuttable import CuttableView
from incluster.views.head_events import HeadsChanged, HeadsWatcher
from incluster.views.view import synchronize_read
from incluster.views.watcher import WatchableView


class FarthestFirst(WatchableView[GreedyOrder], CuttableView[GreedyOrder]):
    """Gonzalez's farthest-first traversal: each head is the point farthest from the heads before it.

    Given the triangle inequality, the radius of the first k heads is at most twice the optimum, for every k.
    A read raises `InputError` unless its `k` is from 1 to the number of points, and at most `max_k`.
    """

    @staticmethod
    def validate_arguments(start: Any = None, max_k: Any = None) -> tuple[tuple[Key, ...], int | None]:
        if start is None:
            start = ()
        is_collection = is_tabular(type(start)) or (isinstance(start, Iterable) and not isinstance(start, str))
        pinned_keys = validate_keys(start) if is_collection else [validate_key(start)]
        if len(set(pinned_keys)) < len(pinned_keys):
            raise InputError(f"start names a key twice: {pinned_keys!r}")
        return tuple(pinned_keys), None if max_k is None else validate_integer("max_k", max_k)

    def create_state(self, pinned_keys: tuple[Key, ...], max_k: int | None) -> GreedyOrder:
        self._max_k = max_k
        if max_k is None:
            return self.acquire_state(FullOrder, pinned_keys)
        return self.acquire_state(PrefixOrder, pinned_keys, max_k + 1)  # The extra head gives `radius(max_k)`.

    @synchronize_read
    def heads(self, k: int) -> list[Key]:
        """Return the keys of the first `k` heads."""
        return point_order.get_head_keys(self.state, self._validate_k(k))

    @synchronize_read
    def radius(self, k: int) -> float:
        """Return the maximum distance from a point to the nearest of the first `k` heads."""
        return point_order.compute_cover_radius(self.state, self._validate_k(k))

    @synchronize_read
    def labels(self, k: int) -> Int64Array:
        """Return the index in `heads(k)` of each point's nearest head, aligned with `engine.keys()`."""
        return point_order.compute_labels(self.state, self._validate_k(k))

    @synchronize_read
    def predict(self, x: Any, k: int) -> int:
        """Return the index in `heads(k)` of the head nearest to the point `x`, without inserting it.

        Raises:
            InputError: If `x` is not a valid point.
        """
        store = self.store
        head_sites = store.rows.site[point_order.get_head_rows(self.state, self._validate_k(k)).row]
        distances = store.compute_point_distances(queries.read_query_point(store, x)[0], head_sites)
        nearest_site = sort_by_rank(store.space, head_sites[distances == distances.min()])[0]
        return int(np.argmax(head_sites == nearest_site))

    @synchronize_read
    def order(self) -> list[Key]:
        """Return the keys of all heads, or of the first `max_k`."""
        return point_order.get_head_keys(self.state, self._get_head_count())

    @synchronize_read
    def radii(self) -> Float64Array:
        """Return each head's distance to the nearest earlier one, aligned with `order()`. A start has `inf`."""
        return point_order.get_head_rows(self.state, self._get_head_count()).radius.copy()

    @synchronize_read
    def subscribe(self, callback: Callable[[HeadsChanged], object], k: int) -> Callable[[], None]:
        """Call `callback` after each commit that changes the set of the first `k` heads.

        Args:
            callback: A synchronous function of one `HeadsChanged` event.
            k: The number of heads. While there are fewer points, all of them are heads.

        Returns:
            A function that unsubscribes.

        Raises:
            InputError: If `callback` is not a synchronous function, or `k` is not from 1 to `max_k`.
        """
        k = validate_integer("k", k, 1, self._max_k or np.inf)
        return self._add_watcher(HeadsWatcher(self, self.state, k), callback)

    def track_clusters(self, k: int) -> Clustering:
        """Open the clusters of the first `k` distinct heads, with stable ids, events and a change feed.

        Each commit then updates the order. With fewer than `k` distinct points, each is a cluster.

        Raises:
            InputError: If `k` is not from 1 to `max_k`.
        """
        return self._open_tracked_cut(k, None)

    @staticmethod
    def validate_cut(arguments: tuple[Any, ...], k: Any, height: Any) -> tuple[int, None]:
        if height is not None:
            raise InputError("the clusters of farthest_first() are chosen by k, not by height")
        _, max_k = arguments
        return validate_integer("k", k, 1, max_k or np.inf), None

    def create_cut(self, k: int | None, height: float | None) -> HeadCut:
        assert k is not None
        return HeadCut(self.state, k)

    def compute_cut_labels(self, k: int | None, height: float | None) -> Int64Array:
        assert k is not None
        return point_order.compute_site_labels(self.state, k)

    def find_difference(self) -> str | None:
        return find_order_difference(self.state, self._get_head_count())

    def compute_plot_labels(self, k: int | None, height: float | None) -> Int64Array:
        if len(self.store) == 0:
            return np.zeros(0, np.int64)
        if k is None or height is not None:
            raise InputError(f"the clusters of {self.spec} are chosen by k alone")
        return self.labels(k)

    def _get_head_count(self) -> int:
        return min(len(self.store), self._max_k or len(self.store))

    def _validate_k(self, k: int) -> int:
        if self._max_k is not None and validate_integer("k", k) > self._max_k:
            raise InputError(f"k is {k}, but this view keeps only max_k={self._max_k} heads")
        return validate_integer("k", k, 1, len(self.store))
