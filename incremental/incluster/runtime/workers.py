"""Parallel bulk work: `nogil` kernels on a short-lived thread pool, which is safe under `fork`."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache
from typing import Any, NamedTuple


def get_cpu_count() -> int:
    return os.process_cpu_count() or 1


class Workers(NamedTuple):
    """The configuration of bulk work. A `thread_count` of None means one thread per available CPU."""

    thread_count: int | None = None
    show_progress: bool = False

    def map_ranges[Result](self, task: Callable[[int, int], Result], count: int, step: int) -> list[Result]:
        """Call `task(start, stop)` on consecutive slices of `range(count)` of length `step`, and list the results."""
        starts = range(0, count, step)
        stops = [min(start + step, count) for start in starts]
        thread_count = min(self.thread_count or get_cpu_count(), len(starts))
        with ExitStack() as stack:
            if thread_count > 1:
                pool = ThreadPoolExecutor(thread_count, thread_name_prefix="incluster")
                stack.callback(pool.shutdown, cancel_futures=True)
                results = pool.map(task, starts, stops)
            else:
                results = map(task, starts, stops, strict=True)
            if self.show_progress:
                from tqdm import tqdm

                bar_format = "{l_bar}{bar}| {elapsed}<{remaining}"
                return list(tqdm(results, "finding edges", len(starts), bar_format=bar_format))
            return list(results)

    def limit_blas_threads(self) -> AbstractContextManager[Any]:
        """Return a context manager that limits BLAS to `thread_count` threads."""
        return nullcontext() if self.thread_count is None else _get_blas_controller().limit(limits=self.thread_count)


@cache
def _get_blas_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
