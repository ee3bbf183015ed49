"""User keys, and their encoding as the int64 *codes* that the tables store."""

from collections.abc import Iterable
from typing import Any
from uuid import UUID

import numpy as np

from incluster.data_structures.sharded_dict import ShardedDict
from incluster.errors import InputError
from incluster.runtime.arrays import NONE, Int64Array
from incluster.store.columns import is_tabular

Key = int | str | UUID
SortKey = tuple[int, Key]

_INT64_LIMIT = 2**63


def validate_key(value: Any) -> Key:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64):
        return int(value)
    if isinstance(value, UUID):
        return value if type(value) is UUID else UUID(int=value.int)
    raise InputError(f"a key must be an int or a str, or a UUID, not {value!r}")


def validate_keys(values: Iterable[Any]) -> list[Key]:
    if is_tabular(type(values)):
        from incluster.store import frames

        values = frames.read_column(values, "keys")
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"expected a list of keys, not {values!r}")
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM":  # `tolist` would turn nanoseconds into ints.
        raise InputError(f"a key must be an int or a str, or a UUID, not a {values.dtype}")
    items = values.tolist() if hasattr(values, "tolist") else values
    return [value if type(value) in (int, str) else validate_key(value) for value in items]


def get_sort_key(key: Key) -> SortKey:
    """Order integers, then strings, then UUIDs."""
    return 1 if isinstance(key, str) else 2 if isinstance(key, UUID) else 0, key


def find_min_key(keys: list[Key]) -> Key:
    integer_keys: list[Key] = [key for key in keys if type(key) is int]
    return min(integer_keys or [key for key in keys if type(key) is str] or keys)


class KeyEncoder:
    """An int in [0, 2⁶³) is its own code, and is not stored. Any other key has a negative *surrogate code*."""

    def __init__(self) -> None:
        self._key_to_surrogate_code: ShardedDict[Key, int] = ShardedDict()
        self.surrogate_code_to_key: ShardedDict[int, Key] = ShardedDict()
        self.last_surrogate_code = NONE

    def find_code(self, key: Any) -> int:
        """Return the code of `key`. If it is unassigned or invalid, return `NONE`, which matches no row."""
        if type(key) is not int:
            try:
                key = validate_key(key)
            except InputError:
                return NONE
        return key if type(key) is int and 0 <= key < _INT64_LIMIT else self._key_to_surrogate_code.get(key, NONE)

    def find_codes(self, keys: list[Key] | range) -> Int64Array:
        codes = [key if type(key) is int and 0 <= key < _INT64_LIMIT else NONE for key in keys]
        if self._key_to_surrogate_code:
            codes = self._key_to_surrogate_code.get_values(keys, codes)
        return np.array(codes, np.int64)

    def assign_code(self, key: Key) -> int:
        code = self.find_code(key)
        if code == NONE:
            code = self.last_surrogate_code = self.last_surrogate_code - 1
            self.surrogate_code_to_key[code] = key
            self._key_to_surrogate_code[key] = code
        return code

    def assign_codes(self, keys: list[Key] | range) -> Int64Array:
        """Return the codes of `keys`, which must be distinct, assigning surrogate codes as needed."""
        if isinstance(keys, range) and keys.stop < _INT64_LIMIT:
            return np.arange(keys.start, keys.stop, dtype=np.int64)
        codes = self.find_codes(keys)
        unassigned = np.flatnonzero(codes == NONE)
        codes[unassigned] = self.last_surrogate_code - 1 - np.arange(len(unassigned))
        self.last_surrogate_code -= len(unassigned)
        new_codes, new_keys = codes[unassigned].tolist(), [keys[index] for index in unassigned.tolist()]
        self.surrogate_code_to_key.set_values(new_codes, new_keys)
        self._key_to_surrogate_code.set_values(new_keys, new_codes)
        return codes

    def restore_codes(self, code_to_key: dict[int, Key]) -> None:
        """Fill an empty encoder."""
        self.last_surrogate_code = min(code_to_key, default=NONE)
        self.surrogate_code_to_key.set_values(code_to_key, code_to_key.values())
        self._key_to_surrogate_code.set_values(code_to_key.values(), code_to_key)

    def release_code(self, code: int) -> None:
        if (key := self.surrogate_code_to_key.get(code)) is not None:
            self._key_to_surrogate_code.pop(key, None)
            del self.surrogate_code_to_key[code]

    def roll_back(self, last_surrogate_code: int) -> None:
        """Release the surrogate codes that were assigned after `last_surrogate_code`."""
        for code in range(self.last_surrogate_code, last_surrogate_code):
            self.release_code(code)
        self.last_surrogate_code = last_surrogate_code

    def decode_keys(self, codes: Int64Array) -> list[Key]:
        keys: list[Any] = codes.tolist()
        return self.surrogate_code_to_key.get_values(keys, keys) if self.surrogate_code_to_key else keys
