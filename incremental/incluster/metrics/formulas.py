"""The compiled distance formulas. They define the distance of a pair: in float64, summed in coordinate order."""

import math

import numpy as np

from incluster.runtime.arrays import FloatVector
from incluster.runtime.jit import kernel

EUCLIDEAN, MANHATTAN, CHEBYSHEV, MINKOWSKI, COSINE, HAVERSINE, HAMMING, JACCARD, CANBERRA, BIT_HAMMING = range(10)
SPARSE = 10
"""The kind of a space of sparse rows. Its `EntryPool` has the kind of the metric."""
PYTHON_METRIC = -1
"""The kind of any metric that is computed in Python."""

EARTH_RADIUS_KM = 6371.0088
RADIANS_PER_DEGREE = math.pi / 180
TINY_DISTANCE = 1e-145
"""A smaller root of a sum of squares may have lost digits to underflow."""
TINY_SQUARE = TINY_DISTANCE**2
UPSCALE = 2.0**600
"""Scales each difference below `TINY_DISTANCE` into the range that can be squared, without changing any rounding."""
MIN_COSINE_DISTANCE = 1e-4
"""At or below this distance, 1 - cos θ has lost digits to cancellation."""


@kernel
def compute_vector_distance(kind: int, power: float, u: FloatVector, v: FloatVector) -> float:
    if kind != EUCLIDEAN:
        return _compute_non_euclidean(kind, power, u, v)
    if len(u) == 2:  # The most common case is unrolled, since a loop this short is slow.
        x, y = np.float64(u[0]) - np.float64(v[0]), np.float64(u[1]) - np.float64(v[1])
        total = float(x * x + y * y)
    else:
        total = 0.0
        for axis in range(len(u)):
            difference = np.float64(u[axis]) - np.float64(v[axis])
            total += difference * difference
    return _compute_tiny_euclidean(u, v) if total < TINY_SQUARE else math.sqrt(total)


@kernel(inline=False)
def _compute_tiny_euclidean(u: FloatVector, v: FloatVector) -> float:
    total = 0.0
    for axis in range(len(u)):
        difference = (np.float64(u[axis]) - np.float64(v[axis])) * UPSCALE
        total += difference * difference
    return math.sqrt(total) / UPSCALE


@kernel(inline=False)
def _compute_non_euclidean(kind: int, power: float, u: FloatVector, v: FloatVector) -> float:
    if kind == COSINE:
        return _compute_cosine(u, v)
    if kind == HAVERSINE:
        return _compute_haversine(np.float64(u[0]), np.float64(u[1]), np.float64(v[0]), np.float64(v[1]))
    if kind in (HAMMING, JACCARD):
        return _compute_hamming(u, v) if kind == HAMMING else _compute_jaccard(u, v)
    if kind == BIT_HAMMING:
        return _compute_bit_hamming(u, v)
    if kind == CHEBYSHEV:
        return _compute_chebyshev(u, v)
    if kind == MINKOWSKI:
        return _compute_minkowski(power, u, v)
    return _compute_manhattan(u, v) if kind == MANHATTAN else _compute_canberra(u, v)


@kernel
def _compute_hamming(u: FloatVector, v: FloatVector) -> float:
    mismatch_count = 0
    for axis in range(len(u)):
        mismatch_count += int(u[axis] != v[axis])
    return mismatch_count / len(u)


@kernel
def count_set_bits(value: int) -> int:
    """LLVM compiles this idiom to one instruction."""
    bits = np.uint64(np.int64(value))
    bits -= (bits >> np.uint64(1)) & np.uint64(0x5555555555555555)
    bits = (bits & np.uint64(0x3333333333333333)) + ((bits >> np.uint64(2)) & np.uint64(0x3333333333333333))
    bits = (bits + (bits >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return int(np.int64((bits * np.uint64(0x0101010101010101)) >> np.uint64(56)))


@kernel
def _compute_bit_hamming(u: FloatVector, v: FloatVector) -> float:
    bit_count = 0
    for axis in range(len(u)):
        bit_count += count_set_bits(int(u[axis]) ^ int(v[axis]))
    return float(bit_count)


@kernel
def _compute_jaccard(u: FloatVector, v: FloatVector) -> float:
    mismatch_count = union_size = 0
    for axis in range(len(u)):
        mismatch_count += int((u[axis] != 0) != (v[axis] != 0))
        union_size += int((u[axis] != 0) | (v[axis] != 0))
    return mismatch_count / max(union_size, 1)


@kernel
def _compute_chebyshev(u: FloatVector, v: FloatVector) -> float:
    max_difference = 0.0
    for axis in range(len(u)):
        max_difference = max(max_difference, abs(np.float64(u[axis]) - np.float64(v[axis])))
    return max_difference


@kernel
def _compute_manhattan(u: FloatVector, v: FloatVector) -> float:
    total = 0.0
    for axis in range(len(u)):
        total += abs(np.float64(u[axis]) - np.float64(v[axis]))
    return total


@kernel
def _compute_canberra(u: FloatVector, v: FloatVector) -> float:
    total = 0.0
    for axis in range(len(u)):
        a, b = np.float64(u[axis]), np.float64(v[axis])
        total += abs(a - b) / (abs(a) + abs(b)) if a != b else 0.0
    return total


@kernel
def _compute_minkowski(power: float, u: FloatVector, v: FloatVector) -> float:
    scale, total = 1.0, _sum_powers(power, 1.0, u, v)
    if not 1e-290 < total < 1e290:  # The powers underflowed or overflowed: rescale by the largest difference.
        scale = _compute_chebyshev(u, v)
        total = _sum_powers(power, scale, u, v) if scale > 0 else 0.0
    return float(scale * total ** (1 / power))


@kernel(inline=False)
def _sum_powers(power: float, scale: float, u: FloatVector, v: FloatVector) -> float:
    total = 0.0
    for axis in range(len(u)):
        total += (abs(np.float64(u[axis]) - np.float64(v[axis])) / scale) ** power
    return total


@kernel
def _compute_cosine(u: FloatVector, v: FloatVector) -> float:
    uu = vv = uv = 0.0
    for axis in range(len(u)):
        a, b = np.float64(u[axis]), np.float64(v[axis])
        uu, vv, uv = uu + a * a, vv + b * b, uv + a * b
    u_norm, v_norm = math.sqrt(uu), math.sqrt(vv)
    distance = 1 - uv / (u_norm * v_norm)
    if distance > MIN_COSINE_DISTANCE:
        return min(distance, 2.0)
    # That subtraction cancels at small angles. Half the squared chord has the same value, without cancellation.
    squared_chord = 0.0
    for axis in range(len(u)):
        difference = np.float64(u[axis]) / u_norm - np.float64(v[axis]) / v_norm
        squared_chord += difference * difference
    return squared_chord / 2


@kernel(inline=False)
def _compute_haversine(latitude: float, longitude: float, other_latitude: float, other_longitude: float) -> float:
    longitude_difference = abs(longitude - other_longitude)
    longitude_sine = math.sin(min(longitude_difference, abs(360 - longitude_difference)) * RADIANS_PER_DEGREE / 2)
    latitude_sine = math.sin(abs(latitude - other_latitude) * RADIANS_PER_DEGREE / 2)
    cosine_product = math.cos(latitude * RADIANS_PER_DEGREE) * math.cos(other_latitude * RADIANS_PER_DEGREE)
    total = latitude_sine * latitude_sine + cosine_product * longitude_sine * longitude_sine
    if total < TINY_SQUARE:
        latitude_sine, longitude_sine = latitude_sine * UPSCALE, longitude_sine * UPSCALE
        total = latitude_sine * latitude_sine + cosine_product * longitude_sine * longitude_sine
        return 2 * EARTH_RADIUS_KM * math.sqrt(total) / UPSCALE
    return 2 * EARTH_RADIUS_KM * math.asin(math.sqrt(min(total, 1.0)))


@kernel
def accumulate_term(kind: int, total: float, a: float, b: float) -> float:
    """Extend a formula's sum over the axes by one axis, whose coordinates are `a` and `b`."""
    if kind == EUCLIDEAN:
        return total + (a - b) * (a - b)
    if kind == COSINE:
        return total + a * b
    if kind == HAMMING:
        return total + (1.0 if a != b else 0.0)
    if kind == JACCARD:
        return total + (1.0 if (a != 0) != (b != 0) else 0.0)
    return total + abs(a - b) if kind == MANHATTAN else max(total, abs(a - b))
