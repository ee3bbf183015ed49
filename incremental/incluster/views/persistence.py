"""The persistence view."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from incluster.algorithms.homology import cycles, simplex_listing
from incluster.algorithms.homology.filtered_complex import FilteredComplex
from incluster.algorithms.spanning_tree.incremental_tree import SpanningTree
from incluster.errors import InputError
from incluster.metrics.formulas import EUCLIDEAN
from incluster.runtime.arrays import NONE, Float64Array, Float64Array2D, Int32Array2D
from incluster.runtime.validation import validate_integer, validate_non_negative
from incluster.store import queries
from incluster.store.keys import Key, get_sort_key
from incluster.verification.persistence import find_diagram_difference
from incluster.views.bar_events import BarsWatcher
from incluster.views.bars import Bar, BarEvent
from incluster.views.view import synchronize_read
from incluster.views.watcher import WatchableView

MAX_DIM = 8


class Persistence(WatchableView[FilteredComplex]):
    """Persistent homology over Z/2 of the filtration below `eps`, in dimensions 0 to `max_dim`.

    A read raises `InputError` unless its `dim` is in that range, and `LimitError` if the complex is too large.
    """

    @staticmethod
    def validate_arguments(max_dim: Any = 1, complex: Any = "rips") -> tuple[int, str]:
        if not isinstance(complex, str) or complex not in ("rips", "cech"):
            raise InputError(f"complex must be 'rips' or 'cech', not {complex!r}")
        return validate_integer("max_dim", max_dim, 0, MAX_DIM), complex

    def create_state(self, max_dim: int, complex_name: str) -> FilteredComplex:
        self.max_dim, self._is_cech = max_dim, complex_name == "cech"
        queries.require_eps_graph(self.store, "persistence()")
        if self._is_cech and self.store.metric.kind != EUCLIDEAN:
            raise InputError(f"the Čech complex needs the euclidean metric, not {self.store.metric.name}")
        # With max_dim=0, the diagram comes from the spanning tree, and only `bars` needs the complex.
        return self.acquire_state(FilteredComplex, max_dim, self._is_cech, is_lazy=True)

    @property
    def eps(self) -> float:
        """The engine's `eps`, where the filtration stops."""
        return queries.require_eps_graph(self.store, "persistence()").eps

    @synchronize_read
    def refresh(self) -> None:
        _ = self._get_complex() if self.max_dim else self._get_spanning_tree()

    @synchronize_read
    def diagram(self, dim: int) -> Float64Array2D:
        """Return a (birth, death) row for each bar of dimension `dim`, longest first."""
        diagram = self._get_unsorted_diagram(self._validate_dim(dim))
        birth, death = diagram.T
        return diagram[np.lexsort([death, birth, birth - death])]

    @synchronize_read
    def bars(self, dim: int, top: int | None = None) -> list[Bar]:
        """Return the `top` longest bars of dimension `dim` (by default, all), longest first, then by birth."""
        return self._get_bars(self._validate_dim(dim), None if top is None else validate_integer("top", top, 0))

    @overload
    def betti(self, /, scale: float) -> list[int]: ...

    @overload
    def betti(self, /, scale: ArrayLike) -> NDArray[np.int64]: ...

    @synchronize_read
    def betti(self, scale: ArrayLike) -> list[int] | NDArray[np.int64]:
        """Return, for each dimension, the number of bars with birth ≤ `scale` < death.

        Returns:
            A list for one scale. For an array of scales, an array with the dimension as one more, last axis, so
            that column `dim` is a Betti curve. That takes O((bars + scales) log bars).

        Raises:
            InputError: If a scale is not a number from 0 to `eps`.
        """
        scales = _validate_scales(scale, self.eps)
        diagrams = map(self._get_unsorted_diagram, range(self.max_dim + 1))
        counts = [_count_live_bars(diagram, scales) for diagram in diagrams]
        return np.stack(counts, axis=-1) if scales.ndim else [*map(int, counts)]

    @synchronize_read
    def cycle(self, bar: Bar) -> list[tuple[Key, Key]]:
        """Return a representative cycle of `bar`, as consecutive edges that start at its birth edge.

        Raises:
            InputError: If `bar` is not in the current `bars(1)`.
        """
        if not isinstance(bar, Bar) or bar.dim != 1 or self.max_dim < 1:
            raise InputError(f"cycle() takes one of bars(1), not {bar!r}")
        filtered_complex, birth_cell = self._get_complex(), NONE
        if NONE not in map(self.store.find_row, bar.birth_simplex):
            birth_cell = cycles.find_birth_cell(filtered_complex.tables, *map(self.store.get_site, bar.birth_simplex))
        if birth_cell == NONE or self._to_bars(1, *filtered_complex.get_bar_born_at(1, birth_cell)) != [bar]:
            raise InputError(f"{bar!r} is no longer a bar; read bars(1) again")
        sites = np.array(cycles.find_representative_cycle(filtered_complex.tables, birth_cell), np.int32).ravel()
        keys = queries.find_representative_keys(self.store, sites)
        return cycles.order_cycle_edges([_sort_keys(pair) for pair in zip(keys[::2], keys[1::2], strict=True)])

    @synchronize_read
    def simplices(self) -> list[simplex_listing.Simplex]:
        """Return every simplex up to dimension `max_dim + 1`, as (sorted keys, value), by value, dimension and keys.

        Raises:
            LimitError: If there are too many to list under `max_edges`.
        """
        return simplex_listing.list_simplices(self._get_complex())

    @synchronize_read
    def watch(
        self, dim: int, callback: Callable[[BarEvent], object], on: float, off: float | None = None
    ) -> Callable[[], None]:
        """Subscribe to threshold crossings of the bars of one dimension.

        Args:
            dim: The dimension.
            callback: A synchronous function of one `BarRose` or `BarFell` event.
            on: A bar whose length rises above it causes `BarRose`. Bars that are already above it do not.
            off: A bar whose length then falls below it causes `BarFell`. The default is half of `on`.

        Returns:
            A function that unsubscribes.

        Raises:
            InputError: If `callback` is not a synchronous function, or unless 0 ≤ `off` ≤ `on`.
        """
        dim, on = self._validate_dim(dim), validate_non_negative("on", on)
        off = on / 2 if off is None else validate_non_negative("off", off)
        if off > on:
            raise InputError(f"off must be at most on, but off={off:g} and on={on:g}")
        return self._add_watcher(BarsWatcher(self, partial(self._get_bars, dim), on, off), callback)

    def find_difference(self) -> str | None:
        return find_diagram_difference(self, self.store, self._is_cech, self._get_complex().tolerance)

    def _validate_dim(self, dim: Any) -> int:
        return dim if type(dim) is int and 0 <= dim <= self.max_dim else validate_integer("dim", dim, 0, self.max_dim)

    def _get_complex(self) -> FilteredComplex:
        self.state.synchronize_state()
        return self.state

    def _get_spanning_tree(self) -> SpanningTree:
        tree = self.acquire_state(SpanningTree, is_lazy=True)
        tree.synchronize_state()
        return tree

    def _get_unsorted_diagram(self, dim: int) -> Float64Array2D:
        if len(self.store) == 0:
            return np.zeros((0, 2))
        if self.max_dim:
            return self._get_complex().get_diagram(dim)
        heights = np.append(np.inf, self._get_spanning_tree().get_merges().height[::-1])
        deaths = np.where(heights < self.eps, heights, np.inf)[heights > 0]
        return np.column_stack([np.zeros(len(deaths)), deaths])

    def _get_bars(self, dim: int, top: int | None) -> list[Bar]:
        return self._to_bars(dim, *self._get_complex().get_longest_bars(dim, top))

    def _to_bars(self, dim: int, intervals: Float64Array2D, sites: Int32Array2D) -> list[Bar]:
        keys, keys_per_bar, bars = queries.find_representative_keys(self.store, sites.ravel()), 2 * dim + 3, []
        for index, (birth, death) in enumerate(intervals.tolist()):
            bar_keys, is_essential = keys[index * keys_per_bar : (index + 1) * keys_per_bar], death == math.inf
            birth_simplex = _sort_keys(bar_keys[: dim + 1])
            death_simplex = None if is_essential else _sort_keys(bar_keys[dim + 1 :])
            bars.append(Bar(birth, death, birth_simplex, death_simplex, is_essential and self.eps < math.inf))
        return bars


def _validate_scales(scale: Any, eps: float) -> Float64Array:
    """Return `scale`, a number or an array of numbers from 0 to `eps`, as a float64 array of the same shape."""
    if isinstance(scale, np.ndarray) and scale.dtype.kind in "iuf" and (scale >= 0).all():
        scales = np.asarray(scale, np.float64)
    else:  # Checks each item, since NumPy would convert strings and booleans to numbers.
        items = np.asarray(scale, object)
        scales = np.array([validate_non_negative("scale", item) for item in items.flat]).reshape(items.shape)
    if (max_scale := scales.max(initial=0)) > eps:
        raise InputError(f"scale must be at most eps={eps:g}, where the filtration stops, not {max_scale:g}")
    return scales


def _count_live_bars(diagram: Float64Array2D, scales: Float64Array) -> Any:
    """Return the births minus the deaths up to each of `scales`. An infinite bar is alive even at scale infinity."""
    births, deaths = diagram[:, 0], diagram[diagram[:, 1] < np.inf, 1]
    if scales.ndim == 0:  # One scan is faster than a sort.
        return np.count_nonzero(births <= scales) - np.count_nonzero(deaths <= scales)
    return np.sort(births).searchsorted(scales, "right") - np.sort(deaths).searchsorted(scales, "right")


def _sort_keys(keys: Iterable[Key]) -> tuple[Key, ...]:
    return tuple(sorted(keys, key=get_sort_key))
