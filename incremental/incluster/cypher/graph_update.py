"""The changes to one replica, as values that share no mutable state with the engine."""

from dataclasses import dataclass, field
from typing import Any

from incluster.export.columns import Column, Table
from incluster.export.graph_tables import EdgeTable


@dataclass(slots=True)
class GraphUpdate:
    """The fields are applied in order. Keys are values of the key column, so they may be aliases."""

    removed_keys: list[Any] = field(default_factory=list)
    dropped_columns: list[str] = field(default_factory=list)
    added_columns: dict[str, str] = field(default_factory=dict)  # From name to type.
    added_points: Table = field(default_factory=dict)  # In the first update, its columns define `Point`.
    changed_values: dict[str, Table] = field(default_factory=dict)  # For each column, keys and their new values.
    added_edges: dict[str, Table] = field(default_factory=dict)  # The source keys, the target keys, then properties.
    replaced_tables: dict[str, tuple[Column, EdgeTable]] = field(default_factory=dict)  # With the keys of all points.
