"""The base class of all views, built-in or not."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable
from contextlib import suppress
from functools import wraps
from inspect import signature
from typing import Any, ClassVar, Concatenate, NamedTuple, cast

import numpy as np

from incluster.algorithms.cut import Cut
from incluster.algorithms.incremental_state import IncrementalState
from incluster.cluster_tracking.history import dump_closed_counters
from incluster.cluster_tracking.tracker import ClusterTracker
from incluster.errors import InputError, StateError
from incluster.runtime.arrays import Int64Array
from incluster.runtime.formatting import format_count
from incluster.store.edge_search import EdgeLimitError
from incluster.store.session import Session
from incluster.views.kernels import preload_view_kernels
from incluster.views.tables import ViewColumn, ViewEdges


class ViewSpec(NamedTuple):
    """A view's registered name and validated arguments. An engine has one open view for each spec."""

    name: str
    arguments: tuple[Any, ...]

    def __str__(self) -> str:
        if format_spec := spec_formatters.get(self.name):
            return format_spec(self)
        return f"{self.name}({', '.join(map(repr, self.arguments))})"


spec_formatters: dict[str, Callable[[ViewSpec], str]] = {}
"""By view name, for the views whose arguments hold another spec."""


class UpdateCounts(NamedTuple):
    repairs: int
    rebuilds: int


def sum_update_counts(counts: Collection[UpdateCounts]) -> UpdateCounts:
    return UpdateCounts(sum(item.repairs for item in counts), sum(item.rebuilds for item in counts))


def synchronize_read[ViewT: View, Result, **Arguments](
    read: Callable[Concatenate[ViewT, Arguments], Result],
) -> Callable[Concatenate[ViewT, Arguments], Result]:
    """Decorate a view's method so that it runs under the engine's lock, with the view's state up to date.

    The decorated method raises `StateError` inside a transaction, or if the view is closed.
    """

    @wraps(read)
    def synchronized_read(view: ViewT, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        session = view.session
        with session.lock:
            if session.pending_write is not None or session.transaction_savepoints or view.is_closed:
                session.require_committed("read a view")
                view.require_open()
            for state in view.eager_states:
                state.synchronize_state()
            return read(view, *arguments, **options)

    return synchronized_read


class View[State = Any](ABC):
    """A query result that the engine keeps equal to batch recomputation.

    A subclass implements `create_state` and `find_difference`, decorates its reads with `synchronize_read`, and is
    passed to `register_view`. The engine calls the constructor.

    Attributes:
        state: The result of `create_state`. Closing the view deletes it.
        store: The engine's store, which a view only reads.
        spec: The view's name and arguments.
    """

    test_arguments: ClassVar[tuple[tuple[Any, ...], ...]] = ((),)
    """The argument tuples with which `incluster.testing` opens this view by default, under any metric."""
    is_graph_clustering: ClassVar[bool] = False
    """Whether the clusters are subgraphs of the ε-graph, so that plots should draw its edges."""

    def __init__(self, session: Session, spec: ViewSpec, get_picklable_engine: Callable[[], object]) -> None:
        self.session, self.store, self.spec = session, session.store, spec
        self.is_closed = False
        self.eager_states: list[IncrementalState] = []
        self._get_picklable_engine = get_picklable_engine
        self._state_keys: dict[IncrementalState, Hashable] = {}
        self._initial_write_count = self.session.write_count
        self._initial_graph_rebuild_count = session.graph_rebuild_count
        try:
            self.state = self.create_state(*spec.arguments)
            preload_view_kernels(self, [self.state, *self._state_keys], self.store.workers.thread_count)
        except BaseException:
            self.release_state()
            raise

    # For subclasses to implement

    @staticmethod
    def validate_arguments(*arguments: Any, **options: Any) -> tuple[Any, ...]:
        """Return the arguments of `Engine.open_view` as a canonical, hashable tuple, or raise `InputError`.

        By default, positional arguments are used unchanged. The parameter names of an override appear in `repr`.
        """
        if options:
            raise InputError(f"this view takes no keyword arguments, but got {', '.join(options)}")
        return arguments

    @abstractmethod
    def create_state(self, *arguments: Any, **_: Any) -> State:
        """Return the view's `state`, usually from `acquire_state`, given the validated arguments."""

    @abstractmethod
    def find_difference(self) -> str | None:
        """Describe the first difference from batch recomputation, or return None. `Engine.verify` calls it."""

    # For subclasses to override

    def apply_commit(self) -> None:
        """Apply the commit in progress. It must be idempotent. If it raises, the commit is rolled back."""

    def revert_commit(self) -> None:
        """Undo `apply_commit`, if it ran, after the store has rolled back. It must be idempotent."""

    def dump_history(self) -> Any:
        """Return, for pickling, the state that the live points do not determine."""
        return None

    def load_history(self, history: Any) -> None:
        """Restore the result of `dump_history`, on the same points."""

    def get_cluster_tracker(self) -> ClusterTracker | None:
        """Return the tracker whose ids and events a durable engine stores. Such a view reopens with the file."""
        return None

    @property
    def uses_eps_graph(self) -> bool:
        """Whether `update_settings` must refuse to remove the ε-graph. By default, whether a state reads it."""
        return self._get_graph_tracker() is not None or any(state.uses_eps_graph for state in self._list_states())

    def get_node_columns(self) -> dict[str, Callable[[], ViewColumn]]:
        """Return, by name, a builder for each column that this view adds to the points in queries and exports."""
        return {}

    def get_edge_tables(self) -> dict[str, Callable[[], ViewEdges]]:
        """Return, by name, a builder for each relationship table that this view adds to Cypher queries."""
        return {}

    def compute_plot_labels(self, k: int | None, height: float | None) -> Int64Array:
        """Return the labels that `plot.clusters(view, k, height=height)` draws. By default, those of `labels()`."""
        if not hasattr(self, "labels"):
            raise InputError(f"{self.spec} has no clusters to draw")
        if k is not None or height is not None:
            raise InputError(f"{self.spec} has its own clusters, and takes no k or height")
        return np.asarray(self.labels()) if len(self.store) else np.zeros(0, np.int64)

    def release_state(self) -> None:
        """Free the view's memory. A subclass that caches anything outside `state` extends this."""
        self.is_closed = True
        vars(self).pop("state", None)
        self.eager_states.clear()
        while self._state_keys:
            state, key = self._state_keys.popitem()
            state.reference_count -= 1
            if state.reference_count == 0:
                self.session.deferred_listeners.pop(key, None)
                self._retain_update_counts(UpdateCounts(state.repair_count, state.rebuild_count))

    # For subclasses and users to call

    def acquire_state[S: IncrementalState](
        self, state_class: Callable[..., S], *arguments: Hashable, is_lazy: bool = False
    ) -> S:
        """Return `state_class(store, *arguments)`, shared with all views that acquire the same.

        Args:
            state_class: A subclass of `IncrementalState`.
            *arguments: Its other constructor arguments, which may be acquired states.
            is_lazy: If false, every read synchronizes the state first. If true, the reads that need it must.
        """
        key, shared_states = (state_class, arguments), self.session.deferred_listeners
        if key not in shared_states:
            shared_states[key] = state_class(self.store, *arguments)
        state = cast(S, shared_states[key])
        self._retain_state(state, key)
        if not is_lazy and state not in self.eager_states:
            self.eager_states.append(state)
        return state

    @synchronize_read
    def refresh(self) -> None:
        """Do all pending work now, which the next read would otherwise do.

        Raises:
            StateError: Inside a transaction, or if the view is closed. Every read raises it likewise.
        """

    def close(self) -> None:
        """Stop maintaining the view, and free its memory. Opening it again builds a new one."""
        session = self.session
        with session.lock:
            if not self.is_closed:
                session.recover_pending_write()
                if tracker := self.get_cluster_tracker():
                    session.closed_view_counters[self.spec] = dump_closed_counters(tracker)
                del session.commit_listeners[self.spec]
                if counts := self.get_update_counts().get(tracker):
                    self._retain_update_counts(counts)
                self.release_state()

    def get_update_counts(self) -> dict[object, UpdateCounts]:
        """Return the repairs and rebuilds of each data structure that the view reads."""
        counts: dict[object, UpdateCounts] = {
            state: UpdateCounts(state.repair_count, state.rebuild_count) for state in self._list_states()
        }
        if tracker := self._get_graph_tracker():  # Each commit repairs it, unless it changes `eps`.
            regroupings = self.session.graph_rebuild_count - self._initial_graph_rebuild_count
            commits = self.session.write_count - self._initial_write_count
            counts[tracker] = UpdateCounts(commits - regroupings, 1 + regroupings + tracker.restart_count)
        return counts

    def require_open(self) -> None:
        if self.is_closed:
            raise StateError(f"the view {self.spec} is closed")

    def format_call(self) -> str:
        """Return the call that opens this view, with its arguments named."""
        return self.format_spec(self.spec)

    @classmethod
    def format_spec(cls, spec: ViewSpec) -> str:
        if cls.validate_arguments is View.validate_arguments:
            return str(spec)
        named = zip(signature(cls.validate_arguments).parameters, spec.arguments, strict=False)
        return f"{spec.name}({', '.join(f'{name}={value!r}' for name, value in named if value not in (None, ()))})"

    def __repr__(self) -> str:
        return f"<{self.format_call()}: {'closed' if self.is_closed else format_count(len(self.store), 'point')}>"

    def __reduce__(self) -> tuple[Any, ...]:
        with suppress(EdgeLimitError):
            self.refresh()
        return reopen_view, (self._get_picklable_engine(), *self.spec)

    def _get_graph_tracker(self) -> ClusterTracker | None:
        """Return the view's tracker if it follows the ε-graph, and not a state."""
        tracker = self.get_cluster_tracker()
        return None if tracker is None or isinstance(tracker.partitioner.label_source, Cut) else tracker

    def _list_states(self) -> list[IncrementalState]:
        states = list(self._state_keys)
        if (tracker := self.get_cluster_tracker()) and isinstance(source := tracker.partitioner.label_source, Cut):
            states += [source.state, *source.state.dependencies]
        return states

    def _retain_update_counts(self, counts: UpdateCounts) -> None:
        self.session.released_repair_count += counts.repairs
        self.session.released_rebuild_count += counts.rebuilds

    def _retain_state(self, state: IncrementalState, key: Hashable) -> None:
        if state in self._state_keys:
            return
        self.session.deferred_listeners[key] = state
        state.reference_count += 1
        self._state_keys[state] = key
        for dependency in state.dependencies:  # One that `state` constructed itself must receive commits too.
            self._retain_state(dependency, key=dependency)


def reopen_view(engine: Any, name: str, arguments: tuple[Any, ...]) -> Any:
    """Return the view of `engine` with this spec. Pickles refer to this function by name."""
    return engine.open_view(ViewSpec(name, arguments))
