"""A streaming writer of GeoJSON (RFC 7946): one Point feature on each line."""

import json
import math
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from incluster.export.columns import Column, Table
from incluster.runtime.arrays import Float64Array2D

_BATCH_ROWS = 4096


def write_geojson(nodes: Table, points: Float64Array2D, path: Path) -> None:
    """Write a feature for each (latitude, longitude) row of `points`, with that row of `nodes` as its properties."""
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":")).encode
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for index, feature in enumerate(_iter_features(nodes, points)):
            file.write(f"{',' if index else ''}\n{encode(feature)}")
        file.write("\n]}\n")


def _iter_features(nodes: Table, points: Float64Array2D) -> Iterator[dict[str, Any]]:
    latitudes, longitudes = points.T
    positions = np.column_stack([np.where(longitudes > 180, longitudes - 360, longitudes), latitudes])
    for start in range(0, len(positions), _BATCH_ROWS):
        rows = slice(start, start + _BATCH_ROWS)
        columns = (_to_json_values(column, rows) for column in nodes.values())
        for position, *values in zip(positions[rows].tolist(), *columns, strict=True):
            geometry, properties = {"type": "Point", "coordinates": position}, dict(zip(nodes, values, strict=True))
            yield {"type": "Feature", "id": properties["key"], "geometry": geometry, "properties": properties}


def _to_json_values(column: Column, rows: slice) -> list[Any]:
    values = column.values[rows]
    values = values if isinstance(values, list) else values.tolist()
    return values if column.type_name in ("BOOL", "INT64", "STRING") else [*map(_to_json_value, values)]


def _to_json_value(value: Any) -> Any:
    """JSON has no infinity. It becomes null, since GIS programs would read a column with any string as text."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list):
        return [*map(_to_json_value, value)]
    return value.isoformat() if isinstance(value, date) else value
