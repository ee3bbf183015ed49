"""Cypher, export and the live NetworkX graph against a plain NetworkX graph; and Dask against one engine."""

from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.array
import networkx as nx
import numpy as np
from pyarrow import csv, parquet

from benchmarks.harness import Job, Result, time_alternately, time_each
from benchmarks.inputs import INPUTS, format_count
from incluster import Engine, distributed

TWO_HOP_QUERY = "MATCH (:Point {key: $key})-[:NEAR]-()-[:NEAR]-(q) RETURN count(DISTINCT q.key) AS n"
SHARD_COUNT = 8


def compute_eps(size):
    """Return the `eps` that gives `size` points in the unit square a mean degree of 10."""
    return (10 / np.pi / size) ** 0.5


@cache
def load_engine(size, threads):
    engine = Engine(compute_eps(size), threads=threads)
    engine.insert_many(INPUTS["U2"](size))
    engine.components()
    return engine


def build_networkx_graph(engine):
    matrix = engine.adjacency().tocoo()
    keys, is_upper = np.array(engine.keys()), matrix.row < matrix.col
    graph = nx.empty_graph(engine.keys())
    endpoints = keys[matrix.row[is_upper]].tolist(), keys[matrix.col[is_upper]].tolist()
    graph.add_weighted_edges_from(zip(*endpoints, matrix.data[is_upper].tolist(), strict=True))
    return graph


def count_two_hops_with_cypher(engine, key):
    return engine.query(TWO_HOP_QUERY, key=key)[0]["n"]


def count_two_hops_with_networkx(graph, key):
    return len({second_neighbor for neighbor in graph[key] for second_neighbor in graph[neighbor]})


def measure_load(table, size, threads):
    """Measure the first query, which loads the replica."""
    engine = load_engine(size, threads)
    engine.query("RETURN 1")  # Imports Ladybug.

    def load_and_query():
        engine._query_runner.close()
        if table == "edges":
            return count_two_hops_with_cypher(engine, 0)
        return engine.query("MATCH (p) RETURN count(*) AS n")[0]["n"]

    def rebuild_and_query():
        if table == "edges":
            return count_two_hops_with_networkx(build_networkx_graph(engine), 0)
        return len(nx.empty_graph(engine.keys()))

    times, (actual, expected) = time_alternately(load_and_query, rebuild_and_query)
    assert actual == expected
    return Result(*times)


def measure_write_and_query(view, size, threads):
    """Measure a step of a sliding window and a query on the new point, against the first query."""
    points = INPUTS["U2"](size + 1000)
    with Engine(compute_eps(size), window=size, threads=threads) as engine:
        engine.insert_many(points[:size])
        clustering = view and getattr(engine, view)()
        column = {"components": "cluster", "dbscan": "dbscan_5", None: "key"}[view]
        cypher = f"MATCH (:Point {{key: $key}})-[:NEAR]-(q) RETURN q.key AS key, q.{column} AS value"
        count_two_hops_with_cypher(load_engine(1000, threads), 0)  # Imports Ladybug.
        load_time = time_each(lambda key: engine.query(cypher, key=key), [0])[0]
        times = time_each(lambda point: engine.query(cypher, key=engine.insert(point)), points[size:])
        for key in engine.keys()[-100:]:
            expected = {
                neighbor: clustering.label(neighbor) if view else neighbor for neighbor in engine.neighbors(key)
            }
            assert {row["key"]: row["value"] for row in engine.query(cypher, key=key)} == expected
    return Result(times, load_time)


def measure_two_hops(interface, size, threads):
    engine, keys = load_engine(size, threads), range(1000)
    if interface == "Cypher":
        query = partial(count_two_hops_with_cypher, engine)
    else:
        query = partial(count_two_hops_with_networkx, engine.graph)
    peer_query = partial(count_two_hops_with_networkx, build_networkx_graph(engine))
    assert [*map(query, keys)] == [*map(peer_query, keys)]
    return Result(time_each(query, keys), time_each(peer_query, keys).mean())


def measure_export(suffix, size, threads):
    engine = load_engine(size, threads)
    graph = build_networkx_graph(engine)
    with TemporaryDirectory() as directory:
        output_path, peer_path = Path(directory, f"graph.{suffix}"), Path(directory, "peer")
        write = nx.write_graphml if suffix == "graphml" else nx.write_weighted_edgelist
        times, _ = time_alternately(partial(engine.export, output_path), partial(write, graph, peer_path))
        if suffix == "graphml":
            edge_count = output_path.read_bytes().count(b"<edge ")
        else:
            read_table = csv.read_csv if suffix == "csv" else parquet.read_table
            edge_count = len(read_table(output_path.with_stem("graph.edges")))
    assert edge_count == graph.number_of_edges()
    return Result(*times)


def measure_dask(view, input_name, size, threads):
    """Dask uses as many threads as the engine, so that the ratio is the overhead of sharding."""
    points, eps = INPUTS[input_name](size), compute_eps(size) if view == "components" else None
    array = dask.array.from_array(points, chunks=(size // SHARD_COUNT, -1))

    def run_dask():
        with dask.config.set(scheduler="threads", num_workers=threads):
            return distributed.components(array, eps) if eps else distributed.single_linkage(array)

    def run_engine():
        engine = Engine(eps, threads=threads)
        engine.insert_many(points)
        return engine.components().labels() if eps else engine.linkage("single").matrix()

    times, results = time_alternately(run_dask, run_engine)
    np.testing.assert_array_equal(*results)
    return Result(*times)


def list_jobs():
    for size in 1000, 100_000:
        input_label = f"U2 {format_count(size)}"
        for table in "points", "edges":
            run = partial(measure_load, table, size)
            yield Job(f"Cypher, load {table}, {input_label}", "building an nx.Graph", None, run)
        for view in None, "components", "dbscan":
            title = f"Cypher, write and query, {view or 'no view'}, {input_label}"
            target = 200 if size == 100_000 else None
            yield Job(title, "the first, full load", target, partial(measure_write_and_query, view, size))
        for interface in "Cypher", "engine.graph":
            run = partial(measure_two_hops, interface, size)
            yield Job(f"{interface}, two hops, {input_label}", "a built nx.Graph", None, run)
        for suffix in "parquet", "csv", "graphml":
            peer = "nx.write_graphml" if suffix == "graphml" else "nx.write_weighted_edgelist"
            yield Job(f"export, {suffix}, {input_label}", peer, None, partial(measure_export, suffix, size))
    for view in "components", "single":
        for name, size in ("U2", 100_000), ("U2", 1_000_000), ("U2 sorted", 1_000_000):
            title = f"Dask, {view}, {name} {format_count(size)} in {SHARD_COUNT} shards"
            yield Job(title, "one engine", None, partial(measure_dask, view, name, size))
