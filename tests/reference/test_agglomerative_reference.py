"""The reference matches SciPy, and detects an incorrect linkage matrix."""

import numpy as np
import pytest
from scipy.cluster import hierarchy

from incluster.reference.agglomerative import find_linkage_difference, linkage

METHODS = ["single", "complete", "average", "weighted", "ward", "centroid", "median"]
POINTS = np.random.default_rng(0).random((30, 2))


@pytest.mark.parametrize("method", METHODS)
def test_linkage_matches_scipy(method):
    z = linkage(POINTS, method)
    np.testing.assert_allclose(z, hierarchy.linkage(POINTS, method), rtol=1e-12)
    assert find_linkage_difference(z, POINTS, method) is None


@pytest.mark.parametrize("method", METHODS)
def test_corrupted_matrix_is_detected(method):
    z = linkage(POINTS, method)
    assert "shape" in find_linkage_difference(z[1:], POINTS, method)
    for column, factor in ((1, 0), (2, 1 + 1e-8), (3, 2)):
        corrupted = z.copy()
        corrupted[-1, column] *= factor
        assert "row 28" in find_linkage_difference(corrupted, POINTS, method)


def test_consistent_but_non_greedy_merge_order_is_detected():
    z = np.array([[1, 2, 2, 2], [0, 3, 2, 3]], float)
    assert "only 1.0 apart" in find_linkage_difference(z, [0, 1, 3], "average")


def test_either_tie_break_is_accepted_except_for_complete_linkage():
    def count_accepted_trees(method, root_height):
        trees = [[0, 1, 1, 2], [2, 3, root_height, 3]], [[1, 2, 1, 2], [0, 3, root_height, 3]]
        return sum(find_linkage_difference(np.array(z, float), [0, 1, 2], method) is None for z in trees)

    assert count_accepted_trees("average", 1.5) == 2
    assert count_accepted_trees("complete", 2) == 1
