"""Detects graphs in which Ladybug's path search could stop early, which it does without an error."""

import numpy as np
from scipy.sparse import coo_array, csgraph

from incluster.cypher.statement import Statement
from incluster.errors import LimitError
from incluster.export.graph_tables import EdgeTable, get_edge_table_builders
from incluster.store.session import Session

MAX_HOPS = 65_000
"""Ladybug counts hops in 16 bits."""


class HopLimitChecker:
    """Caches the bounds of one replica until the next commit."""

    def __init__(self, session: Session) -> None:
        self._session, self._version = session, session.store.version
        self._bounds: dict[str, int] = {}

    def check_statement(self, statement: Statement) -> None:
        """Raise `LimitError` if a path pattern without an upper bound could miss connected points."""
        store = self._session.store
        if not statement.has_unbounded_path or len(store) <= MAX_HOPS + 1:
            return
        if self._version != store.version:
            self._bounds, self._version = {}, store.version
        for name, build_edges in get_edge_table_builders(self._session).items():
            if statement.read_set.includes_table(name):
                if name not in self._bounds:
                    self._bounds[name] = compute_diameter_bound(build_edges(), len(store))
                if self._bounds[name] > MAX_HOPS:
                    raise LimitError(
                        f"a path of {name} edges may need {self._bounds[name]:,} hops, but the search stops at "
                        f"{MAX_HOPS:,}; give the pattern an upper bound, as in [:{name}* SHORTEST 1..1000], "
                        "or use engine.graph"
                    )


def compute_diameter_bound(edges: EdgeTable, point_count: int) -> int:
    """Return an upper bound on the hop distance between two connected points, ignoring direction."""
    graph = coo_array((np.ones(len(edges.source)), (edges.source, edges.target)), (point_count, point_count)).tocsr()
    _, labels = csgraph.connected_components(graph, directed=False)
    _, roots, sizes = np.unique(labels, return_index=True, return_counts=True)
    depths = csgraph.dijkstra(graph, directed=False, indices=roots, unweighted=True, min_only=True)
    return int(np.minimum(2 * depths, sizes[labels] - 1).max())
