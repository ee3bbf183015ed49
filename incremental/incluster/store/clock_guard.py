"""Protects a time window from invalid timestamps.

One time far in the future would expire every point and make every later row late. So, as in Kafka's
`message.timestamp.after.max.ms`, a time is bounded by the system clock. Past times and intervals are unbounded.
"""

import logging
import math
import time as system_clock

import numpy as np

from incluster.errors import InputError
from incluster.runtime.throttled_logger import LOG_INTERVAL_SECONDS
from incluster.store.store import Store

_MAX_LOGGED_KEYS = 5

_logger = logging.getLogger("incluster.writes")


class ClockGuard:
    def __init__(self, max_clock_skew: float) -> None:
        self.max_clock_skew = max_clock_skew
        self._next_log_time = -math.inf

    def get_max_valid_time(self) -> float:
        return system_clock.time() + self.max_clock_skew

    def create_skew_error(self, time: float) -> InputError:
        return InputError(
            f"time {time!r} is {time - system_clock.time():,.0f} s ahead of the system clock, which exceeds "
            f"max_clock_skew={self.max_clock_skew:g}",
            advice="give times in seconds (not milliseconds), "
            "or raise max_clock_skew if they are meant to be in the future",
            parameter="max_clock_skew",
        )

    def log_late_rows(self, total_count: int, time: float, latest_time: float) -> None:
        """Log a warning, at most once every `LOG_INTERVAL_SECONDS`."""
        now = system_clock.monotonic()
        if now >= self._next_log_time:
            self._next_log_time = now + LOG_INTERVAL_SECONDS
            message = "dropped a late row: time %r is more than max_age before the latest time %r (late_rows=%d)"
            _logger.warning(message, time, latest_time, total_count, extra={"late_row_count": total_count})


def find_latest_valid_time(store: Store, invalid_time: float, time_limit: float) -> float:
    """Return the greatest stored time up to `time_limit`, to replace the window's latest time `invalid_time`.

    Format 1 accepted any time, so a file or a pickle can hold one that is invalid. Its points are not removed.
    """
    times = {code: entry.time for code, entry in store.metadata.by_code.items() if entry.time is not None}
    future_codes = [code for code, time in times.items() if time > time_limit]
    _logger.warning(
        "the window's latest time %r is more than max_clock_skew ahead of the system clock, and was reset; "
        "points with such a time stay until removed: count=%d, first keys=%r",
        invalid_time,
        len(future_codes),
        store.key_encoder.decode_keys(np.array(future_codes[:_MAX_LOGGED_KEYS], np.int64)),
        extra={"parameter": "max_clock_skew"},
    )
    return max((time for time in times.values() if time <= time_limit), default=-math.inf)
