"""`incluster configure`: changing a database's settings, and deleting its tracked clusterings."""

import argparse
import math
from pathlib import Path
from typing import Any

from incluster.cli import output
from incluster.cli.arguments import CONFIGURABLE_SETTINGS, UsageError
from incluster.cli.engine_setup import get_settings
from incluster.cli.stored_clusterings import get_clustering_name, list_clusterings
from incluster.engine import Engine
from incluster.errors import InputError
from incluster.runtime.formatting import format_count
from incluster.views.clustering import Clustering


def execute_configure(options: argparse.Namespace) -> None:
    """Make all changes in one commit, or none."""
    changes = {name: value for name, value in vars(options).items() if name in CONFIGURABLE_SETTINGS}
    if not changes and not options.untrack:
        raise UsageError("give a setting to change, or --untrack; `incluster info` prints the current ones")
    Path(options.db).stat()  # `Engine.open` would create a missing file.
    with Engine.open(options.db, durability="power") as engine:
        old_settings, old_point_count = get_settings(engine), len(engine)
        if old_point_count and not options.evict:
            _reject_smaller_window(old_settings, changes)
        clusterings = _find_clusterings(engine, options)
        for clustering in clusterings.values():
            clustering.close()
        try:
            engine.update_settings(**changes)
        except InputError as error:
            raise InputError(output.replace_parameter_with_option(str(error), error.parameter)) from None
        for name in clusterings:
            output.print_diagnostic(f"{name} is no longer tracked")
        for name, value in changes.items():
            output.print_diagnostic(
                f"{name} was {_format_setting(old_settings[name])}, and is {_format_setting(value)}"
            )
        if len(engine) < old_point_count:
            output.print_diagnostic(f"evicted {format_count(old_point_count - len(engine), 'point')}")


def _reject_smaller_window(settings: dict[str, Any], changes: dict[str, Any]) -> None:
    for name in ("window", "max_age"):
        if changes.get(name) is not None and changes[name] < (math.inf if settings[name] is None else settings[name]):
            message = f"{name}={changes[name]} permanently deletes the points outside it; confirm that with --evict"
            raise UsageError(output.replace_parameter_with_option(message, name))


def _find_clusterings(engine: Engine, options: argparse.Namespace) -> dict[str, Clustering]:
    clusterings = {get_clustering_name(view): view for view in list_clusterings(engine)}
    for name in options.untrack:
        if name not in clusterings:
            raise InputError(f"{options.db} does not track {name!r}; it tracks {', '.join(clusterings) or 'nothing'}")
    return {name: clusterings[name] for name in options.untrack}


def _format_setting(value: object) -> str:
    return "none" if value is None else str(value)
