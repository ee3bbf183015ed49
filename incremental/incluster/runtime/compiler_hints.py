"""Hints to the processor and the compiler. They change a kernel's speed, and never its result."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable
from numpy.typing import NDArray


def prefetch(array: NDArray[Any], index: int | np.uint64) -> None:
    """In a kernel, start to load `array[index]` into the cache. Outside one, do nothing."""


def use_widest_vectors() -> None:
    """Let this kernel use 512-bit vectors, which LLVM avoids on Intel's processors. It needs `inline=False`."""


def _lower_use_widest_vectors(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    builder.function.attributes.add("noinline")  # A caller would not inherit the attribute.
    set.add(builder.function.attributes, '"prefer-vector-width"="512"')  # llvmlite's `add` rejects key=value.
    return context.get_dummy_value()


def _lower_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    base_pointer = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    address, int32 = builder.bitcast(builder.gep(base_pointer, [arguments[1]]), cgutils.voidptr_t), cgutils.int32_t
    function_type = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
    read_access, max_locality, data_cache = int32(0), int32(3), int32(1)
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    builder.call(function, [address, read_access, max_locality, data_cache])
    return context.get_dummy_value()


type_callable(prefetch)(lambda _: lambda array, index: types.void)
lower_builtin(prefetch, types.Array, types.Integer)(_lower_prefetch)
type_callable(use_widest_vectors)(lambda _: lambda: types.void)
lower_builtin(use_widest_vectors)(_lower_use_widest_vectors)
