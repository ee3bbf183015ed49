"""Size limits and comparisons that several verifiers share."""

import numpy as np

from incluster.metrics.base import Points
from incluster.runtime.arrays import Float64Array2D, Int64Array
from incluster.store.store import Store

MAX_REFERENCE_POINTS = 2000
"""Up to this many points, results are compared with `reference`; above it, with a new bulk build."""
MAX_CUBIC_REFERENCE_POINTS = 400
"""The same limit, where the reference takes cubic time."""


def is_within_reference_limit(store: Store) -> bool:
    return len(store) <= MAX_REFERENCE_POINTS


def get_live_points(store: Store) -> Points:
    return store.get_site_points(store.list_point_sites())


def find_merge_difference(actual: Float64Array2D, expected: Float64Array2D) -> str | None:
    """Compare two tables that have one row for each merge, exactly."""
    if len(actual) != len(expected):
        return f"there are {len(actual)} merges, not {len(expected)}"
    for row in np.flatnonzero((actual != expected).any(axis=1)):
        return f"merge {row} is {actual[row].tolist()}, not {expected[row].tolist()}"
    return None


def find_partition_difference(store: Store, labels: Int64Array, expected_labels: Int64Array) -> str | None:
    """Compare two labelings of the points, regardless of how they number their clusters."""
    actual, expected = _label_by_first_member(labels), _label_by_first_member(expected_labels)
    for point_index in np.flatnonzero(actual != expected):
        other_index = min(actual[point_index], expected[point_index])
        a, b = store.get_row_keys(store.list_live_rows()[[other_index, point_index]])
        return f"{a!r} and {b!r} should {'not ' if actual[point_index] == other_index else ''}be in one cluster"
    return None


def _label_by_first_member(labels: Int64Array) -> Int64Array:
    _, first_members, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return first_members[inverse]
