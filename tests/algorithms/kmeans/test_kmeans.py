import pickle

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits

from incluster import Engine, InputError, VerificationError
from incluster.reference.kmeans import find_fixed_point_violation
from tests.interrupts import interrupt_at_line

INIT_METHODS = "farthest", "k-means++"


def create_engine(points, **options):
    engine = Engine(**options)
    engine.insert_many(points)
    return engine


def sample_uniform(count, dimension=2):
    return np.random.default_rng(0).random((count, dimension))


def fit_sklearn_kmeans(points, centers):
    return KMeans(len(centers), init=centers, tol=0, max_iter=10_000).fit(points)


@pytest.mark.parametrize("dimension", [1, 2, 16, 40])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_result_matches_sklearn_from_farthest_first_seeds(dimension, dtype):
    points = sample_uniform(600, dimension).astype(dtype).astype(float)
    engine = create_engine(points)
    view, expected = engine.kmeans(7), fit_sklearn_kmeans(points, points[engine.farthest_first().heads(7)])
    np.testing.assert_array_equal(view.labels(), expected.labels_)
    np.testing.assert_allclose(view.centers(), expected.cluster_centers_)
    assert view.inertia == pytest.approx(expected.inertia_)
    assert (
        [view.label(key) for key in range(20)] == [view.predict(x) for x in points[:20]] == list(expected.labels_[:20])
    )


@pytest.mark.parametrize("init", INIT_METHODS)
@pytest.mark.parametrize("n_init", [1, 5])
def test_inertia_on_digits_is_close_to_sklearn(init, n_init):
    points = load_digits().data[:1000]
    inertias = [create_engine(points, seed=seed).kmeans(10, init, n_init).inertia for seed in range(5)]
    sklearn_inertias = [KMeans(10, n_init=n_init, random_state=seed).fit(points).inertia_ for seed in range(5)]
    assert np.mean(inertias) < 1.02 * np.mean(sklearn_inertias)


@pytest.mark.parametrize("init", INIT_METHODS)
def test_seeds_are_order_independent_and_n_init_lowers_inertia(init):
    points = sample_uniform(500)
    view = create_engine(points).kmeans(12, init)
    np.testing.assert_array_equal(create_engine(points[::-1]).kmeans(12, init).labels()[::-1], view.labels())
    assert create_engine(points).kmeans(12, init, 20).inertia < view.inertia


@pytest.mark.parametrize("dimension", [2, 40])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_sliding_window_on_random_walk_is_repaired_without_rebuild(dimension, offset):
    points = np.random.default_rng(0).normal(size=(700, dimension)).cumsum(axis=0) + offset
    engine = create_engine(points[:200], window=200)
    view = engine.kmeans(6)
    for x in points[200:]:
        engine.insert(x)
        engine.verify()
    assert view.state.rebuild_count == 1


@pytest.mark.parametrize("dimension", [2, 40])
def test_write_examines_few_sites(dimension):
    points = sample_uniform(20_200, 2) @ sample_uniform(2, dimension)
    engine = create_engine(points[:20_000], window=20_000)
    view = engine.kmeans(10)
    view.refresh()
    initial_examined_count = view.state.solver.examined_count
    for x in points[20_000:]:
        view.label(engine.insert(x))
    assert 1 <= (view.state.solver.examined_count - initial_examined_count) / 200 < 0.05 * len(engine)
    np.testing.assert_array_equal(view.labels(), fit_sklearn_kmeans(engine.points(), view.centers()).labels_)


def test_reseeding_corrects_suboptimal_initial_centers():
    points = sample_uniform(400) + np.repeat([0, 100, 200, 210], 100)[:, None]
    engine = create_engine(points[:4])
    view = engine.kmeans(4)
    for x in np.concatenate([points[4:], points + 0.01]):
        view.label(engine.insert(x))
    assert np.bincount(view.labels()).tolist() == [200] * 4


def test_labels_are_stable_across_bulk_insert():
    points = sample_uniform(3000) + np.tile([0, 10, 20], 1000)[:, None]
    engine = create_engine(points[:30])
    initial_labels = engine.kmeans(3).labels()
    engine.insert_many(points[30:])
    np.testing.assert_array_equal(engine.kmeans(3).labels(), np.tile(initial_labels, 100))


def test_empty_cluster_is_relocated_to_farthest_point():
    engine = create_engine([0, 1, 5, 1000])
    view = engine.kmeans(2)
    emptied_cluster = view.label(3)
    engine.remove(3)
    assert (view.label(2), view.centers()[emptied_cluster, 0], view.inertia) == (emptied_cluster, 5, 0.5)


def test_removed_outlier_leaves_no_rounding_error():
    engine = create_engine([0.1, 0.2, 0.6])
    view = engine.kmeans(1)
    view.refresh()
    view.label(engine.insert(1e30, "far"))
    engine.remove("far")
    assert (view.centers().item(), view.inertia) == pytest.approx((0.3, 0.14), rel=1e-12)


@pytest.mark.parametrize("k", range(1, 7))
@pytest.mark.parametrize("init", INIT_METHODS)
def test_duplicates_are_separated_only_to_reach_k_clusters(k, init):
    engine = create_engine([0, 0, 0, 7, 7, 7])
    view = engine.kmeans(k, init)
    assert set(view.labels()) == set(range(k))
    assert [view.label(key) for key in range(6)] == view.labels().tolist()
    assert view.inertia == (73.5 if k == 1 else 0)
    engine.verify()


def test_duplicates_are_weighted_by_multiplicity():
    view = create_engine([0] * 100_000 + [1, 50]).kmeans(2)
    assert sorted(view.centers().ravel()) == pytest.approx([1 / 100_001, 50])
    assert view.state.solver.examined_count < 20


def test_reads_raise_until_engine_has_k_points():
    engine = Engine()
    view = engine.kmeans(2)
    for x in (3, 4):
        with pytest.raises(InputError, match="k is 2, but the engine has only"):
            view.labels()
        engine.insert(x)
    assert sorted(view.centers().ravel()) == [3, 4]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Engine().kmeans(0), "k must be an integer"),
        (lambda: Engine().kmeans(2, "random"), "init must be 'farthest' or"),
        (lambda: Engine().kmeans(2, n_init=1.5), "n_init must be an integer"),
        (lambda: Engine(metric="cosine").kmeans(2), "needs the euclidean metric, and this engine has cosine"),
        (lambda: Engine(metric=lambda x, y: 0).kmeans(2), "needs the euclidean metric"),
        (lambda: create_engine([1, 2]).kmeans(2).predict([1, 2]), "2 coordinates"),
    ],
)
def test_invalid_arguments_raise_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_results_are_copies_and_pickle_preserves_clusters():
    engine = create_engine(sample_uniform(50), window=50)
    view = engine.kmeans(6)
    for x in sample_uniform(150)[50:]:
        view.label(engine.insert(x))
    view.centers()[:], view.labels()[:] = 0, 0
    engine.verify()
    unpickled = pickle.loads(pickle.dumps(view))
    np.testing.assert_array_equal(unpickled.labels(), view.labels())
    np.testing.assert_array_equal(unpickled.centers(), view.centers())


def test_result_is_independent_of_thread_count():
    points = sample_uniform(4000, 64)
    single_threaded, multithreaded = (create_engine(points, threads=threads).kmeans(80).labels() for threads in (1, 2))
    np.testing.assert_array_equal(single_threaded, multithreaded)


def test_read_after_keyboard_interrupt_recovers_state():
    engine, line_index = create_engine(sample_uniform(60), window=60), 0
    view, rng = engine.kmeans(4), np.random.default_rng(1)
    view.refresh()
    while engine.insert(3 * rng.random(2)) and interrupt_at_line(line_index, view.labels):
        engine.verify()
        line_index += 1
    assert line_index > 20


def test_verify_detects_corrupt_center():
    engine = create_engine(sample_uniform(50))
    view = engine.kmeans(3)
    view.refresh()
    view.state.solver.centers[1] += 1e-6
    with pytest.raises(VerificationError, match="center 1 is 1e-06 from the mean"):
        engine.verify()


@pytest.mark.parametrize(
    ("centers", "labels", "inertia", "message"),
    [
        ([0.5, 9], [0, 0, 1], 0.5, None),
        ([0.5, 9], [0, 0, 1], 0.6, "the inertia is 0.6, not 0.5"),
        ([0, 5], [0, 1, 1], 32, "'b' is in cluster 1, but nearer to center 0"),
        ([10 / 3, 99], [0, 0, 0], 0, "cluster 1 is empty"),
    ],
)
def test_reference_reports_each_fixed_point_violation(centers, labels, inertia, message):
    points, centers = np.array([[0.0], [1], [9]]), np.array(centers)[:, None]
    assert find_fixed_point_violation(points, "abc", centers, np.array(labels), inertia) == message
