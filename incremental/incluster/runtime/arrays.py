"""Array types. Each alias carries its Numba type, so that a kernel's annotations are its signature."""

import math
from typing import Annotated, Any

import numpy as np
from numba import types
from numpy.typing import DTypeLike, NDArray

Int32Array = Annotated[NDArray[np.int32], types.int32[::1]]
Int32Array2D = Annotated[NDArray[np.int32], types.int32[:, ::1]]
Int64Array = Annotated[NDArray[np.int64], types.int64[::1]]
Int64Array2D = Annotated[NDArray[np.int64], types.int64[:, ::1]]
Float64Array = Annotated[NDArray[np.float64], types.float64[::1]]
Float64Array2D = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Float64Array3D = Annotated[NDArray[np.float64], types.float64[:, :, ::1]]
Float32Array = Annotated[NDArray[np.float32], types.float32[::1]]
Float32Array2D = Annotated[NDArray[np.float32], types.float32[:, ::1]]
Int8Array = Annotated[NDArray[np.int8], types.int8[::1]]
Int8Array2D = Annotated[NDArray[np.int8], types.int8[:, ::1]]
UInt16Array = Annotated[NDArray[np.uint16], types.uint16[::1]]

Int64Ref = Int64Array
"""A one-element array, so that a kernel can modify the value."""

FloatVector = NDArray[np.floating[Any]]
"""A float32 or float64 vector. A kernel that takes one is compiled for each type that it is called with."""

NONE = -1
"""The sentinel for a missing row, site, node or group."""

_CACHE_LINE_BYTES = 64


def create_ref(value: int = 0) -> Int64Ref:
    return np.array([value], np.int64)


def create_int32_array(size: int = 0, fill: int = 0) -> Int32Array:
    # The OS allocates zeroed pages lazily, so unused scratch space takes no memory.
    return np.full(size, fill, np.int32) if fill else np.zeros(size, np.int32)


def create_aligned_array(*shape: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Return a zeroed array that is aligned to a cache line, so that no vector load spans two lines."""
    size = math.prod(shape)
    buffer = np.zeros(size + _CACHE_LINE_BYTES // np.dtype(dtype).itemsize, dtype)
    return buffer[-buffer.ctypes.data % _CACHE_LINE_BYTES // buffer.itemsize :][:size].reshape(shape)


def grow_array[Scalar: np.generic](array: NDArray[Scalar], size: int, fill: float = 0) -> NDArray[Scalar]:
    """Return a copy of `array` with at least `size` rows. The new rows are set to `fill`."""
    result = np.zeros((max(size, len(array)), *array.shape[1:]), array.dtype)
    result[: len(array)] = array
    if fill:
        result[len(array) :] = fill
    return result


def compute_grown_capacity(size: int, width: int = 1) -> int:
    """Return the capacity for `size` items of `width` values. The growth factor is at most 1.2, to save memory."""
    return size + size // min(max(width // 6, 5), 64) + 64


def count_bytes(value: object) -> int:
    """Return the size in bytes of an array, or of all arrays in nested tuples."""
    if isinstance(value, tuple):
        return sum(map(count_bytes, value))
    return value.nbytes if isinstance(value, np.ndarray) else 0
