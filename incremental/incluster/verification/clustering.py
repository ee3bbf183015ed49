"""Consistency of a tracked clustering's reads with its labels."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from incluster import reference
from incluster.cluster_tracking.cluster_ids import NOISE
from incluster.cluster_tracking.summaries.cluster_summary import ClusterSummary
from incluster.cluster_tracking.summaries.time_span import get_time_by_key_code
from incluster.cluster_tracking.tracker import ClusterTracker
from incluster.metrics.centroids import has_centroids
from incluster.runtime.arrays import Int32Array, Int64Array
from incluster.store.store import Store
from incluster.store.time_conversion import restore_time
from incluster.verification.comparison import MAX_REFERENCE_POINTS


def find_size_difference(labels: Int64Array, sizes: dict[int, int]) -> str | None:
    ids, counts = np.unique(labels[labels != NOISE], return_counts=True)
    return None if sizes == dict(zip(ids.tolist(), counts.tolist(), strict=True)) else "sizes() does not count labels()"


def find_feed_difference(tracker: ClusterTracker, labels: Int64Array) -> str | None:
    if tracker.change_feed is None:
        return None
    actual = {change.key: change.cluster_id for change in tracker.change_feed.get_changes(0)}
    expected = dict(zip(tracker.store.list_keys(), labels.tolist(), strict=True))
    for key, _ in actual.items() ^ expected.items():
        return f"get_changes() has {key!r} in cluster {actual.get(key)}, not {expected.get(key)}"
    return None


def find_summary_difference(
    store: Store, labels: Int64Array, summarize_cluster: Callable[[int], ClusterSummary]
) -> str | None:
    """The reference medoid takes quadratic time, so it is skipped for a cluster above `MAX_REFERENCE_POINTS`."""
    rows_by_id = defaultdict(list)
    for id, row in zip(labels.tolist(), store.list_live_rows().tolist(), strict=True):
        rows_by_id[id].append(row)
    for id, rows in rows_by_id.items():
        if id != NOISE and (has_centroids(store.metric) or len(rows) <= MAX_REFERENCE_POINTS):
            actual, expected = summarize_cluster(id), compute_reference_summary(store, id, np.array(rows, np.int32))
            if actual != expected:
                return f"summarize_cluster({id}) is {actual}, not {expected}"
    return None


def compute_reference_summary(store: Store, id: int, rows: Int32Array) -> ClusterSummary:
    points, keys = store.get_site_points(store.rows.site[rows]), store.get_row_keys(rows)
    times = [restore_time(get_time_by_key_code(store, code)) for code in store.rows.key_code[rows].tolist()]
    weights = store.get_row_weights(rows)
    return ClusterSummary(
        id, *reference.summarize_cluster(points, store.metric, None, keys, store.seed, times, weights)
    )
