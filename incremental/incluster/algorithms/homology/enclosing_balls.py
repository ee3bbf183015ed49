"""Čech filtration values: the diameter of a simplex's minimum enclosing ball, computed from its edge lengths.

If a simplex contains its circumcenter, its circumsphere bounds the ball. Otherwise the ball is that of a facet. So the
value is the maximum such circumdiameter over the faces, and a simplex inherits a face's value exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from incluster.algorithms.homology.boundary_matrix import UNREDUCED, BoundaryMatrix
from incluster.algorithms.homology.cells import CellTable
from incluster.algorithms.homology.edges import EdgeTable, decode_vertices
from incluster.algorithms.homology.terms import TermList
from incluster.metrics.metric_space import MetricSpace, compute_compiled_distance, site_precedes
from incluster.runtime.arrays import Float64Array, Float64Array2D, Int32Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.runtime.polling import poll_interrupts

VALUE_RTOL = 1e-9
"""The relative error of the values. Shorter bars are dropped."""
_ROUNDING_RTOL = 1e-13


class BallSolver(NamedTuple):
    """A face is a bit mask over the simplex's sites."""

    max_diameter: float  # `eps` minus rounding. A simplex of at least this diameter is not in the filtration.
    # Scratch.
    sites: Int32Array
    distance: Float64Array2D
    face_diameter: Float64Array  # Per face.
    face_vertices: Int32Array
    gram_matrix: Float64Array2D
    barycentric_weight: Float64Array


def create_ball_solver(max_dim: int, eps: float) -> BallSolver:
    size = max_dim + 2
    return BallSolver(
        max_diameter=eps * (1 - _ROUNDING_RTOL),
        sites=create_int32_array(size),
        distance=np.zeros((size, size)),
        face_diameter=np.zeros(1 << size),
        face_vertices=create_int32_array(size),
        gram_matrix=np.zeros((size, size)),
        barycentric_weight=np.zeros(size),
    )


@kernel
def assign_cell_values(edges: EdgeTable, solver: BallSolver, cells: CellTable, matrix: BoundaryMatrix) -> None:
    """Compute the values of new cells. A cell outside the filtration gets a zero column, so it never ends a bar."""
    changed_cells = matrix.changed_cells.members
    for index, cell in enumerate(changed_cells.items[: changed_cells.size[0]]):
        poll_interrupts(index, 1024)
        if cells.dimension[cell] > 1 and matrix.size[cell] == UNREDUCED:
            cells.value[cell] = compute_ball_diameter(edges, solver, cells.simplex[cell])
            if cells.value[cell] == np.inf:
                matrix.size[cell] = 0


@kernel
def assign_simplex_values(edges: EdgeTable, solver: BallSolver, simplices: TermList) -> None:
    for index in range(simplices.size[0]):
        poll_interrupts(index, 1024)
        simplices.value[index] = compute_ball_diameter(edges, solver, simplices.simplex[index])


@kernel(inline=False)
def compute_ball_diameter(edges: EdgeTable, solver: BallSolver, simplex: Int32Array) -> float:
    vertex_count = decode_vertices(edges, simplex, solver.sites)
    _sort_and_compute_distances(edges.space, solver.sites[:vertex_count], solver.distance)
    for face in range(1, 1 << vertex_count):
        value, face_size = 0.0, 0
        for vertex in range(vertex_count):
            if face >> vertex & 1:
                value = max(value, solver.face_diameter[face ^ 1 << vertex])
                solver.face_vertices[face_size] = vertex
                face_size += 1
        if face_size == 2:
            value = solver.distance[solver.face_vertices[0], solver.face_vertices[1]]
        elif face_size > 2 and 0 < value < np.inf and _solve_circumcenter(solver, face_size, value):
            ratio = _compute_scaled_circumdiameter(solver, face_size, value)
            if ratio > 1 + _ROUNDING_RTOL:
                value = value * ratio if value * ratio < solver.max_diameter else np.inf
        solver.face_diameter[face] = value
    return float(solver.face_diameter[(1 << vertex_count) - 1])


@kernel
def _sort_and_compute_distances(space: MetricSpace, sites: Int32Array, distance: Float64Array2D) -> None:
    """Sort `sites` by rank, so that a face rounds identically in all its cofaces, and fill the `distance` matrix."""
    for end in range(1, len(sites)):
        for index in range(end, 0, -1):
            if site_precedes(space, sites[index], sites[index - 1]):
                sites[index], sites[index - 1] = sites[index - 1], sites[index]
    for vertex in range(len(sites)):
        for other in range(vertex):
            distance[vertex, other] = compute_compiled_distance(space, sites[vertex], sites[other])
            distance[other, vertex] = distance[vertex, other]


@kernel
def _get_scaled_squared_distance(solver: BallSolver, vertex: int, other: int, scale: float) -> float:
    return float((solver.distance[solver.face_vertices[vertex], solver.face_vertices[other]] / scale) ** 2)


@kernel
def _solve_circumcenter(solver: BallSolver, face_size: int, scale: float) -> bool:
    """Solve for the barycentric weights of the circumcenter, and return whether all are positive."""
    gram, weights, last = solver.gram_matrix, solver.barycentric_weight, face_size - 1
    for row in range(last):
        weights[row] = _get_scaled_squared_distance(solver, row, last, scale)
        for column in range(last):
            gram[row, column] = (
                weights[row]
                + _get_scaled_squared_distance(solver, column, last, scale)
                - _get_scaled_squared_distance(solver, row, column, scale)
            )
    for pivot in range(last):  # A Gram matrix needs no row swaps.
        if not gram[pivot, pivot] > 0:
            return False
        for row in range(pivot + 1, last):
            factor = gram[row, pivot] / gram[pivot, pivot]
            weights[row] -= factor * weights[pivot]
            for column in range(pivot, last):
                gram[row, column] -= factor * gram[pivot, column]
    weights[last] = 1.0
    for row in range(last - 1, -1, -1):
        for column in range(row + 1, last):
            weights[row] -= gram[row, column] * weights[column]
        weights[row] /= gram[row, row]
        weights[last] -= weights[row]
        if not (weights[row] > 0 and weights[last] > 0):
            return False
    return True


@kernel
def _compute_scaled_circumdiameter(solver: BallSolver, face_size: int, scale: float) -> float:
    """Return twice the weighted standard deviation of the vertices, in units of `scale`.

    The circumcenter's weights maximize it, so their errors have only a second-order effect.
    """
    weights, variance = solver.barycentric_weight, 0.0
    for vertex in range(face_size):
        for other in range(vertex):
            variance += weights[vertex] * weights[other] * _get_scaled_squared_distance(solver, vertex, other, scale)
    return 2 * math.sqrt(variance)
