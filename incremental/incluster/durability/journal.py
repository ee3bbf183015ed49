"""Keeps a database file equal to an engine, one commit at a time."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from incluster.cluster_tracking.history import prepare_for_storage
from incluster.cluster_tracking.tracker import ClusterTracker
from incluster.durability import json_codec, point_table, tracker_tables
from incluster.durability.database import Database
from incluster.durability.point_table import BlockLayout
from incluster.durability.tracker_tables import TrackerChanges, TrackerTables, get_table_suffix
from incluster.errors import InputError
from incluster.settings import Settings
from incluster.store import snapshot
from incluster.store.session import Session
from incluster.views.collection import StoredView, list_closed_views, list_open_views, restore_spec
from incluster.views.view import ViewSpec


class StoredContents(NamedTuple):
    """A file's contents when it was opened. `store`, `views` and `closed_views` are as in an engine's pickle."""

    settings: dict[str, Any]
    store: dict[str, Any]
    views: list[StoredView]
    closed_views: list[StoredView]
    layout: BlockLayout


class _CommitPlan(NamedTuple):
    version: int
    state: bytes
    point_changes: point_table.PointChanges
    tracker_changes: dict[ViewSpec, TrackerChanges]
    closed_views: list[StoredView]


@contextmanager
def open_database(path: Path, durability: str, read_only: bool) -> Iterator[Database]:
    """Yield the database, and close it only if the block raises."""
    if durability not in ("process", "power"):
        raise InputError(f"durability must be 'process' or 'power', not {durability!r}")
    database = Database(path, "read_only" if read_only else "power" if durability == "power" else "process")
    try:
        yield database
    except BaseException:
        database.close()
        raise


def read_contents(database: Database, given_settings: Mapping[str, Any]) -> StoredContents | None:
    """Return None for a new file. Raise `InputError` if `given_settings` differ from the file's."""
    contents = None
    if database.state is not None:
        settings, state = json_codec.decode_json_rows([database.read_single_row("settings"), database.state])
        json_codec.require_stored_settings(database.path, settings, given_settings)
        layout, points = point_table.read_stored_points(database, state)
        views = [tracker_tables.read_stored_view(database, *entry) for entry in state["views"].items()]
        has_closed_views = state.get("closed_views")
        closed_views = json_codec.decode_json(database.read_single_row("closed_views")) if has_closed_views else []
        contents = StoredContents(settings, {**state, **points}, views, closed_views, layout)
    database.end_read_transaction()
    return contents


def attach_journal(
    database: Database, session: Session, settings: Settings, contents: StoredContents | None
) -> Journal:
    """Record each later commit of `session`, which has already loaded `contents`."""
    journal = session.journal = Journal(database, session, settings, contents)
    session.writer.copy_value = json_codec.copy_json_value
    return journal


def write_backup(session: Session, settings: Settings, path: Path) -> None:
    """Write the entire engine to `path` atomically."""
    all_attrs = (metadata.attrs for metadata in session.store.metadata.by_code.values())
    json_codec.copy_json_value([session.offset, *all_attrs])  # Refuses what JSON would change.
    for _, tracker in _iter_trackers(session):
        prepare_for_storage(tracker)
    with closing(Database(path, "backup")) as database:
        database.end_read_transaction()
        Journal(database, session, settings, None).record_commit()


def _iter_trackers(session: Session) -> Iterator[tuple[ViewSpec, ClusterTracker]]:
    for view in list_open_views(session):
        if tracker := view.get_cluster_tracker():
            yield view.spec, tracker


class Journal:
    """Each commit is planned, written and then confirmed, so that a second call can finish an interrupted one."""

    def __init__(
        self, database: Database, session: Session, settings: Settings, contents: StoredContents | None
    ) -> None:
        self._database, self._session, self.path = database, session, database.path
        self._commit_id_prefix = secrets.token_hex(4)  # With the store's version, it makes each commit's state unique.
        self._plan: _CommitPlan | None = None
        self._is_new_file = contents is None
        self._settings = json_codec.serialize_settings(settings)
        self._stored_settings = contents and contents.settings
        self._layout = contents.layout if contents else BlockLayout([], 0)
        self._stored_closed_views = list_closed_views(session) if contents else []
        self._stored_specs: list[ViewSpec] = []
        self._tracker_tables: dict[ViewSpec, TrackerTables] = {}
        trackers = dict(_iter_trackers(self._session))
        for name, arguments, history in contents.views if contents else ():
            self._stored_specs.append(spec := restore_spec(name, arguments))
            if tables := tracker_tables.find_current_tables(trackers[spec], history):
                self._tracker_tables[spec] = tables

    def persist_settings_and_views(self) -> bool:
        if self._database.get_write_error() is not None:
            return False
        all_tables = [self._get_tables(*entry) for entry in _iter_trackers(self._session)]
        has_all_views = all(tables and tracker_tables.has_all_logs(tables) for tables in all_tables)
        if not has_all_views or self._settings != self._stored_settings:
            self._session.run_internal_write(lambda: None)
        return True

    def require_writable(self) -> None:
        if error := self._database.get_write_error():
            raise error

    def record_commit(self) -> None:
        version = self._session.store.version
        if self._plan is None or self._plan.version != version:
            self._plan = self._plan_commit(version)
        if self._database.state != self._plan.state:
            self.require_writable()
            self._database.commit_state(self._plan.state, self._write_planned_changes)

    def stage_settings(self, values: dict[str, Any]) -> None:
        self._settings = self._settings | values

    def confirm_commit(self) -> None:
        plan = self._plan
        assert plan is not None
        self._layout = point_table.apply_changes(self._layout, plan.point_changes)
        self._tracker_tables = {
            spec: tracker_tables.apply_changes(changes) for spec, changes in plan.tracker_changes.items()
        }
        self._stored_specs, self._stored_closed_views = list(self._tracker_tables), plan.closed_views
        self._stored_settings, self._is_new_file = self._settings, False

    def revert_commit(self) -> None:
        self._plan = None
        for view in list_open_views(self._session):
            if (tracker := view.get_cluster_tracker()) and self._get_tables(view.spec, tracker) is None:
                del self._session.commit_listeners[view.spec]  # The view was being opened, so no caller has it.
                view.release_state()

    def get_file_stats(self) -> dict[str, Any]:
        database = self._database
        size = database.get_file_size()
        return {"path": str(database.path), "format": database.format, "mode": database.mode, "bytes": size}

    def close(self) -> None:
        self._database.close()

    def _get_tables(self, spec: ViewSpec, tracker: ClusterTracker) -> TrackerTables | None:
        tables = self._tracker_tables.get(spec)
        return tables if tables is not None and tables.tracker is tracker else None

    def _plan_commit(self, version: int) -> _CommitPlan:
        session, store = self._session, self._session.store
        self._layout = point_table.realign_layout(self._layout, store)
        state = snapshot.get_counters(session.writer)
        state["commit"] = f"{self._commit_id_prefix}-{version}"
        state["points"], state["notes"], state["views"] = len(store), len(store.metadata.by_code), {}
        tracker_changes = {}
        for spec, tracker in _iter_trackers(self._session):
            changes = tracker_changes[spec] = tracker_tables.plan_changes(
                spec, tracker, self._get_tables(spec, tracker), self._database.mode == "backup"
            )
            state["views"][get_table_suffix(spec)] = changes.delta.summary
        if closed_views := list_closed_views(session) if session.closed_view_counters else []:
            state["closed_views"] = len(closed_views)
        point_changes = point_table.plan_changes(self._layout, store)
        return _CommitPlan(version, json_codec.encode_json(state), point_changes, tracker_changes, closed_views)

    def _write_planned_changes(self) -> None:
        database, plan = self._database, self._plan
        assert plan is not None
        if self._is_new_file:
            point_table.create_tables(database)
        if self._stored_settings is not self._settings:
            self._replace_single_row("settings", self._settings)
        if plan.closed_views != self._stored_closed_views:  # Identical histories compare in O(1).
            self._replace_single_row("closed_views", plan.closed_views)
        point_table.write_changes(database, self._session.store, plan.point_changes)
        for spec in self._stored_specs:
            if spec not in plan.tracker_changes:
                tracker_tables.drop_tables(database, get_table_suffix(spec))
        for spec, changes in plan.tracker_changes.items():
            tracker_tables.write_changes(database, get_table_suffix(spec), changes)

    def _replace_single_row(self, table: str, value: Any) -> None:
        self._database.create_table(table)
        self._database.upsert_rows(table, [(0, json_codec.encode_json(value))])
