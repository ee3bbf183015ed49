"""The pickled form of an engine."""

from typing import Any

from incluster.errors import InputError
from incluster.settings import Settings
from incluster.store import snapshot
from incluster.store.session import Session
from incluster.views.collection import list_closed_views, list_open_views

PICKLE_FORMAT_VERSION = 3


def dump_engine_state(settings: Settings, session: Session) -> dict[str, Any]:
    if session.journal is not None:
        raise TypeError("a durable engine cannot be copied or pickled; open its file, or use backup()")
    session.require_committed("copy or pickle the engine")
    return {
        "format": PICKLE_FORMAT_VERSION,
        "settings": dict(vars(settings)),
        "store": snapshot.take_snapshot(session.writer),
        "views": [(*view.spec, view.dump_history()) for view in list_open_views(session)],
        "closed_views": list_closed_views(session),
    }


def migrate_engine_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return `state` in the current format."""
    if state["format"] > PICKLE_FORMAT_VERSION:
        raise InputError("this engine was pickled by a newer incluster; upgrade to load it")
    return {"closed_views": [], **state}


class DetachedEngine:
    """A proxy for an engine that was garbage-collected before its views. It unpickles as that engine.

    Views refer to their engine weakly, so that dropping an engine frees its memory without the cyclic collector.
    """

    def __init__(self, engine_class: type, settings: Settings, session: Session) -> None:
        self._engine_class, self._settings, self._session = engine_class, settings, session

    def __reduce__(self) -> tuple[Any, ...]:
        with self._session.lock:
            return object.__new__, (self._engine_class,), dump_engine_state(self._settings, self._session)
