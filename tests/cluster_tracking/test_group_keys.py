import numpy as np
import pytest

from incluster import Engine
from incluster.cluster_tracking import group_keys
from incluster.store.keys import get_sort_key


@pytest.mark.parametrize("to_key", [int, str, lambda index: [index, -index, str(index)][index % 3]])
@pytest.mark.parametrize("duplicate_count", [0, 200])
def test_groups_are_sorted_by_their_minimum_keys(to_key, duplicate_count, monkeypatch):
    monkeypatch.setattr(group_keys, "_MAX_SORTED_RUN", 7)
    rng, engine = np.random.default_rng(0), Engine(eps=1.5)
    points = np.append(rng.integers(200, size=100), [5] * duplicate_count)
    engine.insert_many(points, list(map(to_key, rng.permutation(len(points)).tolist())))
    view = engine.components()
    tracker, groups = view.state, view.state.ids.list_groups().tolist()
    min_keys = [min(map(get_sort_key, view.members(id))) for id in range(view.count)]
    assert min_keys == sorted(min_keys)
    assert group_keys.sort_groups_by_min_key(tracker.partition, engine.store, groups[::-1]) == groups
