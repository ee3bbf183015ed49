import itertools
import math
import pickle
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from incluster import Engine, InputError, PointError, VerificationError
from incluster.store import weights as weights_module
from tests.interrupts import interrupt_at_line

INVALID_WEIGHTS = [0, -0.0, -1, math.nan, math.inf, 1.1e100, 10**400, True, "2", None, 1j, [1], Decimal("sNaN")]


def get_weights(engine):
    return {key: engine.get_weight(key) for key in engine}


@pytest.mark.parametrize("weight", INVALID_WEIGHTS, ids=lambda weight: f"{weight!r:.12}")
def test_invalid_weight_is_refused_and_changes_nothing(weight):
    engine = Engine(1, window=2)
    engine.insert_many([0, 1], weights=[2, 3])
    with pytest.raises(InputError, match=r"above 0 and at most 1e\+100"):
        engine.upsert(5, 0, weight=weight)
    with pytest.raises(PointError, match="row 1: a weight must be"):
        engine.insert_many([5, 6, 7, 8], weights=[1.0, weight, 1.0, 1.0])
    assert get_weights(engine) == {0: 2, 1: 3}


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1], "2 points, but 1 weights"),
        (2, "one number for each point"),
        (np.ones((2, 1)), "1-d array"),
        ({0: 1, 1: 1}, "one number for each point"),
        ({2, 1}, "one number for each point"),
        (np.array([1, 0]), "row 1"),
        (np.ma.array([1, 2], mask=[0, 1]), "row 1"),
        (pd.Series([1, None], dtype="Int64"), "row 1"),
    ],
)
def test_invalid_weight_column_is_refused(weights, message):
    with pytest.raises(InputError, match=message):
        Engine().insert_many([0, 1], weights=weights)


@pytest.mark.parametrize(
    "weights",
    [np.float32([2, 0.5]), pd.Series([2, 0.5]), iter([2, 0.5]), (Decimal(2), Fraction(1, 2))],
    ids=lambda weights: type(weights).__name__,
)
def test_weight_column_types(weights):
    engine = Engine()
    engine.insert_many([0, 1], weights=weights)
    assert get_weights(engine) == {0: 2, 1: 0.5}


def test_has_weights_depends_only_on_live_points():
    engine = Engine()
    engine.insert_many([0, 0], weights=[1, 1.0])
    assert (engine.store.has_weights, len(engine.store.rows.weight), engine.store.site_weight[0]) == (False, 0, 2)
    with suppress(ZeroDivisionError), engine.transaction():
        engine.insert(0, weight=3)
        assert (engine.store.has_weights, engine.store.site_weight[0]) == (True, 5)
        raise ZeroDivisionError
    assert (engine.store.arrays.sites.weight[0], engine.store.has_weights) == (2, False)
    engine.upsert(0, 0, weight=2)
    assert engine.store.has_weights
    engine.upsert(0, 0)
    assert (engine.get_weight(0), engine.store.has_weights) == (1, False)


@pytest.mark.parametrize("settings", [{"window": 30}, {"max_age": 20}], ids=str)
def test_weights_follow_random_writes_and_persist(tmp_path, settings):
    rng, expected = np.random.default_rng(0), {}
    engine = Engine.open(tmp_path / "a.db", eps=1.5, **settings)
    for step in range(150):
        count = int(rng.integers(1, 50 if step % 10 == 0 else 5))
        points, keys = rng.integers(6, size=count), rng.integers(60, size=count).tolist()
        weights = 10 ** rng.uniform(-30, 30, count) if step > 5 and step % 7 else np.ones(count)
        times = (step - rng.integers(25, size=count)).tolist()
        with suppress(ZeroDivisionError), engine.transaction():
            if step % 2:
                rows = zip(points, keys, times, weights, strict=True)
                stored = [engine.upsert(x, key, time=time, weight=weight) for x, key, time, weight in rows]
            else:
                policy = "skip" if step % 4 else "replace"
                stored = engine.insert_many(points, keys, times=times, weights=weights, on_conflict=policy)
            if step % 5 == 3:
                raise ZeroDivisionError
            expected.update(zip(stored, weights, strict=True))
        if step % 40 == 39:
            engine.update_settings(eps=step / 40, window=20)
        assert get_weights(engine) == {key: expected[key] for key in engine}
        engine.verify()
    engine.backup(tmp_path / "b.db")
    expected = get_weights(engine)
    engine.close()
    for name in ("a.db", "b.db"):
        with Engine.open(tmp_path / name) as reopened:
            assert get_weights(reopened) == expected
            reopened.verify()


@pytest.mark.parametrize(
    ("metric", "points"),
    [
        ("euclidean", np.arange(600.0)),
        ("bit_hamming", np.arange(600, dtype=np.uint64)),
        ("euclidean", sparse.eye_array(600, 50_000, format="csr")),
    ],
    ids=["dense", "bits", "sparse"],
)
def test_pickle_and_backup_keep_weights(tmp_path, metric, points):
    engine, weights = Engine(metric=metric, window=500), np.append(np.ones(500), np.arange(100) + 0.1)
    engine.insert_many(points, weights=weights)
    engine.backup(tmp_path / "a.db")
    with Engine.open(tmp_path / "a.db") as reopened:
        for restored in (reopened, pickle.loads(pickle.dumps(engine))):
            assert list(get_weights(restored).values()) == weights[100:].tolist()
            assert (restored.points() != engine.points()).sum() == 0


def test_site_weight_is_exact_with_constant_work_per_update(monkeypatch):
    rng, engine = np.random.default_rng(0), Engine(window=20_000)
    weights = 10 ** rng.uniform(-300, 100, 20_300)
    engine.insert_many(np.zeros(20_000), weights=weights[:20_000])
    term_counts, compress = [], weights_module.compress_expansion
    monkeypatch.setattr(weights_module, "compress_expansion", lambda t: term_counts.append(len(t)) or compress(t))
    for weight in weights[20_000:]:
        engine.insert(0, weight=weight)
    assert 0 < max(term_counts) < 45
    assert engine.store.site_weight.sum() == math.fsum(weights[300:])
    engine.remove_many(engine.keys()[:-1])
    assert (engine.store.site_weight.sum(), engine.store.weight_sums.residuals) == (weights[-1], {})


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("weights", [[1, 1, 1], [0.1, 0.2, 0.7]])
def test_interrupted_weighted_write_is_atomic(error_type, weights):
    for line in itertools.count():
        engine = Engine(window=3)
        engine.insert_many([0, 0, 0], weights=weights)
        is_interrupted = interrupt_at_line(line, lambda: engine.insert(0, weight=0.3), error_type)  # noqa: B023
        actual = list(get_weights(engine).values())
        assert actual in (weights, [*weights[1:], 0.3])
        assert engine.store.arrays.sites.weight.sum() == math.fsum(actual)
        engine.insert(0, weight=1e-20)
        engine.verify()
        if not is_interrupted:
            break


def test_verify_detects_a_wrong_site_weight():
    engine = Engine()
    engine.insert_many([0, 0, 0], weights=[0.1, 0.2, 0.3])
    engine.store.site_weight[0] = 0.1 + 0.2 + 0.3
    with pytest.raises(VerificationError, match="weight of site 0"):
        engine.verify()
