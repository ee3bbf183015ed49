"""Kernel status codes. After any status but `DONE`, calling the kernel again resumes its work.

A `NEEDS_*` status names the table that must grow first.
"""

DONE, PAUSED, NEEDS_HALF_EDGES, NEEDS_SIMPLICES, NEEDS_CELLS, NEEDS_CHAIN, NEEDS_TERMS, NEEDS_DEPENDENCIES = range(8)

MAX_STEPS_PER_CALL = 1 << 20
"""After this many steps the reduction returns `PAUSED`, so that Python can decide whether to rebuild."""
