import math

import numpy as np
from hypothesis import strategies as st

from incluster import Engine
from incluster.testing import grid_points, real_points, rows_of, state_machine

POSITIVE_POINTS = grid_points(3, 4).map(lambda point: [value + 1 for value in point])
HIGH_DIMENSIONAL_POINTS = np.random.default_rng(0).integers(1, 3, (60, 24))
DISTANCE_MATRIX = np.abs(np.subtract.outer(*2 * [np.arange(12.0)])) % 5


def compute_letter_distance(first, second):
    """Return distances that include ties, infinities, and zeros between different strings."""
    return len(set(first) ^ set(second)) if len(first) % 2 == len(second) % 2 else math.inf


def create_test_case(points, **options):
    return state_machine(points, views=[Engine.linkage], **{"eps": None, **options}).TestCase


TestGridWithEps = create_test_case(grid_points(), eps=1.5)
TestReals = create_test_case(real_points())
TestCosine = create_test_case(POSITIVE_POINTS, metric="cosine")
TestMatrixProducts = create_test_case(rows_of(HIGH_DIMENSIONAL_POINTS))
TestStrings = create_test_case(st.text("abcde", max_size=4), metric=compute_letter_distance)
TestPrecomputed = create_test_case(
    rows_of(range(12)), metric="precomputed", metric_params={"distances": DISTANCE_MATRIX}
)
