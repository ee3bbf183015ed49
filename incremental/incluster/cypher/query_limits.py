"""The timeout and the row limit of a query, and its cancellation from another thread."""

import threading
import time
from collections.abc import Callable, Mapping, Set
from typing import Any

from incluster.errors import InputError, LimitError
from incluster.runtime.validation import validate_integer
from incluster.store.timestamps import validate_duration

DEFAULT_TIMEOUT_SECONDS = 300
DEFAULT_MAX_ROWS = 20_000_000


class QueryCancelledError(Exception):
    """Ends the worker's part of a query whose caller has stopped waiting."""


class QueryLimits:
    """The timeout starts when the replica is up to date, so it excludes loading and the queries of other threads."""

    def __init__(self, options: Mapping[str, Any], parameter_names: Set[str]) -> None:
        options = {name: value for name, value in options.items() if name not in parameter_names}
        timeout, max_rows = options.get("timeout", DEFAULT_TIMEOUT_SECONDS), options.get("max_rows", DEFAULT_MAX_ROWS)
        self.timeout = None if timeout is None else validate_duration("timeout", timeout)
        self.max_rows = None if max_rows is None else validate_integer("max_rows", max_rows, 0)
        if self.timeout == 0:
            raise InputError("timeout must be positive, or None for no limit")
        self._start_time: float | None = None
        self._is_cancelled = False
        self._interrupt: Callable[[], None] | None = None
        self._interrupt_lock = threading.Lock()  # Keeps an interrupt from reaching the connection's next query.

    def start_timer(self) -> None:
        self._start_time = time.monotonic()

    def check_timeout(self) -> None:
        if self.timeout and self._start_time and time.monotonic() - self._start_time > self.timeout:
            raise LimitError(
                f"the query exceeded timeout={self.timeout:g} seconds; "
                "bound its patterns, or pass a larger timeout to query()"
            )

    def check_row_count(self, row_count: int) -> None:
        if self.max_rows is not None and row_count > self.max_rows:
            raise LimitError(
                f"the query returns more than max_rows={self.max_rows:,} rows; "
                "add a LIMIT, or pass a larger max_rows to query()"
            )

    def check_cancellation(self) -> None:
        if self._is_cancelled:
            raise QueryCancelledError

    def set_interrupt(self, interrupt: Callable[[], None] | None) -> None:
        """Register the function that stops the statement in progress, or None once it has ended."""
        with self._interrupt_lock:
            self._interrupt = interrupt

    def cancel_query(self) -> None:
        self._is_cancelled = True
        if self._interrupt is not None:
            threading.Thread(target=self._repeat_interrupt, name="incluster-cypher-cancel").start()

    def _repeat_interrupt(self) -> None:
        """Ladybug ignores an interrupt that arrives while it compiles the statement."""
        while True:
            with self._interrupt_lock:
                if self._interrupt is None:
                    return
                self._interrupt()
            time.sleep(0.01)
