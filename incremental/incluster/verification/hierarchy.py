"""Verifies that a hierarchy's other reads agree with its linkage matrix."""

from typing import Protocol

import numpy as np

from incluster import reference
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int64Array
from incluster.store.keys import Key
from incluster.store.store import Store
from incluster.verification.comparison import is_within_reference_limit


class HierarchyReads(Protocol):
    def matrix(self) -> Float64Array2D: ...
    def heights(self, top: int | None = None) -> Float64Array: ...
    def cophenetic(self, a: Key, b: Key) -> float: ...
    def labels(self, k: int | None = None, *, height: float | None = None) -> Int64Array: ...
    def cluster(self, key: Key, k: int | None = None, *, height: float | None = None) -> set[Key]: ...


def find_read_difference(view: HierarchyReads, store: Store) -> str | None:
    """Compare all heights, and a sample of cophenetic distances and cuts."""
    z, keys = view.matrix(), store.list_keys()
    for top in (3, len(z)):
        if not np.array_equal(view.heights(top), z[::-1, 2][:top]):
            return f"heights(top={top}) differs from matrix()"
    sampled_pairs = np.random.default_rng(len(keys)).integers(len(keys), size=(3, 2)).tolist() if len(z) else ()
    for a, b in sampled_pairs:
        if view.cophenetic(keys[a], keys[b]) != reference.cophenetic(z, a, b):
            return f"cophenetic({keys[a]!r}, {keys[b]!r}) differs from matrix()"
        for k, height in ((b + 1, None), (None, z[b - 1, 2])):
            labels = view.labels(k, height=height)
            if is_within_reference_limit(store) and not np.array_equal(labels, reference.cut(z, k, height)):
                return f"labels(k={k}, height={height}) differs from matrix()"
            expected_keys = {keys[index] for index in np.flatnonzero(labels == labels[a])}
            if view.cluster(keys[a], k, height=height) != expected_keys:
                return f"cluster({keys[a]!r}, k={k}, height={height}) differs from labels()"
    return None
