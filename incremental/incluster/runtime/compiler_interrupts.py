"""Deferral of SIGINT during Numba's imports, registration and cache loading, which are not interrupt-safe."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from numba.core import event
from numba.core.compiler_lock import global_compiler_lock


@contextmanager
def lock_compiler() -> Iterator[None]:
    """Hold Numba's compiler lock, and defer SIGINT until the next compiler pass starts or the block ends."""
    handler = signal.getsignal(signal.SIGINT)
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or not callable(handler) or isinstance(handler, _DeferredInterrupt):
        with global_compiler_lock:
            yield
        return
    deferred = _DeferredInterrupt(handler)
    signal.signal(signal.SIGINT, deferred)
    try:
        with global_compiler_lock, event.install_listener("numba:run_pass", deferred):
            yield
    finally:
        signal.signal(signal.SIGINT, handler)
        deferred.deliver_signal()


def deliver_deferred_interrupt() -> None:
    """Run the handler of a SIGINT that `lock_compiler` has deferred in this thread."""
    handler = signal.getsignal(signal.SIGINT)
    if isinstance(handler, _DeferredInterrupt) and threading.current_thread() is threading.main_thread():
        handler.deliver_signal()


class _DeferredInterrupt(event.Listener):  # type: ignore[misc]
    """A SIGINT handler that calls `handler` only where Numba expects exceptions: any pass may raise."""

    def __init__(self, handler: Callable[[int, FrameType | None], object]) -> None:
        self._handler = handler
        self._pending_frames: list[FrameType | None] = []

    def __call__(self, _: int, frame: FrameType | None) -> None:
        self._pending_frames.append(frame)

    def deliver_signal(self) -> None:
        frames, self._pending_frames = self._pending_frames, []
        if frames:
            self._handler(signal.SIGINT, frames[0])

    def on_start(self, _: object) -> None:
        self.deliver_signal()

    def on_end(self, _: object) -> None:
        pass
