"""What the condensed tree defines: stabilities, membership probabilities and outlier scores."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from incluster.algorithms.hdbscan.candidates import CandidateTable
from incluster.algorithms.hdbscan.condensed_tree import ClusterTable, SiteTable, condense_tree
from incluster.algorithms.hdbscan.merge_tree import MergeTree
from incluster.algorithms.hdbscan.segments import to_lambdas
from incluster.runtime.arrays import NONE, Float64Array, Int32Array
from incluster.runtime.jit import kernel


def compute_sizes(clusters: ClusterTable, sites: SiteTable, site_weight: Float64Array) -> Float64Array:
    """Return the weight of each cluster at its birth."""
    sizes = np.bincount(sites.cluster, site_weight[sites.site], len(clusters.parent)).astype(float)
    _accumulate_upward(clusters.parent, sizes, False)
    return sizes


def compute_stabilities(
    clusters: ClusterTable,
    sites: SiteTable,
    site_weight: Float64Array,
    compute_lambdas: Callable[[Float64Array], NDArray[Any]] = to_lambdas,
) -> NDArray[Any]:
    """Return each cluster's stability, in the arithmetic of the numbers that `compute_lambdas` returns for levels."""
    birth_lambda, parent = compute_lambdas(clusters.birth_level), clusters.parent[1:]
    sizes, stabilities = compute_sizes(clusters, sites, site_weight).astype(np.int64), np.zeros_like(birth_lambda)
    lifetimes = compute_lambdas(sites.level) - birth_lambda[sites.cluster]
    np.add.at(stabilities, sites.cluster, site_weight[sites.site].astype(np.int64) * lifetimes)
    np.add.at(stabilities, parent, sizes[1:] * (birth_lambda[1:] - birth_lambda[parent]))
    return stabilities


def is_excess_of_mass_winner(
    table: CandidateTable, tree: MergeTree, site_weight: Float64Array, site: int, level: float
) -> bool:
    """Decide in exact arithmetic whether the cluster of `site` that closes at `level` wins against its descendants."""
    # Children at an infinite level are in that cluster only if the site is small without them.
    clusters, sites = condense_tree(table, tree, site, min(level, max(table.entry_level[site], sys.float_info.max)))
    clusters.birth_level[0] = level
    stabilities = compute_stabilities(clusters, sites, site_weight, _to_fixed_point_lambdas)
    child_stabilities = np.zeros_like(stabilities)
    for cluster in range(len(stabilities) - 1, 0, -1):
        child_stabilities[clusters.parent[cluster]] += max(stabilities[cluster], child_stabilities[cluster])
    return bool(stabilities[0] >= child_stabilities[0])


def _to_fixed_point_lambdas(levels: Float64Array) -> NDArray[np.object_]:
    """Return each finite λ times 2**1126, which is an integer, as an array of Python's `int`."""
    mantissas, exponents = np.frexp(to_lambdas(levels))
    return np.asarray(np.ldexp(mantissas, 53).astype(np.int64).astype(object) << (exponents + 1073).astype(object))


def compute_probabilities(clusters: ClusterTable, sites: SiteTable, selected_cluster: Int32Array) -> Float64Array:
    """Return each site's λ as a fraction of the λ at which its `selected_cluster` ends. Noise has 0."""
    probabilities = _compute_lambda_ratios(sites.level, to_lambdas(clusters.death_level)[selected_cluster])
    return np.where(selected_cluster == NONE, 0.0, probabilities)


def compute_outlier_scores(clusters: ClusterTable, sites: SiteTable) -> Float64Array:
    """Return GLOSH: 1 minus each site's λ as a fraction of the largest λ in its last cluster and the descendants."""
    max_lambda = to_lambdas(clusters.death_level)
    _accumulate_upward(clusters.parent, max_lambda, True)
    return 1 - _compute_lambda_ratios(sites.level, max_lambda[sites.cluster])


def _compute_lambda_ratios(levels: Float64Array, max_lambdas: Float64Array) -> Float64Array:
    """The ratio is at most 1, also where both are 0 or infinite."""
    lambdas = to_lambdas(levels)
    return np.asarray(np.divide(lambdas, max_lambdas, out=np.ones(len(lambdas)), where=lambdas < max_lambdas))


@kernel
def _accumulate_upward(parent: Int32Array, values: Float64Array, takes_maximum: bool) -> None:
    for cluster in range(len(parent) - 1, 0, -1):
        value, parent_value = values[cluster], values[parent[cluster]]
        values[parent[cluster]] = max(parent_value, value) if takes_maximum else parent_value + value
