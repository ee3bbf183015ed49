"""An in-memory Ladybug database that receives `GraphUpdate`s, and is read in a read-only transaction."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from incluster.cypher.graph_update import GraphUpdate
from incluster.cypher.hop_limit import MAX_HOPS
from incluster.cypher.null_properties import NullColumns
from incluster.cypher.query_limits import QueryLimits
from incluster.cypher.statement import quote_name
from incluster.errors import LimitError
from incluster.export.columns import Column, Table
from incluster.export.graph_tables import EdgeTable

try:
    import ladybug
    import pyarrow as pa
except ImportError as error:
    raise ImportError(f"Cypher queries need the extra: pip install 'incluster[cypher]' ({error})") from error

_MAX_DATABASE_BYTES = 2**36
"""Enough for a billion edges. The default of 8 TB limits a process to 15 databases."""
_MAX_CACHED_PLANS = 64
"""A connection caches the plan of each parameterized query, at about half a megabyte each."""
_MAX_ROW_STATEMENTS = 32
"""Above this many rows, one statement that scans them all is faster than a lookup by key for each."""
_ROWS_PER_FETCH = 4096

# An in-memory database frees nothing that is deleted or overwritten. These are estimates of its memory use.
_EMPTY_DATABASE_BYTES = 32 << 20
_BYTES_PER_ROW = 100
_BYTES_PER_STATEMENT = 250
_BYTES_PER_BULK_STATEMENT = 32 << 10
_BYTES_PER_SCHEMA_CHANGE = 256 << 10


class LadybugDatabase:
    """Only one thread may use it. If a write raises, `has_failed` is set and the contents are undefined."""

    def __init__(self, thread_count: int) -> None:
        buffer_pool_bytes, database_bytes = _compute_memory_limits()
        with _translate_memory_errors():
            self._database = ladybug.Database(
                max_num_threads=thread_count, buffer_pool_size=buffer_pool_bytes, max_db_size=database_bytes
            )
        self._writer = ladybug.Connection(self._database, 1)  # With one thread, `COPY` assigns offsets in row order.
        self._reader: ladybug.Connection | None = None
        self._is_reading = False  # Whether `_reader` has an open transaction.
        self._planned_queries: set[str] = set()
        self._planned_inserts: set[object] = set()
        self._table_bytes: dict[str, int] = {}  # When each table was loaded.
        self._added_bytes = 0
        self._point_count = self._max_hops = 0
        self.offset_count = 0  # The number of nodes, including the deleted ones.
        self.null_columns: NullColumns = {}
        self.has_failed = False

    @property
    def is_bloated(self) -> bool:
        """Whether it has grown by half since it was loaded, so that a reload has a constant amortized cost."""
        return 2 * self._added_bytes > _EMPTY_DATABASE_BYTES + sum(self._table_bytes.values())

    def apply_update(self, update: GraphUpdate) -> None:
        with self._record_failure():
            self._delete_points(update.removed_keys)
            self._alter_columns(update.dropped_columns, update.added_columns)
            self._add_points(update.added_points)
            for name, table in update.changed_values.items():
                self._set_values(name, table)
            for name, table in update.added_edges.items():
                self._add_edges(name, table)
            for name, (keys, edges) in update.replaced_tables.items():
                self._replace_edge_table(name, keys, edges)

    def set_null_columns(self, columns: NullColumns, empty_list_keys: Mapping[str, Column]) -> None:
        """Replace the columns of `Point` that were added for a query.

        Each is null, except that it is `[]` for the keys that `empty_list_keys` has under its name.
        """
        added_columns = dict(columns.items() - self.null_columns.items())
        with self._record_failure():
            self._alter_columns([name for name, _ in self.null_columns.items() - columns.items()], added_columns)
            for name in added_columns.keys() & empty_list_keys.keys():
                assignment = f"p.{quote_name(name)} = CAST([] AS {columns[name]})"
                self._write_in_bulk(
                    f"LOAD FROM $rows MATCH (p:Point {{key: c0}}) SET {assignment}", [empty_list_keys[name].to_arrow()]
                )
        self.null_columns = columns

    def execute_query(
        self, cypher: str, parameters: dict[str, Any], limits: QueryLimits
    ) -> tuple[list[str], list[Any]]:
        """Return the column names and the rows of the result."""
        # Ladybug's plan cache does not distinguish nested values whose integers have different widths.
        if len(self._planned_queries) >= _MAX_CACHED_PLANS or any(map(_is_nested, parameters.values())):
            self._close_reader()
        reader = self._begin_reading()
        self._planned_queries.add(cypher)
        try:
            limits.set_interrupt(reader.interrupt)
            try:
                limits.check_cancellation()
                result: Any = reader.execute(cypher, parameters)
            finally:
                limits.set_interrupt(None)
            with result:
                return result.get_column_names(), _fetch_rows(result, limits)
        except BaseException:
            self._close_reader()  # A failure may have ended the read-only transaction.
            raise

    def close(self) -> None:
        self._close_reader()
        self._writer.close()
        self._database.close()

    @contextmanager
    def _record_failure(self) -> Iterator[None]:
        try:
            with _translate_memory_errors():
                yield
        except BaseException:
            self.has_failed = True
            raise

    def _delete_points(self, keys: list[Any]) -> None:
        statement = "MATCH (p:Point {key: $c0}) DETACH DELETE p"
        self._write_rows(statement, [(key,) for key in keys])
        self._point_count -= len(keys)

    def _alter_columns(self, dropped_names: list[str], added_types: Mapping[str, str]) -> None:
        clauses = [f"DROP {quote_name(name)}" for name in dropped_names]
        clauses += [f"ADD {quote_name(name)} {type_name}" for name, type_name in added_types.items()]
        for clause in clauses:
            self._change_schema(f"ALTER TABLE Point {clause}")
        self._added_bytes += len(added_types) * (_BYTES_PER_SCHEMA_CHANGE + 16 * self._point_count)

    def _add_points(self, table: Table) -> None:
        if not table:
            return
        point_count, names = len(table["key"].values), [*map(quote_name, table)]
        self._point_count += point_count
        self.offset_count += point_count
        if "Point" not in self._table_bytes:
            definitions = ", ".join(_format_column_definitions(table))
            self._change_schema(f"CREATE NODE TABLE Point({definitions}, PRIMARY KEY (key))")
            self._load_table("Point", [column.to_arrow() for column in table.values()], self._writer)
        elif point_count > _MAX_ROW_STATEMENTS or not all(map(_is_bindable, table.values())):
            self._write_in_bulk(f"COPY Point({', '.join(names)}) FROM $rows", _to_arrays(table))
        else:
            properties = ", ".join(f"{name}: $c{index}" for index, name in enumerate(names))
            rows = _to_rows(table)
            self._planned_inserts.update(tuple(map(_classify_parameter, row)) for row in rows)
            self._write_rows(f"CREATE (:Point {{{properties}}})", rows)
            self._added_bytes += sum(len(value) * 8 for row in rows for value in row if type(value) in (str, list))
            if len(self._planned_inserts) > _MAX_CACHED_PLANS:
                self._reopen_writer()

    def _set_values(self, name: str, table: Table) -> None:
        template = "MATCH (p:Point {{key: {}c0}}) SET p.{} = {}c1"
        if len(table["key"].values) > _MAX_ROW_STATEMENTS:
            self._write_in_bulk("LOAD FROM $rows " + template.format("", quote_name(name), ""), _to_arrays(table))
        else:
            self._write_rows(template.format("$", quote_name(name), "$"), _to_rows(table))

    def _add_edges(self, name: str, table: Table) -> None:
        if len(table["source"].values) > _MAX_ROW_STATEMENTS:
            self._write_in_bulk(f"COPY {name} FROM $rows", _to_arrays(table))
        else:
            properties = ", ".join(
                f"{quote_name(column)}: $c{index}" for index, column in enumerate(table) if index > 1
            )
            endpoints = "MATCH (a:Point {key: $c0}), (b:Point {key: $c1})"
            self._write_rows(f"{endpoints} CREATE (a)-[:{name} {{{properties}}}]->(b)", _to_rows(table))

    def _replace_edge_table(self, name: str, keys: Column, edges: EdgeTable) -> None:
        if name in self._table_bytes:
            self._change_schema(f"DROP TABLE {name}")
            self._added_bytes += _BYTES_PER_SCHEMA_CHANGE + self._table_bytes[name]
        definitions = ", ".join(["FROM Point TO Point", *_format_column_definitions(edges.columns)])
        self._change_schema(f"CREATE REL TABLE {name}({definitions})")
        key_array = keys.to_arrow()
        arrays = [key_array.take(edges.source), key_array.take(edges.target), *_to_arrays(edges.columns)]
        with ladybug.Connection(self._database) as parallel_writer:
            self._load_table(name, arrays, parallel_writer)

    def _load_table(self, name: str, arrays: list[Any], writer: ladybug.Connection) -> None:
        self._table_bytes[name] = _estimate_bytes(arrays)
        if len(arrays[0]):
            writer.execute(f"COPY {name} FROM $rows", {"rows": _to_arrow_table(arrays)})

    def _write_in_bulk(self, statement: str, arrays: list[Any]) -> None:
        """Execute `statement` on the table `$rows`, whose columns are c0, c1, ..."""
        if len(arrays[0]):
            self._end_reading()
            self._writer.execute(statement, {"rows": _to_arrow_table(arrays)})
            self._added_bytes += _BYTES_PER_BULK_STATEMENT + _estimate_bytes(arrays)

    def _write_rows(self, statement: str, rows: list[tuple[Any, ...]]) -> None:
        """Execute `statement` for each row, whose values are $c0, $c1, ..."""
        is_batch = len(rows) > 2  # A transaction costs about as much as two implicit commits.
        if rows:
            self._end_reading()
        if is_batch:
            self._writer.execute("BEGIN TRANSACTION")
        for row in rows:
            self._writer.execute(statement, {f"c{index}": value for index, value in enumerate(row)})
        if is_batch:
            self._writer.execute("COMMIT")
        self._added_bytes += _BYTES_PER_STATEMENT * len(rows)

    def _change_schema(self, statement: str) -> None:
        """Cached plans refer to the old schema, so both connections are replaced."""
        self._close_reader()
        self._reopen_writer()
        self._writer.execute(statement)

    def _reopen_writer(self) -> None:
        self._writer.close()
        self._writer = ladybug.Connection(self._database, 1)
        self._planned_inserts.clear()

    def _begin_reading(self) -> ladybug.Connection:
        if min(self._point_count, MAX_HOPS) > self._max_hops:
            self._close_reader()
        if self._reader is None:
            self._reader = ladybug.Connection(self._database)
            # By default, a shortest-path search stops after 30 hops, without an error.
            self._max_hops = min(max(2 * self._point_count, 30), MAX_HOPS)
            self._reader.execute(f"CALL var_length_extend_max_depth = {self._max_hops}")
        if not self._is_reading:
            self._reader.execute("BEGIN TRANSACTION READ ONLY")
            self._is_reading = True
        return self._reader

    def _end_reading(self) -> None:
        if self._reader is not None and self._is_reading:
            self._is_reading = False
            self._reader.execute("COMMIT")

    def _close_reader(self) -> None:
        self._planned_queries.clear()
        reader, self._reader, self._is_reading = self._reader, None, False
        if reader is not None:
            reader.close()


def _fetch_rows(result: Any, limits: QueryLimits) -> list[Any]:
    limits.check_row_count(result.get_num_tuples())
    rows = []
    while result.has_next():
        limits.check_cancellation()
        rows += result.get_n(_ROWS_PER_FETCH)
    return rows


def _compute_memory_limits() -> tuple[int, int]:
    """Return the bytes of address space to reserve for the buffer pool and, as a power of two, for the database.

    A buffer pool size of 0 selects the default, which is 80% of physical memory even if `RLIMIT_AS` is lower.
    """
    if sys.platform != "win32":
        import resource

        address_limit, _ = resource.getrlimit(resource.RLIMIT_AS)
        if address_limit != resource.RLIM_INFINITY:
            memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
            buffer_pool_bytes = min(address_limit // 4, memory_bytes * 4 // 5)
            return buffer_pool_bytes, min(1 << (address_limit // 16).bit_length(), _MAX_DATABASE_BYTES)
    return 0, _MAX_DATABASE_BYTES


@contextmanager
def _translate_memory_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not any(fragment in str(error) for fragment in ("Buffer manager exception", "bad_alloc")):
            raise
        raise LimitError(
            "there is too little memory or address space for the graph replica that Cypher reads; "
            f"if the process has an address space limit (ulimit -v), raise it. {error}"
        ) from None


def _format_column_definitions(columns: dict[str, Column]) -> list[str]:
    return [f"{quote_name(name)} {column.type_name}" for name, column in columns.items()]


def _is_nested(value: Any) -> bool:
    return type(value) is dict or (type(value) is list and any(type(item) in (list, dict) for item in value))


def _is_bindable(column: Column) -> bool:
    """Whether a parameter can carry each value. Ladybug infers no item type for a list that lacks a non-null item."""
    is_list = column.type_name.endswith("[]")
    has_untyped_list = is_list and any(value is not None and (not value or None in value) for value in column.to_list())
    return not has_untyped_list and not column.type_name.startswith("UINT64")


def _classify_parameter(value: Any) -> object:
    """Ladybug caches a plan for each combination of parameter types, and infers the narrowest integer type."""
    return (value < 0, value.bit_length() // 8, (value.bit_length() + 7) // 8) if type(value) is int else type(value)


def _to_rows(table: Table) -> list[tuple[Any, ...]]:
    return list(zip(*(column.to_list() for column in table.values()), strict=True))


def _to_arrays(table: Table) -> list[Any]:
    return [column.to_arrow() for column in table.values()]


def _to_arrow_table(arrays: list[Any]) -> Any:
    return pa.table(arrays, names=[f"c{index}" for index in range(len(arrays))])


def _estimate_bytes(arrays: list[Any]) -> int:
    return _BYTES_PER_ROW * len(arrays[0]) + sum(array.nbytes for array in arrays)
