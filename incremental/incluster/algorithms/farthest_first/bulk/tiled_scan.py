"""Gonzalez's algorithm for a small number of Euclidean heads, in up to three dimensions.

Each of the first heads affects much of the space, so a tree would spend its time moving between small leaves. Here
the sites are in a flat list of large tiles. A head costs one vectorized pass over the tiles' bounding boxes, and one
over each affected tile. A reduced distance is, bit for bit, the sum whose square root the Euclidean formula takes.
"""

import math
from typing import NamedTuple

import numpy as np

from incluster.algorithms.farthest_first.heads import HeadClustering, Heads, create_heads, is_farther
from incluster.metrics.metric_space import MetricSpace, get_coordinate, sort_by_rank
from incluster.runtime.arrays import (
    NONE,
    Float64Array,
    Float64Array2D,
    Int32Array,
    create_aligned_array,
    create_int32_array,
)
from incluster.runtime.float_ops import bits_to_float, fast_max, fast_min, float_to_bits
from incluster.runtime.jit import kernel
from incluster.spatial import z_order
from incluster.spatial.radius_tree.build import embed_all_sites
from incluster.spatial.radius_tree.nodes import ABSENT_RADIUS, Point3D

MAX_DIMENSION = 3
_MIN_TILE_SIZE, _MAX_TILE_SIZE = 64, 256
_TILE_ALIGNMENT = 16
"""Tiles are padded to a multiple of this, so that no pass needs a scalar remainder loop."""
_SQRT_TIE_RATIO = 1 - 2.0**-50
"""Two reduced distances whose ratio is below this have different square roots."""
_HEADS_PER_CALL = 64


class _Tiles(NamedTuple):
    # Per tile.
    start: Int32Array  # Its first lane. A final element holds the number of lanes.
    low: Float64Array2D  # By axis, as is `high`.
    high: Float64Array2D
    max_reduced_distance: Float64Array
    farthest_lane: Int32Array  # The lane of its farthest site, or `NONE` until that is needed.
    is_affected: Int32Array  # A buffer, as is `affected_tiles`.
    affected_tiles: Int32Array
    # Per lane.
    site: Int32Array  # Padding holds `NONE`.
    coordinates: Float64Array2D  # By axis.
    reduced_distance: Float64Array  # To the nearest head; `ABSENT_RADIUS` for a head and for padding.


def select_heads(space: MetricSpace, sites: Int32Array, start_sites: Int32Array, count: int) -> Heads:
    return _select_all_heads(_build_tiles(space, sites, start_sites[:count]), space, create_heads(start_sites, count))


def compute_clustering(space: MetricSpace, sites: Int32Array, start_sites: Int32Array, count: int) -> HeadClustering:
    tiles = _build_tiles(space, sites, start_sites[:count])
    heads = _select_all_heads(tiles, space, create_heads(start_sites, count))
    head_index = create_int32_array(len(space.rank) + 1)  # Padding lanes write to the last element.
    head_index[heads.site] = np.arange(count)
    tiles.reduced_distance.fill(np.inf)
    _assign_to_heads(tiles, space, sort_by_rank(space, heads.site), head_index, create_int32_array(len(tiles.site)))
    head_index[heads.site] = np.arange(count)  # Another head may be at distance 0 too.
    return HeadClustering(heads, head_index[:-1], math.sqrt(tiles.max_reduced_distance.max(initial=0)))


def _select_all_heads(tiles: _Tiles, space: MetricSpace, heads: Heads) -> Heads:
    for start in range(0, len(heads.site), _HEADS_PER_CALL):
        batch = slice(start, start + _HEADS_PER_CALL)
        _select_head_batch(tiles, space, heads.site[batch], heads.radius[batch])
    return heads


def _build_tiles(space: MetricSpace, sites: Int32Array, start_sites: Int32Array) -> _Tiles:
    points = embed_all_sites(space)
    order, split_levels = z_order.sort_by_z_order(points, _MIN_TILE_SIZE, sites)
    run_starts = z_order.split_into_runs(split_levels, _MIN_TILE_SIZE, _MAX_TILE_SIZE)
    start = np.append(0, -(-np.diff(run_starts) // _TILE_ALIGNMENT) * _TILE_ALIGNMENT).cumsum(dtype=np.int32)
    tile_count, lane_count = len(run_starts) - 1, start.item(-1)
    tiles = _Tiles(
        start,
        low=np.zeros((MAX_DIMENSION, tile_count)),
        high=np.zeros((MAX_DIMENSION, tile_count)),
        max_reduced_distance=np.full(tile_count, np.inf),
        farthest_lane=create_int32_array(tile_count),
        is_affected=create_int32_array(tile_count),
        affected_tiles=create_int32_array(tile_count),
        site=np.empty(lane_count, np.int32),
        coordinates=create_aligned_array(MAX_DIMENSION, lane_count),
        reduced_distance=create_aligned_array(lane_count),
    )
    _fill_tiles(tiles, points, order, run_starts)
    tiles.reduced_distance[np.isin(tiles.site, start_sites)] = ABSENT_RADIUS
    return tiles


@kernel
def _fill_tiles(tiles: _Tiles, points: Float64Array2D, order: Int32Array, run_starts: Int32Array) -> None:
    for tile in range(len(tiles.max_reduced_distance)):
        sites, lanes = order[run_starts[tile] : run_starts[tile + 1]], _get_lane_slice(tiles, tile)
        site, reduced_distance = tiles.site[lanes], tiles.reduced_distance[lanes]
        for lane in range(len(site)):
            site[lane], reduced_distance[lane] = (sites[lane], np.inf) if lane < len(sites) else (NONE, ABSENT_RADIUS)
        for axis in range(points.shape[1]):
            coordinates, low, high = tiles.coordinates[axis][lanes], np.inf, -np.inf
            for lane in range(len(coordinates)):
                value = coordinates[lane] = points[np.uint32(sites[min(lane, len(sites) - 1)]), axis]
                low, high = fast_min(value, low), fast_max(value, high)
            tiles.low[axis, tile], tiles.high[axis, tile] = low, high


@kernel
def _select_head_batch(tiles: _Tiles, space: MetricSpace, heads: Int32Array, radii: Float64Array) -> None:
    """Select the `heads` that are `NONE`, and apply all of them."""
    for index in range(len(heads)):
        if heads[index] == NONE:
            farthest_lane = _find_farthest_lane(tiles, space)
            heads[index], radii[index] = tiles.site[farthest_lane], np.sqrt(tiles.reduced_distance[farthest_lane])
            tiles.reduced_distance[farthest_lane] = ABSENT_RADIUS
        point = _get_point(space, heads[index])
        for tile in tiles.affected_tiles[: _list_affected_tiles(tiles, point)]:
            lanes, max_bits = _get_lane_slice(tiles, tile), float_to_bits(ABSENT_RADIUS)
            x, y, z = tiles.coordinates[0][lanes], tiles.coordinates[1][lanes], tiles.coordinates[2][lanes]
            squared_distance = tiles.reduced_distance[lanes]
            for lane in range(len(squared_distance)):
                new_distance = _compute_squared_norm(x[lane] - point.x, y[lane] - point.y, z[lane] - point.z)
                squared_distance[lane] = fast_min(new_distance, squared_distance[lane])
                max_bits = max(max_bits, float_to_bits(squared_distance[lane]))
            tiles.max_reduced_distance[tile], tiles.farthest_lane[tile] = bits_to_float(max_bits), NONE


@kernel
def _assign_to_heads(
    tiles: _Tiles, space: MetricSpace, heads: Int32Array, head_index: Int32Array, lane_head_index: Int32Array
) -> None:
    """Give each site the `head_index` of its nearest head. `heads` must be sorted by rank, which breaks ties.

    Here `tiles.reduced_distance` holds true distances, since unequal squares may have equal roots.
    """
    for head in heads:
        point, index = _get_point(space, head), head_index[head]
        for tile in tiles.affected_tiles[: _list_affected_tiles(tiles, point)]:
            lanes = _get_lane_slice(tiles, tile)
            x, y, z = tiles.coordinates[0][lanes], tiles.coordinates[1][lanes], tiles.coordinates[2][lanes]
            distance, lane_head = tiles.reduced_distance[lanes], lane_head_index[lanes]
            for lane in range(len(distance)):
                new_distance = np.sqrt(_compute_squared_norm(x[lane] - point.x, y[lane] - point.y, z[lane] - point.z))
                nearest_index = index if new_distance < distance[lane] else lane_head[lane]
                distance[lane], lane_head[lane] = fast_min(new_distance, distance[lane]), nearest_index
    for lane in range(len(lane_head_index)):
        head_index[tiles.site[lane]] = lane_head_index[lane]


@kernel
def _find_farthest_lane(tiles: _Tiles, space: MetricSpace) -> int:
    max_bits, best = float_to_bits(ABSENT_RADIUS), NONE
    for tile in range(len(tiles.max_reduced_distance)):
        max_bits = max(max_bits, float_to_bits(tiles.max_reduced_distance[tile]))
    tie_threshold = bits_to_float(max_bits) * _SQRT_TIE_RATIO
    for tile in range(len(tiles.max_reduced_distance)):
        if tiles.max_reduced_distance[tile] >= tie_threshold:
            if tiles.farthest_lane[tile] == NONE:
                reduced_distance = tiles.reduced_distance[_get_lane_slice(tiles, tile)]
                for lane in range(len(reduced_distance)):
                    if reduced_distance[lane] >= tiles.max_reduced_distance[tile] * _SQRT_TIE_RATIO:
                        candidate, current = tiles.start[tile] + lane, tiles.farthest_lane[tile]
                        tiles.farthest_lane[tile] = _choose_farther_lane(tiles, space, candidate, current)
            best = _choose_farther_lane(tiles, space, tiles.farthest_lane[tile], best)
    return best


@kernel(inline=False)
def _choose_farther_lane(tiles: _Tiles, space: MetricSpace, lane: int, other: int) -> int:
    if other == NONE:
        return lane
    distance, other_distance = np.sqrt(tiles.reduced_distance[lane]), np.sqrt(tiles.reduced_distance[other])
    return lane if is_farther(space, tiles.site[lane], distance, tiles.site[other], other_distance) else other


@kernel
def _list_affected_tiles(tiles: _Tiles, point: Point3D) -> int:
    """Fill `tiles.affected_tiles` and return its size. Rounding is monotonic, so no site is nearer than its box."""
    for tile in range(len(tiles.max_reduced_distance)):
        reduced_distance = _compute_squared_norm(
            _compute_axis_distance(tiles, 0, tile, point.x),
            _compute_axis_distance(tiles, 1, tile, point.y),
            _compute_axis_distance(tiles, 2, tile, point.z),
        )
        tiles.is_affected[tile] = reduced_distance * _SQRT_TIE_RATIO <= tiles.max_reduced_distance[tile]
    count = np.uint64(0)
    for tile in range(len(tiles.max_reduced_distance)):
        tiles.affected_tiles[count] = tile
        count += np.uint64(tiles.is_affected[tile])
    return int(count)


@kernel
def _compute_axis_distance(tiles: _Tiles, axis: int, tile: int, coordinate: float) -> float:
    return fast_max(fast_max(tiles.low[axis, tile] - coordinate, coordinate - tiles.high[axis, tile]), 0.0)


@kernel
def _compute_squared_norm(x: float, y: float, z: float) -> float:
    return x * x + y * y + z * z


@kernel
def _get_lane_slice(tiles: _Tiles, tile: int) -> slice:
    return slice(tiles.start[tile], tiles.start[tile + 1])


@kernel
def _get_point(space: MetricSpace, site: int) -> Point3D:
    dimension = space.coords64.shape[1]
    y = get_coordinate(space, site, 1) if dimension > 1 else 0.0
    z = get_coordinate(space, site, 2) if dimension > 2 else 0.0
    return Point3D(get_coordinate(space, site, 0), y, z)
