"""Squared distances from matrix products: |u - v|² = |u|² + |v|² - 2u·v.

The subtraction cancels, so its error is relative to the squared norms. Centering the vectors keeps those small.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from incluster.metrics.embedding import Embedding
from incluster.metrics.formulas import COSINE, EUCLIDEAN, HAVERSINE
from incluster.metrics.metric_space import MetricSpace, embed_site, embed_sites
from incluster.runtime.arrays import Float32Array2D, Float64Array, Float64Array2D, Int32Array
from incluster.runtime.jit import kernel

FLOAT32_ROUNDOFF, FLOAT64_ROUNDOFF = 2.0**-24, 2.0**-53
"""The relative error of one rounding in float32 and in float64."""
MAX_DIMENSION = 2**20
"""Above this dimension, the error bound of a float32 sum is too large to be useful."""
_MAX_SQUARED_NORM = 1e30
"""The limit on a vector's squared norm, which keeps products well within the range of float32."""


class CenteredVectors(NamedTuple):
    """Embedded points that are centered, scaled and rounded to float32.

    If rows a and b have the dot product p, their scaled squared distance is at least
    `squared_norm_lower[a] + squared_norm_lower[b] - 2p`, and at most the same sum over `squared_norm_upper`.
    """

    center: Float64Array
    scale: float
    relative_error: float  # Relative to the squared norms.
    absolute_error: float
    values: Float32Array2D
    squared_norm_lower: Float64Array
    squared_norm_upper: Float64Array


class ProductTile(NamedTuple):
    """`products[i, j]` is the dot product of the vectors `rows[i]` and `column_start + j`."""

    row_start: int  # The offset of `rows` among all the requested rows.
    rows: Int32Array
    column_start: int
    products: Float32Array2D


@kernel
def compute_product_error_bound(dimension: int, roundoff: float) -> float:
    """Bound the error of a squared distance, relative to |u|² + |v|², if vectors and products have this `roundoff`.

    A sum of `dimension` terms, in any order, has an error of about `dimension` roundings. The product is one such
    sum, and the squared norms, in float64, are another. The constant term covers centering and the final additions.
    """
    return 1.1 * (dimension + 16) * (roundoff + FLOAT64_ROUNDOFF)


def supports_products(embedding: Embedding) -> bool:
    return embedding.kind in (EUCLIDEAN, COSINE) and embedding.embedded_dimension <= MAX_DIMENSION


def sample_rows[Scalar: np.generic](rows: NDArray[Scalar]) -> NDArray[Scalar]:
    """Return a copy of up to 64 evenly spaced rows, which suffice to estimate a center."""
    return rows[:: len(rows) // 64 + 1].copy()


def compute_median_center[Scalar: np.generic](sample: NDArray[Scalar]) -> NDArray[Scalar]:
    """Return the upper median of each axis. It is one of the values, so subtracting it keeps integers integral."""
    return np.asarray(np.sort(sample, axis=0)[len(sample) // 2])


def fit_vectors(embedding: Embedding, space: MetricSpace, sites: Int32Array) -> CenteredVectors:
    """Choose a center and a scale for `sites`, and encode them from row 0. One extra row is allocated."""
    dimension, capacity = embedding.embedded_dimension, len(space.rank) + 1
    sample = embed_sites(space, sample_rows(sites), dimension)
    center, relative_error = compute_median_center(sample), compute_product_error_bound(dimension, FLOAT32_ROUNDOFF)
    arrays = np.zeros((capacity, dimension), np.float32), np.zeros(capacity), np.zeros(capacity)
    scale = 1 / max(float(np.abs(sample - center).max()), 1e-140)
    squared_embedding_error = 1e-18 if embedding.kind in (COSINE, HAVERSINE) else 1e-300
    while True:
        vectors = CenteredVectors(center, scale, relative_error, 1e-30 + squared_embedding_error * scale**2, *arrays)
        if encode_sites(vectors, space, sites, 0):
            return vectors
        scale *= 1e-12  # The sample missed an outlier.


def encode_sites(vectors: CenteredVectors, space: MetricSpace, sites: Int32Array, start: int) -> bool:
    """Write the vectors of `sites` from row `start` on. Return False if a squared norm exceeds the limit."""
    return _encode_sites(vectors, space, sites, start, np.empty(len(vectors.center)))


def iterate_product_tiles(
    vectors: CenteredVectors,
    rows: Int32Array,
    column_count: int,
    tile_shape: tuple[int, int],
    upper_triangle: bool = False,
) -> Iterator[ProductTile]:
    """Yield the products of `rows` with the first `column_count` vectors, in tiles of at most `tile_shape`.

    With `upper_triangle`, `rows` must be 0, 1, 2, …, and the tiles below the diagonal are skipped.
    """
    tile_height, tile_width = tile_shape
    column_vectors = vectors.values[:column_count]
    for row_start in range(0, len(rows), tile_height):
        tile_rows = rows[row_start : row_start + tile_height]
        row_vectors = vectors.values[tile_rows]
        for column_start in range(row_start if upper_triangle else 0, column_count, tile_width):
            products = row_vectors @ column_vectors[column_start : column_start + tile_width].T
            yield ProductTile(row_start, tile_rows, column_start, products)


def compute_distance_bounds(
    vectors: CenteredVectors, rows: Int32Array, column_count: int
) -> tuple[Float64Array2D, Float64Array2D]:
    """Return lower and upper bounds on the scaled squared distances from `rows` to the first `column_count` vectors."""
    lower, upper = np.empty((len(rows), column_count)), np.empty((len(rows), column_count))
    _fill_distance_bounds(vectors, rows, vectors.values[rows] @ vectors.values[:column_count].T, lower, upper)
    return lower, upper


@kernel
def _encode_sites(
    vectors: CenteredVectors, space: MetricSpace, sites: Int32Array, start: int, point_buffer: Float64Array
) -> bool:
    for index in range(len(sites)):
        embed_site(space, sites[index], point_buffer)
        for axis in range(len(point_buffer)):
            scaled = (point_buffer[axis] - vectors.center[axis]) * vectors.scale
            point_buffer[axis] = min(max(scaled, -_MAX_SQUARED_NORM), _MAX_SQUARED_NORM)
        squared_norm, vector = _compute_squared_norm(point_buffer), vectors.values[start + index]
        if squared_norm > _MAX_SQUARED_NORM:
            return False
        for axis in range(len(point_buffer)):
            vector[axis] = point_buffer[axis]
        margin = vectors.relative_error * squared_norm + vectors.absolute_error
        vectors.squared_norm_lower[start + index] = squared_norm - margin
        vectors.squared_norm_upper[start + index] = squared_norm + margin
    return True


@kernel(inline=False, fastmath=True)
def _compute_squared_norm(vector: Float64Array) -> float:
    total = 0.0
    for axis in range(len(vector)):
        total += vector[axis] * vector[axis]
    return total


@kernel
def _fill_distance_bounds(
    vectors: CenteredVectors, rows: Int32Array, products: Float32Array2D, lower: Float64Array2D, upper: Float64Array2D
) -> None:
    for index in range(len(rows)):
        row_lower, row_upper = vectors.squared_norm_lower[rows[index]], vectors.squared_norm_upper[rows[index]]
        for column in range(products.shape[1]):
            cross_term = 2 * np.float64(products[index, column])
            lower[index, column] = max(row_lower + vectors.squared_norm_lower[column] - cross_term, 0.0)
            upper[index, column] = row_upper + vectors.squared_norm_upper[column] - cross_term
