import numpy as np
import pytest

from incluster import Engine


@pytest.mark.parametrize("removal_range", [1, 30, 300], ids=["oldest", "nearly oldest", "any"])
def test_compaction_preserves_order_keys_and_sites(removal_range):
    rng, engine = np.random.default_rng(0), Engine()
    coordinate_of_key = {key: key % 100 for key in rng.permutation(10_000)[:300].tolist()}
    engine.insert_many(list(coordinate_of_key.values()), list(coordinate_of_key))
    for new_key in range(10_000, 10_400):
        old_key = list(coordinate_of_key)[rng.integers(removal_range)]
        engine.remove(old_key)
        del coordinate_of_key[old_key]
        coordinate_of_key[new_key] = coordinate = int(rng.integers(100))
        engine.insert([coordinate], new_key)
        assert engine.keys() == list(coordinate_of_key)
        assert set(engine.within([coordinate], 0.5)) == {k for k, x in coordinate_of_key.items() if x == coordinate}
    assert [engine[key].item() for key in coordinate_of_key] == list(coordinate_of_key.values())
