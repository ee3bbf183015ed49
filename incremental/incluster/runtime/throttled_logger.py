"""Logging of events that can recur at every write."""

import logging
import math
from collections.abc import Hashable
from time import monotonic

LOG_INTERVAL_SECONDS = 60.0


class ThrottledLogger:
    """Logs each kind of event at INFO at most once every `LOG_INTERVAL_SECONDS`, and at DEBUG in between."""

    def __init__(self, name: str) -> None:
        self._logger = logging.getLogger(name)
        self._next_info_times: dict[Hashable, float] = {}

    def log_event(self, kind: Hashable, message: str, *arguments: object) -> None:
        """`kind` must have few distinct values, since each is retained."""
        if not self._logger.isEnabledFor(logging.INFO):
            return
        now, level = monotonic(), logging.DEBUG
        if now >= self._next_info_times.get(kind, -math.inf):
            self._next_info_times[kind], level = now + LOG_INTERVAL_SECONDS, logging.INFO
        self._logger.log(level, message, *arguments, stacklevel=2)


rebuild_logger, write_logger = ThrottledLogger("incluster.rebuilds"), ThrottledLogger("incluster.writes")
