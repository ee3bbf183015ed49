"""Verification of HDBSCAN."""

from typing import Any

import numpy as np

from incluster import reference
from incluster.algorithms.hdbscan.reachability_tree import ReachabilityTree
from incluster.algorithms.hdbscan.results import condense_selection
from incluster.algorithms.hdbscan.selection import ClusterSelection
from incluster.cluster_tracking.cluster_ids import NOISE
from incluster.reference.hierarchical_density import HdbscanResult
from incluster.verification.comparison import find_partition_difference, get_live_points, is_within_reference_limit


def find_hdbscan_difference(state: ClusterSelection, parameters: dict[str, Any], actual: HdbscanResult) -> str | None:
    """`parameters` are the keyword arguments of `reference.hdbscan`."""
    store, expected = state.store, _compute_expected_result(state, parameters)
    for index in np.flatnonzero((actual.labels == NOISE) != (expected.labels == NOISE)):
        return f"{store.list_keys()[index]!r} should {'' if expected.labels[index] == NOISE else 'not '}be noise"
    if difference := find_partition_difference(store, actual.labels, expected.labels):
        return difference
    for name, values, expected_values in zip(("probability", "outlier score"), actual[1:], expected[1:], strict=True):
        for index in np.flatnonzero(values != expected_values):
            return f"the {name} of {store.list_keys()[index]!r} is {values[index]}, not {expected_values[index]}"
    return None


def _compute_expected_result(state: ClusterSelection, parameters: dict[str, Any]) -> HdbscanResult:
    store = state.store
    if is_within_reference_limit(store):
        return reference.hdbscan(
            get_live_points(store), **parameters, metric=store.metric, weights=store.list_point_weights()
        )
    rebuilt = ClusterSelection(store, ReachabilityTree(store, parameters["min_samples"]), state.options)
    rebuilt.synchronize_state()
    condensed = condense_selection(rebuilt)
    labels = rebuilt.selection.labels.label[store.list_point_sites()].astype(np.int64)
    return HdbscanResult(labels, condensed.compute_probabilities(), condensed.compute_outlier_scores())
