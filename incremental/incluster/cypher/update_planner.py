"""Computes the updates that make a replica equal to the engine. The caller holds the lock, outside any transaction."""

import weakref
from collections.abc import Collection
from typing import Any

import numpy as np

from incluster.cypher import coordinates
from incluster.cypher.backlog import Backlog
from incluster.cypher.graph_update import GraphUpdate
from incluster.cypher.node_log import NodeLog
from incluster.cypher.read_set import ReadSet
from incluster.cypher.schema import Schema, SchemaTracker
from incluster.cypher.view_columns import TrackedColumn, create_replicated_column
from incluster.export import graph_tables
from incluster.export.columns import Column, Table
from incluster.runtime.arrays import NONE, Int32Array
from incluster.store import queries
from incluster.store.keys import Key
from incluster.store.point_metadata import PointMetadata
from incluster.store.session import Session

# The backlog is limited to the number of written keys that cost as much as a reload.
_MIN_BACKLOG_SIZE = 128
_LOADED_POINTS_PER_WRITE = 192
_LOADED_EDGES_PER_WRITE = 96


class UpdatePlanner:
    """Knows what one replica contains once it has applied every update. After an exception, both must be discarded."""

    def __init__(self, session: Session, read_set: ReadSet, retained_coordinates: Collection[str]) -> None:
        """Plan the load of all points. Of the coordinates, it has those in `read_set` and `retained_coordinates`."""
        self._session, self._store = session, session.store
        self._configuration, self._version = _get_configuration(session), session.store.version
        rows = self._store.list_live_rows()
        keys, metadata = self._store.get_row_keys(rows), graph_tables.list_metadata(self._store, rows)
        self._schema_tracker = SchemaTracker(session)
        self._schema_tracker.add_points(keys, metadata)
        self.schema = self._schema_tracker.get_schema()
        self.nodes = NodeLog(self.schema.key_type_name)
        self._key_to_offset: dict[Key, int] = {}  # Of the live points, in order of arrival.
        self.used_coordinates = self._find_coordinates(read_set)
        names = self.used_coordinates | set(() if read_set.lists_properties else retained_coordinates)
        self._axes = {name: axis for name, axis in self.schema.coordinates.items() if name in names}
        self._table_names = list(graph_tables.get_edge_table_builders(session))
        self._edge_counts: dict[str, int] = {}  # Of the tables that are up to date, when they were loaded.
        sources = self._get_column_sources()
        columns = {name: source.build_column() for name, source in sources.items()}
        self._view_columns = {name: create_replicated_column(sources[name], columns[name]) for name in sources}
        columns |= self._append_nodes(rows, keys, metadata)
        self._update = GraphUpdate(added_points={name: columns[name] for name in self._list_column_names()})
        tracked_columns = [column for column in self._view_columns.values() if isinstance(column, TrackedColumn)]
        self.backlog = Backlog(session, tracked_columns)

    def apply_backlog(self, read_set: ReadSet) -> bool:
        """Add the commits since the last call to the next update. Return False if the replica must be reloaded."""
        if not self.backlog.is_attached or self._configuration != _get_configuration(self._session):
            return False
        if self._version != self._store.version and not self._apply_written_keys(self.backlog.pop_keys()):
            return False
        self._version = self._store.version
        names = self._find_coordinates(read_set)
        self.used_coordinates |= names
        return names == self._axes.keys() if read_set.lists_properties else names <= self._axes.keys()

    def pop_update(self, read_set: ReadSet) -> GraphUpdate:
        """Return the next update, which also refreshes the stale columns and tables in `read_set`."""
        for name, column in self._view_columns.items():
            if column.is_stale and read_set.includes_property(name):
                current_column = self._get_column_sources()[name].build_column()
                self._set_values(name, column.refresh_values(current_column, self._key_to_offset.values()))
        for name in self._table_names:
            if name not in self._edge_counts and read_set.includes_table(name):
                self._load_table(name)
        point_cost = len(self._key_to_offset) // _LOADED_POINTS_PER_WRITE
        edge_cost = sum(self._edge_counts.values()) // _LOADED_EDGES_PER_WRITE
        self.backlog.max_size = _MIN_BACKLOG_SIZE + point_cost + edge_cost
        update, self._update = self._update, GraphUpdate()
        return update

    def _apply_written_keys(self, written_keys: list[Key]) -> bool:
        """A written key that is live has a new row, which follows every row of the other keys."""
        store, update = self._store, self._update
        removed_keys = [key for key in written_keys if key in self._key_to_offset]
        removed_metadata = [self.nodes.metadata[self._key_to_offset.pop(key)] for key in removed_keys]
        rows = store.find_rows(written_keys)
        rows = np.sort(rows[rows != NONE])
        keys, metadata = store.get_row_keys(rows), graph_tables.list_metadata(store, rows)
        self._schema_tracker.add_points(keys, metadata)
        self._schema_tracker.remove_points(removed_keys, removed_metadata)
        if not self._migrate_schema(self._schema_tracker.get_schema()):
            return False
        update.removed_keys = self.nodes.encode_keys(removed_keys).to_list()
        update.added_points = self._append_nodes(rows, keys, metadata)
        for name, column in self._view_columns.items():
            update.added_points[name] = column.append_nodes(store.rows.site[rows])
            self._set_values(name, column.apply_commits(self._key_to_offset, self.backlog.max_size))
        self._connect_nodes(keys)
        return True

    def _migrate_schema(self, schema: Schema) -> bool:
        if schema is not self.schema:
            if not self.schema.can_migrate_to(schema):
                return False
            old_columns, new_columns = self.schema.metadata_columns.items(), schema.metadata_columns.items()
            self._update.dropped_columns = [name for name, _ in old_columns - new_columns]
            self._update.added_columns = {item[0]: item[1].type_name for item in new_columns if item not in old_columns}
            self.schema = schema
        return True

    def _append_nodes(self, rows: Int32Array, keys: list[Key], metadata: list[PointMetadata]) -> Table:
        """Return their columns, except those of views."""
        first_offset = len(self.nodes.keys)
        self._key_to_offset.update(zip(keys, range(first_offset, first_offset + len(keys)), strict=True))
        return {
            "key": self.nodes.append_nodes(keys, metadata),
            **self._schema_tracker.build_columns(self.schema, metadata),
            **graph_tables.build_weight_columns(self._store, rows),
            **coordinates.build_columns(self._store, rows, self._axes),
        }

    def _connect_nodes(self, keys: list[Key]) -> None:
        """Add the ε-edges of new nodes. The tables of views cannot report changes, so they become stale."""
        store, config, offsets = self._store, self._store.graph_config, self._key_to_offset
        has_near_table = "NEAR" in self._edge_counts
        self._edge_counts.clear()
        if not has_near_table or config is None or store.has_dropped_edges or store.point_edge_count > config.max_edges:
            return
        sources, targets, distances = [], [], []
        for key in keys:
            for neighbor, distance in queries.get_neighbors(store, key).items():
                if offsets[neighbor] < offsets[key]:
                    sources.append(neighbor)
                    targets.append(key)
                    distances.append(distance)
        self._update.added_edges["NEAR"] = {
            "source": self.nodes.encode_keys(sources),
            "target": self.nodes.encode_keys(targets),
            "distance": Column("DOUBLE", distances),
        }
        self._edge_counts["NEAR"] = store.point_edge_count

    def _load_table(self, name: str) -> None:
        edges = graph_tables.get_edge_table_builders(self._session)[name]()
        self._update.replaced_tables[name] = self.nodes.encode_keys(list(self._key_to_offset)), edges
        self._edge_counts[name] = len(edges.source)

    def _set_values(self, name: str, values_by_offset: dict[int, Any]) -> None:
        if values_by_offset:
            keys = self.nodes.encode_keys([self.nodes.keys[offset] for offset in values_by_offset])
            values = Column(self._view_columns[name].type_name, list(values_by_offset.values()))
            self._update.changed_values[name] = {"key": keys, "value": values}

    def _find_coordinates(self, read_set: ReadSet) -> set[str]:
        return {name for name in self.schema.coordinates if name.lower() in read_set.property_names}

    def _list_column_names(self) -> list[str]:
        return [name for name in self.schema.property_names if name not in self.schema.untyped_attributes] + [
            *self._axes
        ]

    def _get_column_sources(self) -> dict[str, graph_tables.ColumnSource]:
        sources = graph_tables.get_column_sources(self._session, (), ())
        return {name: sources[name] for name in self.schema.view_columns}


def _get_configuration(session: Session) -> list[object]:
    """Return everything but the points that determines the schema or the edges."""
    store = session.store
    settings = store.graph_config and store.graph_config.eps, session.writer.max_age is None
    views = map(weakref.ref, graph_tables.list_exported_views(session))
    return [settings, store.has_weights, store.dimension, store.point_format, store.columns.names, *views]
