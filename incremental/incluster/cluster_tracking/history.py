"""What a tracker knows beyond the points, as built-in values for pickles and files.

Clusters that follow from the points need only one *representative* of each id: any key in its cluster. The dictionary
keys are part of the stored format, in which "witnesses" are the representatives. Later formats added optional keys.
"""

from typing import Any

import numpy as np

from incluster.algorithms.partition import Partitioner
from incluster.cluster_tracking.alert_log import AlertLog, SizeThresholds
from incluster.cluster_tracking.change_feed import ChangeColumns, ChangeFeed
from incluster.cluster_tracking.cluster_ids import ClusterIds
from incluster.cluster_tracking.event_log import EventLog
from incluster.cluster_tracking.id_matching import ClusterTransition
from incluster.cluster_tracking.tracker import ClusterTracker
from incluster.data_structures import stack
from incluster.events import Event, deserialize_event, serialize_event
from incluster.runtime.arrays import NONE
from incluster.store.session import Session
from incluster.store.tables import find_row

type History = dict[str, Any]


def create_tracker(session: Session, partitioner: Partitioner, closed_counters: History | None) -> ClusterTracker:
    """Return a tracker that continues the ids and sequence numbers in a result of `dump_closed_counters`."""
    tracker = ClusterTracker(session, partitioner, closed_counters["next_id"] if closed_counters else 0)
    if closed_counters:
        log, old_ids, new_ids = tracker.event_log, set(closed_counters["ids"]), tracker.ids.id_to_group.keys()
        log.start_seq, tracker.next_start_seq = closed_counters["seq"], closed_counters.get("next_start_seq", 0)
        log.append_events(ClusterTransition({}, {}, []).to_events(log.start_seq, old_ids, new_ids))
    if session.journal is not None:
        prepare_for_storage(tracker)
    return tracker


def prepare_for_storage(tracker: ClusterTracker) -> None:
    """Start the change feed if only it can restore the clusters. Call this between commits."""
    if tracker.is_history_dependent and tracker.change_feed is None:
        tracker.change_feed = tracker.create_change_feed()


def dump_closed_counters(tracker: ClusterTracker) -> History:
    last_seqs = [log.last_seq for log in (*tracker.alert_logs.values(), tracker.change_feed) if log is not None]
    return {
        "ids": list(tracker.ids.id_to_group),
        "next_id": tracker.ids.next_id,
        "seq": tracker.event_log.last_seq,
        "next_start_seq": max([tracker.next_start_seq, *(seq + 1 for seq in last_seqs)]),
    }


def get_counters(tracker: ClusterTracker) -> History:
    """Return the part of the history whose size does not depend on the number of points."""
    log, source = tracker.event_log, tracker.partitioner.label_source
    counters: History = {"next_id": tracker.ids.next_id, "start_seq": log.start_seq, "seq": log.last_seq}
    if tracker.next_start_seq:
        counters["next_start_seq"] = tracker.next_start_seq
    if tracker.alert_logs:
        counters["alerts"] = [
            {"sizes": list(sizes), "start_seq": log.start_seq, "seq": log.last_seq, "clusters": len(log.visible_ids)}
            for sizes, log in tracker.alert_logs.items()
        ]
    if tracker.change_feed is not None:
        counters["feed"] = tracker.change_feed.get_counters()
    if source is not None:
        counters["source"] = source.get_counters()
    return counters


def dump_history(tracker: ClusterTracker) -> History:
    prepare_for_storage(tracker)
    history = {**get_counters(tracker), "witnesses": find_representative_codes(tracker)}
    history["events"] = _dump_events(tracker.event_log)
    for entry, log in zip(history.get("alerts", ()), tracker.alert_logs.values(), strict=True):
        entry |= {"ids": list(log.visible_ids), "events": _dump_events(log)}
    if tracker.change_feed is not None:
        history["changes"] = tuple(tracker.change_feed.dump_changes())
    return history


def load_history(tracker: ClusterTracker, history: History) -> None:
    """Restore the result of `dump_history`, on the same points."""
    store = tracker.store
    tracker.next_start_seq = history.get("next_start_seq", 0)
    tracker.event_log.start_seq = history.get("start_seq", 0)
    tracker.event_log.append_events(list(map(deserialize_event, history["events"])))
    if "feed" in history:
        feed = tracker.change_feed = ChangeFeed(
            store, history["feed"]["min_position"], history["feed"]["max_tombstones"]
        )
        feed.load_changes(ChangeColumns(*history["changes"]), history["feed"].get("backup_seq"))
        keys, point_sites = store.list_keys(), store.list_point_sites()
        if tracker.is_history_dependent:
            sites, first_points = np.unique(point_sites, return_index=True)
            site_ids = feed.find_cluster_ids(keys)[first_points]
            tracker.restore_site_ids(sites, site_ids, history["next_id"], history["source"])
        else:
            _restore_ids_from_representatives(tracker, history)
        feed.record_labels(keys, tracker.get_site_ids(point_sites))
    else:
        _restore_ids_from_representatives(tracker, history)
    for entry in history.get("alerts", ()):
        visible_ids = tracker.ids.id_to_group.keys() & entry["ids"]
        log = AlertLog(tracker.session, SizeThresholds(*entry["sizes"]), visible_ids, entry["start_seq"])
        log.append_events(list(map(deserialize_event, entry["events"])))
        tracker.add_alert_log(log)


def find_representative_codes(tracker: ClusterTracker, groups: list[int] | None = None) -> dict[int, int]:
    """Map the id of each group (by default, of all) to the code of a recent key in it, which expires late."""
    groups = tracker.ids.list_groups().tolist() if groups is None else groups
    rows = tracker.store.rows
    codes = rows.key_code[rows.by_site.head[tracker.partition.members.head[groups]]]
    return dict(zip(tracker.ids.group_to_id[groups].tolist(), codes.tolist(), strict=True))


def find_stale_representatives(tracker: ClusterTracker, representative_codes: dict[int, int]) -> dict[int, int]:
    """After `apply_commit`, return the entries of `representative_codes` that must be set."""
    partition, group_to_id, rows = tracker.partition, tracker.ids.group_to_id, tracker.store.rows
    stale_groups = []
    for group in stack.get_items(partition.touched_groups).tolist():
        if partition.point_count.item(group):
            row = find_row(rows, representative_codes.get(group_to_id.item(group), NONE))
            if row == NONE or partition.group.item(rows.site.item(row)) != group:
                stale_groups.append(group)
    return find_representative_codes(tracker, stale_groups) if stale_groups else {}


def _dump_events(log: EventLog[Event]) -> list[list[Any]]:
    return list(map(serialize_event, log.events))


def _restore_ids_from_representatives(tracker: ClusterTracker, history: History) -> None:
    """Another machine may round a distance to the other side of a threshold.

    A group with several representatives then gets the oldest id, and a group with none gets a new id.
    """
    representative_codes, store = history["witnesses"], tracker.store
    representative_rows = store.find_rows_by_code(np.fromiter(representative_codes.values(), np.int64))
    sites, site_ids = store.rows.site[representative_rows], np.fromiter(representative_codes, np.int64)
    tracker.ids = ClusterIds.from_site_ids(tracker.partition, sites, site_ids, history["next_id"])
