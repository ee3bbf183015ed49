"""The reference detects errors at scales where squared distances underflow."""

import numpy as np
import pytest

from incluster.reference.agglomerative import find_linkage_difference, linkage
from incluster.reference.kmeans import find_fixed_point_violation

each_scale = pytest.mark.parametrize("scale", [1, 2.0**-530, 2.0**-900])


@each_scale
@pytest.mark.parametrize("method", ["average", "ward", "centroid", "median"])
def test_linkage_height_error_is_detected(method, scale):
    points = np.random.default_rng(0).random((10, 2))
    z = linkage(points * scale, method)
    np.testing.assert_allclose(z[:, 2] / scale, linkage(points, method)[:, 2], rtol=1e-12)
    assert find_linkage_difference(z, points * scale, method) is None
    z[-1, 2] *= 1 + 1e-8
    assert "row 8" in find_linkage_difference(z, points * scale, method)


@each_scale
def test_kmeans_center_and_label_errors_are_detected(scale):
    def find_violation(centers, labels):
        points = np.array([[0], [2], [10]]) * scale
        return find_fixed_point_violation(points, "abc", np.array(centers) * scale, np.array(labels), 2 * scale**2)

    assert find_violation([[1], [10]], [0, 0, 1]) is None
    assert "from the mean" in find_violation([[1.5], [10]], [0, 0, 1])
    assert "'b' is in cluster 1" in find_violation([[0], [6]], [0, 1, 1])
