"""Explicit SIMD types for dot products of bytes: 32 lanes of int16 or int32. Outside a kernel they are arrays.

With AVX2, `add_pair_products` does 32 multiplications in one instruction, where float32 does 8.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin, models, register_model
from numpy.typing import NDArray

from incluster.runtime.arrays import Int8Array, Int32Array

LANE_COUNT = 32
"""Two AVX2 registers of int16, so that each broadcast factor is used twice."""

_INT16_VECTOR, _INT32_VECTOR = (type(f"Int{width}x32", (types.Type,), {})(f"int{width}x32") for width in (16, 32))
_LLVM_INT16_VECTOR, _LLVM_INT32_VECTOR = (ir.VectorType(ir.IntType(width), LANE_COUNT) for width in (16, 32))
_LLVM_BYTE_PAIRS = ir.VectorType(ir.IntType(8), 2 * LANE_COUNT)
_INT8_ROW, _INT32_ROW = types.int8[::1], types.int32[::1]

Int16x32 = Annotated[NDArray[Any], _INT16_VECTOR]
Int32x32 = Annotated[NDArray[Any], _INT32_VECTOR]


def load_lanes(row: Int32Array, start: int) -> Int32x32:
    return row[start : start + LANE_COUNT].copy()


def store_lanes(row: Int32Array, start: int, vector: Int32x32) -> None:
    row[start : start + LANE_COUNT] = vector


def add_lanes(x: Int32x32, y: Int32x32, z: Int16x32, scalar: np.int32) -> Int32x32:
    """Return `x + y + z + scalar`."""
    return np.asarray(x + y + z + scalar)


def broadcast_word(word: np.int32) -> Int16x32:
    """Fill the lanes with an int16 that `word` holds twice. Loading 32 bits into all lanes needs no shuffle."""
    return np.full(LANE_COUNT // 2, word, np.int32).view(np.int16)


def add_pair_products(sums: Int16x32, pairs: Int8Array, start: int, factors: Int16x32) -> Int16x32:
    """Add to each lane the dot product of its two bytes of `pairs[start:]`, as unsigned, and of `factors`, as signed.

    That product must fit int16. The addition wraps around.
    """
    products = pairs[start : start + 2 * LANE_COUNT].view(np.uint8) * factors.view(np.int8)
    return np.asarray(sums + products[::2] + products[1::2])


def has_nonnegative_lane(vector: Int32x32) -> bool:
    return bool(vector.max() >= 0)


def _register_lowering(function: Any, return_type: Any, *argument_types: Any) -> Callable[[Any], None]:
    def register(emit: Any) -> None:
        infer_global(function)(type("Typing", (ConcreteTemplate,), {"cases": [return_type(*argument_types)]}))
        lower_builtin(function, *argument_types)(lambda context, builder, _, args: emit(context, builder, *args))

    return register


def _build_pointer(context: Any, builder: Any, row_type: Any, row: Any, start: Any, vector_type: Any) -> Any:
    array = context.make_array(row_type)(context, builder, row)
    if context.enable_boundscheck:
        for index in start, builder.add(start, start.type(vector_type.count - 1)):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.bitcast(builder.gep(array.data, [start]), vector_type.as_pointer())


def _build_shuffle(builder: Any, vector: Any, indices: Sequence[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(cgutils.int32_t, len(indices))(list(indices)))


def _build_broadcast(builder: Any, scalar: Any, count: int) -> Any:
    vector = builder.insert_element(_LLVM_INT32_VECTOR(None), scalar, cgutils.int32_t(0))
    return _build_shuffle(builder, vector, [0] * count)


def _build_avx2_pair_products(builder: Any, unsigned: Any, signed: Any) -> Any:
    int16_register, byte_register = ir.VectorType(ir.IntType(16), 16), ir.VectorType(ir.IntType(8), 32)
    function_type = ir.FunctionType(int16_register, [byte_register, byte_register])
    multiply = cgutils.get_or_insert_function(builder.module, function_type, "llvm.x86.avx2.pmadd.ub.sw")
    low, high = (
        builder.call(multiply, [_build_shuffle(builder, x, half) for x in (unsigned, signed)])
        for half in (range(32), range(32, 64))
    )
    return builder.shuffle_vector(low, high, _LLVM_INT32_VECTOR(list(range(LANE_COUNT))))


def _has_avx2(context: Any) -> bool:
    return "+avx2" in context.codegen().magic_tuple()[2].split(",")


@_register_lowering(load_lanes, _INT32_VECTOR, _INT32_ROW, types.int64)
def _lower_load_lanes(context: Any, builder: Any, row: Any, start: Any) -> Any:
    return builder.load(_build_pointer(context, builder, _INT32_ROW, row, start, _LLVM_INT32_VECTOR), align=4)


@_register_lowering(store_lanes, types.void, _INT32_ROW, types.int64, _INT32_VECTOR)
def _lower_store_lanes(context: Any, builder: Any, row: Any, start: Any, vector: Any) -> Any:
    builder.store(vector, _build_pointer(context, builder, _INT32_ROW, row, start, _LLVM_INT32_VECTOR), align=4)
    return context.get_dummy_value()


@_register_lowering(add_lanes, _INT32_VECTOR, _INT32_VECTOR, _INT32_VECTOR, _INT16_VECTOR, types.int32)
def _lower_add_lanes(context: Any, builder: Any, x: Any, y: Any, z: Any, scalar: Any) -> Any:
    total = builder.add(builder.add(x, y), _build_broadcast(builder, scalar, LANE_COUNT))
    return builder.add(total, builder.sext(z, _LLVM_INT32_VECTOR))


@_register_lowering(broadcast_word, _INT16_VECTOR, types.int32)
def _lower_broadcast_word(context: Any, builder: Any, word: Any) -> Any:
    return builder.bitcast(_build_broadcast(builder, word, LANE_COUNT // 2), _LLVM_INT16_VECTOR)


@_register_lowering(add_pair_products, _INT16_VECTOR, _INT16_VECTOR, _INT8_ROW, types.int64, _INT16_VECTOR)
def _lower_add_pair_products(context: Any, builder: Any, sums: Any, pairs: Any, start: Any, factors: Any) -> Any:
    unsigned = builder.load(_build_pointer(context, builder, _INT8_ROW, pairs, start, _LLVM_BYTE_PAIRS), align=1)
    signed = builder.bitcast(factors, _LLVM_BYTE_PAIRS)
    if _has_avx2(context):
        return builder.add(sums, _build_avx2_pair_products(builder, unsigned, signed))
    for first in 0, 1:
        left, right = (_build_shuffle(builder, x, range(first, 2 * LANE_COUNT, 2)) for x in (unsigned, signed))
        products = builder.mul(builder.zext(left, _LLVM_INT16_VECTOR), builder.sext(right, _LLVM_INT16_VECTOR))
        sums = builder.add(sums, products)
    return sums


@_register_lowering(has_nonnegative_lane, types.boolean, _INT32_VECTOR)
def _lower_has_nonnegative_lane(context: Any, builder: Any, vector: Any) -> Any:
    mask = builder.bitcast(builder.icmp_signed(">=", vector, _LLVM_INT32_VECTOR(None)), ir.IntType(LANE_COUNT))
    return builder.icmp_unsigned("!=", mask, mask.type(0))


register_model(type(_INT16_VECTOR))(partial(models.PrimitiveModel, be_type=_LLVM_INT16_VECTOR))
register_model(type(_INT32_VECTOR))(partial(models.PrimitiveModel, be_type=_LLVM_INT32_VECTOR))
