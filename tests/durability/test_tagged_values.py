import csv
import pickle
import zoneinfo
from datetime import UTC, date, datetime, timedelta, timezone
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from incluster import DuplicateKeyError, Engine, InputError, OnObjects
from incluster.durability import tagged_values

PARIS = ZoneInfo("Europe/Paris")
FIRST, SECOND, THIRD = UUID(int=1), UUID(int=2**64), UUID(int=2**128 - 1)
TYPED_VALUES = [
    FIRST,
    date(1, 1, 1),
    datetime(2024, 5, 1),
    datetime(2024, 5, 1, 12, 0, 0, 1, UTC),
    datetime(2024, 5, 1, tzinfo=timezone(-timedelta(hours=3, seconds=1))),
    datetime(2024, 10, 27, 2, 30, tzinfo=PARIS),
    datetime(2024, 10, 27, 2, 30, tzinfo=PARIS, fold=1),
    datetime(2024, 3, 31, 2, 30, tzinfo=PARIS),  # The clocks skip it.
]
TAG_LIKE_DICTS = [{"$date": "2024-05-01"}, {"$uuid": str(FIRST)}, {"$$date": 1, "$": 2}, {"tagged": {"$date": 0}}]


def iter_restored_engines(tmp_path, write):
    """Yield the engine that `write` fills after reopening, after pickling, and from both kinds of backup."""
    with Engine.open(tmp_path / "durable.db", eps=1.5) as durable, Engine(1.5) as in_memory:
        for name, engine in ("first", durable), ("second", in_memory):
            write(engine)
            engine.backup(tmp_path / f"{name}.db")
        yield pickle.loads(pickle.dumps(in_memory))
    for name in "durable", "first", "second":
        with Engine.open(tmp_path / f"{name}.db") as engine:
            yield engine


@pytest.mark.parametrize(
    "value", [TYPED_VALUES, TAG_LIKE_DICTS, [*TYPED_VALUES, *TAG_LIKE_DICTS], *TAG_LIKE_DICTS[::3]]
)
def test_attributes_and_offsets_keep_their_types(tmp_path, value):
    attrs = {"tagged": value, "$nested": {"list": [value]}}

    def write(engine):
        with engine.transaction(offset=value):
            engine.insert(0, attrs=attrs)

    for engine in iter_restored_engines(tmp_path, write):
        assert repr((engine.attrs(0), engine.offset)) == repr((attrs, value))


@pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_dates_from_frames(tmp_path, create_frame):
    attrs = {"day": date(2024, 5, 1), "naive": datetime(2024, 5, 1), "zoned": datetime(2024, 5, 1, tzinfo=PARIS)}
    with Engine.open(tmp_path / "stream.db") as engine:
        engine.insert_many([0, 1], attrs=create_frame({name: [value, None] for name, value in attrs.items()}))
    with Engine.open(tmp_path / "stream.db") as engine:
        assert repr(engine.attrs(0)) == repr(attrs)
        assert engine.attrs(1) == dict.fromkeys(attrs)


def test_numpy_dates_become_pythons_unless_that_would_round(tmp_path):
    with Engine.open(tmp_path / "stream.db") as engine:
        engine.insert(0, attrs={"values": [np.datetime64("2024-05-01"), np.datetime64(1000, "ns")]})
        assert engine.attrs(0)["values"] == [date(2024, 5, 1), datetime(1970, 1, 1, microsecond=1)]
        for value in np.datetime64(1, "ns"), np.datetime64("NaT", "s"), np.datetime64("10000"), pd.Timestamp(1), pd.NaT:
            with pytest.raises(InputError, match="whole microseconds"):
                engine.insert(1, attrs={"value": value})
        assert len(engine) == 1


def test_a_missing_time_zone_reopens_as_its_offset(tmp_path, monkeypatch):
    def raise_not_found(name):
        raise zoneinfo.ZoneInfoNotFoundError(name)

    with Engine.open(tmp_path / "stream.db") as engine:
        engine.insert(0, attrs={"time": datetime(2024, 5, 1, tzinfo=PARIS)})
    monkeypatch.setattr(tagged_values, "ZoneInfo", raise_not_found)
    with Engine.open(tmp_path / "stream.db") as engine:
        assert engine.attrs(0)["time"].isoformat() == "2024-05-01T00:00:00+02:00"


def test_uuid_keys_round_trip_with_labels_and_the_change_feed(tmp_path):
    keys = [THIRD, str(FIRST), FIRST, 1]

    def write(engine):
        engine.components().get_changes()
        engine.insert_many([0, 1, 5, 9, 20], [*keys, SECOND])
        engine.farthest_first(start=THIRD).track_clusters(2)
        engine.farthest_first(start=FIRST).track_clusters(2).close()
        engine.kmeans(2).track_clusters()
        engine.remove(SECOND)

    write(original := Engine(1.5))
    for engine in iter_restored_engines(tmp_path, write):
        assert engine.keys() == keys
        assert engine.components().get_changes(5) == [(6, SECOND, None)]
        assert engine.components().members(engine.components().label(THIRD)) == {THIRD, str(FIRST)}
        for view in original.list_views():
            if view.get_cluster_tracker():
                assert engine.open_view(view.spec).labels().tolist() == view.labels().tolist()
        assert engine.farthest_first(start=FIRST).track_clusters(2).labels().min() >= 2
        with pytest.raises(DuplicateKeyError):
            engine.insert(3, UUID(str(FIRST)))
        engine.verify()


def test_the_stored_change_feed_compacts_uuid_keys(tmp_path):
    with Engine.open(tmp_path / "stream.db", eps=1, window=700) as engine:
        engine.components().get_changes()
        for start in range(0, 1500, 300):
            engine.insert_many(range(start, start + 300), [UUID(int=key) for key in range(start, start + 300)])
        expected = engine.components().get_changes(1000)
    with Engine.open(tmp_path / "stream.db") as engine:
        assert engine.components().get_changes(1000) == expected


@pytest.mark.parametrize("copy_count", [0, 200])
def test_uuids_sort_after_integers_and_strings(copy_count):
    keys = [-1, 2**130, "z", FIRST, SECOND, THIRD, *(UUID(int=2**127 + key) for key in range(copy_count))]
    engine = Engine(1)
    engine.insert_many([0] * len(keys), keys[::-1])
    components = engine.components()
    for key in keys[:5]:
        assert list(engine.nearest(0)) == [key] == [components.summarize_cluster(0).representative]
        engine.remove(key)


def test_object_points_with_uuid_keys_do_not_depend_on_insertion_order():
    keys, orders = [UUID(int=key) for key in range(8)], []
    for step in 1, -1:
        engine = Engine(metric=OnObjects(lambda a, b: float(a != b)))
        engine.insert_many([*"abcdefgh"][::step], keys[::step])
        orders.append(engine.farthest_first().order())
        engine.verify()
    assert orders[0] == orders[1] != keys


@pytest.mark.parametrize("create_series", [np.array, pd.Series, pl.Series, pa.array])
def test_uuid_keys_from_series(create_series):
    assert Engine().insert_many([0, 1], create_series([FIRST, SECOND])) == [FIRST, SECOND]


def test_exported_keys_are_distinct(tmp_path):
    engine = Engine(1.5)
    engine.insert_many([0, 1, 5, 9], [FIRST, str(FIRST), SECOND, "1"], attrs=[{"day": date(2024, 5, 1)}] * 4)
    engine.export(tmp_path / "graph.csv")
    rows = list(csv.DictReader((tmp_path / "graph.nodes.csv").read_text().splitlines()))
    assert [row["key"] for row in rows] == [str(FIRST), f'"{FIRST}"', str(SECOND), "1"]
    assert rows[0]["day"] == "2024-05-01"
    assert str(SECOND) in engine.linkage().to_newick()
