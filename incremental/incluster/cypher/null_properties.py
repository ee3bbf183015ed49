"""Types for the properties that a query reads and no live point has.

In Cypher such a property is null. Ladybug needs a column for it, of a type that the query's expressions accept,
so the types are found by backtracking search over its binder errors.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import count

_SCALAR_TYPES = "INT64", "STRING", "DOUBLE", "BOOL", "TIMESTAMP", "DATE"
LIST_TYPES = tuple(f"{item_type}[]" for item_type in _SCALAR_TYPES)
_MISSING_PROPERTY = re.compile(
    r"Binder exception: (?:Cannot find property (.+) for .*|Invalid (?:struct field|property) name: (.+))\.", re.S
)
_TYPE_ERROR = re.compile("(Binder|Conversion) exception.*(INT64|STRING|DOUBLE|BOOL|TIMESTAMP|DATE|LIST)", re.S | re.I)
_MAX_ATTEMPTS = 500
"""The search is exponential in the number of properties that a query names before it constrains their types."""

type NullColumns = dict[str, str]
"""From property name to Cypher type."""
type AllowedTypes = Mapping[str, Sequence[str]]
"""From lower-case property name to the only types that are tried for it."""


def find_missing_property(error: Exception) -> str | None:
    match = _MISSING_PROPERTY.fullmatch(str(error))
    return match and (match[1] or match[2])


def run_with_null_columns[Result](
    run_query: Callable[[NullColumns], Result], allowed_types: AllowedTypes, columns: NullColumns
) -> Result:
    """Call `run_query`, extending `columns` with each missing property."""
    attempts = count()

    def run_attempt(columns: NullColumns) -> Result:
        if next(attempts) >= _MAX_ATTEMPTS + len(columns):
            raise RuntimeError(
                f"no live point has the properties {', '.join(columns)}, and their types could not be inferred; "
                "declare them, as in CAST(p.name AS STRING)."
            )
        return run_query(columns)

    return _search_types(run_attempt, allowed_types, columns)


def _search_types[Result](
    run_query: Callable[[NullColumns], Result], allowed_types: AllowedTypes, columns: NullColumns
) -> Result:
    try:
        return run_query(columns)
    except RuntimeError as error:
        name = find_missing_property(error)
        if name is None or not (column_types := allowed_types.get(name.lower(), _SCALAR_TYPES + LIST_TYPES)):
            raise
    allowed_types = {**allowed_types, name.lower(): ()}
    errors: list[RuntimeError] = []
    for column_type in column_types:
        try:
            return _search_types(run_query, allowed_types, columns | {name: column_type})
        except RuntimeError as error:
            # The same error under another type is not caused by this column.
            if not _TYPE_ERROR.match(str(error)) or str(error) in map(str, errors[:2]):
                raise
            errors.append(error)
    raise errors[0]
