"""The ε-graph as a live, read-only NetworkX graph."""

from collections.abc import Callable, ItemsView, Iterator, Mapping
from typing import Any, NoReturn, Protocol, SupportsIndex

import networkx as nx

from incluster.errors import LimitError
from incluster.store.keys import Key


class GraphSource(Protocol):
    @property
    def edge_count(self) -> int: ...
    def __len__(self) -> int: ...
    def __contains__(self, key: object) -> bool: ...
    def keys(self) -> list[Key]: ...
    def attrs(self, key: Key) -> dict[str, Any]: ...
    def neighbors(self, key: Key) -> dict[Key, float]: ...
    def stats(self) -> dict[str, Any]: ...


class _ReadOnlyDict(dict[Any, Any]):
    """A `dict` subclass, as NetworkX requires, that rejects writes because they would not reach the engine."""

    def _reject_write(self, *_: Any, **__: Any) -> NoReturn:
        raise nx.NetworkXError("the engine's graph is read-only; write to the engine, or to graph.copy()")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _reject_write

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # A copy is an ordinary, mutable dict.


class _NeighborMapping(Mapping[Key, _ReadOnlyDict]):
    """Creates an edge's attributes only when they are read, since most traversals need only the neighbors."""

    __slots__ = ("_distances",)

    def __init__(self, distances: dict[Key, float]) -> None:
        self._distances = distances

    def __getitem__(self, neighbor: Key) -> _ReadOnlyDict:
        return _ReadOnlyDict(weight=self._distances[neighbor])

    def __contains__(self, neighbor: object) -> bool:
        return neighbor in self._distances

    def __iter__(self) -> Iterator[Key]:
        return iter(self._distances)

    def __len__(self) -> int:
        return len(self._distances)

    def __repr__(self) -> str:
        return repr(self.copy())

    def items(self) -> ItemsView[Key, _ReadOnlyDict]:
        return self.copy().items()

    def copy(self) -> dict[Key, _ReadOnlyDict]:
        return {neighbor: _ReadOnlyDict(weight=distance) for neighbor, distance in self._distances.items()}


class _NodeMapping(Mapping[Key, Mapping[Any, Any]]):
    def __init__(self, source: GraphSource, read: Callable[[GraphSource, Key], Mapping[Any, Any]]) -> None:
        self._source, self._read = source, read

    def __getitem__(self, key: Key) -> Mapping[Any, Any]:
        return self._read(self._source, key)

    def __contains__(self, key: object) -> bool:
        return key in self._source

    def __iter__(self) -> Iterator[Key]:
        return iter(self._source.keys())

    def __len__(self) -> int:
        return len(self._source)


class _AdjacencyMapping(_NodeMapping):
    def __iter__(self) -> Iterator[Key]:
        """Enforce `max_edges`, since NetworkX iterates over this mapping to visit every edge."""
        if (edge_count := self._source.edge_count) > (max_edges := self._source.stats()["settings"]["max_edges"]):
            raise LimitError(f"duplicate points give {edge_count:,} edges, more than max_edges={max_edges:,}")
        return super().__iter__()


class _UncachedGraph(nx.Graph):  # type: ignore[type-arg]
    """NetworkX clears its conversion cache on its own writes, not on the engine's, so no view may have one.

    It creates views and copies alike from the class of their source. Only views are frozen.
    """

    @property
    def __networkx_cache__(self) -> Any:
        return None if nx.is_frozen(self) else vars(self)["__networkx_cache__"]

    @__networkx_cache__.setter
    def __networkx_cache__(self, cache: Any) -> None:
        vars(self)["__networkx_cache__"] = cache

    def to_directed_class(self) -> Any:
        return _UncachedDiGraph

    def to_undirected_class(self) -> Any:
        return _UncachedGraph

    def copy(self, *args: Any, **kwargs: Any) -> Any:
        return _restore_base_class(super().copy(*args, **kwargs))

    def to_directed(self, *args: Any, **kwargs: Any) -> Any:
        return _restore_base_class(super().to_directed(*args, **kwargs))

    def to_undirected(self, *args: Any, **kwargs: Any) -> Any:
        return _restore_base_class(super().to_undirected(*args, **kwargs))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """An algorithm's result is pickled without a reference to this module."""
        return super().__reduce_ex__(protocol) if nx.is_frozen(self) else (_get_base_class(self), (), vars(self))


class _UncachedDiGraph(_UncachedGraph, nx.DiGraph):  # type: ignore[type-arg]
    pass


def _get_base_class(graph: Any) -> type:
    return nx.DiGraph if graph.is_directed() else nx.Graph


def _restore_base_class(graph: Any) -> Any:
    if not nx.is_frozen(graph):
        graph.__class__ = _get_base_class(graph)
    return graph


def _get_node_attrs(source: GraphSource, key: Key) -> _ReadOnlyDict:
    return _ReadOnlyDict(source.attrs(key))


def _get_node_edges(source: GraphSource, key: Key) -> _NeighborMapping:
    return _NeighborMapping(source.neighbors(key))


def create_graph_view(source: GraphSource) -> nx.Graph[Key]:
    """Build the graph as NetworkX builds its views, so that copies are ordinary graphs and subgraphs are live."""
    graph: Any = nx.freeze(_UncachedGraph())
    # NetworkX has no public way to supply a graph's mappings.
    graph._node = _NodeMapping(source, _get_node_attrs)  # noqa: SLF001
    graph._adj = _AdjacencyMapping(source, _get_node_edges)  # noqa: SLF001
    return graph  # type: ignore[no-any-return]
