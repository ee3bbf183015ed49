"""A mapping whose updates take time in proportion to their own size, without pauses.

A `dict` rehashes all its entries whenever insertions exhaust its table, even if as many entries have been deleted.
"""

from collections.abc import Collection, Iterable, Iterator, MutableMapping
from itertools import chain, islice
from typing import Any, overload

MAX_REHASHED_SIZE = 1 << 14
"""A single update may rehash the base while it has fewer entries than this."""

_SHARD_COUNT = 251
"""A prime, so that the shard does not determine the bits of the hash that select the slot within it."""
_RUN_BITS = 10
"""Runs of `2**_RUN_BITS` consecutive integers share a shard, for locality."""


class ShardedDict[Key, Value](MutableMapping[Key, Value]):
    """New keys go to one *base* `dict` until rehashing it would be a pause, and from then on to many small shards.

    The update of one key is atomic. The order of iteration is arbitrary.
    """

    __slots__ = "_base", "_shards"

    def __init__(self) -> None:
        self._base: dict[Key, Value] = {}
        self._shards: list[dict[Key, Value]] = []

    def __bool__(self) -> bool:
        return bool(self._base or (self._shards and any(self._shards)))

    def __len__(self) -> int:
        return sum(map(len, self._shards), len(self._base))

    def __iter__(self) -> Iterator[Key]:
        return chain(self._base, *self._shards)

    def __contains__(self, key: object) -> bool:
        return key in self._find_dict(key)

    def __getitem__(self, key: Key) -> Value:
        return self._find_dict(key)[key]

    def __setitem__(self, key: Key, value: Value) -> None:
        if len(self._base) >= MAX_REHASHED_SIZE:
            self._create_shards()
        self._find_dict(key)[key] = value

    def __delitem__(self, key: Key) -> None:
        self.pop(key)

    @overload
    def get(self, key: Key, /) -> Value | None: ...
    @overload
    def get[Default](self, key: Key, default: Value | Default, /) -> Value | Default: ...
    def get(self, key: Key, default: Any = None) -> Any:
        return self._find_dict(key).get(key, default)

    def pop(self, key: Key, *default: Any) -> Any:
        value = self._find_dict(key).pop(key, *default)
        if not self._base:
            self._base.clear()  # Deletions alone never free the table.
        return value

    def iter_values(self) -> Iterator[Value]:
        """Iterate over `values()` without a lookup of each key."""
        return chain.from_iterable(map(dict.values, (self._base, *self._shards)))

    def get_values(self, keys: Collection[Key], defaults: Iterable[Any]) -> list[Any]:
        """Return the value of each key, or its entry in `defaults`."""
        if not self._shards:
            get_value = self._base.get
            return [get_value(key, default) for key, default in zip(keys, defaults, strict=True)]
        find_dict = self._find_dict
        return [find_dict(key).get(key, default) for key, default in zip(keys, defaults, strict=True)]

    def set_values(self, keys: Collection[Key], values: Iterable[Value]) -> None:
        """Set the value of each key. A batch that is large enough to amortize a rehash goes to the base."""
        items = zip(keys, values, strict=True)
        if len(self._base) >= MAX_REHASHED_SIZE + 8 * len(keys):
            self._create_shards()
        if self._shards:
            for key, value in items:
                self._find_dict(key)[key] = value
        else:
            for _ in range(0, len(keys), MAX_REHASHED_SIZE):  # Other threads and signal handlers run between calls.
                self._base.update(islice(items, MAX_REHASHED_SIZE))

    def _find_dict(self, key: object) -> dict[Key, Value]:
        if not self._shards or key in self._base:
            return self._base
        return self._shards[(hash(key) >> _RUN_BITS) % _SHARD_COUNT]

    def _create_shards(self) -> None:
        if not self._shards:
            self._shards = [{} for _ in range(_SHARD_COUNT)]
