"""The similarity join that finds the ε-edges of new sites: exact distances filter the candidates of an index."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from incluster.errors import LimitError
from incluster.metrics.base import Metric, Points
from incluster.metrics.metric_space import MetricSpace, compute_compiled_distance
from incluster.runtime.arrays import Float64Array, Int32Array, Int32Array2D
from incluster.runtime.jit import kernel
from incluster.runtime.workers import Workers
from incluster.spatial.index import NeighborIndex

_SAMPLE_PAIR_COUNT = 2000
_BRUTE_FORCE_SITES_PER_TASK = 64


class EdgeList(NamedTuple):
    pairs: Int32Array2D
    lengths: Float64Array


def allocate_edge_list(capacity: int) -> EdgeList:
    return EdgeList(np.empty((capacity, 2), np.int32), np.empty(capacity))


class EdgeLimitError(LimitError):
    """A read needs every edge, but the graph exceeds `max_edges`."""


class EpsGraphConfig(NamedTuple):
    """Sites at a distance below `eps` are adjacent, and the store holds at most `max_edges` edges."""

    eps: float
    max_edges: int

    def create_limit_error(self) -> EdgeLimitError:
        return EdgeLimitError(
            f"this read needs every edge, but with eps={self.eps:g} the graph has more than "
            f"max_edges={self.max_edges:,} edges",
            advice="lower eps (see suggest_eps), raise max_edges, or remove points",
            parameter="max_edges",
        )


class EdgeBudgetError(Exception):
    """A search has found more edges than its budget."""


@kernel(nogil=True)
def filter_edges(space: MetricSpace, pairs: Int32Array2D, pair_count: int, eps: float, lengths: Float64Array) -> int:
    """Move the edges among the first `pair_count` candidate pairs to the front, and return their number."""
    edge_count = 0
    for pair in range(pair_count):  # A separate loop, so that the distances have no data dependency on each other.
        source, target = pairs[pair, 0], pairs[pair, 1]
        lengths[pair] = np.inf if source == target else compute_compiled_distance(space, source, target)
    for pair in range(pair_count):
        length = lengths[pair]
        pairs[edge_count, 0], pairs[edge_count, 1], lengths[edge_count] = pairs[pair, 0], pairs[pair, 1], length
        edge_count += length < eps
    return edge_count


class BulkEdgeSearch(NamedTuple):
    """Finds the edges of many new sites, and raises `EdgeBudgetError` as soon as they exceed `remaining_budget`."""

    graph_config: EpsGraphConfig
    remaining_budget: int
    workers: Workers

    def search_index(
        self, index: NeighborIndex, space: MetricSpace, new_sites: Int32Array, old_site_count: int
    ) -> list[EdgeList]:
        search_radius = index.embedding.to_search_radius(self.graph_config.eps)
        is_self_join = 2 * len(new_sites) > old_site_count
        if is_self_join:
            search = index.query_pairs(space, search_radius)
        else:
            search = index.query_sites(space, new_sites, search_radius)
        is_new = np.zeros(len(space.rank), bool)
        if old_site_count:
            is_new[new_sites] = True

        def iter_edges(start: int, stop: int) -> Iterator[EdgeList]:
            for pairs in search.iter_chunks(start, stop):
                if old_site_count:
                    # A self-join also finds pairs of old sites. A radius query finds each pair of new sites twice.
                    source, target = pairs.T
                    keep = is_new[source] | is_new[target] if is_self_join else ~is_new[target] | (source < target)
                    pairs = pairs[keep]
                yield self._filter_candidates(space, pairs)

        return self._collect_edges(iter_edges, search.unit_count, search.units_per_task, self.workers)

    def search_brute_force(
        self, metric: Metric, sites: Int32Array, points: Points, old_site_count: int
    ) -> list[EdgeList]:
        """Compare each new site with all before it. The first `old_site_count` of `sites` are the old ones."""

        def iter_edges(start: int, stop: int) -> Iterator[EdgeList]:
            for index in range(old_site_count + start, old_site_count + stop):
                distances = metric.compute_distances(points[index], points[:index])
                neighbors = np.flatnonzero(distances < self.graph_config.eps)
                pairs = np.column_stack([sites[neighbors], np.full(len(neighbors), sites[index])])
                yield EdgeList(pairs, distances[neighbors])

        workers = self.workers if metric.thread_safe else self.workers._replace(thread_count=1)
        return self._collect_edges(iter_edges, len(sites) - old_site_count, _BRUTE_FORCE_SITES_PER_TASK, workers)

    def _filter_candidates(self, space: MetricSpace, candidates: Int32Array2D) -> EdgeList:
        lengths = np.empty(len(candidates))
        count = filter_edges(space, candidates, len(candidates), self.graph_config.eps, lengths)
        return EdgeList(candidates[:count].copy(), lengths if count == len(lengths) else lengths[:count].copy())

    def _collect_edges(
        self,
        iter_edges: Callable[[int, int], Iterable[EdgeList]],
        unit_count: int,
        units_per_task: int,
        workers: Workers,
    ) -> list[EdgeList]:
        edge_count = 0

        def collect_range(start: int, stop: int) -> list[EdgeList]:
            nonlocal edge_count
            chunks = []
            for chunk in iter_edges(start, stop):
                chunks.append(chunk)
                edge_count += len(chunk.lengths)
                if edge_count > self.remaining_budget:
                    raise EdgeBudgetError
            return chunks

        return [chunk for chunks in workers.map_ranges(collect_range, unit_count, units_per_task) for chunk in chunks]

    def check_estimated_edge_count(self, space: MetricSpace, new_sites: Int32Array) -> None:
        """Raise early if a random sample of pairs exceeds the budget. The false-positive rate is below 10⁻²⁰."""
        mean_count = _SAMPLE_PAIR_COUNT * self.remaining_budget / (len(new_sites) ** 2 / 2)
        max_sampled_edges = mean_count + 10 * math.sqrt(mean_count) + 32  # By Bernstein's inequality.
        if max_sampled_edges < _SAMPLE_PAIR_COUNT and len(new_sites) > _SAMPLE_PAIR_COUNT:
            sampled_pairs = np.random.default_rng(0).choice(new_sites, (_SAMPLE_PAIR_COUNT, 2))
            if len(self._filter_candidates(space, sampled_pairs).lengths) > max_sampled_edges:
                raise EdgeBudgetError
