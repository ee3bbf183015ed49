"""The clustering methods that `--method` names. Like the parser, this module imports neither NumPy nor Numba."""

from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from incluster.engine import Engine

CUT_OPTIONS = ("k", "height")
HDBSCAN_OPTIONS = (
    "min_cluster_size",
    "min_samples",
    "cluster_selection_method",
    "cluster_selection_epsilon",
    "allow_single_cluster",
)
LINKAGE_METHODS = ("single", "complete", "average", "weighted", "ward", "ward.D", "centroid", "median")
HIERARCHICAL_METHODS = (*LINKAGE_METHODS, "dasgupta", "diana")


class Method(NamedTuple):
    """A value of `--method`.

    Attributes:
        view_name: The registered name of its view or, for a linkage, the linkage.
        open_view: Returns a `Clustering`, or a view that has `track_clusters`.
        selectors: The options among `--eps`, `--k` and `--height` of which it needs one.
        is_cut: Whether `--k` or `--height` is an argument of the view's `labels` and `track_clusters`.
        is_online: If false, each commit recomputes the clustering.
        option_names: Its other options, which are named as the view's parameters.
    """

    view_name: str
    open_view: Callable[[Engine, Namespace], Any]
    selectors: tuple[str, ...] = CUT_OPTIONS
    is_cut: bool = True
    is_online: bool = True
    option_names: tuple[str, ...] = ()

    def get_arguments(self, options: Namespace) -> dict[str, Any]:
        return {name: value for name in self.option_names if (value := getattr(options, name)) is not None}


def _open_linkage(engine: Engine, options: Namespace) -> Any:
    return engine.linkage(options.method) if get_cut_arguments(options) else engine.components(options.method)


def _open_density_view(engine: Engine, options: Namespace) -> Any:
    """Without any of its options, continue the oldest view of `--method` that the database tracks."""
    arguments = METHODS[options.method].get_arguments(options)
    stored_views = [view for view in engine.list_views() if view.spec.name == options.method]
    return stored_views[0] if stored_views and not arguments else engine.open_view(options.method, **arguments)


METHODS = {
    **{name: Method(name, _open_linkage, ("eps", *CUT_OPTIONS)) for name in LINKAGE_METHODS[:2]},
    **{name: Method(name, _open_linkage) for name in LINKAGE_METHODS[2:]},
    "dbscan": Method("dbscan", _open_density_view, ("eps",), is_cut=False, option_names=("min_samples",)),
    "hdbscan": Method("hdbscan", _open_density_view, (), is_cut=False, option_names=HDBSCAN_OPTIONS),
    "dasgupta": Method("dasgupta", lambda engine, _: engine.dasgupta()),
    "diana": Method("diana", lambda engine, _: engine.diana(), is_online=False),
    "kmeans": Method("kmeans", lambda engine, options: engine.kmeans(options.k), ("k",), is_cut=False),
    "heads": Method("farthest_first", lambda engine, options: engine.farthest_first(max_k=options.k), ("k",)),
}


def get_cut_arguments(options: Namespace) -> dict[str, Any]:
    return {name: value for name in CUT_OPTIONS if (value := getattr(options, name)) is not None}
