"""The divisive dendrogram view."""

from typing import Any

import numpy as np

from incluster.algorithms.cut import Cut
from incluster.algorithms.dendrogram import Merges, relabel_by_first_appearance
from incluster.algorithms.diana.divisive_cut import DivisiveCut
from incluster.algorithms.diana.divisive_tree import DivisiveTree
from incluster.algorithms.diana.merges import convert_splits_to_merges
from incluster.errors import InputError
from incluster.runtime.arrays import Float64Array, Int32Array, Int64Array
from incluster.store import queries
from incluster.verification.diana import find_diana_difference
from incluster.verification.hierarchy import find_read_difference
from incluster.views.hierarchy import Hierarchy
from incluster.views.view import synchronize_read


class Diana(Hierarchy[DivisiveTree]):
    """Splits the cluster of largest diameter, or of largest mean distance, until all clusters are singletons.

    A read computes only the splits that it needs. They are cached until the points change.
    """

    @staticmethod
    def validate_arguments(split: str = "diameter") -> tuple[str]:
        if not isinstance(split, str) or split not in ("diameter", "mean"):
            raise InputError(f'split must be "diameter" or "mean", not {split!r}')
        return (str(split),)

    def create_state(self, split_rule: str) -> DivisiveTree:
        self._split_rule = split_rule
        return self.acquire_state(DivisiveTree)

    @property
    @synchronize_read
    def coefficient(self) -> float:
        """The divisive coefficient: the mean of 1 - (diameter of a point's last shared cluster) / (total diameter)."""
        z = self._get_matrix()
        if len(z) == 0 or (total_diameter := z[-1, 2]) == 0:
            return 0.0
        merges, sides = np.nonzero(z[:, :2] <= len(z))
        weights = self.store.list_point_weights()[z[merges, sides].astype(np.intp)]
        last_diameters = np.where(weights > 1, 0.0, z[merges, 2])  # Copies are separated last.
        is_below = last_diameters < total_diameter
        return float(weights[is_below] @ (1 - last_diameters[is_below] / total_diameter) / weights.sum())

    def create_cut(self, k: int | None, height: float | None) -> Cut[Any]:
        return DivisiveCut(self.state, self._split_rule, k, height)

    def find_difference(self) -> str | None:
        difference = find_diana_difference(self.store, self._split_rule, self._get_matrix(), self.coefficient)
        return difference or find_read_difference(self, self.store)

    def _get_merges(self) -> Merges:
        return convert_splits_to_merges(self.state, self._split_rule)

    def _get_last_heights(self, count: int) -> Float64Array:
        return self.state.clusters.diameter[self.state.get_split_order(count, self._split_rule)]

    def _get_cophenetic_distance(self, a: int, b: int) -> float:
        return self.state.get_cophenetic_distance(a, b)

    def _get_cluster_sites(self, site: int, k: int | None, height: float) -> Int32Array:
        tree = self.state
        if k == len(tree.sites):
            return np.array([site], np.int32)
        if k is None:
            return tree.get_sites(tree.find_cluster_at_height(site, height))
        return tree.get_sites(tree.find_containing_cluster(site, tree.cut_by_split_count(k - 1, self._split_rule)))

    def _compute_labels(self, k: int | None, height: float) -> Int64Array:
        store, tree = self.store, self.state
        labels = tree.label_sites(store.list_point_sites(), self._split_rule, k, height)
        if k is not None and k > len(tree.sites):
            singleton_rows = queries.list_duplicate_rows(store)[1][: k - len(tree.sites)]
            labels[store.list_live_rows().searchsorted(singleton_rows)] = np.arange(len(tree.sites), k)
        return relabel_by_first_appearance(labels)
