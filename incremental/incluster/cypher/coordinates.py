"""Coordinates as properties: one list, and one number for each named column."""

from collections.abc import Iterable, Mapping

import numpy as np

from incluster.export.columns import RESERVED_NAMES, Column, Table, escape_surrogates
from incluster.runtime.arrays import Int32Array
from incluster.store.inputs import OBJECT_DIMENSION
from incluster.store.store import Store


def assign_property_names(store: Store, existing_names: Iterable[str]) -> dict[str, int | None]:
    """Return the axis of each property, or None for the list. A name that is in use gets the prefix `point_`."""
    if store.point_format == "sparse" or store.dimension == OBJECT_DIMENSION:
        return {}
    used_names = {"", *RESERVED_NAMES, *map(str.lower, existing_names)}
    axes = {}
    for axis, label in [(None, "coordinates"), *enumerate(store.columns.names or ())]:
        name = escape_surrogates(label).replace("\0", r"\x00")
        while name.lower() in used_names:
            name = f"point_{name}"
        used_names.add(name.lower())
        axes[name] = axis
    return axes


def build_columns(store: Store, rows: Int32Array, axes: Mapping[str, int | None]) -> Table:
    if not axes:
        return {}
    type_name, dtype = ("UINT64", np.uint64) if store.point_format == "bits" else ("DOUBLE", np.float64)
    points = np.asarray(store.get_site_points(store.rows.site[rows]), dtype)
    return {
        name: Column(f"{type_name}[]", points) if axis is None else Column(type_name, points[:, axis].copy())
        for name, axis in axes.items()
    }
