from operator import methodcaller

import numpy as np
from hypothesis import strategies as st

from incluster.testing import grid_points, real_points, rows_of, state_machine

POSITIVE_POINTS = grid_points(3, 4).map(lambda point: [value + 1 for value in point])
# These violate the triangle inequality, and include distances of 0 and infinity between distinct points.
NON_METRIC_DISTANCES = np.array([0, 1, 7, np.inf, 2])[np.abs(np.subtract.outer(*2 * [np.arange(12)])) % 5]


def count_differing_letters(word, other_word):
    return len(set(word) ^ set(other_word))


def create_test_case(points, *split_rules, **options):
    views = [methodcaller("diana", split) for split in split_rules]
    return state_machine(points, views=views, eps=None, **options).TestCase


TestGrid = create_test_case(grid_points(), "diameter", "mean")
TestReals = create_test_case(real_points(), "mean")
TestCosine = create_test_case(POSITIVE_POINTS, "diameter", metric="cosine")
TestStrings = create_test_case(st.text("abcde", max_size=4), "diameter", metric=count_differing_letters)
TestPrecomputed = create_test_case(
    rows_of(range(12)), "mean", metric="precomputed", metric_params={"distances": NON_METRIC_DISTANCES}
)
