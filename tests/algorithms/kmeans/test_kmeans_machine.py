from hypothesis import strategies as st

from incluster.testing import grid_points, real_points, state_machine

VIEWS = [
    lambda engine: engine.kmeans(1),
    lambda engine: engine.kmeans(3),
    lambda engine: engine.kmeans(5, "k-means++", n_init=2),
]
SCALES = st.sampled_from([0.0, 1e-200, 1e-160, 1e-9, 1.0, 1.5, 1e9, 1e9 + 1, 2.0**53, 1e100, -1e150])


def create_test_case(points):
    return state_machine(points, views=VIEWS, eps=None).TestCase


TestGrid = create_test_case(grid_points())
TestFewSites = create_test_case(grid_points(1, 4))
TestReals = create_test_case(real_points())
TestScales = create_test_case(st.lists(SCALES, min_size=2, max_size=2))
TestHighDimension = create_test_case(grid_points(3, 3).map(lambda point: list(point) * 11))
