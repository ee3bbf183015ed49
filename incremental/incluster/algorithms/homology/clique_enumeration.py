"""Enumeration of an edge's block: every simplex, or only those that the Rips filtration needs as cells.

If a member of the lune extends a simplex and precedes all of its other members, the simplex is paired with its
extension by the first such member. The pair has zero persistence and is *apparent* in Ripser's sense: it is found
without reduction, so it is not stored. In the top dimension, simplices serve only as columns, and the first extension
in each connected component spans the same boundaries as the whole component.
"""

from typing import NamedTuple

from incluster.algorithms.homology import lunes, sorted_adjacency, terms
from incluster.algorithms.homology.edges import EdgeTable, create_edge_table
from incluster.algorithms.homology.lunes import Lune, LuneComponents, VisitMarks
from incluster.algorithms.homology.sorted_adjacency import SortedAdjacency
from incluster.algorithms.homology.terms import TermList
from incluster.data_structures import stack
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import NONE, Int32Array, Int64Ref, create_int32_array, create_ref
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.runtime.polling import poll_interrupts


@cache_unboxing
class Skeleton(NamedTuple):
    """The 1-skeleton, and scratch buffers for searching its lunes."""

    adjacency: SortedAdjacency
    edges: EdgeTable
    lune: Lune
    marks: VisitMarks
    lune_components: LuneComponents


@cache_unboxing
class CliqueSearch(NamedTuple):
    """The state of a depth-first search of the cliques of a lune, down to level `max_dim`."""

    max_dim: int
    lists_all_simplices: bool
    # The search stops when `simplices` is full or `remaining_visits` reaches 0.
    simplices: TermList
    remaining_visits: Int64Ref
    # Per level.
    path: Int32Array  # The encoding of the current simplex.
    remaining_members: Int32Array  # The number of members not yet branched on.
    first_non_neighbor: Int32Array  # The members before this one form a cone, in which every simplex is paired.


def create_skeleton(space: MetricSpace, max_dim: int) -> Skeleton:
    buffers = lunes.create_lune_buffers(0, max_dim + 1)
    return Skeleton(sorted_adjacency.create_sorted_adjacency(), create_edge_table(space), *buffers)


def grow_skeleton(skeleton: Skeleton, site_capacity: int) -> Skeleton:
    adjacency = sorted_adjacency.grow_sorted_adjacency(skeleton.adjacency, site_capacity)
    buffers = lunes.create_lune_buffers(site_capacity, len(skeleton.lune.member_count))
    return Skeleton(adjacency, skeleton.edges, *buffers)


def create_clique_search(
    max_dim: int, lists_all_simplices: bool, capacity: int, max_visits: int = 2**62
) -> CliqueSearch:
    level_count = max_dim + 1
    return CliqueSearch(
        max_dim=max_dim,
        lists_all_simplices=lists_all_simplices,
        simplices=terms.create_term_list(capacity, level_count),
        remaining_visits=create_ref(max_visits),
        path=create_int32_array(level_count),
        remaining_members=create_int32_array(level_count),
        first_non_neighbor=create_int32_array(level_count),
    )


@kernel(inline=False)
def enumerate_block(skeleton: Skeleton, search: CliqueSearch, edge: int) -> bool:
    """Append the block of `edge` to `search.simplices`. Return whether level 0 resolved it without branching."""
    adjacency, lune = skeleton.adjacency, skeleton.lune
    lunes.compute_lune(adjacency, skeleton.edges, lune, edge)
    search.path[0] = edge
    level, is_resolved_at_root = 0, True
    while terms.get_free_capacity(search.simplices) and search.remaining_visits[0]:
        search.remaining_visits[0] -= 1
        poll_interrupts(search.remaining_visits[0], 512)
        search.remaining_members[level] = _visit_level(skeleton, search, edge, level)
        level, branch_site = _choose_branch(adjacency, skeleton.edges, lune, search, level)
        if branch_site == NONE:
            break
        lunes.restrict_to_neighbors(adjacency, skeleton.edges, lune, skeleton.marks, edge, level, branch_site)
        level, is_resolved_at_root = level + 1, False
        search.path[level] = adjacency.edge[lune.later_half_edge[branch_site]]
    return is_resolved_at_root


@kernel
def enumerate_blocks(skeleton: Skeleton, search: CliqueSearch, block_edges: Int32Array) -> None:
    for edge in block_edges:
        enumerate_block(skeleton, search, edge)


@kernel
def _choose_branch(
    adjacency: SortedAdjacency, edges: EdgeTable, lune: Lune, search: CliqueSearch, level: int
) -> tuple[int, int]:
    """Return the deepest level that has a member left to branch on, and that member or `NONE`."""
    while level >= 0:
        if search.remaining_members[level] == 0:
            level -= 1
            continue
        search.remaining_members[level] -= 1
        site, non_neighbor = lune.members[level, search.remaining_members[level]], search.first_non_neighbor[level]
        entry = lune.later_half_edge
        if non_neighbor == NONE or not lunes.is_half_edge_before(adjacency, edges, entry[site], entry[non_neighbor]):
            return level, int(site)
    return level, NONE


@kernel
def _visit_level(skeleton: Skeleton, search: CliqueSearch, edge: int, level: int) -> int:
    """Emit the simplices that `level` determines, and return how many of its members are candidates for branching."""
    adjacency, edges, lune, marks = skeleton.adjacency, skeleton.edges, skeleton.lune, skeleton.marks
    components, member_count = skeleton.lune_components, int(lune.member_count[level])
    search.first_non_neighbor[level] = NONE
    if search.lists_all_simplices or member_count == 0:
        _emit_simplex(search, level)
        return member_count if level < search.max_dim else 0
    if level + 1 < search.max_dim:
        first = lunes.find_first_member(adjacency, edges, lune.later_half_edge, lune.members[level, :member_count])
        components.dominators.size[0], components.dominators.items[0] = 1, first
        non_neighbor = lunes.find_first_non_neighbor(adjacency, edges, lune, marks, edge, level, first)
        search.first_non_neighbor[level] = non_neighbor
        return 0 if non_neighbor == NONE else member_count
    lunes.find_components(adjacency, edges, lune, marks, components, edge, level)
    while level < search.max_dim and components.first_members.size[0] > 1:
        search.path[level + 1] = adjacency.edge[lune.later_half_edge[stack.pop_item(components.first_members)]]
        _emit_simplex(search, level + 1)
    return 0


@kernel
def _emit_simplex(search: CliqueSearch, level: int) -> None:
    simplices = search.simplices
    if terms.get_free_capacity(simplices):
        for index in range(len(search.path)):
            simplices.simplex[simplices.size[0], index] = search.path[index] if index <= level else NONE
        simplices.size[0] += 1
