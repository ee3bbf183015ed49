"""Calls from kernels to Python. Numba's `objmode` would compile its block in each process, at the first call."""

import traceback
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product, starmap
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin
from numpy.typing import NDArray


class PickledConstants:
    """Stands in for Numba's environment, which holds the Python objects that boxing needs, such as dtypes."""

    def __init__(self, api: Any) -> None:
        self._api = api

    def add_const(self, value: object) -> object:
        return value

    def read_const(self, value: object) -> Any:
        return self._api.unserialize(self._api.serialize_object(value))


def _call_with_borrowed_arrays(function: Callable[..., None], *arguments: Any) -> None:
    """The arrays do not keep their memory alive, so no frame of a traceback may keep them."""
    try:
        function(*arguments)
    except BaseException as error:
        _clear_frames_with_views(error, _select_arrays(arguments))
        del arguments
        raise


def _clear_frames_with_views(error: BaseException, arrays: list[NDArray[Any]]) -> None:
    for frame, _ in [*traceback.walk_tb(error.__traceback__)][1:]:  # The first is still running.
        if any(starmap(np.may_share_memory, product(_select_arrays(frame.f_locals.values()), arrays))):
            frame.clear()


def _select_arrays(values: Iterable[object]) -> list[NDArray[Any]]:
    return [value for value in values if isinstance(value, np.ndarray)]


def expose_to_kernels(function: Callable[..., None]) -> None:
    """Let kernels with `allocates` call a module-level function. It must not keep its array arguments."""

    def lower_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        api = context.get_python_api(builder)
        constants, gil_state, objects = PickledConstants(api), api.gil_ensure(), []
        for argument_type, argument in zip(signature.args, arguments, strict=True):
            context.nrt.incref(builder, argument_type, argument)  # Boxing steals a reference.
            objects.append(api.from_native_value(argument_type, argument, constants))
        callee = constants.read_const(partial(_call_with_borrowed_arrays, function) if arguments else function)
        result = cgutils.alloca_once_value(builder, api.get_null_object())
        with cgutils.if_likely(builder, builder.not_(api.c_api_error())):
            builder.store(api.call_function_objargs(callee, objects), result)
        for reference in (*objects, callee, builder.load(result)):
            api.decref(reference)
        api.gil_release(gil_state)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(result))):
            context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    def type_call(_: object, arguments: tuple[Any, ...], keywords: object) -> Any:
        return types.void(*map(types.unliteral, arguments))

    infer_global(function)(type("Typing", (AbstractTemplate,), {"generic": type_call}))
    lower_builtin(function, types.VarArg(types.Any))(lower_call)
