"""The clusters of the first k farthest-first heads. A site's label is its nearest head."""

import numpy as np

from incluster.algorithms.cut import Cut
from incluster.algorithms.farthest_first import head_assignment
from incluster.algorithms.farthest_first.head_assignment import HeadAssignment
from incluster.algorithms.farthest_first.order import FullOrder, GreedyOrder
from incluster.algorithms.farthest_first.point_order import cluster_by_heads
from incluster.algorithms.partition import Partition
from incluster.runtime.arrays import Int32Array, create_ref
from incluster.spatial.radius_tree.build import create_placeholder_tree
from incluster.spatial.radius_tree.index import RadiusIndex, create_query_result

_MIN_HEAD_CHANGE_LIMIT, _HEAD_CHANGE_DIVISOR = 4, 8
"""If more than `_MIN_HEAD_CHANGE_LIMIT + k / _HEAD_CHANGE_DIVISOR` heads are new, the bulk methods are faster."""


class HeadCut(Cut[GreedyOrder]):
    """`k` clusters, or one for each site while there are fewer."""

    _assignment: HeadAssignment
    _head_bytes: bytes  # The heads of `_assignment`. Bytes compare faster than a small array.

    def __init__(self, state: GreedyOrder, k: int) -> None:
        super().__init__(state)
        self._k = k
        self._empty_index = RadiusIndex(
            np.zeros(0), False, create_placeholder_tree(), create_query_result(0), create_ref()
        )

    def compute_labels(self, sites: Int32Array) -> Int32Array:
        heads, _, cover_radius = self._get_heads()
        labels: Int32Array = heads[cluster_by_heads(self.store, heads, cover_radius).head_index[sites]]
        self._assignment = head_assignment.create_assignment(self.store.site_capacity)
        self._assignment.head_of_site[sites], self._head_bytes = labels, heads.tobytes()
        return labels

    def apply_repair(self, partition: Partition) -> bool:
        order, store = self.state, self.store
        heads, min_head_radius, cover_radius = self._get_heads()
        if len(self._assignment.head_of_site) < len(partition.group):
            self._assignment = head_assignment.grow_assignment(self._assignment, len(partition.group))
        index = order.index if isinstance(order, FullOrder) else self._empty_index
        if (head_bytes := heads.tobytes()) != self._head_bytes:  # Never in a `PrefixOrder`, which rebuilds instead.
            old_heads = np.frombuffer(self._head_bytes, np.int32)
            added_heads = heads[self._assignment.head_of_site[heads] != heads]
            if len(added_heads) > _MIN_HEAD_CHANGE_LIMIT + self._k // _HEAD_CHANGE_DIVISOR:
                return False
            removed_heads = np.setdiff1d(old_heads, heads, assume_unique=True)
            head_assignment.replace_heads(
                self._assignment, partition, index, store.space, removed_heads, added_heads, cover_radius
            )
            self._head_bytes = head_bytes
        head_assignment.apply_assignment(
            self._assignment, partition, self.label_groups, store.arrays, index, heads, min_head_radius, cover_radius
        )
        return True

    def _get_heads(self) -> tuple[Int32Array, float, float]:
        """Return the heads, their smallest radius, and an upper bound on each site's distance to the nearest one."""
        k = self._k
        sites, radii = self.state.get_first_heads(k + 1)
        return (sites[:k], radii.item(k - 1), radii.item(k)) if len(sites) > k else (sites, 0.0, 0.0)
