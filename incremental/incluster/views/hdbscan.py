"""The HDBSCAN view."""

import math
from collections.abc import Callable
from inspect import signature
from typing import Any, NamedTuple

import numpy as np

from incluster.algorithms.hdbscan import scores
from incluster.algorithms.hdbscan.candidates import SelectionOptions
from incluster.algorithms.hdbscan.cluster_cut import SelectionCut
from incluster.algorithms.hdbscan.prediction import find_cluster_site
from incluster.algorithms.hdbscan.reachability_tree import ReachabilityTree
from incluster.algorithms.hdbscan.results import condense_selection
from incluster.algorithms.hdbscan.segments import to_lambdas
from incluster.algorithms.hdbscan.selection import ClusterSelection
from incluster.cluster_tracking.cluster_ids import NOISE
from incluster.cluster_tracking.tracker import ClusterTracker
from incluster.errors import InputError, LimitError
from incluster.reference.hierarchical_density import HdbscanResult
from incluster.runtime.arrays import NONE, Float64Array, Int32Array, Int64Array
from incluster.runtime.validation import validate_integer, validate_non_negative
from incluster.store.store import Store
from incluster.verification.hdbscan import find_hdbscan_difference
from incluster.views.clustering import Clustering
from incluster.views.cut_names import format_value
from incluster.views.tables import ViewColumn
from incluster.views.view import synchronize_read

_MAX_COUNT = 2**53
"""A larger `min_cluster_size` or `min_samples` has the same effect."""
MAX_WEIGHT = 10**9
MAX_NEIGHBOR_COUNT = 500_000_000
"""The neighbor lists of all sites, which take 12 bytes for each neighbor."""


class CondensedTree(NamedTuple):
    """HDBSCAN's hierarchy of clusters. λ is 1 / distance, and grows from the root, which is cluster 0, to the leaves.

    Attributes:
        parent: For each cluster, the index of its parent, which is lower. The root has -1.
        birth_lambda, death_lambda: Where it separates from its parent, and where it splits or ends.
        size: The weight of its points at its birth.
        stability: Its size, integrated over λ.
        cluster_id: Its stable id if it is selected, or -1.
        point_cluster: For each point, aligned with `engine.keys()`, the index of the last cluster that has it.
        point_lambda: Where the point leaves that cluster.
        point_weight: The point's weight.
    """

    parent: Int64Array
    birth_lambda: Float64Array
    death_lambda: Float64Array
    size: Float64Array
    stability: Float64Array
    cluster_id: Int64Array
    point_cluster: Int64Array
    point_lambda: Float64Array
    point_weight: Float64Array


class Hdbscan(Clustering):
    """HDBSCAN's clusters, with noise and stable ids. `Engine.hdbscan` documents the parameters."""

    test_arguments = ((3,),)
    _selection: ClusterSelection

    @staticmethod
    def validate_arguments(
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_method: str = "eom",
        cluster_selection_epsilon: float = 0,
        allow_single_cluster: bool = False,
    ) -> tuple[int, int, str, float, bool]:
        min_cluster_size = validate_integer("min_cluster_size", min_cluster_size, 2)
        min_samples = validate_integer("min_samples", min_cluster_size if min_samples is None else min_samples)
        if not isinstance(cluster_selection_method, str) or cluster_selection_method not in ("eom", "leaf"):
            raise InputError(f"cluster_selection_method must be 'eom' or 'leaf', not {cluster_selection_method!r}")
        if (epsilon := validate_non_negative("cluster_selection_epsilon", cluster_selection_epsilon)) == math.inf:
            raise InputError("cluster_selection_epsilon must be finite")
        if not isinstance(allow_single_cluster, bool | np.bool):
            raise InputError(f"allow_single_cluster must be True or False, not {allow_single_cluster!r}")
        return min_cluster_size, min_samples, str(cluster_selection_method), epsilon + 0.0, bool(allow_single_cluster)

    def create_state(
        self, min_cluster_size: int, min_samples: int, method: str, epsilon: float, allows_single_cluster: bool
    ) -> ClusterTracker:
        self._max_site_count = max(MAX_NEIGHBOR_COUNT // min_samples, math.isqrt(MAX_NEIGHBOR_COUNT))
        self._check_site_count()
        _require_integer_weights(self.store, self.store.list_live_rows())
        options = SelectionOptions(
            float(min(min_cluster_size, _MAX_COUNT)), epsilon, method == "eom", allows_single_cluster
        )
        reachability = self.acquire_state(ReachabilityTree, min(min_samples, _MAX_COUNT), is_lazy=True)
        self._selection = self.acquire_state(ClusterSelection, reachability, options, is_lazy=True)
        return self.create_tracker(SelectionCut(self._selection).create_partitioner())

    @synchronize_read
    def predict(self, x: Any) -> int:
        """Return the id of the cluster that the point `x` would join first under mutual reachability, or -1.

        `x` is not inserted, and does not count toward `min_samples`. For a live point, the result is its label.

        Raises:
            InputError: If `x` is not a valid point.
        """
        site = find_cluster_site(self.get_selection(), x)
        return NOISE if site == NONE else self.state.ids.group_to_id.item(self.state.partition.group.item(site))

    @synchronize_read
    def compute_probabilities(self) -> Float64Array:
        """Return how strongly each point belongs to its cluster, from 0 for noise to 1, aligned with `engine.keys()`.

        It takes O(n), as do the other two reads of the condensed tree.
        """
        return (
            condense_selection(self.get_selection()).compute_probabilities()
            if self.count
            else np.zeros(len(self.store))
        )

    @synchronize_read
    def compute_outlier_scores(self) -> Float64Array:
        """Return each point's GLOSH score, from 0 to 1 for the most isolated, aligned with `engine.keys()`."""
        return condense_selection(self.get_selection()).compute_outlier_scores() if len(self.store) else np.zeros(0)

    @synchronize_read
    def compute_condensed_tree(self) -> CondensedTree:
        """Return all clusters of at least `min_cluster_size`, selected or not.

        Raises:
            InputError: If there are no points.
        """
        if len(self.store) == 0:
            raise InputError("there is no condensed tree: there are no points")
        clusters, sites, selected_cluster, point_index = condense_selection(self.get_selection())
        is_member, weight = selected_cluster != NONE, self.store.site_weight
        ids = np.full(len(clusters.parent), NOISE)
        ids[selected_cluster[is_member]] = self.state.get_site_ids(sites.site[is_member])
        return CondensedTree(
            parent=clusters.parent.astype(np.int64),
            birth_lambda=to_lambdas(clusters.birth_level),
            death_lambda=to_lambdas(clusters.death_level),
            size=scores.compute_sizes(clusters, sites, weight),
            stability=scores.compute_stabilities(clusters, sites, weight),
            cluster_id=ids,
            point_cluster=sites.cluster[point_index].astype(np.int64),
            point_lambda=to_lambdas(sites.level[point_index]),
            point_weight=self.store.list_point_weights(),
        )

    def apply_commit(self) -> None:
        self._check_site_count()
        if self.store.has_weights:
            rows = self.store.rows
            _require_integer_weights(self.store, np.arange(rows.committed_end.item(), rows.end.item(), dtype=np.int32))
        super().apply_commit()

    def find_difference(self) -> str | None:
        actual = HdbscanResult(self.labels(), self.compute_probabilities(), self.compute_outlier_scores())
        parameters = dict(zip(signature(self.validate_arguments).parameters, self.spec.arguments, strict=True))
        return self.find_read_difference() or find_hdbscan_difference(self.get_selection(), parameters, actual)

    def get_node_columns(self) -> dict[str, Callable[[], ViewColumn]]:
        min_cluster_size, min_samples, method, epsilon, allows_single_cluster = self.spec.arguments
        parts = {
            f"hdbscan_{min_cluster_size}": True,
            f"samples_{min_samples}": min_samples != min_cluster_size,
            method: method != "eom",
            f"epsilon_{format_value(epsilon)}": epsilon,
            "single": allows_single_cluster,
        }
        name = "_".join(part for part, is_included in parts.items() if is_included)
        return {name: lambda: ViewColumn(int, self.labels())}

    def release_state(self) -> None:
        vars(self).pop("_selection", None)
        super().release_state()

    def get_selection(self) -> ClusterSelection:
        self._selection.synchronize_state()  # It is behind after a failed commit.
        return self._selection

    def _check_site_count(self) -> None:
        if (site_count := self.store.count_sites()) > self._max_site_count:
            raise LimitError(
                f"{self.format_call()} takes at most {self._max_site_count:,} distinct points, not {site_count:,}, "
                "since each lists min_samples neighbors; give a smaller min_samples"
            )


def _require_integer_weights(store: Store, rows: Int32Array) -> None:
    """With fractional weights, no bounded number of neighbors would determine a core distance."""
    weights = store.get_row_weights(rows)
    for index in np.flatnonzero((weights % 1 != 0) | (weights > MAX_WEIGHT)):
        if store.rows.site[rows[index]] >= 0:
            raise InputError(
                f"hdbscan() counts a weight as that many copies, so it must be an integer up to {MAX_WEIGHT:,}, "
                f"but the point {store.get_row_keys(rows[index : index + 1])[0]!r} has weight {weights[index]}"
            )
