import math

import numpy as np
from hypothesis import strategies as st

from incluster import Engine
from incluster.testing import grid_points, real_points, rows_of, state_machine

VIEWS = [
    Engine.farthest_first,
    Engine.dasgupta,
    lambda engine: engine.farthest_first(max_k=3),
    lambda engine: engine.farthest_first(start=[7, 2, "a", 31]),
]
OTHER_VIEWS = [
    lambda engine: engine.dasgupta(beta=1.5, alpha=1.25),
    lambda engine: engine.dasgupta(randomized=True),
    lambda engine: engine.farthest_first(start=[3, 11, 4], max_k=2),
    lambda engine: engine.farthest_first(start=5, max_k=6),
]
POSITIVE_POINTS = grid_points(3, 4).map(lambda point: [value + 1 for value in point])
# This matrix violates the triangle inequality, and has zero and infinite distances.
DISTANCES = np.array([0, 1, 7, 2, math.inf, math.inf])[np.abs(np.subtract.outer(*2 * [np.arange(16)])) % 6]


def count_differing_letters(a, b):
    return len(set(a) ^ set(b))


def create_test_case(points, views=VIEWS, **options):
    return state_machine(points, views=views, eps=None, **options).TestCase


TestGrid = create_test_case(grid_points())
TestLine = create_test_case(grid_points(1, 33), VIEWS[1:3])  # Integer radii often equal a level threshold.
TestReals = create_test_case(real_points(), OTHER_VIEWS)
TestCosine = create_test_case(POSITIVE_POINTS, VIEWS[1:], metric="cosine")
TestStrings = create_test_case(st.text("abcde", max_size=4), OTHER_VIEWS[::3], metric=count_differing_letters)
TestPrecomputed = create_test_case(
    rows_of(range(16)), VIEWS[1:], metric="precomputed", metric_params={"distances": DISTANCES}
)
