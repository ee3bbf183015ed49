"""Verification of the weight of each site against the weights of its points."""

import math

import numpy as np

from incluster.store.store import Store


def find_weight_difference(store: Store) -> str | None:
    sites, weights = store.list_point_sites(), store.list_point_weights()
    if store.has_weights != (has_weights := bool((weights != 1).any())):
        return f"has_weights is {store.has_weights}, not {has_weights}"
    expected = np.bincount(sites, weights, store.site_capacity)
    if has_weights:  # A sum of more than two terms depends on their order.
        grouped_weights, ends = weights[sites.argsort()], store.multiplicity.cumsum()
        for site in np.flatnonzero(store.multiplicity > 2):
            expected[site] = math.fsum(grouped_weights[ends[site] - store.multiplicity[site] : ends[site]])
    for site in np.flatnonzero(store.site_weight != expected):
        return f"the weight of site {site} is {store.site_weight[site]}, not {expected[site]}"
    return None
