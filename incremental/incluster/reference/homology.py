"""Persistent homology by the standard algorithm: enumerate and sort all simplices, and reduce the boundary matrix."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from incluster.metrics.registry import MetricLike
from incluster.reference.graph import MetricParams, compute_distance_matrix
from incluster.runtime.arrays import Float64Array2D

Simplex = tuple[int, ...]
Filtration = dict[Simplex, float]
"""Each simplex's value, in filtration order."""

_TIE_RTOL = 1e-13
"""A circumsphere's diameter within this relative tolerance of a facet's value, or of `eps`, is equal to it."""


def persistence(
    points: Any,
    eps: float = np.inf,
    max_dim: int = 1,
    complex: str = "rips",
    metric: MetricLike = "euclidean",
    metric_params: MetricParams = None,
) -> list[Float64Array2D]:
    """Compute the persistence diagrams over Z/2.

    Args:
        points: The points, one per row.
        eps: Only simplices whose filtration value is below it are included.
        max_dim: The highest homology dimension.
        complex: "rips" or "cech".
        metric, metric_params: As for `Engine`.

    Returns:
        One array of (birth, death) rows for each dimension from 0 to `max_dim`.

    Raises:
        InputError: A point or the metric is invalid.
    """
    coordinates = np.reshape(points, (len(points), -1)) if complex == "cech" else None
    simplices = build_filtration(compute_distance_matrix(points, metric, metric_params), eps, max_dim, coordinates)
    return compute_diagrams(simplices, max_dim, 1e-9 if complex == "cech" else 0)


def build_filtration(
    matrix: Float64Array2D, eps: float, max_dim: int, coordinates: Any = None, ranks: Sequence[int] | None = None
) -> Filtration:
    """Return the simplices below `eps`, up to dimension `max_dim + 1`: Čech if `coordinates` is given, else Rips."""
    lengths, rank = matrix.tolist(), range(len(matrix)) if ranks is None else ranks
    upper_neighbors = [{v for v in range(u + 1, len(row)) if row[v] < eps} for u, row in enumerate(lengths)]
    layer: Filtration = {(u,): 0.0 for u in range(len(lengths))}
    values = dict(layer)
    for _ in range(max_dim + 1):
        cofaces = [(*simplex, v) for simplex in layer for v in set.intersection(*(upper_neighbors[u] for u in simplex))]
        layer = {}
        for simplex in cofaces:
            facet_values = [values.get(facet, np.inf) for facet in _list_facets(simplex)]
            value = max(lengths[simplex[0]][simplex[-1]], *facet_values)
            if coordinates is not None and len(simplex) > 2 and value < eps:
                diameter = _compute_circumsphere_diameter(coordinates[list(simplex)])
                if diameter > value * (1 + _TIE_RTOL):
                    value = diameter if diameter < eps * (1 - _TIE_RTOL) else np.inf
            if value < eps:
                layer[simplex] = value
        values |= layer

    def get_sort_key(simplex: Simplex) -> tuple[Any, ...]:
        edges = [(lengths[u][v], *sorted([rank[u], rank[v]])) for u, v in combinations(simplex, 2)]
        return values[simplex], len(simplex), sorted(edges, reverse=True), rank[simplex[0]]

    return {simplex: values[simplex] for simplex in sorted(values, key=get_sort_key)}


def compute_persistence_pairs(simplices: Filtration) -> dict[Simplex, Simplex | None]:
    """Map each simplex that creates a homology class to the one that destroys it, or to None."""
    ordered = list(simplices)
    index_of = {simplex: index for index, simplex in enumerate(ordered)}
    pivot_to_column: dict[int, int] = {}  # A column is a bitset of row indices.
    pairs: dict[Simplex, Simplex | None] = {}
    for simplex in ordered:
        column = sum(1 << index_of[facet] for facet in _list_facets(simplex) if facet)
        while (pivot := column.bit_length() - 1) in pivot_to_column:
            column ^= pivot_to_column[pivot]
        if column:
            pivot_to_column[pivot], pairs[ordered[pivot]] = column, simplex
        else:
            pairs[simplex] = None
    return pairs


def compute_diagrams(simplices: Filtration, max_dim: int, tolerance: float = 0) -> list[Float64Array2D]:
    """Return the (birth, death) rows of each dimension, omitting bars with `death - birth <= tolerance * death`."""
    bars: list[list[tuple[float, float]]] = [[] for _ in range(max_dim + 2)]
    for creator, destroyer in compute_persistence_pairs(simplices).items():
        birth, death = simplices[creator], np.inf if destroyer is None else simplices[destroyer]
        if destroyer is None or death - birth > tolerance * death:
            bars[len(creator) - 1].append((birth, death))
    return [np.reshape(sorted(rows), (-1, 2)) for rows in bars[:-1]]


def _list_facets(simplex: Simplex) -> list[Simplex]:
    return list(combinations(simplex, len(simplex) - 1))


def _compute_circumsphere_diameter(vertices: Float64Array2D) -> float:
    """Return the diameter of the smallest sphere through `vertices` if its center is inside their simplex, else 0."""
    edge_vectors = np.asarray(vertices[1:] - vertices[0], float)
    scale = np.abs(edge_vectors).max()
    if scale == 0 or np.linalg.matrix_rank(edge_vectors := edge_vectors / scale) < len(edge_vectors):
        return 0.0
    center = np.linalg.lstsq(edge_vectors, (edge_vectors**2).sum(axis=1) / 2)[0]
    barycentric = np.linalg.lstsq(edge_vectors.T, center)[0]
    return float(2 * scale * np.linalg.norm(center)) if barycentric.min() > 0 and barycentric.sum() < 1 else 0.0
