"""Kruskal's algorithm, for edges whose order the caller has computed."""

import numpy as np

from incluster.data_structures.union_find import find_root
from incluster.runtime.arrays import Int32Array
from incluster.runtime.jit import kernel


def select_forest_edges(first: Int32Array, second: Int32Array, order: Int32Array, node_count: int) -> Int32Array:
    """Return the edge indices in `order` whose endpoints no earlier edges connect. `order` is overwritten."""
    return order[: _compact_forest_edges(first, second, order, np.arange(node_count, dtype=np.int32))]


@kernel
def _compact_forest_edges(first: Int32Array, second: Int32Array, order: Int32Array, parent: Int32Array) -> int:
    selected_count = 0
    for edge in order:
        first_root, second_root = find_root(parent, first[edge]), find_root(parent, second[edge])
        parent[max(first_root, second_root)] = min(first_root, second_root)
        order[selected_count] = edge
        selected_count += first_root != second_root
    return selected_count
