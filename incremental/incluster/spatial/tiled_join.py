"""A similarity self-join on quantized codes: sites are sorted into tiles, and bounding boxes prune pairs of tiles."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from incluster.metrics.norms import compute_reduced_box_distance, to_reduced_distance
from incluster.runtime.arrays import (
    NONE,
    Float64Array2D,
    Int8Array2D,
    Int32Array,
    Int32Array2D,
    UInt16Array,
    grow_array,
)
from incluster.runtime.jit import kernel
from incluster.spatial.index import CandidateSearch
from incluster.spatial.kdtree import build, nodes
from incluster.spatial.quantization import (
    BLOCK_SIZE,
    compute_code_threshold,
    emit_candidate_pairs,
    has_candidate_in_block,
)

BOUNDING_BOX_AXES = 16
"""The bounding box of a tile covers this many leading components."""


class CodeTiles(NamedTuple):
    """Sites in k-d tree order, in tiles of `BLOCK_SIZE`. Bounding boxes are in quantization steps."""

    norm: int
    sites: Int32Array
    site_codes: Int8Array2D  # Per site.
    tile_codes: Int8Array2D  # Per tile.
    low: Float64Array2D
    high: Float64Array2D


def sort_into_tiles(norm: int, projected: Float64Array2D) -> tuple[Int32Array, Float64Array2D, Float64Array2D]:
    """Return the k-d tree order of the rows of `projected`, and the corners of the bounding box of each tile."""
    count = len(projected)
    order = nodes.list_items(build.build_kdtree(norm, np.arange(count, dtype=np.int32), projected, count))
    projected, starts = projected[order], np.arange(0, count, BLOCK_SIZE)
    return order, np.minimum.reduceat(projected, starts), np.maximum.reduceat(projected, starts)


def create_unit_search(
    fill_unit: Callable[[int, Int32Array2D], int], unit_count: int, units_per_task: int
) -> CandidateSearch:
    """`fill_unit(unit, out)` writes the pairs of one unit, and returns their number or `NONE` if `out` is too small."""

    def fill_pairs(start: int, stop: int, out: Int32Array2D) -> tuple[int, int]:
        pair_count = fill_unit(start, out)
        return (0, start) if pair_count == NONE else (pair_count, start + 1)

    return CandidateSearch(fill_pairs, unit_count, units_per_task)


def create_tiled_join(
    norm: int, sites: Int32Array, codes: Int8Array2D, projected: Float64Array2D, radius_in_steps: float
) -> CandidateSearch:
    order, low, high = sort_into_tiles(norm, projected)
    codes, tile_count = codes[order], len(low)
    padded_codes = grow_array(codes, tile_count * BLOCK_SIZE).reshape(tile_count, BLOCK_SIZE, -1)
    tile_codes = padded_codes.transpose(0, 2, 1).reshape(tile_count, -1).copy()
    tiles = CodeTiles(norm, sites[order], codes, tile_codes, low, high)

    def fill_pairs(start: int, stop: int, out: Int32Array2D) -> tuple[int, int]:
        return _fill_tile_pairs(tiles, radius_in_steps, np.empty(BLOCK_SIZE, np.uint16), start, stop, out)

    return CandidateSearch(fill_pairs, tile_count, units_per_task=4)


@kernel(nogil=True)
def _fill_tile_pairs(
    tiles: CodeTiles, radius_in_steps: float, distances: UInt16Array, start: int, stop: int, out: Int32Array2D
) -> tuple[int, int]:
    pair_count, low, high = 0, tiles.low, tiles.high
    max_distance = to_reduced_distance(tiles.norm, radius_in_steps + 1)
    for tile in range(start, stop):
        completed_pair_count = pair_count
        for other in range(tile + 1):
            if compute_reduced_box_distance(tiles.norm, low[tile], high[tile], low[other], high[other]) > max_distance:
                continue
            if pair_count + BLOCK_SIZE * BLOCK_SIZE > len(out):
                return completed_pair_count, tile
            pair_count += _join_two_tiles(tiles, tile, other, radius_in_steps, distances, out[pair_count:])
    return pair_count, stop


@kernel
def _join_two_tiles(
    tiles: CodeTiles, tile: int, other: int, radius_in_steps: float, distances: UInt16Array, out: Int32Array2D
) -> int:
    """Pair each site of `tile` with the candidates in `other` that precede it, and return the number of pairs."""
    threshold, pair_count = compute_code_threshold(tiles.norm, radius_in_steps, tiles.site_codes.shape[1]), 0
    for index in range(tile * BLOCK_SIZE, min((tile + 1) * BLOCK_SIZE, len(tiles.sites))):
        if has_candidate_in_block(tiles.norm, tiles.tile_codes[other], tiles.site_codes[index], threshold, distances):
            preceding = tiles.sites[other * BLOCK_SIZE : min((other + 1) * BLOCK_SIZE, index)]
            pair_count += emit_candidate_pairs(tiles.sites[index], preceding, distances, threshold, out[pair_count:])
    return pair_count
