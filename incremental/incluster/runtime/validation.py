"""Validation of numeric arguments."""

import math
from numbers import Integral, Real
from typing import Any

from incluster.errors import InputError


def validate_integer(name: str, value: Any, minimum: int = 1, maximum: float = math.inf) -> int:
    """Return `value` as an int in [`minimum`, `maximum`]. An empty range means that there are no points."""
    if type(value) is int and minimum <= value <= maximum:  # Skips the slow `Integral` check.
        return value
    if maximum < minimum:
        raise InputError(f"{name} cannot be {value!r}: there are no points")
    if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        bounds = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise InputError(f"{name} must be an integer {bounds}, not {value!r}")
    return int(value)


def validate_non_negative(name: str, value: Any, *, allow_zero: bool = True) -> float:
    """Return `value` as a float, which may be infinite. It must be positive, or 0 if `allow_zero` is true."""
    if isinstance(value, Real) and not isinstance(value, bool):
        try:
            number = float(value)
        except OverflowError:  # An integer or a fraction beyond the range of float64.
            number = -math.inf if value < 0 else math.inf
        if number > 0 or (allow_zero and value == 0):
            return number
    raise InputError(f"{name} must be a number {'of at least' if allow_zero else 'above'} 0, not {value!r}")
