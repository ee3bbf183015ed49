"""Gonzalez's algorithm in high dimensions, under the Euclidean or cosine metric.

Each round selects heads among the farthest sites alone, for as long as no other site could be selected. Matrix
products then compare all sites with the new heads. A distance is computed exactly only where their bounds overlap.
"""

import math
from typing import NamedTuple

import numpy as np

from incluster.algorithms.farthest_first.bulk import lazy_scan
from incluster.algorithms.farthest_first.heads import (
    HeadClustering,
    build_inverse_index,
    create_heads,
    is_nearer,
)
from incluster.metrics.formulas import COSINE
from incluster.metrics.matrix_products import CenteredVectors, ProductTile, fit_vectors, iterate_product_tiles
from incluster.metrics.metric_space import MetricSpace, compute_compiled_distance, get_embedding
from incluster.runtime.arrays import NONE, Float32Array2D, Float64Array, Int32Array, create_int32_array
from incluster.runtime.float_ops import fast_max, fast_min
from incluster.runtime.jit import kernel
from incluster.spatial.radius_tree.nodes import ABSENT_RADIUS

_CANDIDATE_DIVISOR, _MIN_CANDIDATES = 16, 64
_TILE_SHAPE = 64, 4096
"""The number of heads and of sites in one matrix product."""
_NOT_COMPUTED = -1.0


class _Assignments(NamedTuple):
    """The nearest head of each site, aligned with the rows of the `CenteredVectors`."""

    site: Int32Array
    head: Int32Array  # The nearest head so far.
    # Bounds on the scaled squared distance to `head`; `ABSENT_RADIUS` in the row of a head.
    lower_bound: Float64Array
    upper_bound: Float64Array
    distance: Float64Array  # The exact distance to `head`, or `_NOT_COMPUTED`.


class _TwoNearestBounds(NamedTuple):
    """Per column of a tile, the two smallest lower bounds over its heads, without the site's own squared norm."""

    first: Float64Array
    second: Float64Array
    nearest_index: Int32Array


def compute_clustering(space: MetricSpace, sites: Int32Array, start_sites: Int32Array, count: int) -> HeadClustering:
    vectors, assignments = fit_vectors(get_embedding(space), space, sites), _create_assignments(sites)
    heads, row_of_site = create_heads(start_sites, count), build_inverse_index(space, sites)
    applied_count, selected_count = 0, min(len(start_sites), count)
    while applied_count < count:
        _apply_new_heads(assignments, vectors, space, row_of_site[heads.site[applied_count:selected_count]])
        applied_count = selected_count
        threshold = _compute_candidate_threshold(assignments.upper_bound) if selected_count < count else np.inf
        threshold = max(min(threshold, assignments.lower_bound.max()), 0)
        candidate_rows = np.flatnonzero(assignments.upper_bound >= threshold).astype(np.int32)
        _compute_exact_distances(assignments, space, candidate_rows)
        min_radius = _to_distance(space, threshold / vectors.scale**2)
        selected_count = lazy_scan.extend_heads(
            space, sites[candidate_rows], assignments.distance[candidate_rows], heads, selected_count, min_radius
        )
    head_index = build_inverse_index(space, heads.site)
    head_index[sites] = head_index[assignments.head]
    return HeadClustering(heads, head_index, assignments.distance[candidate_rows].max(initial=0).item())


def _create_assignments(sites: Int32Array) -> _Assignments:
    return _Assignments(
        site=sites,
        head=create_int32_array(len(sites), NONE),
        lower_bound=np.full(len(sites), np.inf),
        upper_bound=np.full(len(sites), np.inf),
        distance=np.full(len(sites), _NOT_COMPUTED),
    )


def _compute_candidate_threshold(upper_bounds: Float64Array) -> float:
    excluded_count = max(len(upper_bounds) - len(upper_bounds) // _CANDIDATE_DIVISOR - _MIN_CANDIDATES, 0)
    return float(np.partition(upper_bounds, excluded_count)[excluded_count])


def _to_distance(space: MetricSpace, squared_distance: float) -> float:
    return squared_distance / 2 if space.kind == COSINE else math.sqrt(squared_distance)


def _apply_new_heads(
    assignments: _Assignments, vectors: CenteredVectors, space: MetricSpace, head_rows: Int32Array
) -> None:
    """Mark the sites in `head_rows` as heads, and reassign every site that is nearer to one of them."""
    assignments.head[head_rows] = assignments.site[head_rows]
    assignments.lower_bound[head_rows] = assignments.upper_bound[head_rows] = ABSENT_RADIUS
    for tile in iterate_product_tiles(vectors, head_rows, len(assignments.site), _TILE_SHAPE):
        width = tile.products.shape[1]
        bounds = _TwoNearestBounds(np.full(width, np.inf), np.full(width, np.inf), create_int32_array(width))
        _find_two_nearest(bounds, vectors.squared_norm_lower[tile.rows], tile.products)
        _reassign_sites(assignments, vectors, space, tile, bounds)


@kernel
def _find_two_nearest(bounds: _TwoNearestBounds, squared_norm_lower: Float64Array, products: Float32Array2D) -> None:
    first, second, nearest_index = bounds
    for index in range(len(squared_norm_lower)):
        head_norm, head_products = squared_norm_lower[index], products[index]
        for column in range(len(head_products)):
            bound, previous_first = head_norm - 2 * np.float64(head_products[column]), first[column]
            first[column], second[column] = (
                fast_min(bound, previous_first),
                fast_min(fast_max(bound, previous_first), second[column]),
            )
            nearest_index[column] += (index - nearest_index[column]) * (bound < previous_first)


@kernel
def _reassign_sites(
    assignments: _Assignments,
    vectors: CenteredVectors,
    space: MetricSpace,
    tile: ProductTile,
    bounds: _TwoNearestBounds,
) -> None:
    _, head_rows, start, products = tile
    squared_norm_lower, upper_bound = vectors.squared_norm_lower[start:], assignments.upper_bound[start:]
    for column in range(products.shape[1]):
        if squared_norm_lower[column] + bounds.first[column] <= upper_bound[column]:
            row, nearest = start + column, bounds.nearest_index[column]
            _assign_if_nearer(assignments, vectors, space, row, head_rows[nearest], products[nearest, column])
            is_ambiguous = squared_norm_lower[column] + bounds.second[column] <= upper_bound[column]
            for index in range(len(head_rows) if is_ambiguous else 0):
                if index != nearest:
                    _assign_if_nearer(assignments, vectors, space, row, head_rows[index], products[index, column])


@kernel
def _assign_if_nearer(
    assignments: _Assignments, vectors: CenteredVectors, space: MetricSpace, row: int, head_row: int, product: float
) -> None:
    """Assign the site in `row` to the head in `head_row`, if that is nearer than its current head."""
    lower_bound = vectors.squared_norm_lower[row] + vectors.squared_norm_lower[head_row] - 2 * np.float64(product)
    upper_bound = vectors.squared_norm_upper[row] + vectors.squared_norm_upper[head_row] - 2 * np.float64(product)
    if lower_bound > assignments.upper_bound[row]:
        return
    head, distance = assignments.site[head_row], _NOT_COMPUTED
    if upper_bound >= assignments.lower_bound[row]:
        distance = compute_compiled_distance(space, assignments.site[row], head)
        if not is_nearer(space, head, distance, assignments.head[row], _get_exact_distance(assignments, space, row)):
            return
    assignments.head[row], assignments.distance[row] = head, distance
    assignments.lower_bound[row], assignments.upper_bound[row] = lower_bound, upper_bound


@kernel
def _get_exact_distance(assignments: _Assignments, space: MetricSpace, row: int) -> float:
    if assignments.distance[row] == _NOT_COMPUTED:
        assignments.distance[row] = compute_compiled_distance(space, assignments.site[row], assignments.head[row])
    return float(assignments.distance[row])


@kernel
def _compute_exact_distances(assignments: _Assignments, space: MetricSpace, candidate_rows: Int32Array) -> None:
    for row in candidate_rows:
        _get_exact_distance(assignments, space, row)
