"""A short-lived pool of compiler processes. Threads would not help, since Numba and llvmlite hold global locks.

`multiprocessing` would import the user's main script again, or fork a process that has threads. A worker here is a new
interpreter that runs this module. It exits when its stdin closes, and the caller repeats any task that it fails.
"""

import gc
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Self

from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from incluster.runtime.compiler import backend
from incluster.runtime.compiler.definition import COMPILER_DIGEST

type Task = Callable[[], Any]

_MAX_BATCH_SIZE = 4
_FAILED = object()


class CompilerPool:
    """Runs tasks in the calling thread and in the workers that `start_workers` adds."""

    def __init__(self) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []
        self._threads: list[threading.Thread] = []
        self._tasks: deque[tuple[Any, Task]] = deque()
        self._results: queue.SimpleQueue[tuple[Any, Any]] = queue.SimpleQueue()
        self._state_changed = threading.Condition()
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._state_changed:
            self._is_closed = True
            self._state_changed.notify_all()
        for process in self._processes:
            process.kill()
        for thread in self._threads:
            thread.join()
        for process in self._processes:
            with suppress(OSError), process:  # Closes the pipes, and waits.
                pass

    def start_workers(self, worker_count: int) -> None:
        """Grow the pool to `worker_count` processes, as far as the system allows."""
        if not sys.executable or getattr(sys, "frozen", False):  # A frozen executable would run the application.
            return
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
        with suppress(OSError, RuntimeError):
            while len(self._processes) < worker_count:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=environment,
                )
                self._processes.append(process)
                thread = threading.Thread(target=self._feed_worker, args=[process], name="incluster", daemon=True)
                thread.start()
                self._threads.append(thread)

    def run_tasks[Key](self, tasks: dict[Key, Task]) -> Iterator[tuple[Key, Any]]:
        """Start the tasks in order, and yield each key with its result as the task completes."""
        with self._state_changed:
            self._tasks.extend(tasks.items())
            self._state_changed.notify_all()
        for _ in tasks:
            with self._state_changed:
                own_key: Any = self._tasks.popleft()[0] if self._tasks and self._results.empty() else _FAILED
            key, result = self._results.get() if own_key is _FAILED else (own_key, _FAILED)
            yield key, _run_task(tasks[key]) if result is _FAILED else result

    def _take_batch(self) -> dict[Any, Task]:
        """Wait for tasks. Taking several hides the latency of acquiring the GIL while the calling thread compiles."""
        with self._state_changed:
            self._state_changed.wait_for(lambda: self._tasks or self._is_closed)
            size = min(len(self._tasks) // (16 * len(self._processes)) + 1, _MAX_BATCH_SIZE)
            return {} if self._is_closed else dict(self._tasks.popleft() for _ in range(size))

    def _feed_worker(self, process: Any) -> None:
        batch: dict[Any, Task] = {}
        if hasattr(signal, "pthread_sigmask"):  # Under `SIG_DFL`, a write to a dead worker would kill this process.
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
        try:
            with suppress(Exception), process.stdin:
                if pickle.load(process.stdout) != _get_compiler_identity():  # The package was upgraded.
                    return
                while batch := self._take_batch():
                    pickle.dump([pickle.dumps(task) for task in batch.values()], process.stdin)
                    process.stdin.flush()
                    for key, result in zip([*batch], pickle.load(process.stdout), strict=True):
                        self._results.put((key, _FAILED if result is None else result))
                        del batch[key]
        finally:
            for key in batch:
                self._results.put((key, _FAILED))


def _get_compiler_identity() -> tuple[str, tuple[str, str, str]]:
    return COMPILER_DIGEST, backend.get_target()


def _run_task(task: Task) -> Any:
    """Suspend the cyclic garbage collector, which would traverse the compiler's live objects again and again."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        return task()
    finally:
        if was_enabled:
            gc.enable()


def _try_task(pickled_task: bytes) -> Any:
    with suppress(Exception):
        return _run_task(pickle.loads(pickled_task))
    return None


def _serve_tasks() -> None:
    output, sys.stdout = sys.stdout.buffer, sys.stderr
    cpu_target.target_context.refresh()  # Take no task before the slow imports are done.
    gc.freeze()
    response: object = _get_compiler_identity()
    with global_compiler_lock, suppress(EOFError):
        while True:
            pickle.dump(response, output)
            output.flush()
            response = [*map(_try_task, pickle.load(sys.stdin.buffer))]


if __name__ == "__main__":
    _serve_tasks()
