"""A streaming GraphML writer. NetworkX's writer would keep the graph and the whole document in memory."""

import math
import re
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from incluster.export.columns import Table, iter_scalar_rows

INVALID_XML_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

_GRAPHML_TYPES = {"BOOL": "boolean", "INT64": "long", "DOUBLE": "double"}
_ENTITIES = {'"': "&quot;", "\t": "&#9;", "\n": "&#10;", "\r": "&#13;"}  # Parsers normalize literal whitespace.
_NEEDS_ESCAPING = re.compile(f'[&<>"\t\n\r]|{INVALID_XML_CHARACTER.pattern}')


def write_graphml(nodes: Table, edges: Table, path: Path) -> None:
    """Write the graph to `path`. `nodes` starts with the key column; `edges` has the source, target and weight."""
    with path.open("w", encoding="utf-8") as file:
        file.write('<?xml version="1.0" encoding="utf-8"?>\n<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n')
        for index, (name, column) in enumerate(list(nodes.items())[1:]):
            type_name = _GRAPHML_TYPES.get(column.type_name, "string")
            file.write(f'<key id="d{index}" for="node" attr.name="{_escape_xml(name)}" attr.type="{type_name}"/>\n')
        file.write('<key id="w" for="edge" attr.name="weight" attr.type="double"/>\n<graph edgedefault="undirected">\n')
        for key, *values in iter_scalar_rows(nodes):
            data_elements = (
                f'<data key="d{index}">{_escape_xml(value)}</data>'
                for index, value in enumerate(values)
                if value is not None
            )
            file.write(f'<node id="{_escape_xml(key)}">{"".join(data_elements)}</node>\n')
        file.writelines(
            f'<edge source="{_escape_xml(source)}" target="{_escape_xml(target)}">'
            f'<data key="w">{_escape_xml(weight)}</data></edge>\n'
            for source, target, weight in iter_scalar_rows(edges)
        )
        file.write("</graph>\n</graphml>\n")


def _escape_xml(value: Any) -> Any:
    """Escape `value` for an attribute or element. A character that XML forbids becomes its Python escape sequence."""
    if type(value) is str and _NEEDS_ESCAPING.search(value):
        return escape(INVALID_XML_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], value), _ENTITIES)
    if type(value) is float and math.isinf(value):
        return "INF" if value > 0 else "-INF"  # XML Schema's spelling.
    return str(value).lower() if type(value) is bool else value
