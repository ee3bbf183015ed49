"""Forests on the rows of the whole array, stored as structured arrays of edges with the fields `first` and `second`."""

from collections.abc import Callable
from itertools import batched
from typing import Any

import numpy as np
from numpy.typing import NDArray

from incluster.algorithms.spanning_tree.kruskal import select_forest_edges
from incluster.distributed.shards import Delayed, delay_call

Forest = NDArray[Any]

_FAN_IN = 8


def create_forest(**columns: NDArray[Any]) -> Forest:
    dtype = [(name, column.dtype) for name, column in columns.items()]
    return np.asarray(np.rec.fromarrays(list(columns.values()), dtype))


def reduce_forests(forests: list[Delayed], merge_forests: Callable[..., Forest]) -> list[Delayed]:
    """Merge by tree reduction until at most `_FAN_IN` remain. A forest has under n edges, so a task holds O(n)."""
    while len(forests) > _FAN_IN:
        forests = [delay_call(merge_forests, *group) for group in batched(forests, _FAN_IN, strict=False)]
    return forests


def remove_cycle_edges(edges: Forest) -> Forest:
    """Remove each edge whose endpoints the earlier edges connect."""
    rows, endpoints = np.unique(np.append(edges["first"], edges["second"]), return_inverse=True)
    first, second = endpoints.astype(np.int32).reshape(2, -1)
    return edges.take(select_forest_edges(first, second, np.arange(len(edges), dtype=np.int32), len(rows)))
