"""The files in `format1/` were written by incluster 0.1.0. They must load completely; never regenerate them."""

import math
import pickle
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import incluster
from incluster import Bar, Born, Died, Merged, Split

FIXTURE_DIRECTORY = Path(__file__).parent / "format1"
SQUARE_BAR = Bar(1.0, math.sqrt(2), ("a", "d"), ("a", "b", "d"), False)
KEYS = ["a", "b", "c", "d", 41, "copy", -5]


def load_pickle(name):
    return pickle.loads((FIXTURE_DIRECTORY / f"{name}.pickle").read_bytes())


def test_engine_keeps_points_attributes_offset_and_settings():
    engine = load_pickle("engine")
    assert engine.keys() == KEYS
    assert engine.points().tolist() == [[0, 0], [1, 0], [1, 1], [0, 1], [3, 0], [3, 0], [4.1, 0]]
    assert [engine.attrs(key) for key in "abd"] == [{"tags": ["x"], "n": 1}, {}, {"mass": 0.5}]
    assert (engine.offset, engine.edge_count) == ({"partition": 12}, 9)
    expected = {"eps": 1.5, "window": 7, "max_age": 100, "seed": 3, "max_edges": 1000, "threads": 1}
    assert expected.items() <= engine.stats()["settings"].items()
    assert engine.stats()["views"] == [
        "components('single')",
        "components('complete')",
        "linkage('single')",
        "linkage('ward')",
        "linkage('average')",
        "farthest_first(('a',), 3)",
        "dasgupta(3.0, 1.5, False)",
        "diana('mean')",
        "kmeans(2, 'k-means++', 2)",
        "persistence(1, 'rips')",
        "persistence(1, 'cech')",
    ]


def test_engine_continues_keys_ids_events_and_expiry():
    engine = load_pickle("engine")
    components = engine.components()
    assert engine.insert([20, 20], time=10) == 43
    assert engine.keys() == [*KEYS[1:], 43]
    assert components.events(after=6) == [Born(7, 4)]
    engine.advance(104.75)
    assert engine.keys() == ["d", 41, "copy", -5, 43]
    engine.verify()


def test_components_keep_ids_and_events():
    views = load_pickle("views")
    born_events = [Born(1, 0), Born(2, 1), Born(3, 2)]
    assert views["components"].labels().tolist() == [1, 1, 1, 1, 3, 3, 3]
    assert views["components"].events() == [*born_events, Merged(4, 1, (1, 2)), Split(5, 1, (1, 3)), Died(6, 0)]
    assert views["cliques"].labels().tolist() == [1, 1, 1, 1, 2, 2, 2]
    assert views["cliques"].events() == [*born_events, Died(4, 0)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("single", [2, 1.1, 1, 1, 1, 0]),
        ("ward", [5.388170464, 1.414213562, 1.270170592, 1, 1, 0]),
        ("average", [2.956181695, 1.207106781, 1.1, 1, 1, 0]),
        ("dasgupta", [3.1, 1.414213562, 1.1, 1, 1, 0]),
        ("diana", [4.220189569, 1.414213562, 1, 1, 1.1, 0]),
    ],
)
def test_hierarchies_keep_heights(name, expected):
    hierarchy = load_pickle("views")[name]
    assert hierarchy.heights() == pytest.approx(expected, rel=1e-9)
    assert hierarchy.labels(k=2).tolist() == [0, 0, 0, 0, 1, 1, 1]


def test_heads_kmeans_and_persistence_keep_results():
    views = load_pickle("views")
    assert views["heads"].order() == ["a", -5, "c"]
    assert views["kmeans"].labels().tolist() == [1, 1, 1, 1, 0, 0, 0]
    np.testing.assert_allclose(views["kmeans"].centers(), [[10.1 / 3, 0], [0.5, 0.5]])
    assert views["rips"].bars(1) == [SQUARE_BAR]
    np.testing.assert_allclose(views["cech"].diagram(1), [[1, math.sqrt(2)]])


def test_dates_keep_microseconds():
    engine = load_pickle("dated_engine")
    assert engine.neighbors("west") == {"east": pytest.approx(27.7987039)}
    assert engine.attrs("west") == {"seen": datetime(2020, 1, 1)}
    engine.insert([61, 10], "north", time=datetime(2020, 1, 1, 13, 0, 0, 250, tzinfo=UTC))
    assert engine.keys() == ["west", "east", "north"]
    engine.advance(datetime(2020, 1, 1, 13, 0, 0, 251, tzinfo=UTC))
    assert engine.keys() == ["east", "north"]


def test_empty_engine_accepts_points():
    engine = load_pickle("empty_engine")
    assert (len(engine), engine.eps) == (0, 2)
    assert engine.insert([1, 2, 3]) == 0
    assert engine.components().events() == [Born(1, 0)]


def test_engine_with_tiny_coordinates_keeps_points():
    engine = load_pickle("tiny_engine")
    assert engine.points().tolist() == (np.array([[0, 0], [1, 0], [5, 0], [5, 1]]) * 1e-200).tolist()
    assert engine.components().labels().tolist() in ([0, 0, 1, 1], [1, 1, 0, 0])  # Stored as one cluster.
    assert engine.insert([1, 1]) == 4
    engine.verify()


def test_database_with_tiny_coordinates_keeps_points_and_corrected_ids(tmp_path):
    path = shutil.copy(FIXTURE_DIRECTORY / "tiny_engine.db", tmp_path)
    with incluster.Engine.open(path) as engine:
        assert engine.points().tolist() == load_pickle("tiny_engine").points().tolist()
        assert engine.insert([1, 1]) == 4
        labels = engine.components().labels().tolist()
    assert labels in ([0, 0, 1, 1, 2], [1, 1, 0, 0, 2])
    with incluster.Engine.open(path) as engine:
        assert engine.components().labels().tolist() == labels


@pytest.mark.parametrize(
    ("name", "expected_heights", "new_point", "expected_neighbors"),
    [
        ("on_objects", [4.5, 1], [6], {2: 1}),
        ("function", [4.5, 1], [6], {2: 1}),
        ("strings", [1, 0], "y", {2: 0}),
        ("precomputed", [4.5, 1], 2, {2: 0}),
        ("minkowski", [4.5, 1], [6], {2: 1}),
        ("seuclidean", [4.5, 1], [12], {2: 1}),
    ],
)
def test_engine_keeps_metric(name, expected_heights, new_point, expected_neighbors):
    engine = load_pickle("metrics")[name]
    assert engine.components().labels().tolist() == [0, 0, 1]
    assert engine.linkage("average").heights() == pytest.approx(expected_heights)
    assert engine.neighbors(engine.insert(new_point)) == expected_neighbors
    engine.verify()


@pytest.mark.parametrize("name", ["graph", "graph_copy"])
def test_graph_keeps_nodes_and_edges(name):
    graph = load_pickle(name)
    assert dict(graph.nodes(data=True)) == {"west": {"seen": datetime(2020, 1, 1)}, "east": {}}
    assert list(graph.edges(data="weight")) == [("west", "east", pytest.approx(27.7987039))]


def test_value_types_keep_fields():
    values = load_pickle("values")
    assert values["events"] == [Born(1, 0), Merged(2, 0, (0, 1)), Split(3, 0, (0, 2)), Died(4, 2)]
    assert (type(values["bar"]), values["bar"]) == (Bar, SQUARE_BAR)
    assert values["bar_events"] == [
        incluster.BarRose(seq=1, bar=SQUARE_BAR, count=1),
        incluster.BarFell(seq=2, bar=SQUARE_BAR, count=0),
    ]
    assert values["heads_changed"] == incluster.HeadsChanged(seq=1, came=("a",), went=(4,))
    assert values["on_objects"] == incluster.OnObjects(math.dist)
    centers = values["centers"]
    assert type(centers) is incluster.Centers
    assert (centers.heads.tolist(), centers.radii.tolist()) == ([0, 2], [math.inf, 5])
    assert (centers.labels.tolist(), centers.radius) == ([0, 0, 1], 1)


def test_errors_keep_type_and_message():
    *errors, point_error = load_pickle("errors")
    names = ["InputError", "LimitError", "StateError", "StorageError", "FormatError", "VerificationError"]
    assert [(type(error), str(error)) for error in errors] == [(getattr(incluster, name), "message") for name in names]
    assert (type(point_error), point_error.row, point_error.cause) == (incluster.PointError, 3, "cause")


def test_delay_embedding_keeps_recent_samples():
    embedding = load_pickle("delay_embedding")
    assert (embedding.dim, embedding.lag) == (3, 2)
    assert embedding.extend([6, 7]).tolist() == [[2, 4, 6], [3, 5, 7]]


@pytest.mark.parametrize(
    ("name", "expected_distances", "new_row"),
    [
        ("ward", [1, 2, 5.5 * math.sqrt(2)], [[8.0]]),
        ("threshold", [1, 2, 4], [[8.0]]),
        ("frame", [1, 2, 7], pd.DataFrame({"x": [8.0]})),
        ("precomputed", [1, 2, 5.5], [[8.0, 7, 3, 1, 0]]),
        ("precomputed_partial", [1, 2, 5.5], [[8.0, 7, 3, 1, 0]]),
    ],
)
def test_clustering_estimator_continues_partial_fit(name, expected_distances, new_row):
    model = load_pickle("clustering")[name]
    assert (model.labels_.tolist(), model.n_clusters_, model.n_leaves_) == ([0, 0, 1, 1], 2, 4)
    assert model.children_.tolist() == [[0, 1], [2, 3], [4, 5]]
    assert model.distances_ == pytest.approx(expected_distances)
    assert model.partial_fit(new_row).labels_.tolist() == [0, 0, 1, 1, 1]
    assert model.predict(new_row).tolist() == [1]
    assert model.tree_.cluster(4, k=2) == {2, 3, 4}


def test_clustering_estimator_keeps_parameters():
    models = load_pickle("clustering")
    assert models["frame"].feature_names_in_.tolist() == ["x"]
    assert models["unfitted"].fit([[0], [1], [5], [7]]).labels_.tolist() == [0, 0, 1, 2]
    assert models["matrix_function"].distances_.tolist() == [1, 2, 5.5]
    with pytest.raises(incluster.InputError, match="partial_fit"):
        models["matrix_function"].partial_fit([[8.0]])


@pytest.mark.parametrize(
    ("name", "document_count", "iteration_count", "expected_probability"),
    [("fit", 12, 2, 0.5554059399), ("partial_fit", 13, 2, 0.5623735017), ("unrefined", 12, 0, 0.5666666533)],
)
def test_topic_model_continues_partial_fit(name, document_count, iteration_count, expected_probability):
    model = load_pickle("topics")[name]
    expected_labels = [index % 2 for index in range(document_count)]
    assert (model.labels_.tolist(), model.n_iter_) == (expected_labels, iteration_count)
    assert model.components_[0, 0] == pytest.approx(expected_probability, rel=1e-9)
    assert [words.tolist() for words in model.catchwords_] == [[0, 1], [2, 3]]
    assert model.transform([[0, 0, 5, 2]]).argmax() == 1
    assert model.partial_fit([[0, 0, 5, 2]]).labels_.tolist() == [*expected_labels, 1]
    assert model.partial_fit([[4, 2, 0, 0]] * 4).labels_.tolist() == [*expected_labels, 1, 0, 0, 0, 0]
