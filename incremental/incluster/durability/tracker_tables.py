"""The tables of one tracked view, which hold its `cluster_tracking.history`.

The view's *summary* in the state row has the counters. A commit writes what lies between two summaries.
"""

import hashlib
from functools import lru_cache
from typing import Any, NamedTuple

from incluster.cluster_tracking import history
from incluster.cluster_tracking.alert_log import AlertLog
from incluster.cluster_tracking.history import History
from incluster.cluster_tracking.tracker import ClusterTracker
from incluster.durability import change_log_table
from incluster.durability.database import Database
from incluster.durability.event_table import read_events, write_events
from incluster.durability.json_codec import copy_json_value, encode_json
from incluster.events import list_event_ids
from incluster.views.collection import StoredView
from incluster.views.view import ViewSpec


class TrackerTables(NamedTuple):
    """What the file has of `tracker`."""

    tracker: ClusterTracker
    representative_codes: dict[int, int]  # Key codes, by cluster id.
    summary: History


class TrackerChanges(NamedTuple):
    """The planned effect of a commit on `TrackerTables`."""

    old: TrackerTables | None  # None if the tables must be created.
    delta: TrackerTables  # It has only the representatives that change.
    removed_ids: list[int]


@lru_cache
def get_table_suffix(spec: ViewSpec) -> str:
    """Return the suffix of the view's table names, which is also its key in the state row."""
    if spec.name == "components":
        return str(spec.arguments[0])
    return hashlib.sha256(encode_json(spec)).hexdigest()[:16]


def read_stored_view(database: Database, suffix: str, summary: History) -> StoredView:
    ids, codes = _read_clusters(database, f"clusters_{suffix}", summary)
    stored = {**summary, "witnesses": dict(zip(ids, map(int, codes), strict=True))}
    stored["events"] = read_events(database, f"events_{suffix}", summary)
    stored["alerts"] = [_read_alerts(database, suffix, counters) for counters in summary.get("alerts", ())]
    if feed := summary.get("feed"):
        table = f"changes_{suffix}"
        stored["changes"] = change_log_table.read_changes(database, table, feed["seq"], feed["min_position"])
    name, arguments = summary.get("spec", ("components", [suffix]))
    return name, arguments, stored


def find_current_tables(tracker: ClusterTracker, stored: History) -> TrackerTables | None:
    """Describe the tables from which `tracker` was restored. If its ids differ, they must be rewritten: return None."""
    if tracker.ids.id_to_group.keys() != stored["witnesses"].keys():
        return None
    summary = {"seq": stored["seq"], "alerts": stored["alerts"], "feed": stored.get("feed")}
    return TrackerTables(tracker, stored["witnesses"], summary)


def has_all_logs(tables: TrackerTables) -> bool:
    tracker, summary = tables.tracker, tables.summary
    feed, stored_feed = tracker.change_feed, summary.get("feed")
    has_feed = feed is None or (stored_feed is not None and stored_feed.get("backup_seq") == feed.backup_seq)
    return has_feed and _get_alert_seqs(summary).keys() == set(map(_identify_log, tracker.alert_logs.values()))


def plan_changes(spec: ViewSpec, tracker: ClusterTracker, old: TrackerTables | None, is_backup: bool) -> TrackerChanges:
    summary = {"clusters": len(tracker.ids.id_to_group), **history.get_counters(tracker)}
    if is_backup and "feed" in summary:
        summary["feed"].setdefault("backup_seq", summary["feed"]["seq"])
    if spec.name != "components":
        summary["spec"] = _serialize_spec(spec)
    if old is None:
        return TrackerChanges(None, TrackerTables(tracker, history.find_representative_codes(tracker), summary), [])
    representative_codes = history.find_stale_representatives(tracker, old.representative_codes)
    return TrackerChanges(old, TrackerTables(tracker, representative_codes, summary), tracker.list_removed_ids())


def write_changes(database: Database, suffix: str, changes: TrackerChanges) -> None:
    old, (tracker, representative_codes, summary), removed_ids = changes
    old_summary, table = old.summary if old else {}, f"clusters_{suffix}"
    if old is None:
        drop_tables(database, suffix)
        database.create_table(table)
    database.delete_rows(table, removed_ids)
    if representative_codes:
        database.upsert_rows(table, ((id, b"%d" % code) for id, code in representative_codes.items()))
    if summary["seq"] != old_summary.get("seq"):
        write_events(database, f"events_{suffix}", tracker.event_log, old_summary.get("seq"))
    if summary.get("alerts") != old_summary.get("alerts"):
        stored_seqs = _get_alert_seqs(old_summary)
        for min_size, exit_size, _ in stored_seqs.keys() - _get_alert_seqs(summary).keys():
            drop_tables(database, f"{min_size}_{exit_size}_{suffix}")
        for log in tracker.alert_logs.values():
            _write_alerts(database, suffix, log, stored_seqs.get(_identify_log(log)))
    if (feed := tracker.change_feed) is not None:
        stored_seq = (old_summary.get("feed") or {}).get("seq")
        if feed.last_seq != stored_seq:
            change_log_table.write_changes(database, f"changes_{suffix}", feed, stored_seq)


def drop_tables(database: Database, suffix: str) -> None:
    for table in database.list_tables():
        if table.endswith(f"_{suffix}"):
            database.drop_table(table)


def apply_changes(changes: TrackerChanges) -> TrackerTables:
    """Return the tables after `changes`. It reuses the old tables' dict, and is idempotent."""
    old, delta, removed_ids = changes
    if old is None:
        return delta
    for id in removed_ids:
        old.representative_codes.pop(id, None)
    old.representative_codes.update(delta.representative_codes)
    return TrackerTables(delta.tracker, old.representative_codes, delta.summary)


@lru_cache
def _serialize_spec(spec: ViewSpec) -> Any:
    return copy_json_value(_convert_tuples_to_lists(spec))


def _convert_tuples_to_lists(value: Any) -> Any:
    return list(map(_convert_tuples_to_lists, value)) if isinstance(value, tuple) else value


def _read_clusters(database: Database, table: str, counters: History) -> tuple[list[int], list[bytes]]:
    ids, bodies = database.read_table(table)
    if len(ids) != counters["clusters"]:
        raise database.create_corruption_error("cluster ids or events are missing")
    return ids, bodies


def _identify_log(log: AlertLog) -> tuple[int, ...]:
    """A log that is discarded and started again has another `start_seq`."""
    return *log.thresholds, log.start_seq


def _get_alert_seqs(summary: History) -> dict[tuple[int, ...], int]:
    return {(*counters["sizes"], counters["start_seq"]): counters["seq"] for counters in summary.get("alerts", ())}


def _read_alerts(database: Database, suffix: str, counters: History) -> History:
    suffix = "{}_{}_{}".format(*counters["sizes"], suffix)
    ids, _ = _read_clusters(database, f"clusters_{suffix}", counters)
    return {**counters, "ids": ids, "events": read_events(database, f"events_{suffix}", counters)}


def _write_alerts(database: Database, suffix: str, log: AlertLog, stored_seq: int | None) -> None:
    if log.last_seq == stored_seq:
        return
    suffix = "{}_{}_{}".format(*log.thresholds, suffix)
    table, events = f"clusters_{suffix}", write_events(database, f"events_{suffix}", log, stored_seq)
    if stored_seq is None:
        database.create_table(table)
    # Each cluster that appears or disappears is named in an event.
    ids = log.visible_ids if stored_seq is None else {id for event in events for id in list_event_ids(event)}
    database.delete_rows(table, list(ids - log.visible_ids))
    database.upsert_rows(table, ((id, b"") for id in ids & log.visible_ids))
