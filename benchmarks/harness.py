"""Timing functions, and the format of the result table."""

import gc
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

import numpy as np

HEADER = "| Job | incluster | p99, worst | Peer | Peer's | Ratio | Target |\n|---|--:|--:|---|--:|--:|--:|"


class Result(NamedTuple):
    """`measured` is incluster's value, or the time of each update. `baseline` is the peer's value, or a budget."""

    measured: float | np.ndarray
    baseline: float
    unit: str = "s"


class Job(NamedTuple):
    """`run(threads)` measures incluster and the peer, and checks that they agree. `target` is the minimum ratio."""

    name: str
    peer: str
    target: float | None
    run: Callable[[int], Result]

    def format_row(self, result):
        mean = np.mean(result.measured)
        ratio = result.baseline / mean if mean else np.inf
        tail_latencies = np.quantile(result.measured, [0.99, 1]) if np.ndim(result.measured) else []
        if self.target is None:
            status = "behind" if ratio < 1 else ""
        else:
            status = f"{self.target:,g}×" + ("" if ratio >= self.target else " missed")
        cells = [
            self.name,
            format_quantity(mean, result.unit),
            ", ".join(map(format_quantity, tail_latencies)),
            self.peer,
            format_quantity(result.baseline, result.unit),
            f"{format_number(ratio)}×",
            status,
        ]
        return f"| {' | '.join(cells)} |"


def format_number(value):
    return f"{float(f'{value:.3g}'):,g}".replace("inf", "∞")


def format_quantity(value, unit="s"):
    if unit == "s" and value < 1:
        value, unit = (value * 1e3, "ms") if value >= 1e-3 else (value * 1e6, "µs")
    return f"{format_number(value)} {unit}"


def time_each(update, items):
    """Return the time of `update(item)` for each item."""
    times = []
    for item in items:
        start = perf_counter()
        update(item)
        times.append(perf_counter() - start)
    return np.array(times)


def time_alternately(*functions, min_seconds=3.0):
    """Return each function's minimum time and last result. The calls alternate, so that noise affects all equally."""
    best_times, results = [np.inf] * len(functions), [None] * len(functions)
    deadline = perf_counter() + min_seconds
    while best_times[0] == np.inf or perf_counter() < deadline:
        for index, function in enumerate(functions):
            gc.collect()
            start = perf_counter()
            results[index] = function()
            best_times[index] = min(best_times[index], perf_counter() - start)
    return best_times, results


def assert_same_clusters(actual, expected):
    pairs = np.unique(np.column_stack([actual, expected]), axis=0)
    assert len(pairs) == len(np.unique(actual)) == len(np.unique(expected)), "the peer's clusters differ"
