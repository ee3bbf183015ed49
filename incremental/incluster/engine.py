"""The engine: the public interface of the store and its views."""

import copy
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Set, ValuesView
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Self, Unpack, cast

from incluster.engine_state import DetachedEngine, dump_engine_state, migrate_engine_state
from incluster.errors import VerificationError
from incluster.metrics.registry import MetricLike
from incluster.runtime.arrays import NONE, create_int32_array
from incluster.runtime.validation import validate_integer, validate_non_negative
from incluster.settings import EngineOptions, SettingChanges, Settings
from incluster.settings_update import update_settings
from incluster.store import queries, snapshot
from incluster.store.edge_search import EdgeLimitError
from incluster.store.keys import Key
from incluster.store.session import Session
from incluster.store.timestamps import DEFAULT_MAX_CLOCK_SKEW, Duration, Time
from incluster.store.writer import ConflictPolicy
from incluster.verification.graph import find_graph_difference
from incluster.verification.weights import find_weight_difference
from incluster.views.collection import StoredView, list_open_views, open_view, restore_spec
from incluster.views.counters import collect_counters
from incluster.views.kernels import preload_engine_kernels
from incluster.views.registry import create_view_spec
from incluster.views.view import View, ViewSpec

if TYPE_CHECKING:
    import networkx as nx
    from scipy.sparse import csr_array

    from incluster.cypher.query_runner import CypherQueryRunner
    from incluster.durability.journal import Journal
    from incluster.views.components import Components
    from incluster.views.dasgupta import Dasgupta
    from incluster.views.dbscan import Dbscan
    from incluster.views.diana import Diana
    from incluster.views.farthest_first import FarthestFirst
    from incluster.views.hdbscan import Hdbscan
    from incluster.views.hierarchy import Hierarchy
    from incluster.views.kmeans import KMeans
    from incluster.views.persistence import Persistence


def _synchronize_read[Result, **Arguments](
    read: Callable[Concatenate[Engine, Arguments], Result],
) -> Callable[Concatenate[Engine, Arguments], Result]:
    @wraps(read)
    def synchronized_read(engine: Engine, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        session = engine._session  # noqa: SLF001 - The decorator is part of `Engine`.
        with session.lock:
            session.recover_pending_write()
            return read(engine, *arguments, **options)

    return synchronized_read


def _materialize_iterable(values: Any) -> Any:
    """A lazy iterable may read the engine, so it must be consumed before the write begins."""
    is_lazy = isinstance(values, Iterator | Set | ValuesView | Engine)
    return list(values) if is_lazy else values


class Engine:
    """Live points and their ε-graph, with views that always equal batch recomputation.

    Every write is atomic, and an engine can be shared between threads.

    Args:
        eps: Two points are adjacent if their distance is strictly below it. With None, there is no graph.
        metric: A metric's name, or a function of two points.
        metric_params: Keyword arguments for the metric.
        window: Keep only this many of the most recently inserted points.
        max_age: Keep only the points whose time is at most this far before the latest time.
        max_clock_skew: Under `max_age`, refuse a time that is further ahead of the system clock.
        seed: Determines how ties are broken.
        max_edges: The maximum number of stored edges between distinct points. Above it, writes and `components()`
            continue, and reads that need every edge raise `LimitError`.
        threads: The number of threads for bulk work. By default, one for each core.

    Raises:
        InputError: If a setting is invalid.
    """

    def __init__(
        self,
        eps: float | None = None,
        *,
        metric: MetricLike = "euclidean",
        metric_params: Mapping[str, Any] | None = None,
        window: int | None = None,
        max_age: Duration | None = None,
        max_clock_skew: Duration = DEFAULT_MAX_CLOCK_SKEW,
        seed: int = 0,
        max_edges: int = 50_000_000,
        threads: int | None = None,
    ) -> None:
        settings = Settings(eps, metric, metric_params, window, max_age, seed, max_edges, threads, max_clock_skew)
        self._initialize_state(settings)

    @classmethod
    def open(
        cls,
        path: str | PathLike[str],
        *,
        durability: str = "process",
        read_only: bool = False,
        **settings: Unpack[EngineOptions],
    ) -> Self:
        """Create or reopen a durable engine.

        Args:
            path: The database file.
            durability: With "process", a write that returned survives a crash of the process; with "power", also of
                the machine.
            read_only: Load the last commit, without blocking a writer.
            **settings: As for `Engine`. Those that are omitted come from the file.

        Raises:
            InputError: If a setting is invalid, or differs from the file's, which `update_settings` can change.
            StorageError: If another writer has the file open.
            FormatError: If the file is corrupt, of a newer format, or not incluster's.
        """
        from incluster.durability import journal

        with journal.open_database(Path(path), durability, read_only) as database:
            contents = journal.read_contents(database, settings)
            engine = cls(**{**(contents.settings if contents else {}), **settings})
            if contents:
                engine._restore_state(contents.store, contents.views, contents.closed_views)
            engine._journal = journal.attach_journal(database, engine._session, engine._settings, contents)
            engine._journal.persist_settings_and_views()
        return engine

    def _initialize_state(self, settings: Settings) -> None:
        preload_engine_kernels(Engine, settings.threads)
        self._settings = settings
        self._writer = settings.create_writer()
        self.store, self._session = self._writer.store, Session(self._writer)
        self._journal: Journal | None = None
        self._query_runner: CypherQueryRunner | None = None
        self._detached_engine = DetachedEngine(type(self), settings, self._session)

    def _restore_state(
        self, store_snapshot: dict[str, Any], views: Iterable[StoredView], closed_views: Iterable[StoredView]
    ) -> None:
        self._session.run_internal_write(snapshot.restore_snapshot, self._writer, store_snapshot)
        for name, arguments, history in views:
            self.open_view(restore_spec(name, arguments)).load_history(history)
        for name, arguments, history in closed_views:
            self._session.closed_view_counters[restore_spec(name, arguments)] = history

    # Writes

    def insert(
        self,
        x: Any,
        key: Key | None = None,
        *,
        time: Time | None = None,
        attrs: Mapping[str, Any] | None = None,
        weight: float = 1,
    ) -> Any:
        """Add one point.

        Args:
            x: The point. A number is a 1-d point. A dict of numbers is matched by name, as a frame's columns are.
            key: An int, a str or a UUID. By default, the next int above all int keys so far.
            time: Seconds or a datetime. It is required under `max_age`.
            attrs: The point's attributes, which are copied.
            weight: A positive number, at most 1e100. Where copies count, an integer weight equals that many copies.

        Returns:
            The key, or None if `time` has already expired and the point was dropped.

        Raises:
            InputError: If an argument is invalid.
            DuplicateKeyError: If `key` is live.
        """
        return self._session.run_write(self._writer.put_point, x, key, time, attrs, weight, False)

    def upsert(
        self, x: Any, key: Key, *, time: Time | None = None, attrs: Mapping[str, Any] | None = None, weight: float = 1
    ) -> Any:
        """Like `insert`, but replace the live point with `key`, if any, with its time, attributes and weight."""
        return self._session.run_write(self._writer.put_point, x, key, time, attrs, weight, True)

    def remove(self, key: Key) -> None:
        """Remove the point with `key`.

        Raises:
            KeyError: If `key` is not live.
        """
        self._session.run_write(self._writer.remove_point, key)

    def advance(self, time: Time) -> None:
        """Advance the window to `time` without inserting, which expires the points that are then too old.

        Raises:
            InputError: If `time` is invalid, or the engine has no `max_age`.
        """
        self._session.run_write(self._writer.advance_time, time)

    def insert_many(
        self,
        X: Any,
        keys: Iterable[Key] | None = None,
        *,
        times: Iterable[Time] | None = None,
        attrs: Any = None,
        weights: Iterable[float] | None = None,
        on_conflict: ConflictPolicy = "raise",
        progress: bool = False,
    ) -> list[Any]:
        """Add many points in one commit.

        Args:
            X: An array, list, data frame or sparse matrix, with one row for each point.
            keys: One key for each row, as in `insert`.
            times: One time for each row.
            attrs: One mapping for each row, or a data frame.
            weights: One weight for each row. By default, each is 1.
            on_conflict: For a key that is live or repeated, "raise", "skip" the row, or "replace" the point as `upsert`
                does. The result equals that of writing the rows one at a time.
            progress: Show a progress bar.

        Returns:
            The key of each row, or None for a row that was skipped or whose time had already expired.

        Raises:
            PointError: If a row is invalid, or its key is live or repeated and `on_conflict` is "raise".
            InputError: If the arguments differ in length.
        """
        columns = map(_materialize_iterable, (X, keys, times, attrs))
        weights = weights if isinstance(weights, Set) else _materialize_iterable(weights)  # A set is refused.
        return self._session.run_write(self._writer.put_points, *columns, weights, on_conflict, progress)

    def remove_many(self, keys: Iterable[Key]) -> None:
        """Remove the points with `keys` in one commit.

        Raises:
            KeyError: If a key is not live.
            PointError: If a key is repeated.
        """
        self._session.run_write(self._writer.remove_points, _materialize_iterable(keys))

    def update_settings(self, **changes: Unpack[SettingChanges]) -> None:
        """Change settings in one commit, in which points outside a window are removed and cluster ids pass on.

        Args:
            **changes: Any of `eps`, `window`, `max_age`, `max_clock_skew` and `max_edges`, as for `Engine`. None
                removes the graph or the limit. A setting that is omitted is unchanged.

        Raises:
            InputError: If a setting is invalid or cannot change, `eps` is None and an open view uses the graph, or
                `max_age` is added and a point has no time.
            StateError: Inside a transaction.
        """
        update_settings(self._session, self._settings, changes)

    def transaction(self, offset: Any = None) -> AbstractContextManager[None]:
        """Return a `with` block whose writes are one commit, or are all rolled back if it raises.

        Inside it, views cannot be read, other threads wait, and other asyncio tasks get `StateError`.

        Args:
            offset: The source position, which becomes `engine.offset` on commit.
        """
        return cast(AbstractContextManager[None], self._session.create_transaction(offset))

    # Reads

    def locked(self) -> AbstractContextManager[Any]:
        """Return a `with` block whose reads are consistent: other threads wait, and other tasks cannot write."""
        return self._session.exclude_writers()

    @_synchronize_read
    def __len__(self) -> int:
        return len(self.store)

    @_synchronize_read
    def __contains__(self, key: object) -> bool:
        return self.store.find_row(key) != NONE

    @_synchronize_read
    def __getitem__(self, key: Key) -> Any:
        """Return a copy of the point with `key`, or raise `KeyError`."""
        return queries.get_point(self.store, key)

    def __iter__(self) -> Iterator[Key]:
        return iter(self.keys())

    @_synchronize_read
    def attrs(self, key: Key) -> dict[str, Any]:
        """Return a copy of the attributes of the point with `key`, or raise `KeyError`."""
        return queries.get_attrs(self.store, key)

    @_synchronize_read
    def get_time(self, key: Key) -> float | datetime | None:
        """Return the time given with `key`, or None if it has none, or raise `KeyError`. A datetime is in UTC."""
        return queries.get_time(self.store, key)

    @_synchronize_read
    def get_weight(self, key: Key) -> float:
        """Return the weight of the point with `key`, or raise `KeyError`."""
        return self.store.get_row_weights(create_int32_array(1, self.store.get_row(key))).item()

    @_synchronize_read
    def keys(self) -> list[Key]:
        """Return the live keys in insertion order. Every per-point array is aligned with this list."""
        return self.store.list_keys()

    @_synchronize_read
    def points(self) -> Any:
        """Return a copy of the live points, aligned with `keys()`: a `scipy.sparse.csr_array` if they are sparse."""
        return queries.copy_site_points(self.store, self.store.list_point_sites())

    @_synchronize_read
    def neighbors(self, key: Key) -> dict[Key, float]:
        """Return the distance to each other point within `eps` of `key`, nearest first.

        Raises:
            KeyError: If `key` is not live.
            InputError: If the engine has no `eps`.
        """
        queries.require_eps_graph(self.store, "neighbors()")
        return queries.get_neighbors(self.store, key)

    @_synchronize_read
    def within(self, x: Any, radius: float) -> dict[Key, float]:
        """Return the distance to each point strictly within `radius` of the point `x`, nearest first.

        Raises:
            InputError: If `x` or `radius` is invalid.
        """
        return queries.find_points_within(self.store, x, validate_non_negative("radius", radius))

    @_synchronize_read
    def nearest(self, x: Any, k: int = 1) -> dict[Key, float]:
        """Return the distances to the `k` points nearest to the point `x` (or to all, if fewer), nearest first.

        Raises:
            InputError: If `x` or `k` is invalid.
        """
        return queries.find_nearest_points(self.store, x, validate_integer("k", k))

    @property
    @_synchronize_read
    def edge_count(self) -> int:
        """The number of pairs of points within `eps`. It raises `LimitError` if the graph exceeds `max_edges`."""
        queries.require_eps_graph(self.store, "edge_count")
        return self.store.point_edge_count

    @_synchronize_read
    def adjacency(self) -> csr_array:
        """Return the symmetric matrix of edge lengths. An edge of length 0 is an explicit entry.

        Raises:
            InputError: If the engine has no `eps`.
            LimitError: If there are more than `max_edges` edges between points.
        """
        return queries.build_adjacency_matrix(self.store)

    @property
    def graph(self) -> nx.Graph[Key]:
        """The ε-graph for NetworkX: live and read-only, with distances as `weight`."""
        from incluster.networkx_graph import create_graph_view

        queries.require_eps_graph(self.store, "graph")
        return create_graph_view(self)

    @property
    def eps(self) -> float | None:
        """The distance below which points are adjacent, or None if there is no graph."""
        with self._session.lock:
            return self._settings.eps

    @property
    @_synchronize_read
    def offset(self) -> Any:
        """The source position given to the last committed transaction that had one."""
        return copy.deepcopy(self._session.offset)

    @_synchronize_read
    def stats(self) -> dict[str, Any]:
        """Return counts, the store's memory in bytes, the settings, the open views, and the file if there is one.

        The counts of writes, refused writes, repairs and rebuilds start when the engine is created or loaded.
        """
        return {
            **queries.get_stats(self.store),
            "late_rows": self._writer.late_row_count,
            **collect_counters(self._session),
            "settings": {"metric": self.store.metric.name, **self._settings.to_summary()},
            "views": [str(view.spec) for view in self.list_views()],
            "file": self._journal and self._journal.get_file_stats(),
        }

    @_synchronize_read
    def backup(self, path: str | PathLike[str]) -> None:
        """Write a file that `Engine.open` reads to `path`, and replace an earlier backup there atomically.

        Raises:
            InputError: If the metric is a function, or an attribute or the offset is not JSON, a date or a UUID.
            StorageError: If `path` cannot be written, is open for writing, or is not incluster's file.
        """
        from incluster.durability.journal import write_backup

        self._session.require_committed("back up the engine")
        write_backup(self._session, self._settings, Path(path))

    def query(self, cypher: str, /, **params: Any) -> list[dict[str, Any]]:
        """Run a read-only Cypher query on the points, their edges and the open views.

        Args:
            cypher: One statement.
            **params: The values of its `$name` parameters. Unless the query has a parameter of that name, `timeout`
                limits its duration (300 seconds by default) and `max_rows` its result (20,000,000). None is no limit.

        Returns:
            A dict for each row.

        Raises:
            InputError: If the query or a parameter is invalid.
            LimitError: If the query exceeds `timeout` or `max_rows`.
        """
        from incluster.cypher.query_runner import CypherQueryRunner

        with self._session.lock:
            if self._query_runner is None:
                self._query_runner = CypherQueryRunner(self._session)
        return self._query_runner.run_query(cypher, params)

    @_synchronize_read
    def export(self, path: str | PathLike[str]) -> None:
        """Write the graph to `path`, as GraphML or as tables of nodes and edges, depending on its suffix.

        Raises:
            InputError: If the suffix is not supported.
        """
        from incluster.export.exporter import export_graph

        self._session.require_committed("export the engine")
        export_graph(self._session, Path(path))

    @_synchronize_read
    def verify(self) -> None:
        """Raise `VerificationError` if the graph, a weight sum or an open view differs from batch recomputation."""
        self._session.require_committed("verify the engine")
        if difference := find_graph_difference(self.store):
            raise VerificationError(f"graph: {difference}")
        if difference := find_weight_difference(self.store):
            raise VerificationError(f"weights: {difference}")
        for view in self.list_views():
            with suppress(EdgeLimitError):  # A view that cannot be read has no result to verify.
                view.refresh()
                if difference := view.find_difference():
                    raise VerificationError(f"{view.spec}: {difference}")

    # Views. Equal arguments give the same view, which is maintained until it is closed.

    def components(self, linkage: str = "single") -> Components:
        """Open the clusters below `eps`, with stable ids and events.

        Args:
            linkage: "single" for the ε-graph's connected components, or "complete" for cliques of it.

        Raises:
            InputError: If `linkage` is invalid, or the engine has no `eps`.
        """
        return cast("Components", self.open_view("components", linkage))

    def dbscan(self, min_samples: int = 5) -> Dbscan:
        """Open DBSCAN's clusters below `eps`, with noise, stable ids and events.

        Args:
            min_samples: A point is core if the points at a distance below `eps`, including itself, have this weight.

        Raises:
            InputError: If `min_samples` is not a positive integer, or the engine has no `eps`.
        """
        return cast("Dbscan", self.open_view("dbscan", min_samples))

    def hdbscan(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        *,
        cluster_selection_method: str = "eom",
        cluster_selection_epsilon: float = 0,
        allow_single_cluster: bool = False,
    ) -> Hdbscan:
        """Open HDBSCAN's clusters, with noise, stable ids and events. It needs no `eps`.

        Args:
            min_cluster_size: The number of points that a cluster must have. At least 2.
            min_samples: A point's core distance is that to this many points, including itself. By default,
                `min_cluster_size`.
            cluster_selection_method: "eom" for the most stable clusters (excess of mass), or "leaf" for the smallest.
            cluster_selection_epsilon: A cluster is not split below this distance.
            allow_single_cluster: Whether the root of the hierarchy can be selected.

        Raises:
            InputError: If an argument is invalid, or a point's weight is not an integer.
        """
        options = cluster_selection_method, cluster_selection_epsilon, allow_single_cluster
        return cast("Hdbscan", self.open_view("hdbscan", min_cluster_size, min_samples, *options))

    def linkage(self, method: str = "single") -> Hierarchy:
        """Open the agglomerative dendrogram.

        Args:
            method: One of SciPy's seven methods, or R's "ward.D".

        Raises:
            InputError: If `method` is unknown, or needs the Euclidean metric and the engine has another.
        """
        return cast("Hierarchy", self.open_view("linkage", method))

    def farthest_first(self, start: Key | Iterable[Key] | None = None, max_k: int | None = None) -> FarthestFirst:
        """Open the greedy k-center order.

        Args:
            start: The key or keys of the first heads. By default, the point of lowest rank is first.
            max_k: The number of heads to maintain. By default, all points are ordered.

        Raises:
            InputError: If `start` repeats a key, or `max_k` is not a positive integer.
        """
        return cast("FarthestFirst", self.open_view("farthest_first", start, max_k))

    def dasgupta(self, beta: float = 2, alpha: float = 1, randomized: bool = False) -> Dasgupta:
        """Open a hierarchy whose radius is, for every k, within a constant factor of the optimum.

        Args:
            beta: The ratio between the radii of consecutive levels, at least 1.001.
            alpha: The offset of the levels, from 1 up to but excluding `beta`.
            randomized: Use beta = e, and draw `alpha` from the engine's seed.

        Raises:
            InputError: If an argument is out of range, or `randomized` is combined with `beta` or `alpha`.
        """
        return cast("Dasgupta", self.open_view("dasgupta", beta, alpha, randomized))

    def diana(self, split: str = "diameter") -> Diana:
        """Open the divisive dendrogram, which is recomputed when it is read after a change.

        Args:
            split: Whether the cluster of largest "diameter" or of largest "mean" distance is split next.

        Raises:
            InputError: If `split` is invalid.
        """
        return cast("Diana", self.open_view("diana", split))

    def kmeans(self, k: int, init: str = "farthest", n_init: int = 1) -> KMeans:
        """Open a k-means clustering, which is warm-started after writes.

        Args:
            k: The number of clusters.
            init: The seeding, "farthest" or "k-means++".
            n_init: The number of seedings, of which the best is kept.

        Raises:
            InputError: If an argument is invalid, or the metric is not Euclidean.
        """
        return cast("KMeans", self.open_view("kmeans", k, init, n_init))

    def persistence(self, max_dim: int = 1, complex: str = "rips") -> Persistence:
        """Open the persistent homology of the filtration below `eps`.

        Args:
            max_dim: The highest dimension of homology, from 0 to 8.
            complex: "rips" for Vietoris-Rips, or "cech" for Čech, which needs the Euclidean metric.

        Raises:
            InputError: If an argument is invalid, or the engine has no `eps`.
        """
        return cast("Persistence", self.open_view("persistence", max_dim, complex))

    @_synchronize_read
    def open_view(self, name: str | ViewSpec, /, *arguments: Any, **options: Any) -> Any:
        """Return the view that is registered as `name`, and create it unless it is open with equal arguments.

        Args:
            name: A name that was passed to `register_view`, the method name of a built-in view, or a view's `spec`.
            *arguments: For the view's `validate_arguments`, as are `**options`.

        Raises:
            InputError: If `name` is not registered, or the view refuses the arguments.
            StateError: If the view would be created inside a transaction.
        """
        spec = name if isinstance(name, ViewSpec) else create_view_spec(name, arguments, options)
        return open_view(self._session, spec, self._create_engine_getter())

    @_synchronize_read
    def list_views(self) -> list[View]:
        """Return the open views, oldest first."""
        return list_open_views(self._session)

    def _create_engine_getter(self) -> Callable[[], object]:
        """Return a function that gives a picklable engine, without a strong reference to this one."""
        reference, detached = weakref.ref(self), self._detached_engine
        return lambda: detached if (engine := reference()) is None else engine

    # Lifetime

    def close(self) -> None:
        """Close the engine and its views. Any later call raises `StateError`."""
        with self._session.lock:
            views = list_open_views(self._session)
            self._session.close()
            for view in views:
                view.release_state()
            if self._journal is not None:
                self._journal.close()
            if self._query_runner is not None:
                self._query_runner.close()

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit, modules may be unloaded. There is no session if the settings were invalid.
        if not is_exiting() and hasattr(self, "_session"):
            self._session.weaken_listener_references()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        settings = {"metric": self.store.metric.name, **self._settings.to_summary()}
        names = "eps", "metric", "window", "max_age"
        fields = [f"{name}={settings[name]}" for name in names if settings[name] is not None]
        if self._journal is not None:
            fields.append(f"path={str(self._journal.path)!r}")
        summary = "closed" if self._session.is_closed else queries.format_summary(self.store)
        return f"<Engine {' '.join(fields)}: {summary}>"

    @_synchronize_read
    def __getstate__(self) -> dict[str, Any]:
        return dump_engine_state(self._settings, self._session)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrate_engine_state(state)
        self._initialize_state(Settings(**state["settings"]))
        self._restore_state(state["store"], state["views"], state["closed_views"])
