"""Verification of persistence diagrams."""

from collections.abc import Sequence
from math import comb
from typing import Any, Protocol

import numpy as np

from incluster.algorithms.homology.filtered_complex import FilteredComplex
from incluster.reference.graph import compute_distance_matrix
from incluster.reference.homology import build_filtration, compute_diagrams
from incluster.runtime.arrays import Float64Array2D
from incluster.store.store import Store
from incluster.verification.comparison import get_live_points, is_within_reference_limit

MAX_REFERENCE_SIMPLICES = 30_000
"""Up to this bound on the number of top simplices, bars are compared with `reference`; above it, with a rebuild."""


class PersistenceReads(Protocol):
    max_dim: int

    @property
    def eps(self) -> float: ...

    def diagram(self, dim: int) -> Float64Array2D: ...
    def bars(self, dim: int, top: int | None = None) -> Sequence[tuple[Any, ...]]: ...


def find_diagram_difference(view: PersistenceReads, store: Store, is_cech: bool, tolerance: float) -> str | None:
    for dim, expected in enumerate(_compute_expected_diagrams(view, store, is_cech, tolerance)):
        bars, actual = view.bars(dim), view.diagram(dim)
        if not np.array_equal(actual, np.reshape([bar[:2] for bar in bars], (-1, 2))):
            return f"diagram({dim}) differs from bars({dim})"
        if view.bars(dim, top=3) != bars[:3]:
            return f"bars({dim}, top=3) differs from bars({dim})"
        if len(actual) != len(expected):
            return f"H{dim} has {len(actual)} bars, not {len(expected)}"
        # Rounding may reorder Čech bars, so their births and deaths are compared separately.
        sort_diagram = _sort_columns if is_cech else _sort_rows
        actual, expected = sort_diagram(actual), sort_diagram(expected)
        for row in np.flatnonzero(~np.isclose(actual, expected, rtol=tolerance, atol=0).all(axis=1)):
            return f"H{dim} has the bar {actual[row].tolist()}, not {expected[row].tolist()}"
    return None


def _compute_expected_diagrams(
    view: PersistenceReads, store: Store, is_cech: bool, tolerance: float
) -> list[Float64Array2D]:
    max_dim = view.max_dim
    if len(store) == 0:
        return [np.zeros((0, 2))] * (max_dim + 1)
    if is_within_reference_limit(store):
        points = get_live_points(store)
        distances = compute_distance_matrix(points, store.metric)
        degrees = (distances < view.eps).sum(axis=1) - 1
        # A top simplex is counted once at each of its max_dim + 2 vertices.
        if sum(comb(int(degree), max_dim + 1) for degree in degrees) <= MAX_REFERENCE_SIMPLICES * (max_dim + 2):
            simplices = build_filtration(distances, view.eps, max_dim, points if is_cech else None)
            return compute_diagrams(simplices, max_dim, tolerance)
    rebuilt = FilteredComplex(store, max_dim, is_cech)
    rebuilt.synchronize_state()
    return [rebuilt.get_diagram(dim) for dim in range(max_dim + 1)]


def _sort_rows(diagram: Float64Array2D) -> Float64Array2D:
    return diagram[np.lexsort(diagram.T)]


def _sort_columns(diagram: Float64Array2D) -> Float64Array2D:
    return np.sort(diagram, axis=0)
