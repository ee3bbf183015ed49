"""The memory layout of unboxed values: a scalar takes one word, and nested tuples are stored inline."""

from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.numpy_support import as_dtype

from incluster.runtime.native_types import TupleReference

WORD_BYTES = 8
_ARRAY_HEADER_WORDS = 5
"""Numba's array struct has `meminfo`, `parent`, `nitems`, `itemsize` and `data`, then the shape and the strides."""
ITEM_SIZE_OFFSET = 3 * WORD_BYTES


def get_item_size(array_type: Any) -> int:
    return int(as_dtype(array_type.dtype).itemsize)


@cache
def compute_byte_size(numba_type: Any) -> int:
    if isinstance(numba_type, types.BaseTuple):
        return sum(map(compute_byte_size, numba_type))
    return WORD_BYTES * (_ARRAY_HEADER_WORDS + 2 * numba_type.ndim if isinstance(numba_type, types.Array) else 1)


def load_field(context: Any, builder: Any, tuple_type: Any, pointer: Any, index: int, is_invariant: bool) -> Any:
    """Load a field of the struct at `pointer`. If `is_invariant`, LLVM may move the loads across any store."""
    field_type, offset = tuple_type[index], sum(map(compute_byte_size, tuple_type.types[:index]))
    pointer = builder.gep(pointer, [cgutils.intp_t(offset)], inbounds=True)
    if isinstance(field_type, TupleReference):
        return pointer
    if isinstance(field_type, types.BaseTuple):
        fields = [load_field(context, builder, field_type, pointer, i, is_invariant) for i in range(len(field_type))]
        return context.make_tuple(builder, field_type, fields)
    value_type = context.get_value_type(field_type)
    if not is_invariant:
        return builder.load(pointer, typ=value_type)
    if isinstance(field_type, types.Array):
        return builder.call(_get_array_loader(builder.module, field_type, value_type), [pointer])
    return _load_invariant(builder, pointer, value_type)


def _load_invariant(builder: Any, pointer: Any, value_type: Any) -> Any:
    value = builder.load(pointer, typ=value_type)
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


def _get_array_loader(module: Any, array_type: Any, struct_type: Any) -> Any:
    """Return a function that loads an array word by word, since LLVM drops the metadata when it splits a load."""
    name = f"load_array.{array_type.dtype}.{array_type.ndim}"
    function = cgutils.get_or_insert_function(module, ir.FunctionType(struct_type, [cgutils.voidptr_t]), name)
    if function.is_declaration:
        function.linkage = "internal"
        function.attributes.add("alwaysinline")
        builder, ndim, word_type = ir.IRBuilder(function.append_basic_block()), array_type.ndim, cgutils.intp_t

        def load_word(index: int, value_type: Any = word_type) -> Any:
            pointer = builder.gep(function.args[0], [word_type(WORD_BYTES * index)], inbounds=True)
            return _load_invariant(builder, pointer, value_type)

        item_size, vector_type = word_type(get_item_size(array_type)), struct_type.elements[-1]
        # `meminfo` is null, because the Python caller owns the array.
        array = struct_type([None, None, None, item_size, None, vector_type(None), vector_type(None)])
        for index in 2, 4:
            array = builder.insert_value(array, load_word(index, struct_type.elements[index]), index)
        for index in range(2 * ndim):
            array = builder.insert_value(array, load_word(5 + index), [5 + index // ndim, index % ndim])
        builder.ret(array)
    return function
