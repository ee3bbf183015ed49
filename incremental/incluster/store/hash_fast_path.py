"""The fused single-point insert of `insert_fast_path`, under `bit_hamming`."""

import numpy as np

from incluster.metrics.base import Points
from incluster.metrics.embedding import Embedding
from incluster.runtime.arrays import NONE, Float64Array2D, Int32Array2D, Int64Array
from incluster.runtime.jit import kernel
from incluster.spatial import multi_index_hash
from incluster.spatial.multi_index_hash import HashTables, MultiIndexHash
from incluster.store.insert_fast_path import INSERTED, NEEDS_SLOW_PATH, FastPathContext, add_point, connect_site
from incluster.store.mutations import StoreArrays


class FusedHashIndex(MultiIndexHash):
    def __init__(self, embedding: Embedding, search_radius: float) -> None:
        super().__init__(embedding, search_radius)
        self._point_buffer = np.empty((1, embedding.dimension))

    def insert_point(
        self, arrays: StoreArrays, context: FastPathContext, point: Points, code: Int64Array
    ) -> tuple[int, bool]:
        """Return the outcome of `insert_fast_path.insert_point`, and whether this index is still consistent."""
        return _insert_point(arrays, self.tables, context, point.view(np.int32), self._point_buffer, code)


@kernel
def _insert_point(
    arrays: StoreArrays,
    tables: HashTables,
    context: FastPathContext,
    halves: Int32Array2D,
    point: Float64Array2D,
    code: Int64Array,
) -> tuple[int, bool]:
    """`halves` is a view of the integers. Their coordinates, as of `split_integers`, are written to `point`."""
    if len(tables.code) < len(arrays.sites.multiplicity):
        return NEEDS_SLOW_PATH, True
    for axis in range(point.shape[1]):
        point[0, axis] = np.uint32(halves[0, axis])
    start, stop = add_point(arrays, context, point, code)
    if start == stop:
        return NEEDS_SLOW_PATH if start == NONE else INSERTED, True
    site = int(arrays.sites.free_list.slots[start])
    if not multi_index_hash.add_sites(tables, arrays.space, arrays.sites.free_list.slots[start:stop]):
        return site, False
    pair_count = multi_index_hash.query_site_radius(tables, site, context.search_radius, context.edge_buffer.pairs)
    return connect_site(arrays, context, site, pair_count), True
