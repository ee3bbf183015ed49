"""The conditions for a fixed point of Lloyd's algorithm. It is not unique, so a result is checked, not recomputed."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from incluster.reference.scaling import choose_scale_exponent, compute_absolute_tolerance
from incluster.reference.weights import read_weights
from incluster.runtime.arrays import Float64Array2D, Int64Array
from incluster.store.keys import Key

RELATIVE_TOLERANCE = 1e-9


def find_fixed_point_violation(
    points: Float64Array2D,
    keys: Sequence[Key],
    centers: Float64Array2D,
    labels: Int64Array,
    inertia: float,
    weights: Any = None,
) -> str | None:
    """Return why `centers`, `labels` and `inertia` are not those of a fixed point, or None if they are."""
    weights = read_weights(weights, len(points))
    exponent = choose_scale_exponent(points, centers, weights=weights)
    points, centers = np.ldexp(points, exponent, dtype=np.float64), np.ldexp(centers, exponent, dtype=np.float64)
    absolute_tolerance = math.ldexp(compute_absolute_tolerance(exponent), exponent)
    assigned_distances = np.linalg.norm(points - centers[labels], axis=1)
    min_allowed_distances = assigned_distances * (1 - RELATIVE_TOLERANCE) - absolute_tolerance
    for cluster, center in enumerate(centers):
        is_member = labels == cluster
        if not is_member.any():
            return f"cluster {cluster} is empty"
        error = np.abs(weights[is_member] / weights[is_member].sum() @ (points[is_member] - center))
        radius = assigned_distances[is_member].max()
        if not (error <= RELATIVE_TOLERANCE * radius + np.spacing(np.abs(center)) + absolute_tolerance).all():
            return f"center {cluster} is {math.ldexp(error.max(), -exponent):g} from the mean of its points"
        for point in np.flatnonzero(np.linalg.norm(points - center, axis=1) < min_allowed_distances).tolist():
            return f"{keys[point]!r} is in cluster {labels[point]}, but nearer to center {cluster}"
    expected = math.ldexp(math.fsum(weights * assigned_distances**2), -2 * exponent)
    if not math.isclose(inertia, expected, rel_tol=RELATIVE_TOLERANCE, abs_tol=sys.float_info.min):
        return f"the inertia is {inertia}, not {expected}"
    return None
