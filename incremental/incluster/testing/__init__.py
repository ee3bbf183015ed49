"""Property tests for your own metric, data or view. They need the `testing` extra."""

from incluster.testing.machine import EngineMachine, state_machine
from incluster.testing.strategies import grid_points, point_keys, real_points, rows_of

__all__ = ["EngineMachine", "grid_points", "point_keys", "real_points", "rows_of", "state_machine"]
