"""A reentrant lock that `KeyboardInterrupt` cannot leave held.

Keep loops and comprehensions with a condition out of the function that has the `with` statement: Python 3.14
omits their backward jump from the exception table, so a signal that is handled there would skip `__exit__`.
"""

import sys
from _thread import RLock
from typing import Any

if sys.version_info >= (3, 15):
    ReentrantLock = RLock
else:

    class ReentrantLock(RLock):  # type: ignore[misc]
        """Python 3.14 runs signal handlers after a built-in `__enter__` returns, before `__exit__` is set up.

        It runs none after a Python `__enter__` returns, nor before the inherited, built-in `__exit__`.
        """

        __slots__ = ()

        def acquire_atomically(self: Any) -> Any:
            depth = self._recursion_count()
            try:
                self.acquire()
            except BaseException:
                if self._recursion_count() > depth:
                    self.release()
                raise

        __enter__ = acquire_atomically  # type: ignore[assignment]
