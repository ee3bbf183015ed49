"""Optimization, code generation and loading, by LLVM. The caller must hold Numba's compiler lock."""

from collections.abc import Container, Iterable
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys


@cache
def get_target() -> tuple[str, str, str]:
    """Return the triple, CPU name and CPU features. `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` override the host's."""
    triple, cpu_name, features = cpu_target.target_context.codegen().magic_tuple()
    return triple, cpu_name, features


def _create_target_machine() -> Any:
    triple, cpu_name, features = get_target()
    target = llvm.Target.from_triple(triple)
    relocation = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")  # As in Numba's `JITCPUCodegen`.
    return target.create_target_machine(cpu_name, features, opt=3, reloc=relocation, jit=True)


_get_target_machine = cache(_create_target_machine)


def _create_pass_builder() -> Any:
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization, options.slp_vectorization = True, False
    return llvm.create_pass_builder(_get_target_machine(), options)


def parse_module(ir_module: Any, libraries: Iterable[Any]) -> Any:
    """Convert an `llvmlite.ir` module, and link in Numba's `libraries`."""
    module = llvm.parse_assembly(cgutils.normalize_ir_text(str(ir_module)))
    module.verify()
    for library in libraries:
        module.link_in(library._get_module_for_linking(), preserve=True)  # noqa: SLF001
    return module


def _internalize_symbols(module: Any, exported_symbols: Container[str]) -> None:
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in exported_symbols:
            value.linkage = llvm.Linkage.internal


def simplify_module(module: Any, symbol: str) -> bytes:
    """Return bitcode that exports only `symbol`, after the cheap passes that shrink it the most."""
    _internalize_symbols(module, [symbol])
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_strip_dead_prototype_pass()
    passes.run(module, _create_pass_builder())
    bitcode: bytes = module.as_bitcode()
    return bitcode


def generate_object(bitcodes: list[bytes], renamed_symbols: dict[str, str]) -> bytes:
    """Link and optimize `bitcodes`, and return an object file that exports or imports `renamed_symbols`."""
    module = llvm.parse_bitcode(bitcodes[0])
    for bitcode in bitcodes[1:]:
        module.link_in(llvm.parse_bitcode(bitcode))
    _internalize_symbols(module, renamed_symbols)
    for function in module.functions:
        function.name = renamed_symbols.get(function.name, function.name)
    pass_builder = _create_pass_builder()
    pass_builder.getModulePassManager().run(module, pass_builder)
    object_code: bytes = _get_target_machine().emit_object(module)
    return object_code


@cache
def _get_execution_engine() -> Any:
    rtsys.initialize(cpu_target.target_context)  # Registers the symbols of Numba's C helpers.
    use_lmm = numba.config.USE_LLVMLITE_MEMORY_MANAGER
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _create_target_machine(), use_lmm=use_lmm)


def load_object(object_code: bytes) -> None:
    """Load an object file. Those that define its imports must be loaded before the next `get_address`."""
    _get_execution_engine().add_object_file(llvm.ObjectFileRef.from_data(object_code))


def get_address(symbol: str) -> int:
    address: int = _get_execution_engine().get_function_address(symbol)
    return address
