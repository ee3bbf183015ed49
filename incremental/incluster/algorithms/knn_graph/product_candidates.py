"""The nearest candidates of many sites at once, by the lower bounds that float32 matrix products give."""

from typing import NamedTuple

import numpy as np

from incluster.algorithms.knn_graph.packed_keys import pack_key, unpack_reduced_distance
from incluster.metrics.matrix_products import CenteredVectors, iterate_product_tiles
from incluster.runtime.arrays import Float32Array2D, Float64Array, Int32Array, Int64Array2D
from incluster.runtime.jit import kernel

_TILE_SHAPE = 512, 512
_CHUNK_SIZE = 32


class _Collector(NamedTuple):
    # Per site, which is a row of the vectors.
    keys: Int64Array2D
    label: Int32Array
    floor: Float64Array
    squared_norm: Float64Array
    threshold: Float64Array  # The site's list accepts only lower bounds below this.


def collect_candidates(
    vectors: CenteredVectors, query_sites: Int32Array, keys: Int64Array2D, label: Int32Array, floor: Float64Array
) -> None:
    """Write the lowest keys of each query site, among the sites that have another `label`, to its row of `keys`.

    A key holds a lower bound on a scaled squared distance, raised to the `floor` of both sites. A short row is padded
    with its own site.
    """
    site_count = len(keys)
    collector = _Collector(keys, label, floor, vectors.squared_norm_lower, np.full(site_count, -np.inf))
    _clear_lists(collector, query_sites)
    # One product serves both of its sites, so filling half of the lists costs as much as filling all.
    is_symmetric = 2 * len(query_sites) > site_count
    rows = np.arange(site_count, dtype=np.int32) if is_symmetric else query_sites
    for tile in iterate_product_tiles(vectors, rows, site_count, _TILE_SHAPE, is_symmetric):
        updates_columns = is_symmetric and tile.column_start > tile.row_start
        _collect_tile(collector, tile.rows, tile.column_start, tile.products, updates_columns)


@kernel
def _clear_lists(collector: _Collector, query_sites: Int32Array) -> None:
    for site in query_sites:
        collector.keys[site], collector.threshold[site] = pack_key(np.inf, site), np.inf


@kernel
def _collect_tile(
    collector: _Collector, row_sites: Int32Array, column_start: int, products: Float32Array2D, updates_columns: bool
) -> None:
    """Insert the pairs of one tile into the lists of their rows, and of their columns too if `updates_columns`."""
    labels, squared_norms, thresholds = collector.label, collector.squared_norm, collector.threshold
    for row in range(len(row_sites)):
        site = row_sites[row]
        for start in range(0, products.shape[1], _CHUNK_SIZE):
            chunk, first_site = products[row, start : start + _CHUNK_SIZE], column_start + start
            chunk_norms, chunk_thresholds = squared_norms[first_site:], thresholds[first_site:]
            chunk_labels, has_candidate = labels[first_site:], False
            for lane in range(len(chunk)):  # This loop is branchless, so that it is vectorized.
                lower_bound = squared_norms[site] + chunk_norms[lane] - 2 * np.float64(chunk[lane])
                is_external = chunk_labels[lane] != labels[site]
                is_column_candidate = updates_columns & (lower_bound < chunk_thresholds[lane])
                has_candidate |= is_external & ((lower_bound < thresholds[site]) | is_column_candidate)
            for lane in range(len(chunk) if has_candidate else 0):
                lower_bound = squared_norms[site] + chunk_norms[lane] - 2 * np.float64(chunk[lane])
                is_external = chunk_labels[lane] != labels[site]
                if lower_bound < thresholds[site] and is_external:
                    _insert_candidate(collector, site, first_site + lane, lower_bound)
                if updates_columns and lower_bound < chunk_thresholds[lane] and is_external:
                    _insert_candidate(collector, first_site + lane, site, lower_bound)


@kernel
def _insert_candidate(collector: _Collector, site: int, candidate: int, lower_bound: float) -> None:
    keys = collector.keys[site]
    key = pack_key(max(lower_bound, collector.floor[site], collector.floor[candidate]), candidate)
    for list_index in range(len(keys)):
        keys[list_index], key = min(keys[list_index], key), max(keys[list_index], key)
    collector.threshold[site] = unpack_reduced_distance(keys[len(keys) - 1])
