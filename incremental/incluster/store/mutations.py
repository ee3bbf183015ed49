"""The kernels that modify rows and sites. Each public one leaves the tables consistent."""

from typing import NamedTuple

from incluster.data_structures import adjacency, free_list, linked_lists, pool_compaction, stack
from incluster.data_structures.adjacency import AdjacencyLists
from incluster.metrics import metric_space
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import NONE, Float64Array, Float64Array2D, Int32Array, Int32Array2D, Int64Array
from incluster.runtime.compiler_hints import prefetch
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing
from incluster.store import tables
from incluster.store.tables import RowTable, SiteTable, get_hash_bucket

_PREFETCH_DISTANCE = 16
"""A bulk load accesses memory at random, so it prefetches this many points ahead."""


@cache_unboxing
class StoreArrays(NamedTuple):
    rows: RowTable
    sites: SiteTable
    space: MetricSpace
    graph: AdjacencyLists


ArraysSavepoint = tuple[int, int, int, int]
"""The counts of rows, removed rows, allocated site slots and removed sites."""


def create_savepoint(arrays: StoreArrays) -> ArraysSavepoint:
    rows, sites = arrays.rows, arrays.sites
    return rows.end.item(), rows.removed.size.item(), sites.free_list.allocated_count.item(), sites.removed.size.item()


def get_commit_savepoint(arrays: StoreArrays) -> ArraysSavepoint:
    return arrays.rows.committed_end.item(), 0, arrays.sites.committed_count.item(), 0


@kernel
def _can_add_points(arrays: StoreArrays, points: Float64Array2D) -> bool:
    return bool(
        arrays.rows.end[0] + len(points) <= len(arrays.rows.key_code)
        and arrays.sites.free_list.allocated_count[0] + len(points) <= len(arrays.sites.multiplicity)
        and metric_space.can_store_exactly(arrays.space, points)
    )


@kernel
def add_rows(
    arrays: StoreArrays, points: Float64Array2D, codes: Int64Array, order: Int32Array, ranks: Int64Array
) -> tuple[int, int]:
    """Append rows, and return the range of `free_list.slots` that holds their new sites, which have no edges yet.

    If the arrays lack the capacity or the precision, change nothing and return `(NONE, NONE)`. Sites are allocated
    in `order`, and `ranks` is permuted likewise. Objects have no coordinates, and never share a site.
    """
    if not _can_add_points(arrays, points):
        return NONE, NONE
    rows, sites = arrays.rows, arrays.sites
    first_slot, first_row = int(sites.free_list.allocated_count[0]), int(rows.end[0])
    for step in range(len(points)):
        if step + _PREFETCH_DISTANCE < len(points):
            prefetch(sites.by_rank.head, get_hash_bucket(sites.by_rank, ranks[step + _PREFETCH_DISTANCE]))
            prefetch(points[order[step + _PREFETCH_DISTANCE]], 0)
            prefetch(rows.site, first_row + order[step + _PREFETCH_DISTANCE])
        index, rank = order[step], ranks[step]
        site = find_site(arrays, points[index], rank) if points.shape[1] else NONE
        if site == NONE:
            site = free_list.allocate_slot(sites.free_list)
            metric_space.set_site(arrays.space, site, points[index], rank)
        rows.site[first_row + index] = site
        _increment_multiplicity(arrays, site)
    for index in range(len(points)):
        prefetch(rows.by_site.head, rows.site[first_row + min(index + _PREFETCH_DISTANCE, len(points) - 1)])
        rows.key_code[first_row + index] = codes[index]
        tables.link_row(rows, first_row + index)
    for row in range(first_row, min(first_row + len(points), len(rows.weight))):
        rows.weight[row] = 1.0
    rows.end[0] += len(points)
    return first_slot, int(sites.free_list.allocated_count[0])


@kernel
def remove_rows(arrays: StoreArrays, row_indices: Int32Array) -> tuple[int, int]:
    """Remove live rows, and return the range of `sites.removed` that holds the sites left without a point."""
    start = int(arrays.sites.removed.size[0])
    for row in row_indices:
        site = arrays.rows.site[row]
        _remove_row(arrays, row)
        stack.push_item(arrays.rows.removed, row)
        if arrays.sites.multiplicity[site] == 0:
            stack.push_item(arrays.sites.removed, site)
    return start, int(arrays.sites.removed.size[0])


@kernel
def find_oldest_rows(rows: RowTable, out: Int32Array) -> None:
    """Fill `out` with the oldest live rows."""
    while rows.site[rows.oldest_row[0]] < 0:
        rows.oldest_row[0] += 1
    row = rows.oldest_row[0]
    for index in range(len(out)):
        while rows.site[row] < 0:
            row += 1
        out[index] = row
        row += 1


@kernel
def add_site_edges(arrays: StoreArrays, pairs: Int32Array2D, lengths: Float64Array, edge_count: int) -> None:
    """Add the first `edge_count` edges. Their endpoints must be live sites with reserved capacity."""
    adjacency.add_edges(arrays.graph, pairs, lengths, edge_count)
    multiplicity, point_edge_count = arrays.sites.multiplicity, edge_count
    has_duplicates = arrays.rows.live_count[0] > tables.count_live_sites(arrays.sites)
    for pair in range(edge_count if has_duplicates else 0):
        point_edge_count += int(multiplicity[pairs[pair, 0]]) * int(multiplicity[pairs[pair, 1]]) - 1
    arrays.sites.site_edge_count[0] += edge_count
    arrays.sites.point_edge_count[0] += point_edge_count


@kernel
def roll_back(
    arrays: StoreArrays, row_count: int, removed_row_count: int, slot_count: int, removed_site_count: int
) -> None:
    """Restore the `ArraysSavepoint` that has these counts."""
    rows, sites = arrays.rows, arrays.sites
    for row in range(row_count, rows.end[0]):
        if rows.site[row] >= 0:
            _remove_row(arrays, row)
    for row in rows.removed.items[removed_row_count : rows.removed.size[0]]:
        if row < row_count:
            rows.site[row] = ~rows.site[row]
            tables.link_row(rows, row)
            _increment_multiplicity(arrays, rows.site[row])
            rows.oldest_row[0] = min(rows.oldest_row[0], row)
    adjacency.isolate_nodes(arrays.graph, sites.free_list.slots[slot_count : sites.free_list.allocated_count[0]])
    rows.end[0], rows.removed.size[0] = row_count, removed_row_count
    sites.free_list.allocated_count[0], sites.removed.size[0] = slot_count, removed_site_count
    rows.oldest_row[0] = min(rows.oldest_row[0], row_count)


@kernel
def commit_changes(arrays: StoreArrays, retire: bool) -> int:
    """Discard the removed rows, release or `retire` the removed sites, and return the number of retired sites."""
    rows, sites = arrays.rows, arrays.sites
    removed_sites = sites.removed.items[: sites.removed.size[0]]
    adjacency.isolate_nodes(arrays.graph, removed_sites)
    pool_compaction.replenish_gap(arrays.graph)
    for site in removed_sites:
        if retire:
            stack.push_item(sites.retired, site)
        else:
            free_list.release_slot(sites.free_list, site)
    rows.removed.size[0] = sites.removed.size[0] = 0
    rows.committed_end[0], sites.committed_count[0] = rows.end[0], sites.free_list.allocated_count[0]
    sites.version[0] += 1
    if rows.end[0] > rows.live_count[0] + rows.live_count[0] // 8 + 16:
        tables.compact_rows(rows)
    return int(sites.retired.size[0])


@kernel
def release_retired_sites(sites: SiteTable, released_sites: Int32Array, retained_sites: Int32Array) -> None:
    """Release the slots of `released_sites`, and leave `retained_sites` retired. Call only between commits."""
    sites.retired.size[0] = 0
    for site in retained_sites:
        stack.push_item(sites.retired, site)
    for site in released_sites:
        free_list.release_slot(sites.free_list, site)
    sites.committed_count[0] = sites.free_list.allocated_count[0]


@kernel
def find_site(arrays: StoreArrays, point: Float64Array, rank: int) -> int:
    table = arrays.sites.by_rank
    site = table.head[get_hash_bucket(table, rank)]
    while site != NONE and not (
        arrays.space.rank[site] == rank and metric_space.has_coordinates(arrays.space, site, point)
    ):
        site = table.next[site]
    return int(site)


@kernel
def _increment_multiplicity(arrays: StoreArrays, site: int) -> None:
    sites = arrays.sites
    arrays.rows.live_count[0] += 1
    _update_edge_counts(arrays, site, 1)
    if sites.multiplicity[site] == 0:
        linked_lists.push_front(sites.by_rank, get_hash_bucket(sites.by_rank, arrays.space.rank[site]), site)
    _add_multiplicity(arrays, site, 1)


@kernel
def _add_multiplicity(arrays: StoreArrays, site: int, change: int) -> None:
    arrays.sites.multiplicity[site] += change
    if len(arrays.rows.weight) == 0:
        arrays.sites.weight[site] = arrays.sites.multiplicity[site]


@kernel
def _remove_row(arrays: StoreArrays, row: int) -> None:
    rows, sites = arrays.rows, arrays.sites
    site = rows.site[row]
    tables.unlink_row(rows, row)
    rows.site[row] = ~site
    rows.live_count[0] -= 1
    _add_multiplicity(arrays, site, -1)
    if sites.multiplicity[site] == 0:
        linked_lists.unlink_item(sites.by_rank, get_hash_bucket(sites.by_rank, arrays.space.rank[site]), site)
    _update_edge_counts(arrays, site, -1)


@kernel
def _update_edge_counts(arrays: StoreArrays, site: int, sign: int) -> None:
    """Add `sign` times the edges of one point at `site`. The site's multiplicity must exclude that point."""
    multiplicity = arrays.sites.multiplicity
    point_degree, site_degree = int(multiplicity[site]), 0
    for edge in adjacency.get_edge_range(arrays.graph, site):
        point_degree += int(multiplicity[arrays.graph.target[edge]])
        site_degree += int(multiplicity[arrays.graph.target[edge]] > 0)
    arrays.sites.point_edge_count[0] += sign * point_degree
    if multiplicity[site] == 0:
        arrays.sites.site_edge_count[0] += sign * site_degree
