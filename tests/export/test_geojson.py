import json
from datetime import UTC, datetime

import numpy as np
import pytest

from incluster import Engine, InputError
from incluster.export import geojson


def export_and_read_features(engine, output_directory):
    engine.export(output_directory / "points.geojson")
    collection = json.loads((output_directory / "points.geojson").read_bytes(), parse_constant=pytest.fail)
    assert collection["type"] == "FeatureCollection"
    return collection["features"]


def test_feature_has_longitude_first_and_all_columns(tmp_path):
    engine, time = Engine(eps=10, metric="haversine"), datetime(2027, 1, 2, 3, tzinfo=UTC)
    attrs = {"name": 'Zürich "\n', "tags": ["a", "b"], "at": time, "is_open": True}
    engine.insert([47.4, 8.5], key="a", time=time, attrs=attrs)
    properties = {"key": "a", "time": time.timestamp(), "cluster": 0, **attrs, "at": "2027-01-02T03:00:00+00:00"}
    geometry = {"type": "Point", "coordinates": [8.5, 47.4]}
    expected = {"type": "Feature", "id": "a", "geometry": geometry, "properties": properties}
    assert export_and_read_features(engine, tmp_path) == [expected]


@pytest.mark.parametrize("point_count", [0, 1, 80])
def test_features_match_live_points_and_labels(tmp_path, monkeypatch, point_count):
    monkeypatch.setattr(geojson, "_BATCH_ROWS", 7)
    engine = Engine(metric="haversine", window=60)
    clustering = engine.linkage().track_clusters(height=120)
    engine.insert_many(np.random.default_rng(0).integers(11, size=(point_count, 2)))
    features = export_and_read_features(engine, tmp_path)
    assert [feature["id"] for feature in features] == engine.keys()
    assert [feature["properties"]["cluster"] for feature in features] == clustering.labels().tolist()
    assert [feature["geometry"]["coordinates"][::-1] for feature in features] == [
        engine[key].tolist() for key in engine
    ]


def test_longitudes_are_wrapped_and_no_clustering_is_needed(tmp_path):
    engine = Engine(metric="haversine")
    engine.insert_many([(0, longitude) for longitude in (-180, 0.1, 180, 190.5, 359)])
    longitudes = [feature["geometry"]["coordinates"][0] for feature in export_and_read_features(engine, tmp_path)]
    assert longitudes == [-180, 0.1, 180, -169.5, -1]


def test_non_finite_numbers_are_null(tmp_path):
    engine = Engine(metric="haversine")
    engine.insert_many([(0, 0)] * 3, attrs=[{"x": x, "list": [x, 1.5]} for x in (np.nan, -np.inf, 2.5)])
    properties = [feature["properties"] for feature in export_and_read_features(engine, tmp_path)]
    assert [(row["x"], row["list"]) for row in properties] == [(None, [None, 1.5])] * 2 + [(2.5, [2.5, 1.5])]


def test_other_metric_is_rejected(tmp_path):
    with pytest.raises(InputError, match="metric must be haversine, not euclidean"):
        Engine(eps=1).export(tmp_path / "points.geojson")
    assert list(tmp_path.iterdir()) == []


def test_interrupted_export_preserves_previous_file(tmp_path, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    engine = Engine(metric="haversine")
    engine.insert((1, 2))
    path = tmp_path / "points.geojson"
    path.write_text("previous")
    monkeypatch.setattr(geojson, "_to_json_values", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        engine.export(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["previous"]
