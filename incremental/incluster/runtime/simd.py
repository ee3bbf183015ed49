"""An explicit SIMD type for kernels: eight float32 lanes in one vector register.

LLVM's auto-vectorization is effective only in long loops. Rows of a few dozen values reach the same speed when padded
to a multiple of `LANE_COUNT`. `Float32x8` supports `+`, `-`, `*` and `/`, and outside a kernel it is a NumPy array.
"""

import math
import operator
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import lower_builtin, models, register_model
from numpy.typing import NDArray

from incluster.runtime.arrays import Float32Array, Float32Array2D, create_aligned_array

LANE_COUNT = 8

_NUMBA_VECTOR_TYPE = type("Float32x8", (types.Type,), {})("float32x8")
_LLVM_VECTOR_TYPE, _ROW_TYPE = ir.VectorType(ir.FloatType(), LANE_COUNT), types.float32[::1]
_FASTMATH_FLAGS = "reassoc", "contract"

Float32x8 = Annotated[NDArray[Any], _NUMBA_VECTOR_TYPE]


def create_padded_matrix(row_count: int, column_count: int) -> Float32Array2D:
    """Return an aligned zero matrix, with `column_count` rounded up to a multiple of `LANE_COUNT`."""
    return create_aligned_array(row_count, LANE_COUNT * math.ceil(column_count / LANE_COUNT), dtype=np.float32)


def to_padded_matrix(values: NDArray[Any]) -> Float32Array2D:
    """Return a padded matrix whose leading columns are `values`."""
    result = create_padded_matrix(*values.shape)
    result[:, : values.shape[1]] = values
    return result


def broadcast_scalar(value: float | np.float32) -> Float32x8:
    return np.full(LANE_COUNT, value, np.float32)


def load_vector(row: Float32Array, start: int) -> Float32x8:
    return row[start : start + LANE_COUNT].copy()


def store_vector(row: Float32Array, start: int, vector: Float32x8) -> None:
    row[start : start + LANE_COUNT] = vector


def max_lanewise(x: Float32x8, y: Float32x8) -> Float32x8:
    """Return the maximum in each lane. No lane may be NaN."""
    return np.maximum(x, y)


def sum_lanes(vector: Float32x8) -> np.float32:
    """Sum the lanes, in an unspecified order."""
    return np.float32(vector.sum())


def _register_lowering(function: Any, *signatures: Any) -> Callable[[Any], None]:
    """Return a decorator that registers an LLVM IR generator as the implementation of `function` in kernels."""

    def register(emit: Any) -> None:
        infer_global(function)(type("Typing", (ConcreteTemplate,), {"cases": signatures}))
        for signature in signatures:
            lower_builtin(function, *signature.args)(lambda context, builder, _, args: emit(context, builder, *args))

    return register


def _build_vector_pointer(context: Any, builder: Any, row: Any, start: Any) -> Any:
    array = context.make_array(_ROW_TYPE)(context, builder, row)
    if context.enable_boundscheck:
        for index in start, builder.add(start, start.type(LANE_COUNT - 1)):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.bitcast(builder.gep(array.data, [start]), _LLVM_VECTOR_TYPE.as_pointer())


@_register_lowering(broadcast_scalar, _NUMBA_VECTOR_TYPE(types.float32), _NUMBA_VECTOR_TYPE(types.float64))
def _lower_broadcast_scalar(context: Any, builder: Any, value: Any) -> Any:
    scalar = builder.fptrunc(value, _LLVM_VECTOR_TYPE.element)
    vector = builder.insert_element(_LLVM_VECTOR_TYPE(None), scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(cgutils.int32_t, LANE_COUNT)(None))


@_register_lowering(load_vector, _NUMBA_VECTOR_TYPE(_ROW_TYPE, types.int64))
def _lower_load_vector(context: Any, builder: Any, row: Any, start: Any) -> Any:
    return builder.load(_build_vector_pointer(context, builder, row, start), align=4)


@_register_lowering(store_vector, types.void(_ROW_TYPE, types.int64, _NUMBA_VECTOR_TYPE))
def _lower_store_vector(context: Any, builder: Any, row: Any, start: Any, vector: Any) -> Any:
    builder.store(vector, _build_vector_pointer(context, builder, row, start), align=4)
    return context.get_dummy_value()


@_register_lowering(max_lanewise, _NUMBA_VECTOR_TYPE(_NUMBA_VECTOR_TYPE, _NUMBA_VECTOR_TYPE))
def _lower_max_lanewise(context: Any, builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


@_register_lowering(sum_lanes, types.float32(_NUMBA_VECTOR_TYPE))
def _lower_sum_lanes(context: Any, builder: Any, vector: Any) -> Any:
    function_type = ir.FunctionType(_LLVM_VECTOR_TYPE.element, [_LLVM_VECTOR_TYPE.element, _LLVM_VECTOR_TYPE])
    reduce = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.vector.reduce.fadd.v{LANE_COUNT}f32")
    return builder.call(reduce, [_LLVM_VECTOR_TYPE.element(-0.0), vector], fastmath=_FASTMATH_FLAGS)


def _register_operator(operation: Any, instruction: Any) -> None:
    _register_lowering(operation, _NUMBA_VECTOR_TYPE(_NUMBA_VECTOR_TYPE, _NUMBA_VECTOR_TYPE))(
        lambda _, builder, x, y: instruction(builder, x, y, flags=_FASTMATH_FLAGS)
    )


register_model(type(_NUMBA_VECTOR_TYPE))(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _LLVM_VECTOR_TYPE)
)
_register_operator(operator.add, ir.IRBuilder.fadd)
_register_operator(operator.sub, ir.IRBuilder.fsub)
_register_operator(operator.mul, ir.IRBuilder.fmul)
_register_operator(operator.truediv, ir.IRBuilder.fdiv)
