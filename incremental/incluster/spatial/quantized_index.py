"""The index for high dimensions: a linear scan of byte codes, with fallbacks for data on which they prune little."""

import math
from typing import Any

import numpy as np

from incluster.metrics.embedding import Embedding
from incluster.metrics.lower_bounds import filter_pairs, has_inexact_bounds
from incluster.metrics.matrix_products import supports_products
from incluster.metrics.metric_space import MetricSpace, embed_sites
from incluster.metrics.norms import L2
from incluster.runtime.arrays import NONE, Float64Array, Float64Array2D, Int32Array, Int32Array2D
from incluster.runtime.workers import Workers
from incluster.spatial.difference_scanner import DifferenceScanner, create_difference_scanner
from incluster.spatial.float_join import create_float_join
from incluster.spatial.index import BoundRadius, CandidateSearch, SpatialIndex
from incluster.spatial.product_codes import STAGE_LENGTH
from incluster.spatial.product_quantizer import train_product_quantizer
from incluster.spatial.product_scanner import ProductScanner, create_product_scanner
from incluster.spatial.quantization import AXIS_STRIDE, BLOCK_SIZE, ScalarQuantizer
from incluster.spatial.quantizer_training import MIN_SAMPLE_SIZE, choose_sample_size, train_quantizer

_MIN_PRODUCT_DIMENSION = 2 * STAGE_LENGTH
_MAX_QUANTIZATION_OVERHEAD = 1.5
_FALSE_CANDIDATES_PER_ADD = 512
"""Rejecting this many candidates takes several times as long as retraining does per site."""
_MIN_FLOAT_JOIN_SIZE = 256
"""Fewer queries do not repay the conversion of all sites to float32."""
_SELECTIVITY_SAMPLE_SIZE, _MIN_SAMPLE_STRIDE = 16, 64
_MAX_FALSE_CANDIDATE_RATE = 0.04
"""If the codes pass a larger fraction of the distant pairs, float32 matrix products are faster."""


class QuantizedIndex(SpatialIndex):
    """The quantizer is retrained once as many sites have been added as there were at the last training.

    False candidates count toward that limit, so a quantizer that no longer fits the data is replaced early.
    """

    _scanner: DifferenceScanner | ProductScanner

    def __init__(self, embedding: Embedding, search_radius: float, workers: Workers) -> None:
        super().__init__(embedding)
        self._search_radius, self._workers = search_radius, workers
        self._adds_until_retraining = 64
        dimension = embedding.embedded_dimension
        untrained = ScalarQuantizer(embedding.norm, np.zeros(dimension), 1.0, np.zeros((dimension, AXIS_STRIDE)))
        self._scanner = create_difference_scanner(untrained, workers)

    def add_sites(self, space: MetricSpace, sites: Int32Array) -> None:
        self._adds_until_retraining -= len(sites)
        scanner = self._scanner
        if self._adds_until_retraining < 0 and len(old_sites := scanner.list_sites()) + len(sites) >= MIN_SAMPLE_SIZE:
            sites = np.concatenate([old_sites, sites])
            self._adds_until_retraining = max(len(sites), 256)
            scanner = self._train_scanner(space, sites)
        self._scanner = scanner.add_sites(space, sites)

    def remove_sites(self, sites: Int32Array) -> None:
        self._scanner.remove_sites(sites)

    def query_site_radius(self, space: MetricSpace, site: int, search_radius: float, out: Int32Array2D) -> int:
        candidate_count = self._scanner.query_site_radius(site, search_radius, out)
        return NONE if candidate_count == NONE else self._filter_pairs(space, out, candidate_count, search_radius)

    def query_radius(
        self, query_sites: Int32Array, embedded_points: Float64Array2D, search_radius: float
    ) -> CandidateSearch:
        return self._scanner.query_radius(query_sites, embedded_points, search_radius)

    def query_sites(self, space: MetricSpace, sites: Int32Array, search_radius: float) -> CandidateSearch:
        if self._should_use_float_join(space, sites, search_radius):
            all_sites = self._scanner.list_sites()
            search = create_float_join(self.embedding, space, sites, all_sites, search_radius, self._workers)
        else:
            search = super().query_sites(space, sites, search_radius)
        return self._filter_search(space, search, search_radius)

    def query_pairs(self, space: MetricSpace, search_radius: float) -> CandidateSearch:
        sites = self._scanner.list_sites()
        if self._should_use_float_join(space, sites, search_radius):
            search = create_float_join(self.embedding, space, None, sites, search_radius, self._workers)
        else:
            search = self._scanner.query_pairs(space, search_radius)
        return self._filter_search(space, search, search_radius)

    def query_point(self, space: MetricSpace, point: Any, search_radius: float) -> Int32Array:
        if isinstance(self._scanner, ProductScanner):
            return self._scanner.query_point(self.embedding.embed_point(point)[0], search_radius)
        return super().query_point(space, point, search_radius)

    def query_nearest(self, space: MetricSpace, point: Any, count: int, bound_radius: BoundRadius) -> Int32Array | None:
        if isinstance(self._scanner, ProductScanner):
            return self._scanner.narrow_nearby_search(bound_radius(self.estimate_nearest_sites(space, point, count)))
        return super().query_nearest(space, point, count, bound_radius)

    def find_nearby_sites(self, embedded_point: Float64Array, min_count: int) -> Int32Array:
        return self._scanner.find_nearby_sites(embedded_point, min_count, self._search_radius)

    def _filter_pairs(self, space: MetricSpace, pairs: Int32Array2D, candidate_count: int, search_radius: float) -> int:
        pair_count = filter_pairs(space, pairs, candidate_count, search_radius)
        self._adds_until_retraining -= (candidate_count - pair_count) // _FALSE_CANDIDATES_PER_ADD
        return pair_count

    def _filter_search(self, space: MetricSpace, search: CandidateSearch, search_radius: float) -> CandidateSearch:
        def fill_pairs(start: int, stop: int, out: Int32Array2D) -> tuple[int, int]:
            candidate_count, next_unit = search.fill_pairs(start, stop, out)
            return self._filter_pairs(space, out, candidate_count, search_radius), next_unit

        return search._replace(fill_pairs=fill_pairs)

    def _should_use_float_join(self, space: MetricSpace, query_sites: Int32Array, search_radius: float) -> bool:
        """Measure the selectivity of the codes on a few of `query_sites`."""
        is_supported = supports_products(self.embedding) and has_inexact_bounds(space)
        if not is_supported or len(query_sites) < _MIN_FLOAT_JOIN_SIZE:
            return False
        sample = query_sites[:: max(len(query_sites) // _SELECTIVITY_SAMPLE_SIZE, _MIN_SAMPLE_STRIDE)].tolist()
        pairs, false_count = np.empty((len(space.rank) + BLOCK_SIZE, 2), np.int32), 0
        for site in sample:
            candidate_count = self._scanner.query_site_radius(site, search_radius, pairs)
            false_count += candidate_count - filter_pairs(space, pairs, candidate_count, search_radius)
        return false_count > _MAX_FALSE_CANDIDATE_RATE * len(sample) * len(self._scanner.list_sites())

    def _train_scanner(self, space: MetricSpace, sites: Int32Array) -> DifferenceScanner | ProductScanner:
        """Return an empty scanner of the kind that has the lower estimated cost."""
        norm, dimension = self.embedding.norm, self.embedding.embedded_dimension
        sampled_sites = np.random.default_rng(0).permutation(sites)[: choose_sample_size(len(sites))]
        sample = embed_sites(space, sampled_sites, dimension)
        with self._workers.limit_blas_threads(), np.errstate(all="ignore"):
            if norm != L2 or dimension < _MIN_PRODUCT_DIMENSION:
                _, quantizer = train_quantizer(norm, sample, self._choose_radius(sample, 0.5))
                return create_difference_scanner(quantizer, self._workers)
            radius = self._choose_radius(sample, 1.0)
            product = train_product_quantizer(sample, radius, len(sites))
            # Wrapped codes can win only if clipping loses much, or if a few axes suffice.
            if not 2 * STAGE_LENGTH < product.cost < _MAX_QUANTIZATION_OVERHEAD * product.lossless_cost:
                cost, quantizer = train_quantizer(norm, sample, radius)
                if cost < product.cost:
                    return create_difference_scanner(quantizer, self._workers)
            return create_product_scanner(product.quantizer, self._workers)

    def _choose_radius(self, sample: Float64Array2D, factor: float) -> float:
        """Return the radius to train for. If it varies by query, use `factor` times a small distance in `sample`."""
        search_radius = self._search_radius
        if not math.isfinite(search_radius):
            distances = np.linalg.norm(sample - np.roll(sample, 1, axis=0), self.embedding.power, axis=1)
            search_radius = max(factor * float(np.quantile(distances, 0.01)), 1e-100)
        return min(max(search_radius, 1e-140), 1e160)
