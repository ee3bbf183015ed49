"""The execution of one query on a database that is up to date."""

import re
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from incluster.cypher import statement
from incluster.cypher.ladybug_database import LadybugDatabase
from incluster.cypher.node_log import NodeLog
from incluster.cypher.null_properties import LIST_TYPES, NullColumns, run_with_null_columns
from incluster.cypher.query_limits import QueryLimits
from incluster.cypher.schema import Schema
from incluster.cypher.time_comparisons import apply_utc_offsets, run_with_timestamps
from incluster.cypher.value_conversion import ValueConverter
from incluster.errors import InputError, LimitError
from incluster.export.columns import RESERVED_NAMES

_NON_NULLABLE_PROPERTIES = RESERVED_NAMES | {"cluster", "complete_cluster"}
"""Reading one of these properties where it is absent is an error."""
_MAX_LIMIT = 2**60
_LABEL_CALL = re.compile(r"LABEL\(([^()]+?)\._ID,\[[^]]*\]\)")
"""Ladybug's column name for `label(x)`. It lists the tables by id, which depends on how often they were replaced."""
_UNDEFINED_PROPERTY = "incluster_undefined_property"
_TIME_HINT = "Except as a whole operand of a comparison, p.time is in seconds; convert it with to_timestamp(p.time)."
_ERROR_HINTS = {
    "read-only transaction": "Queries are read-only; write through the engine.",
    "shortestPath": "Ladybug's syntax for this is (a)-[e:NEAR* SHORTEST]-(b).",
    "Table NEAR does not exist": "There is no ε-graph: create the engine with eps.",
    "Table SPANNING does not exist": "Open the view first, with engine.linkage('single').",
    "Table PARENT does not exist": "Open the view first, with engine.dasgupta().",
    "DOUBLE and TIMESTAMP": _TIME_HINT,
    "TIMESTAMP and DOUBLE": _TIME_HINT,
    "TIMESTAMP to DOUBLE": _TIME_HINT,
    "(DOUBLE,INTERVAL)": _TIME_HINT,
    "property cluster ": "There is no clustering: create the engine with eps, or call track_clusters().",
    "property complete_cluster ": "Open the view first, with engine.components('complete').",
}


class Query(NamedTuple):
    statement: statement.Statement
    parameters: dict[str, Any]
    limits: QueryLimits


class QueryResult(NamedTuple):
    rows: list[dict[str, Any]]
    null_properties: list[str]  # They have no value in any live point.
    property_names: list[str]


class QueryExecutor:
    """Executes queries while the schema stays the same."""

    def __init__(self, database: LadybugDatabase, schema: Schema, nodes: NodeLog) -> None:
        self._database, self.schema, self._nodes = database, schema, nodes
        self._converter = ValueConverter(schema, nodes)
        self._allowed_types = dict.fromkeys(_NON_NULLABLE_PROPERTIES, ()) | dict.fromkeys(
            schema.list_attributes, LIST_TYPES
        )
        self._previous_texts = "", ""  # The last successful query, before and after the conversion of times.

    def execute_query(self, query: Query) -> QueryResult:
        try:
            text = apply_utc_offsets(query.statement.text, query.parameters)
            text, parameters = self._converter.convert_query(text, query.parameters)
            if query.statement.accepts_limit and (max_rows := query.limits.max_rows) is not None:
                text += f" LIMIT {min(max_rows + 1, _MAX_LIMIT)}"  # Ladybug then stops early on an excessive result.
            column_names, rows = self._execute_text(text, parameters, query.limits)
        except LimitError:
            raise
        except (RuntimeError, TypeError, ValueError) as error:
            if "Buffer manager exception" in str(error):
                raise LimitError(f"the query ran out of memory; bound its patterns, or add a LIMIT. {error}") from None
            hint = self._get_error_hint(str(error), query.parameters)
            raise InputError(f"the query failed: {error}{hint}") from None
        rows = self._convert_rows(column_names, rows, query.limits)
        return QueryResult(rows, list(self._database.null_columns), self.schema.property_names)

    def _convert_rows(self, column_names: list[str], rows: list[Any], limits: QueryLimits) -> list[dict[str, Any]]:
        column_names = [*map(_normalize_column_name, column_names)]
        if len(set(column_names)) < len(column_names):
            raise InputError(f"the query returns two columns with the same name in {column_names}; rename one with AS")
        convert_value = partial(self._converter.convert_result, null_columns=self._database.null_columns)
        for index, row in enumerate(rows):
            limits.check_cancellation()
            rows[index] = dict(zip(column_names, map(convert_value, row), strict=True))
        return rows

    def _execute_text(self, text: str, parameters: dict[str, Any], limits: QueryLimits) -> tuple[list[str], list[Any]]:
        database = self._database

        def run_with_columns(final_text: str, null_columns: NullColumns) -> tuple[list[str], list[Any]]:
            self._set_null_columns(null_columns)
            result = database.execute_query(final_text, parameters, limits)
            self._reject_rowid(final_text, parameters, limits)
            self._previous_texts = text, final_text
            return result

        def run_text(final_text: str) -> tuple[list[str], list[Any]]:
            return run_with_null_columns(partial(run_with_columns, final_text), self._allowed_types, {})

        (previous_text, final_text), self._previous_texts = self._previous_texts, ("", "")
        if text == previous_text and (database.null_columns or final_text != text):
            with suppress(RuntimeError):  # These parameters may need other types.
                return run_with_columns(final_text, database.null_columns)
        return run_with_timestamps(run_text, text) if self.schema.has_times else run_text(text)

    def _set_null_columns(self, columns: NullColumns) -> None:
        if columns != self._database.null_columns:
            attributes = self.schema.list_attributes
            empty_list_keys = {
                name: self._nodes.find_empty_lists(attributes[name.lower()], self._database.offset_count)
                for name in columns
                if name.lower() in attributes
            }
            self._database.set_null_columns(columns, empty_list_keys)

    def _reject_rowid(self, text: str, parameters: dict[str, Any], limits: QueryLimits) -> None:
        """Reject `rowid` on a node or relationship, where it is Ladybug's internal offset.

        Only the binder can distinguish that from a struct field, so each occurrence is probed with an undefined name.
        """
        for probe_query in statement.iter_name_replacements(text, "rowid", _UNDEFINED_PROPERTY):
            try:
                self._database.execute_query(probe_query, parameters, limits)
            except RuntimeError as error:
                if f"Cannot find property {_UNDEFINED_PROPERTY}" in str(error):
                    raise InputError("rowid is a reserved name; an attribute of that name is attr_rowid") from None

    def _get_error_hint(self, message: str, parameters: dict[str, Any]) -> str:
        hints = _ERROR_HINTS | {
            "Cannot find property": f"The live points have: {', '.join(self.schema.property_names)}.",
            "reserved for system usage": "An attribute with a reserved name has the prefix attr_.",
        }
        for name, value in parameters.items():
            if type(value) is list and not value:
                example = f"CAST(${name} AS INT64[]) or CAST(${name} AS STRUCT(a INT64)[])"
                hints["has data type"] = f"${name} is empty, so declare its type, as in {example}."
        if self.schema.key_type is None:
            key_hint = "The keys are not all int or all str, so test them as p.key = $key or p.key IN $keys."
            hints |= dict.fromkeys(["be compared", "Cast failed", "Implicit cast", "invalid literal"], key_hint)
        return next((f" {hint}" for fragment, hint in hints.items() if fragment.lower() in message.lower()), "")


def _normalize_column_name(name: str) -> str:
    return _LABEL_CALL.sub(r"label(\1)", name).replace("COUNT_STAR()", "count(*)")
