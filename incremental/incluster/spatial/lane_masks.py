"""The bit masks in which a vectorized pass over a tree node reports its lanes."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable


def find_first_lane(mask: int) -> int:
    """Return the index of the lowest set bit of a nonzero `mask`. In a kernel, this is one instruction."""
    return int(mask & -mask).bit_length() - 1


def _lower_find_first_lane(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    is_zero_poison = cgutils.true_bit
    return builder.cttz(arguments[0], is_zero_poison)


type_callable(find_first_lane)(lambda _: lambda mask: mask)
lower_builtin(find_first_lane, types.int64)(_lower_find_first_lane)
