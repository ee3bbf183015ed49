"""The `kernel` decorator.

A kernel has the single signature that its annotations define, including the return type. Python calls the machine code
directly, and must pass exactly the annotated types. `NUMBA_BOUNDSCHECK=1` checks them at each call.

Kernels hold the GIL unless they are `nogil`, which makes each call atomic under `KeyboardInterrupt` and `fork`.
"""

import os
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from pkgutil import resolve_name
from types import FunctionType
from typing import Any, overload

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock

from incluster.runtime import kernel_loader
from incluster.runtime.compiler.definition import KernelDefinition, KernelOptions
from incluster.runtime.compiler_interrupts import lock_compiler
from incluster.runtime.native_types import check_argument


@overload
def kernel[Function: Callable[..., Any]](function: Function, /) -> Function: ...
@overload
def kernel[Function: Callable[..., Any]](
    *, allocates: bool = False, inline: bool = True, nogil: bool = False, fastmath: bool = False, hot: bool = False
) -> Callable[[Function], Function]: ...
def kernel(
    function: Any = None,
    /,
    *,
    allocates: bool = False,
    inline: bool = True,
    nogil: bool = False,
    fastmath: bool = False,
    hot: bool = False,
) -> Any:
    """Compile a function, to be called from Python (with positional arguments) or from other kernels.

    Args:
        function: A module-level function, which must not be recursive.
        allocates: Turn reference counting on. Without it, a kernel cannot create or return an array.
        inline: If false, callers share one copy of the machine code, unless it is small.
        nogil: Release the GIL. The kernel must then write only to arrays of its own thread.
        fastmath: Only for filters that carry an error bound.
        hot: Spend compile time on this kernel's loops: unswitch them before it is inlined, and unroll them.
    """

    def compile_on_use(function: Any) -> Any:
        if numba.config.DISABLE_JIT:
            return np.errstate(all="ignore")(function)  # Machine arithmetic wraps and overflows silently.
        return Kernel(function, KernelOptions(allocates, inline and not allocates, nogil, fastmath, hot))

    return compile_on_use if function is None else compile_on_use(function)


class Kernel(KernelDefinition):
    # Calling the kernel calls `_entry`, with no Python frame in between.
    __call__ = property(attrgetter("_entry"))

    def __init__(self, function: FunctionType, options: KernelOptions) -> None:
        super().__init__(function, options)
        self.__wrapped__ = function
        self.__module__, self.__name__, self.__doc__ = function.__module__, function.__name__, function.__doc__
        self.is_loaded = False
        self._entry: Callable[..., Any] = self._load_and_call

    def _load_and_call(self, *arguments: Any) -> Any:
        load_kernels([self])
        return self._entry(*arguments)

    def set_entry(self, entry: Callable[..., Any]) -> None:
        self._entry = partial(self._check_and_call, entry) if numba.config.BOUNDSCHECK else entry
        self.is_loaded = True

    def _check_and_call(self, entry: Callable[..., Any], *arguments: Any) -> Any:
        for index, (parameter_type, argument) in enumerate(zip(self.signature[0], arguments, strict=True)):
            check_argument(f"argument {index} of {self.name}", parameter_type, argument)
        return entry(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return _import_kernel, (f"{self.__module__}:{self.__name__}", self.digest)


def load_kernels(
    kernels: Iterable[Kernel], process_count: int | None = None, on_progress: Callable[[float], object] | None = None
) -> None:
    """Make `kernels` callable from Python, and compile those that the cache lacks.

    Args:
        kernels: Kernels with one signature each.
        process_count: The maximum number of compiler processes, including this one. By default, one for each core.
        on_progress: Receives the completed fraction of the compilation.
    """
    if pending := [kernel for kernel in kernels if not kernel.is_loaded]:
        with lock_compiler():
            for kernel, entry in zip(
                pending, kernel_loader.load_entries(pending, process_count, on_progress), strict=True
            ):
                kernel.set_entry(entry)


def _import_kernel(qualified_name: str, expected_digest: str) -> Kernel:
    """Return a kernel in a worker process, whose source files may be newer than those that its parent imported."""
    imported: Kernel = resolve_name(qualified_name)
    if imported.digest != expected_digest:
        raise ImportError(f"the kernel {qualified_name} has the digest {imported.digest}, not {expected_digest}")
    return imported


if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles could never compile again.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
