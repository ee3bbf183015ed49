from hypothesis import settings
from hypothesis import strategies as st

from incluster.testing import grid_points, real_points, state_machine
from tests.algorithms.dbscan.test_dbscan_machine import count_differing_letters

VIEW_FACTORIES = [
    lambda engine: engine.hdbscan(3),
    lambda engine: engine.hdbscan(2, 3, cluster_selection_method="leaf"),
    lambda engine: engine.hdbscan(2, 1, cluster_selection_epsilon=1.5, allow_single_cluster=True),
    lambda engine: engine.hdbscan(4, 8, allow_single_cluster=True),
]

TestGrid = state_machine(views=VIEW_FACTORIES).TestCase
TestLine = state_machine(grid_points(1, 25), views=VIEW_FACTORIES).TestCase
TestReals = state_machine(real_points(), views=VIEW_FACTORIES[:2]).TestCase
TestStrings = state_machine(
    st.text("abcde", max_size=4), views=VIEW_FACTORIES[:2], metric=count_differing_letters
).TestCase

# Each step verifies every view against the reference. `test_selection.py` covers many more repairs in less time.
MACHINE_SETTINGS = settings(max_examples=settings.default.max_examples // 3)
TestGrid.settings = TestLine.settings = TestReals.settings = TestStrings.settings = MACHINE_SETTINGS
