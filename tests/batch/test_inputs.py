import numpy as np
import pytest

from incluster import DelayEmbedding, InputError, OnObjects, farthest_first, linkage

CONDENSED = np.array([1.0, 5, 7])


def test_distances_whose_squares_overflow_are_rejected():
    with pytest.raises(InputError, match="overflow"):
        linkage(CONDENSED * 1e160, "ward")


def test_flat_array_is_condensed_matrix_unless_metric_takes_objects():
    assert linkage(CONDENSED.astype(object), "average")[:, 2].tolist() == [1, 6]
    assert linkage([1, 5, 7], "average", OnObjects(lambda a, b: abs(a - b)))[:, 2].tolist() == [2, 5]


def test_extremes_accepts_iterator():
    assert sorted(farthest_first(iter([[0, 0], [1, 1], [5, 4]]), 2, extremes=True).heads) == [0, 2]


@pytest.mark.parametrize("samples", [np.ma.array([1, 2], mask=[0, 1]), [1j, 2], ["1", "2"], [10**400]])
def test_delay_embedding_rejects_non_real_samples(samples):
    with pytest.raises(InputError):
        DelayEmbedding(2).extend(samples)
