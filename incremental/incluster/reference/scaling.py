"""Exact scaling by a power of two, so that the squares of tiny distances do not underflow."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

_TARGET_EXPONENT = 480
"""A sum of up to 2⁶⁰ squares of values below 2⁴⁸¹ is finite."""
_MIN_SQUARABLE_VALUE = 1e-150


def choose_scale_exponent(*arrays: NDArray[Any], weights: NDArray[Any] | None = None) -> int:
    """Return the non-negative exponent that scales the largest finite magnitude in `arrays` up to about 2⁴⁸⁰.

    It is less by enough that a square can be multiplied by any of `weights`.
    """
    max_magnitude = max(np.abs(array).max(initial=0, where=np.isfinite(array)) for array in arrays)
    weight_exponent = 0 if weights is None else math.frexp(weights.max(initial=1))[1] // 2
    return max(_TARGET_EXPONENT - weight_exponent - math.frexp(max_magnitude)[1], 0)


def compute_absolute_tolerance(scale_exponent: int) -> float:
    """Return the unscaled length below which a value is subnormal, or its square underflows even after scaling."""
    return max(math.ldexp(_MIN_SQUARABLE_VALUE, -scale_exponent), sys.float_info.min)
