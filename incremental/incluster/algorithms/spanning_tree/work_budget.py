"""The work that a repair may do before a rebuild is cheaper. One *step* costs about as much as one 2-d distance."""

from incluster.runtime.arrays import Int64Ref
from incluster.runtime.jit import kernel

BFS_VISIT_STEPS = 4
"""The cost of visiting one site in a breadth-first search of the tree."""
PATH_QUERY_STEPS = 150
"""The cost of finding the heaviest edge on a path, and possibly replacing it."""
PYTHON_CALL_STEPS = 1000
"""The overhead of one Python-level operation that calls a few kernels."""
MIN_REBUILD_STEPS = 40_000
"""The fixed cost of a rebuild."""


@kernel
def estimate_distance_steps(dimension: int) -> int:
    return 1 + dimension // 6


@kernel
def consume_budget(budget: Int64Ref, steps: int) -> bool:
    """Subtract `steps`, and return False if `budget` is exceeded. Kernels then stop early, with invalid results."""
    budget[0] -= steps
    return bool(budget[0] >= 0)
