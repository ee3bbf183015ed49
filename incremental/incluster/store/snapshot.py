"""A store's committed contents as built-in values and arrays, independent of its memory layout.

The dictionary keys are part of the stored format: "lent" holds the surrogate codes, and "notes" the point metadata.
Sparse "points" are the offsets, columns and values of a CSR matrix.
"""

from typing import Any

import numpy as np

from incluster.metrics.formulas import PYTHON_METRIC
from incluster.metrics.sparse_rows import SparseRows
from incluster.store import queries
from incluster.store.edge_search import EdgeList
from incluster.store.point_indices import map_sites_to_points
from incluster.store.point_metadata import PointMetadata
from incluster.store.timestamps import deserialize_time, serialize_time
from incluster.store.writer import Writer


def get_counters(writer: Writer) -> dict[str, Any]:
    """Return the part of a snapshot whose size does not depend on the number of points."""
    point_format = writer.store.point_format
    return {
        **({} if point_format in (None, "dense") else {"point_format": point_format}),
        "dimension": writer.store.dimension,
        "columns": writer.store.columns.names,
        "next_key": writer.next_key,
        "latest": None if writer.latest_time == -np.inf else serialize_time(writer.latest_time),
        "offset": writer.offset,
        "late_rows": writer.late_row_count,
    }


def take_snapshot(writer: Writer) -> dict[str, Any]:
    store = writer.store
    points = store.get_site_points(store.list_point_sites())
    snapshot = {
        **get_counters(writer),
        "codes": store.rows.key_code[store.list_live_rows()],
        "lent": dict(store.key_encoder.surrogate_code_to_key),
        "points": _serialize_points(points),
        "notes": {code: (serialize_time(time), attrs) for code, (time, attrs) in store.metadata.by_code.items()},
    }
    if store.has_weights:
        snapshot["weights"] = store.list_point_weights()
    if store.metric.kind == PYTHON_METRIC and not store.has_dropped_edges:
        # Recomputing these edges would take a distance for every pair.
        pairs, lengths = queries.list_site_edges(store)
        is_forward = pairs[:, 0] < pairs[:, 1]
        snapshot["edges"] = map_sites_to_points(store)[pairs[is_forward]], lengths[is_forward]
    return snapshot


def dump_points(points: Any) -> dict[str, Any]:
    """Return the fields that replace the dense or sparse points of a snapshot with `points`."""
    point_format = "sparse" if isinstance(points, SparseRows) else "dense"
    return {"points": _serialize_points(points), "dimension": points.shape[1], "point_format": point_format}


def _serialize_points(points: Any) -> Any:
    return points.copy_entries() if isinstance(points, SparseRows) else points


def restore_snapshot(writer: Writer, snapshot: dict[str, Any]) -> None:
    """Fill an empty store. Keys keep their codes."""
    store = writer.store
    writer.next_key, writer.offset = snapshot["next_key"], snapshot["offset"]
    writer.late_row_count = snapshot.get("late_rows", 0)  # Format 1 does not store it.
    if snapshot["latest"] is not None:
        writer.latest_time = deserialize_time(snapshot["latest"])
    if snapshot["dimension"] is None:
        return
    if column_names := snapshot.get("columns"):  # Format 1 does not store them.
        store.columns.names = tuple(column_names)
    store.key_encoder.restore_codes(snapshot["lent"])
    for code, (time, attrs) in snapshot["notes"].items():
        store.metadata.set_metadata(code, PointMetadata(deserialize_time(time), attrs))
    added_sites = store.add_points(_restore_points(snapshot), np.array(snapshot["codes"], np.int64))
    if "weights" in snapshot:
        store.set_new_weights(snapshot["weights"])
    if "edges" in snapshot:
        pairs, lengths = snapshot["edges"]
        store.add_edges([EdgeList(store.list_point_sites()[pairs], lengths)])
    else:
        store.connect_new_sites(added_sites)


def _restore_points(snapshot: dict[str, Any]) -> Any:
    if snapshot.get("point_format") == "sparse":
        offsets, columns, values = snapshot["points"]
        return SparseRows.from_offsets(offsets, columns, values, snapshot["dimension"])
    return np.ascontiguousarray(snapshot["points"])
