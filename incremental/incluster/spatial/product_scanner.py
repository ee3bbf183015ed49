"""A linear scan of the clipped codes of `product_codes`, for the L2 norm and a radius near the spread of the data."""

from typing import NamedTuple

import numpy as np

from incluster.metrics.metric_space import MetricSpace, embed_site, embed_sites
from incluster.metrics.norms import L2
from incluster.runtime.arrays import NONE, Float64Array, Float64Array2D, Int32Array, Int32Array2D
from incluster.runtime.integer_simd import LANE_COUNT
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.runtime.workers import Workers
from incluster.spatial.index import CandidateSearch
from incluster.spatial.product_codes import (
    EMPTY_LANE,
    CodeRows,
    ProductBuffers,
    ProductCodes,
    compute_initial_slack,
    create_code_rows,
    create_product_buffers,
    create_product_codes,
    grow_product_codes,
    join_blocks,
    load_codes,
    round_points,
    scan_blocks,
    select_code_rows,
    store_codes,
)
from incluster.spatial.product_quantizer import MIN_BLAS_ROWS, ProductQuantizer, encode_points, project_points
from incluster.spatial.quantization import BLOCK_SIZE
from incluster.spatial.tiled_join import BOUNDING_BOX_AXES, create_unit_search, sort_into_tiles

_TILE_SIZE = BLOCK_SIZE
_BLOCKS_PER_TILE = _TILE_SIZE // LANE_COUNT
_TASK_COUNT = 32


@cache_unboxing
class _SiteBuffers(NamedTuple):
    """The scratch arrays for adding one site, or for one query."""

    lane: Int32Array
    embedded_point: Float64Array2D
    projected_point: Float64Array2D
    row: CodeRows
    scan: ProductBuffers


class ProductScanner(NamedTuple):
    """The searches of a `SpatialIndex`, for one fixed quantizer. The lane of a site is its index."""

    quantizer: ProductQuantizer
    codes: ProductCodes
    buffers: _SiteBuffers
    workers: Workers

    def add_sites(self, space: MetricSpace, sites: Int32Array) -> ProductScanner:
        """Return the scanner that has `sites` too, which is a new one if the table had to grow."""
        if len(space.rank) > self.codes.bias.shape[1]:
            codes = grow_product_codes(self.codes, len(space.rank))
            buffers = _create_site_buffers(self.quantizer, codes)
            return self._replace(codes=codes, buffers=buffers).add_sites(space, sites)
        if len(sites) < MIN_BLAS_ROWS:
            _add_each_site(self.quantizer, self.codes, space, sites, self.buffers)
        else:
            # A rotation uses the threads of BLAS.
            workers = Workers(1) if self.quantizer.projection.basis.size else self.workers
            with self.workers.limit_blas_threads():
                workers.map_ranges(
                    lambda start, stop: self._encode_sites(space, sites[start:stop]), len(sites), _TILE_SIZE
                )
        return self

    def remove_sites(self, sites: Int32Array) -> None:
        self.codes.bias[0, sites] = EMPTY_LANE

    def list_sites(self) -> Int32Array:
        return np.flatnonzero(self.codes.bias[0] != EMPTY_LANE).astype(np.int32)

    def query_site_radius(self, site: int, search_radius: float, out: Int32Array2D) -> int:
        return _query_site(self.codes, site, self._to_slack(search_radius), self.buffers, out)

    def query_radius(
        self, query_sites: Int32Array, embedded_points: Float64Array2D, search_radius: float
    ) -> CandidateSearch:
        codes, slack = self.codes, self._to_slack(search_radius)
        with self.workers.limit_blas_threads():
            rows = encode_points(self.quantizer, embedded_points)
        blocks = np.arange(codes.bias.shape[1] // LANE_COUNT, dtype=np.int32)

        def fill_tile_pairs(tile: int, out: Int32Array2D) -> int:
            pair_count = _join_tile(codes, rows, tile, slack, blocks, out)
            if pair_count != NONE:
                out[:pair_count, 0] = query_sites[out[:pair_count, 0]]
            return pair_count

        return create_unit_search(fill_tile_pairs, -(-len(query_sites) // _TILE_SIZE), 1)

    def query_pairs(self, space: MetricSpace, search_radius: float) -> CandidateSearch:
        sites, slack = self.list_sites(), self._to_slack(search_radius)
        rows = create_code_rows(len(sites), self.quantizer.code_length)
        load_codes(self.codes, sites, rows)
        order, low, high = sort_into_tiles(L2, rows.values[:, :BOUNDING_BOX_AXES].astype(np.float64))
        sites, rows = sites[order], select_code_rows(rows, order)
        codes = create_product_codes(self.quantizer.code_length, len(sites))
        store_codes(codes, np.arange(len(sites), dtype=np.int32), rows)
        max_distance = search_radius / self.quantizer.projection.step_size + 1.001 * BOUNDING_BOX_AXES**0.5
        blocks = np.arange(codes.bias.shape[1] // LANE_COUNT, dtype=np.int32)

        def fill_tile_pairs(tile: int, out: Int32Array2D) -> int:
            separations = np.maximum(low[: tile + 1] - high[tile], low[tile] - high[: tile + 1]).clip(0)
            is_near = (np.linalg.norm(separations, axis=1) <= max_distance).repeat(_BLOCKS_PER_TILE)
            pair_count = _join_tile(codes, rows, tile, slack, blocks[: len(is_near)][is_near[: len(blocks)]], out)
            if pair_count == NONE:
                return NONE
            pairs = out[:pair_count]
            pairs = pairs[pairs[:, 1] < pairs[:, 0]]
            out[: len(pairs)] = sites[pairs]
            return len(pairs)

        return create_unit_search(fill_tile_pairs, len(low), len(low) // _TASK_COUNT + 1)

    def query_point(self, embedded_point: Float64Array, search_radius: float) -> Int32Array:
        pairs = np.empty((self.codes.bias.shape[1], 2), np.int32)
        self.buffers.embedded_point[0], slack = embedded_point, self._to_slack(search_radius)
        return pairs[: _query_embedded_point(self.quantizer, self.codes, slack, self.buffers, pairs), 1].copy()

    def find_nearby_sites(self, embedded_point: Float64Array, min_count: int, search_radius: float) -> Int32Array:
        """Return the sites with the nearest codes, however distant they are."""
        sites = self.query_point(embedded_point, np.inf)
        if min_count >= len(sites):
            return sites
        slacks = self.buffers.scan.slack.take(sites)
        slacks.partition(-min_count)
        return self._select_by_slack(slacks.item(-min_count))

    def narrow_nearby_search(self, search_radius: float) -> Int32Array:
        """Return the candidates within `search_radius` of the point of `find_nearby_sites`, without a second scan."""
        return self._select_by_slack(self._to_slack(np.inf) - self._to_slack(search_radius))

    def _select_by_slack(self, min_slack: int) -> Int32Array:
        return (self.buffers.scan.slack[: self.codes.bias.shape[1]] >= min_slack).nonzero()[0].astype(np.int32)

    def _encode_sites(self, space: MetricSpace, sites: Int32Array) -> None:
        embedded_points = embed_sites(space, sites, len(self.quantizer.projection.center))
        store_codes(self.codes, sites, encode_points(self.quantizer, embedded_points))

    def _to_slack(self, search_radius: float) -> int:
        return compute_initial_slack(search_radius / self.quantizer.projection.step_size, self.quantizer.error_ratio)


def create_product_scanner(quantizer: ProductQuantizer, workers: Workers) -> ProductScanner:
    codes = create_product_codes(quantizer.code_length, LANE_COUNT)
    return ProductScanner(quantizer, codes, _create_site_buffers(quantizer, codes), workers)


def _create_site_buffers(quantizer: ProductQuantizer, codes: ProductCodes) -> _SiteBuffers:
    return _SiteBuffers(
        lane=np.zeros(1, np.int32),
        embedded_point=np.zeros((1, len(quantizer.projection.center))),
        projected_point=np.zeros((1, quantizer.code_length)),
        row=create_code_rows(1, quantizer.code_length),
        scan=create_product_buffers(codes, 1),
    )


def _join_tile(
    codes: ProductCodes, rows: CodeRows, tile: int, initial_slack: int, blocks: Int32Array, out: Int32Array2D
) -> int:
    """Pair the indices of one tile of `rows` with lanes. Return the count, or `NONE` if `out` is too small."""
    tile_rows = select_code_rows(rows, slice(tile * _TILE_SIZE, (tile + 1) * _TILE_SIZE))
    buffers = create_product_buffers(codes, len(tile_rows.bias))
    pair_count = join_blocks(codes, tile_rows, initial_slack, buffers, blocks, out)
    out[: max(pair_count, 0), 0] += tile * _TILE_SIZE
    return pair_count


@kernel
def _add_each_site(
    quantizer: ProductQuantizer, codes: ProductCodes, space: MetricSpace, sites: Int32Array, buffers: _SiteBuffers
) -> None:
    for index, site in enumerate(sites):
        embed_site(space, site, buffers.embedded_point[0])
        _encode_embedded_point(quantizer, buffers)
        store_codes(codes, sites[index : index + 1], buffers.row)


@kernel
def _encode_embedded_point(quantizer: ProductQuantizer, buffers: _SiteBuffers) -> None:
    project_points(quantizer, buffers.embedded_point, buffers.projected_point, buffers.row.values[0, :0])
    round_points(buffers.projected_point, quantizer.error_ratio, buffers.row)


@kernel
def _query_embedded_point(
    quantizer: ProductQuantizer, codes: ProductCodes, initial_slack: int, buffers: _SiteBuffers, out: Int32Array2D
) -> int:
    _encode_embedded_point(quantizer, buffers)
    return scan_blocks(codes, buffers.row, initial_slack, buffers.scan, NONE, out)


@kernel
def _query_site(codes: ProductCodes, site: int, initial_slack: int, buffers: _SiteBuffers, out: Int32Array2D) -> int:
    buffers.lane[0] = site
    load_codes(codes, buffers.lane, buffers.row)
    return scan_blocks(codes, buffers.row, initial_slack, buffers.scan, site, out)
