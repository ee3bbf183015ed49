import random
import sys
from contextlib import suppress
from itertools import batched

import pytest

import incluster
from incluster.data_structures import sharded_dict
from incluster.data_structures.sharded_dict import ShardedDict


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(sharded_dict, "MAX_REHASHED_SIZE", 8)


@pytest.mark.parametrize("seed", range(10))
def test_random_updates_match_dict(seed, small_shards):
    rng, actual, expected = random.Random(seed), ShardedDict(), {}
    keys = [*range(-9000, 9000, 700), 2**70, *map(str, range(20))]
    for step in range(300):
        key, operation = rng.choice(keys), rng.randrange(5)
        if operation < 2:
            actual[key] = expected[key] = step
        elif operation == 2:
            assert actual.pop(key, None) == expected.pop(key, None)
        elif operation == 3:
            items = [(key, step) for key in rng.sample(keys, rng.randrange(2 * seed + 1))]
            actual.set_values(dict(items), dict(items).values())
            expected.update(items)
        elif key in expected:
            del actual[key], expected[key]
        assert (len(actual), bool(actual), dict(actual)) == (len(expected), bool(expected), expected)
        assert (key in actual, actual.get(key, -1)) == (key in expected, expected.get(key, -1))
        assert actual.get_values(keys, keys) == [expected.get(key, key) for key in keys]


@pytest.mark.parametrize("to_key", [int, str, lambda index: -index])
@pytest.mark.parametrize("batch_size", [1, 100])
def test_window_drains_the_base_into_small_shards(to_key, batch_size):
    size, mapping = 25_000, ShardedDict()
    keys = list(map(to_key, range(2 * size)))
    mapping.set_values(keys[:size], range(size))
    assert not mapping._shards
    for indices in batched(range(size, 2 * size), batch_size, strict=True):
        if batch_size == 1:
            mapping[keys[indices[0]]] = indices[0]
        else:
            mapping.set_values([keys[index] for index in indices], indices)
        assert [mapping.pop(keys[index - size]) + size for index in indices] == list(indices)
    assert sys.getsizeof(mapping._base) == sys.getsizeof({})
    assert max(map(len, mapping._shards)) <= 1024
    assert mapping.get_values(keys, keys) == [*keys[:size], *range(size, 2 * size)]


def test_window_of_string_keys_rolls_back_with_shards(small_shards):
    engine = incluster.Engine(1.5, window=20)
    engine.insert_many(range(5), list("abcde"))
    with suppress(ZeroDivisionError), engine.transaction():
        engine.insert_many(range(30), list(map(str, range(30))))
        engine.insert(0, "sharded")
        raise ZeroDivisionError
    assert list(engine) == list("abcde")
    for index in range(50):
        engine.insert(index, str(index))
    assert list(engine) == list(map(str, range(30, 50)))
    assert len(engine.store.key_encoder.surrogate_code_to_key) == 20
