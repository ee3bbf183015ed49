"""The engine as a table of points and tables of edges, for Cypher and for export."""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from incluster.algorithms.components.dendrograms import SingleLinkageDendrogram
from incluster.algorithms.components.partitioners import create_partitioner
from incluster.cluster_tracking.tracker import ClusterTracker, compute_batch_labels
from incluster.export.columns import SCALAR_TYPES, Column, Table, build_attribute_columns, infer_column
from incluster.runtime.arrays import Int32Array
from incluster.store import queries
from incluster.store.point_indices import map_sites_to_points
from incluster.store.point_metadata import EMPTY_METADATA, PointMetadata
from incluster.store.session import Session
from incluster.store.store import Store
from incluster.views.collection import list_open_views
from incluster.views.tables import ViewColumn, ViewEdges
from incluster.views.view import View


class EdgeTable(NamedTuple):
    """The endpoints are indices in `engine.keys()`."""

    source: Int32Array
    target: Int32Array
    columns: dict[str, Column]


class ColumnSource(NamedTuple):
    build_view_column: Callable[[], ViewColumn]
    tracker: ClusterTracker | None  # The first column of a clustering has its ids.

    def build_column(self) -> Column:
        return _to_column(self.build_view_column())


def list_exported_views(session: Session) -> list[View]:
    """Return the open views that contribute a column or a table, oldest first."""
    return [view for view in list_open_views(session) if view.get_node_columns() or view.get_edge_tables()]


def build_point_columns(session: Session) -> Table:
    """Return the non-key columns, aligned with `engine.keys()`."""
    store, rows, columns = session.store, session.store.list_live_rows(), {}
    metadata = list_metadata(store, rows) if store.metadata.by_code else []
    times = list_times(metadata)
    if session.writer.max_age is not None or any(time is not None for time in times):
        columns["time"] = infer_column(times) if times else Column("DOUBLE", [])
    columns |= build_weight_columns(store, rows)
    attributes = [entry.attrs for entry in metadata]
    sources = get_column_sources(session, chain.from_iterable(filter(None, attributes)), columns)
    columns |= {name: source.build_column() for name, source in sources.items()}
    return columns | build_attribute_columns(attributes, ["key", *columns])


def build_weight_columns(store: Store, rows: Int32Array) -> Table:
    return {"weight": Column("DOUBLE", store.get_row_weights(rows))} if store.has_weights else {}


def list_metadata(store: Store, rows: Int32Array) -> list[PointMetadata]:
    get_metadata = store.metadata.by_code.get
    return [get_metadata(code, EMPTY_METADATA) for code in store.rows.key_code[rows].tolist()]


def list_times(metadata: list[PointMetadata]) -> list[float | None]:
    """Return the times as built-in numbers."""
    return [float(entry.time) if isinstance(entry.time, float) else entry.time for entry in metadata]


def get_column_sources(
    session: Session, attribute_names: Iterable[Any], existing_names: Collection[str]
) -> dict[str, ColumnSource]:
    """Return `cluster` and the columns of the open views. For a duplicate name, the oldest view is used."""
    sources: dict[str, ColumnSource] = {}
    for view in list_exported_views(session):
        for index, (name, build_column) in enumerate(view.get_node_columns().items()):
            sources.setdefault(name, ColumnSource(build_column, None if index else view.get_cluster_tracker()))
    if session.store.graph_config is not None:
        default = ColumnSource(partial(_compute_component_column, session.store), None)
        sources = {"cluster": default, **sources}
    elif (clustering := next((source for source in sources.values() if source.tracker), None)) is not None:
        used_names = {str(name).lower() for name in {*sources, *attribute_names}}
        sources = sources if "cluster" in used_names else {"cluster": clustering, **sources}
    return {name: source for name, source in sources.items() if name != "key" and name not in existing_names}


def get_edge_table_builders(session: Session) -> dict[str, Callable[[], EdgeTable]]:
    """Return a builder for each relationship table, by name. For a duplicate name, the oldest view is used."""
    builders: dict[str, Callable[[], EdgeTable]] = {}
    if session.store.graph_config is not None:
        builders["NEAR"] = partial(build_near_edges, session.store)
    for view in list_exported_views(session):
        for name, build_edges in view.get_edge_tables().items():
            builders.setdefault(name, partial(_build_view_table, build_edges))
    return builders


def build_near_edges(store: Store) -> EdgeTable:
    """Return each ε-edge once, directed from the earlier point to the later. Without `eps`, there are none."""
    if store.graph_config is None:
        return _to_edge_table(ViewEdges([], [], {"distance": ViewColumn(float, [])}))
    if len(store) > store.count_sites():
        matrix = queries.build_adjacency_matrix(store).tocoo()
        (source, target), lengths = matrix.coords, matrix.data
    else:  # Without duplicate points, the edges between sites are those between points.
        pairs, lengths = queries.list_site_edges(store)
        source, target = map_sites_to_points(store)[pairs.T]
    forward_edges = np.flatnonzero(source < target)
    forward_edges = forward_edges[source[forward_edges].argsort(kind="stable")]
    distances = ViewColumn(float, np.asarray(lengths[forward_edges], np.float64))
    return _to_edge_table(ViewEdges(source[forward_edges], target[forward_edges], {"distance": distances}))


def _compute_component_column(store: Store) -> ViewColumn:
    return ViewColumn(int, compute_batch_labels(store, create_partitioner(store, SingleLinkageDendrogram)))


def _build_view_table(build_edges: Callable[[], ViewEdges]) -> EdgeTable:
    return _to_edge_table(build_edges())


def _to_edge_table(edges: ViewEdges) -> EdgeTable:
    columns = {name: _to_column(column) for name, column in edges.columns.items()}
    return EdgeTable(np.asarray(edges.source, np.int32), np.asarray(edges.target, np.int32), columns)


def _to_column(column: ViewColumn) -> Column:
    return Column(SCALAR_TYPES[column.value_type], column.values)
