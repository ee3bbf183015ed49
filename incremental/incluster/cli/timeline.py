"""Unwrapping of periodic times, whose `--time-format` has no year or no date, onto the timeline that a window needs."""

from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from incluster.cli import output
from incluster.cli.readers.chunk import Chunk
from incluster.cli.readers.timestamp_parser import COMMON_YEAR, LEAP_YEAR, get_cycle
from incluster.errors import InputError

_ORIGIN, _DAY = datetime(COMMON_YEAR, 1, 1), timedelta(days=1)
_CYCLE_DAYS = {"year": 365, "month": 31, "day": 1}
_MARCH_FIRST_OFFSET_DAYS = 59  # From the start of a common year.


@dataclass
class Timeline:
    """The unwrapping state, stored with each commit. Times are in days; a cycle is the period that the format omits.

    A decrease of more than half a cycle starts the next cycle. An increase of more than eleven twelfths of a
    cycle is a late row of the previous one. A year has 366 days once a row falls on its leap day.
    """

    cycle_start: int = 0
    latest: float | None = None  # From `cycle_start`, not counting a leap day.
    is_leap: bool = False
    was_leap: bool = False  # For the previous cycle.

    def get_state(self) -> dict[str, Any]:
        return asdict(self)

    def unwrap_times(self, chunk: Chunk) -> Chunk:
        time_format = chunk.schema.time_format or ""
        if chunk.times is None or (cycle := get_cycle(time_format)) is None:
            return chunk
        times: list[datetime] = []
        try:
            times.extend(self._unwrap_time(time, cycle, "%j" in time_format) for time in chunk.times)
        except InputError as error:
            raise chunk.create_row_error(len(times), str(error)) from None
        return replace(chunk, times=times)

    def _unwrap_time(self, time: datetime, cycle: str, is_day_of_year: bool) -> datetime:
        is_leap_day = time.year != COMMON_YEAR  # 29 February, or day 366.
        is_february_29 = time.year == LEAP_YEAR
        if is_february_29:
            time = time.replace(year=COMMON_YEAR, month=3, day=1)
        offset_days, cycle_days = (time.replace(tzinfo=None) - _ORIGIN) / _DAY, _CYCLE_DAYS[cycle]
        follows_february = offset_days >= _MARCH_FIRST_OFFSET_DAYS and not is_february_29 and not is_day_of_year
        latest = offset_days if self.latest is None else self.latest
        if cycle != "month" and offset_days - latest > cycle_days * 11 / 12:
            previous_cycle_start = self.cycle_start - cycle_days - self.was_leap
            return time + _DAY * (previous_cycle_start + (self.was_leap and follows_february))
        if latest - offset_days > cycle_days / 2:
            self._start_cycle(cycle)
            latest = offset_days
        if is_february_29 and not self.is_leap and (self.latest or 0) >= _MARCH_FIRST_OFFSET_DAYS:
            raise InputError("29 February follows a later date, so the times need a year")
        if follows_february and not self.is_leap and latest < _MARCH_FIRST_OFFSET_DAYS:
            output.print_diagnostic("the times have no year and none is on 29 February, so a common year is assumed")
        self.latest, self.is_leap = max(latest, offset_days), self.is_leap or is_leap_day
        return time + _DAY * (self.cycle_start + (self.is_leap and follows_february))

    def _start_cycle(self, cycle: str) -> None:
        if cycle == "month":
            raise InputError("the day of the month wraps around, so the times need a month")
        self.cycle_start += _CYCLE_DAYS[cycle] + self.is_leap
        self.latest, self.is_leap, self.was_leap = None, False, self.is_leap
