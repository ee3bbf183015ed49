"""Verification of divisive dendrograms."""

import numpy as np

from incluster.algorithms.dendrogram import build_point_matrix
from incluster.algorithms.diana.divisive_tree import DivisiveTree
from incluster.algorithms.diana.merges import convert_splits_to_merges
from incluster.reference.divisive import compute_divisive_coefficient, diana
from incluster.runtime.arrays import Float64Array2D
from incluster.store.store import Store
from incluster.verification.comparison import MAX_CUBIC_REFERENCE_POINTS, find_merge_difference, get_live_points


def find_diana_difference(store: Store, split_rule: str, z: Float64Array2D, coefficient: float) -> str | None:
    weights = store.list_point_weights()
    if len(store) <= MAX_CUBIC_REFERENCE_POINTS:
        expected = diana(get_live_points(store), split_rule, store.metric, None, store.list_keys(), store.seed, weights)
    else:
        rebuilt = DivisiveTree(store)
        rebuilt.synchronize_state()
        expected = build_point_matrix(store, convert_splits_to_merges(rebuilt, split_rule))
    if difference := find_merge_difference(z, expected):
        return difference
    expected_coefficient = compute_divisive_coefficient(z, weights)
    if not np.isclose(coefficient, expected_coefficient, rtol=1e-9, atol=0):
        return f"the coefficient is {coefficient}, not {expected_coefficient}"
    return None
