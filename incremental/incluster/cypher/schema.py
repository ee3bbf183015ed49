"""The names and types of the properties of `Point`, which depend on the values that the live points have."""

from collections import Counter, defaultdict
from collections.abc import Collection
from enum import Enum
from typing import Any, NamedTuple
from uuid import UUID

from incluster.cypher import coordinates
from incluster.cypher.key_aliases import classify_key
from incluster.cypher.type_counter import TypeCounter
from incluster.export import graph_tables
from incluster.export.columns import Table, assign_column_names
from incluster.runtime.arrays import create_int32_array
from incluster.store.keys import Key
from incluster.store.point_metadata import PointMetadata
from incluster.store.session import Session


class Field(Enum):
    """Metadata that is not an attribute."""

    TIME = "time"


class MetadataColumn(NamedTuple):
    source: Any  # A `Field`, or the name of an attribute.
    type_name: str


class Schema(NamedTuple):
    property_names: list[str]  # Without the coordinates.
    key_kinds: frozenset[type | None]
    metadata_columns: dict[str, MetadataColumn]
    untyped_attributes: dict[str, Any]  # By property. They have no value to infer a type from, and so no column.
    list_attributes: dict[str, Any]  # The untyped attributes that have an empty list, by lower-case property.
    view_columns: list[str]
    coordinates: dict[str, int | None]  # The axis of each property, or None for the list of all.

    @property
    def key_type(self) -> type | None:
        """The type of every key, or None if there is no key or some key has an alias."""
        return next(iter(self.key_kinds)) if len(self.key_kinds) == 1 else None

    @property
    def key_type_name(self) -> str:
        return "INT64" if self.key_type is int else "UUID" if self.key_type is UUID else "STRING"

    @property
    def has_times(self) -> bool:
        return "time" in self.metadata_columns and self.metadata_columns["time"].source is Field.TIME

    def can_migrate_to(self, other: Schema) -> bool:
        """Whether adding null columns and dropping columns gives `other`, with the same values for retained points."""
        old_sources = {column.source for column in self.metadata_columns.values()} | {*self.list_attributes.values()}
        new_columns = other.metadata_columns.items() - self.metadata_columns.items()
        return (
            self.key_type_name == other.key_type_name
            and (self.view_columns, self.coordinates) == (other.view_columns, other.coordinates)
            and not any(column.source in old_sources for _, column in new_columns)
        )


class SchemaTracker:
    """Counts the kinds of the live points' keys and metadata."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._key_counts: Counter[type | None] = Counter()
        self._counters: defaultdict[Any, TypeCounter] = defaultdict(TypeCounter)
        self._cache: tuple[object, Schema] | None = None

    def add_points(self, keys: list[Key], metadata: list[PointMetadata]) -> None:
        self._key_counts += Counter(map(classify_key, keys))
        for source, values in _group_values(metadata).items():
            self._counters[source].add_values(values)

    def remove_points(self, keys: list[Key], metadata: list[PointMetadata]) -> None:
        self._key_counts -= Counter(map(classify_key, keys))
        for source, values in _group_values(metadata).items():
            self._counters[source].remove_values(values)
            if not self._counters[source].counts:
                del self._counters[source]

    def get_schema(self) -> Schema:
        """Return the previous object unless a kind has appeared or disappeared. The views and settings are constant."""
        kinds = {*self._key_counts}, {source: {*counter.counts} for source, counter in self._counters.items()}
        if self._cache is None or self._cache[0] != kinds:
            self._cache = kinds, self._infer_schema()
        return self._cache[1]

    def build_columns(self, schema: Schema, metadata: list[PointMetadata]) -> Table:
        """Return the metadata columns of some live points."""
        table = {}
        for name, (source, type_name) in schema.metadata_columns.items():
            if source is Field.TIME:
                values = graph_tables.list_times(metadata)
            else:
                values = [entry.attrs.get(source) if entry.attrs else None for entry in metadata]
            table[name] = self._counters.get(source, TypeCounter()).convert_values(values)._replace(type_name=type_name)
        return table

    def _infer_schema(self) -> Schema:
        samples = {source: counter.build_sample_column() for source, counter in self._counters.items()}
        columns = {}
        if time_sample := samples.pop(Field.TIME, None):
            columns["time"] = MetadataColumn(Field.TIME, time_sample.type_name)
        elif self._session.writer.max_age is not None:
            columns["time"] = MetadataColumn(Field.TIME, "DOUBLE")
        names = ["key", *columns, *graph_tables.build_weight_columns(self._session.store, create_int32_array())]
        view_columns = list(graph_tables.get_column_sources(self._session, samples, names))
        names += view_columns
        untyped_attributes, list_attributes = {}, {}
        for attribute, name in assign_column_names(samples, names).items():
            names.append(name)
            if not samples[attribute].is_untyped():
                columns[name] = MetadataColumn(attribute, samples[attribute].type_name)
                continue
            untyped_attributes[name] = attribute
            if [] in samples[attribute].values:
                list_attributes[name.lower()] = attribute
        axes = coordinates.assign_property_names(self._session.store, names)
        key_kinds = frozenset(self._key_counts)
        return Schema(names, key_kinds, columns, untyped_attributes, list_attributes, view_columns, axes)


def _group_values(metadata: Collection[PointMetadata]) -> dict[Any, list[Any]]:
    """Return the values of each attribute, and the times."""
    values: dict[Any, list[Any]] = defaultdict(list)
    for time, attributes in metadata:
        if time is not None:
            values[Field.TIME].append(float(time) if isinstance(time, float) else time)
        if attributes:
            for name, value in attributes.items():
                values[name].append(value)
    return values
