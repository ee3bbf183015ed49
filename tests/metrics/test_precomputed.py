import numpy as np
import pytest
from scipy.spatial.distance import squareform
from sklearn.metrics.pairwise import cosine_similarity

import incluster
from incluster import Engine, InputError
from incluster.sklearn import IncrementalClustering

DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def create_cosine_distances(dtype, spread=1.0):
    """Return the cosine distances of three groups of ten near-parallel vectors, with exact duplicates."""
    rng = np.random.default_rng(0)
    directions = 1 + spread * rng.normal(size=(3, 384))
    vectors = np.repeat(directions, 10, axis=0) + spread * 0.01 * rng.normal(size=(30, 384))
    vectors[1::2] = vectors[::2]
    distances = 1 - cosine_similarity(vectors.astype(dtype))
    assert distances.dtype == dtype
    assert distances.min() < 0 < distances.diagonal().max()
    return distances


EXPECTED_LABELS = [0] * 10 + [1] * 10 + [2] * 10


@DTYPES
@pytest.mark.parametrize("spread", [1.0, 0.01])
@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist])
def test_engine_accepts_rounding_error(dtype, spread, convert):
    distances = create_cosine_distances(dtype, spread)
    distances[0, 1] += 2 * np.finfo(dtype).eps
    original = distances.copy()
    engine = Engine(0.1 * spread**2, metric="precomputed", metric_params={"distances": convert(distances)})
    engine.insert_many(range(30))
    assert engine.components().labels().tolist() == EXPECTED_LABELS
    assert engine.adjacency().data.min() == 0
    assert np.array_equal(distances, original)
    engine.verify()


@DTYPES
def test_durable_engine_reopens_with_rounding_error(dtype, tmp_path):
    params = {"distances": create_cosine_distances(dtype)}
    with Engine.open(tmp_path / "db", eps=0.1, metric="precomputed", metric_params=params) as engine:
        engine.insert_many(range(30))
    with Engine.open(tmp_path / "db") as engine:
        assert engine.components().labels().tolist() == EXPECTED_LABELS


@DTYPES
def test_batch_functions_accept_rounding_error(dtype):
    distances = create_cosine_distances(dtype)
    z = incluster.linkage(distances, "average", "precomputed")
    assert (z[0, 2], (z[:, 2] > 0.1).sum()) == (0, 2)
    options = {"metric": "precomputed", "metric_params": {"distances": distances}}
    assert sorted(incluster.farthest_first(range(30), 3, **options).heads // 10) == [0, 1, 2]
    assert 0 < incluster.suggest_eps(range(30), 4, **options) < 0.1


@DTYPES
def test_condensed_input_accepts_rounding_error(dtype):
    condensed = squareform(create_cosine_distances(dtype), checks=False)
    assert condensed.min() < 0
    z = incluster.linkage(condensed, "average")
    assert (z[0, 2], (z[:, 2] > 0.1).sum()) == (0, 2)
    condensed[3] = -1e-3
    with pytest.raises(InputError, match="distance 3"):
        incluster.linkage(condensed)


@DTYPES
def test_estimator_accepts_rounding_error(dtype):
    distances = create_cosine_distances(dtype)
    model = IncrementalClustering(3, metric="precomputed", linkage="average")
    assert model.fit(distances).labels_.tolist() == model.predict(distances).tolist() == EXPECTED_LABELS
    model.fit(distances[:5, :5])
    for row in range(5, 30):
        model.partial_fit(distances[row : row + 1, : row + 1])
    assert model.labels_.tolist() == EXPECTED_LABELS
    with pytest.raises(InputError, match="Negative"):
        model.predict(distances - 1e-3)


@DTYPES
@pytest.mark.parametrize(
    ("distances", "message"),
    [
        ([[0, -1e-3, 1], [-1e-3, 0, 1], [1, 1, 0]], r"negative or NaN; entry \[0, 1\]"),
        ([[0, -1, 1e9], [-1, 0, 1], [1e9, 1, 0]], "negative"),
        ([[0, -1e-20], [-1e-20, 0]], "negative"),
        ([[0, np.nan], [np.nan, 0]], "NaN"),
        ([[0, -np.inf], [-np.inf, 0]], "negative"),
        ([[0, 1], [1, 1e-3]], r"diagonal; entry \[1, 1\]"),
        ([[1, 0.5], [0.5, 1]], "diagonal"),
        ([[0, 1], [1.001, 0]], "symmetric"),
        ([[0, 1e-20], [2e-20, 0]], "symmetric"),
        ([[0, 100_000], [100_001, 0]], "symmetric"),
    ],
)
def test_errors_beyond_rounding_are_rejected(dtype, distances, message):
    with pytest.raises(InputError, match=message):
        Engine(metric="precomputed", metric_params={"distances": np.array(distances, dtype)})


def test_float32_tolerance_does_not_apply_to_float64():
    with pytest.raises(InputError, match="negative"):
        incluster.linkage([[0, -1e-7, 1], [-1e-7, 0, 1], [1, 1, 0]], metric="precomputed")
