from fractions import Fraction

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from incluster import Engine
from incluster.metrics import matrix_products
from incluster.metrics.metric_space import get_embedding

RNG = np.random.default_rng(5)
INPUTS = {
    "normal": RNG.normal(size=(80, 300)),
    "large offset": RNG.random((80, 20)) + 1e9,
    "distant clusters": RNG.random((80, 20)) + 1e4 * RNG.integers(2, size=(80, 1)),
    "tiny": RNG.random((80, 20)) * 1e-130,
    "unsampled outlier": RNG.random((80, 20)) * np.where(np.arange(80) == 1, 1e40, 1)[:, None],
}


@pytest.mark.parametrize("name", INPUTS)
def test_bounds_contain_every_squared_distance(name):
    points, engine = INPUTS[name], Engine()
    engine.insert_many(points)
    space, rows = engine.store.space, np.arange(len(points), dtype=np.int32)
    sites = engine.store.list_live_sites()
    vectors = matrix_products.fit_vectors(get_embedding(space), space, sites)
    lower, upper = matrix_products.compute_distance_bounds(vectors, rows, len(rows))
    squared_distances = (cdist(space.coords64[sites], space.coords64[sites]) * vectors.scale) ** 2
    assert (lower <= squared_distances).all()
    assert (squared_distances <= upper).all()
    assert (upper - lower).max() < 1e-3 * squared_distances.max()


@pytest.mark.parametrize("dimension", [1, 16, 1000])
def test_error_bound_holds_in_float64(dimension):
    relative_error = matrix_products.compute_product_error_bound(dimension, matrix_products.FLOAT64_ROUNDOFF)
    for u, v in RNG.normal(100, 1, (20, 2, dimension)):
        exact = sum((Fraction(a) - Fraction(b)) ** 2 for a, b in zip(u, v, strict=True))
        error = abs(Fraction(u @ u + v @ v - 2 * u @ v) - exact)
        assert error <= relative_error * (u @ u + v @ v)


@pytest.mark.parametrize("upper_triangle", [False, True])
def test_tiles_contain_each_requested_product_once(upper_triangle):
    engine = Engine()
    engine.insert_many(INPUTS["normal"][:10])
    space, rows = engine.store.space, np.arange(10, dtype=np.int32)
    vectors = matrix_products.fit_vectors(get_embedding(space), space, engine.store.list_live_sites())
    actual = np.zeros((10, 10))
    for tile in matrix_products.iterate_product_tiles(vectors, rows, 10, (4, 4), upper_triangle):
        assert tile.rows[0] == tile.row_start
        actual[tile.rows, tile.column_start : tile.column_start + 4] += tile.products
    is_skipped = upper_triangle & (rows[:, None] // 4 > rows // 4)
    np.testing.assert_allclose(actual, np.where(is_skipped, 0, vectors.values[:10] @ vectors.values[:10].T), atol=1e-3)
