"""The view classes, by name."""

from pkgutil import resolve_name
from typing import Any

from incluster.errors import InputError
from incluster.views.view import View, ViewSpec

# The built-in views are imported on first use, which keeps start-up short.
_view_classes: dict[str, type[View] | str] = {
    "components": "incluster.views.components:Components",
    "dbscan": "incluster.views.dbscan:Dbscan",
    "hdbscan": "incluster.views.hdbscan:Hdbscan",
    "linkage": "incluster.views.linkage:Linkage",
    "farthest_first": "incluster.views.farthest_first:FarthestFirst",
    "dasgupta": "incluster.views.dasgupta:Dasgupta",
    "diana": "incluster.views.diana:Diana",
    "kmeans": "incluster.views.kmeans:KMeans",
    "persistence": "incluster.views.persistence:Persistence",
    "track_clusters": "incluster.views.tracked_cut:TrackedCut",
}
_BUILT_IN_NAMES = frozenset(_view_classes)


def register_view(name: str, view_class: type[View]) -> None:
    """Make a view available to `Engine.open_view`, to unpickling and to `incluster.testing`, in this process.

    Args:
        name: A Python identifier. Registering it again replaces the class, for views that are opened later.
        view_class: A subclass of `View`.

    Raises:
        InputError: If `name` is invalid or built in, or if `view_class` is not a subclass of `View`.
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise InputError(f"name must be a Python identifier, not {name!r}")
    if name in _BUILT_IN_NAMES:
        raise InputError(f"{name!r} is the name of a built-in view")
    if not (isinstance(view_class, type) and issubclass(view_class, View)):
        raise InputError(f"view_class must be a subclass of incluster.View, not {view_class!r}")
    _view_classes[name] = view_class


def get_view_class(name: str) -> type[View]:
    entry = _view_classes.get(name) if isinstance(name, str) else None
    if entry is None:
        raise InputError(f"no view is named {name!r}; use one of {', '.join(_view_classes)}, or call register_view")
    view_class: type[View] = resolve_name(entry) if isinstance(entry, str) else entry
    _view_classes[name] = view_class
    return view_class


def create_view_spec(name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> ViewSpec:
    spec = ViewSpec(name, get_view_class(name).validate_arguments(*arguments, **options))
    try:
        hash(spec)
    except TypeError:
        raise InputError(f"the arguments of {spec} must be hashable; use tuples in place of lists") from None
    return spec


def list_view_names() -> list[str]:
    return list(_view_classes)
