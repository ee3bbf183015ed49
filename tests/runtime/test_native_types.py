import copy
import pickle
import weakref
from typing import NamedTuple

import numpy as np
import pytest

from incluster.runtime.arrays import Float64Array, Int32Array, create_int32_array
from incluster.runtime.jit import kernel
from incluster.runtime.native_types import cache_unboxing


@cache_unboxing
class Counter(NamedTuple):
    step: int
    counts: Int32Array


@cache_unboxing
class WeightedCounter(NamedTuple):
    counter: Counter
    weights: Float64Array


@kernel
def increment_counter(state: WeightedCounter) -> float:
    state.counter.counts[0] += state.counter.step
    return state.counter.counts[0] * state.weights[0]


@kernel(allocates=True)
def double_weights(state: WeightedCounter) -> Float64Array:
    return 2 * state.weights


def create_cached_state():
    state = WeightedCounter(Counter(3, create_int32_array(1)), np.array([0.5]))
    assert [increment_counter(state), increment_counter(state)] == [1.5, 3.0]
    return state


@pytest.mark.parametrize("copy_state", [copy.deepcopy, lambda state: pickle.loads(pickle.dumps(state))])
def test_copy_does_not_share_cached_struct(copy_state):
    state = create_cached_state()
    copied = copy_state(state)
    assert increment_counter(copied) == 4.5
    assert (state.counter.counts[0], copied.counter.counts[0]) == (6, 9)


def test_replaced_field_is_unboxed_again():
    assert increment_counter(create_cached_state()._replace(weights=np.array([2.0]))) == 18


def test_kernels_with_and_without_reference_counting_share_a_tuple():
    state = create_cached_state()
    assert [double_weights(state)[0], increment_counter(state), double_weights(state)[0]] == [1, 4.5, 1]


def test_arrays_are_freed_with_the_tuple():
    state = create_cached_state()
    weights = weakref.ref(state.weights)
    del state
    assert weights() is None
