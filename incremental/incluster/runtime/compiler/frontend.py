"""Translation of one kernel to LLVM bitcode, by Numba's passes. Its callees are only declared."""

import copy
from functools import cache
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

from numba import types
from numba.core import compiler, funcdesc, typed_passes, untyped_passes
from numba.core.compiler_machinery import LoweringPass, PassManager, register_pass
from numba.core.registry import cpu_target

from incluster.runtime.compiler import backend
from incluster.runtime.compiler.definition import Specialization
from incluster.runtime.compiler.lowering import KernelLower


class LoweredKernel(NamedTuple):
    bitcode: bytes
    callees: list[tuple[str, tuple[Any, ...]]]  # The name and the generic types of each.


def lower_kernel(specialization: Specialization) -> LoweredKernel:
    kernel, flags = specialization.kernel, compiler.Flags()
    options = {"_nrt": kernel.options.allocates, "fastmath": kernel.options.fastmath, "error_model": "numpy"}
    cpu_target.options.parse_as_flags(flags, {"nopython": True, **options})
    function = FunctionType(kernel.function.__code__, {"__name__": kernel.function.__module__, **kernel.namespace})
    library = _Library(specialization)
    signature = specialization.parameter_types, kernel.signature[1]
    _Compiler(*_create_contexts(), library, *signature, flags, {}).compile_extra(function)
    bitcode = backend.simplify_module(library.module, specialization.symbol)
    return LoweredKernel(bitcode, [(callee.kernel.name, callee.generic_types) for callee in library.callees])


class _Library:
    """Stands in for Numba's `CodeLibrary`, and collects the kernel's code with that of the built-ins that it calls."""

    def __init__(self, specialization: Specialization) -> None:
        self.specialization = specialization
        self.callees: dict[Specialization, None] = {}
        self.module: Any = None
        self._dependencies: dict[Any, None] = {}

    def create_ir_module(self, name: str) -> Any:
        return cpu_target.target_context.create_module(name)

    def add_linking_library(self, library: Any) -> None:
        self._dependencies[library] = None

    def add_ir_module(self, module: Any) -> None:
        self.module = backend.parse_module(module, self._dependencies)


class _MemoizedOperator(types.Function):  # type: ignore[misc]
    """An operator's type, which remembers each signature. Numba tries all the templates again at every use."""

    def __init__(self, operator_type: Any) -> None:
        super().__init__(operator_type.templates)
        self._operator_type = operator_type
        self._signatures: dict[tuple[Any, ...], Any] = {}

    def get_call_type(self, context: Any, arguments: tuple[Any, ...], keywords: Any) -> Any:
        if (key := tuple(arguments)) not in self._signatures:
            self._signatures[key] = self._operator_type.get_call_type(cpu_target.typing_context, arguments, keywords)
        return self._signatures[key]

    def get_impl_key(self, signature: Any) -> Any:
        return self._operator_type.get_impl_key(signature)


@cache
def _create_contexts() -> tuple[Any, Any]:
    """Return copies of Numba's typing and target contexts that share its registries, and memoize the operators."""
    base_context = cpu_target.typing_context
    get_operator_type = cache(lambda function: _MemoizedOperator(base_context.resolve_value_type(function)))

    def resolve_value_type(value: object) -> Any:
        is_operator = isinstance(value, BuiltinFunctionType) and value.__module__ == "_operator"
        return get_operator_type(value) if is_operator else base_context.resolve_value_type(value)

    typing_context = copy.copy(base_context)
    typing_context.resolve_value_type = resolve_value_type
    return typing_context, cpu_target.target_context.subtarget(typing_context=typing_context)


@register_pass(mutates_CFG=True, analysis_only=False)
class _LowerToBitcode(LoweringPass):  # type: ignore[misc]
    _name = "incluster_lower_to_bitcode"

    def __init__(self) -> None:
        LoweringPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        specialization = state.library.specialization
        descriptor = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            state.func_ir,
            state.typemap,
            state.return_type,
            state.calltypes,
            mangler=lambda name, *_, **__: name if name.startswith(".") else specialization.symbol,
            inline=specialization.kernel.options.inline,
            noalias=False,
            abi_tags=(),
        )
        state.targetctx.refresh()
        context = state.targetctx.subtarget(refresh=lambda: None)  # Numba would repeat it at each failed lookup.
        with context.push_code_library(state.library):
            KernelLower(context, state.library, descriptor, state.func_ir, state.metadata).lower()
        state.cr = state.library
        return True


class _Compiler(compiler.CompilerBase):  # type: ignore[misc]
    """Omits the passes for what kernels do not use: closures, `with` blocks, literals and array expressions."""

    def define_pipelines(self) -> list[Any]:
        manager = PassManager("kernel")
        for compiler_pass in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            untyped_passes.GenericRewrites,
            untyped_passes.ReconstructSSA,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            typed_passes.InlineOverloads,
            typed_passes.IRLegalization,
            _LowerToBitcode,
        ):
            if self.state.flags.nrt or compiler_pass is not typed_passes.IRLegalization:  # It inserts the releases.
                manager.add_pass(compiler_pass)
        manager.finalize()
        return [manager]
