"""Keys that pack a reduced distance and a site, so that one integer comparison orders by both."""

from incluster.runtime.float_ops import bits_to_float, float_to_bits
from incluster.runtime.jit import kernel

PACKING_ERROR_FACTOR = 1 + 2.0**-20
"""A reduced distance is less than this factor times the truncated value in its key."""
SENTINEL_DISTANCE = 1e308
"""This exceeds any reduced distance. A key packed from infinity would have the bits of a NaN."""
_SITE_MASK = 2**31 - 1


@kernel
def pack_key(reduced_distance: float, site: int) -> int:
    """Replace the low bits of `reduced_distance` with `site`."""
    return float_to_bits(reduced_distance) & ~_SITE_MASK | int(site)


@kernel
def unpack_reduced_distance(key: int) -> float:
    return bits_to_float(key & ~_SITE_MASK)


@kernel
def unpack_site(key: int) -> int:
    return key & _SITE_MASK
