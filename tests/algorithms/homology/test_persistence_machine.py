from functools import partial

import numpy as np
from hypothesis import strategies as st

from incluster import Engine
from incluster.testing import grid_points, real_points, rows_of, state_machine

H0, H1, H2, H3 = (partial(Engine.persistence, max_dim=max_dim) for max_dim in range(4))
CECH_H1, CECH_H2 = (partial(Engine.persistence, max_dim=max_dim, complex="cech") for max_dim in (1, 2))
NON_METRIC_DISTANCES = np.random.default_rng(0).choice([0, 1, 1, 2, 2, 3, 3, np.inf], (14, 14))
NON_METRIC_DISTANCES = np.triu(NON_METRIC_DISTANCES, 1) + np.triu(NON_METRIC_DISTANCES, 1).T


def count_differing_letters(word, other_word):
    return len(set(word) ^ set(other_word))


TestGrid = state_machine(views=[H0, H1, H2], eps=2.1).TestCase
TestReals = state_machine(real_points(), views=[H1, CECH_H1], eps=3, window=12).TestCase
TestCube = state_machine(grid_points(4, 2), views=[H3, CECH_H2], eps=1.8, window=10).TestCase
TestStrings = state_machine(
    st.text("abcde", max_size=4), views=[H2], metric=count_differing_letters, eps=3, window=12
).TestCase
TestNoTriangleInequality = state_machine(
    rows_of(range(14)),
    views=[H2],
    metric="precomputed",
    metric_params={"distances": NON_METRIC_DISTANCES},
    eps=np.inf,
    window=12,
).TestCase
