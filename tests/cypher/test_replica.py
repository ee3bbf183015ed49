"""The work that keeps the replica up to date, and its behavior under failures and concurrency."""

import gc
import itertools
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from incluster import Engine, LimitError
from incluster.cypher import ladybug_database
from incluster.cypher.ladybug_database import LadybugDatabase
from incluster.cypher.statement import parse_statement
from tests.interrupts import interrupt_at_line

COUNT_QUERY = "MATCH (p) RETURN count(*) AS n"
EDGE_QUERY = "MATCH (a)-[:NEAR]->(b) RETURN a.key AS a, b.key AS b, b.cluster AS id ORDER BY a, b"


@pytest.fixture
def engine():
    with Engine(eps=1.5, threads=1) as engine:
        engine.insert_many(range(100))
        yield engine


@pytest.fixture
def updates(monkeypatch):
    """The updates that reach any database."""
    updates, apply_update = [], LadybugDatabase.apply_update

    def record_update(database, update):
        updates.append(update)
        apply_update(database, update)

    monkeypatch.setattr(LadybugDatabase, "apply_update", record_update)
    return updates


def list_expected_edges(engine):
    components, keys = engine.components(), engine.keys()
    pairs = sorted((a, b) for b in keys for a in engine.neighbors(b) if keys.index(a) < keys.index(b))
    return [{"a": a, "b": b, "id": components.label(b)} for a, b in pairs]


def test_update_has_only_the_changed_points_edges_and_ids(engine, updates, monkeypatch):
    components = engine.components()
    engine.query(EDGE_QUERY)
    engine.upsert(-1, key=97)
    expected = list_expected_edges(engine)
    monkeypatch.setattr(type(components), "labels", None)
    assert engine.query(EDGE_QUERY) == expected
    update = updates[-1]
    assert update.removed_keys == update.added_points["key"].values == [97]
    assert sorted(update.changed_values["cluster"]["key"].values) == [98, 99]
    assert update.added_edges["NEAR"]["source"].values == [0]
    assert not update.replaced_tables


def test_points_that_stay_in_a_renamed_group_get_its_new_id():
    with Engine(eps=1.5, threads=1) as engine:
        engine.insert_many([0, 1, 2, 4, 4, 4, 4, 4])
        components = engine.components()
        for write in lambda: None, lambda: engine.insert(3, key=8), lambda: engine.remove(8):
            write()
            rows = engine.query("MATCH (p) RETURN p.cluster AS id ORDER BY p.key")
            assert [row["id"] for row in rows] == components.labels().tolist()
        assert engine._query_runner.load_count == 1


def test_views_that_report_no_changes_are_refreshed_only_when_read(engine, updates):
    dbscan, _ = engine.dbscan(3), engine.linkage("single")
    engine.query("MATCH (p)-[e]->() RETURN p, e")
    engine.remove(1)
    engine.query("MATCH (p)-[:NEAR]-() RETURN p.dbscan_3")
    assert updates[-1].changed_values.keys() == {"dbscan_3"}
    assert not updates[-1].replaced_tables
    rows = engine.query("MATCH (p) RETURN p.dbscan_3_core AS core ORDER BY p.key")
    assert [row["core"] for row in rows] == dbscan.get_core_mask().tolist()
    assert updates[-1].changed_values["dbscan_3_core"]["key"].values == [2]
    assert engine.query("MATCH ()-[e:SPANNING]->() RETURN max(e.distance) AS d") == [{"d": 2.0}]
    assert updates[-1].replaced_tables.keys() == {"SPANNING"}
    assert engine.query("MATCH ({key: 0})-[e]->() RETURN label(e)") == [{"label(e)": "SPANNING"}]
    assert engine._query_runner.load_count == 1


def test_ids_of_many_points_are_set_only_when_read(updates):
    with Engine(eps=1.5, threads=1) as engine:
        engine.insert_many(range(600))
        components = engine.components()
        engine.query(COUNT_QUERY)
        engine.remove(300)
        engine.query(COUNT_QUERY)
        assert not updates[-1].changed_values
        rows = engine.query("MATCH (p) RETURN p.cluster AS id, count(*) AS n")
        assert {row["id"]: row["n"] for row in rows} == components.sizes()
        assert engine._query_runner.load_count == 1


def test_attribute_appears_and_disappears_without_a_reload(engine):
    cypher = "MATCH (p) WHERE p.mag > 1 RETURN p.key AS key"
    assert engine.query(cypher) == []
    engine.insert(-5, key=-5, attrs={"mag": 2.5})
    assert engine.query(cypher) == [{"key": -5}]
    engine.remove(-5)
    assert engine.query("MATCH (p {key: 0}) RETURN p") == [{"p": {"key": 0, "cluster": 0}}]
    assert engine._query_runner.load_count == 1


def test_empty_list_is_visible_to_a_repeated_query(engine):
    for count in 1, 2:
        engine.insert(0, attrs={"tags": []})
        assert engine.query("MATCH (p) WHERE size(p.tags) = 0 RETURN count(*) AS n") == [{"n": count}]


def test_hop_limit_grows_with_the_graph():
    with Engine(eps=1.5, threads=1) as engine:
        for start in 0, 10:
            engine.insert_many(range(start, 10 + 5 * start))
            cypher = "MATCH ({key: 0})-[e:NEAR* SHORTEST]-() RETURN max(length(e)) AS n"
            assert engine.query(cypher) == [{"n": len(engine) - 1}]
        assert engine._query_runner.load_count == 1


def test_edges_beyond_max_edges_are_not_added():
    with Engine(eps=1, max_edges=20, threads=1) as engine:
        engine.insert_many([0, 0])
        assert len(engine.query(EDGE_QUERY)) == 1
        keys = engine.insert_many([0] * 8)
        assert engine.query(COUNT_QUERY) == [{"n": 10}]
        with pytest.raises(LimitError, match="max_edges"):
            engine.query(EDGE_QUERY)
        engine.remove_many(keys[1:])
        assert len(engine.query(EDGE_QUERY)) == 3


def test_long_backlog_detaches_from_the_engine(engine):
    engine.query(COUNT_QUERY)
    assert engine._session.deferred_listeners
    for index in range(200):
        engine.insert(index)
    assert not engine._session.deferred_listeners
    assert engine.query(COUNT_QUERY) == [{"n": 300}]
    assert engine._query_runner.load_count == 2


def test_deleted_nodes_are_reclaimed_by_a_reload(engine, monkeypatch):
    monkeypatch.setattr(ladybug_database, "_EMPTY_DATABASE_BYTES", 0)
    for _ in range(30):
        engine.upsert(0, key=0)
        assert engine.query(COUNT_QUERY) == [{"n": 100}]
    assert 2 <= engine._query_runner.load_count <= 4
    assert len(engine._query_runner._replication.planner.nodes.keys) < 120


def test_queried_engine_is_freed_without_garbage_collection(request):
    request.addfinalizer(gc.enable)
    gc.disable()
    engine = Engine(eps=1.5)
    engine.insert(0)
    engine.components()
    engine.query(EDGE_QUERY)
    store = weakref.ref(engine.store)
    del engine
    assert store() is None


def test_failed_update_causes_a_reload(engine, monkeypatch):
    engine.components()
    engine.query(EDGE_QUERY)
    engine.upsert(50.5, key=0)
    with monkeypatch.context() as patch:
        patch.setattr(LadybugDatabase, "_add_edges", lambda *_: np.empty(2**60, np.uint8))
        with pytest.raises(MemoryError):
            engine.query(EDGE_QUERY)
    assert engine.query(EDGE_QUERY) == list_expected_edges(engine)
    assert engine._query_runner.load_count == 2


def is_in_cypher_package(frame):
    return "cypher" in frame.f_globals["__name__"]


def test_interrupted_commit_is_recorded():
    with Engine(eps=1.5, window=4, threads=1) as engine:
        engine.insert_many(range(4), list("abcd"))
        engine.components()
        engine.query(EDGE_QUERY)
        for line in itertools.count():
            was_reached = interrupt_at_line(
                line, lambda line=line: engine.insert(line % 5, key=f"k{line}"), is_eligible=is_in_cypher_package
            )
            assert engine.query(EDGE_QUERY) == list_expected_edges(engine)
            if not was_reached:
                break
        assert line > 10
        assert engine._query_runner.load_count == 1


def test_repeated_commit_does_not_record_a_released_code_as_a_key():
    def is_eligible(frame):
        return frame.f_code.co_name == "commit_changes" and frame.f_back.f_code.co_name == "_commit_write"

    with Engine(eps=1.5, threads=1) as engine:
        engine.components()
        engine.insert_many([*range(20)], [*map(str, range(20))])  # Their codes are -2, -3, ...
        engine.insert_many([*range(20)], [*range(-2, -22, -1)])
        cypher = "MATCH (a)-[:NEAR]->(b) RETURN a.key AS a, b.key AS b"
        engine.query(cypher)
        for line in itertools.count():
            if not interrupt_at_line(line, lambda line=line: engine.remove(str(line)), is_eligible=is_eligible):
                break
        keys, rows = engine.keys(), engine.query(cypher)
        assert line > 3
        assert len(rows) == engine.edge_count
        assert all(keys.index(row["a"]) < keys.index(row["b"]) for row in rows)


def test_ids_are_correct_after_a_failed_commit_renumbers_the_groups(monkeypatch):
    with Engine(eps=1.5, threads=1) as engine:
        engine.insert_many([0, 1, 2, 4, 4, 4, 4, 4, 10, 20, 30, 40])
        components, failing_view = engine.components(), engine.linkage("single")
        cypher = "MATCH (p) RETURN p.cluster AS id ORDER BY p.key"
        engine.query(cypher)
        engine.insert(3)
        with monkeypatch.context() as patch:
            patch.setattr(failing_view, "apply_commit", lambda: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                engine.remove(0)
        assert [row["id"] for row in engine.query(cypher)] == components.labels().tolist()
        engine.remove(12)
        assert [row["id"] for row in engine.query(cypher)] == components.labels().tolist()
        assert engine._query_runner.load_count == 1


def test_interrupted_query_leaves_a_correct_replica():
    def is_eligible(frame):
        return frame.f_code.co_name in ("_submit_query", "_apply_written_keys", "pop_update", "_wait_for_result")

    with Engine(eps=1.5, window=4, threads=1) as engine:
        engine.components()
        engine.insert_many(range(4))
        engine.query(EDGE_QUERY)
        for line in itertools.count(step=4):
            engine.insert(line % 5)
            was_reached = interrupt_at_line(line, lambda: engine.query(EDGE_QUERY), is_eligible=is_eligible)
            assert engine.query(EDGE_QUERY) == list_expected_edges(engine)
            if not was_reached:
                break
        assert 1 < engine._query_runner.load_count <= line // 4


def test_other_threads_write_during_a_query_which_sees_its_own_commit(engine, monkeypatch):
    has_started, has_written, execute_query = threading.Event(), threading.Event(), LadybugDatabase.execute_query

    def execute_after_write(*arguments):
        has_started.set()
        assert has_written.wait(60)
        return execute_query(*arguments)

    monkeypatch.setattr(LadybugDatabase, "execute_query", execute_after_write)
    with ThreadPoolExecutor(1) as pool:
        first_result = pool.submit(engine.query, COUNT_QUERY)
        assert has_started.wait(60)
        with engine.locked():
            engine.insert(-1)
            has_written.set()
            assert engine.query(COUNT_QUERY) == [{"n": 101}]
        assert first_result.result() == [{"n": 100}]


@pytest.mark.parametrize(
    ("cypher", "is_expected"),
    [
        ("MATCH (p) RETURN p", True),
        ("MATCH (p) RETURN (p)", True),
        ("MATCH (p) RETURN 1, (p)", True),
        ("MATCH (p) RETURN *", True),
        ("MATCH (p) RETURN p.*", True),
        ("MATCH (p:Point) RETURN collect(p)", True),
        ("MATCH (`a b`) RETURN CAST(`a b` AS STRING)", True),
        ("MATCH r = ()-[:NEAR]-() RETURN nodes(r)", True),
        ("MATCH ()-[e:NEAR*2]-() RETURN [e]", True),
        ("MATCH (p) RETURN p.`Cluster`", True),
        ("MATCH (p {cluster: 1}) RETURN count(*)", True),
        ("MATCH (p) RETURN p.key AS cluster, count(p)", False),
        ("MATCH (a {key: $a})-[e:NEAR]-(b)<-[f]-(c) RETURN count(DISTINCT c), sum(e.distance)", False),
        ("MATCH r = (a)-[e:NEAR* SHORTEST]->(b) RETURN length(r), b.key", False),
    ],
)
def test_read_set_includes_each_property_that_may_be_read(cypher, is_expected):
    assert parse_statement(cypher).read_set.includes_property("cluster") == is_expected


@pytest.mark.parametrize(
    ("pattern", "is_expected"),
    [
        *((pattern, True) for pattern in ("--()", "<-[e]-()", "-[*]-()", "-[:NEAR|spanning]-()", "-[:NEAR]-()-->()")),
        *((pattern, False) for pattern in ("", "-[:NEAR]-()", "<-[e:NEAR*]-()")),
    ],
)
def test_read_set_includes_each_table_that_may_be_read(pattern, is_expected):
    assert parse_statement(f"MATCH (){pattern} RETURN 1").read_set.includes_table("SPANNING") == is_expected
