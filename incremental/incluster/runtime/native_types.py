"""Numba types from annotations.

Numba passes a tuple as all its scalars, seven for each array, and the compile time grows with their number. A
`NamedTuple` that contains arrays is therefore passed by reference, as a pointer to an immutable struct.
"""

from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, cast, get_args, get_origin, get_type_hints

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

_BUILT_IN_TYPES = {
    int: types.int64,
    float: types.float64,
    bool: types.boolean,
    type(None): types.none,
    range: types.range_state64_type,
    slice: types.slice2_type,
}
_by_value_classes: set[type] = set()
cached_tuple_classes: set[type] = set()


def cache_unboxing[TupleT: tuple[Any, ...]](tuple_class: type[TupleT]) -> type[TupleT]:
    """Make each instance of a `NamedTuple` keep its struct, so that Python passes it to kernels in constant time.

    The struct's pointers stay valid because the tuple is immutable and owns the arrays.
    """
    if numba.config.DISABLE_JIT:
        return tuple_class
    # Unlike its base, a subclass has a `__dict__`. A copy has its own arrays, so `__getstate__` omits the cache.
    namespace = {
        "__module__": tuple_class.__module__,
        "__doc__": tuple_class.__doc__,
        "__getstate__": lambda self: None,
    }
    subclass = type(tuple_class.__name__, (tuple_class,), namespace)
    cached_tuple_classes.add(subclass)
    return cast(type[TupleT], subclass)


def pass_by_value[TupleT: tuple[Any, ...]](tuple_class: type[TupleT]) -> type[TupleT]:
    """Let kernels construct a `NamedTuple` that contains arrays."""
    _by_value_classes.add(tuple_class)
    return tuple_class


class TupleReference(types.NamedTuple):  # type: ignore[misc]
    """The type of a `NamedTuple` that only Python constructs."""

    def __init__(self, field_types: list[Any], tuple_class: type) -> None:
        super().__init__(field_types, tuple_class)
        self.name = tuple_class.__name__

    @property
    def key(self) -> Any:
        return self.instance_class


register_model(TupleReference)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, cgutils.voidptr_t)
)


@cache
def to_numba_type(hint: Any) -> Any:
    """Return the Numba type of an annotation, or None if it allows several."""
    if get_origin(hint) is Annotated:
        return hint.__metadata__[0]
    if get_origin(hint) is tuple:
        return types.BaseTuple.from_types([to_numba_type(item) for item in get_args(hint)])
    if hasattr(hint, "_fields"):
        field_types = [to_numba_type(field) for field in get_type_hints(hint, include_extras=True).values()]
        has_arrays = any(isinstance(leaf, types.Array) for leaf in _iterate_leaf_types(field_types))
        if has_arrays and hint not in _by_value_classes:
            return TupleReference(field_types, hint)
        return types.BaseTuple.from_types(field_types, hint)
    if isinstance(hint, type) and issubclass(hint, np.number):
        return numba.from_dtype(np.dtype(hint))
    return _BUILT_IN_TYPES.get(hint)


def _iterate_leaf_types(numba_types: Any) -> Iterator[Any]:
    for numba_type in numba_types:
        yield from _iterate_leaf_types(numba_type) if isinstance(numba_type, types.BaseTuple) else [numba_type]


def check_argument(name: str, numba_type: Any, value: Any) -> None:
    """Raise `TypeError` unless `value` can be passed as `numba_type`."""
    if isinstance(numba_type, types.BaseTuple):
        is_valid = isinstance(value, getattr(numba_type, "instance_class", tuple))
        for index, (field_type, field) in enumerate(zip(numba_type, value, strict=True) if is_valid else ()):
            check_argument(f"{name}[{index}]", field_type, field)
    elif isinstance(numba_type, types.Array):
        is_valid = numba.typeof(value) == numba_type
    else:
        is_valid = isinstance(numba.typeof(value), types.Number | types.Boolean)
    if not is_valid:
        raise TypeError(f"{name} must have the type {numba_type}, not {numba.typeof(value)}")
