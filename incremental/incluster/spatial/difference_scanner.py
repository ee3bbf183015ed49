"""A linear scan of the wrapped codes of `quantization`, for any norm and any range of coordinates."""

from typing import NamedTuple

import numpy as np

from incluster.data_structures.growth import grow_fields
from incluster.metrics.metric_space import MetricSpace, embed_site
from incluster.runtime.arrays import (
    NONE,
    Float64Array,
    Float64Array2D,
    Int8Array,
    Int8Array2D,
    Int32Array,
    Int32Array2D,
    UInt16Array,
    create_int32_array,
)
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.runtime.workers import Workers
from incluster.spatial.index import CandidateSearch
from incluster.spatial.quantization import (
    BLOCK_SIZE,
    ScalarQuantizer,
    compute_code_threshold,
    emit_candidate_pairs,
    has_candidate_in_block,
    quantize_point,
)
from incluster.spatial.tiled_join import BOUNDING_BOX_AXES, create_tiled_join

_SITES_PER_TASK = 4096
_BLOCK_PADDING = 64
"""In bytes. Most scans read only the start of a block, and a power-of-two stride would cause cache set conflicts."""


@cache_unboxing
class CodeTable(NamedTuple):
    """Site s is lane `s % BLOCK_SIZE` of block `s // BLOCK_SIZE`."""

    quantizer: ScalarQuantizer
    codes: Int8Array2D
    lane_site: Int32Array  # The site index of each lane, or `NONE` if the lane is empty.
    block_site_count: Int32Array  # Per block.


@cache_unboxing
class ScanBuffers(NamedTuple):
    """The scratch arrays of one thread."""

    embedded_point: Float64Array
    projected_point: Float64Array
    code: Int8Array
    code_distances: UInt16Array


class DifferenceScanner(NamedTuple):
    """The searches of a `SpatialIndex`, for one fixed quantizer."""

    table: CodeTable
    buffers: ScanBuffers
    workers: Workers

    def add_sites(self, space: MetricSpace, sites: Int32Array) -> DifferenceScanner:
        """Return the scanner that has `sites` too, which is a new one if the table had to grow."""
        table = self.table
        if len(space.rank) > len(table.lane_site):
            block_count = len(space.rank) // BLOCK_SIZE + 1
            table = grow_fields(table, block_count, "codes", "block_site_count")
            table = grow_fields(table, block_count * BLOCK_SIZE, lane_site=NONE)
        _set_sites_present(table, sites, True)
        if len(sites) == 1:
            _quantize_sites(table, space, sites, self.buffers)
        else:
            self.workers.map_ranges(
                lambda start, stop: _quantize_sites(table, space, sites[start:stop], _create_buffers(table.quantizer)),
                len(sites),
                _SITES_PER_TASK,
            )
        return self if table is self.table else self._replace(table=table)

    def remove_sites(self, sites: Int32Array) -> None:
        _set_sites_present(self.table, sites, False)

    def list_sites(self) -> Int32Array:
        return np.flatnonzero(self.table.lane_site != NONE).astype(np.int32)

    def query_site_radius(self, site: int, search_radius: float, out: Int32Array2D) -> int:
        return _query_site_radius(self.table, site, search_radius, self.buffers, out)

    def query_radius(
        self, query_sites: Int32Array, embedded_points: Float64Array2D, search_radius: float
    ) -> CandidateSearch:
        def fill_pairs(start: int, stop: int, out: Int32Array2D) -> tuple[int, int]:
            table, buffers = self.table, _create_buffers(self.table.quantizer)
            return _fill_radius_pairs(table, query_sites, embedded_points, search_radius, buffers, start, stop, out)

        return CandidateSearch(fill_pairs, len(query_sites), units_per_task=64)

    def query_pairs(self, space: MetricSpace, search_radius: float) -> CandidateSearch:
        table, sites = self.table, self.list_sites()
        quantizer = table.quantizer
        blocks = table.codes[:, :-_BLOCK_PADDING].reshape(len(table.codes), -1, BLOCK_SIZE)
        codes = np.ascontiguousarray(blocks[sites // BLOCK_SIZE, :, sites % BLOCK_SIZE])
        truncated_quantizer = quantizer._replace(basis=np.ascontiguousarray(quantizer.basis[:, :BOUNDING_BOX_AXES]))
        projected = np.empty((len(sites), truncated_quantizer.basis.shape[1]))

        def project_range(start: int, stop: int) -> None:
            _project_sites(truncated_quantizer, space, sites, projected, _create_buffers(quantizer), start, stop)

        self.workers.map_ranges(project_range, len(sites), _SITES_PER_TASK)
        return create_tiled_join(quantizer.norm, sites, codes, projected, search_radius / quantizer.step_size)

    def find_nearby_sites(self, embedded_point: Float64Array, min_count: int, search_radius: float) -> Int32Array:
        pairs = np.empty((len(self.table.lane_site) + BLOCK_SIZE, 2), np.int32)
        search = self.query_radius(create_int32_array(1), embedded_point[None], search_radius)
        pair_count, _ = search.fill_pairs(0, 1, pairs)
        return pairs[:pair_count, 1].copy() if pair_count >= min_count else self.list_sites()


def create_difference_scanner(quantizer: ScalarQuantizer, workers: Workers) -> DifferenceScanner:
    codes = np.zeros((1, quantizer.basis.shape[1] * BLOCK_SIZE + _BLOCK_PADDING), np.int8)
    table = CodeTable(quantizer, codes, create_int32_array(BLOCK_SIZE, NONE), create_int32_array(1))
    return DifferenceScanner(table, _create_buffers(quantizer), workers)


def _create_buffers(quantizer: ScalarQuantizer) -> ScanBuffers:
    dimension, code_length = quantizer.basis.shape
    return ScanBuffers(
        embedded_point=np.empty(dimension),
        projected_point=np.empty(code_length),
        code=np.empty(code_length, np.int8),
        code_distances=np.empty(BLOCK_SIZE, np.uint16),
    )


@kernel
def _set_sites_present(table: CodeTable, sites: Int32Array, is_present: bool) -> None:
    for site in sites:
        table.lane_site[site] = site if is_present else NONE
        table.block_site_count[site // BLOCK_SIZE] += 1 if is_present else -1


@kernel(nogil=True)
def _quantize_sites(table: CodeTable, space: MetricSpace, sites: Int32Array, buffers: ScanBuffers) -> None:
    for site in sites:
        embed_site(space, site, buffers.embedded_point)
        quantize_point(table.quantizer, buffers.embedded_point, buffers.projected_point, buffers.code)
        for axis in range(len(buffers.code)):
            table.codes[site // BLOCK_SIZE, axis * BLOCK_SIZE + site % BLOCK_SIZE] = buffers.code[axis]


@kernel(nogil=True)
def _project_sites(
    quantizer: ScalarQuantizer,
    space: MetricSpace,
    sites: Int32Array,
    out: Float64Array2D,
    buffers: ScanBuffers,
    start: int,
    stop: int,
) -> None:
    for index in range(start, stop):
        embed_site(space, sites[index], buffers.embedded_point)
        quantize_point(quantizer, buffers.embedded_point, out[index], buffers.code[:0])


@kernel
def _scan_blocks(
    table: CodeTable, query_site: int, search_radius: float, buffers: ScanBuffers, out: Int32Array2D
) -> int:
    """Write the candidates near `buffers.code`. Return their number, or `NONE` if `out` is too small."""
    norm, code, distances = table.quantizer.norm, buffers.code, buffers.code_distances
    threshold = compute_code_threshold(norm, search_radius / table.quantizer.step_size, len(code))
    site_counts, pair_count = table.block_site_count, 0
    for block in range(len(table.codes)):
        if pair_count + BLOCK_SIZE > len(out):
            return NONE
        sites = table.lane_site[block * BLOCK_SIZE : (block + 1) * BLOCK_SIZE]
        if site_counts[block] and has_candidate_in_block(norm, table.codes[block], code, threshold, distances):
            pair_count += emit_candidate_pairs(query_site, sites, distances, threshold, out[pair_count:])
    return pair_count


@kernel
def _query_site_radius(
    table: CodeTable, site: int, search_radius: float, buffers: ScanBuffers, out: Int32Array2D
) -> int:
    for axis in range(len(buffers.code)):
        buffers.code[axis] = table.codes[site // BLOCK_SIZE, axis * BLOCK_SIZE + site % BLOCK_SIZE]
    return _scan_blocks(table, site, search_radius, buffers, out)


@kernel(nogil=True)
def _fill_radius_pairs(
    table: CodeTable,
    query_sites: Int32Array,
    embedded_points: Float64Array2D,
    search_radius: float,
    buffers: ScanBuffers,
    start: int,
    stop: int,
    out: Int32Array2D,
) -> tuple[int, int]:
    pair_count = 0
    for index in range(start, stop):
        quantize_point(table.quantizer, embedded_points[index], buffers.projected_point, buffers.code)
        query_pair_count = _scan_blocks(table, query_sites[index], search_radius, buffers, out[pair_count:])
        if query_pair_count == NONE:
            return pair_count, index
        pair_count += query_pair_count
    return pair_count, stop
