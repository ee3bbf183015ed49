import numpy as np
from hypothesis import strategies as st

from incluster import Engine
from incluster.testing import grid_points, real_points, rows_of, state_machine

VIEW_FACTORIES = [Engine.components, lambda engine: engine.components("complete")]
POSITIVE_POINTS = grid_points(3, 4).map(lambda point: [value + 1 for value in point])
DISTANCES = np.abs(np.subtract.outer(*2 * [np.arange(12.0)])) % 5


def count_differing_letters(a, b):
    return len(set(a) ^ set(b))


TestGrid = state_machine().TestCase
TestDense = state_machine(views=VIEW_FACTORIES, eps=3.1).TestCase
TestLine = state_machine(grid_points(1, 25), views=VIEW_FACTORIES).TestCase
TestReals = state_machine(real_points(), views=VIEW_FACTORIES).TestCase
TestHighDimension = state_machine(grid_points(8, 2), views=VIEW_FACTORIES).TestCase
TestCosine = state_machine(POSITIVE_POINTS, views=VIEW_FACTORIES, metric="cosine", eps=0.02).TestCase
TestSciPy = state_machine(POSITIVE_POINTS, views=VIEW_FACTORIES, metric="braycurtis", eps=0.1).TestCase
TestStrings = state_machine(st.text("abcde", max_size=4), views=VIEW_FACTORIES, metric=count_differing_letters).TestCase
TestFewEdges = state_machine(views=[*VIEW_FACTORIES, Engine.linkage], eps=2.1, max_edges=6).TestCase
TestFewEdgesOfStrings = state_machine(
    st.text("abcde", max_size=4), views=VIEW_FACTORIES, metric=count_differing_letters, max_edges=6
).TestCase
TestPrecomputed = state_machine(
    rows_of(range(12)), views=VIEW_FACTORIES, metric="precomputed", metric_params={"distances": DISTANCES}, eps=1
).TestCase
