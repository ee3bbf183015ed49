"""The interface of the two ways to maintain a cluster's center."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from incluster.metrics.metric_space import sort_by_rank
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int32Array
from incluster.store.store import Store


class MemberChanges(NamedTuple):
    """Distinct sites, with their exact weights in one cluster before and after, as `Store.get_exact_weights` has them.

    The row of a site that is not a member is 0.
    """

    sites: Int32Array
    old_weights: Float64Array2D
    weights: Float64Array2D

    @property
    def added_sites(self) -> Int32Array:
        return self.sites.compress(self.old_weights[:, 0] == 0)

    @property
    def removed_sites(self) -> Int32Array:
        return self.sites.compress(self.weights[:, 0] == 0)

    @property
    def weight_changes(self) -> Float64Array2D:
        """For each site, a row that adds up to the change of its weight."""
        return np.concatenate([-self.old_weights, self.weights], axis=1)


def list_weight_terms(weights: Float64Array2D) -> tuple[NDArray[np.intp], Float64Array]:
    """Return the row index and the value of each nonzero entry."""
    indices, columns = weights.nonzero()
    return indices, weights[indices, columns]


class Center(Protocol):
    weight_expansion: list[float]  # The exact weight of the cluster, as `compress_expansion` returns it.

    def apply_changes(self, changes: MemberChanges) -> None: ...

    def find_center(self, list_sites: Callable[[], Int32Array]) -> tuple[Float64Array | None, int]:
        """Return the centroid and the representative site, given a function that lists the cluster's sites."""


def select_min_site(store: Store, sites: Int32Array, costs: Float64Array) -> int:
    """Return the site with the least cost. Ties go by rank."""
    tied_sites = sites[costs == costs.min()]
    return (tied_sites if len(tied_sites) == 1 else sort_by_rank(store.space, tied_sites)).item(0)
