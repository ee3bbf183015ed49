"""The dot product of two int8 or int16 rows, in the form that LLVM compiles to packed multiply-add instructions.

A plain loop is vectorized at half the width.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable
from numpy.typing import NDArray

BLOCK_LENGTH = 32
"""The length of a row must be a multiple of this."""


def compute_integer_product(first: NDArray[np.int16], second: NDArray[np.int8 | np.int16]) -> int:
    """Return the dot product of two contiguous rows. It must fit in an int32."""
    return int(first.astype(np.int64) @ second)


def _lower_integer_product(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    rows = [context.make_array(signature.args[index])(context, builder, arguments[index]) for index in (0, 1)]
    blocks = [
        builder.bitcast(row.data, ir.VectorType(row.data.type.pointee, BLOCK_LENGTH).as_pointer()) for row in rows
    ]
    product_type, sum_type = (ir.VectorType(cgutils.int32_t, count) for count in (BLOCK_LENGTH, BLOCK_LENGTH // 2))
    sums = cgutils.alloca_once_value(builder, sum_type(None))
    with cgutils.for_range(builder, builder.udiv(rows[0].nitems, cgutils.intp_t(BLOCK_LENGTH))) as loop:
        pointers = [builder.gep(block, [loop.index]) for block in blocks]
        products = builder.mul(*(builder.sext(builder.load(pointer, align=1), product_type) for pointer in pointers))
        masks = [sum_type(list(range(start, BLOCK_LENGTH, 2))) for start in (0, 1)]
        pair_sums = builder.add(*(builder.shuffle_vector(products, products, mask) for mask in masks))
        builder.store(builder.add(builder.load(sums), pair_sums), sums)
    name, function_type = f"llvm.vector.reduce.add.v{sum_type.count}i32", ir.FunctionType(cgutils.int32_t, [sum_type])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), [builder.load(sums)])


type_callable(compute_integer_product)(lambda _: lambda first, second: types.int32)
lower_builtin(compute_integer_product, types.Array, types.Array)(_lower_integer_product)
