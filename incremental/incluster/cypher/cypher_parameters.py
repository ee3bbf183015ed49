"""Static types for query parameters, and the Cypher expression that passes each value unchanged.

Ladybug infers the narrowest integer type, matches struct fields by position, and casts list items to one type.
"""

import re
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

from incluster.cypher.statement import quote_name
from incluster.errors import InputError
from incluster.export.columns import SCALAR_TYPES, escape_surrogates, fits_int64, is_missing


@dataclass(frozen=True)
class ListType:
    item: ValueType


type ValueType = str | ListType | dict[str, ValueType] | None
"""A scalar type's name, a list, a struct's fields, or None if every value is null."""

_SCALAR_TYPES = SCALAR_TYPES | {bytes: "BLOB", timedelta: "INTERVAL", Decimal: "DECIMAL", UUID: "UUID"}
_EMPTY_DICT_TYPE = "MAP(STRING, STRING)"  # Ladybug cannot declare a struct without fields.
_IDENTIFIER = re.compile("[A-Za-z_][A-Za-z0-9_]*")
_ESCAPED_CHARACTER = re.compile("[^A-Za-z0-9 ]")


class Parameter(NamedTuple):
    """`value` conforms to `type`: every struct has all of its fields, in the same order."""

    value: Any
    type: ValueType

    def format_literal(self) -> str:
        if self.value is None or self.value == []:  # Without a cast, these take the type of their context.
            return "NULL" if self.value is None else "[]"
        return f"({_format_literal(self.value, self.type)})"

    def format_reference(self, name: str) -> str:
        """Return `$name`, with integers widened to 64 bits. Ladybug already does so for a list of integers."""
        needs_cast = self.type == "INT64" or _contains_struct(self.type)
        return _format_cast(f"${name}", self.type) if needs_cast else f"${name}"

    def is_bindable(self) -> bool:
        """Whether `format_reference` preserves the value. If not, the query needs `format_literal`."""
        return _is_declarable(self.type) and _is_bindable(self.value)


def create_parameter(name: str, value: Any) -> Parameter:
    """Infer the type of `value`, a result of `to_builtin`. Raise `InputError` if it has no exact Cypher type."""
    value_type = _infer_type([value], f"${name}")
    return Parameter(_conform_value(value, value_type), value_type)


def _infer_type(values: list[Any], path: str) -> ValueType:
    """Return the type common to `values`, which are all the values at `path` in a parameter."""
    values = [value for value in values if value is not None and not is_missing(value)]
    python_types = {*map(type, values)}
    if not python_types:
        return None
    if python_types == {list}:
        return ListType(_infer_type([item for value in values for item in value], f"{path}[]"))
    if python_types == {dict}:
        return _infer_fields(values, path) or _EMPTY_DICT_TYPE
    if python_types == {int, float}:
        if inexact_integers := [value for value in values if type(value) is int and abs(value) > 2**53]:
            raise InputError(
                f"{path} mixes floats with the integer {inexact_integers[0]}, whose magnitude exceeds 2**53"
            )
        return "DOUBLE"
    if len(python_types) > 1:
        type_names = " and ".join(sorted(python_type.__name__ for python_type in python_types))
        raise InputError(f"{path} mixes {type_names}, but the items of a list must have one type")
    return _infer_scalar_type(values, path)


def _infer_fields(records: list[dict[str, Any]], path: str) -> dict[str, ValueType]:
    names = list(dict.fromkeys(name for record in records for name in record))
    if len({name.lower() for name in names}) < len(names):
        raise InputError(f"{path} has field names that differ only in case, which Cypher ignores: {names}")
    if names == ["key", "value"]:  # In this order, Ladybug converts two lists to a MAP.
        names.reverse()
    return {name: _infer_type([record.get(name) for record in records], f"{path}.{name}") for name in names}


def _infer_scalar_type(values: list[Any], path: str) -> str:
    python_type = type(values[0])
    if python_type not in _SCALAR_TYPES:
        raise InputError(f"{path} has the unsupported parameter type {python_type.__name__}")
    if python_type is int and not fits_int64(values):
        raise InputError(f"{path} has an integer that does not fit in 64 bits")
    if python_type is str and any(escape_surrogates(value) != value for value in values):
        raise InputError(f"{path} has a lone surrogate, which UTF-8 cannot encode")
    return _infer_decimal_type(values, path) if python_type is Decimal else _SCALAR_TYPES[python_type]


def _infer_decimal_type(values: list[Decimal], path: str) -> str:
    if not all(value.is_finite() for value in values):
        raise InputError(f"{path} has a Decimal that is not finite")
    scale = max(0, *(-int(value.as_tuple().exponent) for value in values))
    return f"DECIMAL({scale + max(1, *(value.adjusted() + 1 for value in values))}, {scale})"


def _conform_value(value: Any, value_type: ValueType) -> Any:
    if value is None or is_missing(value):
        return None
    match value_type:
        case ListType(item_type):
            return [_conform_value(item, item_type) for item in value]
        case dict():
            return {name: _conform_value(value.get(name), field_type) for name, field_type in value_type.items()}
    return float(value) if value_type == "DOUBLE" else value


def _contains_struct(value_type: ValueType) -> bool:
    if isinstance(value_type, ListType):
        return _contains_struct(value_type.item)
    return isinstance(value_type, dict)


def _is_declarable(value_type: ValueType) -> bool:
    """Ladybug's type syntax cannot quote a field name."""
    match value_type:
        case ListType(item_type):
            return _is_declarable(item_type)
        case dict():
            return all(map(_IDENTIFIER.fullmatch, value_type)) and all(map(_is_declarable, value_type.values()))
    return True


def _is_bindable(value: Any) -> bool:
    """Ladybug binds a list of nulls and collections as JSON text, and mishandles decimals and negative intervals.

    It also tests whether a dict with two fields is a MAP, which raises if a dict inside it has mixed field types.
    """
    if type(value) is dict:
        may_fail_map_test = len(value) == 2 and any(map(_contains_dict, value.values()))
        return bool(value) and not may_fail_map_test and all(map(_is_bindable, value.values()))
    if type(value) is list:
        item_types = {*map(type, value)}
        return not (type(None) in item_types and item_types & {list, dict}) and all(map(_is_bindable, value))
    return type(value) not in (Decimal, timedelta)


def _contains_dict(value: Any) -> bool:
    return type(value) is dict or (type(value) is list and any(map(_contains_dict, value)))


def _format_cast(expression: str, value_type: ValueType) -> str:
    """Unlike `CAST(x AS type)`, this form accepts a keyword as a field name."""
    return f"CAST({expression}, '{_format_type(value_type)}')"


def _format_type(value_type: ValueType) -> str:
    match value_type:
        case ListType(item_type):
            return f"{_format_type(item_type)}[]"
        case dict():
            return f"STRUCT({', '.join(f'{name} {_format_type(field)}' for name, field in value_type.items())})"
    return value_type or "STRING"


def _format_literal(value: Any, value_type: ValueType) -> str:
    if value is None:
        return _format_null(value_type)
    match value_type:
        case ListType(item_type) if all(item is None for item in value):
            return _format_null_list(len(value), item_type)
        case ListType(item_type):
            return f"[{', '.join(_format_literal(item, item_type) for item in value)}]"
        case dict():
            fields = (f"{quote_name(name)}: {_format_literal(value[name], value_type[name])}" for name in value)
            return f"{{{', '.join(fields)}}}"
    return _format_scalar(value, _format_type(value_type))


def _format_null(value_type: ValueType) -> str:
    if _is_declarable(value_type):
        return _format_cast("NULL", value_type)
    return f"CASE WHEN false THEN {_format_non_null_literal(value_type)} END"


def _format_null_list(length: int, item_type: ValueType) -> str:
    """Ladybug infers no item type from nulls, even typed ones."""
    nulls = ["NULL"] * length
    if _is_declarable(item_type):
        return _format_cast(f"[{', '.join(nulls)}]", ListType(item_type))
    return f"list_slice([{', '.join([_format_non_null_literal(item_type), *nulls])}], 2, {length + 1})"


def _format_non_null_literal(collection_type: ValueType) -> str:
    """Return a non-null literal of `collection_type`, as a substitute for a type that cannot be declared."""
    value = dict.fromkeys(collection_type) if isinstance(collection_type, dict) else []
    return _format_literal(value, collection_type)


def _format_scalar(value: Any, type_name: str) -> str:
    match value:
        case dict():
            return _format_cast("map([], [])", type_name)
        case str():
            return _quote_string(value)
        case bytes():
            return f"BLOB({_quote_string(''.join(f'\\x{byte:02x}' for byte in value))})"
        case timedelta():
            return f"(to_days({value.days}) + to_microseconds({value.seconds * 10**6 + value.microseconds}))"
        case Decimal():
            return f"CAST('{value:f}' AS {type_name})"
    return f"CAST('{value}' AS {type_name})"


def _quote_string(text: str) -> str:
    """Only letters, digits and spaces are written unescaped, so `text` cannot terminate the literal."""
    return f"'{_ESCAPED_CHARACTER.sub(lambda match: f'\\U{ord(match[0]):08x}', text)}'"
