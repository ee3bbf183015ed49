"""Generation of LLVM IR from Numba's typed IR."""

from typing import Any

from numba import types
from numba.core import cgutils, lowering

from incluster.runtime.compiler import structs
from incluster.runtime.compiler.definition import KernelType, Specialization
from incluster.runtime.native_types import TupleReference

_DATA_FIELD, _SHAPE_FIELD = 4, 5


def declare_kernel(context: Any, module: Any, specialization: Specialization) -> Any:
    function_type = context.call_conv.get_function_type(
        specialization.kernel.signature[1], specialization.parameter_types
    )
    return cgutils.get_or_insert_function(module, function_type, specialization.symbol)


class KernelLower(lowering.Lower):  # type: ignore[misc]
    """Numba's lowering, extended by calls to kernels and by the fields of a `TupleReference`."""

    def setup_function(self, descriptor: Any) -> None:
        super().setup_function(descriptor)
        arguments = iter(self.call_conv.get_arguments(self.function))
        for parameter_type in descriptor.argtypes:
            flattened = [next(arguments) for _ in self.context.get_arg_packer([parameter_type]).argument_types]
            if isinstance(parameter_type, TupleReference):  # LLVM can then hoist a conditional load out of a loop.
                flattened[0].attributes.dereferenceable = structs.compute_byte_size(parameter_type)
                flattened[0].attributes.align = structs.WORD_BYTES

    def post_lower(self) -> None:
        options = self.library.specialization.kernel.options
        if not options.hot:
            self._forbid_runtime_unrolling()
        elif options.inline:  # Unlike `alwaysinline`, this inlines the function after it has been simplified.
            self.function.attributes.remove("alwaysinline")
            set.add(self.function.attributes, '"function-inline-cost"="0"')  # llvmlite's `add` rejects key=value.
        super().post_lower()

    def _forbid_runtime_unrolling(self) -> None:
        """Loops of unknown length are mostly short, and unrolling them would take a fifth of LLVM's time."""
        loop_id = self.module.add_metadata([self.module.add_metadata(["llvm.loop.unroll.runtime.disable"])])
        loop_id.operands = (loop_id, *loop_id.operands)
        for block in self.function.blocks:
            if block.terminator is not None and block.terminator.opname == "br":  # Any may become a back edge.
                block.terminator.set_metadata("llvm.loop", loop_id)

    def lower_expr(self, result_type: Any, expression: Any) -> Any:
        if expression.op in ("getattr", "static_getitem"):
            tuple_type = self.typeof(expression.value.name)
            if isinstance(tuple_type, TupleReference):
                index = tuple_type.fields.index(expression.attr) if expression.op == "getattr" else expression.index
                pointer = self.loadvar(expression.value.name)
                field = structs.load_field(self.context, self.builder, tuple_type, pointer, index, is_invariant=True)
                return self.context.cast(self.builder, field, tuple_type[index], result_type)
        return super().lower_expr(result_type, expression)

    def _lower_call_normal(self, callee_type: Any, call: Any, signature: Any) -> Any:
        if not isinstance(callee_type, KernelType):
            return super()._lower_call_normal(callee_type, call, signature)
        callee = callee_type.kernel.specialize(signature.args)
        self.library.callees[callee] = None
        arguments = self.fold_call_args(callee_type, signature, call.args, call.vararg, call.kws)
        function = declare_kernel(self.context, self.module, callee)
        status, result = self.call_conv.call_function(
            self.builder, function, signature.return_type, signature.args, arguments
        )
        with cgutils.if_unlikely(self.builder, status.is_error):
            self.call_conv.return_status_propagate(self.builder, status)
        return result

    # The overrides below only save compile time: they emit a fifth of the instructions that Numba does.

    def lower_getitem(self, result_type: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        if (pointer := self._build_item_pointer(array, index)) is None:
            return super().lower_getitem(result_type, expression, array, index, signature)
        return self.context.cast(self.builder, self.builder.load(pointer), self.typeof(array.name).dtype, result_type)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> None:
        if (pointer := self._build_item_pointer(array, index)) is None:
            super().lower_setitem(array, index, value, signature)
        else:
            item_type = self.typeof(array.name).dtype
            item = self.context.cast(self.builder, self.loadvar(value.name), self.typeof(value.name), item_type)
            self.builder.store(item, pointer)

    def _build_item_pointer(self, array: Any, index: Any) -> Any:
        """Return the address of `array[index]`, or None unless that is a number in a C-contiguous array."""
        array_type, index_type, builder = self.typeof(array.name), self.typeof(index.name), self.builder
        is_tuple = isinstance(index_type, types.BaseAnonymousTuple)
        index_types = [*index_type] if is_tuple else [index_type]
        if self.context.enable_boundscheck or not _is_item_access(array_type, index_types):
            return None
        array_value, index_value, offset = self.loadvar(array.name), self.loadvar(index.name), None
        for axis, axis_type in enumerate(index_types):
            position = builder.extract_value(index_value, axis) if is_tuple else index_value
            position = self.context.cast(builder, position, axis_type, types.intp)
            length = builder.extract_value(array_value, [_SHAPE_FIELD, axis])
            if axis_type.signed:
                position = builder.select(
                    cgutils.is_neg_int(builder, position), builder.add(position, length), position
                )
            offset = position if offset is None else builder.add(builder.mul(offset, length), position)
        return builder.gep(builder.extract_value(array_value, _DATA_FIELD), [offset])


def _is_item_access(array_type: Any, index_types: list[Any]) -> bool:
    return (
        isinstance(array_type, types.Array)
        and isinstance(array_type.dtype, types.Number)
        and (array_type.layout, array_type.ndim) == ("C", len(index_types))
        and all(isinstance(index_type, types.Integer) for index_type in index_types)
    )
