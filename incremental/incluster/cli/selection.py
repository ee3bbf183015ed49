"""The clustering that the options of `incluster run` select, and whether it is tracked."""

import argparse
import functools
import shlex
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from incluster.cli import output
from incluster.cli.arguments import UsageError
from incluster.cli.checkpoint import get_recorded_inputs
from incluster.cli.engine_setup import require_eps
from incluster.cli.methods import HDBSCAN_OPTIONS, METHODS, get_cut_arguments
from incluster.cli.stored_clusterings import close_clustering, get_clustering_name, get_method_name, list_clusterings
from incluster.engine import Engine
from incluster.errors import InputError
from incluster.views.clustering import Clustering
from incluster.views.registry import create_view_spec


class Selection(NamedTuple):
    """A view, and the keyword arguments of its `labels`."""

    view: Any
    cut_arguments: dict[str, Any]

    def track_clusters(self) -> Clustering:
        view = self.view
        return view if isinstance(view, Clustering) else view.track_clusters(**self.cut_arguments)


def validate_method_options(options: argparse.Namespace) -> None:
    """Raise `UsageError` if `--method` does not take a given option. Invalid values raise it too."""
    method = METHODS[options.method or "single"]
    for name in ("eps", "k", "height"):
        if getattr(options, name) is not None and name not in method.selectors:
            raise UsageError(f"{_format_requirement(options.method)}, and takes no --{name}")
    for name in HDBSCAN_OPTIONS:
        if getattr(options, name) is not None and name not in method.option_names:
            method_names = " or ".join(key for key, other in METHODS.items() if name in other.option_names)
            raise UsageError(output.replace_parameter_with_option(f"{name} needs --method {method_names}", name))
    if arguments := method.get_arguments(options):
        try:
            create_view_spec(method.view_name, (), arguments)
        except InputError as error:
            raise UsageError(functools.reduce(output.replace_parameter_with_option, arguments, str(error))) from None


def _format_requirement(method_name: str) -> str:
    selectors = " or ".join(f"--{name}" for name in METHODS[method_name].selectors)
    return f"--method {method_name} needs {selectors or 'no threshold'}"


def open_selection(engine: Engine, options: argparse.Namespace) -> Selection:
    method = METHODS[options.method]
    return Selection(method.open_view(engine, options), get_cut_arguments(options) if method.is_cut else {})


@contextmanager
def select_tracked_clustering(engine: Engine, options: argparse.Namespace) -> Iterator[Clustering | None]:
    """Set `options.method`, and yield the clustering whose stable ids the run prints, if it prints any."""
    stored_clusterings = list_clusterings(engine)
    clustering = _find_default_clustering(engine, options)
    options.method = get_method_name(clustering) if clustering else options.method or "single"
    if clustering is None:
        _require_selector(engine, options)
        if options.file is None:
            clustering = _find_stored_clustering(stored_clusterings, open_selection(engine, options), options)
        elif options.events or options.db is not None:
            clustering = _open_tracked_clustering(engine, options)
    if clustering is None or options.file is None or options.db is None:
        yield clustering
        return
    recorded_inputs = get_recorded_inputs(engine.offset)
    _report_other_clusterings(stored_clusterings, clustering, options.db)
    try:
        yield clustering
    except Exception:  # A run that fails before its first row must not leave a new clustering in the file.
        if clustering not in stored_clusterings and get_recorded_inputs(engine.offset) == recorded_inputs:
            close_clustering(engine, clustering)
        raise


def _find_default_clustering(engine: Engine, options: argparse.Namespace) -> Clustering | None:
    """Return the oldest stored clustering, of `--method` if it is given, unless the options select one fully."""
    if get_cut_arguments(options) or (options.method and _has_selector(engine, options)):
        return None
    candidates = list_clusterings(engine)
    if options.method:
        candidates = [view for view in candidates if get_method_name(view) == options.method]
    elif options.eps is not None:
        candidates = [view for view in candidates if view.spec.name == "components"]
    if candidates and candidates[0].spec.name == "components":  # Single linkage is the default among these.
        candidates.sort(key=lambda view: view.spec != ("components", ("single",)))
    return next(iter(candidates), None)


def _has_selector(engine: Engine, options: argparse.Namespace) -> bool:
    selectors = METHODS[options.method].selectors
    return not selectors or bool(get_cut_arguments(options)) or ("eps" in selectors and engine.eps is not None)


def _require_selector(engine: Engine, options: argparse.Namespace) -> None:
    if _has_selector(engine, options):
        return
    selectors = METHODS[options.method].selectors
    if "eps" not in selectors:
        raise UsageError(_format_requirement(options.method))
    alternatives = ", or --k or --height" if "k" in selectors else ""
    require_eps(engine, options, f"give --eps, the distance below which points join{alternatives}")


def _open_tracked_clustering(engine: Engine, options: argparse.Namespace) -> Clustering:
    selection = open_selection(engine, options)
    if isinstance(selection.view, Clustering):
        return selection.view
    with closing(selection.view):  # The cut may need only part of the view's state.
        return selection.track_clusters()


def _find_stored_clustering(
    stored_clusterings: list[Clustering], selection: Selection, options: argparse.Namespace
) -> Clustering | None:
    spec = selection.view.spec
    if not isinstance(selection.view, Clustering):
        spec = create_view_spec("track_clusters", spec, selection.cut_arguments)
    clustering = next((view for view in stored_clusterings if view.spec == spec), None)
    if clustering is None:
        output.print_diagnostic(f"{options.db} does not track this clustering, so the labels are not stable ids")
    return clustering


def _report_other_clusterings(stored_clusterings: list[Clustering], selected: Clustering, database_path: str) -> None:
    if names := [get_clustering_name(view) for view in stored_clusterings if view is not selected]:
        command = shlex.join(["incluster", "configure", database_path, "--untrack", names[0]])
        output.print_diagnostic(
            f"besides {get_clustering_name(selected)}, each commit also updates {', '.join(names)}; "
            f"to stop that and delete the ids, use `{command}`"
        )
