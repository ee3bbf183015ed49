"""Verification of DBSCAN."""

import numpy as np
from numpy.typing import NDArray

from incluster import reference
from incluster.algorithms.dbscan.maintainer import DbscanMaintainer
from incluster.algorithms.partition import build_partition
from incluster.cluster_tracking.cluster_ids import NOISE
from incluster.runtime.arrays import Int64Array
from incluster.store.store import Store
from incluster.verification.comparison import find_partition_difference, get_live_points, is_within_reference_limit


def find_dbscan_difference(
    store: Store, eps: float, min_samples: int, labels: Int64Array, core_mask: NDArray[np.bool]
) -> str | None:
    expected_labels, expected_core_mask = _compute_expected_result(store, eps, min_samples)
    for description, actual, expected in (
        ("a core point", core_mask, expected_core_mask),
        ("noise", labels == NOISE, expected_labels == NOISE),
    ):
        for index in np.flatnonzero(actual != expected):
            return f"{store.list_keys()[index]!r} should {'' if expected[index] else 'not '}be {description}"
    return find_partition_difference(store, labels, expected_labels)


def _compute_expected_result(store: Store, eps: float, min_samples: int) -> tuple[Int64Array, NDArray[np.bool]]:
    if is_within_reference_limit(store):
        points, keys = get_live_points(store), store.list_keys()
        return reference.dbscan(
            points, eps, min_samples, store.metric, None, keys, store.seed, store.list_point_weights()
        )
    maintainer, sites = DbscanMaintainer(store, min_samples), store.list_point_sites()
    partition, _ = build_partition(store, maintainer.create_partitioner())
    return partition.group[sites].astype(np.int64), maintainer.get_state(partition).is_core[sites].astype(bool)
