from itertools import combinations

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from incluster import Engine, InputError, PointError, farthest_first


def generate_points(seed, point_count=11, scales=(5, 3, 1, 0.5)):
    return np.random.default_rng(seed).normal(size=(point_count, len(scales))) * scales


def compute_optimal_radius(points, k):
    distances = cdist(points, points)
    return min(distances[list(heads)].min(axis=0).max() for heads in combinations(range(len(points)), k))


def compute_true_radius(points, centers):
    return np.linalg.norm(points - points[centers.heads[centers.labels]], axis=1).max()


@pytest.mark.parametrize("options", [{}, {"metric": "cityblock", "seed": 3}])
def test_default_options_match_view(options):
    points = np.round(generate_points(0, 200))
    engine = Engine(**options)
    engine.insert_many(points)
    view = engine.farthest_first()
    heads, radii, labels, radius = farthest_first(points, 9, **options)
    assert (heads.tolist(), radius) == (view.heads(9), view.radius(9))
    assert (radii.tolist(), labels.tolist()) == (view.radii()[:9].tolist(), view.labels(9).tolist())
    assert farthest_first(points, **options).heads.tolist() == view.order()
    assert farthest_first(points, 3, start=[7, 2]).heads[:2].tolist() == [7, 2]


@pytest.mark.parametrize("seed", range(12))
def test_each_approximation_satisfies_its_bound(seed):
    points, k = generate_points(seed), 2 + seed % 3
    optimal_radius, centered = compute_optimal_radius(points, k), points - points.mean(axis=0)
    directions = np.linalg.svd(centered).Vh

    projected = farthest_first(points, k, project=2)
    residual = np.linalg.norm(centered @ directions[2:].T, axis=1).max()
    assert projected.radius == pytest.approx(compute_true_radius(centered @ directions[:2].T, projected))
    assert projected.radius <= 2 * optimal_radius
    assert compute_true_radius(points, projected) <= np.hypot(projected.radius, 2 * residual)

    from_extremes, first_component = farthest_first(points, k, extremes=True), centered @ directions[0]
    assert set(from_extremes.heads[:2]) == {first_component.argmin(), first_component.argmax()}
    assert compute_true_radius(points, from_extremes) <= 2 * compute_optimal_radius(points, k - 1)

    merged = farthest_first(points, k, merge_within=2.5)
    assert merged.radius <= 2 * optimal_radius
    assert compute_true_radius(points, merged) < merged.radius + 2.5


def test_merging_is_not_transitive():
    points = np.repeat(np.arange(100.0), 3)[:, None]
    centers = farthest_first(points, merge_within=1.5, start=[31, 34])
    assert centers.heads[:2].tolist() == [31, 34]  # Start rows are never merged.
    assert centers.radii.min() == 2
    assert compute_true_radius(points, centers) == 1


def test_sparse_matrix_is_projected_without_densifying():
    points = generate_points(1, 3000, range(1, 9))
    sparse_points = sparse.hstack([sparse.csr_array(points), sparse.csr_array((3000, 400_000))])
    actual, expected = (farthest_first(matrix, 12, project=3, extremes=True) for matrix in (sparse_points, points))
    assert np.array_equal(actual.heads, expected.heads)
    assert np.array_equal(actual.labels, expected.labels)
    assert np.array_equal(farthest_first(points + 1e9, 12, project=3, extremes=True).heads, expected.heads)


@pytest.mark.parametrize("matrix_type", [np.array, sparse.csr_array])
def test_approximations_accept_degenerate_input(matrix_type):
    options = {"project": 5, "extremes": True, "merge_within": 0.5}
    assert farthest_first(matrix_type(np.zeros((0, 3))), **options).heads.shape == (0,)
    assert farthest_first(matrix_type(np.ones((9, 8))), **options).labels.tolist() == [0] * 9
    assert farthest_first(matrix_type([[4], [9], [0]]), **options).heads.tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "k must"),
        ({"k": 4}, "from 1 to 3"),
        ({"k": 3, "merge_within": 2}, "from 1 to 2"),
        ({"start": 3}, "start must"),
        ({"start": 0, "extremes": True}, "either start or extremes"),
        ({"project": 0}, "project must"),
        ({"project": 1, "metric": "cityblock"}, "Euclidean"),
        ({"merge_within": 0}, "merge_within must"),
    ],
)
def test_error_names_invalid_option(options, message):
    with pytest.raises(InputError, match=message):
        farthest_first([0, 1, 5], **options)


@pytest.mark.parametrize("matrix_type", [np.array, sparse.csr_array])
def test_error_names_invalid_row_before_projection(matrix_type):
    with pytest.raises(PointError, match="row 1"):
        farthest_first(matrix_type([[1, 2], [np.nan, 0], [3, 3]]), 2, project=1)


def test_extremes_densifies_only_nonzero_columns():
    points = np.round(generate_points(2, 3000))
    sparse_points = sparse.hstack([sparse.csr_array((3000, 3_000_000)), sparse.csr_array(points)])
    actual, expected = (farthest_first(matrix, 12, extremes=True) for matrix in (sparse_points, points))
    assert all(map(np.array_equal, actual, expected, strict=True))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "cityblock"])
@pytest.mark.parametrize("scales", [(2, 1), range(1, 30)])
def test_distinct_rows_match_view_without_loading_engine(metric, scales, monkeypatch):
    points = np.unique(np.round(generate_points(3, 300, scales) * 4) + 0.5, axis=0)
    engine = Engine(metric=metric, seed=5)
    engine.insert_many(points)
    monkeypatch.delattr(Engine, "insert_many")
    for start, k in ((None, 20), ([9, 4, 2], 2), ([9, 4], len(points))):
        view = engine.farthest_first(start)
        expected = view.heads(k), view.radii()[:k], view.labels(k), view.radius(k)
        actual = farthest_first(points, k, metric=metric, start=start, seed=5)
        assert all(map(np.array_equal, actual, expected, strict=True))
