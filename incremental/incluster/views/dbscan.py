"""The DBSCAN view."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from incluster.algorithms.dbscan.maintainer import DbscanMaintainer
from incluster.algorithms.dbscan.state import DbscanState, find_nearest_core
from incluster.cluster_tracking.cluster_ids import NOISE
from incluster.cluster_tracking.tracker import ClusterTracker
from incluster.runtime.arrays import NONE
from incluster.runtime.validation import validate_integer
from incluster.store import queries
from incluster.store.keys import Key
from incluster.verification.dbscan import find_dbscan_difference
from incluster.views.clustering import Clustering
from incluster.views.tables import ViewColumn
from incluster.views.view import synchronize_read


class Dbscan(Clustering):
    """DBSCAN's clusters below `eps`, with stable ids. A border point is in the cluster of its nearest core point.

    Attributes:
        min_samples: A point is core if the points at a distance below `eps`, including itself, have this weight.
    """

    test_arguments = ((4,),)

    @staticmethod
    def validate_arguments(min_samples: int = 5) -> tuple[int]:
        return (validate_integer("min_samples", min_samples),)

    def create_state(self, min_samples: int) -> ClusterTracker:
        queries.require_eps_graph(self.store, "dbscan()")
        self.min_samples, self._maintainer = min_samples, DbscanMaintainer(self.store, min_samples)
        return self.create_tracker(self._maintainer.create_partitioner())

    @synchronize_read
    def is_core(self, key: Key) -> bool:
        """Return whether `key` is a core point, in O(1).

        Raises:
            KeyError: If `key` is not live.
        """
        return bool(self._get_dbscan_state().is_core[self.store.get_site(key)])

    @synchronize_read
    def get_core_mask(self) -> NDArray[np.bool]:
        """Return whether each point is core, aligned with `engine.keys()`."""
        return self._get_dbscan_state().is_core[self.store.list_point_sites()].astype(bool)

    @synchronize_read
    def predict(self, x: Any) -> int:
        """Return the cluster id of the nearest core point within `eps` of the point `x`, or -1 if there is none.

        `x` is not inserted, and does not count toward `min_samples`. For a live point, the result is its label.

        Raises:
            InputError: If `x` is not a valid point.
        """
        sites, distances = queries.find_sites_within(self.store, x, self._get_eps())
        site = find_nearest_core(self._get_dbscan_state(), self.store.space, sites, distances)
        return NOISE if site == NONE else self.state.ids.group_to_id.item(self.state.partition.group.item(site))

    def find_difference(self) -> str | None:
        return self.find_read_difference() or find_dbscan_difference(
            self.store, self._get_eps(), self.min_samples, self.labels(), self.get_core_mask()
        )

    def get_node_columns(self) -> dict[str, Callable[[], ViewColumn]]:
        name = f"dbscan_{self.min_samples}"
        return {
            name: lambda: ViewColumn(int, self.labels()),
            f"{name}_core": lambda: ViewColumn(bool, self.get_core_mask()),
        }

    def release_state(self) -> None:
        vars(self).pop("_maintainer", None)
        super().release_state()

    def _get_eps(self) -> float:
        return queries.require_eps_graph(self.store, "dbscan()").eps

    def _get_dbscan_state(self) -> DbscanState:
        return self._maintainer.get_state(self.state.partition)
