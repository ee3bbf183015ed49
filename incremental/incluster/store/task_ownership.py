"""Ownership of an open `with` block by the task that entered it.

All tasks of an event loop run on one thread, so a reentrant lock does not exclude them. Nor can they block until
the owner exits, since that would deadlock the event loop.
"""

import sys
from contextvars import ContextVar


class BlockOwner:
    """The caller's asyncio task, and its `contextvars` context, which also distinguishes Trio's tasks."""

    def __init__(self) -> None:
        self._task = _get_asyncio_task()
        self.is_open = True
        # A block may end in another context, so closed owners are dropped here and not on exit.
        _context_owners.set((*(owner for owner in _context_owners.get() if owner.is_open), self))

    def is_caller(self) -> bool:
        task = _get_asyncio_task()
        if self._task is not None:
            return self._task is task
        # An asyncio loop that runs inside a synchronous block is part of that block.
        return task is not None or self in _context_owners.get()


_context_owners: ContextVar[tuple[BlockOwner, ...]] = ContextVar("incluster_block_owners", default=())


def _get_asyncio_task() -> object:
    asyncio = sys.modules.get("asyncio")  # Importing it would slow every start-up.
    # The public `get_running_loop` raises outside a loop, which would slow the common case.
    return asyncio.current_task() if asyncio and asyncio._get_running_loop() else None  # noqa: SLF001
