"""After any sequence of operations, the incrementally updated replica equals a fresh load."""

import pickle
import random
from collections import Counter
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from uuid import UUID

import pytest
from hypothesis import settings

from incluster import Engine, StateError
from incluster.cypher import ladybug_database, update_planner
from incluster.export import graph_tables

STEP_COUNT = 3 * settings().stateful_step_count
COMMON_ATTRS = {
    "size": [0, -3, 200, 70_000, 2**40, None],
    "load": [0.5, 2, float("nan"), float("inf")],
    "name": ["", "a\0b", "[1]", "it's", "2027-01-02", "\ud800"],
    "tags": [["a"], ["b", None], [], ["[1]"]],
    "moment": [datetime(2027, 1, 1, 2, 3, 4, 5), datetime(1960, 1, 1, tzinfo=timezone(timedelta(hours=2)))],
}
RARE_VALUES = [None, True, 7, 2**60, 2**70, 1.5, "x", [], [1], [0.5, 1], [[1]], {"a": 1}, date(2027, 1, 1)]
RARE_NAMES = ["size", "rare", "Rare", "time", "cluster", "weight", "key", "coordinates"]
VIEW_OPENERS = [
    Engine.components,
    lambda engine: engine.components("complete"),
    lambda engine: engine.dbscan(3),
    lambda engine: engine.hdbscan(3),
    lambda engine: engine.linkage("single"),
    lambda engine: engine.linkage("single").track_clusters(k=3),
]
KEY_FACTORIES = {
    "int": lambda index: index - 10,
    "uuid": lambda index: UUID(int=index << 122),
    "mixed": lambda index: [index, str(index), 2**64 + index, UUID(int=index)][index % 4],
}


def read_replica(engine):
    """Return the nodes and the edges. `repr` tells 1 from 1.0 and True."""

    def query_values(pattern, expression):  # With a parameter, Ladybug reuses the plan from before the last write.
        return [row["x"] for row in engine.query(f"MATCH {pattern} WHERE $flag RETURN {expression} AS x", flag=True)]

    nodes = {node["key"]: node for node in query_values("(p)", "p")}
    edges = Counter(map(repr, query_values("()-[e]->()", "e")))
    assert query_values("(p)", "count(*)") == [len(nodes)]
    assert query_values("(a)-[e]-(b)", "count(*)") == [2 * edges.total()]
    return {key: repr(sorted(node.items())) for key, node in nodes.items()}, edges


def read_engine(engine):
    """Return what `read_replica` should, from the tables of an export."""
    keys, session = engine.keys(), engine._session
    columns = {
        name: column.to_arrow().to_pylist() for name, column in graph_tables.build_point_columns(session).items()
    }
    nodes = {
        key: repr(sorted([("key", key), *((name, values[index]) for name, values in columns.items())]))
        for index, key in enumerate(keys)
    }
    edges = Counter()
    for label, build_table in graph_tables.get_edge_table_builders(session).items():
        for source, target, distance in zip(
            *(table := build_table())[:2], table.columns["distance"].to_list(), strict=True
        ):
            edges[repr({"type": label, "source": keys[source], "target": keys[target], "distance": distance})] += 1
    return nodes, edges


class ReplicaMachine:
    def __init__(self, seed, key_kind):
        self.random, self.create_key = random.Random(seed), KEY_FACTORIES[key_kind]
        self.engine = Engine(eps=1.5, window=40, max_age=80, threads=1)
        self.views, self.now = [self.engine.components(), VIEW_OPENERS[seed + 2](self.engine)], 0
        self.incremental_count = 0
        for _ in range(30):
            self.upsert_point()

    def create_point(self):
        return [self.random.randrange(12) for _ in range(2)]

    def create_time(self):
        self.now += 1
        return datetime.fromtimestamp(self.now, UTC)

    def create_attrs(self):
        return {name: self.random.choice(values) for name, values in COMMON_ATTRS.items() if self.random.random() < 0.8}

    def upsert_point(self, **options):
        key = self.create_key(self.random.randrange(60))
        self.engine.upsert(
            self.create_point(), key, time=self.create_time(), **{"attrs": self.create_attrs()} | options
        )
        return key

    def upsert_rare_attribute(self):
        key = self.upsert_point(attrs={self.random.choice(RARE_NAMES): self.random.choice(RARE_VALUES)})
        if self.random.random() < 0.5:
            self.check_replica()
            self.engine.remove(key)

    def upsert_weighted_point(self):
        self.upsert_point(weight=3)

    def insert_batch(self):
        keys = [self.create_key(index) for index in self.random.sample(range(60), 8)]
        points, times, attrs = zip(
            *((self.create_point(), self.create_time(), self.create_attrs()) for _ in keys), strict=True
        )
        self.engine.insert_many(points, keys, times=times, attrs=attrs, on_conflict="replace")

    def remove_point(self):
        self.engine.remove_many(self.random.sample(self.engine.keys(), min(len(self.engine), 1)))

    def expire_points(self):
        self.now += 10
        self.engine.advance(self.create_time())

    def run_transaction(self):
        with suppress(ZeroDivisionError), self.engine.transaction():
            self.engine.remove(self.upsert_point())
            with suppress(ZeroDivisionError), self.engine.transaction():
                self.remove_point()
                self.upsert_point()
                raise ZeroDivisionError
            with pytest.raises(StateError, match="transaction"):
                self.engine.query("MATCH (p) RETURN p")
            self.upsert_point()
            if self.random.random() < 0.5:
                raise ZeroDivisionError

    def probe_point(self):
        for view in self.views:
            if view.spec.name == "components":
                view.probe(self.create_point())

    def run_partial_query(self):
        """Leave the columns and tables that the query does not read stale."""
        key = self.upsert_point()
        rows = self.engine.query("MATCH ({key: $key})-[:NEAR]-(q) WHERE q.absent IS NULL RETURN q.key AS key", key=key)
        assert Counter(row["key"] for row in rows) == Counter(list(self.engine.neighbors(key)))

    def reload_engine(self):
        self.engine, self.views = pickle.loads(pickle.dumps((self.engine, self.views)))

    def update_settings(self):
        name, values = self.random.choice([("eps", [1.2, 1.5, 2.1]), ("window", [25, 40]), ("max_age", [60, 80])])
        self.engine.update_settings(**{name: self.random.choice(values)})

    def toggle_view(self):
        view = self.random.choice(VIEW_OPENERS)(self.engine)
        if view in self.views:
            self.views.remove(view)
            view.close()
        else:
            self.views.append(view)

    def check_replica(self):
        runner = self.engine._query_runner
        load_count = runner and runner.load_count
        assert read_replica(self.engine) == read_engine(self.engine)
        self.incremental_count += self.engine._query_runner.load_count == load_count

    def run_steps(self, step_count):
        weights = {self.upsert_point: 30, self.remove_point: 6, self.run_transaction: 6, self.run_partial_query: 6}
        weights |= {self.insert_batch: 5, self.upsert_rare_attribute: 6, self.expire_points: 3, self.probe_point: 2}
        weights |= {self.toggle_view: 3, self.update_settings: 2, self.reload_engine: 1, self.upsert_weighted_point: 1}
        for step in range(1, step_count + 1):
            self.random.choices(list(weights), list(weights.values()))[0]()
            if self.random.random() < 0.5:
                self.check_replica()
            if step % 30 == 0:
                with pickle.loads(pickle.dumps(self.engine)) as fresh_engine:
                    assert read_replica(self.engine) == read_replica(fresh_engine)


@pytest.mark.parametrize(("seed", "key_kind", "max_row_statements"), [(0, "int", 32), (1, "mixed", 32), (2, "uuid", 2)])
def test_replica_equals_a_fresh_load(seed, key_kind, max_row_statements, monkeypatch):
    monkeypatch.setattr(ladybug_database, "_MAX_ROW_STATEMENTS", max_row_statements)
    monkeypatch.setattr(update_planner, "_MIN_BACKLOG_SIZE", 24)
    machine = ReplicaMachine(seed, key_kind)
    machine.run_steps(STEP_COUNT)
    assert machine.incremental_count > STEP_COUNT // 5
