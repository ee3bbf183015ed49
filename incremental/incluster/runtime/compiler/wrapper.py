"""The functions through which Python calls kernels.

Numba generates the unboxing of every array of every argument into each wrapper, which takes longer to compile than
most kernels. Here a wrapper passes a table of its parameter types to one shared function, `unbox_value`.
"""

import ctypes
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils
from numba.core.cgutils import int32_t, intp_t, voidptr_t
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from incluster.runtime.compiler import backend, lowering, structs
from incluster.runtime.compiler.definition import Specialization
from incluster.runtime.compiler.python_calls import PickledConstants
from incluster.runtime.native_types import cached_tuple_classes

_SCALAR_TYPES = types.boolean, types.float32, types.float64, *sorted(types.integer_domain, key=str)
_ARRAY, _TUPLE, _CACHED_TUPLE = range(len(_SCALAR_TYPES), len(_SCALAR_TYPES) + 3)
_TYPE_NODE = struct.Struct("4i")
"""A type's kind; its item size or field count; its size in bytes; and the size in bytes of its subtree of nodes."""

_UNBOX_VALUE, _RAISE_ERROR = SUPPORT_SYMBOLS = "incluster.unbox_value", "incluster.raise_error"
_METH_VARARGS = 1


def _encode_type(numba_type: Any) -> bytes:
    """Return the nodes of a type in preorder."""
    children = b""
    if isinstance(numba_type, types.BaseTuple):
        kind = _CACHED_TUPLE if getattr(numba_type, "instance_class", None) in cached_tuple_classes else _TUPLE
        count, children = len(numba_type), b"".join(map(_encode_type, numba_type))
    elif isinstance(numba_type, types.Array):
        kind, count = _ARRAY, structs.get_item_size(numba_type)
    else:
        kind, count = _SCALAR_TYPES.index(numba_type), 0
    byte_size = structs.compute_byte_size(numba_type)
    return _TYPE_NODE.pack(kind, count, byte_size, _TYPE_NODE.size + len(children)) + children


class _FunctionBuilder:
    def __init__(self, context: Any, function: Any) -> None:
        self.context, self.function = context, function
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.api = context.get_python_api(self.builder)


def _declare_unbox_value(module: Any) -> Any:
    """Declare `unbox_value(node, object, destination)`, which returns nonzero if it has set an exception."""
    return cgutils.get_or_insert_function(module, ir.FunctionType(int32_t, [voidptr_t] * 3), _UNBOX_VALUE)


def _declare_raise_error(module: Any, exception_type: Any) -> Any:
    return cgutils.get_or_insert_function(module, ir.FunctionType(voidptr_t, [int32_t, exception_type]), _RAISE_ERROR)


def _create_context(allocates: bool) -> Any:
    cpu_target.target_context.refresh()
    return cpu_target.target_context.subtarget(enable_nrt=allocates)


def generate_wrapper(specialization: Specialization, symbol: str) -> bytes:
    """Return the bitcode of a `METH_VARARGS` function named `symbol` that calls a kernel."""
    options, return_type = specialization.kernel.options, specialization.kernel.signature[1]
    context, arguments_type = _create_context(options.allocates), types.Tuple(specialization.parameter_types)
    module = context.create_module(symbol)
    wrapper = _FunctionBuilder(context, ir.Function(module, ir.FunctionType(voidptr_t, [voidptr_t] * 2), symbol))
    builder, api = wrapper.builder, wrapper.api
    word_count = structs.compute_byte_size(arguments_type) // structs.WORD_BYTES
    storage = builder.bitcast(builder.alloca(ir.ArrayType(ir.IntType(64), word_count)), voidptr_t)
    nodes = context.insert_const_bytes(module, _encode_type(arguments_type))
    is_error = builder.call(_declare_unbox_value(module), [nodes, wrapper.function.args[1], storage])
    with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, is_error)):
        builder.ret(voidptr_t(None))
    arguments = [
        structs.load_field(context, builder, arguments_type, storage, i, False) for i in range(len(arguments_type))
    ]
    thread_state = api.save_thread() if options.nogil else None
    # Inlined, the kernel's invariant loads could move above `unbox_value`.
    function = lowering.declare_kernel(context, module, specialization)
    status, result = context.call_conv.call_function(
        builder, function, return_type, specialization.parameter_types, arguments, attrs=("noinline",)
    )
    if options.nogil:
        api.restore_thread(thread_state)
    with cgutils.if_unlikely(builder, status.is_error):
        builder.ret(
            builder.call(_declare_raise_error(module, status.excinfoptr.type), [status.code, status.excinfoptr])
        )
    builder.ret(api.from_native_return(return_type, result, PickledConstants(api)))
    return _assemble_module(module, [rtsys.library] if options.allocates else [])


def generate_support() -> bytes:
    """Return the bitcode of the functions that all wrappers share."""
    context = _create_context(allocates=False)
    module = context.create_module("support")
    _UnboxValueBuilder(context, _declare_unbox_value(module)).build_body()
    raiser = _FunctionBuilder(context, _declare_raise_error(module, callconv.excinfo_ptr_t))
    status = context.call_conv._get_return_status(raiser.builder, *raiser.function.args)  # noqa: SLF001
    context.call_conv.raise_error(raiser.builder, raiser.api, status)
    raiser.builder.ret(voidptr_t(None))
    return _assemble_module(module, [])


def _assemble_module(module: Any, libraries: list[Any]) -> bytes:
    bitcode: bytes = backend.parse_module(module, libraries).as_bitcode()
    return bitcode


class _UnboxValueBuilder(_FunctionBuilder):
    def build_body(self) -> None:
        builder = self.builder
        self.node, self.value, self.destination = self.function.args
        cases = {_ARRAY: self._unbox_array, _TUPLE: self._unbox_tuple, _CACHED_TUPLE: self._unbox_cached_tuple}
        cases |= {kind: partial(self._unbox_scalar, scalar_type) for kind, scalar_type in enumerate(_SCALAR_TYPES)}
        kind = self._load_node(self.node)[0]
        for case_kind, build_case in cases.items():
            with builder.if_then(builder.icmp_signed("==", kind, intp_t(case_kind))):
                build_case()
                builder.ret(int32_t(0))
        builder.unreachable()

    def _load_node(self, node: Any) -> list[Any]:
        fields = self.builder.load(node, typ=ir.ArrayType(int32_t, 4), align=1)
        return [self.builder.sext(field, intp_t) for field in cgutils.unpack_tuple(self.builder, fields)]

    def _fail_if(self, condition: Any, message: str | None = None) -> None:
        with cgutils.if_unlikely(self.builder, condition):
            if message:
                self.api.err_set_string("PyExc_TypeError", message)
            self.builder.ret(int32_t(1))

    def _unbox_scalar(self, scalar_type: Any) -> None:
        native = self.api.to_native_value(scalar_type, self.value)
        self._fail_if(native.is_error)
        self.builder.store(native.value, self.builder.bitcast(self.destination, native.value.type.as_pointer()))

    def _unbox_array(self) -> None:
        builder, message = self.builder, "a kernel's argument is not an array of the annotated type"
        self._fail_if(cgutils.is_not_null(builder, self.api.numba_array_adaptor(self.value, self.destination)), message)
        item_size = builder.load(builder.gep(self.destination, [intp_t(structs.ITEM_SIZE_OFFSET)]), typ=intp_t)
        self._fail_if(builder.icmp_signed("!=", item_size, self._load_node(self.node)[1]), message)

    def _unbox_tuple(self) -> None:
        builder, field_count = self.builder, self._load_node(self.node)[1]
        has_other_size = builder.icmp_signed("!=", self.api.tuple_size(self.value), field_count)
        self._fail_if(has_other_size, "a kernel's arguments, or a tuple among them, have the wrong length")
        next_node = cgutils.alloca_once_value(builder, builder.gep(self.node, [intp_t(_TYPE_NODE.size)]))
        next_destination = cgutils.alloca_once_value(builder, self.destination)
        get_item = self._declare_function("PyTuple_GetItem", voidptr_t, intp_t)
        with cgutils.for_range(builder, field_count) as loop:
            node, destination = builder.load(next_node), builder.load(next_destination)
            field = builder.call(get_item, [self.value, loop.index])
            self._fail_if(cgutils.is_not_null(builder, builder.call(self.function, [node, field, destination])))
            _, _, byte_size, subtree_size = self._load_node(node)
            builder.store(builder.gep(node, [subtree_size]), next_node)
            builder.store(builder.gep(destination, [byte_size]), next_destination)

    def _unbox_cached_tuple(self) -> None:
        """Copy the struct from the bytes at `vars(value)[None]`, which the first call stores."""
        builder, api, byte_size = self.builder, self.api, self._load_node(self.node)[2]
        get_dict = self._declare_function("PyObject_GenericGetDict", voidptr_t, voidptr_t)
        instance_dict = builder.call(get_dict, [self.value, voidptr_t(None)])
        self._fail_if(cgutils.is_null(builder, instance_dict))
        api.decref(instance_dict)  # The tuple keeps it alive.
        cached_bytes = api.dict_getitem(instance_dict, api.borrow_none())
        with cgutils.if_likely(builder, cgutils.is_not_null(builder, cached_bytes)):
            cgutils.raw_memcpy(builder, self.destination, api.bytes_as_string(cached_bytes), byte_size, 1)
            builder.ret(int32_t(0))
        self._unbox_tuple()
        struct_bytes = api.bytes_from_string_and_size(self.destination, byte_size)
        self._fail_if(cgutils.is_null(builder, struct_bytes))
        status = api.dict_setitem(instance_dict, api.borrow_none(), struct_bytes)
        api.decref(struct_bytes)
        self._fail_if(cgutils.is_not_null(builder, status))

    def _declare_function(self, name: str, *parameter_types: Any) -> Any:
        return cgutils.get_or_insert_function(self.builder.module, ir.FunctionType(voidptr_t, parameter_types), name)


class _MethodDefinition(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def create_builtin(name: str, address: int) -> Callable[..., Any]:
    """Return a built-in function that calls the wrapper at `address`."""
    definition = _MethodDefinition(name.encode(), address, _METH_VARARGS, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # The function needs it until its own deallocation ends.
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
    builtin: Callable[..., Any] = prototype(("PyCFunction_NewEx", ctypes.pythonapi))(
        ctypes.byref(definition), None, None
    )
    return builtin
