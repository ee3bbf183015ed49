import numpy as np
import pytest

from incluster.spatial import z_order

RNG = np.random.default_rng(0)


def test_grid_splits_into_square_runs():
    grid = RNG.permutation(np.argwhere(np.ones((16, 16)))).astype(float)
    order, split_levels = z_order.sort_by_z_order(np.ascontiguousarray(grid), 16, np.arange(256, dtype=np.int32))
    for run in np.split(grid[order], z_order.split_into_runs(split_levels, 4, 20)[1:-1]):
        assert (len(run), *np.ptp(run, axis=0)) == (16, 3, 3)


@pytest.mark.parametrize("outliers", [[], [1e12], [1e30, -1e90, 1e150]])
def test_points_are_sorted_despite_distant_outliers(outliers):
    coordinates = np.append(RNG.permutation(1000) - 500.0, outliers)
    order, _ = z_order.sort_by_z_order(coordinates[:, None].copy(), 3, np.arange(len(coordinates), dtype=np.int32))
    assert (np.diff(coordinates[order]) > 0).all()


@pytest.mark.parametrize("row_count", [0, 1, 500])
def test_equal_rows_split_into_runs_of_maximum_length(row_count):
    order, split_levels = z_order.sort_by_z_order(np.ones((row_count, 20)), 32, np.arange(row_count, dtype=np.int32))
    assert sorted(order) == list(range(row_count))
    assert z_order.split_into_runs(split_levels, 4, 32).tolist() == [*range(0, row_count or 1, 32), row_count]
