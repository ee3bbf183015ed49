"""Conversion of keys, query parameters and results between Python and Ladybug."""

import re
from collections.abc import Collection
from decimal import Decimal
from typing import Any

from incluster.cypher.cypher_parameters import create_parameter
from incluster.cypher.key_aliases import to_key_alias
from incluster.cypher.node_log import NodeLog
from incluster.cypher.schema import Schema
from incluster.cypher.statement import ParameterUse, replace_key_operands, replace_parameters
from incluster.errors import InputError
from incluster.export.columns import to_builtin


class ValueConverter:
    def __init__(self, schema: Schema, nodes: NodeLog) -> None:
        self._schema, self._nodes = schema, nodes

    def convert_query(self, text: str, parameters: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """Return the query and its parameters, with an alias for each operand that is compared with a key."""
        values = {name: to_builtin(value) for name, value in parameters.items()}
        key_type, alias_values = self._schema.key_type, {}
        alias_name_prefix = "key" + "_" * max(map(len, values), default=0)

        def replace_with_alias(operand: str) -> str:
            if re.fullmatch("-?[0-9]+", operand):
                return f"'{to_key_alias(int(operand))}'"
            if operand.startswith("$") and (name := operand[1:]) in values:
                alias_name = f"{alias_name_prefix}{name}"  # Other uses of the parameter keep its value.
                value = values[name]
                alias_values[alias_name] = [*map(to_key_alias, value)] if type(value) is list else to_key_alias(value)
                return f"${alias_name}"
            if self._schema.key_kinds and not operand.endswith(".key"):  # It would match no key that has an alias.
                raise InputError(f"a key cannot be compared with {operand}")
            return operand

        def validate_operand_type(operand: str) -> str:
            """Ladybug would cast the operand, and match the key 1 with "1" or 1.4."""
            value = values.get(operand[1:]) if operand.startswith("$") else None
            for item in value if type(value) is list else [value]:
                if key_type and item is not None and type(item) is not key_type:
                    raise InputError(f"each key is of type {key_type.__name__}, but {operand} has {item!r}")
            return operand

        text = replace_key_operands(text, replace_with_alias if key_type is None else validate_operand_type)
        return _bind_parameters(text, values | alias_values)

    def convert_result(self, value: Any, null_columns: Collection[str]) -> Any:
        """Replace the aliases and Ladybug's internal ids in `value` with keys, and omit `null_columns` from nodes."""
        if type(value) is str:
            return self._nodes.alias_to_key.get(value, value)
        if type(value) is list:
            return [self.convert_result(item, null_columns) for item in value]
        if type(value) is Decimal and value.as_tuple().exponent == 0:  # Ladybug returns an integer sum as a Decimal.
            return int(value)
        if type(value) is not dict:
            return value
        fields = {
            self.convert_result(name, ()): self.convert_result(item, null_columns) for name, item in value.items()
        }
        if fields.keys() == {"_NODES", "_RELS"}:
            return {"nodes": fields["_NODES"], "relationships": fields["_RELS"]}
        if fields.keys() >= {"_ID", "_LABEL"}:
            internal_id, label = fields.pop("_ID"), fields.pop("_LABEL")
            if "_SRC" in fields:
                source, target = (self._nodes.keys[fields.pop(end)["offset"]] for end in ("_SRC", "_DST"))
                return {"type": label, "source": source, "target": target, **fields}
            return self._convert_node(fields, internal_id, null_columns)
        return fields

    def _convert_node(self, fields: dict[str, Any], internal_id: Any, null_columns: Collection[str]) -> dict[str, Any]:
        schema = self._schema
        node = {name: fields[name] for name in fields if name not in null_columns and name not in schema.coordinates}
        for name, attribute in schema.untyped_attributes.items():
            node[name] = [] if internal_id and self._nodes.has_empty_list(internal_id["offset"], attribute) else None
        return node


def _bind_parameters(text: str, values: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the query with a typed expression for each parameter, and the values that it still refers to."""
    bound_values = {}

    def format_parameter(use: ParameterUse) -> str:
        if use.name not in values:
            raise InputError(f"the query has the parameter ${use.name}, but no value was given for it")
        parameter = create_parameter(use.name, values[use.name])
        if use.is_in_lambda or not parameter.is_bindable():  # Ladybug fails an assertion on a parameter in a lambda.
            return parameter.format_literal()
        bound_values[use.name] = parameter.value
        return f"${use.name}" if use.is_row_limit else parameter.format_reference(use.name)

    return replace_parameters(text, format_parameter), bound_values
