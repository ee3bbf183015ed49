"""The kernels that the writes and reads of an engine or a view can reach."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any

from incluster.algorithms.components.dendrograms import SingleLinkageDendrogram
from incluster.algorithms.incremental_state import IncrementalState
from incluster.metrics.sparse_formulas import SPARSE_KINDS
from incluster.runtime.jit import Kernel
from incluster.runtime.preloading import preload_kernels
from incluster.runtime.reachability import find_entry_kernels, list_references
from incluster.spatial.inverted_index import InvertedIndex
from incluster.store.hash_fast_path import FusedHashIndex
from incluster.store.store import Store


def preload_engine_kernels(engine_class: type, process_count: int | None) -> None:
    preload_kernels(engine_class, lambda: _find_engine_kernels(engine_class), process_count)


def _find_engine_kernels(engine_class: type) -> list[Kernel]:
    import_module("incluster.durability.journal")  # `Engine.backup` imports it late, and it has kernels.
    return find_entry_kernels([engine_class], _is_loaded_later)


def _is_loaded_later(value: object) -> bool:
    if value is InvertedIndex or value is FusedHashIndex or value is SingleLinkageDendrogram:
        return True
    return str(getattr(value, "__module__", "")).startswith(f"{__package__}.")


def preload_view_kernels(view: Any, states: Iterable[object], process_count: int | None) -> None:
    """Besides the classes of `states`, cover those that `view` keeps as attributes, to acquire them later."""
    view_class: type = type(view)
    state_classes = frozenset([*map(type, states), *filter(_is_state_class, vars(view).values())])
    preload_kernels((view_class, state_classes), lambda: _find_view_kernels(view_class, state_classes), process_count)
    if index_class := _get_deferred_index_class(view.store):
        preload_kernels(index_class, lambda: find_entry_kernels([index_class]), process_count)


def _get_deferred_index_class(store: Store) -> type | None:
    """Return the index class that `store` may use and that the engine does not preload."""
    if store.point_format == "bits":
        return FusedHashIndex
    may_become_sparse = store.point_format is None and store.metric.kind in SPARSE_KINDS
    return InvertedIndex if store.point_format == "sparse" or may_become_sparse else None


def _find_view_kernels(view_class: type, state_classes: Iterable[type]) -> list[Kernel]:
    """Omit the states that `create_state` did not choose, what only `Engine.verify` calls, and other views."""
    create_state, find_difference = (getattr(view_class, name) for name in ("create_state", "find_difference"))
    roots = [value for value in list_references(create_state) if not _is_state_class(value)]
    roots += [*view_class.__mro__, *state_classes]

    def is_excluded(value: object) -> bool:
        is_lookup = getattr(value, "__module__", None) in (f"{__package__}.registry", __name__)
        return is_lookup or value is create_state or value is find_difference

    return find_entry_kernels(roots, is_excluded)


def _is_state_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, IncrementalState)
