"""A conservative lexical analysis of what a query reads, so that the rest of the replica can stay out of date."""

import re
from typing import NamedTuple

# These match the normalized query: its tokens in upper case, each followed by a space, with ` for each quoted token.
_NAME = r"(?:[^\W\d]\S*|`)"
_UNKNOWN_RELATIONSHIP = re.compile(rf"\) (< )?- (?!\[ ({_NAME} )?: )|[^\0-\x7f]|CALL ")  # Dashes can be non-ASCII.
_PROPERTY_LISTING = re.compile(r"\. \* |(?<!\S)(CALL|KEYS \() ")
_PROJECTION_OF_ALL = re.compile(r"(RETURN|WITH|DISTINCT) \* ")
_POSSIBLE_VARIABLE = re.compile(rf"[(\[] ({_NAME}) (?=[:{{)\]*])|({_NAME}) (?== \()")
_USE_WITHOUT_PROPERTIES = re.compile(
    rf"""(?<!\S)(?:
        {_NAME}\ (?=\.\ ) | [.$]\ {_NAME}\                   # A named property, or a parameter.
        | [(\[]\ {_NAME}\ (?=[:{{*]) | -\ \[\ {_NAME}\ (?=\])  # The rest are patterns,
        | (?:MATCH|,)\ {_NAME}\ (?==\ \() | (?:MATCH|[-\]]\ -(?:\ >)?)\ \(\ {_NAME}\ (?=\))
        | \(\ {_NAME}\ (?=\)\ (?:<\ )?-\ [-\[])
        | (?:COUNT|LENGTH|COST|LABEL)\ \(\ (?:DISTINCT\ )?{_NAME}\ (?=\))  # and functions that read no property.
    )""",
    re.X,
)


class ReadSet(NamedTuple):
    """The names are in lower case."""

    property_names: frozenset[str]
    labels: frozenset[str]
    reads_whole_nodes: bool
    lists_properties: bool  # Whether the result can depend on which columns exist.
    reads_all_tables: bool

    def includes_property(self, name: str) -> bool:
        return self.reads_whole_nodes or name.lower() in self.property_names

    def includes_table(self, name: str) -> bool:
        return self.reads_all_tables or name.lower() in self.labels


def find_read_set(tokens: list[str], normalized_query: str) -> ReadSet:
    contexts = list(zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False))
    # A string names a property in `properties(nodes(r), 'name')`.
    property_names = [token for left, token, right in contexts if left == "." or right == ":" or token[0] in "'\""]
    labels = [token for left, token, _ in contexts if left in (":", "|")]
    lists_properties = bool(_PROPERTY_LISTING.search(normalized_query))
    return ReadSet(
        frozenset(map(_unquote_name, property_names)),
        frozenset(map(_unquote_name, labels)),
        reads_whole_nodes=lists_properties or _has_bare_variable(normalized_query),
        lists_properties=lists_properties,
        reads_all_tables=bool(_UNKNOWN_RELATIONSHIP.search(normalized_query)),
    )


def _has_bare_variable(normalized_query: str) -> bool:
    """Whether a variable that may be a node, a relationship or a path is used as a value."""
    variables = {in_pattern or path for in_pattern, path in _POSSIBLE_VARIABLE.findall(normalized_query)}
    other_tokens = _USE_WITHOUT_PROPERTIES.sub("", normalized_query).split()
    return not variables.isdisjoint(other_tokens) or bool(_PROJECTION_OF_ALL.search(normalized_query))


def _unquote_name(token: str) -> str:
    return (token[1:-1].replace("``", "`") if token[0] in "'\"`" else token).lower()
