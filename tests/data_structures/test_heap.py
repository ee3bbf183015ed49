import numpy as np

from incluster.data_structures import heap


def test_random_operations_match_dict_model():
    rng = np.random.default_rng(0)
    queue, expected = heap.create_heap(20), {}
    for step in range(5000):
        if step == 2000:
            queue = heap.grow_heap(queue, 60)
        item, action = int(rng.integers(len(queue.heap_index))), rng.integers(4)
        if action == 0:
            heap.discard_item(queue, item)
            expected.pop(item, None)
        elif action == 1 and expected:
            min_key = min(expected.values())
            assert queue.key[0] == min_key == expected.pop(heap.pop_min(queue))
        else:
            expected[item] = float(rng.choice([*range(12), np.inf, -np.inf]))
            heap.set_key(queue, item, expected[item])
        assert [item for item in range(len(queue.heap_index)) if heap.has_item(queue, item)] == sorted(expected)
