"""The distances from many query points to their candidate sites."""

from incluster.metrics.metric_space import MetricSpace, compute_point_distances
from incluster.runtime.arrays import Float64Array2D, Int32Array2D
from incluster.runtime.jit import kernel


@kernel
def compute_candidate_distances(
    space: MetricSpace, points: Float64Array2D, sites: Int32Array2D, distances: Float64Array2D
) -> None:
    """Fill each row of `distances` with the distances from that row of `points` to that row of `sites`."""
    for row in range(len(points)):
        compute_point_distances(space, points[row], sites[row], distances[row])
