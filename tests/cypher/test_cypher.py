import gc
import multiprocessing
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta, timezone
from uuid import UUID

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from incluster import Engine, InputError, LimitError, StateError

COUNT_QUERY = "MATCH (p:Point) RETURN count(*) AS n"
KEY_FACTORIES = {
    "ints": lambda index: index - 5,
    "strs": lambda index: f"it's {index}",
    "mixed": lambda index: str(index // 2) if index % 2 else index // 2,
    "huge": lambda index: 2**64 + index,
    "uuids": lambda index: UUID(int=index << 120),
}


def query_values(engine, cypher, /, **params):
    return [value for row in engine.query(cypher, **params) for value in row.values()]


def get_database(engine):
    return engine._query_runner._replication.replica._database


def query_edges(engine, relationship):
    rows = engine.query(f"MATCH (a)-[e:{relationship}]->(b) RETURN a.key AS a, b.key AS b, e.distance AS d")
    distances = {(row["a"], row["b"]): row["d"] for row in rows}
    assert len(distances) == len(rows)
    return distances


@pytest.fixture
def engine():
    with Engine(eps=1.5) as engine:
        engine.insert_many([0, 1, 2, 10], keys=list("abcd"), attrs=[{"color": "red"}, {"load": 3}, None, None])
        yield engine


@pytest.mark.parametrize(("key_kind", "jitter"), [*((key_kind, 0) for key_kind in KEY_FACTORIES), ("ints", 0.1)])
def test_results_match_networkx_in_a_sliding_window(key_kind, jitter):
    rng = np.random.default_rng(1)
    engine = Engine(eps=1.5, window=60)
    components = engine.components()
    for start in (0, 70):
        points = rng.integers(11, size=(70, 2)) + jitter * rng.random((70, 2))
        engine.insert_many(points, [KEY_FACTORIES[key_kind](index) for index in range(start, start + 70)])
        graph, keys = engine.graph.copy(), engine.keys()
        near_edges = query_edges(engine, "NEAR")
        assert len(near_edges) == graph.number_of_edges()
        assert all(graph.edges[edge]["weight"] == distance for edge, distance in near_edges.items())
        assert all(keys.index(source) < keys.index(target) for source, target in near_edges)
        clusters = engine.query("MATCH (p:Point) RETURN p.cluster AS id, collect(p.key) AS keys")
        assert {frozenset(row["keys"]) for row in clusters} == set(map(frozenset, nx.connected_components(graph)))
        assert all(components.members(row["id"]) == set(row["keys"]) for row in clusters)
        degrees = engine.query("MATCH (p:Point) OPTIONAL MATCH (p)-[:NEAR]-(q) RETURN p.key AS k, count(q) AS n")
        assert {row["k"]: row["n"] for row in degrees} == dict(graph.degree)
        assert set(query_values(engine, "MATCH (p) WHERE p.key IN $keys RETURN p.key", keys=keys[:3])) == set(keys[:3])
        for key in keys[:6]:
            two_hop_query = "MATCH (:Point {key: $k})-[:NEAR]-()-[:NEAR]-(q) RETURN DISTINCT q.key"
            expected = {second_neighbor for neighbor in graph[key] for second_neighbor in graph[neighbor]}
            assert set(query_values(engine, two_hop_query, k=key)) == expected
            hop_query = "MATCH (a)-[e:NEAR* SHORTEST]-(b) WHERE a.key = $k RETURN b.key AS k, length(e) AS n"
            actual = {row["k"]: row["n"] for row in engine.query(hop_query, k=key)}
            assert {key: 0, **actual} == nx.shortest_path_length(graph, key)
            cost_query = "MATCH (a {key: $k})-[e:NEAR* WSHORTEST(distance)]-(b) RETURN b.key AS k, cost(e) AS n"
            actual = {row["k"]: row["n"] for row in engine.query(cost_query, k=key)}
            assert {**actual, key: 0} == pytest.approx(nx.shortest_path_length(graph, key, weight="weight"))


def test_path_longer_than_the_default_hop_limit_is_found():
    engine = Engine(eps=1.5)
    engine.insert_many(range(300))
    for algorithm, function in ("SHORTEST", "length"), ("ALL SHORTEST", "length"), ("WSHORTEST(distance)", "cost"):
        cypher = f"MATCH ({{key: 299}})-[e:NEAR* {algorithm}]-({{key: 0}}) RETURN {function}(e)"
        assert query_values(engine, cypher) == [299]
    assert engine.query("MATCH ({key: 0})-[:NEAR*]->(p) RETURN count(*)") == [{"count(*)": 299}]


def test_tree_relationships_exist_while_their_views_are_open():
    engine = Engine()
    keys = [KEY_FACTORIES["mixed"](index) for index in range(50)]
    engine.insert_many(np.random.default_rng(2).integers(8, size=(50, 2)), keys)
    for relationship, hint in ("NEAR", "with eps"), ("SPANNING", "linkage"), ("PARENT", "dasgupta"):
        with pytest.raises(InputError, match=hint):
            query_edges(engine, relationship)
    single_linkage, dasgupta = engine.linkage("single"), engine.dasgupta()
    engine.remove(3)
    spanning = query_edges(engine, "SPANNING")
    assert nx.is_tree(nx.Graph(list(spanning)))
    assert sorted(spanning.values()) == single_linkage.matrix()[:, 2].tolist()
    for (source, target), distance in spanning.items():
        assert np.linalg.norm(engine[source] - engine[target]) == distance
    tree = dasgupta.tree()
    assert query_edges(engine, "PARENT") == {
        (child, parent): distance for parent, child, distance in tree.edges(data="weight")
    }
    rows = engine.query("MATCH (p)-[e:PARENT]->() RETURN p.key AS key, e.level AS level, e.radius AS radius")
    assert all(tree.nodes[row.pop("key")] == row for row in rows)
    single_linkage.close()
    with pytest.raises(InputError, match="linkage"):
        query_edges(engine, "SPANNING")


def test_cluster_properties_match_view_labels():
    engine = Engine(eps=1.5)
    engine.insert_many([10, 0, 1, 2.1])
    labels_without_view = query_values(engine, "MATCH (p) RETURN p.cluster ORDER BY p.key")
    assert engine.stats()["views"] == []
    assert labels_without_view == engine.components().labels().tolist()
    complete_labels = engine.components("complete").labels().tolist()
    assert query_values(engine, "MATCH (p) RETURN p.complete_cluster ORDER BY p.key") == complete_labels
    assert complete_labels != labels_without_view


def test_results_are_builtin_values(engine):
    source = {"key": "a", "cluster": 0, "color": "red", "load": None}
    target = {"key": "b", "cluster": 0, "color": None, "load": 3}
    edge = {"type": "NEAR", "source": "a", "target": "b", "distance": 1.0}
    assert engine.query("MATCH route = (p {color: 'red'})-[e]->() RETURN p, e, route") == [
        {"p": source, "e": edge, "route": {"nodes": [source, target], "relationships": [edge]}}
    ]
    assert query_values(engine, "MATCH (p {key: 'd'}) OPTIONAL MATCH (p)-[e]->(q) RETURN e, q") == [None, None]
    assert repr(query_values(engine, "MATCH (p) RETURN sum(p.load)")) == "[3]"


def test_uuid_keys_are_native_until_another_type_arrives():
    keys = [UUID(int=2**127), UUID(int=1)]
    with Engine(eps=1.5, threads=1) as engine:
        engine.insert_many([0, 1], keys)
        assert (
            query_values(engine, "UNWIND $keys AS k MATCH (p {key: k}) RETURN p.key ORDER BY k", keys=keys)
            == keys[::-1]
        )
        with pytest.raises(InputError, match="each key is of type UUID"):
            engine.query("MATCH (p {key: $k}) RETURN p", k=str(keys[0]))
        engine.insert_many([5, 6], [1, str(keys[0])])
        assert query_values(engine, "MATCH (p) RETURN p.key ORDER BY p.key") == [str(keys[0]), 1, *keys[::-1]]
        assert query_values(engine, "MATCH ({key: $k})-[:NEAR]-(p) RETURN p.key", k=keys[0]) == keys[1:]


def test_integer_key_differs_from_its_decimal_string():
    engine = Engine(eps=1)
    keys = [1, "1", -2, "", "\ufdd01", "\ud800", "a\0", 2**200]
    engine.insert_many(range(len(keys)), keys)
    for key in keys:
        assert query_values(engine, "MATCH (p:Point {key: $k}) RETURN p.key", k=key) == [key]
    cypher = "MATCH (p {key: 1}), (q {key: '1'}) RETURN p.key, q.key, 'key: 1' AS s"
    assert query_values(engine, cypher) == [1, "1", "key: 1"]
    assert query_values(engine, "MATCH (p) WHERE p.key = -2 RETURN [p.key]") == [[-2]]
    assert query_values(engine, "MATCH (p {key: 1}), (q) WHERE q.key = p.key RETURN q.key") == [1]
    for clause in "UNWIND [1] AS k MATCH (p {key: k})", "MATCH (p) WHERE p.key IN [1]", "MATCH (p) WHERE p.key > 1":
        with pytest.raises(InputError, match="not all int or all str"):
            engine.query(f"{clause} RETURN p")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, None, np.int8(3)], [1, None, 3]),
        ([1, 2.5, np.nan], [1.0, 2.5, None]),
        ([True, np.False_, pd.NA], [True, False, None]),
        (["red", 5, True], ["red", "5", "true"]),
        (["red", np.nan, "\ud800"], ["red", None, r"\ud800"]),
        ([2**70, 1, None], [str(2**70), "1", None]),
        ([2**53 + 1, 0.5, None], [str(2**53 + 1), "0.5", None]),
        ([("a", "b"), [], {"c"}], [["a", "b"], [], ["c"]]),
        ([np.array([1, 2]), [0.5, None], None], [[1.0, 2.0], [0.5, None], None]),
        ([{"a": [1]}, [[1], 2], b"x"], ['{"a": [1]}', "[[1], 2]", "b'x'"]),
        ([[[1]], [], None], ["[[1]]", "[]", None]),
        ([date(2027, 1, 2), None, None], [date(2027, 1, 2), None, None]),
        (
            [datetime(2027, 1, 1, 2, tzinfo=timezone(timedelta(hours=2))), pd.Timestamp("2027-01-01"), pd.NaT],
            [datetime(2027, 1, 1), datetime(2027, 1, 1), None],
        ),
        ([None, None, None], [None, None, None]),
    ],
)
def test_attribute_column_has_one_type(values, expected):
    engine = Engine()
    engine.insert_many(range(3), attrs=[{"x": value} for value in values])
    assert repr(query_values(engine, "MATCH (p) RETURN p.x ORDER BY p.key")) == repr(expected)


def test_attribute_column_names_are_unique():
    injection = "x` STRING); DROP TABLE Point; //"
    column_names = {"key": "attr_attr_key", "attr_key": "attr_key", "Cluster": "attr_Cluster", "Size": "attr_Size"}
    column_names |= {"_id": "attr__id", "": "attr_", 7: "7", "a\0": r"a\x00", "*": "attr_*"}
    column_names |= {name: name for name in ("size", "time", "order", "é b", "a.b", "`", injection)}
    engine = Engine(eps=1)
    engine.insert(0, attrs={name: index for index, name in enumerate(column_names)})
    expected = {column_name: index for index, column_name in enumerate(column_names.values())}
    assert query_values(engine, "MATCH (p) RETURN p") == [{"key": 0, "cluster": 0, **expected}]


def test_times_are_seconds():
    engine = Engine(max_age=10)
    assert engine.query("MATCH (p) WHERE p.time > 5 RETURN p") == []
    engine.insert(0, time=datetime.fromtimestamp(7.5, UTC), attrs={"time": "noon"})
    assert query_values(engine, "MATCH (p) RETURN p.time, p.attr_time") == [7.5, "noon"]


def test_parameters_are_not_interpreted_as_cypher(engine):
    cypher = "MATCH (p) WHERE p.key IN $keys RETURN p.key ORDER BY p.key LIMIT $n"
    for keys in ("a", "b"), {"a", "b"}, np.array(["a", "b", "c"]):
        assert query_values(engine, cypher, keys=keys, n=np.int64(2), unused=object()) == ["a", "b"]
    assert query_values(engine, "MATCH (p {key: $cypher}) RETURN p", cypher="a'}) DETACH DELETE p //") == []
    arithmetic_query = "RETURN -$n AS a, $n * $n AS b, $n - $m AS c, '$n' AS d"
    assert query_values(engine, arithmetic_query, n=200, m=250) == [-200, 40000, -50, "$n"]
    texts = ["[1, 2]", "{a: 1}", "null", "2027-01-02"]
    assert query_values(engine, "UNWIND $texts AS text RETURN text", texts=texts) == texts


def test_plan_cache_is_bounded(engine):
    for index in range(70):
        assert query_values(engine, f"RETURN $one + {index}", one=1) == [1 + index]
    assert 0 < len(get_database(engine)._reader._pybind_implicit_prepared_cache) < 10


@pytest.mark.parametrize("point_count", [0, 1])
def test_queries_on_empty_and_single_point_engines(point_count):
    engine = Engine(eps=1)
    engine.linkage("single"), engine.dasgupta()
    engine.insert_many(range(point_count), list("a"[:point_count]))
    assert engine.query(COUNT_QUERY) == [{"n": point_count}]
    assert engine.query("MATCH (p {key: 'b'}) RETURN p.cluster") == engine.query("MATCH ()-[e]-() RETURN e") == []


def test_max_edges_applies_only_to_edge_queries():
    engine = Engine(eps=1, max_edges=100)
    engine.insert_many(np.zeros(1000))
    with pytest.raises(LimitError, match="max_edges"):
        query_edges(engine, "NEAR")
    assert engine.query(COUNT_QUERY) == [{"n": 1000}]
    for traverse_edges in nx.number_of_edges, nx.Graph.copy, nx.to_edgelist:
        with pytest.raises(LimitError, match="max_edges"):
            list(traverse_edges(engine.graph))
    assert (len(list(engine.graph)), engine.graph.degree[0]) == (1000, 999)


@pytest.mark.parametrize(
    "cypher",
    [
        "CREATE (:Point {key: 'z'})",
        "MATCH (p) SET p.color = 'blue'",
        "MATCH (p) DETACH DELETE p",
        "WITH 'z' AS k MERGE (:Point {key: k})",
        "PROFILE MATCH ()-[e]->() DELETE e",
        "DROP TABLE NEAR",
        "COMMIT",
        "RETURN 1; COMMIT",
        "CALL threads = 1",
        "COPY (MATCH (p) RETURN p.key) TO 'out.csv'",
        "PROFILE COPY (MATCH (p) RETURN p.key) TO 'out.csv'",
        "/* RETURN */ export database 'out'",
        "IMPORT DATABASE 'out'",
        "ATTACH 'out' AS other (dbtype lbug)",
        "INSTALL json FROM './'",
        "LOAD EXTENSION './out'",
        "LOAD FROM 'in.csv' RETURN *",
        "WITH 1 AS a load/**/from 'in.csv' RETURN *",
        "MATCH (p) WHERE p.load > 1e0LOAD\u180eFROM 'in.csv' RETURN *",
        "MATCH (p) LOAD WITH HEADERS (a INT64) FROM 'in.csv' RETURN a",
        "CALL read_csv_serial('in.csv') RETURN *",
        "WITH 1 AS a CALL `read_csv_serial`('in.csv') RETURN *",
    ],
)
def test_writes_and_file_access_are_rejected(engine, cypher, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text("1\n")
    whole_graph_query = "MATCH (p) OPTIONAL MATCH (p)-[e]->() RETURN p, e ORDER BY p.key"
    before = engine.query(whole_graph_query)
    with pytest.raises(InputError, match="nope"):
        engine.query("RETURN nope")  # This ends Ladybug's transaction.
    engine.query("RETURN $one", one=1)
    with pytest.raises(InputError, match=r"read-only|one statement"):
        engine.query(cypher)
    assert engine.query(whole_graph_query) == before
    assert [file.name for file in tmp_path.iterdir()] == ["in.csv"]


def test_forbidden_keywords_are_allowed_in_names_strings_and_comments(engine):
    engine.upsert(0, "a", attrs={"call": True, "copy": "; LOAD FROM $x //"})
    cypher = """\ufeff// it's CREATE; $y
        MATCH (p) WHERE p.call AND (p.load IS NULL) /** "COPY **/
        AND p.`copy` = '; LOAD FROM $x //' RETURN p.key;
    """
    assert query_values(engine, cypher) == ["a"]
    assert query_values(engine, "CALL show_tables() RETURN name ORDER BY name") == ["NEAR", "Point"]


@pytest.mark.parametrize(
    ("cypher", "params", "message"),
    [
        (None, {}, "must be a str"),
        (" ", {}, "empty"),
        ("MATCH (p RETURN p", {}, "Parser"),
        ("MATCH (p) RETURN p.complete_cluster", {}, "Open the view first"),
        ("MATCH (p {key: $k}) RETURN p", {}, r"\$k"),
        ("MATCH r = shortestPath((a)-[*]-(b)) RETURN r", {}, "SHORTEST"),
        ("RETURN $k", {"k": object()}, "parameter type"),
        ("RETURN $k", {"k": 2**70}, "64 bits"),
        ("RETURN 1 AS a, 2 AS a", {}, "two columns"),
        ("RETURN 'to_json($k)', $k", {"k": "1"}, "to_json"),
    ],
)
def test_invalid_query_error_names_the_cause(engine, cypher, params, message):
    with pytest.raises(InputError, match=message):
        engine.query(cypher, **params)
    assert engine.query(COUNT_QUERY) == [{"n": 4}]


def test_import_error_names_the_cypher_extra(engine, monkeypatch):
    monkeypatch.setitem(sys.modules, "ladybug", None)
    for module in "query_runner", "query_execution", "replica", "ladybug_database":
        monkeypatch.delitem(sys.modules, f"incluster.cypher.{module}", raising=False)
    with pytest.raises(ImportError, match=r"incluster\[cypher\]"):
        engine.query(COUNT_QUERY)


def test_replica_is_reloaded_only_after_a_change_of_views_and_freed_on_close(engine):
    engine.query(COUNT_QUERY)
    query_edges(engine, "NEAR")
    engine.neighbors("a")
    engine.farthest_first()
    engine.query(COUNT_QUERY)
    assert engine._query_runner.load_count == 1
    first_database = weakref.ref(get_database(engine))
    with engine.transaction():
        engine.insert(5)
        with pytest.raises(StateError, match="transaction"):
            engine.query(COUNT_QUERY)
    assert engine.query(COUNT_QUERY) == [{"n": 5}]
    engine.components()
    engine.query(COUNT_QUERY)
    engine.components().close()
    engine.components()
    engine.query(COUNT_QUERY)
    assert engine._query_runner.load_count == 3
    last_database = weakref.ref(get_database(engine))
    engine.close()
    gc.collect()
    assert first_database() is last_database() is None


def test_many_engines_can_be_queried_at_once():
    engines = [Engine(threads=1) for _ in range(20)]
    assert [engine.query(COUNT_QUERY) for engine in engines] == [[{"n": 0}]] * 20


ADDRESS_LIMIT_SCRIPT = """
import resource, sys
import incluster, incluster.cypher.query_runner

engine = incluster.Engine(threads=1)
engine.insert_many([0, 1])
with open("/proc/self/statm") as statm:
    limit = int(statm.read().split()[0]) * resource.getpagesize() + int(sys.argv[1])
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
try:
    print(engine.query("MATCH (p) RETURN count(*) AS n"))
except incluster.LimitError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
@pytest.mark.parametrize(("headroom_bytes", "expected_output"), [(3 * 2**30, "[{'n': 2}]"), (2**26, "ulimit -v")])
def test_query_under_address_space_limit_succeeds_or_names_the_limit(headroom_bytes, expected_output):
    command = [sys.executable, "-c", ADDRESS_LIMIT_SCRIPT, str(headroom_bytes)]
    assert expected_output in subprocess.check_output(command, text=True)


def test_replica_larger_than_the_buffer_pool_raises_limit_error(monkeypatch):
    engine = Engine(eps=1.5)
    engine.insert_many(range(100_000))
    with monkeypatch.context() as patch:
        patch.setattr("incluster.cypher.ladybug_database._compute_memory_limits", lambda: (2**22, 2**30))
        with pytest.raises(LimitError, match=r"too little memory.*pool is full"):
            engine.query(COUNT_QUERY)
    assert engine.query(COUNT_QUERY) == [{"n": 100_000}]


def test_concurrent_writes_and_queries():
    engine = Engine(eps=1.5)

    def insert_and_query(index):
        engine.insert(index, key=index)
        return query_values(engine, "MATCH (p {key: $k}) RETURN p.key", k=index)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(insert_and_query, range(6))) == [[index] for index in range(6)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_queries_its_own_engine(engine):
    def run_in_child():
        assert engine.query(COUNT_QUERY) == [{"n": 4}]
        engine.remove("b")
        assert query_edges(engine, "NEAR") == {}
        engine.close()
        gc.collect()

    before = query_edges(engine, "NEAR")
    process = multiprocessing.get_context("fork").Process(target=run_in_child, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0
    assert query_edges(engine, "NEAR") == before


def test_keyboard_interrupt_stops_a_long_query(request):
    request.addfinalizer(lambda: signal.siginterrupt(signal.SIGINT, True))
    signal.siginterrupt(signal.SIGINT, False)  # As importing Polars does.
    engine = Engine()
    engine.insert_many(range(3000))
    engine.query(COUNT_QUERY)
    threading.Timer(0.2, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        engine.query("MATCH (a), (b), (c), (d) WHERE a.key + b.key + c.key + d.key < 0 RETURN count(*)")
    assert engine.query(COUNT_QUERY) == [{"n": 3000}]


@pytest.mark.parametrize(("keys", "operand"), [(["007", "7"], 7), ([1, 2], "1"), ([1, 2], 1.4)])
def test_key_operand_of_another_type_is_rejected(keys, operand):
    with Engine() as engine:
        assert engine.query("MATCH (p) WHERE p.key IN $keys RETURN p", keys=keys) == []
        engine.insert_many([0, 1], keys)
        for clause, value in ("= $k", operand), ("IN $k", [operand]):
            with pytest.raises(InputError, match="each key is of type"):
                engine.query(f"MATCH (p) WHERE p.key {clause} RETURN p", k=value)
