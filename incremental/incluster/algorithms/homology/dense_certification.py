"""Vectorized certification of most stale blocks, one dense subgraph at a time.

The edge lengths of a subgraph are stored as a dense matrix, so each query on a lune is one SIMD pass over a few rows.
Lengths are rounded to float32, whose bit patterns order as integers. Rounding can only create ties, and a tie always
fails the certification: that block stays stale for the exact search.
"""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.homology.complex_update import MAX_DOMINATORS, CertificateTable
from incluster.algorithms.homology.edges import EdgeTable
from incluster.algorithms.homology.sorted_adjacency import SortedAdjacency
from incluster.data_structures import stack
from incluster.data_structures.stack import Stack
from incluster.runtime.arrays import NONE, Int32Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.runtime.polling import poll_interrupts

MIN_WIDTH, MAX_WIDTH = 128, 4096

_LANES = 32  # Rows are padded to a multiple of this, so that no pass has a scalar remainder loop.
_NO_EDGE = 2**31 - 1
_DOMINATED_BIT = -(2**31)


@cache_unboxing
class DenseSubgraph(NamedTuple):
    max_dim: int
    local_index: Int32Array  # Per site; `NONE` outside the subgraph.
    sites: Stack
    # Per local index.
    is_interior: Int32Array  # Whether all its neighbors are in the subgraph.
    entry_length: Int32Array  # For the current lune. The sign bit marks the dominated sites.
    # Per pair of local indices.
    length: Int32Array
    edge: Int32Array
    # Scratch, for the current lune.
    dominators: Int32Array
    branch_sites: Int32Array
    link_length: Int32Array  # Like `entry_length`, for the link of one member.


def create_dense_subgraph(max_dim: int, site_capacity: int, width: int) -> DenseSubgraph:
    return DenseSubgraph(
        max_dim=max_dim,
        local_index=create_int32_array(site_capacity, NONE),
        sites=stack.create_stack(width),
        is_interior=create_int32_array(width),
        entry_length=create_int32_array(width),
        length=create_int32_array(width * width),
        edge=create_int32_array(width * width),
        dominators=create_int32_array(MAX_DOMINATORS),
        branch_sites=create_int32_array(width),
        link_length=create_int32_array(width),
    )


@kernel
def certify_stale_blocks(
    adjacency: SortedAdjacency,
    edges: EdgeTable,
    certificates: CertificateTable,
    first_cell: Int32Array,
    subgraph: DenseSubgraph,
) -> int:
    """Remove the certifiable blocks from `stale_edges`. Return the maximum degree that did not fit `subgraph`, or 0."""
    stale_edges = certificates.stale_edges.items[: certificates.stale_edges.size[0]]
    certificates.stale_edges.size[0] = start = max_rejected_degree = 0
    while start < len(stale_edges):
        stop = start
        while stop < len(stale_edges) and _add_neighborhood(adjacency, subgraph, edges.endpoints[stale_edges[stop], 0]):
            stop += 1
        is_dense_enough = 8 * (stop - start) > subgraph.sites.size[0]
        if stop == start:
            site = edges.endpoints[stale_edges[start], 0]
            max_rejected_degree, stop = max(max_rejected_degree, adjacency.degree[site]), start + 1
        width = _fill_matrices(adjacency, subgraph) if is_dense_enough else 0
        for index in range(start, stop):
            poll_interrupts(index, 256)
            edge = stale_edges[index]
            is_certifiable = is_dense_enough and edges.endpoints[edge, 0] != NONE and first_cell[edge] == NONE
            if not (is_certifiable and _certify_block(edges, certificates, subgraph, width, edge)):
                stack.push_item(certificates.stale_edges, edge)
        while subgraph.sites.size[0]:
            subgraph.local_index[stack.pop_item(subgraph.sites)] = NONE
        start = stop
    return max_rejected_degree


@kernel
def _add_neighborhood(adjacency: SortedAdjacency, subgraph: DenseSubgraph, site: int) -> bool:
    """Add `site` and its neighbors to `subgraph`, or return False if that would exceed its maximum width."""
    if site == NONE or (subgraph.local_index[site] != NONE and subgraph.is_interior[subgraph.local_index[site]]):
        return True
    if adjacency.degree[site] + 1 >= len(subgraph.entry_length):
        return False
    neighbors = adjacency.target[adjacency.start[site] : adjacency.start[site] + adjacency.degree[site]]
    width = subgraph.sites.size[0] + (subgraph.local_index[site] == NONE)
    for neighbor in neighbors:
        width += subgraph.local_index[neighbor] == NONE
    if width >= min(len(subgraph.entry_length), max(MIN_WIDTH, 2 * len(neighbors) + 2)):
        return False
    _add_site(subgraph, site)
    for neighbor in neighbors:
        _add_site(subgraph, neighbor)
    subgraph.is_interior[subgraph.local_index[site]] = 1
    return True


@kernel
def _add_site(subgraph: DenseSubgraph, site: int) -> None:
    if subgraph.local_index[site] == NONE:
        subgraph.local_index[site], subgraph.is_interior[subgraph.sites.size[0]] = subgraph.sites.size[0], 0
        stack.push_item(subgraph.sites, site)


@kernel
def _fill_matrices(adjacency: SortedAdjacency, subgraph: DenseSubgraph) -> int:
    """Fill the matrices, and return their width."""
    size = subgraph.sites.size[0]
    width = (size // _LANES + 1) * _LANES
    for row in range(size):
        poll_interrupts(row, 512)
        lengths, edge_row = subgraph.length[row * width : (row + 1) * width], subgraph.edge[row * width :]
        for column in range(width):
            lengths[column] = _NO_EDGE
        start, degree = adjacency.start[subgraph.sites.items[row]], adjacency.degree[subgraph.sites.items[row]]
        targets = adjacency.target[start : start + degree]
        exact_lengths, edges = adjacency.length[start:], adjacency.edge[start:]
        for index in range(len(targets)):
            # As an unsigned index `NONE` is clamped, so outside neighbors go to the padding without a branch.
            local_index = min(np.uint32(subgraph.local_index[targets[index]]), np.uint32(width - 1))
            lengths[local_index], edge_row[local_index] = np.float32(exact_lengths[index]).view(np.int32), edges[index]
        lengths[width - 1] = _NO_EDGE
    return int(width)


@kernel
def _certify_block(
    edges: EdgeTable, certificates: CertificateTable, subgraph: DenseSubgraph, width: int, edge: int
) -> bool:
    """Return whether a greedy search proves that the block of `edge` has no cells. If so, store its certificate."""
    source_row = subgraph.local_index[edges.endpoints[edge, 0]] * width
    target_row = subgraph.local_index[edges.endpoints[edge, 1]] * width
    lengths, entry_lengths = subgraph.length, subgraph.entry_length[:width]
    edge_length = lengths[source_row + target_row // width]
    first = _compute_entry_lengths(lengths[source_row:], lengths[target_row:], entry_lengths)
    if entry_lengths[first] >= edge_length or _count_at_most(entry_lengths, entry_lengths[first]) > 1:
        return False
    source_entry, target_entry = source_row + first, target_row + first
    if lengths[source_entry] == lengths[target_entry]:
        return False
    # Above H1, a connected lune may still have cells, but a cone has none.
    max_count = MAX_DOMINATORS if subgraph.max_dim < 2 else 1
    count = _find_dominators(subgraph, entry_lengths, edge_length, first, max_count)
    if count == 0 and not (subgraph.max_dim == 2 and _has_connected_links(subgraph, entry_lengths, edge_length)):
        return False
    for index in range(MAX_DOMINATORS):
        certificates.dominators[edge, index] = subgraph.dominators[index if index < count else 0] if count else NONE
    is_source_later = lengths[source_entry] > lengths[target_entry]
    later, earlier = (source_entry, target_entry) if is_source_later else (target_entry, source_entry)
    certificates.apparent_cofacet_edges[edge, 0] = subgraph.edge[later]
    certificates.apparent_cofacet_edges[edge, 1] = subgraph.edge[earlier]
    return True


@kernel
def _find_dominators(subgraph: DenseSubgraph, entry_lengths: Int32Array, limit: int, first: int, max_count: int) -> int:
    """Extend `first` to a connected set that dominates the sites within `limit`. Return its size, or 0 on failure."""
    width, dominator = len(entry_lengths), first
    entry_lengths[first] |= _DOMINATED_BIT
    for count in range(1, max_count + 1):
        subgraph.dominators[count - 1] = subgraph.sites.items[dominator]
        undominated = _mark_dominated(subgraph.length[dominator * width :], entry_lengths, limit)
        if undominated == NONE:
            return count
        if count < max_count:
            dominator = _find_nearest_dominated(subgraph.length[undominated * width :], entry_lengths, limit)
        if dominator == NONE:
            break
    return 0


@kernel
def _has_connected_links(subgraph: DenseSubgraph, entry_lengths: Int32Array, limit: int) -> bool:
    """Return whether each member of the lune but the first certainly has a nonempty, connected link.

    The *link* of a member is the set of earlier members adjacent to it. An empty one is a triangle cell, and each
    further component is a tetrahedron cell. The first member's neighbors must be marked: up to the earliest unmarked
    member, each link is a cone.
    """
    width, min_unmarked, branch_count = len(entry_lengths), np.uint32(_NO_EDGE), 0
    for index in range(width):
        min_unmarked = min(min_unmarked, np.uint32(entry_lengths[index]))
        entry_lengths[index] &= _NO_EDGE
    for index in range(width):
        subgraph.branch_sites[np.uint32(branch_count)] = index
        branch_count += (min_unmarked <= entry_lengths[index]) & (entry_lengths[index] <= limit)
    link_lengths = subgraph.link_length[:width]
    for site in subgraph.branch_sites[:branch_count]:
        lengths = subgraph.length[site * width :]
        center = _compute_link_lengths(lengths, entry_lengths, entry_lengths[site], limit, link_lengths)
        if link_lengths[center] >= limit or not _find_dominators(subgraph, link_lengths, limit, center, MAX_DOMINATORS):
            return False
    return True


@kernel
def _compute_link_lengths(
    site_lengths: Int32Array, entry_lengths: Int32Array, site_entry: int, limit: int, link_lengths: Int32Array
) -> int:
    """Write a length below `limit` for each site in the link, and `limit` for a tie. Return an approximate minimum."""
    minimum = np.int32(_NO_EDGE)
    for index in range(len(link_lengths)):
        length = entry_lengths[index]
        tied_or_later = np.int32(limit if length == np.int32(site_entry) else _NO_EDGE)
        link_lengths[index] = max(length if length < np.int32(site_entry) else tied_or_later, site_lengths[index])
        minimum = min(minimum, np.int32(link_lengths[index] & -MAX_WIDTH | index))
    return int(minimum & MAX_WIDTH - 1)


@kernel
def _compute_entry_lengths(source_lengths: Int32Array, target_lengths: Int32Array, entry_lengths: Int32Array) -> int:
    """Write the length of each site's entry edge, and return the local index of an approximate minimum."""
    minimum = np.int32(_NO_EDGE)
    for index in range(len(entry_lengths)):
        entry_lengths[index] = max(source_lengths[index], target_lengths[index])
        minimum = min(minimum, np.int32(entry_lengths[index] & -MAX_WIDTH | index))
    return int(minimum & MAX_WIDTH - 1)


@kernel
def _count_at_most(entry_lengths: Int32Array, limit: int) -> int:
    count = np.int32(0)
    for index in range(len(entry_lengths)):
        count = np.int32(count + (entry_lengths[index] <= np.int32(limit)))
    return int(count)


@kernel
def _mark_dominated(dominator_lengths: Int32Array, entry_lengths: Int32Array, limit: int) -> int:
    """Mark the sites strictly within `limit` of the dominator. Return an unmarked possible lune member, or `NONE`."""
    undominated = np.int32(NONE)
    for index in range(len(entry_lengths)):
        entry_lengths[index] |= _DOMINATED_BIT if dominator_lengths[index] < np.int32(limit) else 0
        undominated = max(undominated, np.int32(index if np.uint32(entry_lengths[index]) <= np.uint32(limit) else NONE))
    return int(undominated)


@kernel
def _find_nearest_dominated(lengths: Int32Array, entry_lengths: Int32Array, limit: int) -> int:
    """Return the approximately nearest marked site whose entry length and distance are below `limit`, or `NONE`."""
    minimum = np.int32(_NO_EDGE)
    for index in range(len(entry_lengths)):
        is_eligible = (entry_lengths[index] < np.int32(limit | _DOMINATED_BIT)) & (lengths[index] < np.int32(limit))
        minimum = min(minimum, np.int32(lengths[index] & -MAX_WIDTH | index if is_eligible else _NO_EDGE))
    return NONE if minimum == _NO_EDGE else int(minimum & MAX_WIDTH - 1)
