import pickle
from collections import OrderedDict
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest

from incluster import Engine, InputError, OnObjects, PointError


@pytest.fixture
def engine():
    engine = Engine(1.5)
    engine.insert_many([{"x": 1, "y": 2}, {"y": 9.0, "x": 8.0}])
    return engine


@pytest.mark.parametrize("mapping_type", [dict, OrderedDict, MappingProxyType])
@pytest.mark.parametrize("number_type", [float, int, np.float32])
def test_features_are_matched_by_name(engine, mapping_type, number_type):
    point = mapping_type({"y": number_type(2), "x": number_type(1)})
    assert engine.nearest(point) == engine.within(point, 1) == {0: 0}
    assert engine.dbscan(1).predict(point) == engine.dbscan(1).label(0)
    engine.insert(point)
    engine.upsert(point, "key")
    engine.insert_many([point])
    assert engine.points().tolist() == [[1, 2], [8, 9], [1, 2], [1, 2], [1, 2]]


def test_names_survive_reopening_and_pickling(engine, tmp_path):
    engine.backup(tmp_path / "backup.db")
    with Engine.open(tmp_path / "backup.db") as reopened:
        for restored in reopened, pickle.loads(pickle.dumps(engine)):
            assert restored[restored.insert({"y": 4.0, "x": 3.0})].tolist() == [3, 4]


def test_integer_names_are_column_indices():
    engine = Engine()
    engine.insert([1, 2])
    assert engine.nearest({1: 2, 0: 1}) == {0: 0}
    engine.insert_many([{1: 4, 0: 3}, {0: 5, 1: 6}])
    assert engine.points().tolist() == [[1, 2], [3, 4], [5, 6]]
    with pytest.raises(InputError, match=r"missing: \['1'\]; unexpected: \['2'\]"):
        engine.insert({0: 1, 2: 1})


def test_latitude_is_first_under_haversine():
    engine = Engine(metric="haversine")
    engine.insert({"lon": 120.0, "lat": 60.0})
    engine.insert({"lon": 121.0, "lat": 61.0})
    assert engine.points().tolist() == [[60, 120], [61, 121]]


@pytest.mark.parametrize(
    ("point", "message"),
    [
        ({"x": 1.0}, r"missing: \['y'\]; select"),
        ({"x": 1.0, "y": 2.0, "z": 3.0}, r"\['x', 'y'\]; unexpected: \['z'\]"),
        ({"x": 1.0, "y": "2"}, "feature 'y': '2' is not a real number"),
        ({"x": None, "y": 2.0}, "feature 'x': None is not a real number"),
        ({"x": [1.0], "y": [2.0]}, r"feature 'x': \[1.0\] is not a real number"),
        ({"x": 2**53 + 1, "y": 2}, "too large"),
        ({"x": np.nan, "y": 2.0}, "NaN"),
        ({}, "all str or all int"),
        ({"x": 1.0, 0: 2.0}, "all str or all int"),
    ],
)
def test_invalid_features_are_named(engine, point, message):
    for call in engine.insert, engine.nearest:
        with pytest.raises(InputError, match=message):
            call(point)
    with pytest.raises(PointError, match=f"row 1: .*{message}"):
        engine.insert_many([{"x": 0, "y": 0}, point])
    assert len(engine) == 2


def test_a_dict_cannot_match_repeated_column_names():
    engine = Engine()
    engine.insert_many(pd.DataFrame([[1.0, 2.0]], columns=["x", "x"]))
    for point in {"x": 1.0}, {"x": 1.0, "y": 2.0}:
        with pytest.raises(InputError, match="earlier points"):
            engine.insert(point)


def test_a_dict_stays_an_object_under_an_object_metric():
    engine = Engine(metric=OnObjects(lambda a, b: len(a.keys() ^ b.keys())))
    engine.insert({"x": 1, "y": 2})
    engine.insert({"z": "text"})
    assert engine.points().tolist() == [{"x": 1, "y": 2}, {"z": "text"}]
    assert engine.nearest({"z": 0}) == {1: 0}
