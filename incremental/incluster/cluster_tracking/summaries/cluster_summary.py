"""The public result type."""

from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from incluster.metrics.sparse_rows import is_sparse_array
from incluster.runtime.arrays import Float64Array
from incluster.store.keys import Key


class ClusterSummary(NamedTuple):
    """One cluster at the time of the read. Summaries compare by value, and are not hashable.

    Attributes:
        id: The cluster's stable id.
        size: The number of members.
        weight: Their total weight.
        centroid: Their weighted mean; under haversine, their spherical mean as latitude and longitude. It is
            None under boolean metrics, `precomputed` and functions, and for points that cancel on the sphere.
            For an engine that stores sparse rows, it is a 1-d `scipy.sparse.csr_array`.
        representative: The key of the member nearest to `centroid`. Under a metric without centroids, it is the key of
            the medoid, whose weighted sum of distances to them is least. Ties go by rank, then to the least key.
            All members tie if the distance to the centroid is undefined, as for the zero vector under cosine.
        first_time: The earliest time of a member, as `Engine.get_time` returns it, or None if no member has a time.
        last_time: The latest, likewise.
    """

    id: int
    size: int
    weight: float
    centroid: Float64Array | None
    representative: Key
    first_time: float | datetime | None
    last_time: float | datetime | None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, tuple):
            return NotImplemented
        return self[:3] == other[:3] and self[4:] == other[4:] and _are_equal(self.centroid, other[3])

    def __ne__(self, other: object) -> bool:
        return not self == other


def _are_equal(centroid: Any, other: Any) -> bool:
    if is_sparse_array(centroid) and is_sparse_array(other):
        return bool(centroid.shape == other.shape and (centroid - other).count_nonzero() == 0)
    return not (is_sparse_array(centroid) or is_sparse_array(other)) and np.array_equal(centroid, other)
