"""Float operations that compile to vector instructions. No argument may be NaN."""

import numpy as np

from incluster.runtime.jit import kernel


@kernel
def fast_max(x: float, y: float) -> float:
    """Compile to one instruction, unlike `max`, which handles NaN."""
    return x if x > y else y


@kernel
def fast_min(x: float, y: float) -> float:
    return x if x < y else y


@kernel
def float_to_bits(value: float) -> int:
    """Reinterpret as int64, which preserves the order of non-negative floats. An integer max-reduction vectorizes."""
    return int(np.float64(value).view(np.int64))


@kernel
def bits_to_float(bits: int) -> float:
    return float(np.int64(bits).view(np.float64))


@kernel
def add_with_error(x: float, y: float) -> tuple[float, float]:
    """Return the rounded sum and its exact rounding error (Knuth's TwoSum)."""
    total = x + y
    rounded_y = total - x
    return total, (x - (total - rounded_y)) + (y - rounded_y)
