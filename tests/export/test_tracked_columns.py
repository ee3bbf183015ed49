"""Tracked cuts as columns of queries and exports."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from incluster import Engine, InputError, StateError
from incluster.views.cut_names import format_column_name

POINTS = np.random.default_rng(0).random((30, 2))


@pytest.fixture
def engine():
    engine = Engine(window=20)
    engine.insert_many(POINTS[:10])
    return engine


def query_column(engine, name):
    return [row["value"] for row in engine.query(f"MATCH (p) RETURN p.{name} AS value ORDER BY p.key")]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("linkage", ("single",), 8, None), "single_k8"),
        (("linkage", ("ward.D",), None, 2.0), "ward_d_h2"),
        (("linkage", ("average",), None, 0.25), "average_h0_25"),
        (("linkage", ("average",), None, 1e-16), "average_h1e_16"),
        (("linkage", ("average",), None, 1e16), "average_h1e16"),
        (("linkage", ("average",), None, np.inf), "average_hinf"),
        (("dasgupta", (2.0, 1.0, False), 3, None), "dasgupta_k3"),
        (("diana", ("mean",), 3, None), "diana_k3_split_mean"),
        (("kmeans", (5, "farthest", 1), None, None), "kmeans_k5"),
        (("kmeans", (5, "k-means++", 2), None, None), "kmeans_k5_init_k_means_n_init_2"),
        (("farthest_first", ((), None), 3, None), "farthest_first_k3"),
        (("farthest_first", ((), 3), 3, None), "heads_k3"),
        (("farthest_first", ((), 9), 3, None), "farthest_first_k3_max_k_9"),
    ],
)
def test_column_name(arguments, expected):
    assert format_column_name(*arguments) == expected


def test_start_keys_give_distinct_identifiers():
    names = {format_column_name("farthest_first", ((key,), None), 3, None) for key in ("a", "A", "é `", 1, "1")}
    assert len({name.lower() for name in names if name.isidentifier() and name.isascii()}) == 5


def test_each_cut_is_a_column_and_oldest_is_cluster(engine):
    by_count, by_height = engine.linkage().track_clusters(3), engine.linkage().track_clusters(height=0.15)
    for point in POINTS[10:]:
        engine.insert(point)
    assert query_column(engine, "cluster") == query_column(engine, "single_k3") == by_count.labels().tolist()
    assert query_column(engine, "single_h0_15") == by_height.labels().tolist() != by_count.labels().tolist()
    by_count.close()
    assert query_column(engine, "cluster") == by_height.labels().tolist()
    by_height.close()
    with pytest.raises(InputError, match="track_clusters"):
        query_column(engine, "cluster")


def test_cut_displaces_no_attribute_or_components():
    without_eps, with_eps = Engine(), Engine(eps=1.5)
    for engine in (without_eps, with_eps):
        engine.insert_many([0, 1, 5], attrs=[{"Cluster": name} for name in "abc"])
        engine.linkage().track_clusters(1)
    assert query_column(without_eps, "cluster") == ["a", "b", "c"]
    assert query_column(with_eps, "cluster") == with_eps.components().labels().tolist()


@pytest.mark.parametrize("keys", [range(3), ["a", "b", "c"]])
def test_engine_without_eps_exports_its_cuts(tmp_path, keys):
    engine = Engine()
    engine.insert_many([0, 1, 5], keys)
    labels = engine.linkage().track_clusters(2).labels().tolist()
    for suffix, read_table in ("csv", pd.read_csv), ("parquet", pd.read_parquet):
        engine.export(tmp_path / f"g.{suffix}")
        nodes, edges = (read_table(tmp_path / f"g.{name}.{suffix}") for name in ("nodes", "edges"))
        assert nodes.to_dict("list") == {"key": list(keys), "cluster": labels, "single_k2": labels}
        assert edges.to_dict("list") == {"source": [], "target": [], "distance": []}
    engine.export(tmp_path / "g.graphml")
    assert [id for _, id in nx.read_graphml(tmp_path / "g.graphml").nodes("single_k2")] == labels


def test_stats_repr_and_errors_show_call(engine):
    call, clustering = "linkage(method='single').track_clusters(k=3)", engine.linkage().track_clusters(3)
    assert call in engine.stats()["views"]
    assert repr(clustering).startswith(f"<{call}: ")
    clustering.close()
    with pytest.raises(StateError) as error:
        clustering.labels()
    assert call in str(error.value)
