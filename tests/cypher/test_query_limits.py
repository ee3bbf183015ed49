from datetime import timedelta

import pytest

from incluster import Engine, InputError, LimitError

COUNT_QUERY = "MATCH (p) RETURN count(*) AS n"


@pytest.fixture(scope="module")
def engine():
    with Engine(eps=1.5, threads=1) as engine:
        engine.insert_many(range(3000))
        yield engine


@pytest.mark.parametrize("timeout", [0.05, timedelta(milliseconds=50)])
def test_timeout_stops_a_query(engine, timeout):
    cypher = "MATCH (a), (b), (c), (d) WHERE a.key + b.key + c.key + d.key < 0 RETURN count(*)"
    with pytest.raises(LimitError, match=r"timeout=0\.05 seconds"):
        engine.query(cypher, timeout=timeout)
    assert engine.query(COUNT_QUERY) == [{"n": 3000}]
    assert engine._query_runner.load_count == 1


@pytest.mark.parametrize(
    "cypher",
    [
        "MATCH (p) WHERE p.key < 10 RETURN p.key",
        "MATCH (p) RETURN p.key ORDER BY p.key DESC SKIP 2990",
        "MATCH (p) RETURN p.key LIMIT 10",
        "MATCH (p) RETURN DISTINCT p.key % 10",
        "MATCH (p) WITH DISTINCT p.key AS k WHERE k >= 2990 RETURN k",
        "MATCH ({key: 0})-[e:NEAR* SHORTEST]-(b) WHERE length(e) >= 2990 RETURN b.key",
        "MATCH ({key: 0})-[e:NEAR* 1..100]->(b) WHERE length(e) > 90 RETURN b.key",
        "UNWIND range(1, 5) AS x RETURN x UNION ALL UNWIND range(1, 5) AS x RETURN x",
    ],
)
def test_result_is_complete_up_to_max_rows_and_refused_beyond(engine, cypher):
    rows = engine.query(cypher, max_rows=None)
    assert len(rows) == 10
    assert engine.query(cypher, max_rows=10) == rows
    with pytest.raises(LimitError, match="max_rows=9 "):
        engine.query(cypher, max_rows=9)


def test_excessive_result_is_not_computed(engine):
    with pytest.raises(LimitError, match="max_rows"):
        engine.query("MATCH (a), (b), (c), (d) RETURN a.key + b.key + c.key + d.key", max_rows=1000, timeout=60)


def test_parameter_takes_precedence_over_an_option(engine):
    assert engine.query("RETURN $timeout AS a, $max_rows AS b", timeout="x", max_rows=0) == [{"a": "x", "b": 0}]


@pytest.mark.parametrize("options", [{"timeout": 0}, {"timeout": "1"}, {"max_rows": -1}, {"max_rows": 1.5}])
def test_invalid_limit_is_rejected(engine, options):
    with pytest.raises(InputError, match=next(iter(options))):
        engine.query(COUNT_QUERY, **options)
