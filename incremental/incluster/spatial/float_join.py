"""A similarity join by float32 matrix products, for data on which no byte code prunes."""

import numpy as np

from incluster.metrics.embedding import Embedding
from incluster.metrics.matrix_products import CenteredVectors, ProductTile, fit_vectors, iterate_product_tiles
from incluster.metrics.metric_space import MetricSpace
from incluster.runtime.arrays import NONE, Int32Array, Int32Array2D
from incluster.runtime.jit import kernel
from incluster.runtime.workers import Workers
from incluster.spatial.index import CandidateSearch
from incluster.spatial.tiled_join import create_unit_search

_TILE_SHAPE = 512, 1024


def create_float_join(
    embedding: Embedding,
    space: MetricSpace,
    query_sites: Int32Array | None,
    sites: Int32Array,
    search_radius: float,
    workers: Workers,
) -> CandidateSearch:
    """Pair each of `query_sites`, a subset of the ascending `sites`, with those that may be within `search_radius`.

    If `query_sites` is None, find each unordered pair of `sites` once.
    """
    vectors, is_self_join = fit_vectors(embedding, space, sites), query_sites is None
    rows = sites.searchsorted(sites if query_sites is None else query_sites).astype(np.int32)
    radius, tile_height = search_radius * vectors.scale, _TILE_SHAPE[0]

    def fill_unit(unit: int, out: Int32Array2D) -> int:
        unit_rows, pair_count = rows[unit * tile_height : (unit + 1) * tile_height], 0
        column_count = unit_rows.item(-1) + 1 if is_self_join else len(sites)
        with workers.limit_blas_threads():
            for tile in iterate_product_tiles(vectors, unit_rows, column_count, _TILE_SHAPE):
                count = _emit_pairs(vectors, tile, radius, is_self_join, out[pair_count:])
                if count == NONE:
                    return NONE
                pair_count += count
        out[:pair_count] = sites[out[:pair_count]]
        return pair_count

    unit_count = -(-len(rows) // tile_height)
    return create_unit_search(fill_unit, unit_count, unit_count)  # One task, since BLAS has its own threads.


@kernel(nogil=True)
def _emit_pairs(
    vectors: CenteredVectors, tile: ProductTile, radius: float, is_self_join: bool, out: Int32Array2D
) -> int:
    """Write the pairs of `tile` that may be within `radius`. Return their number, or `NONE` if `out` is too small."""
    pair_count, squared_norms, width = 0, vectors.squared_norm_lower[tile.column_start :], tile.products.shape[1]
    for index, row in enumerate(tile.rows):
        if pair_count + width > len(out):
            return NONE
        limit = radius * radius - vectors.squared_norm_lower[row]
        for column in range(min(width, row - tile.column_start) if is_self_join else width):
            if squared_norms[column] - 2 * np.float64(tile.products[index, column]) <= limit:
                out[pair_count, 0], out[pair_count, 1] = row, tile.column_start + column
                pair_count += 1
    return pair_count
