"""A prefix of a farthest-first order, and the two comparisons that define the order."""

from typing import NamedTuple

import numpy as np

from incluster.metrics.metric_space import MetricSpace, site_precedes
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, create_int32_array
from incluster.runtime.jit import kernel


class Heads(NamedTuple):
    site: Int32Array
    radius: Float64Array


class HeadClustering(NamedTuple):
    heads: Heads
    head_index: Int32Array  # Per site, the index of its nearest head. A head has its own index.
    radius: float  # The greatest distance from a site to its nearest head.


def create_heads(start_sites: Int32Array, count: int) -> Heads:
    """Return `count` heads, of which those after `start_sites` are `NONE`."""
    heads = Heads(create_int32_array(count, NONE), np.full(count, np.inf))
    heads.site[: len(start_sites)] = start_sites[:count]
    return heads


def build_inverse_index(space: MetricSpace, heads: Int32Array) -> Int32Array:
    """Return, per site, its index in `heads`, or 0 if it is not listed."""
    inverse = create_int32_array(len(space.rank))
    inverse[heads] = np.arange(len(heads))
    return inverse


def find_lowest_rank_site(space: MetricSpace, sites: Int32Array) -> Int32Array:
    """Return an array with the site of lowest rank, which is empty if `sites` is."""
    lowest = sites[:1].copy()
    _scan_lowest_rank(space, sites, lowest)
    return lowest


@kernel
def is_farther(space: MetricSpace, a: int, a_distance: float, b: int, b_distance: float) -> bool:
    return a_distance > b_distance or (a_distance == b_distance and a_distance >= 0 and site_precedes(space, a, b))


@kernel
def is_nearer(space: MetricSpace, a: int, a_distance: float, b: int, b_distance: float) -> bool:
    return b == NONE or a_distance < b_distance or (a_distance == b_distance and site_precedes(space, a, b))


@kernel
def _scan_lowest_rank(space: MetricSpace, sites: Int32Array, out: Int32Array) -> None:
    for site in sites:
        if site_precedes(space, site, out[0]):
            out[0] = site
