import math
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import IntEnum
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from incluster import Engine, InputError

BOUND_QUERY = "RETURN $v AS v"
LAMBDA_QUERY = "RETURN list_transform([0], x -> $v)[1] AS v"
INTEGER_LIMITS = [sign * 2**bits + step for sign in (-1, 1) for bits in (7, 8, 15, 16, 31, 32, 62) for step in (-1, 0)]
SCALARS = [
    st.sampled_from(INTEGER_LIMITS) | st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False),
    st.booleans(),
    st.text(),
    st.binary(),
    st.dates(),
    st.datetimes(),
    st.timedeltas(timedelta(-9999), timedelta(9999)),
    st.decimals(-999, 999, places=3),
]


def create_collections(item_strategies):
    lists = item_strategies.map(lambda items: st.lists(items | st.none(), max_size=3))
    names = st.sampled_from(["a", "b", "key", "value", "order", "c d", "é`"])
    fields = st.dictionaries(names, item_strategies.map(lambda items: items | st.none()), max_size=3)
    return lists | fields.map(st.fixed_dictionaries)


VALUES = st.recursive(st.sampled_from(SCALARS), create_collections, max_leaves=4).flatmap(lambda values: values)


@pytest.fixture(scope="module")
def engine():
    with Engine(eps=1.5) as engine:
        attrs = [{"tags": ["a", "b"], "sizes": [200]}, {"tags": ["it's $x"], "sizes": [1, 2]}, {"tags": []}]
        engine.insert_many(range(3), attrs=attrs)
        yield engine


def query_values(engine, cypher, /, **params):
    return [value for row in engine.query(cypher, **params) for value in row.values()]


@pytest.mark.parametrize("cypher", [BOUND_QUERY, LAMBDA_QUERY])
@settings(max_examples=300, deadline=None)
@given(value=VALUES)
@example(value={"a": [], "b": {"a": 1, "b": False}})
@example(value={"a": [{"a": 1, "b": False}], "b": 1})
@example(value=[{"a": {"a": 1, "b": False}, "b": None}])
@example(value={})
@example(value={"a": {}})
@example(value={"a b": [{}, None], "c": {"d": {}}})
def test_parameter_round_trips(engine, cypher, value):
    assert query_values(engine, cypher, v=value) == [value]


@pytest.mark.parametrize("cypher", [BOUND_QUERY, LAMBDA_QUERY])
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([{"a": 1}, {"b": 2}], [{"a": 1, "b": None}, {"a": None, "b": 2}]),
        ([{"a": 1}, None], [{"a": 1}, None]),
        ([[1], None], [[1], None]),
        ([[None], [date(2027, 1, 1)]], [[None], [date(2027, 1, 1)]]),
        ([[None], [[]]], [[None], [[]]]),
        ([[], None, [None, {"a b": 1}]], [[], None, [None, {"a b": 1}]]),
        ({"key": [1], "value": [2]}, {"key": [1], "value": [2]}),
        ([{"a": "x"}, {"a": math.nan}, {"a": pd.NA}], [{"a": "x"}, {"a": None}, {"a": None}]),
        ([[1], [2.5]], [[1.0], [2.5]]),
        ({"a": np.uint8(200), "b": IntEnum("Level", "LOW").LOW}, {"a": 200, "b": 1}),
        (datetime(2027, 1, 1, 2, tzinfo=timezone(timedelta(hours=2))), datetime(2027, 1, 1)),
        ([datetime(2027, 1, 1, tzinfo=UTC), pd.NaT], [datetime(2027, 1, 1), None]),
        (np.timedelta64(-(10**9), "ns"), timedelta(seconds=-1)),
        ([Decimal("-0.05"), Decimal("1E+3")], [Decimal("-0.05"), 1000]),
        (UUID(int=5), UUID(int=5)),
        ("\\' RETURN 1 //\0éa", "\\' RETURN 1 //\0éa"),
    ],
)
def test_parameter_is_normalized(engine, cypher, value, expected):
    assert query_values(engine, cypher, v=value) == [expected]


def test_struct_fields_are_matched_by_name(engine):
    records = [{"low": 1, "high": 2}, {"high": 4, "low": 3}]
    assert query_values(engine, "UNWIND $v AS r RETURN [r.low, r.high]", v=records) == [[1, 2], [3, 4]]
    nested = [{"range": record} for record in records]
    assert query_values(engine, "UNWIND $v AS r RETURN r.range.low", v=nested) == [1, 3]


def test_error_for_untyped_empty_list_suggests_valid_cast(engine):
    with pytest.raises(InputError, match=r"CAST\(\$v AS STRUCT\(a INT64\)\[\]\)"):
        engine.query("UNWIND $v AS r RETURN r.a", v=[])
    for records, expected in ([], []), ([{"a": 200}], [200]):
        assert query_values(engine, "UNWIND CAST($v AS STRUCT(a INT64)[]) AS r RETURN r.a", v=records) == expected


@pytest.mark.parametrize(
    ("expression", "wrap"),
    [
        ("$v", lambda number: number),
        ("$v[1]", lambda number: [number]),
        ("$v.a", lambda number: {"a": number}),
        ("$v.`a b`", lambda number: {"a b": number}),
        ("($v[2]).a", lambda number: [{"a": None}, {"a": number}]),
        ("($v.a[1]).b.c[1][1]", lambda number: {"a": [{"b": {"c": [[number]]}}]}),
    ],
)
def test_integers_have_64_bits_at_any_depth(engine, expression, wrap):
    for number in 1, 200, -128, 70_000, 2**31:
        cypher = f"RETURN -({expression}) AS a, ({expression}) * ({expression}) AS b"
        assert query_values(engine, cypher, v=wrap(number)) == [-number, number**2]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([1, "2"], r"\$v\[\] mixes int and str"),
        ([{"a": True}, {"a": 2}], r"\$v\[\]\.a mixes bool and int"),
        ([date(2027, 1, 1), datetime(2027, 1, 1)], "mixes date and datetime"),
        ([2**53 + 1, 0.5], "exceeds 2"),
        ({"a": [2**63]}, "64 bits"),
        ({"a": 1, "A": 2}, "differ only in case"),
        (["\ud800"], "surrogate"),
        (Decimal("inf"), "not finite"),
        ({"a": pd.Series([1])}, "unsupported parameter type Series"),
    ],
)
def test_parameter_without_exact_type_is_rejected(engine, value, message):
    with pytest.raises(InputError, match=message):
        engine.query(BOUND_QUERY, v=value)


@pytest.mark.parametrize(
    ("predicate", "value", "expected"),
    [
        ("any(t IN p.tags WHERE t = $v)", "a", [0]),
        ("ANY (t IN p.tags WHERE (t = $v)) AND $v <> ')'", "it's $x", [1]),
        ("any(t IN p.tags WHERE t = $v)", None, []),
        ("any(t IN p.tags WHERE t IN $v)", ["b", "c"], [0]),
        ("any(t IN p.tags WHERE t IN $v)", [], []),
        ("any(t IN p.sizes WHERE t IN $v)", [], []),
        ("any(t IN $v WHERE t IN p.tags)", ["b"], [0]),
        ("any(t IN $v WHERE t IN p.tags)", [], []),
        ("any(t IN CAST($v AS INT64[]) WHERE t IN p.sizes)", [], []),
        ("all(t IN p.tags WHERE t STARTS WITH $v)", "it", [1, 2]),
        ("none(t IN p.sizes WHERE -t = -$v.size)", {"size": 200}, [1]),
        ("single(t IN p.sizes WHERE t > $v)", 1.5, [0, 1]),
        ("size(list_filter(p.sizes, t -> t < $v)) = 2", 3, [1]),
        ("list_reduce(p.sizes, (a, b) -> a + b + $v) = 13", 10, [1]),
    ],
)
def test_parameter_in_lambda(engine, predicate, value, expected):
    assert query_values(engine, f"MATCH (p) WHERE {predicate} RETURN p.key ORDER BY p.key", v=value) == expected


def test_mixed_keys_sort_strings_before_integers():
    expected = ["", "10", "9", "é", "😀", -(2**70), -256, -17, -16, -1, 0, 9, 10, 16, 255, 256, 2**70]
    with Engine() as engine:
        engine.insert_many(range(len(expected)), expected[1::2] + expected[::2])
        assert query_values(engine, "MATCH (p) RETURN p.key ORDER BY p.key") == expected
        assert query_values(engine, "MATCH (p) RETURN min(p.key), max(p.key)") == ["", 2**70]


def test_key_parameter_keeps_its_value_in_other_expressions():
    with Engine() as engine:
        engine.insert_many(range(2), [1, "1"])
        assert query_values(engine, "MATCH (p {key: $k}) RETURN p.key, $k + 1", k=1) == [1, 2]
        assert query_values(engine, "MATCH (p) WHERE $k = p.key RETURN p.key", k=1) == [1]


def test_key_parameter_as_left_operand_is_not_cast(engine):
    with pytest.raises(InputError, match="each key is of type int"):
        engine.query("MATCH (p) WHERE $k = p.key RETURN p", k="1")
