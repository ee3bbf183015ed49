"""Recomputation of the merges whose squared heights underflow float64.

Those merges come first, and form groups of nearly equal sites. Underflow can reorder the merges within a group, but
cannot change its members. So each group is clustered again separately, scaled by a power of two.
"""

from collections.abc import Callable

import numpy as np

from incluster.algorithms.agglomerative.methods import LinkageMethod
from incluster.algorithms.dendrogram import Merges
from incluster.metrics import python_callback
from incluster.metrics.formulas import EUCLIDEAN, MINKOWSKI, PYTHON_METRIC, TINY_DISTANCE
from incluster.metrics.metric_space import MetricSpace
from incluster.metrics.underflow import ScaledSites
from incluster.runtime.arrays import Float64Array, Int32Array
from incluster.store.store import Store

_DISTANCE_EXPONENT = 620
"""Scaled by this power of two, the smallest positive float64 exceeds `TINY_DISTANCE`."""

MergeFunction = Callable[[MetricSpace, Int32Array, Float64Array], Merges]
"""Takes a space, a subset of its sites and the weights of all sites. Returns the merges of the subset."""


def may_underflow(space: MetricSpace, method: LinkageMethod, heights: Float64Array) -> bool:
    """Return whether `heights`, in merge order, start below `TINY_DISTANCE` and the method or a bound squares them."""
    uses_squares = space.kind in (EUCLIDEAN, MINKOWSKI) or method.has_centroids
    return uses_squares and len(heights) > 0 and heights.item(0) < TINY_DISTANCE


def recompute_tiny_merges(store: Store, method: LinkageMethod, merges: Merges, merge_sites: MergeFunction) -> Merges:
    tiny_count = int(np.maximum.accumulate(merges.height).searchsorted(TINY_DISTANCE))
    groups = _group_sites(merges.first[:tiny_count], merges.second[:tiny_count])
    sequences = [_merge_group(store, method, sites, merge_sites) for sites in groups]
    # Independent greedy sequences interleave by their running maxima, even if heights are not monotonic.
    running_maxima = np.concatenate([np.maximum.accumulate(sequence.height) for sequence in sequences])
    order = np.append(running_maxima.argsort(kind="stable"), np.arange(tiny_count, len(merges.height)))
    sequences.append(Merges(merges.first[tiny_count:], merges.second[tiny_count:], merges.height[tiny_count:]))
    return Merges(*(np.concatenate(field)[order] for field in zip(*sequences, strict=True)))


def _group_sites(first_sites: Int32Array, second_sites: Int32Array) -> list[Int32Array]:
    from scipy.cluster.hierarchy import DisjointSet

    groups = DisjointSet(np.union1d(first_sites, second_sites).tolist())
    for first, second in zip(first_sites.tolist(), second_sites.tolist(), strict=True):
        groups.merge(first, second)
    return [np.array(sorted(group), np.int32) for group in groups.subsets()]


def _merge_group(store: Store, method: LinkageMethod, sites: Int32Array, merge_sites: MergeFunction) -> Merges:
    space, weights = store.space, store.site_weight
    if method.has_centroids and space.kind == EUCLIDEAN:
        scaled = ScaledSites(space, sites)
        merges = merge_sites(scaled.space, np.arange(len(sites), dtype=np.int32), weights[sites])
        return Merges(sites[merges.first], sites[merges.second], np.ldexp(merges.height, -scaled.exponent))
    # Scaling the distances, rather than the coordinates, preserves the metric's rounding and therefore its ties.
    provider = _ScaledDistanceProvider(store)
    scaled_space = space._replace(kind=PYTHON_METRIC, callback_handle=python_callback.register_provider(provider))
    merges = merge_sites(scaled_space, sites, weights)
    return merges._replace(height=np.ldexp(merges.height, -_DISTANCE_EXPONENT))


class _ScaledDistanceProvider:
    def __init__(self, store: Store) -> None:
        self._store = store

    def compute_site_distances(self, site: int, others: Int32Array) -> Float64Array:
        return np.ldexp(self._store.compute_site_distances(site, others), _DISTANCE_EXPONENT)
