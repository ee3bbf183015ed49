"""Loading of kernels' machine code, which is first compiled if the cache lacks it.

Each kernel is lowered to bitcode once. An object file is generated for each kernel that Python calls and for each
shared kernel, from the bitcode of that kernel and of its callees that are not shared.
"""

import logging
import sys
from collections.abc import Callable, Iterable
from functools import cache, partial
from time import perf_counter
from typing import Any, NamedTuple

from incluster.runtime import kernel_cache
from incluster.runtime.compile_workers import CompilerPool, Task
from incluster.runtime.compiler import backend, frontend, wrapper
from incluster.runtime.compiler.definition import COMPILER_DIGEST, KernelDefinition, Specialization
from incluster.runtime.compiler.frontend import LoweredKernel
from incluster.runtime.compiler_interrupts import deliver_deferred_interrupt
from incluster.runtime.terminal import is_stderr_terminal
from incluster.runtime.workers import get_cpu_count

_WORK_PER_WORKER = 40_000
"""Compiling this many bytes of bytecode takes about three times as long as starting a worker."""

_logger = logging.getLogger("incluster.compilation")

type CalleeNames = list[tuple[str, tuple[Any, ...]]]
type ProgressCallback = Callable[[float], object]


class _Unit(NamedTuple):
    """What one object file defines: a kernel, and if `is_entry` its Python wrapper."""

    specialization: Specialization
    is_entry: bool

    @property
    def name(self) -> str:
        return f"{self.specialization.symbol}.{'entry' if self.is_entry else 'shared'}"

    @property
    def digest(self) -> str:
        return self.specialization.kernel.closure_digest

    @property
    def symbol(self) -> str:
        return f"{self.name}.{self.digest}"


class _ObjectFile(NamedTuple):
    code: bytes
    shared_callees: CalleeNames


_lowered_kernels: dict[Specialization, LoweredKernel] = {}
_object_files: dict[_Unit, _ObjectFile] = {}
_loaded_symbols: set[str] = set()


def load_entries(
    kernels: Iterable[KernelDefinition], process_count: int | None, on_progress: ProgressCallback | None
) -> list[Callable[..., Any]]:
    """Return the built-in function that calls each kernel. The caller must hold the compiler lock."""
    units = [_Unit(kernel.specialize(), is_entry=True) for kernel in kernels]
    if missing_units := _find_missing_units(units):
        if on_progress is None:
            _print_notice()
        _logger.info("compiling the kernels that the cache lacks: count=%d", len(missing_units))
        start_time = perf_counter()
        with CompilerPool() as pool:
            _Build(pool, process_count or get_cpu_count(), on_progress).compile_units(missing_units)
        _logger.info("compiled the kernels in %.1f s", perf_counter() - start_time)
    _load_support()
    for unit in units:
        _load_unit(unit)
    return [wrapper.create_builtin(unit.specialization.kernel.name, backend.get_address(unit.symbol)) for unit in units]


def _resolve_callees(caller: Specialization, names: CalleeNames) -> list[Specialization]:
    kernels = {kernel.name: kernel for kernel in caller.kernel.call_closure} if names else {}
    return [Specialization(kernels[name], generic_types) for name, generic_types in names]


def _list_dependencies(unit: _Unit) -> list[_Unit]:
    callees = _resolve_callees(unit.specialization, _object_files[unit].shared_callees)
    return [_Unit(callee, is_entry=False) for callee in callees]


def _find_missing_units(roots: list[_Unit]) -> list[_Unit]:
    """Read the object files of `roots` and of their dependencies from the cache, and return the units that it lacks."""
    pending, visited, missing = [*roots], set(), []
    while pending:
        if (unit := pending.pop()) not in visited:
            visited.add(unit)
            if unit not in _object_files and (entry := kernel_cache.read_entry(unit.name, unit.digest)):
                _object_files[unit] = _ObjectFile(*entry)
            if unit in _object_files:
                pending += _list_dependencies(unit)
            else:
                missing.append(unit)
    return missing


def _load_unit(unit: _Unit) -> None:
    if unit.symbol not in _loaded_symbols:
        for dependency in _list_dependencies(unit):
            _load_unit(dependency)
        backend.load_object(_object_files[unit].code)
        _loaded_symbols.add(unit.symbol)


@cache
def _load_support() -> None:
    code: bytes | None = kernel_cache.read_entry("support", COMPILER_DIGEST)
    if code is None:
        code = backend.generate_object([wrapper.generate_support()], {name: name for name in wrapper.SUPPORT_SYMBOLS})
        kernel_cache.write_entry("support", COMPILER_DIGEST, code)
    backend.load_object(code)


@cache
def _print_notice() -> None:
    if is_stderr_terminal():
        print("incluster: compiling for this machine; later runs use the cache", file=sys.stderr)


class _Build:
    def __init__(self, pool: CompilerPool, process_count: int, on_progress: ProgressCallback | None) -> None:
        self._pool, self._process_count, self._on_progress = pool, process_count, on_progress
        self._total_size = self._completed_size = 0

    def compile_units(self, units: list[_Unit]) -> None:
        """Compile `units` and their missing dependencies."""
        self._add_work(sum(unit.specialization.kernel.inlined_size for unit in units))
        self._lower_call_closures([unit.specialization for unit in units])
        shared = {c for unit in units for c in _list_linked(unit.specialization, True) if c.kernel.is_shared}
        dependencies = {*_find_missing_units([_Unit(callee, is_entry=False) for callee in shared])} - {*units}
        self._add_work(sum(unit.specialization.kernel.inlined_size for unit in dependencies))
        units = sorted([*units, *dependencies], key=lambda unit: -unit.specialization.kernel.inlined_size)
        for unit, object_file in self._pool.run_tasks({unit: _create_object_task(unit) for unit in units}):
            _object_files[unit] = object_file
            kernel_cache.write_entry(unit.name, unit.digest, tuple(object_file))
            self._complete_work(unit.specialization.kernel.inlined_size)

    def _lower_call_closures(self, roots: list[Specialization]) -> None:
        """Lower in rounds, since only the lowering of a caller determines the types for a generic callee."""
        kernels = dict.fromkeys(kernel for root in roots for kernel in root.kernel.call_closure)
        pending = [*roots, *(kernel.specialize() for kernel in kernels if None not in kernel.signature[0])]
        visited: dict[Specialization, None] = {}
        while pending := [*dict.fromkeys(item for item in pending if item not in visited)]:
            visited |= dict.fromkeys(pending)
            self._lower_kernels(pending)
            pending = [callee for item in pending for callee in _resolve_callees(item, _lowered_kernels[item].callees)]

    def _lower_kernels(self, specializations: list[Specialization]) -> None:
        tasks: dict[Specialization, Task] = {}
        for item in specializations:
            if item not in _lowered_kernels:
                if entry := kernel_cache.read_entry(f"{item.symbol}.bitcode", item.kernel.digest):
                    _lowered_kernels[item] = LoweredKernel(*entry)
                else:
                    tasks[item] = partial(frontend.lower_kernel, item)
        self._add_work(sum(map(_get_bytecode_size, tasks)))
        for item, lowered in self._pool.run_tasks(tasks):
            _lowered_kernels[item] = lowered
            kernel_cache.write_entry(f"{item.symbol}.bitcode", item.kernel.digest, tuple(lowered))
            self._complete_work(_get_bytecode_size(item))

    def _add_work(self, size: int) -> None:
        self._total_size += size
        self._pool.start_workers(min(self._process_count - 1, self._total_size // _WORK_PER_WORKER))

    def _complete_work(self, size: int) -> None:
        deliver_deferred_interrupt()
        self._completed_size += size
        if self._on_progress is not None:
            self._on_progress(self._completed_size / self._total_size)


def _get_bytecode_size(specialization: Specialization) -> int:
    return len(specialization.kernel.function.__code__.co_code)


def _list_linked(root: Specialization, expands_shared: bool) -> list[Specialization]:
    """List `root` and its transitive callees. Unless `expands_shared`, omit those called only by shared kernels."""
    linked = [root]
    for caller in linked:
        if caller is root or expands_shared or not caller.kernel.is_shared:
            linked += [c for c in _resolve_callees(caller, _lowered_kernels[caller].callees) if c not in linked]
    return linked


def _create_object_task(unit: _Unit) -> Task:
    linked = _list_linked(unit.specialization, expands_shared=False)
    if unit.is_entry and unit.specialization.kernel.is_shared:
        linked = shared = [unit.specialization]
    else:
        shared = [callee for callee in linked[1:] if callee.kernel.is_shared]
    bitcodes = [_lowered_kernels[item].bitcode for item in linked if item not in shared]
    symbols = {callee.symbol: _Unit(callee, is_entry=False).symbol for callee in shared}
    return partial(_generate_object_file, unit, bitcodes, symbols, [(c.kernel.name, c.generic_types) for c in shared])


def _generate_object_file(
    unit: _Unit, bitcodes: list[bytes], symbols: dict[str, str], shared: CalleeNames
) -> _ObjectFile:
    kernel_symbol = unit.specialization.symbol
    if unit.is_entry:
        bitcodes = [*bitcodes, wrapper.generate_wrapper(unit.specialization, unit.symbol)]
        symbols = {unit.symbol: unit.symbol, kernel_symbol: f"{unit.symbol}.body"} | symbols
    else:
        symbols = symbols | {kernel_symbol: unit.symbol}
    return _ObjectFile(backend.generate_object(bitcodes, symbols), shared)
