"""`kmeans(k).track_clusters()`."""

import pickle

import numpy as np
import pytest
from hypothesis import strategies as st
from sklearn.cluster import KMeans

from incluster import Engine, InputError, View, register_view
from incluster.algorithms.kmeans.kmeans_cut import KMeansCut
from incluster.testing import grid_points, state_machine

VIEWS = [
    lambda engine: engine.kmeans(3).track_clusters(),
    lambda engine: engine.kmeans(6, "k-means++").track_clusters(),
]
SCALES = st.sampled_from([0.0, 1e-200, 1e-160, 1e-9, 1.0, 1.5, 1e9, 1e9 + 1, 2.0**53, 1e100, -1e150])

TestGrid = state_machine(grid_points(), views=VIEWS, eps=None).TestCase
TestScales = state_machine(st.lists(SCALES, min_size=2, max_size=2), views=VIEWS[1:], eps=None).TestCase


class FailingView(View):
    should_fail = False

    def create_state(self):
        return None

    def find_difference(self):
        return None

    def apply_commit(self):
        if self.should_fail:
            raise ZeroDivisionError


def assert_same_partition(labels, expected):
    assert len(set(zip(labels.tolist(), expected.tolist(), strict=True))) == len(set(labels)) == len(set(expected))


def get_results(engine):
    means = engine.kmeans(6)
    cut = means.track_clusters()
    assert_same_partition(cut.labels(), means.labels())
    return cut.labels().tolist(), cut.events(), means.labels().tolist(), means.state.get_counters()


def create_engine(**options):
    engine = Engine(**options)
    engine.kmeans(6).track_clusters()
    return engine


def generate_batches():
    return np.random.default_rng(0).integers(25, size=(10, 20, 2))


def insert_each(engine, points):
    for point in points:
        engine.insert(point)


@pytest.mark.parametrize("dimension", [2, 40])
def test_stream_is_repaired_to_a_fixed_point_of_scikit_learn(dimension, monkeypatch):
    random, engine = np.random.default_rng(1), Engine(window=700)
    engine.insert_many(random.normal(size=(500, dimension)))
    means = engine.kmeans(8)
    cut, moved_count = means.track_clusters(), 0
    monkeypatch.delattr(KMeansCut, "compute_labels")
    for step in range(200):
        with engine.transaction():
            engine.insert_many(random.normal(size=(1 + step % 3, dimension)))
            engine.upsert(engine.points()[-step], engine.keys()[step])
        moved_count += cut.state.partition.moved_sites.size.item()
        assert_same_partition(cut.labels(), means.labels())
        if step % 40 == 0:
            labels = cut.labels()
            centers = np.array([engine.points()[labels == id].mean(axis=0) for id in cut.sizes()])
            assert_same_partition(labels, KMeans(8, init=centers, n_init=1).fit(engine.points()).labels_)
    assert 200 * 5 < moved_count < 200 * 50


def test_ids_survive_reseeding():
    engine = Engine()
    engine.insert_many([0, 1, 1000, 1001, 3000], keys=list("abcde"))
    cut = engine.kmeans(3).track_clusters()
    sizes = cut.sizes()
    engine.insert_many([2, 3, 1002, 1003, 3001, 3002])
    assert engine.kmeans(3).state.get_counters()["seeded_on"] == 11
    assert cut.sizes() == {id: size + 2 for id, size in sizes.items()}


def test_each_distinct_point_is_a_cluster_while_there_are_fewer_than_k():
    engine = Engine()
    cut = engine.kmeans(3).track_clusters()
    engine.insert_many([5, 5, 5, 7])
    assert cut.labels().tolist() == [0, 0, 0, 1]
    engine.remove_many(engine.keys())
    assert cut.count == 0
    engine.verify()


def test_reopened_engine_continues_from_the_same_fixed_point(tmp_path):
    expected = create_engine(window=120)
    with Engine.open(tmp_path / "a.db", window=120) as engine:
        engine.kmeans(6).track_clusters()
    for points in generate_batches():
        insert_each(expected, points)
        with Engine.open(tmp_path / "a.db") as engine:
            insert_each(engine, points)
        with Engine.open(tmp_path / "a.db") as engine:
            assert get_results(engine) == get_results(expected)


@pytest.mark.parametrize("source_view", ["first", "last", "closed"])
def test_pickle_continues_from_the_same_fixed_point(source_view):
    engine, expected = create_engine(window=120), create_engine(window=120)
    for points in generate_batches():
        insert_each(engine, points)
        insert_each(expected, points)
        if source_view != "first":
            engine.kmeans(6).close()
        if source_view == "last":
            engine.kmeans(6)
        engine = pickle.loads(pickle.dumps(engine))
        assert get_results(engine) == get_results(expected)


@pytest.mark.usefixtures("view_registry")
@pytest.mark.parametrize("failed_count", [1, 400])
def test_failed_commit_restores_the_fixed_point(failed_count):
    register_view("failing", FailingView)
    engine, expected, random = create_engine(), create_engine(), np.random.default_rng(2)
    failing_view = engine.open_view("failing")
    for points in generate_batches():
        insert_each(engine, points)
        insert_each(expected, points)
        failing_view.should_fail = True
        with pytest.raises(ZeroDivisionError):
            engine.insert_many(100 * random.normal(size=(failed_count, 2)))
        failing_view.should_fail = False
        assert get_results(engine) == get_results(expected)


@pytest.mark.parametrize(("k", "height"), [(3, None), (None, 1.0)])
def test_k_and_height_are_rejected(k, height):
    with pytest.raises(InputError, match="takes no k or height"):
        Engine().open_view("track_clusters", "kmeans", (3,), k, height)
