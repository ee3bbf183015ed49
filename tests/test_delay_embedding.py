import pickle

import numpy as np
import pytest

from incluster import InputError
from incluster.delay_embedding import DelayEmbedding


def test_first_point_is_emitted_once_sample_buffer_is_full():
    embedding = DelayEmbedding(3, 2)
    assert [embedding.push(sample) for sample in range(4)] == [None] * 4
    assert embedding.push(4).tolist() == [0, 2, 4]
    assert pickle.loads(pickle.dumps(embedding)).extend([5, 6]).tolist() == [[1, 3, 5], [2, 4, 6]]


@pytest.mark.parametrize(("dim", "lag"), [(1, 5), (2, 1), (4, 3), (3, 40)])
def test_points_do_not_depend_on_chunk_boundaries(dim, lag):
    samples, embedding = np.random.default_rng(0).random(50), DelayEmbedding(dim, lag)
    points = np.vstack([embedding.extend(chunk) for chunk in np.split(samples, [0, 1, 3, 3, 20])])
    span = (dim - 1) * lag
    assert points.tolist() == [samples[start : start + span + 1 : lag].tolist() for start in range(50 - span)]


@pytest.mark.parametrize("samples", [[2, np.nan], [np.inf], [[1, 2]], ["x"], [None], 3])
def test_invalid_samples_leave_state_unchanged(samples):
    embedding = DelayEmbedding(2, 1)
    embedding.push(1)
    with pytest.raises(InputError, match="sample"):
        embedding.extend(samples)
    assert embedding.push(7).tolist() == [1, 7]


@pytest.mark.parametrize(
    "call", [lambda: DelayEmbedding(0, 1), lambda: DelayEmbedding(2, 1.5), lambda: DelayEmbedding(2).push([1])]
)
def test_invalid_arguments_raise_input_error(call):
    with pytest.raises(InputError):
        call()
