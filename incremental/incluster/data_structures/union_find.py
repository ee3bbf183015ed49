"""Union-find over a disjoint-set forest, in which `parent[root] == root`."""

from incluster.runtime.arrays import Int32Array
from incluster.runtime.jit import kernel


@kernel
def find_root(parent: Int32Array, item: int) -> int:
    """Return the root of the set that contains `item`, with path halving."""
    while parent[item] != item:
        parent[item] = parent[parent[item]]
        item = parent[item]
    return item
