"""A counting sort of points by grid cell, in O(n) for any dimension.

Nearby sites then get nearby indices, whose cache locality makes each pass over a large graph several times faster.
"""

import numpy as np

from incluster.runtime.arrays import Float64Array2D, Int32Array, create_int32_array
from incluster.runtime.jit import kernel

_MAX_UNSORTED_POINTS = 4096
"""This many sites fit in the cache in any order."""
_POINTS_PER_CELL = 16


def compute_grid_order(points: Float64Array2D) -> Int32Array:
    """Return the row indices, sorted by their cell in a grid over the two widest axes."""
    if len(points) <= _MAX_UNSORTED_POINTS or points.shape[1] == 0:
        return np.arange(len(points), dtype=np.int32)
    sample = np.sort(points[:: len(points) // 256], axis=0)
    low, extent = sample[1], sample[-2] - sample[1]
    cells_per_axis = int((len(points) / _POINTS_PER_CELL) ** 0.5)
    cell_of_row, order = create_int32_array(len(points)), create_int32_array(len(points))
    for axis in extent.argsort()[-2:]:
        scale = cells_per_axis / max(extent[axis], 1e-150)
        _refine_cell_indices(cell_of_row, points, axis, low[axis], scale, cells_per_axis)
    _counting_sort_cells(cell_of_row, create_int32_array(cells_per_axis**2 + 1), order)
    return order


@kernel
def _refine_cell_indices(
    cell_of_row: Int32Array, points: Float64Array2D, axis: int, low: float, scale: float, cells_per_axis: int
) -> None:
    for row in range(len(points)):
        grid_coordinate = int(min(max((points[row, axis] - low) * scale, 0.0), cells_per_axis - 1.0))
        cell_of_row[row] = cell_of_row[row] * cells_per_axis + grid_coordinate


@kernel
def _counting_sort_cells(cell_of_row: Int32Array, cell_start: Int32Array, order: Int32Array) -> None:
    for cell in cell_of_row:
        cell_start[cell + 1] += 1
    for cell in range(1, len(cell_start)):
        cell_start[cell] += cell_start[cell - 1]
    for row in range(len(cell_of_row)):
        order[cell_start[cell_of_row[row]]] = row
        cell_start[cell_of_row[row]] += 1
