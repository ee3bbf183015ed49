"""Resolves the names that pickles of format 1 refer to, and that have moved since."""

import sys
from collections.abc import Callable
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

# By former module, the current `module:name` of each pickled name. All modules are below `incluster`.
_MOVED_NAMES: dict[str, dict[str, str]] = {
    "batch_heads": {"Centers": "batch.farthest_first:Centers"},
    "delay": {"DelayEmbedding": "delay_embedding:DelayEmbedding"},
    "graph": {
        "_Adjacency": "networkx_graph:_AdjacencyMapping",
        "_ByKey": "networkx_graph:_NodeMapping",
        "_edges": "networkx_graph:_get_node_edges",
        "_node": "networkx_graph:_get_node_attrs",
    },
    "metrics.foreign": {"OnObjects": "metrics.python_metrics:OnObjects"},
    "metrics.growing": {"GrowingMatrix": "metrics.growing_matrix:GrowingMatrix"},
    "sklearn": {"_Cut": "sklearn:_DendrogramCut", "_Samples": "sklearn:_SampleStore"},
    "topics.model": {"Model": "topics.model:TopicModel", "Settings": "topics.model:TopicSettings"},
    "views.base": {"reopen": "views.view:reopen_view"},
    "views.centers": {},
    "views.centers.watch": {"HeadsChanged": "views.head_events:HeadsChanged"},
    "views.persistence.bars": {name: f"views.bars:{name}" for name in ("Bar", "BarRose", "BarFell")},
}
_EXISTING_MODULES = {"sklearn", "topics.model"}
"""Each of these sets its own `__getattr__` from `create_name_resolver`."""


def register_former_modules() -> None:
    """Add a placeholder to `sys.modules` for each former module. It imports nothing until a pickle needs it."""
    for module_name in _MOVED_NAMES.keys() - _EXISTING_MODULES:
        module = ModuleType(f"incluster.{module_name}")
        vars(module)["__getattr__"] = create_name_resolver(module.__name__)
        sys.modules.setdefault(module.__name__, module)


def create_name_resolver(module_name: str) -> Callable[[str], Any]:
    """Return a module-level `__getattr__` that finds the former names of `module_name`."""
    moved_names = _MOVED_NAMES[module_name.removeprefix("incluster.")]

    def resolve_moved_name(name: str) -> Any:
        if name not in moved_names:
            raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
        return resolve_name(f"incluster.{moved_names[name]}")

    return resolve_moved_name
