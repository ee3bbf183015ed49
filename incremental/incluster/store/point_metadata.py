"""The times and attributes of the points that have them."""

from collections.abc import Callable
from itertools import takewhile
from typing import Any, NamedTuple

from sortedcontainers import SortedList

from incluster.data_structures.sharded_dict import ShardedDict


class PointMetadata(NamedTuple):
    time: float | None
    attrs: dict[str, Any] | None


EMPTY_METADATA = PointMetadata(None, None)


class MetadataTable:
    """Metadata by key code, with an undo log. A change is logged before it is made, and undoing it is idempotent."""

    def __init__(self) -> None:
        self.by_code: ShardedDict[int, PointMetadata] = ShardedDict()
        self.undo_log: list[tuple[int, PointMetadata]] = []
        self._time_index: SortedList[tuple[float, int]] | None = None

    def set_metadata(self, code: int, metadata: PointMetadata) -> None:
        old = self.by_code.get(code, EMPTY_METADATA)
        self.undo_log.append((code, old))
        self._replace_entry(code, old, metadata)

    def roll_back(self, undo_log_size: int) -> None:
        while len(self.undo_log) > undo_log_size:
            code, old = self.undo_log[-1]
            self._replace_entry(code, self.by_code.get(code, EMPTY_METADATA), old)
            self.undo_log.pop()

    def find_earliest_codes(self, predicate: Callable[[float], bool]) -> list[int]:
        """Return the codes in ascending order of time, up to the first time that fails `predicate`."""
        if self._time_index is None:
            times = ((metadata.time, code) for code, metadata in self.by_code.items() if metadata.time is not None)
            self._time_index = SortedList(times)
        return [code for _, code in takewhile(lambda entry: predicate(entry[0]), self._time_index)]

    def release_time_index(self) -> None:
        """Stop maintaining the index until `find_earliest_codes` needs it again."""
        self._time_index = None

    def _replace_entry(self, code: int, old: PointMetadata, new: PointMetadata) -> None:
        # The index is detached during the update, so that it is rebuilt after an interrupt.
        time_index, self._time_index = self._time_index, None
        if new is EMPTY_METADATA:
            self.by_code.pop(code, None)
        else:
            self.by_code[code] = new
        if time_index is not None:
            if old.time is not None:
                time_index.remove((old.time, code))
            if new.time is not None:
                time_index.add((new.time, code))
        self._time_index = time_index
