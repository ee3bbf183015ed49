"""`insert_many(on_conflict=...)` equals writing the rows one at a time, and `get_time` returns what was given."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest

from incluster import DuplicateKeyError, Engine, InputError, PointError
from incluster.store.store import Store


def get_contents(engine):
    records = [(key, engine[key].tolist(), engine.get_time(key), engine.attrs(key)) for key in engine]
    return records, engine.edge_count, engine.stats()["late_rows"], engine._writer.next_key, engine._writer.latest_time


@pytest.mark.parametrize("on_conflict", ["skip", "replace"])
@pytest.mark.parametrize("max_age", [None, 12])
@pytest.mark.parametrize("window", [None, 1, 25])
def test_batch_equals_single_writes(on_conflict, max_age, window):
    rng, now = np.random.default_rng(0), 0
    batched, expected = (Engine(1.5, window=window, max_age=max_age) for _ in range(2))
    for row_count in rng.integers(70, size=25):
        keys = [key if key % 3 else str(key) for key in rng.integers(-5, 60, size=row_count).tolist()]
        points, attrs = rng.integers(8, size=(row_count, 2)), [{"row": row} for row in range(row_count)]
        times = now + np.arange(row_count) // 4 - rng.integers(16, size=row_count)
        now += row_count // 4
        expected_keys = [
            None if on_conflict == "skip" and key in expected else expected.upsert(point, key, time=time, attrs=values)
            for point, key, time, values in zip(points, keys, times, attrs, strict=True)
        ]
        assert batched.insert_many(points, keys, times=times, attrs=attrs, on_conflict=on_conflict) == expected_keys
        assert get_contents(batched) == get_contents(expected)


@pytest.mark.parametrize("on_conflict", ["skip", "replace"])
def test_batch_is_one_bulk_write(monkeypatch, on_conflict):
    engine, calls = Engine(1.5, window=50, max_age=40), []
    engine.insert_many(range(50), range(50), times=range(50))
    for name in "add_points", "remove_rows", "insert_point", "commit_changes":
        method = getattr(Store, name)
        monkeypatch.setattr(Store, name, lambda *args, method=method: calls.append(method.__name__) or method(*args))
    engine.insert_many(range(40, 140), range(40, 140), times=range(40, 140), on_conflict=on_conflict)
    assert calls == ["remove_rows", "add_points", "commit_changes"]


def test_replaced_points_keep_their_cluster_id():
    engine = Engine(1.5)
    components = engine.components()
    engine.insert_many([0, 1], ["a", "b"])
    assert engine.insert_many([5, 50, 51], ["a", "b", "a"], on_conflict="replace") == ["a", "b", "a"]
    assert (engine.keys(), components.labels().tolist()) == (["b", "a"], [0, 0])
    assert engine.insert_many([7, 8], on_conflict="skip") == [0, 1]


def test_refused_batch_changes_nothing():
    engine = Engine(1.5, metric=lambda a, b: abs(a[0] - b[0]) if 6 not in (a[0], b[0]) else 1 / 0)
    engine.insert_many([0, 5], ["a", "b"])
    before = get_contents(engine)
    with pytest.raises(InputError, match="on_conflict must be 'raise', 'skip' or 'replace', not 'ignore'"):
        engine.insert_many([1], on_conflict="ignore")
    with pytest.raises(PointError, match="row 1"):
        engine.insert_many([9, np.nan], ["c", "a"], on_conflict="skip")
    with pytest.raises(ZeroDivisionError):
        engine.insert_many([4, 6], ["a", "c"], on_conflict="replace")
    with pytest.raises(DuplicateKeyError):
        engine.insert(9, "a")
    assert get_contents(engine) == before


def test_get_time_returns_the_given_time(tmp_path):
    moment = datetime(2024, 5, 1, 12, 0, 0, 123457, UTC)
    cases = [
        *((time, time) for time in (None, 2**60 + 1, 2.0, moment, datetime(1901, 1, 1, 0, 0, 0, 1, UTC))),
        (np.int64(3), 3),
        (moment.replace(tzinfo=None), moment),
        (moment.astimezone(timezone(timedelta(hours=5))), moment),
        (np.datetime64("2024-05-01T12:00:00.123457"), moment),
        (datetime.max, datetime.max.replace(tzinfo=UTC)),
    ]
    with Engine.open(tmp_path / "a.db") as engine:
        for given, _ in cases:
            engine.insert(0, time=given)
    with Engine.open(tmp_path / "a.db") as engine:
        assert [repr(engine.get_time(key)) for key in engine] == [repr(expected) for _, expected in cases]
        with pytest.raises(KeyError):
            engine.get_time("absent")
