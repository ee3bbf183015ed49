"""A Dask array as delayed shards of validated points, and the engines that process them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import dask.array
import numpy as np
from dask.base import compute, persist
from dask.delayed import delayed
from numpy.typing import NDArray

from incluster.engine import Engine
from incluster.errors import InputError, LimitError, PointError
from incluster.metrics.base import Metric, Points
from incluster.runtime.arrays import Int32Array
from incluster.runtime.preloading import compile_on_demand
from incluster.store.inputs import read_points
from incluster.store.store import MAX_POINTS

Delayed = Any
"""A Dask `Delayed`."""


class Shard(NamedTuple):
    rows: Int32Array  # The row indices of `points` in the whole array.
    points: Points

    def take_rows(self, indices: NDArray[Any]) -> Shard:
        return Shard(self.rows[indices], self.points.take(indices, axis=0))


def concatenate_shards(*shards: Shard) -> Shard:
    """Return one shard of all the points, sorted by row index."""
    combined = Shard(*map(np.concatenate, zip(*shards, strict=True)))
    return combined if (np.diff(combined.rows) > 0).all() else combined.take_rows(combined.rows.argsort(kind="stable"))


class EngineFactory:
    """The engine settings that all tasks of one call share. Dask runs tasks in parallel, so engines have one thread."""

    def __init__(self, **settings: Any) -> None:
        self._settings = {**settings, "threads": 1}
        self.create_metric()  # This rejects invalid settings before any task runs.

    @compile_on_demand()
    def create_metric(self) -> Metric:
        return Engine(**self._settings).store.metric

    @compile_on_demand()
    def create_engine(self, *shards: Shard) -> tuple[Engine, Int32Array]:
        """Return an engine that holds the points of `shards` under the keys 0, 1, 2, …, and the row of each key."""
        engine = Engine(**self._settings)
        engine.insert_many(np.concatenate([shard.points for shard in shards]))
        return engine, np.concatenate([shard.rows for shard in shards])


def split_into_shards(X: Any, factory: EngineFactory) -> tuple[list[Delayed], int]:
    """Return the non-empty shards of `X`, and its number of rows."""
    if not isinstance(X, dask.array.Array):
        raise InputError(f"X must be a Dask array, not a {type(X).__name__}; see dask.array.from_array")
    if X.ndim not in (1, 2) or X.shape[1:] == (0,) or X.dtype.kind not in "biuf":
        raise InputError(f"X must have rows of real numbers, but has dtype {X.dtype} and shape {X.shape}")
    array: Any = X
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    if len(array) > MAX_POINTS:
        raise LimitError(f"at most {MAX_POINTS:,} points can be clustered, not {len(array):,}")
    blocks = (array.rechunk({1: -1}) if array.ndim == 2 else array).to_delayed().ravel()
    block_sizes = array.chunks[0]
    first_rows = (np.cumsum(block_sizes) - block_sizes).tolist()
    shards = [
        delay_call(_validate_block, factory, block, first_row)
        for block, first_row, block_size in zip(blocks, first_rows, block_sizes, strict=True)
        if block_size
    ]
    return shards, len(array)


def delay_call(function: Callable[..., Any], *arguments: Any) -> Delayed:
    return delayed(function)(*arguments)


def compute_delayed(*tasks: Any) -> Any:
    """Compute `tasks` on the current scheduler, which reruns the tasks of a lost worker."""
    # Every task is needed, and Dask's culling of unneeded tasks takes quadratic time.
    return compute(*tasks, optimize_graph=False)  # type: ignore[no-untyped-call]


def persist_delayed(*tasks: Delayed) -> list[Delayed]:
    """Compute `tasks` once, and keep their results on the workers."""
    return list(persist(*tasks, optimize_graph=False))  # type: ignore[no-untyped-call]


def _validate_block(factory: EngineFactory, block: Any, first_row: int) -> Shard:
    try:
        points = read_points(block, factory.create_metric(), block.shape[1] if block.ndim == 2 else 1, None, "dense")
    except PointError as error:
        raise PointError(first_row + error.row, error.cause) from None
    return Shard(np.arange(first_row, first_row + len(points), dtype=np.int32), points)
