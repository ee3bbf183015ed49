"""The view of Dasgupta's hierarchy."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from incluster.algorithms.cut import Cut
from incluster.algorithms.dendrogram import Merges
from incluster.algorithms.farthest_first import dasgupta_cuts, point_order
from incluster.algorithms.farthest_first.dasgupta_tracked_cut import DasguptaCut
from incluster.algorithms.farthest_first.dasgupta_tree import ZERO_RADIUS_LEVEL, DasguptaTree
from incluster.algorithms.farthest_first.order import FullOrder
from incluster.errors import InputError, LimitError
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, create_int32_array
from incluster.runtime.validation import validate_integer, validate_non_negative
from incluster.store import queries
from incluster.store.keys import Key
from incluster.verification.farthest_first import find_order_difference, find_tree_difference
from incluster.verification.hierarchy import find_read_difference
from incluster.views.hierarchy import Hierarchy
from incluster.views.tables import ViewColumn, ViewEdges
from incluster.views.view import synchronize_read

if TYPE_CHECKING:
    import networkx as nx

MIN_BETA = 1.001
"""Below this there are too many levels to list, and the approximation factor is already 2,000."""


class Dasgupta(Hierarchy[DasguptaTree]):
    """The farthest-first heads in levels by radius, each linked to the nearest head of a coarser level.

    Cutting the links of heads 2..k leaves k clusters. Given the triangle inequality, their radius is at most
    β²/(β-1) times that of k farthest-first heads: by default, within 8 times the optimum, for every k.
    """

    @staticmethod
    def validate_arguments(beta: Any = 2, alpha: Any = 1, randomized: Any = False) -> tuple[float, float, bool]:
        beta, alpha = validate_non_negative("beta", beta), validate_non_negative("alpha", alpha)
        if not isinstance(randomized, bool | np.bool_):
            raise InputError(f"randomized must be True or False, not {randomized!r}")
        if randomized and (beta, alpha) != (2, 1):
            raise InputError("randomized=True chooses beta and alpha itself; give one or the other")
        if not 1 < beta < math.inf:
            raise InputError(f"beta must be finite and above 1, not {beta}")
        if beta < MIN_BETA:
            raise LimitError(f"beta must be at least {MIN_BETA}, not {beta}")
        if not 1 <= alpha < beta:
            raise InputError(f"alpha must be at least 1 and below beta={beta}, not {alpha}")
        return beta, alpha, bool(randomized)

    def create_state(self, beta: float, alpha: float, randomized: bool) -> DasguptaTree:
        if randomized:
            beta, alpha = math.e, math.exp(np.random.default_rng(self.store.seed % 2**64).random())
        self._beta, self._alpha = beta, alpha
        order = self.acquire_state(FullOrder, ())
        return self.acquire_state(DasguptaTree, order, beta, alpha, is_lazy=True)  # `heights` needs only the order.

    @property
    def beta(self) -> float:
        """The ratio between a level's upper and lower radius thresholds."""
        return self._beta

    @property
    def alpha(self) -> float:
        """The upper threshold of level 1, as a multiple of the second head's radius."""
        return self._alpha

    @synchronize_read
    def refresh(self) -> None:
        self.state.synchronize_state()

    @synchronize_read
    def parent(self, key: Key) -> Key | None:
        """Return the nearest head of a coarser level than `key`'s, or None for the first head.

        Raises:
            KeyError: If `key` is not live.
        """
        site, representative = self._resolve_key(key)
        if representative is not None:
            return representative
        parent = self.state.get_links().parent.item(site)
        return None if parent == NONE else self._find_representative_key(parent)

    @synchronize_read
    def level(self, key: Key) -> int | None:
        """Return the level of `key`: 0 for the first head, and None at distance 0 from an earlier head.

        Raises:
            KeyError: If `key` is not live.
        """
        site, representative = self._resolve_key(key)
        level = self.state.get_links().level.item(site)
        return None if representative is not None or level == ZERO_RADIUS_LEVEL else level

    @synchronize_read
    def radius(self, k: int) -> float:
        """Return the maximum distance from a point to the root of its cluster, among `k` clusters.

        Raises:
            InputError: Unless `k` is from 1 to the number of points.
        """
        return dasgupta_cuts.compute_max_cluster_radius(self.state, validate_integer("k", k, 1, len(self.store)))

    @synchronize_read
    def tree(self) -> nx.DiGraph[Key]:
        """Return a new graph of the keys, with `level` and `radius`. Edges lead to children, and have a `weight`."""
        import networkx as nx

        graph: nx.DiGraph[Key] = nx.DiGraph()
        for key, radius, level, parent, distance in zip(*point_order.build_tree_table(self.state), strict=True):
            graph.add_node(key, level=level, radius=radius)
            if parent is not None:
                graph.add_edge(parent, key, weight=distance)
        return graph

    def create_cut(self, k: int | None, height: float | None) -> Cut[Any]:
        return DasguptaCut(self.state, k, height)

    def find_difference(self) -> str | None:
        return (
            find_order_difference(self.state.order, len(self.store))
            or find_tree_difference(self.state)
            or find_read_difference(self, self.store)
        )

    def get_edge_tables(self) -> dict[str, Callable[[], ViewEdges]]:
        return {"PARENT": self._build_parent_edges}

    @synchronize_read
    def _build_parent_edges(self) -> ViewEdges:
        key_to_index: dict[Any, int] = {key: index for index, key in enumerate(self.store.list_keys())}
        table = point_order.build_tree_table(self.state)
        keys, radii, levels, parents, distances = (column[1:] for column in table)  # The root has no edge.
        columns = {
            "distance": ViewColumn(float, np.asarray(distances, np.float64)),
            "level": ViewColumn(int, levels),
            "radius": ViewColumn(float, radii),
        }
        return ViewEdges([key_to_index[key] for key in keys], [key_to_index[key] for key in parents], columns)

    def _resolve_key(self, key: Key) -> tuple[int, Key | None]:
        """Return the site of `key`, and the site's representative key unless that is `key` itself."""
        site = self.store.get_site(key)
        representative = self._find_representative_key(site) if self.store.multiplicity.item(site) > 1 else key
        return site, None if representative == key else representative

    def _find_representative_key(self, site: int) -> Key:
        return queries.find_representative_keys(self.store, create_int32_array(1, site))[0]

    def _get_merges(self) -> Merges:
        return dasgupta_cuts.list_merges(self.state)

    def _get_last_heights(self, count: int) -> Float64Array:
        return self.state.order.get_first_heads(count + 1).radius[1:].copy()

    def _get_cophenetic_distance(self, a: int, b: int) -> float:
        return dasgupta_cuts.compute_cophenetic_distance(self.state, a, b)

    def _get_cluster_sites(self, site: int, k: int | None, height: float) -> Int32Array:
        return dasgupta_cuts.list_cluster_sites(self.state, site, k, height)
