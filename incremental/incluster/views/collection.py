"""The open and closed views of one session."""

from collections.abc import Callable
from typing import Any, cast

from incluster.store.session import Session
from incluster.views.registry import get_view_class
from incluster.views.view import View, ViewSpec

type StoredView = tuple[str, tuple[Any, ...], Any]
"""The fields of a `ViewSpec`, and the view's history."""


def open_view(session: Session, spec: ViewSpec, get_picklable_engine: Callable[[], object]) -> View:
    """Return the open view with `spec`, or create it. The caller holds the lock."""
    view = cast(View | None, session.commit_listeners.get(spec))
    if view is None:
        session.require_committed("create a view")
        view = session.commit_listeners[spec] = get_view_class(spec.name)(session, spec, get_picklable_engine)
    if session.journal is not None and view.get_cluster_tracker():
        session.journal.persist_settings_and_views()
    return view


def restore_spec(name: str, arguments: Any) -> ViewSpec:
    """Return a stored spec, whose tuples JSON may have turned into lists."""
    return ViewSpec(name, _convert_lists_to_tuples(arguments))


def _convert_lists_to_tuples(value: Any) -> Any:
    return tuple(map(_convert_lists_to_tuples, value)) if isinstance(value, list) else value


def list_open_views(session: Session) -> list[View]:
    """Return the open views, oldest first."""
    return cast(list[View], list(session.commit_listeners.values()))


def list_closed_views(session: Session) -> list[StoredView]:
    """Return the closed views that had stable ids, and have not been opened again."""
    counters_by_spec = cast(dict[ViewSpec, Any], session.closed_view_counters)
    return [(*spec, counters) for spec, counters in counters_by_spec.items() if spec not in session.commit_listeners]
