"""State machine tests of incremental linkage."""

from operator import methodcaller

import numpy as np
from hypothesis import strategies as st

from incluster.testing import grid_points, real_points, rows_of, state_machine


def create_view_factories(*methods):
    return [methodcaller("linkage", method) for method in methods]


ANY_METRIC_VIEWS = create_view_factories("complete", "average", "weighted", "ward.D")
CENTROID_VIEWS = create_view_factories("ward", "centroid", "median")
POSITIVE_POINTS = grid_points(3, 4).map(lambda point: [value + 1 for value in point])
# This matrix violates the triangle inequality, and has distinct points at distance 0 and at infinity.
DISTANCES = np.array([0, 1, 7, np.inf, 2])[np.abs(np.subtract.outer(*2 * [np.arange(12)])) % 5]


def count_differing_letters(first, second):
    return len(set(first) ^ set(second))


def create_test_case(points, views, **options):
    return state_machine(points, views=views, eps=None, **options).TestCase


TestGrid = create_test_case(grid_points(), ANY_METRIC_VIEWS)
TestGridWithCentroids = create_test_case(grid_points(), CENTROID_VIEWS)
TestReals = create_test_case(real_points(), create_view_factories("complete", "average", "ward"))
TestCube = create_test_case(grid_points(8, 2), create_view_factories("complete", "centroid"))
TestCosine = create_test_case(POSITIVE_POINTS, create_view_factories("complete", "average"), metric="cosine")
TestStrings = create_test_case(
    st.text("abcde", max_size=4), create_view_factories("complete", "weighted"), metric=count_differing_letters
)
TestPrecomputed = create_test_case(
    rows_of(range(12)), ANY_METRIC_VIEWS, metric="precomputed", metric_params={"distances": DISTANCES}
)
