"""A change of an engine's settings, as one commit."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from incluster.algorithms.incremental_state import IncrementalState
from incluster.errors import InputError
from incluster.settings import Settings
from incluster.store.graph_replacement import replace_graph
from incluster.store.session import Session
from incluster.views.collection import list_open_views


def update_settings(session: Session, settings: Settings, changes: Mapping[str, Any]) -> None:
    """Apply `changes` to `session` and, in place, to `settings`."""
    with session.lock:
        session.require_committed("update the settings")
        session.run_write(_apply_changes, session, settings, changes)


def _apply_changes(session: Session, settings: Settings, changes: Mapping[str, Any]) -> None:
    """Register the inverse of each step before the step. Eviction comes first, so that its points get no edges."""
    writer, store, new = session.writer, session.store, settings.create_updated(changes)
    if new.eps is None and settings.eps is not None:
        _reject_graph_views(session)
    writer.update_windows(new.window, new.max_age, new.max_clock_skew)
    if (graph_config := new.create_graph_config()) != store.graph_config:
        writer.undo_actions.append(partial(store.set_graph, store.graph_config, store.arrays))
        replace_graph(store, graph_config)
    if new.eps != settings.eps:
        _invalidate_graph_views(session)
    writer.undo_actions.append(partial(_publish_settings, session, settings, settings.get_updatable_values()))
    _publish_settings(session, settings, new.get_updatable_values())


def _publish_settings(session: Session, settings: Settings, values: dict[str, Any]) -> None:
    vars(settings).update(values)
    if session.journal is not None:
        session.journal.stage_settings(values)


def _reject_graph_views(session: Session) -> None:
    if calls := [view.format_call() for view in list_open_views(session) if view.uses_eps_graph]:
        raise InputError(f"eps=None would remove the ε-graph, which open views use; first close {', '.join(calls)}")


def _invalidate_graph_views(session: Session) -> None:
    for state in session.deferred_listeners.values():
        if isinstance(state, IncrementalState) and state.uses_eps_graph:
            state.invalidate_state()
    for view in list_open_views(session):
        # A tracker with a label source follows the rebuild of its state.
        if (tracker := view.get_cluster_tracker()) and tracker.partitioner.label_source is None:
            tracker.request_regrouping()
