"""The stored points: coordinates in blocks of about one page, and a metadata row for each point that needs one.

Rewriting a block costs one page, as writing a single row would, and 100,000 points need only about a thousand blocks.
A block corresponds to a range of the store's rows, and is always serialized in full from the store.
It has weights only if one of them is not 1.
"""

from bisect import bisect_right
from itertools import accumulate
from operator import attrgetter
from struct import Struct
from typing import Any, NamedTuple

import numpy as np

from incluster.data_structures import stack
from incluster.durability.database import PAGE_BYTES, Database
from incluster.durability.json_codec import decode_json_rows, encode_json
from incluster.metrics.base import Points
from incluster.runtime.arrays import Float64Array, Int32Array, Int64Array
from incluster.runtime.jit import kernel
from incluster.store import timestamps
from incluster.store.point_metadata import EMPTY_METADATA
from incluster.store.store import Store
from incluster.store.tables import RowTable

_MAX_BLOCK_BYTES = PAGE_BYTES - 96
_HEADER = Struct("<ii")  # The numbers of points and of weights.
_CODE_DTYPE, _WEIGHT_DTYPE = np.dtype("<i8"), np.dtype("<f8")
_ENTRY_BYTES = 12  # A column and a value of a sparse row.
_get_block_start = attrgetter("start")


class PointBlock(NamedTuple):
    block_id: int
    start: int  # The first row in the store. The block ends where the next one starts.
    point_count: int  # Live points only.


class BlockLayout(NamedTuple):
    """The partition into blocks of the store's rows below `end`, which are the rows that the file contains."""

    blocks: list[PointBlock]
    end: int


class PointChanges(NamedTuple):
    """The changes that one commit makes to the stored points, planned but not yet applied."""

    blocks: dict[int, PointBlock]  # By index in `BlockLayout.blocks`.
    removed_rows: list[int]  # Only rows that the file contains.
    added_rows: slice


def create_tables(database: Database) -> None:
    database.create_table("points")
    database.create_table("notes")


def read_stored_points(database: Database, state: dict[str, Any]) -> tuple[BlockLayout, dict[str, Any]]:
    """Return the block layout, and the snapshot fields from which a store with that layout is restored."""
    point_count, dimension = state["points"], state["dimension"] or 0
    block_ids, bodies = database.read_table("points")
    block_sizes = [_HEADER.unpack_from(body)[0] for body in bodies]
    if sum(block_sizes) != point_count:
        raise database.create_corruption_error(f"it should have {point_count:,} points, but has {sum(block_sizes):,}")
    blocks = list(map(PointBlock, block_ids, accumulate(block_sizes, initial=0), block_sizes, strict=False))
    codes = np.empty(point_count, np.int64)
    for (_, start, size), body in zip(blocks, bodies, strict=True):
        codes[start : start + size] = np.frombuffer(body, _CODE_DTYPE, size, _HEADER.size)
    weights = _read_weights(blocks, bodies, point_count)
    if (point_format := state.get("point_format")) == "sparse":
        points: Any = _read_sparse_rows(blocks, bodies)
    else:
        points = np.empty((point_count, dimension), np.uint64 if point_format == "bits" else np.float64)
        _read_dense_rows(blocks, bodies, points)

    metadata_codes, bodies = database.read_table("notes")
    records = list(zip(metadata_codes, decode_json_rows(bodies), strict=True))
    surrogate_code_to_key = {code: record["key"] for code, record in records if code < 0}
    metadata = {code: (record.get("time"), record.get("attrs")) for code, record in records if record.keys() != {"key"}}
    if len(surrogate_code_to_key) != np.count_nonzero(codes < 0) or len(metadata) != state["notes"]:
        raise database.create_corruption_error("keys, times or attributes are missing")
    snapshot_fields = {"codes": codes, "points": points, "lent": surrogate_code_to_key, "notes": metadata}
    return BlockLayout(blocks, point_count), snapshot_fields | ({} if weights is None else {"weights": weights})


def _get_row_offset(body: bytes) -> int:
    point_count, weight_count = _HEADER.unpack_from(body)
    return int(_HEADER.size + point_count * _CODE_DTYPE.itemsize + weight_count * _WEIGHT_DTYPE.itemsize)


def _read_weights(blocks: list[PointBlock], bodies: list[bytes], point_count: int) -> Float64Array | None:
    weights = None
    for (_, start, size), body in zip(blocks, bodies, strict=True):
        if _HEADER.unpack_from(body)[1]:
            weights = np.ones(point_count) if weights is None else weights
            offset = _HEADER.size + size * _CODE_DTYPE.itemsize
            weights[start : start + size] = np.frombuffer(body, _WEIGHT_DTYPE, size, offset)
    return weights


def _read_dense_rows(blocks: list[PointBlock], bodies: list[bytes], out: Points) -> None:
    """Each of `bodies` is freed once it has been read."""
    for block in reversed(blocks):
        body = bodies.pop()
        offset, rows = _get_row_offset(body), out[block.start :][: block.point_count]
        rows[:] = np.ndarray(rows.shape, f"<{out.dtype.kind}{(len(body) - offset) // rows.size}", body, offset)


def _read_sparse_rows(blocks: list[PointBlock], bodies: list[bytes]) -> tuple[Points, Points, Points]:
    """Return the offsets, columns and values of a CSR matrix."""
    entry_counts, columns, values = [np.zeros(1, np.int32)], [np.zeros(0, np.int32)], [np.zeros(0)]
    for block, body in zip(blocks, bodies, strict=True):
        entry_counts.append(np.frombuffer(body, "<i4", block.point_count, _get_row_offset(body)))
        offset = _get_row_offset(body) + entry_counts[-1].nbytes
        columns.append(np.frombuffer(body, "<i4", (len(body) - offset) // _ENTRY_BYTES, offset))
        values.append(np.frombuffer(body[offset + columns[-1].nbytes :], "<f8"))
    return np.concatenate(entry_counts).cumsum(dtype=np.int64), np.concatenate(columns), np.concatenate(values)


def realign_layout(layout: BlockLayout, store: Store) -> BlockLayout:
    """Return `layout`, with its row ranges recomputed if the last commit compacted the store's rows."""
    if store.rows.committed_end.item() >= layout.end:
        return layout
    blocks = [block for block in layout.blocks if block.point_count]
    *starts, end = accumulate((block.point_count for block in blocks), initial=0)
    return BlockLayout([block._replace(start=start) for block, start in zip(blocks, starts, strict=True)], end)


def plan_changes(layout: BlockLayout, store: Store) -> PointChanges:
    rows, (blocks, first_added_row) = store.rows, layout
    end = rows.end.item()
    removed_rows = [row for row in stack.get_items(rows.removed).tolist() if row < first_added_row]
    changed_indices = {bisect_right(blocks, row, key=_get_block_start) - 1 for row in removed_rows}
    block_ranges = {
        index: (blocks[index].block_id, blocks[index].start, _get_block_end(layout, index)) for index in changed_indices
    }
    if end > first_added_row:
        prefix_bytes = _CODE_DTYPE.itemsize + (_WEIGHT_DTYPE.itemsize if store.has_weights else 0)
        rows_per_block = max(_MAX_BLOCK_BYTES // (prefix_bytes + _estimate_row_bytes(store, end - 1)), 1)
        index, block_id, start = len(blocks), blocks[-1].block_id + 1 if blocks else 0, first_added_row
        if blocks and first_added_row - blocks[-1].start < rows_per_block:
            index, block_id, start = index - 1, block_id - 1, blocks[-1].start
        for step, block_start in enumerate(range(start, end, rows_per_block)):
            block_ranges[index + step] = block_id + step, block_start, min(block_start + rows_per_block, end)
    changes = PointChanges({}, removed_rows, slice(first_added_row, end))
    for index, (block_id, start, stop) in sorted(block_ranges.items()):
        changes.blocks[index] = PointBlock(block_id, start, _count_live_rows(rows, start, stop))
    return changes


def write_changes(database: Database, store: Store, changes: PointChanges) -> None:
    blocks = changes.blocks.values()
    database.delete_rows("points", [block.block_id for block in blocks if not block.point_count])
    serialized_blocks = ((block.block_id, _serialize_block(store, block)) for block in blocks if block.point_count)
    database.upsert_rows("points", serialized_blocks)
    if store.metadata.undo_log or store.metadata.by_code or store.key_encoder.surrogate_code_to_key:
        _write_metadata(database, store, changes)


def apply_changes(layout: BlockLayout, changes: PointChanges) -> BlockLayout:
    """Apply `changes` to the blocks of `layout` in place, and return the new layout. This is idempotent."""
    for index, block in changes.blocks.items():
        layout.blocks[index : index + 1] = [block]
    return BlockLayout(layout.blocks, changes.added_rows.stop)


def _get_block_end(layout: BlockLayout, index: int) -> int:
    return layout.blocks[index + 1].start if index + 1 < len(layout.blocks) else layout.end


def _get_coordinate_array(store: Store) -> np.ndarray[Any, Any]:
    space = store.space
    return space.coords64 if len(space.coords64) else space.coords32


def _estimate_row_bytes(store: Store, last_row: int) -> int:
    """For sparse rows, return the mean of the last few."""
    if store.point_format == "sparse":
        sites = store.rows.site[max(last_row - 15, 0) : last_row + 1]
        entry_counts = store.get_sparse_rows(sites[sites >= 0]).count_entries().tolist()
        return 4 + _ENTRY_BYTES * int(sum(entry_counts)) // max(len(entry_counts), 1)
    return 8 * (store.dimension or 0) if store.point_format == "bits" else _get_coordinate_array(store).strides[0]


def _serialize_block(store: Store, block: PointBlock) -> bytes:
    """Serialize `block` in native byte order, which is little-endian on every platform that Numba supports."""
    count = block.point_count
    codes, sites, weights = np.empty(count, np.int64), np.empty(count, np.int32), np.empty(count)
    weight_count = count if _collect_live_rows(store.rows, block.start, codes, sites, weights) else 0
    prefix = _HEADER.pack(count, weight_count) + codes.tobytes() + weights[:weight_count].tobytes()
    if store.point_format == "dense":
        return prefix + _get_coordinate_array(store).take(sites, 0).tobytes()
    if store.point_format == "bits":
        return prefix + store.get_site_points(sites).tobytes()
    offsets, columns, values = store.get_sparse_rows(sites).copy_entries()
    return prefix + b"".join(array.tobytes() for array in (np.diff(offsets).astype(np.int32), columns, values))


@kernel
def _count_live_rows(rows: RowTable, start: int, stop: int) -> int:
    live_count = 0
    for row in range(start, stop):
        live_count += int(rows.site[row] >= 0)
    return live_count


@kernel
def _collect_live_rows(rows: RowTable, row: int, codes: Int64Array, sites: Int32Array, weights: Float64Array) -> bool:
    """Fill the arrays from the live rows starting at `row`. Return whether any weight is not 1."""
    has_weights = False
    for index in range(len(sites)):
        while rows.site[row] < 0:
            row += 1
        codes[index], sites[index] = rows.key_code[row], rows.site[row]
        weights[index] = rows.weight[row] if len(rows.weight) else 1.0
        has_weights |= weights[index] != 1
        row += 1
    return has_weights


def _write_metadata(database: Database, store: Store, changes: PointChanges) -> None:
    """The row of an upserted key is overwritten without being deleted first."""
    rows, metadata = store.rows, store.metadata.by_code
    added_entries = zip(rows.key_code[changes.added_rows].tolist(), rows.site[changes.added_rows].tolist(), strict=True)
    codes = [code for code, site in added_entries if site >= 0 and (code < 0 or code in metadata)]
    if changes.removed_rows:
        database.delete_rows("notes", [*{*map(rows.key_code.item, changes.removed_rows)}.difference(codes)])
    if codes:
        database.upsert_rows("notes", ((code, _serialize_metadata(store, code)) for code in codes))


def _serialize_metadata(store: Store, code: int) -> bytes:
    time, attrs = store.metadata.by_code.get(code, EMPTY_METADATA)
    record: dict[str, Any] = {"key": store.key_encoder.surrogate_code_to_key[code]} if code < 0 else {}
    if time is not None:
        record["time"] = timestamps.serialize_time(time)
    if attrs is not None:
        record["attrs"] = attrs
    return encode_json(record)
