"""What a view contributes to Cypher queries and exports."""

from typing import Any, NamedTuple

from numpy.typing import NDArray


class ViewColumn(NamedTuple):
    value_type: type[bool | int | float | str]
    values: list[Any] | NDArray[Any]  # None is a missing value.


class ViewEdges(NamedTuple):
    """Directed edges. The endpoints are indices in `engine.keys()`."""

    source: list[int] | NDArray[Any]
    target: list[int] | NDArray[Any]
    columns: dict[str, ViewColumn]
