"""The key and metadata of every node that a replica has had."""

from typing import Any

from incluster.cypher.key_aliases import to_key_alias
from incluster.export.columns import Column, to_builtin
from incluster.store.keys import Key
from incluster.store.point_metadata import PointMetadata


class NodeLog:
    """The lists are indexed by Ladybug's node offset, which counts up from 0 and is never reused.

    They are append-only, so the worker thread can read them while a later update is planned.
    """

    def __init__(self, key_type_name: str) -> None:
        self.keys: list[Key] = []
        self.metadata: list[PointMetadata] = []
        self.alias_to_key: dict[str, Key] = {}
        self._key_type_name = key_type_name

    def append_nodes(self, keys: list[Key], metadata: list[PointMetadata]) -> Column:
        """Return the key column of the new nodes."""
        self.keys += keys
        self.metadata += metadata
        column = self.encode_keys(keys)
        if column.values != keys:
            self.alias_to_key |= {alias: key for alias, key in zip(column.values, keys, strict=True) if alias != key}
        return column

    def encode_keys(self, keys: list[Key]) -> Column:
        return Column(self._key_type_name, [*map(to_key_alias, keys)] if self._key_type_name == "STRING" else keys)

    def has_empty_list(self, offset: int, attribute: Any) -> bool:
        return bool(to_builtin((self.metadata[offset].attrs or {}).get(attribute)) == [])

    def find_empty_lists(self, attribute: Any, node_count: int) -> Column:
        """Return the keys whose last node among the first `node_count` has `[]` as its `attribute`."""
        key_to_offset = dict(zip(self.keys, range(node_count), strict=False))
        return self.encode_keys(
            [key for key, offset in key_to_offset.items() if self.has_empty_list(offset, attribute)]
        )
