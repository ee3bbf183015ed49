"""Conversion of stored times back to the type in which they were given."""

from datetime import UTC, datetime, timedelta

from incluster.store.timestamps import EPOCH, DateTimestamp

_MIN_OFFSET, _MAX_OFFSET = datetime.min.replace(tzinfo=UTC) - EPOCH, datetime.max.replace(tzinfo=UTC) - EPOCH


def restore_time(time: float | None) -> float | datetime | None:
    """Invert `validate_time`. A datetime is in UTC, and is clamped, since rounding can take it out of range."""
    if type(time) is not DateTimestamp:
        return time
    return EPOCH + min(max(timedelta(seconds=time), _MIN_OFFSET), _MAX_OFFSET)
