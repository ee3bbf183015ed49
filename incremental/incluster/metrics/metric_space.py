"""The coordinates and ranks of the sites, together with their metric."""

from functools import cmp_to_key, partial
from typing import NamedTuple

import numpy as np

from incluster.data_structures.growth import grow_fields
from incluster.metrics.embedding import Embedding, embed_in_place
from incluster.metrics.formulas import PYTHON_METRIC, SPARSE, compute_vector_distance
from incluster.metrics.python_callback import request_distances
from incluster.metrics.sparse_formulas import (
    EntryPool,
    compare_rows,
    compute_row_distance,
    create_entry_pool,
    get_entries,
    get_row,
)
from incluster.runtime.arrays import Float32Array2D, Float64Array, Float64Array2D, Int32Array, Int64Array, grow_array
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing


@cache_unboxing
class MetricSpace(NamedTuple):
    """Coordinates are in `coords32` while all fit float32 exactly, and then in `coords64`. The other has no rows.

    With both dtypes in one tuple, and the metric as an integer, each kernel is compiled once for all of them.
    A space of kind `SPARSE` has no coordinates, and its sites are the rows of `pool`.
    """

    kind: int
    power: float
    coords32: Float32Array2D
    coords64: Float64Array2D
    rank: Int64Array
    callback_handle: int  # Identifies the provider of a Python metric; see `python_callback`.
    pool: EntryPool


def create_metric_space(kind: int, power: float, dimension: int, handle: int = 0) -> MetricSpace:
    coords32, coords64 = np.zeros((0, dimension), np.float32), np.zeros((0, dimension))
    return MetricSpace(kind, power, coords32, coords64, np.zeros(0, np.int64), handle, create_entry_pool(kind))


def create_sparse_space(kind: int, power: float) -> MetricSpace:
    return create_metric_space(kind, power, 0)._replace(kind=SPARSE)


def grow_metric_space(space: MetricSpace, capacity: int) -> MetricSpace:
    if space.kind == SPARSE:
        space = space._replace(pool=grow_fields(space.pool, capacity, "extents"))
    return grow_fields(space, capacity, "coords64" if len(space.coords64) else "coords32", "rank")


def promote_to_float64(space: MetricSpace, capacity: int) -> MetricSpace:
    coords64 = grow_array(space.coords32.astype(np.float64), capacity)
    return space._replace(coords32=space.coords32[:0].copy(), coords64=coords64)


def get_embedding(space: MetricSpace) -> Embedding:
    return Embedding(space.kind, space.power, space.coords64.shape[1])


def get_coordinates(space: MetricSpace, sites: Int32Array) -> Float64Array2D:
    """Return a float64 copy of the coordinates of `sites`."""
    coordinates = space.coords64 if len(space.coords64) else space.coords32
    return coordinates.take(sites, axis=0).astype(np.float64, copy=False)


@kernel
def can_store_exactly(space: MetricSpace, points: Float64Array2D) -> bool:
    if len(space.coords64) == 0 and space.kind != SPARSE:
        for row in range(len(points)):
            for value in points[row]:
                if np.float32(value) != value:
                    return False
    return True


@kernel
def get_coordinate(space: MetricSpace, site: int, axis: int) -> float:
    return float(space.coords64[site, axis] if len(space.coords64) else np.float64(space.coords32[site, axis]))


@kernel
def set_site(space: MetricSpace, site: int, point: Float64Array, rank: int) -> None:
    """In a sparse space, `point` is the extent of entries that are already in the pool."""
    space.rank[site] = rank
    for axis in range(len(point)):
        if space.kind == SPARSE:
            space.pool.extents[site, axis] = point[axis]
        elif len(space.coords64):
            space.coords64[site, axis] = point[axis] + 0.0
        else:
            space.coords32[site, axis] = point[axis] + 0.0


@kernel
def has_coordinates(space: MetricSpace, site: int, point: Float64Array) -> bool:
    """`point` is as for `set_site`."""
    if space.kind == SPARSE:
        return compare_rows(get_row(space.pool, site), get_entries(space.pool, int(point[0]), int(point[1]))) == 0
    axis = 0
    while axis < len(point) and get_coordinate(space, site, axis) == point[axis]:
        axis += 1
    return axis == len(point)


@kernel
def site_precedes(space: MetricSpace, a: int, b: int) -> bool:
    """Return whether site `a` precedes `b` in a tie: by rank, and for equal ranks by coordinates."""
    if space.rank[a] != space.rank[b]:
        return bool(space.rank[a] < space.rank[b])
    if space.kind == SPARSE:
        return a != b and _compare_sparse_sites(space.pool, a, b) < 0
    for axis in range(space.coords64.shape[1]):
        if get_coordinate(space, a, axis) != get_coordinate(space, b, axis):
            return get_coordinate(space, a, axis) < get_coordinate(space, b, axis)
    return False


@kernel(inline=False)
def _compare_sparse_sites(pool: EntryPool, a: int, b: int) -> int:
    return int(np.sign(compare_rows(get_row(pool, a), get_row(pool, b))))


@kernel
def pair_precedes(space: MetricSpace, a: int, b: int, c: int, d: int) -> bool:
    """Return whether the pair {a, b} precedes {c, d} at equal distance: by its lower site, then its higher one."""
    if site_precedes(space, b, a):
        a, b = b, a
    if site_precedes(space, d, c):
        c, d = d, c
    return site_precedes(space, a, c) if a != c else site_precedes(space, b, d)


@kernel(inline=False)
def pair_precedes_noinline(space: MetricSpace, a: int, b: int, c: int, d: int) -> bool:
    """Call `pair_precedes` out of line, for a loop in which ties are rare."""
    return pair_precedes(space, a, b, c, d)


def sort_by_rank(space: MetricSpace, sites: Int32Array) -> Int32Array:
    """Return `sites` in the order of `site_precedes`."""
    sites = sites[np.argsort(space.rank[sites])]
    ranks = space.rank[sites]
    if (ranks[1:] != ranks[:-1]).all():
        return sites
    if space.kind == SPARSE:
        sort_key = cmp_to_key(partial(_compare_sparse_sites, space.pool))
        return np.array(sorted(sites.tolist(), key=lambda site: (space.rank[site], sort_key(site))), np.int32)
    return sites[np.lexsort([*get_coordinates(space, sites).T[::-1], ranks])]


@kernel
def compute_distance(space: MetricSpace, a: int, b: int) -> float:
    """Return the distance under any metric. For a Python metric, `compute_distances` is far faster per pair."""
    if space.kind == PYTHON_METRIC:
        return _request_one_distance(space.callback_handle, a, b)
    return compute_compiled_distance(space, a, b)


@kernel
def compute_distances(space: MetricSpace, site: int, others: Int32Array, out: Float64Array) -> None:
    """Write the distances from `site` to `others` to `out`, under any metric."""
    if space.kind == PYTHON_METRIC:
        request_distances(space.callback_handle, site, others, out)
    else:
        for index in range(len(others)):
            out[index] = compute_compiled_distance(space, site, others[index])


@kernel(allocates=True)
def _request_one_distance(handle: int, a: int, b: int) -> float:
    other, out = np.empty(1, np.int32), np.empty(1)
    other[0] = b
    request_distances(handle, a, other, out)
    return float(out[0])


@kernel
def compute_compiled_distance(space: MetricSpace, a: int, b: int) -> float:
    if len(space.coords64):
        return compute_vector_distance(space.kind, space.power, space.coords64[a], space.coords64[b])
    if space.kind == SPARSE:
        return compute_row_distance(space.pool, a, b)
    return compute_vector_distance(space.kind, space.power, space.coords32[a], space.coords32[b])


@kernel
def compute_point_distances(space: MetricSpace, point: Float64Array, sites: Int32Array, out: Float64Array) -> None:
    for index in range(len(sites)):
        if len(space.coords64):
            out[index] = compute_vector_distance(space.kind, space.power, point, space.coords64[sites[index]])
        else:
            out[index] = compute_vector_distance(space.kind, space.power, point, space.coords32[sites[index]])


@kernel
def embed_site(space: MetricSpace, site: int, embedded_point: Float64Array) -> None:
    for axis in range(min(space.coords64.shape[1], len(embedded_point))):
        embedded_point[axis] = get_coordinate(space, site, axis)
    embed_in_place(space.kind, embedded_point)


@kernel
def _fill_embedded_points(space: MetricSpace, sites: Int32Array, embedded_points: Float64Array2D) -> None:
    for index in range(len(sites)):
        embed_site(space, sites[index], embedded_points[index])


def embed_sites(space: MetricSpace, sites: Int32Array, embedded_dimension: int) -> Float64Array2D:
    out = np.empty((len(sites), embedded_dimension))
    _fill_embedded_points(space, sites, out)
    return out
