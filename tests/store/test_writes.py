from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from incluster import Engine, InputError, LimitError, StateError


def test_automatic_key_exceeds_every_earlier_integer_key():
    engine = Engine(1)
    keys = [engine.insert(0.0, key) for key in (None, 10, None, "a", -5, np.int64(20), None, 2**70, None)]
    assert keys == engine.keys() == [0, 10, 11, "a", -5, 20, 21, 2**70, 2**70 + 1]
    assert engine.insert_many([1, 2]) == [2**70 + 2, 2**70 + 3]


def test_insert_rejects_live_key_and_upsert_reinserts_it():
    engine = Engine(1, window=3)
    engine.insert_many([0, 1, 2], ["a", "b", "c"], attrs=[{"n": 1}, None, None])
    with pytest.raises(InputError, match="already live"):
        engine.insert(5, "a")
    engine.upsert(5, "a")
    engine.insert(6, "d")
    assert (engine.keys(), engine["a"].tolist(), engine.attrs("a")) == (["c", "a", "d"], [5], {})


@pytest.mark.parametrize("key", [7, "0", 0.0, False, None, [0]])
def test_missing_key_raises_key_error(key):
    engine = Engine(1)
    engine.insert(0)
    assert key not in engine
    for call in engine.remove, engine.attrs, engine.neighbors, engine.__getitem__, engine.components().label:
        with pytest.raises(KeyError):
            call(key)


@pytest.mark.parametrize(
    ("metric", "point", "cause"),
    [
        ("euclidean", [1, np.nan], "NaN"),
        ("euclidean", [np.inf, 1], "infinite"),
        ("euclidean", [1e200, 1], "overflow"),
        ("euclidean", [1, 2, 3], "3 coordinates"),
        ("euclidean", [1, "2"], "not a real number"),
        ("euclidean", [1, None], "not a real number"),
        ("euclidean", [1, 2j], "not a real number"),
        ("euclidean", [2**53 + 1, 0.5], "too large"),
        ("euclidean", [], "shape"),
        ("cosine", [0, 0], "zero vector"),
        ("haversine", [95, 0], "latitude"),
        ("correlation", [3, 3], "undefined"),
    ],
)
def test_invalid_point_leaves_engine_unchanged(metric, point, cause):
    engine = Engine(1, metric=metric, window=2)
    engine.insert_many([[1, 2], [2, 1]])
    with pytest.raises(InputError, match=f"row 1: .*{cause}"):
        engine.insert_many([[4, 5], point, [6, 7]])
    with pytest.raises(InputError, match=cause):
        engine.upsert(point, 0)
    assert engine.points().tolist() == [[1, 2], [2, 1]]
    assert engine.insert([1, 3]) == 2


@pytest.mark.parametrize(
    ("write", "error"),
    [
        (lambda engine: engine.insert_many([1, 2], [5, 5]), InputError),
        (lambda engine: engine.insert_many([1, 2], [5, 0]), InputError),
        (lambda engine: engine.insert_many([1, 2], [5]), InputError),
        (lambda engine: engine.insert_many([1, 2], "ab"), InputError),
        (lambda engine: engine.insert_many([1, 2], [5, 1.5]), InputError),
        (lambda engine: engine.insert_many([1, 2], times=[1, np.nan]), InputError),
        (lambda engine: engine.insert_many([1, 2], attrs={"a": 1, "b": 2}), InputError),
        (lambda engine: engine.insert_many(np.ma.array([1, 2], mask=[0, 1])), InputError),
        (lambda engine: engine.insert_many(sparse.csr_array((10**6, 10**6))), LimitError),
        (lambda engine: engine.insert(1, attrs=[1]), InputError),
        (lambda engine: engine.insert(1, True), InputError),
        (lambda engine: engine.upsert(1, None), InputError),
        (lambda engine: engine.remove_many([0, 9]), KeyError),
        (lambda engine: engine.remove_many([0, 0]), InputError),
        (lambda engine: engine.advance(5), InputError),
    ],
)
def test_invalid_write_leaves_engine_unchanged(write, error):
    engine = Engine(1)
    engine.insert(0)
    with pytest.raises(error):
        write(engine)
    assert (engine.keys(), engine.insert(1)) == ([0], 1)


@pytest.mark.parametrize(
    "options",
    [{"eps": 0}, {"eps": np.nan}, {"eps": "1"}, {"window": 0}, {"window": 2.5}, {"max_age": -1}, {"threads": 0}],
)
def test_invalid_setting_is_named_in_error(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Engine(**options)


@pytest.mark.parametrize(
    "convert",
    [list, iter, np.array, np.asfortranarray, np.float32, pd.DataFrame, sparse.csr_array, sparse.coo_matrix],
)
def test_insert_many_accepts_every_batch_type(convert):
    rows = [[0, 1.5], [2, 0], [0, 0]]
    engine = Engine(2)
    assert engine.insert_many(convert(rows)) == [0, 1, 2]
    assert engine.points().tolist() == rows


def test_data_frame_supplies_keys_times_and_attributes():
    dates = pd.to_datetime(["2020-01-01", "2020-01-03"])
    frame = pd.DataFrame({"x": [1, 2], "y": [0.5, 1], "when": dates, "name": ["p", "q"]}, index=["a", "b"])
    engine = Engine(2, max_age=timedelta(days=1))
    engine.insert_many(frame[["x", "y"]], frame.index, times=frame["when"], attrs=frame[["name"]])
    assert (engine.keys(), engine["b"].tolist(), engine.attrs("b")) == (["b"], [2, 1], {"name": "q"})


def test_store_promotes_to_float64_instead_of_rounding():
    engine = Engine(1)
    engine.insert(0.5)
    float32_bytes = engine.stats()["bytes"]
    engine.insert(16777217)
    assert engine.points().ravel().tolist() == [0.5, 16777217]
    assert engine.stats()["bytes"] > float32_bytes


def test_failed_first_write_does_not_set_dimension():
    engine = Engine(1, metric=lambda a, b: 0 if all(a == b) else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        engine.insert_many([[0, 0], [0, 0.5]])
    engine.insert([1, 2, 3])
    assert engine.points().shape == (1, 3)


def test_inputs_and_results_are_copied():
    point, attrs, engine = np.array([1.0, 2]), {"tags": ["a"]}, Engine(1)
    engine.insert(point, attrs=attrs)
    for array in point, engine[0], engine.points(), engine.components().labels():
        array[:] = 9
    attrs["tags"].append("b")
    engine.attrs(0)["tags"].append("c")
    assert (engine[0].tolist(), engine.attrs(0), engine.components().label(0)) == ([1, 2], {"tags": ["a"]}, 0)

    members, set_engine = {1}, Engine(1, metric=lambda a, b: len(a ^ b))
    set_engine.insert(members)
    for value in members, set_engine[0], set_engine.points()[0]:
        value.add(2)
    assert set_engine[0] == {1}


def test_time_window_is_inclusive_and_accepts_out_of_order_points():
    engine = Engine(1, max_age=10)
    assert [engine.insert(0, time=time) for time in (20, 10, 9, 15)] == [0, 1, None, 2]
    assert engine.upsert(5, 0, time=3) is None
    engine.advance(21)
    assert (engine.keys(), engine[0].tolist()) == ([0, 2], [0])
    assert engine.insert_many([1, 2, 3], times=[22, 40, 29]) == [3, 4, None]
    assert engine.keys() == [4]
    with pytest.raises(InputError, match="needs the time"):
        engine.insert(0)


def test_dates_expire_exactly_on_the_boundary():
    start, step = datetime(2026, 3, 1, tzinfo=UTC), timedelta(milliseconds=100)
    engine = Engine(max_age=3 * step)
    for step_index in range(50):
        timestamp = start + step_index * step
        engine.insert(
            step_index, time=np.datetime64(timestamp.replace(tzinfo=None), "ns") if step_index % 2 else timestamp
        )
        assert len(engine) == min(step_index + 1, 4)


def test_transaction_is_atomic():
    engine = Engine(1.5, window=3)
    components = engine.components()
    with engine.transaction(offset=7):
        engine.insert_many([0, 1, 2])
        with pytest.raises(InputError):
            engine.insert(np.nan)
        assert (engine.neighbors(0), engine.offset) == ({1: 1}, None)
        with pytest.raises(StateError, match="inside a transaction"):
            components.labels()

    def write_and_raise():
        with engine.transaction(offset=8):
            engine.insert(9)
            engine.remove(1)
            raise RuntimeError

    with pytest.raises(RuntimeError):
        write_and_raise()
    assert (engine.keys(), engine.offset, engine.edge_count, components.count) == ([0, 1, 2], 7, 2, 1)


def test_duplicate_points_share_one_site():
    engine = Engine(1)
    components = engine.components()
    engine.insert_many(np.ones((100_000, 2)))
    engine.remove(5)
    stats = engine.stats()
    assert (stats["sites"], stats["edges"], components.sizes()) == (1, 99_999 * 99_998 // 2, {0: 99_999})
    assert stats["bytes"] < 200 * 100_000


@pytest.mark.parametrize("dimension", [2, 10])
def test_window_memory_is_bounded(dimension):
    engine, memory_bytes = Engine(0.08 if dimension == 2 else 0.75, window=500, max_age=10**6), []
    for step, point in enumerate(np.random.default_rng(0).random((12_000, dimension))):
        engine.insert(point + step / 10_000, f"key {step}", time=step, attrs={"step": step})
        if step % 4000 == 3999:
            memory_bytes.append(engine.stats()["bytes"])
    assert max(memory_bytes) < 1.2 * memory_bytes[0]
    assert len(engine.store.key_encoder.surrogate_code_to_key) == len(engine.store.metadata.by_code) == 500
    engine.verify()


def test_lazy_input_may_read_the_engine():
    engine = Engine(1)
    engine.insert(0)
    engine.insert_many(x for x in (0.5, 5) if not engine.components().probe(x))
    assert engine.points().tolist() == [[0], [5]]
    engine.remove_many(engine.graph.nodes)
    assert len(engine) == 0


def test_masked_coordinate_is_rejected_as_missing():
    with pytest.raises(InputError, match="missing"):
        Engine(1).insert(np.ma.array([1.0, -9999], mask=[0, 1]))


def test_scalar_points_are_exact_or_refused():
    engine = Engine(eps=1)
    values = [0, -7, 2.5, 2**53 - 1, 2**60]
    assert [engine[engine.insert(value)].tolist() for value in values] == [[value] for value in values]
    for value in 2**53 + 1, -(2**53) - 1, float("nan"), float("inf"):
        with pytest.raises(InputError):
            engine.insert(value)
    assert len(engine) == len(values)
