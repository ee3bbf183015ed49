import subprocess
import sys
from datetime import date, datetime

import pytest

from incluster import Engine, InputError, LimitError
from incluster.cypher import statement
from incluster.export.columns import RESERVED_NAMES

ATTRS = {"mag": 2.5, "n": 3, "name": "a", "tags": ["a"], "sizes": [1], "ok": True}
ATTRS |= {"day": date(2027, 1, 1), "moment": datetime(2027, 1, 1), "odd name": 1}
FILTER_QUERY = "MATCH (p:Point) WHERE p.mag > 1 RETURN p.key AS key"


@pytest.fixture(scope="module")
def engines():
    """Three engines in which points 0 and 1 have no attribute values. Only the first has typed columns."""
    with Engine(eps=1.5) as typed, Engine(eps=1.5) as absent, Engine(eps=1.5) as null:
        for engine in typed, absent:
            engine.insert_many([0, 1, 9], attrs=[None, None, ATTRS])
        absent.remove(2)
        null.insert_many([0, 1], attrs=[dict.fromkeys(ATTRS), None])
        yield typed, absent, null


@pytest.mark.parametrize(
    "clauses",
    [
        "AND p.mag > 1 RETURN p.key",
        "AND p.MAG * 2 > $one OR p.key = 0 RETURN p.key",
        "AND p.name STARTS WITH 'a' RETURN p.key",
        "AND p.ok RETURN p.key",
        "AND p.`odd name` IS NULL RETURN count(*)",
        "AND 'a' IN p.tags AND 1 IN p.sizes AND p.n IN [1] RETURN p.key",
        "AND any(t IN p.sizes WHERE t + 1 > $one) RETURN p.key",
        "AND p.day > date('2020-01-01') AND date_part('year', p.moment) > 1 RETURN p.key",
        "MATCH (q {mag: 1.5, name: 'a'}) RETURN q.key",
        "RETURN p.mag, p.name, p.tags ORDER BY p.n",
        "RETURN p.name, count(*), sum(p.n), avg(p.mag), max(p.day), collect(p.ok)",
        "RETURN coalesce(p.n, 0) AS a, coalesce(p.name, '5') AS b, coalesce(p.mag, 0.5) AS c",
        "RETURN CASE WHEN p.ok THEN p.n ELSE 0 END AS a",
        "WITH p.mag AS m, p.name AS s, p.tags AS t, p.ok AS b WHERE b OR 'a' IN t RETURN lower(s), round(m, 1) AS r",
        "RETURN CASE WHEN p.ok THEN p.name ELSE '5' END AS a, p.name = 'a' AS b, p.name + 'a' AS c",
        "OPTIONAL MATCH (p)-[:NEAR]->(q) WHERE q.mag > 1 RETURN p.key, q ORDER BY p.key",
        "UNWIND p.tags AS tag RETURN tag",
        "MATCH r = (p)-[:NEAR* 1..2]->() RETURN properties(nodes(r), 'mag') AS a",
        "MATCH r = (p)-[:NEAR* 1..2]->() WHERE any(x IN nodes(r) WHERE x.mag > 1) RETURN p.key",
    ],
)
def test_property_absent_from_all_live_points_is_null(engines, clauses):
    expected, *actual = (engine.query(f"MATCH (p) WHERE p.key < 2 {clauses}", one=1) for engine in engines)
    assert actual == [expected, expected]


def test_filter_on_expired_attribute_returns_no_rows(tmp_path):
    database_path = tmp_path / "points.db"
    with Engine.open(database_path, eps=1, window=1) as engine:
        engine.insert(0, attrs={"mag": 2})
        assert engine.query(FILTER_QUERY) == [{"key": 0}]
        engine.insert(1)
        assert engine.query(FILTER_QUERY) == []
    with Engine.open(database_path) as engine:
        assert engine.query(FILTER_QUERY) == []
    command = [sys.executable, "-m", "incluster", "query", database_path, FILTER_QUERY]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stdout == ""
    assert "0 rows" in process.stderr


def test_null_columns_are_not_in_results(engines):
    _, absent, null = engines
    cypher = "MATCH (p {key: 0}) WHERE p.mag IS NULL RETURN p"
    assert absent.query(cypher) == [{"p": {"key": 0, "cluster": 0}}]
    assert null.query(cypher) == [{"p": {"key": 0, "cluster": 0, **dict.fromkeys(ATTRS)}}]
    assert absent.query("CALL table_info('Point') RETURN name") == [{"name": "key"}, {"name": "cluster"}]


def test_attribute_with_only_empty_lists_accepts_any_item_type():
    with Engine() as engine:
        engine.insert_many([0, 1], attrs=[None, {"sizes": []}])
        assert engine.query("MATCH (p) RETURN p, size(p.sizes) AS n ORDER BY p.key") == [
            {"p": {"key": 0, "sizes": None}, "n": None},
            {"p": {"key": 1, "sizes": []}, "n": 0},
        ]
        for predicate in "1 IN p.sizes", "'a' IN p.sizes", "any(t IN p.sizes WHERE t > 1)":
            assert engine.query(f"MATCH (p) WHERE {predicate} RETURN p") == []


def test_unknown_property_is_logged_once(caplog):
    with Engine() as engine:
        for point in range(2):
            engine.insert(point, attrs={"color": "red"})
            engine.query("MATCH (p) RETURN p.colr")
    assert caplog.messages == ["no live point has the property 'colr', so it is null. The live points have: key, color"]


@pytest.mark.parametrize(
    ("cypher", "message"),
    [
        (f"MATCH (p) RETURN {', '.join(f'p.a{index}' for index in range(20))}, nope", "nope is not in scope"),
        ("MATCH (p) RETURN p.a + 1, lower(p.key, 1, 2)", "LOWER"),
        ("MATCH ()-[e]->() RETURN e.weight", "Cannot find property weight"),
        ("WITH {a: 1} AS r RETURN r.b", "field name: b"),
    ],
)
def test_null_properties_do_not_suppress_other_errors(engines, cypher, message):
    with pytest.raises(InputError, match=message):
        engines[1].query(cypher)


def test_repeated_query_adapts_to_parameter_types(engines):
    for values in [1], ["a"], [1]:
        assert engines[1].query("MATCH (p) WHERE p.name IN $values RETURN p", values=values) == []


def test_type_search_is_bounded(engines, monkeypatch):
    monkeypatch.setattr("incluster.cypher.null_properties._MAX_ATTEMPTS", 3)
    cypher = "MATCH (p) WITH %s AS a, %s AS b WHERE a AND b RETURN 1"
    with pytest.raises(InputError, match="types could not be inferred"):
        engines[1].query(cypher % ("p.a", "p.b"))
    assert engines[1].query(cypher % ("CAST(p.a AS BOOL)", "CAST(p.b AS BOOL)")) == []


def test_replica_is_reloaded_after_many_dropped_columns(monkeypatch):
    monkeypatch.setattr("incluster.cypher.ladybug_database._EMPTY_DATABASE_BYTES", 3 << 19)
    with Engine() as engine:
        for _ in range(5):
            assert engine.query(FILTER_QUERY) == []
        assert engine._query_runner.load_count == 1
        for index in range(5):
            assert engine.query(f"MATCH (p) RETURN p.a{index}") == []
        assert engine._query_runner.load_count == 2


def test_reserved_attribute_names_are_prefixed():
    with Engine() as engine:
        for name in [*RESERVED_NAMES, "RowId"]:
            engine.upsert(0, key=0, attrs={name: 7})
            rows = engine.query(f"MATCH (p) WHERE p.`attr_{name}` = 7 RETURN p")
            assert rows == [{"p": {"key": 0, f"attr_{name}": 7}}]


@pytest.mark.parametrize(
    "cypher",
    [
        "MATCH (p) WHERE p.rowid = 1 RETURN p",
        "MATCH (p {ROWID: 1}) RETURN p",
        "MATCH ()-[e]->() RETURN e.`rowid`",
        "UNWIND [{rowid: 1}] AS r MATCH (p) WHERE r.rowid = p.rowid AND p.mag IS NULL RETURN p",
    ],
)
def test_node_offset_is_not_readable_as_rowid(engines, cypher):
    with pytest.raises(InputError, match="attr_rowid"):
        engines[1].query(cypher)


def test_rowid_is_a_valid_struct_field(engines):
    assert engines[1].query("UNWIND $v AS r RETURN r.rowid AS rowid", v=[{"rowid": 7}]) == [{"rowid": 7}]


def test_path_beyond_hop_limit_raises_limit_error():
    cypher = "MATCH ({key: 0})-[e:NEAR* SHORTEST %s]-({key: $key}) RETURN length(e) AS hops"
    with Engine(eps=1.5) as engine:
        engine.insert_many(range(65_002))
        with pytest.raises(LimitError, match="65,001 hops"):
            engine.query(cypher % "", key=65_001)
        assert engine.query(cypher % "1..10", key=5) == [{"hops": 5}]
        engine.insert(-10)
        engine.remove(10)
        assert engine.query(cypher % "", key=5) == [{"hops": 5}]


@pytest.mark.parametrize(
    ("pattern", "is_unbounded"),
    [
        *((pattern, True) for pattern in ("*", "e:NEAR* SHORTEST", "*2..", "* WSHORTEST(distance)")),
        *((pattern, False) for pattern in ("e", "*3", "*..3", "* TRAIL 1..3", "* WSHORTEST(distance) 1..9")),
    ],
)
def test_unbounded_path_is_detected(pattern, is_unbounded):
    assert statement.parse_statement(f"MATCH ()-[{pattern}]-() RETURN count(*)").has_unbounded_path == is_unbounded
