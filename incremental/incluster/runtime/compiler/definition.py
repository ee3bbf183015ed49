"""What the compiler knows about a kernel: its code, its signature and the globals that it references."""

import hashlib
import opcode
import sys
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, get_type_hints

import llvmlite
import numba
import numpy as np
from numba import types
from numba.extending import models, register_model

from incluster.runtime.native_types import TupleReference, cached_tuple_classes, to_numba_type

_LOAD_GLOBAL = opcode.opmap["LOAD_GLOBAL"]
_MIN_SHARED_SIZE = 600
"""A smaller kernel is copied into each object file, where LLVM can specialize it."""


def compute_digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _compute_compiler_digest() -> str:
    directory = Path(__file__).parent
    extensions = [directory.with_name(name) for name in ("native_types.py", "simd.py", "compiler_hints.py")]
    sources = [path.read_bytes() for path in sorted([*directory.glob("*.py"), *extensions]) if path.is_file()]
    versions = numba.__version__, llvmlite.__version__, np.__version__, sys.implementation.cache_tag
    return compute_digest(sources, versions, bool(numba.config.BOUNDSCHECK))


COMPILER_DIGEST = _compute_compiler_digest()
"""Computed at import, since an upgrade may replace the files while this process runs."""


class KernelOptions(NamedTuple):
    allocates: bool
    inline: bool
    nogil: bool
    fastmath: bool
    hot: bool


class KernelDefinition:
    """The properties are computed on first use, when the kernel's module has been imported completely."""

    def __init__(self, function: FunctionType, options: KernelOptions) -> None:
        self.function, self.options = function, options
        self.name = f"{function.__module__}.{function.__name__}"

    @property
    def _numba_type_(self) -> KernelType:
        return KernelType(self)

    @cached_property
    def signature(self) -> tuple[tuple[Any, ...], Any]:
        """The parameter types and the return type. A parameter whose annotation allows several types has None."""
        hints = get_type_hints(self.function, include_extras=True)
        return_type = to_numba_type(hints.pop("return", None))
        if return_type is None or len(hints) != self.function.__code__.co_argcount:
            raise TypeError(f"the kernel {self.name} must annotate every parameter, and one return type")
        return tuple(map(to_numba_type, hints.values())), return_type

    @cached_property
    def namespace(self) -> dict[str, Any]:
        """A snapshot of the referenced globals, so that the compiled code matches `digest` if a global is rebound."""
        code = self.function.__code__
        namespace = _select_entries(self.function.__globals__, iterate_global_names(code))
        for name, value in namespace.items():
            if is_own_module(value):
                namespace[name] = ModuleType(value.__name__)
                members = _select_entries(vars(value), code.co_names)
                vars(namespace[name]).update((key, m) for key, m in members.items() if not isinstance(m, ModuleType))
        return namespace

    @cached_property
    def callees(self) -> list[KernelDefinition]:
        values = [*self.namespace.values()]
        values += [member for value in values if is_own_module(value) for member in vars(value).values()]
        return [*dict.fromkeys(value for value in values if isinstance(value, KernelDefinition))]

    @cached_property
    def call_closure(self) -> list[KernelDefinition]:
        """This kernel and its transitive callees."""
        return [*dict.fromkeys([self, *(kernel for callee in self.callees for kernel in callee.call_closure)])]

    @cached_property
    def digest(self) -> str:
        """A digest of all that determines the kernel's bitcode. Of a callee, that is only the name and signature."""
        parts = self, self.function.__code__, self.namespace
        return compute_digest(COMPILER_DIGEST, self.options, _describe_value(parts))

    @cached_property
    def closure_digest(self) -> str:
        """A digest of all that determines the kernel's machine code."""
        return compute_digest(self.digest, [callee.closure_digest for callee in self.callees])

    @cached_property
    def signature_digest(self) -> str:
        """A caller's bitcode depends on the parameter names and the defaults too, since it binds the arguments."""
        code = self.function.__code__
        parts = self.signature, code.co_varnames[: code.co_argcount], self.function.__defaults__
        return compute_digest(self.name, _describe_value(parts))

    @cached_property
    def inlined_size(self) -> int:
        """An estimate of the code size, in bytes of bytecode."""
        return len(self.function.__code__.co_code) + sum(c.inlined_size for c in self.callees if not c.is_shared)

    @cached_property
    def is_shared(self) -> bool:
        """Whether all callers share one copy of the machine code."""
        return not self.options.inline and self.inlined_size >= _MIN_SHARED_SIZE

    def specialize(self, argument_types: tuple[Any, ...] = ()) -> Specialization:
        """Return the specialization for a call. `argument_types` is required only if there are several."""
        generic_indices = [index for index, declared in enumerate(self.signature[0]) if declared is None]
        if generic_indices and not argument_types:
            raise TypeError(f"the kernel {self.name} has several signatures, so only kernels can call it")
        return Specialization(self, tuple(types.unliteral(argument_types[index]) for index in generic_indices))


class Specialization(NamedTuple):
    """A kernel, with a type for each parameter whose annotation allows several."""

    kernel: KernelDefinition
    generic_types: tuple[Any, ...]

    @property
    def parameter_types(self) -> tuple[Any, ...]:
        generic_types = iter(self.generic_types)
        return tuple(next(generic_types) if declared is None else declared for declared in self.kernel.signature[0])

    @property
    def symbol(self) -> str:
        suffix = f".{compute_digest(_describe_value(self.generic_types))[:8]}" if self.generic_types else ""
        return self.kernel.name + suffix


class KernelType(types.Callable, types.Opaque):  # type: ignore[misc]
    """The type of a callee. Its annotations type the call, so the caller can be compiled first."""

    def __init__(self, kernel: KernelDefinition) -> None:
        self.kernel = kernel
        super().__init__(kernel.name)

    @property
    def key(self) -> KernelDefinition:
        return self.kernel

    def get_call_type(self, context: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        python_signature = _get_python_signature(self.kernel.function)
        argument_types = python_signature.bind(*arguments, **keywords).args
        parameter_types = self.kernel.specialize(argument_types).parameter_types
        for name, actual, expected in zip(python_signature.parameters, argument_types, parameter_types, strict=False):
            if actual != expected and context.can_convert(actual, expected) is None:
                hint = "; if a kernel constructs it, mark it @pass_by_value" * isinstance(expected, TupleReference)
                raise numba.TypingError(f"{name} of {self.name} must have the type {expected}, not {actual}{hint}")
        return self.kernel.signature[1](*parameter_types).replace(pysig=python_signature)

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, signature: Any) -> KernelDefinition:
        return self.kernel


register_model(KernelType)(models.OpaqueModel)
_get_python_signature = cache(numba.core.utils.pysignature)


def iterate_global_names(code: CodeType) -> Iterator[str]:
    """Yield the names of the globals that `code` loads. `dis.get_instructions` would slow start-up."""
    bytecode, index = code.co_code, -1
    operations = bytecode[::2]
    while (index := operations.find(_LOAD_GLOBAL, index + 1)) >= 0:
        high_byte = bytecode[2 * index - 1] if operations[index - 1] == opcode.EXTENDED_ARG else 0
        yield code.co_names[(high_byte << 8 | bytecode[2 * index + 1]) >> 1]


def is_own_module(value: object) -> bool:
    return isinstance(value, ModuleType) and value.__name__.startswith("incluster.")


def _select_entries(namespace: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: namespace[name] for name in names if name in namespace}


def _describe_value(value: Any) -> Any:
    """Return a value whose `repr` is identical in every process."""
    match value:
        case types.Type():
            return _describe_type(value)
        case KernelDefinition():
            return value.signature_digest
        case CodeType():
            constants = _describe_value(value.co_consts)
            return value.co_code, value.co_names, value.co_varnames, value.co_exceptiontable, constants
        case tuple():
            return getattr(value, "_fields", ()), [*map(_describe_value, value)]
        case dict():
            return {name: _describe_value(member) for name, member in value.items()}
        case frozenset():
            return sorted(map(repr, value))
        case np.ndarray():
            return value.dtype, value.shape, value.tobytes()
        case ModuleType():
            return _describe_value(vars(value)) if is_own_module(value) else value.__name__
        case type() if hasattr(value, "_fields"):
            return _describe_type(to_numba_type(value))
        case _ if callable(value) and hasattr(value, "__qualname__"):
            module_name = getattr(value, "__module__", None)
            return module_name, value.__qualname__, _hash_own_source(module_name)
    return value


@cache
def _hash_own_source(module_name: str | None) -> str | None:
    """Cover a function that is not a kernel, such as an intrinsic, by the file that generates its code."""
    module = sys.modules.get(module_name or "")
    return compute_digest(Path(str(module.__file__)).read_bytes()) if module and is_own_module(module) else None


@cache
def _describe_type(numba_type: Any) -> str:
    if not isinstance(numba_type, types.BaseNamedTuple):
        return str([*map(_describe_type, numba_type)] if isinstance(numba_type, types.BaseTuple) else numba_type)
    tuple_class = numba_type.instance_class
    passing_mode = isinstance(numba_type, TupleReference), tuple_class in cached_tuple_classes
    return compute_digest(tuple_class, numba_type.fields, passing_mode, [*map(_describe_type, numba_type)])
