"""Lists of simplices with their values, which also serve as max-heaps for chains over Z/2 during reduction."""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.homology.edges import EdgeTable, copy_simplex, is_same_simplex, is_simplex_before
from incluster.runtime.arrays import Float64Array, Int32Array2D, Int64Ref, create_ref
from incluster.runtime.jit import kernel

NEW_INDEX, PIVOT_INDEX, ROOT_INDEX = range(3)
"""The layout of a heap: the term to push, the last popped pivot, and then the heap's root, its latest term."""


class TermList(NamedTuple):
    size: Int64Ref
    value: Float64Array
    simplex: Int32Array2D


def create_term_list(capacity: int, width: int) -> TermList:
    return TermList(create_ref(), np.zeros(capacity), np.zeros((capacity, width), np.int32))


@kernel
def get_free_capacity(terms: TermList) -> int:
    return int(len(terms.value) - terms.size[0])


@kernel
def copy_term(terms: TermList, index: int, source: TermList, source_index: int) -> None:
    terms.value[index] = source.value[source_index]
    copy_simplex(terms.simplex[index], source.simplex[source_index])


@kernel
def push_term(chain: TermList, edges: EdgeTable, value: float) -> None:
    """Push the simplex at `NEW_INDEX`. Duplicate terms cancel in pairs when they reach the root."""
    index = chain.size[0]
    chain.size[0] += 1
    chain.value[NEW_INDEX] = value
    while index > ROOT_INDEX and _is_term_before(chain, edges, (index + 1) >> 1, NEW_INDEX):
        copy_term(chain, index, chain, (index + 1) >> 1)
        index = (index + 1) >> 1
    copy_term(chain, index, chain, NEW_INDEX)


@kernel
def pop_pivot(chain: TermList, edges: EdgeTable) -> bool:
    """Move the chain's last simplex to `PIVOT_INDEX`, or return False if the chain is zero."""
    is_odd = False
    while chain.size[0] > ROOT_INDEX:
        if is_odd and not is_same_simplex(chain.simplex[ROOT_INDEX], chain.simplex[PIVOT_INDEX]):
            break
        is_odd = not is_odd
        copy_term(chain, PIVOT_INDEX, chain, ROOT_INDEX)
        _remove_root(chain, edges)
    return is_odd


@kernel
def _remove_root(chain: TermList, edges: EdgeTable) -> None:
    last = chain.size[0] = chain.size[0] - 1
    index = ROOT_INDEX
    while 2 * index <= last:
        child = 2 * index - 1
        child += _is_term_before(chain, edges, child, child + 1)
        if not _is_term_before(chain, edges, last, child):
            break
        copy_term(chain, index, chain, child)
        index = child
    copy_term(chain, index, chain, last)


@kernel
def _is_term_before(chain: TermList, edges: EdgeTable, index: int, other: int) -> bool:
    if chain.value[index] != chain.value[other]:
        return bool(chain.value[index] < chain.value[other])
    simplex, other_simplex = chain.simplex[index], chain.simplex[other]
    return not is_same_simplex(simplex, other_simplex) and is_simplex_before(edges, simplex, other_simplex)
