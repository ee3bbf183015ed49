import numpy as np
from hypothesis import strategies as st

from incluster.testing import grid_points, real_points, rows_of, state_machine

VIEW_FACTORIES = [lambda engine: engine.dbscan(3), lambda engine: engine.dbscan(6)]
DISTANCES = np.abs(np.subtract.outer(*2 * [np.arange(12.0)])) % 5


def count_differing_letters(a, b):
    return len(set(a) ^ set(b))


TestGrid = state_machine(views=[*VIEW_FACTORIES, lambda engine: engine.dbscan(25)]).TestCase
TestDroppedEdges = state_machine(views=VIEW_FACTORIES, max_edges=12).TestCase
TestLine = state_machine(grid_points(1, 25), views=VIEW_FACTORIES).TestCase
TestReals = state_machine(real_points(), views=VIEW_FACTORIES).TestCase
TestStrings = state_machine(st.text("abcde", max_size=4), views=VIEW_FACTORIES, metric=count_differing_letters).TestCase
TestPrecomputed = state_machine(
    rows_of(range(12)), views=VIEW_FACTORIES, metric="precomputed", metric_params={"distances": DISTANCES}, eps=1
).TestCase
