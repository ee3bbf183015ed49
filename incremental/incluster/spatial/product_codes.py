"""Byte codes that are compared by integer dot products: |a - b|² = |a|² + |b|² - 2a·b, exactly.

Axes are grouped in *stages*. Each stage of a point is clipped to a cube and then to a ball, which can only shrink a
distance, and which keeps its dot products within int16. Rounding then moves the point by a known error e. If two points
are within r of each other, then for any t > 0, every prefix of their codes satisfies

    |a - b|² ≤ (r + e_a + e_b)² ≤ (1 + t)r² + 2(1 + 1/t)(e_a² + e_b²).

The *slack* of a pair is half the difference between the last expression and the first. It is updated one stage at a
time, and a block of sites is abandoned once all its slacks are negative.
"""

from typing import NamedTuple

import numpy as np

from incluster.runtime.arrays import (
    NONE,
    Float64Array2D,
    Int8Array,
    Int8Array2D,
    Int32Array,
    Int32Array2D,
    create_aligned_array,
)
from incluster.runtime.compiler_hints import prefetch
from incluster.runtime.integer_simd import (
    LANE_COUNT,
    Int16x32,
    Int32x32,
    add_lanes,
    add_pair_products,
    broadcast_word,
    has_nonnegative_lane,
    load_lanes,
    store_lanes,
)
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing

STAGE_LENGTH = 32
MAX_CODE = 90
"""Codes are stored with this offset, as unsigned bytes. The sum of two products, up to 2·180·90, fits int16."""
MAX_STAGE_NORM = 178.0
"""Rounding raises a norm to at most 181, whose square fits int16."""
MAX_CODE_LENGTH = 2**14
"""Up to this length, half of a squared code distance is below `_MAX_SLACK`."""
EMPTY_LANE = -(2**30)
"""The first bias of a lane without a site. No threshold makes its slack non-negative."""

_MAX_SLACK = 2**29
_PAIRS_PER_STAGE = STAGE_LENGTH // 2
_OFFSET_WORD, _BIAS_WORD, _QUERY_WIDTH = range(_PAIRS_PER_STAGE, _PAIRS_PER_STAGE + 3)
_PREFETCH_DISTANCE = 3
_CACHE_LINE_BYTES = 64
_QUERY_GROUP_SIZE = 4
"""The number of queries that share each load of a block."""


class CodeRows(NamedTuple):
    """Codes with one row per point."""

    values: Int8Array2D
    bias: Int32Array2D  # Per stage: the point's own terms of the slack, rounded up.


@cache_unboxing
class ProductCodes(NamedTuple):
    """Both arrays have one row per stage. Lanes are grouped in blocks of `LANE_COUNT`."""

    values: Int8Array2D  # By block, then pair of axes, then lane.
    bias: Int32Array2D  # Per lane.


@cache_unboxing
class ProductBuffers(NamedTuple):
    """The scratch arrays of one thread. An *item* is a block in `scan_blocks`, and a query in `join_blocks`."""

    queries: Int32Array2D  # Per stage and query: a word for each pair of axes, one that cancels the offset, the bias.
    slack: Int32Array  # `LANE_COUNT` per item.
    active_items: Int32Array


def create_product_codes(code_length: int, lane_count: int) -> ProductCodes:
    stage_count, lane_count = code_length // STAGE_LENGTH, lane_count + -lane_count % LANE_COUNT
    values = create_aligned_array(stage_count, lane_count * STAGE_LENGTH, dtype=np.int8)
    bias = create_aligned_array(stage_count, lane_count, dtype=np.int32)
    bias[0] = EMPTY_LANE
    return ProductCodes(values, bias)


def grow_product_codes(codes: ProductCodes, lane_count: int) -> ProductCodes:
    grown = create_product_codes(len(codes.bias) * STAGE_LENGTH, lane_count)
    grown.values[:, : codes.values.shape[1]], grown.bias[:, : codes.bias.shape[1]] = codes
    return grown


def create_product_buffers(codes: ProductCodes, query_count: int) -> ProductBuffers:
    """Allocate for `join_blocks` with `query_count` rows, and also for `scan_blocks` if that is 1."""
    item_count = max(codes.bias.shape[1] // LANE_COUNT if query_count == 1 else 0, query_count) + _QUERY_GROUP_SIZE
    queries = np.zeros((len(codes.bias), query_count * _QUERY_WIDTH), np.int32)
    slack = create_aligned_array(item_count * LANE_COUNT, dtype=np.int32)
    return ProductBuffers(queries, slack, np.empty(item_count, np.int32))


def create_code_rows(row_count: int, code_length: int) -> CodeRows:
    values = np.empty((row_count, code_length), np.int8)
    return CodeRows(values, np.empty((row_count, code_length // STAGE_LENGTH), np.int32))


def select_code_rows(rows: CodeRows, indices: Int32Array | slice) -> CodeRows:
    return CodeRows(rows.values[indices], rows.bias[indices])


def compute_initial_slack(radius_in_steps: float, error_ratio: float) -> int:
    """`error_ratio` is t. The added fraction of a step covers the floating-point error of the projection."""
    return int(min((1 + error_ratio) * min(radius_in_steps + 0.1, _MAX_SLACK) ** 2 / 2 + 1, _MAX_SLACK))


@kernel(nogil=True, inline=False, fastmath=True)
def round_points(projected: Float64Array2D, error_ratio: float, rows: CodeRows) -> None:
    """Encode points that are given in steps. `projected` is overwritten."""
    for index in range(len(projected)):
        for stage in range(rows.bias.shape[1]):
            point, code = projected[index, stage * STAGE_LENGTH :], rows.values[index, stage * STAGE_LENGTH :]
            squared_norm = 0.0
            for axis in range(STAGE_LENGTH):
                point[axis] = min(max(point[axis], -MAX_CODE), MAX_CODE)
                squared_norm += point[axis] * point[axis]
            scale, bias = MAX_STAGE_NORM / max(np.sqrt(squared_norm), MAX_STAGE_NORM), 0.01
            for axis in range(STAGE_LENGTH):
                rounded = np.rint(point[axis] * scale)
                error, code[axis] = rounded - point[axis] * scale, np.int32(rounded)
                bias += (1 + 1 / error_ratio) * error * error - rounded * rounded / 2
            rows.bias[index, stage] = np.int32(np.ceil(bias))


@kernel
def _get_value_index(lane: int, axis: int) -> np.uint64:
    block_start = lane // LANE_COUNT * LANE_COUNT * STAGE_LENGTH
    return np.uint64(block_start + axis // 2 * 2 * LANE_COUNT + lane % LANE_COUNT * 2 + axis % 2)


@kernel(nogil=True, inline=False)
def store_codes(codes: ProductCodes, lanes: Int32Array, rows: CodeRows) -> None:
    for index, lane in enumerate(lanes):
        for stage in range(len(codes.bias)):
            code, values = rows.values[index, stage * STAGE_LENGTH :], codes.values[stage]
            codes.bias[stage, lane] = rows.bias[index, stage]
            for axis in range(STAGE_LENGTH):
                values[_get_value_index(lane, axis)] = np.int8(np.int64(code[axis]) + MAX_CODE)


@kernel(nogil=True, inline=False)
def load_codes(codes: ProductCodes, lanes: Int32Array, rows: CodeRows) -> None:
    for index, lane in enumerate(lanes):
        for stage in range(len(codes.bias)):
            code, values = rows.values[index, stage * STAGE_LENGTH :], codes.values[stage]
            rows.bias[index, stage] = codes.bias[stage, lane]
            for axis in range(STAGE_LENGTH):
                code[axis] = np.int8(np.int64(values[_get_value_index(lane, axis)]) - MAX_CODE)


@kernel
def _repeat_int16(value: int) -> int:
    """Return the int32 that has the low 16 bits of `value` in both halves."""
    return int(np.int32(np.int64((value & 0xFFFF) * 0x10001)))


@kernel(inline=False)
def _pack_queries(rows: CodeRows, initial_slack: int, queries: Int32Array2D) -> None:
    for stage in range(len(queries)):
        for query in range(len(rows.bias)):
            code, words = rows.values[query, stage * STAGE_LENGTH :], queries[stage, query * _QUERY_WIDTH :]
            total = 0
            for pair in range(_PAIRS_PER_STAGE):
                first, second = int(code[2 * pair]), int(code[2 * pair + 1])
                words[pair] = _repeat_int16(first & 0xFF | second << 8)
                total += first + second
            words[_OFFSET_WORD] = _repeat_int16(-MAX_CODE * total)
            words[_BIAS_WORD] = rows.bias[query, stage] + (0 if stage else initial_slack)


@kernel
def _broadcast_query_word(queries: Int32Array, query: int, index: int) -> Int16x32:
    return broadcast_word(queries[np.uint64(query * _QUERY_WIDTH + index)])


@kernel
def _update_slack(
    buffers: ProductBuffers, item: int, products: Int16x32, bias: Int32x32, query_bias: int, active_count: int
) -> int:
    """Keep `item` active if a lane has a non-negative slack, without a branch. Return the new `active_count`."""
    slack = add_lanes(load_lanes(buffers.slack, item * LANE_COUNT), bias, products, np.int32(query_bias))
    store_lanes(buffers.slack, item * LANE_COUNT, slack)
    buffers.active_items[np.uint64(active_count)] = item
    return active_count + has_nonnegative_lane(slack)


@kernel
def _activate_items(buffers: ProductBuffers, item_count: int) -> None:
    for item in range(item_count):
        buffers.active_items[item] = item
    for index in range(item_count * LANE_COUNT):
        buffers.slack[index] = 0


@kernel
def _prefetch_block(values: Int8Array, bias: Int32Array, block: int) -> None:
    prefetch(bias, block * LANE_COUNT)
    for offset in range(0, LANE_COUNT * STAGE_LENGTH, _CACHE_LINE_BYTES):
        prefetch(values, block * LANE_COUNT * STAGE_LENGTH + offset)


@kernel(nogil=True, inline=False)
def scan_blocks(
    codes: ProductCodes, row: CodeRows, initial_slack: int, buffers: ProductBuffers, site: int, out: Int32Array2D
) -> int:
    """Pair `site` with each lane that may be near the one code in `row`. Return the count, or `NONE` if `out` is full.

    Afterward, `buffers.slack` has the final slack of each of those lanes.
    """
    _pack_queries(row, initial_slack, buffers.queries)
    active_count = codes.bias.shape[1] // LANE_COUNT
    _activate_items(buffers, active_count)
    for stage in range(len(codes.bias)):
        values, bias, query = codes.values[stage], codes.bias[stage], buffers.queries[stage]
        blocks, active_count = buffers.active_items[:active_count], 0
        for index, block in enumerate(blocks):
            _prefetch_block(values, bias, blocks[min(index + _PREFETCH_DISTANCE, len(blocks) - 1)])
            products = _broadcast_query_word(query, 0, _OFFSET_WORD)
            for pair in range(_PAIRS_PER_STAGE):
                start = (block * STAGE_LENGTH + 2 * pair) * LANE_COUNT
                products = add_pair_products(products, values, start, _broadcast_query_word(query, 0, pair))
            block_bias = load_lanes(bias, block * LANE_COUNT)
            active_count = _update_slack(buffers, block, products, block_bias, _get_query_bias(query, 0), active_count)
    pair_count = 0
    for block in buffers.active_items[:active_count]:
        if pair_count + LANE_COUNT > len(out):
            return NONE
        for lane in range(block * LANE_COUNT, (block + 1) * LANE_COUNT):
            out[pair_count, 0], out[pair_count, 1] = site, lane
            pair_count += buffers.slack[lane] >= 0
    return pair_count


@kernel(nogil=True)
def join_blocks(
    codes: ProductCodes,
    rows: CodeRows,
    initial_slack: int,
    buffers: ProductBuffers,
    blocks: Int32Array,
    out: Int32Array2D,
) -> int:
    """Pair each index of `rows` with the lanes of `blocks` that may be near. Return the count, or `NONE`."""
    _pack_queries(rows, initial_slack, buffers.queries)
    pair_count = 0
    for block in blocks:
        active_count = len(rows.bias)
        _activate_items(buffers, active_count)
        for stage in range(len(codes.bias)):
            if active_count:
                active_count = _compare_stage(codes, stage, block, buffers, active_count)
        for query in buffers.active_items[:active_count]:
            if pair_count + LANE_COUNT > len(out):
                return NONE
            for lane in range(LANE_COUNT):
                out[pair_count, 0], out[pair_count, 1] = query, block * LANE_COUNT + lane
                pair_count += buffers.slack[query * LANE_COUNT + lane] >= 0
    return pair_count


@kernel
def _compare_stage(codes: ProductCodes, stage: int, block: int, buffers: ProductBuffers, query_count: int) -> int:
    """Update the slacks of the first `query_count` active queries with `block`, and return how many stay active."""
    values, queries, active = codes.values[stage], buffers.queries[stage], buffers.active_items
    bias, active_count = load_lanes(codes.bias[stage], block * LANE_COUNT), 0
    for index in range(query_count, query_count + _QUERY_GROUP_SIZE - 1):
        active[index] = 0  # The last group is padded with a query whose products are discarded.
    for index in range(0, query_count, _QUERY_GROUP_SIZE):
        a, b, c, d = active[index], active[index + 1], active[index + 2], active[index + 3]
        sums_a = _broadcast_query_word(queries, a, _OFFSET_WORD)
        sums_b = _broadcast_query_word(queries, b, _OFFSET_WORD)
        sums_c = _broadcast_query_word(queries, c, _OFFSET_WORD)
        sums_d = _broadcast_query_word(queries, d, _OFFSET_WORD)
        for pair in range(_PAIRS_PER_STAGE):
            start = (block * STAGE_LENGTH + 2 * pair) * LANE_COUNT
            sums_a = add_pair_products(sums_a, values, start, _broadcast_query_word(queries, a, pair))
            sums_b = add_pair_products(sums_b, values, start, _broadcast_query_word(queries, b, pair))
            sums_c = add_pair_products(sums_c, values, start, _broadcast_query_word(queries, c, pair))
            sums_d = add_pair_products(sums_d, values, start, _broadcast_query_word(queries, d, pair))
        active_count = _update_slack(buffers, a, sums_a, bias, _get_query_bias(queries, a), active_count)
        if index + 1 < query_count:
            active_count = _update_slack(buffers, b, sums_b, bias, _get_query_bias(queries, b), active_count)
        if index + 2 < query_count:
            active_count = _update_slack(buffers, c, sums_c, bias, _get_query_bias(queries, c), active_count)
        if index + 3 < query_count:
            active_count = _update_slack(buffers, d, sums_d, bias, _get_query_bias(queries, d), active_count)
    return active_count


@kernel
def _get_query_bias(queries: Int32Array, query: int) -> int:
    return int(queries[np.uint64(query * _QUERY_WIDTH + _BIAS_WORD)])
