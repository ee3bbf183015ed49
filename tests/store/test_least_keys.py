from contextlib import suppress

import numpy as np
import pytest

from incluster import Engine
from incluster.store import least_keys, queries
from incluster.store.keys import KeyEncoder, get_sort_key
from tests.interrupts import interrupt_at_line

KEY_TYPES = {
    "int": lambda number: number,
    "str": lambda number: f"key{number}",
    "mixed": lambda number: (number, -number, str(number))[number % 3],
}


def list_expected_keys(coordinate_of_key, coordinate):
    return sorted((key for key, value in coordinate_of_key.items() if value == coordinate), key=get_sort_key)


@pytest.mark.parametrize("to_key", KEY_TYPES.values(), ids=KEY_TYPES)
def test_least_keys_follow_writes_rollbacks_and_compactions(to_key, monkeypatch):
    monkeypatch.setattr(queries, "MAX_SCANNED_MULTIPLICITY", 2)
    rng, engine, coordinate_of_key = np.random.default_rng(0), Engine(), {}

    def write_and_check(model):
        for _ in range(rng.integers(1, 4)):
            coordinate, key = int(rng.integers(2)), to_key(int(rng.integers(400)))
            if rng.random() < 0.3 and (keys := list_expected_keys(model, coordinate)):
                engine.remove(keys[0])
                del model[keys[0]]
            else:
                engine.upsert([coordinate], key)
                model[key] = coordinate
        expected = list_expected_keys(model, coordinate)[: rng.integers(1, 4)]
        assert not expected or list(engine.nearest([coordinate], len(expected))) == expected

    for step in range(900):
        if step % 3:
            write_and_check(coordinate_of_key)
            continue
        with suppress(ZeroDivisionError), engine.transaction():
            write_and_check(dict(coordinate_of_key))
            raise ZeroDivisionError
    assert len(engine) > 100


@pytest.mark.parametrize("to_key", KEY_TYPES.values(), ids=KEY_TYPES)
def test_step_among_many_duplicates_decodes_few_keys(to_key, monkeypatch):
    engine, keys = Engine(eps=1.5), sorted(map(to_key, range(10, 8010)), key=get_sort_key)
    engine.insert_many([[0], [2]] * 4000, keys)
    components, order = engine.components(), engine.farthest_first()
    decode_keys, counts = KeyEncoder.decode_keys, []
    monkeypatch.setattr(
        KeyEncoder, "decode_keys", lambda self, codes: counts.append(len(codes)) or decode_keys(self, codes)
    )
    for step in range(0, 40, 2):
        engine.insert([1], "bridge")
        engine.remove("bridge")  # The two halves tie for the id, and the least key wins.
        assert components.label(keys[step]) == 0 != components.label(keys[step + 1])
        assert list(engine.nearest([0], 2)) == [keys[step], keys[step + 2]]
        assert set(order.heads(2)) == set(keys[step : step + 2])
        assert order.heads(3)[2] in keys[step + 2 : step + 4]
        engine.remove_many(keys[step : step + 2])
        if step == 0:
            counts.clear()
    assert max(counts) < 10


def test_interrupted_read_loses_no_key():
    engine = Engine()
    engine.insert_many(np.zeros((200, 1)), [f"{number:03}" for number in range(200)])
    for line_index in range(40):
        engine.nearest([0])
        engine.insert([0], -line_index)
        interrupt_at_line(
            line_index,
            lambda: engine.nearest([0], 2),
            is_eligible=lambda frame: frame.f_code.co_filename == least_keys.__file__,
        )
        assert list(engine.nearest([0], 2)) == sorted(engine.keys(), key=get_sort_key)[:2]
