"""An invalid timestamp does not expire the points of a time window."""

import math
import pickle
import shutil
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from incluster import Engine, InputError, PointError

DAY = 86_400


@pytest.fixture(params=["memory", "file"])
def open_engine(request, tmp_path):
    return Engine if request.param == "memory" else lambda **settings: Engine.open(tmp_path / "a.db", **settings)


@pytest.mark.parametrize("window", [None, 5000])
@pytest.mark.parametrize(
    "write",
    [
        lambda engine, now: engine.insert(0, time=now * 1000),
        lambda engine, now: engine.upsert(0, 7, time=now * 1000),
        lambda engine, now: engine.advance(now * 1000),
        lambda engine, now: engine.insert_many([0, 1], times=[now, now * 1000]),
        lambda engine, now: engine.insert(0, time=datetime.now(UTC) + timedelta(days=1)),
    ],
    ids=["insert", "upsert", "advance", "insert_many", "wrong_date"],
)
def test_time_ahead_of_the_clock_is_rejected(open_engine, write, window):
    now = time.time()
    with open_engine(max_age=3600, window=window) as engine:
        engine.insert_many(np.arange(3000), times=now - np.arange(3000))
        with pytest.raises(InputError, match="ahead of the system clock, which exceeds max_clock_skew=54000"):
            write(engine, now)
        assert engine.keys() == list(range(3000))
        assert engine.insert(0, time=now + 1) == 3000


def test_first_time_is_validated_and_its_row_is_named():
    with pytest.raises(PointError, match=r"row 0: time .*not milliseconds"):
        Engine(max_age=3600).insert_many([0, 1], times=[time.time() * 1000, time.time()])


@pytest.mark.parametrize(
    "create_times",
    [
        lambda now: [now - 9 * DAY, now],
        lambda now: [datetime(1906, 4, 18), datetime(1989, 10, 17), datetime.now(UTC)],
        lambda now: [now - DAY, (datetime.now(UTC) + timedelta(hours=14)).replace(tzinfo=None)],
        lambda now: [now - DAY, (datetime.now(UTC) - timedelta(hours=12)).replace(tzinfo=None)],
        lambda now: [0, 4000, 30 * DAY],
    ],
    ids=["gap_of_days", "replayed_history", "utc_plus_14", "utc_minus_12", "clock_from_zero"],
)
def test_valid_times_are_accepted_by_default(create_times):
    engine = Engine(max_age=3600)
    for key, timestamp in enumerate(create_times(time.time())):
        assert engine.insert(key, time=timestamp) == key
        assert engine.keys() == [key]


def test_future_times_are_accepted_without_max_age_or_with_a_larger_skew(tmp_path):
    future_time = datetime(2500, 1, 1)
    assert Engine().insert(0, time=future_time) == 0
    Engine.open(tmp_path / "a.db", max_age=60).close()
    Engine.open(tmp_path / "a.db", max_clock_skew=math.inf).close()
    with Engine.open(tmp_path / "a.db") as engine:
        assert engine.insert(0, time=future_time) == 0
    engine = pickle.loads(pickle.dumps(Engine(max_age=60, max_clock_skew=timedelta(minutes=1))))
    with pytest.raises(InputError, match="max_clock_skew=60;"):
        engine.insert(0, time=time.time() + 600)


@pytest.mark.parametrize("value", [-1, None, math.nan, "1h"])
def test_invalid_max_clock_skew_is_rejected(value):
    with pytest.raises(InputError, match="max_clock_skew"):
        Engine(max_clock_skew=value)


def test_late_row_count_is_stored_and_logged_once_per_interval(tmp_path, caplog):
    with Engine.open(tmp_path / "a.db", max_age=10) as engine:
        engine.insert(0, time=100)
        assert engine.insert(1, time=50) is None
        assert engine.insert_many([2, 3, 4], times=[1, 99, 2]) == [None, 1, None]
        with pytest.raises(ZeroDivisionError), engine.transaction():
            engine.insert(5, time=3), 1 / 0
    with Engine.open(tmp_path / "a.db") as engine:
        assert engine.stats()["late_rows"] == 3
    assert caplog.messages == [
        "dropped a late row: time 50 is more than max_age before the latest time 100 (late_rows=1)"
    ]


@pytest.mark.parametrize("is_bulk", [False, True])
def test_format_1_file_with_a_time_in_milliseconds_recovers(tmp_path, caplog, is_bulk):
    path = shutil.copy(Path(__file__).with_name("format1_milliseconds.db"), tmp_path)
    now = time.time()
    with Engine.open(path) as engine:
        assert engine.keys() == ["milliseconds"]
        if is_bulk:
            assert engine.insert_many([1], ["first"], times=[now - 4000]) == ["first"]
        else:
            assert engine.insert(1, "first", time=now - 4000) == "first"
    assert "count=1, first keys=['milliseconds']" in caplog.text
    with Engine.open(path) as engine:
        assert engine.insert(2, "late", time=now - 8000) is None
        engine.insert(3, "second", time=now)
        assert engine.keys() == ["milliseconds", "second"]
        engine.verify()


def test_max_edges_above_int64_is_accepted():
    engine = Engine(2, max_edges=10**19)
    engine.insert(0), engine.insert(1), engine.insert_many([2, 3])
    assert engine.edge_count == 3
