import pickle
from decimal import Decimal
from operator import methodcaller

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

import incluster
from incluster import Engine, InputError, reference
from incluster.testing import state_machine
from incluster.testing.machine import list_default_views
from tests.durability.test_durable_machine import DurableMachine
from tests.interrupts import interrupt_at_line

BITS = st.sets(st.sampled_from([0, 1, 7, 8, 20, 31, 32, 63]), max_size=4)
HASHES = BITS.map(lambda bits: sum(1 << bit for bit in bits))
VIEWS = [*list_default_views(), lambda engine: engine.linkage("average").track_clusters(k=3)]

TestHashes = state_machine(HASHES, views=VIEWS, metric="bit_hamming", eps=3).TestCase


class DurableRowMachine(DurableMachine):
    points = st.lists(HASHES, min_size=2, max_size=2).map(lambda row: np.array(row, np.uint64))
    view_factories = methodcaller("components"), VIEWS[-1]
    options = {"metric": "bit_hamming", "eps": 4.5}  # noqa: RUF012


TestDurableRows = DurableRowMachine.TestCase
TestHashes.settings = TestDurableRows.settings = settings(max_examples=settings.default.max_examples // 4)


def create_hashes(count, dtype=np.uint64, width=1, flip_count=3):
    """Return groups of about four near-duplicates."""
    rng, bit_count = np.random.default_rng(0), 8 * np.dtype(dtype).itemsize * width
    bits = (rng.random((count // 4, bit_count)) < 0.5)[rng.integers(count // 4, size=count)]
    return np.packbits(bits ^ (rng.random(bits.shape) < flip_count / bit_count), axis=1).view(dtype)


def count_differing_bits(rows, others):
    """Unpack the bits, so that no code is shared with the metric."""
    a, b = (np.unpackbits(array.view(np.uint8), axis=1).astype(np.float32) for array in (rows, others))
    return a @ (1 - b).T + (1 - a) @ b.T


@pytest.mark.parametrize(
    ("count", "dtype", "width", "eps"),
    [(600, np.uint64, 1, 4), (600, np.uint64, 1, 7.5), (600, np.uint64, 1, 25), (600, np.uint8, 1, 2),
     (600, np.uint16, 3, 5), (600, np.uint32, 3, 6), (1200, np.uint8, 32, 9), (600, np.uint64, 4, 100),
     (4800, np.uint64, 1, 4), (4800, np.uint64, 1, 7), (4800, np.uint8, 5, 3)],
)  # fmt: skip
def test_graph_and_queries_equal_unpacked_bits_in_a_window(count, dtype, width, eps):
    rows, window = create_hashes(count, dtype, width), count - 300
    engine = Engine(eps, metric="bit_hamming", window=window)
    engine.insert_many(rows[:window])
    for row in rows[window:-100]:
        engine.insert(row)
    engine.insert_many(rows[-100:])
    live_rows = rows[300:]
    assert np.array_equal(engine.points(), live_rows)
    edge_count = sum((count_differing_bits(chunk, live_rows) < eps).sum() for chunk in np.array_split(live_rows, 8))
    assert engine.edge_count == (edge_count - window) // 2 > 0
    for row, distances in zip(rows[:10], count_differing_bits(rows[:10], live_rows), strict=True):
        assert list(engine.nearest(row, 3).values()) == np.sort(distances)[:3].tolist()
        for radius in 1, eps, 2 * eps:
            assert engine.within(row, radius) == {300 + i: distances[i] for i in np.flatnonzero(distances < radius)}


def test_views_are_repaired_in_a_window():
    rows, engine = create_hashes(332, np.uint8, 32), Engine(9, metric="bit_hamming", window=300)
    engine.insert_many(rows[:300])
    views = [engine.linkage(method) for method in ("single", "average", "complete")]
    engine.dasgupta().track_clusters(k=5)
    for row in rows[300:]:
        engine.insert(row)
        assert [len(view.heights()) for view in views] == [299] * 3
    engine.verify()


def test_index_adapts_to_wider_integers():
    engine = Engine(2, metric="bit_hamming")
    engine.insert_many([[value, 1] for value in range(200)])
    assert engine.nearest([2**40 + 7, 1]) == {7: 1}
    for bit in 8, 16, 32, 63:
        assert engine.neighbors(engine.insert([3 + 2**bit, 1])) == {3: 1}
    engine.verify()


def test_integers_are_returned_exactly(tmp_path):
    hashes = [2**64 - 1, 2**63 + 1, 2**53 + 1, 0, 5]
    engine = Engine(2, metric="bit_hamming")
    for batch in hashes, np.array(hashes, np.uint64), pd.Series(hashes), pd.DataFrame({"hash": hashes}):
        engine.insert_many(batch)
    engine.insert_many([np.uint64(hashes[0]), np.uint64(hashes[1]), np.int64(hashes[2]), False, 5.0])
    engine.backup(tmp_path / "engine.db")
    with Engine.open(tmp_path / "engine.db") as reopened:
        for restored in engine, pickle.loads(pickle.dumps(engine)), reopened:
            assert restored.points().ravel().tolist() == hashes * 5
            assert (restored[0].tolist(), restored.stats()["dimension"]) == ([2**64 - 1], 1)


def test_reference_and_batch_functions_equal_scipy():
    rows = create_hashes(40)
    hashes, expected = rows.ravel().tolist(), pdist(np.unpackbits(rows.view(np.uint8), axis=1), "cityblock")
    assert np.array_equal(reference.compute_distance_matrix(hashes, "bit_hamming"), squareform(expected))
    z = incluster.linkage(hashes, "single", "bit_hamming")
    assert np.array_equal(z[:, 2], hierarchy.linkage(expected, "single")[:, 2])
    assert incluster.farthest_first(hashes, 1, metric="bit_hamming", start=0).radius == expected[:39].max()
    first_head = incluster.farthest_first(hashes, 1, metric="bit_hamming").heads[0]
    assert first_head == np.argmin(reference.compute_ranks(hashes, metric="bit_hamming"))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (-1, "unsigned"),
        (np.int64(-5), "unsigned"),
        (1.5, "takes integers"),
        (Decimal("2.5"), "takes integers"),
        (np.nan, "takes integers"),
        (np.inf, "takes integers"),
        (2**64, "65 bits"),
        (2.0**60, "lost bits"),
        (None, "missing"),
        ("ff", "not a real number"),
        ([1, 2], "2 coordinates"),
    ],
)
def test_invalid_value_is_reported_with_its_index(value, message):
    engine = Engine(2, metric="bit_hamming")
    engine.insert(1)
    with pytest.raises(InputError, match=message):
        engine.insert(value)
    with pytest.raises(InputError, match=message) as error:
        engine.insert_many([2**63 + 1, value])
    assert (error.value.row, len(engine)) == (1, 1)


@pytest.mark.parametrize("new_hash", [3, 3 + 2**40])
def test_insert_is_atomic_at_every_line(new_hash):
    line = 0
    while True:
        engine = Engine(2, metric="bit_hamming", window=20)
        engine.insert_many(range(4, 24))
        if not interrupt_at_line(line, lambda: engine.insert(new_hash)):  # noqa: B023
            break
        assert engine.points()[-1] in (23, new_hash)
        engine.insert(2), engine.insert(3)
        engine.verify()
        line += 1
    assert line > 20
