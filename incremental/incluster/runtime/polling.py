"""Interruption points for long kernels."""

from incluster.runtime.compiler.python_calls import expose_to_kernels
from incluster.runtime.jit import kernel


def _enter_interpreter() -> None:
    """On entering any function, CPython runs pending signal handlers, and passes the GIL to a waiting thread."""


expose_to_kernels(_enter_interpreter)


@kernel
def poll_interrupts(step: int, period: int) -> None:
    """Let other threads and signal handlers run at every `period`-th `step`, which takes about a microsecond.

    A handler's exception, such as `KeyboardInterrupt`, propagates through the calling kernels. So they must not
    allocate, and may change only scratch space or state that is discarded on failure, as an `IncrementalState` is.
    """
    if step % period == period - 1:
        _call_interpreter()


@kernel(allocates=True)
def _call_interpreter() -> None:
    _enter_interpreter()
