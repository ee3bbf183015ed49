"""Loading of all the kernels that an object can reach when it is created, so that no later call compiles."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numba

from incluster.runtime.jit import Kernel, load_kernels

_is_on_demand = ContextVar("is_on_demand", default=False)
_preloaded_keys: set[Hashable] = set()


@contextmanager
def compile_on_demand() -> Iterator[None]:
    """Turn preloading off, for a one-call function or batch command whose engine does not outlive it."""
    with _is_on_demand.set(True):
        yield


def preload_kernels(key: Hashable, find_kernels: Callable[[], Iterable[Kernel]], process_count: int | None) -> None:
    """Load the result of `find_kernels`, once for each `key`, and compile in at most `process_count` processes."""
    if key not in _preloaded_keys and not _is_on_demand.get() and not numba.config.DISABLE_JIT:
        load_kernels(find_kernels(), process_count)
        _preloaded_keys.add(key)
