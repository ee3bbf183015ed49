"""Static discovery of the kernels that Python code can call, from the names that its bytecode references.

A referenced class contributes all its methods. Code is therefore found even if it runs through an instance or a
callback, provided that the code that creates the instance is reachable.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType
from typing import Any

from incluster.runtime.compiler.definition import is_own_module, iterate_global_names
from incluster.runtime.jit import Kernel

_TYPING_PREFIXES = "__annotat", "__orig_bases__"
"""These attributes of a class reference other classes only as types."""


def find_entry_kernels(
    roots: Iterable[object], is_excluded: Callable[[object], bool] = lambda _: False
) -> list[Kernel]:
    """Return the kernels that `roots` can call from Python, except through values that `is_excluded` accepts."""
    visited = {id(root): root for root in roots}
    pending, kernels = [*visited.values()], []
    while pending:
        value = pending.pop()
        if isinstance(value, Kernel):
            kernels.append(value)
        elif not is_excluded(value):
            for reference in list_references(value):
                if id(reference) not in visited:
                    visited[id(reference)] = reference
                    pending.append(reference)
    return kernels


def _is_own(value: object) -> bool:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return isinstance(name, str) and name.startswith("incluster.")


def list_references(value: Any) -> Iterable[object]:
    match value:
        case FunctionType():
            return _iterate_function_references(value) if _is_own(value) else ()
        case type():
            members = [member for name, member in vars(value).items() if not name.startswith(_TYPING_PREFIXES)]
            return [*value.__bases__, *members] if _is_own(value) else ()
        case property():
            return value.fget, value.fset
        case staticmethod() | classmethod():
            return [value.__func__]
        case cached_property():
            return [value.func]
        case partial():
            return value.func, value.args, value.keywords
        case dict():
            return [*value.values()]
        case tuple() | list():
            return [type(value), *value]
        case ModuleType():
            return ()
    return [type(value), *vars(value).values()] if _is_own(value) and hasattr(value, "__dict__") else ()


def _iterate_function_references(function: FunctionType) -> Iterator[object]:
    yield from (function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The cell is empty.
            yield cell.cell_contents
    yield from _iterate_code_references(function.__code__, function.__globals__)


def _iterate_code_references(code: CodeType, namespace: dict[str, Any]) -> Iterator[object]:
    names = [*iterate_global_names(code)]
    # A class that is only tested by `isinstance` is not instantiated here.
    values = [
        namespace.get(name)
        for previous_name, name in pairwise(["", *names])
        if previous_name != "isinstance" or not isinstance(namespace.get(name), type)
    ]
    values += [sys.modules.get(name) for name in code.co_names if name.startswith("incluster.")]  # Local imports.
    for value in values:
        if is_own_module(value):
            values += [member for member in map(vars(value).get, code.co_names) if not any(member is v for v in values)]
    yield from values
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code_references(constant, namespace)
