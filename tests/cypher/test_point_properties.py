"""Coordinates, times and weights in queries."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

from incluster import Engine, InputError

NEW_YEAR = datetime(2026, 1, 1, tzinfo=UTC)


def query_values(engine, cypher, /, **params):
    return [value for row in engine.query(cypher, **params) for value in row.values()]


@pytest.fixture(scope="module")
def timed_engine():
    with Engine(eps=1.5, threads=1) as engine:
        times = [NEW_YEAR + timedelta(microseconds=offset) for offset in (-1, 0, 1)]
        engine.insert_many(range(4), times=[*times, None], attrs=[{"due": NEW_YEAR}] * 4)
        yield engine


def test_coordinates_are_loaded_only_while_queries_read_them():
    with Engine(threads=1) as engine:
        engine.insert_many(pd.DataFrame({"lat": [1.5, 2.5], "Lon": [3.0, 4.0]}))
        assert query_values(engine, "MATCH (p {key: 0}) RETURN p") == [{"key": 0}]
        assert not engine._query_runner._replication.planner._axes
        cypher = "MATCH (p) WHERE p.lat > 2 RETURN p.lon, p.coordinates, p ORDER BY p.key"
        assert query_values(engine, cypher) == [4.0, [2.5, 4.0], {"key": 1}]
        engine.upsert([7, 8], key=1)
        assert query_values(engine, cypher) == [8.0, [7.0, 8.0], {"key": 1}]
        engine.insert_many(np.full((40, 2), 0.1))
        assert query_values(engine, "MATCH (p {key: 41}) RETURN p.coordinates[2]") == [0.1]
        assert engine._query_runner.load_count == 2
        assert query_values(engine, "MATCH (p {key: 0}) RETURN p.*") == [0]
        assert not engine._query_runner._replication.planner._axes


def test_attribute_keeps_its_name_when_a_coordinate_has_the_same():
    with Engine(threads=1) as engine:
        engine.insert_many(pd.DataFrame({"x": [1.0], "key": [2.0]}), attrs=[{"x": "a", "coordinates": "b"}])
        cypher = "MATCH (p) RETURN p.x, p.coordinates, p.point_x, p.point_key, p.point_coordinates"
        assert query_values(engine, cypher) == ["a", "b", 1.0, 2.0, [1.0, 2.0]]


def test_coordinates_of_an_empty_engine_and_of_hashes():
    with Engine(metric="bit_hamming", threads=1) as engine:
        cypher = "MATCH (p) RETURN p.coordinates ORDER BY p.key"
        assert query_values(engine, cypher) == []
        engine.insert(2**64 - 1)
        assert query_values(engine, cypher) == [[2**64 - 1]]
        engine.insert(5)
        assert query_values(engine, cypher) == [[2**64 - 1], [5]]


@pytest.mark.parametrize(
    ("clauses", "expected"),
    [
        ("WHERE p.time > timestamp('2026-01-01')", [2]),
        ("WHERE date('2026-01-01') <= p.time", [1, 2]),
        ("WHERE p.time = $moment", [2]),
        ("WHERE p.time IN [$moment]", [2]),
        ("WHERE p.`TIME` < $day", [0]),
        ("WHERE p.time <> p.due AND p.absent IS NULL", [0, 2]),
        ("WHERE p.time >= $day AND p.time > 1767225600", [2]),
        ("WHERE p.time > current_timestamp() - interval('300 years')", [0, 1, 2]),
        ("WITH p, $moment AS t MATCH (p)-[:NEAR]->(q) WHERE q.time = t AND p.time < q.time", [1]),
        ("MATCH (p)-[:NEAR]->(q) WHERE q.time - p.time < 60 AND p.time >= $day", [1]),
        ("MATCH (p)-[:NEAR]->(q) WHERE q.time < p.time + 60 AND p.time >= $day", [1]),
        ("WHERE p.time >= '2026-01-01'", [1, 2]),
        ("WHERE p.time = '2026-01-01T02:00:00.000001+02:00'", [2]),
        ("WHERE p.time = timestamp('2025-12-31T21:30:00-02:30')", [1]),
        ("WHERE p.time = timestamp($text)", [1]),
        ("WHERE p.time = timestamp($absent)", []),
        ("WHERE p.time IN [$day]", [1]),
        ('WHERE p.time = timestamp($moment) AND size("timestamp($text)") = 16', [2]),
    ],
)
def test_time_compares_with_dates_and_numbers(timed_engine, clauses, expected):
    moment = datetime(2026, 1, 1, 2, 0, 0, 1, timezone(timedelta(hours=2)))
    parameters = {"moment": moment, "day": date(2026, 1, 1), "text": "2026-01-01T02:00:00+02:00", "absent": None}
    cypher = f"MATCH (p) {clauses} RETURN p.key ORDER BY p.key"
    for _ in range(2):
        assert query_values(timed_engine, cypher, **parameters) == expected


def test_time_stays_in_seconds_for_each_parameter_type(timed_engine):
    seconds = NEW_YEAR.timestamp()
    for value in "2026-01-01T00:00:00Z", NEW_YEAR, seconds, np.datetime64("2026-01-01"), pd.Timestamp(NEW_YEAR):
        assert query_values(timed_engine, "MATCH (p) WHERE p.time = $t RETURN p.time", t=value) == [seconds]
    with pytest.raises(InputError, match="Cannot compare types INT64 and TIMESTAMP"):
        timed_engine.query("MATCH (p) WHERE p.time > 0 AND p.key > $t RETURN p", t=NEW_YEAR)


@pytest.mark.parametrize(
    "clauses", ["WITH p.time AS t WHERE t > $t", "MATCH (p {time: $t})", "WHERE p.time + interval('1 day') > $t"]
)
def test_time_in_seconds_gets_a_conversion_hint(timed_engine, clauses):
    with pytest.raises(InputError, match=r"to_timestamp\(p\.time\)"):
        timed_engine.query(f"MATCH (p) {clauses} RETURN 1", t=NEW_YEAR)


def test_weights_are_a_column_while_a_point_has_one(tmp_path):
    with Engine(eps=1, threads=1) as engine:
        engine.insert_many([0, 1], weights=[1, 2.5], attrs=[{"weight": "light"}, None])
        assert query_values(engine, "MATCH (p) RETURN sum(p.weight), min(p.attr_weight)") == [3.5, "light"]
        engine.export(tmp_path / "g.csv")
        assert pd.read_csv(tmp_path / "g.nodes.csv")["weight"].tolist() == [1, 2.5]
        engine.remove(1)
        assert query_values(engine, "MATCH (p) RETURN p.weight") == ["light"]
