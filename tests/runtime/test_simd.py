import numpy as np
import pytest

from incluster.runtime import simd
from incluster.runtime.arrays import Float32Array
from incluster.runtime.jit import kernel
from incluster.runtime.simd import LANE_COUNT, broadcast_scalar, load_vector, max_lanewise, store_vector, sum_lanes


@kernel
def apply_vector_operations(row: Float32Array, factor: float) -> np.float32:
    x, y = load_vector(row, 1), load_vector(row, 1 + LANE_COUNT)
    store_vector(row, 1, max_lanewise((x + y) * broadcast_scalar(factor), (x - y) / broadcast_scalar(row[0])))
    return sum_lanes(y)


def test_vector_operations_match_numpy_and_write_only_their_lanes():
    row = np.random.default_rng(0).normal(size=2 * LANE_COUNT + 2).astype(np.float32)
    expected, (x, y) = row.copy(), row[1:-1].reshape(2, LANE_COUNT).copy()
    expected[1 : 1 + LANE_COUNT] = np.maximum((x + y) * 0.3, (x - y) / row[0])
    assert apply_vector_operations(row, 0.3) == pytest.approx(y.sum(), rel=1e-5)
    np.testing.assert_allclose(row, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("column_count", "padded_count"), [(1, LANE_COUNT), (LANE_COUNT, LANE_COUNT), (LANE_COUNT + 1, 2 * LANE_COUNT)]
)
def test_padded_matrix_is_zero_filled_and_aligned(column_count, padded_count):
    for row_count in range(1, 20):
        matrix = simd.to_padded_matrix(np.ones((row_count, column_count)))
        assert matrix.tolist() == [[1] * column_count + [0] * (padded_count - column_count)] * row_count
        assert matrix.ctypes.data % (LANE_COUNT * matrix.itemsize) == 0
