"""Verification of the farthest-first order and of Dasgupta's tree."""

from collections.abc import Sequence
from typing import Any

from incluster.algorithms.farthest_first import point_order
from incluster.algorithms.farthest_first.dasgupta_tree import DasguptaTree
from incluster.algorithms.farthest_first.order import FullOrder, GreedyOrder, PrefixOrder
from incluster.reference import centers
from incluster.reference.graph import compute_distances_and_sites
from incluster.store.keys import Key
from incluster.store.store import Store
from incluster.verification import comparison


class _ReferenceOrder:
    """The reference's order of the live points."""

    def __init__(self, store: Store, pinned_keys: tuple[Key, ...]) -> None:
        self.keys, points = store.list_keys(), comparison.get_live_points(store)
        self.distances, self.sites = compute_distances_and_sites(points, store.metric, None, self.keys, store.seed)
        starts = [self.keys.index(key) for key in pinned_keys if key in self.keys]
        self.order, self.radii = centers.compute_greedy_order(self.distances, self.sites, starts)


def find_order_difference(order: GreedyOrder, head_count: int) -> str | None:
    """Compare the first `head_count` heads, and the clusters of some of them."""
    store = order.store
    rows, radii = point_order.get_head_rows(order, head_count)
    heads = list(zip(store.get_row_keys(rows), radii.tolist(), strict=True))
    if head_count == 0 or not comparison.is_within_reference_limit(store):
        rebuilt = PrefixOrder(store, order.pinned_keys, head_count)
        rebuilt.rebuild_state()
        rows, radii = point_order.get_head_rows(rebuilt, head_count)
        rebuilt_heads = list(zip(store.get_row_keys(rows), radii.tolist(), strict=True))
        return _compare_sequences("head and radius", heads, rebuilt_heads)
    reference = _ReferenceOrder(store, order.pinned_keys)
    expected = [(reference.keys[point], radius) for point, radius in zip(reference.order, reference.radii, strict=True)]
    if difference := _compare_sequences("head and radius", heads, expected[:head_count]):
        return difference
    for k in {1, min(3, head_count), head_count // 2 + 1, head_count}:
        if point_order.compute_cover_radius(order, k) != reference.distances[reference.order[:k]].min(axis=0).max():
            return f"radius({k}) is wrong"
        labels = centers.assign_nearest_heads(reference.distances, reference.sites, reference.order[:k])
        actual_labels = point_order.compute_labels(order, k).tolist()
        if difference := _compare_sequences(f"label among {k} heads", actual_labels, labels):
            return difference
    return None


def find_tree_difference(tree: DasguptaTree) -> str | None:
    """Compare levels and parents, given that the order is correct."""
    store, actual = tree.store, point_order.build_tree_table(tree)
    if len(store) and comparison.is_within_reference_limit(store):
        reference = _ReferenceOrder(store, ())
        levels = centers.compute_levels(reference.radii, tree.beta, tree.alpha)
        parent_points = centers.compute_parents(reference.distances, reference.sites, reference.order, levels)
        parents = [None if point is None else reference.keys[point] for point in parent_points]
    else:
        rebuilt = DasguptaTree(store, FullOrder(store, ()), tree.beta, tree.alpha)
        _, _, levels, parents, _ = point_order.build_tree_table(rebuilt)
    return _compare_sequences("level", actual.level, levels) or _compare_sequences("parent", actual.parent, parents)


def _compare_sequences(description: str, actual: Sequence[Any], expected: Sequence[Any]) -> str | None:
    if len(actual) != len(expected):
        return f"there are {len(actual)} entries of {description}, not {len(expected)}"
    for index, (actual_item, expected_item) in enumerate(zip(actual, expected, strict=True)):
        if actual_item != expected_item:
            return f"the {description} at index {index} is {actual_item!r}, not {expected_item!r}"
    return None
