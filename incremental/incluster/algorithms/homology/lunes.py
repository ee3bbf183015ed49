"""An edge's *lune*: the sites adjacent to both its endpoints by earlier edges, and the earlier edges between them.

Members are ordered by their entry edges. Level 0 is the whole lune. Each further level has the members of the previous
level that precede the site being branched on and are adjacent to it.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.homology.edges import EdgeTable
from incluster.algorithms.homology.sorted_adjacency import SortedAdjacency, get_half_edges, half_edge_precedes
from incluster.data_structures import stack
from incluster.data_structures.stack import Stack
from incluster.runtime.arrays import (
    NONE,
    Int32Array,
    Int32Array2D,
    Int64Array,
    Int64Ref,
    create_int32_array,
    create_ref,
)
from incluster.runtime.jit import kernel


class VisitMarks(NamedTuple):
    """Scratch, per site. A mark is set if it equals `epoch`, so incrementing `epoch` clears all marks."""

    epoch: Int64Ref
    adjacent_epoch: Int64Array
    member_epoch: Int64Array
    undominated_sites: Int32Array


class NeighborIndex(NamedTuple):
    """The inverse of the adjacency list of `site`, which the lunes of all its edges share.

    The target of its half-edge i has `neighbor_offset[target] == base_offset + i`.
    """

    site: Int64Ref  # Must be reset to `NONE` when the adjacency lists change.
    base_offset: Int64Ref
    neighbor_offset: Int64Array


class Lune(NamedTuple):
    neighbor_index: NeighborIndex
    later_half_edge: Int64Array  # Per member, the half-edge of its entry edge.
    earlier_half_edge: Int64Array  # Per member, the half-edge from the other endpoint.
    # Per level.
    members: Int32Array2D
    member_count: Int32Array


class LuneComponents(NamedTuple):
    """The first member of each connected component of a level, and a connected dominating set of each component."""

    first_members: Stack
    dominators: Stack


def create_lune_buffers(site_capacity: int, level_count: int) -> tuple[Lune, VisitMarks, LuneComponents]:
    lune = Lune(
        neighbor_index=NeighborIndex(create_ref(NONE), create_ref(), np.zeros(site_capacity, np.int64)),
        later_half_edge=np.zeros(site_capacity, np.int64),
        earlier_half_edge=np.zeros(site_capacity, np.int64),
        members=np.zeros((level_count, site_capacity), np.int32),
        member_count=create_int32_array(level_count),
    )
    marks = VisitMarks(
        epoch=create_ref(),
        adjacent_epoch=np.zeros(site_capacity, np.int64),
        member_epoch=np.zeros(site_capacity, np.int64),
        undominated_sites=create_int32_array(site_capacity),
    )
    return lune, marks, LuneComponents(stack.create_stack(site_capacity), stack.create_stack(site_capacity))


@kernel
def compute_lune(adjacency: SortedAdjacency, edges: EdgeTable, lune: Lune, edge: int) -> None:
    """Fill level 0 of `lune` for `edge`."""
    source, target = edges.endpoints[edge, 0], edges.endpoints[edge, 1]
    index, members = lune.neighbor_index, lune.members[0]
    if index.site[0] != source:
        index.site[0] = source
        index.base_offset[0] += len(index.neighbor_offset)
        for half_edge in get_half_edges(adjacency, source):
            neighbor = adjacency.target[half_edge]
            index.neighbor_offset[neighbor] = index.base_offset[0] + half_edge - adjacency.start[source]
    base, stop = index.base_offset[0], index.neighbor_offset[target]
    count, half_edge = 0, adjacency.start[target]
    while adjacency.target[half_edge] != source:
        site = adjacency.target[half_edge]
        members[count], lune.earlier_half_edge[site] = site, half_edge
        count += (index.neighbor_offset[site] >= base) & (index.neighbor_offset[site] < stop)
        half_edge += 1
    lune.member_count[0] = count
    for site in members[:count]:
        from_source = index.neighbor_offset[site] - base + adjacency.start[source]
        from_target = lune.earlier_half_edge[site]
        later = from_target if is_half_edge_before(adjacency, edges, from_source, from_target) else from_source
        lune.later_half_edge[site], lune.earlier_half_edge[site] = later, from_source + from_target - later


@kernel
def find_first_member(
    adjacency: SortedAdjacency, edges: EdgeTable, entry_half_edge: Int64Array, members: Int32Array
) -> int:
    first_member = members[0]
    for site in members[1:]:
        first_member = (
            site
            if is_half_edge_before(adjacency, edges, entry_half_edge[site], entry_half_edge[first_member])
            else first_member
        )
    return int(first_member)


@kernel
def restrict_to_neighbors(
    adjacency: SortedAdjacency, edges: EdgeTable, lune: Lune, marks: VisitMarks, edge: int, level: int, branch_site: int
) -> None:
    """Fill `level + 1` with the members of `level` that precede `branch_site` and are adjacent to it."""
    marks.epoch[0] += 1
    _mark_neighbors(adjacency, edges, marks, edge, branch_site)
    count, entry = 0, lune.later_half_edge
    for site in lune.members[level, : lune.member_count[level]]:
        is_adjacent = marks.adjacent_epoch[site] == marks.epoch[0]
        if is_adjacent and is_half_edge_before(adjacency, edges, entry[site], entry[branch_site]):
            lune.members[level + 1, count] = site
            count += 1
    lune.member_count[level + 1] = count


@kernel
def find_first_non_neighbor(
    adjacency: SortedAdjacency, edges: EdgeTable, lune: Lune, marks: VisitMarks, edge: int, level: int, first: int
) -> int:
    """Return the first member of `level` that is not adjacent to the member `first`, or `NONE` if it is a cone."""
    marks.epoch[0] += 1
    _mark_neighbors(adjacency, edges, marks, edge, first)
    non_neighbor, entry = NONE, lune.later_half_edge
    for site in lune.members[level, : lune.member_count[level]]:
        if site == first or marks.adjacent_epoch[site] == marks.epoch[0]:
            continue
        if non_neighbor == NONE or is_half_edge_before(adjacency, edges, entry[site], entry[non_neighbor]):
            non_neighbor = site
    return int(non_neighbor)


@kernel
def find_components(
    adjacency: SortedAdjacency,
    edges: EdgeTable,
    lune: Lune,
    marks: VisitMarks,
    components: LuneComponents,
    edge: int,
    level: int,
) -> None:
    """Fill `components` for `level`. Usually its first member is adjacent to all others, and is the only dominator."""
    marks.epoch[0] += 1
    components.first_members.size[0] = components.dominators.size[0] = 0
    members = undominated = lune.members[level, : lune.member_count[level]]
    dominator = NONE
    while len(undominated):
        if components.dominators.size[0] == 1:
            for site in members:
                marks.member_epoch[site] = marks.epoch[0]
        if components.dominators.size[0]:
            dominator = _find_next_dominator(adjacency, edges, marks, edge, undominated)
        if dominator == NONE:
            dominator = find_first_member(adjacency, edges, lune.later_half_edge, undominated)
            stack.push_item(components.first_members, dominator)
        stack.push_item(components.dominators, dominator)
        _mark_neighbors(adjacency, edges, marks, edge, dominator)
        marks.adjacent_epoch[dominator] = marks.epoch[0]
        count = 0
        for site in undominated:
            marks.undominated_sites[count] = site
            count += marks.adjacent_epoch[site] != marks.epoch[0]
        undominated = marks.undominated_sites[:count]


@kernel
def is_half_edge_before(adjacency: SortedAdjacency, edges: EdgeTable, half_edge: int, other: int) -> bool:
    return half_edge_precedes(adjacency, edges, half_edge, adjacency.edge[other], adjacency.length[other])


@kernel
def _mark_neighbors(adjacency: SortedAdjacency, edges: EdgeTable, marks: VisitMarks, edge: int, site: int) -> None:
    """Mark the sites that are adjacent to `site` by an edge that precedes `edge`."""
    length, epoch = edges.length[edge], marks.epoch[0]
    for half_edge in get_half_edges(adjacency, site):
        if not half_edge_precedes(adjacency, edges, half_edge, edge, length):
            break
        marks.adjacent_epoch[adjacency.target[half_edge]] = epoch


@kernel
def _find_next_dominator(
    adjacency: SortedAdjacency, edges: EdgeTable, marks: VisitMarks, edge: int, undominated: Int32Array
) -> int:
    """Return the nearest dominated member of the first `undominated` site that is adjacent to one, or `NONE`."""
    length, epoch = edges.length[edge], marks.epoch[0]
    for site in undominated:
        for half_edge in get_half_edges(adjacency, site):
            if not half_edge_precedes(adjacency, edges, half_edge, edge, length):
                break
            neighbor = adjacency.target[half_edge]
            if marks.adjacent_epoch[neighbor] == epoch and marks.member_epoch[neighbor] == epoch:
                return int(neighbor)
    return NONE
