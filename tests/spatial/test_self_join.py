import numpy as np
import pytest
from scipy.spatial import cKDTree

from incluster.metrics.norms import L1, L2, L_INF
from incluster.runtime.arrays import NONE
from incluster.spatial.kdtree import build, nodes, self_join


@pytest.mark.parametrize("dimension", [1, 2, 3, 6])
@pytest.mark.parametrize(("norm", "power", "reduced_radius"), [(L1, 1, 2.0), (L2, 2, 4.0), (L_INF, np.inf, 2.0)])
def test_self_join_lists_each_pair_once(norm, power, reduced_radius, dimension):
    """The coordinates are integers, so that many pairs are exactly at the radius."""
    rng = np.random.default_rng(0)
    points = np.round(rng.normal(size=(500, dimension)) * rng.choice([1, 5, 50], (500, 1)))
    tree = build.build_kdtree(norm, np.arange(500, dtype=np.int32), points, 500)
    buffers, pairs, actual = self_join.create_join_buffers(dimension), np.empty((20_000, 2), np.int32), []
    for leaf in nodes.list_leaves(tree).tolist():
        actual += np.sort(pairs[: self_join.query_leaf_pairs(tree, buffers, leaf, reduced_radius, pairs)]).tolist()
    assert sorted(map(tuple, actual)) == sorted(cKDTree(points).query_pairs(2, power))
    assert self_join.query_leaf_pairs(tree, buffers, leaf, reduced_radius, pairs[:100]) == NONE
