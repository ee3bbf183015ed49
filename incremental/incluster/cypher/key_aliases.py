"""Keys as a column of one type.

Unless all keys are 64-bit integers or all are UUIDs, the column is STRING, and each key that is not an ordinary string
has an alias that starts with `_ALIAS_PREFIX`.
"""

from typing import Any
from uuid import UUID

from incluster.export.columns import escape_surrogates
from incluster.store.keys import Key

_ALIAS_PREFIX = "\U0010ffff"
"""A Unicode noncharacter, which is reserved for internal use and sorts after every character."""
_DIGIT_COMPLEMENTS = str.maketrans("0123456789abcdef", "fedcba9876543210")


def classify_key(key: Key) -> type | None:
    """Return the type of `key` if a column of that type stores it unchanged, or None if it always has an alias."""
    if type(key) is int:
        return int if -(2**63) <= key < 2**63 else None
    return type(key) if type(key) is not str or _is_ordinary_string(key) else None


def to_key_alias(key: Any) -> Any:
    """Return the alias of `key`, or `key` if it needs none. Strings sort first, then integers, then UUIDs."""
    if type(key) is int:
        return _ALIAS_PREFIX + _encode_integer(key)
    if type(key) is UUID:
        return f"{_ALIAS_PREFIX}u{key.hex}"
    return f"{_ALIAS_PREFIX}a{key!a}" if type(key) is str and not _is_ordinary_string(key) else key


def _is_ordinary_string(key: str) -> bool:
    return key.isascii() or (not key.startswith(_ALIAS_PREFIX) and escape_surrogates(key) == key)


def _encode_integer(key: int) -> str:
    """Encode `key` as a string, such that lexicographic order equals numeric order."""
    digits = f"{abs(key):x}"
    magnitude = f"{len(digits):08x}{digits}"
    return f"p{magnitude}" if key >= 0 else f"n{magnitude.translate(_DIGIT_COMPLEMENTS)}"
