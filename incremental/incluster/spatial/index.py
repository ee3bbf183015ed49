"""The interfaces of the indexes that find candidate neighbors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from incluster.metrics.embedding import Embedding
from incluster.metrics.metric_space import MetricSpace, embed_sites
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int32Array, Int32Array2D, create_int32_array

FillPairs = Callable[[int, int, Int32Array2D], tuple[int, int]]
"""`fill_pairs(start, stop, out)` writes the pairs of work units `start` to `stop`, while complete units fit in `out`.

It returns the number of pairs and the first unprocessed unit.
"""

BoundRadius = Callable[[Int32Array], float]
"""Takes some sites, and returns a search radius that contains the requested number of them, or infinity."""


class CandidateSearch(NamedTuple):
    """A search for candidate pairs, divided into independent work units. A thread takes `units_per_task` at a time."""

    fill_pairs: FillPairs
    unit_count: int
    units_per_task: int

    def iter_chunks(self, start: int, stop: int) -> Iterator[Int32Array2D]:
        """Yield the pairs of units `start` to `stop` in bounded chunks. Each chunk overwrites the previous one."""
        out = np.empty((1 << 15, 2), np.int32)
        while start < stop:
            pair_count, next_unit = self.fill_pairs(start, stop, out)
            yield out[:pair_count]
            if next_unit == start:
                out = np.empty((4 * len(out), 2), np.int32)
            start = next_unit


class NeighborIndex(ABC):
    def __init__(self, embedding: Embedding) -> None:
        self.embedding = embedding

    @abstractmethod
    def add_sites(self, space: MetricSpace, sites: Int32Array) -> None: ...

    @abstractmethod
    def remove_sites(self, sites: Int32Array) -> None: ...

    @abstractmethod
    def query_site_radius(self, space: MetricSpace, site: int, search_radius: float, out: Int32Array2D) -> int:
        """Write a pair for each site that may be within `search_radius` of `site`, including itself.

        Return the number of pairs, or `NONE` if `out` is too small.
        """

    @abstractmethod
    def query_sites(self, space: MetricSpace, sites: Int32Array, search_radius: float) -> CandidateSearch:
        """Pair each of `sites` with each site that may be within `search_radius` of it."""

    @abstractmethod
    def query_pairs(self, space: MetricSpace, search_radius: float) -> CandidateSearch:
        """Find each unordered pair of sites that may be within `search_radius` of each other."""

    @abstractmethod
    def query_point(self, space: MetricSpace, point: Any, search_radius: float) -> Int32Array:
        """Return the sites that may be within `search_radius` of `point`."""

    @abstractmethod
    def estimate_nearest_sites(self, space: MetricSpace, point: Any, min_count: int) -> Int32Array:
        """Return at least `min_count` sites, or all of them, that are likely to be near `point`."""

    def query_nearest(self, space: MetricSpace, point: Any, count: int, bound_radius: BoundRadius) -> Int32Array | None:
        """Return a superset of the `count` sites nearest to `point` and their ties, or None for all sites."""
        search_radius = bound_radius(self.estimate_nearest_sites(space, point, count))
        return self.query_point(space, point, search_radius) if search_radius < math.inf else None


class SpatialIndex(NeighborIndex):
    """An index of embedded points."""

    def query_sites(self, space: MetricSpace, sites: Int32Array, search_radius: float) -> CandidateSearch:
        return self.query_radius(sites, embed_sites(space, sites, self.embedding.embedded_dimension), search_radius)

    def query_point(self, space: MetricSpace, point: Any, search_radius: float) -> Int32Array:
        search = self.query_radius(create_int32_array(1), self.embedding.embed_point(point), search_radius)
        return np.concatenate([pairs[:, 1].copy() for pairs in search.iter_chunks(0, 1)])

    def estimate_nearest_sites(self, space: MetricSpace, point: Any, min_count: int) -> Int32Array:
        return self.find_nearby_sites(self.embedding.embed_point(point)[0], min_count)

    @abstractmethod
    def query_radius(
        self, query_sites: Int32Array, embedded_points: Float64Array2D, search_radius: float
    ) -> CandidateSearch:
        """Pair each query site with each site that may be within `search_radius` of its embedded point."""

    @abstractmethod
    def find_nearby_sites(self, embedded_point: Float64Array, min_count: int) -> Int32Array:
        """Return at least `min_count` sites, or all of them, that are likely to be near `embedded_point`."""
