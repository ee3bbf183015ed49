"""Lexical checks that a Cypher query is a single statement that accesses only the database, and query rewriting.

Ladybug rejects writes in a read-only transaction, but still allows file access, extensions and settings there.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from incluster.cypher.read_set import ReadSet, find_read_set
from incluster.errors import InputError

_MAX_CACHED_TEXTS = 256
_COMPARISON_TOKENS, _ARITHMETIC_TOKENS = {"<", ">", "=", "in"}, {*"+-*/%^"}

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|(?:`[^`]*`)+"""
_COMMENT = re.compile(rf"({_QUOTED})|//[^\r\n]*|/\*.*?\*/", re.S)
# A number ends at its last digit: Ladybug reads `1LOAD` as two tokens.
_TOKEN = re.compile(rf"{_QUOTED}|[0-9]+(?:[eE]-?[0-9]+)?|\w[\w$]*|[^\s\u180e]", re.S)
_KEY_COMPARISON = re.compile(rf"{_QUOTED}|(\bkey\s*:\s*|\.key\s*(?:=|<>|\sIN\b)\s*)([-$]?[\w.]+)", re.S | re.I)
_REVERSED_KEY_COMPARISON = re.compile(rf"{_QUOTED}|(\$\w+)(?=\s*(?:=|<>)\s*\w+\.key\b)", re.S | re.I)
_TIMESTAMP_ARGUMENT = re.compile(rf"{_QUOTED}|\btimestamp\s*\(\s*({_QUOTED}|\$\w+)(?=\s*\))", re.S | re.I)
_PARAMETER_OR_PARENTHESIS = re.compile(
    rf"{_QUOTED}|(?P<row_limit>(?<![.$])\b(?:SKIP|LIMIT)\s*)?\$\s*(?P<name>\w+)|[()]"
    r"|(?P<lambda_call>\b(?:any|all|none|single|list_filter|list_transform|list_reduce)\s*\()"
    r"|(?P<lambda_body>\bWHERE\b|->)",
    re.S | re.I,
)

# These match the normalized query: its tokens in upper case, each followed by a space, with ` for each quoted token.
_READ_CLAUSE = re.compile(r"(EXPLAIN (LOGICAL )?|PROFILE )?(MATCH|OPTIONAL|UNWIND|WITH|RETURN|CALL(?= \S+ \()) ")
_LOAD_CLAUSE = re.compile(r"(?<!\S)LOAD (FROM|WITH HEADERS) ")
_DISALLOWED_CALL = re.compile(
    r"(?<!\S)(?<!\. )CALL (?!(?:SHOW_TABLES|TABLE_INFO|SHOW_CONNECTION|SHOW_FUNCTIONS) )[\w`]\S* \("
)
_UNBOUNDED_PATH = re.compile(r"- \[ [^]*]*\* (?![^]]*\. \. [0-9]|[0-9]+ [^.])")
_FINAL_RETURN_WITHOUT_LIMIT = re.compile(r"(?!EXPLAIN |PROFILE |.* UNION )(.* )?RETURN (?!(.* )?LIMIT )")


class Statement(NamedTuple):
    text: str
    parameter_names: frozenset[str]
    read_set: ReadSet
    has_unbounded_path: bool
    accepts_limit: bool  # Whether a LIMIT clause appended to `text` applies to the whole result.


class ParameterUse(NamedTuple):
    name: str
    is_row_limit: bool  # The operand of SKIP or LIMIT.
    is_in_lambda: bool  # In the body of a lambda, or in the WHERE of any, all, none or single.


def parse_statement(cypher: object) -> Statement:
    if not isinstance(cypher, str):
        raise InputError(f"a query must be a str, not {cypher!r}")
    return _parse_statement_cached(cypher)


@lru_cache(_MAX_CACHED_TEXTS)
def _parse_statement_cached(cypher: str) -> Statement:
    # Comments are replaced with spaces, so that Ladybug's lexer cannot end one at a different position.
    text = _COMMENT.sub(lambda match: match[1] or re.sub(".", " ", match[0]), cypher.removeprefix("\ufeff"))
    text = text.rstrip().removesuffix(";")
    tokens = _TOKEN.findall(text)
    normalized_query = "".join("` " if token[0] in "'\"`" else f"{token.upper()} " for token in tokens)
    if ";" in tokens:
        raise InputError("a query must be one statement, but this one has several")
    if not _READ_CLAUSE.match(normalized_query):
        reason = f"not {tokens[0]!r}" if tokens else "but this one is empty"
        raise InputError(f"queries are read-only: they start with MATCH, UNWIND, WITH or RETURN, {reason}")
    if _LOAD_CLAUSE.search(normalized_query):
        raise InputError("queries are read-only, and cannot LOAD FROM files; pass the data as a parameter")
    if _DISALLOWED_CALL.search(normalized_query):
        raise InputError("queries are read-only: CALL only show_tables, table_info, show_connection or show_functions")
    if re.search(r"to_json\(\s*\$", text, re.I):  # Ladybug would interpolate the parameter into the query's text.
        raise InputError("to_json needs an extension, which queries cannot load")
    parameter_names = frozenset(name for token, name in pairwise(tokens) if token == "$")
    return Statement(
        text,
        parameter_names,
        find_read_set(tokens, normalized_query),
        has_unbounded_path=bool(_UNBOUNDED_PATH.search(normalized_query)),
        accepts_limit=bool(_FINAL_RETURN_WITHOUT_LIMIT.match(normalized_query)),
    )


def replace_timestamp_arguments(text: str, replace_argument: Callable[[str], str]) -> str:
    """Replace each quoted literal or parameter that is the argument of `timestamp`."""
    return _TIMESTAMP_ARGUMENT.sub(
        lambda match: match[0].removesuffix(match[1]) + replace_argument(match[1]) if match[1] else match[0], text
    )


def replace_key_operands(text: str, replace_operand: Callable[[str], str]) -> str:
    """Replace each parameter, number or name that follows `key:`, `.key =`, `.key <>` or `.key IN`.

    Also replace the parameter in `$name = p.key` and `$name <> p.key`.
    """
    return "".join(
        text_before + (operand and replace_operand(operand)) for text_before, operand in _split_at_keys(text)
    )


def replace_parameters(text: str, format_parameter: Callable[[ParameterUse], str]) -> str:
    """Replace each `$name` outside quotes."""
    return "".join(part if isinstance(part, str) else format_parameter(part) for part in _split_at_parameters(text))


@lru_cache(_MAX_CACHED_TEXTS)
def _split_at_keys(text: str) -> list[tuple[str, str]]:
    """Return each key operand, after the text that precedes it. The last operand is empty."""
    spans = {match.span(1) for match in _REVERSED_KEY_COMPARISON.finditer(text) if match[1]}
    spans |= {match.span(2) for match in _KEY_COMPARISON.finditer(text) if match[1]}
    bounds = [(0, 0), *sorted(spans), (len(text), len(text))]
    return [(text[previous_end:start], text[start:end]) for (_, previous_end), (start, end) in pairwise(bounds)]


@lru_cache(_MAX_CACHED_TEXTS)
def _split_at_parameters(text: str) -> list[str | ParameterUse]:
    parts: list[str | ParameterUse] = []
    scopes, previous_end = ["plain"], 0  # A scope for each open parenthesis: "plain", "lambda_call" or "lambda_body".
    for match in _PARAMETER_OR_PARENTHESIS.finditer(text):
        if match["name"]:
            parts.append(text[previous_end : match.start()] + (match["row_limit"] or ""))
            parts.append(ParameterUse(match["name"], bool(match["row_limit"]), "lambda_body" in scopes))
            previous_end = match.end()
        elif match["lambda_call"] or match[0] == "(":
            scopes.append("lambda_call" if match["lambda_call"] else "plain")
        elif match["lambda_body"] and scopes[-1] == "lambda_call":
            scopes[-1] = "lambda_body"
        elif match[0] == ")" and len(scopes) > 1:
            scopes.pop()
    return [*parts, text[previous_end:]]


def iter_name_replacements(text: str, name: str, replacement: str) -> Iterator[str]:
    """For each `.name` or `name:`, yield `text` with `replacement` in that one position. `name` is in lower case."""
    if name not in text.lower():
        return
    tokens = list(_TOKEN.finditer(text))
    next_texts = [*(token[0] for token in tokens[2:]), ""]
    for previous, token, next_text in zip(tokens, tokens[1:], next_texts, strict=False):
        if token[0].strip("`").lower() == name and (previous[0] == "." or next_text == ":"):
            yield text[: token.start()] + replacement + text[token.end() :]


def find_compared_properties(text: str, name: str) -> list[slice]:
    """Return the position of each `variable.name` that is a whole operand of a comparison. `name` is in lower case."""
    tokens = list(_TOKEN.finditer(text))
    texts = ["", *(token[0].lower() for token in tokens), ""]
    return [
        slice(tokens[index].start(), tokens[index + 2].end())
        for index in range(len(tokens) - 2)
        if texts[index] != "." and texts[index + 2] == "." and texts[index + 3].strip("`") == name
        if (neighbors := {texts[index], texts[index + 4]}) & _COMPARISON_TOKENS and not neighbors & _ARITHMETIC_TOKENS
    ]


def quote_name(name: str) -> str:
    return f"`{name.replace('`', '``')}`"
